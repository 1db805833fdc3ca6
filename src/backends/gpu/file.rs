//! cuFile and hipFile, which carry a file's data to and from GPU memory. The two have one shape.

// Structs are spelt as in the header that they are checked against.
#![allow(non_camel_case_types)]

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use libloading::Library;

use super::card::Card;
use super::driver::functions;
use crate::error::{Error, Result};
use crate::os::{direct_io, shared_library};
use crate::system::{Gpu, Vendor};
use crate::watchdog::{self, Call};

const CU_FILE_HANDLE_TYPE_OPAQUE_FD: c_int = 1;
const CU_FILE_DRIVER_NOT_INITIALIZED: c_int = 5001;
const CU_FILE_PLATFORM_NOT_SUPPORTED: c_int = 5007;
const CU_FILE_IO_NOT_SUPPORTED: c_int = 5008;
const CU_FILE_DEVICE_NOT_SUPPORTED: c_int = 5009;
const CU_FILE_HANDLE_NOT_REGISTERED: c_int = 5027;

/// `offsetof(CUfileStatsLevel3_t, per_gpu_stats)`
const FIRST_GPU: c_int = 1032;
/// The same since the counts before it have grown, as in cuFile 1.20.
const LATER_FIRST_GPU: usize = 1144;
const COUNTED_GPUS: usize = 16;
/// The level of statistics that has counts for each GPU.
const BY_GPU: i32 = 3;

static LOAD: Call = Call::of_driver("loading the GPU's file library");

#[repr(C)]
pub(super) struct CUfileError_t {
    err: c_int,
    cu_err: c_int,
}

#[repr(C)]
pub(super) struct CUfileDescr_t {
    r#type: c_int,
    handle: u64,
    fs_ops: u64,
}

#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
struct CUfilePerGpuStats_t {
    _before: [u64; 6],
    n_total_reads: u64,
    n_p2p_reads: u64,
    n_nvfs_reads: u64,
    n_posix_reads: u64,
    _between: [u64; 9],
    n_total_writes: u64,
    n_p2p_writes: u64,
    n_nvfs_writes: u64,
    n_posix_writes: u64,
    _after: [u64; 8],
}

functions!(Calls {
    open: fn() -> CUfileError_t = "cuFileDriverOpen" | "hipFileDriverOpen";
    register: fn(*mut u64, *mut CUfileDescr_t) -> CUfileError_t = "cuFileHandleRegister" | "hipFileHandleRegister";
    deregister: fn(u64) -> () = "cuFileHandleDeregister" | "hipFileHandleDeregister";
    register_buffer: fn(u64, usize, c_int) -> CUfileError_t = "cuFileBufRegister" | "hipFileBufRegister";
    deregister_buffer: fn(u64) -> CUfileError_t = "cuFileBufDeregister" | "hipFileBufDeregister";
    read: fn(u64, u64, usize, i64, i64) -> isize = "cuFileRead" | "hipFileRead";
    write: fn(u64, u64, usize, i64, i64) -> isize = "cuFileWrite" | "hipFileWrite";
});

functions!(Statistics {
    read: fn(*mut Counters) -> CUfileError_t = "cuFileGetStatsL3" | "hipFileGetStatsL3";
});

// hipFile counts without being asked.
functions!(Counting {
    set_level: fn(c_int) -> CUfileError_t = "cuFileSetStatsLevel";
});

static COUNTING: OnceLock<Counting> = OnceLock::new();

/// If this fails there are no counts, and the route is reported as unknown.
fn set_counting_level(level: c_int) {
    if let Some(counting) = COUNTING.get() {
        // SAFETY: it takes any number, and the library is never unloaded.
        unsafe { (counting.set_level)(level) };
    }
}

/// cuFile 1.15 crashes if it is still counting when the process ends.
extern "C" fn stop_counting() {
    set_counting_level(0);
}

/// Room for the statistics of any version.
type Counters = [u64; 8192];

struct Loaded {
    name: &'static str,
    calls: Calls,
    statistics: Option<Statistics>,
}

