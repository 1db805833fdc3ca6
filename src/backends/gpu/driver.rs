//! The vendor's library, loaded at run time.
//!
//! CUDA's driver API and HIP agree on most signatures, so those are bound once, in [`Api`]. The
//! rest is each vendor's [`Dialect`]. `cargo xtask headers` checks both against the vendors'
//! headers, so a constant has its vendor's name, or a doc comment that gives both vendors' names.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;

use super::card::Card;
use super::dma_buf::DmaBuf;
use super::loader::Loaded;
use crate::error::{Error, Result};
use crate::plan::MemoryKind;
use crate::system::{Gpu, PeerLink, RuntimeFailure, Vendor};

pub(super) type Code = c_int;
/// `CUDA_ERROR_NO_DEVICE`, `hipErrorNoDevice`
pub(super) const NO_DEVICE: Code = 100;
/// `CUDA_ERROR_ECC_UNCORRECTABLE`, `hipErrorECCNotCorrectable`
pub(super) const ECC_UNCORRECTABLE: Code = 214;
/// `CUDA_ERROR_NOT_READY`, `hipErrorNotReady`
pub(super) const NOT_READY: Code = 600;
/// `CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED`, `hipErrorPeerAccessAlreadyEnabled`
pub(super) const PEER_ACCESS_ALREADY_ENABLED: Code = 704;
/// `CUDA_ERROR_NOT_SUPPORTED`, `hipErrorNotSupported`
pub(super) const NOT_SUPPORTED: Code = 801;

/// A context, stream, event, module or function. Both libraries take them from any thread.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Handle(pub usize);

/// Declares a table of functions, each with its name in every library that the table is for.
macro_rules! functions {
    ($table:ident { $($field:ident: fn($($argument:ty),*) $(-> $output:ty)? = $($name:literal)|+;)+ }) => {
        #[derive(Clone, Copy)]
        pub(super) struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> functions!(@output $($output)?),)+
        }

        impl $table {
            /// Takes each function's `column`th name.
            pub(super) fn bind(library: &'static Library, column: usize) -> Result<Self, String> {
                Ok(Self { $($field: {
                    use crate::watchdog::{Call, guarded};
                    static CALLS: &[Call] = &[$(Call::of_driver($name)),+];
                    let name = CALLS[column].name;
                    // SAFETY: the signature is the vendor's, and the library is never unloaded.
                    let found = *unsafe { library.get(name) }.map_err(|_| format!("it is too old to have {name}"))?;
                    guarded!(&CALLS[column], found, fn($($argument),*) -> functions!(@output $($output)?))
                },)+ })
            }
        }
    };
    (@output) => { Code };
    (@output $output:ty) => { $output };
}
pub(super) use functions;

functions!(Api {
    init: fn(c_uint) = "cuInit" | "hipInit";
    version: fn(*mut c_int) = "cuDriverGetVersion" | "hipRuntimeGetVersion";
    device_count: fn(*mut c_int) = "cuDeviceGetCount" | "hipGetDeviceCount";
    device: fn(*mut c_int, c_int) = "cuDeviceGet" | "hipDeviceGet";
    device_name: fn(*mut c_char, c_int, c_int) = "cuDeviceGetName" | "hipDeviceGetName";
    device_address: fn(*mut c_char, c_int, c_int) = "cuDeviceGetPCIBusId" | "hipDeviceGetPCIBusId";
    device_memory: fn(*mut usize, c_int) = "cuDeviceTotalMem_v2" | "hipDeviceTotalMem";
    device_attribute: fn(*mut c_int, c_int, c_int) = "cuDeviceGetAttribute" | "hipDeviceGetAttribute";
    can_access_peer: fn(*mut c_int, c_int, c_int) = "cuDeviceCanAccessPeer" | "hipDeviceCanAccessPeer";
    memory_info: fn(*mut usize, *mut usize) = "cuMemGetInfo_v2" | "hipMemGetInfo";
    allocate: fn(*mut u64, usize) = "cuMemAlloc_v2" | "hipMalloc";
    allocate_managed: fn(*mut u64, usize, c_uint) = "cuMemAllocManaged" | "hipMallocManaged";
    free: fn(u64) = "cuMemFree_v2" | "hipFree";
    allocate_host: fn(*mut *mut u8, usize, c_uint) = "cuMemHostAlloc" | "hipHostMalloc";
    free_host: fn(*mut u8) = "cuMemFreeHost" | "hipHostFree";
    register_host: fn(*mut u8, usize, c_uint) = "cuMemHostRegister_v2" | "hipHostRegister";
    unregister_host: fn(*mut u8) = "cuMemHostUnregister" | "hipHostUnregister";
    host_device_address: fn(*mut u64, *mut u8, c_uint) = "cuMemHostGetDevicePointer_v2" | "hipHostGetDevicePointer";
    set_words: fn(u64, c_uint, usize, Handle) = "cuMemsetD32Async" | "hipMemsetD32Async";
    create_stream: fn(*mut Handle, c_uint) = "cuStreamCreate" | "hipStreamCreateWithFlags";
    destroy_stream: fn(Handle) = "cuStreamDestroy_v2" | "hipStreamDestroy";
    query_stream: fn(Handle) = "cuStreamQuery" | "hipStreamQuery";
    stream_wait_event: fn(Handle, Handle, c_uint) = "cuStreamWaitEvent" | "hipStreamWaitEvent";
    create_event: fn(*mut Handle, c_uint) = "cuEventCreate" | "hipEventCreateWithFlags";
    destroy_event: fn(Handle) = "cuEventDestroy_v2" | "hipEventDestroy";
    record_event: fn(Handle, Handle) = "cuEventRecord" | "hipEventRecord";
    elapsed_ms: fn(*mut f32, Handle, Handle) = "cuEventElapsedTime" | "hipEventElapsedTime";
    load_module: fn(*mut Handle, *const c_void) = "cuModuleLoadData" | "hipModuleLoadData";
    function: fn(*mut Handle, Handle, *const c_char) = "cuModuleGetFunction" | "hipModuleGetFunction";
    launch: fn(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut *mut c_void, *mut *mut c_void) = "cuLaunchKernel" | "hipModuleLaunchKernel";
});

