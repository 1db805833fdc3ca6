//! Whether a route's executor can reach its memory.

use super::devices::Hardware;
use super::{Verdict, executor_name};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Route, Transfer};
use crate::system::Vendor;

pub(super) fn check(route: &Route, hardware: &Hardware) -> Verdict {
    let mover = route.mover;
    if matches!(mover.kind, ExecutorKind::Nic | ExecutorKind::NearestNic) {
        if route.locations().any(|location| location.rank == mover.rank) {
            return Ok(());
        }
        return Err("a NIC executor must be on the rank of the source or the destination".into());
    }
    for &location in route.locations() {
        if location.rank != mover.rank {
            check_other_rank(mover, location)?;
        } else if mover.kind == ExecutorKind::File {
            continue;
        } else if mover.kind == ExecutorKind::Cpu {
            check_from_cpu(location, hardware)?;
        } else {
            check_from_gpu(route, location, hardware)?;
        }
    }
    if matches!(mover.kind, ExecutorKind::Dma | ExecutorKind::Batch) {
        check_copy_between_gpus(route, hardware)?;
    }
    Ok(())
}

fn check_other_rank(mover: ExecutorId, location: Location) -> Verdict {
    let obstacle = if !mover.kind.is_gpu() {
        "on another rank"
    } else if !location.kind.is_on_gpu() {
        "host memory on another rank"
    } else {
        return Ok(());
    };
    Err(format!("{mover:#} cannot reach {location:#}, which is {obstacle}; a NIC (I or N) can"))
}

/// Memory that another rank works in is made by the runtime's virtual memory calls.
pub(super) fn check_shared_memory(transfer: &Transfer, hardware: &Hardware) -> Verdict {
    for mover in transfer.routes().map(|route| route.mover).filter(|mover| mover.kind.is_gpu()) {
        for &location in transfer.locations().filter(|location| location.rank != mover.rank) {
            check_other_rank(mover, location)?;
            let [own, other] = [(mover.rank, mover.index), (location.rank, location.index)]
                .map(|(rank, index)| hardware.gpu(rank, index).map(|gpu| gpu.vendor));
            let why = if own? != other? {
                "the GPUs are of different vendors"
            } else if !matches!(location.kind, MemoryKind::Device | MemoryKind::UncachedDevice) {
                "only memory G and U can be shared with another rank"
            } else if transfer.uses_hsa() {
                "a copy through HSA stays within its rank"
            } else {
                continue;
            };
            return Err(format!("{mover:#} cannot reach {location:#}: {why}"));
        }
    }
    Ok(())
}

pub(super) fn check_hsa(transfer: &Transfer, vendor: Vendor) -> Verdict {
    let is_unknown = |at: &Location| matches!(at.kind, MemoryKind::Pageable | MemoryKind::Managed);
    let on_host = |at: &Location| !at.kind.is_on_gpu();
    let why = if vendor != Vendor::Amd {
        "needs an AMD GPU"
    } else if transfer.route.sources.is_empty() {
        "needs a source"
    } else if transfer.locations().any(is_unknown) {
        "reaches neither pageable nor managed memory"
    } else if transfer.sources().any(on_host) && transfer.destinations().any(on_host) {
        "needs GPU memory on one side"
    } else {
        return Ok(());
    };
    Err(format!("a copy through HSA {why}"))
}

fn check_from_cpu(location: Location, hardware: &Hardware) -> Verdict {
    let Location { rank, kind, index } = location;
    if !kind.is_on_gpu()
        || kind == MemoryKind::Managed
        || hardware.gpu(rank, index)?.host_addressable
    {
        return Ok(());
    }
    Err(format!(
        "the CPUs cannot address the memory of GPU {index}; use executor D or G, or managed \
         memory (M{index})"
    ))
}

fn check_from_gpu(route: &Route, location: Location, hardware: &Hardware) -> Verdict {
    let mover = route.mover;
    if location.kind.is_on_gpu() {
        return check_peer(mover.rank, mover.index, location.index, hardware);
    }
    // The driver stages a copy of pageable memory through its own; nothing else gets there.
    let is_driver_copy =
        matches!(mover.kind, ExecutorKind::Dma | ExecutorKind::Batch) && !route.sources.is_empty();
    if location.kind != MemoryKind::Pageable || is_driver_copy {
        return Ok(());
    }
    let verb = if mover.kind == ExecutorKind::Dma { "fill" } else { "touch" };
    Err(format!(
        "{} cannot {verb} pageable memory ({location}); use pinned memory (C{}), or copy with \
         executor D or C",
        executor_name(mover.kind),
        location.index
    ))
}

/// Without peer access the driver would go through the host, and another path would be measured.
fn check_copy_between_gpus(route: &Route, hardware: &Hardware) -> Verdict {
    let rank = route.mover.rank;
    let on_local_gpu = |location: &&Location| location.kind.is_on_gpu() && location.rank == rank;
    let Some(source) = route.sources.iter().find(on_local_gpu) else { return Ok(()) };
    let destinations = route.destinations.iter().filter(on_local_gpu);
    destinations
        .filter(|destination| destination.index != route.mover.index)
        .try_for_each(|destination| check_peer(rank, source.index, destination.index, hardware))
}

fn check_peer(rank: u32, from: u32, to: u32, hardware: &Hardware) -> Verdict {
    let gpu = hardware.gpu(rank, from)?;
    let same_card = gpu.ordinal == hardware.gpu(rank, to)?.ordinal;
    if same_card || gpu.peers.get(to as usize).is_some_and(|link| link.access) {
        return Ok(());
    }
    Err(format!(
        "GPU {from} has no peer access to GPU {to}; go through the host, as in \
         G{from}->D{from}->C0 and C0->D{to}->G{to}"
    ))
}
