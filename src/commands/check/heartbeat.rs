//! Keeps the ranks in touch while each checks its own node, so that a frozen one is soon named.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::judge::check::roster::Roster;
use crate::ranks::Ranks;
use crate::report::{Status, Test};
use crate::session::{Journal, Observer, Sink};

const INTERVAL: Duration = Duration::from_secs(1);
/// A live rank may spend the timeout on a stuck iteration, and then some on giving the GPU up.
const EXTRA_TIME: Duration = Duration::from_secs(5);

/// An observer that passes everything on, and exchanges a heartbeat between iterations.
pub(super) struct Heartbeat<'a> {
    observer: &'a mut dyn Observer,
    sink: Sink,
    draft: Journal<Roster>,
    ranks: Ranks,
    /// The worst of this rank's results so far.
    pub status: Status,
    last: Instant,
    /// A node's own check goes on after another rank is lost.
    failure: Option<Error>,
}

impl<'a> Heartbeat<'a> {
    pub(super) fn new(
        observer: &'a mut dyn Observer,
        sink: Sink,
        draft: Journal<Roster>,
        ranks: &Ranks,
    ) -> Self {
        let ranks = ranks.with_timeout(2 * ranks.timeout() + EXTRA_TIME);
        let (status, last) = (Status::Skipped, Instant::now());
        Self { observer, sink, draft, ranks, status, last, failure: None }
    }

    /// Returns once no rank is measuring.
    pub(super) fn wait_for_all(&mut self) -> Result<()> {
        while self.exchange(false)? {}
        Ok(())
    }

    /// Tells whether any rank is still measuring. Rank 0's draft gets the status of each.
    fn exchange(&mut self, is_measuring: bool) -> Result<bool> {
        let all = self.ranks.gather_present(&(is_measuring, self.status))?;
        let (mut news, lost) = (Vec::new(), self.ranks.lost());
        self.draft.edit(|draft| {
            for &(rank, (_, status)) in &all {
                let known = &mut draft.ranks[rank as usize].status;
                news.extend((std::mem::replace(known, status) != status).then_some(status));
            }
            news.extend(
                (std::mem::replace(&mut draft.lost, lost) != draft.lost).then_some(Status::Error),
            );
        });
        news.into_iter().for_each(|status| self.sink.record(status));
        self.sink.save_draft();
        let goes_on = self.ranks.broadcast(&all.iter().any(|&(_, (is_measuring, _))| is_measuring));
        self.last = Instant::now();
        goes_on
    }
}

impl Observer for Heartbeat<'_> {
    fn progress(&mut self, doing: &str, done: f64) {
        self.observer.progress(doing, done);
        if self.failure.is_none() && self.last.elapsed() >= INTERVAL {
            self.failure = self.exchange(true).err();
        }
    }

    fn test_finished(&mut self, test: &Test) {
        self.observer.test_finished(test);
        self.status = self.status.worse(test.status);
    }

    fn is_cancelled(&self) -> bool {
        self.observer.is_cancelled() || self.failure == Some(Error::Interrupted)
    }
}
