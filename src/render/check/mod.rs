//! The page of `busmark check`.

mod ending;
mod nodes;
mod paths;
mod rows;
mod untested;

pub(super) use paths::over_limit;
pub(super) use rows::csv;
pub(super) use untested::sentences as untested;

use super::words;
use crate::report::{BurnIn, Check, Detail, Finding, FindingStatus, Report, Status};

/// More paths or nodes with one verdict than this share a line.
const MOST_APART: usize = 4;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let nothing = Check::default();
    let check = report.check.as_ref().unwrap_or(&nothing);
    if !check.nodes.is_empty() {
        return nodes::lines(report, check);
    }
    let explains = report.has_detail(Detail::Explain);
    let paths = match is_dry_run(report, check) {
        true => paths::listing(&check.paths, &report.tests),
        false => paths::table(report, check, explains),
    };
    let mut blocks =
        vec![vec![super::topo::heading(&report.system)], super::culprits::lines(report), paths];
    if explains {
        blocks.push(check.paths.iter().flat_map(paths::arithmetic).collect());
    }
    let damaged = report.tests.iter().filter(|test| test.status == Status::Corrupt);
    let summaries = damaged.filter_map(|test| {
        Some(format!("{}: {}", test.name, super::memtest::remarks(test).into_iter().next()?))
    });
    blocks.push(summaries.flat_map(|text| words::paragraph(0, &text)).collect());
    blocks.extend(check.burn_in.as_ref().map(faults));
    let shared = check.cluster_culprits.iter().map(|one| format!("Not on this node: {}", one.text));
    blocks.push(shared.take(MOST_APART).flat_map(|text| words::paragraph(0, &text)).collect());
    blocks.push(findings(&report.findings));
    blocks.push(
        report
            .notes
            .iter()
            .flat_map(|note| words::note(0, note))
            .chain(ending::lines(report, check))
            .collect(),
    );
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new())
}

/// The first faults of a burn-in, with their times.
fn faults(burn_in: &BurnIn) -> Vec<String> {
    let shown = burn_in.faults.iter().take(MOST_APART).map(|one| {
        format!("after {:.0} s on {}: {}", one.seconds, one.path, words::fault(&one.fault))
    });
    let others = burn_in.fault_count.saturating_sub(MOST_APART as u64);
    let more = (others > 0).then(|| format!("and {}", words::count(others, "more fault")));
    shown.chain(more).flat_map(|text| words::paragraph(0, &text)).collect()
}

fn is_dry_run(report: &Report, check: &Check) -> bool {
    check.rounds == 0 && report.status == Status::Skipped
}

/// What is broken in full, and a line for each setting that may cost speed.
pub(super) fn findings(findings: &[Finding]) -> Vec<String> {
    let finding = |one: &Finding| match one.status {
        FindingStatus::Fail => {
            super::doctor::finding(&Finding { consequence: String::new(), ..one.clone() })
        }
        FindingStatus::Warn => words::paragraph(0, &format!("warn {}: {}", one.rule, one.evidence)),
        _ => Vec::new(),
    };
    findings.iter().flat_map(finding).collect()
}
