//! Whether the memory and the executors that a route names exist, and may be used.

use super::{Verdict, executor_name};
use crate::flag::STORAGE;
use crate::plan::language::{Inventory, far_end, no_such};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, NicEnd, Route};
use crate::system::{Gpu, NumaNode, System, Vendor};

/// Every rank's devices. A look-up that fails says what exists instead.
pub(super) struct Hardware<'a> {
    pub systems: &'a [System],
    pub inventory: &'a Inventory,
}

impl Hardware<'_> {
    fn system(&self, rank: u32) -> Verdict<&System> {
        self.systems.get(rank as usize).ok_or_else(|| no_such("rank", rank, self.systems.len()))
    }

    pub(super) fn gpu(&self, rank: u32, index: u32) -> Verdict<&Gpu> {
        let System { gpus, no_gpu_reason, .. } = self.system(rank)?;
        gpus.get(index as usize).ok_or_else(|| match no_gpu_reason {
            Some(reason) if gpus.is_empty() => format!("there is no GPU: {reason}"),
            _ => no_such("GPU", index, gpus.len()),
        })
    }

    fn node(&self, rank: u32, index: u32) -> Verdict<&NumaNode> {
        let nodes = &self.system(rank)?.numa_nodes;
        nodes.get(index as usize).ok_or_else(|| no_such("NUMA node", index, nodes.len()))
    }

    /// Refuses a node that lacks what `has` looks for, naming those that have it.
    fn node_with(&self, rank: u32, index: u32, what: &str, has: fn(&NumaNode) -> bool) -> Verdict {
        if has(self.node(rank, index)?) {
            return Ok(());
        }
        let nodes = self.system(rank)?.numa_nodes.iter().enumerate();
        let others: Vec<_> =
            nodes.filter(|(_, node)| has(node)).map(|(i, _)| i.to_string()).collect();
        let others = if others.is_empty() { "none".into() } else { others.join(", ") };
        Err(format!(
            "NUMA node {index} has no {what} that this process may use; nodes that do: {others}"
        ))
    }
}

pub(super) fn check(route: &Route, hardware: &Hardware) -> Verdict {
    route.locations().try_for_each(|&location| check_location(location, hardware))?;
    check_executor(route, hardware)?;
    match route.mover.kind {
        ExecutorKind::Nic | ExecutorKind::NearestNic => {
            check_nics(route, hardware.inventory)?;
            route.nic_ends().into_iter().flatten().try_for_each(|end| check_active(end, hardware))
        }
        _ => check_sub_index(route.mover, hardware.inventory),
    }
}

fn check_location(location: Location, hardware: &Hardware) -> Verdict {
    let Location { rank, kind, index } = location;
    check_vendor_has(kind, hardware.system(rank)?)?;
    let node = match kind {
        MemoryKind::Storage => {
            return match hardware.inventory.rank(rank)?.storage_entries {
                0 => Err(format!("S{index} stands for no folder or file: name one with {STORAGE}")),
                count => below("storage entry", index, count),
            };
        }
        MemoryKind::Managed if !hardware.gpu(rank, index)?.managed_memory => {
            return Err(format!("GPU {index} has no managed memory (M); G is its own memory"));
        }
        MemoryKind::NearestPinned => hardware.gpu(rank, index)?.numa_node,
        _ if kind.is_on_gpu() => return hardware.gpu(rank, index).map(drop),
        _ => Some(index),
    };
    node.map_or(Ok(()), |node| hardware.node_with(rank, node, "memory", |node| node.memory_allowed))
}

fn check_vendor_has(kind: MemoryKind, system: &System) -> Verdict {
    let instead = match kind {
        MemoryKind::UncachedHost
            if system.gpus.iter().any(|gpu| gpu.lacks_uncached_host_memory) =>
        {
            return Err(format!("memory K ({}) needs ROCm 7; use C", kind.description()));
        }
        MemoryKind::Coherent | MemoryKind::NonCoherent | MemoryKind::UncachedHost => 'C',
        MemoryKind::FineGrained | MemoryKind::UncachedDevice => 'G',
        MemoryKind::WriteCombined if system.gpus.is_empty() => {
            return Err(format!("memory W ({}) needs a GPU; use C", kind.description()));
        }
        MemoryKind::WriteCombined if system.gpus[0].vendor == Vendor::Amd => {
            return Err(format!("AMD's runtime has no memory W ({}); use C", kind.description()));
        }
        _ => return Ok(()),
    };
    let here = match &system.gpu_runtime {
        Some(runtime) if runtime.vendor == Vendor::Amd => return Ok(()),
        Some(_) => "these GPUs are NVIDIA's",
        None => "no GPU runtime is loaded",
    };
    let (letter, description) = (kind.letter(), kind.description());
    Err(format!("memory {letter} ({description}) needs AMD's runtime, and {here}; use {instead}"))
}

