//! Ways to make the system refuse a command something.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// As `ulimit` does.
pub fn limit(
    command: &mut Command,
    resource: libc::__rlimit_resource_t,
    most: u64,
) -> &mut Command {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: the closure makes one system call, which reads `limit`.
    unsafe { command.pre_exec(move || succeeded(libc::setrlimit(resource, &limit))) }
}

/// Has seccomp answer these system calls with `action`.
pub fn intercept<'a>(command: &'a mut Command, calls: &[i64], action: u32) -> &'a mut Command {
    let statement = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(statement(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        filter.push(statement(libc::BPF_RET, action, 0));
    }
    filter.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    // SAFETY: the closure only makes system calls, and the program outlives them.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: filter.len() as _, filter: filter.as_mut_ptr() };
            succeeded(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            succeeded(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program))
        })
    }
}

pub fn fail_with(error: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | error as u32
}

fn succeeded(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
