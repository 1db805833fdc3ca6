//! GPU memory, filled and checked by the GPU that holds it.

use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, bytes_of_mut, cast_slice};

use super::abi::{self, INTEGRITY_THREADS};
use super::card::Card;
use super::resources::{Allocation, Launch, Pinned, Stream, argument};
use super::shared::{Mapped, SharedHandle};
use crate::backends::Memory;
use crate::error::{Error, Result};
use crate::integrity::{self, Check, Image, Mismatch, Stencil, Stores, UNIT_BYTES};
use crate::plan::MemoryKind;

const STAGING_BYTES: u64 = 256 << 10;

/// A card with what its untimed work needs.
pub(super) struct GpuContext {
    pub card: Arc<Card>,
    /// Also holds the gate. Each stream competes for a hardware queue, even while it is idle.
    pub stream: Stream,
    /// Copies of pageable memory block without a deadline, so all go through this.
    staging: Mutex<Pinned>,
    verdict: Mutex<Allocation>,
    last_stencil: Mutex<Option<Arc<StencilTable>>>,
}

/// A stencil on the GPU.
pub(super) struct StencilTable {
    stencil: Arc<Stencil>,
    table: Allocation,
}

pub(super) fn stencil_argument(table: Option<&StencilTable>) -> abi::Stencil {
    let argument = |held: &StencilTable| abi::Stencil {
        address: held.table.address,
        units: held.stencil.masks.len() as u64 * 4,
    };
    table.map(argument).unwrap_or_default()
}

impl GpuContext {
    pub(super) fn new(card: Card) -> Result<Self> {
        let card = Arc::new(card);
        Ok(Self {
            stream: Stream::new(&card)?,
            staging: Mutex::new(Pinned::allocate(&card, STAGING_BYTES, 0)?),
            verdict: Mutex::new(Allocation::new(
                &card,
                MemoryKind::Device,
                size_of::<abi::Verdict>() as u64,
            )?),
            last_stencil: Mutex::default(),
            card,
        })
    }

    /// # Safety
    /// The range at `address` is allocated.
    pub(super) unsafe fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        let starts = (address..).step_by(STAGING_BYTES as usize);
        for (from, part) in starts.zip(bytes.chunks_mut(STAGING_BYTES as usize)) {
            // SAFETY: the part fits the staging buffer, which is ours until the copy has finished.
            unsafe {
                self.stream.copy(staging.host_address() as u64, from, part.len() as u64, false)?;
                self.stream.finish()?;
                part.as_mut_ptr().copy_from_nonoverlapping(staging.host_address(), part.len());
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `download`.
    pub(super) unsafe fn download_value<T: Pod>(&self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        // SAFETY: the caller vouches for the range.
        unsafe { self.download(address, bytes_of_mut(&mut value)) }.map(|()| value)
    }

    /// # Safety
    /// The range at `address` is allocated.
    pub(super) unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        let starts = (address..).step_by(STAGING_BYTES as usize);
        for (to, part) in starts.zip(bytes.chunks(STAGING_BYTES as usize)) {
            // SAFETY: the part fits the staging buffer, which is ours until the copy has finished.
            unsafe {
                part.as_ptr().copy_to_nonoverlapping(staging.host_address(), part.len());
                self.stream.copy(to, staging.host_address() as u64, part.len() as u64, false)?;
            }
            self.stream.finish()?;
        }
        Ok(())
    }

    pub(super) fn stencil_table(
        &self,
        stencil: Option<&Arc<Stencil>>,
    ) -> Result<Option<Arc<StencilTable>>> {
        let Some(stencil) = stencil else { return Ok(None) };
        let mut last = self.last_stencil.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|last| last.stencil != *stencil) {
            let lines = [&stencil.masks[..], &stencil.literals].concat();
            let table =
                Allocation::new(&self.card, MemoryKind::Device, size_of_val(&*lines) as u64)?;
            // SAFETY: allocated for these very bytes.
            unsafe { self.upload(table.address, cast_slice(&lines)) }?;
            *last = Some(Arc::new(StencilTable { stencil: stencil.clone(), table }));
        }
        Ok(last.clone())
    }
}

pub(super) struct DeviceMemory {
    backing: Backing,
    bytes: u64,
    host_addressable: bool,
    context: Arc<GpuContext>,
}

enum Backing {
    Own(Allocation),
    Shared(Mapped),
}

impl DeviceMemory {
    pub(super) fn new(context: &Arc<GpuContext>, kind: MemoryKind, bytes: u64) -> Result<Self> {
        Ok(Self {
            backing: Backing::Own(Allocation::new(&context.card, kind, bytes)?),
            bytes,
            host_addressable: kind == MemoryKind::Managed || context.card.gpu.host_addressable,
            context: context.clone(),
        })
    }

