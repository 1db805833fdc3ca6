//! Matrices, shaded by speed.

use std::collections::{BTreeSet, HashMap};

use maud::{Markup, html};

use super::links::{Device, Links};
use super::parts::{self, more};
use crate::render::words;
use crate::report::load::saved_word;
use crate::report::{Cell, Command, Report, Status, Table, TableKind};
use crate::units::format_seconds;

const SHOWN_TABLES: usize = 48;
/// For rows, and for columns.
const SHOWN_LABELS: usize = 128;

pub(super) fn section(report: &Report, links: &Links) -> Markup {
    let tables = match report.kind() {
        // Their places are points on curves.
        Some(Command::Pipe | Command::Collective) => Vec::new(),
        _ if report.preset.is_some() => report.tables(),
        _ => report.tables().into_iter().chain(link_table(links)).collect(),
    };
    if tables.is_empty() || report.status == Status::Skipped {
        return html! {};
    }
    let maps = html! {
        p.aside { "Rates are GB/s. The stronger the shade, the faster among cells of its kind." }
        div.figures { @for table in tables.iter().take(SHOWN_TABLES) { (heat_map(table, report)) } }
    };
    parts::section("matrices", "Matrices", [maps, more(tables.len(), SHOWN_TABLES, "table")])
}

/// The links as a matrix, where there are enough of them to make one.
fn link_table(links: &Links) -> Option<Table> {
    let is_between_peers = |(from, to): &&(Device, Device)| {
        from != to && std::mem::discriminant(from) == std::mem::discriminant(to)
    };
    links.keys().filter(is_between_peers).nth(1)?;
    let devices: BTreeSet<_> = links.keys().flat_map(|&(from, to)| [from, to]).collect();
    let devices: Vec<_> = devices.into_iter().collect();
    let cells = links.iter().filter_map(|(ends, one)| {
        let kind = [&ends.0, &ends.1].map(std::mem::discriminant);
        Some(Cell {
            row: devices.binary_search(&ends.0).ok()?,
            column: devices.binary_search(&ends.1).ok()?,
            status: one.status,
            gb_per_s: one.gb_per_s,
            siblings: Some(format!("{kind:?} {}", ends.0 == ends.1)),
            ..Cell::default()
        })
    });
    let labels: Vec<_> = devices.iter().map(|device| device.label()).collect();
    Some(Table {
        title: "Each link's best result".into(),
        kind: TableKind::Pairs,
        corner: "from \\ to".into(),
        rows: labels.clone(),
        columns: labels,
        cells: cells.collect(),
        ..Table::default()
    })
}

fn heat_map(table: &Table, report: &Report) -> Markup {
    let tie = table.tie();
    let cells: HashMap<_, _> = table.cells.iter().map(|one| ((one.row, one.column), one)).collect();
    let mut tops = HashMap::<_, f64>::new();
    for cell in &table.cells {
        let top = tops.entry(&cell.siblings).or_default();
        *top = top.max(cell.speed().unwrap_or(0.0));
    }
    let used = |labels: &[String], index: fn(&Cell) -> usize| -> Vec<usize> {
        let used = table.cells.iter().map(index).filter(|&index| index < labels.len());
        used.collect::<BTreeSet<_>>().into_iter().collect()
    };
    let rows = used(&table.rows, |cell| cell.row);
    let columns = used(&table.columns, |cell| cell.column);
    let shown_columns = &columns[..columns.len().min(SHOWN_LABELS)];
    html! {
        figure {
            figcaption { (table.title) }
            div.scroll { table.heat {
                tr {
                    th.aside { (table.corner) }
                    @for &column in shown_columns { th scope="col" { (table.columns[column]) } }
                }
                @for &row in rows.iter().take(SHOWN_LABELS) {
                    tr {
                        th scope="row" { (table.rows[row]) }
                        @for &column in shown_columns {
                            @match cells.get(&(row, column)) {
                                Some(cell) => (heat_cell(cell, tops[&cell.siblings], tie.is_none() && table.is_among_best(cell), report)),
                                None => td {},
                            }
                        }
                    }
                }
            } }
            (more(rows.len(), SHOWN_LABELS, "row"))
            (more(columns.len(), SHOWN_LABELS, "column"))
            @if let Some(tie) = &tie { p { (tie) "." } }
            @else if let Some(best) = &table.best { p { "★ The best setting: " code { (best.command) } } }
        }
    }
}

fn heat_cell(cell: &Cell, top: f64, is_best: bool, report: &Report) -> Markup {
    let figure = cell.latency_seconds.map_or_else(|| words::rate(cell.gb_per_s), format_seconds);
    if let Some((worst, rank)) = words::ranks::lagging(report, cell) {
        return html! { td.marked.weak title={ (rank) "; the mean is " (figure) } { "▼ " (worst) } };
    }
    let heat = cell.speed().map(|speed| speed / top).filter(|heat| heat.is_finite()).unwrap_or(0.0);
    html! {
        @match (cell.omitted, cell.status) {
            (Some(why), _) => td.aside { (saved_word(why).replace('-', " ")) },
            (_, Status::Pass) if !cell.odd => {
                td style=(format!("--heat:{:.2}", heat.clamp(0.0, 1.0).powi(2))) { @if is_best { "★ " } (figure) }
            }
            (_, Status::Pass | Status::Slow) => td.marked.weak { "▼ " (figure) },
            (_, Status::Skipped) => td.aside { "skipped" },
            (_, status) => td.marked.bad { "✕ " (status.name()) },
        }
    }
}
