//! The table with a row for each transfer.

use super::grid::Grid;
use super::words;
use crate::report::{Report, Status, Test, Transfer};
use crate::units::{format_seconds, format_size};

pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.tests.iter().flat_map(|test| of_test(report, test)).collect();
    if report.tests.iter().any(|test| test.iterations > 0) {
        let legend = "GB/s is 10^9 bytes of payload a second, each byte once; traffic counts every \
                      read and write.";
        lines.push(legend.into());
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
    let header = [
        "transfer", "size", "workers", "GB/s", "Gb/s", "traffic", "of limit", "median", "p99",
        "start", "end",
    ];
    let mut grid = Grid::new(1, header);
    let several = test.transfers.len() > 1;
    test.transfers.iter().for_each(|transfer| grid.row(row(transfer, several)));
    if several && test.iterations > 0 {
        let (rate, span) = (words::rate(test.aggregate_gb_per_s), time(test.span_seconds));
        grid.row(["total, by the wall clock", "", "", &rate, "", "", "", &span]);
    }
    lines.extend(grid.lines());
    lines.extend(words::ranks::of_test(report, test));
    lines.extend(words::trouble(test));
    lines.extend(test.notes.iter().flat_map(|note| words::note(2, note)));
    lines.push(String::new());
    lines
}

fn crosses_a_network(transfer: &Transfer) -> bool {
    let executor = transfer.spec.split("->").nth(1).unwrap_or_default();
    executor.trim_start_matches(|c: char| c == 'R' || c.is_ascii_digit()).starts_with(['I', 'N'])
}

fn time(seconds: Option<f64>) -> String {
    seconds.map(format_seconds).unwrap_or_default()
}

fn row(transfer: &Transfer, several: bool) -> [String; 11] {
    let rate = match transfer.gb_per_s {
        None if transfer.corrupt_iterations > 0 => "corrupt".into(),
        None => String::new(),
        rate => words::rate(rate),
    };
    let bit_rate = transfer.gb_per_s.filter(|_| crosses_a_network(transfer));
    let times = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
    [
        transfer.spec.clone(),
        if transfer.bytes == 0 { "one lap".into() } else { format_size(transfer.bytes) },
        transfer.workers.map(|workers| workers.to_string()).unwrap_or_default(),
        rate,
        bit_rate.map(|rate| words::rate(Some(8.0 * rate))).unwrap_or_default(),
        transfer.traffic_gb_per_s.map(|rate| words::rate(Some(rate))).unwrap_or_default(),
        words::share_of_limit(transfer),
        time(times.map(|times| times.p50)),
        time(times.map(|times| times.p99)),
        time(transfer.start_seconds.filter(|_| several)),
        time(transfer.end_seconds.filter(|_| several)),
    ]
}
