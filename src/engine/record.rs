//! What a test's iterations gave, on the way to the report.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::backends::{Job, Outcome, Shape};
use crate::error::Result;
use crate::integrity::chain::Chase;
use crate::plan::{self, RankTest};
use crate::ranks::Ranks;
use crate::report::{self, Fault, HostPages, Note, Status};
use crate::stats::{self, Selection};

/// Samples kept for a transfer. A test of very many transfers keeps fewer of each.
const MAX_SAMPLES: usize = 1000;
const MAX_SAMPLES_PER_TEST: usize = 1 << 22;
/// Diagnosing is slow, and further iterations tell little more.
const DIAGNOSED_ITERATIONS: u64 = 3;

/// Beyond this many transfers, a rank tells their executors only of damage, and keeps the
/// faults of only this many.
const DETAILED_FAR_ENDS: usize = 64;

/// One rank's result of a test.
pub(crate) struct Measured {
    /// The transfers that it executed, and the total of those. If the ranks lost touch, the damaged
    /// transfers that it served follow.
    pub test: report::Test,
    /// The median over the iterations of the longest span of any rank.
    pub common_span_seconds: Option<f64>,
    /// The payload that it moved in one iteration.
    pub iteration_bytes: u64,
    /// Whether it ran to its end, although some of its transfers may not have.
    pub is_complete: bool,
}

/// What a rank found at its end of a transfer that another executes.
#[derive(Clone, Serialize, Deserialize)]
struct FarEnd {
    number: usize,
    corrupt_iterations: u64,
    faults: Vec<Fault>,
    host_pages: Vec<HostPages>,
    reason: Option<String>,
}

pub(super) struct Record<'a> {
    /// It has an entry for each job, so the served transfers come last.
    test: report::Test,
    rank_test: &'a RankTest,
    planned: &'a [plan::Transfer],
    iterations: Selection<Vec<Outcome>>,
    common_spans: Selection<f64>,
    /// Whether a served transfer's damage has been passed on to its executor.
    passed_on_damage: bool,
    /// The jobs that could not go on.
    failed: BTreeSet<usize>,
}

impl<'a> Record<'a> {
    pub(super) fn new(rank_test: &'a RankTest) -> Self {
        let mut test = rank_test.test.listing();
        test.transfers.extend(rank_test.served.iter().map(|(_, transfer)| transfer.listing()));
        let samples = MAX_SAMPLES.min(MAX_SAMPLES_PER_TEST / test.transfers.len().max(1));
        Self {
            test,
            rank_test,
            planned: &rank_test.test.transfers,
            iterations: Selection::new(samples),
            common_spans: Selection::new(samples),
            passed_on_damage: false,
            failed: BTreeSet::new(),
        }
    }

    pub(super) fn describe(&mut self, shape: Shape) {
        let transfer = &mut self.test.transfers[shape.job];
        (transfer.workers, transfer.shape) = (shape.workers, shape.details);
    }

    pub(super) fn locate(&mut self, job: &Job) {
        let pages = job.placed_buffers().filter_map(|(location, memory)| {
            Some(HostPages { location: location.to_string(), ..memory.pages()? })
        });
        self.test.transfers[job.index].host_pages = pages.collect();
    }

    /// Hands what this rank found at its ends to the ranks that execute those transfers.
    pub(super) fn exchange(&mut self, ranks: &Ranks) -> Result<()> {
        let (own, served) = self.test.transfers.split_at_mut(self.planned.len());
        let mut letters = vec![Vec::new(); ranks.size() as usize];
        let told = self.rank_test.served.iter().zip(&*served).filter(|(_, found)| {
            found.corrupt_iterations > 0
                || found.reason.is_some()
                || served.len() <= DETAILED_FAR_ENDS
        });
        for (count, ((number, transfer), found)) in told.enumerate() {
            let detailed = Some(found).filter(|_| count < DETAILED_FAR_ENDS);
            letters[transfer.route.mover.rank as usize].push(FarEnd {
                number: *number,
                corrupt_iterations: found.corrupt_iterations,
                faults: detailed.map(|found| found.faults.clone()).unwrap_or_default(),
                host_pages: detailed.map(|found| found.host_pages.clone()).unwrap_or_default(),
                reason: found.reason.clone(),
            });
        }
        for far in ranks
            .exchange((0..).zip(letters).filter(|(_, ends)| !ends.is_empty()).collect())?
            .into_iter()
            .flat_map(|(_, ends)| ends)
        {
            let Ok(index) = self.rank_test.numbers.binary_search(&far.number) else { continue };
            own[index].corrupt_iterations += far.corrupt_iterations;
            own[index].faults.extend(far.faults);
            own[index].host_pages.extend(far.host_pages);
            own[index].reason = own[index].reason.take().or(far.reason);
        }
        self.passed_on_damage = served.iter().any(|found| found.corrupt_iterations > 0);
        self.test.transfers.truncate(self.planned.len());
        Ok(())
    }

    pub(super) fn faults_of(&mut self, job: usize) -> &mut Vec<Fault> {
        &mut self.test.transfers[job].faults
    }

