//! Makes any MPI GPU-aware, by staging payloads through the host.

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use crate::function;

static ON_GPU: LazyLock<bool> = LazyLock::new(|| std::env::var_os("FAULTY_MPI_CUDA").is_some());

#[unsafe(no_mangle)]
pub extern "C" fn MPIX_Query_cuda_support() -> c_int {
    c_int::from(*ON_GPU)
}

/// # Safety
/// Both pointers reach `length` bytes, where the driver's function `name` expects them.
unsafe fn copy(name: &CStr, to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the driver's signatures; the caller vouches for the pointers.
    unsafe {
        if !*ON_GPU || length == 0 {
            return to.copy_from_nonoverlapping(from, length);
        }
        let copy: unsafe extern "C" fn(*mut u8, *const u8, usize) -> c_int =
            function(driver(), name);
        assert_eq!(copy(to, from, length), 0);
    }
    finish();
}

fn driver() -> *mut std::ffi::c_void {
    // SAFETY: the process has loaded it already.
    unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) }
}

/// Waits for the GPU, if there is one.
pub(crate) fn finish() {
    if *ON_GPU {
        // SAFETY: the driver's signature.
        let code =
            unsafe { function::<unsafe extern "C" fn() -> c_int>(driver(), c"cuCtxSynchronize")() };
        assert_eq!(code, 0);
    }
}

/// # Safety
/// The buffer holds `length` bytes.
pub(crate) unsafe fn load(buffer: *const u8, length: usize) -> Vec<u8> {
    let mut message = vec![0; length];
    // SAFETY: the caller vouches for the buffer.
    unsafe { copy(c"cuMemcpyDtoH_v2", message.as_mut_ptr(), buffer, length) };
    message
}

/// # Safety
/// The buffer has room for the message.
pub(crate) unsafe fn store(buffer: *mut u8, message: &[u8]) {
    // SAFETY: the caller vouches for the buffer.
    unsafe { copy(c"cuMemcpyHtoD_v2", buffer, message.as_ptr(), message.len()) };
}
