//! The hardware queues that a test needs for all its transfers to run at once.

use std::collections::HashMap;

use super::{ExecutorKind, Test};
use crate::system::System;

/// Each card has one more stream, for its gate and for filling and checking.
pub(crate) const SERVICE_STREAMS: usize = 1;
/// CUDA's limit, and more than an AMD GPU runs at a time.
pub(crate) const MOST_QUEUES: usize = 32;

/// A queue for each stream, by the ordinals of the cards that have work.
pub(crate) fn needed_by_card(test: &Test, system: &System) -> HashMap<u32, usize> {
    // The streams of their own, and whether there is one for a shared launch and for ping-pongs.
    let mut streams: HashMap<u32, [usize; 3]> = HashMap::new();
    for transfer in &test.transfers {
        for mover in transfer.routes().map(|route| route.mover).filter(|m| m.kind.is_gpu()) {
            let card = system.gpus.get(mover.index as usize).map_or(mover.index, |g| g.ordinal);
            let [own, shared, ping_pongs] = streams.entry(card).or_default();
            match transfer.tuning.single_launch && mover.kind == ExecutorKind::Kernel {
                _ if transfer.pong.is_some() => *ping_pongs = 1,
                true if !transfer.is_latency() => *shared = 1,
                _ => *own += 1,
            }
        }
    }
    let queues =
        |(card, counts): (_, [usize; 3])| (card, counts.iter().sum::<usize>() + SERVICE_STREAMS);
    streams.into_iter().map(queues).collect()
}

/// The limit to set for this many queues.
pub(crate) fn limit_for(needed: usize) -> usize {
    needed.next_power_of_two().min(MOST_QUEUES)
}
