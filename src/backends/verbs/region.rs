//! Memory that a NIC may reach.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::abi::*;
use super::device::Device;
use super::library::created;
use super::port::Port;
use super::preconditions;
use crate::backends::{Memory, gpu};
use crate::error::{Error, Result};
use crate::flag::RELAXED_ORDERING;
use crate::plan::Switch;
use crate::system::Gpu;
use crate::units::approximate_size;

/// Who does what to a region. It is granted no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    OwnReads,
    OwnWrites,
    PeerReads,
    PeerWrites,
}

/// Bytes of a region, for a request of its own NIC.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Local(pub(super) ibv_sge);

/// A place in a region, for the peer's requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    pub(crate) fn plus(self, offset: u64) -> Self {
        Self { address: self.address.wrapping_add(offset), ..self }
    }
}

pub(crate) struct Region {
    device: &'static Device,
    raw: *mut ibv_mr,
    local_key: u32,
    bytes: u64,
    /// Its first byte.
    pub start: Remote,
    /// `host`, `dma-buf` or `peer-memory`.
    pub route: &'static str,
    pub has_relaxed_ordering: bool,
}

// SAFETY: the pointer is used only to free it, which any thread may do.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Registers host memory, or that of `gpu`.
    ///
    /// # Safety
    /// The bytes are allocated, and stay so for as long as a request may name them.
    pub(crate) unsafe fn register(
        port: &Port,
        (address, bytes): (u64, u64),
        gpu: Option<&Gpu>,
        access: Access,
    ) -> Result<Self> {
        let device = port.device;
        let has_relaxed_ordering = relaxes_ordering(port)?;
        let flags = match access {
            Access::OwnReads => 0,
            Access::OwnWrites => IBV_ACCESS_LOCAL_WRITE,
            Access::PeerReads => IBV_ACCESS_REMOTE_READ,
            Access::PeerWrites => IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
        } | if has_relaxed_ordering { IBV_ACCESS_RELAXED_ORDERING } else { 0 };
        // What comes into a GPU is flushed by a read.
        let is_flushed = gpu.is_some() && flags & IBV_ACCESS_LOCAL_WRITE != 0;
        let flags = flags | if is_flushed { IBV_ACCESS_REMOTE_READ } else { 0 };
        let request = MrRequest { device, address, bytes, flags };
        let most = device.limits.max_mr_size;
        let registered = match gpu {
            _ if bytes > most => Err(format!("it takes {} at most", approximate_size(most))),
            None => request
                .by_address()
                .map(|raw| (raw, "host"))
                .map_err(|error| preconditions::of_host_memory(&error, bytes)),
            Some(gpu) => request.as_dma_buf(gpu).map(|raw| (raw, "dma-buf")).or_else(|dma_buf| {
                request
                    .by_address()
                    .map(|raw| (raw, "peer-memory"))
                    .map_err(|error| preconditions::of_gpu_memory(gpu, &dma_buf, &error, bytes))
            }),
        };
        let (raw, route) = registered.map_err(|why| {
            let (nic, size) = (&device.name, approximate_size(bytes));
            let owner = if gpu.is_some() { "GPU" } else { "host" };
            Error::failed(format!("{nic} cannot register {size} of {owner} memory: {why}"))
        })?;
        // SAFETY: just made, and its keys never change.
        let (local_key, key) = unsafe { ((*raw).lkey, (*raw).rkey) };
        let start = Remote { address, key };
        Ok(Self { device, raw, local_key, bytes, start, route, has_relaxed_ordering })
    }

    #[inline]
    pub(crate) fn local(&self, offset: u64, length: u32) -> Local {
        assert!(offset <= self.bytes && u64::from(length) <= self.bytes - offset, "unregistered");
        Local(ibv_sge { addr: self.start.address + offset, length, lkey: self.local_key })
    }

    /// How it was registered, for the report.
    pub(crate) fn details(&self) -> [(&'static str, String); 2] {
        let ordering = if self.has_relaxed_ordering { "on" } else { "off" };
        [("registration", self.route.into()), ("relaxed-ordering", ordering.into())]
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: ours. From here on the NIC refuses its keys.
        unsafe { (self.device.verbs.ibv_dereg_mr)(self.raw) };
    }
}

/// A registered buffer. The fields go in this order.
pub(super) struct Exposed {
    pub region: Region,
    _memory: Arc<dyn Memory>,
}

impl Exposed {
    /// The first `bytes` of the memory, which has that many and is that of `gpu` if there is one.
    pub(super) fn new(
        port: &Port,
        memory: Arc<dyn Memory>,
        bytes: u64,
        gpu: Option<&Gpu>,
        access: Access,
    ) -> Result<Self> {
        let address = match gpu {
            Some(_) => memory.device_address(),
            None => memory.host_address().map(|address| address as u64),
        };
        let address = address.ok_or_else(|| Error::input("a NIC cannot reach such memory"))?;
        // SAFETY: the region is kept with its memory.
        let region = unsafe { Region::register(port, (address, bytes), gpu, access) }?;
        Ok(Self { region, _memory: memory })
    }
}

/// The flag came with `ibv_reg_mr_iova2`, which drops it for a kernel that does not know it.
fn relaxes_ordering(port: &Port) -> Result<bool> {
    let is_known = port.device.verbs.ibv_reg_mr_iova2.is_some();
    match port.options.relaxed_ordering {
        Some(Switch::On) if !is_known => Err(Error::input(format!(
            "{RELAXED_ORDERING} on: this libibverbs is too old to have it"
        ))),
        choice => Ok(is_known && choice != Some(Switch::Off)),
    }
}

/// A registration to try, of bytes that [`Region::register`]'s caller vouched for.
struct MrRequest {
    device: &'static Device,
    address: u64,
    bytes: u64,
    flags: c_uint,
}

impl MrRequest {
    /// For a GPU's address, the kernel asks a peer-memory module.
    fn by_address(&self) -> io::Result<*mut ibv_mr> {
        let Self { device, address, flags, .. } = *self;
        let (start, length) = (address as *mut c_void, self.bytes as usize);
        // SAFETY: a live domain, and allocated bytes.
        created(unsafe {
            match device.verbs.ibv_reg_mr_iova2 {
                Some(register) => register(device.domain, start, length, address, flags),
                None => (device.verbs.ibv_reg_mr)(device.domain, start, length, flags as c_int),
            }
        })
    }

    fn as_dma_buf(&self, gpu: &Gpu) -> Result<*mut ibv_mr, String> {
        let Self { device, address, bytes, flags } = *self;
        let register = device.verbs.ibv_reg_dmabuf_mr.ok_or("libibverbs is too old for it")?;
        let exported = gpu::export_dma_buf(gpu, address, bytes).map_err(|e| e.to_string())?;
        let (file, offset) = (exported.file.as_raw_fd(), exported.offset);
        // SAFETY: a live domain and an open file, of which the registration takes its own share.
        let raw = unsafe {
            register(device.domain, offset, bytes as usize, address, file, flags as c_int)
        };
        created(raw).map_err(|error| format!("the NIC's driver refused it: {error}"))
    }
}
