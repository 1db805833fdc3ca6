//! The loop for transfers: fill, queue, release, wait, check.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pool::Pool;
use super::proof::{self, Proof};
use super::record::Record;
use super::{Length, Settings, Verify};
use crate::backends::{Executor, Job, Outcome, Poll, Provider, Request};
use crate::error::{Error, Result};
use crate::integrity::{Content, Names};
use crate::report::{self, Fault, Status};
use crate::units::format_seconds;
use crate::{interrupt, plan};

const GUARD_BYTES: u64 = 4096;
/// What a buffer needs beyond its offset and payload.
pub(crate) const PADDING_BYTES: u64 = 3 * GUARD_BYTES;
/// Time for every executor to hear of the release, and for this thread to get out of the way.
const RELEASE_LEAD: Duration = Duration::from_micros(100);

pub(crate) struct Engine<'a> {
    provider: &'a dyn Provider,
    settings: &'a Settings,
    pool: Pool,
    /// The pattern's last iteration number, which runs on through all tests.
    iteration: u32,
}

impl<'a> Engine<'a> {
    pub(crate) fn new(provider: &'a dyn Provider, settings: &'a Settings) -> Self {
        Self { provider, settings, pool: Pool::default(), iteration: 0 }
    }

    /// A test that fails or is interrupted still gives what it has. `progress` hears what share
    /// of it is done.
    pub(crate) fn measure(
        &mut self,
        test: &plan::Test,
        progress: &mut dyn FnMut(f64),
    ) -> report::Test {
        let mut record = Record::new(test);
        match self.iterate(test, &mut record, progress) {
            Ok(()) => record.finish(Status::Pass, None),
            Err(Error::Interrupted) => record.finish(Status::Interrupted, None),
            Err(error) => record.finish(Status::Error, Some(error.to_string())),
        }
    }

    fn jobs(&mut self, test: &plan::Test) -> Result<Vec<Job>> {
        let payload = |transfer: &plan::Transfer| {
            let start = GUARD_BYTES + transfer.tuning.offset;
            start..start + transfer.bytes
        };
        let extent = |transfer| payload(transfer).end.next_multiple_of(GUARD_BYTES) + GUARD_BYTES;
        let requests = test.transfers.iter().flat_map(|transfer| {
            let (mover, bytes) = (transfer.route.mover, extent(transfer));
            let for_gpu = mover.kind.is_gpu().then_some(mover.index);
            transfer.locations().map(move |&location| Request { location, bytes, for_gpu })
        });
        let mut buffers =
            self.pool.provide(self.provider, &requests.collect::<Vec<_>>())?.into_iter();
        let Settings { pattern, seed, .. } = self.settings;
        let job = |(index, transfer): (usize, _)| Job {
            index,
            number: index,
            payload: payload(transfer),
            extent: extent(transfer),
            sources: buffers.by_ref().take(transfer.sources().count()).collect(),
            destinations: buffers.by_ref().take(transfer.destinations().count()).collect(),
            stencil: pattern.as_ref().map(|p| Arc::new(p.stencil(*seed, payload(transfer).start))),
            transfer: transfer.clone(),
            answers: false,
        };
        Ok(test.transfers.iter().enumerate().map(job).collect())
    }

    fn iterate(
        &mut self,
        test: &plan::Test,
        record: &mut Record,
        progress: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let settings = self.settings;
        let jobs = self.jobs(test)?;
        let mut run = Run {
            executors: self.provider.executors(&jobs)?,
            executor_of: vec![0; jobs.len()],
            first_iteration: self.iteration.wrapping_add(1),
            jobs,
            settings,
        };
        for (index, executor) in run.executors.iter().enumerate() {
            for shape in executor.shapes() {
                run.executor_of[shape.job] = index;
                record.describe(&run.jobs[shape.job], shape);
            }
        }
        let mut timed_since = None;
        for round in 0.. {
            interrupt::check()?;
            let timed = round >= settings.warmups;
            let done = match settings.length {
                Length::Iterations(n) => (round + 1) as f64 / (settings.warmups + n) as f64,
                Length::Time(_) if !timed => 0.0,
                Length::Time(time) => {
                    timed_since.get_or_insert_with(Instant::now).elapsed().div_duration_f64(time)
                }
            };
            let last = done >= 1.0;
            let checked =
                settings.verify == Verify::Every || (settings.verify == Verify::Last && last);
            self.iteration = self.iteration.wrapping_add(1);
            let outcomes = run.round(self.iteration, round, checked, record)?;
            if timed {
                record.timed(outcomes, checked);
            }
            progress(done.min(1.0));
            if last {
                break;
            }
        }
        run.executors
            .iter()
            .flat_map(|executor| executor.notes())
            .for_each(|note| record.note(note));
        Ok(())
    }
}

