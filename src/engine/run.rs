//! One round of a test: fill, queue, release, wait, check.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Settings;
use super::proof::{self, Expected, Proof, SOURCE_INTACT};
use super::rank_sync::RankSync;
use super::record::Record;
use crate::backends::{Executor, Failure, Job, Outcome, Poll};
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ADVICE;
use crate::integrity::{Content, Names};
use crate::interrupt;
use crate::os::poll::POLL_INTERVAL;
use crate::plan::RankTest;
use crate::report::Fault;
use crate::units::format_seconds;

/// Time for every executor to hear of the release, and for this thread to get out of the way.
const RELEASE_LEAD: Duration = Duration::from_micros(100);
/// Time for a rank whose iteration ran out of time to say so, before it is taken for lost.
const GRACE_TIME: Duration = Duration::from_millis(500);
/// The most sources on other ranks that are examined after one round.
const MAX_SUSPECTS: usize = 64;

/// One test while it runs.
pub(super) struct Run<'a> {
    /// Before `jobs`, so that work has ended by the time its buffers go.
    pub executors: Vec<Box<dyn Executor>>,
    /// `None` for a job that another rank executes.
    pub executor_of: Vec<Option<usize>>,
    pub jobs: Vec<Job>,
    pub rank_test: &'a RankTest,
    pub settings: Rc<Settings>,
    pub rank_sync: RankSync,
    pub first_iteration: u32,
    /// The numbers of the transfers that have failed, on any rank.
    pub failed: BTreeSet<usize>,
}

/// A job that arrived damaged from another rank, and the first of its new faults.
struct Suspect {
    job: usize,
    fault: usize,
}

