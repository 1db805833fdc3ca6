//! Presets whose transfers go from NIC to NIC, each with the memory nearest to it.

pub(crate) mod a2a;
pub(crate) mod p2p;
mod rails;
pub(crate) mod rings;
#[cfg(test)]
pub(crate) mod tests;

use clap::value_parser;

use self::rails::Rails;
use super::{MAX_TESTS, Plan, cell, refuse_idle};
use crate::error::{Error, Result};
use crate::plan::language::{MAX_TEST_TRANSFERS, MAX_THREADS};
use crate::plan::{
    ExecutorId, ExecutorKind, Location, MemoryKind, RankPlan, RankTest, Test, Transfer,
};
use crate::report::{Cell, Note, Place, TableKind};
use crate::system::System;
use crate::units::{SizeRange, format_size};

/// Makes one rank's part from the snapshots of all.
pub(crate) type Planner<Options> = fn(&[System], u32, SizeRange, &Options) -> Result<RankPlan>;

/// With more NICs than this, a table has a cell for each NIC rather than for each pair.
const MAX_MATRIX_NICS: usize = 32;
const MEMORY_LETTERS: &str = "GFUCBDKH";

// How data crosses between two NICs. A doc comment here would become the preset's description.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub(crate) struct Rdma {
    /// Queue pairs for each transfer [default: 1 in nic-a2a, else one for each MiB, up to 4]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_THREADS)))]
    pub queue_pairs: Option<u32>,

    /// The kind of memory, by its letter; the one nearest each NIC is used [default: G, or C
    /// without GPUs]
    #[arg(long, value_name = "LETTER", value_parser = parse_memory)]
    pub memory: Option<MemoryKind>,

    /// Another kind for the destinations
    #[arg(long, value_name = "LETTER", value_parser = parse_memory)]
    pub destination_memory: Option<MemoryKind>,

    /// The receiver fetches the data by RDMA read, rather than the sender writing it
    #[arg(long)]
    pub remote_read: bool,

    /// A NIC sends only to those of its own rail, as it always does in nic-rings
    #[arg(long)]
    pub same_rail: bool,

    /// Exit with 1 if a transfer is slower than this
    #[arg(long, value_name = "GB/S", value_parser = parse_floor)]
    pub floor: Option<f64>,
}

fn parse_floor(text: &str) -> Result<f64, String> {
    let floor = text.parse().ok().filter(|floor: &f64| floor.is_finite() && *floor > 0.0);
    floor.ok_or("give a rate above 0 in GB/s, such as 45".into())
}

fn parse_memory(text: &str) -> Result<MemoryKind, String> {
    let letter = text.to_uppercase().parse().ok().filter(|&letter| MEMORY_LETTERS.contains(letter));
    let expected = "give G, F or U for a GPU's memory, or C, B, D, K or H for the host's";
    letter.and_then(MemoryKind::from_letter).ok_or(expected.into())
}

/// An active NIC.
#[derive(Clone, Copy)]
struct Port {
    rank: u32,
    nic: u32,
    source: Location,
    destination: Location,
}

/// The NICs of all ranks, and one rank's part while it is planned.
struct Fabric<'a> {
    systems: &'a [System],
    rank: u32,
    rdma: Rdma,
    rails: Rails,
    /// As [`Rails::grid`].
    ports: Vec<Option<Port>>,
    /// How many transfers go from a port to itself.
    looped: usize,
    part: RankPlan,
}

/// Where a test's figures go.
#[derive(Clone, Copy)]
struct Tables {
    first: usize,
    /// Only if the first is by sender.
    by_receiver: Option<usize>,
}

