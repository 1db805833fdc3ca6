//! A file that receives tests as lines of the advanced form, to be run again.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use crate::error::{Error, Result};
use crate::plan::Transfer;

pub(super) struct Journal {
    file: File,
    path: String,
}

impl Journal {
    /// A path that the user did not choose may be another user's link, and is not followed.
    pub(super) fn create(path: &str, is_chosen: bool) -> Result<Self> {
        let flags = if is_chosen { 0 } else { libc::O_NOFOLLOW | libc::O_NONBLOCK };
        let file =
            File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path);
        let file = file.map_err(|error| Error::input(format!("cannot write {path}: {error}")))?;
        Ok(Self { file, path: path.into() })
    }

    pub(super) fn write(&self, text: &str) -> Result<()> {
        let written = (&self.file).write_all(text.as_bytes());
        written.map_err(|error| Error::failed(format!("cannot write {}: {error}", self.path)))
    }
}

/// With every rank named, or the line would run once for each rank.
pub(super) fn advanced_line(transfers: &[Transfer]) -> String {
    let entry = |Transfer { route, workers, bytes, pong, .. }: &Transfer| match pong {
        Some(pong) => format!(" ({route:#}) +{} ({:#})", pong.laps, pong.route),
        None => format!(" ({route:#} {} {bytes})", workers.unwrap_or(1)),
    };
    format!("-{}{}\n", transfers.len(), transfers.iter().map(entry).collect::<String>())
}
