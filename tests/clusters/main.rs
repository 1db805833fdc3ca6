//! Transfers on many ranks, from the outside. A test whose rig is missing is reported as ignored.

mod fabric_rdma;
mod fabric_tcp;
mod joining;
#[path = "../pipe/rig.rs"]
#[allow(dead_code, reason = "the tests of pipe use the rest")]
mod launchers;
mod lost_ranks;
mod network;
mod nic_faults;
mod nic_presets;
mod rails;
mod ranks;
mod rdma;
mod rig;
mod slurm;
#[path = "../standin/rig.rs"]
mod standin;
mod two_hosts;

use libtest_mimic::{Arguments, Trial};

fn main() {
    let mut arguments = Arguments::from_args();
    // Ranks spin, so tests side by side would only slow one another.
    arguments.test_threads.get_or_insert(1);
    let trials: Vec<Trial> = [
        ranks::all(),
        joining::all(),
        lost_ranks::all(),
        rdma::all(),
        fabric_tcp::all(),
        fabric_rdma::all(),
        slurm::all(),
        nic_presets::all(),
        nic_faults::all(),
        two_hosts::all(),
    ]
    .into_iter()
    .flatten()
    .collect();
    libtest_mimic::run(&arguments, trials).exit();
}
