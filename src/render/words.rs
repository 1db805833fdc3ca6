//! Numbers, notes and verdicts as every table writes them.

pub(super) mod ranks;

use crate::report::{Fault, Note, Report, Status, Test, Transfer};
use crate::units::{approximate_size, format_size};

const WIDTH: usize = 100;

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

pub(crate) fn fault(fault: &Fault) -> String {
    let round = if fault.warmup { "warm-up" } else { "iteration" };
    let buffer = fault.location.as_ref().map(|place| format!(" of {place}")).unwrap_or_default();
    let (kind, length) = (fault.kind.name(), format_size(fault.length));
    let Fault { iteration, offset, text, .. } = fault;
    format!("{kind}: {round} {iteration}, {length} at offset {offset}{buffer}: {text}")
}

/// A test's damage, and why it did not finish.
pub(crate) fn trouble(test: &Test) -> Vec<String> {
    let mut lines = Vec::new();
    for transfer in test.transfers.iter().filter(|transfer| transfer.corrupt_iterations > 0) {
        let times = count(transfer.corrupt_iterations, "iteration");
        lines.push(format!("  CORRUPT {} in {times}:", transfer.spec));
        lines.extend(transfer.faults.iter().flat_map(|one| paragraph(4, &fault(one))));
    }
    if let Some(reason) = &test.reason {
        lines.extend(paragraph(2, &format!("{}: {reason}", test.status.name())));
    }
    lines
}

/// The report's own notes, and one line on how it all went.
pub(super) fn ending(report: &Report) -> Vec<String> {
    let mut lines: Vec<_> = report.notes.iter().flat_map(|one| note(0, one)).collect();
    lines.extend(ranks::statuses(report));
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
