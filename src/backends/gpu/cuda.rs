//! NVIDIA's dialect: the CUDA driver API.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::{FromRawFd, OwnedFd};

use libloading::Library;

use super::card::Card;
use super::dma_buf::DmaBuf;
use super::driver::{Code, Device, Dialect, Driver, Handle, functions};
use super::loader::Loader;
use crate::error::{Error, Result};
use crate::plan::MemoryKind;
use crate::system::{Gpu, PeerLink, RuntimeCause, Vendor};

const CU_DEVICE_ATTRIBUTE_WARP_SIZE: c_int = 10;
const CU_DEVICE_ATTRIBUTE_CLOCK_RATE: c_int = 13;
const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
const CU_DEVICE_ATTRIBUTE_INTEGRATED: c_int = 18;
const CU_DEVICE_ATTRIBUTE_ECC_ENABLED: c_int = 32;
const CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: c_int = 36;
const CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: c_int = 37;
const CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: c_int = 38;
const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: c_int = 39;
const CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT: c_int = 40;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
const CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: c_int = 83;
const CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED: c_int = 86;
const CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: c_int = 97;
const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
const CU_MEMHOSTALLOC_WRITECOMBINED: c_uint = 4;
const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
/// The releases of HIP that have fabric handles give them the same number.
pub(super) const CU_MEM_HANDLE_TYPE_FABRIC: c_int = 8;
const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
/// The SDK's stub answers every call with this, the one for names included.
const CUDA_ERROR_STUB_LIBRARY: Code = 34;
const CUDA_ERROR_SYSTEM_NOT_READY: Code = 802;
const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: Code = 803;
const CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: Code = 804;

functions!(Cuda {
    error_name: fn(Code, *mut *const c_char) = "cuGetErrorName";
    retain_context: fn(*mut Handle, c_int) = "cuDevicePrimaryCtxRetain";
    set_context: fn(Handle) = "cuCtxSetCurrent";
    enable_peer: fn(Handle, c_uint) = "cuCtxEnablePeerAccess";
    disable_peer: fn(Handle) = "cuCtxDisablePeerAccess";
    set_function_attribute: fn(Handle, c_int, c_int) = "cuFuncSetAttribute";
    copy: fn(u64, u64, usize, Handle) = "cuMemcpyAsync";
});

functions!(Export {
    handle: fn(*mut c_void, u64, usize, c_int, u64) = "cuMemGetHandleForAddressRange";
});

impl Cuda {
    pub(super) const LOADER: Loader = Loader {
        vendor: Vendor::Nvidia,
        names: &["libcuda.so.1"],
        folders: Vec::new,
        column: 0,
        dialect: |library| Ok(Box::new(Self::bind(library, 0)?)),
        causes: &[
            (CUDA_ERROR_STUB_LIBRARY, RuntimeCause::Stub),
            (CUDA_ERROR_SYSTEM_NOT_READY, RuntimeCause::FabricNotReady),
            (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, RuntimeCause::VersionMismatch),
            (CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, RuntimeCause::VersionMismatch),
        ],
    };
}

impl Dialect for Cuda {
    fn error_name(&self, code: Code) -> Option<String> {
        if code == CUDA_ERROR_STUB_LIBRARY {
            return Some("CUDA_ERROR_STUB_LIBRARY: it is the SDK's stub, not the driver".into());
        }
        let mut name = std::ptr::null();
        // SAFETY: it writes one pointer, to a static string or null.
        unsafe {
            (self.error_name)(code, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
        }
    }

    fn version_text(&self, version: c_int) -> String {
        format!("CUDA {}.{}", version / 1000, version % 1000 / 10)
    }

    fn describe(&self, driver: &Driver, device: c_int) -> Result<Gpu> {
        let get = |attribute| driver.attribute(device, attribute);
        let major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        Ok(Gpu {
            architecture: format!(
                "sm_{major}{}",
                get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
            ),
            compute_units: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            wave_size: get(CU_DEVICE_ATTRIBUTE_WARP_SIZE),
            threads_per_unit: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
            clock_khz: get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
            copy_engines: Some(get(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)),
            memory_clock_khz: get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
            memory_bus_bits: get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
            l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE).into(),
            shared_bytes_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
            ecc: get(CU_DEVICE_ATTRIBUTE_ECC_ENABLED) != 0,
            integrated: get(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
            managed_memory: get(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0,
            coherent_host_link: get(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED) != 0,
            runs_kernels: major >= 5,
            bulk_copy: major >= 9,
            ..Gpu::default()
        })
    }

    fn link(&self, _: c_int, _: c_int) -> PeerLink {
        // The driver API does not say; NVML does.
        PeerLink::default()
    }

    fn open(&self, device: c_int, context: &mut Handle) -> Code {
        // SAFETY: it writes one handle. The context is kept until the process ends.
        unsafe { (self.retain_context)(context, device) }
    }

    fn make_current(&self, device: Device) -> Code {
        // SAFETY: a context from `open`.
        unsafe { (self.set_context)(device.context) }
    }

    fn enable_peer(&self, peer: Device) -> Code {
        // SAFETY: a context from `open`.
        unsafe { (self.enable_peer)(peer.context, 0) }
    }

    fn disable_peer(&self, peer: Device) -> Code {
        // SAFETY: a context from `open`.
        unsafe { (self.disable_peer)(peer.context) }
    }

    fn ticks_per_second(&self, _: &Driver, _: c_int) -> f64 {
        1e9
    }

    fn allow_shared_memory(&self, function: Handle, bytes: u32) -> Code {
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: functions are never unloaded.
        unsafe { (self.set_function_attribute)(function, attribute, bytes as c_int) }
    }

    fn host_flags(&self, kind: MemoryKind) -> Option<c_uint> {
        (kind == MemoryKind::WriteCombined).then_some(CU_MEMHOSTALLOC_WRITECOMBINED)
    }

    fn export_dma_buf(&self, card: &Card, address: u64, bytes: u64) -> Result<DmaBuf> {
        let export = Export::bind(card.driver.library, 0)
            .map_err(|why| Error::failed(why).within("the CUDA driver"))?;
        if card.attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0 {
            return Err(Error::failed("the CUDA driver does not offer it for this GPU"));
        }
        let page = self.export_grain();
        let offset = address % page;
        let (start, length) = (address - offset, (offset + bytes).next_multiple_of(page) as usize);
        let kind = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        // SAFETY: for this kind of handle it writes one `int`.
        let file = card.query("exporting it", |_, file: &mut c_int| unsafe {
            (export.handle)(std::ptr::from_mut(file).cast(), start, length, kind, 0)
        })?;
        // SAFETY: a new descriptor, which is ours to close.
        Ok(DmaBuf { file: unsafe { OwnedFd::from_raw_fd(file) }, offset })
    }

    /// Whole pages of the host are exported, and they must lie within the allocation.
    fn export_grain(&self) -> u64 {
        crate::backends::cpu::page_bytes() as u64
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize, stream: Handle, _: bool) -> Code {
        // SAFETY: the caller vouches for the ranges.
        unsafe { (self.copy)(to, from, bytes, stream) }
    }
}
