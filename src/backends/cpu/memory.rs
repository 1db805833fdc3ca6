//! Host memory on a NUMA node, filled and checked by that node's threads.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::mapping::page_bytes;
use super::{Mapping, Pages, Team, numa};
use crate::backends::Memory;
use crate::error::{Error, Result};
use crate::integrity::{self, Check, Image, Stores};
use crate::report::HostPages;

/// Below this, waking other threads costs more than it saves.
const THREADED_BYTES: u64 = 1 << 20;
/// From here on a buffer would only wash the caches out.
const STREAMED_BYTES: u64 = 16 << 20;

/// Bytes that the host's CPUs can address. It does not own them.
#[derive(Clone, Copy)]
pub(crate) struct HostSpan {
    address: usize,
    length: u64,
}

impl HostSpan {
    /// # Safety
    /// The bytes outlive every use of the span, and nothing else touches them during one.
    pub(crate) unsafe fn new(address: *mut u8, length: u64) -> Self {
        Self { address: address as usize, length }
    }

    fn pointer_to(self, range: &Range<u64>) -> (*mut u8, usize) {
        assert!(range.start <= range.end && range.end <= self.length, "outside the buffer");
        ((self.address + range.start as usize) as *mut u8, (range.end - range.start) as usize)
    }

    fn view<T>(self, range: Range<u64>, look: impl FnOnce(&[u8]) -> T) -> T {
        let (start, length) = self.pointer_to(&range);
        // SAFETY: within the span, whose maker vouched for it.
        look(unsafe { std::slice::from_raw_parts(start, length) })
    }

    fn edit(self, range: Range<u64>, change: impl FnOnce(&mut [u8])) {
        let (start, length) = self.pointer_to(&range);
        // SAFETY: within the span, whose maker vouched for it; threads get disjoint ranges.
        change(unsafe { std::slice::from_raw_parts_mut(start, length) });
    }
}

/// Whatever keeps a buffer's pages alive.
pub(crate) type Owner = Box<dyn Send + Sync>;

pub(crate) struct HostMemory {
    span: HostSpan,
    team: Arc<Team>,
    pub pages: HostPages,
    device_address: Option<u64>,
    /// Whether an executor has the bytes. Every access through `span` holds the lock.
    is_lent: Arc<Mutex<bool>>,
    owner: Owner,
}

/// An executor's sole use of a buffer, until this is dropped.
pub(super) struct BufferLock(Arc<Mutex<bool>>);

impl Drop for BufferLock {
    fn drop(&mut self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = false;
    }
}

impl HostMemory {
    /// `node` is the kernel's number for the node, and `team` runs on it.
    pub(crate) fn new(bytes: u64, node: u32, pages: Pages, team: Arc<Team>) -> Result<Self> {
        let mapping = Mapping::new(bytes, pages)?;
        numa::prefer_node(mapping.as_ptr(), mapping.len(), node);
        // SAFETY: the memory keeps the mapping, and allows one use at a time.
        let span = unsafe { HostSpan::new(mapping.as_ptr(), bytes) };
        team.split(0..bytes, |part| {
            span.edit(part, |bytes| {
                bytes.iter_mut().step_by(page_bytes()).for_each(|byte| *byte = 1);
                bytes.last_mut().into_iter().for_each(|byte| *byte = 1);
            });
        });
        Ok(Self::adopt(span, Box::new(mapping), node, team))
    }

    /// Takes over touched memory that `owner` keeps alive.
    pub(crate) fn adopt(span: HostSpan, owner: Owner, node: u32, team: Arc<Team>) -> Self {
        let share_by_node = numa::shares_by_node(span.address as *mut u8, span.length as usize);
        let pages = HostPages { wanted_node: node, share_by_node, ..HostPages::default() };
        Self { span, team, pages, device_address: None, is_lent: Arc::default(), owner }
    }

    /// Records that GPUs reach the memory at `device_address`. `pin` makes the pages' new owner.
    pub(crate) fn pinned(self, device_address: u64, pin: impl FnOnce(Owner) -> Owner) -> Self {
        let pages = HostPages { pinned: true, ..self.pages };
        Self { device_address: Some(device_address), owner: pin(self.owner), pages, ..self }
    }

    fn lock(&self) -> Result<MutexGuard<'_, bool>> {
        let is_lent = self.is_lent.lock().unwrap_or_else(PoisonError::into_inner);
        if *is_lent { Err(Error::failed("a buffer is still being moved")) } else { Ok(is_lent) }
    }

    pub(super) fn lock_exclusively(&self) -> Result<BufferLock> {
        *self.lock()? = true;
        Ok(BufferLock(self.is_lent.clone()))
    }

    pub(super) fn fill_by(&self, team: Option<&Team>, image: &Image, stores: Stores) -> Result<()> {
        let _sole_use = self.lock()?;
        let (span, range) = (self.span, image.memory_range());
        let fill = |part: Range<u64>| {
            let position = part.start - image.origin;
            span.edit(part, |bytes| integrity::fill(bytes, position, image, stores));
        };
        match team {
            Some(team) => drop(team.split(range, fill)),
            None => fill(range),
        }
        Ok(())
    }

    pub(super) fn check_by(&self, team: Option<&Team>, image: &Image) -> Result<Check> {
        let _sole_use = self.lock()?;
        let (span, range) = (self.span, image.memory_range());
        let check = |part: Range<u64>| {
            let position = part.start - image.origin;
            span.view(part, |bytes| integrity::check(bytes, position, image))
        };
        let Some(team) = team else { return Ok(check(range)) };
        Ok(team.split(range, check).into_iter().fold(Check::default(), Check::merge))
    }

    fn team_for(&self, image: &Image) -> Option<&Team> {
        (image.extent.end - image.extent.start >= THREADED_BYTES).then_some(&self.team)
    }
}

impl Memory for HostMemory {
    fn host_address(&self) -> Option<*mut u8> {
        Some(self.span.address as *mut u8)
    }

    fn device_address(&self) -> Option<u64> {
        self.device_address
    }

    fn fill(&self, image: &Image) -> Result<()> {
        let stores =
            if self.span.length < STREAMED_BYTES { Stores::Cached } else { Stores::Streaming };
        self.fill_by(self.team_for(image), image, stores)
    }

    fn check(&self, image: &Image) -> Result<Check> {
        self.check_by(self.team_for(image), image)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let _sole_use = self.lock()?;
        self.span.view(offset..offset + bytes.len() as u64, |held| bytes.copy_from_slice(held));
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let _sole_use = self.lock()?;
        self.span.edit(offset..offset + bytes.len() as u64, |held| held.copy_from_slice(bytes));
        Ok(())
    }

    fn as_host(&self) -> Option<&HostMemory> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::integrity::Content;

    #[test]
    fn a_buffer_cannot_be_touched_while_an_executor_has_it() {
        let team = Arc::new(Team::within(1, &crate::os::affinity::allowed_cpus()).unwrap());
        let memory = HostMemory::new(4096, 0, Pages::Ordinary, team).unwrap();
        let image = Image::plain(Content::new(1, 0, 0), 0..4096);
        let works = || {
            let (filled, checked) = (memory.fill(&image).is_ok(), memory.check(&image).is_ok());
            [filled, checked, memory.write(0, &[1]).is_ok(), memory.read(0, &mut [0]).is_ok()]
        };
        let loan = memory.lock_exclusively().unwrap();
        assert_eq!((works(), memory.lock_exclusively().is_ok()), ([false; 4], false));
        drop(loan);
        assert_eq!(works(), [true; 4]);
    }
}
