//! AMD's dialect: the HIP runtime of ROCm 6 and 7.

// Constants and structs are spelt as in the headers that they are checked against.
#![allow(non_upper_case_globals, non_snake_case, non_camel_case_types)]

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::os::fd::{FromRawFd, OwnedFd};
use std::path::PathBuf;

use libloading::Library;

use super::card::Card;
use super::dma_buf::DmaBuf;
use super::driver::{Code, Device, Dialect, Driver, Handle, functions};
use super::loader::Loader;
use super::programs;
use crate::error::{Error, Result};
use crate::plan::MemoryKind;
use crate::system::{Gpu, PeerLink, RuntimeCause, Vendor};

const hipDeviceAttributeEccEnabled: c_int = 0;
const hipDeviceAttributeClockRate: c_int = 5;
const hipDeviceAttributeIntegrated: c_int = 16;
const hipDeviceAttributeL2CacheSize: c_int = 19;
const hipDeviceAttributeManagedMemory: c_int = 24;
const hipDeviceAttributeMaxThreadsPerMultiProcessor: c_int = 57;
const hipDeviceAttributeMemoryBusWidth: c_int = 59;
const hipDeviceAttributeMemoryClockRate: c_int = 60;
const hipDeviceAttributeMultiprocessorCount: c_int = 63;
const hipDeviceAttributeMaxSharedMemoryPerBlock: c_int = 74;
const hipDeviceAttributeWarpSize: c_int = 87;
const hipDeviceAttributeIsLargeBar: c_int = 10011;
const hipDeviceAttributeWallClockRate: c_int = 10017;
const hipDeviceMallocFinegrained: c_uint = 1;
const hipDeviceMallocUncached: c_uint = 3;
const hipErrorInsufficientDriver: Code = 35;
const hipEventReleaseToSystem: c_uint = 0x8000_0000;
const hipHostMallocUncached: c_uint = 0x1000_0000;
const hipHostMallocNumaUser: c_uint = 0x2000_0000;
const hipHostMallocCoherent: c_uint = 0x4000_0000;
const hipHostMallocNonCoherent: c_uint = 0x8000_0000;
pub(super) const hipMemAllocationTypeUncached: c_int = 0x4000_0000;
const hipMemcpyDefault: c_int = 4;
const hipMemcpyDeviceToDeviceNoCU: c_int = 1024;
const HSA_AMD_LINK_INFO_TYPE_PCIE: c_uint = 2;
const HSA_AMD_LINK_INFO_TYPE_XGMI: c_uint = 4;

/// A major and a minor version.
type Release = (c_int, c_int);
const FIRST_WITH_ENGINE_COPIES: Release = (6, 1);
const FIRST_WITH_UNCACHED_HOST_MEMORY: Release = (7, 0);
const FIRST_WITH_DESCRIPTORS_BY_VALUE: Release = (7, 1);
/// The wall clock, for a runtime that does not tell.
const USUAL_TICKS_PER_SECOND: f64 = 100e6;
const TICKS_PER_SECOND_BEFORE_MI300: f64 = 25e6;

/// Only the architecture has no attribute of its own.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub(super) struct hipDeviceProp_tR0600 {
    _before: [u64; 145],
    gcnArchName: [u8; 256],
    _after: [u64; 7],
}

functions!(Hip {
    version: fn(*mut c_int) = "hipRuntimeGetVersion";
    error_name: fn(Code) -> *const c_char = "hipGetErrorName";
    properties: fn(*mut hipDeviceProp_tR0600, c_int) = "hipGetDevicePropertiesR0600";
    link: fn(c_int, c_int, *mut u32, *mut u32) = "hipExtGetLinkTypeAndHopCount";
    set_device: fn(c_int) = "hipSetDevice";
    enable_peer: fn(c_int, c_uint) = "hipDeviceEnablePeerAccess";
    disable_peer: fn(c_int) = "hipDeviceDisablePeerAccess";
    allocate_with_flags: fn(*mut u64, usize, c_uint) = "hipExtMallocWithFlags";
    create_masked_stream: fn(*mut Handle, u32, *const u32) = "hipExtStreamCreateWithCUMask";
    copy: fn(u64, u64, usize, c_int, Handle) = "hipMemcpyAsync";
});

// Of the HSA runtime, which HIP's library brings with it.
functions!(Export {
    file: fn(u64, usize, *mut c_int, *mut u64) = "hsa_amd_portable_export_dmabuf";
});

fn release_of(version: c_int) -> Release {
    (version / 10_000_000, version / 100_000 % 100)
}

