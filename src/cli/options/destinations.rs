//! Which rank writes which outputs.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::cli::output::{OutputOptions, Outputs};
use crate::error::Result;
use crate::ranks::Ranks;
use crate::report::{Report, Status};
use crate::runner::cluster::Reports;

const DRAFT_INTERVAL: Duration = Duration::from_secs(1);

fn is_by_host(path: &Path) -> bool {
    path.to_string_lossy().contains("{host}")
}

/// Opens the files that `keep` holds for, and standard output if `is_shown`.
fn open_some(
    options: &OutputOptions,
    host: &str,
    is_shown: bool,
    keep: impl Fn(&Path) -> bool,
) -> Result<Outputs> {
    let mut options = options.clone();
    options.outputs.retain(|path| keep(path));
    let mut outputs = options.open(host)?;
    outputs.standard_output = outputs.standard_output.filter(|_| is_shown);
    Ok(outputs)
}

/// For a command in which each rank has one report. A rank without a terminal of its own writes
/// only its host's files, if it is the first there.
pub(in crate::cli) fn open_outputs(
    options: &OutputOptions,
    host: &str,
    ranks: &Ranks,
) -> Result<Outputs> {
    let (is_watched, is_first) = (ranks.has_own_terminal(), ranks.place_on_host() == 0);
    open_some(options, host, is_watched, |path| is_watched || is_first && is_by_host(path))
}

/// Keeps the files fresh, since some launchers kill the survivors of a dead rank outright.
pub(in crate::cli) struct Drafts {
    options: OutputOptions,
    host: String,
    due: Cell<Instant>,
}

impl Drafts {
    pub(in crate::cli) fn new(options: &OutputOptions, host: &str) -> Self {
        Self { options: options.clone(), host: host.into(), due: Instant::now().into() }
    }

    /// For the report of all ranks, which no `{host}` file gets.
    pub(super) fn of_all_ranks(mut self) -> Self {
        self.options.outputs.retain(|path| !is_by_host(path));
        self
    }

    pub(in crate::cli) fn save(&self, report: &dyn Fn() -> Report) {
        let start = Instant::now();
        if start < self.due.get() || self.options.outputs.is_empty() {
            return;
        }
        // A pipe or a device cannot take back a draft.
        let is_replaceable = |path: &Path| !path.exists() || path.is_file();
        if let Ok(files) = open_some(&self.options, &self.host, false, is_replaceable) {
            files.deliver(report());
        }
        // However long the report grows, drafts take no more than a tenth of the run.
        self.due.set(Instant::now() + DRAFT_INTERVAL.max(9 * start.elapsed()));
    }
}

/// Where a rank's own report goes, and where that of all ranks.
pub(super) struct Destinations {
    own: Outputs,
    whole: Option<Outputs>,
}

impl Destinations {
    /// A `{host}` file gets the report of that host's first rank, and all else that of all ranks.
    pub(super) fn open(options: &OutputOptions, host: &str, ranks: &Ranks) -> Result<Self> {
        let is_watched = ranks.rank() != 0 && ranks.has_own_terminal();
        let is_own =
            |path: &Path| if is_by_host(path) { ranks.place_on_host() == 0 } else { is_watched };
        let whole = || open_some(options, host, true, |path| !is_by_host(path));
        Ok(Self {
            own: open_some(options, host, is_watched, is_own)?,
            whole: (ranks.rank() == 0).then(whole).transpose()?,
        })
    }

    pub(super) fn deliver(self, reports: Reports, ranks: &Ranks) -> Result<Status> {
        let mut status = self.own.deliver(reports.own);
        if let Some((outputs, report)) = self.whole.zip(reports.whole) {
            status = status.worse(outputs.deliver(report));
        }
        let speaks = ranks.has_own_terminal() || ranks.stands_in_for_root();
        reports.ending.iter().filter(|_| speaks).for_each(crate::cli::complain);
        Ok(status)
    }
}
