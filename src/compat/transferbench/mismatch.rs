//! Damage, in TransferBench's words.

use crate::plan::{Location, Transfer};
use crate::report::Fault;

const SHOWN_RANGES: usize = 5;

/// Tells of the first damaged buffer in the first damaged iteration.
pub(super) fn describe(number: usize, transfer: &Transfer, faults: &[Fault]) -> String {
    let Some(first) = faults.first() else { return format!("Transfer {number}: Mismatch") };
    // A fault's rank, if it names one, is in the engine's numbers.
    let is_named = |at: &&Location| {
        let within_rank = Location { rank: 0, ..**at }.to_string();
        first.location.as_ref().is_some_and(|name| name.ends_with(&within_rank))
    };
    let place = match transfer.destinations().enumerate().find(|(_, at)| is_named(at)) {
        Some((position, at)) => format!("destination {position} on rank {}", at.rank),
        None => format!("source on rank {}", transfer.route.mover.rank),
    };
    let occasion = |fault: &Fault| (fault.iteration, fault.warmup, fault.location.clone());
    let alike: Vec<_> = faults.iter().filter(|fault| occasion(fault) == occasion(first)).collect();
    let range = |fault: &&Fault| {
        format!("{}-{}", fault.offset, fault.offset.saturating_add_unsigned(fault.length) - 1)
    };
    let mut ranges: Vec<_> = alike.iter().take(SHOWN_RANGES).map(range).collect();
    ranges.extend((alike.len() > SHOWN_RANGES).then(|| "...".into()));
    format!(
        "Transfer {number}: Mismatch at {place}: bytes {} (total {} mismatched bytes) [{}: {}]",
        ranges.join(", "),
        alike.iter().map(|fault| fault.length).sum::<u64>(),
        first.kind.name(),
        first.text
    )
}
