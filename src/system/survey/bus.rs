//! The devices of the PCI bus that data paths end in or pass through.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::registers::Registers;
use crate::system::pcie::{self, DEVICES, Link, Route};
use crate::system::{Sysroot, System, Vendor};

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const MELLANOX: u32 = 0x15b3;
const CLASS_BRIDGE: u32 = 0x06;
const CLASS_DISPLAY: u32 = 0x03;
const CLASS_ACCELERATOR: u32 = 0x12;

/// Why a device is in the survey.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Gpu,
    /// A NIC that does RDMA, or should.
    Nic,
    /// Named by `--device`.
    Chosen,
    /// On the way to another.
    #[default]
    Bridge,
    /// Shown on a host that has no GPU or NIC, and not judged.
    Other,
}

/// One PCI function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PciDevice {
    pub address: String,
    pub role: Role,
    pub route: Route,
    pub vendor_id: Option<u32>,
    pub device_id: Option<u32>,
    pub class: Option<u32>,
    pub driver: Option<String>,
    /// The kernel's number for its NUMA node.
    pub numa_node_id: Option<u32>,
    /// The best that its own end of a link can do.
    pub max_link: Link,
    /// Whether it is an SR-IOV function, which has no link of its own.
    pub virtual_function: bool,
    /// Whether power management has put it to sleep.
    pub suspended: bool,
    /// The type of its IOMMU domain, such as `identity` or `DMA-FQ`.
    pub iommu_domain: Option<String>,
    /// The size of its largest memory window that has an address.
    pub largest_bar_bytes: Option<u64>,
    /// Whether a memory window of it got no address.
    pub unassigned_bar: bool,
    /// Only root may read them.
    pub registers: Option<Registers>,
}

impl PciDevice {
    /// Whether rules judge its path.
    pub(crate) fn is_judged(&self) -> bool {
        matches!(self.role, Role::Gpu | Role::Nic | Role::Chosen)
    }

    pub(crate) fn gpu_vendor(&self) -> Option<Vendor> {
        let vendor = if self.vendor_id? == AMD { Vendor::Amd } else { Vendor::Nvidia };
        (self.role == Role::Gpu).then_some(vendor)
    }

    pub(crate) fn is_mellanox(&self) -> bool {
        self.vendor_id == Some(MELLANOX)
    }

    /// Those before the MI300 call themselves display controllers.
    pub(crate) fn is_instinct(&self) -> bool {
        let known = matches!(
            self.device_id,
            Some(
                0x66a0
                | 0x66a1
                | 0x7388..=0x7390
                | 0x7408..=0x7410
                | 0x74a0..=0x74bf
                | 0x75a0..=0x75bf,
            )
        );
        let accelerator = self.class.is_some_and(|class| class >> 16 == CLASS_ACCELERATOR);
        self.vendor_id == Some(AMD) && (known || accelerator)
    }

    pub(crate) fn is_mi300a(&self) -> bool {
        (self.vendor_id, self.device_id) == (Some(AMD), Some(0x74a0))
    }

    /// A card that may be there for a screen, and need not compute.
    pub(crate) fn is_display_adapter(&self) -> bool {
        let three_d = self.class.is_some_and(|class| class >> 8 == 0x0302);
        !three_d && !self.is_instinct()
    }
}

