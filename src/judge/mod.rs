//! Limits, and what to make of a measurement. Pure: it sees the snapshot and the results.

mod caches;
pub(crate) mod check;
pub(crate) mod collective;
pub(crate) mod compare;
pub(crate) mod culprits;
pub(crate) mod doctor;
pub(crate) mod fabric;
pub(crate) mod limits;
mod notes;
mod outliers;
pub(crate) mod pipe;
pub(crate) mod ports;
pub(crate) mod presets;
pub(crate) mod rating;
mod serialized;
pub(crate) mod shortfalls;
mod storage;
#[cfg(test)]
pub(crate) mod tests;

use crate::report::Note;
use crate::system::System;
use crate::{plan, report};

/// Adds each transfer's limit, and the notes that say how to read the numbers.
pub(crate) fn annotate(result: &mut report::Test, test: &plan::Test, system: &System) {
    let caches = caches::residences(result, test, system);
    for ((measured, transfer), cache) in
        result.transfers.iter_mut().zip(&test.transfers).zip(caches)
    {
        measured.limit =
            limits::of(transfer, system).filter(|_| cache.is_none() && !transfer.is_latency());
        measured.cache = cache.filter(|_| transfer.pong.is_none());
        storage::name_bad_writes(measured, transfer);
    }
    let warnings = plan::validate::warnings(test, std::slice::from_ref(system));
    let mut notes: Vec<_> =
        warnings.into_iter().map(|(code, text)| Note::new(code, text)).collect();
    notes.extend(serialized::notes(result, test, system));
    notes.extend(notes::all(result, system));
    result.notes.extend(notes);
}
