//! How a transfer is cut into requests for its queue pairs. Pure.

use std::ops::Range;

use super::queues::MAX_BATCH;

pub(super) const DEFAULT_CHUNK_BYTES: u64 = 1 << 20;
/// One pair alone falls short of the fastest links, and all its packets take one route.
const DEFAULT_QUEUE_PAIRS: u64 = 4;
/// Requests in flight on a queue pair. Even at 4 KiB each, they cover 10 µs of a 400 Gb/s link.
pub(super) const DEPTH: u32 = 128;
pub(super) const PAGE_BYTES: u64 = 4096;

/// Both ends work this out alike. No pair is left without a byte.
pub(super) fn queue_pairs(workers: Option<u32>, bytes: u64) -> u32 {
    let useful = (bytes / DEFAULT_CHUNK_BYTES).min(DEFAULT_QUEUE_PAIRS);
    workers.map_or(useful, u64::from).min(bytes).max(1) as u32
}

/// A pair's part of the payload. Parts are whole pages, where they are long enough.
pub(super) fn share(payload: &Range<u64>, pair: u32, pairs: u32) -> Range<u64> {
    let bytes = payload.end - payload.start;
    let grain = 1 << (bytes / u64::from(pairs)).clamp(1, PAGE_BYTES).ilog2();
    let edge = |pair: u32| {
        let exact = (u128::from(bytes) * u128::from(pair) / u128::from(pairs)) as u64;
        payload.start + if pair == pairs { bytes } else { exact / grain * grain }
    };
    edge(pair)..edge(pair + 1)
}

/// One queue pair's way through its share, pass after pass.
#[derive(Clone, Debug)]
pub(super) struct Schedule {
    share: Range<u64>,
    chunk_bytes: u64,
    depth: u64,
    batch: u64,
    position: u64,
    unposted: u64,
    in_flight: u64,
}

impl Schedule {
    pub(super) fn new(share: Range<u64>, chunk_bytes: u64, passes: u32, depth: u32) -> Self {
        let bytes = share.end - share.start;
        // Small requests share a doorbell and a completion. Large ones each show progress.
        let batch = DEFAULT_CHUNK_BYTES / chunk_bytes.min(bytes).max(1);
        Self {
            batch: batch.min(u64::from(depth / 4)).clamp(1, MAX_BATCH as u64),
            unposted: bytes.div_ceil(chunk_bytes).saturating_mul(passes.into()),
            position: share.start,
            in_flight: 0,
            depth: depth.into(),
            chunk_bytes,
            share,
        }
    }

    /// The length of the next batch, or zero if there is none or no room for it.
    pub(super) fn postable(&self) -> u64 {
        let count = self.batch.min(self.unposted);
        if self.in_flight + count <= self.depth { count } else { 0 }
    }

    /// The next request's offset and length. It counts as in flight from here on.
    pub(super) fn take(&mut self) -> (u64, u32) {
        let start = self.position;
        let end = self.share.end.min(start + self.chunk_bytes);
        self.position = if end == self.share.end { self.share.start } else { end };
        (self.unposted, self.in_flight) = (self.unposted - 1, self.in_flight + 1);
        (start, (end - start) as u32)
    }

    pub(super) fn complete(&mut self, requests: u64) {
        self.in_flight -= requests;
    }

    pub(super) fn is_done(&self) -> bool {
        self.unposted + self.in_flight == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_byte_goes_once_a_pass_within_the_limits(
            start in 0..99u64, bytes in 1..40_000u64, workers in 1..40u32,
            chunk in 1..9000u64, passes in 1..4u32, depth in 1..200u32,
        ) {
            let (payload, pairs) = (start..start + bytes, queue_pairs(Some(workers), bytes));
            let mut moved = vec![0; payload.end as usize];
            for pair in 0..pairs {
                let mut schedule = Schedule::new(share(&payload, pair, pairs), chunk, passes, depth);
                prop_assert!(!schedule.is_done());
                let mut batches = std::collections::VecDeque::new();
                while !schedule.is_done() {
                    let count = schedule.postable();
                    if count == 0 {
                        schedule.complete(batches.pop_front().unwrap());
                        continue;
                    }
                    batches.push_back(count);
                    prop_assert!(batches.iter().sum::<u64>() <= depth.into());
                    for (offset, length) in (0..count).map(|_| schedule.take()) {
                        prop_assert!((1..=chunk).contains(&length.into()));
                        moved[offset as usize..][..length as usize].iter_mut().for_each(|n| *n += 1);
                    }
                }
            }
            let wanted = |at| if payload.contains(&at) { passes } else { 0 };
            prop_assert!((0..).zip(moved).all(|(at, count)| count == wanted(at)));
        }
    }
}
