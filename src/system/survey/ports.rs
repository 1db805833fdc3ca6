//! How each RDMA port is set up.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::system::{Sysroot, System, nics};

/// As many as a transfer chooses among.
const GIDS_READ: u32 = 256;

/// One RDMA port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PortSetup {
    /// The port's folder in sysfs.
    pub folder: String,
    /// Such as `LinkUp`, `Polling` or `Disabled`.
    pub physical_state: Option<String>,
    /// Its NIC's type: `CA` for InfiniBand and RoCE, and others such as `RNIC` for iWARP.
    pub node_type: Option<String>,
    /// The types among its GIDs, such as `RoCE v2`.
    pub gid_types: Vec<String>,
    /// Whether all its RoCE v2 GIDs are link-local, as on an interface without an IP address.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_link_local: bool,
    /// Its Ethernet interface.
    pub interface: Option<String>,
    pub interface_mtu: Option<u32>,
}

/// A capture gets an address of the same scope in place of the host's own.
fn is_link_local(root: &Sysroot, file: &str) -> Option<bool> {
    const LINK_LOCAL: &str = "fe80::";
    let scope = |text: &str| {
        let is_local = |gid: Ipv6Addr| {
            gid.to_ipv4_mapped().map_or(gid.is_unicast_link_local(), |v4| v4.is_link_local())
        };
        text.trim()
            .parse()
            .map_or("", |gid| if is_local(gid) { LINK_LOCAL } else { "2001:db8::" })
            .into()
    };
    root.excerpt(file, scope).filter(|kept| !kept.is_empty()).map(|kept| kept == LINK_LOCAL)
}

pub(super) fn read(root: &Sysroot, system: &System) -> BTreeMap<String, PortSetup> {
    let mut ports = BTreeMap::new();
    for nic in &system.nics {
        for port in &nic.ports {
            let folder = nics::port_folder(&nic.name, port.number);
            let attribute = |kind, gid| root.line(&format!("{folder}/gid_attrs/{kind}/{gid}"));
            let types: Vec<_> =
                (0..GIDS_READ).filter_map(|gid| Some((gid, attribute("types", gid)?))).collect();
            let routed = types.iter().filter(|(_, kind)| kind == "RoCE v2");
            let scopes: Vec<_> = routed
                .map(|(gid, _)| is_link_local(root, &format!("{folder}/gids/{gid}")))
                .collect();
            let kinds = types.into_iter().map(|(_, kind)| kind);
            let mut gid_types: Vec<_> = kinds.filter(|kind| kind.contains("RoCE v")).collect();
            gid_types.sort();
            gid_types.dedup();
            let interface = (0..GIDS_READ).find_map(|gid| attribute("ndevs", gid));
            let setup = PortSetup {
                physical_state: nics::state(root, &format!("{folder}/phys_state")),
                node_type: nics::state(root, &format!("{}/{}/node_type", nics::FOLDER, nic.name)),
                interface_mtu: interface
                    .as_ref()
                    .and_then(|name| root.number(&format!("/sys/class/net/{name}/mtu"))),
                only_link_local: !scopes.is_empty()
                    && scopes.iter().all(|&scope| scope == Some(true)),
                gid_types,
                interface,
                folder,
            };
            ports.insert(format!("{}:{}", nic.name, port.number), setup);
        }
    }
    ports
}