/// One test while it runs.
struct Run<'a> {
    /// Before `jobs`, so that work has ended by the time its buffers go.
    executors: Vec<Box<dyn Executor>>,
    executor_of: Vec<usize>,
    jobs: Vec<Job>,
    settings: &'a Settings,
    first_iteration: u32,
}

impl Run<'_> {
    fn round(
        &mut self,
        iteration: u32,
        round: u64,
        checked: bool,
        record: &mut Record,
    ) -> Result<Vec<Outcome>> {
        let content = |job| proof::content(job, self.settings.seed, iteration);
        let contents: Vec<_> = self.jobs.iter().map(content).collect();
        let mut checksums = Vec::new();
        // Even an unchecked run moves the pattern: zeros can travel faster than data.
        if checked || round == 0 {
            checksums =
                self.proofs(&contents).map(|proof| proof.prepare()).collect::<Result<_>>()?;
        }

        let outcomes = self.timed_region(&contents)?;

        let (number, warmup) = self.number_of(round);
        for (job, proof) in self.proofs(&contents).enumerate().filter(|_| checked) {
            let names = record.wants_diagnosis(job).then_some(&*self as &dyn Names);
            if let Some(faults) = proof.verify(checksums[job], &outcomes[job], names)? {
                let dated = |fault| Fault { iteration: number, warmup, ..fault };
                record.corrupt(job, faults.into_iter().map(dated));
            }
        }
        Ok(outcomes)
    }

    fn proofs<'a>(&'a self, contents: &'a [Content]) -> impl Iterator<Item = Proof<'a>> {
        let executor = |job: &Job| &*self.executors[self.executor_of[job.index]];
        self.jobs.iter().map(move |job| Proof::new(job, executor(job), &contents[job.index]))
    }

    fn timed_region(&mut self, contents: &[Content]) -> Result<Vec<Outcome>> {
        for executor in &mut self.executors {
            executor.prepare(contents)?;
        }
        for executor in &mut self.executors {
            executor.arm()?;
        }
        let release = Instant::now() + RELEASE_LEAD;
        for executor in &mut self.executors {
            executor.release(release);
        }
        let mut outcomes = vec![Outcome::default(); self.jobs.len()];
        let mut pending: Vec<_> = self.executors.iter_mut().collect();
        loop {
            let (mut nap, mut still_pending) = (Duration::MAX, Vec::new());
            for executor in pending {
                match executor.poll()? {
                    Poll::Done(done) => done.into_iter().for_each(|one| outcomes[one.job] = one),
                    Poll::Pending(within) => {
                        nap = nap.min(within);
                        still_pending.push(executor);
                    }
                }
            }
            pending = still_pending;
            if pending.is_empty() {
                return Ok(outcomes);
            }
            interrupt::check()?;
            if release.elapsed() > self.settings.timeout {
                return Err(Error::failed(format!(
                    "an iteration did not end within {}; if it is only slow, raise --timeout",
                    format_seconds(self.settings.timeout.as_secs_f64())
                )));
            }
            std::thread::park_timeout(nap);
        }
    }

    /// A round's number among the warm-ups or the timed iterations, and whether it is a warm-up.
    fn number_of(&self, round: u64) -> (u64, bool) {
        let timed = round.checked_sub(self.settings.warmups);
        (timed.unwrap_or(round) + 1, timed.is_none())
    }
}

impl Names for Run<'_> {
    fn iteration(&self, iteration: u32) -> String {
        match iteration.checked_sub(self.first_iteration).map(|round| self.number_of(round.into()))
        {
            Some((number, true)) => format!("warm-up {number}"),
            Some((number, false)) => format!("iteration {number}"),
            None => "an earlier test".into(),
        }
    }

    fn stream(&self, stream: u32) -> String {
        let (index, source) = proof::owner_of(stream);
        match self.jobs.get(index) {
            Some(job) if job.sources.len() > 1 => {
                format!("source {} of transfer {} ({})", source + 1, index + 1, job.transfer)
            }
            Some(job) => format!("transfer {} ({})", index + 1, job.transfer),
            None => format!("transfer {}", index + 1),
        }
    }
}
