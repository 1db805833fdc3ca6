//! Files that are read and written past the page cache.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use super::file::proc_path;

fn open(path: &Path, writes: bool, flags: i32) -> io::Result<File> {
    let opened =
        File::options().read(true).write(writes).custom_flags(libc::O_DIRECT | flags).open(path);
    opened.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => io::Error::other("its file system has no direct I/O (O_DIRECT)"),
        ErrorKind::ResourceBusy => io::Error::other("the device is mounted or otherwise in use"),
        _ => error,
    })
}

/// A file without a name, which is gone however the process ends.
pub(crate) fn create_in(folder: &Path) -> io::Result<File> {
    let unnamed = tempfile::tempfile_in(folder)?;
    // cuFile refuses a descriptor that carries the flags of such a file.
    open(&proc_path(&unnamed), true, 0)
}

/// Runs `work` while the path that `/proc` shows for a file leads to it, even if it has no name.
/// The name is a symbolic link, so it never keeps the file's data alive.
pub(crate) fn while_named<T>(file: &File, work: impl FnOnce() -> T) -> T {
    let descriptor = proc_path(file);
    let link = fs::read_link(&descriptor).ok().filter(|shown| symlink(&descriptor, shown).is_ok());
    let outcome = work();
    let _ = link.map(fs::remove_file);
    outcome
}

/// A file or a block device. For writing, no other process may have locked or mounted it.
pub(crate) fn open_existing(path: &Path, writes: bool, is_device: bool) -> io::Result<File> {
    let file = open(path, writes, if writes && is_device { libc::O_EXCL } else { 0 })?;
    match if writes { file.try_lock() } else { file.try_lock_shared() } {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another process has locked it")),
        // Some network file systems have no locks.
        _ => Ok(file),
    }
}

/// The share of some sampled pages of a range that lie in the page cache.
pub(crate) fn cached_share(file: &File, start: u64, bytes: u64) -> io::Result<f64> {
    const MOST_BYTES: u64 = 64 << 20;
    let mut options = memmap2::MmapOptions::new();
    let mapping =
        options.offset(start).len(bytes.min(MOST_BYTES) as usize).map_raw_read_only(file)?;
    let page = rustix::param::page_size();
    let before = mapping.as_ptr() as usize % page;
    let mut resident = vec![0u8; (before + mapping.len()).div_ceil(page)];
    let first = mapping.as_mut_ptr().wrapping_sub(before).cast();
    // SAFETY: the pages are mapped, and the kernel writes one byte for each.
    if unsafe { libc::mincore(first, before + mapping.len(), resident.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(resident.iter().filter(|&&page| page & 1 == 1).count() as f64 / resident.len() as f64)
}

/// The bytes that this process has had read from devices, and written to them.
pub(crate) fn device_bytes() -> [u64; 2] {
    // SAFETY: all zeros is a valid `rusage`, and the kernel writes one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    [usage.ru_inblock, usage.ru_oublock].map(|blocks| blocks as u64 * 512)
}