/// The index of the memory of this kind that is nearest to a NIC.
fn nearest_memory(system: &System, nic: u32, kind: MemoryKind) -> u32 {
    let node = system.nics[nic as usize].numa_node;
    if !kind.is_on_gpu() {
        let usable = || (0..).zip(&system.numa_nodes).filter(|(_, node)| node.memory_allowed);
        let found = usable().find(|&(index, _)| Some(index) == node).or(usable().next());
        return found.map_or(0, |(index, _)| index);
    }
    let gpus = || (0..).zip(&system.gpus);
    let slots = gpus().filter_map(|(index, gpu)| {
        Some((index, gpu.nearest_nics.iter().position(|&near| near == nic)?))
    });
    let near: Vec<_> = slots.collect();
    match near.first() {
        // Equally near NICs take different GPUs.
        Some(&(_, slot)) => near[slot % near.len()].0,
        None => gpus().find(|(_, gpu)| gpu.numa_node == node).map_or(0, |(index, _)| index),
    }
}

impl<'a> Fabric<'a> {
    fn new(preset: &str, systems: &'a [System], rank: u32, rdma: Rdma) -> Result<Self> {
        let rails = Rails::of(systems);
        if rails.names.is_empty() {
            let found = match systems[0].nics.len() {
                0 => "there is none".into(),
                count => format!("none of the {count} has an active port"),
            };
            return Err(Error::unavailable(format!("{preset} needs an RDMA NIC, and {found}")));
        }
        if systems.len() == 1 {
            refuse_idle(&[("--remote-read", rdma.remote_read)], "within one rank, NICs write")?;
        }
        let has_gpus = systems.iter().all(|system| !system.gpus.is_empty());
        let usual = if has_gpus { MemoryKind::Device } else { MemoryKind::Pinned };
        let from = rdma.memory.unwrap_or(usual);
        let kinds = [from, rdma.destination_memory.unwrap_or(from)];
        let port = |(rank, nic)| {
            let at = |kind| Location {
                rank,
                kind,
                index: nearest_memory(&systems[rank as usize], nic, kind),
            };
            let [source, destination] = kinds.map(at);
            Port { rank, nic, source, destination }
        };
        let ports = rails.grid.iter().map(|place| place.map(port)).collect();
        let part = RankPlan { floor_gb_per_s: rdma.floor, ..RankPlan::default() };
        Ok(Self { systems, rank, rdma, rails, ports, looped: 0, part })
    }

    /// The rows of the grid of ports, and its rails.
    fn extent(&self) -> (usize, usize) {
        (self.rails.rows.len(), self.rails.names.len())
    }

    /// Starts a table of pairs if `pairs` names its kind and they are few, or else one of senders and
    /// one of receivers.
    fn tables(&mut self, name: &str, bytes: u64, pairs: Option<TableKind>) -> Tables {
        let verb = if self.rdma.remote_read { "read" } else { "write" };
        let kinds = |port: &Port| [port.source, port.destination].map(|at| at.kind.letter());
        let [from, to] = self.ports.iter().flatten().next().map(kinds).unwrap_or_default();
        let mut title =
            format!("{name}, RDMA {verb} from memory {from} to {to}, {}", format_size(bytes));
        let layout = &mut self.part.layout;
        if let Some(kind) = pairs.filter(|_| self.ports.len() <= MAX_MATRIX_NICS) {
            let label = |port: &Option<Port>| {
                port.map_or("missing".into(), |port| format!("R{}I{}", port.rank, port.nic))
            };
            let labels: Vec<_> = self.ports.iter().map(label).collect();
            let first = layout.table(kind, title, "from \\ to", labels.clone(), labels);
            return Tables { first, by_receiver: None };
        }
        title.extend(pairs.map(|_| ", the mean of each NIC's pairs"));
        let row = |ranks: &Vec<u32>| {
            let host = &self.systems[ranks[0] as usize].host;
            if let [rank] = ranks[..] { format!("rank {rank}, {host}") } else { host.clone() }
        };
        let (rows, columns) = (Vec::from_iter(self.rails.rows.iter().map(row)), &self.rails.names);
        let mut add = |title, corner| {
            layout.table(TableKind::Rows, title, corner, rows.clone(), columns.clone())
        };
        let first = add(title.clone(), "sender");
        Tables { first, by_receiver: Some(add(title + ", by receiver", "receiver")) }
    }

