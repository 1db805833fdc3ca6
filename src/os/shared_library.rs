//! The files of shared libraries.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Fails if the file that the dynamic linker would take for `name` is shorter than it says it is.
/// The linker would map such a file and then die of SIGBUS.
pub(crate) fn check_is_whole(name: &Path) -> Result<(), String> {
    let mut candidates = candidates(name);
    match candidates.find_map(|path| Some((lengths(&path)?, path))) {
        Some(((actual, stated), path)) if actual < stated => {
            Err(format!("{} is cut short, at {actual} of {stated} bytes", path.display()))
        }
        _ => Ok(()),
    }
}

/// The dynamic linker's own words for why it could not load a library.
pub(crate) fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).unwrap_or(error).to_string()
}

/// The file of the loaded library that an address lies in.
pub(crate) fn file_that_holds(address: usize) -> Option<String> {
    // SAFETY: all zeros is a valid `Dl_info`, and a name that it gets is a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into())
    }
}

/// The dynamic linker's order: the path itself, else `LD_LIBRARY_PATH` and then its cache.
fn candidates(name: &Path) -> Box<dyn Iterator<Item = PathBuf> + '_> {
    if name.components().count() > 1 {
        return Box::new([name.to_owned()].into_iter());
    }
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path: Vec<_> = std::env::split_paths(&folders).map(|folder| folder.join(name)).collect();
    let cached = std::iter::once_with(move || {
        let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
        let paths = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
        let wanted = paths.filter(|path| path.is_absolute() && path.ends_with(name));
        wanted.map(Path::to_owned).collect::<Vec<_>>()
    });
    Box::new(on_path.into_iter().chain(cached.flatten()))
}

/// The length of a 64-bit ELF file, and where its section headers end. They come last in it.
fn lengths(path: &Path) -> Option<(u64, u64)> {
    let actual = fs::metadata(path).ok().filter(fs::Metadata::is_file)?.len();
    let mut header = [0; 64];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    let half = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let offset = u64::from_le_bytes(header[0x28..0x30].try_into().ok()?);
    let stated = offset.saturating_add(half(0x3a) * half(0x3c));
    header.starts_with(b"\x7fELF\x02").then_some((actual, stated))
}
