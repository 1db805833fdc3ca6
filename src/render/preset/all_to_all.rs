//! The sums of a table whose cells all ran at once.

use crate::render::words;
use crate::report::{Cell, Report, Table, TableKind};

/// The rates of the planned cells that `chosen` holds for, unless there is none or one lacks it.
fn rates(table: &Table, chosen: impl Fn(&Cell) -> bool) -> Option<Vec<f64>> {
    let cells = table.cells.iter().filter(|cell| cell.omitted.is_none() && chosen(cell));
    cells.map(|cell| cell.gb_per_s).collect::<Option<Vec<_>>>().filter(|rates| !rates.is_empty())
}

fn sum(table: &Table, chosen: impl Fn(&Cell) -> bool) -> Option<f64> {
    rates(table, chosen).map(|rates| rates.iter().sum())
}

/// What a GPU sends if it has to wait for its slowest link, as in a collective.
fn at_slowest(table: &Table, row: usize) -> Option<f64> {
    let rates = rates(table, |cell| cell.row == row)?;
    Some(rates.iter().copied().reduce(f64::min)? * rates.len() as f64)
}

fn all_at_slowest(table: &Table) -> Option<f64> {
    let sends = |&row: &usize| table.cells.iter().any(|c| c.row == row && c.omitted.is_none());
    (0..table.rows.len()).filter(sends).map(|row| at_slowest(table, row)).sum()
}

pub(super) fn add_sums(table: &Table, header: &mut Vec<String>, rows: &mut Vec<Vec<String>>) {
    header.extend(["sent", "at slowest"].map(String::from));
    for (row, texts) in rows.iter_mut().enumerate() {
        texts.extend([sum(table, |cell| cell.row == row), at_slowest(table, row)].map(words::rate));
    }
    let received = (0..table.columns.len()).map(|column| sum(table, |cell| cell.column == column));
    let sums = received.chain([sum(table, |_| true), all_at_slowest(table)]).map(words::rate);
    rows.push(["received".into()].into_iter().chain(sums).collect());
}

pub(super) fn totals(table: &Table, report: &Report) -> Vec<String> {
    let mut texts = Vec::new();
    let measured = table.cells.iter().filter_map(|cell| Some((cell, cell.gb_per_s?)));
    if let Some((cell, rate)) = measured.min_by(|a, b| a.1.total_cmp(&b.1)) {
        let (name, rate) = (table.name_of(cell), words::rate(Some(rate)));
        let mut text = format!("Slowest link: {name}, {rate} GB/s");
        if let Some(all) = all_at_slowest(table).filter(|_| table.kind == TableKind::AllToAll) {
            let between_nics = report.cluster.as_ref().is_some_and(|cluster| !cluster.replicated);
            let (sender, all) = (if between_nics { "NIC" } else { "GPU" }, words::rate(Some(all)));
            text += &format!("; each {sender} at its slowest makes {all} in all");
        }
        texts.push(text);
    }
    let test = table.cells.iter().find_map(|cell| report.tests.get(cell.test?));
    let total = test.and_then(|test| test.aggregate_gb_per_s);
    if total.is_some() && report.cluster.is_some() {
        return texts;
    }
    // A NIC ring beside the table is part of the same test.
    let links =
        test.and_then(|test| test.transfers.iter().map(|one| one.gb_per_s).sum::<Option<f64>>());
    texts.push(match total.zip(links) {
        Some((total, sum)) => format!(
            "Total by the wall clock: {} GB/s, {:.0}% of the sum of the links' rates",
            words::rate(Some(total)),
            100.0 * total / sum
        ),
        None => "Total by the wall clock: none, since not every transfer passed".into(),
    });
    texts
}
