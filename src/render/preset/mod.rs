//! The views of `busmark preset`.

mod all_to_all;
mod stress;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::words;
use crate::report::{Cell, Preset, Report, Status, Table, Test};

pub(super) fn lines(report: &Report) -> Vec<String> {
    match &report.preset {
        _ if report.status == Status::Skipped => script(report),
        Some(Preset { totals: Some(totals), .. }) => stress::lines(report, totals),
        Some(preset) => tables(report, &preset.tables),
        None => super::transfers::lines(report),
    }
}

/// A dry run, as a file for `busmark run -f`.
fn script(report: &Report) -> Vec<String> {
    let name = report.preset.as_ref().map_or("", |preset| &preset.name);
    let (tests, flags) = (words::count(report.tests.len() as u64, "test"), report.rerun_flags());
    let mut lines = vec![format!("# preset {name}: {tests} for busmark run -f -{flags}")];
    let notes = report.notes.iter().flat_map(|note| words::note(0, note));
    lines.extend(notes.map(|line| format!("# {line}")));
    for test in &report.tests {
        lines.push(format!("## {}", test.name));
        lines.extend(test.comments.iter().chain(&test.line).cloned());
        lines.extend(test.notes.iter().map(|note| format!("# {}", note.text)));
    }
    lines
}

fn tables(report: &Report, tables: &[Table]) -> Vec<String> {
    let (mut lines, mut shown) = (Vec::new(), BTreeSet::new());
    for table in tables {
        lines.extend(table::lines(table, report));
        // A test may feed several tables; the first one tells of its trouble.
        let own: BTreeSet<_> = table.cells.iter().filter_map(|cell| cell.test).collect();
        let new = own.into_iter().filter(|&index| shown.insert(index));
        let tests: Vec<_> = new.filter_map(|index| report.tests.get(index)).collect();
        lines.extend(words::ranks::of_table(report, table, &tests));
        for test in &tests {
            let trouble = words::trouble_in(report, test);
            if !trouble.is_empty() && tests.len() > 1 {
                lines.push(format!("  In {}:", short_name(test)));
            }
            lines.extend(trouble);
        }
        lines.extend(notes(&tests));
        lines.push(String::new());
    }
    let has_rate = |cell: &Cell| cell.gb_per_s.is_some();
    if tables.iter().flat_map(|table| &table.cells).any(has_rate) {
        lines.push("Rates are GB/s (10^9 bytes a second) of payload, each byte once.".into());
    }
    if report.cluster.as_ref().is_some_and(|cluster| cluster.replicated) {
        lines.push(
            "Each cell is the mean over the ranks, or in brackets the worst rank if that one lags."
                .into(),
        );
    }
    lines.extend(words::ending(report));
    for (table, best) in tables.iter().filter_map(|table| Some((table, table.best.as_ref()?))) {
        let rate = words::rate(Some(best.gb_per_s));
        lines.extend(match table.tie() {
            Some(tie) => vec![format!("{tie}, {rate} GB/s.")],
            None => {
                vec![format!("The best setting, at {rate} GB/s:"), format!("  {}", best.command)]
            }
        });
    }
    lines
}

/// A test's name without its table's title.
fn short_name(test: &Test) -> &str {
    let rest = test.place.as_ref().and_then(|place| test.name.strip_prefix(&place.table));
    rest.and_then(|rest| rest.strip_prefix("; ")).unwrap_or(&test.name)
}

fn notes(tests: &[&Test]) -> Vec<String> {
    words::first_notes(tests, |test| format!("in {}", short_name(test)))
}
