//! All host links at once: which GPUs lose more than the PCIe tree explains.
//!
//! The host's memory may hold all of them back, and healthy hosts differ too much in that for a
//! mark. So the GPUs under each root port are held against those under the others.

use std::collections::BTreeMap;

use super::siblings::share_of;
use super::{Outcome, SoloRates, marks};
use crate::judge::limits::links;
use crate::plan::check::Subject;
use crate::report::{Note, PathVerdict, Test, Transfer};
use crate::system::System;

/// A group is behind if it keeps less than this of the share that the best group keeps.
const LEAST_SHARE_OF_BEST: f64 = 0.6;
/// GPUs that keep less than this of their rates alone get a note.
const NOTABLE_SHARE: f64 = 0.75;

/// The GPUs under one root port.
struct Group {
    gpus: Vec<u32>,
    /// Their rate together, over the sum of their rates alone.
    kept: f64,
    /// The share of their links' sum that the tree above them can carry.
    carried: f64,
}

impl Group {
    fn new(members: &[(u32, &Transfer, f64)], system: &System) -> Option<Self> {
        let gpus: Vec<_> = members.iter().map(|&(gpu, ..)| gpu).collect();
        let each = |gpu: &u32| Some(links::host_links(system, &[*gpu])?.gb_per_s);
        let limits =
            links::host_links(system, &gpus).zip(gpus.iter().map(each).sum::<Option<f64>>());
        let together = rate_together(members.iter().map(|&(_, transfer, _)| transfer))?;
        let kept = together / members.iter().map(|&(.., alone)| alone).sum::<f64>();
        Some(Self { gpus, kept, carried: limits.map_or(1.0, |(tree, sum)| tree.gb_per_s / sum) })
    }

    fn share_of_expected(&self) -> f64 {
        (self.kept / self.carried).min(1.0)
    }
}

fn rate_together<'a>(transfers: impl Iterator<Item = &'a Transfer>) -> Option<f64> {
    let (mut bytes, mut start, mut end) = (0.0, f64::INFINITY, 0.0_f64);
    for transfer in transfers {
        let began = transfer.start_seconds.unwrap_or(0.0);
        let took = transfer.bytes as f64 / 1e9 / transfer.gb_per_s?;
        (bytes, start, end) =
            (bytes + transfer.bytes as f64, start.min(began), end.max(began + took));
    }
    Some(bytes / 1e9 / (end - start))
}

pub(super) fn judge(outcome: &mut Outcome, solo: &SoloRates, system: &System) {
    let (Subject::HostLinks { gpus, to_host }, Some(test)) =
        (&outcome.planned.subject, &outcome.test)
    else {
        return;
    };
    let alone = |gpu: u32| {
        let typical = || Some(marks::PCIE.1 * links::host_links(system, &[gpu])?.gb_per_s);
        solo.get(gpu, *to_host).or_else(typical)
    };
    let groups_in = |test: &Test| {
        let mut by_port = BTreeMap::<_, Vec<_>>::new();
        for (&gpu, transfer) in gpus.iter().zip(&test.transfers) {
            let member = alone(gpu).map(|alone| (gpu, transfer, alone));
            by_port.entry(top_link(system, gpu)).or_default().extend(member);
        }
        let filled = by_port.values().filter(|members| !members.is_empty());
        filled.filter_map(|members| Group::new(members, system)).collect::<Vec<_>>()
    };
    let (groups, attempts) =
        (groups_in(test), outcome.host_link_attempts.iter().map(groups_in).collect::<Vec<_>>());
    let mut behind = lagging(&groups);
    behind.retain(|group| {
        attempts.iter().all(|attempt| lagging(attempt).iter().any(|other| other.gpus == group.gpus))
    });
    if behind.is_empty() {
        let is_real = |&gpu: &u32| !system.gpus[gpu as usize].logical;
        let is_sharing =
            |group: &&Group| group.kept < NOTABLE_SHARE && group.gpus.iter().all(is_real);
        let sharing: Vec<_> = groups.iter().filter(is_sharing).collect();
        let shared = match sharing.iter().all(|group| group.carried < 1.0) {
            true => "a PCIe switch's uplink",
            false => "an uplink, or the bandwidth of the host's memory",
        };
        let text = loss(&sharing).map(|loss| format!("{loss}, since they share {shared}"));
        outcome.note = text.map(|text| Note::new("shared-uplink", text));
        return;
    }
    outcome.bad_gpus = behind.iter().flat_map(|group| group.gpus.clone()).collect();
    // A hypervisor hides switches, and memory on another socket is a bottleneck by design.
    let is_known = system.survey.as_ref().is_some_and(|survey| !survey.platform.virtual_machine)
        && outcome.bad_gpus.iter().all(|&gpu| marks::has_local_memory(system, gpu));
    let verdict = if is_known { PathVerdict::Slow } else { PathVerdict::Marginal };
    outcome.path.verdict = outcome.path.verdict.max(verdict);
    outcome.path.cause = loss(&behind).map(|loss| format!("{loss}, and the others do not"));
}

fn lagging(groups: &[Group]) -> Vec<&Group> {
    let best = groups.iter().map(Group::share_of_expected).fold(0.0, f64::max);
    groups.iter().filter(|group| group.share_of_expected() < LEAST_SHARE_OF_BEST * best).collect()
}

/// The lower end of the highest link above a GPU.
fn top_link(system: &System, gpu: u32) -> &str {
    let card = system.card_of(gpu);
    let top = system.survey.as_ref().and_then(|survey| survey.hops(card).pop());
    top.map_or(card, |hop| &hop.device.address)
}

fn loss(groups: &[&Group]) -> Option<String> {
    let least = groups.iter().map(|group| group.kept).reduce(f64::min)?;
    let mut gpus: Vec<_> = groups.iter().flat_map(|group| &group.gpus).collect();
    gpus.sort_unstable();
    let names = gpus.iter().map(|gpu| format!("G{gpu}")).collect::<Vec<_>>().join(", ");
    Some(format!("with all host links loaded, {names} fall to {}", share_of(least, "their own")))
}