    pub(super) fn shared(context: &Arc<GpuContext>, mapped: Mapped, bytes: u64) -> Self {
        Self {
            backing: Backing::Shared(mapped),
            bytes,
            host_addressable: false,
            context: context.clone(),
        }
    }

    fn address(&self) -> u64 {
        match &self.backing {
            Backing::Own(allocation) => allocation.address,
            Backing::Shared(mapped) => mapped.address,
        }
    }

    fn address_of(&self, offset: u64, length: u64) -> u64 {
        assert!(offset + length <= self.bytes, "outside the buffer");
        self.address() + offset
    }

    /// Runs `fill` or `check`; only the second takes the `verdict`.
    fn run(&self, kernel: &str, image: &Image, waves_of_blocks: u32, verdict: u64) -> Result<()> {
        let GpuContext { card, stream, .. } = &*self.context;
        let stencil = self.context.stencil_table(image.content.stencil.as_ref())?;
        let mut described = abi::Image {
            origin: self.address_of(image.origin, image.extent.end),
            extent: [image.extent.start, image.extent.end],
            payload: [image.payload.start, image.payload.end],
            stencil: stencil_argument(stencil.as_deref()),
            uniform: image.content.uniform.into(),
            ..abi::Image::default()
        };
        for (slot, key) in described.keys.iter_mut().zip(image.content.keys()) {
            *slot = key;
            described.key_count += 1;
        }
        let units = (image.extent.end - image.extent.start) / UNIT_BYTES + 2;
        let resident = card.gpu.compute_units * card.gpu.threads_per_unit / INTEGRITY_THREADS;
        let blocks = units
            .div_ceil(INTEGRITY_THREADS.into())
            .min((resident * waves_of_blocks).max(1).into());
        let launch = Launch::new(card.function(kernel)?, blocks as u32, INTEGRITY_THREADS);
        // SAFETY: the extent lies within the buffer, and we wait while holding the stencil.
        unsafe { stream.launch(launch, &mut [argument(&described), argument(&verdict)]) }?;
        stream.finish()
    }

    /// The image's positions in pieces that fit the staging buffer, for a GPU without kernels.
    fn staged_pieces(image: &Image) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let piece =
            |start: u64| (start, vec![0; STAGING_BYTES.min(image.extent.end - start) as usize]);
        image.extent.clone().step_by(STAGING_BYTES as usize).map(piece)
    }
}

impl Memory for DeviceMemory {
    fn host_address(&self) -> Option<*mut u8> {
        self.host_addressable.then_some(self.address() as *mut u8)
    }

    fn device_address(&self) -> Option<u64> {
        Some(self.address())
    }

    fn export(&self) -> Result<SharedHandle> {
        match &self.backing {
            Backing::Shared(mapped) => mapped.export(),
            Backing::Own(_) => Err(Error::failed("this buffer was not made to be shared")),
        }
    }

    fn fill(&self, image: &Image) -> Result<()> {
        if self.context.card.gpu.runs_kernels {
            return self.run("fill", image, 64, 0);
        }
        Self::staged_pieces(image).try_for_each(|(position, mut bytes)| {
            integrity::fill(&mut bytes, position, image, Stores::Cached);
            self.write(image.origin + position, &bytes)
        })
    }

    fn check(&self, image: &Image) -> Result<Check> {
        if !self.context.card.gpu.runs_kernels {
            return Self::staged_pieces(image).try_fold(
                Check::default(),
                |all, (position, mut bytes)| {
                    self.read(image.origin + position, &mut bytes)?;
                    Ok(all.merge(integrity::check(&bytes, position, image)))
                },
            );
        }
        let verdict = self.context.verdict.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: allocated for one verdict, and `run` waits for the stream.
        unsafe {
            self.context.stream.set_words(verdict.address, 0, size_of::<abi::Verdict>() as u64)
        }?;
        self.run("check", image, 8, verdict.address)?;
        // SAFETY: allocated for one verdict.
        let found: abi::Verdict = unsafe { self.context.download_value(verdict.address) }?;
        let mismatch =
            Mismatch { first: !found.not_first, last: found.last, bytes: found.wrong_bytes };
        Ok(Check {
            mismatch: (found.wrong_bytes > 0).then_some(mismatch),
            checksum: found.checksum,
        })
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `address_of` keeps the range within the buffer.
        unsafe { self.context.download(self.address_of(offset, bytes.len() as u64), bytes) }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `address_of` keeps the range within the buffer.
        unsafe { self.context.upload(self.address_of(offset, bytes.len() as u64), bytes) }
    }
}
