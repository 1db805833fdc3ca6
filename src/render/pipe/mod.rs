//! The tables of `busmark pipe`.

pub(super) mod summary;

use itertools::Itertools;

use super::grid::Grid;
use super::{plot, words};
use crate::report::{Report, Status, Test};
use crate::units::{format_seconds, format_size};

/// Kinds of damage that are spelled out, for each transport.
const SHOWN_FAULTS: usize = 6;
const NAMED_RANKS: usize = 8;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let Some(pipe) = &report.pipe else { return words::ending(report) };
    let mut lines = heading(report);
    let run = pipe.transports.iter().filter(|one| one.status != Status::Skipped);
    let (failed, passed): (Vec<_>, Vec<_>) = run.partition(|one| one.status != Status::Pass);
    for transport in failed.into_iter().sorted_by_key(|one| std::cmp::Reverse(one.status as u8)) {
        lines.push(String::new());
        lines.extend(summary::lines(report, transport));
    }
    for transport in &pipe.transports {
        let tests: Vec<_> = report.tests_of(&transport.transport).collect();
        let details = transport
            .details
            .iter()
            .map(|(name, value)| format!(", {} {value}", name.replace('_', " ")));
        lines.extend([String::new(), transport.transport.clone() + &details.collect::<String>()]);
        lines.extend(table(report, &tests));
        lines.extend(troubles(report, &tests));
        lines.extend(plot::lines(&tests, |test| (test.message_bytes(), test.aggregate_gb_per_s)));
    }
    lines.push(String::new());
    for transport in passed {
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

fn table(report: &Report, tests: &[&Test]) -> Vec<String> {
    let is_listing = report.status == Status::Skipped;
    let header = [
        "size",
        "pairs",
        "repeats",
        "one way",
        "GB/s",
        "Gb/s",
        "slowest pair",
        "between",
        "result",
    ];
    let mut grid = Grid::new(0, header);
    let shown = tests.iter().filter(|test| is_listing || test.status != Status::Skipped);
    shown.clone().for_each(|test| grid.row(row(report, test)));
    let mut lines = grid.lines();
    let left_out = (tests.len() - shown.count()) as u64;
    lines.extend((left_out > 0).then(|| format!("  {} not run", words::count(left_out, "size"))));
    lines
}

fn row(report: &Report, test: &Test) -> [String; 9] {
    let rate = test.aggregate_gb_per_s;
    let text = |rate: Option<f64>| rate.map(|_| words::rate(rate)).unwrap_or_default();
    let repeats = test.messages.as_ref().map(|messages| messages.repeats).filter(|&n| n > 0);
    let several = test.transfers.len() > 1;
    let pairs = test.transfers.iter().filter_map(|pair| Some((pair.gb_per_s?, &pair.spec)));
    let slowest = pairs.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| several && rate.is_some());
    let between =
        |spec: &String| words::ranks::hosts_of(report, spec).unwrap_or_else(|| spec.clone());
    [
        format_size(test.message_bytes()),
        if several { test.transfers.len().to_string() } else { String::new() },
        repeats.map(|repeats| repeats.to_string()).unwrap_or_default(),
        rate.and(test.span_seconds).map(format_seconds).unwrap_or_default(),
        text(rate),
        text(rate.map(|rate| 8.0 * rate)),
        text(slowest.map(|(rate, _)| rate)),
        slowest.map(|(_, spec)| between(spec)).unwrap_or_default(),
        if test.status == Status::Skipped { String::new() } else { words::result(test.status) },
    ]
}

/// The first fault of each kind between each pair, with how many others are like it.
pub(super) fn folded_faults(report: &Report, tests: &[&Test]) -> Vec<String> {
    let faults = tests.iter().flat_map(|&test| {
        let pairs = test.transfers.iter();
        pairs.flat_map(move |pair| pair.faults.iter().map(move |fault| (test, &pair.spec, fault)))
    });
    let counts = faults.clone().counts_by(|(_, spec, fault)| (spec, fault.kind.name()));
    let firsts = faults.unique_by(|&(_, spec, fault)| (spec, fault.kind.name()));
    let shown = firsts.take(SHOWN_FAULTS).map(|(test, spec, fault)| {
        let more = match counts[&(spec, fault.kind.name())] - 1 {
            0 => String::new(),
            more => format!(" (and {more} more like it)"),
        };
        let (pair, size) = (words::ranks::spec(report, spec), format_size(test.message_bytes()));
        format!(
            "{pair} at {size}, {}{more}",
            words::ranks::with_hosts(report, &words::fault(fault))
        )
    });
    let others = counts.len().saturating_sub(SHOWN_FAULTS);
    shown
        .chain((others > 0).then(|| format!("and {others} more of other kinds or pairs")))
        .collect()
}

/// The damage, and the sizes that could not finish.
fn troubles(report: &Report, tests: &[&Test]) -> Vec<String> {
    let faults = folded_faults(report, tests).into_iter();
    let mut lines: Vec<_> = faults.flat_map(|text| words::paragraph(2, &text)).collect();
    for test in tests.iter().filter(|test| test.status != Status::Skipped && test.reason.is_some())
    {
        lines.push(format!("{}:", test.name));
        lines.extend(words::reason(report, test));
    }
    lines
}
