//! What a node tells the others of its hardware.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::plan::check::gpus::is_measured;
use crate::stats::commonest;
use crate::system::{Nic, System};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inventory {
    pub rank: u32,
    pub host: String,
    /// The switch that it is under, if the site tells.
    pub group: Option<String>,
    /// Empty without a GPU.
    pub gpu_model: String,
    pub gpus: usize,
    /// Every RDMA NIC, in the order of their PCI addresses.
    pub ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Port {
    pub name: String,
    pub pci_address: Option<String>,
    pub guid: Option<String>,
    /// Equal for NICs of one model and link layer.
    pub model: String,
    pub is_active: bool,
    pub is_software: bool,
    pub gbit_per_s: Option<f64>,
}

impl Inventory {
    pub(crate) fn of(system: &System, rank: u32, group: Option<String>) -> Self {
        let is_card =
            |&(index, gpu): &(u32, _)| is_measured(system, gpu) && !system.repeats_gpu(index);
        let cards: Vec<_> =
            (0..).zip(&system.gpus).filter(is_card).map(|(_, gpu)| &gpu.name).collect();
        let mut ports: Vec<_> = system.nics.iter().map(|nic| Port::of(nic, system)).collect();
        ports.sort_by(|a, b| a.pci_address.cmp(&b.pci_address));
        let gpu_model =
            commonest(cards.iter()).map(|(name, _)| name.to_string()).unwrap_or_default();
        Self { rank, host: system.host.clone(), group, gpu_model, gpus: cards.len(), ports }
    }
}

impl Port {
    /// Such as `mlx5_0 (PCI address 0000:3c:00.0, GUID a088:c203:0012:3456)`.
    pub(crate) fn describe(&self) -> String {
        let facts = [("PCI address", &self.pci_address), ("GUID", &self.guid)].into_iter();
        let facts: Vec<_> =
            facts.filter_map(|(what, value)| Some(format!("{what} {}", value.as_ref()?))).collect();
        if facts.is_empty() {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, facts.join(", "))
        }
    }

    fn of(nic: &Nic, system: &System) -> Self {
        let active = nic.ports.iter().find(|port| port.is_active());
        let device = || system.survey.as_ref()?.device(nic.pci_address.as_ref()?)?.device_id;
        let layer = active.or(nic.ports.first()).and_then(|port| port.link_layer.as_deref());
        Self {
            name: nic.name.clone(),
            pci_address: nic.pci_address.clone(),
            guid: nic.guid.clone(),
            model: format!("{:x} {}", device().unwrap_or(0), layer.unwrap_or_default()),
            is_active: active.is_some(),
            is_software: nic.is_software(),
            gbit_per_s: active.and_then(|port| port.full_gbit_per_s()),
        }
    }
}

/// The nodes by their model of GPU.
pub(crate) fn like_nodes<'a>(
    nodes: impl IntoIterator<Item = &'a Inventory>,
) -> Vec<Vec<&'a Inventory>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    nodes.into_iter().for_each(|node| kinds.entry(&node.gpu_model).or_default().push(node));
    kinds.into_values().collect()
}
