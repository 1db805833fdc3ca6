//! Whether the tuning options have possible values, and something to act on.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use super::devices::Hardware;
use super::{Verdict, access, executor_name};
use crate::error::{Error, Result};
use crate::flag::{BLOCK_SIZE, CU_MASK, FILE_ROUTE, Flag, PATTERN, SHARED_MEMORY, UNROLL};
use crate::plan::language::no_such;
use crate::plan::{ExecutorKind, MemoryKind, Test, Transfer, Tuning};
use crate::system::{Gpu, Vendor};

/// Refuses `--pages` without a buffer that busmark maps itself. Another of several `ranks` may have one.
pub(crate) fn check_pages_apply(tests: &[impl Borrow<Test>], ranks: usize) -> Result<()> {
    use MemoryKind::{NearestPinned, Pageable, Pinned};
    let transfers = tests.iter().flat_map(|test| &test.borrow().transfers);
    let mut kinds = transfers.flat_map(Transfer::locations).map(|at| at.kind);
    if ranks > 1 || kinds.any(|kind| matches!(kind, Pinned | NearestPinned | Pageable)) {
        return Ok(());
    }
    Err(Error::input("--pages would have no effect: no buffer is host memory C, P or H"))
}

/// Refuses an option that no transfer of the plan would heed.
pub(crate) fn check_options_take_effect(tests: &[Test], tuning: &Tuning) -> Result<()> {
    let transfers = tests.iter().flat_map(|test| &test.transfers).filter(|one| !one.is_latency());
    check_options_are_heeded(&transfers.map(|one| one.route.mover.kind).collect(), tuning)
}

/// The same, from the executors of the plan's transfers that give a rate.
pub(crate) fn check_options_are_heeded(
    used: &BTreeSet<ExecutorKind>,
    tuning: &Tuning,
) -> Result<()> {
    use ExecutorKind::{Batch, Bulk, Cpu, Dma, File, Kernel};
    let options: [(Flag, bool, &[ExecutorKind]); 11] = [
        (UNROLL, tuning.unroll.is_some(), &[Kernel]),
        (BLOCK_SIZE, tuning.block_size.is_some(), &[Kernel, Bulk]),
        (SHARED_MEMORY, tuning.shared_bytes.is_some(), &[Bulk]),
        (Flag("--hsa"), tuning.hsa, &[Dma]),
        (FILE_ROUTE, tuning.file_route.is_some(), &[File]),
        (Flag("--word-size"), tuning.word_size.is_some(), &[Kernel]),
        (Flag("--wave-order"), tuning.wave_order.is_some(), &[Kernel]),
        (CU_MASK, tuning.cu_mask.is_some(), &[Kernel]),
        (Flag("--single-launch"), tuning.single_launch, &[Kernel]),
        (Flag("--cache-hint"), tuning.cache_hint.is_some(), &[Kernel, Cpu]),
        (Flag("--chunk"), tuning.chunk_bytes.is_some(), &[Dma, Batch, File]),
    ];
    for (option, is_given, executors) in options {
        if is_given && !executors.iter().any(|kind| used.contains(kind)) {
            let names: Vec<_> = executors.iter().copied().map(executor_name).collect();
            return Err(Error::input(format!(
                "{option} would have no effect: it acts on {}, which no transfer here uses",
                names.join(" or ")
            )));
        }
    }
    Ok(())
}

/// Refuses a transfer that cannot write the user's own pattern.
pub(crate) fn check_pattern_applies<'a>(
    transfers: impl Iterator<Item = &'a Transfer>,
) -> Result<()> {
    for transfer in transfers.filter(|transfer| transfer.route.sources.is_empty()) {
        let why = match transfer.route.mover.kind {
            ExecutorKind::Dma => "the driver's fill writes one word only".into(),
            ExecutorKind::Kernel if transfer.tuning.unroll.is_some_and(|unroll| unroll > 1) => {
                format!("a kernel writes it without {UNROLL}")
            }
            _ => continue,
        };
        return Err(Error::input(format!("{transfer} cannot take {PATTERN}: {why}")));
    }
    Ok(())
}