    /// Adds a test of these pairs of indexes into `ports`, less those with a port that is missing.
    /// Only this rank's are expanded.
    fn add_test(
        &mut self,
        Tables { first, by_receiver }: Tables,
        round: Option<usize>,
        pairs: impl Iterator<Item = (usize, usize)>,
        bytes: u64,
    ) -> Result<()> {
        let ((_, rails), systems) = (self.extent(), self.systems);
        let RankPlan { rank_tests, layout: Plan { tables, .. }, .. } = &mut self.part;
        let round = round.map(|round| format!("; round {round}")).unwrap_or_default();
        let title = &tables[first].title;
        let (name, place) = (title.clone() + &round, Some(Place::new(title, "", "")));
        let mut rank_test = RankTest::new(self.rank, &Test { name, place, ..Test::default() });
        for (sender, receiver) in pairs {
            let (Some(from), Some(to)) = (self.ports[sender], self.ports[receiver]) else {
                continue;
            };
            let concerns = [from.rank, to.rank].contains(&self.rank);
            let own = concerns.then(|| self.rdma.transfer(from, to, bytes));
            if own.as_ref().is_some_and(|own| own.route.mover.rank == self.rank) {
                let (test, transfer) = (Some(rank_tests.len()), Some(rank_test.numbers.len()));
                let mut add = |table: usize, row, column, kind: &str| {
                    tables[table].cells.push(Cell {
                        test,
                        transfer,
                        ..cell(row, column, Some(kind.into()))
                    });
                };
                match by_receiver {
                    Some(second) => {
                        add(first, sender / rails, sender % rails, "NICs");
                        add(second, receiver / rails, receiver % rails, "NICs");
                    }
                    None if sender / rails != receiver / rails => {
                        add(first, sender, receiver, "rank to rank")
                    }
                    None => add(first, sender, receiver, "within a rank"),
                }
            }
            let nic = |port: Port| &systems[port.rank as usize].nics[port.nic as usize];
            self.looped += usize::from(self.rails.is_one_host && nic(from) == nic(to));
            rank_test.count(from.rank, true, own);
            if rank_test.total as u64 > MAX_TEST_TRANSFERS || rank_tests.len() == MAX_TESTS {
                return Err(Error::input(format!(
                    "over the limit of {MAX_TESTS} tests, or of {MAX_TEST_TRANSFERS} transfers in \
                     a test; use fewer NICs or sizes"
                )));
            }
        }
        rank_tests.extend(Some(rank_test).filter(|rank_test| rank_test.total > 0));
        Ok(())
    }

    fn finish(mut self, why_empty: &str) -> Result<RankPlan> {
        if self.part.rank_tests.is_empty() {
            return Err(Error::input(format!("there is nothing to measure: {why_empty}")));
        }
        let text = "all ranks are on one host, so some transfers go from a port to itself and cross \
                    no cable; start ranks on several hosts";
        let looped = (self.looped > 0).then(|| Note::new("own-port", text));
        self.part.layout.remarks.extend(self.rails.notes.into_iter().chain(looped));
        Ok(RankPlan { missing_ports: self.rails.missing, ..self.part })
    }
}

impl Rdma {
    fn transfer(&self, from: Port, to: Port, bytes: u64) -> Transfer {
        let reads = self.remote_read && from.rank != to.rank;
        let (near, far) = if reads { (to, from) } else { (from, to) };
        let mover = ExecutorId::new(ExecutorKind::Nic, near.nic);
        let mover = ExecutorId { rank: near.rank, sub_index: Some(far.nic), ..mover };
        let transfer = Transfer::new(&[from.source], mover, &[to.destination], bytes);
        Transfer { workers: self.queue_pairs, ..transfer }
    }
}
