//! Checking many nodes: each rank its own, then messages between them, then all against all.

use std::time::Duration;

use super::NodeCheck;
use crate::engine::{Length, Settings};
use crate::error::Result;
use crate::judge::check::{among_nodes, by_itself};
use crate::plan::check::{Path, Subject};
use crate::plan::pipe::Plan;
use crate::ranks::{Member, Ranks};
use crate::report::{
    CheckedNode, CheckedPath, Note, PathKind, PathVerdict, Rank, Report, Status, Test,
};
use crate::runner::{Progress, pipe};
use crate::units::{SizeRange, format_size};

/// How long a node's own check may keep the others waiting, beyond a burn-in and the timeout.
const PATIENCE: Duration = Duration::from_secs(120);
/// Where MPI libraries change to the protocols that register memory.
const MESSAGE_SIZES: SizeRange = SizeRange { first: 64 << 10, last: 1 << 20 };

/// Every rank's report holds each node's status, and rank 0's their paths too. If a rank is lost,
/// it holds what there is.
pub(crate) fn run(check: &NodeCheck, ranks: &Ranks, progress: Progress) -> (Report, Result<()>) {
    let mut report = check.list();
    let outcome = run_into(&mut report, check, ranks, progress);
    if let Err(error) = &outcome {
        report.status = report.status.worse(error.status());
        report.notes.push(Note::new("cut-short", error.to_string()));
    }
    (report, outcome)
}

fn run_into(
    report: &mut Report,
    check: &NodeCheck,
    ranks: &Ranks,
    progress: Progress,
) -> Result<()> {
    let patient =
        ranks.with_timeout(ranks.timeout() + PATIENCE + check.demands.burn_in.unwrap_or_default());
    // Ranks on one host would measure one another, so they take turns.
    let turn = (0..ranks.rank()).filter(|&other| ranks.shares_host_with(other)).count();
    for current in 0..=ranks.all_gather(&turn)?.into_iter().max().unwrap_or(0) {
        if current == turn {
            *report = check.run(progress);
        }
        patient.barrier()?;
    }
    let paths = report.check.iter().flat_map(|check| check.paths.clone());
    let own = CheckedNode {
        rank: ranks.rank(),
        host: report.host.clone(),
        status: report.status,
        // Only this rank has the tests.
        paths: paths.map(|path| CheckedPath { test: None, ..path }).collect(),
        findings: report
            .findings
            .iter()
            .filter(|finding| finding.status.is_problem())
            .cloned()
            .collect(),
    };
    // Verdicts travel first, since the message path may be the broken one.
    let mut nodes = ranks.gather(&own)?.unwrap_or_default();
    let behind = ranks.broadcast(&among_nodes(&mut nodes))?;
    for path in behind.into_iter().nth(ranks.rank() as usize).unwrap_or_default() {
        mark_slow(report, path);
    }
    let statuses = ranks.broadcast(&nodes.iter().map(|node| node.status).collect::<Vec<_>>())?;
    let listing = |(rank, member): (u32, &Member)| Rank {
        status: statuses.get(rank as usize).copied().unwrap_or_default(),
        ..member.listing(rank)
    };
    report.ranks = (0..).zip(ranks.members()).map(listing).collect();
    let judged = report.ranks.iter().filter(|other| [0, other.rank].contains(&ranks.rank()));
    report.status = judged.map(|rank| rank.status).fold(report.status, Status::worse);
    report.check.get_or_insert_default().nodes = nodes;

    let (mut path, outcome) = messages(report, check, ranks, progress)?;
    if check.demands.strict && path.verdict == PathVerdict::Skipped {
        path.verdict = PathVerdict::Fail;
    }
    report.status = report.status.worse(path.verdict.status());
    report.check.get_or_insert_default().paths.push(path);
    outcome
}

/// Puts a path that the other nodes showed to be slow in the place of this node's own verdict.
fn mark_slow(report: &mut Report, slow: CheckedPath) {
    let mut paths = report.check.iter_mut().flat_map(|check| &mut check.paths);
    let Some(own) = paths.find(|own| own.name == slow.name) else { return };
    if let Some(test) = own.test.and_then(|index| report.tests.get_mut(index)) {
        (test.status, test.reason) = (Status::Slow, slow.cause.clone());
    }
    *own = CheckedPath { test: own.test, ..slow };
}

/// A short ladder through the site's MPI, or through TCP if that is what joins the ranks.
fn messages(
    report: &mut Report,
    check: &NodeCheck,
    ranks: &Ranks,
    progress: Progress,
) -> Result<(CheckedPath, Result<()>)> {
    let transport = if ranks.mpi().is_some() { "mpi" } else { "tcp" };
    let mut path = Path::new(
        PathKind::Messages,
        format!("messages by {transport}"),
        Subject::Ranks,
        Vec::new(),
    );
    check.demands.profile.apply_to(&mut path);
    if let Err(unpaired) = pipe::check_ranks(ranks.size()) {
        return Ok((path.skipped(unpaired.to_string()).listing, Ok(())));
    }
    let plan = Plan {
        transports: vec![transport],
        range: MESSAGE_SIZES,
        repeats: Some(4),
        ..Plan::default()
    };
    let settings =
        Settings { length: Length::Iterations(3), warmups: 1, ..check.session.settings.clone() };
    let mut session =
        ranks.agree(pipe::Session::plan(plan, settings, false, ranks.mpi().is_some()))?;
    let journal = session.convene(ranks)?;
    let outcome = session.run(ranks, &journal, progress);
    let ladder = journal.report(outcome.as_ref().err());

    let (mut path, summary) =
        (path.listing, ladder.pipe.iter().flat_map(|pipe| &pipe.transports).next());
    by_itself(&mut path, ladder.status, summary.and_then(|summary| summary.top_gb_per_s));
    path.attempts = 1;
    path.cause = match ladder.tests.iter().find(|test| test.status == ladder.status) {
        _ if path.verdict == PathVerdict::Slow => Some("under the profile's floor".into()),
        Some(test) if path.verdict > PathVerdict::Slow => {
            let damaged = test.transfers.iter().find_map(|one| Some((one, one.faults.first()?)));
            let damage = damaged.map(|(one, fault)| {
                format!("{}, {}: {}", one.spec, format_size(one.bytes), fault.text)
            });
            damage.or(test.reason.clone()).map(|text| text + "; `busmark pipe` tells more")
        }
        _ => None,
    };
    let totals = report.check.get_or_insert_default();
    totals.checked_bytes += ladder.tests.iter().map(Test::checked_bytes).sum::<u64>();
    report.tests.extend(ladder.tests);
    (report.pipe, report.mpi) = (ladder.pipe, ladder.mpi);
    Ok((path, outcome))
}
