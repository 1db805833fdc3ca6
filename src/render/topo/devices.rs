//! The lists of nodes, GPUs, NICs and versions.

use std::collections::BTreeSet;

use super::{nic_labels, node_label, or_unknown};
use crate::render::grid::Grid;
use crate::render::words::{paragraph, rate};
use crate::system::survey::{Counter, Survey};
use crate::system::{Gpu, System};
use crate::text::ranges;
use crate::units::approximate_size;

pub(super) fn nodes(system: &System, survey: &Survey) -> Vec<String> {
    let mut grid =
        Grid::new(7, ["", "node", "socket", "allowed CPUs", "memory", "nearest NICs", "distances"]);
    for (index, node) in system.numa_nodes.iter().enumerate() {
        let distances = survey.settings.node_distances.get(&node.id).into_iter().flatten();
        grid.row([
            format!("C{index}"),
            node.id.to_string(),
            survey.settings.socket_of_node.get(&node.id).map(u32::to_string).unwrap_or_default(),
            if node.cpus.is_empty() { "none".into() } else { ranges(node.cpus.clone()) },
            or_unknown(node.total_bytes.map(approximate_size)),
            nic_labels(&node.nearest_nics),
            distances.map(u32::to_string).collect::<Vec<_>>().join(" "),
        ]);
    }
    grid.lines()
}

pub(super) fn gpus(system: &System, survey: &Survey) -> Vec<String> {
    let mut grid = Grid::new(
        7,
        ["", "address", "name", "arch", "VBIOS", "node", "NICs", "units", "memory", "PCIe GB/s"],
    );
    for (index, gpu) in system.gpus.iter().enumerate() {
        grid.row([
            format!("G{index}"),
            gpu.pci_address.clone(),
            gpu.name.clone(),
            gpu.architecture.clone(),
            or_unknown(survey.card(&gpu.pci_address).and_then(|card| card.firmware.get("vbios"))),
            node_label(gpu.numa_node),
            nic_labels(&gpu.nearest_nics),
            gpu.compute_units.to_string(),
            approximate_size(gpu.memory_bytes),
            rate(gpu.pcie_gb_per_s),
        ]);
    }
    match &system.no_gpu_reason {
        _ if !system.gpus.is_empty() => grid.lines(),
        Some(reason) => paragraph(2, &format!("none: {reason}")),
        None => Vec::new(),
    }
}

pub(super) fn nics(system: &System) -> Vec<String> {
    let mut grid = Grid::new(
        7,
        ["", "name", "address", "node", "port", "state", "link layer", "Gb/s", "PCIe GB/s"],
    );
    for (index, nic) in system.nics.iter().enumerate() {
        let no_port = nic.ports.is_empty().then(Default::default);
        for port in nic.ports.iter().chain(&no_port) {
            grid.row([
                format!("I{index}"),
                nic.name.clone(),
                if nic.is_software() {
                    "software".into()
                } else {
                    or_unknown(nic.pci_address.as_ref())
                },
                if nic.is_software() { "any".into() } else { node_label(nic.numa_node) },
                or_unknown(Some(port.number).filter(|&number| number > 0)),
                or_unknown(port.state.as_ref()),
                or_unknown(port.link_layer.as_ref()),
                or_unknown(port.gbit_per_s),
                rate(nic.pcie_gb_per_s),
            ]);
        }
    }
    if system.nics.is_empty() { Vec::new() } else { grid.lines() }
}

pub(super) fn gpu_links(system: &System, survey: &Survey) -> Vec<String> {
    use Counter::*;
    let counters =
        [NvlinkReplays, NvlinkRecoveries, NvlinkCrcErrors, XgmiCorrected, XgmiUncorrected];
    let header =
        ["", "links up", "GB/s each", "GB/s in all"].into_iter().chain(counters.map(Counter::name));
    let (mut grid, mut any) = (Grid::new(1, header), false);
    for (index, gpu) in system.gpus.iter().enumerate() {
        let live: Vec<_> =
            survey.card(&gpu.pci_address).into_iter().flat_map(|card| card.live_links()).collect();
        any |= !live.is_empty();
        let rates = || live.iter().map(|link| link.gb_per_s);
        let cells = [
            format!("G{index}"),
            live.len().to_string(),
            rate(rates().flatten().reduce(f64::min)),
            rate(rates().sum::<Option<f64>>().filter(|_| !live.is_empty())),
        ];
        let count = |counter| {
            survey
                .at_rest
                .counter(&gpu.pci_address, counter)
                .map(|n| n.to_string())
                .unwrap_or_default()
        };
        grid.row(cells.into_iter().chain(counters.map(count)));
    }
    if any { grid.lines() } else { Vec::new() }
}

pub(super) fn link_traffic(system: &System, survey: &Survey) -> Vec<String> {
    let of_gpu =
        |gpu: &Gpu| survey.card(&gpu.pci_address).map_or(&[][..], |card| &card.link_traffic);
    let links: BTreeSet<_> = system.gpus.iter().flat_map(of_gpu).map(|one| one.link).collect();
    let header = (0..system.gpus.len()).map(|index| format!("G{index}"));
    let mut grid = Grid::new(2, ["link".into(), "data".into()].into_iter().chain(header));
    for &link in &links {
        for (way, label) in ["read", "written"].into_iter().enumerate() {
            let cells = system.gpus.iter().map(|gpu| {
                let own = of_gpu(gpu).iter().find(|one| one.link == link);
                own.map(|one| approximate_size([one.read_bytes, one.written_bytes][way]))
                    .unwrap_or_default()
            });
            grid.row([link.to_string(), label.into()].into_iter().chain(cells));
        }
    }
    if links.is_empty() { Vec::new() } else { grid.lines() }
}

/// What a vendor knows each part by.
pub(super) fn serials(system: &System) -> Vec<String> {
    let gpus =
        system.gpus.iter().enumerate().map(|(i, gpu)| (format!("G{i}"), &gpu.serial, &gpu.uuid));
    let nics = system.nics.iter().map(|nic| (nic.name.clone(), &None, &nic.guid));
    let parts = [("chassis".into(), &system.serial, &None)].into_iter().chain(gpus).chain(nics);
    let known: Vec<_> = parts.filter(|(_, serial, id)| serial.is_some() || id.is_some()).collect();
    let mut grid = Grid::new(3, ["", "serial", "UUID or GUID"]);
    for &(ref name, serial, id) in &known {
        grid.row([
            name.clone(),
            serial.clone().unwrap_or_default(),
            id.clone().unwrap_or_default(),
        ]);
    }
    if known.is_empty() { Vec::new() } else { grid.lines() }
}

pub(super) fn versions(system: &System, survey: &Survey) -> Vec<String> {
    let mut grid = Grid::new(2, ["", ""]);
    system.gpu_runtime.iter().for_each(|runtime| grid.row(["GPU runtime", &runtime.version]));
    survey.versions.iter().for_each(|(name, version)| grid.row([name, version]));
    let firmware =
        survey.cards.values().flat_map(|card| &card.firmware).filter(|(part, _)| *part != "vbios");
    for (part, version) in firmware.collect::<BTreeSet<_>>() {
        grid.row([&format!("GPU firmware, {part}"), version]);
    }
    grid.lines().split_off(1)
}
