//! The paths through a NIC and back, which need no other host, and the memory that goes with each NIC.

use super::{Path, Subject, gpus, host};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Transfer};
use crate::report::PathKind;
use crate::stats::commonest;
use crate::system::{Nic, System};

fn loopback(index: u32, memory: Location, bytes: u64) -> Vec<Transfer> {
    let mover = ExecutorId { sub_index: Some(index), ..ExecutorId::new(ExecutorKind::Nic, index) };
    vec![Transfer::new(&[memory], mover, &[memory], bytes)]
}

pub(crate) fn host_memory(system: &System, nic: Option<&Nic>) -> Location {
    let node = nic.and_then(|nic| nic.numa_node).unwrap_or(0);
    Location::new(MemoryKind::Pinned, host::nearest_memory(system, node))
}

pub(super) fn path(system: &System, index: u32, nic: &Nic, bytes: u64) -> Path {
    // A NIC made in software is slow, and has nothing to fill.
    let bytes = if nic.is_software() { bytes.min(1 << 20) } else { bytes };
    let transfers = loopback(index, host_memory(system, Some(nic)), bytes);
    let path = Path::new(PathKind::Nic, nic.name.clone(), Subject::Nic(index), transfers);
    if nic.is_active() { path } else { path.out_of_use("no port is active") }
}

/// Each card with its nearest active NIC. Cards that are equally near several take them in turn.
pub(crate) fn gpus_and_nics(system: &System) -> Vec<[u32; 2]> {
    let (mut pairs, rails) = (Vec::<[u32; 2]>::new(), data_nics(system));
    for (index, gpu) in (0..).zip(&system.gpus) {
        let near = gpu
            .nearest_nics
            .iter()
            .filter(|&nic| rails.contains(nic) && !system.nics[*nic as usize].is_software());
        let nic = near.min_by_key(|&&nic| pairs.iter().filter(|pair| pair[1] == nic).count());
        let is_card = system.first_on_card(index) == index && gpus::is_measured(system, gpu);
        pairs.extend(nic.filter(|_| is_card).map(|&nic| [index, nic]));
    }
    pairs
}

pub(super) fn gpu_paths(system: &System, bytes: u64) -> impl Iterator<Item = Path> {
    gpus_and_nics(system).into_iter().map(move |[gpu, nic]| {
        let name = format!("G{gpu} through {}", system.nics[nic as usize].name);
        let transfers = loopback(nic, Location::new(MemoryKind::Device, gpu), bytes);
        Path::new(PathKind::GpuNic, name, Subject::GpuNic { gpu, nic }, transfers)
    })
}

/// The active NICs that jobs send through: those nearest a GPU, if there is one, that have the
/// commonest link layer. The others serve storage or the front end.
pub(crate) fn data_nics(system: &System) -> Vec<u32> {
    let is_near = |index: &u32| {
        system.gpus.is_empty() || system.gpus.iter().any(|gpu| gpu.nearest_nics.contains(index))
    };
    let port = |index: u32| system.nics[index as usize].ports.iter().find(|port| port.is_active());
    let layer = |index: u32| Some(&port(index)?.link_layer);
    let all = 0..system.nics.len() as u32;
    let usual = commonest(all.clone().filter(is_near).filter_map(layer)).map(|(layer, _)| layer);
    let near: Vec<_> = all
        .clone()
        .filter(|&index| is_near(&index) && usual.is_some() && layer(index) == usual)
        .collect();
    // A rail stays one if its GPU is hidden or lost.
    let speed = |index: u32| port(index)?.gbit_per_s;
    let fastest = near.iter().filter_map(|&index| speed(index)).reduce(f64::max);
    all.filter(|&index| {
        near.contains(&index) || usual.is_some() && layer(index) == usual && speed(index) >= fastest
    })
    .collect()
}
