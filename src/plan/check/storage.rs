//! The paths to and from each storage entry.

use super::{Path, Subject, copy, host};
use crate::plan::{ExecutorKind, Location, MemoryKind, Tuning};
use crate::report::PathKind;
use crate::system::System;

pub(super) fn paths(system: &System, bytes: u64) -> impl Iterator<Item = Path> {
    let bytes = bytes.next_multiple_of(Tuning::SECTOR_BYTES);
    itertools::iproduct!(0..system.storage.len() as u32, [true, false]).map(
        move |(entry, writes)| {
            let file = Location::new(MemoryKind::Storage, entry);
            let node = system.node_index(file);
            let memory = Location::new(MemoryKind::Pinned, host::nearest_memory(system, node));
            let (name, from, to) = match writes {
                true => (format!("host to {file}"), memory, file),
                false => (format!("{file} to host"), file, memory),
            };
            let transfer =
                copy(from, ExecutorKind::File, host::nearest_cores(system, node), to, bytes);
            let path = Path::new(
                PathKind::Storage,
                name,
                Subject::Storage { entry, writes },
                vec![transfer],
            );
            match system.storage[entry as usize].is_in_memory() {
                true => path.skipped("its file system lies in memory, and on no drive"),
                false => path,
            }
        },
    )
}
