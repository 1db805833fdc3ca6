//! The transfers behind each cell of a case's matrices. Pure.

use super::Options;
use super::cases::{Case, Pattern};
use super::machine::Machine;
use crate::compat::copies::{self, are_peers, on_gpu};
use crate::compat::meter;
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, Transfer};

const LATENCY_BYTES: u64 = 2 << 20;

/// A case's tests, by row and column. A cell without one reads `N/A`.
pub(super) struct Cells {
    pub rows: u32,
    pub columns: u32,
    pub tests: Vec<([u32; 2], plan::Test)>,
}

/// The rank that `rank` writes to in a bisection.
pub(super) fn opposite(rank: u32, ranks: u32) -> u32 {
    (rank + ranks / 2) % ranks
}

/// Every ordered pair. The first ones join the two halves of the ranks, and soon include them all.
fn pairs_by_priority(ranks: u32) -> impl Iterator<Item = [u32; 2]> {
    let distances = (ranks / 2..ranks).chain(0..ranks / 2).filter(|&distance| distance > 0);
    distances.flat_map(move |distance| (0..ranks).map(move |row| [row, (row + distance) % ranks]))
}

pub(super) struct Planner<'a> {
    pub case: &'a Case,
    pub machine: &'a Machine,
    pub options: &'a Options,
}

