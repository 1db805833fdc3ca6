//! The ends that take no CPU while the clock runs, and making sure that their data has landed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::completion::Completion;
use super::flush::Flusher;
use super::queues::{CompletionQueue, QueuePair};
use super::region::Exposed;
use crate::backends::{Executor, Failure, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::report::Note;

/// One NIC's ends, by their jobs.
pub(super) struct Inbound {
    pub ends: BTreeMap<usize, Target>,
    /// The buffers on GPUs that this NIC writes or reads into.
    pub on_gpus: BTreeMap<usize, Arc<Exposed>>,
    pub flusher: Option<Flusher>,
    pub arrivals: Arc<CompletionQueue>,
    pub port: String,
    pub timeout: Duration,
}

/// An end whose NIC answers by itself. Queue pairs go before the buffer that they expose.
pub(super) struct Target {
    pub pairs: Vec<QueuePair>,
    pub _buffer: Arc<Exposed>,
    pub is_written: bool,
}

/// What a test has on this rank beside the NICs' threads.
#[derive(Default)]
pub(super) struct PassiveEnds {
    pub nics: Vec<Inbound>,
    /// Of the ends that could not be set up.
    pub failures: Vec<Failure>,
    pub notes: Vec<Note>,
}

impl Inbound {
    fn written(&self) -> impl Iterator<Item = (usize, &QueuePair)> {
        let ends = self.ends.iter().filter(|(_, end)| end.is_written);
        ends.flat_map(|(&job, end)| end.pairs.iter().map(move |pair| (job, pair)))
    }

    fn land(&self) -> Result<()> {
        let (start, mut buffer) = (Instant::now(), Completion::buffer());
        let mut awaited = self.written().count();
        let failed = |why: &str| {
            Error::failed(format!("{} did not see its writes arrive: {why}", self.port))
        };
        while awaited > 0 {
            let is_late = start.elapsed() > self.timeout;
            let completed = self.arrivals.poll(&mut buffer)?;
            if completed.is_empty() && is_late {
                return Err(failed("their sender saw them complete, but no completion came here"));
            }
            for completion in
                completed.iter().filter(|one| self.ends.contains_key(&(one.id() as usize)))
            {
                completion.verdict().failure().map_or(Ok(()), |why| Err(failed(&why)))?;
                awaited = awaited.saturating_sub(1);
            }
            std::thread::yield_now();
        }
        let Some(flusher) = &self.flusher else { return Ok(()) };
        self.on_gpus
            .values()
            .try_for_each(|buffer| flusher.flush(buffer.region.start, self.timeout))
    }
}

impl Executor for PassiveEnds {
    fn shapes(&self) -> Vec<Shape> {
        Vec::new()
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        let mut written = self.nics.iter().flat_map(Inbound::written);
        written.try_for_each(|(job, pair)| pair.expect_announcement(job as u64))
    }

    fn arm(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self, _: Instant) {}

    fn poll(&mut self) -> Result<Poll> {
        Ok(Poll::Done(Vec::new()))
    }

    fn failures(&mut self) -> Result<Vec<Failure>> {
        Ok(std::mem::take(&mut self.failures))
    }

    fn retire(&mut self, jobs: &BTreeSet<usize>) {
        for nic in &mut self.nics {
            nic.ends.retain(|job, _| !jobs.contains(job));
            nic.on_gpus.retain(|job, _| !jobs.contains(job));
        }
    }

    fn land(&mut self) -> Result<()> {
        self.nics.iter().try_for_each(Inbound::land)
    }

    fn notes(&self) -> Vec<Note> {
        self.notes.clone()
    }
}
