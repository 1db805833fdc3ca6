//! Memory that two processes share. It has no name in any file system, so that nothing is left
//! behind however they end.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use serde::{Deserialize, Serialize};

/// How another process of the same user finds a segment while its maker holds it open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SegmentHandle {
    process: u32,
    descriptor: i32,
    name: String,
}

pub(super) struct Segment {
    pub mapping: MmapRaw,
    _file: File,
}

impl Segment {
    /// All zeros.
    pub(super) fn create(length: usize, secret: &str) -> io::Result<(Self, SegmentHandle)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create(format!("busmark-{secret}"), flags)?);
        file.set_len(length as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let descriptor = file.as_raw_fd();
        let handle = SegmentHandle { process: std::process::id(), descriptor, name: secret.into() };
        Ok((Self::map(file, length)?, handle))
    }

    /// A handle comes from the wire, so it opens nothing but a sealed segment of this length.
    pub(super) fn open(length: usize, handle: &SegmentHandle) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", handle.process, handle.descriptor);
        let foreign = || io::Error::other("what the partner named is not its segment");
        if *fs::read_link(&path)?.as_os_str()
            != *format!("/memfd:busmark-{} (deleted)", handle.name)
        {
            return Err(foreign());
        }
        let file = File::options().read(true).write(true).open(path)?;
        let is_sealed = fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !is_sealed || file.metadata()?.len() != length as u64 {
            return Err(foreign());
        }
        Self::map(file, length)
    }

    fn map(file: File, length: usize) -> io::Result<Self> {
        Ok(Self { mapping: MmapOptions::new().len(length).populate().map_raw(&file)?, _file: file })
    }
}
