//! The variables that several presets share.

use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::Measured;
use crate::compat::transferbench::options::{
    MAX_BLOCK_SIZE, MAX_UNROLL, check_block_size, check_unroll,
};
use crate::error::{Error, Result};
use crate::plan::language::{MAX_BLOCKS, MAX_THREADS};
use crate::plan::presets::{Executor, GpuMemory, HostMemory, MAX_TESTS};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Test, Transfer, Tuning};
use crate::system::System;

/// The letters of `SWEEP_SRC` and `SWEEP_DST`.
pub(super) const MEMORY_LETTERS: &str = "CPBDKHGFUMN";

/// The name of a kind of memory in a preset's heading.
pub(super) fn memory_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Device => "default GPU",
        MemoryKind::FineGrained => "fine-grained GPU",
        MemoryKind::UncachedDevice => "uncached GPU",
        MemoryKind::Managed => "managed",
        MemoryKind::Coherent => "coherent CPU",
        MemoryKind::NonCoherent => "non-coherent CPU",
        MemoryKind::UncachedHost => "uncached CPU",
        MemoryKind::Pageable => "unpinned CPU",
        _ => "default CPU",
    }
}

pub(super) fn executor_name(executor: Executor) -> &'static str {
    match executor {
        Executor::Kernel => "GFX",
        Executor::Dma => "DMA",
        Executor::Bulk => "TDM",
        Executor::Batch => "BMA",
    }
}

pub(super) fn device_name(memory: Location) -> &'static str {
    if memory.kind.is_on_gpu() { "GPU" } else { "CPU" }
}

/// A copy engine takes no worker count.
pub(super) fn with_count(transfer: Transfer, workers: u32) -> Transfer {
    Transfer {
        workers: (transfer.route.mover.kind != ExecutorKind::Dma).then_some(workers),
        ..transfer
    }
}

/// One point of a sweep.
pub(super) fn tuned_test(transfers: &[Transfer], tuning: Tuning, blocks: u32) -> Test {
    let tuned = |one: &Transfer| Transfer { workers: Some(blocks), tuning, ..one.clone() };
    test_of(transfers.iter().map(tuned).collect())
}

/// A copy through the NICs nearest two GPUs.
pub(super) fn by_nearest_nics(
    [from, to]: [Location; 2],
    receiver_reads: bool,
    queue_pairs: u32,
    bytes: u64,
) -> Transfer {
    let (near, far) = if receiver_reads { (to, from) } else { (from, to) };
    let mover =
        ExecutorId { sub_index: Some(far.index), ..mover_at(ExecutorKind::NearestNic, near) };
    with_count(Transfer::new(&[from], mover, &[to], bytes), queue_pairs)
}

/// Refuses a sweep whose lists multiply to too many tests.
pub(super) fn check_product(lengths: &[usize]) -> Result<()> {
    match lengths.iter().fold(1, |product: usize, &length| product.saturating_mul(length)) {
        ..=MAX_TESTS => Ok(()),
        _ => Err(Error::input(format!("over the limit of {MAX_TESTS} tests: narrow the sweep"))),
    }
}

