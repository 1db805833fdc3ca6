//! `busmark topo`.

use super::options::SurveyOptions;
use super::output::OutputOptions;
use crate::error::Result;
use crate::report::Status;

/// Map the NUMA nodes, GPUs and NICs, and the links between them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark topo
  busmark topo --capture node17      save what was read, for a bug report
  busmark topo --sysroot node17      show that host anywhere")]
pub(super) struct Arguments {
    #[command(flatten)]
    survey: SurveyOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let report = self.survey.report("topo")?;
        Ok(self.output.open(&report.host)?.deliver(report))
    }
}
