//! One table of a preset, and what stands out in it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::all_to_all;
use crate::render::grid::Grid;
use crate::render::words;
use crate::report::{Cell, Omission, Report, Status, Table, TableKind};
use crate::units::format_seconds;

/// How many odd or corrupt cells are named before they are only counted.
const NAMED_CELLS: usize = 16;
/// A curve counts as saturated from this share of its top.
const SATURATED: f64 = 0.95;

pub(super) fn lines(table: &Table, report: &Report) -> Vec<String> {
    let mut header: Vec<_> = [&table.corner].into_iter().chain(&table.columns).cloned().collect();
    let blank_row = |label: &String| {
        let blanks = table.columns.iter().map(|_| String::new());
        [label.clone()].into_iter().chain(blanks).collect()
    };
    let mut rows: Vec<Vec<String>> = table.rows.iter().map(blank_row).collect();
    let is_tied = table.tie().is_some();
    for cell in &table.cells {
        if let Some(slot) = rows.get_mut(cell.row).and_then(|row| row[1..].get_mut(cell.column)) {
            *slot = marked(cell, table, is_tied, report);
        }
    }
    match table.kind {
        TableKind::AllToAll => all_to_all::add_sums(table, &mut header, &mut rows),
        TableKind::Curves => rows.extend(curve_summaries(table)),
        _ => {}
    }
    let mut grid = Grid::new(1, header);
    let filled = rows.into_iter().filter(|row| row[1..].iter().any(|text| !text.is_empty()));
    filled.for_each(|row| grid.row(row));

    let mut lines = words::paragraph(0, &table.title);
    lines.extend(grid.lines());
    let mut remarks = Vec::new();
    if matches!(table.kind, TableKind::Pairs | TableKind::AllToAll | TableKind::Rings) {
        remarks.extend(spreads(table));
    }
    if matches!(table.kind, TableKind::AllToAll | TableKind::Rings) {
        remarks.extend(all_to_all::totals(table, report));
    }
    remarks.extend(singled_out(table, report));
    lines.extend(remarks.iter().flat_map(|text| words::paragraph(2, text)));
    lines
}

fn figure(cell: &Cell) -> String {
    match (cell.omitted, cell.status) {
        (Some(Omission::NoPeerAccess), _) => "no peer".into(),
        (Some(Omission::NotAddressable), _) => "no access".into(),
        (Some(Omission::Indirect), _) => "indirect".into(),
        (Some(Omission::BlockTooLarge), _) => "too large".into(),
        (None, Status::Pass | Status::Slow) => {
            cell.latency_seconds.map_or_else(|| words::rate(cell.gb_per_s), format_seconds)
        }
        (None, Status::Corrupt) => "CORRUPT".into(),
        (None, status) => status.name().into(),
    }
}

fn marked(cell: &Cell, table: &Table, is_tied: bool, report: &Report) -> String {
    match words::ranks::lagging(report, cell) {
        Some((worst, _)) => format!("[{worst}]"),
        None if cell.odd => format!("[{}]", figure(cell)),
        None if !is_tied && table.is_among_best(cell) => format!("*{}", figure(cell)),
        None => figure(cell),
    }
}

/// The rows under a set of curves: each one's top, and where it comes near that.
fn curve_summaries(table: &Table) -> [Vec<String>; 3] {
    let near = format!("{:.0}% of it at", 100.0 * SATURATED);
    let mut rows = ["best".into(), "at".into(), near].map(|label| vec![label]);
    for column in 0..table.columns.len() {
        let cells = table.cells.iter().filter(|cell| cell.column == column);
        let points = cells.filter_map(|cell| table.rows.get(cell.row).zip(cell.gb_per_s));
        let summary = points.clone().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, top)| {
            let knee = points.clone().find(|(_, rate)| *rate >= SATURATED * top);
            [words::rate(Some(top)), at.clone(), knee.map_or(at, |(at, _)| at).clone()]
        });
        rows.iter_mut().zip(summary.unwrap_or_default()).for_each(|(row, text)| row.push(text));
    }
    rows
}

/// The lowest, mean and highest figure of each kind of path.
fn spreads(table: &Table) -> Vec<String> {
    let figure = |cell: &Cell| cell.gb_per_s.or(cell.latency_seconds);
    let figures = table.cells.iter().filter_map(|cell| cell.siblings.as_ref().zip(figure(cell)));
    let kinds = BTreeMap::from_iter(figures.into_group_map());
    let is_latency = table.cells.iter().any(|cell| cell.latency_seconds.is_some());
    let show = |value| if is_latency { format_seconds(value) } else { words::rate(Some(value)) };
    let spread = |(kind, mut values): (_, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        let &[lowest, .., highest] = values.as_slice() else { return None };
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let [lowest, mean, highest] = [lowest, mean, highest].map(show);
        Some(format!("{kind}: lowest {lowest}, mean {mean}, highest {highest}"))
    };
    kinds.into_iter().filter_map(spread).collect()
}

/// Names the corrupt cells, and then the odd ones from the slowest up.
fn singled_out(table: &Table, report: &Report) -> Vec<String> {
    let is_corrupt = |cell: &&Cell| cell.status == Status::Corrupt && cell.transfer.is_some();
    let corrupt = table.cells.iter().filter(is_corrupt);
    let mut texts: Vec<_> =
        corrupt.map(|cell| format!("Corrupt: {}", table.name_of(cell))).collect();
    texts.extend(table.cells.iter().filter_map(|cell| {
        let (worst, rank) = words::ranks::lagging(report, cell)?;
        Some(format!(
            "Odd: {}, [{worst}] for {rank}, where the mean is {}",
            table.name_of(cell),
            figure(cell)
        ))
    }));
    let odd =
        table.cells.iter().filter(|cell| cell.odd && words::ranks::lagging(report, cell).is_none());
    let odd = odd.filter_map(|cell| Some((cell.share_of_siblings?, cell)));
    texts.extend(odd.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(share, cell)| {
        let (name, kind) = (table.name_of(cell), cell.siblings.as_deref().unwrap_or_default());
        let (figure, percent) = (figure(cell), 100.0 * share);
        format!("Odd: {name}, [{figure}], has {percent:.0}% of the usual speed ({kind})")
    }));
    if texts.len() > NAMED_CELLS {
        let more = texts.split_off(NAMED_CELLS).len();
        texts.push(format!("The table marks {more} more."));
    }
    texts
}
