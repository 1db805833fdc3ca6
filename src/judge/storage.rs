//! Damage in a file, in the words of storage.

use crate::plan::{self, Location, MemoryKind};
use crate::report::{self, FaultKind};

pub(super) fn name_bad_writes(measured: &mut report::Transfer, transfer: &plan::Transfer) {
    let Some((entry, memory)) = transfer.storage_ends() else { return };
    let file = Some(Location::new(MemoryKind::Storage, entry).to_string());
    let is_edge = |at: u64| at.is_multiple_of(transfer.file_blocks().0) || at == transfer.bytes;
    for fault in measured.faults.iter_mut().filter(|fault| fault.location == file) {
        let start = fault.offset.unsigned_abs();
        let name = match fault.kind {
            FaultKind::Bits | FaultKind::Unknown => continue,
            FaultKind::Foreign | FaultKind::Overrun => "misdirected",
            _ if fault.shift.is_some() => "misdirected",
            // The data for a read is written in other blocks than it is read in.
            _ if transfer.route.sources[0] != memory => "lost or torn",
            _ if is_edge(start) && is_edge(start + fault.length) => "lost",
            _ => "torn",
        };
        fault.text = format!("a {name} write: {}", fault.text);
    }
}
