//! What a test's iterations gave, on the way to the report.

use crate::backends::{Job, Outcome, Shape};
use crate::plan;
use crate::report::{self, Fault, HostPages, Note, Status};
use crate::stats::{self, Selection};

/// Samples kept for a transfer. A test of very many transfers keeps fewer of each.
const MAX_SAMPLES: usize = 1000;
const MAX_SAMPLES_PER_TEST: usize = 1 << 22;
/// Diagnosing is slow, and further iterations tell little more.
const DIAGNOSED_ITERATIONS: u64 = 3;

pub(super) struct Record {
    test: report::Test,
    passes: Vec<u64>,
    buffers: Vec<f64>,
    iterations: Selection<Vec<Outcome>>,
}

impl Record {
    pub(super) fn new(test: &plan::Test) -> Self {
        let transfers = test.transfers.iter();
        Self {
            test: test.listing(),
            passes: transfers.clone().map(|t| t.tuning.passes().into()).collect(),
            buffers: transfers.map(|t| t.route.locations().count() as f64).collect(),
            iterations: Selection::new(
                MAX_SAMPLES.min(MAX_SAMPLES_PER_TEST / test.transfers.len().max(1)),
            ),
        }
    }

    pub(super) fn describe(&mut self, job: &Job, shape: Shape) {
        let transfer = &mut self.test.transfers[job.index];
        (transfer.workers, transfer.shape) = (shape.workers, shape.details);
        let locations = job.transfer.route.locations();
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
        for (transfer, &passes) in self.test.transfers.iter_mut().zip(&self.passes) {
            transfer.moved_bytes =
                transfer.moved_bytes.saturating_add(transfer.bytes.saturating_mul(passes));
            // Passes overwrite one another, so only the last can be checked.
            transfer.checked_bytes += if checked { transfer.bytes } else { 0 };
        }
        self.iterations.push(outcomes);
    }

    /// `ending` is the status unless data was damaged.
    pub(super) fn finish(self, ending: Status, reason: Option<String>) -> report::Test {
        let (mut test, iterations) = (self.test, self.iterations.items());
        let span = |outcomes: &Vec<Outcome>| outcomes.iter().map(|o| o.end).fold(0.0, f64::max);
        let mut by_span: Vec<_> = iterations.iter().collect();
        by_span.sort_by(|a, b| span(a).total_cmp(&span(b)));
        let typical = by_span.get(by_span.len() / 2);
        let mut all_bytes = 0u64;
        for (index, transfer) in test.transfers.iter_mut().enumerate() {
            let passes = self.passes[index];
            let seconds =
                |each: &Vec<Outcome>| (each[index].end - each[index].start) / passes as f64;
            transfer.seconds = iterations.iter().map(seconds).collect();
            transfer.percentiles = stats::percentiles(&transfer.seconds);
            transfer.start_seconds = typical.map(|outcomes| outcomes[index].start);
            transfer.end_seconds = typical.map(|outcomes| outcomes[index].end);
            let intact = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
            transfer.gb_per_s = intact.and_then(|time| stats::gb_per_s(transfer.bytes, time.p50));
            transfer.traffic_gb_per_s = transfer.gb_per_s.map(|rate| rate * self.buffers[index]);
            all_bytes = all_bytes.saturating_add(transfer.bytes.saturating_mul(passes));
        }
        let corrupt = test.transfers.iter().any(|transfer| transfer.corrupt_iterations > 0);
        test.span_seconds = stats::median(&iterations.iter().map(span).collect::<Vec<_>>());
        let intact_span = test.span_seconds.filter(|_| !corrupt);
        test.aggregate_gb_per_s = intact_span.and_then(|span| stats::gb_per_s(all_bytes, span));
        (test.status, test.reason) = (if corrupt { Status::Corrupt } else { ending }, reason);
        test
    }
}
