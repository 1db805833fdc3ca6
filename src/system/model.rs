//! The snapshot, as plain data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RuntimeFailure;
use super::pcie::card_address;
use super::survey::Survey;

/// One host's devices and limits at the moment it was looked at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct System {
    /// The host's name.
    pub host: String,
    /// The serial number of its chassis, which as a rule only root may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The Linux kernel's release.
    pub kernel: String,
    /// The processor's model name.
    pub cpu_model: String,
    /// The processor's data caches, nearest first.
    pub cpu_caches: Vec<CpuCache>,
    /// Host memory this process may still take, its cgroup's limit included.
    pub available_memory_bytes: Option<u64>,
    /// The NUMA nodes. A node's position here is its index in a transfer (`C0`); those without
    /// CPUs come last.
    pub numa_nodes: Vec<NumaNode>,
    /// The GPU runtime that was loaded, if any.
    pub gpu_runtime: Option<GpuRuntime>,
    /// Why there are no GPUs, when there are none.
    pub no_gpu_reason: Option<String>,
    /// Why each runtime that was tried gave no GPU.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) runtime_failures: Vec<RuntimeFailure>,
    /// The GPUs. A GPU's position here is its index in a transfer (`G0`).
    pub gpus: Vec<Gpu>,
    /// The RDMA NICs, by name. A NIC's position here is its index in a transfer (`I0`).
    pub nics: Vec<Nic>,
    /// What `--storage` named. An entry's position here is its index in a transfer (`S0`).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) storage: Vec<super::Storage>,
    /// Whether `--nics` chose them, so that a preset takes them all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) nics_were_named: bool,
    /// The PCI addresses of the RDMA devices that only manage NVSwitches, and are no NICs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) management_ports: Vec<String>,
    /// Links, settings and health, for the commands that survey the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) survey: Option<Box<Survey>>,
}

impl System {
    /// How many GPUs there are of each model.
    pub(crate) fn gpu_models(&self) -> std::collections::BTreeMap<String, usize> {
        let mut models = std::collections::BTreeMap::new();
        self.gpus.iter().for_each(|gpu| *models.entry(gpu.name.clone()).or_default() += 1);
        models
    }
}

/// One level of the processor's data cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CpuCache {
    /// 1 for L1, and so on.
    pub level: u32,
    /// The size of one instance.
    pub bytes: u64,
    /// How many logical CPUs share one instance.
    pub shared_by_cpus: u32,
}

/// A NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NumaNode {
    /// The kernel's number for the node.
    pub id: u32,
    /// Its CPUs that this process may use: one of each core first, then their siblings.
    pub cpus: Vec<u32>,
    /// How many cores those CPUs belong to.
    pub cores: u32,
    /// Whether it has memory that this process may use.
    pub memory_allowed: bool,
    /// All its memory.
    pub total_bytes: Option<u64>,
    /// Its memory that is free or can be reclaimed.
    pub available_bytes: Option<u64>,
    /// The indexes in [`System::nics`] of the nearest NICs, of those with an active port if any has.
    pub nearest_nics: Vec<u32>,
}

/// Who made a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Vendor {
    /// Driven through CUDA.
    #[default]
    Nvidia,
    /// Driven through HIP.
    Amd,
}

/// The vendor library that drives the GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct GpuRuntime {
    /// Whose library it is.
    pub vendor: Vendor,
    /// The CUDA or HIP version it implements.
    pub version: String,
    /// How many streams of a GPU can work at once.
    pub queues: HardwareQueues,
}

/// The runtime's limit on hardware queues. Streams beyond it take turns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct HardwareQueues {
    /// The environment variable that sets it.
    pub variable: String,
    /// The queues of each GPU.
    pub count: u32,
}

