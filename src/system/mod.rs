//! One snapshot of a host's devices, links and settings.

mod capture;
mod host;
mod model;
mod nics;
pub(crate) mod pcie;
mod placement;
pub(crate) mod survey;
mod sysroot;

pub(crate) use capture::Source;
pub use model::*;
pub(crate) use sysroot::Sysroot;

use crate::backends::gpu;
use crate::error::{Error, Result};

/// The GPU runtime and its GPUs, or why there are none.
type Inventory = Result<(GpuRuntime, Vec<Gpu>), String>;

impl System {
    /// Looks at this host, loading its GPU runtime if it has one. It runs no load.
    pub fn discover() -> Self {
        Self::read(&Sysroot::live(), Some(gpu::inventory()))
    }

    fn read(root: &Sysroot, inventory: Option<Inventory>) -> Self {
        let mut system = host::read(root);
        match inventory {
            Some(Ok((runtime, gpus))) => (system.gpu_runtime, system.gpus) = (Some(runtime), gpus),
            Some(Err(reason)) => system.no_gpu_reason = Some(reason),
            None => (),
        }
        system.nics = nics::read(root);
        placement::locate(root, &mut system);
        system
    }

    /// The snapshot of this host without its GPUs, for work that needs none.
    pub(crate) fn discover_host() -> Self {
        Self::read(&Sysroot::live(), None)
    }

    /// Keeps these GPUs, numbered in this order. One that is named twice makes logical GPUs.
    pub(crate) fn select_gpus(&mut self, chosen: &[u32]) -> Result<()> {
        let select = |&index: &u32| {
            let mut gpu = self.gpus.get(index as usize).cloned().ok_or_else(|| {
                let instead = match &self.no_gpu_reason {
                    Some(reason) => format!("there is none: {reason}"),
                    None => format!("the last is {}", self.gpus.len().saturating_sub(1)),
                };
                Error::input(format!("--gpus names GPU {index}, but {instead}"))
            })?;
            gpu.logical = chosen.iter().filter(|&&other| other == index).count() > 1;
            let link = |&peer: &u32| gpu.peers.get(peer as usize).cloned().unwrap_or_default();
            gpu.peers = chosen.iter().map(link).collect();
            Ok(gpu)
        };
        self.gpus = chosen.iter().map(select).collect::<Result<_>>()?;
        Ok(())
    }

    /// How much of each cache level `threads` threads have between them, nearest level first.
    pub(crate) fn cache_capacities(&self, node: &NumaNode, threads: u32) -> Vec<(u32, u64)> {
        let cores = threads.min(node.cores).max(1);
        let cpus_per_core = self.cpu_caches.first().map_or(1, |l1| l1.shared_by_cpus.max(1));
        let capacity = |cache: &CpuCache| {
            let cores_per_instance = (cache.shared_by_cpus / cpus_per_core).max(1);
            (cache.level, cache.bytes * u64::from(cores.div_ceil(cores_per_instance)))
        };
        self.cpu_caches.iter().map(capacity).collect()
    }
}
