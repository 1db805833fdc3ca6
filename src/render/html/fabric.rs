//! The fabric of a cluster: a map from host to host, and a node's ports.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};

use super::parts::{clipped, tone};
use crate::render::{cluster, words};
use crate::report::{CheckedNode, FabricLink, FabricTest, Status};

/// Up to this many hosts, each cell has its figure.
const HOSTS_IN_TABLE: usize = 12;
/// Beyond this many, a cell of the picture stands for several.
const MAX_CELLS: usize = 64;
const SIDE: f64 = 640.0;
const MARGIN: f64 = 110.0;
const MAX_LABELS: usize = 32;

fn is_worse(link: &FabricLink, other: &FabricLink) -> bool {
    link.status != other.status && link.status.worse(other.status) == link.status
        || link.status == other.status && link.share < other.share
}

fn title(link: &FabricLink) -> String {
    let rate = link.gb_per_s.map(|rate| format!("{} GB/s", words::rate(Some(rate))));
    format!(
        "{} to {} on {}: {}",
        link.from,
        link.to,
        link.rail,
        rate.or(link.reason.clone()).unwrap_or_default()
    )
}

fn heat(link: &FabricLink) -> String {
    format!(
        "--heat:{:.2}",
        link.share.filter(|share| share.is_finite()).unwrap_or(0.0).clamp(0.0, 1.0).powi(2)
    )
}

pub(super) fn heat_map(test: &FabricTest, nodes: &[CheckedNode]) -> Markup {
    let mut hosts: Vec<_> =
        nodes.iter().map(|node| node.host.as_str()).filter(|host| !host.is_empty()).collect();
    hosts.sort_by_key(|host| (host.len(), *host));
    hosts.dedup();
    let each = hosts.len().div_ceil(MAX_CELLS).max(1);
    let places: HashMap<_, _> =
        hosts.iter().enumerate().map(|(at, &host)| (host, at / each)).collect();
    let mut cells = BTreeMap::new();
    for link in &test.links {
        if let Some((&row, &column)) = places.get(&*link.from).zip(places.get(&*link.to)) {
            let worst = cells.entry((row, column)).or_insert(link);
            *worst = if is_worse(link, worst) { link } else { worst };
        }
    }
    let whom = if each == 1 { "two hosts".into() } else { format!("two sets of {each} hosts") };
    html! {
        figure {
            figcaption { "The fabric " (cluster::coverage(test)) }
            @if hosts.len() <= HOSTS_IN_TABLE { (table(&hosts, &cells)) } @else { (picture(&Vec::from_iter(hosts.into_iter().step_by(each)), &cells)) }
            p.aside { "Rows send and columns receive. A cell has the worst link between " (whom) " on any rail, and is blank if none was tried." }
        }
    }
}

fn table(hosts: &[&str], cells: &BTreeMap<(usize, usize), &FabricLink>) -> Markup {
    html! {
        div.scroll { table.heat {
            tr { th.aside { "GB/s" } @for host in hosts { th scope="col" { (host) } } }
            @for (row, host) in hosts.iter().enumerate() {
                tr {
                    th scope="row" { (host) }
                    @for column in 0..hosts.len() {
                        @match cells.get(&(row, column)).map(|link| (link, link.status)) {
                            None => td {},
                            Some((link, Status::Pass)) => td style=(heat(link)) title=(title(link)) { (words::rate(link.gb_per_s)) },
                            Some((link, Status::Slow)) => td.marked.weak title=(title(link)) { "▼ " (words::rate(link.gb_per_s)) },
                            Some((link, status)) => td.marked.bad title=(title(link)) { "✕ " (if status == Status::Corrupt { "corrupt" } else { "dead" }) },
                        }
                    }
                }
            }
        } }
    }
}

/// `labels` has the first host of each row and column.
fn picture(labels: &[&str], cells: &BTreeMap<(usize, usize), &FabricLink>) -> Markup {
    let (side, whole) = ((SIDE / labels.len() as f64).floor(), MARGIN + SIDE);
    let at = |index: usize| MARGIN + side * index as f64;
    html! {
        svg.picture viewBox={ "0 0 " (whole) " " (whole) } width=(whole) role="img" {
            @for (index, label) in labels.iter().enumerate().step_by(labels.len().div_ceil(MAX_LABELS)) {
                @let middle = at(index) + side / 2.0 + 4.0;
                text.faint x=(MARGIN - 6.0) y=(middle) text-anchor="end" { (clipped(label, 15)) }
                text.faint transform={ "translate(" (middle) " " (MARGIN - 6.0) ") rotate(-90)" } { (clipped(label, 15)) }
            }
            rect.rule x=(MARGIN - 1.0) y=(MARGIN - 1.0) width=(at(labels.len()) - MARGIN + 1.0) height=(at(labels.len()) - MARGIN + 1.0) {}
            @for (&(row, column), link) in cells {
                @let is_good = link.status == Status::Pass;
                rect class=(if is_good { "cell".into() } else { format!("marker {}", tone(link.status.name()).0) })
                    style=[is_good.then(|| heat(link))] x=(at(column)) y=(at(row)) width=(side - 1.0) height=(side - 1.0) {
                    @if !is_good { title { (title(link)) } }
                }
            }
        }
        div.legend { span.good.tinted { "■ at the typical rate" } span.weak.tinted { "■ slow" } span.bad.tinted { "■ dead or corrupt" } }
    }
}

/// A host's ports with their settings, and the counters that rose.
pub(super) fn ports(tests: &[FabricTest], host: &str) -> Markup {
    let ports: Vec<_> = tests
        .iter()
        .flat_map(|test| &test.ports)
        .filter(|port| port.host == host && port.name.is_some())
        .collect();
    html! {
        @if !ports.is_empty() {
            div.scroll { table.list {
                thead { tr { th { "port" } th { "memory" } th.number { "Gb/s" } th.number { "MTU" } th { "counters that rose" } } }
                @for port in ports {
                    tr {
                        td { (port.name.as_deref().unwrap_or_default()) }
                        td { (port.memory) }
                        td.number { @if let Some(speed) = port.gbit_per_s { (speed) } }
                        td.number { @if let Some(mtu) = port.mtu { (mtu) } }
                        td { (Vec::from_iter(port.counters.iter().map(|(name, rise)| format!("{name} +{rise}"))).join(", ")) }
                    }
                }
            } }
        }
    }
}
