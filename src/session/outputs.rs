//! Where a report goes: standard output, and the files that `-o` names.

use std::fs;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use crate::console::{complain, print_within};
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::input;
use crate::os::file;
use crate::render::Format;
use crate::report::{Report, Status, day_of};
use crate::text::{printable, quoted};

const HOST: &str = "{host}";
const DATE: &str = "{date}";
const MAX_LABEL_BYTES: usize = 1024;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputOptions {
    /// The format of standard output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,

    /// Also write the report here, in the format of the extension; {host} stands for the host's
    /// name, and {date} for the day in UTC. May be repeated
    #[arg(short, long = "output", value_name = "FILE")]
    pub outputs: Vec<PathBuf>,

    /// Keep this in the report and show it on its page, such as order=4711. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,

    #[arg(skip)]
    pub lists: HostLists,

    /// When the report's run started, if that was not this process.
    #[arg(skip)]
    pub started: Option<String>,

    /// `--timeout`, if it was given. Without it, standard output may wait for ever, as for a pager.
    #[arg(skip)]
    pub(super) timeout: Option<Duration>,

    #[arg(skip)]
    pub(super) is_silent: bool,
}

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub(crate) struct HostLists {
    /// Write the names of the rejected hosts here, one a line
    #[arg(long, value_name = "FILE")]
    pub bad_hosts: Option<PathBuf>,

    /// The same for the hosts that passed
    #[arg(long, value_name = "FILE")]
    pub good_hosts: Option<PathBuf>,
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        _ if text.len() > MAX_LABEL_BYTES => {
            Err(format!("it is over the limit of {MAX_LABEL_BYTES} bytes"))
        }
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("a label is a key, = and a value, such as order=4711".into()),
    }
}

pub(super) fn names_host(path: &Path) -> bool {
    path.to_string_lossy().contains(HOST)
}

impl OutputOptions {
    fn expand(&self, path: &Path, host: &str) -> PathBuf {
        // It is read once, so that a run over midnight keeps its files.
        static NOW: LazyLock<String> =
            LazyLock::new(|| humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
        let day =
            self.started.as_deref().and_then(day_of).or_else(|| day_of(&NOW)).unwrap_or_default();
        let named =
            |text: &str| text.replace(DATE, day).replace(HOST, &host.replace('/', "_")).into();
        path.to_str().map_or_else(|| path.into(), named)
    }

    /// Refuses to write over a file that the command reads. `-` is standard input.
    pub(crate) fn protect(&self, input: &Path, host: &str) -> Result<()> {
        let lists = self.lists.bad_hosts.iter().chain(&self.lists.good_hosts);
        let mut paths = self.outputs.iter().chain(lists).map(|path| self.expand(path, host));
        paths.try_for_each(|output| input::check_is_not_output(input, &output))
    }

    /// Makes sure that every file can be written.
    pub(crate) fn check(&self, host: &str) -> Result<()> {
        self.open(host, |_| true).map(drop)
    }

    /// Makes sure that the files for which `keep` holds can be written.
    pub(super) fn open(&self, host: &str, keep: impl Fn(&Path) -> bool) -> Result<Outputs> {
        let mut keys = std::collections::HashSet::new();
        if let Some((key, _)) = self.labels.iter().find(|(key, _)| !keys.insert(key)) {
            return Err(Error::input(format!("--label gives {} twice", quoted(key))));
        }
        let kept = self.outputs.iter().filter(|path| keep(path));
        let mut files: Vec<_> = kept
            .map(|path| OutputFile::of_report(self.expand(path, host)))
            .collect::<Result<_>>()?;
        // A reader that does not read must not keep the other files back.
        files.sort_by_key(|file| file.is_stream);
        Ok(Outputs { files, timeout: self.timeout.unwrap_or(Settings::DEFAULT_TIMEOUT) })
    }

    /// Tells whether it could.
    pub(super) fn print(&self, report: &Report) -> bool {
        self.is_silent
            || print_within(&report.render(self.format), self.timeout).inspect_err(complain).is_ok()
    }

    /// Writes the report of a command that measures nothing, and returns the status to exit with.
    pub(crate) fn deliver(&self, report: &Report) -> Result<Status> {
        let mut report = std::borrow::Cow::Borrowed(report);
        if !self.labels.is_empty() {
            report.to_mut().labels.extend(self.labels.iter().cloned());
        }
        let mut outputs = self.open(&report.host, |_| true)?;
        outputs.add_lists(self, &report.host)?;
        let are_written = [outputs.write(&report), self.print(&report)];
        Ok(if are_written.contains(&false) {
            report.status.worse(Status::Error)
        } else {
            report.status
        })
    }
}

#[derive(Default)]
pub(super) struct Outputs {
    files: Vec<OutputFile>,
    timeout: Duration,
}

impl Outputs {
    pub(super) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub(super) fn add_lists(&mut self, options: &OutputOptions, host: &str) -> Result<()> {
        let HostLists { bad_hosts, good_hosts } = &options.lists;
        for (path, content) in [(good_hosts, Content::GoodHosts), (bad_hosts, Content::BadHosts)] {
            let Some(path) = path else { continue };
            let file = OutputFile::open(options.expand(path, host), content)?;
            if !file.is_stream && self.files.iter().any(|other| other.path == file.path) {
                return Err(Error::input(format!("two outputs are both {}", path.display())));
            }
            self.files.push(file);
        }
        self.files.sort_by_key(|file| file.is_stream);
        Ok(())
    }

