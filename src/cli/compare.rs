//! `busmark compare`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::output::OutputOptions;
use crate::error::{Error, Result};
use crate::judge::compare::{self, Digest, Names};
use crate::report::load::file_name;
use crate::report::{Report, Status};
use crate::system::System;

/// Each reader holds one whole report in memory.
const MAX_READERS: usize = 4;
const NAMED_BAD_FILES: usize = 10;

/// Find the odd node among saved reports, or what changed since a baseline
///
/// A change counts if it is larger than both the noise of the samples and the tolerance. Only
/// reports from like hardware are compared. It exits with 1 on a regression or an outlier.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark compare --baseline old.json new.json
  busmark compare fleet/
  busmark compare --baseline june/ july/ -o changes.html")]
pub(super) struct Arguments {
    /// Reports saved as JSON, or folders of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Hold each report against this earlier one; in a folder, against the one from its own host
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,

    /// Let changes of speed up to this size pass, however quiet the samples are
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_percent)]
    tolerance: f64,

    #[command(flatten)]
    output: OutputOptions,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    percent.ok_or("it must be a percentage from 0 to below 100, such as 2.5".into())
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let host = System::discover_host().host;
        let outputs = self.output.open(&host)?;
        let mut report = Report::new("compare", System { host, ..System::default() });
        report.options.insert("tolerance".into(), self.tolerance.to_string());

        let names = Names::default();
        let baselines = self.baseline.map(|path| read(&[path], &names)).transpose()?;
        let digests = read(&self.files, &names)?;
        if baselines.is_none() && digests.len() < 2 {
            return Err(Error::input(
                "one report has nothing to be compared with: name more, or a --baseline",
            ));
        }
        compare::fill(&mut report, &digests, baselines.as_deref(), self.tolerance / 100.0)?;
        Ok(outputs.deliver(report))
    }
}

/// The digests of these files and of the reports in these folders, each once.
fn read(paths: &[PathBuf], names: &Names) -> Result<Vec<Digest>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(if path.is_dir() { reports_in(path)? } else { vec![path.clone()] });
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(fs::canonicalize(file).unwrap_or_else(|_| file.clone())));

    let (mut digests, mut errors) = (Vec::new(), Vec::new());
    for (file, result) in files.iter().zip(digest_all(&files, names)?) {
        match result {
            Ok(digest) if digest.command != "compare" => digests.push(digest),
            // A folder may well hold the result of comparing it.
            Ok(_) if !paths.contains(file) => {}
            Ok(digest) => errors.push(format!("{} is itself a comparison", digest.file)),
            Err(error) => errors.push(error.to_string()),
        }
    }
    if errors.len() > NAMED_BAD_FILES {
        let more = errors.split_off(NAMED_BAD_FILES).len();
        errors.push(format!("and {more} more files cannot be read"));
    }
    if errors.is_empty() && digests.is_empty() {
        errors.push("there are only comparisons here, and no report to compare".into());
    }
    if errors.is_empty() { Ok(digests) } else { Err(Error::input(errors.join("\n"))) }
}

fn reports_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let name = file_name(folder);
    let entries = fs::read_dir(folder).and_then(|all| all.map(|one| Ok(one?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
    let is_json =
        |file: &Path| file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    files.retain(|file| is_json(file) && file.is_file());
    files.sort();
    if files.is_empty() {
        return Err(Error::input(format!("{name} holds no .json file")));
    }
    Ok(files)
}

fn digest_all(files: &[PathBuf], names: &Names) -> Result<Vec<Result<Digest>>> {
    let digest = |file: &PathBuf| {
        crate::interrupt::check()?;
        Ok(Digest::of(file_name(file), &Report::open(file)?, names))
    };
    let readers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS);
    let results = std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(readers).max(1));
        let readers: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(digest).collect::<Vec<_>>()))
            .collect();
        let finish = |reader: std::thread::ScopedJoinHandle<_>| {
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        readers.into_iter().flat_map(finish).collect()
    });
    crate::interrupt::check().map(|()| results)
}
