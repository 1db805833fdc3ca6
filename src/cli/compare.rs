//! `busmark compare`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::commands::compare::{
    DEFAULT_TOLERANCE_PERCENT, compare, history_files, is_fleet, read, report_files,
};
use crate::error::Result;
use crate::judge::compare::{Against, Digest, Names};
use crate::os::host_name;
use crate::report::{Report, Status};
use crate::session::{OutputOptions, command_line};

/// Find the odd node among saved reports, or what changed since a baseline or over time
///
/// A change counts if it is larger than both the noise of the samples and the tolerance. Only
/// reports from like hardware are compared. It exits with 1 on a regression or an outlier.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark compare --baseline old.json new.json
  busmark compare fleet/
  busmark compare --baseline june/ july/ -o changes.html
  busmark compare --history nightly/ -o trends.html")]
pub(super) struct Arguments {
    /// Reports saved as JSON, or folders of them
    #[arg(value_name = "FILE", required_unless_present = "history")]
    files: Vec<PathBuf>,

    /// Hold each report against this earlier one; in a folder, against the one from its own host
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,

    /// Read each host's reports in this folder, and in those below it, as a series in time, and find
    /// steps and drifts
    #[arg(long, value_name = "DIR", conflicts_with = "baseline")]
    history: Option<PathBuf>,

    /// Let changes of speed up to this size pass, however quiet the samples are
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    #[arg(default_value_t = DEFAULT_TOLERANCE_PERCENT)]
    tolerance: f64,

    #[command(flatten)]
    output: OutputOptions,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    percent.ok_or("it must be a percentage from 0 to below 100, such as 2.5".into())
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let (started, host) = (Instant::now(), host_name());
        self.output.check(&host)?;
        let names = Names::default();
        let protect = |file: &Path| self.output.protect(file, &host);
        let report = if let Some(folder) = &self.history {
            let paths = [std::slice::from_ref(folder), &self.files].concat();
            let digester = |file, report: &Report| Digest::for_history(file, report, &names);
            let digests = read(&history_files(&paths)?, &paths, &digester, &protect)?;
            compare(&digests, Against::History, self.tolerance)?
        } else {
            let digester = |file, report: &Report| Digest::of(file, report, &names);
            let read = |paths: &[PathBuf]| read(&report_files(paths)?, paths, &digester, &protect);
            let baselines = self.baseline.clone().map(|path| read(&[path])).transpose()?;
            let digests = read(&self.files)?;
            let is_whole_fleet = is_fleet(&digests) || self.files.iter().any(|path| path.is_dir());
            let against = baselines
                .as_ref()
                .map_or(Against::EachOther, |old| Against::Baselines(old, is_whole_fleet));
            compare(&digests, against, self.tolerance)?
        };
        let elapsed_seconds = started.elapsed().as_secs_f64();
        self.output.deliver(&Report { arguments: command_line(), elapsed_seconds, ..report })
    }
}
