//! The address space: what lies where, and who may touch it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::config::Place;
use crate::failure::{Code, Result, require};

/// Lies unmapped behind each allocation, and counts as part of it when an address is looked up.
const MARGIN: u64 = 64 << 10;
/// As measured on an H100.
const CLEARED_BYTES_PER_SECOND: f64 = 500e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Device(usize),
    /// A mapping of an allocation that processes share, on this GPU.
    Shared(usize),
    Pinned,
    Registered,
}

struct Region {
    origin: Origin,
    bytes: u64,
    /// Where the bytes really are. Elsewhere than the address, if the CPUs must not reach them.
    backing: u64,
    managed: bool,
    freed: bool,
}

/// Bytes that a GPU was found to be allowed to touch. Good until the machine's lock is let go.
#[derive(Clone, Copy)]
pub struct Span {
    pub place: Place,
    start: *mut u8,
    bytes: usize,
}

impl Span {
    fn at(self, offset: u64, bytes: usize) -> *mut u8 {
        assert!(offset as usize + bytes <= self.bytes, "a kernel left the span it asked for");
        self.start.wrapping_add(offset as usize)
    }

    pub fn read_into(self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: within the span, which is mapped.
        unsafe { self.at(offset, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(self, offset: u64, bytes: &[u8]) {
        // SAFETY: within the span, which is mapped.
        unsafe { self.at(offset, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn copy_from(self, source: Self) {
        // SAFETY: within both spans, which are mapped.
        unsafe { self.at(0, source.bytes).copy_from(source.start, source.bytes) }
    }

    pub fn get<T: bytemuck::Pod>(self, offset: u64) -> T {
        let mut value = T::zeroed();
        self.read_into(offset, bytemuck::bytes_of_mut(&mut value));
        value
    }

    pub fn update<T: bytemuck::Pod>(self, offset: u64, change: impl FnOnce(T) -> T) {
        self.write(offset, bytemuck::bytes_of(&change(self.get(offset))));
    }
}

#[derive(Default)]
pub struct Memory {
    /// An allocation's addresses are never used again, so that any later use of them is seen.
    regions: BTreeMap<u64, Region>,
    used: BTreeMap<usize, u64>,
    /// When, in real time, the driver has cleared what was freed on each GPU.
    cleared_at: BTreeMap<usize, Instant>,
    /// Which GPU has enabled access to which.
    pub peers: BTreeSet<(usize, usize)>,
    /// Which GPU has been given access to which shared mapping.
    pub granted: BTreeSet<(usize, u64)>,
}

/// Maps fresh pages, in place of our own at `over` or anywhere if that is zero.
fn map(over: u64, bytes: u64, accessible: bool) -> Result<u64> {
    let protection = if accessible { libc::PROT_READ | libc::PROT_WRITE } else { libc::PROT_NONE };
    let fixed = if over == 0 { 0 } else { libc::MAP_FIXED };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed;
    // SAFETY: it replaces no mapping but one that this module made.
    match unsafe { libc::mmap(over as _, bytes as usize, protection, flags, -1, 0) } {
        libc::MAP_FAILED => Err(Code::OutOfMemory.into()),
        address => Ok(address as u64),
    }
}

impl Memory {
    pub fn used_on(&self, gpu: usize) -> u64 {
        self.used.get(&gpu).copied().unwrap_or(0)
    }

    pub fn allocate(&mut self, origin: Origin, bytes: u64, host_addressable: bool) -> Result<u64> {
        require!(bytes > 0, InvalidValue, "an allocation of no bytes");
        let address = map(0, bytes.saturating_add(MARGIN), false)?;
        let backing = map(if host_addressable { address } else { 0 }, bytes, true)?;
        self.regions
            .insert(address, Region { origin, bytes, backing, managed: false, freed: false });
        if let Origin::Device(gpu) = origin {
            *self.used.entry(gpu).or_default() += bytes;
        }
        Ok(address)
    }

    /// Addresses that nothing lies at yet.
    pub fn reserve(&self, bytes: u64) -> Result<u64> {
        map(0, bytes.saturating_add(MARGIN), false)
    }

    pub fn map_shared(
        &mut self,
        address: u64,
        bytes: u64,
        file: &std::fs::File,
        gpu: usize,
    ) -> Result {
        require!(
            self.region_at(address).is_none_or(|(_, old)| old.freed),
            InvalidValue,
            "{address:#x} is mapped already"
        );
        let (backing, file) = (map(0, bytes, false)?, std::os::fd::AsRawFd::as_raw_fd(file));
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces the mapping that was just made.
        let mapped =
            unsafe { libc::mmap(backing as _, bytes as usize, protection, flags, file, 0) };
        require!(mapped != libc::MAP_FAILED, InvalidHandle, "the allocation cannot be mapped");
        self.regions.insert(
            address,
            Region { origin: Origin::Shared(gpu), bytes, backing, managed: false, freed: false },
        );
        Ok(())
    }

    pub fn origin(&self, address: u64) -> Result<Origin> {
        let unknown = || Code::InvalidValue.misuse(format!("nothing lies at {address:#x}"));
        self.region_at(address).map(|(_, region)| region.origin).ok_or_else(unknown)
    }

    pub fn mark_managed(&mut self, address: u64) {
        self.regions.entry(address).and_modify(|region| region.managed = true);
    }

    /// The GPU that HIP counts this memory to. It counts managed memory to the host.
    pub fn gpu_for_hip(&self, address: u64) -> Option<usize> {
        match self.region_at(address)?.1 {
            Region {
                origin: Origin::Device(gpu) | Origin::Shared(gpu), managed: false, ..
            } => Some(*gpu),
            _ => None,
        }
    }

    pub fn register(&mut self, address: u64, bytes: u64) -> Result {
        require!(address != 0 && bytes > 0, InvalidValue, "no memory to register");
        let before = self.regions.range(..address + bytes).next_back();
        let overlaps = before.is_some_and(|(start, region)| start + region.bytes > address);
        require!(!overlaps, InvalidValue, "{address:#x} is registered already");
        let region = Region {
            origin: Origin::Registered,
            bytes,
            backing: address,
            managed: false,
            freed: false,
        };
        self.regions.insert(address, region);
        Ok(())
    }

    pub fn release(&mut self, address: u64, origin: Origin) -> Result {
        let unknown = || Code::InvalidValue.misuse(format!("no allocation starts at {address:#x}"));
        let region = self.regions.get_mut(&address).ok_or_else(unknown)?;
        require!(!region.freed, InvalidValue, "{address:#x} is freed twice");
        let actual = region.origin;
        require!(actual == origin, InvalidValue, "memory of {actual:?} is freed as {origin:?}");
        if origin == Origin::Registered {
            self.regions.remove(&address);
            return Ok(());
        }
        region.freed = true;
        if let Origin::Device(gpu) = origin {
            *self.used.entry(gpu).or_default() -= region.bytes;
            let cleared_at = self.cleared_at.entry(gpu).or_insert_with(Instant::now);
            *cleared_at = Instant::now().max(*cleared_at)
                + Duration::from_secs_f64(region.bytes as f64 / CLEARED_BYTES_PER_SECOND);
        }
        map(region.backing, region.bytes, false).map(drop)
    }

    /// The GPUs on which the driver is still clearing freed memory.
    pub fn being_cleared(&self) -> Vec<Place> {
        let busy = self.cleared_at.iter().filter(|(_, at)| **at > Instant::now());
        busy.map(|(&gpu, _)| Place::Gpu(gpu)).collect()
    }

    fn region_at(&self, address: u64) -> Option<(u64, &Region)> {
        let (start, region) = self.regions.range(..=address).next_back()?;
        let margin = if region.origin == Origin::Registered { 0 } else { MARGIN };
        (address - start < region.bytes + margin).then_some((address - start, region))
    }

    pub fn span(&self, gpu: usize, address: u64, bytes: u64) -> Result<Span> {
        let unknown = || format!("{address:#x} is neither a GPU's memory nor pinned");
        let (offset, region) =
            self.region_at(address).ok_or_else(|| Code::InvalidValue.misuse(unknown()))?;
        let size = region.bytes;
        require!(!region.freed, InvalidValue, "{address:#x} is used after it was freed");
        require!(
            offset.saturating_add(bytes) <= size,
            InvalidValue,
            "{bytes} bytes at offset {offset} are out of bounds in an allocation of {size}"
        );
        let place = match region.origin {
            Origin::Device(owner) => {
                require!(
                    owner == gpu || self.peers.contains(&(gpu, owner)),
                    InvalidValue,
                    "peer access from GPU {gpu} to GPU {owner} is not enabled"
                );
                Place::Gpu(owner)
            }
            Origin::Shared(owner) => {
                require!(
                    self.granted.contains(&(gpu, address - offset)),
                    InvalidValue,
                    "GPU {gpu} was given no access to {address:#x}"
                );
                Place::Gpu(owner)
            }
            Origin::Pinned | Origin::Registered => Place::Host,
        };
        Ok(Span { place, start: (region.backing + offset) as *mut u8, bytes: bytes as usize })
    }

    /// As the drivers' copies do, takes an address that it does not know for pageable memory.
    pub fn span_or_pageable(&self, gpu: usize, address: u64, bytes: u64) -> Result<Span> {
        if address == 0 || self.region_at(address).is_some() {
            return self.span(gpu, address, bytes);
        }
        Ok(Span { place: Place::Host, start: address as *mut u8, bytes: bytes as usize })
    }
}
