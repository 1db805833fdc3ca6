//! A completion queue, which holds the queue pairs that report to it.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use crate::abi::Wc;
use crate::fabric;
use crate::pair::Pair;

const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// The queue of each pair of this process.
pub static BY_PAIR: Mutex<BTreeMap<u32, Arc<Queue>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Queue {
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
pub struct Contents {
    pub pairs: BTreeMap<u32, Pair>,
    /// The completions of receives.
    pub arrived: VecDeque<Wc>,
    /// Whether the last call was a poll that found nothing. Until then the caller may have more to post.
    pub is_idle: bool,
}

impl Queue {
    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap()
    }

    /// Changes something that a sleeping poll waits for.
    pub fn update(&self, change: impl FnOnce(&mut Contents)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    pub fn poll(&self, into: &mut [MaybeUninit<Wc>]) -> usize {
        let mut contents = self.lock();
        if contents.is_idle && contents.arrived.is_empty() {
            let due = contents.pairs.values().filter_map(Pair::next_due).min();
            let sleep = due.unwrap_or(Duration::MAX).saturating_sub(fabric::now());
            contents = self.changed.wait_timeout(contents, sleep.min(LONGEST_SLEEP)).unwrap().0;
        }
        let (Contents { pairs, arrived, is_idle }, now) = (&mut *contents, fabric::now());
        let next =
            || arrived.pop_front().or_else(|| pairs.values_mut().find_map(|it| it.complete(now)));
        let found = into.iter_mut().zip(std::iter::from_fn(next));
        let count = found.fold(0, |count, (slot, completion)| {
            slot.write(completion);
            count + 1
        });
        *is_idle = count == 0;
        count
    }
}
