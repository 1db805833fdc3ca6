//! Each report against the others from like hardware.

use std::collections::{BTreeMap, HashMap};

use super::digest::{Digest, Figure, Speed};
use super::noise;
use super::reference::{Expected, Reference, Threshold};
use crate::judge::outliers;
use crate::report::{ChangeKind, ComparedReport, Note, Status};
use crate::text::some_of;

/// Up to this many reports, one fast host is enough to show that the others are slow.
const SMALL_FLEET: usize = 10;
/// In a larger fleet it takes one in this many, and at least two.
const ONE_WITNESS_IN: usize = 20;
const NAMED_HOSTS: usize = 4;

pub(super) fn compare(digests: &[Digest], tolerance: f64) -> Vec<ComparedReport> {
    let figures = digests.iter().map(|digest| digest.figures.len()).sum();
    let threshold = Threshold { tolerance, sigmas: noise::significance(figures) };
    let mut reports = Vec::new();
    for group in groups(digests) {
        let command = &group[0].command;
        if let [alone] = group[..] {
            let reason = format!(
                "no other report of '{command}' is from like hardware ({})",
                alone.hardware()
            );
            reports.push(Reference::default().without_counterpart(alone, &reason));
            continue;
        }
        let mut reference = Reference {
            figures: typical_figures(&group, threshold),
            settings: usual_settings(&group),
            failed_rules: shared_failed_rules(&group).collect(),
            gpus: group.iter().map(|digest| digest.gpu_count()).max().unwrap_or(0),
            is_failing: !digests
                .iter()
                .any(|one| one.command == *command && one.status == Status::Pass),
        };
        let judge_all = |reference: &Reference| {
            Vec::from_iter(group.iter().map(|digest| reference.judge(digest, threshold)))
        };
        let mut judged = judge_all(&reference);
        // Where most hosts are slow, the settings to have are those of the others.
        let healthy = group.iter().zip(&judged).filter(|(_, one)| one.status == Status::Pass);
        let healthy: Vec<_> = healthy.map(|(&digest, _)| digest).collect();
        if !healthy.is_empty() && 2 * healthy.len() <= group.len() {
            reference.settings = usual_settings(&healthy);
            judged = judge_all(&reference);
        }
        reports.extend(judged);
    }
    reports
}

/// For the hosts that are ahead of the fleet, and too few to be its reference.
pub(super) fn note_on_faster(reports: &[ComparedReport]) -> Option<Note> {
    let is_ahead =
        |one: &&ComparedReport| one.changes.iter().any(|it| it.kind == ChangeKind::Faster);
    let hosts: Vec<_> = reports.iter().filter(is_ahead).map(|one| &one.host).collect();
    let text = format!(
        "the fleet is slower than {}; to take such a host as the standard, give its report as --baseline",
        some_of(hosts.iter(), NAMED_HOSTS)
    );
    (!hosts.is_empty()).then(|| Note::new("faster-hosts", text))
}

/// The reports of each command on each kind of hardware. Hosts that have lost GPUs stay with their
/// kind: those with more than half of its GPUs, and one that would otherwise be alone.
fn groups(digests: &[Digest]) -> Vec<Vec<&Digest>> {
    let mut by_hardware = BTreeMap::<_, Vec<_>>::new();
    for digest in digests {
        let key = (std::cmp::Reverse(digest.gpu_count()), digest.hardware(), &digest.command);
        by_hardware.entry(key).or_default().push(digest);
    }
    let mut groups: Vec<Vec<&Digest>> = Vec::new();
    for group in by_hardware.into_values() {
        let (own, count) = (group[0], group[0].gpu_count());
        let has_lost_from = |fuller: &&mut Vec<&Digest>| {
            let (full, full_count) = (fuller[0], fuller[0].gpu_count());
            (&full.command, &full.cpu_model) == (&own.command, &own.cpu_model)
                && full.has_models_of(own)
                && count < full_count
                && (count > full_count / 2 || group.len() == 1 && fuller.len() > 1)
        };
        match groups.iter_mut().rev().find(has_lost_from) {
            Some(fuller) => fuller.extend(group),
            None => groups.push(group),
        }
    }
    groups
}

