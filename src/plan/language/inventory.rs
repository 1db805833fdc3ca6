//! How many of each device every rank has: what wildcards range over.

use crate::plan::{Location, MemoryKind};
use crate::system::{Gpu, System, Vendor};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inventory {
    pub ranks: Vec<RankInventory>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RankInventory {
    /// The NUMA nodes that have CPUs. The others are reached only by their number.
    pub nodes: Vec<NodeInventory>,
    pub gpus: Vec<GpuInventory>,
    pub no_gpu_reason: Option<String>,
    pub nics: u32,
    pub storage_entries: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeInventory {
    pub nearest_nics: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GpuInventory {
    /// The XCCs that a sub-index can name.
    pub xccs: u32,
    /// The copy engines that a sub-index can name.
    pub copy_engines: u32,
    /// In the order of their slots.
    pub nearest_nics: Vec<u32>,
}

impl Inventory {
    /// From each rank's snapshot, in the order of the ranks.
    pub(crate) fn of(systems: &[System]) -> Self {
        Self { ranks: systems.iter().map(RankInventory::of).collect() }
    }

    /// The rank, or why there is none such.
    pub(crate) fn rank(&self, rank: u32) -> Result<&RankInventory, String> {
        self.ranks.get(rank as usize).ok_or_else(|| no_such("rank", rank, self.ranks.len()))
    }

    /// Empty also for a location that does not exist.
    pub(crate) fn nearest_nics(&self, location: Location) -> &[u32] {
        let index = location.index as usize;
        let nics = self.ranks.get(location.rank as usize).and_then(|rank| match location.kind {
            MemoryKind::Storage => None,
            kind if kind.is_indexed_by_gpu() => rank.gpus.get(index).map(|gpu| &gpu.nearest_nics),
            _ => rank.nodes.get(index).map(|node| &node.nearest_nics),
        });
        nics.map_or(&[], Vec::as_slice)
    }
}

impl RankInventory {
    fn of(system: &System) -> Self {
        let nodes = system.numa_nodes.iter().take_while(|node| !node.cpus.is_empty());
        Self {
            nodes: nodes
                .map(|node| NodeInventory { nearest_nics: node.nearest_nics.clone() })
                .collect(),
            nics: system.nics.len() as u32,
            gpus: system.gpus.iter().map(GpuInventory::of).collect(),
            no_gpu_reason: system.no_gpu_reason.clone(),
            storage_entries: system.storage.len() as u32,
        }
    }

    /// The GPU, or why there is none such.
    pub(crate) fn gpu(&self, index: u32) -> Result<&GpuInventory, String> {
        self.gpus.get(index as usize).ok_or_else(|| match self.gpus.len() {
            0 => self.no_gpu(),
            count => no_such("GPU", index, count),
        })
    }

    pub(super) fn no_gpu(&self) -> String {
        match &self.no_gpu_reason {
            Some(reason) => format!("there is no GPU: {reason}"),
            None => "there is no GPU".into(),
        }
    }
}

impl GpuInventory {
    fn of(gpu: &Gpu) -> Self {
        // CUDA counts its copy engines, but gives no way to pick one.
        let copy_engines = gpu.copy_engines.filter(|_| gpu.vendor == Vendor::Amd).unwrap_or(0);
        Self { xccs: gpu.xccs.unwrap_or(0), copy_engines, nearest_nics: gpu.nearest_nics.clone() }
    }
}

/// Says that number `index` of a thing is missing, and which of them exist.
pub(crate) fn no_such(thing: &str, index: u32, count: usize) -> String {
    match count {
        0 => format!("there is no {thing} {index}, nor any other"),
        1 => format!("there is no {thing} {index}, only {thing} 0"),
        _ => format!("there is no {thing} {index}, only 0 to {}", count - 1),
    }
}
