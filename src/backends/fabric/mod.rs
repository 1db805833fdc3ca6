//! Streams between two hosts that run for a time rather than for a size, so that a slow link takes no
//! longer than a fast one. Every wait has a deadline, and a failure costs only its own connection.

mod chunks;
mod mpi;
mod tcp;
mod verbs;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use mpi::MpiStream;
use serde::{Deserialize, Serialize};
pub(crate) use tcp::TcpPort;
pub(crate) use verbs::VerbsStream;

use super::{Memory, Provider, Request};
use crate::error::Result;
use crate::plan::Location;
use crate::ranks::Message;
use crate::report::FabricPort;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long one iteration goes on sending.
    pub window: Duration,
    /// How long a link may be silent before it counts as dead.
    pub stall: Duration,
}

/// One end of one direction between two ports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub port: usize,
    pub partner: u32,
    pub sends: bool,
    /// Whether to use host memory, although the port has a GPU's.
    pub avoids_gpu: bool,
    /// The same at both ends, and different from that of any other connection.
    pub number: u32,
}

pub(crate) enum Arrival {
    /// This many bytes lie at the start of the buffer.
    Bytes(u64),
    /// What tells the length of the data was damaged.
    Garbled,
}

/// The memory that a port sends from and receives in.
#[derive(Clone)]
pub(crate) struct Buffer {
    pub memory: Arc<dyn Memory>,
    pub bytes: u64,
    pub location: Location,
}

impl Buffer {
    pub(crate) fn new(location: Location, bytes: u64, provider: &dyn Provider) -> Result<Self> {
        let for_gpu = location.kind.is_on_gpu().then_some(location.index);
        Ok(Self {
            memory: provider.allocate(Request::new(location, bytes, for_gpu))?,
            bytes,
            location,
        })
    }

    fn host_address(&self) -> Result<*mut u8> {
        self.memory
            .host_address()
            .ok_or_else(|| crate::Error::failed("its buffer is not in host memory"))
    }
}

/// One port. Each job is `offer`, `connect`, any number of `send` or `receive`, and `close`.
pub(crate) trait Stream: Sized {
    /// What the other end needs to connect.
    type Offer: Message + Sync;

    /// `None` for a model, which moves no data.
    fn buffer(&self) -> Option<&Buffer>;
    fn offer(&mut self, job: Job, provider: &dyn Provider) -> Result<Self::Offer>;
    fn connect(&mut self, job: Job, offer: &Self::Offer, timing: Timing) -> Result<()>;
    /// Sends the start of the buffer. Returns the bytes, and the seconds until they had arrived.
    fn send(&mut self, timing: Timing) -> Result<(u64, f64)>;
    fn receive(&mut self, timing: Timing) -> Result<Arrival>;
    /// Returns the share of the connection's packets that were sent again, as far as it is known.
    fn close(&mut self) -> f64;
    /// Its settings, and how its counters have risen since it was opened. The host is left out.
    fn port(&self) -> FabricPort;

    /// Does the work of several ports, at the same time if they allow it.
    fn for_each<T: Send, U: Send>(
        ports: Vec<(&mut Self, T)>,
        work: impl Fn(&mut Self, T) -> U + Sync,
    ) -> Vec<U> {
        ports.into_iter().map(|(port, item)| work(port, item)).collect()
    }
}
