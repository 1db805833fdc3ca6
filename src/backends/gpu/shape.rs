//! The grid for a kernel transfer: what the user asked for, and the fastest for the rest. Pure.

use super::abi::Strides;
use crate::plan::language::MAX_BLOCKS;
use crate::plan::{CacheHint, Transfer, WaveOrder, value_name};
use crate::system::Gpu;

/// What a transfer has to share the GPU with, and how far its memory is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    /// All its buffers lie on the GPU that moves it.
    pub local: bool,
    /// Its passes all run within one launch.
    pub repeats_in_kernel: bool,
    /// The kernel transfers that run on this card at the same time, itself included.
    pub sharers: u32,
    /// One of its buffers is on the far side of PCIe.
    pub over_pcie: bool,
}

impl Setting {
    /// Blocks that keep a PCIe link full of reads even against a flood of writes. More only crowd
    /// other transfers out.
    const PCIE_BLOCKS: u32 = 256;

    /// This transfer's part of the blocks that the GPU holds at a time.
    fn share_of(self, resident: u32) -> u32 {
        (resident / self.sharers)
            .clamp(1, if self.over_pcie { Self::PCIE_BLOCKS } else { u32::MAX })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub unroll: u32,
    pub word_bytes: u32,
    pub order: WaveOrder,
    pub hint: CacheHint,
}

impl Grid {
    pub(super) fn choose(transfer: &Transfer, gpu: &Gpu, setting: Setting) -> Self {
        let (tuning, route) = (&transfer.tuning, &transfer.route);
        let units = gpu.compute_units.max(1);
        // Alone in local memory, the fastest grid has a thread for each word, and lets the
        // hardware deal blocks out in address order. Any other grid loops.
        let covering = setting.local && setting.sharers == 1 && !setting.repeats_in_kernel;
        let many_blocks = transfer.workers.is_none_or(|blocks| blocks > 2 * units);
        let (threads, unroll) = match (route.sources.len(), route.destinations.len()) {
            (..=1, 0) if many_blocks => (256, 8),
            _ if transfer.workers.is_none() && (covering || setting.over_pcie) => (256, 1),
            _ if many_blocks => (256, 4),
            // Few blocks need as many loads in flight as their registers hold.
            (..=1, _) => (1024, 8),
            _ => (1024, 4),
        };
        let unroll = tuning.unroll.unwrap_or(unroll);
        let threads =
            tuning.block_size.unwrap_or(threads.min(crate::plan::Tuning::max_block_size(unroll)));
        let word_bytes = tuning.word_size.unwrap_or(16);
        let tiles = transfer.bytes.div_ceil(u64::from(threads * unroll * word_bytes));
        let resident = units * (gpu.threads_per_unit / 2 / threads).max(1);
        // AMD counts a grid's threads in 32 bits.
        let most =
            if covering { MAX_BLOCKS.min(u32::MAX / threads) } else { setting.share_of(resident) };
        Self {
            blocks: transfer.workers.unwrap_or(tiles.min(most.into()).max(1) as u32),
            threads,
            unroll,
            word_bytes,
            order: tuning.wave_order.unwrap_or(WaveOrder::Wuc),
            hint: tuning.cache_hint.unwrap_or(CacheHint::None),
        }
    }

    pub(super) fn strides(&self, wave_size: u32) -> Strides {
        let (mut strides, mut stride) =
            (Strides::default(), u64::from(wave_size * self.word_bytes));
        // An order's name has a letter for each axis, innermost first.
        for axis in value_name(self.order).chars() {
            let (own, count) = match axis {
                'u' => (&mut strides.unroll, self.unroll),
                'w' => (&mut strides.wave, self.threads / wave_size),
                _ => (&mut strides.block, self.blocks),
            };
            *own = stride;
            stride *= u64::from(count);
        }
        Strides { sweep: stride, ..strides }
    }
}

/// The ring of a bulk copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ring {
    pub blocks: u32,
    pub tile_bytes: u32,
    pub stages: u32,
}

impl Ring {
    pub(super) fn choose(transfer: &Transfer, gpu: &Gpu, setting: Setting) -> Self {
        // As with a kernel, a lone local copy is fastest with a small block for each tile.
        let given = transfer.tuning.shared_bytes;
        if transfer.workers.or(given).is_none() && setting.local && setting.sharers == 1 {
            let tile_bytes =
                transfer.bytes.div_ceil(MAX_BLOCKS.into()).next_power_of_two().max(2 << 10);
            let blocks = transfer.bytes.div_ceil(tile_bytes) as u32;
            return Self { blocks, tile_bytes: tile_bytes as u32, stages: 1 };
        }
        let stages = 6;
        let few_blocks = transfer.workers.is_some_and(|blocks| blocks <= gpu.compute_units / 4);
        let largest = (gpu.dynamic_shared_bytes() / stages).max(1024);
        let tile_bytes = (1 << largest.ilog2()).min(if few_blocks { 32 << 10 } else { 8 << 10 });
        // A tile is a whole number of cache lines.
        let tile_bytes = given.map_or(tile_bytes, |bytes| bytes / stages / 128 * 128);
        let tiles = transfer.bytes.div_ceil(tile_bytes.into());
        let blocks = tiles.min(setting.share_of(gpu.compute_units).into()) as u32;
        Self { blocks: transfer.workers.unwrap_or(blocks), tile_bytes, stages }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind};

    const ALONE: Setting =
        Setting { local: true, repeats_in_kernel: false, sharers: 1, over_pcie: false };

    fn copy(workers: Option<u32>, setting: Setting) -> Grid {
        let memory = [Location::new(MemoryKind::Device, 0)];
        let transfer =
            Transfer::new(&memory, ExecutorId::new(ExecutorKind::Kernel, 0), &memory, 1 << 30);
        let gpu = Gpu { compute_units: 132, threads_per_unit: 2048, ..Gpu::default() };
        Grid::choose(&Transfer { workers, ..transfer }, &gpu, setting)
    }

    #[test]
    fn a_lone_copy_has_a_thread_for_each_word() {
        let grid = copy(None, ALONE);
        assert_eq!(u64::from(grid.blocks * grid.threads) * 16, 1 << 30);
    }

    #[test]
    fn a_given_block_count_is_kept() {
        assert_eq!(copy(Some(4), ALONE).blocks, 4);
    }

    #[test]
    fn simultaneous_copies_all_fit_on_the_gpu() {
        let grid = copy(None, Setting { sharers: 7, ..ALONE });
        assert!(7 * grid.blocks * grid.threads <= 132 * 2048);
    }

    #[test]
    fn every_wave_order_covers_a_sweep_once() {
        for (&order, wave_size) in WaveOrder::value_variants().iter().zip([32, 64].repeat(3)) {
            let grid = Grid { blocks: 5, threads: 192, unroll: 3, order, ..copy(None, ALONE) };
            let strides = grid.strides(wave_size);
            let mut starts = Vec::new();
            for (block, step) in (0..5).flat_map(|block| (0..3).map(move |step| (block, step))) {
                let start = block * strides.block + step * strides.unroll;
                starts.extend(
                    (0..u64::from(192 / wave_size)).map(|wave| start + wave * strides.wave),
                );
            }
            starts.sort_unstable();
            assert!(
                starts.into_iter().eq((0..strides.sweep).step_by(wave_size as usize * 16)),
                "{order:?}"
            );
        }
    }
}
