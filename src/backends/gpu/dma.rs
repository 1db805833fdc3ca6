//! Executor `D`: the driver's own copies and fills.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::card::Card;
use super::executor::{Task, Timing};
use super::resources::Stream;
use crate::backends::cpu::{GatedTeam, Team};
use crate::backends::{Executor, Job, Memory, Outcome, Poll, Shape};
use crate::error::Result;
use crate::integrity::Content;
use crate::plan::{ExecutorKind, Location, MemoryKind, Transfer};
use crate::system::Vendor;
use crate::units::format_size;

pub(super) struct Copies {
    job: Job,
    chunk_bytes: u64,
    /// What a job without a source writes.
    word: u32,
}

impl Copies {
    pub(super) fn new(job: &Job) -> Self {
        let chunk_bytes = job.transfer.tuning.chunk_bytes.unwrap_or(job.transfer.bytes);
        Self { job: job.clone(), chunk_bytes, word: 0 }
    }

    fn chunks(&self) -> u64 {
        self.job.transfer.bytes.div_ceil(self.chunk_bytes)
    }

    fn transfer(&self, stream: &Stream, destination: usize, offset: u64, bytes: u64) -> Result<()> {
        let to = address(&*self.job.destinations[destination]) + offset;
        // Pageable memory is staged however the runtime sees fit.
        let by_engine = !self.job.transfer.tuning.runtime_chooses_engine
            && self.job.buffers().all(|memory| memory.device_address().is_some());
        // SAFETY: callers keep within the job's buffers, which outlive the stream's work.
        unsafe {
            match self.job.sources.first() {
                Some(source) => stream.copy(to, address(&**source) + offset, bytes, by_engine),
                None => stream.set_words(to, self.word, bytes),
            }
        }
    }
}

/// The runtimes know host memory by the host's address.
pub(super) fn address(memory: &dyn Memory) -> u64 {
    memory.host_address().map(|host| host as u64).or(memory.device_address()).unwrap_or(0)
}

impl Task for Copies {
    fn shapes(&self) -> Vec<Shape> {
        let chunk = (self.chunks() > 1).then(|| ("chunk", format_size(self.chunk_bytes)));
        vec![Shape::new(&self.job, None, chunk.into_iter().collect())]
    }

    fn operations(&self) -> u64 {
        let each_pass = self.chunks() * self.job.destinations.len() as u64;
        each_pass.saturating_mul(self.job.transfer.tuning.passes().into())
    }

    fn prepare(&mut self, _: &Stream, contents: &[Content]) -> Result<()> {
        self.word = contents[self.job.index].unit(0)[0];
        Ok(())
    }

    fn enqueue(&self, stream: &Stream, operation: u64) -> Result<()> {
        let destination = operation / self.chunks() % self.job.destinations.len() as u64;
        let offset = self.job.payload.start + operation % self.chunks() * self.chunk_bytes;
        self.transfer(
            stream,
            destination as usize,
            offset,
            self.chunk_bytes.min(self.job.payload.end - offset),
        )
    }

    fn outcomes(&self, Timing { start, end, .. }: Timing) -> Result<Vec<Outcome>> {
        Ok(vec![Outcome { job: self.job.index, start, end, ..Outcome::default() }])
    }
}

/// A copy that occupies the calling thread. It cannot be queued behind a gate, so it has a thread
/// of its own and is timed by the host's clock.
pub(super) struct BlockingCopy {
    work: Arc<(Stream, Copies)>,
    gate: GatedTeam,
}

impl BlockingCopy {
    /// The driver stages pageable memory on the calling thread, and makes a copy from host memory
    /// to host memory there too. HIP counts managed memory as host memory.
    pub(super) fn is_needed_for(transfer: &Transfer, vendor: Vendor) -> bool {
        let on_host = |&Location { kind, .. }: &Location| {
            !kind.is_on_gpu() || (vendor == Vendor::Amd && kind == MemoryKind::Managed)
        };
        let within_host = transfer.sources().any(on_host) && transfer.destinations().any(on_host);
        let pageable = transfer.locations().any(|location| location.kind == MemoryKind::Pageable);
        transfer.route.mover.kind == ExecutorKind::Dma && (within_host || pageable)
    }

    pub(super) fn new(card: &Arc<Card>, job: &Job, team: Team) -> Result<Self> {
        Ok(Self {
            work: Arc::new((Stream::new(card)?, Copies::new(job))),
            gate: GatedTeam::new(team),
        })
    }
}

impl Executor for BlockingCopy {
    fn shapes(&self) -> Vec<Shape> {
        self.work.1.shapes()
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        let work = self.work.clone();
        self.gate.arm(move |_, cancelled| {
            let (stream, copies) = &*work;
            let wanted = |_: &u64| !cancelled.load(Ordering::Relaxed);
            let queued = (0..copies.operations())
                .take_while(wanted)
                .try_for_each(|n| copies.enqueue(stream, n));
            // Copies that did not end may yet write to their buffers.
            let finished = stream.finish().inspect_err(|_| std::mem::forget(work.clone()));
            finished.and(queued).map(|()| None)
        });
        Ok(())
    }

    fn release(&mut self, at: Instant) {
        self.gate.release(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        self.gate.poll(self.work.1.job.index)
    }
}
