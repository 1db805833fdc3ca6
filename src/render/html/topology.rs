//! The host as a picture: NICs, NUMA nodes and GPUs in rows, with the measured links between them.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::links::{Device, Links, Measured, counts_traffic};
use super::parts::{self, GRADES, clipped, grade, more, px, share_of_limit};
use crate::render::words;
use crate::report::{Report, Status};
use crate::system::System;
use crate::units::approximate_size;

const PITCH: f64 = 122.0;
const BOX_WIDTH: f64 = 110.0;
const BOX_HEIGHT: f64 = 58.0;
const BOX_CHARS: usize = 17;
const ROW_GAP: f64 = 104.0;
const MARGIN: f64 = 14.0;
const DEVICES_IN_A_ROW: usize = 32;
/// With more arcs than this, only those in trouble have room for a label.
const LABELLED_ARCS: usize = 6;

/// Both directions between two devices.
struct Edge<'a> {
    ends: (Device, Device),
    /// The worse one first.
    directions: Vec<((Device, Device), Measured<'a>)>,
}

/// Where the boxes lie, by the middle of their top side.
struct Layout {
    width: f64,
    height: f64,
    places: BTreeMap<Device, (f64, f64)>,
}

pub(super) fn section(report: &Report, links: &Links) -> Markup {
    let system = &report.system;

    let ends = links.keys().flat_map(|&(from, to)| [from, to]);
    let ranks: BTreeSet<_> = ends.filter(|end| matches!(end, Device::Rank(_))).collect();
    // Where only ranks were measured, the host's own devices would stand there unconnected.
    let has_host = ranks.is_empty() || links.keys().any(|ends| !ranks.contains(&ends.0));
    let indexes = |count: usize| 0..if has_host { count as u32 } else { 0 };
    let nodes = indexes(system.numa_nodes.len()).map(Device::Node).collect();
    let gpus = indexes(system.gpus.len()).map(Device::Gpu).collect();
    let pictures = [
        picture(report, links, [nodes, gpus], "The host's devices and links"),
        picture(
            report,
            links,
            [Vec::new(), ranks.into_iter().collect()],
            "The links between ranks",
        ),
    ];
    if pictures.iter().all(|picture| picture.0.is_empty()) {
        return html! {};
    }
    let caption = html! { p.aside { (models(system)) } };
    let legend = (!links.is_empty()).then(|| legend(report));
    parts::section("topology", "Topology", [caption].into_iter().chain(pictures).chain(legend))
}

fn models(system: &System) -> String {
    let gpus: BTreeSet<_> = system.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
    [system.cpu_model.as_str()].into_iter().chain(gpus).collect::<Vec<_>>().join(" · ")
}

fn legend(report: &Report) -> Markup {
    let others = [("plain", "limit unknown"), ("bad", "✕ corrupt or failed")];
    html! {
        p.legend {
            @for (class, text) in GRADES.map(|(_, class, text)| (class, text)).iter().chain(&others) {
                span {
                    svg width="34" height="10" aria-hidden="true" {
                        path class={ "link " (class) } d="M0 5H34" {}
                    }
                    (text)
                }
            }
        }
        p.aside {
            "GB/s: the best result of a link's worse direction, and of a box's own memory. "
            @if counts_traffic(report) { "A memory counts reads plus writes, and a link its payload. " }
            @else { "Both count payload, each byte once. " }
            "▼ is too slow, or far behind like links."
        }
    }
}

fn picture(report: &Report, links: &Links, mut rows: [Vec<Device>; 2], label: &str) -> Markup {
    let all = rows.iter().map(Vec::len).sum();
    if all == 0 {
        return html! {};
    }
    rows.iter_mut().for_each(|row| row.truncate(DEVICES_IN_A_ROW));
    let nics = if rows[0].is_empty() { 0 } else { report.system.nics.len().min(DEVICES_IN_A_ROW) };
    let edges = edges(links, &rows);
    let layout = Layout::new(&rows, nics, &edges);
    let arcs = edges.iter().filter(|edge| layout.is_arc(edge)).count();
    let has_room = |edge: &Edge| match edge.ends {
        _ if layout.is_arc(edge) => arcs <= LABELLED_ARCS,
        (Device::Node(node), Device::Gpu(gpu)) => nearest_node(&report.system, gpu) == node,
        _ => false,
    };
    html! {
        svg.picture role="img" aria-label=(label) width=(px(layout.width))
            viewBox={ "0 0 " (px(layout.width)) " " (px(layout.height)) } {
            (nic_row(&report.system, nics, &layout))
            @for edge in &edges {
                path class={ "link " (class(edge.worse())) } d=(layout.course(edge).0) {
                    title { @for (ends, one) in &edge.directions { (tooltip(*ends, one)) "\n" } }
                }
            }
            @for (&device, &at) in &layout.places {
                (device_box(report, device, at, links.get(&(device, device))))
            }
            @for edge in edges.iter().filter(|edge| has_room(edge) || severity(edge.worse()) > 1) {
                @let (x, y) = layout.course(edge).1;
                text.halo x=(px(x)) y=(px(y)) text-anchor="middle" { (figure(edge.worse())) }
            }
        }
        (more(all, layout.places.len(), "device"))
    }
}

