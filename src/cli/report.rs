//! `busmark report`.

use std::path::PathBuf;

use crate::commands::compare::report_files;
use crate::error::{Error, Result};
use crate::input::file_name;
use crate::interrupt;
use crate::judge::check::roster::SavedNodes;
use crate::os::host_name;
use crate::report::{Command, Report, Status};
use crate::session::{HostLists, OutputOptions, command_line};

/// Show a saved report again, in any format
///
/// It looks as it did when fresh, and the exit status is the one that its run had. The reports of
/// `check` on several nodes make one report of the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark report node17.json
  busmark report node17.json -o node17.html
  busmark report node17.json --format prometheus
  busmark report fleet/ -o fleet.html --bad-hosts bad.txt")]
pub(super) struct Arguments {
    /// A report saved as JSON, or - for standard input; or several nodes' reports, or a folder of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    lists: HostLists,
}

impl Arguments {
    pub(super) fn execute(mut self) -> Result<Status> {
        self.output.lists = self.lists.clone();
        let report = match &self.files[..] {
            [file] if !file.is_dir() => {
                let report = Report::open(file)?;
                self.output.started = Some(report.started.clone());
                self.output.protect(file, &report.host).map(|()| report)?
            }
            paths => self.of_nodes(paths)?,
        };
        if report.kind() != Some(Command::Check)
            && self.lists.bad_hosts.or(self.lists.good_hosts).is_some()
        {
            return Err(Error::input("only a report of `check` has good and bad hosts"));
        }
        self.output.deliver(&report)
    }

    fn of_nodes(&self, paths: &[PathBuf]) -> Result<Report> {
        let (mut nodes, host) = (SavedNodes::default(), host_name());
        for file in report_files(paths)? {
            interrupt::check()?;
            let report = Report::open(&file)?;
            // A folder may well hold what was made of it.
            let is_summary = report.kind() == Some(Command::Compare) || !report.nodes().is_empty();
            if !is_summary || paths.contains(&file) {
                self.output.protect(&file, &host)?;
                nodes.add(report).map_err(|error| error.within(file_name(&file)))?;
            }
        }
        let report = nodes
            .into_report()
            .ok_or_else(|| Error::input("there is no report of a single node here"))?;
        Ok(Report { arguments: command_line(), ..report })
    }
}
