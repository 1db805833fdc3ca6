//! The verdict on a node's paths: by their marks, by each other, and whether their data arrived.

pub(crate) mod amendment;
pub(crate) mod cause;
pub(crate) mod collective;
pub(crate) mod coverage;
pub(crate) mod history;
mod host_links;
pub(crate) mod inventory;
pub(crate) mod like_nodes;
pub(crate) mod marks;
pub(crate) mod profile;
pub(crate) mod roster;
pub(crate) mod siblings;
#[cfg(test)]
mod tests;
pub(crate) mod verdict;
pub(crate) mod waivers;

use std::sync::Arc;

use super::compare::noise;
use crate::plan::check::{Path, Subject};
use crate::report::{CheckedPath, Note, PathKind, PathVerdict, Status, Test};
use crate::system::System;

/// A direct copy is named if it is under this share of a staged one, which allows for noise.
const LEAST_SHARE_OF_STAGED: f64 = 0.95;

/// Whether the test of such a path repeats what it doubts, and so needs no further attempt.
fn confirms_itself(kind: PathKind) -> bool {
    matches!(kind, PathKind::MemoryTest | PathKind::Collective)
}

/// A planned path with its measurement, if it has had one.
#[derive(Clone)]
pub(crate) struct Outcome {
    pub planned: Arc<Path>,
    pub path: CheckedPath,
    pub test: Option<Test>,
    /// Every attempt at all host links at once. Its best in sum may not be each GPU's best.
    host_link_attempts: Vec<Test>,
    /// The GPUs that make a path of several bad, where that is known.
    pub bad_gpus: Vec<u32>,
    /// What it shows of the node without being a fault.
    pub note: Option<Note>,
}

impl Outcome {
    pub(crate) fn unmeasured(planned: Path) -> Self {
        let (path, test) =
            (planned.listing.clone(), planned.test.as_ref().map(|test| test.listing()));
        Self {
            planned: Arc::new(planned),
            path,
            test,
            host_link_attempts: Vec::new(),
            bad_gpus: Vec::new(),
            note: None,
        }
    }

    /// Whether it should be measured again before it counts.
    pub(crate) fn is_doubtful(&self) -> bool {
        matches!(self.path.verdict, PathVerdict::Slow | PathVerdict::Marginal)
            && !confirms_itself(self.path.kind)
    }

    /// The best attempt counts, but damage or an error is never measured away.
    pub(crate) fn add_attempt(&mut self, test: Test) {
        let gb_per_s = rate(self.path.kind, &test);
        self.path.attempts += 1;
        if self.path.kind == PathKind::HostLinks && test.status == Status::Pass {
            self.host_link_attempts.push(test.clone());
        }
        if self.path.attempts == 1
            || matches!(test.status, Status::Corrupt | Status::Error)
            || test.status == Status::Pass && gb_per_s > self.path.gb_per_s
        {
            by_itself(&mut self.path, test.status, gb_per_s);
            if matches!(test.status, Status::Slow | Status::Skipped) {
                self.path.cause = test.reason.clone();
            }
            let noises = test.transfers.iter().filter_map(|one| noise::of_median(&one.seconds));
            self.path.noise = noises
                .reduce(f64::max)
                .or(test.coverage.as_ref().map(|_| 0.0))
                .filter(|_| gb_per_s.is_some());
            self.test = Some(test);
        }
    }

    pub(crate) fn is_worse_than(&self, other: &Self) -> bool {
        let (own, other) = (&self.path, &other.path);
        own.verdict > other.verdict || own.verdict == other.verdict && own.gb_per_s < other.gb_per_s
    }
}

/// A memory goes by its traffic, one link by its own time, and several by the wall clock.
fn rate(kind: PathKind, test: &Test) -> Option<f64> {
    match (kind, &test.transfers[..]) {
        (PathKind::HostMemory | PathKind::GpuMemory | PathKind::MemoryTest, [copy]) => {
            copy.traffic_gb_per_s
        }
        (PathKind::Collective, _) => test.collective.as_ref()?.bus_gb_per_s,
        (_, [transfer]) => transfer.gb_per_s,
        _ => test.aggregate_gb_per_s,
    }
}

/// The verdict from one measurement, before siblings are looked at.
pub(crate) fn by_itself(path: &mut CheckedPath, status: Status, gb_per_s: Option<f64>) {
    path.gb_per_s = gb_per_s;
    let is_under = |mark: Option<f64>| gb_per_s.zip(mark).is_some_and(|(rate, mark)| rate < mark);
    path.verdict = match status {
        Status::Corrupt => PathVerdict::Corrupt,
        Status::Error => PathVerdict::Error,
        Status::Slow => PathVerdict::Slow,
        Status::Skipped | Status::Interrupted => PathVerdict::Skipped,
        _ if is_under(path.floor_gb_per_s) => PathVerdict::Slow,
        _ if is_under(path.pass_gb_per_s) => PathVerdict::Marginal,
        _ => PathVerdict::Pass,
    };
    path.waived &= path.verdict != PathVerdict::Corrupt;
}

/// Adds what only the other paths of the node can show of each.
pub(crate) fn against_each_other(outcomes: &mut [Outcome], system: &System) {
    siblings::within_node(outcomes);
    let solo = SoloRates::of(outcomes);
    for outcome in outcomes {
        match &outcome.planned.subject {
            Subject::HostLinks { .. } => host_links::judge(outcome, &solo, system),
            Subject::GpuPairs(pairs) if outcome.path.kind == PathKind::GpuToGpu => {
                let [from, to] = pairs[0];
                if system.card_of(from) != system.card_of(to) {
                    against_staged(
                        &mut outcome.path,
                        solo.get(from, true).zip(solo.get(to, false)),
                    );
                }
            }
            _ => {}
        }
    }
}

/// The rate of each GPU's host link by itself, with whether it leads to the host.
struct SoloRates(Vec<(u32, bool, f64)>);

impl SoloRates {
    fn of(outcomes: &[Outcome]) -> Self {
        let solo = |Outcome { planned, path, .. }: &Outcome| match path.kind {
            PathKind::HostToGpu | PathKind::GpuToHost => {
                Some((*planned.gpus().first()?, path.kind == PathKind::GpuToHost, path.gb_per_s?))
            }
            _ => None,
        };
        Self(outcomes.iter().filter_map(solo).collect())
    }

    fn get(&self, gpu: u32, to_host: bool) -> Option<f64> {
        self.0.iter().find(|one| (one.0, one.1) == (gpu, to_host)).map(|one| one.2)
    }
}

/// Healthy CPUs may forward peer traffic so slowly that a job does better without peer access.
fn against_staged(path: &mut CheckedPath, host_links: Option<(f64, f64)>) {
    let Some((direct, (out, back))) = path.gb_per_s.zip(host_links) else { return };
    let staged = 1.0 / (1.0 / out + 1.0 / back);
    if direct < LEAST_SHARE_OF_STAGED * staged && path.verdict <= PathVerdict::Marginal {
        path.verdict = PathVerdict::Marginal;
        path.cause =
            Some(format!("slower than a copy staged through host memory, at {staged:.1} GB/s"));
    }
}
