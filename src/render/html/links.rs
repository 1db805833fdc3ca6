//! Which devices a transfer's bytes travel between, and the result that stands for each link.

use std::collections::{BTreeMap, HashMap};

use super::parts::{own_status, share_of_limit};
use crate::plan::spec::{Spec, Word};
use crate::plan::{ExecutorKind, Location, MemoryKind};
use crate::report::{Command, Report, Status, Transfer};
use crate::system::System;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Device {
    Node(u32),
    Gpu(u32),
    /// A whole process, for bytes that leave it.
    Rank(u32),
}

impl Device {
    pub(super) fn label(self) -> String {
        match self {
            Self::Node(index) => format!("C{index}"),
            Self::Gpu(index) => format!("G{index}"),
            Self::Rank(index) => format!("R{index}"),
        }
    }
}

/// By where the bytes come from and go to. From a device to itself is its own memory.
pub(super) type Links<'a> = BTreeMap<(Device, Device), Measured<'a>>;

#[derive(Clone, Copy)]
pub(super) struct Measured<'a> {
    pub transfer: &'a Transfer,
    /// Its rate as the command's table counts it.
    pub gb_per_s: Option<f64>,
    pub status: Status,
    /// Its share of its siblings' speed, if a preset singled it out.
    pub odd: Option<f64>,
}

impl Measured<'_> {
    /// Trouble comes first. Otherwise the best result shows what a link can do, since small sizes
    /// and neighbours that share it only lower a rate.
    fn precedence(&self) -> (u8, bool, bool, f64) {
        let share = share_of_limit(self.transfer);
        let figure = share.or(self.transfer.gb_per_s).unwrap_or(0.0);
        (self.status as u8, share.is_some(), self.transfer.cache.is_none(), figure)
    }
}

/// Whether the command's table gives a memory's rate as reads plus writes.
pub(super) fn counts_traffic(report: &Report) -> bool {
    matches!(report.kind(), Some(Command::Check | Command::Memtest))
}

pub(super) fn measured(report: &Report) -> Links<'_> {
    let cells = report.preset.iter().flat_map(|preset| &preset.tables).flat_map(|t| &t.cells);
    let odd = cells.filter(|cell| cell.odd);
    let odd: HashMap<_, _> = odd
        .filter_map(|c| Some(((c.test?, c.transfer.unwrap_or(0)), c.share_of_siblings?)))
        .collect();
    let mut links = Links::new();
    for (test_index, test) in report.tests.iter().enumerate() {
        for (index, transfer) in test.transfers.iter().enumerate() {
            let status = match own_status(test.status, transfer) {
                // Which of several transfers was slow, only their shares can tell.
                Status::Slow if test.transfers.len() > 1 => Status::Pass,
                status => status,
            };
            if transfer.gb_per_s.is_none() && !matches!(status, Status::Corrupt | Status::Error) {
                continue;
            }
            // The figure of a memory in `check` is that of its copy.
            if report.check.is_some() && test.coverage.is_some() && status == Status::Pass {
                continue;
            }
            let odd = odd.get(&(test_index, index)).copied();
            for ends in hops(&transfer.spec, &report.system).unwrap_or_default() {
                let is_traffic = ends.0 == ends.1 && counts_traffic(report);
                let gb_per_s =
                    transfer.traffic_gb_per_s.filter(|_| is_traffic).or(transfer.gb_per_s);
                let new = Measured { transfer, gb_per_s, status, odd };
                let kept = links.entry(ends).or_insert(new);
                if new.precedence() > kept.precedence() {
                    *kept = new;
                }
            }
        }
    }
    links
}

fn hops(spec: &str, system: &System) -> Option<Vec<(Device, Device)>> {
    let Spec { sources, mover, destinations } = Spec::read(spec)?;
    if let Some((from, to)) = sources.first().zip(destinations.first()).filter(|(a, b)| a.0 != b.0)
    {
        return Some(vec![(Device::Rank(from.0), Device::Rank(to.0))]);
    }
    // The snapshot describes rank 0 alone.
    let (0, Some((letter, index))) = mover? else { return None };
    let mover = match ExecutorKind::from_letter(letter)? {
        ExecutorKind::Cpu => Device::Node(index),
        kind if kind.is_gpu() => Device::Gpu(index),
        _ => return None,
    };
    let memory = |word: &Word| {
        let (letter, index) = word.1?;
        let location = Location::new(MemoryKind::from_letter(letter)?, index);
        let on_host = || Device::Node(system.node_index(location));
        Some(if location.kind.is_on_gpu() { Device::Gpu(index) } else { on_host() })
    };
    let reads = sources.iter().filter_map(memory).map(|from| (from, mover));
    let writes = destinations.iter().filter_map(memory).map(|to| (mover, to));
    let crossings: Vec<_> = reads.chain(writes).filter(|(from, to)| from != to).collect();
    Some(if crossings.is_empty() { vec![(mover, mover)] } else { crossings })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_travel_through_their_executor() {
        for (spec, expected) in [
            ("C1->D0->G0", "C1>G0"),
            ("C0->G2:16->C0", "C0>G2 G2>C0"),
            ("G1->G0->N", "G1>G0"),
            ("G0G0->D0.1->G0", "G0>G0"),
            ("N->C1->H0", "C1>C0"),
            ("R0G0->R0I0.1->R1G3", "R0>R1"),
            ("R2<-tcp->R3", "R2>R3"),
            ("R1G0->R1G0->R1G1", ""),
            ("(G0->G0->G1)+9(G1->G1->G0)", ""),
        ] {
            let hops = hops(spec, &System::default()).unwrap_or_default();
            let hops: Vec<_> = hops.iter().map(|(a, b)| a.label() + ">" + &b.label()).collect();
            assert_eq!(hops.join(" "), expected, "{spec}");
        }
    }
}
