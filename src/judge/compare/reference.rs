//! Holding one report against what is expected of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::digest::{Digest, Figure, Speed};
use crate::report::{Change, ChangeKind, ComparedReport, SettingChange, Status};

/// What a baseline, or most of a fleet, shows.
#[derive(Default)]
pub(super) struct Reference<'a> {
    pub figures: HashMap<u64, Expected<'a>>,
    /// `None` expects the setting to be absent.
    pub settings: BTreeMap<&'a str, Option<&'a str>>,
    pub failed_rules: HashSet<&'a str>,
}

pub(super) struct Expected<'a> {
    pub figure: &'a Figure,
    pub speed: Speed,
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

impl Reference<'_> {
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
        let changes = self.failures(digest).into_iter().chain(moved).chain(self.missing(digest));
        ComparedReport {
            figures: pairs.len() as u64,
            settings: self.changed_settings(digest),
            ..outcome(digest, Status::Pass, changes.collect())
        }
    }

    /// Damage and errors count even where there is nothing to compare.
    pub(super) fn without_counterpart(&self, digest: &Digest, reason: &str) -> ComparedReport {
        let outcome = outcome(digest, Status::Skipped, self.failures(digest));
        ComparedReport { reason: Some(reason.into()), ..outcome }
    }

    fn failures(&self, digest: &Digest) -> Vec<Change> {
        let failed = |name: &str, reason: &str| Change {
            kind: ChangeKind::Failed,
            name: name.into(),
            reason: Some(reason.into()),
            ..Change::default()
        };
        let transfers = digest.figures.iter().filter_map(|figure| {
            let change = failed(&figure.test, figure.outcome.as_ref().err()?);
            Some(Change { spec: figure.spec.as_deref().map(Into::into), ..change })
        });
        let mut changes: Vec<_> = transfers.collect();
        let is_broken =
            matches!(digest.status, Status::Corrupt | Status::Error | Status::Interrupted);
        if is_broken && changes.is_empty() {
            changes.push(failed("the run", &format!("its status is {}", digest.status.name())));
        }
        let rules =
            digest.failed_rules.iter().filter(|one| !self.failed_rules.contains(&*one.rule));
        changes.extend(rules.map(|finding| failed(&finding.rule, &finding.evidence)));
        changes
    }

    fn missing(&self, digest: &Digest) -> Vec<Change> {
        let present: HashSet<_> = digest.figures.iter().map(|figure| figure.key).collect();
        let failed = digest.figures.iter().filter(|figure| figure.outcome.is_err());
        let failed_tests: HashSet<_> = failed.map(|figure| &figure.test).collect();
        let absent = self.figures.values().filter(|Expected { figure, is_required, .. }| {
            // A test with a failed transfer has no total, and is reported already.
            *is_required && !present.contains(&figure.key) && !failed_tests.contains(&figure.test)
        });
        absent.map(|expected| expected.describe(expected.figure, ChangeKind::Missing)).collect()
    }

    fn changed_settings(&self, digest: &Digest) -> Vec<SettingChange> {
        let own: HashMap<_, _> = digest.settings.iter().map(|(k, v)| (&**k, &**v)).collect();
        let change = |(&name, &reference): (&&str, &Option<&str>)| {
            let value = own.get(name).copied();
            (value != reference).then(|| SettingChange {
                name: name.into(),
                value: value.map(Into::into),
                reference: reference.map(Into::into),
            })
        };
        let mut changes: Vec<_> = self.settings.iter().filter_map(change).collect();
        // A device that came or went has many settings, which would bury those that were changed.
        changes.sort_by_key(|change| change.value.is_none() || change.reference.is_none());
        changes
    }
}

impl Expected<'_> {
    fn change(&self, figure: &Figure, speed: Speed, threshold: Threshold) -> Option<Change> {
        let samples = speed.noise.unwrap_or(0.0).hypot(self.speed.noise.unwrap_or(0.0));
        let noise = threshold.sigmas * samples.max(self.scatter);
        let share = speed.value / self.speed.value;
        if share.ln().abs() <= noise || (share - 1.0).abs() <= threshold.tolerance {
            return None;
        }
        let kind = if share < 1.0 { ChangeKind::Slower } else { ChangeKind::Faster };
        Some(Change {
            gb_per_s: speed.rate(),
            latency_seconds: speed.latency(),
            share_of_reference: Some(share),
            noise: Some(1.0 - (-noise).exp()),
            ..self.describe(figure, kind)
        })
    }

    fn describe(&self, figure: &Figure, kind: ChangeKind) -> Change {
        Change {
            kind,
            name: figure.test.to_string(),
            spec: figure.spec.as_deref().map(Into::into),
            reference_gb_per_s: self.speed.rate(),
            reference_latency_seconds: self.speed.latency(),
            ..Change::default()
        }
    }
}

impl Speed {
    fn rate(self) -> Option<f64> {
        (!self.is_latency).then_some(self.value)
    }

    fn latency(self) -> Option<f64> {
        self.is_latency.then(|| self.value.recip())
    }
}

/// `status` holds unless a change is worse.
fn outcome(digest: &Digest, status: Status, mut changes: Vec<Change>) -> ComparedReport {
    let size = |change: &Change| change.share_of_reference.map_or(0.0, |share| share.ln().abs());
    changes.sort_by(|a, b| {
        let by_name = || (&a.name, &a.spec).cmp(&(&b.name, &b.spec));
        a.kind.cmp(&b.kind).then(size(b).total_cmp(&size(a))).then_with(by_name)
    });
    let statuses = changes.iter().map(|change| match change.kind {
        ChangeKind::Failed | ChangeKind::Missing => Status::Fail,
        ChangeKind::Slower => Status::Slow,
        ChangeKind::Faster => Status::Pass,
    });
    ComparedReport {
        file: digest.file.clone(),
        host: digest.host.clone(),
        command: digest.command.clone(),
        hardware: digest.hardware(),
        status: statuses.fold(status, Status::worse),
        changes,
        ..ComparedReport::default()
    }
}