impl Planner<'_> {
    /// `Err` holds the reason for which the case is waived.
    pub(super) fn cells(&self) -> Result<Cells, String> {
        let Self { case, machine, options } = *self;
        self.obstacle().map_or(Ok(()), Err)?;
        let count = self.gpus().end;
        let (rows, columns, mut places): (_, _, Vec<_>) = match case.pattern {
            Pattern::Bisect => (count, 1, vec![[0, 0]]),
            _ if case.is_pairwise() => {
                let wanted = options.pair_count().filter(|_| case.is_multinode);
                (
                    count,
                    count,
                    pairs_by_priority(count).take(wanted.unwrap_or(usize::MAX)).collect(),
                )
            }
            _ => (1, count, self.gpus().map(|column| [0, column]).collect()),
        };
        if let Some(pair) = machine.pair.filter(|_| case.is_pairwise() && !case.is_multinode) {
            places.retain(|place| place.iter().all(|gpu| pair.contains(gpu)));
        }
        places.sort_unstable();
        let test = |place @ [row, column]: [u32; 2]| {
            let transfers = self.transfers(row, column);
            (!transfers.is_empty()).then(|| (place, meter::test(&case.name, transfers)))
        };
        let tests: Vec<_> = places.into_iter().filter_map(test).collect();
        match tests.is_empty() {
            true if case.is_multinode => Err("--targetNumPairs leaves no pair".into()),
            true if machine.pair.is_some() && case.is_pairwise() => {
                Err("the GPUs of --pair are not peers".into())
            }
            true => Err("no two GPUs are peers".into()),
            false => Ok(Cells { rows, columns, tests }),
        }
    }

    fn obstacle(&self) -> Option<String> {
        let Self { case, machine, .. } = *self;
        let is_plain_copy = case.mover == ExecutorKind::Dma
            && matches!(case.pattern, Pattern::Host { both_ways: false, all: false, .. });
        match case.pattern {
            Pattern::Unsupported(why) => Some(why.into()),
            Pattern::Host { .. } | Pattern::HostLatency
                if machine.is_confidential && !is_plain_copy =>
            {
                Some("confidential computing is on".into())
            }
            _ if case.mover == ExecutorKind::Bulk => {
                let lacking = match case.is_multinode {
                    true => machine.processes.iter().position(|one| !one.bulk_copy),
                    false => machine.system.gpus.iter().position(|gpu| !gpu.bulk_copy),
                };
                lacking
                    .map(|gpu| format!("GPU {gpu} has no TMA, which needs compute capability 9.0"))
            }
            _ => None,
        }
    }

    /// The transfers whose rate is shown come first.
    fn transfers(&self, row: u32, column: u32) -> Vec<Transfer> {
        match self.case.pattern {
            Pattern::Host { to_gpu, both_ways, all } => {
                let others = self.gpus().filter(|&other| all && other != column);
                let ways = [to_gpu, !to_gpu].into_iter().take(if both_ways { 2 } else { 1 });
                let busy = [column].into_iter().chain(others);
                let copies = busy.flat_map(|gpu| ways.clone().map(move |to_gpu| (gpu, to_gpu)));
                copies
                    .enumerate()
                    .map(|(n, (gpu, to_gpu))| self.with_host(gpu, to_gpu, n))
                    .collect()
            }
            Pattern::Pair { .. } | Pattern::PeerLatency if !self.are_peers(row, column) => {
                Vec::new()
            }
            Pattern::Pair { reads, both_ways: true } => {
                vec![self.between(column, row, reads), self.between(row, column, reads)]
            }
            Pattern::Pair { reads: true, .. } => vec![self.between(column, row, true)],
            Pattern::Pair { reads: false, .. } => vec![self.between(row, column, false)],
            Pattern::Fan { inward, reads } => {
                // Within a node, nvbandwidth runs these kernels on the source's GPU, whatever the name says.
                let pulled =
                    reads && (self.case.mover == ExecutorKind::Dma || self.case.is_multinode);
                let peers = self.gpus().filter(|&peer| self.are_peers(column, peer));
                let ends = peers.map(|peer| if inward { (peer, column) } else { (column, peer) });
                ends.map(|(from, to)| self.between(from, to, pulled)).collect()
            }
            Pattern::Local { reads, writes } => {
                let mut local = self.between(column, column, false);
                local.route.sources.truncate(reads.into());
                local.route.destinations.truncate(writes.into());
                vec![local]
            }
            Pattern::HostLatency => vec![self.chase(self.host_memory(column), column)],
            Pattern::PeerLatency => vec![self.chase(on_gpu(column), row)],
            Pattern::Bisect => self
                .gpus()
                .map(|rank| self.between(rank, opposite(rank, self.gpus().end), false))
                .collect(),
            Pattern::Unsupported(_) => Vec::new(),
        }
    }

    fn gpus(&self) -> std::ops::Range<u32> {
        let Machine { processes, system, .. } = self.machine;
        let count = if self.case.is_multinode { processes.len() } else { system.gpus.len() };
        0..count as u32
    }

    /// Whether ranks reach one another shows only when their memory is mapped.
    fn are_peers(&self, one: u32, other: u32) -> bool {
        if self.case.is_multinode {
            one != other
        } else {
            are_peers(&self.machine.system, one, other)
        }
    }

    fn host_memory(&self, gpu: u32) -> Location {
        if self.options.disable_affinity {
            Location::new(MemoryKind::Pinned, copies::home_node(&self.machine.system, gpu))
        } else {
            Location::new(MemoryKind::NearestPinned, gpu)
        }
    }

    /// All but a test's first copy only interfere, and are twice as long so that they outlast it.
    /// The two ways of a split kernel each have half the buffer.
    fn with_host(&self, gpu: u32, to_gpu: bool, position: usize) -> Transfer {
        let (host, device, bytes) =
            (self.host_memory(gpu), on_gpu(gpu), self.options.bytes(self.case));
        let ends = if to_gpu { (host, device) } else { (device, host) };
        let bytes = match position {
            _ if self.case.is_split() => bytes / 2,
            0 => bytes,
            _ => bytes * 2,
        };
        let mut copy = copies::copy(ends, (self.case.mover, gpu), bytes, self.options.loop_count);
        copy.tuning.split_waves = self.case.is_split();
        copy
    }

    fn between(&self, from: u32, to: u32, pulled: bool) -> Transfer {
        let place = |gpu| match self.case.is_multinode {
            true => Location { rank: gpu, ..on_gpu(0) },
            false => on_gpu(gpu),
        };
        let (ends, worker) = ((place(from), place(to)), place(if pulled { to } else { from }));
        let (bytes, loops) = (self.options.bytes(self.case), self.options.loop_count);
        let mut copy = copies::copy(ends, (self.case.mover, worker.index), bytes, loops);
        copy.route.mover.rank = worker.rank;
        copy
    }

    fn chase(&self, memory: Location, gpu: u32) -> Transfer {
        let mut chase =
            Transfer::new(&[memory], ExecutorId::new(self.case.mover, gpu), &[], LATENCY_BYTES);
        chase.tuning.chase = true;
        chase
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::system::{Gpu, System};

    #[test]
    fn confidential_computing_leaves_only_the_plain_copies_of_the_host_cases() {
        let system = System { gpus: vec![Gpu::default()], ..System::default() };
        let machine = &Machine { system, is_confidential: true, ..Machine::default() };
        let (options, cases) = (&clap::Parser::parse_from(["nvbandwidth"]), Case::all(false));
        let runs = |case: &&Case| {
            case.name.contains("host") && Planner { case, machine, options }.cells().is_ok()
        };
        let names: Vec<_> = cases.iter().filter(runs).map(|case| &case.name).collect();
        assert_eq!(names, ["host_to_device_memcpy_ce", "device_to_host_memcpy_ce"]);
    }

    #[test]
    fn the_fewest_pairs_that_can_include_every_rank_do() {
        for ranks in 2..20u32 {
            let pairs: Vec<_> = pairs_by_priority(ranks).collect();
            let distinct: BTreeSet<_> =
                pairs.iter().filter(|[row, column]| row != column).collect();
            assert_eq!([pairs.len(), distinct.len()], [(ranks * (ranks - 1)) as usize; 2]);
            let included: BTreeSet<_> =
                pairs[..ranks.div_ceil(2) as usize].iter().flatten().collect();
            assert_eq!(included.len(), ranks as usize);
        }
    }
}