/// Newer releases of ROCm lie in a folder such as `core-7.10` below the root. The newest is first.
pub(super) fn library_folders() -> Vec<PathBuf> {
    let chosen = std::env::var_os("ROCM_PATH").filter(|path| !path.is_empty());
    let with_releases = |root: PathBuf| {
        let release = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let numbers = name.strip_prefix("core-")?.split('.').map(|n| n.parse::<u32>().ok());
            Some((numbers.collect::<Option<Vec<_>>>()?, entry.path()))
        };
        let entries = std::fs::read_dir(&root).into_iter().flatten().flatten();
        let mut releases: Vec<_> = entries.filter_map(release).collect();
        releases.sort();
        [root].into_iter().chain(releases.into_iter().rev().map(|(_, folder)| folder))
    };
    let roots = chosen.map(PathBuf::from).into_iter().chain(["/opt/rocm".into()]);
    roots.flat_map(with_releases).map(|root| root.join("lib")).collect()
}

impl Hip {
    pub(super) const LOADER: Loader = Loader {
        vendor: Vendor::Amd,
        names: &["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"],
        folders: library_folders,
        column: 1,
        dialect: |library| Ok(Box::new(Self::bind(library, 0)?)),
        causes: &[(hipErrorInsufficientDriver, RuntimeCause::VersionMismatch)],
    };

    fn release(&self) -> Release {
        let mut version = 0;
        // SAFETY: it writes one `int`.
        unsafe { (self.version)(&mut version) };
        release_of(version)
    }

    /// Such as `gfx942`, without the features that follow it, as in `gfx942:sramecc+:xnack-`.
    fn architecture(&self, driver: &Driver, device: c_int) -> Result<String> {
        let mut properties: hipDeviceProp_tR0600 = bytemuck::Zeroable::zeroed();
        // SAFETY: it writes one struct, whose layout the function's name fixes.
        let code = unsafe { (self.properties)(&mut properties, device) };
        driver.check("describing a device", code)?;
        let name = properties.gcnArchName.split(|byte| b"\0:".contains(byte)).next();
        Ok(String::from_utf8_lossy(name.unwrap_or_default()).into())
    }

    /// The link's type and hops.
    fn route(&self, from: c_int, to: c_int) -> Option<(u32, u32)> {
        let (mut kind, mut hops) = (0, 0);
        // SAFETY: it writes two `uint32_t`.
        (unsafe { (self.link)(from, to, &mut kind, &mut hops) } == 0).then_some((kind, hops))
    }
}

impl Dialect for Hip {
    fn error_name(&self, code: Code) -> Option<String> {
        // SAFETY: it returns a static string or null.
        unsafe {
            let name = (self.error_name)(code);
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
        }
    }

    fn version_text(&self, version: c_int) -> String {
        let (major, minor) = release_of(version);
        format!("HIP {major}.{minor}")
    }

    fn describe(&self, driver: &Driver, device: c_int) -> Result<Gpu> {
        let get = |attribute| driver.attribute(device, attribute);
        let architecture = self.architecture(driver, device)?;
        Ok(Gpu {
            compute_units: get(hipDeviceAttributeMultiprocessorCount),
            wave_size: get(hipDeviceAttributeWarpSize),
            threads_per_unit: get(hipDeviceAttributeMaxThreadsPerMultiProcessor),
            clock_khz: get(hipDeviceAttributeClockRate),
            memory_clock_khz: get(hipDeviceAttributeMemoryClockRate),
            memory_bus_bits: get(hipDeviceAttributeMemoryBusWidth),
            l2_bytes: get(hipDeviceAttributeL2CacheSize).into(),
            shared_bytes_per_block: get(hipDeviceAttributeMaxSharedMemoryPerBlock),
            ecc: get(hipDeviceAttributeEccEnabled) != 0,
            integrated: get(hipDeviceAttributeIntegrated) != 0,
            managed_memory: get(hipDeviceAttributeManagedMemory) != 0,
            host_addressable: get(hipDeviceAttributeIsLargeBar) != 0,
            runs_kernels: programs::code_object(&architecture).is_some(),
            architecture,
            ..Gpu::default()
        })
    }

    fn link(&self, from: c_int, to: c_int) -> PeerLink {
        let route = self.route(from, to);
        let kind = route.and_then(|(kind, _)| match kind {
            HSA_AMD_LINK_INFO_TYPE_PCIE => Some("pcie".into()),
            HSA_AMD_LINK_INFO_TYPE_XGMI => Some("xgmi".into()),
            _ => None,
        });
        PeerLink { kind, hops: route.map(|(_, hops)| hops), ..PeerLink::default() }
    }

