//! The tables of `busmark pipe`.

mod plot;
mod summary;

use super::grid::Grid;
use super::words;
use crate::report::{Report, Status, Test};
use crate::units::{format_seconds, format_size};

/// Sizes whose damage is spelled out, for each transport.
const DETAILED_SIZES: usize = 3;
const NAMED_RANKS: usize = 8;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let Some(pipe) = &report.pipe else { return words::ending(report) };
    let mut lines = heading(report);
    for transport in &pipe.transports {
        let tests: Vec<_> = report.tests_of(&transport.transport).collect();
        let details = transport
            .details
            .iter()
            .map(|(name, value)| format!(", {} {value}", name.replace('_', " ")));
        lines.extend([String::new(), transport.transport.clone() + &details.collect::<String>()]);
        lines.extend(table(&tests, report.status == Status::Skipped));
        lines.extend(troubles(&tests));
        lines.extend(plot::lines(&tests));
    }
    lines.push(String::new());
    for transport in pipe.transports.iter().filter(|one| one.status != Status::Skipped) {
        lines.extend(summary::lines(report, transport));
        lines.push(String::new());
    }
    if report.tests.iter().any(|test| test.aggregate_gb_per_s.is_some()) {
        lines.push("GB/s is 10^9 bytes of payload a second, each byte once, over all pairs and directions.".into());
    }
    lines.extend(words::ending(report));
    lines
}

fn heading(report: &Report) -> Vec<String> {
    let option = |flag: &str| report.options.get(flag).map_or("unknown", String::as_str);
    let mut lines = vec![format!(
        "pipe: {}, {} memory, {} cache, buffers {}",
        option("mode"),
        option("memory"),
        option("cache"),
        option("buffers")
    )];
    if let Some(clock) =
        report.ranks.iter().map(|rank| rank.clock_resolution_seconds).reduce(f64::max)
    {
        let named = report.ranks.iter().take(NAMED_RANKS);
        let mut hosts: Vec<_> =
            named.map(|rank| format!("{} on {}", rank.rank, rank.host)).collect();
        hosts.extend(
            (report.ranks.len() > NAMED_RANKS).then(|| format!("{} in all", report.ranks.len())),
        );
        let text =
            format!("ranks: {}; clock resolution {}", hosts.join(", "), format_seconds(clock));
        lines.extend(words::paragraph(0, &text));
    }
    if let Some(mpi) = &report.mpi {
        lines.extend(words::paragraph(0, &format!("MPI: {}, from {}", mpi.version, mpi.path)));
    }
    lines
}

fn table(tests: &[&Test], is_listing: bool) -> Vec<String> {
    let header = ["size", "pairs", "repeats", "one way", "GB/s", "Gb/s", "slowest pair", "result"];
    let mut grid = Grid::new(0, header);
    let shown = tests.iter().filter(|test| is_listing || test.status != Status::Skipped);
    shown.clone().for_each(|test| grid.row(row(test)));
    let mut lines = grid.lines();
    let left_out = (tests.len() - shown.count()) as u64;
    lines.extend((left_out > 0).then(|| format!("  {} not run", words::count(left_out, "size"))));
    lines
}

fn row(test: &Test) -> [String; 8] {
    let rate = test.aggregate_gb_per_s;
    let text = |rate: Option<f64>| rate.map(|_| words::rate(rate)).unwrap_or_default();
    let repeats = test.messages.as_ref().map(|messages| messages.repeats).filter(|&n| n > 0);
    let several = test.transfers.len() > 1;
    let slowest = test.transfers.iter().filter_map(|pair| pair.gb_per_s).reduce(f64::min);
    [
        format_size(test.message_bytes()),
        if several { test.transfers.len().to_string() } else { String::new() },
        repeats.map(|repeats| repeats.to_string()).unwrap_or_default(),
        rate.and(test.span_seconds).map(format_seconds).unwrap_or_default(),
        text(rate),
        text(rate.map(|rate| 8.0 * rate)),
        text(rate.and(slowest).filter(|_| several)),
        match test.status {
            Status::Pass | Status::Skipped => String::new(),
            status => status.name().to_uppercase(),
        },
    ]
}

/// The first few damaged sizes, and any that could not finish.
fn troubles(tests: &[&Test]) -> Vec<String> {
    let failed =
        tests.iter().filter(|test| ![Status::Pass, Status::Skipped].contains(&test.status));
    let shown =
        failed.enumerate().filter(|(index, test)| *index < DETAILED_SIZES || test.reason.is_some());
    shown
        .flat_map(|(_, test)| [format!("{}:", test.name)].into_iter().chain(words::trouble(test)))
        .collect()
}
