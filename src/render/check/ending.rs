//! The verdict, and what to do next.

use std::collections::BTreeSet;

use crate::render::words;
use crate::report::Note;
use crate::report::rerun::gpus_flag;
use crate::report::{Check, CheckedNode, FindingStatus, PathKind, PathVerdict, Report, Status};
use crate::units::{approximate_size, format_seconds};

pub(super) fn lines(report: &Report, check: &Check) -> Vec<String> {
    if super::is_dry_run(report, check) {
        let is_path = |name: &str| check.paths.iter().any(|path| path.name == name);
        let kinds = check.untested.iter().filter(|one| !is_path(&one.what));
        let kinds = kinds.map(|one| format!("skipped {}: {}", one.what, one.why));
        let paths = words::count(check.paths.len() as u64, "path");
        return kinds.chain([format!("Nothing was run: {paths}.")]).collect();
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
    [words::paragraph(0, &summary), caveats(report, check)].concat()
}

/// What the verdict does not cover, why to drain, and what to do next.
pub(super) fn caveats(report: &Report, check: &Check) -> Vec<String> {
    let mut untested = super::untested(check);
    if let more @ 2.. = untested.len().saturating_sub(if check.nodes.is_empty() {
        usize::MAX
    } else {
        super::MOST_APART
    }) {
        untested.splice(
            super::MOST_APART..,
            [format!("for {more} more reasons, which the HTML page lists")],
        );
    }
    let untested = untested.into_iter().map(|text| format!("Untested {text}"));
    let waived = Some(waived(report, check).join("; ")).filter(|names| !names.is_empty());
    let waived = waived.map(|names| format!("Waived: {names}."));
    let mut lines: Vec<_> =
        untested.chain(waived).flat_map(|text| words::paragraph(0, &text)).collect();
    // Scripts take this line whole, so it is never wrapped.
    lines.extend(report.drain_reason().map(|reason| format!("Reason: {reason}")));
    let next = if check.nodes.is_empty() {
        next_step(report, check)
    } else {
        next_step_for_cluster(report, check)
    };
    lines.extend(next.iter().flat_map(|step| words::paragraph(0, &format!("Next: {step}"))));
    lines
}

fn next_step_for_cluster(report: &Report, check: &Check) -> Option<String> {
    match report.status {
        Status::Pass => Some(after_pass(report, check, "the cluster")),
        _ if check.nodes.iter().any(CheckedNode::is_rejected) => Some(
            "take the rejected nodes out of service; `sudo busmark doctor` on one looks further."
                .into(),
        ),
        _ if report.culprits.iter().any(|culprit| culprit.scope.is_some()) => {
            Some("drain no node; mend what the hosts share, and check again.".into())
        }
        Status::Slow => Some("check again when the nodes are idle.".into()),
        _ => None,
    }
}

/// The names of what would have failed the check, on any node.
fn waived(report: &Report, check: &Check) -> Vec<String> {
    let findings = report.findings.iter().chain(check.nodes.iter().flat_map(|node| &node.findings));
    let rules = findings.filter(|one| one.waived && one.status == FindingStatus::Fail);
    let rules: BTreeSet<_> = rules.map(|finding| finding.rule.clone()).collect();
    let paths = check.paths.iter().chain(check.nodes.iter().skip(1).flat_map(|node| &node.paths));
    let paths: Vec<_> = paths.filter(|path| path.is_waived_failure()).cloned().collect();
    let groups = super::paths::alike(&paths, false);
    rules.into_iter().chain(groups.iter().map(|group| super::paths::label(group))).collect()
}

/// Whether every path of every node was measured. An older report has no list of the untested.
fn is_complete(check: &Check) -> bool {
    let nodes = check.nodes.iter().map(|node| (&node.paths, &node.untested));
    nodes.chain([(&check.paths, &check.untested)]).all(|(paths, untested)| {
        untested.is_empty() && paths.iter().all(|path| path.verdict != PathVerdict::Skipped)
    })
}

fn next_step(report: &Report, check: &Check) -> Option<String> {
    let worst =
        check.paths.iter().rev().max_by_key(|path| (!path.is_waived_failure(), path.verdict))?;
    let test = worst.test.and_then(|index| report.tests.get(index));
    let gpus = gpus_flag(&report.system);
    let again = test.and_then(|test| test.line.as_ref()).filter(|line| line.len() < 60);
    // `--nics` has numbered the NICs anew.
    let again =
        again.filter(|_| worst.kind != PathKind::Nic || !report.options.contains_key("nics"));
    let again = again
        .map(|line| format!(" To repeat it: `busmark run '{line}'{gpus}`."))
        .unwrap_or_default();
    let verdict = if worst.is_waived_failure() { PathVerdict::Pass } else { worst.verdict };
    Some(match verdict {
        PathVerdict::Corrupt => match words::routing_advice(report) {
            Some(advice) => format!("take this node out of service; {advice}{again}"),
            None => format!("take this node out of service, and see `busmark doctor`.{again}"),
        },
        PathVerdict::Error | PathVerdict::Slow => {
            format!("`sudo busmark doctor` looks further for the cause.{again}")
        }
        PathVerdict::Busy => "check again when the node is idle.".into(),
        _ if report.status == Status::Fail => "mend what failed above, and check again.".into(),
        _ if report.status != Status::Pass => return None,
        _ if !check.cluster_culprits.is_empty() => {
            "see the cluster's report; its fault is not in this node.".into()
        }
        _ => after_pass(report, check, "the node"),
    })
}

fn after_pass(report: &Report, check: &Check, what: &str) -> String {
    let findings = report.findings.iter().chain(check.nodes.iter().flat_map(|node| &node.findings));
    let has_remarks = findings
        .into_iter()
        .any(|one| matches!(one.status, FindingStatus::Warn | FindingStatus::Unknown));
    if report.notes.iter().any(|note| note.code == Note::UNVERIFIED) {
        format!("check again without --verify, before trusting {what} with data.")
    } else if !is_complete(check) {
        "this pass holds only for what was tested.".into()
    } else if !waived(report, check).is_empty() {
        "this pass holds only with its waivers.".into()
    } else if has_remarks {
        format!(
            "{what} is fit for use; `busmark doctor` explains the rules that warn or are unknown."
        )
    } else {
        format!("nothing; {what} is fit for use.")
    }
}
