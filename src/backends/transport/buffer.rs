//! The memory that messages leave from or arrive in. Its pages can be replaced.

use std::ops::Range;
use std::sync::Arc;

use super::Span;
use crate::backends::cpu::{Mapping, Pages};
use crate::backends::{Memory, Provider, Request, SharedHandle, Sharing};
use crate::error::{Error, Result};
use crate::integrity::{self, Check, Image, Stores};
use crate::plan::Location;
use crate::simd::LINE_BYTES;

/// One huge page, so that small messages do not miss the TLB from slot to slot.
const LEAST_BYTES: u64 = 2 << 20;

impl Span {
    /// # Safety
    /// It is the host's memory, and nothing writes it while the slice lives.
    pub(super) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(self.address, self.length) }
    }

    /// # Safety
    /// It is the host's memory, and nothing else touches it while the slice lives.
    pub(super) unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts_mut(self.address, self.length) }
    }
}

pub(crate) struct Buffer<'a> {
    length: u64,
    backing: Backing<'a>,
}

enum Backing<'a> {
    /// Filled and checked by the thread that sends, in whose cache it then lies.
    Host(Mapping),
    /// The memory is absent only after it could not be allocated again.
    Gpu(Option<Arc<dyn Memory>>, &'a dyn Provider, Request),
}

fn held(memory: &Option<Arc<dyn Memory>>) -> Result<&dyn Memory> {
    memory.as_deref().ok_or_else(|| Error::failed("the GPU's buffer is gone"))
}

impl<'a> Buffer<'a> {
    /// Whether this machine has an instruction for [`Self::evict`].
    pub(crate) const CAN_EVICT: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

    pub(crate) fn new(
        length: u64,
        gpu: Option<Location>,
        pages: Option<Pages>,
        provider: &'a dyn Provider,
    ) -> Result<Self> {
        let backing = match gpu {
            None => {
                Backing::Host(Mapping::new(length.max(LEAST_BYTES), pages.unwrap_or(Pages::Huge))?)
            }
            Some(location) => {
                let request = Request::new(location, length, Some(location.index));
                Backing::Gpu(Some(provider.allocate(request)?), provider, request)
            }
        };
        Ok(Self { length, backing })
    }

    /// Frees at least the first `bytes`, and takes new memory in their place.
    pub(crate) fn renew(&mut self, bytes: u64) -> Result<()> {
        match &mut self.backing {
            Backing::Host(mapping) => mapping.remap(bytes as usize),
            Backing::Gpu(memory, provider, request) => {
                // Freeing first lets the driver hand out the same address again.
                *memory = None;
                *memory = Some(provider.allocate(*request)?);
                Ok(())
            }
        }
    }

    /// Makes a GPU's buffer one that another process can map, or an ordinary one again.
    pub(crate) fn set_shared(&mut self, is_shared: bool) -> Result<()> {
        let sharing = is_shared.then_some(Sharing::File);
        match &mut self.backing {
            Backing::Gpu(_, _, request) if request.sharing != sharing => {
                request.sharing = sharing;
                self.renew(self.length)
            }
            _ => Ok(()),
        }
    }

    /// A new handle on it, if it is shared.
    pub(crate) fn export(&self) -> Result<Option<SharedHandle>> {
        match &self.backing {
            Backing::Gpu(memory, _, Request { sharing: Some(_), .. }) => {
                held(memory)?.export().map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(crate) fn span(&self, range: Range<u64>) -> Span {
        assert!(range.start <= range.end && range.end <= self.length, "outside the buffer");
        let start = match &self.backing {
            Backing::Host(mapping) => mapping.as_ptr(),
            Backing::Gpu(memory, ..) => {
                memory.as_ref().and_then(|memory| memory.device_address()).unwrap_or(0) as *mut u8
            }
        };
        let length = (range.end - range.start) as usize;
        Span { address: start.wrapping_add(range.start as usize), length }
    }

    pub(crate) fn fill(&mut self, image: &Image) -> Result<()> {
        if let Backing::Gpu(memory, ..) = &self.backing {
            return held(memory)?.fill(image);
        }
        // SAFETY: within our own mapping, and no message is under way.
        let bytes = unsafe { self.span(image.memory_range()).bytes_mut() };
        integrity::fill(bytes, image.extent.start, image, Stores::Cached);
        Ok(())
    }

    pub(crate) fn check(&self, image: &Image) -> Result<Check> {
        if let Backing::Gpu(memory, ..) = &self.backing {
            return held(memory)?.check(image);
        }
        // SAFETY: within our own mapping. Only slots whose receive has ended are looked at.
        let bytes = unsafe { self.span(image.memory_range()).bytes() };
        Ok(integrity::check(bytes, image.extent.start, image))
    }

    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        if let Backing::Gpu(memory, ..) = &self.backing {
            return held(memory)?.read(offset, bytes);
        }
        // SAFETY: as in `check`.
        bytes.copy_from_slice(unsafe { self.span(offset..offset + bytes.len() as u64).bytes() });
        Ok(())
    }

    /// Flushes host memory from every cache.
    pub(crate) fn evict(&self, range: Range<u64>) {
        let line = LINE_BYTES as u64;
        let lines = self.span(range.start / line * line..range.end);
        if matches!(self.backing, Backing::Host(_)) {
            for offset in (0..lines.length).step_by(LINE_BYTES) {
                // SAFETY: within our own mapping.
                unsafe { evict_line(lines.address.add(offset)) };
            }
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        }
    }
}

/// # Safety
/// The address is mapped.
unsafe fn evict_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such CPU has the instruction, and the caller vouches for the address.
    unsafe {
        std::arch::x86_64::_mm_clflush(_address);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux allows the instruction, and the caller vouches for the address.
    unsafe {
        std::arch::asm!("dc civac, {}", in(reg) _address, options(nostack, preserves_flags));
    }
}
