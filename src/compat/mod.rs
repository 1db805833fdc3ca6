//! Standing in for other tools.

mod transferbench;

use std::ffi::OsString;

/// Runs as another tool if the process's arguments ask for that: `busmark as TOOL`, or a link
/// under the tool's name.
pub(crate) fn intercept(_arguments: &[OsString]) -> Option<u8> {
    None
}

/// What `busmark --help` shows of the command.
#[derive(clap::Args)]
pub(crate) struct Arguments {}

impl Arguments {
    pub(crate) fn execute(self) -> crate::error::Result<crate::report::Status> {
        Ok(crate::report::Status::Skipped)
    }
}
