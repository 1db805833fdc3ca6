//! A registration cache that nobody tells when memory is unmapped.
//!
//! Registering gives the "NIC" its own view of the buffer's pages. If the program later maps other
//! pages at that address, the NIC goes on writing to the old ones.

use std::ops::Range;
use std::sync::Mutex;

/// Smaller messages are copied, and need no registration.
const EAGER_BYTES: usize = 300_000;

struct Registration {
    bytes: Range<usize>,
    pages: Range<usize>,
    /// Where the NIC sees those pages.
    view: usize,
}

static CACHE: Mutex<Vec<Registration>> = Mutex::new(Vec::new());

/// Where the NIC writes a message that is meant for `buffer`.
///
/// # Safety
/// The pages around the buffer are private, writable and not in use by another thread.
pub(crate) unsafe fn pinned(buffer: *mut u8, length: usize) -> *mut u8 {
    if length <= EAGER_BYTES {
        return buffer;
    }
    let bytes = buffer as usize..buffer as usize + length;
    let mut cache = CACHE.lock().unwrap();
    let holds =
        |known: &Registration| known.bytes.start <= bytes.start && bytes.end <= known.bytes.end;
    let index = cache.iter().position(holds).unwrap_or_else(|| {
        // SAFETY: the caller vouches for the pages.
        let new = unsafe { register(bytes.clone()) };
        cache.retain(|old| old.pages.end <= new.pages.start || new.pages.end <= old.pages.start);
        cache.push(new);
        cache.len() - 1
    });
    (cache[index].view + bytes.start - cache[index].pages.start) as *mut u8
}

/// # Safety
/// As for [`pinned`].
unsafe fn register(bytes: Range<usize>) -> Registration {
    // SAFETY: the caller's pages are replaced by shared ones with the same content.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let pages = bytes.start / page * page..bytes.end.next_multiple_of(page);
        let file = libc::memfd_create(c"pinned".as_ptr(), 0);
        assert_eq!(libc::write(file, pages.start as *const _, pages.len()), pages.len() as isize);
        let map = |address: usize, flags| {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let mapped = libc::mmap(
                address as *mut _,
                pages.len(),
                access,
                libc::MAP_SHARED | flags,
                file,
                0,
            );
            assert_ne!(mapped, libc::MAP_FAILED);
            mapped as usize
        };
        map(pages.start, libc::MAP_FIXED);
        let view = map(0, 0);
        libc::close(file);
        Registration { bytes, pages, view }
    }
}
