//! Which rank writes the report where, and how it survives a launcher that kills.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::cli::output::{OutputOptions, Outputs};
use crate::error::{Error, Result};
use crate::ranks::Ranks;
use crate::report::{Report, Status};
use crate::runner::pipe::Journal;

const DRAFT_INTERVAL: Duration = Duration::from_secs(1);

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
    last_draft: Option<Instant>,
}

/// A rank without a terminal of its own writes only its host's files, if it is the first there.
pub(super) fn open_outputs(options: &OutputOptions, host: &str, ranks: &Ranks) -> Result<Outputs> {
    if ranks.has_own_terminal() {
        return options.open(host);
    }
    let is_first = ranks.place_on_host() == 0;
    open_files(options, host, |path| is_first && path.to_string_lossy().contains("{host}"))
}

fn open_files(
    options: &OutputOptions,
    host: &str,
    keep: impl Fn(&PathBuf) -> bool,
) -> Result<Outputs> {
    let mut options = options.clone();
    options.outputs.retain(keep);
    let mut outputs = options.open(host)?;
    outputs.standard_output = None;
    Ok(outputs)
}

impl Delivery {
    pub(super) fn new(
        options: &OutputOptions,
        host: &str,
        outputs: Outputs,
        journal: Journal,
    ) -> Self {
        let state = Mutex::new(State { outputs: Some(outputs), delivered: None, last_draft: None });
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

    /// Keeps the files fresh, since some launchers kill the survivors of a dead rank outright.
    pub(super) fn save_draft(&self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = state.last_draft.is_none_or(|last| last.elapsed() >= DRAFT_INTERVAL);
        if !is_due || state.delivered.is_some() || self.options.outputs.is_empty() {
            return;
        }
        // A pipe or a device cannot take back a draft.
        let is_replaceable = |path: &PathBuf| !path.exists() || path.is_file();
        if let Ok(files) = open_files(&self.options, &self.host, is_replaceable) {
            let why =
                "the run was killed at or after this size, as a launcher does when a rank dies";
            files.deliver(self.report(Some(&Error::failed(why))));
        }
        state.last_draft = Some(Instant::now());
    }
}
