//! The path `collective`: a short all-reduce within a node, and one across the sound nodes.

use std::collections::BTreeMap;

use super::node::NodeCheck;
use crate::backends::collective::Nccl;
use crate::commands::collective::Session;
use crate::error::{Error, Result};
use crate::integrity::operands::ElementType;
use crate::judge::check::amendment::Amendment;
use crate::judge::check::marks::is_partition;
use crate::judge::check::roster::unmeasured;
use crate::judge::check::{Outcome, by_itself, collective};
use crate::plan::check::gpus::{ACROSS_NODES, WITHIN_NODE, is_measured};
use crate::plan::check::{Criteria, Path};
use crate::plan::collective::{Collective, Plan};
use crate::plan::memtest::is_in_use;
use crate::ranks::Ranks;
use crate::report::{
    CheckedPath, Culprit, Note, PathKind, PathVerdict, Report, Scope, Status, Test, Untested,
};
use crate::session::{Context, Observer, Progress, Reports, Request, Size};
use crate::system::System;
use crate::units::SizeRange;

/// The library for a collective on these GPUs, or why there can be none.
fn library(gpus: &[u32], system: &System, criteria: &Criteria) -> Result<&'static Nccl> {
    let gpus: Vec<_> = gpus.iter().map(|&index| &system.gpus[index as usize]).collect();
    let obstacle = gpus.iter().find_map(|gpu| match () {
        _ if !gpu.runs_kernels => Some(format!("busmark has no kernels for {}", gpu.architecture)),
        _ if is_partition(system, gpu) => Some("the GPUs are partitioned".into()),
        _ => is_in_use(system, gpu).then(|| "another process is using a GPU".into()),
    });
    match (obstacle, gpus.first()) {
        (None, Some(gpu)) => Nccl::load(criteria.nccl_lib.as_deref(), gpu.vendor),
        (why, _) => Err(Error::unavailable(why.unwrap_or("it has no GPU".into()))),
    }
}

/// The reasons of the dynamic linker follow in further lines.
fn in_short(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

/// Takes the path out if it cannot run, and returns it as untested. A node needs no such library to
/// be sound, so it stays as a skipped path only if it was asked for.
pub(super) fn probe(
    paths: &mut Vec<Path>,
    system: &System,
    criteria: &Criteria,
) -> Result<Option<Untested>> {
    let is_due = |path: &Path| path.listing.kind == PathKind::Collective && path.test.is_some();
    let Some(index) = paths
        .iter()
        .position(is_due)
        .filter(|_| criteria.leaves_out(PathKind::Collective).is_none())
    else {
        return Ok(None);
    };
    match library(paths[index].gpus(), system, criteria) {
        Ok(_) => Ok(None),
        Err(error @ Error::Input(_)) => Err(error),
        Err(error) if criteria.demands(PathKind::Collective) => {
            paths[index] = paths[index].clone().skipped(in_short(&error));
            Ok(None)
        }
        Err(error) => Ok(Some(Untested::new(paths.remove(index).listing.name, in_short(&error)))),
    }
}

/// Passes on what a collective is doing, but not its results.
struct Relay<'a>(Progress<'a>);

impl Observer for Relay<'_> {
    fn progress(&mut self, doing: &str, done: f64) {
        (self.0)(doing, done);
    }
}

