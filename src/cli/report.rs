//! `busmark report`.

use std::path::PathBuf;

use super::output::OutputOptions;
use crate::error::Result;
use crate::report::{Report, Status};

/// Show a saved report again, in any format
///
/// It looks as it did when fresh, and the exit status is the one that its run had.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark report node17.json
  busmark report node17.json -o node17.html
  busmark report node17.json --format prometheus")]
pub(super) struct Arguments {
    /// A report saved as JSON; - is standard input
    file: PathBuf,

    #[command(flatten)]
    output: OutputOptions,
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let mut report = Report::open(&self.file)?;
        // Without a command line it would be taken for fresh, and get this process's.
        if report.arguments.is_empty() {
            report.arguments.push("busmark".into());
        }
        Ok(self.output.open(&report.host)?.deliver(report))
    }
}
