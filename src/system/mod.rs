//! One snapshot of a host's devices, links and settings.

mod capture;
mod counters;
mod host;
mod model;
mod nics;
pub(crate) mod numa;
pub(crate) mod pcie;
mod placement;
mod runtime;
mod storage;
pub(crate) mod survey;
mod sysroot;

pub(crate) use capture::Source;
pub(crate) use counters::Counters;
pub use model::*;
pub(crate) use runtime::{Inventory, RuntimeCause, RuntimeFailure};
pub(crate) use storage::{Storage, StorageKind};
pub(crate) use sysroot::Sysroot;

use crate::error::{Error, Result};

impl System {
    /// Looks at this host, whose GPU runtime has given these answers.
    pub(crate) fn with_inventory(inventory: Inventory) -> Self {
        Self::read(&Sysroot::live(), inventory)
    }

    fn read(root: &Sysroot, inventory: Inventory) -> Self {
        let Inventory { runtime, gpus, mut failures } = inventory;
        for failure in failures.iter_mut().filter(|failure| failure.is_fault()) {
            // An error from the only driver may be all that is left of a GPU that fell off the bus.
            let may_be_leftover = runtime.is_some() || failure.cause <= RuntimeCause::TooOld;
            failure.unneeded = may_be_leftover
                && failure.vendor.is_some_and(|vendor| pcie::has_gpu(root, vendor) == Some(false));
        }
        let has_reason = runtime.is_none() && !failures.is_empty();
        let mut system = Self {
            no_gpu_reason: has_reason.then(|| RuntimeFailure::join(&failures)),
            gpu_runtime: runtime,
            gpus,
            runtime_failures: failures,
            ..host::read(root)
        };
        (system.nics, system.management_ports) = nics::read(root);
        placement::locate(root, &mut system);
        system
    }

    /// The failure of a GPU runtime that this host needs.
    pub(crate) fn runtime_fault(&self) -> Option<&RuntimeFailure> {
        self.runtime_failures.iter().find(|failure| failure.is_fault())
    }

    /// Whether an earlier logical GPU has this one's memory.
    pub(crate) fn repeats_gpu(&self, index: u32) -> bool {
        let (earlier, rest) = self.gpus.split_at(index as usize);
        earlier.iter().any(|gpu| gpu.ordinal == rest[0].ordinal)
    }

    /// The first of the GPUs that share a card with this one: its partitions, or logical GPUs.
    pub(crate) fn first_on_card(&self, index: u32) -> u32 {
        let Some(gpu) = self.gpus.get(index as usize) else { return index };
        let first = self.gpus.iter().position(|other| other.shares_card_with(gpu));
        first.map_or(index, |first| first as u32)
    }

    /// The PCI address under which the survey knows a GPU's card.
    pub(crate) fn card_of(&self, gpu: u32) -> &str {
        let own = &self.gpus[gpu as usize].pci_address;
        let surveyed = self.survey.as_ref().and_then(|survey| survey.device(own));
        surveyed.map_or(own, |device| &device.address)
    }

    /// The kernel's distance between two NUMA nodes, by their indexes.
    pub(crate) fn node_distance(&self, from: u32, to: u32) -> Option<u32> {
        let id = |index: u32| Some(self.numa_nodes.get(index as usize)?.id);
        let row = self.survey.as_ref()?.settings.node_distances.get(&id(from)?)?;
        numa::distance_to(row, &self.numa_nodes, id(to)?)
    }

    /// The snapshot of this host without its GPUs, for work that needs none.
    pub(crate) fn discover_host() -> Self {
        Self::with_inventory(Inventory::default())
    }

    /// Keeps these GPUs, numbered in this order. One that is named twice makes logical GPUs.
    pub(crate) fn select_gpus(&mut self, chosen: &[u32]) -> Result<()> {
        let select = |&index: &u32| {
            let mut gpu = self.gpus.get(index as usize).cloned().ok_or_else(|| {
                let instead = match &self.no_gpu_reason {
                    Some(reason) => format!("there is none: {reason}"),
                    None => format!("the last is {}", self.gpus.len().saturating_sub(1)),
                };
                Error::unavailable(format!("--gpus names GPU {index}, but {instead}"))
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
