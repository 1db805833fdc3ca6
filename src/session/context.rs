//! Who hears of a command while it runs.

use super::{Journal, Reports, Session, Sink};
use crate::error::Error;
use crate::interrupt;
use crate::report::Test;

/// Follows a command while it runs, and can cancel it. `()` is an observer that does nothing.
///
/// Its methods are called on the thread that runs the command, and never within a timing.
pub trait Observer {
    /// Hears what is being measured, and what fraction of the command is done, from 0 to 1.
    fn progress(&mut self, _doing: &str, _done: f64) {}

    /// Hears each test's result as soon as it is known.
    fn test_finished(&mut self, _test: &Test) {}

    /// Is asked after every iteration. Once it is `true` the command ends early, and returns what
    /// it has with the status [`Interrupted`](crate::report::Status::Interrupted).
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Observer for () {}

/// Hears what is being done, and what fraction of the whole is done.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(&str, f64);

/// The observer of a command, and the sink that keeps its drafts.
pub(crate) struct Context<'a> {
    pub observer: &'a mut dyn Observer,
    pub sink: Sink,
}

impl<'a> Context<'a> {
    /// For the library, and for the tools that have their own output.
    pub(crate) fn without_outputs(observer: &'a mut dyn Observer) -> Self {
        Self { observer, sink: Sink::silent() }
    }

    /// `draft` makes the reports as they would be if an error ended the command now.
    pub(crate) fn keep_drafts<T: Send + 'static>(
        &self,
        session: &Session,
        journal: &Journal<T>,
        draft: fn(&T, &Error) -> Reports,
    ) {
        let journal = journal.clone();
        if !session.dry_run {
            self.sink.keep_drafts(move |why| journal.edit(|results| draft(results, why)));
        }
    }

    /// Call it between timings only, since it may write files.
    pub(crate) fn progress(&mut self, doing: &str, done: f64) {
        self.observer.progress(doing, done);
        if self.observer.is_cancelled() {
            interrupt::set_cancelled(true);
        }
        self.sink.save_draft();
    }

    pub(crate) fn test_finished(&mut self, test: &Test) {
        self.observer.test_finished(test);
        self.sink.record(test.status);
    }
}
