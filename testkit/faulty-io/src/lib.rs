//! Preloaded over the C library, this misbehaves as `FAULTY_IO` says. `KIND:N` strikes the Nth write
//! of 64 KiB, and `refuses:ERRNO` every opening for direct I/O.

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

const BLOCK_BYTES: usize = 64 << 10;

static FAULT: LazyLock<(String, c_int)> = LazyLock::new(|| {
    let setting = std::env::var("FAULTY_IO").unwrap_or_default();
    let (kind, number) = setting.split_once(':').unwrap_or(("", "0"));
    (kind.into(), number.parse().expect("a number"))
});

fn fail(error: c_int) -> c_int {
    // SAFETY: this thread's own `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    if flags & libc::O_DIRECT != 0 && FAULT.0 == "refuses" {
        return fail(FAULT.1);
    }
    // SAFETY: the caller vouches for the path.
    unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(file: c_int, data: *const u8, bytes: usize, offset: i64) -> isize {
    static BLOCKS: AtomicI32 = AtomicI32::new(0);
    // SAFETY: the caller vouches for at least these bytes.
    let write = |bytes: usize, offset: i64| unsafe {
        libc::syscall(libc::SYS_pwrite64, file, data, bytes, offset)
    };
    let is_struck = bytes == BLOCK_BYTES && BLOCKS.fetch_add(1, Relaxed) + 1 == FAULT.1;
    match FAULT.0.as_str() {
        "lost" if is_struck => 0,
        "torn" if is_struck => write(bytes / 4, offset),
        "misdirected" if is_struck => write(bytes, offset - bytes as i64),
        "full" if is_struck => return fail(libc::ENOSPC) as isize,
        _ => return write(bytes, offset) as isize,
    };
    bytes as isize
}
