//! One NIC's part in a test: its port, and a registration and queue pairs for each of its ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::End;
use super::flush::Flusher;
use super::port::Port;
use super::queues::{Capacity, CompletionQueue, QueuePair};
use super::region::{Access, Exposed};
use super::schedule::{self, DEFAULT_CHUNK_BYTES, DEPTH};
use crate::backends::Memory;
use crate::error::{Error, Result};
use crate::plan::{Location, MemoryKind, NicOptions};
use crate::system::System;

pub(super) struct NicContext<'a> {
    pub nic: u32,
    pub port: Port,
    pub completions: Arc<CompletionQueue>,
    /// For the receives of the ends that do not initiate.
    pub arrivals: Arc<CompletionQueue>,
    /// Only if data comes into a GPU.
    pub flusher: Option<Flusher>,
    pub endpoints: Vec<QpEndpoint<'a>>,
}

/// An end that is ready to be connected.
pub(super) struct QpEndpoint<'a> {
    pub end: &'a End<'a>,
    pub pairs: Vec<QueuePair>,
    /// The requests that each pair can have in flight.
    pub depth: u32,
    pub buffer: Arc<Exposed>,
}

impl End<'_> {
    fn queue_pairs(&self) -> u32 {
        schedule::queue_pairs(self.job.transfer.workers, self.job.transfer.bytes)
    }

    /// A pair needs no more room than it has requests, which counts when there are thousands.
    fn depth(&self, options: &NicOptions, most: u32) -> u32 {
        let transfer = &self.job.transfer;
        let share = transfer.bytes.div_ceil(self.queue_pairs().into());
        let requests = share.div_ceil(options.nic_chunk.unwrap_or(DEFAULT_CHUNK_BYTES)) + 1;
        let requests = requests.saturating_mul(transfer.tuning.passes().into());
        if self.initiates { requests.min(most.into()) as u32 } else { 0 }
    }

    pub(super) fn buffer(&self) -> Result<(&Arc<dyn Memory>, Location)> {
        let (job, route) = (self.job, &self.job.transfer.route);
        let (buffers, locations) = match self.holds_source {
            true => (&job.sources, &route.sources),
            false => (&job.destinations, &route.destinations),
        };
        let buffer = buffers.first().zip(locations.first().copied());
        buffer.ok_or_else(|| Error::input("a NIC needs one source and one destination"))
    }

    pub(super) fn is_on_gpu(&self) -> bool {
        self.buffer().is_ok_and(|(_, location)| location.kind.is_on_gpu())
    }

    fn access(&self) -> Access {
        match (self.initiates, self.holds_source) {
            (true, true) => Access::OwnReads,
            (true, false) => Access::OwnWrites,
            (false, true) => Access::PeerReads,
            (false, false) => Access::PeerWrites,
        }
    }

    fn expose(&self, port: &Port, system: &System) -> Result<Arc<Exposed>> {
        let (memory, location) = self.buffer()?;
        if location.kind == MemoryKind::Managed {
            return Err(Error::input("a NIC cannot reach managed memory, whose pages move"));
        }
        let gpu = system.gpus.get(location.index as usize).filter(|_| location.kind.is_on_gpu());
        Exposed::new(port, memory.clone(), self.job.extent, gpu, self.access()).map(Arc::new)
    }
}

impl<'a> NicContext<'a> {
    pub(super) fn new(
        nic: u32,
        ends: &[&'a End<'a>],
        system: &System,
        options: &NicOptions,
        timeout: Duration,
    ) -> Result<Self> {
        let listed = system.nics.get(nic as usize);
        let name = &listed.ok_or_else(|| Error::input(format!("there is no NIC {nic}")))?.name;
        let port = Port::open(name, options)?.within(timeout);
        let limits = &port.device.limits;
        let count = |end: &&End| u64::from(end.queue_pairs());
        // Each pair needs an entry of a completion queue.
        let most = limits.max_qp.min(limits.max_cqe).max(0) as u64;
        let pairs: u64 = ends.iter().map(count).sum();
        if pairs > most {
            return Err(Error::input(format!(
                "the test needs {pairs} queue pairs on {name}, whose limit is {most}"
            )));
        }
        let posting = ends.iter().filter(|end| end.initiates).map(count).sum::<u64>().max(1);
        let room = (limits.max_cqe.max(0) as u64 / posting) as u32;
        let most_depth = DEPTH.min(limits.max_qp_wr.max(0) as u32).min(room).max(1);
        let entries = ends.iter().map(|end| end.queue_pairs() * end.depth(options, most_depth));
        let completions = CompletionQueue::new(&port, entries.sum())?;
        let answering = ends.iter().filter(|end| !end.initiates).map(|end| end.queue_pairs());
        let arrivals = CompletionQueue::new(&port, answering.sum())?;
        let fills_gpu = ends.iter().any(|end| end.is_on_gpu() && !end.holds_source);
        let flusher = fills_gpu.then(|| Flusher::new(&port)).transpose()?.flatten();

        // Transfers that share a buffer share its registration, and so lock its pages once.
        let mut exposed: HashMap<_, Arc<Exposed>> = HashMap::new();
        let mut endpoint = |end: &'a End<'a>| {
            let key = (Arc::as_ptr(end.buffer()?.0).cast::<()>(), end.job.extent, end.access());
            let buffer = match exposed.get(&key) {
                Some(buffer) => buffer.clone(),
                None => exposed.entry(key).or_insert(end.expose(&port, system)?).clone(),
            };
            let depth = end.depth(options, most_depth);
            let capacity = Capacity { sends: depth, ..Capacity::default() };
            let queue = if end.initiates { &completions } else { &arrivals };
            let pairs = (0..end.queue_pairs()).map(|_| QueuePair::new(&port, queue, capacity));
            Ok(QpEndpoint { end, pairs: pairs.collect::<Result<_>>()?, depth, buffer })
        };
        let endpoints =
            ends.iter().map(|end| endpoint(end).map_err(|e: Error| e.within(&end.job.transfer)));
        let endpoints = endpoints.collect::<Result<_>>()?;
        Ok(Self { nic, port, completions, arrivals, flusher, endpoints })
    }
}
