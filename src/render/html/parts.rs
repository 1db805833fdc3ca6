//! Pieces that several sections use.

use maud::{Markup, html};

use crate::render::words;
use crate::report::{Limit, Status, Transfer};

/// A section with its heading, unless it has no items.
pub(super) fn section(id: &str, title: &str, items: impl IntoIterator<Item = Markup>) -> Markup {
    let items: Vec<_> = items.into_iter().filter(|item| !item.0.is_empty()).collect();
    html! {
        @if !items.is_empty() {
            section id=(id) { h2 { (title) } @for item in items { (item) } }
        }
    }
}

/// The class and the sign of a status word. The sign says what the colour says.
pub(super) fn tone(word: &str) -> (&'static str, &'static str) {
    match word {
        "pass" | "faster" => ("good", "✓"),
        "slow" | "slower" | "erratic" | "odd" | "busy" => ("weak", "▼"),
        "warn" | "marginal" | "interrupted" | "serialized" => ("weak", "!"),
        "fail" | "failed" | "missing" | "error" | "corrupt" => ("bad", "✕"),
        "unknown" => ("plain", "?"),
        "note" => ("plain", "•"),
        _ => ("plain", "–"),
    }
}

pub(super) fn badge(word: &str) -> Markup {
    let (class, sign) = tone(word);
    html! { span class={ "badge " (class) } { (sign) " " (word) } }
}

/// A message, with what it has between backticks set as code.
pub(super) fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let parts = text.splitn(if is_paired { usize::MAX } else { 1 }, '`');
    html! { @for (index, part) in parts.enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// Owns up to what a section leaves out to keep the page small.
pub(super) fn more(all: usize, shown: usize, noun: &str) -> Markup {
    html! {
        @if all > shown {
            p.aside {
                "And " (words::count((all - shown) as u64, &format!("more {noun}")))
                "; the report's JSON has all."
            }
        }
    }
}

pub(super) fn share_of_limit(transfer: &Transfer) -> Option<f64> {
    Some(transfer.gb_per_s? / transfer.limit.as_ref()?.gb_per_s).filter(|share| share.is_finite())
}

/// Each lowest share of the limit with its class and its entry in a legend. A healthy path of any
/// kind reaches the first.
pub(super) const GRADES: [(f64, &str, &str); 3] = [
    (0.7, "good", "70% of the limit or more"),
    (0.4, "weak", "40% to 70%"),
    (f64::NEG_INFINITY, "poor", "below 40%"),
];

pub(super) fn grade(share: f64) -> &'static str {
    GRADES.iter().find(|(least, ..)| share >= *least).map_or("plain", |(_, class, _)| class)
}

pub(super) fn meter(share: f64, limit: &Limit) -> Markup {
    let filled = format!("--share:{:.0}%", 100.0 * share.clamp(0.0, 1.0));
    html! {
        span class={ "meter " (grade(share)) } style=(filled) {}
        (format!("{:.1}%", 100.0 * share))
        span.aside title=(limit.basis) { " of " (words::rate(Some(limit.gb_per_s))) }
    }
}

/// Another transfer's damage does not count against this one.
pub(super) fn own_status(test: Status, transfer: &Transfer) -> Status {
    match test {
        _ if transfer.corrupt_iterations > 0 || !transfer.faults.is_empty() => Status::Corrupt,
        Status::Corrupt if transfer.gb_per_s.or(transfer.latency_seconds).is_some() => Status::Pass,
        status => status,
    }
}

/// A length in a picture, to a tenth of a pixel.
pub(super) fn px(length: f64) -> f64 {
    if length.is_finite() { (length * 10.0).round() / 10.0 } else { 0.0 }
}

/// Text in a picture does not wrap.
pub(super) fn clipped(text: &str, most_chars: usize) -> String {
    if text.chars().count() <= most_chars {
        return text.into();
    }
    text.chars().take(most_chars - 1).chain(['…']).collect()
}
