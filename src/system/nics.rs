//! The RDMA NICs that the kernel lists.

use super::pcie::{self, DEVICES, Link, MELLANOX, Route, card_address};
use super::{Bond, Nic, NicPort, Sysroot};

pub(super) const FOLDER: &str = "/sys/class/infiniband";
/// In the vital product data of the functions through which an HGX board manages its NVSwitches.
const MANAGEMENT_MARK: &str = "SMDL=SW_MNG";
/// Those ports run at 100 Gb/s. Reading the data is slow, so a port beyond this is not asked.
const FASTEST_MANAGEMENT_PORT: f64 = 200.0;
const SOFTWARE_DRIVERS: [&str; 2] = ["rxe", "siw"];

/// The NICs, and the PCI addresses of the RDMA devices that only manage NVSwitches.
pub(super) fn read(root: &Sysroot) -> (Vec<Nic>, Vec<String>) {
    let names = root.list(FOLDER).unwrap_or_default();
    let mut nics: Vec<_> = names.into_iter().map(|name| nic(root, name)).collect();
    // Where each member is a NIC of its own, none carries more than its link.
    let bonds = nics.iter().flat_map(|nic| &nic.ports).filter_map(|port| port.bond.clone());
    let bonds: Vec<_> = bonds.collect();
    for port in nics.iter_mut().flat_map(|nic| &mut nic.ports) {
        port.bond
            .take_if(|own| bonds.iter().filter(|bond| bond.interface == own.interface).count() > 1);
    }
    let slot = |nic: &Nic| nic.pci_address.as_deref().map(card_address);
    let managing = nics.iter().filter(|nic| manages_switches(root, nic, &nics));
    let slots: Vec<_> = managing.filter_map(slot).collect();
    let managing = nics.extract_if(.., |nic| slot(nic).is_some_and(|slot| slots.contains(&slot)));
    let addresses = managing.filter_map(|nic| nic.pci_address).collect();
    (nics, addresses)
}

fn nic(root: &Sysroot, name: String) -> Nic {
    let folder = format!("{FOLDER}/{name}");
    let numbers = root.list(&format!("{folder}/ports")).unwrap_or_default();
    let ports = numbers.iter().filter_map(|n| Some(port(root, &name, n.parse().ok()?))).collect();
    let is_software = || {
        SOFTWARE_DRIVERS.iter().any(|driver| name.starts_with(driver))
            || root.resolve(&folder).is_some_and(|path| path.starts_with("sys/devices/virtual"))
    };
    let pci_address = address(root, &folder);
    Nic {
        address_unknown: pci_address.is_none() && !is_software(),
        guid: root
            .line(&format!("{folder}/node_guid"))
            .filter(|guid| guid != "0000:0000:0000:0000"),
        ports,
        pci_address,
        name,
        ..Nic::default()
    }
}

/// A copy of sysfs may have lost the `device` link, or have a folder in its place.
fn address(root: &Sysroot, folder: &str) -> Option<String> {
    // A sub-function's device lies below its PCI function.
    let along = |path: &str| Route::along(&root.resolve(path)?).devices.pop();
    along(&format!("{folder}/device")).or_else(|| along(folder)).or_else(|| {
        let event = root.text(&format!("{folder}/device/uevent"))?;
        let address = event.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME="))?;
        pcie::is_address(address).then(|| address.into())
    })
}

fn manages_switches(root: &Sysroot, nic: &Nic, all: &[Nic]) -> bool {
    let Some(address) = &nic.pci_address else { return false };
    let is_fast = nic.ports.iter().any(|port| port.gbit_per_s > Some(FASTEST_MANAGEMENT_PORT));
    if is_fast || root.hex(&format!("{DEVICES}/{address}/vendor")) != Some(MELLANOX) {
        return false;
    }
    let mark =
        |data: &str| if data.contains(MANAGEMENT_MARK) { MANAGEMENT_MARK } else { "" }.into();
    if let Some(mark) = root.excerpt(&format!("{DEVICES}/{address}/vpd"), mark) {
        return !mark.is_empty();
    }
    // Only root may read the mark. No NIC for data has several InfiniBand ports on two lanes.
    let in_slot = all.iter().filter_map(|other| other.pci_address.as_deref());
    in_slot.filter(|other| card_address(other) == card_address(address)).count() > 1
        && nic.ports.iter().all(|port| port.link_layer.as_deref() == Some("InfiniBand"))
        && Link::read(root, address, "max").lanes.is_some_and(|lanes| lanes <= 2)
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
        bond: root.line(&format!("{folder}/gid_attrs/ndevs/0")).and_then(|name| bond(root, name)),
    }
}

/// Only in the modes in which a NIC spreads its queue pairs over the members.
fn bond(root: &Sysroot, interface: String) -> Option<Bond> {
    let file = |interface: &str, file| format!("/sys/class/net/{interface}/{file}");
    let mode = root.line(&file(&interface, "bonding/mode"))?;
    ["802.3ad", "balance-xor"].iter().find(|spreading| mode.starts_with(*spreading))?;
    let members = root.line(&file(&interface, "bonding/slaves"))?;
    let members: Vec<_> = members.split_whitespace().collect();
    // A link that is down has no speed, or -1.
    let speeds = members.iter().filter_map(|member| root.number::<u32>(&file(member, "speed")));
    let speeds: Vec<_> = speeds.filter(|speed| (1..10_000_000).contains(speed)).collect();
    Some(Bond {
        members: members.len() as u32,
        members_up: speeds.len() as u32,
        member_gbit_per_s: f64::from(*speeds.iter().max()?) / 1000.0,
        interface,
    })
}
