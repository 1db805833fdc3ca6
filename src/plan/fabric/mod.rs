//! The fabric between hosts: which ports form a rail, and who meets whom.

mod inventory;
mod rails;
mod schedule;

pub(crate) use inventory::{Inventory, Port, like_nodes};
pub(crate) use rails::{Rail, positions, rails_of_hosts, rails_of_nics};
pub(crate) use schedule::screening;

/// What carries the fabric test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Transport {
    /// RDMA on every rail
    Verbs,
    /// The site's MPI
    Mpi,
    /// The interface by which each host reaches rank 0
    Tcp,
}

impl Transport {
    pub(crate) fn name(self) -> String {
        super::value_name(self)
    }
}
