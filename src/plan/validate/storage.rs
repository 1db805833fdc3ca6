//! Whether a plan may write what it would to its storage.

use std::borrow::Borrow;

use super::refusal;
use crate::error::{Error, Result};
use crate::flag::{FILE_ROUTE, OVERWRITE, WRITE_LIMIT};
use crate::plan::{MemoryKind, Test, Transfer, Tuning};
use crate::system::System;
use crate::units::approximate_size;

/// The most that `rounds` iterations of a transfer write, with the fresh data for reads.
pub(crate) fn written_bytes(transfer: &Transfer, rounds: u64) -> u64 {
    let guards = transfer.tuning.offset.saturating_add(2 * Tuning::SECTOR_BYTES);
    let (each, first) = match transfer.route.destinations[0].kind {
        MemoryKind::Storage => {
            (transfer.bytes.saturating_mul(transfer.tuning.passes().into()), transfer.bytes)
        }
        _ => (transfer.bytes, 0),
    };
    each.saturating_add(guards).saturating_mul(rounds).saturating_add(first)
}

/// `rounds` counts each test's warm-ups and iterations, as far as they are known.
pub(crate) fn check_storage_use(
    tests: &[impl Borrow<Test>],
    (system, rank): (&System, u32),
    rounds: u64,
    is_verified: bool,
) -> Result<()> {
    let (mut written, mut has_route) = (vec![0u64; system.storage.len()], None);
    for test in tests.iter().map(Borrow::borrow) {
        for transfer in test.transfers.iter().filter(|one| one.route.mover.rank == rank) {
            let Some((index, memory)) = transfer.storage_ends() else { continue };
            let (entry, writes) =
                (&system.storage[index as usize], transfer.route.sources[0] == memory);
            if transfer.tuning.file_route.is_some() {
                *has_route.get_or_insert(false) |= memory.kind.is_on_gpu();
            }
            if !entry.writable && (writes || is_verified) {
                let cause = format!(
                    "S{index} ({}) holds data, which {} would destroy; name a folder, {}or allow \
                     that with {OVERWRITE}",
                    entry.path,
                    if writes { "writing" } else { "the fresh data for a checked read" },
                    if writes { "" } else { "read it with --verify off, " },
                );
                return Err(refusal(test, transfer, false, &cause));
            } else if entry.writable {
                let rounds = if writes || is_verified { rounds } else { 1 };
                let total = &mut written[index as usize];
                *total = total.saturating_add(written_bytes(transfer, rounds));
            }
        }
    }
    if has_route == Some(false) {
        let why = "no file here goes to or from a GPU's memory";
        return Err(Error::input(format!("{FILE_ROUTE} would have no effect: {why}")));
    }
    match system.storage.iter().zip(written).find(|(entry, all)| *all > entry.write_limit_bytes) {
        Some((entry, all)) => Err(Error::input(format!(
            "this would write up to {} to {}, which is over the limit of {}; measure less, or \
             raise {WRITE_LIMIT}",
            approximate_size(all),
            entry.path,
            approximate_size(entry.write_limit_bytes)
        ))),
        None => Ok(()),
    }
}
