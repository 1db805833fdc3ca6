//! Numbers, notes and verdicts as every table writes them.

pub(super) mod ranks;

use itertools::Itertools;

use crate::plan::{ExecutorKind, spec};
use crate::report::{Fault, FaultKind, Note, Report, Status, Test, Transfer};
use crate::units::{approximate_size, format_size};

const WIDTH: usize = 100;
/// Of fewer samples, the 99th percentile is only the longest one under another name.
pub(super) const LEAST_FOR_P99: u64 = 100;

/// Three or four significant digits, or a dash.
pub(super) fn rate(gb_per_s: Option<f64>) -> String {
    match gb_per_s {
        None => "-".into(),
        Some(rate @ 1000.0..) => format!("{rate:.0}"),
        Some(rate @ 10.0..) => format!("{rate:.1}"),
        Some(rate @ 0.1..) => format!("{rate:.2}"),
        Some(rate) => format!("{rate:.4}"),
    }
}

pub(super) fn share_of_limit(transfer: &Transfer) -> String {
    let share = || Some(100.0 * transfer.gb_per_s? / transfer.limit.as_ref()?.gb_per_s);
    share().map(|share| format!("{share:.1}%")).unwrap_or_default()
}

/// For the last column of a table, which is empty where all is well.
pub(super) fn result(status: Status) -> String {
    match status {
        Status::Pass => String::new(),
        Status::Skipped => "skipped".into(),
        status => status.name().to_uppercase(),
    }
}

/// `1 test`, `2 tests`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Wraps `text`, indenting the lines after the first by two more spaces.
pub(crate) fn paragraph(indent: usize, text: &str) -> Vec<String> {
    let mut lines = vec![" ".repeat(indent)];
    for word in text.split(' ') {
        let used = lines.last().map_or(0, |line| line.chars().count());
        if used + word.chars().count() > WIDTH && used > indent + 2 {
            lines.push(" ".repeat(indent + 2));
        }
        lines.last_mut().into_iter().for_each(|line| line.extend([word, " "]));
    }
    lines
}

pub(super) fn note(indent: usize, note: &Note) -> Vec<String> {
    paragraph(indent, &format!("note ({}): {}", note.code, note.text))
}

/// The first note of each kind, and how many more there are. `name` tells the tests apart.
pub(super) fn first_notes(tests: &[&Test], name: impl Fn(&Test) -> String) -> Vec<String> {
    let all = || tests.iter().flat_map(|&test| test.notes.iter().map(move |note| (test, note)));
    let text = |(test, first): (&Test, &Note)| {
        let place = if tests.len() > 1 { format!("{}: ", name(test)) } else { String::new() };
        let more = match all().filter(|(_, other)| other.code == first.code).count() - 1 {
            0 => String::new(),
            more => format!(" (and {more} more like it)"),
        };
        note(2, &Note::new(&first.code, format!("{place}{}{more}", first.text)))
    };
    all().unique_by(|(_, note)| &note.code).flat_map(text).collect()
}

pub(crate) fn fault(fault: &Fault) -> String {
    format!("{}: {}", fault_place(fault), fault.text)
}

/// Such as `bits: iteration 2, 1 B at offset 64 of G1`.
pub(super) fn fault_place(fault: &Fault) -> String {
    let round = if fault.warmup { "warm-up" } else { "iteration" };
    let buffer = fault.location.as_ref().map(|place| format!(" of {place}")).unwrap_or_default();
    let (kind, length) = (fault.kind.name(), format_size(fault.length));
    format!("{kind}: {round} {}, {length} at offset {}{buffer}", fault.iteration, fault.offset)
}

/// A test's damage, and why it did not finish.
pub(crate) fn trouble(test: &Test) -> Vec<String> {
    trouble_in(&Report::default(), test)
}

/// The same, with what its report knows of the hosts and the warm-ups.
pub(super) fn trouble_in(report: &Report, test: &Test) -> Vec<String> {
    let mut lines = Vec::new();
    for transfer in test.transfers.iter().filter(|transfer| transfer.corrupt_iterations > 0) {
        let (spec, times) =
            (ranks::spec(report, &transfer.spec), damaged_rounds(report, test, transfer));
        lines.push(format!("  CORRUPT {spec} in {times}:"));
        let faults = transfer.faults.iter().map(|one| ranks::with_hosts(report, &fault(one)));
        lines.extend(faults.flat_map(|text| paragraph(4, &text)));
    }
    lines.extend(reason(report, test));
    lines
}

