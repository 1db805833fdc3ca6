//! A figure over a host's reports, on linear axes.

use maud::{Markup, html};

use super::axis::{Unit, can_show};
use super::chart::MARKERS;
use super::parts::px;
use crate::report::{Change, ComparedReport, History, Series, day_of, seconds_since_epoch};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 130.0;
/// The axis spans at least this share of the highest value, so that noise does not look like a loss.
const LEAST_SPAN: f64 = 0.2;
const MARKED_POINTS: usize = 60;

pub(super) fn charts(compared: &ComparedReport) -> Markup {
    html! {
        @if let Some(history) = &compared.history {
            @for series in &history.series { (chart(compared, history, series).unwrap_or_default()) }
        }
    }
}

/// `None` without two points.
fn chart(compared: &ComparedReport, history: &History, series: &Series) -> Option<Markup> {
    let point = |(started, value): (&String, &Option<f64>)| {
        Some((seconds_since_epoch(started)?, value.filter(|&value| can_show(value))?))
    };
    let points: Vec<_> = history.started.iter().zip(&series.values).filter_map(point).collect();
    points.get(1)?;
    let is_own = |change: &&Change| (&change.name, &change.spec) == (&series.name, &series.spec);
    let change = compared.changes.iter().find(is_own);
    let before = change.and_then(|one| one.reference_gb_per_s.or(one.reference_latency_seconds));
    let before = before.filter(|&value| can_show(value));
    let values = || points.iter().map(|point| point.1).chain(before);
    let top = 1.02 * values().reduce(f64::max)?;
    let bottom = (0.98 * values().reduce(f64::min)?).min((1.0 - LEAST_SPAN) * top);
    let [first, last] = [history.started.first()?, history.started.last()?];
    let (start, end) = (seconds_since_epoch(first)?, seconds_since_epoch(last)?);
    let x = |time: f64| px(WIDTH * (time - start) / (end - start));
    let y = |value: f64| px(HEIGHT * (top - value) / (top - bottom));
    let places: Vec<_> =
        points.iter().map(|&(time, value)| format!("{} {}", x(time), y(value))).collect();
    let began = change.and_then(|change| change.began.as_deref());
    let onset = history.started.iter().find(|started| began.is_some() && day_of(started) == began);
    let onset = onset.and_then(|started| seconds_since_epoch(started)).map(x);
    let unit = if series.is_latency { Unit::Seconds } else { Unit::GbPerS };
    let title = format!("{}: {}", compared.host, series.spec.as_ref().unwrap_or(&series.name));
    Some(html! {
        figure.chart {
            figcaption { (title) }
            svg role="img" aria-label=(title) viewBox={ "-56 -24 " (WIDTH + 80.0) " " (HEIGHT + 48.0) } {
                g.faint {
                    rect.rule width=(WIDTH) height=(HEIGHT) {}
                    text y="-9" { (unit.title()) }
                    @for value in [bottom, (bottom + top) / 2.0, top] {
                        text x="-7" y=(px(y(value) + 4.0)) text-anchor="end" { (unit.label(value)) }
                    }
                    text y=(HEIGHT + 16.0) { (day_of(first)?) }
                    text x=(WIDTH) y=(HEIGHT + 16.0) text-anchor="end" { (day_of(last)?) }
                }
                @if let Some(level) = before { path.limit d={ "M0 " (y(level)) "H" (WIDTH) } {} }
                @if let Some((at, day)) = onset.zip(began) {
                    path.waiting d={ "M" (at) " 0V" (HEIGHT) } {}
                    text x=(at.clamp(120.0, WIDTH - 30.0)) y="-9" text-anchor="middle" { "began " (day) }
                }
                g.series0 {
                    path.curve d={ "M" (places.join("L")) } {}
                    @if places.len() <= MARKED_POINTS {
                        path.marker d={ @for place in &places { "M" (place) (MARKERS[0]) } } {}
                    }
                }
            }
        }
    })
}
