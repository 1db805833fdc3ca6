//! `TB_STORAGE_PATHS`, and the guards that keep their data.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::variables::Variables;
use crate::error::{Error, Result};
use crate::plan::{MemoryKind, Test};
use crate::system::{Storage, System};
use crate::text::printable;
use crate::units::parse_size;

const PATHS: &str = "TB_STORAGE_PATHS";

pub(super) fn add_to(system: &mut System, variables: &Variables) -> Result<()> {
    let Some(list) = variables.text(PATHS) else { return Ok(()) };
    let [files, devices] = ["TB_STORAGE_ALLOW_OVERWRITE", "TB_STORAGE_ALLOW_BLOCK_WRITE"]
        .map(|name| variables.text(name) == Some("1"));
    let limit = variables
        .text("BUSMARK_WRITE_LIMIT")
        .map_or(Ok(Storage::DEFAULT_WRITE_LIMIT_BYTES), parse_size);
    let limit = limit.map_err(|why| variables.refusal("BUSMARK_WRITE_LIMIT", why))?;
    for given in list.trim_end_matches(',').split(',').map(str::trim) {
        variables.require(!given.is_empty(), PATHS, "an empty entry would shift those after it")?;
        let path = Path::new(given);
        let (path, may_overwrite) = match fs::metadata(path) {
            Ok(found) if found.file_type().is_block_device() => (path, devices),
            Ok(found) => (path, files || found.len() == 0),
            Err(error) if error.kind() == ErrorKind::NotFound => (folder_of(path)?, false),
            Err(_) => (path, false),
        };
        system.add_storage(path, may_overwrite, limit).map_err(|error| error.within(PATHS))?;
        system.storage.last_mut().into_iter().for_each(|entry| entry.path = printable(given));
    }
    Ok(())
}

/// A file that is missing is never made: a file without a name takes its place.
fn folder_of(missing: &Path) -> Result<&Path> {
    let whole = std::path::absolute(missing).unwrap_or_default();
    let why = if missing.is_symlink() {
        "the link leads nowhere"
    } else if whole.starts_with("/dev") && !whole.starts_with("/dev/shm") {
        "there is no such device"
    } else {
        return Ok(missing.parent().filter(|folder| *folder != "").unwrap_or(Path::new(".")));
    };
    Err(Error::input(format!(
        "{PATHS}: cannot use {}: {why}",
        printable(&missing.to_string_lossy())
    )))
}

/// Whether a test reads a file that may not be written, so that nobody knows what should arrive.
pub(super) fn reads_unknown_data(test: &Test, systems: &[System]) -> bool {
    let sources = test.transfers.iter().flat_map(|transfer| &transfer.route.sources);
    let files = sources.filter(|at| at.kind == MemoryKind::Storage);
    files
        .filter_map(|at| systems.get(at.rank as usize)?.storage.get(at.index as usize))
        .any(|entry| !entry.writable)
}