fn nearest_node(system: &System, gpu: u32) -> u32 {
    system.gpus.get(gpu as usize).and_then(|gpu| gpu.numa_node).unwrap_or(0)
}

/// Those in trouble come last, to be drawn on top.
fn edges<'a>(links: &Links<'a>, rows: &[Vec<Device>; 2]) -> Vec<Edge<'a>> {
    let is_shown = |device| rows.iter().any(|row| row.contains(&device));
    let mut pairs = BTreeMap::<_, Vec<_>>::new();
    for (&(from, to), &one) in links {
        if from != to && is_shown(from) && is_shown(to) {
            pairs.entry((from.min(to), from.max(to))).or_default().push(((from, to), one));
        }
    }
    let mut edges: Vec<_> =
        pairs.into_iter().map(|(ends, directions)| Edge { ends, directions }).collect();
    let rate = |one: &Measured| one.transfer.gb_per_s.unwrap_or(0.0);
    for edge in &mut edges {
        edge.directions.sort_by(|(_, a), (_, b)| {
            severity(b).cmp(&severity(a)).then(rate(a).total_cmp(&rate(b)))
        });
    }
    edges.sort_by_key(|edge| severity(edge.worse()));
    edges
}

impl Edge<'_> {
    fn worse(&self) -> &Measured<'_> {
        &self.directions[0].1
    }
}

impl Layout {
    fn new(rows: &[Vec<Device>; 2], nics: usize, edges: &[Edge]) -> Self {
        let width = rows.iter().map(Vec::len).fold(nics, usize::max).max(2) as f64 * PITCH;
        let depth = |row: &Vec<Device>| {
            let place = |device| row.iter().position(|&other| other == device);
            let spans =
                edges.iter().filter_map(|edge| Some(place(edge.ends.1)? - place(edge.ends.0)?));
            spans.max().map_or(0.0, |span| arc_depth(span as f64 * width / row.len() as f64))
        };
        let mut places = BTreeMap::new();
        let above = if nics > 0 { BOX_HEIGHT + ROW_GAP / 3.0 } else { 0.0 };
        let mut top = MARGIN + above + depth(&rows[0]);
        for row in rows.iter().filter(|row| !row.is_empty()) {
            let place = |(index, &device)| (device, (middle(index, row.len(), width), top));
            places.extend(row.iter().enumerate().map(place));
            top += BOX_HEIGHT + ROW_GAP;
        }
        Self { width, height: top - ROW_GAP + depth(&rows[1]) + MARGIN, places }
    }

    fn is_arc(&self, edge: &Edge) -> bool {
        self.places[&edge.ends.0].1 == self.places[&edge.ends.1].1
    }

    /// Its path, and the place for its label. Arcs bend away from the other row.
    fn course(&self, edge: &Edge) -> (String, (f64, f64)) {
        let [(x0, y0), (x1, y1)] = [edge.ends.0, edge.ends.1].map(|end| self.places[&end]);
        if !self.is_arc(edge) {
            // Spreading the ends along the boxes keeps the lines apart.
            let lean = (x1 - x0) / self.width * BOX_WIDTH / 2.0;
            let (x0, y0, x1) = (x0 + lean, y0 + BOX_HEIGHT, x1 - lean);
            let label = (x0 + 0.8 * (x1 - x0), y0 + 0.8 * (y1 - y0));
            return (format!("M{} {}L{} {}", px(x0), px(y0), px(x1), px(y1)), label);
        }
        let (depth, inset) = (arc_depth(x1 - x0), (1.0 - (x1 - x0) / self.width) * BOX_WIDTH * 0.4);
        let is_above = matches!(edge.ends.0, Device::Node(_));
        let (y, depth) = if is_above { (y0, -depth) } else { (y0 + BOX_HEIGHT, depth) };
        let [x0, x1, y, pull] = [x0 + inset, x1 - inset, y, y + depth * 4.0 / 3.0].map(px);
        (format!("M{x0} {y}C{x0} {pull} {x1} {pull} {x1} {y}"), ((x0 + x1) / 2.0, y + depth + 4.0))
    }
}

