//! The ways between surveyed devices.

use super::{Card, PciDevice, Sample, Survey};
use crate::system::pcie::{Link, card_address};
use crate::system::{Gpu, System, Vendor};

/// One PCIe link on a device's way to the host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop<'a> {
    /// Its upper end, if one is visible and real.
    pub port: Option<&'a PciDevice>,
    /// Its lower end.
    pub device: &'a PciDevice,
    /// What it should run at: the best that both ends have.
    pub expected: Link,
}

impl Hop<'_> {
    /// What it runs at. Either end can tell.
    pub(crate) fn state(&self, sample: &Sample) -> Link {
        let ends = [Some(self.device), self.port].into_iter().flatten();
        let states = ends.filter_map(|end| sample.devices.get(&end.address));
        states.fold(Link::default(), |link, state| link.or(state.link))
    }
}

/// What joins two devices. For PCIe it is the highest thing crossed, where that is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LinkKind {
    SameGpu,
    Nvlink,
    Xgmi,
    Switch,
    Socket,
    Sockets,
    Pcie,
}

impl LinkKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::SameGpu => "self",
            Self::Nvlink => "nvlink",
            Self::Xgmi => "xgmi",
            Self::Switch => "switch",
            Self::Socket => "socket",
            Self::Sockets => "sockets",
            Self::Pcie => "pcie",
        }
    }

    /// Whether it is a link of the GPUs' own.
    pub(crate) fn is_gpu_link(self) -> bool {
        matches!(self, Self::Nvlink | Self::Xgmi)
    }
}

/// How two devices are joined.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Connection {
    pub kind: LinkKind,
    /// The live NVLinks between them.
    pub links: Option<u32>,
    /// 1 for a direct link or a switch, 2 through one socket, 3 through two.
    pub hops: Option<u32>,
    /// The sum of the live NVLink or xGMI links, in one direction.
    pub gb_per_s: Option<f64>,
}

impl Connection {
    fn new(kind: LinkKind, hops: Option<u32>) -> Self {
        Self { kind, links: None, hops, gb_per_s: None }
    }

    /// A weight that orders paths, on the scale of AMD's tools.
    pub(crate) fn distance(&self) -> Option<u32> {
        match (self.kind, self.hops?) {
            (LinkKind::Nvlink | LinkKind::Xgmi, hops) => hops.checked_mul(15),
            (_, 3) => Some(72),
            (_, hops) => hops.checked_mul(20),
        }
    }
}

impl Survey {
    pub(crate) fn device(&self, address: &str) -> Option<&PciDevice> {
        self.pci.get(address).or_else(|| self.pci.get(&card_address(address)))
    }

    pub(crate) fn card(&self, address: &str) -> Option<&Card> {
        self.cards.get(address).or_else(|| self.cards.get(&card_address(address)))
    }

    /// Whether a GPU is only a share of its card, to which the card's limits do not apply.
    pub(crate) fn is_partition(&self, system: &System, gpu: &Gpu) -> bool {
        let is_other_share =
            |other: &Gpu| other.ordinal != gpu.ordinal && other.shares_card_with(gpu);
        self.card(&gpu.pci_address).is_some_and(Card::is_partitioned)
            || system.gpus.iter().any(is_other_share)
    }

    /// The links from a device up to the host. A hypervisor invents the ports above a device, so
    /// in a virtual machine there is only the device's own link, as its driver knows it.
    pub(crate) fn hops(&self, address: &str) -> Vec<Hop<'_>> {
        let Some(device) = self.device(address) else { return Vec::new() };
        if self.platform.virtual_machine || device.route.devices.len() == 1 {
            let driver = self.card(address).map(|card| card.max_link).unwrap_or_default();
            let mut hop = Hop { port: None, device, expected: driver.or(device.max_link) };
            // The driver may have been misled by an invented port, and the link be better.
            let state = hop.state(&self.at_rest);
            hop.expected.generation =
                hop.expected.generation.and(hop.expected.generation.max(state.generation));
            hop.expected.lanes = hop.expected.lanes.and(hop.expected.lanes.max(state.lanes));
            return vec![hop];
        }
        device.route.links().filter_map(|(_, lower)| self.hop_above(lower)).collect()
    }

    /// The link whose lower end this is, as sysfs shows it.
    pub(crate) fn hop_above(&self, address: &str) -> Option<Hop<'_>> {
        let device = self.pci.get(address)?;
        let port = device.route.links().next()?.0.and_then(|port| self.pci.get(port));
        let expected = device.max_link.common(port.unwrap_or(device).max_link);
        Some(Hop { port, device, expected })
    }

    /// The way between two devices over PCIe.
    pub(crate) fn pcie_connection(&self, from: &str, to: &str) -> Connection {
        let place = || {
            let (from, to) = (self.device(from)?, self.device(to)?);
            let socket =
                |device: &PciDevice| self.settings.socket_of_node.get(&device.numa_node_id?);
            Some(match from.route.shared_depth(&to.route) {
                _ if self.platform.virtual_machine => return None,
                2.. => (LinkKind::Switch, 1),
                1 => (LinkKind::Socket, 2),
                _ if self.settings.sockets() == 1 || socket(from)? == socket(to)? => {
                    (LinkKind::Socket, 2)
                }
                _ => (LinkKind::Sockets, 3),
            })
        };
        let known = place().map(|(kind, hops)| Connection::new(kind, Some(hops)));
        known.unwrap_or(Connection::new(LinkKind::Pcie, None))
    }

    /// The best way between two of a snapshot's GPUs.
    pub(crate) fn connection(&self, system: &System, from: usize, to: usize) -> Option<Connection> {
        let (gpu, peer) = (system.gpus.get(from)?, system.gpus.get(to)?);
        if gpu.ordinal == peer.ordinal {
            return Some(Connection::new(LinkKind::SameGpu, Some(0)));
        }
        let live = |gpu: &Gpu| self.card(&gpu.pci_address).into_iter().flat_map(Card::live_links);
        let far_end = Some(card_address(&peer.pci_address));
        let mut links: Vec<_> = live(gpu).filter(|link| link.peer == far_end).collect();
        if links.is_empty() {
            // Through switches, a pair has as many links as its poorer GPU.
            let switched = live(peer).filter(|link| link.to_switch).count();
            links = live(gpu).filter(|link| link.to_switch).take(switched).collect();
        }
        let told = gpu.peers.get(to).cloned().unwrap_or_default();
        let gb_per_s =
            links.iter().map(|link| link.gb_per_s).sum::<Option<f64>>().filter(|&rate| rate > 0.0);
        Some(match gpu.vendor {
            Vendor::Nvidia if !links.is_empty() => Connection {
                kind: LinkKind::Nvlink,
                links: Some(links.len() as u32),
                hops: Some(1),
                gb_per_s,
            },
            _ if !links.is_empty() || told.kind.as_deref() == Some(LinkKind::Xgmi.name()) => {
                Connection { gb_per_s, ..Connection::new(LinkKind::Xgmi, told.hops.or(Some(1))) }
            }
            _ => self.pcie_connection(&gpu.pci_address, &peer.pci_address),
        })
    }
}
