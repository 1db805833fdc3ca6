//! Walks through the routes that a pattern stands for, one at a time and storing none.

use std::iter::{Cloned, Flatten};
use std::ops::RangeInclusive;
use std::slice;

use itertools::Either::{self, Left, Right};

use super::inventory::{Inventory, RankInventory};
use super::parse_error::{ParseError, Parsed, Span};
use super::syntax::{Choice, Device, Pattern, Place};
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Route};

/// How many values `*` has, or why it has none.
type Extent = Result<usize, String>;

/// A choice's values, which are never listed: one range, or those of a list.
type Values<'a> =
    Either<RangeInclusive<u32>, Flatten<Cloned<slice::Iter<'a, RangeInclusive<u32>>>>>;

const SLOT_LETTERS: usize = 26;

/// Calls `visit` with each route in order, until it fails.
///
/// Slowest to change is the rank that stands in for omitted ones; then come the sources, the
/// destinations and the executor.
pub(super) fn for_each_route(
    pattern: &Pattern,
    inventory: &Inventory,
    visit: &mut dyn FnMut(&Route) -> Parsed<()>,
) -> Parsed<()> {
    let unset = |place: &Place| Location::new(place.kind, 0);
    let route = Route {
        sources: pattern.sources.iter().map(unset).collect(),
        mover: ExecutorId::new(pattern.executor.kind(), 0),
        destinations: pattern.destinations.iter().map(unset).collect(),
    };
    let mut walk = Walk { pattern, inventory, visit, route, home_rank: 0 };
    let home_ranks = if pattern.omits_a_rank() { inventory.ranks.len().max(1) } else { 1 };
    for home_rank in 0..home_ranks {
        walk.home_rank = home_rank as u32;
        walk.places_from(0)?;
    }
    Ok(())
}

struct Walk<'a> {
    pattern: &'a Pattern,
    inventory: &'a Inventory,
    visit: &'a mut dyn FnMut(&Route) -> Parsed<()>,
    /// The choices made so far.
    route: Route,
    /// The value of every omitted rank.
    home_rank: u32,
}

impl<'a> Walk<'a> {
    /// `position` counts through the sources and on through the destinations.
    fn places_from(&mut self, position: usize) -> Parsed<()> {
        let Pattern { sources, destinations, executor } = self.pattern;
        let as_destination = position.checked_sub(sources.len());
        let place = as_destination.map_or(sources.get(position), |at| destinations.get(at));
        let Some(place) = place else {
            return match &executor.device {
                Some(device) => self.devices(device),
                None => self.lone_nic(),
            };
        };
        for rank in self.ranks(place.rank.as_ref(), &place.span)? {
            let extent = || memory_extent(self.inventory.rank(rank)?, place.kind);
            for index in values(&place.index, &place.span, extent)? {
                let location = Location { rank, kind: place.kind, index };
                match as_destination {
                    Some(at) => self.route.destinations[at] = location,
                    None => self.route.sources[position] = location,
                }
                self.places_from(position + 1)?;
            }
        }
        Ok(())
    }

