//! Each host's reports as a series in time.

mod figures;
mod hosts;
mod trend;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::figures::{Outcome, Track, Usual};
use self::hosts::Host;
use super::digest::Digest;
use super::noise;
use super::reference::{self, Expected, Reference, Threshold, failure};
use crate::error::Result;
use crate::report::{Change, ChangeKind, ComparedReport, History, Note, SettingChange, Status};
use crate::text::some_of;

/// How many of a host's changed figures keep their whole series in the report.
const KEPT_SERIES: usize = 4;
const NAMED_HOSTS: usize = 4;

struct Judge {
    usual: HashMap<u64, Usual>,
    threshold: Threshold,
    /// The hosts with a loss that is too recent to count.
    unconfirmed: BTreeSet<String>,
}

pub(super) fn compare(
    digests: &[Digest],
    tolerance: f64,
) -> Result<(Vec<ComparedReport>, Vec<Note>)> {
    let hosts = hosts::of(digests)?;
    let count = hosts.iter().map(|host| host.latest().figures.len()).sum();
    let threshold = Threshold { tolerance, sigmas: noise::significance(count) };
    let usual =
        figures::usual(hosts.iter().flat_map(|host| figures::tracks(&host.reports)), threshold);
    let mut judge = Judge { usual, threshold, unconfirmed: BTreeSet::new() };
    let judge_one = |host| crate::interrupt::check().map(|()| judge.host(host));
    let reports = hosts.iter().map(judge_one).collect::<Result<_>>()?;

    let names = |is_meant: fn(&Host) -> bool| {
        hosts.iter().filter(|host| is_meant(host)).map(|host| host.latest().host.clone()).collect()
    };
    let notes = [
        (
            "unconfirmed",
            judge.unconfirmed,
            "the last one or two reports are slower, but dips as deep have passed before; a third \
             such report will count",
        ),
        (
            "failed-earlier",
            names(|host| host.has_recovered()),
            "an earlier report did not pass, and the latest does",
        ),
        (
            "history-cut",
            names(|host| host.is_cut),
            "reports from other hardware, or beyond the limit of a series, were left out",
        ),
    ];
    let note = |(code, hosts, text): (_, BTreeSet<String>, _)| {
        (!hosts.is_empty())
            .then(|| Note::new(code, format!("on {}, {text}", some_of(hosts.iter(), NAMED_HOSTS))))
    };
    Ok((reports, notes.into_iter().filter_map(note).collect()))
}

impl Judge {
    fn host(&mut self, host: &Host) -> ComparedReport {
        let (reports, latest) = (&host.reports[..], host.latest());
        let tracks = figures::tracks(reports);
        let is_current = |track: &&Track| matches!(track.points[..], [_, .., (last, _)] if last + 1 == reports.len());
        let mut current: Vec<_> = tracks.iter().filter(is_current).collect();
        let mut dated = losses(reports, &tracks);
        for track in &current {
            match track.judge(self.usual[&track.figure.key], self.threshold) {
                Outcome::Steady => {}
                Outcome::Unconfirmed => _ = self.unconfirmed.insert(latest.host.clone()),
                Outcome::Changed(change, onset) => dated.push((*change, onset)),
            }
        }
        // That the latest report failed by itself is no news beside the figure that made it fail.
        if dated.iter().any(|(change, _)| change.kind == ChangeKind::Slower)
            && latest.status == Status::Slow
        {
            dated.retain(|(change, _)| change.name != reference::THE_RUN);
        }
        let settings = settings_at_onsets(reports, &dated);
        let with_day = |(change, onset): (Change, usize)| Change {
            began: Some(reports[onset].day()),
            ..change
        };
        let changes = dated.into_iter().map(with_day).chain(host.absence()).collect();
        let is_compared = !current.is_empty() || reports.len() > 1 && tracks.is_empty();
        let status = if is_compared { Status::Pass } else { Status::Skipped };
        let compared = reference::outcome(latest, status, changes);

        let figures = current.len() as u64;
        let place =
            |track: &Track| compared.changes.iter().position(|change| track.figure.is_of(change));
        current.sort_by(|a, b| a.share_of_first().total_cmp(&b.share_of_first()));
        let mut kept: Vec<_> =
            current.iter().filter_map(|&track| Some((place(track)?, track))).collect();
        kept.sort_by_key(|(place, _)| *place);
        if kept.is_empty() {
            kept.extend(current.first().map(|&track| (0, track)));
        }
        let history = History {
            started: reports.iter().map(|report| report.started.clone()).collect(),
            series: kept
                .iter()
                .take(KEPT_SERIES)
                .map(|(_, track)| track.series(reports.len()))
                .collect(),
        };
        ComparedReport {
            baseline: (reports.len() > 1).then(|| reports[0].file.clone()),
            reason: (compared.status == Status::Skipped)
                .then(|| "no earlier report of this host and command shares a test with it".into()),
            figures,
            settings,
            history: Some(history),
            ..compared
        }
    }
}

