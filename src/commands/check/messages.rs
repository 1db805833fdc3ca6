//! A short `pipe` among the ranks, at the sizes where MPI libraries go wrong.

use crate::commands::pipe;
use crate::engine::{Length, Settings};
use crate::error::Result;
use crate::judge::check::verdict::{add_path, apply_strictness};
use crate::judge::check::{by_itself, coverage, marks, waivers};
use crate::plan::check::{Criteria, Path, Subject};
use crate::plan::pipe::{Plan, partner};
use crate::ranks::Ranks;
use crate::report::{
    CheckedPath, Culprit, FabricLink, PathKind, PathVerdict, Report, Scope, Status, Test,
};
use crate::session::{Context, Reports, Request, Size};
use crate::units::{SizeRange, format_size};

/// Where MPI libraries change to the protocols that register memory.
const MESSAGE_SIZES: SizeRange = SizeRange { first: 64 << 10, last: 1 << 20 };
/// On a link under this rate, each size is sent only once.
const BRIEF_UNDER_GB_PER_S: f64 = 0.5;
/// The ranks that take no part wait this many timeouts.
const WAITED_TIMEOUTS: u32 = 8;

/// All ranks call it together, after their verdicts are in, since a lost message may end them all.
pub(super) fn run(
    reports: &mut Reports,
    criteria: &Criteria,
    settings: &Settings,
    ranks: &Ranks,
    context: &mut Context,
) -> Result<()> {
    if !criteria.measures_between_ranks(PathKind::Messages) {
        return Ok(());
    }
    let transport = if ranks.mpi().is_some() { "mpi" } else { "tcp" };
    let mut path = Path::new(
        PathKind::Messages,
        format!("messages by {transport}"),
        Subject::Other,
        Vec::new(),
    );
    marks::apply_to(&mut path, &reports.own.system, &criteria.profile);
    path.listing.waived = waivers::covers(criteria, &path.listing);
    let chosen = reports.whole.as_ref().map(|whole| choose(whole, transport, ranks));
    let (members, is_brief) = ranks.broadcast(&chosen.unwrap_or_default())?;
    let outcome = match ranks.subset(&members) {
        Some(among) => {
            let (ladder, outcome) = climb(transport, is_brief, settings, &among, context)?;
            enter(reports, path.listing, &ladder, criteria, &among);
            outcome
        }
        None => {
            let mut path = path.skipped("rank 0 has no partner that it reaches well");
            if path.listing.floor_gb_per_s.is_some() {
                coverage::fail_if_floor_is_unmet(&mut path);
            }
            reports.whole.iter_mut().for_each(|whole| add(whole, path.listing.clone(), criteria));
            Ok(())
        }
    };
    outcome.and_then(|()| ranks.with_timeout(WAITED_TIMEOUTS * ranks.timeout()).barrier())
}

/// The ranks that take part, and whether their link is slow. Where the fabric test has covered every
/// host, one sound pair stands for the library.
fn choose(whole: &Report, transport: &str, ranks: &Ranks) -> (Vec<u32>, bool) {
    let lost = ranks.lost();
    let mut present: Vec<_> = (0..ranks.size()).filter(|rank| !lost.contains_key(rank)).collect();
    let mut tests = whole.check.iter().flat_map(|check| &check.fabric);
    let Some(test) = tests.find(|test| test.transport == transport) else {
        present.truncate(present.len() / 2 * 2);
        return (present, false);
    };
    let links: Vec<_> =
        test.links.iter().filter(|link| link.from == whole.host || link.to == whole.host).collect();
    let with = |&rank: &u32| {
        let host = &ranks.members()[rank as usize].host;
        let own: Vec<_> =
            links.iter().filter(|link| link.from == *host || link.to == *host).collect();
        let rate = |link: &&&FabricLink| link.gb_per_s.filter(|_| link.status == Status::Pass);
        let rates = Option::<Vec<_>>::from_iter(own.iter().map(rate))?;
        Some((vec![0, rank], rates.into_iter().reduce(f64::min)? < BRIEF_UNDER_GB_PER_S))
    };
    present[1..].iter().find_map(with).unwrap_or_default()
}

/// The report of the ladder, and what cut it short.
fn climb(
    transport: &'static str,
    is_brief: bool,
    settings: &Settings,
    ranks: &Ranks,
    context: &mut Context,
) -> Result<(Report, Result<()>)> {
    let (repeats, iterations, warmups) = if is_brief { (1, 1, 0) } else { (4, 3, 1) };
    let plan = Plan {
        transports: vec![transport],
        range: MESSAGE_SIZES,
        repeats: Some(repeats),
        ..Plan::default()
    };
    let settings = Settings { length: Length::Iterations(iterations), warmups, ..settings.clone() };
    let request = Request::new(settings, Size::Given(MESSAGE_SIZES));
    let mut session = ranks.agree(pipe::Session::plan(plan, request, ranks.mpi().is_some()))?;
    let journal = session.verify_same_plan(ranks)?;
    let outcome = session.run(ranks, &journal, &mut |doing, done| context.progress(doing, done));
    Ok((journal.report(outcome.as_ref().err()), outcome))
}

