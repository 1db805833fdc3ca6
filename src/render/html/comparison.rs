//! What `compare` found: for each report, its changed results beside its changed settings.

use maud::{Markup, html};

use super::parts::{self, badge, more};
use crate::render::compare::wording;
use crate::report::{Change, ComparedReport, Comparison, Status};

const SHOWN_REPORTS: usize = 100;
const SHOWN_ROWS: usize = 60;

pub(super) fn section(comparison: &Comparison) -> Markup {
    let (notable, drift) = (wording::notable(comparison), wording::drift(comparison));
    let mut items =
        vec![html! { @for group in wording::groups(comparison) { p.aside { (group) } } }];
    items.extend(notable.iter().take(SHOWN_REPORTS).map(|one| report(one, comparison)));
    items.push(more(notable.len(), SHOWN_REPORTS, "report"));
    items.push(html! {
        @if !drift.is_empty() {
            h3 { (wording::DRIFT_TITLE) }
            ul { @for text in drift.iter().take(SHOWN_ROWS) { li { (text) } } }
            (more(drift.len(), SHOWN_ROWS, "setting"))
        }
    });
    parts::section("comparison", "Comparison", items)
}

fn report(compared: &ComparedReport, comparison: &Comparison) -> Markup {
    let header = wording::change_header(comparison);
    html! {
        h3 { (badge(compared.status.name())) " " (wording::heading(compared, comparison)) }
        @if let Some(reason) = &compared.reason { p { (reason) } }
        div.figures {
            @if !compared.changes.is_empty() {
                div.scroll {
                    table.list {
                        thead { tr {
                            @for name in &header[..3] { th { (name) } }
                            @for name in &header[3..] { th.number { (name) } }
                        } }
                        @for change in compared.changes.iter().take(SHOWN_ROWS) { (change_row(change)) }
                    }
                    (more(compared.changes.len(), SHOWN_ROWS, "change"))
                }
            }
            @if !compared.settings.is_empty() {
                div.scroll {
                    table.list {
                        thead { tr { @for name in wording::setting_header(comparison) { th { (name) } } } }
                        @for setting in compared.settings.iter().take(SHOWN_ROWS) {
                            tr { @for text in wording::setting_row(setting) { td { (text) } } }
                        }
                    }
                    (more(compared.settings.len(), SHOWN_ROWS, "setting"))
                }
            } @else if compared.reason.is_none() && compared.status != Status::Pass {
                p.aside { (wording::SAME_SETTINGS) }
            }
        }
    }
}

fn change_row(change: &Change) -> Markup {
    let [kind, name, spec, figures @ ..] = wording::change_row(change);
    html! {
        tr {
            td { (badge(&kind)) } td { (name) } td { code { (spec) } }
            @if let Some(reason) = &change.reason {
                td colspan="4" { (reason) }
            } @else {
                @for text in figures { td.number { (text) } }
            }
        }
    }
}
