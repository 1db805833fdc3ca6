//! Preloaded over any MPI library, this passes `MPI_Send` and `MPI_Recv` on to it, and misbehaves
//! as `FAULTY_MPI` says: `KIND:SENDER:N` strikes the Nth message with a payload that comes from
//! that rank. `FAULTY_MPI_CUDA` makes it take payloads in a GPU's memory.

mod all_reduce;
mod cuda;
mod registration;

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

/// A handle of any of the binary interfaces.
type Word = usize;
type Send = unsafe extern "C" fn(*const u8, c_int, Word, c_int, c_int, Word) -> c_int;
type Receive = unsafe extern "C" fn(*mut u8, c_int, Word, c_int, c_int, Word, Word) -> c_int;

const SHIFT_BYTES: usize = 48;
const EXCESS_BYTES: usize = 8;

struct Fault {
    kind: String,
    sender: c_int,
    message: u64,
}

static FAULT: LazyLock<Fault> = LazyLock::new(|| {
    let setting = std::env::var("FAULTY_MPI").unwrap_or_default();
    let mut fields = setting.split(':');
    let kind = fields.next().unwrap_or_default().into();
    let mut number = || fields.next().map_or(0, |field| field.parse().expect("a number"));
    Fault { kind, sender: number() as c_int, message: number() }
});

impl Fault {
    /// The kind, if this is the message to strike.
    fn strikes(&self, sender: c_int, count: &AtomicU64) -> Option<&str> {
        let number = count.fetch_add(1, Ordering::Relaxed) + 1;
        (sender == self.sender && number == self.message).then_some(&self.kind)
    }
}

/// # Safety
/// `T` is the function's type.
unsafe fn function<T>(library: *mut c_void, name: &CStr) -> T {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        assert!(!address.is_null(), "{name:?} is missing");
        std::mem::transmute_copy(&address)
    }
}

/// # Safety
/// As for the real one, with bytes for a type, between two ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Send(
    buffer: *const u8,
    count: c_int,
    datatype: Word,
    to: c_int,
    tag: c_int,
    communicator: Word,
) -> c_int {
    static SENT: AtomicU64 = AtomicU64::new(0);
    // SAFETY: the standard's signature, and the caller's arguments or a copy of its buffer.
    unsafe {
        let real: Send = function(libc::RTLD_DEFAULT, c"PMPI_Send");
        let send =
            |bytes: &[u8]| real(bytes.as_ptr(), bytes.len() as _, datatype, to, tag, communicator);
        if count == 0 {
            return send(&[]);
        }
        let mut message = cuda::load(buffer, count as usize);
        match FAULT.strikes(1 - to, &SENT) {
            Some("swallow") => return 0,
            Some("lengthen") => message.extend([0; EXCESS_BYTES]),
            Some("freeze") => _ = libc::raise(libc::SIGSTOP),
            Some("die") => _ = libc::raise(libc::SIGKILL),
            Some("scribble") => *buffer.cast_mut() ^= 1,
            _ => {}
        }
        send(&message)
    }
}

/// # Safety
/// As for [`MPI_Send`]. An overrun needs room after the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Recv(
    buffer: *mut u8,
    count: c_int,
    datatype: Word,
    from: c_int,
    tag: c_int,
    communicator: Word,
    status: Word,
) -> c_int {
    static RECEIVED: AtomicU64 = AtomicU64::new(0);
    static PREVIOUS: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let mut message = vec![0; count as usize];
    // SAFETY: the standard's signature, and a buffer of the caller's length.
    let code = unsafe {
        let real: Receive = function(libc::RTLD_DEFAULT, c"PMPI_Recv");
        real(message.as_mut_ptr(), count, datatype, from, tag, communicator, status)
    };
    if count == 0 {
        return code;
    }
    let previous = std::mem::replace(&mut *PREVIOUS.lock().unwrap(), message.clone());
    let half = message.len() / 2;
    match FAULT.strikes(from, &RECEIVED) {
        Some("lose") => message.clear(),
        Some("truncate") => message.truncate(half),
        Some("age") => message = previous,
        Some("shift") => message.copy_within(SHIFT_BYTES.., 0),
        Some("swap") => message.rotate_left(half),
        Some("flip") => message[half] ^= 1 << 5,
        Some("overrun") => message.extend([0x5A; EXCESS_BYTES]),
        _ => {}
    }
    // SAFETY: the caller vouches for its buffer.
    unsafe {
        let is_cached = FAULT.kind == "stale-cache";
        cuda::store(
            if is_cached { registration::pinned(buffer, message.len()) } else { buffer },
            &message,
        );
    }
    code
}
