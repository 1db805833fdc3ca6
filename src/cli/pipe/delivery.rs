//! Which rank writes the report where, and how it survives a launcher that kills.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::cli::options::Drafts;
use crate::cli::output::{OutputOptions, Outputs};
use crate::error::Error;
use crate::report::{Report, Status};
use crate::runner::pipe::Journal;

/// The measuring thread and the watchdog share this, and only the first to come delivers.
pub(super) struct Delivery {
    options: OutputOptions,
    host: String,
    journal: Journal,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    outputs: Option<Outputs>,
    delivered: Option<Status>,
    drafts: Drafts,
}

impl Delivery {
    pub(super) fn new(
        options: &OutputOptions,
        host: &str,
        outputs: Outputs,
        journal: Journal,
    ) -> Self {
        let drafts = Drafts::new(options, host);
        let state = Mutex::new(State { outputs: Some(outputs), delivered: None, drafts });
        Self {
            options: options.clone(),
            host: host.into(),
            journal,
            started: Instant::now(),
            state,
        }
    }

    fn report(&self, ending: Option<&Error>) -> Report {
        let elapsed_seconds = self.started.elapsed().as_secs_f64();
        Report { elapsed_seconds, ..self.journal.report(ending) }
    }

    /// `for_root` has this rank write what rank 0 no longer can.
    pub(super) fn deliver(&self, ending: Option<&Error>, for_root: bool) -> Status {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(own) = state.outputs.take() {
            let of_root = for_root.then(|| self.options.open(&self.host).ok()).flatten();
            state.delivered = Some(of_root.unwrap_or(own).deliver(self.report(ending)));
        }
        state.delivered.unwrap_or(Status::Error)
    }

    pub(super) fn save_draft(&self) {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let why = "the run was killed at or after this size, as a launcher does when a rank dies";
        if state.delivered.is_none() {
            state.drafts.save(&|| self.report(Some(&Error::failed(why))));
        }
    }
}
