//! The paths within GPUs, between them, and to their host.

use super::{Path, Subject, copy, host, of_memory_test};
use crate::plan::{ExecutorKind, Location, MemoryKind, Transfer, Tuning};
use crate::report::PathKind;
use crate::system::{Gpu, System, Vendor};

/// A GPU's memory is measured at a multiple of the links' size, to get well past its caches.
const MEMORY_SIZES: u64 = 4;
pub(crate) const ALL_TO_ALL: &str = "all to all";
pub(crate) const WITHIN_NODE: &str = "collective within the node";
pub(crate) const ACROSS_NODES: &str = "collective across nodes";
pub(crate) const HOST_TO_ALL: &str = "host to all GPUs";
pub(crate) const ALL_TO_HOST: &str = "all GPUs to host";

/// An integrated GPU is there for a screen, unless it is an Instinct APU or has its like as peers.
pub(crate) fn is_measured(system: &System, gpu: &Gpu) -> bool {
    let device = system.survey.as_ref().and_then(|survey| survey.device(&gpu.pci_address));
    let mut peers = gpu.peers.iter().zip(&system.gpus);
    !gpu.integrated
        || gpu.architecture.starts_with("gfx94")
        || device.is_some_and(|device| device.is_instinct())
        || peers.any(|(link, peer)| link.access && peer.integrated && peer.ordinal != gpu.ordinal)
}

pub(super) fn paths(system: &System, bytes: u64) -> Vec<Path> {
    let (mut paths, mut linked, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (index, gpu) in (0..).zip(&system.gpus) {
        if !is_measured(system, gpu) {
            let why = format!("{} is integrated, and shares the host's memory", gpu.name);
            skipped.push(Path::unmeasured(PathKind::Gpu, format!("G{index}"), why));
            continue;
        }
        paths.extend((!system.repeats_gpu(index)).then(|| of_memory_test(system, memory(index))));
        paths.push(of_memory(index, gpu, bytes));
        // A card's partitions share its links, so the first stands for all.
        if system.gpus[system.first_on_card(index) as usize].ordinal == gpu.ordinal {
            paths.extend(of_host_link(system, index, bytes));
            linked.push(index);
        }
    }
    paths.extend(all_host_links(system, &linked, bytes).into_iter().filter(|_| linked.len() > 1));
    paths.extend(between(system, &linked, bytes));
    // Its test has no transfers, since collectives have an engine of their own.
    let collective =
        |gpus| Path::new(PathKind::Collective, WITHIN_NODE.into(), Subject::Gpus(gpus), Vec::new());
    paths.extend((linked.len() > 1).then(|| collective(linked)));
    [paths, skipped].concat()
}

fn memory(gpu: u32) -> Location {
    Location::new(MemoryKind::Device, gpu)
}

/// The pinned memory that a GPU's host link is measured with.
pub(crate) fn host_memory(system: &System, gpu: u32) -> Location {
    let own = Location::new(MemoryKind::NearestPinned, gpu);
    match host::nearest_memory(system, system.node_index(own)) {
        node if node == system.node_index(own) => own,
        other => Location::new(MemoryKind::Pinned, other),
    }
}

fn host_copy(system: &System, gpu: u32, to_host: bool, bytes: u64) -> Transfer {
    let (device, host) = (memory(gpu), host_memory(system, gpu));
    let (from, to) = if to_host { (device, host) } else { (host, device) };
    copy(from, ExecutorKind::Dma, gpu, to, bytes)
}

fn of_memory(index: u32, gpu: &Gpu, bytes: u64) -> Path {
    let mover = if gpu.runs_kernels { ExecutorKind::Kernel } else { ExecutorKind::Dma };
    let local =
        copy(memory(index), mover, index, memory(index), bytes.saturating_mul(MEMORY_SIZES));
    Path::new(
        PathKind::GpuMemory,
        format!("G{index} memory"),
        Subject::Gpu(index),
        vec![local.with_any_engine()],
    )
}

fn of_host_link(system: &System, gpu: u32, bytes: u64) -> [Path; 3] {
    let [to, from] = [false, true].map(|to_host| host_copy(system, gpu, to_host, bytes));
    [
        (PathKind::HostToGpu, format!("host to G{gpu}"), vec![to.clone()]),
        (PathKind::GpuToHost, format!("G{gpu} to host"), vec![from.clone()]),
        (PathKind::HostBothWays, format!("host and G{gpu}, both ways"), vec![to, from]),
    ]
    .map(|(kind, name, transfers)| Path::new(kind, name, Subject::Gpu(gpu), transfers))
}

fn all_host_links(system: &System, gpus: &[u32], bytes: u64) -> [Path; 2] {
    [(HOST_TO_ALL, false), (ALL_TO_HOST, true)].map(|(name, to_host)| {
        let transfers = gpus.iter().map(|&gpu| host_copy(system, gpu, to_host, bytes)).collect();
        let subject = Subject::HostLinks { gpus: gpus.into(), to_host };
        Path::new(PathKind::HostLinks, name.into(), subject, transfers)
    })
}

fn between(system: &System, gpus: &[u32], bytes: u64) -> Vec<Path> {
    let (mut paths, mut all, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for &from in gpus {
        let gpu = &system.gpus[from as usize];
        // One of AMD's copy engines cannot fill several xGMI links.
        let by_kernel = gpu.vendor == Vendor::Amd && gpu.runs_kernels;
        let mover = if by_kernel { ExecutorKind::Kernel } else { ExecutorKind::Dma };
        for &to in gpus.iter().filter(|&&to| to != from) {
            let transfers = vec![copy(memory(from), mover, from, memory(to), bytes)];
            let (name, pair) = (format!("G{from} to G{to}"), Subject::GpuPairs(vec![[from, to]]));
            let path = Path::new(PathKind::GpuToGpu, name, pair, transfers);
            if !gpu.has_access_to(to) {
                paths.push(path.skipped("there is no peer access"));
                continue;
            }
            paths.push(path);
            let tuning = Tuning { single_launch: true, ..Tuning::default() };
            let share =
                copy(memory(from), ExecutorKind::Kernel, from, memory(to), bytes.div_ceil(4));
            all.push(Transfer { tuning, ..share });
            pairs.push([from, to]);
        }
    }
    if !all.is_empty() {
        paths.push(Path::new(PathKind::AllToAll, ALL_TO_ALL.into(), Subject::GpuPairs(pairs), all));
    }
    paths
}
