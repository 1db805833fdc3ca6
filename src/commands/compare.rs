//! `compare`: saved reports, held against a baseline or against each other.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::input::file_name;
use crate::judge::compare::{self, Digest, Names};
use crate::os::thread::map_in_parallel;
use crate::report::{Command, Report};

pub(crate) const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;
/// Each reader holds one whole report in memory.
const MAX_READERS: usize = 4;
const NAMED_BAD_FILES: usize = 10;

/// Without `baselines`, the digests are a fleet.
pub(crate) fn compare(
    digests: &[Digest],
    baselines: Option<&[Digest]>,
    tolerance_percent: f64,
) -> Result<Report> {
    if baselines.is_none() && digests.iter().map(Digest::count_of_nodes).sum::<usize>() < 2 {
        return Err(Error::input(
            "one report has nothing to be compared with: name more, or a --baseline",
        ));
    }
    let mut report = Report::blank(Command::Compare);
    report.options.insert("tolerance".into(), tolerance_percent.to_string());
    compare::fill(&mut report, digests, baselines, tolerance_percent / 100.0).map(|()| report)
}

/// The digests of these files and of the reports in these folders, each once. `refuse_unsupported` may refuse
/// a file whose report would be compared.
pub(crate) fn read(
    paths: &[PathBuf],
    names: &Names,
    refuse_unsupported: &dyn Fn(&Path) -> Result<()>,
) -> Result<Vec<Digest>> {
    let files = report_files(paths)?;
    let (mut digests, mut errors) = (Vec::new(), Vec::new());
    for (file, result) in files.iter().zip(digest_all(&files, names)?) {
        match result {
            Ok(digest) if digest.command != Command::Compare.name() => {
                refuse_unsupported(file)?;
                digests.push(digest);
            }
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

/// These files and the JSON files in these folders, each once.
pub(crate) fn report_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(if path.is_dir() { reports_in(path)? } else { vec![path.clone()] });
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(fs::canonicalize(file).unwrap_or_else(|_| file.clone())));
    Ok(files)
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
    let chunks: Vec<_> = files.chunks(files.len().div_ceil(readers).max(1)).collect();
    let results = map_in_parallel(&chunks, |chunk| chunk.iter().map(digest).collect::<Vec<_>>());
    crate::interrupt::check().map(|()| results.into_iter().flatten().collect())
}
