//! Sorting reports into a series for each host, and telling which hosts have stopped reporting.

use std::collections::BTreeMap;

use super::super::digest::Digest;
use super::super::reference::missing_host;
use crate::error::{Error, Result};
use crate::report::{Change, Status};
use crate::stats::median;

/// The latest reports of a host that make its series. Fitting one takes time with the square of it.
const MAX_REPORTS: usize = 400;
/// A cluster's report and a node's own of one run start within this many seconds.
const SAME_RUN_SECONDS: f64 = 600.0;
/// Reports that follow each other more closely than this are not on a schedule.
const LEAST_INTERVAL_SECONDS: f64 = 3600.0;
/// A host is missing if its last report is this many of its intervals older than most hosts' last,
const BEHIND_MOST: f64 = 0.75;
/// or this many older than the newest of all.
const BEHIND_NEWEST: f64 = 2.5;

/// The reports of one command on one host.
pub(super) struct Host<'a> {
    /// Oldest first, and never empty.
    pub reports: Vec<&'a Digest>,
    /// Whether some were left out.
    pub is_cut: bool,
    last_time: f64,
    interval: Option<f64>,
    is_missing: bool,
}

pub(super) fn of(digests: &[Digest]) -> Result<Vec<Host<'_>>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for digest in digests.iter().flat_map(Digest::each_node) {
        let time = crate::report::seconds_since_epoch(&digest.started).ok_or_else(|| {
            Error::input(format!("{}: it does not say when it started", digest.file))
        })?;
        let key = (&digest.command, &digest.host, digest.place_on_host);
        by_host.entry(key).or_default().push((time, digest));
    }
    let mut hosts: Vec<_> = by_host.into_values().map(Host::new).collect();
    hosts.chunk_by_mut(|a, b| a.latest().command == b.latest().command).for_each(mark_missing);
    // A rank that was lost before it told its name is a fault of that run alone.
    hosts.retain(|host| !(host.is_missing && host.latest().is_nameless));
    Ok(hosts)
}

fn mark_missing(hosts: &mut [Host]) {
    let lasts: Vec<_> = hosts.iter().map(|host| host.last_time).collect();
    let intervals: Vec<_> = hosts.iter().filter_map(|host| host.interval).collect();
    let Some((most, usual)) = median(&lasts).zip(median(&intervals)) else { return };
    let newest = lasts.into_iter().fold(most, f64::max);
    for host in hosts {
        let interval = host.interval.unwrap_or(usual).max(LEAST_INTERVAL_SECONDS);
        host.is_missing = most - host.last_time > BEHIND_MOST * interval
            || newest - host.last_time > BEHIND_NEWEST * interval;
    }
}

impl<'a> Host<'a> {
    fn new(mut timed: Vec<(f64, &'a Digest)>) -> Self {
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.dedup_by(|later, kept| {
            let is_same_run = later.1.is_from_cluster != kept.1.is_from_cluster
                && later.0 - kept.0 < SAME_RUN_SECONDS;
            if is_same_run && kept.1.is_from_cluster {
                *kept = *later;
            }
            is_same_run
        });
        let (count, (last_time, latest)) = (timed.len(), timed[timed.len() - 1]);
        // A run that was stopped early knows nothing of the hardware.
        let is_like = |old: &Digest| {
            [old, latest].iter().any(|one| one.cpu_model.is_empty())
                || old.cpu_model == latest.cpu_model
                    && (old.has_models_of(latest) || old.gpus.is_empty())
        };
        timed.retain(|(_, old)| is_like(old));
        timed.drain(..timed.len().saturating_sub(MAX_REPORTS));
        let gaps: Vec<_> = timed.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        Self {
            is_cut: timed.len() < count,
            reports: timed.into_iter().map(|(_, digest)| digest).collect(),
            last_time,
            interval: median(&gaps),
            is_missing: false,
        }
    }

    pub(super) fn latest(&self) -> &'a Digest {
        self.reports[self.reports.len() - 1]
    }

    pub(super) fn has_recovered(&self) -> bool {
        let has_failed =
            |one: &&Digest| matches!(one.status, Status::Slow | Status::Fail | Status::Error);
        self.latest().status == Status::Pass && self.reports.iter().any(has_failed)
    }

    pub(super) fn absence(&self) -> Option<Change> {
        let day = self.latest().day();
        self.is_missing.then(|| {
            missing_host(&format!("its last report is of {day}, and other hosts have later ones"))
        })
    }
}
