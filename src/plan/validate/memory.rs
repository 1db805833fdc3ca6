//! Whether a test's buffers fit in the memory that is free.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use super::within_test;
use crate::error::{Error, Result};
use crate::flag::SIZE;
use crate::plan::{Location, MemoryKind, Test};
use crate::system::System;
use crate::units::{approximate_size, compact_size};

/// The driver and the checker need room too: a share of what is free, up to a cap.
const MARGIN_DIVISOR: u64 = 64;
const MAX_MARGIN_BYTES: u64 = 256 << 20;
/// From half of this on, busmark's own mappings and the GPU runtimes' allocations take whole ones.
const HUGE_PAGE_BYTES: u64 = 2 << 20;

/// Memory that buffers compete for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pool {
    /// By ordinal, which the logical GPUs of a card share.
    Card(u32),
    Node(u32),
    Host,
    Storage(u32),
}

impl Pool {
    /// The pools that a buffer there draws on.
    fn of(location: Location, system: &System) -> [Option<Self>; 2] {
        let gpu = system.gpus.get(location.index as usize);
        match location.kind {
            MemoryKind::Storage => [Some(Self::Storage(location.index)), None],
            kind if kind.is_on_gpu() => [
                gpu.map(|gpu| Self::Card(gpu.ordinal)),
                gpu.filter(|gpu| gpu.integrated).map(|_| Self::Host),
            ],
            _ => [Some(Self::Node(system.node_index(location))), Some(Self::Host)],
        }
    }

    fn free_bytes(self, system: &System) -> Option<u64> {
        match self {
            Self::Card(ordinal) => {
                let gpus = system.gpus.iter().filter(|gpu| gpu.ordinal == ordinal);
                gpus.map(|gpu| gpu.free_bytes.unwrap_or(gpu.memory_bytes)).min()
            }
            Self::Node(index) => system.numa_nodes.get(index as usize)?.available_bytes,
            Self::Host => system.available_memory_bytes,
            Self::Storage(index) => Some(system.storage.get(index as usize)?.available_bytes),
        }
    }

    fn name(self, system: &System) -> String {
        match self {
            Self::Card(ordinal) => {
                let gpus = system.gpus.iter().enumerate().filter(|(_, gpu)| gpu.ordinal == ordinal);
                let indices: Vec<_> = gpus.map(|(index, _)| index.to_string()).collect();
                match indices.as_slice() {
                    [index] => format!("GPU {index}"),
                    _ => format!("the card that GPUs {} share", indices.join(", ")),
                }
            }
            Self::Node(index) => format!("NUMA node {index}"),
            Self::Host => "the host".into(),
            Self::Storage(index) => format!("S{index} ({})", system.storage[index as usize].path),
        }
    }
}

/// What a buffer takes beside its payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Overhead {
    /// Its offset and padding, which do not shrink with the size.
    bytes: u128,
    has_huge_pages: bool,
}

impl Overhead {
    fn with_payload(self, payload_bytes: u64) -> u128 {
        let (bytes, huge_page) = (self.bytes + u128::from(payload_bytes), HUGE_PAGE_BYTES.into());
        let is_rounded = self.has_huge_pages && bytes >= huge_page / 2;
        if is_rounded { bytes.next_multiple_of(huge_page) } else { bytes }
    }
}

/// What a test asks of one pool. 128 bits hold any sum of 64-bit sizes that a plan can have.
#[derive(Default)]
struct Need {
    /// How many there are with each overhead.
    buffers: BTreeMap<Overhead, u128>,
    bytes: u128,
}

/// A need, beside what its pool has.
struct Claim {
    pool: Pool,
    need: Need,
    free_bytes: u64,
}

impl Claim {
    fn margin_bytes(&self) -> u64 {
        match self.pool {
            Pool::Storage(_) => 0,
            _ => (self.free_bytes / MARGIN_DIVISOR).min(MAX_MARGIN_BYTES),
        }
    }

    fn usable_bytes(&self) -> u128 {
        (self.free_bytes - self.margin_bytes()).into()
    }

    fn fits(&self) -> bool {
        self.need.bytes <= self.usable_bytes()
    }

    /// The largest payload that all its buffers could have.
    fn largest_size(&self) -> u64 {
        let fits = |size| {
            let each = self.need.buffers.iter().map(|(one, count)| one.with_payload(size) * count);
            each.sum::<u128>() <= self.usable_bytes()
        };
        let bits = (0..u64::BITS).rev().map(|bit| 1 << bit);
        bits.fold(0, |size, bit| if fits(size | bit) { size | bit } else { size })
    }
}

