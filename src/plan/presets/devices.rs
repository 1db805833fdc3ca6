//! The devices that a preset ranges over, and the ways between them.

use crate::error::{Error, Result};
use crate::flag::Flag;
use crate::plan::language::no_such;
use crate::plan::{ExecutorKind, Location, MemoryKind, Route};
use crate::report::Omission;
use crate::system::{PeerLink, System};

/// How many GPUs there are, if that is at least `needed`, which is 1 or 2.
pub(super) fn require_gpus(system: &System, preset: &str, needed: usize) -> Result<u32> {
    let found = match (system.gpus.len(), &system.no_gpu_reason) {
        (count, _) if count >= needed => return Ok(count as u32),
        (0, Some(reason)) => format!("there is none: {reason}"),
        (0, None) => "there is none".into(),
        _ => "there is only one\n  help: to try it on one card, make two logical GPUs of it with \
              --gpus 0,0"
            .into(),
    };
    let needed = if needed == 1 { "a GPU" } else { "two GPUs" };
    Err(Error::unavailable(format!("{preset} needs {needed}, and {found}")))
}

pub(super) fn require_index(system: &System, flag: Flag, gpu: u32) -> Result<()> {
    if (gpu as usize) < system.gpus.len() {
        return Ok(());
    }
    Err(Error::unavailable(no_such("GPU", gpu, system.gpus.len())).within(flag))
}

/// Memory of this kind on every GPU, or on every NUMA node that has some to give.
pub(crate) fn all_of(system: &System, kind: MemoryKind) -> Vec<Location> {
    let indices: Vec<u32> = if kind.is_indexed_by_gpu() {
        (0..system.gpus.len() as u32).collect()
    } else {
        let nodes = (0..).zip(&system.numa_nodes);
        nodes.filter(|(_, node)| node.memory_allowed).map(|(index, _)| index).collect()
    };
    indices.into_iter().map(|index| Location::new(kind, index)).collect()
}

pub(super) fn label(memory: Location) -> String {
    format!("{} {}", if memory.kind.is_on_gpu() { "GPU" } else { "node" }, memory.index)
}

pub(super) fn labels(memories: &[Location]) -> Vec<String> {
    memories.iter().copied().map(label).collect()
}

pub(super) fn link(system: &System, from: u32, to: u32) -> Option<&PeerLink> {
    system.gpus.get(from as usize)?.peers.get(to as usize)
}

pub(super) fn same_card(system: &System, one: u32, other: u32) -> bool {
    let ordinal = |gpu: u32| system.gpus.get(gpu as usize).map(|gpu| gpu.ordinal);
    ordinal(one) == ordinal(other)
}

pub(super) fn has_peer_access(system: &System, from: u32, to: u32) -> bool {
    same_card(system, from, to) || link(system, from, to).is_some_and(|link| link.access)
}

/// What keeps a route's executor from its memory.
pub(super) fn obstacle(system: &System, route: &Route) -> Option<Omission> {
    let mut on_gpus = route.locations().filter(|at| at.kind.is_on_gpu());
    if route.mover.kind != ExecutorKind::Cpu {
        let reached = on_gpus.all(|at| has_peer_access(system, route.mover.index, at.index));
        return (!reached).then_some(Omission::NoPeerAccess);
    }
    let mapped = |gpu: u32| system.gpus.get(gpu as usize).is_some_and(|gpu| gpu.host_addressable);
    let reached = on_gpus.all(|at| at.kind == MemoryKind::Managed || mapped(at.index));
    (!reached).then_some(Omission::NotAddressable)
}

/// Names a path so that those which should be equally fast have the same name.
pub(super) fn path_kind(system: &System, from: Location, to: Location) -> String {
    let near = system.node_index(from) == system.node_index(to);
    let node = if near { "nearest node" } else { "far node" };
    match (from.kind.is_on_gpu(), to.kind.is_on_gpu()) {
        (false, false) if near => "within a node".into(),
        (false, false) => "node to node".into(),
        (false, true) => format!("{node} to GPU"),
        (true, false) => format!("GPU to {node}"),
        _ if from.index == to.index => "within a GPU".into(),
        _ if same_card(system, from.index, to.index) => "within a card".into(),
        _ => {
            let PeerLink { kind, hops, .. } =
                link(system, from.index, to.index).cloned().unwrap_or_default();
            let over = kind.map(|kind| format!(" over {kind}")).unwrap_or_default();
            let hops = hops.filter(|&hops| hops > 1).map(|hops| format!(" in {hops} hops"));
            format!("GPU to GPU{over}{}", hops.unwrap_or_default())
        }
    }
}
