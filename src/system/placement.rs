//! Where GPUs and NICs sit: their NUMA node, their narrowest link and their neighbours.

use super::pcie::{self, Link, Route};
use super::survey::Platform;
use super::{Sysroot, System};

#[derive(Default)]
struct Place {
    route: Route,
    node: Option<u32>,
}

pub(super) fn locate(root: &Sysroot, system: &mut System) {
    let System { numa_nodes, gpus, nics, .. } = system;
    let place = |address: &str| {
        let id = root.number::<u32>(&format!("{}/{address}/numa_node", pcie::DEVICES));
        let node = numa_nodes.iter().position(|n| Some(n.id) == id || numa_nodes.len() == 1);
        Place { route: Route::read(root, address), node: node.map(|index| index as u32) }
    };
    let is_virtual = std::cell::LazyCell::new(|| Platform::is_virtual(root));
    let rate = |route: &Route| line_rate(root, route, *is_virtual);

    let any_active = nics.iter().any(|nic| nic.is_active());
    let mut candidates = Vec::new();
    for (index, nic) in (0..).zip(nics) {
        let place = nic.pci_address.as_deref().map(place);
        nic.numa_node = place.as_ref().and_then(|place| place.node);
        nic.pcie_gb_per_s = place.as_ref().and_then(|place| rate(&place.route));
        if nic.is_active() || !any_active {
            candidates.push((index, place));
        }
    }
    for gpu in gpus {
        let place = place(&gpu.pci_address);
        (gpu.numa_node, gpu.pcie_gb_per_s) = (place.node, rate(&place.route));
        gpu.nearest_nics = nearest(&place, &candidates);
    }
    for (index, node) in (0..).zip(numa_nodes) {
        node.nearest_nics = nearest(&Place { node: Some(index), ..Place::default() }, &candidates);
    }
}

/// A hypervisor invents the ports above a device, so there only the device's own end counts.
fn line_rate(root: &Sysroot, route: &Route, is_virtual: bool) -> Option<f64> {
    let best = |address| Link::read(root, address, "max");
    if is_virtual {
        return best(route.devices.last()?).gb_per_s();
    }
    let common = |(port, device)| best(device).common(best(Option::unwrap_or(port, device)));
    pcie::narrowest(route.links().map(common))
}

/// Those with the deepest common PCIe ancestor, else those on the same node, else all. A NIC made
/// in software is near everything, and comes after the real ones.
fn nearest(from: &Place, nics: &[(u32, Option<Place>)]) -> Vec<u32> {
    let closeness = |to: &Place| {
        (from.route.shared_depth(&to.route), to.node.is_some() && to.node == from.node)
    };
    let best = nics.iter().filter_map(|(_, place)| place.as_ref().map(closeness)).max();
    let real =
        nics.iter().filter(|(_, place)| place.as_ref().is_some_and(|p| Some(closeness(p)) == best));
    let software = nics.iter().filter(|(_, place)| place.is_none());
    real.chain(software).map(|(index, _)| *index).collect()
}
