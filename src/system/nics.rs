//! The RDMA NICs that the kernel lists.

use super::{Nic, NicPort, Sysroot, pcie};

pub(super) const FOLDER: &str = "/sys/class/infiniband";

pub(super) fn read(root: &Sysroot) -> Vec<Nic> {
    let nic = |name: String| {
        // A sub-function's device lies below its PCI function.
        let device = root.resolve(&format!("{FOLDER}/{name}/device"));
        let pci_address = device.and_then(|device| pcie::Route::along(&device).devices.pop());
        let numbers = root.list(&format!("{FOLDER}/{name}/ports")).unwrap_or_default();
        let ports = numbers.iter().filter_map(|n| Some(port(root, &name, n.parse().ok()?)));
        Nic { ports: ports.collect(), pci_address, name, ..Nic::default() }
    };
    root.list(FOLDER).unwrap_or_default().into_iter().map(nic).collect()
}

pub(super) fn port_folder(nic: &str, number: u32) -> String {
    format!("{FOLDER}/{nic}/ports/{number}")
}

/// The name in a line such as `4: ACTIVE`.
pub(super) fn state(root: &Sysroot, path: &str) -> Option<String> {
    Some(root.line(path)?.split_once(": ")?.1.into())
}

fn port(root: &Sysroot, nic: &str, number: u32) -> NicPort {
    let folder = port_folder(nic, number);
    let rate = root.line(&format!("{folder}/rate"));
    let rate = rate.and_then(|rate| rate.split_once(" Gb/sec")?.0.parse().ok());
    NicPort {
        number,
        state: state(root, &format!("{folder}/state")),
        gbit_per_s: rate.filter(|rate| (1.0..1e6).contains(rate)),
        link_layer: root.line(&format!("{folder}/link_layer")),
    }
}
