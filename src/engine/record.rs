//! What a test's iterations gave, on the way to the report.

use crate::backends::{Job, Outcome, Shape};
use crate::integrity::chain::Chase;
use crate::plan;
use crate::report::{self, Fault, HostPages, Note, Status};
use crate::stats::{self, Selection};

/// Samples kept for a transfer. A test of very many transfers keeps fewer of each.
const MAX_SAMPLES: usize = 1000;
const MAX_SAMPLES_PER_TEST: usize = 1 << 22;
/// Diagnosing is slow, and further iterations tell little more.
const DIAGNOSED_ITERATIONS: u64 = 3;

pub(super) struct Record<'a> {
    test: report::Test,
    planned: &'a [plan::Transfer],
    iterations: Selection<Vec<Outcome>>,
}

impl<'a> Record<'a> {
    pub(super) fn new(test: &'a plan::Test) -> Self {
        Self {
            test: test.listing(),
            planned: &test.transfers,
            iterations: Selection::new(
                MAX_SAMPLES.min(MAX_SAMPLES_PER_TEST / test.transfers.len().max(1)),
            ),
        }
    }

    pub(super) fn describe(&mut self, job: &Job, shape: Shape) {
        let transfer = &mut self.test.transfers[job.index];
        (transfer.workers, transfer.shape) = (shape.workers, shape.details);
        let locations = job.transfer.locations();
        let pages = locations.zip(job.buffers()).filter_map(|(location, memory)| {
            Some(HostPages { location: location.to_string(), ..memory.pages()? })
        });
        transfer.host_pages = pages.collect();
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

    /// `outcomes` has one entry for each transfer, in order.
    pub(super) fn timed(&mut self, outcomes: Vec<Outcome>, checked: bool) {
        self.test.iterations += 1;
        for (transfer, planned) in self.test.transfers.iter_mut().zip(self.planned) {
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
    pub(super) fn finish(self, ending: Status, reason: Option<String>) -> report::Test {
        let (mut test, iterations) = (self.test, self.iterations.items());
        // Latencies count towards the span only if there is nothing else.
        let all_bytes = self.planned.iter().map(bytes_moved).fold(0, u64::saturating_add);
        let span = |outcomes: &Vec<Outcome>| {
            let counted = outcomes.iter().filter(|one| one.latency.is_none() || all_bytes == 0);
            counted.map(|one| one.end).fold(0.0, f64::max)
        };
        let mut by_span: Vec<_> = iterations.iter().collect();
        by_span.sort_by(|a, b| span(a).total_cmp(&span(b)));
        let typical = by_span.get(by_span.len() / 2);
        for (index, (transfer, planned)) in test.transfers.iter_mut().zip(self.planned).enumerate()
        {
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
        let corrupt = test.transfers.iter().any(|transfer| transfer.corrupt_iterations > 0);
        test.span_seconds = stats::median(&iterations.iter().map(span).collect::<Vec<_>>());
        let intact_span = test.span_seconds.filter(|_| !corrupt && all_bytes > 0);
        test.aggregate_gb_per_s = intact_span.and_then(|span| stats::gb_per_s(all_bytes, span));
        (test.status, test.reason) = (if corrupt { Status::Corrupt } else { ending }, reason);
        test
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
