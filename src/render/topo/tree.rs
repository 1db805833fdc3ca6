//! The PCIe tree, from each root bus down to the GPUs and NICs.

use std::collections::BTreeSet;

use crate::render::grid::Grid;
use crate::system::System;
use crate::system::pcie::Link;
use crate::system::survey::{PciDevice, Role, Survey};

pub(super) fn lines(system: &System, survey: &Survey) -> Vec<String> {
    let mut devices: Vec<_> = survey.pci.values().collect();
    devices.sort_by_key(|device| (&device.route.root_bus, &device.route.devices));
    let lower_ends = devices.iter().filter(|device| device.role != Role::Bridge);
    let lower_ends: BTreeSet<_> =
        lower_ends.flat_map(|device| device.route.links()).map(|(_, end)| end).collect();
    let mut grid = Grid::new(4, ["address", "device", "link above it", "remark"]);
    let mut bus = None;
    for device in &devices {
        if bus.replace(&device.route.root_bus) != Some(&device.route.root_bus) {
            let name = if device.route.root_bus.is_empty() {
                "unknown bus"
            } else {
                &device.route.root_bus
            };
            grid.row([
                name.into(),
                device.numa_node_id.map(|id| format!("NUMA node {id}")).unwrap_or_default(),
            ]);
        }
        let is_lower_end = lower_ends.contains(&*device.address);
        let hop = survey.hop_above(&device.address).filter(|_| is_lower_end);
        let state = hop.map(|hop| hop.state(&survey.at_rest));
        let mut remarks = Vec::new();
        if let Some((hop, state)) = hop.zip(state) {
            let ends = [("port", hop.port), ("device", Some(hop.device))];
            let better = |(name, end): (&str, Option<&PciDevice>)| {
                let best = end?.max_link;
                (best != state && best != Link::default()).then(|| format!("{name} can do {best}"))
            };
            remarks.extend(ends.into_iter().filter_map(better));
        }
        if device.registers.and_then(|registers| registers.redirects_peer_traffic()) == Some(true) {
            remarks.push("ACS redirects".into());
        }
        grid.row([
            "  ".repeat(device.route.devices.len()) + &device.address,
            description(system, device, is_lower_end),
            state.map(|state| state.to_string()).unwrap_or_default(),
            remarks.join(", "),
        ]);
    }
    let mut lines = if devices.is_empty() { Vec::new() } else { grid.lines() };
    if !survey.bus_readable {
        lines.push("  The PCI bus cannot be read in full.".into());
    } else if survey.platform.virtual_machine && !devices.is_empty() {
        lines.push(
            "  This is a virtual machine, so its bridges and NUMA nodes may be invented.".into(),
        );
    }
    lines
}

fn description(system: &System, device: &PciDevice, is_lower_end: bool) -> String {
    let gpu = system.gpus.iter().position(|gpu| gpu.pci_address == device.address);
    let nic = system.nics.iter().position(|nic| nic.pci_address.as_ref() == Some(&device.address));
    let id = |id: Option<u32>| id.map_or("????".into(), |id| format!("{id:04x}"));
    let ids = format!("{}:{}", id(device.vendor_id), id(device.device_id));
    match (gpu, nic, device.role) {
        (Some(index), ..) => format!("G{index}"),
        (_, Some(index), _) => format!("I{index} {}", system.nics[index].name),
        (.., Role::Bridge) if device.route.devices.len() == 1 => "root port".into(),
        (.., Role::Bridge) => if is_lower_end { "switch" } else { "switch port" }.into(),
        (.., Role::Gpu) => format!("GPU {ids}, not in use"),
        (.., Role::Nic) => format!("NIC {ids}"),
        _ => format!("{ids} {}", device.driver.as_deref().unwrap_or_default()),
    }
}
