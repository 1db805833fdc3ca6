//! Curves on two logarithmic axes.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::axis::{Axis, Unit, can_show};
use super::parts::px;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 290.0;
const LEFT: f64 = 56.0;
const TOP: f64 = 24.0;
const PLOT_WIDTH: f64 = WIDTH - LEFT - 26.0;
const PLOT_HEIGHT: f64 = HEIGHT - TOP - 40.0;
/// Keeps a flat curve off the frame.
const HEADROOM: f64 = 1.02;
/// On a longer curve, only an even selection of the points is marked.
const MARKED_POINTS: usize = 40;

/// Each curve has a shape as well as a colour. They are drawn from the point's centre.
pub(super) const MARKERS: [&str; 6] = [
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3-3h6v6h-6z",
    "m0-4.5l4 7.5h-8z",
    "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
    "m0 4.5l4-7.5h-8z",
    "m-1.2-4.2h2.4v3h3v2.4h-3v3h-2.4v-3h-3v-2.4h3z",
];

type Point = (f64, f64);

#[derive(Default)]
pub(super) struct Curve {
    pub label: String,
    /// From left to right.
    pub points: Vec<Point>,
    /// What the hardware allows.
    pub limit: Vec<Point>,
    pub limit_label: String,
    /// The places on the horizontal axis at which data was damaged.
    pub corrupt: Vec<f64>,
}

struct Plot {
    across: Axis,
    up: Axis,
}

/// Empty if there is no point to draw.
pub(super) fn figure(title: &str, units: (Unit, Unit), curves: &[Curve]) -> Markup {
    let points = curves.iter().flat_map(|curve| &curve.points);
    let corrupt = curves.iter().flat_map(|curve| &curve.corrupt);
    // The least time for a small size lies far below any curve, and would waste the picture.
    let limits = curves.iter().flat_map(|curve| curve.limit.last());
    let across = Axis::around(units.0, points.clone().map(|p| p.0).chain(corrupt.copied()));
    let heights = points.chain(limits).flat_map(|&(_, y)| [y / HEADROOM, y * HEADROOM]);
    let up = Axis::around(units.1, heights);
    let Some(plot) = across.zip(up).map(|(across, up)| Plot { across, up }) else {
        return html! {};
    };
    let mut drawn = BTreeSet::new();
    let limited =
        curves.iter().filter(|one| !one.limit.is_empty() && drawn.insert(&one.limit_label));
    let limited: Vec<_> = limited.collect();
    html! {
        figure.chart {
            figcaption { (title) }
            svg role="img" aria-label=(title) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } {
                (plot.grid())
                g transform={ "translate(" (LEFT) " " (TOP) ")" } {
                    svg width=(PLOT_WIDTH) height=(PLOT_HEIGHT + 1.0) {
                        @for curve in &limited { path.limit d=(plot.line(&curve.limit)) {} }
                    }
                    @for (index, curve) in curves.iter().enumerate() { (plot.curve(index, curve)) }
                }
            }
            (legend(curves, &limited))
        }
    }
}

fn legend(curves: &[Curve], limited: &[&Curve]) -> Markup {
    let swatch = |class: &str, marker: &str| {
        html! {
            svg width="26" height="10" aria-hidden="true" class=(class) {
                path class=(if marker.is_empty() { "limit" } else { "curve" }) d="M0 5H26" {}
                path.marker d={ "M13 5" (marker) } {}
            }
        }
    };
    let limits: Vec<_> = limited.iter().map(|curve| curve.limit_label.as_str()).collect();
    html! {
        p.legend {
            @for ((index, curve), marker) in curves.iter().enumerate().zip(MARKERS) {
                span { (swatch(&format!("series{index}"), marker)) (curve.label) }
            }
            @if !limits.is_empty() { span { (swatch("", "")) "limit: " (limits.join(", ")) " GB/s" } }
            @if curves.iter().any(|curve| !curve.corrupt.is_empty()) { span.bad.tinted { "✕ corrupt" } }
        }
    }
}

impl Plot {
    fn x(&self, value: f64) -> f64 {
        px(PLOT_WIDTH * self.across.share(value))
    }

    fn y(&self, value: f64) -> f64 {
        px(PLOT_HEIGHT * (1.0 - self.up.share(value)))
    }

    fn places(&self, points: &[Point]) -> Vec<String> {
        let shown = points.iter().filter(|&&(x, y)| can_show(x) && can_show(y));
        shown.map(|&(x, y)| format!("{} {}", self.x(x), self.y(y))).collect()
    }

    fn line(&self, points: &[Point]) -> String {
        let places = self.places(points);
        if places.is_empty() { String::new() } else { format!("M{}", places.join("L")) }
    }

    fn grid(&self) -> Markup {
        let Self { across, up } = self;
        html! {
            g.faint transform={ "translate(" (LEFT) " " (TOP) ")" } {
                rect.rule width=(PLOT_WIDTH) height=(PLOT_HEIGHT) {}
                @for &tick in &across.ticks {
                    path.rule d={ "M" (self.x(tick)) " 0V" (PLOT_HEIGHT) } {}
                    text x=(self.x(tick)) y=(PLOT_HEIGHT + 16.0) text-anchor="middle" { (across.unit.label(tick)) }
                }
                @for &tick in &up.ticks {
                    path.rule d={ "M0 " (self.y(tick)) "H" (PLOT_WIDTH) } {}
                    text x="-7" y=(px(self.y(tick) + 4.0)) text-anchor="end" { (up.unit.label(tick)) }
                }
                text y="-9" { (up.unit.title()) }
                text x=(PLOT_WIDTH / 2.0) y=(PLOT_HEIGHT + 33.0) text-anchor="middle" { (across.unit.title()) }
            }
        }
    }

    fn curve(&self, index: usize, curve: &Curve) -> Markup {
        let (places, marker) = (self.places(&curve.points), MARKERS[index % MARKERS.len()]);
        let marked = places.iter().step_by(places.len().div_ceil(MARKED_POINTS).max(1));
        html! {
            g class={ "series" (index) } {
                title { (curve.label) }
                path.curve d=(self.line(&curve.points)) {}
                path.marker d={ @for place in marked { "M" (place) (marker) } } {}
            }
            @for &at in curve.corrupt.iter().filter(|&&at| can_show(at)) {
                text.bad.tinted.strong x=(self.x(at)) y=(PLOT_HEIGHT - 4.0) text-anchor="middle" { "✕" }
            }
        }
    }
}
