//! `busmark run`.

use std::path::PathBuf;

use super::options::{GpuOptions, MeasureOptions, TuningOptions};
use super::output::OutputOptions;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::plan::language::{MAX_FILE_BYTES, Script};
use crate::report::Status;
use crate::runner::{Session, Size, script};
use crate::units::SizeRange;

/// Measure and verify transfers of your own choosing
///
/// A transfer is SOURCES->EXECUTOR[:WORKERS]->DESTINATIONS. Memory is C (pinned host), H
/// (pageable), P (pinned, nearest a GPU), G (device), M (managed) or N (none). Executors are C
/// (CPU threads), G (kernel), D (copy engine) and T (bulk copy).
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark run 'C0->D0->G0' 'G0->G0->C0' --size 1G
  busmark run 'C0->C0:2->C0' --size 1K..1G -o sweep.csv
  busmark run -f examples/one-gpu.cfg")]
pub(super) struct Arguments {
    /// Transfers to run at once, as one test. Quote them: the shell takes > for itself
    #[arg(value_name = "TRANSFER", required_unless_present = "file")]
    transfers: Vec<String>,

    /// Run each line of this file as a test; - is standard input
    #[arg(short, long, conflicts_with = "transfers")]
    file: Option<PathBuf>,

    /// Bytes for each transfer, or a range such as 1K..1G to double through [default: 256M]
    #[arg(long)]
    size: Option<SizeRange>,

    #[command(flatten)]
    gpus: GpuOptions,
    #[command(flatten)]
    measure: MeasureOptions,
    #[command(flatten)]
    tuning: TuningOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Arguments {
    fn script(&self) -> Result<Script> {
        let Some(path) = &self.file else { return Script::from_arguments(&self.transfers) };
        let name =
            if path.as_os_str() == "-" { "standard input".into() } else { path.to_string_lossy() };
        Script::from_text(&name, &crate::text::read(path, MAX_FILE_BYTES)?)
    }

    fn plan(&self) -> Result<Session> {
        let script = self.script()?;
        if self.size.is_some() && !script.uses_default_size() {
            return Err(Error::input(
                "--size would have no effect: every transfer has a size of its own",
            ));
        }
        let settings = self.measure.settings(Settings::default());
        let size = Size::given_or(self.size, script::DEFAULT_BYTES);
        self.gpus.session("run", settings, size, &script::planner(&script, self.tuning.tuning()))
    }

    pub(super) fn execute(self) -> Result<Status> {
        let session = self.plan()?;
        let outputs = self.output.open(&session.report.host)?;
        Ok(outputs.deliver(self.measure.run_or_list(&session)))
    }
}
