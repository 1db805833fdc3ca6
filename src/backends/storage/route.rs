//! The ways between a file and a memory.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Region;
use crate::backends::gpu::{CopyQueue, GpuFile};
use crate::backends::{Job, Memory, Provider, Request};
use crate::error::{Error, Result};
use crate::flag::FILE_ROUTE;
use crate::plan::{FileRoute, Location, MemoryKind};
use crate::system::Gpu;

/// The memory's end of a transfer. Its addresses are those of the buffer's start.
pub(super) enum Route {
    Host(usize),
    Library(Box<GpuFile>),
    Ring(Ring),
}

pub(super) struct Ring {
    /// One for each thread, which also has two blocks of `staging`.
    queues: Vec<CopyQueue>,
    staging: Arc<dyn Memory>,
    block_bytes: u64,
    gpu_address: u64,
    /// Why the vendor's library is not used, unless the user chose so.
    pub reason: Option<String>,
}

impl Route {
    pub(super) fn to_host(memory: &dyn Memory) -> Result<Self> {
        let address = memory.host_address().ok_or_else(|| Error::failed("no host memory"))?;
        Ok(Self::Host(address as usize))
    }

    pub(super) fn to_gpu(
        job: &Job,
        (region, gpu_address): (&Region, u64),
        (gpu, timeout): (&Gpu, Duration),
        provider: &dyn Provider,
    ) -> Result<Self> {
        let open = || GpuFile::open(gpu, timeout, &region.file, gpu_address, job.extent);
        let reason = match job.transfer.tuning.file_route {
            Some(FileRoute::Ring) => None,
            Some(FileRoute::Library) => {
                let asked = |error: Error| error.within(format_args!("{FILE_ROUTE} library"));
                return open().map(|file| Self::Library(Box::new(file))).map_err(asked);
            }
            None => match open() {
                Ok(file) => return Ok(Self::Library(Box::new(file))),
                Err(error) => Some(error.to_string()),
            },
        };
        let ((block_bytes, depth), index) = (job.transfer.file_blocks(), job.mover().index);
        let nearest = Location::new(MemoryKind::NearestPinned, index);
        let staging =
            provider.allocate(Request::new(nearest, job.transfer.ring_bytes(), Some(index)))?;
        let queues = (0..depth).map(|_| CopyQueue::open(gpu, timeout)).collect::<Result<_>>()?;
        Ok(Self::Ring(Ring { queues, staging, block_bytes, gpu_address, reason }))
    }

    /// Moves one thread's blocks.
    ///
    /// # Safety
    /// The blocks lie within the memory, and nothing else touches them meanwhile.
    pub(super) unsafe fn carry(
        &self,
        (region, writes): (&Region, bool),
        thread: usize,
        mut blocks: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the blocks.
        unsafe {
            match self {
                Self::Host(address) => blocks.try_for_each(|block| {
                    move_block(region, writes, &block, (address + block.start as usize) as _)
                }),
                Self::Library(file) => blocks.try_for_each(|block| {
                    let bytes = block.end - block.start;
                    if writes {
                        region.permit_write(bytes)?;
                    }
                    let moved = file.carry(writes, region.offset_of(block.start, bytes), block);
                    moved.map_err(|error| error.within(&region.volume.name))
                }),
                Self::Ring(ring) => {
                    let moved = match writes {
                        true => ring.write(region, thread, blocks),
                        false => ring.read(region, thread, blocks),
                    };
                    // A copy may be under way, also after a failure.
                    ring.queues[thread].finish().and(moved)
                }
            }
        }
    }
}

/// # Safety
/// `address` has the block's bytes, which nothing else touches meanwhile.
unsafe fn move_block(
    region: &Region,
    writes: bool,
    block: &Range<u64>,
    address: *mut u8,
) -> Result<()> {
    // SAFETY: the caller vouches for it.
    let bytes =
        unsafe { std::slice::from_raw_parts_mut(address, (block.end - block.start) as usize) };
    if writes {
        region.write_block(block.start, bytes)
    } else {
        region.read_block(block.start, bytes)
    }
}

impl Ring {
    /// The thread's two slots, in turns.
    fn slots(&self, thread: usize) -> impl Iterator<Item = *mut u8> {
        let first = self.staging.host_address().unwrap_or_default();
        [0, 1]
            .map(|slot| first.wrapping_add((2 * thread + slot) * self.block_bytes as usize))
            .into_iter()
            .cycle()
    }

    /// # Safety
    /// As for [`Route::carry`].
    unsafe fn read(
        &self,
        region: &Region,
        thread: usize,
        blocks: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        let queue = &self.queues[thread];
        for (block, slot) in blocks.zip(self.slots(thread)) {
            // SAFETY: the only copy under way is out of the other slot.
            unsafe {
                move_block(region, false, &block, slot)?;
                queue.finish()?;
                queue.copy(self.gpu_address + block.start, slot as u64, block.end - block.start)?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Route::carry`].
    unsafe fn write(
        &self,
        region: &Region,
        thread: usize,
        blocks: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        let (queue, mut fetched) = (&self.queues[thread], None);
        for (block, slot) in blocks.map(Some).chain([None]).zip(self.slots(thread)) {
            queue.finish()?;
            if let Some(Range { start, end }) = block {
                // SAFETY: the slot's last block has been written.
                unsafe { queue.copy(slot as u64, self.gpu_address + start, end - start) }?;
            }
            if let Some((block, slot)) = std::mem::replace(&mut fetched, block.zip(Some(slot))) {
                // SAFETY: the only copy under way is into the other slot.
                unsafe { move_block(region, true, &block, slot) }?;
            }
        }
        Ok(())
    }
}
