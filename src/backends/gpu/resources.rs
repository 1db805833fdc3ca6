//! Driver objects that free themselves.

use std::ffi::{c_uint, c_void};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::card::Card;
use super::driver::{Handle, NOT_READY, NOT_SUPPORTED};
use crate::error::{Error, Result};
use crate::plan::MemoryKind;
use crate::units::{approximate_size, format_seconds};

/// `CU_STREAM_NON_BLOCKING`, `hipStreamNonBlocking`
const STREAM_NON_BLOCKING: c_uint = 1;
/// `CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP`, `hipHostMallocPortable | hipHostMallocMapped`
const ALLOCATE_FOR_EVERY_GPU: c_uint = 1 | 2;
/// `CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP`, `hipHostRegisterPortable | hipHostRegisterMapped`
const REGISTER_FOR_EVERY_GPU: c_uint = 1 | 2;
/// `CU_MEM_ATTACH_GLOBAL`, `hipMemAttachGlobal`
const MANAGED_ATTACH_GLOBAL: c_uint = 1;

/// Waits shorter than this spin; longer ones sleep between looks.
pub(super) const SPIN: Duration = Duration::from_millis(2);
pub(super) const SLEEP_TIME: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub function: Handle,
    pub blocks: u32,
    pub rows: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Launch {
    pub(super) fn new(function: Handle, blocks: u32, threads: u32) -> Self {
        Self { function, blocks, rows: 1, threads, shared_bytes: 0 }
    }
}

/// A kernel's argument. The driver copies it during the launch.
pub(super) fn argument<T: bytemuck::Pod>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

pub(super) struct Stream {
    pub card: Arc<Card>,
    handle: Handle,
}

impl Stream {
    pub(super) fn new(card: &Arc<Card>) -> Result<Self> {
        // SAFETY: it writes one handle.
        let create = card.query("creating a stream", |api, s| unsafe {
            (api.create_stream)(s, STREAM_NON_BLOCKING)
        });
        Ok(Self { card: card.clone(), handle: create? })
    }

    /// A stream whose kernels run only on the compute units whose bits are set, counted from the
    /// lowest bit of the first word.
    pub(super) fn with_cu_mask(card: &Arc<Card>, mask: &[u32]) -> Result<Self> {
        let mut supported = true;
        let handle = card.query("creating a stream with a CU mask", |_, stream| {
            let code = card.driver.dialect.create_masked_stream(mask, stream);
            supported = code.is_some();
            code.unwrap_or(0)
        })?;
        if !supported {
            return Err(Error::input("a CU mask needs AMD's runtime, and these GPUs are NVIDIA's"));
        }
        Ok(Self { card: card.clone(), handle })
    }

    /// # Safety
    /// The arguments are the kernel's, and the memory they name stays valid until it has run.
    pub(super) unsafe fn launch(
        &self,
        launch: Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let Launch { function, blocks, rows, threads, shared_bytes } = launch;
        let (arguments, extra) = (arguments.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: the caller vouches for the arguments.
        self.card.call("launching a kernel", |api| unsafe {
            (api.launch)(
                function,
                blocks,
                rows,
                1,
                threads,
                1,
                1,
                shared_bytes,
                self.handle,
                arguments,
                extra,
            )
        })
    }

    /// # Safety
    /// Both ranges stay valid until the stream has passed the copy.
    pub(super) unsafe fn copy(
        &self,
        to: u64,
        from: u64,
        bytes: u64,
        by_engine: bool,
    ) -> Result<()> {
        let dialect = &self.card.driver.dialect;
        // SAFETY: the caller vouches for the ranges.
        self.card.call("copying", |_| unsafe {
            dialect.copy(to, from, bytes as usize, self.handle, by_engine)
        })
    }

    /// # Safety
    /// The range, of whole aligned words, stays valid until the stream has passed the fill.
    pub(super) unsafe fn set_words(&self, to: u64, word: u32, bytes: u64) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        self.card.call("setting memory", |api| unsafe {
            (api.set_words)(to, word, bytes as usize / 4, self.handle)
        })
    }

    /// For another library to work on.
    pub(super) fn raw(&self) -> usize {
        self.handle.0
    }

    pub(super) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        self.card.call("recording an event", |api| unsafe {
            (api.record_event)(event.handle, self.handle)
        })
    }

    pub(super) fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        self.card.call("waiting for an event", |api| unsafe {
            (api.stream_wait_event)(self.handle, event.handle, 0)
        })
    }

    pub(super) fn is_idle(&self) -> Result<bool> {
        self.card.query("running its work", |api, idle| {
            // SAFETY: the stream is alive.
            let code = unsafe { (api.query_stream)(self.handle) };
            *idle = code == 0;
            if code == NOT_READY { 0 } else { code }
        })
    }

    /// Waits for the stream's work. The vendors' own waits have no deadline, so this one polls.
    pub(super) fn finish_within(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while !self.is_idle()? {
            if start.elapsed() > timeout {
                self.card.give_up();
                let (address, time) =
                    (&self.card.gpu.pci_address, format_seconds(timeout.as_secs_f64()));
                return Err(Error::failed(format!(
                    "the GPU at {address} did not finish within {time}"
                )));
            }
            if start.elapsed() > SPIN {
                std::thread::sleep(SLEEP_TIME);
            }
        }
        Ok(())
    }

    pub(super) fn finish(&self) -> Result<()> {
        self.finish_within(self.card.timeout)
    }
}

