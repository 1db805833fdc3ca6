//! GPU memory that another process maps: by a file descriptor within a host, and by a fabric handle
//! within a pod.

// Structs are spelt as in CUDA's header. HIP's have the same layout.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::card::Card;
use super::cuda::CU_MEM_HANDLE_TYPE_FABRIC;
use super::driver::{Code, Handle, functions};
use super::hip::hipMemAllocationTypeUncached;
use crate::error::{Error, Result};
use crate::os::descriptor;
use crate::plan::MemoryKind;
use crate::system::Vendor;
use crate::units::approximate_size;
use libloading::Library;

/// `CU_MEM_ALLOCATION_TYPE_PINNED`, `hipMemAllocationTypePinned`
const PINNED: c_int = 1;
/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`, `hipMemHandleTypePosixFileDescriptor`
const FILE_DESCRIPTOR: c_int = 1;
/// `CU_MEM_LOCATION_TYPE_DEVICE`, `hipMemLocationTypeDevice`
const ON_DEVICE: c_int = 1;
/// `CU_MEM_ACCESS_FLAGS_PROT_READWRITE`, `hipMemAccessFlagsProtReadWrite`
const READ_AND_WRITE: c_int = 3;
/// `CU_MEM_ALLOC_GRANULARITY_RECOMMENDED`, `hipMemAllocationGranularityRecommended`
const RECOMMENDED: c_int = 1;

const FABRIC_HANDLE_BYTES: usize = 64;
const IMEX_CHANNELS: &str = "/dev/nvidia-caps-imex-channels";

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct CUmemLocation {
    r#type: c_int,
    id: c_int,
}

#[repr(C)]
pub(super) struct CUmemAllocationProp {
    r#type: c_int,
    requestedHandleTypes: c_int,
    location: CUmemLocation,
    _rest: [u64; 2],
}

#[repr(C)]
pub(super) struct CUmemAccessDesc {
    location: CUmemLocation,
    flags: c_int,
}

functions!(Calls {
    granularity: fn(*mut usize, *const CUmemAllocationProp, c_int) = "cuMemGetAllocationGranularity" | "hipMemGetAllocationGranularity";
    create: fn(*mut Handle, usize, *const CUmemAllocationProp, u64) = "cuMemCreate" | "hipMemCreate";
    release: fn(Handle) = "cuMemRelease" | "hipMemRelease";
    export: fn(*mut c_void, Handle, c_int, u64) = "cuMemExportToShareableHandle" | "hipMemExportToShareableHandle";
    import: fn(*mut Handle, *mut c_void, c_int) = "cuMemImportFromShareableHandle" | "hipMemImportFromShareableHandle";
    reserve: fn(*mut u64, usize, usize, u64, u64) = "cuMemAddressReserve" | "hipMemAddressReserve";
    unreserve: fn(u64, usize) = "cuMemAddressFree" | "hipMemAddressFree";
    map: fn(u64, usize, usize, Handle, u64) = "cuMemMap" | "hipMemMap";
    unmap: fn(u64, usize) = "cuMemUnmap" | "hipMemUnmap";
    set_access: fn(u64, usize, *const CUmemAccessDesc, usize) = "cuMemSetAccess" | "hipMemSetAccess";
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sharing {
    File,
    Fabric,
}

/// What one other process needs to map a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SharedHandle {
    key: Key,
    bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Key {
    /// The name under which the descriptor is offered.
    Socket(String),
    Fabric(Vec<u8>),
}

/// An allocation of this process or of another, at an address of ours.
pub(super) struct Mapped {
    card: Arc<Card>,
    calls: Calls,
    handle: Handle,
    sharing: Sharing,
    bytes: usize,
    /// 0 until it is reserved.
    pub address: u64,
    is_mapped: bool,
}

impl Sharing {
    fn handle_type(self) -> c_int {
        match self {
            Self::File => FILE_DESCRIPTOR,
            Self::Fabric => CU_MEM_HANDLE_TYPE_FABRIC,
        }
    }

    /// Adds what a fabric handle needs to a failure with one.
    fn explain(self, card: &Card, error: Error) -> Error {
        let has_channel =
            || std::fs::read_dir(IMEX_CHANNELS).is_ok_and(|mut all| all.next().is_some());
        let why = match (self, card.gpu.vendor) {
            (Self::File, _) => return error,
            (_, Vendor::Nvidia) if !has_channel() => {
                format!("this host has no IMEX channel in {IMEX_CHANNELS}")
            }
            (_, Vendor::Nvidia) => {
                "both must be in one NVLink domain, with nvidia-imex running".into()
            }
            (_, Vendor::Amd) => {
                "both must be in one pod, with a ROCm that has fabric handles".into()
            }
        };
        Error::failed(format!(
            "{error}. A GPU reaches another host's only within a pod, and {why}; a NIC (I or N) needs none"
        ))
    }
}

fn location(card: &Card) -> CUmemLocation {
    CUmemLocation { r#type: ON_DEVICE, id: card.device_id() }
}

fn bind(card: &Card) -> Result<Calls> {
    Calls::bind(card.driver.library, card.driver.column())
        .map_err(|why| Error::failed(why).within("the GPU runtime cannot share memory"))
}

impl Mapped {
    pub(super) fn create(
        card: &Arc<Card>,
        kind: MemoryKind,
        bytes: u64,
        sharing: Sharing,
    ) -> Result<Self> {
        let calls = bind(card)?;
        let properties = CUmemAllocationProp {
            r#type: if kind == MemoryKind::UncachedDevice {
                hipMemAllocationTypeUncached
            } else {
                PINNED
            },
            requestedHandleTypes: sharing.handle_type(),
            location: location(card),
            _rest: [0; 2],
        };
        let doing = format!("asking for {} to share", approximate_size(bytes));
        let create = || {
            // SAFETY: it writes one `size_t`.
            let grain = card.query(&doing, |_, grain| unsafe {
                (calls.granularity)(grain, &properties, RECOMMENDED)
            })?;
            let bytes = (bytes as usize).next_multiple_of(grain.max(1));
            // SAFETY: it writes one handle.
            let handle = card.query(&doing, |_, handle| unsafe {
                (calls.create)(handle, bytes, &properties, 0)
            })?;
            Ok((handle, bytes))
        };
        let (handle, bytes) = create().map_err(|error| sharing.explain(card, error))?;
        Self { card: card.clone(), calls, handle, sharing, bytes, address: 0, is_mapped: false }
            .map()
    }

    /// Fails unless the buffer has at least `least_bytes`.
    pub(super) fn import(
        card: &Arc<Card>,
        shared: &SharedHandle,
        least_bytes: u64,
    ) -> Result<Self> {
        let (calls, SharedHandle { key, bytes }) = (bind(card)?, shared.clone());
        let import = |sharing: Sharing, key: *mut c_void| {
            let call = |_: &_, handle: &mut Handle| -> Code {
                // SAFETY: the key is what this type of handle takes, and it writes one handle.
                unsafe { (calls.import)(handle, key, sharing.handle_type()) }
            };
            let handle = card.query("importing another rank's memory", call);
            Ok((handle.map_err(|error| sharing.explain(card, error))?, sharing))
        };
        let (handle, sharing) = match key {
            Key::Socket(name) if bytes as u64 >= least_bytes => {
                let file = descriptor::take(&name, card.timeout).map_err(|error| {
                    Error::failed(format!(
                        "cannot get the descriptor of another rank's memory: {error}; the ranks of a \
                         host must have one user and one network namespace"
                    ))
                })?;
                let mut number = file.as_raw_fd();
                match card.driver.dialect.imports_descriptor_by_pointer() {
                    true => import(Sharing::File, (&raw mut number).cast()),
                    false => import(Sharing::File, number as usize as _),
                }
            }
            Key::Fabric(mut key)
                if key.len() == FABRIC_HANDLE_BYTES && bytes as u64 >= least_bytes =>
            {
                import(Sharing::Fabric, key.as_mut_ptr().cast())
            }
            _ => Err(Error::failed("another rank sent a handle that does not fit its buffer")),
        }?;
        Self { card: card.clone(), calls, handle, sharing, bytes, address: 0, is_mapped: false }
            .map()
    }

    fn map(mut self) -> Result<Self> {
        let (doing, Self { calls, handle, bytes, .. }) = ("mapping shared memory", &self);
        // SAFETY: it writes one address.
        let address = self
            .card
            .query(doing, |_, address| unsafe { (calls.reserve)(address, *bytes, 0, 0, 0) })?;
        // SAFETY: the range is reserved, and as long as the allocation.
        let mapped =
            self.card.call(doing, |_| unsafe { (calls.map)(address, *bytes, 0, *handle, 0) });
        (self.address, self.is_mapped) = (address, mapped.is_ok());
        mapped.and_then(|()| self.grant(&self.card)).map(|()| self)
    }

    /// Peer access does not cover such memory, so each GPU that works in it needs this.
    pub(super) fn grant(&self, user: &Card) -> Result<()> {
        let access = CUmemAccessDesc { location: location(user), flags: READ_AND_WRITE };
        let doing = format!("giving the GPU at {} access to shared memory", user.gpu.pci_address);
        // SAFETY: the range is mapped.
        self.card.call(&doing, |_| unsafe {
            (self.calls.set_access)(self.address, self.bytes, &access, 1)
        })
    }

    pub(super) fn export(&self) -> Result<SharedHandle> {
        let (mut key, kind) = ([0u8; FABRIC_HANDLE_BYTES], self.sharing.handle_type());
        // SAFETY: it writes a descriptor or a fabric handle, and either fits.
        let call =
            |_: &_| unsafe { (self.calls.export)(key.as_mut_ptr().cast(), self.handle, kind, 0) };
        self.card
            .call("exporting memory", call)
            .map_err(|error| self.sharing.explain(&self.card, error))?;
        if self.sharing == Sharing::Fabric {
            return Ok(SharedHandle { key: Key::Fabric(key.into()), bytes: self.bytes });
        }
        // SAFETY: a new descriptor, which is ours to close.
        let file = unsafe { OwnedFd::from_raw_fd(bytemuck::pod_read_unaligned(&key[..4])) };
        let name = format!("busmark-{:032x}", fastrand::u128(..));
        descriptor::offer(file, &name, self.card.timeout).map_err(|error| {
            Error::failed(format!("cannot offer GPU memory to another rank: {error}"))
        })?;
        Ok(SharedHandle { key: Key::Socket(name), bytes: self.bytes })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let Self { calls, handle, bytes, address, is_mapped, .. } = &*self;
        // SAFETY: ours, and not used again. The memory lasts while any process maps it.
        let _ = self.card.call("", |_| unsafe {
            if *is_mapped {
                (calls.unmap)(*address, *bytes);
            }
            if *address != 0 {
                (calls.unreserve)(*address, *bytes);
            }
            (calls.release)(*handle)
        });
    }
}
