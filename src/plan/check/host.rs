//! The paths within and between NUMA nodes.

use std::collections::BTreeMap;

use super::{Path, Subject, copy};
use crate::plan::{ExecutorKind, Location, MemoryKind};
use crate::report::PathKind;
use crate::system::{NumaNode, System};

/// Host memory is measured at a multiple of the links' size, to get well past its caches.
const SIZES: u64 = 2;

pub(super) fn paths(system: &System, bytes: u64) -> Vec<Path> {
    let bytes = bytes.saturating_mul(SIZES);
    let nodes = (0..).zip(&system.numa_nodes).filter(|(_, node)| has_memory(node));
    let within = nodes.map(|(index, node)| {
        let memory = memory(index);
        let mover = nearest_cores(system, index);
        let transfers = vec![copy(memory, ExecutorKind::Cpu, mover, memory, bytes)];
        let name = format!("{memory} memory");
        let path = Path::new(PathKind::HostMemory, name, Subject::Node(index), transfers);
        if node.memory_allowed { path } else { path.out_of_use("this process may not use it") }
    });
    within.chain(node_pairs(system).into_iter().map(|pair| between(system, pair, bytes))).collect()
}

fn memory(node: u32) -> Location {
    Location::new(MemoryKind::Pinned, node)
}

fn has_memory(node: &NumaNode) -> bool {
    node.memory_allowed || node.total_bytes > Some(0)
}

/// The node itself if it suits, or else the nearest that does.
fn nearest(system: &System, from: u32, suits: fn(&NumaNode) -> bool) -> u32 {
    let suitable = (0..).zip(&system.numa_nodes).filter(|(_, node)| suits(node));
    let distance = |&to: &u32| (to != from, system.node_distance(from, to));
    suitable.map(|(index, _)| index).min_by_key(distance).unwrap_or(from)
}

pub(super) fn nearest_cores(system: &System, node: u32) -> u32 {
    nearest(system, node, |node| node.cores > 0)
}

/// A node may have no memory, or a job be kept off it.
pub(super) fn nearest_memory(system: &System, node: u32) -> u32 {
    nearest(system, node, |node| node.memory_allowed)
}

/// Each node with one partner on every socket, which crosses every link without trying all pairs.
fn node_pairs(system: &System) -> Vec<[u32; 2]> {
    let socket = |node: &NumaNode| system.survey.as_ref()?.settings.socket_of_node.get(&node.id);
    let mut sockets = BTreeMap::<_, Vec<u32>>::new();
    for (index, node) in (0..).zip(&system.numa_nodes) {
        if has_memory(node) && (node.cores > 0 || socket(node).is_some()) {
            sockets.entry(socket(node).ok_or(index)).or_default().push(index);
        }
    }
    let mut pairs = Vec::new();
    for own in sockets.values() {
        for (position, &from) in own.iter().enumerate() {
            let partner =
                |other: &Vec<u32>| other[(position + usize::from(other == own)) % other.len()];
            pairs.extend(
                sockets.values().map(partner).filter(|&to| to != from).map(|to| [from, to]),
            );
        }
    }
    pairs
}

fn between(system: &System, pair @ [from, to]: [u32; 2], bytes: u64) -> Path {
    let node = |index: u32| &system.numa_nodes[index as usize];
    let mover = pair.into_iter().find(|&end| node(end).cores > 0);
    let transfer = copy(memory(from), ExecutorKind::Cpu, mover.unwrap_or(from), memory(to), bytes);
    let name = format!("{} to {}", memory(from), memory(to));
    let path = Path::new(PathKind::HostToHost, name, Subject::NodePair(pair), vec![transfer]);
    match mover.is_some() && node(from).memory_allowed && node(to).memory_allowed {
        true => path,
        false => path.out_of_use("this process may not use both nodes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::survey::Survey;

    fn host(sockets: &[u32]) -> System {
        let node = |id| NumaNode { id, cores: 8, memory_allowed: true, ..NumaNode::default() };
        let mut survey = Survey::default();
        survey.settings.socket_of_node = (0..).zip(sockets.iter().copied()).collect();
        let numa_nodes = (0..sockets.len() as u32).map(node).collect();
        System { numa_nodes, survey: Some(Box::new(survey)), ..System::default() }
    }

    #[test]
    fn every_node_sends_to_every_socket_and_receives_from_it() {
        assert_eq!(node_pairs(&host(&[0])), [[0; 2]; 0]);
        assert_eq!(node_pairs(&host(&[0, 1])), [[0, 1], [1, 0]]);
        let pairs = node_pairs(&host(&[0, 0, 0, 0, 1, 1, 1, 1]));
        assert_eq!((pairs.len(), &pairs[..2]), (16, &[[0, 1], [0, 4]][..]));
        assert!((0..8).all(|node| pairs.iter().filter(|[_, to]| *to == node).count() == 2));
    }

    #[test]
    fn a_node_without_memory_borrows_the_nearest() {
        let mut system = host(&[0, 0, 1, 1]);
        system.numa_nodes[3].memory_allowed = false;
        system.survey.as_mut().unwrap().settings.node_distances.insert(3, vec![32, 32, 12, 10]);
        assert_eq!([1, 3].map(|node| nearest_memory(&system, node)), [1, 2]);
    }
}
