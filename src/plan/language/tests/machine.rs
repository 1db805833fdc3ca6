//! Made-up machines to expand and check against.

use std::fmt::Debug;

use crate::error::{Error, Result};
use crate::plan::language::{Inventory, Script};
use crate::plan::{Test, Tuning, validate};
use crate::system::{Gpu, GpuRuntime, NumaNode, PeerLink, System, Vendor};

pub(crate) const DEFAULT_SIZE: u64 = 8192;

pub(crate) struct Machine {
    pub systems: Vec<System>,
    pub inventory: Inventory,
}

impl Machine {
    /// Ranks of one pod, each with 2 NUMA nodes, 4 GPUs of 8 XCCs, 2 NICs and a storage file.
    /// Each node has two GPUs and a NIC.
    pub(crate) fn amd(ranks: usize) -> Self {
        let mut machine = Self::of(vec![host(Vendor::Amd, 4); ranks]);
        for rank in &mut machine.inventory.ranks {
            (rank.nics, rank.storage_entries) = (2, 1);
            for (node, index) in rank.nodes.iter_mut().zip(0..) {
                node.nearest_nics = vec![index];
            }
            for (gpu, index) in rank.gpus.iter_mut().zip(0..) {
                (gpu.xccs, gpu.nearest_nics) = (8, vec![index / 2]);
            }
        }
        machine
    }

    /// One host with 2 NUMA nodes and 4 GPUs, after `change`.
    pub(crate) fn nvidia(change: impl FnOnce(&mut System)) -> Self {
        let mut system = host(Vendor::Nvidia, 4);
        change(&mut system);
        Self::of(vec![system])
    }

    pub(crate) fn without_gpu() -> Self {
        let no_gpu_reason = Some("no driver is installed".into());
        Self::of(vec![System { gpu_runtime: None, no_gpu_reason, ..host(Vendor::Nvidia, 0) }])
    }

    fn of(systems: Vec<System>) -> Self {
        Self { inventory: Inventory::of(&systems), systems }
    }

    pub(crate) fn expand(&self, text: &str, sizes: &[u64], tuning: Tuning) -> Result<Vec<Test>> {
        Script::from_text("t.cfg", text)?.expand(&self.inventory, sizes, tuning)
    }

    pub(crate) fn try_tests(&self, text: &str) -> Result<Vec<Test>> {
        self.expand(text, &[DEFAULT_SIZE], Tuning::default())
    }

    pub(crate) fn tests(&self, text: &str) -> Vec<Test> {
        self.try_tests(text).unwrap_or_else(|error| panic!("{error}"))
    }

    pub(crate) fn check(&self, tests: &[Test]) -> Result<()> {
        validate::check(tests, &self.systems, &self.inventory)
    }
}

fn host(vendor: Vendor, gpus: u32) -> System {
    let node = |id| NumaNode {
        id,
        cpus: (4 * id..4 * id + 4).collect(),
        memory_allowed: true,
        available_bytes: Some(32 << 30),
        ..NumaNode::default()
    };
    let gpu = |ordinal| Gpu {
        ordinal,
        vendor,
        name: "Model".into(),
        architecture: "arch".into(),
        numa_node: Some(ordinal / 2),
        wave_size: if vendor == Vendor::Amd { 64 } else { 32 },
        copy_engines: Some(2),
        memory_bytes: 16 << 30,
        managed_memory: true,
        runs_kernels: true,
        bulk_copy: vendor == Vendor::Nvidia,
        host_addressable: vendor == Vendor::Amd,
        peers: vec![PeerLink { access: true, ..PeerLink::default() }; gpus as usize],
        ..Gpu::default()
    };
    System {
        available_memory_bytes: Some(48 << 30),
        numa_nodes: (0..2).map(node).collect(),
        gpu_runtime: Some(GpuRuntime { vendor, ..GpuRuntime::default() }),
        gpus: (0..gpus).map(gpu).collect(),
        ..System::default()
    }
}

/// The text of what must be an input error.
#[track_caller]
pub(crate) fn message(result: Result<impl Debug>) -> String {
    match result {
        Err(Error::Input(message) | Error::Unavailable(message)) => message,
        other => panic!("expected an input error, got {other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_says(message: &str, expected: &str) {
    assert!(message.contains(expected), "expected {expected:?} in:\n{message}");
}
