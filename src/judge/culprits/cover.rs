//! The fewest and smallest parts that explain a family's bad edges.

use super::MANY;
use super::edges::{Edge, Family};
use super::part::Part;
use crate::report::PathVerdict;
use crate::system::System;

/// A device is at fault, and not its links one by one, from this share of them. Damage need not
/// show on every one.
const MOST: f64 = 0.75;

/// One family's edges, as evidence on one verdict.
struct Graph<'a, 'b> {
    system: &'b System,
    edges: &'b [&'b Edge<'a>],
    devices: Vec<&'b Part>,
    verdict: PathVerdict,
}

/// Gives each of the `open` edges, which have one verdict, to a part. `all` is their whole family.
pub(super) fn explain<'a, 'b>(
    system: &'b System,
    all: &'b [&'b Edge<'a>],
    mut open: Vec<&'b Edge<'a>>,
) -> Vec<(Part, Vec<&'b Edge<'a>>)> {
    let Some(&&Edge { verdict, .. }) = open.first() else { return Vec::new() };
    let devices = distinct(all.iter().flat_map(|edge| edge.devices()));
    let graph = Graph { system, edges: all, devices, verdict };
    let candidates = distinct(open.iter().flat_map(|edge| graph.candidates(edge)));
    let mut explained = Vec::new();
    while !open.is_empty() {
        let covered = |part: &Part| open.iter().filter(|edge| part.lies_on(edge, system)).count();
        let merit = |(size, part): &&(usize, Part)| (std::cmp::Reverse(covered(part)), *size);
        let Some((_, best)) = candidates.iter().min_by_key(merit) else { break };
        let (own, rest) = open.into_iter().partition(|edge| best.lies_on(edge, system));
        explained.push((best.clone(), own));
        open = rest;
    }
    explained
}

pub(super) fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct
}

impl Graph<'_, '_> {
    /// The parts that could cause a bad edge without harming a good one, each with a rank by size.
    fn candidates(&self, edge: &Edge) -> Vec<(usize, Part)> {
        let mut parts = Vec::new();
        if matches!(edge.family, Family::Peer | Family::NodeLink | Family::GpuNic) {
            parts.push((0, Part::link(edge.ends[0].clone(), edge.ends[1].clone())));
            let ends = edge.ends.iter().filter(|end| self.has_mostly_bad_links(end));
            parts.extend(ends.map(|end| (1, end.clone())));
            let is_general = self.devices.len() >= MANY
                && (edge.family != Family::GpuNic || self.edges.len() >= MANY)
                && self.edges.iter().all(|edge| edge.verdict >= self.verdict);
            parts.extend(is_general.then_some((usize::MAX, Part::Host)));
            return parts;
        }
        for device in edge.devices().take(1) {
            parts.push((0, device.clone()));
            let bridges = device.bridges(self.system).into_iter();
            let bridges = bridges
                .filter(|_| !matches!(edge.family, Family::GpuMemory | Family::Collective))
                .map(|part| (part, 2));
            let nodes = edge.ends.iter().filter(|end| *end != device).cloned();
            let nodes = nodes.filter(|_| self.system.numa_nodes.len() > 1).map(|part| (part, MANY));
            let shared = bridges.chain(nodes).chain([(Part::Host, MANY)]);
            let shared =
                (1..).zip(shared).filter(|(_, (part, least))| self.harms_all(part, *least));
            parts.extend(shared.map(|(size, (part, _))| (size, part)));
        }
        parts
    }

    /// Whether at least this many devices depend on a part, and all of them are bad.
    fn harms_all(&self, part: &Part, least: usize) -> bool {
        let through = || self.edges.iter().filter(|edge| part.lies_on(edge, self.system));
        let count =
            |edges: Vec<&&Edge>| distinct(edges.iter().flat_map(|edge| edge.devices())).len();
        let all = count(through().collect());
        all >= least
            && count(through().filter(|edge| edge.verdict == self.verdict).collect()) == all
    }

    /// Whether, in either direction, most of a device's links to several others are bad.
    fn has_mostly_bad_links(&self, device: &Part) -> bool {
        [0, 1].into_iter().any(|own| {
            let links = || self.edges.iter().filter(move |edge| edge.ends[own] == *device);
            let peers = |edges: Vec<&&Edge>| distinct(edges.iter().map(|e| &e.ends[1 - own])).len();
            let bad = peers(links().filter(|edge| edge.verdict >= self.verdict).collect());
            bad >= 2 && bad as f64 >= MOST * peers(links().collect()) as f64
        })
    }
}
