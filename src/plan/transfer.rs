//! A transfer as data: where it reads, what moves it and where it writes.

use std::fmt;

use super::Tuning;
use crate::system::{Gpu, System};

/// Declares kinds, each with its letter in the transfer language and its description.
macro_rules! kinds {
    ($(#[$doc:meta])* $name:ident { $($kind:ident = $letter:literal, $description:literal;)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) enum $name { $($kind),+ }

        impl $name {
            pub(crate) fn from_letter(letter: char) -> Option<Self> {
                match letter.to_ascii_uppercase() { $($letter => Some(Self::$kind),)+ _ => None }
            }

            pub(crate) fn letter(self) -> char {
                match self { $(Self::$kind => $letter),+ }
            }

            pub(crate) fn description(self) -> &'static str {
                match self { $(Self::$kind => $description),+ }
            }
        }
    };
}

kinds! {
    /// A kind of memory. Null memory (`N`) is an empty list of locations.
    MemoryKind {
        Pinned = 'C', "pinned host memory";
        NearestPinned = 'P', "pinned host memory nearest a GPU";
        Coherent = 'B', "coherent pinned host memory";
        NonCoherent = 'D', "non-coherent pinned host memory";
        UncachedHost = 'K', "uncached pinned host memory";
        Pageable = 'H', "pageable host memory";
        Device = 'G', "device memory";
        FineGrained = 'F', "fine-grained device memory";
        UncachedDevice = 'U', "uncached device memory";
        Managed = 'M', "managed memory";
        Storage = 'S', "storage";
        WriteCombined = 'W', "write-combined pinned host memory";
    }
}

impl MemoryKind {
    /// Whether the bytes lie in a GPU's memory.
    pub(crate) fn is_on_gpu(self) -> bool {
        matches!(self, Self::Device | Self::FineGrained | Self::UncachedDevice | Self::Managed)
    }

    /// Whether the index counts GPUs. Other host memory counts NUMA nodes.
    pub(crate) fn is_indexed_by_gpu(self) -> bool {
        self.is_on_gpu() || self == Self::NearestPinned
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Location {
    pub rank: u32,
    pub kind: MemoryKind,
    pub index: u32,
}

impl Location {
    /// A location on rank 0.
    pub(crate) fn new(kind: MemoryKind, index: u32) -> Self {
        Self { rank: 0, kind, index }
    }

    /// Whether it lies in the memory of this GPU's card, which logical GPUs share.
    pub(crate) fn is_on_card(self, gpu: &Gpu, system: &System) -> bool {
        let owner = system.gpus.get(self.index as usize).filter(|_| self.kind.is_on_gpu());
        owner.is_some_and(|owner| owner.ordinal == gpu.ordinal)
    }
}

kinds! {
    ExecutorKind {
        Cpu = 'C', "CPU threads";
        Kernel = 'G', "GPU kernel";
        Dma = 'D', "copy engine";
        Bulk = 'T', "bulk asynchronous copy";
        Batch = 'B', "batched copy";
        Nic = 'I', "NIC";
        NearestNic = 'N', "nearest NIC";
        File = 'F', "file I/O";
    }
}

impl ExecutorKind {
    pub(crate) fn is_nic(self) -> bool {
        matches!(self, Self::Nic | Self::NearestNic)
    }

    /// Whether a GPU does the work.
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Dma | Self::Bulk | Self::Batch)
    }
}

/// The executor that a transfer names, such as `G0` or `R1N0B.4C`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ExecutorId {
    pub rank: u32,
    pub kind: ExecutorKind,
    pub index: u32,
    /// Which of several equally near NICs; 0 is `A`.
    pub slot: u8,
    /// An XCC, a copy engine, or a NIC transfer's other end.
    pub sub_index: Option<u32>,
    pub sub_slot: u8,
}

impl ExecutorId {
    /// An executor on rank 0.
    pub(crate) fn new(kind: ExecutorKind, index: u32) -> Self {
        Self { rank: 0, kind, index, slot: 0, sub_index: None, sub_slot: 0 }
    }
}

/// Every destination receives the sum of the sources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub sources: Vec<Location>,
    pub mover: ExecutorId,
    pub destinations: Vec<Location>,
}

impl Route {
    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> {
        self.sources.iter().chain(&self.destinations)
    }

    /// Whether all its buffers lie in the memory of this GPU's card.
    pub(crate) fn stays_on_card(&self, gpu: &Gpu, system: &System) -> bool {
        self.locations().all(|at| at.rank == self.mover.rank && at.is_on_card(gpu, system))
    }
}

/// The answering half of a ping-pong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pong {
    pub route: Route,
    pub laps: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transfer {
    pub route: Route,
    /// Threads, blocks or queue pairs. `None` leaves the choice to the executor.
    pub workers: Option<u32>,
    /// The payload. A ping-pong has none.
    pub bytes: u64,
    pub pong: Option<Box<Pong>>,
    pub tuning: Tuning,
}

impl Transfer {
    pub(crate) fn new(
        sources: &[Location],
        mover: ExecutorId,
        destinations: &[Location],
        bytes: u64,
    ) -> Self {
        let route = Route { sources: sources.to_vec(), mover, destinations: destinations.to_vec() };
        Self { route, workers: None, bytes, pong: None, tuning: Tuning::default() }
    }

    /// For a copy that stands for what a program gets, where nobody asked for a copy engine.
    pub(crate) fn with_any_engine(mut self) -> Self {
        self.tuning.runtime_chooses_engine = self.route.mover.kind == ExecutorKind::Dma;
        self
    }

