//! The machine as rocm-bandwidth-test numbers it: a CPU for each NUMA node, and then the GPUs.

use crate::compat::copies::are_peers;
use crate::plan::{Location, MemoryKind};
use crate::system::{Gpu, System};

/// The weight of a PCIe link between a GPU and its own socket.
const HOST_LINK_DISTANCE: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Device {
    Cpu(u32),
    Gpu(u32),
}

use Device::Cpu;

pub(super) struct Description {
    pub name: String,
    pub kib: u64,
    /// A GPU's PCI address and UUID.
    pub identity: Option<(String, String)>,
}

pub(super) struct Machine {
    pub system: System,
    pub devices: Vec<Device>,
}

impl Machine {
    pub(super) fn new(system: System) -> Self {
        let cpus = (0..system.numa_nodes.len() as u32).map(Cpu);
        let devices = cpus.chain((0..system.gpus.len() as u32).map(Device::Gpu)).collect();
        Self { system, devices }
    }

    fn gpu(&self, index: u32) -> &Gpu {
        &self.system.gpus[index as usize]
    }

    pub(super) fn describe(&self, device: Device) -> Description {
        match device {
            Cpu(node) => Description {
                name: self.system.cpu_model.clone(),
                kib: self.system.numa_nodes[node as usize].total_bytes.unwrap_or(0) / 1024,
                identity: None,
            },
            Device::Gpu(index) => {
                let Gpu { name, pci_address, memory_bytes, .. } = self.gpu(index);
                let identity = Some((short_address(pci_address), uuid(pci_address)));
                Description { name: name.clone(), kib: memory_bytes / 1024, identity }
            }
        }
    }

    /// Whether a copy between their memories can be made, and is of interest.
    pub(super) fn are_joined(&self, one: Device, other: Device) -> bool {
        match (one, other) {
            (Cpu(_), Cpu(_)) => false,
            (Cpu(node), _) | (_, Cpu(node)) => self.system.numa_nodes[node as usize].memory_allowed,
            (Device::Gpu(a), Device::Gpu(b)) => a == b || are_peers(&self.system, a, b),
        }
    }

    pub(super) fn has_access(&self, from: Device, to: Device) -> bool {
        match (from, to) {
            (_, Cpu(_)) => true,
            (Cpu(_), Device::Gpu(gpu)) => self.gpu(gpu).host_addressable,
            (Device::Gpu(from), Device::Gpu(to)) => self.gpu(from).has_access_to(to),
        }
    }

    /// `X` for a link of the GPUs' own, and `P` for PCIe.
    pub(super) fn link_type(&self, from: Device, to: Device) -> Option<&'static str> {
        let is_own = match (from, to) {
            (Cpu(_), Cpu(_)) => return None,
            (Cpu(_), Device::Gpu(gpu)) | (Device::Gpu(gpu), Cpu(_)) => {
                self.gpu(gpu).coherent_host_link
            }
            (Device::Gpu(from), Device::Gpu(to)) => {
                let survey = self.system.survey.as_ref().filter(|_| from != to)?;
                survey.connection(&self.system, from as usize, to as usize)?.kind.is_gpu_link()
            }
        };
        Some(if is_own { "X" } else { "P" })
    }

    pub(super) fn distance(&self, from: Device, to: Device) -> Option<u32> {
        let survey = self.system.survey.as_ref()?;
        match (from, to) {
            _ if from == to => Some(0),
            (Cpu(from), Cpu(to)) => {
                let [from, to] = [from, to].map(|node| self.system.numa_nodes[node as usize].id);
                let distances = &survey.settings.node_distances;
                distances.get(&from)?.get(distances.keys().position(|&id| id == to)?).copied()
            }
            (Cpu(node), Device::Gpu(gpu)) | (Device::Gpu(gpu), Cpu(node)) => {
                let own = self.system.node_index(Location::new(MemoryKind::NearestPinned, gpu));
                Some(HOST_LINK_DISTANCE + self.distance(Cpu(node), Cpu(own))?)
            }
            (Device::Gpu(from), Device::Gpu(to)) => {
                survey.connection(&self.system, from as usize, to as usize)?.distance()
            }
        }
    }
}

/// `0000:0c:00.0` becomes `0c:0.0`.
fn short_address(address: &str) -> String {
    let mut parts = address.rsplit(':');
    let (slot, bus) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    format!("{bus}:{}", slot.strip_prefix('0').unwrap_or(slot))
}

/// `GPU-XX` is ROCm's word for a card without one. Scripts know a GPU's line by the `GPU`.
fn uuid(address: &str) -> String {
    let path = format!("/sys/bus/pci/devices/{address}/unique_id");
    let id = crate::system::Sysroot::live().text(&path);
    format!("GPU-{}", id.as_deref().map_or("XX", str::trim))
}
