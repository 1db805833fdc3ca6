//! Where a report goes: standard output, and files that are replaced whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use tempfile::NamedTempFile;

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
    /// A pipe or device, which is written in place.
    stream: Option<File>,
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
        let try_out = || {
            if let Ok(metadata) = fs::metadata(&target) {
                // Opening for reading too keeps a pipe without a reader from blocking.
                let file = File::options().read(!metadata.is_file()).write(true).open(&target)?;
                if !metadata.is_file() {
                    return Ok(Some(file));
                }
            }
            // The trial file goes at once, so that a killed run leaves nothing behind.
            sibling_of(&target).map(|_| None)
        };
        let stream = try_out().map_err(|error: io::Error| refuse(plain(&error)))?;
        Ok(Self { path: target, format, stream })
    }

    fn write(self, report: &Report) -> Result<()> {
        let text = report.render(self.format);
        let written = match self.stream {
            Some(mut stream) => stream.write_all(text.as_bytes()),
            None => replace(&self.path, text.as_bytes()),
        };
        written.map_err(|e| {
            Error::failed(format!("cannot write {}: {}", self.path.display(), plain(&e)))
        })
    }
}

/// The reason alone, without the temporary file's name.
fn plain(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" at path ").next().unwrap_or(&text).into()
}

fn sibling_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let mut builder = tempfile::Builder::new();
    builder.prefix(".busmark-").permissions(Permissions::from_mode(0o666));
    builder.tempfile_in(folder.unwrap_or(Path::new(".")))
}

pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = sibling_of(path)?;
    if let Ok(earlier) = fs::metadata(path) {
        file.as_file().set_permissions(earlier.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
