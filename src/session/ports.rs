//! What a session says of the NICs' ports: whose counters rose, and which are at fault.

use std::collections::BTreeSet;

use super::Reports;
use crate::judge;
use crate::plan::RankTest;
use crate::report::{Culprit, Note};
use crate::system::{Counters, System};

pub(super) const PORT_COUNTERS: &str = "port-counters";
/// How many ports or ranks a note names before it only counts them.
const NAMED: usize = 32;

/// The counters of the ports that a test uses on this rank, from before it.
pub(super) struct PortWatch<'a> {
    /// Each with its host, its NIC and its number.
    ports: Vec<(&'a str, &'a str, u32, Counters)>,
}

impl<'a> PortWatch<'a> {
    pub(super) fn start(rank_test: &RankTest, systems: &'a [System]) -> Self {
        let ends = rank_test.transfers().filter_map(|(_, one)| judge::ports::ends(one, systems));
        let own = ends.flatten().filter(|&(rank, _)| rank == rank_test.rank);
        let read = |(rank, nic): (u32, u32)| {
            let system = systems.get(rank as usize)?;
            let nic = system.nics.get(nic as usize)?;
            let port = nic.ports.iter().find(|port| port.is_active())?.number;
            Some((&*system.host, &*nic.name, port, Counters::of_port(&nic.name, port)))
        };
        Self { ports: BTreeSet::from_iter(own).into_iter().filter_map(read).collect() }
    }

    pub(super) fn note(&self) -> Option<Note> {
        let risen = |(host, nic, port, before): &(&str, &str, u32, Counters)| {
            let rises = before.rises(&Counters::of_port(nic, *port));
            let rises: Vec<_> =
                rises.iter().map(|(name, rise)| format!("{name} +{rise}")).collect();
            (!rises.is_empty()).then(|| format!("{host} {nic}:{port}: {}", rises.join(", ")))
        };
        joined(PORT_COUNTERS, self.ports.iter().filter_map(risen))
    }
}

/// One note of all these texts, if there are any.
pub(super) fn joined(code: &str, mut texts: impl Iterator<Item = String>) -> Option<Note> {
    let mut named: Vec<_> = texts.by_ref().take(NAMED).collect();
    named.extend(
        Some(texts.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")),
    );
    (!named.is_empty()).then(|| Note::new(code, named.join("; ")))
}

/// Names the culprits in the report of all ranks, and those of `rank` in its own.
pub(super) fn blame(reports: &mut Reports, rank: u32, mut culprits: Vec<Culprit>) {
    Culprit::sort_worst_first(&mut culprits);
    let own = culprits.iter().filter(|one| one.rank == rank).cloned().collect();
    for (report, culprits) in reports.iter_mut().zip([own, culprits]) {
        for culprit in &culprits {
            report.status = report.status.worse(culprit.status);
            if let Some(listed) = report.ranks.get_mut(culprit.rank as usize) {
                listed.status = listed.status.worse(culprit.status);
            }
        }
        let texts = culprits.iter().map(|one| format!("{} {}", one.host, one.text));
        report.notes.extend(joined("bad-ports", texts));
        report.culprits.extend(culprits);
    }
}
