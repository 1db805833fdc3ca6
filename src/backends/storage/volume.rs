//! A storage entry while it is in use: its room, and the count of what was written to it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::Region;
use crate::backends::Memory;
use crate::backends::cpu::Team;
use crate::error::{Error, Result};
use crate::flag::WRITE_LIMIT;
use crate::os::affinity;
use crate::plan::Tuning;
use crate::system::{Storage, StorageKind, System};
use crate::units::approximate_size;

pub(crate) struct Volumes(Vec<Arc<Volume>>);

pub(super) struct Volume {
    pub entry: Storage,
    /// Such as `S0 (/scratch)`.
    pub name: String,
    written: AtomicU64,
    /// The file or device that all regions lie in, unless it is a folder.
    existing: OnceLock<Result<Arc<File>>>,
    /// The start and the end of each region in that file.
    taken: Mutex<BTreeMap<u64, u64>>,
    /// The threads that fill and check its regions.
    team: OnceLock<Result<Team>>,
}

impl Volumes {
    pub(crate) fn new(system: &System) -> Self {
        let volume = |(index, entry): (usize, &Storage)| {
            let (written, existing, taken, team) = Default::default();
            let name = format!("S{index} ({})", entry.path);
            Arc::new(Volume { entry: entry.clone(), name, written, existing, taken, team })
        };
        Self(system.storage.iter().enumerate().map(volume).collect())
    }

    pub(crate) fn allocate(&self, entry: u32, bytes: u64) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Region::new(&self.0[entry as usize], bytes)?))
    }

    pub(crate) fn allowance(&self, entry: u32) -> u64 {
        let volume = &self.0[entry as usize];
        volume.entry.write_limit_bytes - volume.written_bytes()
    }
}

impl Volume {
    /// A file with `bytes` of room that no other region has, and where that room starts.
    pub(super) fn take(&self, bytes: u64) -> Result<(Arc<File>, u64)> {
        let open =
            || self.entry.open().map(Arc::new).map_err(|error| self.failure("opening", &error));
        if self.entry.kind == StorageKind::Folder {
            let file = open()?;
            return self.reserve(&file, 0, bytes).map(|()| (file, 0));
        }
        let file = self.existing.get_or_init(open).clone()?;
        let mut taken = self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let next_gap =
            |start, (&first, &end): (&u64, &u64)| if first < start + bytes { end } else { start };
        let start = taken.iter().fold(0, next_gap);
        self.reserve(&file, start, bytes)?;
        taken.insert(start, start + bytes);
        Ok((file, start))
    }

    pub(super) fn give_back(&self, start: u64) {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner).remove(&start);
    }

    fn reserve(&self, mut file: &File, start: u64, bytes: u64) -> Result<()> {
        let failure = |error: io::Error| self.failure("making room on", &error);
        if file.seek(io::SeekFrom::End(0)).map_err(failure)? >= start + bytes {
            return Ok(());
        } else if !self.entry.writable || self.entry.kind == StorageKind::BlockDevice {
            return Err(Error::failed(format!("{} is too small", self.name)));
        }
        match fallocate(file, FallocateFlags::empty(), start, bytes) {
            Err(Errno::OPNOTSUPP) => file.set_len(start + bytes).map_err(failure),
            other => other.map_err(|errno| failure(errno.into())),
        }
    }

    pub(super) fn team(&self) -> Result<&Team> {
        let start = || Team::within(Tuning::FILE_DEPTH as usize, &affinity::allowed_cpus());
        self.team.get_or_init(start).as_ref().map_err(Error::clone)
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Counts a write that is about to be made, or refuses it. Every write comes here first.
    pub(super) fn permit_write(&self, bytes: u64) -> Result<()> {
        let Storage { writable, write_limit_bytes, .. } = self.entry;
        if !writable {
            return Err(Error::failed(format!("{} may not be written", self.name)));
        }
        let add = |written: u64| written.checked_add(bytes).filter(|&all| all <= write_limit_bytes);
        self.written.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            let limit = approximate_size(write_limit_bytes);
            Error::failed(format!(
                "{} has reached the limit of {limit} written; to go on, raise {WRITE_LIMIT}",
                self.name
            ))
        })
    }

    pub(super) fn failure(&self, doing: &str, error: &io::Error) -> Error {
        let why = match error.kind() {
            ErrorKind::StorageFull => "the disk is full".into(),
            ErrorKind::QuotaExceeded => "the quota is used up".into(),
            ErrorKind::ReadOnlyFilesystem => "it is mounted read-only".into(),
            ErrorKind::InvalidInput => "it refuses direct I/O in blocks of 4 KiB".into(),
            ErrorKind::UnexpectedEof => "it is shorter than it was".into(),
            _ => error.to_string(),
        };
        Error::failed(format!("{doing} {}: {why}", self.name))
    }
}
