//! The parts at fault, with which a page begins.

use super::words;
use crate::report::{Culprit, Report};

pub(super) const SHOWN: usize = 16;

/// Its text, after its host if the report is on several.
pub(super) fn text(culprit: &Culprit, report: &Report) -> String {
    match report.ranks.len() {
        _ if culprit.scope.is_some() => culprit.text.clone(),
        _ if report.comparison.is_some() => format!("{}, {}", culprit.host, culprit.text),
        0 | 1 if report.nodes().is_empty() => culprit.text.clone(),
        _ if culprit.host.is_empty() => format!("rank {}, {}", culprit.rank, culprit.text),
        _ => format!("{} (rank {}), {}", culprit.host, culprit.rank, culprit.text),
    }
}

pub(super) fn lines(report: &Report) -> Vec<String> {
    first_lines(report, SHOWN)
}

pub(super) fn first_lines(report: &Report, count: usize) -> Vec<String> {
    let shown =
        report.culprits.iter().take(count).map(|one| format!("CULPRIT {}", text(one, report)));
    let others = report.culprits.len().saturating_sub(count) as u64;
    let more = (others > 0).then(|| format!("and {}", words::count(others, "more culprit")));
    shown.chain(more).flat_map(|line| words::paragraph(0, &line)).collect()
}
