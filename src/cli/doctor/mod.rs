//! `busmark doctor`.

mod manual;
mod script;

use itertools::Itertools;

use super::options::SurveyOptions;
use crate::commands::survey;
use crate::console::print;
use crate::error::{Error, Result};
use crate::judge::doctor::RULES;
use crate::report::{Detail, Status};
use crate::session::{OutputOptions, command_line};
use crate::text::quoted;

const HOST_FLAGS: [&str; 4] = ["sysroot", "capture", "devices", "script"];
const REPORT_FLAGS: [&str; 3] = ["all", "format", "outputs"];

/// Judge the host's links, health and settings, and say how to fix them
///
/// It runs no load and changes nothing. It exits with 1 only if something is broken; a setting is
/// at worst a warning.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo busmark doctor                root can read the PCIe registers too
  busmark doctor --explain iommu
  busmark doctor --script > fix.sh   read it, then: sudo sh fix.sh apply")]
pub(super) struct Arguments {
    /// List every rule with its evidence, those that pass or do not apply too
    #[arg(long)]
    all: bool,

    /// Print a shell script that applies the fixes, and with the argument undo, undoes them
    #[arg(long, conflicts_with_all = REPORT_FLAGS)]
    script: bool,

    /// Say what a rule wants, why, and how to fix it; "all" gives the manual of every rule
    #[arg(long, value_name = "RULE")]
    #[arg(conflicts_with_all = HOST_FLAGS, conflicts_with_all = REPORT_FLAGS)]
    explain: Option<String>,

    /// Print the checklist of BIOS settings that Linux cannot read
    #[arg(long, conflicts_with = "explain")]
    #[arg(conflicts_with_all = HOST_FLAGS, conflicts_with_all = REPORT_FLAGS)]
    bios: bool,

    #[command(flatten)]
    survey: SurveyOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let page = self.explain.as_deref().map(explain).transpose()?;
        if let Some(page) = page.or(self.bios.then(manual::bios_checklist)) {
            return print(&page).map(|()| Status::Pass);
        }
        let (mut report, diagnoses) = survey::doctor(&self.survey.source())?;
        if self.script {
            return print(&script::of_fixes(&report.host, &diagnoses)).map(|()| report.status);
        }
        report.set_detail(Detail::All, self.all);
        report.arguments = command_line();
        self.output.deliver(&report)
    }
}

fn explain(name: &str) -> Result<String> {
    if name == "all" {
        return Ok(manual::in_markdown());
    }
    let rule = RULES.iter().find(|rule| rule.name.eq_ignore_ascii_case(name));
    rule.map(manual::of_rule).ok_or_else(|| {
        let names = RULES.iter().map(|rule| rule.name).join(", ");
        Error::input(format!("there is no rule {}; the rules are {names}", quoted(name)))
    })
}
