//! The tests of `collective`: what each rank gives and gets, and which ranks form a group.

use std::collections::HashMap;
use std::str::FromStr;

use clap::ValueEnum;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::value_name;
use crate::error::{Error, Result};
use crate::integrity::operands::{ElementType, Operands, Reduction, Rows, Source};
use crate::units::{SizeRange, format_size};

pub(crate) const MAX_RANKS: usize = 1 << 14;
/// A rank's share is a multiple of this, as in nccl-tests.
const SHARE_GRAIN: u64 = 16;
const BUFFER_ALIGNMENT: u64 = 256;
pub(crate) const MAX_BYTES: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    /// Each rank sends to the next
    SendReceive,
}

impl Collective {
    pub(crate) fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub(crate) fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// Whether the send buffer, and whether the receive buffer, has a share for each rank.
    fn has_shares(self) -> [bool; 2] {
        match self {
            Self::AllGather | Self::Gather => [false, true],
            Self::ReduceScatter | Self::Scatter => [true, false],
            Self::AllToAll => [true, true],
            _ => [false, false],
        }
    }

    pub(crate) fn can_run_in_place(self) -> bool {
        !matches!(self, Self::AllToAll | Self::SendReceive)
    }

    /// The number of shares in a size, and the bytes that each is a multiple of.
    fn shares_and_grain(self, element: ElementType, ranks: u32) -> (u64, u64) {
        if self.has_shares().contains(&true) {
            (ranks.into(), SHARE_GRAIN)
        } else {
            (1, element.bytes())
        }
    }

    /// The elements of one share of a size.
    pub(crate) fn count(self, bytes: u64, element: ElementType, ranks: u32) -> u64 {
        let (shares, grain) = self.shares_and_grain(element, ranks);
        bytes / shares / grain * grain / element.bytes()
    }

    /// The bus bandwidth over the algorithm's.
    pub(crate) fn bus_factor(self, ranks: u32) -> f64 {
        let of_others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::AllReduce => 2.0 * of_others,
            Self::Broadcast | Self::Reduce | Self::SendReceive => 1.0,
            _ => of_others,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Transport {
    /// NCCL, or RCCL on AMD, on GPU memory
    #[value(alias = "rccl")]
    Nccl,
    /// The launcher's MPI, on host memory
    Mpi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Placement {
    OutOfPlace,
    InPlace,
}

/// What the flags ask for. Each list multiplies the tests.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub collectives: Vec<Collective>,
    pub transport: Transport,
    pub types: Vec<ElementType>,
    pub reductions: Vec<Reduction>,
    pub placements: Vec<Placement>,
    pub root: u32,
    pub grouping: Option<Grouping>,
    pub sizes: SizeRange,
}

/// The calls of one test.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub collective: Collective,
    pub element: ElementType,
    pub reduction: Option<Reduction>,
    pub is_in_place: bool,
    pub root: u32,
    /// Those of one group.
    pub ranks: u32,
    /// The elements of the smaller buffer, or of one share.
    pub count: u64,
}

impl Plan {
    /// The tests for groups of this many ranks. A size with no whole element or share is left out.
    pub(crate) fn cases(&self, ranks: u32) -> Result<Vec<Case>> {
        if self.sizes.last > MAX_BYTES {
            return Err(Error::input(format!(
                "--size is over the limit of {}",
                format_size(MAX_BYTES)
            )));
        }
        let mut cases = Vec::new();
        for (&collective, &element, &placement) in
            iproduct!(&self.collectives, &self.types, &self.placements)
        {
            let reductions = self.reductions.iter().map(|&one| collective.reduces().then_some(one));
            let counts = self
                .sizes
                .doublings()
                .into_iter()
                .map(|bytes| collective.count(bytes, element, ranks));
            let counts: Vec<_> = counts.filter(|&count| count > 0).dedup().collect();
            if counts.is_empty() {
                let (shares, grain) = collective.shares_and_grain(element, ranks);
                let (name, least) = (value_name(collective), format_size(shares * grain));
                return Err(Error::input(format!(
                    "--size: {name} of {} on {ranks} ranks needs at least {least}",
                    value_name(element)
                )));
            }
            for (reduction, &count) in iproduct!(reductions.dedup(), &counts) {
                let (is_in_place, root) = (placement == Placement::InPlace, self.root);
                let case = Case { collective, element, reduction, is_in_place, root, ranks, count };
                cases.push(case);
            }
        }
        Ok(cases)
    }
}

impl Case {
    pub(crate) fn check(&self, transport: Transport) -> Result<()> {
        let is_mpi = transport == Transport::Mpi;
        Err(Error::input(match self.collective {
            _ if self.root >= self.ranks => {
                format!("--root is {}, and a group has {} ranks", self.root, self.ranks)
            }
            _ if self.is_in_place && !self.collective.can_run_in_place() => {
                format!("--placement: {} cannot run in place", value_name(self.collective))
            }
            _ if is_mpi && self.reduction == Some(Reduction::Average) => {
                "--op: MPI has no average".into()
            }
            _ if is_mpi && self.reduction.is_some() && self.element.bytes() == 2 => {
                format!("--type: MPI cannot reduce {}", value_name(self.element))
            }
            _ if is_mpi && self.count * self.element.bytes() > i32::MAX as u64 => {
                "--size: MPI counts in an int, so a rank's share must be under 2 GiB".into()
            }
            _ => return Ok(()),
        }))
    }