/// A device as a dialect knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Device {
    pub id: c_int,
    pub context: Handle,
}

/// What the vendors do differently. Calls apply to the current device.
pub(super) trait Dialect: Send + Sync {
    fn error_name(&self, code: Code) -> Option<String>;
    fn version_text(&self, version: c_int) -> String;
    /// All of the snapshot that comes from vendor-specific attributes.
    fn describe(&self, driver: &Driver, device: c_int) -> Result<Gpu>;
    /// The link between two different devices, but for `access`.
    fn link(&self, from: c_int, to: c_int) -> PeerLink;
    fn open(&self, device: c_int, context: &mut Handle) -> Code;
    fn make_current(&self, device: Device) -> Code;
    fn enable_peer(&self, peer: Device) -> Code;
    fn disable_peer(&self, peer: Device) -> Code;
    /// The rate of the clock that kernels read.
    fn ticks_per_second(&self, driver: &Driver, device: c_int) -> f64;
    /// Lets a kernel have this much dynamic shared memory.
    fn allow_shared_memory(&self, function: Handle, bytes: u32) -> Code;
    /// The flags that allocate this kind of host memory, if the vendor has it.
    fn host_flags(&self, kind: MemoryKind) -> Option<c_uint>;
    /// The flag that places host memory by the thread's NUMA policy, which it must be able to read.
    fn numa_policy_flag(&self) -> c_uint {
        0
    }
    /// Allocates fine-grained or uncached device memory, if the vendor has it.
    fn allocate_special(&self, _: MemoryKind, _bytes: usize, _address: &mut u64) -> Option<Code> {
        None
    }
    /// The flags of an event that happens only once the writes before it have arrived.
    fn event_flags(&self) -> c_uint {
        0
    }
    /// Creates a stream whose kernels keep to some compute units, if the vendor can.
    fn create_masked_stream(&self, _mask: &[u32], _stream: &mut Handle) -> Option<Code> {
        None
    }
    /// Whether importing memory takes the address of a file descriptor, and not its number.
    fn imports_descriptor_by_pointer(&self) -> bool {
        false
    }

    /// Exports device memory, if this version of the library can.
    fn export_dma_buf(&self, card: &Card, address: u64, bytes: u64) -> Result<DmaBuf>;
    /// An allocation must be a multiple of this, for all of it to be exported.
    fn export_grain(&self) -> u64;
    /// Queues a copy. `by_engine` forbids the runtime to use a kernel, where it can be told.
    ///
    /// # Safety
    /// Both ranges stay valid until the stream has passed the copy.
    unsafe fn copy(
        &self,
        to: u64,
        from: u64,
        bytes: usize,
        stream: Handle,
        by_engine: bool,
    ) -> Code;
}

pub(super) struct Driver {
    pub vendor: Vendor,
    pub api: Api,
    pub dialect: Box<dyn Dialect>,
    pub device_count: u32,
    /// For the functions that not every version has.
    pub library: &'static Library,
}

impl Driver {
    /// The first library that loads and has a device, or why each did not.
    pub(super) fn get() -> Result<&'static Self, String> {
        let Loaded { driver, failures } = Loaded::get();
        driver.as_ref().ok_or_else(|| RuntimeFailure::join(failures))
    }

    /// Its column in a table of functions that has names for both vendors.
    pub(super) fn column(&self) -> usize {
        self.vendor as usize
    }

    pub(super) fn check(&self, doing: &str, code: Code) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let name = self.dialect.error_name(code).unwrap_or_else(|| "an unknown error".into());
        Err(Error::failed(format!("{doing} gave {name} ({code})")))
    }

    /// Makes a call that writes one value through a pointer.
    pub(super) fn query<T: Default>(
        &self,
        doing: &str,
        call: impl FnOnce(&mut T) -> Code,
    ) -> Result<T> {
        let mut value = T::default();
        self.check(doing, call(&mut value)).map(|()| value)
    }

    /// Zero for one that this version of the library does not know.
    pub(super) fn attribute(&self, device: c_int, attribute: c_int) -> u32 {
        let mut value = 0;
        // SAFETY: it writes one `int`.
        unsafe { (self.api.device_attribute)(&mut value, attribute, device) };
        value.max(0) as u32
    }

    pub(super) fn device_id(&self, ordinal: u32) -> Result<c_int> {
        // SAFETY: it writes one `int`.
        self.query("finding a device", |id| unsafe { (self.api.device)(id, ordinal as c_int) })
    }
}
