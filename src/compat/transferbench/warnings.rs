//! The warnings that follow a test's table.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::figures::{Executor, Measured};
use crate::plan::queues::SERVICE_STREAMS;
use crate::plan::{ExecutorKind, Transfer};
use crate::report::Note;

/// The report's notes that TransferBench has a warning for.
const NOTES: [&str; 3] = [Note::OVERSUBSCRIBED, Note::OTHER_GPU_MAY_COPY, Note::NO_GPU_MEMORY];

pub(super) fn all(measured: &Measured, cluster: &Cluster) -> Vec<String> {
    let notes = measured.report.notes.iter().filter(|note| NOTES.contains(&note.code.as_str()));
    let mut warnings: Vec<_> = notes.map(|note| note.text.clone()).collect();
    warnings.extend(crowded_gpus(&measured.transfers, cluster));
    warnings.extend(queues(&measured.transfers, cluster));
    let has_copies = measured.transfers.iter().any(|t| t.route.mover.kind == ExecutorKind::Dma);
    if has_copies && cluster.is_amd() && std::env::var("HSA_ENABLE_SDMA").as_deref() == Ok("0") {
        warnings.push("HSA_ENABLE_SDMA=0, so kernels do the copies of executor D".into());
    }
    warnings
}

fn of_rank(executor: Executor, cluster: &Cluster) -> String {
    if cluster.ranks() > 1 { format!(" (Rank {})", executor.rank) } else { String::new() }
}

fn crowded_gpus(transfers: &[Transfer], cluster: &Cluster) -> Vec<String> {
    let mut blocks = BTreeMap::<_, u64>::new();
    for transfer in transfers.iter().filter(|t| t.route.mover.kind == ExecutorKind::Kernel) {
        let executor = Executor::of(transfer.route.mover, &cluster.inventory);
        *blocks.entry(executor).or_default() += u64::from(transfer.workers.unwrap_or(1));
    }
    let warning = |(executor, blocks): (Executor, u64)| {
        let Executor { rank, index, .. } = executor;
        let units = cluster.systems[rank as usize].gpus[index as usize].compute_units;
        let rank = of_rank(executor, cluster);
        (blocks > units.into()).then(|| {
            format!("GPU {index} requests {blocks} total CUs however only {units} available{rank}")
        })
    };
    blocks.into_iter().filter_map(warning).collect()
}

/// One for each executor that has more streams than the runtime has hardware queues.
pub(super) fn queues(transfers: &[Transfer], cluster: &Cluster) -> Vec<String> {
    // The streams that serve one transfer, and those for a shared launch and for ping-pongs.
    let mut streams = BTreeMap::<_, [u32; 3]>::new();
    for transfer in transfers {
        for mover in transfer.routes().map(|route| route.mover).filter(|m| m.kind.is_gpu()) {
            let [own, shared, ping_pongs] =
                streams.entry(Executor::of(mover, &cluster.inventory)).or_default();
            match transfer.tuning.single_launch {
                _ if transfer.pong.is_some() => *ping_pongs = 1,
                true => *shared = 1,
                false => *own += 1,
            }
        }
    }
    let warning = |(executor, counts): (Executor, [u32; 3])| {
        let queues = &cluster.systems[executor.rank as usize].gpu_runtime.as_ref()?.queues;
        let (label, wanted) = (executor.label(), counts.iter().sum::<u32>());
        let things = if label == "GPU" { "streams" } else { "transfers" };
        let aside = if wanted > queues.count { "" } else { ", and busmark needs one of them" };
        (wanted + SERVICE_STREAMS as u32 > queues.count).then(|| {
            format!(
                "{label} {} attempting {wanted} parallel {things}, however {} only set to {}{aside}{}",
                executor.index,
                queues.variable,
                queues.count,
                of_rank(executor, cluster)
            )
        })
    };
    streams.into_iter().filter_map(warning).collect()
}
