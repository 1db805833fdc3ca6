//! Each report against an earlier one.

use super::digest::Digest;
use super::noise;
use super::reference::{Expected, Reference, Threshold};
use crate::report::ComparedReport;

pub(super) fn compare(new: &[Digest], old: &[Digest], tolerance: f64) -> Vec<ComparedReport> {
    let figures = new.iter().map(|digest| digest.figures.len()).sum();
    let threshold = Threshold { tolerance, sigmas: noise::significance(figures) };
    let judge = |new: &Digest| match baseline_of(new, old) {
        Ok(old) => ComparedReport {
            baseline: Some(old.file.clone()),
            ..reference(old, new).judge(new, threshold)
        },
        Err(reason) => Reference::default().without_counterpart(new, &reason),
    };
    new.iter().map(judge).collect()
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

/// A host that has lost GPUs is still the same host, and must not escape the comparison.
fn is_like(old: &Digest, new: &Digest) -> bool {
    let has_no_new_model = new.gpus.keys().all(|model| old.gpus.contains_key(model));
    old.cpu_model == new.cpu_model
        && (old.gpus == new.gpus || old.host == new.host && has_no_new_model)
}

fn reference<'a>(old: &'a Digest, new: &'a Digest) -> Reference<'a> {
    let figures = old.speeds().map(|(figure, speed)| {
        (figure.key, Expected { figure, speed, scatter: 0.0, is_required: true })
    });
    let added = new.settings.iter().map(|(name, _)| (&**name, None));
    let earlier = old.settings.iter().map(|(name, value)| (&**name, Some(&**value)));
    Reference {
        figures: figures.collect(),
        settings: added.chain(earlier).collect(),
        failed_rules: old.failed_rules.iter().map(|finding| &*finding.rule).collect(),
    }
}
