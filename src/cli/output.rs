//! Where a report goes: standard output, and files that are replaced whole or not at all.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use tempfile::TempPath;

use crate::error::{Error, Result};
use crate::render::Format;
use crate::report::{Report, Status};

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputOptions {
    /// The format of standard output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,

    /// Also write the report here, in the format of the extension; {host} stands for the host's
    /// name. May be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,
}

pub(super) struct Outputs {
    /// `None` keeps standard output silent.
    pub standard_output: Option<Format>,
    files: Vec<OutputFile>,
    opened: Instant,
}

impl OutputOptions {
    /// Makes sure that every file can be written, before any time is spent measuring.
    pub(super) fn open(&self, host: &str) -> Result<Outputs> {
        let files = self.outputs.iter().map(|path| OutputFile::open(path, host));
        let files = files.collect::<Result<_>>()?;
        Ok(Outputs { standard_output: Some(self.format), files, opened: Instant::now() })
    }
}

impl Outputs {
    /// Writes to every output, even if one fails, and returns the status to exit with.
    pub(super) fn deliver(self, mut report: Report) -> Status {
        if report.arguments.is_empty() {
            report.arguments = std::env::args_os().map(|a| a.to_string_lossy().into()).collect();
            report.elapsed_seconds = self.opened.elapsed().as_secs_f64();
        }
        let mut results: Vec<_> = self.files.into_iter().map(|file| file.write(&report)).collect();
        results.extend(self.standard_output.map(|format| print(&report.render(format))));
        let failures = results.iter().filter_map(|result| result.as_ref().err());
        failures
            .inspect(|error| super::complain(error))
            .fold(report.status, |status, _| status.worse(Status::Error))
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

struct OutputFile {
    path: PathBuf,
    format: Format,
    /// Whether it is a pipe or device, which is written in place.
    is_stream: bool,
}

impl OutputFile {
    fn open(path: &Path, host: &str) -> Result<Self> {
        let named = |text: &str| text.replace("{host}", &host.replace('/', "_")).into();
        let path: PathBuf = path.to_str().map_or_else(|| path.into(), named);
        let refuse = |why: String| Error::input(format!("cannot write {}: {why}", path.display()));
        let extension = path.extension().unwrap_or_default();
        let known =
            Format::EXTENSIONS.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        let &(_, format) = known.ok_or_else(|| {
            let names = Format::EXTENSIONS.map(|(name, _)| format!(".{name}")).join(", ");
            refuse(format!("its extension chooses the format, and must be one of {names}"))
        })?;
        // Replacing a link's target keeps the link.
        let target = fs::canonicalize(&path).unwrap_or_else(|_| path.clone());
        let is_stream = try_out(&target).map_err(|error| refuse(plain(&error)))?;
        Ok(Self { path: target, format, is_stream })
    }

    fn write(self, report: &Report) -> Result<()> {
        let write = if self.is_stream { write_in_place } else { replace };
        let written = write(&self.path, report.render(self.format).as_bytes());
        written.map_err(|e| {
            Error::failed(format!("cannot write {}: {}", self.path.display(), plain(&e)))
        })
    }
}

/// Fails if `path` cannot be written, and otherwise tells whether it is a stream.
fn try_out(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        // Opening and closing a pipe would tell its reader that the report is over.
        Ok(found) if found.file_type().is_fifo() => return Ok(true),
        Ok(found) => {
            File::options().write(true).open(path)?;
            if !found.is_file() {
                return Ok(true);
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    // The trial file goes at once, so that a killed run leaves nothing behind.
    sibling_of(path, &[]).map(|_| false)
}

fn write_in_place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let open = |flags| File::options().write(true).custom_flags(flags).open(path);
    // An ordinary open would wait for ever for a reader.
    let _held_open = open(libc::O_NONBLOCK).map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) => io::Error::other("nothing is reading from it"),
        _ => error,
    })?;
    open(0)?.write_all(bytes)
}

/// The reason alone, without the temporary file's name.
fn plain(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" at path ").next().unwrap_or(&text).into()
}

/// A temporary file with these bytes and the permissions of `path`, in the same folder.
fn sibling_of(path: &Path, bytes: &[u8]) -> io::Result<TempPath> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let fill = |mut file: &File| {
        if let Ok(earlier) = fs::metadata(path) {
            file.set_permissions(earlier.permissions())?;
        }
        file.write_all(bytes)?;
        // The trial file is not worth a wait for the disk.
        if bytes.is_empty() { Ok(()) } else { file.sync_all() }
    };
    let mut builder = tempfile::Builder::new();
    builder.prefix(".busmark-").permissions(Permissions::from_mode(0o666));
    // A file that gets its name only when whole cannot be left half written. NFS has none such.
    if let Ok(unnamed) = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder) {
        fill(&unnamed)?;
        if let Ok(named) = builder.make_in(folder, |name| give_name(&unnamed, name)) {
            return Ok(named.into_temp_path());
        }
    }
    let named = builder.tempfile_in(folder)?;
    fill(named.as_file()).map(|()| named.into_temp_path())
}

fn give_name(file: &File, name: &Path) -> io::Result<()> {
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(name.as_os_str().as_bytes())?;
    let (here, follow) = (libc::AT_FDCWD, libc::AT_SYMLINK_FOLLOW);
    // SAFETY: both paths end in a zero, and outlive the call.
    let status = unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), follow) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    Ok(sibling_of(path, bytes)?.persist(path)?)
}
