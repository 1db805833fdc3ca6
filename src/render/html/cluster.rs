//! The page of a cluster's `check`, for its operator and its vendor.

use maud::{Markup, html};

use super::findings::{finding, item, note};
use super::parts::{self, badge, more, prose, tone};
use super::{fabric, paths};
use crate::render::{cluster, words};
use crate::report::{
    Check, CheckedNode, CheckedPath, Culprit, FindingStatus, PathKind, PathVerdict, Report, Status,
};

const SHOWN_CULPRITS: usize = 200;
/// With more nodes than this, the grid has a row only for those with something to show.
const SHOWN_ROWS: usize = 48;
const SHOWN_NODES: usize = 100;
/// The sections of more nodes than this start folded.
const OPEN_NODES: usize = 8;

pub(super) fn sections(report: &Report, check: &Check) -> Markup {
    let untested = crate::render::check::untested(check);
    let shown = untested
        .iter()
        .take(SHOWN_ROWS)
        .map(|text| item("skipped", html! { b { "Untested" } " " (prose(text)) }));
    let over_limit = crate::render::check::over_limit(check).map(|text| item("warn", prose(&text)));
    let notes = report.notes.iter().map(|one| note(one, html! {})).chain(over_limit);
    html! {
        (parts::section("culprits", "Culprits", [culprits(report)]))
        (parts::section("nodes", "Nodes", [tiles(&check.nodes), grid(&check.nodes)]))
        (parts::section("fabric", "Fabric", check.fabric.iter().map(|test| fabric::heat_map(test, &check.nodes))))
        (parts::section("rejected", "The nodes that did not pass", troubled(report, check)))
        (parts::section("versions", "Versions that differ", [versions(&check.nodes)]))
        (parts::section("findings", "Limits of this verdict", shown.chain([more(untested.len(), SHOWN_ROWS, "reason")]).chain(notes)))
        (parts::section("criteria", "Criteria", [criteria(&check.nodes)]))
    }
}

fn culprits(report: &Report) -> Markup {
    let place = |one: &Culprit| match one.scope {
        Some(scope) => scope.name().into(),
        None if one.host.is_empty() => format!("rank {}", one.rank),
        None => one.host.clone(),
    };
    html! {
        @if !report.culprits.is_empty() {
            div.scroll { table.list {
                thead { tr { th { "verdict" } th { "where" } th { "part" } th { "serial numbers" } th { "evidence" } } }
                @for one in report.culprits.iter().take(SHOWN_CULPRITS) {
                    @let chassis = report.nodes().iter().find(|node| one.concerns(node)).and_then(|node| node.serial.as_ref());
                    @let own = one.serial.as_ref().filter(|&serial| Some(serial) != chassis).or(one.uuid.as_ref());
                    tr {
                        td { (badge(one.status.name())) }
                        td { b { (place(one)) } }
                        td { (one.device.as_deref().unwrap_or_default()) @if let Some(peer) = &one.peer { " with " (peer) } }
                        td.aside {
                            @for (what, number) in [("part", own), ("GUID", one.guid.as_ref()), ("chassis", chassis)] {
                                @if let Some(number) = number { div { (what) " " code { (number) } } }
                            }
                        }
                        td { (prose(&one.text)) }
                    }
                }
            } }
            (more(report.culprits.len(), SHOWN_CULPRITS, "culprit"))
        }
    }
}

/// A square for each node of a cluster that is too large for a row each.
fn tiles(nodes: &[CheckedNode]) -> Markup {
    html! {
        @if nodes.len() > SHOWN_ROWS {
            div.tiles { @for node in nodes {
                span class=(tone(node.status.name()).0) title={ (node.name()) ": " (node.status.name()) } {}
            } }
            p.aside { "A square for each node, in the order of their ranks. Those that passed are pale." }
        }
    }
}

fn worst(node: &CheckedNode, kind: PathKind) -> Option<&CheckedPath> {
    // What was not tested matters more than what passed.
    let order =
        |path: &&CheckedPath| (cluster::verdict(path) != PathVerdict::Pass, cluster::verdict(path));
    node.paths.iter().filter(|path| path.kind == kind).max_by_key(order)
}

