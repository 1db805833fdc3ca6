//! A line as it was written, with its wildcards and lists still in it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use super::parse_error::Span;
use crate::plan::{ExecutorKind, MemoryKind};

/// The values that a rank, an index or a slot takes.
#[derive(Debug, PartialEq, Hash)]
pub(super) enum Choice {
    One(u32),
    /// Ascending ranges that do not overlap.
    List(Vec<RangeInclusive<u32>>),
    All,
}

impl Choice {
    pub(super) fn list(mut ranges: Vec<RangeInclusive<u32>>) -> Self {
        ranges.sort_unstable_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let overlaps = next.start() <= kept.end();
            if overlaps {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            overlaps
        });
        Self::List(ranges)
    }

    /// How many values it has on the smallest machine.
    fn fewest(&self) -> u64 {
        let Self::List(ranges) = self else { return 1 };
        ranges.iter().map(|range| u64::from(range.end() - range.start()) + 1).sum()
    }
}

/// A source or a destination.
#[derive(Debug)]
pub(super) struct Place {
    pub span: Span,
    pub rank: Option<Choice>,
    pub kind: MemoryKind,
    pub index: Choice,
}

/// An executor written with its index.
#[derive(Debug, Hash)]
pub(super) struct Device {
    pub rank: Option<Choice>,
    pub kind: ExecutorKind,
    pub index: Choice,
    pub slot: Choice,
    pub sub_index: Option<Choice>,
    pub sub_slot: Choice,
}

#[derive(Debug)]
pub(super) struct Executor {
    pub span: Span,
    /// `None` is the lone `N`: the NICs nearest the source and the destination.
    pub device: Option<Device>,
}

impl Executor {
    pub(super) fn kind(&self) -> ExecutorKind {
        self.device.as_ref().map_or(ExecutorKind::NearestNic, |device| device.kind)
    }
}

/// The routes that one `SOURCES->EXECUTOR->DESTINATIONS` stands for.
#[derive(Debug)]
pub(super) struct Pattern {
    pub sources: Vec<Place>,
    pub executor: Executor,
    pub destinations: Vec<Place>,
}

impl Pattern {
    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        self.sources.iter().chain(&self.destinations)
    }

    pub(super) fn omits_a_rank(&self) -> bool {
        self.places().any(|place| place.rank.is_none())
            || self.executor.device.as_ref().is_some_and(|device| device.rank.is_none())
    }

    fn fewest_routes(&self) -> u64 {
        let of_places = self.places().flat_map(|place| place.rank.iter().chain([&place.index]));
        let of_executor = self.executor.device.iter().flat_map(|device| {
            let always = [&device.index, &device.slot, &device.sub_slot];
            device.rank.iter().chain(&device.sub_index).chain(always)
        });
        of_places.chain(of_executor).map(Choice::fewest).fold(1, u64::saturating_mul)
    }
}

#[derive(Debug)]
pub(super) enum Work {
    /// What is `None` is left to the executor and to the command line.
    Move {
        workers: Option<u32>,
        bytes: Option<u64>,
    },
    PingPong {
        pong: Box<Pattern>,
        laps: u32,
    },
}

/// One written transfer.
#[derive(Debug)]
pub(super) struct Entry {
    pub span: Span,
    pub pattern: Pattern,
    pub work: Work,
}

impl Entry {
    pub(super) fn uses_default_size(&self) -> bool {
        matches!(self.work, Work::Move { bytes: None, .. })
    }

    /// How many transfers its lists alone make of it.
    pub(super) fn fewest_transfers(&self) -> u64 {
        let pongs = match &self.work {
            Work::Move { .. } => 1,
            Work::PingPong { pong, .. } => pong.fewest_routes(),
        };
        self.pattern.fewest_routes().saturating_mul(pongs)
    }
}

/// A hash that is the same for lines which differ only in their sizes, workers and laps.
pub(super) fn shape_of(entries: &[Entry]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for entry in entries {
        let pong = match &entry.work {
            Work::Move { .. } => None,
            Work::PingPong { pong, .. } => Some(&**pong),
        };
        for pattern in [&entry.pattern].into_iter().chain(pong) {
            (pong.is_some(), pattern.sources.len(), &pattern.executor.device).hash(&mut hasher);
            pattern.places().for_each(|at| (&at.rank, at.kind, &at.index).hash(&mut hasher));
        }
    }
    hasher.finish()
}