impl Bench<'_> {
    /// The GPUs that every rank has, if there are at least `needed`.
    pub(super) fn require_gpus(&self, needed: u32) -> Result<u32> {
        let found = self.cluster.gpus();
        if found >= needed {
            return Ok(found);
        }
        let reason = self.cluster.systems.iter().find_map(|system| system.no_gpu_reason.as_ref());
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        Err(Error::input(format!("this preset needs {needed} GPU(s), and found {found}{reason}")))
    }

    /// `NUM_GPU_DEVICES`.
    pub(super) fn gpu_count(&self, needed: u32) -> Result<u32> {
        let found = self.require_gpus(needed)?;
        self.variables.number("NUM_GPU_DEVICES", found, needed..=found)
    }

    /// Rank 0's snapshot with only the devices that take part.
    pub(super) fn chosen_devices(&self, needed_gpus: u32) -> Result<System> {
        let (mut system, nodes) = (self.cluster.first().clone(), self.cluster.nodes());
        system
            .numa_nodes
            .truncate(self.variables.number("NUM_CPU_DEVICES", nodes, 0..=nodes)? as _);
        system.gpus.truncate(self.gpu_count(needed_gpus)? as usize);
        Ok(system)
    }

    /// CUDA has no kind 2, which some presets default to. There they take the ordinary kind.
    fn memory_default(&self, default: u32) -> u32 {
        if self.cluster.is_amd() { default } else { 0 }
    }

    pub(super) fn gpu_memory(&self, name: &'static str, default: u32) -> Result<GpuMemory> {
        use GpuMemory::*;
        let kinds = [Device, FineGrained, Uncached, Managed];
        self.variables.choice(name, self.memory_default(default), &kinds)
    }

    pub(super) fn host_memory(&self, name: &'static str, default: u32) -> Result<HostMemory> {
        use HostMemory::*;
        let kinds = [Pinned, Coherent, NonCoherent, Uncached, Pageable];
        self.variables.choice(name, self.memory_default(default), &kinds)
    }

    /// From the two switches that choose D and T.
    pub(super) fn executor(&self, dma: &'static str, bulk: &'static str) -> Result<Executor> {
        let switches = (self.variables.switch(dma, false)?, self.variables.switch(bulk, false)?);
        if switches == (true, true) {
            self.console.remark(&format!("{bulk} has no effect beside {dma}"));
        }
        Ok(match switches {
            (true, _) => Executor::Dma,
            (_, true) => Executor::Bulk,
            _ => Executor::Kernel,
        })
    }

    pub(super) fn blocks(&self, name: &'static str, default: u32) -> Result<u32> {
        self.variables.number(name, default, 1..=MAX_BLOCKS)
    }

    pub(super) fn threads(&self) -> Result<u32> {
        self.variables.number("NUM_CPU_SE", 4, 1..=MAX_THREADS)
    }

    /// A preset that defaults to none may do without.
    pub(super) fn queue_pairs(&self, default: u32) -> Result<u32> {
        self.variables.number("NUM_QUEUE_PAIRS", default, default.min(1)..=MAX_THREADS)
    }

    pub(super) fn block_counts(&self, default: &[u32]) -> Result<Vec<u32>> {
        self.variables.list("NUM_SUB_EXECS", default, 1..=MAX_BLOCKS)
    }

    pub(super) fn block_sizes(&self, default: &[u32]) -> Result<Vec<u32>> {
        let sizes = self.variables.list("BLOCKSIZES", default, 1..=MAX_BLOCK_SIZE)?;
        sizes.iter().try_for_each(|&size| check_block_size(self.variables, "BLOCKSIZES", size))?;
        Ok(sizes)
    }

    pub(super) fn unrolls(&self, default: &[u32]) -> Result<Vec<u32>> {
        let unrolls = self.variables.list("UNROLLS", default, 1..=MAX_UNROLL)?;
        unrolls.iter().try_for_each(|&unroll| check_unroll(self.variables, "UNROLLS", unroll))?;
        Ok(unrolls)
    }

    /// A stride over `count` items, which may be negative.
    pub(super) fn stride(&self, name: &'static str, count: usize) -> Result<usize> {
        Ok(self.variables.integer(name, 1)?.rem_euclid(count.max(1) as i64) as usize)
    }

    /// A number that cuts `count` things into equal parts.
    pub(super) fn divisor(
        &self,
        name: &'static str,
        default: usize,
        count: usize,
    ) -> Result<usize> {
        match self.variables.number(name, default as u32, 1..=count as u32)? as usize {
            divisor if count.is_multiple_of(divisor) => Ok(divisor),
            _ => Err(self.variables.refusal(name, format!("it must divide {count}"))),
        }
    }

    /// For a preset that moves no payload.
    pub(super) fn ignore_size(&self, size: Option<u64>) {
        size.iter().for_each(|_| self.console.remark("the size has no effect on this preset"));
    }

    /// For a preset that shows a failed test in its table, and goes on.
    pub(super) fn survive(&self, outcome: Result<Measured>) -> Result<Option<Measured>> {
        match outcome {
            Err(error @ Error::Failed(_)) => {
                self.console.complain(&error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Memory of this kind on the first `gpus` GPUs of each rank.
    pub(super) fn gpus_of_all_ranks(&self, kind: MemoryKind, gpus: u32) -> Vec<Location> {
        let of_rank = |rank| (0..gpus).map(move |index| Location { rank, kind, index });
        (0..self.cluster.ranks()).flat_map(of_rank).collect()
    }
}
