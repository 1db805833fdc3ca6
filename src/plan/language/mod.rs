//! The transfer language: from lines of text to tests. `docs/transfers.md` is its manual.
//!
//! A line is made plain (`spelling`), parsed (`forms`, `words`) into entries (`syntax`), and
//! each entry is expanded against the hardware (`wildcards`, `inventory`).

mod cursor;
mod forms;
mod inventory;
mod parse_error;
mod script;
mod spelling;
mod syntax;
#[cfg(test)]
pub(super) mod tests;
mod wildcards;
mod words;

pub(crate) use inventory::*;
pub(crate) use script::Script;
pub(crate) use wildcards::far_end;

use super::{ExecutorKind, Test, Transfer, spelled};
use crate::units::compact_size;

pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 1 << 20;
pub(crate) const MAX_TEST_TRANSFERS: u64 = 1 << 20;
/// Over all tests and sizes. It keeps a plan to some hundreds of megabytes.
const MAX_PLAN_TRANSFERS: u64 = 1 << 21;
/// The most sources, and the most destinations, of one transfer.
pub(crate) const MAX_LOCATIONS: usize = 16;
pub(crate) const MAX_THREADS: u32 = 4096;
pub(crate) const MAX_BLOCKS: u32 = 1 << 24;

/// Refuses more workers than one transfer of this executor may have.
pub(crate) fn check_worker_limit(kind: ExecutorKind, workers: u32) -> Result<(), String> {
    let (most, unit) = match kind {
        ExecutorKind::Cpu | ExecutorKind::File => (MAX_THREADS, "threads"),
        ExecutorKind::Nic | ExecutorKind::NearestNic => (MAX_THREADS, "queue pairs"),
        ExecutorKind::Kernel | ExecutorKind::Bulk => (MAX_BLOCKS, "blocks"),
        ExecutorKind::Batch => (MAX_BLOCKS, "batch items"),
        ExecutorKind::Dma => return Ok(()),
    };
    if workers > most {
        return Err(format!("over the limit of {most} {unit} for a transfer"));
    }
    Ok(())
}

/// The test as a short-form line that expands to the same transfers.
pub(crate) fn to_line(test: &Test, several_ranks: bool) -> String {
    let word = |transfer: &Transfer| {
        let route = spelled(transfer, several_ranks);
        match transfer.pong {
            Some(_) => route,
            None => format!("{route}@{}", compact_size(transfer.bytes)),
        }
    };
    test.transfers.iter().map(word).collect::<Vec<_>>().join(" ")
}
