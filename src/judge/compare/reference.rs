//! Holding one report against what is expected of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::digest::{Digest, Figure, Speed};
use super::noise::{self, WIDEST_BAR};
use crate::report::{Change, ChangeKind, ComparedReport, SettingChange, Status};

/// The names of changes that belong to no test.
pub(super) const THE_RUN: &str = "the run";
pub(super) const THE_HOST: &str = "the host";

/// What a baseline, or most of a fleet, shows.
#[derive(Default)]
pub(super) struct Reference<'a> {
    pub figures: HashMap<u64, Expected<'a>>,
    /// `None` expects the setting to be absent.
    pub settings: BTreeMap<&'a str, Option<&'a str>>,
    pub failed_rules: HashSet<&'a str>,
    /// How many GPUs a host should have.
    pub gpus: usize,
    /// Whether it did not pass by itself either, so that it is no news if a report does not.
    pub is_failing: bool,
}

pub(super) struct Expected<'a> {
    pub figure: &'a Figure,
    pub speed: Speed,
    /// The noise of the samples within one run.
    pub usual_noise: Option<f64>,
    /// How far like hosts lie apart.
    pub scatter: f64,
    /// Whether a report that lacks it has lost something.
    pub is_required: bool,
}

/// What a change must exceed: both of these.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    /// A share of the speed.
    pub tolerance: f64,
    /// A multiple of the noise.
    pub sigmas: f64,
}

impl<'a> Reference<'a> {
    pub(super) fn of_baseline(old: &'a Digest, new: &'a Digest) -> Self {
        let figures = old.speeds().map(|(figure, speed)| (figure.key, Expected::of(figure, speed)));
        let added = new.settings.iter().map(|(name, _)| (&**name, None));
        let earlier = old.settings.iter().map(|(name, value)| (&**name, Some(&**value)));
        Self {
            figures: figures.collect(),
            settings: added.chain(earlier).collect(),
            failed_rules: old.failed_rules.iter().map(|finding| &*finding.rule).collect(),
            gpus: old.gpu_count(),
            is_failing: !matches!(old.status, Status::Pass | Status::Skipped),
        }
    }

    pub(super) fn judge(&self, digest: &Digest, threshold: Threshold) -> ComparedReport {
        let is_shared = |figure: &Figure| self.figures.contains_key(&figure.key);
        let has_no_tests = self.figures.is_empty() && digest.figures.is_empty();
        let has_work = digest.status != Status::Skipped;
        if !(digest.figures.iter().any(is_shared) || has_no_tests && has_work) {
            return self
                .without_counterpart(digest, "it shares no measured test with its reference");
        }
        let pairs = digest
            .speeds()
            .filter_map(|(figure, speed)| Some((figure, speed, self.figures.get(&figure.key)?)));
        let pairs: Vec<_> = pairs.collect();
        let moved = pairs.iter().filter_map(|(one, speed, old)| old.change(one, *speed, threshold));
        let mut changes: Vec<_> = moved.chain(self.missing(digest)).collect();
        // That it is slow or failed by itself is no news beside the figure that made it so.
        let is_explained = matches!(digest.status, Status::Slow | Status::Fail)
            && changes.iter().any(|change| change.kind != ChangeKind::Faster);
        changes.extend(
            self.failures(digest).into_iter().filter(|one| !is_explained || one.name != THE_RUN),
        );
        ComparedReport {
            figures: pairs.len() as u64,
            settings: self.changed_settings(digest),
            ..outcome(digest, Status::Pass, changes)
        }
    }

    /// What failed counts even where there is nothing to compare.
    pub(super) fn without_counterpart(&self, digest: &Digest, reason: &str) -> ComparedReport {
        let failures = Reference { gpus: self.gpus, ..Reference::default() }.failures(digest);
        ComparedReport { reason: Some(reason.into()), ..outcome(digest, Status::Skipped, failures) }
    }

    pub(super) fn failures(&self, digest: &Digest) -> Vec<Change> {
        let transfers = digest.figures.iter().filter_map(|figure| {
            let change = failure(&figure.test, figure.outcome.as_ref().err()?);
            Some(Change { spec: figure.spec.as_deref().map(Into::into), ..change })
        });
        let mut changes: Vec<_> = transfers.collect();
        let rules =
            digest.failed_rules.iter().filter(|one| !self.failed_rules.contains(&*one.rule));
        let rules: Vec<_> =
            rules.map(|finding| failure(&finding.rule, &finding.evidence)).collect();
        let has_failed = match digest.status {
            Status::Skipped | Status::Pass => false,
            Status::Slow | Status::Fail => !self.is_failing && rules.is_empty(),
            Status::Corrupt | Status::Error | Status::Interrupted => true,
        };
        if has_failed && changes.is_empty() {
            changes.push(failure(THE_RUN, &format!("its status is {}", digest.status.name())));
        }
        changes.extend(rules);
        // A run that was stopped early has not counted them.
        if digest.gpu_count() < self.gpus && !digest.cpu_model.is_empty() {
            let reason = format!("{} found, and {} expected", digest.gpu_count(), self.gpus);
            changes.push(Change { kind: ChangeKind::Missing, ..failure("GPUs", &reason) });
        }
        changes
    }