fn middle(index: usize, count: usize, width: f64) -> f64 {
    (index as f64 + 0.5) * width / count as f64
}

fn arc_depth(span: f64) -> f64 {
    8.0 + 0.17 * span
}

fn class(one: &Measured) -> &'static str {
    match (one.status, share_of_limit(one.transfer).map(grade)) {
        (Status::Corrupt | Status::Error, _) => "bad",
        (_, Some("good") | None) if is_behind(one) => "weak",
        (_, grade) => grade.unwrap_or("plain"),
    }
}

fn is_behind(one: &Measured) -> bool {
    one.status == Status::Slow || one.odd.is_some()
}

fn severity(one: &Measured) -> usize {
    ["plain", "good", "weak", "poor", "bad"].iter().position(|&it| it == class(one)).unwrap_or(0)
}

fn figure(one: &Measured) -> String {
    if class(one) == "bad" {
        return format!("✕ {}", one.status.name());
    }
    let share = share_of_limit(one.transfer).map(|share| format!(" · {:.0}%", 100.0 * share));
    let mark = if is_behind(one) { "▼ " } else { "" };
    format!("{mark}{}{}", words::rate(one.gb_per_s), share.unwrap_or_default())
}

fn tooltip((from, to): (Device, Device), one: &Measured) -> String {
    format!("{} to {}: {} ({})", from.label(), to.label(), figure(one), one.transfer.spec)
}

fn device_box(report: &Report, device: Device, at: (f64, f64), own: Option<&Measured>) -> Markup {
    let system = &report.system;
    let (name, about) = match device {
        Device::Node(index) => {
            let node = &system.numa_nodes[index as usize];
            let memory = node.total_bytes.map(approximate_size).unwrap_or_default();
            (words::count(node.cpus.len() as u64, "CPU"), memory)
        }
        Device::Gpu(index) => {
            let gpu = &system.gpus[index as usize];
            (gpu.architecture.clone(), gpu.pci_address.clone())
        }
        Device::Rank(index) => {
            let rank = report.ranks.iter().find(|rank| rank.rank == index);
            ("rank".into(), rank.map(|rank| rank.host.clone()).unwrap_or_default())
        }
    };
    let class = own.map_or("plain", class);
    html! {
        g {
            @if let Some(own) = own { title { (tooltip((device, device), own)) } }
            (frame(at, class, &device.label(), &name, [about, own.map(figure).unwrap_or_default()]))
        }
    }
}

fn nic_row(system: &System, count: usize, layout: &Layout) -> Markup {
    html! {
        @for (index, nic) in system.nics.iter().take(count).enumerate() {
            @let x = middle(index, count, layout.width);
            @if let Some(to) = nic.numa_node.and_then(|node| layout.places.get(&Device::Node(node))) {
                path.rule d={ "M" (px(x)) " " (MARGIN + BOX_HEIGHT) "L" (px(to.0)) " " (px(to.1)) } {}
            }
            @let rate = nic.ports.iter().filter(|port| port.is_active()).find_map(|p| p.gbit_per_s);
            @let state = if nic.is_active() { "active" } else { "no active port" };
            @let state = rate.map_or(state.into(), |rate| format!("{rate:.0} Gb/s"));
            @let address = nic.pci_address.clone().unwrap_or_default();
            (frame((x, MARGIN), "plain", &format!("I{index}"), &nic.name, [address, state]))
        }
    }
}

fn frame((x, y): (f64, f64), class: &str, label: &str, name: &str, lines: [String; 2]) -> Markup {
    let [about, figure] = lines.map(|line| clipped(&line, BOX_CHARS));
    let top = if figure.is_empty() { y + 8.0 } else { y };
    html! {
        rect class={ "device link " (class) } x=(px(x - BOX_WIDTH / 2.0)) y=(px(y)) width=(BOX_WIDTH)
            height=(BOX_HEIGHT) rx="6" {}
        g text-anchor="middle" {
            text x=(px(x)) y=(px(top + 18.0)) { tspan.strong { (label) } " " (clipped(name, 11)) }
            text.faint x=(px(x)) y=(px(top + 33.0)) { (about) }
            text.strong x=(px(x)) y=(px(top + 49.0)) { (figure) }
        }
    }
}
