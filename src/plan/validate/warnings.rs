//! What will run, but may not measure what the user meant.

use std::collections::BTreeMap;

use super::spelled;
use crate::plan::{ExecutorKind, Location, Route, Test, Transfer};
use crate::report::Note;
use crate::system::{System, Vendor};
use crate::units::format_size;

/// HIP makes copies of up to these sizes with a kernel, whatever it is asked for: between two GPUs,
/// and in its newer releases anywhere.
const HIP_PEER_KERNEL_COPY: (u64, &str) = (1 << 20, "ROC_P2P_SDMA_SIZE");
const HIP_KERNEL_COPY: (u64, &str) = (16 << 10, "GPU_FORCE_BLIT_COPY_SIZE");

/// The test's notes, as code and text. Each code appears once at most.
pub(crate) fn warnings(test: &Test, systems: &[System]) -> Vec<(&'static str, String)> {
    let copies = |concern: &dyn Fn(&Transfer) -> Option<String>| {
        let by_driver = test.transfers.iter().filter(|transfer| {
            matches!(transfer.route.mover.kind, ExecutorKind::Dma | ExecutorKind::Batch)
                && !transfer.spans_ranks()
        });
        first_of(by_driver.filter_map(|transfer| {
            let concern = concern(transfer)?;
            Some(format!("{}: {concern}", spelled(transfer, systems.len() > 1)))
        }))
    };
    [
        (Note::OVERSUBSCRIBED, first_of(oversubscribed_nodes(test, systems))),
        (Note::OTHER_GPU_MAY_COPY, copies(&|one| other_gpu_may_copy(&one.route, systems))),
        (Note::NO_GPU_MEMORY, copies(&|one| no_gpu_memory(&one.route))),
        ("kernel-may-copy", copies(&|one| kernel_may_copy(one, systems))),
        (Note::NO_EFFECT, copies(&idle_chunk)),
    ]
    .into_iter()
    .filter_map(|(code, text)| Some((code, text?)))
    .collect()
}

fn first_of(mut texts: impl Iterator<Item = String>) -> Option<String> {
    let first = texts.next()?;
    Some(match texts.count() {
        0 => first,
        more => format!("{first} (and {more} more like it)"),
    })
}

fn oversubscribed_nodes(test: &Test, systems: &[System]) -> impl Iterator<Item = String> {
    let mut threads = BTreeMap::<(u32, u32), u64>::new();
    for transfer in &test.transfers {
        let mover = transfer.route.mover;
        if mover.kind == ExecutorKind::Cpu {
            // A transfer without a count takes at least one thread.
            *threads.entry((mover.rank, mover.index)).or_default() +=
                u64::from(transfer.workers.unwrap_or(1));
        }
    }
    threads.into_iter().filter_map(|((rank, node), threads)| {
        let cpus = systems.get(rank as usize)?.numa_nodes.get(node as usize)?.cpus.len();
        let of_rank = if systems.len() > 1 { format!(" of rank {rank}") } else { String::new() };
        let noun = if cpus == 1 { "CPU" } else { "CPUs" };
        (threads > cpus as u64).then(|| {
            format!(
                "{threads} threads take turns on the {cpus} {noun} of NUMA node {node}{of_rank}"
            )
        })
    })
}

/// The driver picks the engine by the memory: the source's GPU, or else the destination's.
fn other_gpu_may_copy(route: &Route, systems: &[System]) -> Option<String> {
    let card = |rank: u32, index: u32| {
        Some((rank, systems.get(rank as usize)?.gpus.get(index as usize)?.ordinal))
    };
    let Location { rank, index, .. } = *route.locations().find(|end| end.kind.is_on_gpu())?;
    (card(rank, index) != card(route.mover.rank, route.mover.index)).then(|| {
        format!("the driver may have GPU {index} do this copy, not GPU {}", route.mover.index)
    })
}

fn idle_chunk(transfer: &Transfer) -> Option<String> {
    let chunk = transfer.tuning.chunk_bytes.filter(|&chunk| chunk > transfer.bytes)?;
    let [chunk, size] = [chunk, transfer.bytes].map(format_size);
    Some(format!("--chunk has no effect: {chunk} is more than the whole transfer of {size}"))
}

fn no_gpu_memory(route: &Route) -> Option<String> {
    let on_host = route.locations().all(|location| !location.kind.is_on_gpu());
    on_host.then(|| "neither side is GPU memory, so the driver may do the work on the CPU".into())
}

fn kernel_may_copy(transfer: &Transfer, systems: &[System]) -> Option<String> {
    let Transfer { route, tuning, bytes, .. } = transfer;
    let system = systems.get(route.mover.rank as usize)?;
    let is_amd = system.gpus.get(route.mover.index as usize)?.vendor == Vendor::Amd;
    let card = |end: &Location| {
        system.gpus.get(end.index as usize).filter(|_| end.kind.is_on_gpu()).map(|gpu| gpu.ordinal)
    };
    let from = card(route.sources.first()?);
    let to_peer =
        from.is_some() && route.destinations.iter().filter_map(card).any(|to| Some(to) != from);
    let (most, variable) = if to_peer { HIP_PEER_KERNEL_COPY } else { HIP_KERNEL_COPY };
    let is_small = tuning.chunk_bytes.unwrap_or(*bytes).min(*bytes) <= most;
    (is_amd && is_small && !transfer.uses_hsa() && !tuning.runtime_chooses_engine).then(|| {
        format!(
            "HIP may make such copies of up to {} with a kernel, not a copy engine, unless \
             {variable}=0 is set",
            format_size(most)
        )
    })
}