impl Run<'_> {
    /// Gives the outcomes of this rank's transfers, and the longest span of any rank.
    pub(super) fn round(
        &mut self,
        iteration: u32,
        round: u64,
        checked: bool,
        record: &mut Record,
    ) -> Result<(Vec<Outcome>, f64)> {
        let content = |job| proof::content(job, self.settings.seed, iteration);
        let contents: Vec<_> = self.jobs.iter().map(content).collect();
        // Even an unchecked run moves the pattern: zeros can travel faster than data.
        let prepared = self.prepare(&contents, checked || round == 0);
        let checksums = self.rank_sync.agree(prepared)?;

        let (mut outcomes, common_span) = self.timed_region()?;
        if self.rank_test.uses_nics {
            self.executors.iter_mut().for_each(|executor| executor.announce());
            self.retire_failed(record)?;
            self.rank_sync
                .agree(self.executors.iter_mut().try_for_each(|executor| executor.land()))?;
        }

        if checked {
            let suspects = self.verify(&contents, &checksums, &outcomes, round, record);
            let suspects = self.rank_sync.agree(suspects)?;
            if self.rank_test.crosses_ranks() {
                self.examine_far_sources(&contents, &suspects, round, record)?;
            }
        }
        outcomes.truncate(self.rank_test.numbers.len());
        Ok((outcomes, common_span))
    }

    /// Has both ends of each NIC transfer that failed let go of it.
    pub(super) fn retire_failed(&mut self, record: &mut Record) -> Result<()> {
        let found: Result<Vec<_>> = self.executors.iter_mut().map(|one| one.failures()).collect();
        let enter = |Failure { job, reason }| {
            record.fail(job, reason);
            self.jobs[job].number
        };
        let own = found.map(|found| found.into_iter().flatten().map(enter).collect());
        let joined = |mut all: BTreeSet<usize>, more| {
            all.extend(more);
            all
        };
        let numbers = self.rank_sync.merge(own, joined)?;
        let jobs = self.jobs.iter().filter(|job| numbers.contains(&job.number));
        let jobs: BTreeSet<_> = jobs.map(|job| job.index).collect();
        jobs.iter().for_each(|&job| record.fail(job, None));
        self.executors.iter_mut().for_each(|executor| executor.retire(&jobs));
        self.failed.extend(numbers);
        Ok(())
    }

    pub(super) fn has_transfers_left(&self) -> bool {
        self.failed.is_empty() || self.failed.len() < self.rank_test.total
    }

    fn proofs<'a>(&'a self, contents: &'a [Content]) -> impl Iterator<Item = Proof<'a>> {
        let executor = |job: &Job| self.executor_of[job.index].map(|at| &*self.executors[at]);
        self.jobs.iter().map(move |job| Proof::new(job, executor(job), &contents[job.index]))
    }

    fn prepare(&mut self, contents: &[Content], fills: bool) -> Result<Vec<Option<Expected>>> {
        let proofs = || self.proofs(contents).filter(|_| fills);
        let mut filled = proofs().try_for_each(|proof| proof.fill_buffers());
        if self.rank_test.shares_memory {
            // What follows reads and writes other ranks' buffers.
            filled = self.rank_sync.agree(filled);
        }
        let checksums = filled.and_then(|()| proofs().map(|proof| proof.expected()).collect())?;
        self.executors.iter_mut().try_for_each(|executor| executor.prepare(contents))?;
        Ok(checksums)
    }

    /// Each rank times its own span from a common barrier, so no two clocks are compared.
    fn timed_region(&mut self) -> Result<(Vec<Outcome>, f64)> {
        self.rank_sync.agree(self.executors.iter_mut().try_for_each(|executor| executor.arm()))?;
        let release = Instant::now() + RELEASE_LEAD;
        for executor in &mut self.executors {
            executor.release(release);
        }
        let outcomes = self.wait(release);
        let own = |all: &Vec<Outcome>| Record::span(&all[..self.rank_test.numbers.len()]);
        let span = outcomes.as_ref().map(own).map_err(Error::clone);
        let wait_limit = self.settings.timeout.saturating_sub(release.elapsed()) + GRACE_TIME;
        let common_span = self.rank_sync.with_timeout(wait_limit).merge(span, f64::max)?;
        Ok((outcomes?, common_span))
    }

    fn wait(&mut self, release: Instant) -> Result<Vec<Outcome>> {
        let mut outcomes = vec![Outcome::default(); self.jobs.len()];
        let mut pending: Vec<_> = self.executors.iter_mut().collect();
        let mut last_poll = release;
        loop {
            let (mut nap, mut still_pending) = (POLL_INTERVAL, Vec::new());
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
            if last_poll.elapsed() >= POLL_INTERVAL {
                self.rank_sync.check_alive()?;
                last_poll = Instant::now();
            }
            if release.elapsed() > self.settings.timeout {
                return Err(Error::failed(format!(
                    "an iteration did not end within {}{TIMEOUT_ADVICE}",
                    format_seconds(self.settings.timeout.as_secs_f64())
                )));
            }
            std::thread::park_timeout(nap);
        }
    }

    /// Checks the destinations on this rank, whoever wrote them.
    fn verify(
        &self,
        contents: &[Content],
        checksums: &[Option<Expected>],
        outcomes: &[Outcome],
        round: u64,
        record: &mut Record,
    ) -> Result<Vec<Suspect>> {
        let mut suspects = Vec::new();
        let is_live = |(job, _): &(usize, _)| !self.failed.contains(&self.jobs[*job].number);
        for (job, proof) in self.proofs(contents).enumerate().filter(is_live) {
            let names = record.wants_diagnosis(job).then_some(self as &dyn Names);
            if let Some(faults) = proof.verify(checksums[job], &outcomes[job], names)? {
                if !faults.is_empty() && matches!(self.jobs[job].source_counts(), (0, 1..)) {
                    suspects.push(Suspect { job, fault: record.faults_of(job).len() });
                }
                record.corrupt(job, self.dated(faults, round));
            }
        }
        Ok(suspects)
    }

    /// Has the ranks that sent damaged data check their sources, and adds what they found.
    fn examine_far_sources(
        &self,
        contents: &[Content],
        suspects: &[Suspect],
        round: u64,
        record: &mut Record,
    ) -> Result<()> {
        fn joined<T>(first: Vec<T>, second: Vec<T>) -> Vec<T> {
            first.into_iter().chain(second).take(MAX_SUSPECTS).collect()
        }
        let number_of = |suspect: &Suspect| self.jobs[suspect.job].number;
        let own = suspects.iter().take(MAX_SUSPECTS).map(number_of).collect();
        let wanted: Vec<usize> = self.rank_sync.merge(Ok(own), joined)?;
        if wanted.is_empty() {
            return Ok(());
        }
        let sent = self.jobs.iter().zip(self.proofs(contents));
        let sent =
            sent.filter(|(job, _)| job.source_counts().0 > 0 && wanted.contains(&job.number));
        let found = sent.map(|(job, proof)| Ok((job.number, proof.faults_in_sources(self)?)));
        let found: Vec<(usize, Vec<Fault>)> = self.rank_sync.merge(found.collect(), joined)?;
        for (number, of_each_rank) in found.into_iter().into_group_map() {
            let in_source = of_each_rank.concat();
            let Some(suspect) = suspects.iter().find(|one| number_of(one) == number) else {
                continue;
            };
            let faults = record.faults_of(suspect.job);
            if in_source.is_empty() {
                faults[suspect.fault].text += SOURCE_INTACT;
            }
            faults.splice(suspect.fault..suspect.fault, self.dated(in_source, round));
        }
        Ok(())
    }

    fn dated(&self, faults: Vec<Fault>, round: u64) -> impl Iterator<Item = Fault> {
        let (iteration, warmup) = self.number_of(round);
        faults.into_iter().map(move |fault| Fault { iteration, warmup, ..fault })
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
        let (number, source) = proof::owner_of(stream);
        let mut name = format!("transfer {}", number + 1);
        if let Some(job) = self.jobs.iter().find(|job| job.number == number) {
            name += &format!(" ({})", job.transfer.listing().spec);
            if job.sources.len() > 1 {
                name = format!("source {} of {name}", source + 1);
            }
        }
        let ranks = Some(&self.rank_sync.0).filter(|ranks| ranks.size() > 1);
        match ranks.zip(self.rank_test.sender_of(number)) {
            Some((ranks, sender)) => format!("{name} from {}", ranks.name(sender)),
            None => name,
        }
    }
}
