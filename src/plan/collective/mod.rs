//! The tests of `collective`: what each rank gives and gets.

mod groups;

use clap::ValueEnum;
use itertools::{Itertools, iproduct};

pub(crate) use groups::{Grouping, MAX_RANKS, Participant, participants};

use super::value_name;
use crate::error::{Error, Result};
use crate::integrity::operands::{ElementType, Operands, Reduction, Rows, Source};
use crate::stats::gb_per_s;
use crate::units::{SizeRange, format_size};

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
    /// The launcher's MPI
    Mpi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Memory {
    Host,
    Gpu,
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
    pub memory: Memory,
    pub types: Vec<ElementType>,
    pub reductions: Vec<Reduction>,
    pub placements: Vec<Placement>,
    pub root: u32,
    pub grouping: Option<Grouping>,
    /// Whether a rule for groups takes the number of a rank's process, as that of nccl-tests does.
    pub groups_processes: bool,
    pub sizes: SizeRange,
    /// The bus bandwidth that the last size must reach.
    pub floor_gb_per_s: Option<f64>,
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
    /// A sum of floats by NCCL, out of place and in one group.
    pub(crate) fn of(collective: Collective, sizes: SizeRange) -> Self {
        Self {
            collectives: vec![collective],
            transport: Transport::Nccl,
            memory: Memory::Gpu,
            types: vec![ElementType::F32],
            reductions: vec![Reduction::Sum],
            placements: vec![Placement::OutOfPlace],
            root: 0,
            grouping: None,
            groups_processes: false,
            sizes,
            floor_gb_per_s: None,
        }
    }

    /// The floor of a test, if it has one.
    pub(crate) fn floor_of(&self, case: &Case) -> Option<f64> {
        let last = *self.sizes.doublings().last()?;
        let is_last = case.count == case.collective.count(last, case.element, case.ranks);
        self.floor_gb_per_s.filter(|_| is_last)
    }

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

    /// The same size in a smaller group.
    pub(crate) fn among(&self, ranks: u32) -> Self {
        let count = self.collective.count(self.bytes(), self.element, ranks);
        Self { ranks, root: 0, count, ..*self }
    }

    /// The bus bandwidth of a call that takes this long.
    pub(crate) fn bus_gb_per_s(&self, seconds: f64) -> Option<f64> {
        Some(gb_per_s(self.bytes(), seconds)? * self.collective.bus_factor(self.ranks))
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
            // MPI's has one buffer.
            _ if self.collective == Collective::Broadcast && transport == Transport::Mpi => [0, 0],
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
