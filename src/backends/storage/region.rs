//! A buffer that lies in a file or on a device.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::volume::Volume;
use crate::backends::Memory;
use crate::backends::cpu::{Mapping, Pages};
use crate::error::{Error, Result};
use crate::integrity::{self, Check, Image, Stores};
use crate::plan::Tuning;
use crate::watchdog::{self, Call};

const SECTOR: u64 = Tuning::SECTOR_BYTES;
const BLOCK: u64 = Tuning::FILE_BLOCK_BYTES;

static READ: Call = Call::of_driver("a read");
static WRITE: Call = Call::of_driver("a write");
static FLUSH: Call = Call::of_driver("a flush");

pub(crate) struct Region {
    pub(super) volume: Arc<Volume>,
    pub(super) file: Arc<File>,
    start: u64,
    /// The guard bands that it lacks, since it may not be written.
    missing_guard: u64,
    bytes: u64,
    /// Whether all of it has been written, so that it has no holes.
    pub(super) is_filled: AtomicBool,
    written: AtomicU64,
}

/// Bytes that direct I/O accepts.
struct Staging(Mapping);

impl Staging {
    fn new(bytes: u64) -> Result<Self> {
        Mapping::new(bytes, Pages::Huge).map(Self)
    }

    fn first(&mut self, bytes: u64) -> &mut [u8] {
        // SAFETY: our own mapping, which is borrowed for as long.
        &mut (unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.len()) })
            [..bytes as usize]
    }
}

impl Region {
    pub(super) fn new(volume: &Arc<Volume>, bytes: u64) -> Result<Self> {
        let missing_guard = if volume.entry.writable { 0 } else { SECTOR };
        let (file, start) = volume.take(bytes - 2 * missing_guard)?;
        let (is_filled, written) = Default::default();
        Ok(Self { volume: volume.clone(), file, start, missing_guard, bytes, is_filled, written })
    }

    /// Where in the file a range of the buffer starts.
    pub(super) fn offset_of(&self, position: u64, bytes: u64) -> u64 {
        let is_within =
            position >= self.missing_guard && position + bytes <= self.bytes - self.missing_guard;
        assert!(is_within, "outside the buffer");
        self.start + position - self.missing_guard
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.written.load(Relaxed)
    }

    pub(super) fn permit_write(&self, bytes: u64) -> Result<()> {
        self.volume.permit_write(bytes)?;
        self.written.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub(super) fn name_for_watchdog(&self) {
        watchdog::set_device(format_args!("{}", self.volume.name));
    }

    pub(super) fn read_block(&self, position: u64, block: &mut [u8]) -> Result<()> {
        let offset = self.offset_of(position, block.len() as u64);
        self.name_for_watchdog();
        watchdog::guard(&READ, || self.file.read_exact_at(block, offset))
            .map_err(|error| self.volume.failure("reading", &error))
    }

    pub(super) fn write_block(&self, position: u64, block: &[u8]) -> Result<()> {
        let offset = self.offset_of(position, block.len() as u64);
        self.permit_write(block.len() as u64)?;
        self.name_for_watchdog();
        watchdog::guard(&WRITE, || self.file.write_all_at(block, offset))
            .map_err(|error| self.volume.failure("writing", &error))
    }

    /// Direct I/O may leave data in the drive's own cache.
    pub(super) fn flush(&self) -> Result<()> {
        self.name_for_watchdog();
        watchdog::guard(&FLUSH, || self.file.sync_data())
            .map_err(|error| self.volume.failure("flushing", &error))
    }

    /// Has the volume's threads do `work` on each block of a range, and merges what they find.
    fn in_blocks(
        &self,
        range: Range<u64>,
        work: impl Fn(u64, &mut [u8]) -> Result<Check> + Sync,
    ) -> Result<Check> {
        let next = AtomicU64::new(range.start);
        let thread = || {
            let (mut staging, mut all) = (Staging::new(BLOCK)?, Check::default());
            loop {
                let position = next.fetch_add(BLOCK, Relaxed);
                if position >= range.end {
                    return Ok(all);
                }
                crate::interrupt::check()?;
                all = all.merge(work(position, staging.first(BLOCK.min(range.end - position)))?);
            }
        };
        let found: Vec<Result<Check>> = self.volume.team()?.each(thread);
        found.into_iter().try_fold(Check::default(), |all, one| Ok(all.merge(one?)))
    }
}

impl Memory for Region {
    fn host_address(&self) -> Option<*mut u8> {
        None
    }

    fn device_address(&self) -> Option<u64> {
        None
    }

    fn fill(&self, image: &Image) -> Result<()> {
        // A plan reads such a file only without checking it.
        if !self.volume.entry.writable {
            return Ok(());
        }
        self.in_blocks(image.memory_range(), |position, block| {
            integrity::fill(block, position - image.origin, image, Stores::Cached);
            self.write_block(position, block).map(|()| Check::default())
        })?;
        self.is_filled.fetch_or(image.memory_range() == (0..self.bytes), Relaxed);
        self.flush()
    }

    fn check(&self, image: &Image) -> Result<Check> {
        self.flush()?;
        self.in_blocks(image.memory_range(), |position, block| {
            self.read_block(position, block)?;
            Ok(integrity::check(block, position - image.origin, image))
        })
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let skipped = offset % SECTOR;
        let length = (skipped + bytes.len() as u64).next_multiple_of(SECTOR);
        let mut staging = Staging::new(length)?;
        let sectors = staging.first(length);
        self.read_block(offset - skipped, sectors)?;
        bytes.copy_from_slice(&sectors[skipped as usize..][..bytes.len()]);
        Ok(())
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<()> {
        Err(Error::failed("storage is written only in whole blocks"))
    }

    fn as_region(&self) -> Option<&Region> {
        Some(self)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.volume.give_back(self.start);
    }
}
