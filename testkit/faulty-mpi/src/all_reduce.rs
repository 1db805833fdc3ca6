//! `MPI_Allreduce` and `ncclAllReduce` of 32-bit integers, of which `FAULTY_MPI=KIND:RANK:N` strikes
//! the Nth on that rank, and `spoil` every one. With `FAULTY_MPI_NCCL` naming the real NCCL, this can be loaded in its place.

use std::ffi::{CString, c_int, c_void};
use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, Mutex};

use crate::{FAULT, Word, cuda, function};

/// # Safety
/// Both buffers hold `bytes`, and `reduce` works on them.
unsafe fn strike(
    input: *mut u8,
    output: *mut u8,
    bytes: usize,
    reduce: impl FnOnce() -> c_int,
) -> c_int {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    static PREVIOUS: Mutex<[Vec<u8>; 2]> = Mutex::new([Vec::new(), Vec::new()]);
    let rank = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    let is_everywhere = FAULT.kind == "flip-everywhere";
    let rank = if is_everywhere { FAULT.sender } else { rank.unwrap().parse().unwrap() };
    let kind = FAULT.strikes(rank, &CALLS);
    let mut previous = PREVIOUS.lock().unwrap();
    // SAFETY: the caller vouches for the buffers, and every vector has their length.
    unsafe {
        match (&*FAULT.kind, kind) {
            (_, Some("skip")) => return 0,
            (_, Some("die")) => _ = libc::raise(libc::SIGKILL),
            // Reading would wait outside the library, for a call that never ends.
            ("skip" | "die", _) => return reduce(),
            _ => {}
        }
        let [given, before] = [input, output].map(|buffer| cuda::load(buffer, bytes));
        match kind {
            Some("omit") => cuda::store(input, &vec![0; bytes]),
            Some("double") => {
                let words = given.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) << 1);
                cuda::store(input, &Vec::from_iter(words.flat_map(u32::to_le_bytes)));
            }
            Some("repeat") => cuda::store(input, &previous[0]),
            _ if FAULT.kind == "spoil" && rank == FAULT.sender => cuda::store(input, &[!given[0]]),
            _ => {}
        }
        let code = reduce();
        cuda::finish();
        let mut result = cuda::load(output, bytes);
        match kind {
            Some("lose") => cuda::store(output, &before),
            Some("age") => cuda::store(output, &previous[1]),
            Some("flip" | "flip-everywhere") => {
                result[bytes / 2] ^= 1 << 5;
                cuda::store(output, &result);
            }
            _ => {}
        }
        *previous = [given, result];
        code
    }
}

/// # Safety
/// As for the real one, out of place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Allreduce(
    input: *mut u8,
    output: *mut u8,
    count: c_int,
    datatype: Word,
    operation: Word,
    communicator: Word,
) -> c_int {
    // SAFETY: the standard's signature, and the caller's arguments.
    unsafe {
        let real: unsafe extern "C" fn(*mut u8, *mut u8, c_int, Word, Word, Word) -> c_int =
            function(libc::RTLD_DEFAULT, c"PMPI_Allreduce");
        let bytes = 4 * count as usize;
        strike(input, output, bytes, || {
            let [mut from, mut to] = [input, output].map(|buffer| cuda::load(buffer, bytes));
            let code =
                real(from.as_mut_ptr(), to.as_mut_ptr(), count, datatype, operation, communicator);
            cuda::store(output, &to);
            code
        })
    }
}

/// # Safety
/// `T` is the function's type.
unsafe fn of_nccl<T>(name: &str) -> T {
    static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
        let path = CString::new(std::env::var("FAULTY_MPI_NCCL").unwrap()).unwrap();
        // SAFETY: the test names a real NCCL.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) as usize }
    });
    // SAFETY: the caller vouches for the type.
    unsafe { function(*LIBRARY as *mut c_void, &CString::new(name).unwrap()) }
}

/// # Safety
/// As for the real one, out of place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ncclAllReduce(
    input: *mut u8,
    output: *mut u8,
    count: usize,
    datatype: c_int,
    operation: c_int,
    communicator: Word,
    stream: Word,
) -> c_int {
    // SAFETY: the signature of `nccl.h`, and the caller's arguments.
    unsafe {
        let real: unsafe extern "C" fn(*mut u8, *mut u8, usize, c_int, c_int, Word, Word) -> c_int =
            of_nccl("ncclAllReduce");
        strike(input, output, 4 * count, || {
            real(input, output, count, datatype, operation, communicator, stream)
        })
    }
}

#[repr(C)]
pub struct UniqueId([u8; 128]);

/// A word stands for any integer or pointer.
macro_rules! passed_on {
    ($($name:ident($($argument:ident $(: $kind:ty)?),*);)*) => {$(
        /// # Safety
        /// As for the real one.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: passed_on!(@type $($kind)?)),*) -> Word {
            // SAFETY: the caller's arguments.
            unsafe {
                let real: unsafe extern "C" fn($(passed_on!(@type $($kind)?)),*) -> Word = of_nccl(stringify!($name));
                real($($argument),*)
            }
        }
    )*};
    (@type) => { Word };
    (@type $kind:ty) => { $kind };
}

passed_on! {
    ncclGetVersion(version);
    ncclGetUniqueId(id);
    ncclCommInitRank(communicator, ranks, id: UniqueId, rank);
    ncclGroupStart();
    ncclGroupEnd();
    ncclReduceScatter(input, output, count, datatype, operation, communicator, stream);
    ncclAllGather(input, output, count, datatype, communicator, stream);
    ncclBroadcast(input, output, count, datatype, root, communicator, stream);
    ncclReduce(input, output, count, datatype, operation, root, communicator, stream);
    ncclSend(buffer, count, datatype, peer, communicator, stream);
    ncclRecv(buffer, count, datatype, peer, communicator, stream);
    ncclCommGetAsyncError(communicator, error);
    ncclCommAbort(communicator);
    ncclCommDestroy(communicator);
    ncclGetErrorString(code);
}