impl Loaded {
    fn get(card: &Card) -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Loaded>> = OnceLock::new();
        LOADED.get_or_init(|| Self::load(card)).as_ref().map_err(Error::clone)
    }

    fn load(card: &Card) -> Result<Self> {
        let (name, file, folders) = match card.gpu.vendor {
            Vendor::Nvidia => ("cuFile", "libcufile.so.0", vec!["/usr/local/cuda/lib64".into()]),
            Vendor::Amd => ("hipFile", "libhipfile.so.0", super::hip::library_folders()),
        };
        let open = |folder: PathBuf| {
            let path = folder.join(file);
            shared_library::check_is_whole(&path)?;
            // SAFETY: a vendor's library, whose initialisers are meant to run on loading.
            watchdog::guard(&LOAD, || unsafe { Library::new(&path) })
                .map_err(|error| shared_library::loader_message(&error))
        };
        let found = open(PathBuf::new())
            .or_else(|why| folders.into_iter().find_map(|one| open(one).ok()).ok_or(why));
        let unusable = |why| Error::failed(format!("{name} cannot be loaded: {why}"));
        let (library, column): (&'static Library, _) =
            (Box::leak(Box::new(found.map_err(unusable)?)), card.driver.column());
        let loaded = Self {
            name,
            calls: Calls::bind(library, column).map_err(unusable)?,
            statistics: Statistics::bind(library, column).ok(),
        };
        if let Ok(counting) = Counting::bind(library, 0) {
            COUNTING.get_or_init(|| counting);
        }
        // cuFile counts by GPU only if it is told to before it starts.
        set_counting_level(BY_GPU);
        // SAFETY: it has no arguments, and stays open until the process ends.
        let started = loaded.call(card, "start", || unsafe { (loaded.calls.open)() });
        // SAFETY: it takes any function. This one runs before those that the library has registered.
        unsafe { libc::atexit(stop_counting) };
        started.map(|()| loaded)
    }

    fn call(&self, card: &Card, doing: &str, call: impl FnOnce() -> CUfileError_t) -> Result<()> {
        card.select()?;
        match call().err {
            0 => Ok(()),
            code => Err(self.failure(doing, code)),
        }
    }

    fn failure(&self, doing: &str, code: c_int) -> Error {
        let why = match code {
            CU_FILE_DRIVER_NOT_INITIALIZED => {
                ": its kernel driver is not loaded, and compat mode is off"
            }
            CU_FILE_PLATFORM_NOT_SUPPORTED => ": it does not support this platform",
            CU_FILE_IO_NOT_SUPPORTED => ": it does not support this file system",
            CU_FILE_DEVICE_NOT_SUPPORTED => ": it does not support this GPU",
            CU_FILE_HANDLE_NOT_REGISTERED => {
                ": udev may have no record of the disk, as in a container without /run/udev"
            }
            _ => "",
        };
        Error::failed(format!("{} cannot {doing} (error {code}){why}", self.name))
    }

    /// The direct and the compat reads so far, and then the writes.
    fn counts(&self) -> Option<[[u64; 2]; 2]> {
        let (statistics, mut words): (_, Box<Counters>) = (self.statistics?, Box::new([0; _]));
        // SAFETY: the struct is many times smaller than this.
        (unsafe { (statistics.read)(&mut *words) }.err == 0).then_some(())?;
        let found = [FIRST_GPU as usize, LATER_FIRST_GPU]
            .into_iter()
            .find_map(|offset| counts_at(&words, offset / 8));
        Some(found.unwrap_or_default())
    }
}

/// The sums over the GPUs, if their counts start at this word and any is above zero. The layout
/// differs by version, and only in the right one do the counts add up to their totals.
fn counts_at(words: &Counters, start: usize) -> Option<[[u64; 2]; 2]> {
    let gpus = Some(words[start - 1] as u32 as usize).filter(|&count| count <= COUNTED_GPUS)?;
    let entries = &words[start..][..gpus * size_of::<CUfilePerGpuStats_t>() / 8];
    let mut sums = [[0u64; 2]; 2];
    for gpu in bytemuck::cast_slice::<_, CUfilePerGpuStats_t>(entries) {
        let reads = [gpu.n_total_reads, gpu.n_p2p_reads, gpu.n_nvfs_reads, gpu.n_posix_reads];
        let writes = [gpu.n_total_writes, gpu.n_p2p_writes, gpu.n_nvfs_writes, gpu.n_posix_writes];
        for (sum, [total, p2p, nvfs, compat]) in sums.iter_mut().zip([reads, writes]) {
            let direct =
                p2p.checked_add(nvfs).filter(|direct| direct.checked_add(compat) == Some(total))?;
            *sum = [sum[0].wrapping_add(direct), sum[1].wrapping_add(compat)];
        }
    }
    (sums != [[0; 2]; 2]).then_some(sums)
}

