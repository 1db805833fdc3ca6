//! The table with a row for each transfer.

use super::grid::Grid;
use super::{sweep, words};
use crate::plan::spec;
use crate::report::{Report, Status, Test, Transfer};
use crate::units::{format_seconds, format_size};

pub(super) const HEADER: [&str; 12] = [
    "transfer", "size", "workers", "GB/s", "Gb/s", "traffic", "of limit", "median", "p99", "max",
    "start", "end",
];

pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for tests in sweep::groups(report) {
        lines.extend(match &tests[..] {
            [test] => of_test(report, test),
            tests => sweep::lines(report, tests),
        });
    }
    if report.tests.iter().any(|test| test.iterations > 0) {
        let has_traffic =
            report.tests.iter().flat_map(|test| &test.transfers).any(|one| traffic(one).is_some());
        let traffic = if has_traffic { "; traffic counts every read and write" } else { "" };
        lines.push(format!("GB/s is 10^9 bytes of payload a second, each byte once{traffic}."));
    }
    lines.extend(words::ending(report));
    lines
}

fn of_test(report: &Report, test: &Test) -> Vec<String> {
    let mut lines: Vec<_> = test.comments.clone();
    lines.push(match (test.status, test.iterations) {
        (Status::Skipped, _) => test.name.clone(),
        (status, 0) => format!("{}: {}", test.name, status.name()),
        (status, n) => {
            format!("{}: {}, {}", test.name, status.name(), words::count(n, "iteration"))
        }
    });
    let mut grid = Grid::new(1, HEADER);
    let several = test.transfers.len() > 1;
    test.transfers.iter().for_each(|transfer| grid.row(row(report, transfer, several)));
    if several && test.iterations > 0 {
        let (rate, span) = (words::rate(test.aggregate_gb_per_s), time(test.span_seconds));
        grid.row(["total, by the wall clock", "", "", &rate, "", "", "", &span]);
    }
    lines.extend(grid.lines());
    lines.extend(words::ranks::of_test(report, test));
    lines.extend(words::trouble_in(report, test));
    lines.extend(test.notes.iter().flat_map(|note| words::note(2, note)));
    lines.push(String::new());
    lines
}

/// Across a link, the sum of what is read and written is no load on anything.
fn traffic(transfer: &Transfer) -> Option<f64> {
    transfer.traffic_gb_per_s.filter(|_| spec::is_within_a_memory(&transfer.spec))
}

pub(super) fn time(seconds: Option<f64>) -> String {
    seconds.map(format_seconds).unwrap_or_default()
}

pub(super) fn row(report: &Report, transfer: &Transfer, several: bool) -> [String; 12] {
    let rate = match transfer.gb_per_s {
        None if transfer.corrupt_iterations > 0 => "corrupt".into(),
        None => String::new(),
        rate => words::rate(rate),
    };
    let bit_rate = transfer
        .gb_per_s
        .filter(|_| spec::executor(&transfer.spec).is_some_and(|kind| kind.is_nic()));
    let [p99, max] = words::p99_or_max(transfer).map(time);
    let times = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
    [
        words::ranks::spec(report, &transfer.spec),
        if transfer.bytes == 0 { "one lap".into() } else { format_size(transfer.bytes) },
        transfer.workers.map(|workers| workers.to_string()).unwrap_or_default(),
        rate,
        bit_rate.map(|rate| words::rate(Some(8.0 * rate))).unwrap_or_default(),
        traffic(transfer).map(|rate| words::rate(Some(rate))).unwrap_or_default(),
        words::share_of_limit(transfer),
        time(times.map(|times| times.p50)),
        p99,
        max,
        time(transfer.start_seconds.filter(|_| several)),
        time(transfer.end_seconds.filter(|_| several)),
    ]
}
