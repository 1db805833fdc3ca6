//! `busmark run`.

use std::path::PathBuf;

use super::options::{CommonOptions, TuningOptions, has_company};
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::plan::NicOptions;
use crate::plan::language::{MAX_FILE_BYTES, Script};
use crate::report::Status;
use crate::runner::{Size, script};
use crate::text;
use crate::units::SizeRange;

/// Measure and verify transfers of your own choosing
///
/// A transfer is SOURCES->EXECUTOR[:WORKERS]->DESTINATIONS. Memory is C (pinned host), H
/// (pageable), P (pinned, nearest a GPU), G (device), M (managed) or N (none). Executors are C
/// (CPU threads), G (kernel), D (copy engine), T (bulk copy), I (NIC) and N (nearest NIC). With
/// several ranks, R1 before a letter names a rank; a transfer that names none runs on every rank.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark run 'C0->D0->G0' 'G0->G0->C0' --size 1G
  busmark run 'C0->C0:2->C0' --size 1K..1G -o sweep.csv
  busmark run -f examples/one-gpu.cfg
  mpirun -np 2 busmark run 'R0G0->N->R1G0'")]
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
    common: CommonOptions,
    #[command(flatten)]
    tuning: TuningOptions,
    #[command(flatten)]
    nics: NicOptions,
}

impl Arguments {
    fn script(&self) -> Result<Script> {
        let Some(path) = &self.file else { return Script::from_arguments(&self.transfers) };
        Script::from_text(&text::file_name(path), &text::read(path, MAX_FILE_BYTES)?)
    }

    pub(super) fn execute(self) -> Result<Status> {
        let CommonOptions { gpus, measure, ranks, output } = &self.common;
        let company = has_company(ranks)?;
        let started_by_hand = ranks.listen.is_some() || ranks.connect.is_some();
        if company && !started_by_hand && self.file.as_ref().is_some_and(|path| path == "-") {
            return Err(Error::input(
                "-f - reaches only rank 0: name a file that all ranks can read",
            ));
        }
        let settings = measure.settings(Settings::default());
        let script = self.script().map_err(|error| ranks.refuse(error, settings.timeout))?;
        if self.size.is_some() && !script.uses_default_size() {
            return Err(Error::input(
                "--size would have no effect: every transfer has a size of its own",
            ));
        }
        let size = Size::given_or(self.size, script::DEFAULT_BYTES);
        let (command, tuning, nics) = ("run", self.tuning.tuning(), &self.nics);
        if company {
            let (subject, planner) =
                (&script.identity(), &script::cluster_planner(&script, tuning));
            return self.common.on_ranks(command, subject, settings, size, nics, planner).execute();
        }
        let session =
            gpus.session_with(nics, command, settings, size, &script::planner(&script, tuning))?;
        let outputs = output.open(&session.report.host)?;
        Ok(outputs.deliver(measure.run_or_list(&session)))
    }
}
