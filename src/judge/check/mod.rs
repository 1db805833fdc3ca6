//! The verdict on a path: by its marks, by its siblings, and whether its data arrived.

pub(crate) mod cause;
pub(crate) mod inventory;
mod links;
pub(crate) mod marks;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crate::report::{CheckedNode, CheckedPath, PathKind, PathVerdict, Status, Test};
use crate::stats;

/// A path under this share of its siblings' median is slow, whatever its limit.
const LEAST_SHARE_OF_SIBLINGS: f64 = 0.9;

/// A memory goes by its traffic, one link by its own time, and several by the wall clock.
pub(crate) fn rate(kind: PathKind, test: &Test) -> Option<f64> {
    match (kind, &test.transfers[..]) {
        (PathKind::HostMemory | PathKind::GpuMemory, [copy]) => copy.traffic_gb_per_s,
        (_, [transfer]) => transfer.gb_per_s,
        _ => test.aggregate_gb_per_s,
    }
}

/// The verdict from one measurement, before siblings are looked at.
pub(crate) fn by_itself(path: &mut CheckedPath, status: Status, gb_per_s: Option<f64>) {
    path.gb_per_s = gb_per_s;
    let is_under = |mark: Option<f64>| gb_per_s.zip(mark).is_some_and(|(rate, mark)| rate < mark);
    path.verdict = match status {
        Status::Corrupt => PathVerdict::Corrupt,
        Status::Error => PathVerdict::Error,
        Status::Skipped | Status::Interrupted => PathVerdict::Skipped,
        _ if is_under(path.floor_gb_per_s) => PathVerdict::Slow,
        _ if is_under(path.pass_gb_per_s) => PathVerdict::Marginal,
        _ => PathVerdict::Pass,
    };
}

/// Compares the paths within each group, and returns those that this made slow.
fn compare<'a, Key: Ord>(
    paths: impl Iterator<Item = &'a mut CheckedPath>,
    group: impl Fn(&CheckedPath) -> Key,
) -> Vec<&'a mut CheckedPath> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for path in paths.filter(|path| path.gb_per_s.is_some() && !path.siblings.is_empty()) {
        groups.entry(group(path)).or_default().push(path);
    }
    let mut slowed = Vec::new();
    for group in groups.into_values().filter(|group| group.len() > 1) {
        let rates: Vec<_> = group.iter().filter_map(|path| path.gb_per_s).collect();
        // Of two, the faster is the measure; of more, one odd path hardly moves the median.
        let usual = stats::quantile(&rates, if rates.len() == 2 { 1.0 } else { 0.5 });
        for path in group {
            let share = path.gb_per_s.zip(usual).map(|(rate, usual)| rate / usual);
            if matches!(path.verdict, PathVerdict::Pass | PathVerdict::Marginal)
                || path.share_of_siblings.is_none()
            {
                path.share_of_siblings = share;
            }
            if is_behind(path) && matches!(path.verdict, PathVerdict::Pass | PathVerdict::Marginal)
            {
                path.verdict = PathVerdict::Slow;
                slowed.push(path);
            }
        }
    }
    slowed
}

pub(crate) fn is_behind(path: &CheckedPath) -> bool {
    path.share_of_siblings.is_some_and(|share| share < LEAST_SHARE_OF_SIBLINGS)
}

pub(crate) fn among_siblings(paths: &mut [CheckedPath]) {
    compare(paths.iter_mut(), |path| (path.kind, path.siblings.clone()));
}

/// Compares each path with the same path on like nodes, and settles the nodes' verdicts. Returns
/// for each node the paths that only this showed to be slow.
pub(crate) fn among_nodes(nodes: &mut [CheckedNode]) -> Vec<Vec<CheckedPath>> {
    let verdicts = |node: &CheckedNode| node.paths.iter().map(|path| path.verdict).collect();
    let before: Vec<Vec<_>> = nodes.iter().map(verdicts).collect();
    let paths = nodes.iter_mut().flat_map(|node| &mut node.paths);
    for path in compare(paths, |path| (path.name.clone(), path.siblings.clone())) {
        path.cause = path.share_of_siblings.map(|share| cause::share_of(share, "the other nodes'"));
    }
    let settle = |(node, before): (&mut CheckedNode, Vec<PathVerdict>)| {
        node.status =
            node.paths.iter().map(|path| path.verdict.status()).fold(node.status, Status::worse);
        let changed = node.paths.iter().zip(before).filter(|(path, was)| path.verdict != *was);
        changed.map(|(path, _)| path.clone()).collect()
    };
    nodes.iter_mut().zip(before).map(settle).collect()
}