/// What the latest report lacks or fails in, and damage in any report, each with the index of the
/// report in which it began.
fn losses(reports: &[&Digest], tracks: &[Track]) -> Vec<(Change, usize)> {
    let Some((latest, earlier)) = reports.split_last() else { return Vec::new() };
    // Other options make other figures, whose absence is no loss.
    let alike: HashSet<_> =
        (0..earlier.len()).filter(|&at| earlier[at].options().eq(latest.options())).collect();
    let is_required = |track: &&Track| {
        let count = track.points.iter().filter(|(at, _)| alike.contains(at)).count();
        count >= trend::LASTING || 2 * count > alike.len()
    };
    let reference = Reference {
        figures: tracks
            .iter()
            .filter(is_required)
            .filter_map(|track| {
                Some((track.figure.key, Expected::of(track.figure, track.points.last()?.1)))
            })
            .collect(),
        gpus: earlier.iter().map(|report| report.gpu_count()).max().unwrap_or(0),
        ..Reference::default()
    };
    let of_report =
        |report: &Digest| [reference.failures(report), reference.missing(report)].concat();
    let mut losses: Vec<_> =
        of_report(latest).into_iter().map(|change| (change, earlier.len())).collect();
    for (at, report) in earlier.iter().enumerate().rev() {
        let mut unbroken = losses.iter_mut().filter(|(_, onset)| *onset == at + 1).peekable();
        if unbroken.peek().is_none() {
            break;
        }
        let then: HashSet<_> =
            of_report(report).into_iter().map(|one| (one.name, one.spec)).collect();
        unbroken
            .filter(|(change, _)| then.contains(&(change.name.clone(), change.spec.clone())))
            .for_each(|(_, onset)| *onset = at);
    }
    // Damage comes and goes, so a later pass does not clear it.
    let damaged = earlier.iter().position(|report| report.status == Status::Corrupt);
    losses.extend(damaged.filter(|_| latest.status != Status::Corrupt).map(|at| {
        (failure("an earlier run", &format!("{} has damaged data", earlier[at].file)), at)
    }));
    losses
}

/// The settings that changed in the reports in which the changes began.
fn settings_at_onsets(reports: &[&Digest], dated: &[(Change, usize)]) -> Vec<SettingChange> {
    let around = |(change, onset): &(Change, usize)| change.around(*onset, reports.len());
    let changed = |at: usize| {
        let new = reports[at];
        // A cluster's report has fewer settings of a node than the node's own.
        let is_like = |old: &&&Digest| {
            old.is_from_cluster == new.is_from_cluster && !old.cpu_model.is_empty()
        };
        let old = reports[..at].iter().rfind(is_like);
        let changes = old.map(|old| Reference::of_baseline(old, new).changed_settings(new));
        changes.into_iter().flatten().map(|change| SettingChange { day: Some(new.day()), ..change })
    };
    BTreeSet::from_iter(dated.iter().flat_map(around)).into_iter().flat_map(changed).collect()
}