/// A file and a GPU's buffer, both known to the library.
pub(crate) struct GpuFile {
    library: &'static Loaded,
    card: Card,
    handle: u64,
    buffer: u64,
    is_buffer_registered: bool,
    counted_before: Option<[[u64; 2]; 2]>,
    /// The library registers a descriptor only once, and transfers may share a file.
    _descriptor: File,
}

impl GpuFile {
    /// The buffer must outlive it.
    pub(crate) fn open(
        gpu: &Gpu,
        timeout: Duration,
        file: &File,
        buffer: u64,
        bytes: u64,
    ) -> Result<Self> {
        let card = Card::open(gpu, timeout)?;
        let (library, mut handle) = (Loaded::get(&card)?, 0);
        let file = file
            .try_clone()
            .map_err(|error| Error::failed(format!("cannot open the file again: {error}")))?;
        let mut descriptor = CUfileDescr_t {
            r#type: CU_FILE_HANDLE_TYPE_OPAQUE_FD,
            handle: file.as_raw_fd() as u64,
            fs_ops: 0,
        };
        // SAFETY: it reads the descriptor, and writes one handle.
        let register = || unsafe { (library.calls.register)(&mut handle, &mut descriptor) };
        // cuFile opens the file once more, by its path.
        direct_io::while_named(&file, || library.call(&card, "register the file", register))?;
        // Where BAR1 is too small for the buffer, the library goes through small ones of its own.
        // SAFETY: it refuses what is no GPU memory.
        let registered = library.call(&card, "", || unsafe {
            (library.calls.register_buffer)(buffer, bytes as usize, 0)
        });
        Ok(Self {
            library,
            card,
            handle,
            buffer,
            is_buffer_registered: registered.is_ok(),
            counted_before: library.counts(),
            _descriptor: file,
        })
    }

    pub(crate) fn library_name(&self) -> &'static str {
        self.library.name
    }

    /// # Safety
    /// The block lies within the buffer, and nothing else touches it meanwhile.
    pub(crate) unsafe fn carry(
        &self,
        writes: bool,
        file_offset: u64,
        block: Range<u64>,
    ) -> Result<()> {
        let Calls { read, write, .. } = self.library.calls;
        let (doing, call) = if writes { ("write", write) } else { ("read", read) };
        self.card.select()?;
        let mut at = block.start;
        while at < block.end {
            let (bytes, offset) =
                ((block.end - at) as usize, (file_offset + at - block.start) as i64);
            // SAFETY: the caller vouches for the block.
            match unsafe { call(self.handle, self.buffer, bytes, offset, at as i64) } {
                moved @ 1.. => at += moved as u64,
                0 => {
                    return Err(Error::failed(format!(
                        "{} cannot {doing}: the file has ended",
                        self.library.name
                    )));
                }
                -1 => {
                    let error = std::io::Error::last_os_error();
                    return Err(Error::failed(format!(
                        "{} cannot {doing}: {error}",
                        self.library.name
                    )));
                }
                code => return Err(self.library.failure(doing, -code as c_int)),
            }
        }
        Ok(())
    }

    /// Whether the library has counted direct calls in this direction since opening, and compat ones.
    pub(crate) fn paths_taken(&self, writes: bool) -> [bool; 2] {
        let Some((before, now)) = self.counted_before.zip(self.library.counts()) else {
            return [false; 2];
        };
        [0, 1].map(|path| now[usize::from(writes)][path] != before[usize::from(writes)][path])
    }
}

impl Drop for GpuFile {
    fn drop(&mut self) {
        let Calls { deregister, deregister_buffer, .. } = self.library.calls;
        // SAFETY: ours, and not used again.
        let _ = self.card.select().map(|()| unsafe {
            if self.is_buffer_registered {
                deregister_buffer(self.buffer);
            }
            deregister(self.handle);
        });
    }
}
