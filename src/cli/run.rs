//! `busmark run`.

use std::path::PathBuf;

use super::options::{CommonOptions, TuningOptions};
use crate::commands::run::Run;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::input;
use crate::os::host_name;
use crate::plan::language::{MAX_FILE_BYTES, Script};
use crate::plan::{NicOptions, StorageOptions};
use crate::report::{Command, Report, Status};
use crate::session::{DEFAULT_BYTES, Request, Size};
use crate::units::SizeRange;

/// Measure and verify transfers of your own choosing
///
/// A transfer is SOURCES->EXECUTOR[:WORKERS]->DESTINATIONS. Memory is C (pinned host), H
/// (pageable), P (pinned, nearest a GPU), G (device), M (managed), S (storage) or N (none).
/// Executors are C (CPU threads), G (kernel), D (copy engine), T (bulk copy), B (batched copy), F
/// (file I/O), I (NIC) and N (nearest NIC). With several ranks, R1 before a letter names a rank; a
/// transfer that names none runs on every rank.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark run 'C0->D0->G0' 'G0->G0->C0' --size 1G
  busmark run 'C0->C0:2->C0' --size 1K..1G -o sweep.csv
  busmark run 'S0->F0:8->G0' --storage /scratch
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
    #[command(flatten)]
    storage: StorageOptions,
}

impl Arguments {
    fn script(&self) -> Result<Script> {
        let Some(path) = &self.file else { return Script::from_arguments(&self.transfers) };
        let ranks = &self.common.ranks;
        let has_other_ranks = ranks.ranks.is_some() || ranks.launcher().is_some();
        if path == "-" && has_other_ranks && !ranks.is_started_by_hand() {
            return Err(Error::input(
                "-f - reaches only rank 0: name a file that all ranks can read",
            ));
        }
        self.common.output.protect(path, &host_name())?;
        Script::from_text(&input::file_name(path), &input::read(path, MAX_FILE_BYTES)?)
    }

    pub(super) fn execute(self) -> Result<Status> {
        let size = Size::given_or(self.size, DEFAULT_BYTES);
        let request = self.common.measure.request(Settings::default(), size);
        let request = Request { nics: self.nics.clone(), storage: self.storage.clone(), ..request };
        let script = self.script().and_then(|script| match self.size {
            Some(_) if !script.uses_default_size() => Err(Error::input(
                "--size would have no effect: every transfer has a size of its own",
            )),
            _ => Ok(script),
        });
        match &script {
            Ok(script) => {
                self.common.execute(&request, &Run { script, tuning: self.tuning.tuning() })
            }
            Err(error) => self.common.refuse(Report::blank(Command::Run), &request, error.clone()),
        }
    }
}
