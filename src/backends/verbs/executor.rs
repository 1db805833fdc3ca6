//! Executors `I` and `N`: a pinned thread for each NIC that initiates.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::traffic::{Progress, Traffic};
use crate::backends::cpu::{GatedTeam, Team};
use crate::backends::{Executor, Failure, Outcome, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::report::Note;

pub(super) struct NicExecutor {
    /// Before `work`, so that the thread is told to stop by the time that waits for it.
    gate: GatedTeam,
    work: Work,
    shapes: Vec<Shape>,
    released: Instant,
    announced: Option<Instant>,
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
            announced: None,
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
        let flows = work.iter().flat_map(|(traffic, done)| traffic.flows.iter().zip(&done.flows));
        let outcomes = flows.map(|(flow, done)| {
            let seconds = |at: Instant| (at - self.released).as_secs_f64();
            let [start, end] = done.times.map_or([0.0; 2], |times| times.map(seconds));
            Outcome { job: flow.job, start, end, ..Outcome::default() }
        });
        Ok(Poll::Done(outcomes.collect()))
    }

    fn announce(&mut self) {
        if let Some((traffic, progress)) = &mut *lock(&self.work.0) {
            traffic.announce(progress);
            self.announced = Some(Instant::now());
        }
    }

    fn failures(&mut self) -> Result<Vec<Failure>> {
        let Some((traffic, progress)) = &mut *lock(&self.work.0) else { return Ok(Vec::new()) };
        self.announced.take().map_or(Ok(()), |since| traffic.confirm(progress, since))?;
        Ok(std::mem::take(&mut traffic.failures))
    }

    fn retire(&mut self, jobs: &BTreeSet<usize>) {
        if let Some((traffic, _)) = &mut *lock(&self.work.0) {
            let failed = traffic.flows.iter_mut().filter(|flow| jobs.contains(&flow.job));
            failed.for_each(|flow| flow.pairs.clear());
        }
    }

    fn notes(&self) -> Vec<Note> {
        let text = "the system refused to pin a NIC's thread, so it may have run on any CPU";
        (!self.gate.team.pinned).then(|| Note::new("unpinned", text)).into_iter().collect()
    }
}
