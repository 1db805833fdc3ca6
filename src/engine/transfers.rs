//! The loop for transfers: set a test up, and run its rounds.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::pool::Pool;
use super::rank_sync::RankSync;
use super::record::{Measured, Record};
use super::run::Run;
use super::sharing::{self, Unmapped};
use super::{Length, Settings, Verify};
use crate::backends::{Job, Provider, Request};
use crate::error::{Error, Result};
use crate::plan::{Location, RankTest};
use crate::ranks::Ranks;
use crate::report::Status;
use crate::{interrupt, plan};

const GUARD_BYTES: u64 = 4096;
/// What a buffer needs beyond its offset and payload.
pub(crate) const PADDING_BYTES: u64 = 3 * GUARD_BYTES;

pub(crate) struct Engine {
    /// Before `provider`, so that the buffers are freed first.
    pool: Pool,
    provider: Rc<dyn Provider>,
    settings: Rc<Settings>,
    rank_sync: RankSync,
    /// The pattern's last iteration number, which runs on through all tests, alike on all ranks.
    iteration: u32,
}

impl Engine {
    pub(crate) fn new(provider: Rc<dyn Provider>, settings: Settings, ranks: &Ranks) -> Self {
        let (settings, rank_sync) = (Rc::new(settings), RankSync(ranks.clone()));
        Self { pool: Pool::default(), provider, settings, rank_sync, iteration: 0 }
    }

    /// Runs a test on all ranks together. A failure on one ends it on all, and it still gives what
    /// it has. Only a NIC transfer fails by itself. `progress` hears what fraction of it is done.
    pub(crate) fn measure(
        &mut self,
        rank_test: &RankTest,
        progress: &mut dyn FnMut(f64),
    ) -> Measured {
        let mut record = Record::new(rank_test);
        let mut ending = self.iterate(rank_test, &mut record, progress);
        if rank_test.crosses_ranks() {
            ending = ending.and(record.exchange(&self.rank_sync.0));
        }
        match ending {
            Ok(()) => record.finish(Status::Pass, None),
            Err(Error::Interrupted) => record.finish(Status::Interrupted, None),
            Err(error) => record.finish(Status::Error, Some(error.to_string())),
        }
    }

    pub(crate) fn free_buffers(&mut self) {
        self.pool = Pool::default();
    }

    fn jobs(&mut self, rank_test: &RankTest) -> Result<Vec<Job>> {
        let is_here = |location: &&Location| location.rank == rank_test.rank;
        let payload = |transfer: &plan::Transfer| {
            let start = GUARD_BYTES + transfer.tuning.offset;
            start..start + transfer.bytes
        };
        let extent = |transfer| payload(transfer).end.next_multiple_of(GUARD_BYTES) + GUARD_BYTES;
        let requests = rank_test.transfers().flat_map(|(_, transfer)| {
            let own_mover =
                sharing::gpu_movers(transfer).find(|mover| mover.rank == rank_test.rank);
            let (bytes, for_gpu) = (extent(transfer), own_mover.map(|mover| mover.index));
            let sharing = sharing::sharing(transfer, &self.rank_sync.0);
            transfer.locations().filter(is_here).map(move |&location| Request {
                location,
                bytes,
                for_gpu,
                sharing,
            })
        });
        let mut buffers =
            self.pool.provide(&*self.provider, &requests.collect::<Vec<_>>())?.into_iter();
        let Settings { pattern, seed, .. } = &*self.settings;
        let mut buffer = |transfer: &plan::Transfer, location| match is_here(&location) {
            true => buffers.next(),
            false => (!transfer.route.mover.kind.is_nic()).then(Unmapped::buffer),
        };
        let job = |(index, (number, transfer)): (usize, (usize, _))| Job {
            index,
            number,
            rank: rank_test.rank,
            payload: payload(transfer),
            extent: extent(transfer),
            sources: transfer.sources().filter_map(|at| buffer(transfer, at)).collect(),
            destinations: transfer.destinations().filter_map(|at| buffer(transfer, at)).collect(),
            stencil: pattern.as_ref().map(|p| Arc::new(p.stencil(*seed, payload(transfer).start))),
            transfer: transfer.clone(),
            answers: false,
        };
        Ok(rank_test.transfers().enumerate().map(job).collect())
    }

    /// Allocates the buffers, and sets up what moves the data.
    fn start<'s>(&mut self, rank_test: &'s RankTest, record: &mut Record) -> Result<Run<'s>> {
        let mut jobs = self.jobs(rank_test);
        if rank_test.shares_memory {
            let mut agreed = self.rank_sync.agree(jobs)?;
            jobs = sharing::map_far_buffers(&mut agreed, &*self.provider, &self.rank_sync)
                .map(|()| agreed);
        }
        let local = jobs.and_then(|jobs| Ok((self.provider.executors(&jobs)?, jobs)));
        let (mut executors, jobs) = self.rank_sync.agree(local)?;
        if rank_test.uses_nics {
            // Like the CPUs' threads, they are told the moment of release ahead of time.
            executors.splice(
                ..0,
                self.rank_sync.agree(self.provider.connect(&jobs, &self.rank_sync.0))?,
            );
        }
        let mut executor_of = vec![None; jobs.len()];
        for (index, executor) in executors.iter().enumerate() {
            for shape in executor.shapes() {
                executor_of[shape.job] = Some(index);
            }
        }
        jobs.iter().for_each(|job| record.locate(job));
        Ok(Run {
            executors,
            executor_of,
            jobs,
            rank_test,
            settings: self.settings.clone(),
            rank_sync: self.rank_sync.clone(),
            first_iteration: self.iteration.wrapping_add(1),
            failed: Default::default(),
        })
    }

    fn iterate(
        &mut self,
        rank_test: &RankTest,
        record: &mut Record,
        progress: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let mut run = self.start(rank_test, record)?;
        let ending = self.run_rounds(&mut run, record, progress);
        // What an executor learnt holds even if the test broke off.
        for executor in &run.executors {
            executor.shapes().into_iter().for_each(|shape| record.describe(shape));
            executor.notes().into_iter().for_each(|note| record.note(note));
        }
        ending
    }

    fn run_rounds(
        &mut self,
        run: &mut Run,
        record: &mut Record,
        progress: &mut dyn FnMut(f64),
    ) -> Result<()> {
        let settings = self.settings.clone();
        if run.rank_test.uses_nics {
            run.retire_failed(record)?;
        }
        let mut timed_since = None;
        for round in 0.. {
            if !run.has_transfers_left() {
                break;
            }
            let timed = round >= settings.warmups;
            let done = match settings.length {
                Length::Iterations(n) => (round + 1) as f64 / (settings.warmups + n) as f64,
                Length::Time(_) if !timed => 0.0,
                Length::Time(time) => {
                    timed_since.get_or_insert_with(Instant::now).elapsed().div_duration_f64(time)
                }
            };
            // The first rank whose time is up ends the test for all.
            let done =
                self.rank_sync.merge(interrupt::check().map(|()| done.min(1.0)), f64::max)?;
            let last = done >= 1.0;
            let checked =
                settings.verify == Verify::Every || (settings.verify == Verify::Last && last);
            self.iteration = self.iteration.wrapping_add(1);
            let (outcomes, common_span) = run.round(self.iteration, round, checked, record)?;
            if timed && run.has_transfers_left() {
                record.timed(outcomes, common_span, checked);
            }
            progress(done);
            if last {
                break;
            }
        }
        Ok(())
    }
}
