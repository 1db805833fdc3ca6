//! What the processes share in the folder: a record of each queue pair and registration, and when
//! each port is next free.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::{CONFIG, Device};

/// Times are on the monotonic clock, in nanoseconds.
#[repr(C)]
struct Shared {
    last_number: AtomicU64,
    last_due: AtomicU64,
    /// By LID: for sending, and for receiving.
    free_at: [[AtomicU64; 2]; 1 << 16],
}

static SHARED: LazyLock<&Shared> = LazyLock::new(|| {
    let path = CONFIG.folder.join("clocks");
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let (file, bytes) = (file.expect("the folder can be written"), size_of::<Shared>());
    file.set_len(bytes as u64).expect("the folder has room");
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: it maps the whole file for good, and any bytes are valid atomics.
    unsafe {
        let address = libc::mmap(0 as _, bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        assert_ne!(address, libc::MAP_FAILED);
        &*address.cast()
    }
});

pub fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one struct.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// One that nothing else on the fabric has had.
pub fn fresh_number() -> u32 {
    SHARED.last_number.fetch_add(1, SeqCst) as u32 + 1
}

pub fn path(number: u32) -> PathBuf {
    CONFIG.folder.join(number.to_string())
}

pub fn publish(number: u32, record: &impl Serialize) {
    let draft = path(number).with_extension("new");
    let written = fs::write(&draft, serde_json::to_vec(record).expect("plain data"));
    written.and_then(|()| fs::rename(draft, path(number))).expect("the folder can be written");
}

pub fn look_up<T: DeserializeOwned>(number: u32) -> Option<T> {
    serde_json::from_slice(&fs::read(path(number)).ok()?).ok()
}

pub fn withdraw(number: u32) {
    let _ = fs::remove_file(path(number));
}

/// Books both ports for these bytes, at no more than `most` Gb/s, and tells when they are through.
pub fn book(from: &Device, to: &Device, bytes: u32, most: f64) -> Duration {
    let now = now().as_nanos() as u64;
    let book = |way: usize, device: &Device, cable: Option<f64>| {
        let rate = cable.filter(|_| from.lid != to.lid).unwrap_or(device.gbit_per_s).min(most);
        let end = |free: u64| free.max(now) + (f64::from(bytes) * 8.0 / rate) as u64;
        let clock = &SHARED.free_at[usize::from(device.lid)][way];
        clock.fetch_update(SeqCst, SeqCst, |free| Some(end(free))).map_or(now, end)
    };
    let due = book(0, from, from.send_gbit_per_s).max(book(1, to, to.receive_gbit_per_s));
    SHARED.last_due.fetch_max(due, SeqCst);
    Duration::from_nanos(due)
}

/// Waits a little for all ports to be idle, since moving bytes would make other senders late.
pub fn await_quiet() {
    let (margin, deadline) = (Duration::from_millis(2), now() + Duration::from_millis(150));
    let quiet = || (Duration::from_nanos(SHARED.last_due.load(SeqCst)) + margin).min(deadline);
    while let Some(rest) = quiet().checked_sub(now()) {
        std::thread::sleep(rest);
    }
}
