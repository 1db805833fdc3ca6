//! Anonymous memory straight from the kernel.
//!
//! It goes through libc, never the raw system call: MPI libraries hook `munmap` to keep their
//! registration caches true.

use std::io;

use crate::error::{Error, Result};
use crate::units::approximate_size;

const HUGE_PAGE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Pages {
    /// Whatever the system gives an ordinary program
    #[value(skip)]
    Ordinary,
    /// Transparent huge pages, where the system has them
    Huge,
    /// The smallest that there are
    Small,
}

impl Pages {
    fn bytes(self) -> usize {
        if self == Self::Huge { HUGE_PAGE_BYTES } else { page_bytes() }
    }
}

pub(crate) struct Mapping {
    address: usize,
    length: usize,
    pages: Pages,
}

impl Mapping {
    /// At least `bytes` of untouched memory, aligned to a page.
    pub(crate) fn new(bytes: u64, pages: Pages) -> Result<Self> {
        let failed = |error: io::Error| {
            Error::failed(format!("cannot map {} of host memory: {error}", approximate_size(bytes)))
        };
        let is_short = pages == Pages::Huge && bytes < HUGE_PAGE_BYTES as u64 / 2;
        let pages = if is_short { Pages::Ordinary } else { pages };
        let alignment = pages.bytes();
        let length = (bytes.clamp(1, 1 << 62) as usize).next_multiple_of(alignment);
        let slack = alignment - page_bytes();
        let start = map(0, length + slack, 0).map_err(failed)?;
        let address = start.next_multiple_of(alignment);
        drop(Self { address: start, length: address - start, pages });
        drop(Self { address: address + length, length: slack - (address - start), pages });
        let mapping = Self { address, length, pages };
        mapping.advise();
        Ok(mapping)
    }

    /// Gives the pages of the first `bytes` back to the kernel, and maps untouched ones at the
    /// same address and length. Only if another thread takes that address meanwhile does it move.
    pub(crate) fn remap(&mut self, bytes: usize) -> Result<()> {
        let (address, length, pages) = (self.address, self.length, self.pages);
        let front = bytes.next_multiple_of(pages.bytes()).min(length);
        drop(Self { address, length: front, pages });
        match map(address, front, libc::MAP_FIXED_NOREPLACE) {
            Ok(start) if start == address => self.advise(),
            elsewhere => {
                // A kernel that does not know the flag takes the address as a hint.
                drop(elsewhere.map(|address| Self { address, length: front, pages }));
                (self.address, self.length) = (address + front, length - front);
                *self = Self::new(length as u64, pages)?;
            }
        }
        Ok(())
    }

    fn advise(&self) {
        let advice = match self.pages {
            Pages::Ordinary => return,
            Pages::Huge => libc::MADV_HUGEPAGE,
            Pages::Small => libc::MADV_NOHUGEPAGE,
        };
        // SAFETY: our own mapping. Without huge pages the advice fails, which is harmless.
        unsafe { libc::madvise(self.as_ptr().cast(), self.length, advice) };
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: our own mapping, which nothing borrows any longer.
            unsafe { libc::munmap(self.as_ptr().cast(), self.length) };
        }
    }
}

fn map(address: usize, length: usize, flags: libc::c_int) -> io::Result<usize> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping, which replaces none.
    match unsafe { libc::mmap(address as *mut _, length, protection, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start as usize),
    }
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: a plain query.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remapping_drops_the_pages() {
        let mut mapping = Mapping::new(4 << 20, Pages::Huge).unwrap();
        // SAFETY: within the mapping.
        unsafe { mapping.as_ptr().add(5).write(1) };
        mapping.remap(6).unwrap();
        // SAFETY: within the mapping.
        assert_eq!((unsafe { mapping.as_ptr().add(5).read() }, mapping.len()), (0, 4 << 20));
    }
}
