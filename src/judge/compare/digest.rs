//! What a comparison needs of a report: a small part, so that thousands fit in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use super::nodes::{self, HostOrder};
use super::{noise, settings};
use crate::report::{Change, Command, Finding, Report, Status, Test, Transfer, day_of};

pub(super) type Name = Arc<str>;

/// Names with their values.
pub(super) type Settings = Arc<[(Name, Name)]>;

/// Keeps one copy of each name and of each list of settings, since a fleet's reports repeat them.
#[derive(Default)]
pub(crate) struct Names {
    names: Mutex<HashSet<Name>>,
    /// By their hash.
    settings: Mutex<HashMap<u64, Settings>>,
}

impl Names {
    pub(super) fn share(&self, text: &str) -> Name {
        let mut names = self.names.lock().unwrap_or_else(PoisonError::into_inner);
        names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            names.insert(name.clone());
            name
        })
    }

    pub(super) fn share_settings(&self, list: &[(String, String)]) -> Settings {
        let key = hash(list);
        let shared =
            || list.iter().map(|(name, value)| (self.share(name), self.share(value))).collect();
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        settings.entry(key).or_insert_with(shared).clone()
    }
}

#[derive(Clone)]
pub(crate) struct Digest {
    pub file: String,
    /// With the preset's name.
    pub command: String,
    pub(super) host: String,
    /// In a cluster's report, the rank that checked the host.
    pub(super) rank: u32,
    /// Whether it is one node of a cluster's report.
    pub(super) is_from_cluster: bool,
    /// Whether it is a rank that never told its host's name.
    pub(super) is_nameless: bool,
    /// Whether its results are those of several hosts, of which `host` is only the first.
    pub(super) spans_hosts: bool,
    /// In RFC 3339.
    pub(super) started: String,
    pub(super) status: Status,
    pub(super) cpu_model: String,
    /// How many there are of each model.
    pub(super) gpus: BTreeMap<String, usize>,
    pub(super) figures: Vec<Figure>,
    pub(super) settings: Settings,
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
    pub is_path: bool,
    pub outcome: Result<Speed, Name>,
}

#[derive(Clone, Copy)]
pub(super) struct Speed {
    /// GB/s, or the reciprocal of a latency, so that more is always better.
    pub value: f64,
    pub is_latency: bool,
    pub noise: Option<f64>,
}

impl Figure {
    pub(super) fn is_of(&self, change: &Change) -> bool {
        *self.test == change.name && self.spec.as_deref() == change.spec.as_deref()
    }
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
        figures.shrink_to_fit();
        Self { figures, ..Self::without_tests(file, report, names) }
    }

    /// In a history, the figures of `check` are its paths, which a cluster's report has too.
    pub(crate) fn for_history(file: String, report: &Report, names: &Names) -> Self {
        if report.check.is_none() {
            return Self::of(file, report, names);
        }
        let digest = Self::without_tests(file, report, names);
        Self { figures: digest.paths, paths: Vec::new(), ..digest }
    }

    fn without_tests(file: String, report: &Report, names: &Names) -> Self {
        let paths = report.check.as_ref().map_or(&[][..], |check| &check.paths);
        Self {
            nodes: nodes::of(&file, report, names),
            paths: nodes::figures(paths, report, names),
            place_on_host: 0,
            file,
            command: report.full_command(),
            host: report.host.clone(),
            rank: 0,
            is_from_cluster: false,
            is_nameless: false,
            spans_hosts: report.check.is_none()
                && report.ranks.iter().any(|one| one.host != report.host),
            started: report.started.clone(),
            status: report.status,
            cpu_model: report.system.cpu_model.clone(),
            gpus: report.system.gpu_models(),
            figures: Vec::new(),
            settings: names.share_settings(&settings::of(report)),
            failed_rules: report.findings.iter().filter(|one| one.fails()).cloned().collect(),
        }
    }

    /// Its nodes, or itself if it is of one host.
    pub(crate) fn each_node(&self) -> &[Self] {
        if self.nodes.is_empty() { std::slice::from_ref(self) } else { &self.nodes }
    }

    pub(super) fn day(&self) -> String {
        day_of(&self.started).unwrap_or_default().into()
    }

    pub(super) fn gpu_count(&self) -> usize {
        self.gpus.values().copied().fold(0, usize::saturating_add)
    }

    /// Whether `other` has no model of GPU that this lacks.
    pub(super) fn has_models_of(&self, other: &Self) -> bool {
        other.gpus.keys().all(|model| self.gpus.contains_key(model))
    }

    /// The flags that it was measured with.
    pub(super) fn options(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.settings.iter().filter(|(name, _)| name.starts_with("--"))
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
        is_path: false,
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