pub(super) fn check_values(transfer: &Transfer, hardware: &Hardware) -> Verdict {
    let Transfer { tuning, route, .. } = transfer;
    check_among(UNROLL, tuning.unroll, &Tuning::UNROLLS)?;
    check_among(Flag("--word-size"), tuning.word_size, &Tuning::WORD_SIZES)?;
    if tuning.chunk_bytes == Some(0) {
        return Err("--chunk must be at least 1 byte".into());
    }
    if tuning.sub_iterations == Some(0) {
        return Err("there must be at least 1 sub-iteration".into());
    }
    if !route.mover.kind.is_gpu() {
        return Ok(());
    }
    let gpu = hardware.gpu(route.mover.rank, route.mover.index)?;
    let wave = gpu.wave_size.max(1);
    match route.mover.kind {
        ExecutorKind::Kernel => {}
        ExecutorKind::Bulk => {
            tuning.block_size.map_or(Ok(()), |threads| check_block_size(threads, wave, None))?;
            return tuning.shared_bytes.map_or(Ok(()), |bytes| check_shared_bytes(bytes, gpu));
        }
        _ if transfer.uses_hsa() => return access::check_hsa(transfer, gpu.vendor),
        _ => return Ok(()),
    }
    if let Some(threads) = tuning.block_size {
        check_block_size(threads, wave, tuning.unroll)?;
    }
    let xccs = gpu.xccs.unwrap_or(0);
    if let Some(xcc) = tuning.xcc.filter(|&xcc| xcc >= xccs) {
        return Err(no_such("XCC", xcc, xccs as usize));
    }
    // With this many blocks, the default block has 256 threads.
    let threads =
        u64::from(transfer.workers.unwrap_or(0)) * u64::from(tuning.block_size.unwrap_or(256));
    let threads = threads * transfer.xcc().map_or(1, |_| xccs.into());
    if gpu.vendor == Vendor::Amd && threads > u32::MAX.into() {
        return Err(format!("{threads} threads is over AMD's limit of 2^32 - 1 in a launch"));
    }
    match tuning.cu_mask.and_then(|mask| mask.units().last()) {
        Some(_) if gpu.vendor != Vendor::Amd => Err(format!("{CU_MASK} needs an AMD GPU")),
        Some(last) if last >= gpu.compute_units => Err(format!(
            "{CU_MASK} names compute unit {last}, but the GPU has {}",
            gpu.compute_units
        )),
        _ => Ok(()),
    }
}

fn check_shared_bytes(bytes: u32, gpu: &Gpu) -> Verdict {
    let (least, most) = (1024, gpu.dynamic_shared_bytes());
    match (least..=most).contains(&bytes) {
        true => Ok(()),
        false => Err(format!("{SHARED_MEMORY} must be from {least} to {most} bytes, not {bytes}")),
    }
}

fn check_among(option: Flag, value: Option<u32>, allowed: &[u32]) -> Verdict {
    let Some(value) = value.filter(|value| !allowed.contains(value)) else { return Ok(()) };
    let allowed: Vec<_> = allowed.iter().map(u32::to_string).collect();
    Err(format!("{option} {value} is not one of {}", allowed.join(", ")))
}

fn check_block_size(threads: u32, wave: u32, unroll: Option<u32>) -> Verdict {
    let most = Tuning::max_block_size(unroll.unwrap_or(1));
    if threads > most {
        let with = unroll.map(|unroll| format!(" with {UNROLL} {unroll}")).unwrap_or_default();
        Err(format!("{BLOCK_SIZE} {threads} is over the limit of {most} threads{with}"))
    } else if threads == 0 || !threads.is_multiple_of(wave) {
        Err(format!("{BLOCK_SIZE} {threads} is not a positive multiple of the wave size, {wave}"))
    } else {
        Ok(())
    }
}
