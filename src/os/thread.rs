//! Working on several threads, which `ulimit -u` or a cgroup may refuse, and sharing their results.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, scope};

/// Does the work for each item on a thread of its own, or on this one if no more can start.
pub(crate) fn map_in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    scope(|scope| {
        let work = &work;
        let start = |item| Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(start).collect();
        let results = threads.into_iter().zip(items).map(|(thread, item)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(item),
        });
        results.collect()
    })
}

/// Results so far, where the watchdog can reach them while the measuring thread is stuck.
pub(crate) struct Journal<T>(Arc<Mutex<T>>);

impl<T> Journal<T> {
    pub(crate) fn new(results: T) -> Self {
        Self(Arc::new(Mutex::new(results)))
    }

    pub(crate) fn edit<U>(&self, change: impl FnOnce(&mut T) -> U) -> U {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
