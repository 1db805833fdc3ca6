//! What the runtime says of its GPUs. It creates no context.

use std::ffi::{CStr, c_char, c_int};

use super::driver::{Code, Driver};
use super::loader::Loaded;
use super::{batch, hsa};
use crate::error::Result;
use crate::system::{
    Gpu, GpuRuntime, HardwareQueues, Inventory, PeerLink, RuntimeCause, RuntimeFailure,
};
use crate::system::{System, Vendor};

/// The runtime and its GPUs, or why there are none.
pub(crate) fn inventory() -> Inventory {
    let Loaded { driver, failures } = Loaded::get();
    let mut inventory = Inventory { failures: failures.clone(), ..Inventory::default() };
    let Some(driver) = driver else { return inventory };
    match list(driver) {
        Ok((runtime, gpus)) => (inventory.runtime, inventory.gpus) = (Some(runtime), gpus),
        Err(error) => {
            let failure =
                RuntimeFailure::new(driver.vendor, RuntimeCause::Error, error.to_string());
            inventory.failures.push(failure);
        }
    }
    inventory
}

fn list(driver: &Driver) -> Result<(GpuRuntime, Vec<Gpu>)> {
    // SAFETY: it writes one `int`.
    let version = driver.query("asking the version", |v| unsafe { (driver.api.version)(v) })?;
    let version = driver.dialect.version_text(version);
    let ids = (0..driver.device_count).map(|n| driver.device_id(n)).collect::<Result<Vec<_>>>()?;
    let gpus = (0..).zip(&ids).map(|(ordinal, &id)| describe(driver, ordinal, id, &ids));
    let (variable, default) = super::QUEUE_LIMITS[driver.vendor as usize];
    let count = std::env::var(variable).ok().and_then(|count| count.trim().parse().ok());
    let queues = HardwareQueues { variable: variable.into(), count: count.unwrap_or(default) };
    let runtime = GpuRuntime { vendor: driver.vendor, version, queues };
    Ok((runtime, gpus.collect::<Result<_>>()?))
}

impl System {
    /// Looks at this host, loading its GPU runtime if it has one. It runs no load.
    pub fn discover() -> Self {
        Self::with_inventory(inventory())
    }
}

fn describe(driver: &Driver, ordinal: u32, id: c_int, all: &[c_int]) -> Result<Gpu> {
    crate::watchdog::set_device(format_args!("GPU {ordinal}"));
    let text = |get: unsafe extern "C" fn(*mut c_char, c_int, c_int) -> Code| {
        let mut bytes = [0u8; 256];
        // SAFETY: it writes at most the length given.
        driver.check("describing a device", unsafe { get(bytes.as_mut_ptr().cast(), 255, id) })?;
        Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
    };
    let link = |&peer: &c_int| {
        if peer == id {
            return PeerLink { access: true, kind: Some("self".into()), hops: Some(0) };
        }
        // SAFETY: it writes one `int`.
        let access = driver.query("", |can| unsafe { (driver.api.can_access_peer)(can, id, peer) });
        PeerLink { access: access == Ok(1), ..driver.dialect.link(id, peer) }
    };
    // SAFETY: it writes one `size_t`.
    let memory =
        driver.query("asking for memory", |n| unsafe { (driver.api.device_memory)(n, id) });
    let mut gpu = Gpu {
        ordinal,
        batched_copy: batch::is_available(driver),
        vendor: driver.vendor,
        name: text(driver.api.device_name)?,
        pci_address: text(driver.api.device_address)?.to_ascii_lowercase(),
        memory_bytes: memory? as u64,
        peers: all.iter().map(link).collect(),
        ..driver.dialect.describe(driver, id)?
    };
    if gpu.vendor == Vendor::Amd {
        hsa::count_engines(driver, &mut gpu);
        gpu.lacks_uncached_host_memory =
            driver.dialect.host_flags(crate::plan::MemoryKind::UncachedHost).is_none();
    }
    Ok(gpu)
}