impl NodeCheck {
    /// All of `ranks` call it together. Sums of integers hide no flipped bit.
    fn all_reduce(
        &self,
        (gpus, nccl): (Vec<u32>, Option<&'static Nccl>),
        (bytes, floor_gb_per_s): (u64, Option<f64>),
        ranks: &Ranks,
        progress: Progress,
    ) -> Result<Reports> {
        let sizes = SizeRange { first: bytes.max(4), last: bytes.max(4) };
        let plan = Plan {
            types: vec![ElementType::U32],
            floor_gb_per_s,
            ..Plan::of(Collective::AllReduce, sizes)
        };
        let mut settings = self.session.settings.clone();
        // The first call connects the ranks.
        settings.warmups = settings.warmups.max(1);
        let (request, hardware) =
            (Request::new(settings, Size::Given(sizes)), self.session.hardware.clone());
        let session = Session { plan, request, hardware, gpus, nccl };
        session.execute(ranks, &mut Context::without_outputs(&mut Relay(progress)))
    }

    /// Measures the path of this index in a round, after the links beneath it.
    pub(super) fn all_reduce_within(
        &mut self,
        round: &mut [Outcome],
        index: usize,
        context: &mut Context,
        done: f64,
    ) {
        let (gpus, bytes) = (round[index].planned.gpus().to_vec(), self.session.sizes.last);
        let is_broken = |one: &&Outcome| {
            one.path.verdict >= PathVerdict::Error && !one.planned.gpus().is_empty()
        };
        let broken = round.iter().find(is_broken).map(|one| one.path.name.clone());
        let (mut path, mut links) = (round[index].path.clone(), None);
        self.session.free_buffers();
        let mut run = || {
            let system = &self.session.hardware.system;
            broken
                .iter()
                .try_for_each(|name| Err(Error::unavailable(format!("{name} has failed"))))?;
            let nccl = library(&gpus, system, &self.criteria)?;
            links = collective::set_marks_within(
                &mut path,
                (&gpus, system),
                bytes,
                round,
                &nccl.description,
            );
            let (ranks, floor) =
                (Ranks::alone(self.session.settings.timeout)?, path.floor_gb_per_s);
            let progress = &mut |doing: &str, _| context.progress(doing, done);
            let reports =
                self.all_reduce((gpus.clone(), Some(nccl)), (bytes, floor), &ranks, progress)?;
            match reports.ending {
                Some(error @ Error::Unavailable(_)) if reports.own.status == Status::Error => {
                    Err(error)
                }
                _ => Ok(reports.own),
            }
        };
        let (report, skipped) = match run() {
            Ok(report) => (report, None),
            Err(error) => (Report::default(), Some(error)),
        };
        let mut test = report.tests.first().cloned().unwrap_or_default();
        (test.name, test.place) = (WITHIN_NODE.into(), None);
        test.reason = skipped.as_ref().map(in_short).or(test.reason);
        let is_named = |gpu: &&u32| {
            let name = Some(format!("G{gpu}"));
            report.culprits.iter().any(|culprit| culprit.device == name || culprit.peer == name)
        };
        (round[index].bad_gpus, round[index].path) =
            (gpus.iter().filter(is_named).copied().collect(), path);
        let library = report.collective_library.clone().unwrap_or_default();
        self.state.edit(|state| state.set_collective_library(report.collective_library.clone()));
        self.enter(round, index, test, context);
        let path = &mut round[index].path;
        if matches!(path.verdict, PathVerdict::Slow | PathVerdict::Marginal) {
            path.cause = Some(collective::shortfall(path, links, &library));
        }
    }

    /// The GPUs that it gives to the collective across nodes with their library, or why it gives none.
    fn offer(&self, report: &Report) -> Result<(Vec<u32>, &'static Nccl)> {
        let system = &self.session.hardware.system;
        let is_card = |&index: &u32| {
            is_measured(system, &system.gpus[index as usize]) && !system.repeats_gpu(index)
        };
        let gpus: Vec<_> = (0..system.gpus.len() as u32).filter(is_card).collect();
        let paths = report.check.iter().flat_map(|check| &check.paths);
        let failed_within = paths.filter(|path| path.name == WITHIN_NODE && path.attempts > 0);
        let failed_within = failed_within
            .filter(|path| path.verdict == PathVerdict::Skipped)
            .find_map(|path| path.cause.clone());
        let nccl = library(&gpus, system, &self.criteria)?;
        match failed_within {
            _ if self.criteria.skips_nics() => Err(Error::unavailable("the NICs are left out")),
            _ if !report.culprits.is_empty() => Err(Error::unavailable("the node has a fault")),
            Some(why) => Err(Error::unavailable(why)),
            None => Ok((gpus, nccl)),
        }
    }

    /// All of `ranks` call it together, each with its own `report` so far. Returns what this node
    /// learns and, on rank 0, what belongs to no node. After an error of the latter, they are out of step.
    pub(super) fn all_reduce_across(
        &self,
        report: &Report,
        ranks: &Ranks,
        progress: Progress,
    ) -> Result<Across> {
        let offer = self.offer(report);
        let links = offer
            .iter()
            .filter_map(|(gpus, _)| collective::links_to_other_nodes(report, gpus.len()))
            .next();
        let own = (u32::from(offer.is_ok()), self.session.sizes.last, links);
        let least = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(f64::min);
        let (count, bytes, links) =
            ranks.reduce(own, |a, b| (a.0 + b.0, a.1.min(b.1), least(a.2, b.2)))?;
        let mut path = CheckedPath {
            name: ACROSS_NODES.into(),
            kind: PathKind::Collective,
            ..CheckedPath::default()
        };
        let links = collective::set_marks_across(&mut path, links, bytes);
        let has_dead_links = report
            .check
            .iter()
            .flat_map(|check| &check.cluster_culprits)
            .any(|one| one.scope != Some(Scope::Mpi));
        let reports = match () {
            _ if count < 2 => Err(Error::unavailable("no other node can take part")),
            _ if ranks.broadcast(&has_dead_links)? => {
                Err(Error::unavailable("the fabric has a fault"))
            }
            _ => {
                let (gpus, nccl) = offer.clone().ok().unzip();
                self.all_reduce(
                    (gpus.unwrap_or_default(), nccl),
                    (bytes, path.floor_gb_per_s),
                    ranks,
                    progress,
                )
            }
        };
        let ending = reports
            .as_ref()
            .map_or_else(|error| Some(error.clone()), |reports| reports.ending.clone());
        let whole = reports.as_ref().ok().and_then(|reports| reports.whole.as_ref());
        let has_started = |test: &Test| {
            test.transfers.iter().any(|one| one.moved_bytes > 0) || test.status == Status::Corrupt
        };
        let was_measured = ranks.have_failed()
            || ranks.broadcast(&whole.is_some_and(|whole| whole.tests.iter().any(has_started)))?;
        let (mut own, mut shared) = (Amendment::default(), Amendment::default());
        let mut nodes = BTreeMap::new();
        if let Some(whole) = whole.filter(|_| was_measured && ending != Some(Error::Interrupted)) {
            nodes = judge(&mut path, links, whole, ranks, &mut shared);
        }
        if let Some(error) = ending.clone().filter(|_| ranks.have_failed()) {
            return Ok(Across { own, shared, ending: Some(error) });
        }
        let (path, culprits) = ranks.scatter(|rank| {
            let own = nodes.remove(&ranks.world_rank(rank)).unwrap_or_default();
            let culprits = [own, shared.culprits.clone()].concat();
            let is_own =
                path.status() == Status::Pass || culprits.iter().any(|one| one.scope.is_none());
            (is_own.then(|| path.clone()), culprits)
        })?;
        own.culprits = culprits;
        match (offer.err().or(ending.filter(|_| !was_measured)), reports) {
            (Some(_), _) if self.session.hardware.system.gpus.is_empty() => {}
            (Some(why), _) if self.criteria.demands(PathKind::Collective) => {
                own.paths.push(unmeasured(
                    PathKind::Collective,
                    ACROSS_NODES.into(),
                    in_short(&why),
                ));
            }
            (Some(why), _) | (_, Err(why)) => {
                own.untested.push(Untested::new(ACROSS_NODES, in_short(&why)))
            }
            (None, Ok(Reports { own: report, .. })) => {
                own.paths.extend(path);
                own.checked_bytes = report.tests.iter().map(Test::checked_bytes).sum();
                let finding = report
                    .collective_library
                    .iter()
                    .filter_map(|library| collective::finding(library, &report.system));
                own.findings.extend(finding.map(|finding| (finding, Vec::new())));
                own.collective_library = report.collective_library;
            }
        }
        Ok(Across { own, shared, ending: None })
    }
}

/// What the collective across nodes came to.
#[derive(Default)]
pub(super) struct Across {
    pub own: Amendment,
    /// On rank 0: what belongs to no node.
    pub shared: Amendment,
    /// What has put the ranks out of step.
    pub ending: Option<Error>,
}

/// Gives the path its verdict from the report of all ranks, and returns the culprits of each.
fn judge(
    path: &mut CheckedPath,
    links_gb_per_s: Option<f64>,
    whole: &Report,
    ranks: &Ranks,
    shared: &mut Amendment,
) -> BTreeMap<u32, Vec<Culprit>> {
    let (test, library) = (&whole.tests[0], whole.collective_library.clone().unwrap_or_default());
    let mut status = test.status;
    if whole.notes.iter().any(|note| note.code == Note::SHARED_GPUS) {
        (path.floor_gb_per_s, path.pass_gb_per_s) = (None, None);
        status = if status == Status::Slow { Status::Pass } else { status };
    }
    by_itself(path, status, test.collective.as_ref().and_then(|calls| calls.bus_gb_per_s));
    let fault = test.transfers.iter().find_map(|one| one.faults.first());
    path.attempts = 1;
    path.cause = match path.verdict {
        PathVerdict::Pass => None,
        PathVerdict::Slow | PathVerdict::Marginal => {
            Some(collective::shortfall(path, links_gb_per_s, &library))
        }
        _ => fault.map(|fault| fault.text.clone()).or(test.reason.clone()),
    };
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for culprit in whole.culprits.iter().filter(|_| status != Status::Pass) {
        let rank = ranks.world_rank(culprit.rank);
        nodes.entry(rank).or_default().push(Culprit { rank, ..culprit.clone() });
    }
    if nodes.is_empty() && path.status() != Status::Pass {
        let causes = path.cause.iter().chain(test.notes.iter().map(|note| &note.text));
        let text = format!(
            "the {ACROSS_NODES}, and no one host: {}",
            Vec::from_iter(causes.cloned()).join("; ")
        );
        let (scope, status) = (Some(Scope::Nccl), path.status());
        shared.culprits.push(Culprit { scope, status, text, ..Culprit::default() });
        shared.paths.push(path.clone());
    }
    nodes
}
