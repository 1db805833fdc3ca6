//! The verdict, and what to do next.

use crate::render::words;
use crate::report::rerun::gpus_flag;
use crate::report::{Check, FindingStatus, PathVerdict, Report, Status};
use crate::units::{approximate_size, format_seconds};

pub(super) fn lines(report: &Report, check: &Check) -> Vec<String> {
    if super::is_dry_run(report, check) {
        return vec![format!(
            "Nothing was run: {}.",
            words::count(check.paths.len() as u64, "path")
        )];
    }
    let mut verdicts: Vec<_> = check.paths.iter().map(|path| path.verdict).collect();
    verdicts.sort_unstable_by(|a, b| b.cmp(a));
    let counts =
        verdicts.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0].name()));
    let rules = |status| report.findings.iter().filter(|finding| finding.status == status).count();
    let [failed, warned, unknown] =
        [FindingStatus::Fail, FindingStatus::Warn, FindingStatus::Unknown].map(rules);
    let rounds =
        if check.rounds > 1 { format!(", in {} rounds", check.rounds) } else { String::new() };
    let checked = match check.checked_bytes {
        0 => "Nothing".into(),
        bytes => approximate_size(bytes),
    };
    let summary = format!(
        "{}. Paths: {}. Rules: {failed} fail, {warned} warn, {unknown} unknown. \
         {checked} verified in {}{rounds}.",
        report.status.name().to_uppercase(),
        counts.collect::<Vec<_>>().join(", "),
        format_seconds(report.elapsed_seconds),
    );
    let next = next_step(report, check, warned + unknown > 0).map(|step| format!("Next: {step}"));
    [summary].into_iter().chain(next).flat_map(|text| words::paragraph(0, &text)).collect()
}

fn next_step(report: &Report, check: &Check, has_remarks: bool) -> Option<String> {
    let worst = check.paths.iter().rev().max_by_key(|path| path.verdict)?;
    let test = worst.test.and_then(|index| report.tests.get(index));
    let gpus = gpus_flag(&report.system);
    let again = test.and_then(|test| test.line.as_ref()).filter(|line| line.len() < 60);
    let again = again
        .map(|line| format!(" To repeat it: `busmark run '{line}'{gpus}`."))
        .unwrap_or_default();
    let odd_node = check.nodes.iter().find(|node| node.rank > 0 && node.status != Status::Pass);
    Some(match worst.verdict {
        PathVerdict::Corrupt => {
            format!("take this node out of service, and see `busmark doctor`.{again}")
        }
        PathVerdict::Error | PathVerdict::Slow => {
            format!("`sudo busmark doctor` looks further for the cause.{again}")
        }
        PathVerdict::Busy => "check again when the node is idle.".into(),
        _ if odd_node.is_some() => format!("run `busmark check` on {}.", odd_node?.host),
        _ if report.status == Status::Fail => "mend what failed above, and check again.".into(),
        _ if report.status != Status::Pass => return None,
        _ if report.notes.iter().any(|note| note.code == "unverified") => {
            "check again without --verify, before trusting the node with data.".into()
        }
        _ if has_remarks => {
            "the node is fit for use; `busmark doctor` explains the rules that warn or are unknown."
                .into()
        }
        _ => return None,
    })
}