pub(super) struct Event {
    card: Arc<Card>,
    handle: Handle,
}

impl Event {
    pub(super) fn new(card: &Arc<Card>) -> Result<Self> {
        let flags = card.driver.dialect.event_flags();
        // SAFETY: it writes one handle.
        let handle =
            card.query("creating an event", |api, e| unsafe { (api.create_event)(e, flags) })?;
        Ok(Self { card: card.clone(), handle })
    }

    /// Both events must have happened.
    pub(super) fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        // SAFETY: it writes one `float`.
        let ms = self.card.query("reading a time", |api, ms| unsafe {
            (api.elapsed_ms)(ms, earlier.handle, self.handle)
        });
        Ok(f64::from(ms?) / 1e3)
    }
}

/// Memory on the GPU.
pub(super) struct Allocation {
    pub card: Arc<Card>,
    pub address: u64,
}

impl Allocation {
    pub(super) fn new(card: &Arc<Card>, kind: MemoryKind, bytes: u64) -> Result<Self> {
        let doing = format!("asking for {} of {}", approximate_size(bytes), kind.description());
        let dialect = &card.driver.dialect;
        let size = bytes.checked_next_multiple_of(dialect.export_grain()).unwrap_or(bytes) as usize;
        // Asking for more managed memory than is free can hang the GPU instead of failing.
        if kind == MemoryKind::Managed && bytes > card.free_bytes()? {
            return Err(Error::failed(format!("{doing}: the GPU no longer has that much free")));
        }
        let address = card.query(&doing, |api, address| match kind {
            // SAFETY: it writes one address.
            MemoryKind::Managed => unsafe {
                (api.allocate_managed)(address, size, MANAGED_ATTACH_GLOBAL)
            },
            // SAFETY: it writes one address.
            MemoryKind::Device => unsafe { (api.allocate)(address, size) },
            _ => dialect.allocate_special(kind, size, address).unwrap_or(NOT_SUPPORTED),
        })?;
        Ok(Self { card: card.clone(), address })
    }
}

/// Host memory that GPUs can reach, which the runtime either allocated or pinned.
pub(super) struct Pinned {
    card: Arc<Card>,
    host: usize,
    allocated: bool,
    pub device_address: u64,
}

impl Pinned {
    /// `flags` are added to those that every GPU needs to reach it. Without any the memory is
    /// coherent, so that a running kernel and the host see each other's writes.
    pub(super) fn allocate(card: &Arc<Card>, bytes: u64, flags: c_uint) -> Result<Self> {
        let doing = format!("asking for {} of pinned memory", approximate_size(bytes));
        let coherent = || card.driver.dialect.host_flags(MemoryKind::Coherent).unwrap_or(0);
        let flags = if flags == 0 { coherent() } else { flags } | ALLOCATE_FOR_EVERY_GPU;
        // SAFETY: it writes one address.
        let host = card.query(&doing, |api, host| unsafe {
            (api.allocate_host)(host, bytes as usize, flags)
        })?;
        Self::mapped(card, host, true)
    }

    /// # Safety
    /// The range stays mapped until this is dropped.
    pub(super) unsafe fn register(card: &Arc<Card>, host: *mut u8, bytes: u64) -> Result<Self> {
        let doing = format!("pinning {}", approximate_size(bytes));
        // SAFETY: the caller vouches for the range.
        card.call(&doing, |api| unsafe {
            (api.register_host)(host, bytes as usize, REGISTER_FOR_EVERY_GPU)
        })?;
        Self::mapped(card, host, false)
    }

    fn mapped(card: &Arc<Card>, host: *mut u8, allocated: bool) -> Result<Self> {
        let mut pinned =
            Self { card: card.clone(), host: host as usize, allocated, device_address: 0 };
        // SAFETY: it writes one address.
        let address = card.query("mapping pinned memory", |api, a| unsafe {
            (api.host_device_address)(a, host, 0)
        });
        pinned.device_address = address?;
        Ok(pinned)
    }

    pub(super) fn host_address(&self) -> *mut u8 {
        self.host as *mut u8
    }
}

// A failure to free has no caller to go to, and the next call on the card reports its cause.

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: ours, and not used again.
        let _ = self.card.call("", |api| unsafe { (api.destroy_stream)(self.handle) });
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: ours, and not used again.
        let _ = self.card.call("", |api| unsafe { (api.destroy_event)(self.handle) });
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: ours, and not used again.
        let _ = self.card.call("", |api| unsafe { (api.free)(self.address) });
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let release = |api: &super::driver::Api| {
            if self.allocated { api.free_host } else { api.unregister_host }
        };
        // SAFETY: ours, and not used again.
        let _ = self.card.call("", |api| unsafe { release(api)(self.host_address()) });
    }
}
