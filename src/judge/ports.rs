//! The port that bad NIC transfers have in common.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::plan::{RankTest, Transfer};
use crate::report::{Culprit, Direction, Status, Test};
use crate::system::System;

/// A rank, and the index of a NIC in its snapshot.
type Port = (u32, u32);
/// The places of a transfer's ends in an array.
const DIRECTIONS: [Direction; 2] = [Direction::Send, Direction::Receive];

/// What one rank knows of one test.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PortUse {
    /// For each of its NICs, how many transfers it sent and received.
    counts: Vec<(Port, [u64; 2])>,
    /// Of those that it executed: the sender, the receiver and the status.
    bad: Vec<([Port; 2], Status)>,
}

/// The sum over all ranks and tests.
#[derive(Default)]
pub(crate) struct PortTally(BTreeMap<Port, [Side; 2]>);

/// A port as a sender, or as a receiver.
#[derive(Default)]
struct Side {
    transfers: u64,
    bad: u64,
    bad_with: BTreeSet<Port>,
    worst: Status,
}

impl Side {
    fn has_good(&self) -> bool {
        self.bad < self.transfers
    }
}

/// The sender and the receiver of a NIC transfer.
pub(crate) fn ends(transfer: &Transfer, systems: &[System]) -> Option<[Port; 2]> {
    let mut ends = transfer.route.nic_ends()?;
    ends.sort_by_key(|end| !end.holds_source);
    let [from, to] = ends.map(|end| Some((end.rank, end.nic(systems.get(end.rank as usize)?)?)));
    Some([from?, to?])
}

impl PortUse {
    pub(crate) fn of(rank_test: &RankTest, result: &Test, systems: &[System]) -> Self {
        let mut counts = BTreeMap::<Port, [u64; 2]>::new();
        for ends in rank_test.transfers().filter_map(|(_, transfer)| ends(transfer, systems)) {
            let own = ends.into_iter().enumerate().filter(|(_, port)| port.0 == rank_test.rank);
            own.for_each(|(side, port)| counts.entry(port).or_default()[side] += 1);
        }
        let executed = rank_test.test.transfers.iter().zip(&result.transfers);
        let bad = executed.filter(|(_, result)| result.status() != Status::Pass);
        let bad =
            bad.filter_map(|(planned, result)| Some((ends(planned, systems)?, result.status())));
        Self { counts: counts.into_iter().collect(), bad: bad.collect() }
    }
}

impl PortTally {
    pub(crate) fn add(&mut self, one: PortUse) {
        for (port, counts) in one.counts {
            for (side, count) in self.0.entry(port).or_default().iter_mut().zip(counts) {
                side.transfers = side.transfers.saturating_add(count);
            }
        }
        for (ends, status) in one.bad {
            for (at, port) in ends.into_iter().enumerate() {
                let side = &mut self.0.entry(port).or_default()[at];
                (side.bad, side.worst) = (side.bad + 1, side.worst.worse(status));
                side.bad_with.insert(ends[1 - at]);
            }
        }
    }

    /// The ports that had only bad transfers, one way or both, with two or more partners that had
    /// good ones. One partner could as well be the cause.
    pub(crate) fn culprits(&self, systems: &[System]) -> Vec<Culprit> {
        let culprit = |(&(rank, nic), sides): (&Port, &[Side; 2])| {
            let is_bad = |ways: &[usize]| {
                let is_cleared =
                    |partner: &&Port| ways.iter().any(|way| self.0[*partner][1 - way].has_good());
                let partners = ways.iter().flat_map(|&way| &sides[way].bad_with);
                ways.iter().all(|&way| sides[way].bad > 0 && !sides[way].has_good())
                    && BTreeSet::from_iter(partners.filter(is_cleared)).len() > 1
            };
            let ways = [&[0, 1][..], &[0], &[1]].into_iter().find(|ways| is_bad(ways))?;
            let count: u64 = ways.iter().map(|&way| sides[way].bad).sum();
            let status = ways.iter().map(|&way| sides[way].worst).fold(Status::Pass, Status::worse);
            let (direction, verb) = match *ways {
                [way] => (Some(DIRECTIONS[way]), ["sends", "receives"][way]),
                _ => (None, "sends or receives"),
            };
            let how = match status {
                Status::Corrupt => "damaged",
                Status::Slow => "under the floor",
                _ => "failed",
            };
            let system = systems.get(rank as usize)?;
            let nic = system.nics.get(nic as usize)?;
            Some(Culprit {
                host: system.host.clone(),
                rank,
                device: Some(nic.name.clone()),
                direction,
                status,
                text: format!("{}: all {count} transfers that it {verb} are bad ({how})", nic.name),
                pci_address: nic.pci_address.clone(),
                guid: nic.guid.clone(),
                ..Culprit::default()
            })
        };
        self.0.iter().filter_map(culprit).collect()
    }
}