    /// Its route, and in a ping-pong the way back.
    pub(crate) fn routes(&self) -> impl Iterator<Item = &Route> + Clone {
        [&self.route].into_iter().chain(self.pong.as_ref().map(|pong| &pong.route))
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Location> + Clone {
        self.routes().flat_map(|route| &route.sources)
    }

    pub(crate) fn destinations(&self) -> impl Iterator<Item = &Location> + Clone {
        self.routes().flat_map(|route| &route.destinations)
    }

    /// One for each of its buffers.
    pub(crate) fn locations(&self) -> impl Iterator<Item = &Location> + Clone {
        self.sources().chain(self.destinations())
    }

    /// Whether it gives the time of one access rather than a rate.
    pub(crate) fn is_latency(&self) -> bool {
        self.pong.is_some() || self.tuning.chase || self.tuning.probe.is_some()
    }

    /// Whether AMD's HSA runtime makes this copy.
    pub(crate) fn uses_hsa(&self) -> bool {
        let mover = self.route.mover;
        mover.kind == ExecutorKind::Dma && (self.tuning.hsa || mover.sub_index.is_some())
    }

    /// The XCC that its kernel keeps to.
    pub(crate) fn xcc(&self) -> Option<u32> {
        let mover = self.route.mover;
        mover.sub_index.or(self.tuning.xcc).filter(|_| mover.kind == ExecutorKind::Kernel)
    }

    /// For executor `F`: the bytes in one read or write, and how many of those are under way.
    pub(crate) fn file_blocks(&self) -> (u64, u32) {
        let depth = self.workers.unwrap_or(Tuning::FILE_DEPTH).max(1);
        let share = self.bytes.div_ceil(depth.into()).clamp(1, Tuning::FILE_BLOCK_BYTES);
        let block = self.tuning.chunk_bytes.unwrap_or(share.next_multiple_of(Tuning::SECTOR_BYTES));
        let block = block.min(self.bytes).max(1);
        (block, self.bytes.div_ceil(block).min(depth.into()) as u32)
    }

    /// The pinned memory that carries a file to a GPU where no library does: two blocks a thread.
    pub(crate) fn ring_bytes(&self) -> u64 {
        let (block, depth) = self.file_blocks();
        let is_staged = self.storage_ends().is_some_and(|(_, memory)| memory.kind.is_on_gpu());
        if is_staged { block.saturating_mul(2 * u64::from(depth)) } else { 0 }
    }

    /// For executor `F`: the storage entry, and the memory at the other end.
    pub(crate) fn storage_ends(&self) -> Option<(u32, Location)> {
        let end = |is_file| self.locations().find(|at| (at.kind == MemoryKind::Storage) == is_file);
        Some((end(true)?.index, *end(false)?))
    }
}

// Displays leave rank 0 out. The alternate form, `{:#}`, names every rank, as it must
// whenever there are several.

pub(crate) fn spelled(part: impl fmt::Display, several_ranks: bool) -> String {
    if several_ranks { format!("{part:#}") } else { part.to_string() }
}

fn write_rank(f: &mut fmt::Formatter, rank: u32) -> fmt::Result {
    if rank != 0 || f.alternate() { write!(f, "R{rank}") } else { Ok(()) }
}

fn write_slot(f: &mut fmt::Formatter, slot: u8) -> fmt::Result {
    if slot == 0 { Ok(()) } else { write!(f, "{}", char::from(b'A' + slot)) }
}

fn write_locations(f: &mut fmt::Formatter, locations: &[Location]) -> fmt::Result {
    if locations.is_empty() {
        return f.write_str("N");
    }
    locations.iter().try_for_each(|location| fmt::Display::fmt(location, f))
}

fn write_route(f: &mut fmt::Formatter, route: &Route, workers: Option<u32>) -> fmt::Result {
    write_locations(f, &route.sources)?;
    f.write_str("->")?;
    fmt::Display::fmt(&route.mover, f)?;
    if let Some(workers) = workers {
        write!(f, ":{workers}")?;
    }
    f.write_str("->")?;
    write_locations(f, &route.destinations)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_rank(f, self.rank)?;
        write!(f, "{}{}", self.kind.letter(), self.index)
    }
}

impl fmt::Display for ExecutorId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_rank(f, self.rank)?;
        write!(f, "{}{}", self.kind.letter(), self.index)?;
        write_slot(f, self.slot)?;
        if let Some(sub_index) = self.sub_index {
            write!(f, ".{sub_index}")?;
            write_slot(f, self.sub_slot)?;
        }
        Ok(())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_route(f, self, None)
    }
}

/// The short form, without the size.
impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.pong.as_deref() {
            None => write_route(f, &self.route, self.workers),
            Some(Pong { route, laps }) => {
                let [ping, pong] = [&self.route, route].map(|half| spelled(half, f.alternate()));
                write!(f, "({ping})+{laps}({pong})")
            }
        }
    }
}

impl System {
    /// The index of the NUMA node that host memory at `location` lies on, or that is nearest it.
    pub(crate) fn node_index(&self, location: Location) -> u32 {
        if location.kind == MemoryKind::Storage {
            let entry = self.storage.get(location.index as usize);
            return entry.and_then(|entry| entry.numa_node).unwrap_or(0);
        } else if !location.kind.is_indexed_by_gpu() {
            return location.index;
        }
        self.gpus.get(location.index as usize).and_then(|gpu| gpu.numa_node).unwrap_or(0)
    }
}