fn typical_figures<'a>(group: &[&'a Digest], threshold: Threshold) -> HashMap<u64, Expected<'a>> {
    let mut by_key = HashMap::<u64, (&Figure, Vec<Speed>)>::new();
    for (figure, speed) in group.iter().flat_map(|digest| digest.speeds()) {
        by_key.entry(figure.key).or_insert((figure, Vec::new())).1.push(speed);
    }
    let expect = |(figure, mut speeds): (&'a Figure, Vec<Speed>)| {
        let is_required = 2 * speeds.len() > group.len();
        let mut noises: Vec<_> = speeds.iter().filter_map(|speed| speed.noise).collect();
        noises.sort_by(f64::total_cmp);
        let usual_noise = noises.get(noises.len().saturating_sub(1) / 2).copied();
        speeds.sort_by(|a, b| a.value.total_cmp(&b.value));
        let slow = slow_majority(&speeds, usual_noise.unwrap_or(0.0), threshold);
        let healthy = &mut speeds[slow..];
        let typical = *outliers::typical(healthy, |speed| speed.value);
        let noise = usual_noise.map(|noise| noise / ((healthy.len() - 1).max(1) as f64).sqrt());
        let (speed, scatter) = (Speed { noise, ..typical }, scatter(healthy));
        (figure.key, Expected { figure, speed, usual_noise, scatter, is_required })
    };
    by_key.into_values().filter(|(_, speeds)| speeds.len() > 1).map(expect).collect()
}

/// Of speeds in rising order.
fn scatter(speeds: &[Speed]) -> f64 {
    noise::around(speeds[speeds.len() / 2].value, speeds.iter().map(|speed| speed.value))
}

/// How many of these speeds, in rising order, are a majority that lies clearly under the rest.
fn slow_majority(speeds: &[Speed], noise: f64, threshold: Threshold) -> usize {
    let count = speeds.len();
    let witnesses = if count <= SMALL_FLEET { 1 } else { count.div_ceil(ONE_WITNESS_IN).max(2) };
    let is_gap = |&at: &usize| {
        let share = speeds[at - 1].value / speeds[at].value;
        let is_beyond = |noise: f64| -share.ln() > threshold.sigmas * noise;
        // Faults differ, so a wide scatter among the slow does not excuse any gap.
        share < outliers::LEAST_SHARE_OF_TYPICAL.min(1.0 - threshold.tolerance)
            && is_beyond(noise * std::f64::consts::SQRT_2)
            && (share < outliers::LEAST_SHARE_OF_UNLIKE_BEST || is_beyond(scatter(&speeds[..at])))
    };
    (count.div_ceil(2)..=count - witnesses).rev().find(is_gap).unwrap_or(0)
}

/// The settings on which at least half of the group agree. Of two halves, the first report's wins.
fn usual_settings<'a>(group: &[&'a Digest]) -> BTreeMap<&'a str, Option<&'a str>> {
    let mut tallies = HashMap::<&str, Vec<(&str, usize)>>::new();
    for (name, value) in group.iter().flat_map(|digest| digest.settings.iter()) {
        let tally = tallies.entry(name).or_default();
        match tally.iter_mut().find(|(known, _)| *known == &**value) {
            Some((_, count)) => *count += 1,
            None => tally.push((value, 1)),
        }
    }
    let usual = |(name, tally): (&'a str, Vec<(&'a str, usize)>)| {
        let absent = group.len().saturating_sub(tally.iter().map(|(_, count)| count).sum());
        let mut values = tally.iter().map(|&(value, n)| (Some(value), n)).chain([(None, absent)]);
        values.find(|(_, count)| 2 * count >= group.len()).map(|(value, _)| (name, value))
    };
    tallies.into_iter().filter_map(usual).collect()
}

/// The rules that fail on every host.
fn shared_failed_rules<'a>(group: &[&'a Digest]) -> impl Iterator<Item = &'a str> {
    let fails =
        |digest: &Digest, rule: &str| digest.failed_rules.iter().any(|one| one.rule == rule);
    let rules = group[0].failed_rules.iter().map(|finding| &*finding.rule);
    rules.filter(move |rule| group.iter().all(|digest| fails(digest, rule)))
}
