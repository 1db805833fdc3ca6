//! The tables of `busmark compare`.

mod rows;
pub(super) mod wording;

pub(super) use rows::csv;

use super::grid::Grid;
use super::words;
use crate::report::{ComparedReport, Comparison, ReferenceKind, Report};

/// The table is for reading; JSON and CSV hold everything.
const SHOWN_REPORTS: usize = 30;
const SHOWN_ROWS_IN_A_FLEET: usize = 8;
const SHOWN_ROWS: usize = 60;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let Some(comparison) = &report.comparison else { return words::ending(report) };
    let mut lines: Vec<_> = wording::groups(comparison).collect();
    let notable = wording::notable(comparison);
    if comparison.reference == ReferenceKind::History && !report.culprits.is_empty() {
        lines.push(String::new());
        lines.extend(
            wording::shared_causes(comparison).iter().flat_map(|text| words::paragraph(0, text)),
        );
        lines.extend(super::culprits::lines(report));
    }
    for compared in notable.iter().take(SHOWN_REPORTS) {
        lines.push(String::new());
        lines.extend(report_lines(compared, comparison));
    }
    lines.extend(wording::more(notable.len(), SHOWN_REPORTS, wording::subject(comparison)));
    let drift = wording::drift(comparison);
    if !drift.is_empty() {
        lines.extend([String::new(), wording::DRIFT_TITLE.into()]);
        lines.extend(drift.iter().take(SHOWN_ROWS).flat_map(|text| words::paragraph(2, text)));
        lines.extend(wording::more(drift.len(), SHOWN_ROWS, "setting"));
    }
    lines.push(String::new());
    lines.extend(report.notes.iter().flat_map(|note| words::note(0, note)));
    let verdict = report.status.name().to_uppercase();
    lines.extend(words::paragraph(0, &format!("{verdict}: {}", wording::summary(comparison))));
    lines
}

fn report_lines(compared: &ComparedReport, comparison: &Comparison) -> Vec<String> {
    let is_fleet = comparison.reference != ReferenceKind::Baseline && comparison.reports.len() > 1;
    let most = if is_fleet { SHOWN_ROWS_IN_A_FLEET } else { SHOWN_ROWS };
    let mut lines = vec![wording::heading(compared, comparison)];
    lines.extend(compared.reason.iter().flat_map(|reason| words::paragraph(2, reason)));

    let mut changes = Grid::new(3, wording::change_header(comparison));
    let shown = compared.changes.iter().take(most);
    shown.clone().for_each(|change| changes.row(wording::change_row(change)));
    lines.extend(changes.lines().into_iter().filter(|line| !line.is_empty()));
    lines.extend(wording::more(compared.changes.len(), most, "change"));
    let failures = shown.filter_map(wording::failure);
    lines.extend(failures.flat_map(|text| words::paragraph(2, &text)));

    let mut settings = Grid::new(4, wording::setting_header(comparison));
    compared.settings.iter().take(most).for_each(|one| settings.row(wording::setting_row(one)));
    lines.extend(settings.lines().into_iter().filter(|line| !line.is_empty()));
    lines.extend(wording::more(compared.settings.len(), most, "setting"));
    lines.extend(wording::same_settings(compared).map(|text| format!("  {text}")));
    lines
}
