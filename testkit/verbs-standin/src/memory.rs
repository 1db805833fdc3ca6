//! Registered memory. A GPU's can be registered if the CPUs can address it, as they can that of the
//! GPU stand-in's AMD cards. That of its NVIDIA cards is refused.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, RwLock};

use serde::{Deserialize, Serialize};

use crate::abi::{Sge, access};
use crate::config::Device;
use crate::{Result, fabric, require};

/// Sets a remote key apart from the local one, so that mixing them up fails.
pub const REMOTE: u32 = 1 << 30;

/// By local key. Each is `None` once it is deregistered.
static REGIONS: Mutex<BTreeMap<u32, Arc<RwLock<Option<Region>>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Region {
    domain: u32,
    address: u64,
    bytes: u64,
    access: u32,
    pub is_on_gpu: bool,
}

impl Region {
    pub fn grants(&self, domain: u32, bytes: Sge, access: u32) -> bool {
        let end = bytes.addr.saturating_add(bytes.length.into());
        let holds = self.address <= bytes.addr && end <= self.address + self.bytes;
        holds && self.domain == domain && self.access & access == access
    }
}

/// The kernel's flags for the mapping at an address.
fn mapping_flags(address: u64) -> Option<String> {
    let holds = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|edge| u64::from_str_radix(edge, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let mappings = std::fs::read_to_string("/proc/self/smaps").ok()?;
    let mut lines = mappings.lines().skip_while(|line| holds(line) != Some(true));
    lines.find_map(|line| line.strip_prefix("VmFlags:").map(String::from))
}

/// Gives the local key.
pub fn register(
    device: &Device,
    domain: u32,
    address: u64,
    bytes: u64,
    access: u32,
) -> Result<u32> {
    let is_writable = access & access::REMOTE_WRITE == 0 || access & access::LOCAL_WRITE != 0;
    require(is_writable, "remote writes need local writes too")?;
    require(bytes > 0, "a registration has no bytes")?;
    let flags = mapping_flags(address).unwrap_or_default();
    // The GPU stand-in reserves no swap for its memory.
    let is_on_gpu = flags.contains(" nr ");
    if !flags.contains(" rd ") || is_on_gpu && device.refuses_gpu_memory {
        return Err(libc::EFAULT);
    }
    let (key, region) =
        (fabric::fresh_number(), Region { domain, address, bytes, access, is_on_gpu });
    REGIONS.lock().unwrap().insert(key, Arc::new(RwLock::new(Some(region))));
    fabric::publish(key, &region);
    Ok(key)
}

pub fn deregister(key: u32) {
    fabric::withdraw(key);
    let region = REGIONS.lock().unwrap().remove(&key);
    region.map(|region| region.write().unwrap().take());
}

/// Lends the bytes, if they are registered in this process with that access. No bytes need no key.
pub fn with<T>(
    domain: u32,
    bytes: Sge,
    access: u32,
    work: impl FnOnce(&mut [u8]) -> T,
) -> Option<T> {
    if bytes.length == 0 {
        return Some(work(&mut []));
    }
    let region = REGIONS.lock().unwrap().get(&bytes.lkey)?.clone();
    let held = region.read().unwrap();
    held.filter(|region| region.grants(domain, bytes, access))?;
    // SAFETY: the program leaves registered bytes to the NIC, and the lock keeps them registered.
    Some(work(unsafe { std::slice::from_raw_parts_mut(bytes.addr as _, bytes.length as usize) }))
}

pub fn local(key: u32) -> Option<Region> {
    let region = REGIONS.lock().unwrap().get(&key)?.clone();
    *region.read().unwrap()
}