/// The devices, and whether all on the bus could be identified.
pub(super) fn read(
    root: &Sysroot,
    system: &System,
    chosen: &[String],
) -> (BTreeMap<String, PciDevice>, bool) {
    let listed = root.list(DEVICES).unwrap_or_default();
    let mut readable = !listed.is_empty();
    let mut roles = BTreeMap::new();
    for address in listed.iter().filter(|name| pcie::is_address(name)) {
        let [vendor, class] =
            ["vendor", "class"].map(|f| root.hex(&format!("{DEVICES}/{address}/{f}")));
        readable &= vendor.is_some() && class.is_some();
        let role = match (vendor.unwrap_or(0), class.unwrap_or(0) >> 16) {
            (NVIDIA | AMD, CLASS_DISPLAY | CLASS_ACCELERATOR) => Role::Gpu,
            (MELLANOX, 0x02) => Role::Nic,
            (_, CLASS_BRIDGE) => continue,
            _ => Role::Other,
        };
        roles.insert(address.clone(), role);
    }
    let nics = system.nics.iter().filter_map(|nic| nic.pci_address.clone());
    roles.extend(nics.map(|address| (address, Role::Nic)));
    // A sandbox may show a GPU and no bus.
    let gpus = system.gpus.iter().filter(|gpu| pcie::is_address(&gpu.pci_address));
    for gpu in gpus {
        if !roles.contains_key(&super::paths::card_address(&gpu.pci_address)) {
            roles.insert(gpu.pci_address.clone(), Role::Gpu);
        }
    }
    for address in chosen.iter().filter(|address| pcie::is_address(address)) {
        let role = roles.entry(address.clone()).or_insert(Role::Other);
        if *role == Role::Other {
            *role = Role::Chosen;
        }
    }
    if roles.values().any(|&role| role != Role::Other) {
        roles.retain(|_, role| *role != Role::Other);
    }

    let mut devices = BTreeMap::new();
    for (address, &role) in &roles {
        let route = Route::read(root, address);
        if role == Role::Other && route.devices.len() == 1 {
            continue;
        }
        for (depth, step) in route.devices.iter().enumerate() {
            devices.entry(step.clone()).or_insert_with(|| {
                let route = Route { devices: route.devices[..=depth].into(), ..route.clone() };
                device(root, step, roles.get(step).copied().unwrap_or_default(), route)
            });
        }
    }
    for gpu in &system.gpus {
        let vendor_id = if gpu.vendor == Vendor::Amd { AMD } else { NVIDIA };
        if let Some(device) = devices.get_mut(&gpu.pci_address) {
            device.vendor_id.get_or_insert(vendor_id);
        }
    }
    (devices, readable)
}

fn device(root: &Sysroot, address: &str, role: Role, route: Route) -> PciDevice {
    let folder = format!("{DEVICES}/{address}");
    let file = |name| format!("{folder}/{name}");
    let suspended = root.line(&file("power/runtime_status")).is_some_and(|s| s == "suspended");
    let windows = root.text(&file("resource")).and_then(|text| memory_windows(&text));
    let windows = windows.unwrap_or_default();
    // Only bridges have what we want in the extended space, which is slow to read.
    let config_bytes = if role == Role::Bridge { 4096 } else { 256 };
    PciDevice {
        address: address.into(),
        role,
        route,
        vendor_id: root.hex(&file("vendor")),
        device_id: root.hex(&file("device")),
        class: root.hex(&file("class")),
        driver: root.link_name(&folder, "driver"),
        numa_node_id: root.number(&file("numa_node")),
        max_link: Link::read(root, address, "max"),
        virtual_function: root.link_name(&folder, "physfn").is_some(),
        suspended,
        iommu_domain: root.line(&file("iommu_group/type")),
        largest_bar_bytes: windows.iter().flatten().copied().max(),
        unassigned_bar: windows.contains(&None),
        registers: root.bytes(&file("config"), config_bytes).and_then(|c| Registers::parse(&c)),
    }
}

/// The size of each memory BAR, or `None` for one without an address.
fn memory_windows(resource: &str) -> Option<Vec<Option<u64>>> {
    const MEMORY: u64 = 0x200;
    const UNSET: u64 = 0x2000_0000;
    let mut windows = Vec::new();
    for line in resource.lines().take(6) {
        let mut numbers =
            line.split(' ').map(|n| u64::from_str_radix(n.strip_prefix("0x")?, 16).ok());
        let (start, end, flags) = (numbers.next()??, numbers.next()??, numbers.next()??);
        if flags & MEMORY != 0 {
            let size = end.checked_sub(start)?.checked_add(1)?;
            windows.push((start != 0 && flags & UNSET == 0).then_some(size));
        }
    }
    Some(windows)
}
