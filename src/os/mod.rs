//! What busmark needs of the operating system. It uses nothing else of ours.

pub(crate) mod affinity;
pub(crate) mod descriptor;
pub(crate) mod direct_io;
pub(crate) mod environment;
pub(crate) mod file;
pub(crate) mod net;
pub(crate) mod poll;
pub(crate) mod shared_library;
pub(crate) mod signals;
pub(crate) mod thread;

pub(crate) fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// Raises the limit on open files as far towards `count` as this process may.
pub(crate) fn allow_open_files(count: u64) {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one struct, and reads one.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && limit.rlim_cur < count {
            limit.rlim_cur = count.min(limit.rlim_max);
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}
