//! Paths as the edges of a graph of parts.

use super::part::Part;
use crate::judge::check::Outcome;
use crate::plan::check::{Subject, gpus};
use crate::report::{PathKind, PathVerdict};
use crate::system::System;

/// The verdicts that have a culprit, worst first. A busy path has none.
pub(super) const BLAMED: [PathVerdict; 4] =
    [PathVerdict::Corrupt, PathVerdict::Error, PathVerdict::Fail, PathVerdict::Slow];

/// Edges that are alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    GpuMemory,
    HostMemory,
    HostLink,
    Peer,
    NodeLink,
    Nic,
    GpuNic,
    Collective,
    Storage,
}

impl Family {
    /// Each comes before those that its faults may explain.
    pub(super) const ALL: [Self; 9] = [
        Self::GpuMemory,
        Self::HostMemory,
        Self::HostLink,
        Self::Peer,
        Self::NodeLink,
        Self::Nic,
        Self::GpuNic,
        Self::Collective,
        Self::Storage,
    ];
}

#[derive(Clone)]
pub(super) struct Edge<'a> {
    pub family: Family,
    /// The source and the destination, which for a memory or a NIC are the same.
    pub ends: [Part; 2],
    pub is_one_way: bool,
    pub verdict: PathVerdict,
    pub outcome: &'a Outcome,
}

impl Edge<'_> {
    /// The ends that it is a test of: of a host link or of storage, not the host's memory.
    pub(super) fn devices(&self) -> impl Iterator<Item = &Part> {
        let is_tested = |end: &&Part| {
            !matches!((self.family, end), (Family::HostLink | Family::Storage, Part::Node(_)))
        };
        self.ends.iter().filter(is_tested)
    }
}

/// The verdict that counts: a waived path is evidence neither for a part nor against it.
pub(super) fn verdict(outcome: &Outcome) -> PathVerdict {
    if outcome.path.is_waived_failure() { PathVerdict::Skipped } else { outcome.path.verdict }
}

/// One edge for a single path. A path of many has one for each transfer that is known to be bad.
pub(super) fn of<'a>(outcome: &'a Outcome, system: &System) -> Vec<Edge<'a>> {
    let (kind, verdict) = (outcome.path.kind, verdict(outcome));
    let edge = |family, ends, is_one_way| Edge { family, ends, is_one_way, verdict, outcome };
    let within = |family, part: Part| vec![edge(family, [part.clone(), part], false)];
    let gpu = |index| Part::gpu(system, index);
    let host_link = |index, to_host| {
        let node = Part::Node(system.node_index(gpus::host_memory(system, index)));
        let ends = if to_host { [gpu(index), node] } else { [node, gpu(index)] };
        edge(Family::HostLink, ends, kind != PathKind::HostBothWays)
    };
    let is_damaged = |transfer: usize| {
        let transfer = outcome.test.as_ref().and_then(|test| test.transfers.get(transfer));
        transfer.is_some_and(|transfer| transfer.corrupt_iterations > 0)
    };
    match &outcome.planned.subject {
        _ if matches!(verdict, PathVerdict::Skipped | PathVerdict::Busy) => Vec::new(),
        &Subject::Node(node) => within(Family::HostMemory, Part::Node(node)),
        Subject::NodePair(pair) => vec![edge(Family::NodeLink, pair.map(Part::Node), true)],
        &Subject::Gpu(index) if matches!(kind, PathKind::GpuMemory | PathKind::MemoryTest) => {
            within(Family::GpuMemory, gpu(index))
        }
        &Subject::Gpu(index) => vec![host_link(index, kind == PathKind::GpuToHost)],
        Subject::HostLinks { gpus, to_host } => {
            let is_bad =
                |&(at, gpu): &(usize, &u32)| is_damaged(at) || outcome.bad_gpus.contains(gpu);
            gpus.iter()
                .enumerate()
                .filter(is_bad)
                .map(|(_, &gpu)| host_link(gpu, *to_host))
                .collect()
        }
        Subject::Gpus(_) => {
            outcome.bad_gpus.iter().flat_map(|&bad| within(Family::Collective, gpu(bad))).collect()
        }
        Subject::GpuPairs(pairs) => {
            let known = pairs.iter().enumerate();
            let known = known.filter(|&(at, _)| kind == PathKind::GpuToGpu || is_damaged(at));
            known.map(|(_, pair)| edge(Family::Peer, pair.map(gpu), true)).collect()
        }
        &Subject::Nic(index) => within(Family::Nic, Part::Nic(index as usize)),
        &Subject::GpuNic { gpu: index, nic } => {
            vec![edge(Family::GpuNic, [gpu(index), Part::Nic(nic as usize)], false)]
        }
        &Subject::Storage { entry, writes } => {
            let (node, file) = (
                Part::Node(system.storage[entry as usize].numa_node.unwrap_or(0)),
                Part::Storage(entry),
            );
            vec![edge(Family::Storage, if writes { [node, file] } else { [file, node] }, true)]
        }
        Subject::Other => Vec::new(),
    }
}
