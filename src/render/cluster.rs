//! What every format says of a cluster's `check`.

use std::collections::BTreeMap;

use super::words;
use crate::report::{CheckedNode, CheckedPath, FabricTest, PathKind, PathVerdict, Report, Status};
use crate::stats::commonest;
use crate::text::some_of;

const NAMED_HOSTS: usize = 4;

/// Such as `3 of 8 nodes rejected`.
pub(super) fn headline(report: &Report) -> String {
    let nodes = report.nodes();
    let count = |of: fn(&CheckedNode) -> bool| nodes.iter().filter(|node| of(node)).count();
    let (rejected, passed) =
        (count(CheckedNode::is_rejected), count(|node| node.status == Status::Pass));
    let all = words::count(nodes.len() as u64, "node");
    let mut text = match rejected {
        0 if passed == nodes.len() && report.status == Status::Pass => {
            format!("{passed} of {all} accepted")
        }
        _ => format!("{rejected} of {all} rejected"),
    };
    if let undecided @ 1.. = nodes.len() - rejected - passed {
        text += &format!(", {undecided} without a verdict");
    }
    let shared = report.culprits.iter().find_map(|culprit| culprit.scope);
    text + &shared.map(|scope| format!("; a fault in the {}", scope.name())).unwrap_or_default()
}

/// The paths of each kind that any node has, in the order in which they are measured.
pub(super) fn by_kind(nodes: &[CheckedNode]) -> Vec<(PathKind, Vec<&CheckedPath>)> {
    let of_kind = |kind| {
        (
            kind,
            nodes
                .iter()
                .flat_map(|node| &node.paths)
                .filter(|path| path.kind == kind)
                .collect::<Vec<_>>(),
        )
    };
    PathKind::ALL.into_iter().map(of_kind).filter(|(_, paths)| !paths.is_empty()).collect()
}

/// A waived failure counts as marginal.
pub(super) fn verdict(path: &CheckedPath) -> PathVerdict {
    if path.is_waived_failure() { PathVerdict::Marginal } else { path.verdict }
}

/// Such as `by verbs: 160 of 224 pairs of ports in 7 rounds, typically 48.1 GB/s`.
pub(super) fn coverage(test: &FabricTest) -> String {
    let rates: Vec<_> = test.links.iter().filter_map(|link| link.gb_per_s).collect();
    let typical = crate::stats::median(&rates)
        .map(|rate| format!(", typically {} GB/s", words::rate(Some(rate))));
    let (pairs, rounds) =
        (words::count(test.possible_pairs, "pair"), words::count(test.rounds.into(), "round"));
    format!(
        "by {}: {} of {pairs} of ports in {rounds}{}",
        test.transport,
        test.tested_pairs,
        typical.unwrap_or_default()
    )
}

/// A version that not all nodes share: the commonest, and each other with its hosts.
pub(super) struct Difference<'a> {
    pub name: &'a str,
    pub usual: (&'a str, usize),
    pub others: Vec<(&'a str, String)>,
}

pub(super) fn differences(nodes: &[CheckedNode]) -> Vec<Difference<'_>> {
    let mut by_name = BTreeMap::<&str, BTreeMap<&str, Vec<&str>>>::new();
    for node in nodes {
        for (name, version) in &node.versions {
            by_name.entry(name).or_default().entry(version).or_default().push(&node.host);
        }
    }
    let differing = by_name.into_iter().filter(|(_, versions)| versions.len() > 1);
    differing
        .filter_map(|(name, versions)| {
            let usual = commonest(
                versions.iter().flat_map(|(&version, hosts)| hosts.iter().map(move |_| version)),
            )?;
            let others = versions.into_iter().filter(|(version, _)| *version != usual.0);
            let others = others
                .map(|(version, hosts)| (version, some_of(hosts.iter(), NAMED_HOSTS)))
                .collect();
            Some(Difference { name, usual, others })
        })
        .collect()
}