    /// Those of the send buffer and of the receive buffer.
    fn buffer_bytes(&self) -> [u64; 2] {
        let shares =
            self.collective.has_shares().map(|has| if has { self.ranks.into() } else { 1 });
        shares.map(|shares: u64| shares * self.count * self.element.bytes())
    }

    /// Its size, which is that of the larger buffer.
    pub(crate) fn bytes(&self) -> u64 {
        self.buffer_bytes().into_iter().fold(0, u64::max)
    }

    /// The memory of one call.
    pub(crate) fn slot_bytes(&self) -> u64 {
        let [send, receive] =
            self.buffer_bytes().map(|bytes| bytes.max(1).next_multiple_of(BUFFER_ALIGNMENT));
        if self.is_in_place { send.max(receive) } else { send + receive }
    }

    /// Where in its slot a rank's send buffer and its receive buffer begin.
    pub(crate) fn offsets(&self, rank: u32, transport: Transport) -> [u64; 2] {
        let own_share = u64::from(rank) * self.count * self.element.bytes();
        match self.collective.has_shares() {
            _ if !self.is_in_place => {
                [0, self.buffer_bytes()[0].next_multiple_of(BUFFER_ALIGNMENT)]
            }
            // MPI leaves that result at the start.
            _ if self.collective == Collective::ReduceScatter && transport == Transport::Mpi => {
                [0, 0]
            }
            shares => [shares[1], shares[0]].map(|lies_within| u64::from(lies_within) * own_share),
        }
    }

    pub(crate) fn operands(&self) -> Operands {
        Operands::new(self.element, self.reduction, self.ranks)
    }

    /// What a rank gives, if anything.
    pub(crate) fn input(&self, rank: u32) -> Option<Rows> {
        let is_from_root = matches!(self.collective, Collective::Broadcast | Collective::Scatter);
        let count = self.buffer_bytes()[0] / self.element.bytes();
        (count > 0 && (!is_from_root || rank == self.root)).then_some(Rows {
            source: Source::Rank(rank),
            first: 0,
            count,
        })
    }

    /// What a rank gets, if anything.
    pub(crate) fn output(&self, rank: u32) -> Option<Rows> {
        let source = match self.collective {
            _ if self.count == 0 => return None,
            Collective::Reduce | Collective::Gather if rank != self.root => return None,
            Collective::AllReduce | Collective::ReduceScatter | Collective::Reduce => {
                Source::Reduced
            }
            Collective::AllGather | Collective::AllToAll | Collective::Gather => Source::EachRank,
            Collective::Broadcast | Collective::Scatter => Source::Rank(self.root),
            Collective::SendReceive => Source::Rank(self.neighbours(rank)[0]),
        };
        let first = u64::from(self.collective.has_shares()[0]) * u64::from(rank) * self.count;
        Some(Rows { source, first, count: self.count })
    }

    /// The rank before, and the next.
    pub(crate) fn neighbours(&self, rank: u32) -> [u32; 2] {
        [rank + self.ranks - 1, rank + 1].map(|other| other % self.ranks)
    }
}

/// Which ranks run a collective together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grouping {
    Node,
    /// Those at the same place on their hosts.
    Rail,
    And(u32),
    Or(u32),
    Mod(u32),
    Div(u32),
}

impl Grouping {
    /// What the ranks of a group have in common. `rail` is a rank's place on its host.
    pub(crate) fn colour(self, number: u32, host: u32, rail: u32) -> u32 {
        match self {
            Self::Node => host,
            Self::Rail => rail,
            Self::And(mask) => number & mask,
            Self::Or(mask) => number | mask,
            Self::Mod(divisor) => number % divisor,
            Self::Div(divisor) => number / divisor,
        }
    }
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (word, number) = text
            .split_once([':', ' '])
            .map_or((&*text, None), |(word, number)| (word, Some(number)));
        let number = number.map(|text| {
            text.strip_prefix("0x").map_or(text.parse(), |hex| u32::from_str_radix(hex, 16))
        });
        Ok(match (word, number) {
            ("node", None) => Self::Node,
            ("rail", None) => Self::Rail,
            ("and", Some(Ok(number))) => Self::And(number),
            ("or", Some(Ok(number))) => Self::Or(number),
            ("mod", Some(Ok(number @ 1..))) => Self::Mod(number),
            ("div", Some(Ok(number @ 1..))) => Self::Div(number),
            _ => {
                return Err(
                    "give node, rail, or a rule for a rank's number: and:N, or:N, mod:N or div:N"
                        .into(),
                );
            }
        })
    }
}

