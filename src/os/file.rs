//! Files that are replaced whole or not at all, and streams whose reader may stop reading.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, OFlags, fcntl_getfl, linkat};

use super::poll::{POLL_INTERVAL, is_transient, wait_for};
use super::signals::stop_requested;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// How long a reader may pause once a signal has come, and still get the partial report.
const TIMEOUT_AFTER_SIGNAL: Duration = Duration::from_secs(1);

/// Whether both are the same regular file.
pub(crate) fn is_same(one: &Metadata, other: &Metadata) -> bool {
    one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Standard output and standard error, without the standard library's buffer and lock.
pub(crate) fn standard_streams() -> [ManuallyDrop<File>; 2] {
    // SAFETY: these descriptors are open for as long as the process runs, and are not closed here.
    [1, 2].map(|descriptor| ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }))
}

pub(crate) fn is_appending(file: &File) -> bool {
    fcntl_getfl(file).is_ok_and(|flags| flags.contains(OFlags::APPEND))
}

/// Where a chain of symbolic links ends, whether or not a file is there. `None` if it leads to an
/// open descriptor, as `/dev/stdout` does.
pub(crate) fn link_target(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        let folder = folder_of(&path);
        if fs::canonicalize(folder).is_ok_and(|at| at.starts_with("/proc") && at.ends_with("fd")) {
            return None;
        }
        path = folder.join(target);
    }
    Some(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".busmark-");
    builder
}

/// Fails if [`replace`] would. It leaves nothing behind.
pub(crate) fn check_replaceable(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => temporary().make_in(folder_of(path), |name| File::create_new(name)).map(drop),
    }
}

/// Gives `path` these bytes at once, and keeps its permissions and its owner. A file that would
/// lose its owner or its other hard links that way is overwritten instead.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (folder, earlier) = (folder_of(path), fs::metadata(path).ok());
    let builder = temporary();
    // Tells whether the file can stand for the earlier one.
    let fill = |mut file: &File| {
        if let Some(earlier) = &earlier {
            let (new, user, group) = (file.metadata()?, earlier.uid(), earlier.gid());
            let keeps_owner = (new.uid(), new.gid()) == (user, group)
                || fchown(file, Some(user), Some(group)).is_ok();
            if !keeps_owner || earlier.nlink() > 1 {
                return Ok(false);
            }
            file.set_permissions(earlier.permissions())?;
        }
        file.write_all(bytes).and_then(|()| file.sync_all()).map(|()| true)
    };
    // A file that gets its name only when it is whole is never left half written. NFS has none.
    if let Ok(unnamed) = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder)
        && fill(&unnamed)?
        && let Ok(named) = builder.make_in(folder, |name| give_name(&unnamed, name))
    {
        return Ok(named.persist(path)?);
    }
    let named = builder.make_in(folder, |name| File::create_new(name))?;
    match fill(named.as_file())? {
        true => Ok(named.persist(path).map(drop)?),
        false => fs::write(path, bytes),
    }
}

/// A path that leads to an open file, even if it has no name.
pub(super) fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn give_name(file: &File, name: &Path) -> io::Result<()> {
    Ok(linkat(CWD, proc_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Opens a pipe or a device, or a file to append to. It does not wait for a pipe's reader.
pub(crate) fn open_stream(path: &Path) -> io::Result<File> {
    let opened = File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path);
    opened.map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) => io::Error::other("nothing is reading from it"),
        _ => error,
    })
}

/// Gives up if the reader takes nothing for `timeout`, or pauses after a signal.
pub(crate) fn write_stream(
    mut stream: &File,
    mut bytes: &[u8],
    timeout: Option<Duration>,
) -> io::Result<()> {
    if stream.metadata()?.is_file() {
        return stream.write_all(bytes);
    }
    let mut last_write = Instant::now();
    while !bytes.is_empty() {
        if wait_for(&[stream], libc::POLLOUT, POLL_INTERVAL).contains(&true) {
            // A pipe that is ready takes this much without blocking.
            match stream.write(&bytes[..bytes.len().min(libc::PIPE_BUF)]) {
                Ok(count) => (bytes, last_write) = (&bytes[count..], Instant::now()),
                Err(error) if is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
        let timeout = stop_requested().then_some(TIMEOUT_AFTER_SIGNAL).or(timeout);
        if timeout.is_some_and(|timeout| last_write.elapsed() > timeout) {
            return Err(io::Error::new(io::ErrorKind::TimedOut, "its reader has stopped reading"));
        }
    }
    Ok(())
}
