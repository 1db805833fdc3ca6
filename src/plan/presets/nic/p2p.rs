//! `nic-p2p`: every ordered pair of NICs, in rounds in which no NIC sends or receives twice.

use super::{Fabric, Rdma};
use crate::error::{Error, Result};
use crate::plan::RankPlan;
use crate::report::TableKind;
use crate::system::System;
use crate::units::SizeRange;

/// Every NIC sends to every other, one partner at a time
#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "Examples:
  mpirun --map-by ppr:1:node --bind-to none busmark preset nic-p2p --same-rail
  mpirun -np 2 busmark preset nic-p2p --parallel-nics 1 --serial-ranks")]
pub(crate) struct Options {
    #[command(flatten)]
    pub rdma: Rdma,

    /// How many of a rank's NICs send at once [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub parallel_nics: Option<u32>,

    /// One pair of ranks at a time, so that no two share a switch's links
    #[arg(long)]
    pub serial_ranks: bool,
}

/// Rounds of senders and receivers: each rank with itself, and then a round-robin tournament in
/// which every pair plays once in each direction.
fn pairing_rounds(ranks: usize) -> impl Iterator<Item = Vec<(usize, usize)>> {
    // One seat stays, and the others turn. With an odd number of ranks, that seat is empty.
    let turning = ranks.next_multiple_of(2) - 1;
    let tournament = (0..turning).flat_map(move |turn| {
        let across = |step| ((turn + step) % turning, (turn + turning - step) % turning);
        let pairs = (1..=turning / 2).map(across).chain([(turn, turning)]);
        let there: Vec<_> = pairs.filter(|&(_, other)| other < ranks).collect();
        let back = there.iter().map(|&(from, to)| (to, from)).collect();
        [there, back]
    });
    [(0..ranks).map(|rank| (rank, rank)).collect()].into_iter().chain(tournament)
}

pub(crate) fn plan(
    systems: &[System],
    rank: u32,
    sizes: SizeRange,
    options: &Options,
) -> Result<RankPlan> {
    let mut fabric = Fabric::new("nic-p2p", systems, rank, options.rdma)?;
    let (rows, rails) = fabric.extent();
    let (nics, shifts) = (Vec::from_iter(0..rails), if options.rdma.same_rail { 1 } else { rails });
    let (count, at_once) = (nics.len(), options.parallel_nics.map_or(nics.len(), |n| n as usize));
    if at_once > count {
        let cause = format!("--parallel-nics {at_once} is more than a rank's {count} active NICs");
        return Err(Error::input(cause));
    }
    if systems.len() == 1 {
        super::refuse_idle(&[("--serial-ranks", options.serial_ranks)], "there is one rank")?;
    }
    for bytes in sizes.doublings() {
        let tables = fabric.tables("NIC pairs", bytes, Some(TableKind::Pairs));
        let earlier = fabric.part.rank_tests.len();
        for meeting in pairing_rounds(rows) {
            for ranks in meeting.chunks(if options.serial_ranks { 1 } else { rows }) {
                let batches = |shift| nics.chunks(at_once).map(move |senders| (shift, senders));
                for (shift, senders) in (0..shifts).flat_map(batches) {
                    let pairs = ranks.iter().flat_map(|&(from, to)| {
                        let pair =
                            move |nic| (from * count + nic, to * count + (nic + shift) % count);
                        senders.iter().copied().map(pair)
                    });
                    let round = Some(fabric.part.rank_tests.len() - earlier + 1);
                    fabric.add_test(tables, round, pairs.filter(|(from, to)| from != to), bytes)?;
                }
            }
        }
    }
    fabric.finish(if options.rdma.same_rail {
        "no rail has two NICs; start more ranks"
    } else {
        "one NIC makes no pair; start more ranks"
    })
}