    fn ranks(&self, rank: Option<&'a Choice>, span: &Span) -> Parsed<Values<'a>> {
        let Some(rank) = rank else { return Ok(Left(self.home_rank..=self.home_rank)) };
        values(rank, span, || at_least_one(self.inventory.ranks.len(), "rank"))
    }

    fn devices(&mut self, device: &'a Device) -> Parsed<()> {
        let (inventory, span) = (self.inventory, &self.pattern.executor.span);
        for rank in self.ranks(device.rank.as_ref(), span)? {
            let extent = || executor_extent(inventory.rank(rank)?, device.kind);
            let indices = match self.followed_gpu(device) {
                Some(gpu) => Left(gpu..=gpu),
                None => values(&device.index, span, extent)?,
            };
            for index in indices {
                let extent = || slot_extent(inventory, device.kind, rank, index);
                for slot in values(&device.slot, span, extent)? {
                    let slot = slot as u8;
                    self.sub_indices(
                        device,
                        ExecutorId { rank, slot, ..ExecutorId::new(device.kind, index) },
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Executor `F` serves only its own GPU, so `F*` keeps step with a `G*` beside it.
    fn followed_gpu(&self, device: &Device) -> Option<u32> {
        if device.kind != ExecutorKind::File || device.index != Choice::All {
            return None;
        }
        let mut pairs = self.pattern.places().zip(self.route.locations());
        let found = pairs.find(|(place, _)| place.kind.is_on_gpu() && place.index == Choice::All);
        found.map(|(_, location)| location.index)
    }

    fn sub_indices(&mut self, device: &'a Device, mover: ExecutorId) -> Parsed<()> {
        let (inventory, span) = (self.inventory, &self.pattern.executor.span);
        let sub_index = match (&device.sub_index, mover.kind) {
            (None, ExecutorKind::NearestNic) => {
                let near_end = Location::new(MemoryKind::Device, mover.index);
                let far_end = far_end(&self.route, mover.rank).ok_or_else(|| self.no_ends())?;
                let near_end = Location { rank: mover.rank, ..near_end };
                return self.nearest_nics(near_end, mover.slot, far_end);
            }
            (None, _)
            | (Some(Choice::All), ExecutorKind::Cpu | ExecutorKind::Bulk | ExecutorKind::File) => {
                return self.finish(mover);
            }
            (Some(sub_index), _) => sub_index,
        };
        let far_rank = far_end(&self.route, mover.rank).map_or(mover.rank, |end| end.rank);
        for sub_index in values(sub_index, span, || sub_extent(inventory, mover, far_rank))? {
            let extent = || slot_extent(inventory, mover.kind, far_rank, sub_index);
            for sub_slot in values(&device.sub_slot, span, extent)? {
                self.finish(ExecutorId {
                    sub_index: Some(sub_index),
                    sub_slot: sub_slot as u8,
                    ..mover
                })?;
            }
        }
        Ok(())
    }

    fn lone_nic(&mut self) -> Parsed<()> {
        match (self.route.sources.first(), self.route.destinations.first()) {
            (Some(&source), Some(&destination)) => self.nearest_nics(source, 0, destination),
            _ => Err(self.no_ends()),
        }
    }

    /// Executor `N` counts GPUs, so with host memory at an end the NICs go by their own numbers.
    fn nearest_nics(&mut self, near: Location, slot: u8, far: Location) -> Parsed<()> {
        let nic = |end: Location, slot: u8| {
            self.inventory.nearest_nics(end).get(usize::from(slot)).copied().ok_or_else(|| {
                let which = if slot == 0 { "" } else { " in that slot" };
                let cause = format!("there is no NIC near {end}{which}");
                let help = "busmark topo lists the NICs; I0.1 names two by their numbers";
                ParseError::no_device(self.pattern.executor.span.clone(), cause, help)
            })
        };
        let (near_nic, far_nic) = (nic(near, slot)?, nic(far, 0)?);
        let mover = if near.kind.is_indexed_by_gpu() && far.kind.is_indexed_by_gpu() {
            let near_gpu = ExecutorId::new(ExecutorKind::NearestNic, near.index);
            ExecutorId { slot, sub_index: Some(far.index), ..near_gpu }
        } else {
            ExecutorId { sub_index: Some(far_nic), ..ExecutorId::new(ExecutorKind::Nic, near_nic) }
        };
        self.finish(ExecutorId { rank: near.rank, ..mover })
    }

    fn no_ends(&self) -> ParseError {
        let cause = "the nearest NICs are found from a source and a destination";
        ParseError::new(self.pattern.executor.span.clone(), cause, "give both, as in R0G0->N->R1G0")
    }

    fn finish(&mut self, mover: ExecutorId) -> Parsed<()> {
        self.route.mover = mover;
        (self.visit)(&self.route)
    }
}

/// The end of a NIC transfer that the sub-index speaks of: the source when the executor reads
/// from another rank, and otherwise the destination.
pub(crate) fn far_end(route: &Route, executor_rank: u32) -> Option<Location> {
    let (source, destination) = (*route.sources.first()?, *route.destinations.first()?);
    let reads = source.rank != executor_rank && destination.rank == executor_rank;
    Some(if reads { source } else { destination })
}

fn values<'a>(
    choice: &'a Choice,
    span: &Span,
    extent: impl FnOnce() -> Extent,
) -> Parsed<Values<'a>> {
    match choice {
        Choice::One(value) => Ok(Left(*value..=*value)),
        Choice::List(ranges) => Ok(Right(ranges.iter().cloned().flatten())),
        Choice::All => extent().map(|count| Left(0..=count as u32 - 1)).map_err(|why| {
            let help = "busmark topo lists the devices that exist";
            ParseError::no_device(span.clone(), format!("this * matches nothing: {why}"), help)
        }),
    }
}

fn at_least_one(count: usize, thing: &str) -> Extent {
    if count == 0 { Err(format!("there is no {thing}")) } else { Ok(count) }
}

fn gpu_extent(rank: &RankInventory) -> Extent {
    if rank.gpus.is_empty() { Err(rank.no_gpu()) } else { Ok(rank.gpus.len()) }
}

fn memory_extent(rank: &RankInventory, kind: MemoryKind) -> Extent {
    match kind {
        MemoryKind::Storage => at_least_one(rank.storage_entries as usize, "storage entry"),
        _ if kind.is_indexed_by_gpu() => gpu_extent(rank),
        _ => executor_extent(rank, ExecutorKind::Cpu),
    }
}

fn executor_extent(rank: &RankInventory, kind: ExecutorKind) -> Extent {
    match kind {
        ExecutorKind::Cpu => at_least_one(rank.nodes.len(), "NUMA node with CPUs"),
        ExecutorKind::Nic => at_least_one(rank.nics as usize, "NIC"),
        _ => gpu_extent(rank),
    }
}

fn slot_extent(inventory: &Inventory, kind: ExecutorKind, rank: u32, gpu: u32) -> Extent {
    if kind != ExecutorKind::NearestNic {
        return Ok(1);
    }
    let nics = inventory.rank(rank)?.gpu(gpu)?.nearest_nics.len();
    at_least_one(nics.min(SLOT_LETTERS), "NIC near that GPU")
}

fn sub_extent(inventory: &Inventory, mover: ExecutorId, far_rank: u32) -> Extent {
    let gpu = || inventory.rank(mover.rank)?.gpu(mover.index);
    match mover.kind {
        ExecutorKind::Kernel => at_least_one(gpu()?.xccs as usize, "XCC to choose on that GPU"),
        ExecutorKind::Dma => {
            at_least_one(gpu()?.copy_engines as usize, "copy engine to choose on that GPU")
        }
        ExecutorKind::Nic | ExecutorKind::NearestNic => {
            executor_extent(inventory.rank(far_rank)?, mover.kind)
        }
        kind => Err(format!("executor {} has no sub-index", kind.letter())),
    }
}
