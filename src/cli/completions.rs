//! `busmark completions`.

#[derive(clap::Args)]
pub(super) struct Arguments {}

impl Arguments {
    pub(super) fn execute(self) -> crate::error::Result<crate::report::Status> {
        Ok(crate::report::Status::Skipped)
    }
}
