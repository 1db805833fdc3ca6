//! Flags that several commands share.

mod gpus;
mod measure;
mod queues;
mod survey;
mod tuning;

pub(super) use gpus::GpuOptions;
pub(super) use measure::MeasureOptions;
pub(super) use survey::SurveyOptions;
pub(super) use tuning::TuningOptions;

use crate::error::{Error, Result};
use crate::plan::{Location, MemoryKind};
use crate::ranks::RankOptions;
use crate::report::{Report, Status};
use crate::session::{OutputOptions, Request, Session, Workload, launch};

pub(super) fn parse_memory(text: &str) -> Result<Location, String> {
    let mut characters = text.trim().chars();
    let kind = characters.next().and_then(MemoryKind::from_letter);
    let location =
        kind.zip(characters.as_str().parse().ok()).map(|(kind, i)| Location::new(kind, i));
    let plain = location.filter(|at| matches!(at.kind, MemoryKind::Device | MemoryKind::Pinned));
    plain.ok_or("name a GPU's memory, such as G0, or a NUMA node's, such as C0".into())
}

// Those of a command that measures transfers. A doc comment here would become its description.
#[derive(clap::Args)]
pub(super) struct CommonOptions {
    #[command(flatten, next_help_heading = None)]
    pub gpus: GpuOptions,
    #[command(flatten)]
    pub measure: MeasureOptions,
    #[command(flatten)]
    pub ranks: RankOptions,
    #[command(flatten)]
    pub output: OutputOptions,
}

impl CommonOptions {
    /// Runs a workload on the ranks that the flags ask for, and delivers its reports.
    pub(super) fn execute(&self, request: &Request, workload: &dyn Workload) -> Result<Status> {
        // A mistake in these flags is left for `launch`, which prints it once for all ranks.
        let count = self.ranks.expected(1).unwrap_or(Some(1));
        let raised = self.gpus.raise_queues(count, request.size, workload);
        let sink = self.measure.sink(workload.blank_report(), &self.output);
        launch(
            (&self.ranks, 1),
            request.settings.timeout,
            &sink,
            || Ok(()),
            |(), ranks| {
                let with_storage =
                    |mut system| request.storage.add_to(&mut system).map(|()| system);
                let system =
                    ranks.agree(self.gpus.discover_with(&request.nics).and_then(with_storage))?;
                let mut session = Session::prepare(request, workload, system, ranks)?;
                raised.mention(&mut session.report);
                super::progress::deliver(&sink, ranks, |context| workload.run(session, context))
            },
        )
    }

    /// Fails with `error`, together with a launcher's other ranks.
    pub(super) fn refuse(&self, blank: Report, request: &Request, error: Error) -> Result<Status> {
        let sink = self.measure.sink(blank, &self.output);
        launch(
            (&self.ranks, 1),
            request.settings.timeout,
            &sink,
            || Err(error),
            |status, _| Ok(status),
        )
    }
}
