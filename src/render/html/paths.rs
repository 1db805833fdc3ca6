//! What `check` concluded: the paths in trouble with their causes, and a row for each path.

use maud::{Markup, html};

use super::findings::item;
use super::parts::{self, badge, meter, more, prose};
use crate::render::words;
use crate::report::{Check, CheckedPath, PathVerdict, Test, Untested};

const SHOWN_TROUBLES: usize = 16;
const SHOWN_FAULTS: usize = 6;
const SHOWN_PATHS: usize = 2000;
/// A longer table starts folded.
const OPEN_PATHS: usize = 40;

pub(super) fn troubles(check: &Check, tests: &[Test]) -> Vec<Markup> {
    let mut items = path_troubles(&check.paths, &check.untested, tests);
    items.extend(crate::render::check::over_limit(check).map(|text| item("warn", prose(&text))));
    let shared = check.cluster_culprits.iter().take(SHOWN_TROUBLES);
    items.extend(
        shared.map(|one| item("note", html! { b { "Not on this node: " } (prose(&one.text)) })),
    );
    let untested = crate::render::check::untested(check).into_iter();
    items.extend(
        untested.map(|text| item("skipped", html! { b { "Untested" } " " (prose(&text)) })),
    );
    items
}

pub(super) fn path_troubles(
    paths: &[CheckedPath],
    untested: &[Untested],
    tests: &[Test],
) -> Vec<Markup> {
    let is_troubled = |path: &&CheckedPath| match path.verdict {
        PathVerdict::Skipped => untested.is_empty(),
        verdict => verdict != PathVerdict::Pass,
    };
    let mut paths: Vec<_> = paths.iter().filter(is_troubled).collect();
    paths.sort_by_key(|path| std::cmp::Reverse(path.verdict));
    let shown = paths.iter().take(SHOWN_TROUBLES).map(|path| {
        let body = html! {
            b { (path.name) } @if path.waived { " (waived)" }
            @if path.gb_per_s.is_some() { ": " (words::rate(path.gb_per_s)) " GB/s" }
            @if let Some(share) = share(path) { (format!(", {:.0}% of its limit", 100.0 * share)) }
            @if let Some(cause) = &path.cause { p { (prose(cause)) } }
            @let transfers = path.test.and_then(|index| tests.get(index)).into_iter().flat_map(|test| &test.transfers);
            @for (transfer, fault) in transfers.filter_map(|one| Some((one, one.faults.first()?))).take(SHOWN_FAULTS) {
                p.aside { code { (transfer.spec) } " " (words::fault_place(fault)) }
            }
        };
        item(path.verdict.name(), body)
    });
    shown.chain([more(paths.len(), SHOWN_TROUBLES, "such path")]).collect()
}

fn share(path: &CheckedPath) -> Option<f64> {
    Some(path.gb_per_s? / path.limit.as_ref()?.gb_per_s).filter(|share| share.is_finite())
}

pub(super) fn section(check: &Check) -> Markup {
    let table = html! {
        details open[check.paths.len() <= OPEN_PATHS] {
            summary { (words::count(check.paths.len() as u64, "path")) }
            div.scroll { table.list {
                thead { tr {
                    th { "path" } th { "verdict" } th.number { "GB/s" }
                    th { "share of the limit" } th { "the limit's basis" }
                } }
                @for path in check.paths.iter().take(SHOWN_PATHS) {
                    tr {
                        td { (path.name) }
                        td { (badge(path.verdict.name())) }
                        td.number { b { (words::rate(path.gb_per_s)) } }
                        td.share {
                            @if let Some((share, limit)) = share(path).zip(path.limit.as_ref()) { (meter(share, limit)) }
                        }
                        td.aside { (path.limit.as_ref().map_or("not known", |limit| &limit.basis)) }
                    }
                }
            } }
            (more(check.paths.len(), SHOWN_PATHS, "path"))
            p.aside { "A memory's rate is traffic, reads plus writes. A link's is payload." }
        }
    };
    parts::section("paths", "Paths", [table])
}