fn add(report: &mut Report, mut path: CheckedPath, criteria: &Criteria) {
    apply_strictness(&mut path, criteria);
    report.status = report.status.worse(path.status());
    add_path(report.check.get_or_insert_default(), path);
}

/// The cluster's report gets the ladder, and a node's own unless the trouble is not that node's.
fn enter(
    reports: &mut Reports,
    mut path: CheckedPath,
    ladder: &Report,
    criteria: &Criteria,
    ranks: &Ranks,
) {
    // The slowest pair counts, at the size that suits it best.
    let best = |pair: usize| {
        ladder.tests.iter().filter_map(|test| test.transfers.get(pair)?.gb_per_s).reduce(f64::max)
    };
    let slowest = (0..ranks.size() as usize / 2).filter_map(best).reduce(f64::min);
    by_itself(&mut path, ladder.status, slowest.filter(|_| ladder.status == Status::Pass));
    (path.attempts, path.cause) = (1, cause(path.verdict, ladder));
    let culprits = match ranks.mpi() {
        Some(mpi) if path.verdict > PathVerdict::Slow && !path.waived => {
            let (library, cause) =
                (&mpi.description.path, path.cause.as_deref().unwrap_or_default());
            let text = format!("the MPI library ({library}), and no host: {cause}");
            vec![Culprit {
                scope: Some(Scope::Mpi),
                status: path.status(),
                text,
                ..Culprit::default()
            }]
        }
        Some(_) => Vec::new(),
        None => damaging_pairs(ladder, ranks),
    };
    let (rank, other) =
        (ranks.world_rank(ranks.rank()), ranks.world_rank(partner(ranks.rank(), ranks.size())));
    let own: Vec<_> = culprits
        .iter()
        .filter(|one| one.scope.is_none() && [rank, other].contains(&one.rank))
        .cloned()
        .collect();
    let fill = |report: &mut Report, culprits: Vec<Culprit>| {
        add(report, path.clone(), criteria);
        Culprit::merge(&mut report.culprits, culprits);
        Culprit::sort_worst_first(&mut report.culprits);
        report.check.get_or_insert_default().checked_bytes +=
            ladder.tests.iter().map(Test::checked_bytes).sum::<u64>();
        report.tests.extend(ladder.tests.iter().cloned());
        (report.pipe, report.mpi) = (ladder.pipe.clone(), ladder.mpi.clone());
    };
    if path.status() == Status::Pass || !own.is_empty() {
        fill(&mut reports.own, own);
    }
    let shared = culprits.iter().filter(|one| one.scope.is_some()).cloned();
    reports.own.check.get_or_insert_default().cluster_culprits.extend(shared);
    let Some(whole) = &mut reports.whole else { return };
    let damaged = damaged_pairs(ladder, ranks).into_iter().flat_map(|(pair, _)| pair);
    for rank in damaged.filter(|_| ranks.mpi().is_none()) {
        whole.ranks[rank as usize].status = Status::Corrupt;
        let nodes = whole.check.iter_mut().flat_map(|check| &mut check.nodes);
        nodes.filter(|node| node.rank == rank).for_each(|node| node.status = Status::Corrupt);
    }
    fill(whole, culprits);
}

fn cause(verdict: PathVerdict, ladder: &Report) -> Option<String> {
    if verdict == PathVerdict::Slow {
        return Some("under the profile's floor".into());
    }
    let test = ladder
        .tests
        .iter()
        .find(|test| verdict > PathVerdict::Slow && test.status == ladder.status)?;
    let damaged = test.transfers.iter().find_map(|one| Some((one, one.faults.first()?)));
    let damage = damaged
        .map(|(one, fault)| format!("{}, {}: {}", one.spec, format_size(one.bytes), fault.text));
    damage.or(test.reason.clone()).map(|text| text + "; `busmark pipe` tells more")
}

/// The pairs between which messages were damaged, by their ranks in the report, with the first fault.
fn damaged_pairs<'a>(ladder: &'a Report, ranks: &Ranks) -> Vec<([u32; 2], &'a str)> {
    let mut pairs: Vec<([u32; 2], &str)> = Vec::new();
    for transfer in ladder.tests.iter().flat_map(|test| &test.transfers) {
        let (Some(rank), Some(fault)) = (transfer.rank, transfer.faults.first()) else { continue };
        let pair = [rank, partner(rank, ranks.size())].map(|end| ranks.world_rank(end));
        if pairs.iter().all(|(known, _)| !known.contains(&pair[0])) {
            pairs.push((pair, &fault.text));
        }
    }
    pairs
}

fn damaging_pairs(ladder: &Report, ranks: &Ranks) -> Vec<Culprit> {
    let host = |rank| {
        (0..ranks.size())
            .find(|&at| ranks.world_rank(at) == rank)
            .map(|at| ranks.members()[at as usize].host.clone())
    };
    let culprit = |([rank, other], fault): ([u32; 2], &str)| {
        let [host, peer] = [rank, other].map(|end| host(end).unwrap_or_default());
        let text = format!(
            "the messages between {host} (rank {rank}) and {peer} (rank {other}): damaged data: {fault}"
        );
        Culprit {
            host,
            rank,
            peer: Some(peer),
            status: Status::Corrupt,
            text,
            ..Culprit::default()
        }
    };
    damaged_pairs(ladder, ranks).into_iter().map(culprit).collect()
}
