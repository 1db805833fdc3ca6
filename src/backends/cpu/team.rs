//! Threads that are pinned to CPUs and all run the same closure.

use std::ops::Range;

use crate::error::{Error, Result};
use crate::os::affinity;
use crate::simd::LINE_BYTES;

pub(crate) struct Team {
    pool: rayon_core::ThreadPool,
    /// Whether the system let every thread stay on its CPU.
    pub pinned: bool,
}

impl Team {
    /// One thread on each of `cpus`, which may repeat.
    pub(crate) fn pinned(cpus: &[u32]) -> Result<Self> {
        Self::new(cpus.len(), |worker| &cpus[worker..=worker])
    }

    /// Threads that the scheduler may move among `cpus`.
    pub(crate) fn within(threads: usize, cpus: &[u32]) -> Result<Self> {
        Self::new(threads, |_| cpus)
    }

    fn new<'a>(threads: usize, cpus_of: impl Fn(usize) -> &'a [u32] + Sync) -> Result<Self> {
        let builder = rayon_core::ThreadPoolBuilder::new().num_threads(threads.max(1));
        let pool = builder.stack_size(512 << 10).build();
        let pool =
            pool.map_err(|e| Error::failed(format!("cannot start {threads} threads: {e}")))?;
        let pinned = pool.broadcast(|worker| affinity::pin(cpus_of(worker.index())).is_ok());
        Ok(Self { pool, pinned: pinned.into_iter().all(|pinned| pinned) })
    }

    pub(crate) fn len(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Gives each thread its share of `span`, and waits for them all.
    pub(super) fn split<T: Send>(
        &self,
        span: Range<u64>,
        work: impl Fn(Range<u64>) -> T + Sync,
    ) -> Vec<T> {
        self.pool.broadcast(|worker| work(share(&span, worker.index(), worker.num_threads())))
    }

    /// Has every thread do `work`, and waits for them all.
    pub(crate) fn each<T: Send>(&self, work: impl Fn() -> T + Sync) -> Vec<T> {
        self.pool.broadcast(|_| work())
    }

    /// Gives each thread its number, and does not wait.
    pub(super) fn start(&self, work: impl Fn(usize) + Send + Sync + 'static) {
        self.pool.spawn_broadcast(move |worker| work(worker.index()));
    }
}

/// A worker's part of `span`. Parts meet at the edges of cache lines.
pub(super) fn share(span: &Range<u64>, worker: usize, workers: usize) -> Range<u64> {
    let edge = |worker: usize| {
        let part = u128::from(span.end - span.start) * worker as u128 / workers as u128;
        let edge = (span.start + part as u64).next_multiple_of(LINE_BYTES as u64);
        if worker == 0 { span.start } else { edge.min(span.end) }
    };
    edge(worker)..edge(worker + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn shares_cover_a_span_once(start in 0..999u64, length in 0..9999u64, workers in 1..40usize) {
            let span = start..start + length;
            let covered = (0..workers).flat_map(|worker| share(&span, worker, workers));
            prop_assert!(covered.eq(span.clone()));
        }
    }

    #[test]
    fn threads_stay_on_their_cpus() {
        let cpus: Vec<_> = affinity::allowed_cpus().into_iter().rev().take(2).collect();
        let seen = Team::pinned(&cpus).unwrap().split(0..0, |_| affinity::allowed_cpus());
        assert_eq!(seen.concat(), cpus);
    }
}
