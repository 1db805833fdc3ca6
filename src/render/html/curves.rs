//! Bandwidth and time over size, and bandwidth over the number of workers.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};

use super::axis::Unit;
use super::chart::{self, Curve, MARKERS};
use super::parts::{self, clipped, more};
use crate::render::words;
use crate::report::{Command, Report, Status, Table, TableKind, Test, Transfer};

const SHOWN_CHARTS: usize = 48;
const LEAST_SIZES: usize = 3;
const LABEL_CHARS: usize = 48;

/// The tests that do the same work at different sizes.
struct Sweep<'a> {
    chart: &'a str,
    label: String,
    tests: BTreeMap<u64, &'a Test>,
}

pub(super) fn section(report: &Report) -> Markup {
    let tables = report.preset.iter().flat_map(|preset| &preset.tables);
    let tables = tables.filter(|table| table.kind == TableKind::Curves);
    let mut charts: Vec<_> = tables.flat_map(|table| over_workers(table, report)).collect();
    let sweeps = sweeps(report);
    for group in
        sweeps.chunk_by(|a, b| a.chart == b.chart).flat_map(|all| all.chunks(MARKERS.len()))
    {
        let time = if report.kind() == Some(Command::Pipe) { "One-way latency" } else { "Latency" };
        let rate = if report.kind() == Some(Command::Collective) { "algbw" } else { "Bandwidth" };
        for (what, unit) in [(rate, Unit::GbPerS), (time, Unit::Seconds)] {
            let curves: Vec<_> = group.iter().map(|sweep| sweep.curve(unit, report)).collect();
            let title = format!("{what}: {}", group[0].chart);
            charts.push(chart::figure(
                title.trim_end_matches([':', ' ']),
                (Unit::Bytes, unit),
                &curves,
            ));
        }
    }
    charts.retain(|chart| !chart.0.is_empty());
    let shown = html! {
        @if !charts.is_empty() {
            div.figures { @for chart in charts.iter().take(SHOWN_CHARTS) { (chart) } }
        }
    };
    parts::section("curves", "Curves", [shown, more(charts.len(), SHOWN_CHARTS, "chart")])
}

fn sweeps(report: &Report) -> Vec<Sweep<'_>> {
    let (mut sweeps, mut known) = (Vec::new(), HashMap::new());
    for test in report.tests.iter().filter(|test| test.status != Status::Skipped) {
        let Some(first) = test.transfers.first() else { continue };
        let specs: Vec<_> = test.transfers.iter().map(|one| one.spec.as_str()).collect();
        let (chart, label) = match (&test.place, report.kind()) {
            (Some(place), Some(Command::Peak)) => (place.table.as_str(), place.column.clone()),
            (Some(place), Some(Command::Collective)) => ("", place.column.clone()),
            (Some(place), Some(Command::Pipe)) => (place.column.as_str(), place.table.clone()),
            _ => ("", clipped(&specs.join(" "), LABEL_CHARS)),
        };
        let index = *known.entry((chart, label.clone(), specs)).or_insert_with(|| {
            sweeps.push(Sweep { chart, label, tests: BTreeMap::new() });
            sweeps.len() - 1
        });
        // Of several ways to move one size, the curve shows damage, or else the fastest.
        let merit = |test: &Test| (test.status == Status::Corrupt, test.aggregate_gb_per_s);
        let kept = sweeps[index].tests.entry(first.bytes).or_insert(test);
        if merit(test) > merit(kept) {
            *kept = test;
        }
    }
    sweeps.retain(|sweep| sweep.tests.len() >= LEAST_SIZES);
    sweeps
}

impl Sweep<'_> {
    fn curve(&self, unit: Unit, report: &Report) -> Curve {
        let mut curve = Curve { label: self.label.clone(), ..Curve::default() };
        let mut limit = None;
        for (&bytes, test) in &self.tests {
            // A message may go both ways, which only the test's total counts.
            let alone = only_transfer(test)
                .filter(|_| report.kind() != Some(Command::Pipe) && test.collective.is_none());
            let value = match (unit, alone) {
                (Unit::Seconds, Some(transfer)) => transfer.percentiles.map(|times| times.p50),
                (Unit::Seconds, None) => test.span_seconds,
                (_, Some(transfer)) => transfer.gb_per_s,
                (_, None) => test
                    .collective
                    .as_ref()
                    .map_or(test.aggregate_gb_per_s, |calls| calls.algorithm_gb_per_s),
            };
            match test.status {
                Status::Corrupt => curve.corrupt.push(bytes as f64),
                _ => curve.points.extend(value.map(|value| (bytes as f64, value))),
            }
            limit = only_transfer(test).and_then(limit_of).or(limit);
        }
        with_limit(curve, unit, limit)
    }
}

fn only_transfer(test: &Test) -> Option<&Transfer> {
    test.transfers.first().filter(|_| test.transfers.len() == 1)
}

fn limit_of(transfer: &Transfer) -> Option<f64> {
    transfer.limit.as_ref().map(|limit| limit.gb_per_s)
}

fn with_limit(curve: Curve, unit: Unit, gb_per_s: Option<f64>) -> Curve {
    let Some(rate) = gb_per_s else { return curve };
    let ends = [curve.points.first(), curve.points.last()].into_iter().flatten();
    let at = |x: f64| if unit == Unit::Seconds { x / rate / 1e9 } else { rate };
    let limit = ends.map(|&(x, _)| (x, at(x))).collect();
    Curve { limit, limit_label: words::rate(gb_per_s), ..curve }
}

fn over_workers(table: &Table, report: &Report) -> Vec<Markup> {
    let mut columns = BTreeMap::<usize, (Curve, Option<f64>)>::new();
    for cell in &table.cells {
        let workers = table.rows.get(cell.row).and_then(|row| row.parse::<f64>().ok());
        let Some((workers, label)) = workers.zip(table.columns.get(cell.column)) else { continue };
        let (curve, limit) = columns.entry(cell.column).or_default();
        curve.label.clone_from(label);
        curve.points.extend(cell.gb_per_s.map(|rate| (workers, rate)));
        curve.corrupt.extend((cell.status == Status::Corrupt).then_some(workers));
        let test = cell.test.and_then(|index| report.tests.get(index));
        *limit = test.and_then(only_transfer).and_then(limit_of).or(*limit);
    }
    let curves = columns.into_values().map(|(curve, limit)| with_limit(curve, Unit::GbPerS, limit));
    let figure = |curves| chart::figure(&table.title, (Unit::Workers, Unit::GbPerS), curves);
    curves.collect::<Vec<_>>().chunks(MARKERS.len()).map(figure).collect()
}
