//! What `compare` found: for each report, its changed results beside its changed settings.

use maud::{Markup, html};

use super::parts::{self, badge, more};
use super::series;
use crate::render::compare::wording;
use crate::report::{Change, ComparedReport, Comparison, ReferenceKind, Status};

const SHOWN_REPORTS: usize = 100;
const SHOWN_ROWS: usize = 60;
const SHOWN_STEADY_HOSTS: usize = 12;

pub(super) fn section(comparison: &Comparison) -> Markup {
    let (notable, drift) = (wording::notable(comparison), wording::drift(comparison));
    let mut items = vec![html! {
        @for group in wording::groups(comparison) { p.aside { (group) } }
        @for cause in wording::shared_causes(comparison) { p { b { (cause) } } }
    }];
    items.extend(notable.iter().take(SHOWN_REPORTS).map(|one| report(one, comparison)));
    items.push(more(notable.len(), SHOWN_REPORTS, wording::subject(comparison)));
    items.push(html! {
        @if !drift.is_empty() {
            h3 { (wording::DRIFT_TITLE) }
            ul { @for text in drift.iter().take(SHOWN_ROWS) { li { (text) } } }
            (more(drift.len(), SHOWN_ROWS, "setting"))
        }
    });
    items.push(steady_hosts(comparison));
    parts::section("comparison", "Comparison", items)
}

fn steady_hosts(comparison: &Comparison) -> Markup {
    let is_steady = |one: &&ComparedReport| {
        one.history.is_some() && one.status == Status::Pass && one.changes.is_empty()
    };
    let steady: Vec<_> = comparison.reports.iter().filter(is_steady).collect();
    html! {
        @if !steady.is_empty() && comparison.reports.len() > 1 {
            h3 { "Hosts without a change" }
            p.aside { "Each shows the figure that fell furthest." }
            div.figures { @for one in steady.iter().take(SHOWN_STEADY_HOSTS) { (series::charts(one)) } }
            (more(steady.len(), SHOWN_STEADY_HOSTS, "host"))
        }
    }
}

fn report(compared: &ComparedReport, comparison: &Comparison) -> Markup {
    // The last two columns of the changes, and the last of the settings, are a history's.
    let dated = usize::from(comparison.reference == ReferenceKind::History);
    let (header, figures) = (wording::change_header(comparison), 4 + 2 * dated);
    html! {
        h3 { (badge(compared.status.name())) " " (wording::heading(compared, comparison)) }
        @if let Some(reason) = &compared.reason { p { (reason) } }
        div.figures {
            @if !compared.changes.is_empty() {
                div.scroll {
                    table.list {
                        thead { tr {
                            @for name in &header[..3] { th { (name) } }
                            @for name in &header[3..3 + figures] { th.number { (name) } }
                        } }
                        @for change in compared.changes.iter().take(SHOWN_ROWS) { (change_row(change, figures)) }
                    }
                    (more(compared.changes.len(), SHOWN_ROWS, "change"))
                }
            }
            @if !compared.settings.is_empty() {
                div.scroll {
                    table.list {
                        thead { tr { @for name in &wording::setting_header(comparison)[..3 + dated] { th { (name) } } } }
                        @for setting in compared.settings.iter().take(SHOWN_ROWS) {
                            tr { @for text in &wording::setting_row(setting)[..3 + dated] { td { (text) } } }
                        }
                    }
                    (more(compared.settings.len(), SHOWN_ROWS, "setting"))
                }
            }
            @if let Some(text) = wording::same_settings(compared) { p.aside { (text) } }
        }
        @if compared.history.is_some() { div.figures { (series::charts(compared)) } }
    }
}

fn change_row(change: &Change, columns: usize) -> Markup {
    let [kind, name, spec, figures @ ..] = wording::change_row(change);
    let replaced = if change.reason.is_some() { 4 } else { 0 };
    html! {
        tr {
            td { (badge(&kind)) } td { (name) } td { code { (spec) } }
            @if let Some(reason) = &change.reason { td colspan=(replaced) { (reason) } }
            @for text in &figures[replaced..columns] { td.number { (text) } }
        }
    }
}
