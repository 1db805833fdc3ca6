//! What a stress run did, and each test that failed.

use crate::render::words;
use crate::report::{Report, Status, Totals};
use crate::units::{approximate_size, format_seconds};

/// How many failures are shown with their faults. The others get their line only.
const DETAILED_FAILURES: usize = 10;

pub(super) fn lines(report: &Report, totals: &Totals) -> Vec<String> {
    let mut lines = Vec::new();
    let failed =
        report.tests.iter().filter(|t| matches!(t.status, Status::Corrupt | Status::Error));
    for (number, test) in failed.enumerate() {
        lines.push(format!("{}: {}", test.name, test.status.name()));
        if number < DETAILED_FAILURES {
            lines.extend(words::trouble_in(report, test));
        }
        let (line, flags) = (test.line.as_deref().unwrap_or_default(), report.rerun_flags());
        lines.extend([format!("  busmark run '{line}'{flags}"), String::new()]);
    }
    let summary = format!(
        "Stress: {} in {}, over {} of {}, moved {}.",
        words::count(totals.transfers, "transfer"),
        format_seconds(totals.elapsed_seconds),
        totals.routes_used,
        words::count(totals.routes, "route"),
        approximate_size(totals.moved_bytes),
    );
    lines.extend(words::paragraph(0, &summary));
    lines.extend(super::notes(&report.tests.iter().collect::<Vec<_>>()));
    lines.extend(report.notes.iter().flat_map(|note| words::note(0, note)));
    lines.extend(words::ranks::statuses(report));
    lines.push(words::verdict(report, &tally(totals)));
    lines
}

/// The usual one would count only the tests that the report holds.
fn tally(totals: &Totals) -> String {
    let mut text = words::count(totals.tests, "test");
    for (count, status) in [(totals.corrupt_tests, "corrupt"), (totals.error_tests, "error")] {
        text.extend((count > 0).then(|| format!(", {count} {status}")));
    }
    text
}