fn check_executor(route: &Route, hardware: &Hardware) -> Verdict {
    let mover = route.mover;
    let has_gpu_end = route.locations().any(|location| location.kind.is_indexed_by_gpu());
    let ExecutorId { rank, kind, index, .. } = mover;
    if kind != ExecutorKind::NearestNic && (mover.slot, mover.sub_slot) != (0, 0) {
        return Err(format!("{} has no slots; only executor N does", executor_name(kind)));
    }
    let gpu = match kind {
        ExecutorKind::File if has_gpu_end => hardware.gpu(rank, index)?,
        ExecutorKind::Cpu | ExecutorKind::File => {
            return hardware.node_with(rank, index, "CPUs", |node| !node.cpus.is_empty());
        }
        ExecutorKind::Nic => return below("NIC", index, hardware.inventory.rank(rank)?.nics),
        _ => hardware.gpu(rank, index)?,
    };
    let lack = match kind {
        ExecutorKind::Kernel if !gpu.runs_kernels => "none of busmark's kernels fits",
        ExecutorKind::Bulk if !gpu.bulk_copy => "there is no such instruction on",
        ExecutorKind::Batch if !gpu.batched_copy => "it needs CUDA 12.8 or HIP 7.1 for",
        _ => return Ok(()),
    };
    let (name, Gpu { name: model, architecture, .. }) = (executor_name(kind), gpu);
    let instead = if gpu.runs_kernels { "G or D" } else { "D" };
    Err(format!("{name} cannot run: {lack} GPU {index} ({model}, {architecture}); use {instead}"))
}

fn check_sub_index(mover: ExecutorId, inventory: &Inventory) -> Verdict {
    let Some(sub_index) = mover.sub_index else { return Ok(()) };
    let gpu = || inventory.rank(mover.rank)?.gpu(mover.index);
    let (part, count) = match mover.kind {
        ExecutorKind::Kernel => ("XCC", gpu()?.xccs),
        ExecutorKind::Dma => ("copy engine", gpu()?.copy_engines),
        kind => return Err(format!("{} takes no sub-index", executor_name(kind))),
    };
    if count == 0 {
        return Err(format!(
            "GPU {} offers no choice of {part}: leave the sub-index out",
            mover.index
        ));
    }
    below(part, sub_index, count)
}

fn check_nics(route: &Route, inventory: &Inventory) -> Verdict {
    let mover = route.mover;
    let (Some(far_index), Some(far_end)) = (mover.sub_index, far_end(route, mover.rank)) else {
        return Err("a NIC executor needs the other end after a dot, as in I0.1".into());
    };
    if mover.kind == ExecutorKind::Nic {
        return below("NIC", far_index, inventory.rank(far_end.rank)?.nics);
    }
    check_slot(inventory, mover.rank, mover.index, mover.slot)?;
    check_slot(inventory, far_end.rank, far_index, mover.sub_slot)
}

fn check_active(end: NicEnd, hardware: &Hardware) -> Verdict {
    let system = hardware.system(end.rank)?;
    match end.nic(system).and_then(|index| system.nics.get(index as usize)) {
        Some(nic) if !nic.is_active() => {
            Err(format!("{end} ({} on {}) has no active port", nic.name, system.host))
        }
        _ => Ok(()),
    }
}

fn check_slot(inventory: &Inventory, rank: u32, gpu: u32, slot: u8) -> Verdict {
    let letter = |slot: usize| char::from(b'A'.saturating_add(slot as u8));
    match inventory.rank(rank)?.gpu(gpu)?.nearest_nics.len() {
        slots if usize::from(slot) < slots => Ok(()),
        0 => Err(format!("there is no NIC near GPU {gpu}")),
        1 => Err(format!("GPU {gpu} has one nearest NIC, so only slot A")),
        slots => Err(format!("GPU {gpu} has only slots A to {}", letter(slots - 1))),
    }
}

fn below(thing: &str, index: u32, count: u32) -> Verdict {
    if index < count { Ok(()) } else { Err(no_such(thing, index, count as usize)) }
}
