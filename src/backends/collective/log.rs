//! NCCL's log, which alone tells which transports it chose.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::os::environment::set_if_single_threaded;

const LEVEL: &str = "NCCL_DEBUG";
const FILE: &str = "NCCL_DEBUG_FILE";
const TOPICS: &str = "NCCL_DEBUG_SUBSYS";
const OWN_FILES: &str = "/proc/self/fd/";

/// A file in memory that the library logs to.
static LOG: OnceLock<OwnedFd> = OnceLock::new();

fn is_redirected() -> bool {
    std::env::var(FILE).is_ok_and(|file| file.starts_with(OWN_FILES))
}

fn path_of(log: &OwnedFd) -> String {
    format!("{OWN_FILES}{}", log.as_raw_fd())
}

/// Up to 2.21, NCCL and RCCL print their version with `printf` whenever they log, which would end up
/// in a report on standard output. Rust does not write through C's streams.
fn send_c_output_to_stderr() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            static mut stdout: *mut libc::FILE;
            static stderr: *mut libc::FILE;
        }
        // SAFETY: glibc lets a program assign its streams, and both stay open.
        unsafe { stdout = stderr };
    }
}

/// Takes the log, unless the user has asked for it. It must come before any thread.
pub(crate) fn redirect() {
    send_c_output_to_stderr();
    let is_detailed =
        std::env::var(LEVEL).is_ok_and(|level| ["INFO", "TRACE"].contains(&&*level.to_uppercase()));
    if (is_detailed || std::env::var_os(FILE).is_some()) && !is_redirected() {
        return;
    }
    let Ok(log) = memfd_create("nccl-log", MemfdFlags::CLOEXEC) else { return };
    if set_if_single_threaded(FILE, &path_of(LOG.get_or_init(|| log))) {
        set_if_single_threaded(LEVEL, "INFO");
        // Other topics lack the transports, or log every call while the clock runs.
        set_if_single_threaded(TOPICS, "INIT");
    }
}

/// Whether this variable is busmark's doing.
pub(super) fn sets(name: &str) -> bool {
    [LEVEL, FILE, TOPICS].contains(&name) && is_redirected()
}

/// Those that the library has used so far.
pub(crate) fn transports() -> BTreeSet<String> {
    let log = LOG.get().and_then(|log| std::fs::read(path_of(log)).ok());
    transports_in(&String::from_utf8_lossy(&log.unwrap_or_default()))
}

/// Such as `NET/IB/GDRDMA`, without the numbers of devices and channels.
pub(crate) fn transports_in(log: &str) -> BTreeSet<String> {
    let named = log
        .lines()
        .filter(|line| line.contains("Channel"))
        .filter_map(|line| line.split_once(" via ")?.1.split(' ').next());
    let without_numbers = |name: &str| {
        Vec::from_iter(name.split('/').filter(|part| {
            part.starts_with(char::is_alphabetic) && !part.contains(|c: char| !c.is_ascii_graphic())
        }))
        .join("/")
    };
    named.map(without_numbers).filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_transport_is_named_once() {
        let log = "a:1:1 [0] NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/Socket/0\n\
                   a:1:1 [0] NCCL INFO Channel 01/0 : 0[0] -> 1[0] [send] via NET/Socket/1\n\
                   a:1:1 [0] NCCL INFO Channel 01/0 : 0[0] -> 8[0] [send] via NET/IB/3/GDRDMA\n\
                   a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n\
                   a:1:1 [0] NCCL INFO Connected all rings";
        assert_eq!(
            Vec::from_iter(super::transports_in(log)),
            ["NET/IB/GDRDMA", "NET/Socket", "P2P/CUMEM"]
        );
    }
}
