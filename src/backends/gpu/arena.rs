//! The memory and the stream of a GPU in a collective, with the kernels that fill and check it.

use std::sync::Arc;

use super::abi::{self, INTEGRITY_THREADS, OPERANDS_BY_ROW, OPERANDS_REDUCED};
use super::memory::GpuContext;
use super::resources::{Allocation, Launch, argument};
use crate::backends::collective::Arena;
use crate::error::{Error, Result};
use crate::integrity::UNIT_BYTES;
use crate::integrity::operands::{Operands, Rows, Source, WrongElements};
use crate::plan::MemoryKind;

const VERDICT_BYTES: u64 = size_of::<abi::Verdict>() as u64;
const WAVES_OF_BLOCKS: u32 = 8;

pub(crate) struct GpuArena {
    /// The verdict of a check lies after its `bytes`.
    allocation: Allocation,
    bytes: u64,
    context: Arc<GpuContext>,
}

impl GpuArena {
    pub(super) fn new(context: Arc<GpuContext>, bytes: u64) -> Result<Self> {
        let gpu = &context.card.gpu;
        if !gpu.runs_kernels {
            return Err(Error::unavailable(format!(
                "busmark has no kernels for {}, so it cannot check a collective",
                gpu.architecture
            )));
        }
        Ok(Self {
            allocation: Allocation::new(&context.card, MemoryKind::Device, bytes + VERDICT_BYTES)?,
            bytes,
            context,
        })
    }

    /// Makes its GPU the thread's current device.
    pub(crate) fn select(&self) -> Result<()> {
        self.context.card.select()
    }

    /// The runtime's own handle.
    pub(crate) fn stream(&self) -> usize {
        self.context.stream.raw()
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        self.context.stream.is_idle()
    }

    pub(crate) fn address_within(&self, offset: u64, length: u64) -> u64 {
        assert!(offset + length <= self.bytes, "outside the buffer");
        self.allocation.address + offset
    }

    fn verdict(&self) -> u64 {
        self.allocation.address + self.bytes
    }

    fn launch(
        &self,
        kernel: &str,
        offset: u64,
        of: &Operands,
        rows: Rows,
        is_poison: bool,
    ) -> Result<()> {
        assert!((rows.first * of.element_bytes).is_multiple_of(UNIT_BYTES), "within a unit");
        let GpuContext { card, stream, .. } = &*self.context;
        let (units, row_count) =
            ((rows.count * of.element_bytes).div_ceil(UNIT_BYTES), of.row_count(rows));
        let scale = of.scale(rows.source == Source::Reduced);
        let described = abi::Operands {
            address: self.address_within(offset, units * UNIT_BYTES * row_count),
            count: rows.count,
            first: rows.first,
            poison: u64::from(is_poison).wrapping_neg(),
            double_scale: scale,
            single_scale: scale as f32,
            key: of.key,
            rank: match rows.source {
                Source::Rank(rank) => rank,
                Source::EachRank => OPERANDS_BY_ROW,
                Source::Reduced => OPERANDS_REDUCED,
            },
            ranks: of.ranks,
            rule: of.rule as u32,
            encoding: of.encoding as u32,
            window: of.window,
            masks: of.masks,
            terms: of.terms,
            tolerance: of.tolerance(rows),
        };
        let resident = card.gpu.compute_units * card.gpu.threads_per_unit / INTEGRITY_THREADS;
        let most = u64::from(resident * WAVES_OF_BLOCKS).div_ceil(row_count).max(1);
        let blocks = units.div_ceil(INTEGRITY_THREADS.into()).min(most) as u32;
        let function = card.function(&format!("operands_{kernel}_w{}", of.element_bytes))?;
        let launch =
            Launch { rows: row_count as u32, ..Launch::new(function, blocks, INTEGRITY_THREADS) };
        // SAFETY: the rows lie within the allocation, and freeing it waits for the GPU.
        unsafe { stream.launch(launch, &mut [argument(&described), argument(&self.verdict())]) }
    }
}

impl Arena for GpuArena {
    fn address_of(&mut self, offset: u64, length: u64) -> u64 {
        self.address_within(offset, length)
    }

    fn finish(&self) -> Result<()> {
        self.context.stream.finish()
    }

    fn fill(
        &mut self,
        offset: u64,
        operands: &Operands,
        rows: Rows,
        is_poison: bool,
    ) -> Result<()> {
        self.launch("fill", offset, operands, rows, is_poison)
    }

    fn check(&self, offset: u64, operands: &Operands, rows: Rows) -> Result<Option<WrongElements>> {
        // SAFETY: allocated for one verdict.
        unsafe { self.context.stream.set_words(self.verdict(), 0, VERDICT_BYTES) }?;
        self.launch("check", offset, operands, rows, false)?;
        // SAFETY: as above.
        let found: abi::Verdict = unsafe { self.context.download_value(self.verdict()) }?;
        let count = found.wrong_bytes / operands.element_bytes;
        Ok((count > 0).then_some(WrongElements {
            first: !found.not_first,
            last: found.last,
            count,
        }))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `address_within` keeps the range within the allocation.
        unsafe { self.context.download(self.address_within(offset, bytes.len() as u64), bytes) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::ValueEnum;

    use super::*;
    use crate::backends::Hardware;
    use crate::integrity::operands::{ElementType, Reduction};
    use crate::system::System;

    #[test]
    #[ignore = "needs a GPU"]
    fn the_kernels_make_and_check_the_elements_that_the_host_does() {
        let hardware = Hardware::new(System::discover(), Duration::from_secs(30));
        let mut arena = hardware.gpu_arena(0, 1 << 20).unwrap();
        let reductions = Reduction::value_variants().iter().copied().map(Some).chain([None]);
        let cases = itertools::iproduct!(
            ElementType::value_variants(),
            reductions,
            [1, 3, 300],
            [Source::Rank(0), Source::EachRank, Source::Reduced],
            // The second crosses the end of a lap of the random numbers.
            [0, (1 << 34) - 16]
        );
        for (&element, reduction, ranks, source, first) in cases {
            let operands = Operands::new(element, reduction, ranks).of_call(7, 0, ranks);
            let rows = Rows { source, first, count: 256 };
            let elements = operands.row_count(rows) * rows.count;
            let mut bytes = vec![0; (elements * element.bytes()) as usize];
            arena.fill(0, &operands, rows, false).unwrap();
            arena.read(0, &mut bytes).unwrap();
            let verdicts = [operands.check(&bytes, rows), arena.check(0, &operands, rows).unwrap()];
            assert_eq!(verdicts, [None; 2], "{operands:?}, {rows:?}");

            arena.fill(0, &operands, rows, true).unwrap();
            let all = WrongElements { first: 0, last: elements - 1, count: elements };
            assert_eq!(arena.check(0, &operands, rows).unwrap(), Some(all), "{operands:?}");
        }
    }
}