    /// Writes every file, even if one fails, and tells whether all could be written.
    pub(super) fn write(&self, report: &Report) -> bool {
        let failures = self.files.iter().filter_map(|file| file.write(report, self.timeout).err());
        failures.inspect(complain).count() == 0
    }

    /// A stream cannot take a draft back, and gets none. Failures are left to the final report.
    pub(super) fn write_draft(&self, report: &Report, with_metrics: bool) {
        let is_wanted = |file: &&OutputFile| {
            with_metrics || file.content != Content::Report(Format::Prometheus)
        };
        for file in self.files.iter().filter(|file| !file.is_stream).filter(is_wanted) {
            let _ = file.write(report, self.timeout);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Report(Format),
    GoodHosts,
    BadHosts,
}

struct OutputFile {
    path: PathBuf,
    content: Content,
    /// Whether it is written in place: a pipe, a device, or a file that is already open as a log.
    is_stream: bool,
}

impl OutputFile {
    fn of_report(path: PathBuf) -> Result<Self> {
        let extension = path.extension().unwrap_or_default();
        let known =
            Format::EXTENSIONS.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        let &(_, format) = known.ok_or_else(|| {
            let names = Format::EXTENSIONS.map(|(name, _)| format!(".{name}")).join(", ");
            refusal(&path, format!("its extension chooses the format, and must be one of {names}"))
        })?;
        Self::open(path, Content::Report(format))
    }

    fn open(path: PathBuf, content: Content) -> Result<Self> {
        let target = file_to_replace(&path).map_err(|error| refusal(&path, error))?;
        Ok(Self { is_stream: target.is_none(), path: target.unwrap_or(path), content })
    }

    fn write(&self, report: &Report, timeout: Duration) -> Result<()> {
        let list = |index: usize| {
            report.good_and_bad_hosts()[index].iter().map(|host| printable(host) + "\n").collect()
        };
        let text = match self.content {
            Content::Report(format) => report.render(format),
            Content::GoodHosts => list(0),
            Content::BadHosts => list(1),
        };
        let (path, bytes) = (&self.path, text.into_bytes());
        let written = match standard_stream_at(path) {
            _ if !self.is_stream => file::replace(path, &bytes),
            // Opened anew, it would have a position of its own, and be written over.
            Some(stream) => file::write_stream(&stream, &bytes, Some(timeout)),
            None => file::open_stream(path)
                .and_then(|stream| file::write_stream(&stream, &bytes, Some(timeout))),
        };
        written.map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
    }
}

fn refusal(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot write {}: {why}", path.display()))
}

/// Standard output or standard error, if it goes to the regular file at `path`.
fn standard_stream_at(path: &Path) -> Option<std::mem::ManuallyDrop<fs::File>> {
    let found = fs::metadata(path).ok()?;
    let is_it = |stream: &fs::File| stream.metadata().is_ok_and(|own| file::is_same(&own, &found));
    file::standard_streams().into_iter().find(|stream| is_it(stream))
}

/// Fails if `path` cannot be written. `None` is a stream. Replacing a link's target keeps the link.
fn file_to_replace(path: &Path) -> io::Result<Option<PathBuf>> {
    let is_log = standard_stream_at(path).is_some_and(|stream| file::is_appending(&stream));
    match (fs::metadata(path), file::link_target(path).filter(|_| !is_log)) {
        // Opening and closing a pipe would tell its reader that the report is over.
        (Ok(found), _) if found.file_type().is_fifo() => Ok(None),
        (Ok(found), _) if !found.is_file() => file::open_stream(path).map(|_| None),
        (_, Some(target)) => file::check_replaceable(&target).map(|()| Some(target)),
        (found, None) => found.map(|_| None),
    }
}
