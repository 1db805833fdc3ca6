//! How a command that measures transfers runs on several ranks.

use std::path::PathBuf;

use super::{GpuOptions, MeasureOptions};
use crate::backends::verbs;
use crate::cli::output::{OutputOptions, Outputs};
use crate::cli::progress::Progress;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::runner::Size;
use crate::runner::cluster::{ClusterPlanner, ClusterSession, Intent, Reports};

/// A command's flags, and what it runs.
pub(in crate::cli) struct ClusterRun<'a> {
    /// As the report names it.
    pub command: &'a str,
    /// What the ranks compare beside their plans: a preset's name, or the transfers.
    pub subject: &'a str,
    pub settings: Settings,
    pub size: Size,
    pub planner: ClusterPlanner<'a>,
    pub gpus: &'a GpuOptions,
    pub nics: &'a verbs::Options,
    pub measure: &'a MeasureOptions,
    pub ranks: &'a RankOptions,
    pub output: &'a OutputOptions,
}

/// Whether a launcher started this process, or the flags ask for more ranks.
pub(in crate::cli) fn has_company(ranks: &RankOptions) -> Result<bool> {
    Ok(ranks.expected(1)? != Some(1) || ranks.launcher().is_some())
}

/// Where this rank's own report goes, and where that of all ranks.
struct Destinations {
    own: Outputs,
    whole: Option<Outputs>,
}

impl ClusterRun<'_> {
    pub(in crate::cli) fn intent(&self) -> Intent<'_> {
        Intent {
            command: self.command,
            subject: self.subject,
            settings: self.settings.clone(),
            has_given_seed: self.measure.seed.is_some(),
            dry_run: self.measure.dry_run,
            size: self.size,
            nics: self.nics,
            planner: self.planner,
        }
    }

    /// Runs the tests in turn, or lists them.
    pub(in crate::cli) fn run_or_list(&self, session: &ClusterSession) -> Reports {
        if self.measure.dry_run {
            return session.list();
        }
        let progress = session.ranks.has_own_terminal().then(Progress::new);
        session.run(&mut |doing, done| progress.iter().for_each(|bar| bar.show(doing, done)))
    }

    pub(in crate::cli) fn execute(&self) -> Result<Status> {
        self.execute_with(|session| Ok(self.run_or_list(session)))
    }

    /// Meets the other ranks, plans, has `run` measure, delivers the reports and leaves.
    pub(in crate::cli) fn execute_with(
        &self,
        run: impl FnOnce(&ClusterSession) -> Result<Reports>,
    ) -> Result<Status> {
        let expected = self.ranks.expected(1)?;
        let raised = self.gpus.raise_queues_among(expected, self.size, self.planner);
        let ranks = self.ranks.join(1, self.settings.timeout)?;
        let work = || {
            let system = ranks.agree(self.gpus.discover_with(self.nics))?;
            let destinations = ranks.agree(self.open_outputs(&system.host, &ranks))?;
            let mut session = ClusterSession::plan(self.intent(), system, &ranks)?;
            raised.mention(&mut session.report);
            destinations.deliver(run(&session)?, &ranks)
        };
        let outcome = work();
        ranks.leave(outcome)
    }

    /// A `{host}` file gets the report of that host's first rank, and all else that of all ranks.
    fn open_outputs(&self, host: &str, ranks: &Ranks) -> Result<Destinations> {
        let open = |shown: bool, keep: &dyn Fn(&PathBuf) -> bool| {
            let mut options = self.output.clone();
            options.outputs.retain(keep);
            let mut outputs = options.open(host)?;
            outputs.standard_output = outputs.standard_output.filter(|_| shown);
            Ok::<_, Error>(outputs)
        };
        let by_host = |path: &PathBuf| path.to_string_lossy().contains("{host}");
        let is_first = !(0..ranks.rank()).any(|rank| ranks.shares_host_with(rank));
        let is_watched = ranks.rank() != 0 && ranks.has_own_terminal();
        Ok(Destinations {
            own: open(is_watched, &|path| if by_host(path) { is_first } else { is_watched })?,
            whole: (ranks.rank() == 0).then(|| open(true, &|path| !by_host(path))).transpose()?,
        })
    }
}

impl Destinations {
    fn deliver(self, reports: Reports, ranks: &Ranks) -> Result<Status> {
        let mut status = self.own.deliver(reports.own);
        if let Some((outputs, report)) = self.whole.zip(reports.whole) {
            status = status.worse(outputs.deliver(report));
        }
        let speaks = ranks.has_own_terminal() || ranks.stands_in_for_root();
        reports.ending.iter().filter(|_| speaks).for_each(crate::cli::complain);
        Ok(status)
    }
}