    pub(super) fn missing(&self, digest: &Digest) -> Vec<Change> {
        let present: HashSet<_> = digest.figures.iter().map(|figure| figure.key).collect();
        let failed = digest.figures.iter().filter(|figure| figure.outcome.is_err());
        let failed_tests: HashSet<_> = failed.map(|figure| &figure.test).collect();
        let absent = self.figures.values().filter(|Expected { figure, is_required, .. }| {
            // A test with a failed transfer has no total, and is reported already.
            *is_required && !present.contains(&figure.key) && !failed_tests.contains(&figure.test)
        });
        absent.map(|expected| expected.describe(expected.figure, ChangeKind::Missing)).collect()
    }

    pub(super) fn changed_settings(&self, digest: &Digest) -> Vec<SettingChange> {
        let own: HashMap<_, _> = digest.settings.iter().map(|(k, v)| (&**k, &**v)).collect();
        let change = |(&name, &reference): (&&str, &Option<&str>)| {
            let value = own.get(name).copied();
            (value != reference).then(|| SettingChange {
                name: name.into(),
                value: value.map(Into::into),
                reference: reference.map(Into::into),
                day: None,
            })
        };
        let mut changes: Vec<_> = self.settings.iter().filter_map(change).collect();
        // A device that came or went has many settings, which would bury those that were changed.
        changes.sort_by_key(|change| change.value.is_none() || change.reference.is_none());
        changes
    }
}

impl<'a> Expected<'a> {
    /// From one earlier result.
    pub(super) fn of(figure: &'a Figure, speed: Speed) -> Self {
        Self { figure, speed, usual_noise: speed.noise, scatter: 0.0, is_required: true }
    }

    fn change(&self, figure: &Figure, speed: Speed, threshold: Threshold) -> Option<Change> {
        // A result must not widen its own bar by becoming erratic.
        let own =
            speed.noise.unwrap_or(0.0).min(noise::most_by_chance(self.usual_noise, threshold));
        let samples = own.hypot(self.speed.noise.unwrap_or(0.0));
        let bar = (threshold.sigmas * samples.max(self.scatter)).min(WIDEST_BAR);
        let share = speed.value / self.speed.value;
        let has_moved = share.ln().abs() > bar && (share - 1.0).abs() > threshold.tolerance;
        let kind = if has_moved && share < 1.0 {
            ChangeKind::Slower
        } else if noise::is_erratic(speed.noise, self.usual_noise, threshold) {
            ChangeKind::Erratic
        } else {
            has_moved.then_some(ChangeKind::Faster)?
        };
        Some(self.moved(figure, kind, speed, bar))
    }

    pub(super) fn moved(
        &self,
        figure: &Figure,
        kind: ChangeKind,
        speed: Speed,
        bar: f64,
    ) -> Change {
        Change {
            gb_per_s: speed.rate(),
            latency_seconds: speed.latency(),
            share_of_reference: Some(speed.value / self.speed.value),
            noise: Some(1.0 - (-bar).exp()),
            ..self.describe(figure, kind)
        }
    }

    fn describe(&self, figure: &Figure, kind: ChangeKind) -> Change {
        Change {
            kind,
            name: figure.test.to_string(),
            is_path: figure.is_path,
            spec: figure.spec.as_deref().map(Into::into),
            reference_gb_per_s: self.speed.rate(),
            reference_latency_seconds: self.speed.latency(),
            ..Change::default()
        }
    }
}

impl Speed {
    pub(super) fn rate(self) -> Option<f64> {
        (!self.is_latency).then_some(self.value)
    }

    pub(super) fn latency(self) -> Option<f64> {
        self.is_latency.then(|| self.value.recip())
    }
}

pub(super) fn failure(name: &str, reason: &str) -> Change {
    Change {
        kind: ChangeKind::Failed,
        name: name.into(),
        reason: Some(reason.into()),
        ..Change::default()
    }
}

pub(super) fn missing_host(reason: &str) -> Change {
    Change { kind: ChangeKind::Missing, ..failure(THE_HOST, reason) }
}

/// `status` holds unless a change is worse.
pub(super) fn outcome(digest: &Digest, status: Status, mut changes: Vec<Change>) -> ComparedReport {
    let size = |change: &Change| change.share_of_reference.map_or(0.0, |share| share.ln().abs());
    let urgency = |change: &Change| match change.kind {
        ChangeKind::Failed => 0,
        // A lost host or GPU explains the rest.
        ChangeKind::Missing if change.reason.is_some() => 1,
        ChangeKind::Slower => 2,
        ChangeKind::Erratic => 3,
        ChangeKind::Missing => 4,
        ChangeKind::Faster => 5,
    };
    changes.sort_by(|a, b| {
        let by_name = || (&a.name, &a.spec).cmp(&(&b.name, &b.spec));
        urgency(a).cmp(&urgency(b)).then(size(b).total_cmp(&size(a))).then_with(by_name)
    });
    let statuses = changes.iter().map(|change| match change.kind {
        ChangeKind::Failed | ChangeKind::Missing => Status::Fail,
        ChangeKind::Slower | ChangeKind::Erratic => Status::Slow,
        ChangeKind::Faster => Status::Pass,
    });
    ComparedReport {
        file: digest.file.clone(),
        host: digest.host.clone(),
        rank: digest.rank,
        command: digest.command.clone(),
        hardware: digest.hardware(),
        status: statuses.fold(status, Status::worse),
        changes,
        ..ComparedReport::default()
    }
}
