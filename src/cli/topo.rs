//! `busmark topo`.

use std::path::PathBuf;

use super::output::OutputOptions;
use crate::error::Result;
use crate::report::{Note, Report, Status};
use crate::system::{Source, pcie};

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

/// Which host `topo` and `doctor` look at.
#[derive(clap::Args)]
pub(super) struct SurveyOptions {
    /// Read this folder, such as a capture, in place of /
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,

    /// Save the files that were read and the drivers' answers in this new folder, for --sysroot
    #[arg(long, value_name = "DIR", conflicts_with = "sysroot")]
    capture: Option<PathBuf>,

    /// Treat this PCI device, such as an NVMe drive or FPGA, like the GPUs and NICs. May be repeated
    #[arg(long = "device", value_name = "ADDRESS", value_parser = parse_address)]
    devices: Vec<String>,
}

fn parse_address(text: &str) -> Result<String, String> {
    let domain = if text.matches(':').count() == 1 { "0000:" } else { "" };
    let address = format!("{domain}{}", text.to_ascii_lowercase());
    pcie::is_address(&address)
        .then_some(address)
        .ok_or("it is no PCI address, such as 0000:3b:00.0".into())
}

impl SurveyOptions {
    /// A report that holds the surveyed snapshot.
    pub(super) fn report(self, command: &str) -> Result<Report> {
        let source =
            Source { sysroot: self.sysroot, capture: self.capture, chosen_devices: self.devices };
        let (system, remark) = source.survey()?;
        let mut report = Report::new(command, system);
        report.status = Status::Pass;
        report.notes.extend(remark.map(|text| Note::new("files-only", text)));
        if let Some(folder) = source.sysroot {
            report.options.insert("sysroot".into(), folder.to_string_lossy().into());
        }
        Ok(report)
    }
}

/// Writes a report whose making began at `start`.
pub(super) fn deliver(
    output: &OutputOptions,
    mut report: Report,
    start: std::time::Instant,
) -> Result<Status> {
    report.arguments = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    report.elapsed_seconds = start.elapsed().as_secs_f64();
    Ok(output.open(&report.host)?.deliver(report))
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let start = std::time::Instant::now();
        deliver(&self.output, self.survey.report("topo")?, start)
    }
}