/// A GPU, or one of several logical GPUs made of one card.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// The runtime's number for the card.
    pub ordinal: u32,
    /// Whether `--gpus` named this card more than once.
    pub logical: bool,
    /// Who made it.
    pub vendor: Vendor,
    /// The product name.
    pub name: String,
    /// Such as `sm_90` or `gfx942`.
    pub architecture: String,
    /// Such as `0000:3b:00.0`.
    pub pci_address: String,
    /// The card's serial number, for the commands that survey the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The card's UUID, or AMD's unique ID, for the commands that survey the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The index in [`System::numa_nodes`] of the nearest node.
    pub numa_node: Option<u32>,
    /// Streaming multiprocessors or compute units.
    pub compute_units: u32,
    /// Threads in a warp or wavefront.
    pub wave_size: u32,
    /// Threads that one compute unit holds at a time.
    pub threads_per_unit: u32,
    /// The compute units' top clock.
    pub clock_khz: u32,
    /// Copy engines that run beside kernels, where the runtime tells.
    pub copy_engines: Option<u32>,
    /// On AMD: the dies of compute units that a sub-index can name, where the runtime tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xccs: Option<u32>,
    /// All its memory.
    pub memory_bytes: u64,
    /// Its free memory. Asking takes a context, so it is known only for GPUs that a run uses.
    pub free_bytes: Option<u64>,
    /// The memory's top clock.
    pub memory_clock_khz: u32,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u64,
    /// The most on-chip shared memory that one block may have.
    pub shared_bytes_per_block: u32,
    /// Whether error correction is on.
    pub ecc: bool,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Whether it can allocate managed memory.
    pub managed_memory: bool,
    /// Whether one of the embedded kernels' targets fits it.
    pub runs_kernels: bool,
    /// Whether it has the bulk asynchronous copy that executor `T` uses.
    pub bulk_copy: bool,
    /// Whether its runtime has the batched copy that executor `B` uses.
    pub batched_copy: bool,
    /// Whether its runtime is AMD's, and too old for uncached host memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lacks_uncached_host_memory: bool,
    /// Whether the host's CPUs can address all of its memory.
    pub host_addressable: bool,
    /// Whether it reaches host memory over a link of its own, not over PCIe.
    pub coherent_host_link: bool,
    /// The line rate in one direction of the narrowest PCIe hop to the host, with every hop at
    /// the best speed and width that both its ends have.
    pub pcie_gb_per_s: Option<f64>,
    /// The indexes in [`System::nics`] of the nearest NICs, of those with an active port if any has.
    pub nearest_nics: Vec<u32>,
    /// Its way to each GPU of [`System::gpus`], itself included.
    pub peers: Vec<PeerLink>,
}

impl Gpu {
    pub(crate) fn shares_card_with(&self, other: &Self) -> bool {
        let has_address = !self.pci_address.is_empty();
        self.ordinal == other.ordinal
            || has_address && card_address(&self.pci_address) == card_address(&other.pci_address)
    }

    /// The shared memory that a launch may ask for, beside what a kernel declares.
    pub(crate) fn dynamic_shared_bytes(&self) -> u32 {
        self.shared_bytes_per_block.saturating_sub(1024)
    }

    pub(crate) fn has_access_to(&self, peer: u32) -> bool {
        self.peers.get(peer as usize).is_some_and(|link| link.access)
    }

    /// Whether PCIe is what joins it to the host. The others show a token link all the same.
    pub(crate) fn is_on_pcie(&self) -> bool {
        !self.integrated && !self.coherent_host_link
    }
}

/// How one GPU reaches another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerLink {
    /// Whether it can read and write the other's memory directly.
    pub access: bool,
    /// `self`, `xgmi`, `nvlink` or `pcie`, where the runtime tells.
    pub kind: Option<String>,
    /// Links crossed, where the runtime tells.
    pub hops: Option<u32>,
}

/// An RDMA NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Nic {
    /// The kernel's name for it, such as `mlx5_0`.
    pub name: String,
    /// Such as `0000:3c:00.0`. One made in software has none.
    pub pci_address: Option<String>,
    /// Whether it is hardware whose PCI address could not be found.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) address_unknown: bool,
    /// Its node GUID, such as `a088:c203:0012:3456`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
    /// The index in [`System::numa_nodes`] of the nearest node.
    pub numa_node: Option<u32>,
    /// As [`Gpu::pcie_gb_per_s`].
    pub pcie_gb_per_s: Option<f64>,
    /// Its ports.
    pub ports: Vec<NicPort>,
}

impl Nic {
    /// Whether it is made in software, as soft-RoCE is.
    pub(crate) fn is_software(&self) -> bool {
        self.pci_address.is_none() && !self.address_unknown
    }

    /// Whether any of its ports can carry traffic.
    pub fn is_active(&self) -> bool {
        self.ports.iter().any(NicPort::is_active)
    }
}

/// One port of an RDMA NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NicPort {
    /// Its number, from 1.
    pub number: u32,
    /// Such as `ACTIVE`, `INIT` or `DOWN`.
    pub state: Option<String>,
    /// Its present rate in one direction, in 10^9 bits per second.
    pub gbit_per_s: Option<f64>,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: Option<String>,
    /// Where it stands for several links that carry traffic side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bond: Option<Bond>,
}

/// The links behind a bonded RoCE port, whose own rate is that of one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Bond {
    /// Its Ethernet interface.
    pub interface: String,
    pub members: u32,
    pub members_up: u32,
    /// The rate of its fastest member, in 10^9 bits per second.
    pub member_gbit_per_s: f64,
}

impl NicPort {
    /// Its rate, or what all the members of its bond should carry together.
    pub(crate) fn full_gbit_per_s(&self) -> Option<f64> {
        let bonded =
            self.bond.as_ref().map(|bond| f64::from(bond.members) * bond.member_gbit_per_s);
        bonded.or(self.gbit_per_s)
    }

    /// Whether it can carry traffic.
    pub fn is_active(&self) -> bool {
        self.state.as_deref() == Some("ACTIVE")
    }
}