    /// From the release to the last end. Latencies count only if there is nothing else.
    pub(super) fn span(outcomes: &[Outcome]) -> f64 {
        let last_end = |latencies: bool| {
            let ends = outcomes.iter().filter(|one| one.latency.is_some() == latencies);
            ends.map(|one| one.end).reduce(f64::max)
        };
        last_end(false).or(last_end(true)).unwrap_or(0.0)
    }

    pub(super) fn note(&mut self, note: Note) {
        if !self.test.notes.contains(&note) {
            self.test.notes.push(note);
        }
    }

    pub(super) fn wants_diagnosis(&self, job: usize) -> bool {
        self.test.transfers[job].corrupt_iterations < DIAGNOSED_ITERATIONS
    }

    pub(super) fn corrupt(&mut self, job: usize, faults: impl Iterator<Item = Fault>) {
        self.test.transfers[job].corrupt_iterations += 1;
        self.test.transfers[job].faults.extend(faults);
    }

    /// The first reason stays.
    pub(super) fn fail(&mut self, job: usize, reason: Option<String>) {
        self.failed.insert(job);
        let known = &mut self.test.transfers[job].reason;
        *known = known.take().or(reason);
    }

    /// `outcomes` has one entry for each transfer that this rank executes.
    pub(super) fn timed(&mut self, outcomes: Vec<Outcome>, common_span: f64, checked: bool) {
        self.common_spans.push(common_span);
        self.test.iterations += 1;
        let executed = self.test.transfers.iter_mut().zip(self.planned).enumerate();
        for (_, (transfer, planned)) in executed.filter(|(job, _)| !self.failed.contains(job)) {
            // Passes overwrite one another, so only the last can be checked.
            let (moved, checkable) = match chain_words(planned) {
                Some(words) => (4 * words, 4 * words),
                None => (bytes_moved(planned), planned.bytes),
            };
            transfer.moved_bytes = transfer.moved_bytes.saturating_add(moved);
            transfer.checked_bytes += if checked { checkable } else { 0 };
        }
        self.iterations.push(outcomes);
    }

    /// `ending` is the status unless data was damaged.
    pub(super) fn finish(self, ending: Status, reason: Option<String>) -> Measured {
        let (mut test, iterations) = (self.test, self.iterations.items());
        let all_bytes = self.planned.iter().map(bytes_moved).fold(0, u64::saturating_add);
        let span = |outcomes: &Vec<Outcome>| Self::span(outcomes);
        let mut by_span: Vec<_> = iterations.iter().collect();
        by_span.sort_by(|a, b| span(a).total_cmp(&span(b)));
        let typical = by_span.get(by_span.len() / 2);
        for (index, (transfer, planned)) in test.transfers.iter_mut().zip(self.planned).enumerate()
        {
            if self.failed.contains(&index) {
                transfer
                    .reason
                    .get_or_insert_with(|| format!("{} failed at its other end", transfer.spec));
                continue;
            }
            let seconds = |each: &Vec<Outcome>| {
                let Outcome { start, end, latency, .. } = each[index];
                latency.unwrap_or((end - start) / f64::from(planned.tuning.passes()))
            };
            transfer.seconds = iterations.iter().map(seconds).collect();
            transfer.percentiles = stats::percentiles(&transfer.seconds);
            transfer.start_seconds = typical.map(|outcomes| outcomes[index].start);
            transfer.end_seconds = typical.map(|outcomes| outcomes[index].end);
            let intact = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
            if planned.is_latency() {
                transfer.latency_seconds = intact.map(|time| time.p50);
                continue;
            }
            let buffers = planned.locations().count() as f64;
            transfer.gb_per_s = intact.and_then(|time| stats::gb_per_s(transfer.bytes, time.p50));
            transfer.traffic_gb_per_s = transfer.gb_per_s.map(|rate| rate * buffers);
        }
        let served = test.transfers.split_off(self.planned.len());
        test.transfers.extend(served.into_iter().filter(|found| found.corrupt_iterations > 0));
        let corrupt = test.transfers.iter().any(|transfer| transfer.corrupt_iterations > 0);
        test.span_seconds = stats::median(&iterations.iter().map(span).collect::<Vec<_>>());
        let intact_span =
            test.span_seconds.filter(|_| !corrupt && self.failed.is_empty() && all_bytes > 0);
        test.aggregate_gb_per_s = intact_span.and_then(|span| stats::gb_per_s(all_bytes, span));
        test.status = if corrupt || self.passed_on_damage { Status::Corrupt } else { ending };
        test.reason = reason;
        let common_span_seconds = stats::median(self.common_spans.items());
        Measured {
            test,
            common_span_seconds,
            iteration_bytes: all_bytes,
            is_complete: ending == Status::Pass,
        }
    }
}

/// The flags or loads of one iteration of a latency.
fn chain_words(transfer: &plan::Transfer) -> Option<u64> {
    let flags = transfer.pong.as_ref().map(|pong| 2 * u64::from(pong.laps));
    flags.or(transfer.tuning.chase.then_some(Chase::STEPS.into()))
}

/// The payload of one iteration that counts towards a rate.
fn bytes_moved(transfer: &plan::Transfer) -> u64 {
    let passes = if transfer.is_latency() { 0 } else { transfer.tuning.passes() };
    transfer.bytes.saturating_mul(passes.into())
}
