//! The kernel shapes that AMD's own tools use. busmark's defaults were tuned on NVIDIA's GPUs, so
//! these are tried as well before an AMD GPU is judged.

use super::{CacheHint, ExecutorKind, Transfer, Tuning, WaveOrder};
use crate::system::{Gpu, Vendor};

/// Blocks for each of a GPU's links in an all-to-all.
const ALL_TO_ALL_BLOCKS: u32 = 8;

pub(crate) fn applies_to(transfer: &Transfer, gpu: &Gpu) -> bool {
    gpu.vendor == Vendor::Amd && transfer.route.mover.kind == ExecutorKind::Kernel
}

/// In busmark's own shape, past the caches.
pub(crate) fn non_temporal(transfer: &Transfer) -> Transfer {
    Transfer {
        tuning: Tuning { cache_hint: Some(CacheHint::Both), ..transfer.tuning },
        ..transfer.clone()
    }
}

/// As TransferBench's health check moves data within a GPU and among all, and its `p2p` between two.
pub(crate) fn as_transferbench(transfer: &Transfer, gpu: &Gpu) -> Transfer {
    let (route, units) = (&transfer.route, gpu.compute_units);
    let is_local = route.locations().all(|at| at.index == route.mover.index);
    // The health check has one set of shapes for 304 compute units, and one for 64.
    let (blocks, threads, unroll) =
        match (route.sources.len(), route.destinations.len(), units > 128) {
            _ if !is_local && transfer.tuning.single_launch => (ALL_TO_ALL_BLOCKS, 256, 2),
            _ if !is_local => (units, 256, 4),
            (1, 0, true) | (2, _, false) => (units, 384, 7),
            (0, _, true) => (units, 256, 4),
            (0, _, false) => (units, 448, 3),
            (1, _, true) => (units, 320, 8),
            (1, _, false) => (units, 448, 8),
            _ => (units, 256, 7),
        };
    let tuning = Tuning {
        block_size: Some(threads),
        unroll: Some(unroll),
        wave_order: Some(WaveOrder::Uwc),
        cache_hint: is_local.then_some(CacheHint::Both),
        ..transfer.tuning
    };
    Transfer { workers: Some(blocks), tuning, ..transfer.clone() }
}
