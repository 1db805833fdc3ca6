//! When each of a test's transfers ran. Those that took turns make a staircase.

use maud::{Markup, html};

use super::axis::{Unit, can_show};
use super::parts::{self, badge, clipped, more, own_status, px};
use crate::render::words;
use crate::report::{Report, Status, Test, Transfer};
use crate::units::format_seconds;

const SHOWN_TESTS: usize = 6;
const SHOWN_TRANSFERS: usize = 64;
const WIDTH: f64 = 976.0;
const LEFT: f64 = 170.0;
const PLOT_WIDTH: f64 = 710.0;
const AXIS_HEIGHT: f64 = 22.0;

pub(super) fn section(report: &Report) -> Markup {
    let mut tests: Vec<_> = report.tests.iter().filter(|test| runs(test).len() > 1).collect();
    tests.sort_by_key(|test| (!is_serialized(test), test.status == Status::Pass));
    let caption = html! {
        @if !tests.is_empty() {
            p.aside {
                "A test's transfers are released together, at 0. A bar shows one running, and a "
                "dotted line shows it waiting, in the iteration of median length."
            }
        }
    };
    let figures = tests.iter().take(SHOWN_TESTS).map(|test| figure(test));
    let rest = more(tests.len(), SHOWN_TESTS, "such test");
    parts::section("timeline", "Time line", [caption].into_iter().chain(figures).chain([rest]))
}

fn is_serialized(test: &Test) -> bool {
    test.notes.iter().any(|note| note.code == "serialized")
}

/// Each transfer with its start and end.
fn runs(test: &Test) -> Vec<(&Transfer, f64, f64)> {
    let runs = test.transfers.iter().filter_map(|t| Some((t, t.start_seconds?, t.end_seconds?)));
    runs.filter(|&(_, start, end)| can_show(end) && (0.0..=end).contains(&start)).collect()
}

/// A round step that cuts the span into at most ten.
fn tick_step(span: f64) -> f64 {
    let power = 10_f64.powf(span.log10().floor() - 1.0);
    let steps = [1.0, 2.0, 5.0].map(|step| step * power);
    steps.into_iter().find(|step| span / step <= 10.0).unwrap_or(10.0 * power)
}

fn figure(test: &Test) -> Markup {
    let mut runs = runs(test);
    let (all, span) = (runs.len(), runs.iter().map(|run| run.2).fold(0.0, f64::max));
    runs.truncate(SHOWN_TRANSFERS);
    let pitch = if runs.len() > 16 { 13.0 } else { 20.0 };
    let bottom = pitch * runs.len() as f64;
    let x = |seconds: f64| px(LEFT + PLOT_WIDTH * seconds / span);
    let ticks = (0..=10).map(|n| f64::from(n) * tick_step(span)).filter(|&tick| tick <= span);
    html! {
        figure {
            figcaption {
                (test.name) " " @if is_serialized(test) { (badge("serialized")) " " }
                span.aside {
                    @if let Some(total) = test.aggregate_gb_per_s {
                        (words::rate(Some(total))) " GB/s in total, by the wall clock"
                    }
                }
            }
            svg.picture role="img" aria-label={ "When the transfers of " (test.name) " ran" }
                width=(WIDTH) viewBox={ "0 0 " (WIDTH) " " (bottom + AXIS_HEIGHT) } {
                @for tick in ticks {
                    path.rule d={ "M" (x(tick)) " 0V" (bottom + 4.0) } {}
                    text.faint x=(x(tick)) y=(bottom + 17.0) text-anchor="middle" { (Unit::Seconds.label(tick)) }
                }
                @for (row, &(transfer, start, end)) in runs.iter().enumerate() {
                    @let middle = pitch * (row as f64 + 0.5);
                    @let is_corrupt = own_status(test.status, transfer) == Status::Corrupt;
                    text x=(LEFT - 8.0) y=(middle + 4.0) text-anchor="end" { (clipped(&transfer.spec, 22)) }
                    path.waiting d={ "M" (LEFT) " " (middle) "H" (x(start)) } {}
                    rect class=(if is_corrupt { "bar bad" } else { "bar good" }) x=(x(start))
                        y=(px(middle - 0.35 * pitch)) width=(px(x(end) - x(start)).max(1.0))
                        height=(px(0.7 * pitch)) {
                        title { (format_seconds(start)) " to " (format_seconds(end)) }
                    }
                    text x=(WIDTH) y=(middle + 4.0) text-anchor="end" {
                        @if is_corrupt { "✕ corrupt" }
                        @else if transfer.gb_per_s.is_some() { (words::rate(transfer.gb_per_s)) " GB/s" }
                    }
                }
            }
            (more(all, SHOWN_TRANSFERS, "transfer"))
        }
    }
}
