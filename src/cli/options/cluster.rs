//! How a command that measures transfers runs on several ranks.

use super::destinations::{Destinations, Drafts};
use super::{CommonOptions, GpuOptions, MeasureOptions};
use crate::cli::output::OutputOptions;
use crate::cli::progress::Progress;
use crate::engine::Settings;
use crate::error::Result;
use crate::plan::NicOptions;
use crate::ranks::RankOptions;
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
    pub nics: &'a NicOptions,
    pub measure: &'a MeasureOptions,
    pub ranks: &'a RankOptions,
    pub output: &'a OutputOptions,
}

impl CommonOptions {
    pub(in crate::cli) fn on_ranks<'a>(
        &'a self,
        command: &'a str,
        subject: &'a str,
        settings: Settings,
        size: Size,
        nics: &'a NicOptions,
        planner: ClusterPlanner<'a>,
    ) -> ClusterRun<'a> {
        let Self { gpus, measure, ranks, output } = self;
        ClusterRun { command, subject, settings, size, planner, gpus, nics, measure, ranks, output }
    }
}

/// Whether a launcher started this process, or the flags ask for more ranks.
pub(in crate::cli) fn has_company(ranks: &RankOptions) -> Result<bool> {
    Ok(ranks.expected(1)? != Some(1) || ranks.launcher().is_some())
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
        session.run(&mut Progress::of_rank(&session.ranks).listener())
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
            let destinations =
                ranks.agree(Destinations::open(self.output, &system.host, &ranks))?;
            let drafts = Drafts::new(self.output, &system.host).of_all_ranks();
            let mut session = ClusterSession::plan(self.intent(), system, &ranks)?;
            if ranks.mpi().is_some() && ranks.rank() == 0 {
                session.save_draft = Some(Box::new(move |report| drafts.save(report)));
            }
            raised.mention(&mut session.report);
            destinations.deliver(run(&session)?, &ranks)
        };
        let outcome = work();
        ranks.leave(outcome)
    }
}
