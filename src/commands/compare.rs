//! `compare`: saved reports, held against a baseline, their past or each other.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::input::file_name;
use crate::judge::compare::{self, Against, Digest};
use crate::os::thread::map_in_parallel;
use crate::report::{Command, Report};

pub(crate) const DEFAULT_TOLERANCE_PERCENT: f64 = 5.0;
/// Each reader holds one whole report in memory.
const MAX_READERS: usize = 4;
const NAMED_BAD_FILES: usize = 10;
/// How deep the reports of a history may lie in its folder, and how many there may be.
const MAX_HISTORY_DEPTH: usize = 4;
const MAX_HISTORY_FILES: usize = 200_000;

/// Makes the digest of the report in a file of this name.
pub(crate) type Digester<'a> = &'a (dyn Fn(String, &Report) -> Digest + Sync);

pub(crate) fn compare(
    digests: &[Digest],
    against: Against,
    tolerance_percent: f64,
) -> Result<Report> {
    if matches!(against, Against::EachOther) && !is_fleet(digests) {
        return Err(Error::input(
            "one report has nothing to be compared with: name more, or a --baseline",
        ));
    }
    let mut report = Report::blank(Command::Compare);
    report.options.insert("tolerance".into(), tolerance_percent.to_string());
    compare::fill(&mut report, digests, against, tolerance_percent / 100.0).map(|()| report)
}

/// Whether they are of more than one node.
pub(crate) fn is_fleet(digests: &[Digest]) -> bool {
    digests.iter().flat_map(Digest::each_node).nth(1).is_some()
}

/// The digests of these files, of which the user has `named` some. `protect` may refuse a file whose
/// report would be compared.
pub(crate) fn read(
    files: &[PathBuf],
    named: &[PathBuf],
    digester: Digester,
    protect: &dyn Fn(&Path) -> Result<()>,
) -> Result<Vec<Digest>> {
    let (mut digests, mut errors) = (Vec::new(), Vec::new());
    for (file, result) in files.iter().zip(digest_all(files, digester)?) {
        match result {
            Ok(digest) if digest.command != Command::Compare.name() => {
                protect(file)?;
                digests.push(digest);
            }
            // A folder may well hold the result of comparing it.
            Ok(_) if !named.contains(file) => {}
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
    files_in(paths, None)
}

/// The same, with the folders below them, such as one for each host or day.
pub(crate) fn history_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let files = files_in(paths, Some(MAX_HISTORY_DEPTH))?;
    if files.len() > MAX_HISTORY_FILES {
        return Err(Error::input(format!(
            "the history is over the limit of {MAX_HISTORY_FILES} files"
        )));
    }
    Ok(files)
}

fn files_in(paths: &[PathBuf], depth: Option<usize>) -> Result<Vec<PathBuf>> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let found = if path.is_dir() {
            reports_in(path, depth, &mut HashSet::new())?
        } else {
            vec![path.clone()]
        };
        if found.is_empty() {
            return Err(Error::input(format!("{} holds no .json file", file_name(path))));
        }
        files.extend(found.into_iter().filter(|file| seen.insert(real_path(file))));
    }
    Ok(files)
}

fn real_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// With a `depth`, it enters that many levels of folders, but no hidden one and none twice.
fn reports_in(
    folder: &Path,
    depth: Option<usize>,
    entered: &mut HashSet<PathBuf>,
) -> Result<Vec<PathBuf>> {
    crate::interrupt::check()?;
    let name = file_name(folder);
    entered.insert(real_path(folder));
    let entries = fs::read_dir(folder).and_then(|all| all.map(|one| Ok(one?.path())).collect());
    let mut entries: Vec<PathBuf> =
        entries.map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
    entries.sort();
    let mut files = Vec::new();
    for entry in entries {
        let is_json = entry.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
        let is_hidden =
            entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_json && entry.is_file() {
            files.push(entry);
        } else if let Some(depth) = depth
            && entry.is_dir()
            && !is_hidden
            && !entered.contains(&real_path(&entry))
        {
            let depth = depth.checked_sub(1).ok_or_else(|| {
                Error::input(format!(
                    "{} is over the limit of {MAX_HISTORY_DEPTH} levels of folders",
                    file_name(&entry)
                ))
            })?;
            files.extend(reports_in(&entry, Some(depth), entered)?);
        }
    }
    Ok(files)
}

fn digest_all(files: &[PathBuf], digester: Digester) -> Result<Vec<Result<Digest>>> {
    let digest = |file: &PathBuf| {
        crate::interrupt::check()?;
        Ok(digester(file_name(file), &Report::open(file)?))
    };
    let readers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_READERS);
    let chunks: Vec<_> = files.chunks(files.len().div_ceil(readers).max(1)).collect();
    let results = map_in_parallel(&chunks, |chunk| chunk.iter().map(digest).collect::<Vec<_>>());
    crate::interrupt::check().map(|()| results.into_iter().flatten().collect())
}