/// Why a test did not finish, or was too slow.
pub(super) fn reason(report: &Report, test: &Test) -> Vec<String> {
    let text =
        |reason: &String| format!("{}: {}", test.status.name(), ranks::with_hosts(report, reason));
    test.reason.iter().flat_map(|reason| paragraph(2, &text(reason))).collect()
}

/// Such as `10 iterations and 3 warm-ups`. Only the first few faults are kept, so that the warm-ups
/// among them cannot always be counted.
fn damaged_rounds(report: &Report, test: &Test, transfer: &Transfer) -> String {
    let (all, faults) = (transfer.corrupt_iterations, &transfer.faults);
    let seen =
        faults.iter().filter(|one| one.warmup).map(|one| one.iteration).unique().count() as u64;
    let planned = report.options.get("warmups").and_then(|count| count.parse::<u64>().ok());
    let warmups = match planned {
        _ if seen == 0 || seen == all || faults.iter().any(|one| !one.warmup) => seen,
        Some(planned) if planned == seen || all.checked_sub(planned) == Some(test.iterations) => {
            planned
        }
        _ => return format!("{}, warm-ups included", count(all, "iteration")),
    };
    match (all.saturating_sub(warmups), warmups) {
        (timed, 0) => count(timed, "iteration"),
        (0, _) => count(warmups, "warm-up"),
        (timed, _) => format!("{} and {}", count(timed, "iteration"), count(warmups, "warm-up")),
    }
}

/// What to look at if a GPU or a NIC moved data that never arrived.
pub(super) fn routing_advice(report: &Report) -> Option<&'static str> {
    let of_transfers = report.tests.iter().filter(|test| {
        test.messages.is_none() && test.collective.is_none() && test.coverage.is_none()
    });
    let is_lost = |one: &Transfer| {
        let is_by_cpu =
            matches!(spec::executor(&one.spec), Some(ExecutorKind::Cpu | ExecutorKind::File));
        !is_by_cpu
            && !spec::is_within_a_memory(&one.spec)
            && one.faults.iter().any(|it| it.kind == FaultKind::Missing)
    };
    of_transfers.flat_map(|test| &test.transfers).any(is_lost).then_some(
        "data that never arrives is most often dropped by the IOMMU, or sent astray by ACS on a PCIe \
         switch; `sudo busmark doctor` checks both.",
    )
}

/// The 99th percentile of its times if it has the samples for one, and otherwise the longest.
pub(super) fn p99_or_max(transfer: &Transfer) -> [Option<f64>; 2] {
    let times = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
    match transfer.seconds.len() as u64 {
        0 | 1 => [None, None],
        LEAST_FOR_P99.. => [times.map(|times| times.p99), None],
        _ => [None, times.map(|times| times.max)],
    }
}

/// The report's own notes, and one line on how it all went.
pub(super) fn ending(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.notes.iter().flat_map(|one| note(0, one)).collect();
    lines.extend(ranks::statuses(report));
    lines.extend(
        routing_advice(report).iter().flat_map(|text| paragraph(0, &format!("Next: {text}"))),
    );
    let with = |status| report.tests.iter().filter(|test| test.status == status).count() as u64;
    let others =
        [Status::Corrupt, Status::Error, Status::Slow, Status::Interrupted, Status::Skipped];
    let others = others.into_iter().filter(|&status| with(status) > 0);
    let mut tally = count(report.tests.len() as u64, "test");
    tally.extend(others.map(|status| format!(", {} {}", with(status), status.name())));
    lines.push(verdict(report, &tally));
    lines
}

pub(super) fn checked(report: &Report) -> String {
    match report.checked_bytes() {
        0 => "nothing checked".into(),
        bytes => format!("{} checked", approximate_size(bytes)),
    }
}

/// The last line. `tally` counts the tests.
pub(super) fn verdict(report: &Report, tally: &str) -> String {
    if report.status == Status::Skipped {
        return format!("Nothing was run: {tally}.");
    }
    let seed = report.seed.map(|seed| format!("; seed {seed}")).unwrap_or_default();
    format!("{}: {tally}; {}{seed}.", report.status.name().to_uppercase(), checked(report))
}
