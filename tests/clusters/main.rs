//! Transfers on many ranks, from the outside. A test whose rig is missing is reported as ignored.

mod collectives;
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
    let arguments = Arguments::from_args();
    let run = |threads, trials: &[fn() -> Vec<Trial>]| {
        let arguments = Arguments {
            test_threads: arguments.test_threads.or(Some(threads)),
            ..arguments.clone()
        };
        libtest_mimic::run(&arguments, trials.iter().flat_map(|all| all()).collect())
    };
    // These mostly wait for links and timeouts.
    let waiting = run(
        2,
        &[slurm::all, fabric_tcp::all, joining::all, collectives::all, ranks::all, lost_ranks::all],
    );
    // These keep both cores busy, or need steady rates.
    run(1, &[rdma::all, two_hosts::all, fabric_rdma::all, nic_presets::all, nic_faults::all])
        .exit_if_failed();
    waiting.exit();
}
