//! What each executor can be asked to do, on any hardware.

use super::{Verdict, executor_name};
use crate::plan::language::{MAX_LOCATIONS, check_worker_limit};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Route, Transfer, Tuning};

/// The unit in which a copy engine fills memory.
const FILL_WORD_BYTES: u64 = 4;

pub(super) fn check(transfer: &Transfer) -> Verdict {
    transfer.routes().try_for_each(check_storage)?;
    if transfer.pong.is_some() {
        return transfer.routes().try_for_each(check_ping_pong_half);
    }
    if transfer.tuning.probe.is_some() {
        return check_workers(transfer);
    }
    if transfer.bytes == 0 {
        return Err("a size must be at least 1 byte".into());
    }
    if !transfer.tuning.chase {
        check_ends(&transfer.route)?;
    }
    check_workers(transfer)?;
    check_batch(transfer)?;
    check_file_blocks(transfer)?;
    check_fill(transfer)
}

fn check_ends(route: &Route) -> Verdict {
    let (sources, destinations) = (route.sources.len(), route.destinations.len());
    if sources + destinations == 0 {
        return Err("there is nothing to read or write: give a source or a destination".into());
    }
    if sources.max(destinations) > MAX_LOCATIONS {
        let most = MAX_LOCATIONS;
        return Err(format!("over the limit of {most} sources and {most} destinations"));
    }
    let (fits, takes) = match route.mover.kind {
        ExecutorKind::Cpu | ExecutorKind::Kernel => return Ok(()),
        ExecutorKind::Dma => {
            (sources <= 1 && destinations >= 1, "at most one source and at least one destination")
        }
        ExecutorKind::Batch => {
            (sources == 1 && destinations >= 1, "one source and at least one destination")
        }
        ExecutorKind::Bulk | ExecutorKind::Nic | ExecutorKind::NearestNic | ExecutorKind::File => {
            (sources == 1 && destinations == 1, "one source and one destination")
        }
    };
    if fits {
        return Ok(());
    }
    Err(format!("{} takes {takes}; C and G take any number", executor_name(route.mover.kind)))
}

fn check_workers(transfer: &Transfer) -> Verdict {
    let kind = transfer.route.mover.kind;
    match transfer.workers {
        None => Ok(()),
        Some(_) if kind == ExecutorKind::Dma => {
            Err(format!("{} takes no worker count", executor_name(kind)))
        }
        Some(0) => Err("0 workers would move nothing: leave the count out".into()),
        Some(workers) => check_worker_limit(kind, workers),
    }
}

fn check_batch(transfer: &Transfer) -> Verdict {
    let Transfer { route, workers, tuning, bytes, .. } = transfer;
    match tuning.chunk_bytes.filter(|_| route.mover.kind == ExecutorKind::Batch) {
        Some(_) if workers.is_some() => {
            Err("executor B takes either a count of items or --chunk, their size".into())
        }
        Some(chunk @ 1..) => {
            let items = u32::try_from(bytes.div_ceil(chunk)).unwrap_or(u32::MAX);
            check_worker_limit(ExecutorKind::Batch, items)
        }
        _ => Ok(()),
    }
}

fn check_file_blocks(transfer: &Transfer) -> Verdict {
    let Transfer { route, bytes, tuning, .. } = transfer;
    let (block, sector) = (tuning.chunk_bytes.unwrap_or(0), Tuning::SECTOR_BYTES);
    let parts = [("the size", *bytes), ("the offset", tuning.offset), ("the block size", block)];
    match parts.iter().find(|(_, bytes)| !bytes.is_multiple_of(sector)) {
        _ if route.mover.kind != ExecutorKind::File => Ok(()),
        Some((part, bytes)) => {
            Err(format!("for direct I/O, {part} ({bytes}) must be a multiple of {sector}"))
        }
        None if block > Tuning::MAX_FILE_BLOCK_BYTES => {
            Err("the block size is over the limit of 1 GiB".into())
        }
        None => Ok(()),
    }
}

fn check_fill(transfer: &Transfer) -> Verdict {
    let Transfer { route, bytes, tuning, .. } = transfer;
    let is_fill = route.mover.kind == ExecutorKind::Dma && route.sources.is_empty();
    let chunk = tuning.chunk_bytes.filter(|chunk| chunk < bytes).unwrap_or(0);
    let parts = [("the size", *bytes), ("the offset", tuning.offset), ("--chunk", chunk)];
    match parts.iter().find(|(_, bytes)| is_fill && !bytes.is_multiple_of(FILL_WORD_BYTES)) {
        Some((part, bytes)) => Err(format!(
            "without a source, executor D fills whole words, so {part} ({bytes}) must be a \
             multiple of {FILL_WORD_BYTES}; executor G writes any bytes"
        )),
        None => Ok(()),
    }
}

fn check_ping_pong_half(route: &Route) -> Verdict {
    if route.mover.kind != ExecutorKind::Kernel {
        Err(format!("a ping-pong needs executor G on both sides, not {}", route.mover))
    } else if route.mover.sub_index.is_some() {
        Err(format!("a ping-pong cannot choose its XCC, as {} does", route.mover))
    } else if route.sources.len() > 1 || route.destinations.len() != 1 {
        Err("each half of a ping-pong takes one destination and at most one source".into())
    } else {
        Ok(())
    }
}

fn check_storage(route: &Route) -> Verdict {
    let is_storage = |location: &&Location| location.kind == MemoryKind::Storage;
    let entries = route.locations().filter(is_storage).count();
    if route.mover.kind != ExecutorKind::File {
        return if entries == 0 { Ok(()) } else { Err("only executor F reaches storage".into()) };
    }
    if entries != 1 {
        return Err("executor F needs storage on exactly one side, as in S0->F0->G0".into());
    }
    let ExecutorId { rank, index, .. } = route.mover;
    let is_out_of_reach = |at: &&Location| match at.kind {
        _ if at.rank != rank => true,
        MemoryKind::Storage | MemoryKind::Pinned | MemoryKind::Pageable => false,
        MemoryKind::Device | MemoryKind::NearestPinned => at.index != index,
        _ => true,
    };
    route.locations().find(is_out_of_reach).map_or(Ok(()), |other| {
        Err(format!(
            "executor F{index} reaches only G{index}, P{index} and its rank's host memory (C, H), \
             not {other}"
        ))
    })
}