impl std::fmt::Display for Grouping {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Node => write!(to, "node"),
            Self::Rail => write!(to, "rail"),
            Self::And(number) => write!(to, "and:{number}"),
            Self::Or(number) => write!(to, "or:{number}"),
            Self::Mod(number) => write!(to, "mod:{number}"),
            Self::Div(number) => write!(to, "div:{number}"),
        }
    }
}

/// One rank of a collective: a GPU, or under MPI a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Participant {
    pub process: u32,
    /// Its index among those that its process sees.
    pub gpu: Option<u32>,
    /// How many participants share that GPU, or else its host.
    pub sharers: u32,
    pub group: u32,
    /// Its rank within its group.
    pub rank: u32,
}

/// Returns the participants and the size of a group. Each process comes with the first process on its
/// host, and with the identities of its GPUs. Those that see the same GPUs divide them.
pub(crate) fn participants(
    processes: &[(u32, Vec<String>)],
    grouping: Option<Grouping>,
) -> Result<(Vec<Participant>, u32)> {
    let (alike, mut places) = (processes.iter().counts(), HashMap::<_, usize>::new());
    let (mut all, mut on_host, mut groups) =
        (Vec::new(), HashMap::<u32, u32>::new(), HashMap::new());
    for (process, own @ (host, gpus)) in (0..).zip(processes) {
        let (place, count) =
            (*places.entry(own).and_modify(|place| *place += 1).or_default(), alike[own]);
        let first = place * gpus.len() / count;
        let indexes = first..((place + 1) * gpus.len() / count).max(first + 1);
        for gpu in indexes.map(|index| (!gpus.is_empty()).then_some(index as u32)) {
            let (number, rail) = (
                all.len() as u32,
                *on_host.entry(*host).and_modify(|rail| *rail += 1).or_default(),
            );
            let colour = grouping.map_or(0, |grouping| grouping.colour(number, *host, rail));
            let next = groups.len() as u32;
            let (group, size) = groups.entry(colour).or_insert((next, 0));
            let sharers = count.div_ceil(gpus.len().max(1)) as u32;
            all.push(Participant { process, gpu, sharers, group: *group, rank: *size });
            *size += 1;
        }
    }
    match groups.values().map(|&(_, size)| size).minmax().into_option() {
        _ if all.len() > MAX_RANKS => Err(Error::input(format!(
            "a collective has at most {MAX_RANKS} ranks, not {}",
            all.len()
        ))),
        Some((least, most)) if least < most => Err(Error::input(format!(
            "--group-by makes groups of {least} and of {most} ranks, and they must be equal"
        ))),
        sizes => Ok((all, sizes.map_or(0, |(size, _)| size))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each process as its host and its GPUs, and each participant as process, GPU, group and rank.
    fn placed(processes: &[(u32, &str)], grouping: &str) -> Result<String> {
        let processes: Vec<_> = processes
            .iter()
            .map(|(host, gpus)| (*host, gpus.chars().map(String::from).collect()))
            .collect();
        let (all, _) = participants(&processes, grouping.parse().ok())?;
        Ok(all
            .iter()
            .map(|one| format!("{}{}{}{}", one.process, one.gpu.unwrap(), one.group, one.rank))
            .join(" "))
    }

    #[test]
    fn processes_divide_the_gpus_that_they_all_see() {
        assert_eq!(placed(&[(0, "abcd"), (0, "abcd")], "").unwrap(), "0000 0101 1202 1303");
        assert_eq!(
            placed(&[(0, "a"), (0, "b"), (2, "a"), (2, "a")], "").unwrap(),
            "0000 1001 2002 3003"
        );
    }

    #[test]
    fn groups_go_by_node_by_rail_or_by_number() {
        let hosts = [(0, "ab"), (1, "ab")];
        for (rules, wanted) in [
            (["node", "div:2", "OR 0x1"], "0000 0101 1010 1111"),
            (["rail", "mod:2", "and:1"], "0000 0110 1001 1111"),
        ] {
            rules
                .iter()
                .for_each(|rule| assert_eq!(placed(&hosts, rule).unwrap(), wanted, "{rule}"));
        }
        assert!(placed(&hosts, "mod:3").unwrap_err().to_string().contains("groups of 1 and of 2"));
        assert!("mod:0".parse::<Grouping>().is_err());
    }
}
