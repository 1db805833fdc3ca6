//! What a comparison needs of a report: a small part, so that thousands fit in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use super::nodes::{self, HostOrder};
use super::{noise, settings};
use crate::report::Command;
use crate::report::{Finding, FindingStatus, Report, Status, Test, Transfer};

pub(super) type Name = Arc<str>;

/// Keeps one copy of each name, since a fleet's reports repeat them all.
#[derive(Default)]
pub(crate) struct Names(Mutex<HashSet<Name>>);

impl Names {
    pub(super) fn share(&self, text: &str) -> Name {
        let mut names = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            names.insert(name.clone());
            name
        })
    }
}

#[derive(Clone)]
pub(crate) struct Digest {
    pub file: String,
    /// With the preset's name.
    pub command: String,
    pub(super) host: String,
    pub(super) status: Status,
    pub(super) cpu_model: String,
    /// How many there are of each model.
    pub(super) gpus: BTreeMap<String, usize>,
    pub(super) figures: Vec<Figure>,
    pub(super) settings: Vec<(Name, Name)>,
    pub(super) failed_rules: Vec<Finding>,
    /// Tells apart the ranks of one host in a cluster's report.
    pub(super) place_on_host: usize,
    /// For `check`: a figure for each path, which is all that a cluster's report has of a node.
    pub(super) paths: Vec<Figure>,
    /// For `check` on a cluster: one for each node.
    pub(super) nodes: Vec<Digest>,
}

/// One transfer's result, or a test's total.
#[derive(Clone)]
pub(super) struct Figure {
    /// Equal for the same work in any report.
    pub key: u64,
    pub test: Name,
    pub spec: Option<Name>,
    pub outcome: Result<Speed, Name>,
}

#[derive(Clone, Copy)]
pub(super) struct Speed {
    /// GB/s, or the reciprocal of a latency, so that more is always better.
    pub value: f64,
    pub is_latency: bool,
    pub noise: Option<f64>,
}

impl Digest {
    pub(crate) fn of(file: String, report: &Report, names: &Names) -> Self {
        let (mut figures, mut repeats) = (Vec::new(), HashMap::<u64, u32>::new());
        let by_host = HostOrder::of(report);
        for test in &report.tests {
            let work = work_of(test, report, &by_host);
            let repeat = repeats.entry(work).and_modify(|count| *count += 1).or_default();
            figures.extend(figures_of(test, hash((work, *repeat)), &by_host, names));
        }
        let settings = settings::of(report);
        let failed = report.findings.iter().filter(|one| one.status == FindingStatus::Fail);
        Self {
            nodes: nodes::of(&file, report, names),
            paths: report
                .check
                .iter()
                .flat_map(|check| nodes::figures(&check.paths, report, names))
                .collect(),
            place_on_host: 0,
            file,
            command: report.full_command(),
            host: report.host.clone(),
            status: report.status,
            cpu_model: report.system.cpu_model.clone(),
            gpus: report.system.gpu_models(),
            figures,
            settings: settings.iter().map(|(k, v)| (names.share(k), names.share(v))).collect(),
            failed_rules: failed.cloned().collect(),
        }
    }

    pub(crate) fn count_of_nodes(&self) -> usize {
        self.nodes.len().max(1)
    }

    /// Such as `AMD EPYC 9654, 8 x NVIDIA H100`.
    pub(super) fn hardware(&self) -> String {
        let cpu = if self.cpu_model.is_empty() { "unknown processor" } else { &self.cpu_model };
        let gpus = self.gpus.iter().map(|(model, count)| format!(", {count} x {model}"));
        cpu.to_owned() + &gpus.collect::<String>()
    }

    pub(super) fn speeds(&self) -> impl Iterator<Item = (&Figure, Speed)> {
        self.figures.iter().filter_map(|figure| Some((figure, *figure.outcome.as_ref().ok()?)))
    }

    pub(super) fn lacks_samples(&self) -> bool {
        self.speeds().any(|(_, speed)| speed.noise.is_none())
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A rate depends on all that runs beside it. A name that is only a line's number is left out,
/// since it changes when a file of tests is edited.
fn work_of(test: &Test, report: &Report, by_host: &HostOrder) -> u64 {
    let has_totals = report.preset.as_ref().is_some_and(|preset| preset.totals.is_some());
    let is_numbered = report.kind() == Some(Command::Run) || has_totals;
    let name = Some(&test.name).filter(|_| !is_numbered);
    // A memory test's size is whatever was free.
    let bytes = |one: &Transfer| test.coverage.is_none().then_some(one.bytes);
    let transfers =
        by_host.sorted(test).into_iter().map(|(spec, index)| (spec, bytes(&test.transfers[index])));
    hash((name, transfers.collect::<Vec<_>>()))
}

fn figures_of(test: &Test, key: u64, by_host: &HostOrder, names: &Names) -> Vec<Figure> {
    let mut places = vec![0; test.transfers.len()];
    by_host
        .sorted(test)
        .into_iter()
        .enumerate()
        .for_each(|(place, (_, index))| places[index] = place);
    let name = names.share(&test.name);
    let figure = |index: Option<usize>, outcome| Figure {
        key: hash((key, index.map(|index| places[index]))),
        test: name.clone(),
        spec: index.map(|index| names.share(&test.transfers[index].spec)),
        outcome,
    };
    let mut figures = Vec::new();
    for (index, transfer) in test.transfers.iter().enumerate() {
        let failure = failure(test, transfer).map(|why| Err(names.share(&why)));
        // A memory test has no samples, and needs none: its rate is a mean over the whole memory.
        let noise = |speed: Speed| speed.noise.or(test.coverage.as_ref().map(|_| 0.0));
        let speed = speed(transfer).map(|speed| Speed { noise: noise(speed), ..speed });
        let outcome = failure.or(speed.map(Ok));
        figures.extend(outcome.map(|outcome| figure(Some(index), outcome)));
    }
    if test.transfers.len() > 1 {
        let speeds = figures.iter().filter_map(|figure| figure.outcome.as_ref().ok());
        let noise = speeds.filter_map(|speed| speed.noise).reduce(f64::max);
        let total = test.aggregate_gb_per_s.filter(is_speed);
        figures
            .extend(total.map(|value| figure(None, Ok(Speed { value, is_latency: false, noise }))));
    }
    figures
}

fn failure(test: &Test, transfer: &Transfer) -> Option<String> {
    if let Some(fault) = transfer.faults.first() {
        return Some(format!("corrupt ({})", fault.kind.name()));
    }
    if transfer.corrupt_iterations > 0 {
        return Some("corrupt".into());
    }
    let reason = test.reason.as_deref().unwrap_or("it could not finish");
    (test.status == Status::Error).then(|| reason.into())
}

pub(super) fn is_speed(value: &f64) -> bool {
    value.is_normal() && *value > 0.0
}

fn speed(transfer: &Transfer) -> Option<Speed> {
    let value = transfer.gb_per_s.or(transfer.latency_seconds.map(f64::recip)).filter(is_speed)?;
    let noise = noise::of_median(&transfer.seconds);
    Some(Speed { value, is_latency: transfer.gb_per_s.is_none(), noise })
}
