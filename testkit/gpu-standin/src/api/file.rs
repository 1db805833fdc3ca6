//! cuFile and hipFile, with the statistics laid out as in cuFile 1.15.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

use super::{MACHINE, Out, put};
use crate::config::FileLibrary;
use crate::work;

/// The reads so far, and the writes.
static CALLS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

static STATS_LEVEL: AtomicI32 = AtomicI32::new(0);
static COUNTS_BY_GPU: AtomicBool = AtomicBool::new(false);

static DESCRIPTORS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

/// The library's code, and the GPU driver's.
#[repr(C)]
struct Status(i32, i32);

fn mode() -> Option<FileLibrary> {
    MACHINE.lock().ok()?.as_ref()?.model.config.file_library
}

/// It crosses the host link, and so meets that link's faults.
fn carry(writes: bool, file: u64, address: u64, bytes: usize, offset: i64) -> isize {
    #[derive(Clone, Copy)]
    #[repr(align(4096))]
    struct Sector(#[allow(dead_code)] [u8; 4096]);
    let mut sectors = vec![Sector([0; 4096]); bytes.div_ceil(4096)];
    let staging = sectors.as_mut_ptr();
    let copy = |to, from| {
        let machine = MACHINE.lock().ok()?;
        let machine = machine.as_ref()?;
        let done = machine
            .current()
            .and_then(|gpu| machine.run_now(gpu, work::copy(to, from, bytes as u64, None)));
        done.map_err(|failure| failure.report("file I/O")).ok()
    };
    CALLS[usize::from(writes)].fetch_add(1, Relaxed);
    // SAFETY: the sectors have these bytes.
    let moved = unsafe {
        match writes {
            true => copy(staging as u64, address)
                .map(|()| libc::pwrite(file as i32, staging.cast(), bytes, offset)),
            false => Some(libc::pread(file as i32, staging.cast(), bytes, offset))
                .filter(|_| copy(address, staging as u64).is_some()),
        }
    };
    moved.unwrap_or(-5011)
}

macro_rules! export_both {
    ($($cuda:ident | $hip:ident $parameters:tt -> $output:ty $body:block)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $cuda $parameters -> $output $body
        #[unsafe(no_mangle)]
        extern "C" fn $hip $parameters -> $output $body
    )+};
}

fn open(counts_by_gpu: bool) -> Status {
    COUNTS_BY_GPU.store(counts_by_gpu, Relaxed);
    Status(if mode().is_some() { 0 } else { 5001 }, 0)
}

#[unsafe(no_mangle)]
extern "C" fn hipFileDriverOpen() -> Status {
    open(true)
}

/// cuFile 1.15 counts by GPU only if it is told to before it opens, and then crashes at exit unless
/// it has been told to stop.
#[unsafe(no_mangle)]
extern "C" fn cuFileDriverOpen() -> Status {
    extern "C" fn crash_if_counting() {
        if COUNTS_BY_GPU.load(Relaxed) && STATS_LEVEL.load(Relaxed) > 0 {
            std::process::abort();
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(crash_if_counting) };
    open(STATS_LEVEL.load(Relaxed) == 3)
}

#[unsafe(no_mangle)]
extern "C" fn cuFileSetStatsLevel(level: i32) -> Status {
    STATS_LEVEL.store(level, Relaxed);
    Status(0, 0)
}

export_both! {
    cuFileHandleRegister | hipFileHandleRegister (out: Out<u64>, descriptor: &[u64; 3]) -> Status {
        let works = mode() != Some(FileLibrary::NoUdev) && descriptor[0] as i32 == 1;
        // cuFile 1.15 opens the path that /proc shows for the descriptor.
        let path = std::fs::read_link(format!("/proc/self/fd/{}", descriptor[1] as i32));
        if works && path.and_then(std::fs::File::open).is_err() {
            return Status(5031, 0); // no new descriptor
        }
        if works && !DESCRIPTORS.lock().unwrap().insert(descriptor[1]) {
            return Status(5028, 0); // already registered
        }
        Status(if works && put(out, descriptor[1]).is_ok() { 0 } else { 5027 }, 0)
    }
    cuFileHandleDeregister | hipFileHandleDeregister (handle: u64) -> () { DESCRIPTORS.lock().unwrap().remove(&handle); }
    cuFileBufRegister | hipFileBufRegister (_base: u64, _bytes: usize, _flags: i32) -> Status { Status(0, 0) }
    cuFileBufDeregister | hipFileBufDeregister (_base: u64) -> Status { Status(0, 0) }
    cuFileRead | hipFileRead (file: u64, base: u64, bytes: usize, offset: i64, at: u64) -> isize {
        carry(false, file, base + at, bytes, offset)
    }
    cuFileWrite | hipFileWrite (file: u64, base: u64, bytes: usize, offset: i64, at: u64) -> isize {
        carry(true, file, base + at, bytes, offset)
    }
    cuFileGetStatsL3 | hipFileGetStatsL3 (words: &mut [u64; 129 + 16 * 31]) -> Status {
        words[128] = COUNTS_BY_GPU.load(Relaxed).into(); // GPUs
        // Each total is followed by its calls through P2PDMA, nvidia-fs and POSIX.
        let path = if mode() == Some(FileLibrary::Direct) { 2 } else { 3 };
        for (calls, total) in CALLS.iter().zip([129 + 6, 129 + 19]) {
            (words[total], words[total + path]) = (calls.load(Relaxed), calls.load(Relaxed));
        }
        Status(0, 0)
    }
}
