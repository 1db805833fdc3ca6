//! Each report against an earlier one.

use std::collections::HashSet;

use super::digest::Digest;
use super::noise;
use super::reference::{self, Reference, Threshold};
use crate::report::{ComparedReport, Status};

pub(super) fn compare(new: &[Digest], old: &[Digest], tolerance: f64) -> Vec<ComparedReport> {
    let figures = new.iter().map(|digest| digest.figures.len()).sum();
    let threshold = Threshold { tolerance, sigmas: noise::significance(figures) };
    let judge = |new: &Digest| match baseline_of(new, old) {
        Ok(old) => ComparedReport {
            baseline: Some(old.file.clone()),
            ..Reference::of_baseline(old, new).judge(new, threshold)
        },
        Err(reason) => Reference::default().without_counterpart(new, &reason),
    };
    new.iter().map(judge).collect()
}

/// The baselines that have no new report. A command that no host ran again is not missed.
pub(super) fn vanished(new: &[Digest], old: &[Digest]) -> Vec<ComparedReport> {
    let hosts: HashSet<_> = new.iter().map(|digest| &digest.host).collect();
    let commands: HashSet<_> = new.iter().map(|digest| &digest.command).collect();
    let mut known: HashSet<_> = new.iter().map(|digest| (&digest.host, &digest.command)).collect();
    let has_vanished = |one: &&Digest| {
        old.len() > 1
            && !one.is_nameless
            && (commands.contains(&one.command) || !hosts.contains(&one.host))
    };
    let missing = |old: &Digest| {
        let change = reference::missing_host("it has a baseline, and no new report");
        ComparedReport {
            file: String::new(),
            baseline: Some(old.file.clone()),
            ..reference::outcome(old, Status::Fail, vec![change])
        }
    };
    old.iter()
        .filter(has_vanished)
        .filter(|one| known.insert((&one.host, &one.command)))
        .map(missing)
        .collect()
}

/// A single baseline serves every host. Of several, each host has its own.
fn baseline_of<'a>(new: &Digest, all: &'a [Digest]) -> Result<&'a Digest, String> {
    let is_own = |old: &&Digest| {
        all.len() == 1
            || (&old.host, old.place_on_host, &old.command)
                == (&new.host, new.place_on_host, &new.command)
    };
    let mut own = all.iter().filter(is_own);
    match (own.next(), own.next()) {
        (None, _) => Err("no baseline is from this host and command".into()),
        (Some(one), Some(other)) => {
            Err(format!("both {} and {} could be its baseline", one.file, other.file))
        }
        (Some(old), None) if is_like(old, new) => Ok(old),
        (Some(old), None) => Err(format!(
            "it is from different hardware ({}) than {} ({})",
            new.hardware(),
            old.file,
            old.hardware()
        )),
    }
}

/// A host that has lost GPUs must not escape the comparison.
fn is_like(old: &Digest, new: &Digest) -> bool {
    old.cpu_model == new.cpu_model
        && old.has_models_of(new)
        && (old.host == new.host || new.gpu_count() <= old.gpu_count())
}
