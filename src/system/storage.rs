//! The folders, files and devices that transfers call `S0`, `S1` and so on.

use std::fs;
use std::io::{self, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::System;
use crate::error::{Error, Result};
use crate::os::direct_io;
use crate::text::printable;

/// A folder, a file or a block device that the user named.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Storage {
    /// As it was given.
    pub path: String,
    pub kind: StorageKind,
    /// Such as `xfs`.
    pub file_system: Option<String>,
    /// The model and the size of the drive beneath it, if it lies on one.
    pub drive: Option<String>,
    /// The index in `numa_nodes` of the node nearest that drive.
    pub numa_node: Option<u32>,
    /// The room for a run's data.
    pub available_bytes: u64,
    /// Whether busmark may write to it.
    pub writable: bool,
    /// The most that a run writes to it.
    pub write_limit_bytes: u64,
    #[serde(skip)]
    pub location: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StorageKind {
    /// Each buffer is a file of busmark's own, which has no name.
    #[default]
    Folder,
    File,
    BlockDevice,
}

impl Storage {
    pub(crate) const DEFAULT_WRITE_LIMIT_BYTES: u64 = 100 << 30;

    /// Opens it, or for a folder a new file in it.
    pub(crate) fn open(&self) -> io::Result<fs::File> {
        let is_device = self.kind == StorageKind::BlockDevice;
        match self.kind {
            StorageKind::Folder => direct_io::create_in(&self.location),
            _ => direct_io::open_existing(&self.location, self.writable, is_device),
        }
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self.file_system.as_deref(), Some("tmpfs" | "ramfs" | "devtmpfs"))
    }

    fn read(path: &Path, may_overwrite: bool, system: &System) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        let (kind, device) = match metadata.file_type() {
            kind if kind.is_dir() => (StorageKind::Folder, metadata.dev()),
            kind if kind.is_file() => (StorageKind::File, metadata.dev()),
            kind if kind.is_block_device() => (StorageKind::BlockDevice, metadata.rdev()),
            _ => return Err(io::Error::other("it is no folder, file or block device")),
        };
        let number = format!("{}:{}", libc::major(device), libc::minor(device));
        let (drive, node) = drive_of(&number).unzip();
        let node = system.numa_nodes.iter().position(|one| Some(one.id) == node.flatten());
        let entry = Self {
            path: printable(&path.to_string_lossy()),
            location: path.into(),
            kind,
            file_system: file_system_on(&number).filter(|_| kind != StorageKind::BlockDevice),
            drive,
            numa_node: node.map(|index| index as u32),
            writable: kind == StorageKind::Folder || may_overwrite,
            ..Self::default()
        };
        let mut file = entry.open()?;
        let space = rustix::fs::fstatvfs(&file)?;
        let can_grow = entry.writable && kind != StorageKind::BlockDevice;
        let free_bytes = if can_grow { space.f_bavail.saturating_mul(space.f_frsize) } else { 0 };
        let available_bytes = file.seek(io::SeekFrom::End(0))?.saturating_add(free_bytes);
        Ok(Self { available_bytes, ..entry })
    }
}

fn file_system_on(device: &str) -> Option<String> {
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    Some(line.split_once(" - ")?.1.split(' ').next()?.into())
}

/// The drive's description, and the kernel's number for its NUMA node.
fn drive_of(device: &str) -> Option<(String, Option<u32>)> {
    let folder = fs::canonicalize(format!("/sys/dev/block/{device}")).ok()?;
    let read =
        |folder: &Path, file| Some(fs::read_to_string(folder.join(file)).ok()?.trim().to_owned());
    // A partition lies within its drive.
    let drive = folder.ancestors().take(2).find(|folder| folder.join("device/model").exists())?;
    let gigabytes = read(drive, "size")?.parse::<u64>().ok()? * 512 / 1_000_000_000;
    let node = drive.ancestors().find_map(|folder| read(folder, "numa_node")?.parse().ok());
    Some((format!("{}, {gigabytes} GB", printable(&read(drive, "device/model")?)), node))
}

impl System {
    /// Makes a path the next storage entry, once it is known to take direct I/O.
    pub(crate) fn add_storage(
        &mut self,
        path: &Path,
        may_overwrite: bool,
        write_limit_bytes: u64,
    ) -> Result<()> {
        let refusal = |why: &dyn std::fmt::Display| {
            Error::unavailable(format!("cannot use {}: {why}", printable(&path.to_string_lossy())))
        };
        let identity = |path: &Path| {
            let found = fs::metadata(path).ok().filter(|found| !found.is_dir())?;
            Some(if found.is_file() { (found.dev(), found.ino()) } else { (found.rdev(), 0) })
        };
        let own = identity(path);
        if own.is_some() && self.storage.iter().any(|entry| identity(&entry.location) == own) {
            return Err(refusal(&"an earlier entry names the same file"));
        }
        let entry =
            Storage::read(path, may_overwrite, self).map_err(|error| match error.kind() {
                io::ErrorKind::ReadOnlyFilesystem => refusal(&"it is mounted read-only"),
                io::ErrorKind::StorageFull => refusal(&"the disk is full"),
                _ => refusal(&error),
            })?;
        self.storage.push(Storage { write_limit_bytes, ..entry });
        Ok(())
    }
}
