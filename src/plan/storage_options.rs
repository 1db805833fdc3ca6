//! The folders, files and devices that a run may use.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::flag::{OVERWRITE, STORAGE};
use crate::system::{Storage, StorageKind, System};
use crate::units::parse_size;

const MAX_ENTRIES: usize = 256;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Storage")]
pub(crate) struct StorageOptions {
    /// A folder, file or block device that S0, S1 and so on stand for; repeat it for each. In a
    /// folder, busmark uses a file of its own that has no name
    #[arg(long = "storage", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Destroy the data of the files and block devices among them
    #[arg(long = "overwrite-storage", requires = "paths")]
    pub may_overwrite: bool,
    /// The most to write to each, in all [default: 100G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "paths")]
    pub write_limit: Option<u64>,
}

impl StorageOptions {
    /// Gives the snapshot its storage entries.
    pub(crate) fn add_to(&self, system: &mut System) -> Result<()> {
        if self.paths.len() > MAX_ENTRIES {
            return Err(Error::input(format!(
                "{STORAGE} is over the limit of {MAX_ENTRIES} paths"
            )));
        }
        let limit = self.write_limit.unwrap_or(Storage::DEFAULT_WRITE_LIMIT_BYTES);
        self.paths
            .iter()
            .try_for_each(|path| system.add_storage(path, self.may_overwrite, limit))?;
        if self.may_overwrite
            && system.storage.iter().all(|entry| entry.kind == StorageKind::Folder)
        {
            return Err(Error::input(format!(
                "{OVERWRITE} would have no effect: every path is a folder"
            )));
        }
        Ok(())
    }

    pub(crate) fn check_take_effect(&self, is_used: bool) -> Result<()> {
        if is_used || self.paths.is_empty() {
            return Ok(());
        }
        Err(Error::input(format!(
            "{STORAGE} would have no effect: no transfer uses S0 or another entry"
        )))
    }
}