fn grid(nodes: &[CheckedNode]) -> Markup {
    let kinds: Vec<_> = cluster::by_kind(nodes).into_iter().map(|(kind, _)| kind).collect();
    let mut rows: Vec<_> = nodes.iter().collect();
    if rows.len() > SHOWN_ROWS {
        rows.retain(|node| {
            node.status != Status::Pass
                || node.paths.iter().any(|path| path.verdict > PathVerdict::Pass)
        });
        rows.sort_by_key(|node| std::cmp::Reverse(node.status as u8));
    }
    let cell = |word: &str, title: String| {
        let (class, sign) = tone(word);
        html! { @if class == "good" || class == "plain" { td title=(title) { (sign) } } @else { td class={ "marked " (class) } title=(title) { (sign) } } }
    };
    html! {
        @if !rows.is_empty() {
            div.scroll { table.heat.grid {
                tr { th {} th {} @for kind in &kinds { th scope="col" { span { (kind.name()) } } } th scope="col" { span { "rules" } } }
                @for node in rows.iter().take(SHOWN_ROWS) {
                    tr {
                        th scope="row" { (node.name()) }
                        th { (badge(node.status.name())) }
                        @for &kind in &kinds {
                            @match worst(node, kind) {
                                Some(path) => (cell(cluster::verdict(path).name(), format!("{}: {}", path.name, path.verdict.name()))),
                                None => td {},
                            }
                        }
                        @match node.findings.iter().max_by_key(|one| one.fails()) {
                            Some(one) => (cell(if one.fails() { "fail" } else { "warn" }, one.rule.clone())),
                            None if node.paths.is_empty() => td {},
                            None => (cell("pass", String::new())),
                        }
                    }
                }
            } }
            p.aside { "Each cell has the worst path of its kind: ✓ passed, ! marginal or a warning, ▼ slow or busy, ✕ failed or corrupt, – untested." }
        }
        (more(nodes.len(), rows.len().min(SHOWN_ROWS), "node"))
    }
}

fn troubled(report: &Report, check: &Check) -> Vec<Markup> {
    let nodes: Vec<_> = check.nodes.iter().filter(|node| node.status != Status::Pass).collect();
    let section = |node: &&CheckedNode| {
        let gpus = node.gpus.iter().map(|(model, count)| format!("{count} x {model}"));
        let serial = node.serial.iter().map(|serial| format!("chassis {serial}"));
        let hardware = Vec::from_iter(
            serial.chain([node.cpu_model.clone()]).chain(gpus).filter(|text| !text.is_empty()),
        );
        html! {
            details open[nodes.len() <= OPEN_NODES] {
                summary { b { (node.name()) } " " (badge(node.status.name())) " " span.aside { (hardware.join(", ")) } }
                @for one in report.culprits.iter().filter(|one| one.concerns(node) && node.paths.is_empty()) { p { (prose(&one.text)) } }
                @for path in paths::path_troubles(&node.paths, &node.untested, &[]) { (path) }
                @for one in node.findings.iter().filter(|one| one.status == FindingStatus::Fail) { (finding(one)) }
                (fabric::ports(&check.fabric, &node.host))
            }
        }
    };
    nodes
        .iter()
        .take(SHOWN_NODES)
        .map(section)
        .chain([more(nodes.len(), SHOWN_NODES, "such node")])
        .collect()
}

fn versions(nodes: &[CheckedNode]) -> Markup {
    let differences = cluster::differences(nodes);
    html! {
        @if !differences.is_empty() {
            div.scroll { table.list {
                thead { tr { th { "of" } th { "most nodes" } th { "the others" } } }
                @for one in differences.iter().take(SHOWN_ROWS) {
                    tr {
                        td { (one.name) }
                        td { (one.usual.0) span.aside { " on " (words::count(one.usual.1 as u64, "node")) } }
                        td { @for (version, hosts) in one.others.iter().take(OPEN_NODES) { div { b { (version) } " on " (hosts) } } }
                    }
                }
            } }
        }
    }
}

fn criteria(nodes: &[CheckedNode]) -> Markup {
    html! {
        p {
            "A node is rejected for damaged data, a failed rule, fewer GPUs or active ports than most nodes like it, or a "
            "path that is slow in the best of its attempts: under its floor, or under 90% of the same path on like "
            "hardware. A port is accused only after it has failed with partners that were shown to be sound."
        }
        div.scroll { table.list {
            thead { tr { th { "kind of path" } th.number { "paths" } th.number { "floor, GB/s" } th.number { "limit" } th { "the limit's basis" } } }
            @for (kind, paths) in cluster::by_kind(nodes) {
                @let floors = paths.iter().filter_map(|path| Some((path.floor_gb_per_s?.to_bits(), &path.limit.as_ref()?.basis)));
                @let usual = crate::stats::commonest(floors).map(|((floor, _), _)| floor);
                @let path = paths.iter().find(|path| path.floor_gb_per_s.map(f64::to_bits) == usual).unwrap_or(&paths[0]);
                tr {
                    td { (kind.name()) }
                    td.number { (paths.len()) }
                    td.number { (words::rate(path.floor_gb_per_s)) }
                    td.number { (words::rate(path.limit.as_ref().map(|limit| limit.gb_per_s))) }
                    td.aside { (path.limit.as_ref().map_or("not known", |limit| &limit.basis)) }
                }
            }
        } }
    }
}