/// A test's claims on those pools of `rank` whose free memory is known.
fn claims(test: &Test, system: &System, rank: u32, padding: u64) -> Vec<Claim> {
    let mut needs = BTreeMap::<Pool, Need>::new();
    for transfer in &test.transfers {
        if transfer.route.mover.rank == rank && transfer.ring_bytes() > 0 {
            let need = needs.entry(Pool::Host).or_default();
            need.bytes += u128::from(transfer.ring_bytes());
        }
        for &location in transfer.locations().filter(|location| location.rank == rank) {
            // What may only be read has no guard bands.
            let entry = system.storage.get(location.index as usize);
            let is_stored = location.kind == MemoryKind::Storage;
            let is_bare = is_stored && entry.is_some_and(|entry| !entry.writable);
            let overhead = Overhead {
                bytes: u128::from(transfer.tuning.offset)
                    + u128::from(if is_bare { 0 } else { padding }),
                has_huge_pages: location.kind != MemoryKind::Pageable && !is_stored,
            };
            for pool in Pool::of(location, system).into_iter().flatten() {
                let need = needs.entry(pool).or_default();
                *need.buffers.entry(overhead).or_default() += 1;
                need.bytes += overhead.with_payload(transfer.bytes);
            }
        }
    }
    let claim = |(pool, need): (Pool, Need)| {
        pool.free_bytes(system).map(|free_bytes| Claim { pool, need, free_bytes })
    };
    needs.into_iter().filter_map(claim).collect()
}

/// Refuses a test whose buffers on `rank` do not fit. Each has `padding` bytes beside its payload.
pub(crate) fn check_memory(
    tests: &[impl Borrow<Test>],
    system: &System,
    rank: u32,
    padding: u64,
) -> Result<()> {
    let all_claims = || {
        tests.iter().map(Borrow::borrow).flat_map(|test| {
            claims(test, system, rank, padding).into_iter().map(move |claim| (test, claim))
        })
    };
    let Some((test, claim)) = all_claims().find(|(_, claim)| !claim.fits()) else { return Ok(()) };
    let largest_size = all_claims().map(|(_, claim)| claim.largest_size()).min().unwrap_or(0);
    Err(shortage(test, &claim, system, largest_size).unavailable_if(true))
}

fn shortage(test: &Test, claim: &Claim, system: &System, largest_size: u64) -> Error {
    let needed = u64::try_from(claim.need.bytes)
        .map_or_else(|_| "more than 2^64 bytes".into(), approximate_size);
    let buffers = match claim.need.buffers.values().sum::<u128>() {
        1 => "1 buffer".into(),
        count => format!("{count} buffers"),
    };
    let unit = [1 << 20, 1 << 10].into_iter().find(|&unit| largest_size >= unit).unwrap_or(1);
    let help = match largest_size / unit * unit {
        0 => "no size fits, so use fewer transfers or a smaller offset".into(),
        size => format!("the largest size that fits is {SIZE} {}", compact_size(size)),
    };
    let reserve = match claim.margin_bytes() {
        0 => String::new(),
        bytes => format!(" and {} of that is kept in reserve", approximate_size(bytes)),
    };
    within_test(
        test,
        format!(
            "{} needs {needed} for {buffers} on {}, where {} is free{reserve}; {help}",
            test.name,
            claim.pool.name(system),
            approximate_size(claim.free_bytes),
        ),
    )
}

/// Halves `wanted` until the tests that `build` makes of it fit on `rank`, down to 1 byte.
///
/// A size that `build` refuses is returned as it is, for the caller to meet that error.
pub(crate) fn largest_size_that_fits(
    build: impl Fn(u64) -> Result<Vec<Test>>,
    wanted: u64,
    system: &System,
    rank: u32,
    padding: u64,
) -> u64 {
    let fits = |test: &Test| claims(test, system, rank, padding).iter().all(Claim::fits);
    let is_too_large = |size| build(size).is_ok_and(|tests| !tests.iter().all(fits));
    // A plan that no size fits is often huge, and slow to build for each.
    if is_too_large(1) {
        return 1;
    }
    let mut size = wanted;
    while size > 1 && is_too_large(size) {
        size /= 2;
    }
    size
}
