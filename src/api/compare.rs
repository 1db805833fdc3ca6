//! Comparing reports from a Rust program.

use crate::commands::compare::{self, DEFAULT_TOLERANCE_PERCENT};
use crate::error::Error;
use crate::judge::compare::{Against, Digest, Names};
use crate::report::Report;

/// How to compare. Start from [`CompareOptions::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompareOptions {
    /// Earlier reports to hold the others against. Without any, they are held against each other.
    pub baseline: Vec<Report>,
    /// Changes of speed up to this many percent pass. The default is 5.
    pub tolerance_percent: Option<f64>,
    /// Whether to read each host's reports as a series in time, as `--history` does.
    pub history: bool,
}

/// Finds the odd node among reports, or what changed since a baseline, as `busmark compare` does.
/// In place of a file's name, the result has each report's place in its list, such as `report 0`.
pub fn compare(reports: &[Report], options: &CompareOptions) -> Result<Report, Error> {
    let tolerance = options.tolerance_percent.unwrap_or(DEFAULT_TOLERANCE_PERCENT);
    if !(0.0..100.0).contains(&tolerance) {
        return Err(Error::input("the tolerance must be from 0 to under 100 percent"));
    }
    if reports.is_empty()
        || reports.iter().chain(&options.baseline).any(|one| one.comparison.is_some())
    {
        return Err(Error::input(
            "there must be a report to compare, and none may be a comparison",
        ));
    }
    if options.history && !options.baseline.is_empty() {
        return Err(Error::input(
            "a history has no baseline: give the earlier reports with the others",
        ));
    }
    let digester = if options.history { Digest::for_history } else { Digest::of };
    let names = Names::default();
    let digests = |list: &str, reports: &[Report]| -> Vec<Digest> {
        let digest = |(index, report)| digester(format!("{list} {index}"), report, &names);
        reports.iter().enumerate().map(digest).collect()
    };
    let (new, old) = (digests("report", reports), digests("baseline", &options.baseline));
    let against = match &old[..] {
        _ if options.history => Against::History,
        [] => Against::EachOther,
        old => Against::Baselines(old, compare::is_fleet(&new)),
    };
    compare::compare(&new, against, tolerance)
}
