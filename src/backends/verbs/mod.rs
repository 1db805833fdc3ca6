//! RDMA through libibverbs: reliable connections over InfiniBand and RoCE.

mod abi;
mod advice;
mod channel;
mod completion;
mod device;
mod executor;
mod flush;
mod gid;
mod inbound;
mod library;
mod nic_context;
mod pkey;
mod port;
mod preconditions;
mod probe;
mod queues;
mod region;
mod rendezvous;
mod schedule;
mod selection;
mod stream;
mod traffic;

pub(crate) use channel::Channel;
pub(crate) use flush::Flusher;
pub(crate) use port::Port;
pub(crate) use probe::{probe, probe_memlock};
pub(crate) use queues::Operation;
pub(crate) use region::{Access, Local, Region};
pub(crate) use rendezvous::executors;
pub(crate) use selection::keep_nics;
pub(crate) use stream::{StreamOffer, WriteStream};

use super::Job;

/// One end of one NIC transfer on this rank. A transfer within one rank has two.
pub(crate) struct End<'a> {
    pub job: &'a Job,
    /// Its index in the snapshot.
    pub nic: u32,
    pub peer_rank: u32,
    /// Whether it posts the requests: writes if it holds the source, and otherwise reads.
    pub initiates: bool,
    /// Whether its buffer is the job's source, rather than its destination.
    pub holds_source: bool,
    /// The other end, for messages.
    pub peer_name: String,
}