    fn open(&self, device: c_int, _: &mut Handle) -> Code {
        // SAFETY: it takes any number.
        unsafe { (self.set_device)(device) }
    }

    fn make_current(&self, device: Device) -> Code {
        // SAFETY: it takes any number.
        unsafe { (self.set_device)(device.id) }
    }

    fn enable_peer(&self, peer: Device) -> Code {
        // SAFETY: it takes any number.
        unsafe { (self.enable_peer)(peer.id, 0) }
    }

    fn disable_peer(&self, peer: Device) -> Code {
        // SAFETY: it takes any number.
        unsafe { (self.disable_peer)(peer.id) }
    }

    fn ticks_per_second(&self, driver: &Driver, device: c_int) -> f64 {
        let is_before_mi300 =
            || self.architecture(driver, device).is_ok_and(|name| name.starts_with("gfx90"));
        match driver.attribute(device, hipDeviceAttributeWallClockRate) {
            0 if is_before_mi300() => TICKS_PER_SECOND_BEFORE_MI300,
            0 => USUAL_TICKS_PER_SECOND,
            khz => f64::from(khz) * 1e3,
        }
    }

    fn allow_shared_memory(&self, _: Handle, _: u32) -> Code {
        // A kernel may have all of it without asking.
        0
    }

    fn host_flags(&self, kind: MemoryKind) -> Option<c_uint> {
        match kind {
            MemoryKind::Coherent => Some(hipHostMallocCoherent),
            MemoryKind::NonCoherent => Some(hipHostMallocNonCoherent),
            MemoryKind::UncachedHost if self.release() >= FIRST_WITH_UNCACHED_HOST_MEMORY => {
                Some(hipHostMallocUncached)
            }
            _ => None,
        }
    }

    /// Without it the runtime picks the node nearest the GPU. With it, the runtime gives no memory
    /// where `get_mempolicy` is refused, as in a default Docker container.
    fn numa_policy_flag(&self) -> c_uint {
        hipHostMallocNumaUser
    }

    fn allocate_special(&self, kind: MemoryKind, bytes: usize, address: &mut u64) -> Option<Code> {
        let flags = match kind {
            MemoryKind::FineGrained => hipDeviceMallocFinegrained,
            MemoryKind::UncachedDevice => hipDeviceMallocUncached,
            _ => return None,
        };
        // SAFETY: it writes one address.
        Some(unsafe { (self.allocate_with_flags)(address, bytes, flags) })
    }

    fn event_flags(&self) -> c_uint {
        // Writes to a peer or to non-coherent host memory may otherwise still be in the L2 cache.
        hipEventReleaseToSystem
    }

    fn create_masked_stream(&self, mask: &[u32], stream: &mut Handle) -> Option<Code> {
        // SAFETY: it reads the words that it is told of, and writes one handle.
        Some(unsafe { (self.create_masked_stream)(stream, mask.len() as u32, mask.as_ptr()) })
    }

    fn imports_descriptor_by_pointer(&self) -> bool {
        self.release() < FIRST_WITH_DESCRIPTORS_BY_VALUE
    }

    fn export_dma_buf(&self, card: &Card, address: u64, bytes: u64) -> Result<DmaBuf> {
        let export = Export::bind(card.driver.library, 0)
            .map_err(|why| Error::failed(why).within("ROCm"))?;
        let (mut file, mut offset) = (0, 0);
        // SAFETY: it writes one `int` and one `uint64_t`.
        match unsafe { (export.file)(address, bytes as usize, &mut file, &mut offset) } {
            // SAFETY: a new descriptor, which is ours to close.
            0 => Ok(DmaBuf { file: unsafe { OwnedFd::from_raw_fd(file) }, offset }),
            code => Err(Error::failed(format!("exporting it gave HSA status {code:#x}"))),
        }
    }

    fn export_grain(&self) -> u64 {
        1
    }

    unsafe fn copy(
        &self,
        to: u64,
        from: u64,
        bytes: usize,
        stream: Handle,
        by_engine: bool,
    ) -> Code {
        // Left to itself, the runtime makes local and small copies with a kernel.
        let insist = by_engine && self.release() >= FIRST_WITH_ENGINE_COPIES;
        let kind = if insist { hipMemcpyDeviceToDeviceNoCU } else { hipMemcpyDefault };
        // SAFETY: the caller vouches for the ranges.
        unsafe { (self.copy)(to, from, bytes, kind, stream) }
    }
}
