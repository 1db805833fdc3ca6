//! Executors `I` and `N`: a pinned thread for each NIC that initiates, and nothing for the rest.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::queues::QueuePair;
use super::region::Exposed;
use super::traffic::{Progress, Traffic};
use crate::backends::cpu::{GatedTeam, Team};
use crate::backends::{Executor, Outcome, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::report::Note;

pub(super) struct NicExecutor {
    /// Before `work`, so that the thread is told to stop by the time that waits for it.
    gate: GatedTeam,
    work: Work,
    shapes: Vec<Shape>,
    released: Instant,
}

/// Shared with the thread, which holds the lock while it runs.
struct Work(Arc<Mutex<Option<(Traffic, Progress)>>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Work {
    /// The NIC must have let go of the buffers before another test gets them.
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

impl NicExecutor {
    pub(super) fn new(traffic: Traffic, shapes: Vec<Shape>, cpu: u32) -> Result<Self> {
        let progress = traffic.fresh_progress();
        Ok(Self {
            gate: GatedTeam::new(Team::pinned(&[cpu])?),
            work: Work(Arc::new(Mutex::new(Some((traffic, progress))))),
            shapes,
            released: Instant::now(),
        })
    }
}

impl Executor for NicExecutor {
    fn shapes(&self) -> Vec<Shape> {
        self.shapes.clone()
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        if let Some((traffic, progress)) = &mut *lock(&self.work.0) {
            *progress = traffic.fresh_progress();
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        let work = self.work.0.clone();
        self.gate.arm(move |_, cancelled| match &mut *lock(&work) {
            Some((traffic, progress)) => traffic.run(progress, cancelled).map(|()| None),
            None => Err(Error::Interrupted),
        });
        Ok(())
    }

    fn release(&mut self, at: Instant) {
        self.released = at;
        self.gate.release(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        if let pending @ Poll::Pending(_) = self.gate.poll(0)? {
            return Ok(pending);
        }
        let work = lock(&self.work.0);
        let flows = work.iter().flat_map(|(traffic, done)| traffic.flows.iter().zip(&done.times));
        let seconds = |at: Option<Instant>| at.map_or(0.0, |at| (at - self.released).as_secs_f64());
        let outcomes = flows.map(|(flow, times)| {
            let [start, end] = times.map(seconds);
            Outcome { job: flow.job, start, end, ..Outcome::default() }
        });
        Ok(Poll::Done(outcomes.collect()))
    }

    fn notes(&self) -> Vec<Note> {
        let text = "the system refused to pin a NIC's thread, so it may have run on any CPU";
        (!self.gate.team.pinned).then(|| Note::new("unpinned", text)).into_iter().collect()
    }
}

/// The ends whose NIC answers by itself. Queue pairs go before the buffers that they expose.
#[derive(Default)]
pub(super) struct PassiveEnds {
    pub pairs: Vec<QueuePair>,
    pub buffers: Vec<Arc<Exposed>>,
}

impl Executor for PassiveEnds {
    fn shapes(&self) -> Vec<Shape> {
        Vec::new()
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        Ok(())
    }

    fn release(&mut self, _: Instant) {}

    fn poll(&mut self) -> Result<Poll> {
        Ok(Poll::Done(Vec::new()))
    }
}
