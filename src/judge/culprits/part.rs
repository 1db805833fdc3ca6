//! The parts of a host that can be blamed.

use super::edges::Edge;
use crate::system::System;
use crate::system::survey::{PciDevice, Role};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    Host,
    /// A NUMA node, by its index.
    Node(u32),
    /// A PCIe switch or root port, by its address.
    Bridge(String),
    /// A card, by its address, since the runtime may not show it.
    Gpu(String),
    /// By its index.
    Nic(usize),
    /// A storage entry, by its index.
    Storage(u32),
    /// Any other device on the bus, by its address.
    Function(String),
    /// What joins two GPUs or two nodes.
    Link(Box<[Part; 2]>),
}

impl Part {
    pub(super) fn gpu(system: &System, index: u32) -> Self {
        Self::Gpu(system.card_of(index).into())
    }

    pub(super) fn link(from: Self, to: Self) -> Self {
        // Logical GPUs of one card have no link between them.
        if from == to { from } else { Self::Link(Box::new([from, to])) }
    }

    /// The device that a rule knows by this PCI address or port name.
    pub(super) fn named(system: &System, name: &str) -> Self {
        let nic = system.nics.iter().position(|nic| {
            nic.pci_address.as_deref() == Some(name)
                || name.rsplit_once(':').is_some_and(|(own, _)| own == nic.name)
        });
        let device = system.survey.as_ref().and_then(|survey| survey.pci.get(name));
        match nic {
            Some(index) => Self::Nic(index),
            None if device.is_some_and(|device| device.role == Role::Gpu) => Self::Gpu(name.into()),
            None => Self::Function(name.into()),
        }
    }

    /// Equality, in which a link has no direction.
    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Link(own), Self::Link(other)) => own.iter().all(|end| other.contains(end)),
            _ => self == other,
        }
    }

    pub(super) fn address<'a>(&'a self, system: &'a System) -> Option<&'a str> {
        match self {
            Self::Bridge(address) | Self::Gpu(address) | Self::Function(address) => Some(address),
            Self::Nic(index) => system.nics[*index].pci_address.as_deref(),
            Self::Host | Self::Node(_) | Self::Link(_) | Self::Storage(_) => None,
        }
    }

    /// The bridges above it, nearest first. Those of a virtual machine are invented.
    pub(super) fn bridges(&self, system: &System) -> Vec<Self> {
        let survey = system.survey.as_ref().filter(|survey| !survey.platform.virtual_machine);
        let device = survey.and_then(|survey| survey.device(self.address(system)?));
        let above =
            |device: &PciDevice| device.route.devices.iter().rev().skip(1).cloned().collect();
        device.map_or(Vec::new(), above).into_iter().map(Self::Bridge).collect()
    }

    /// Whether it is this device, or leads to it.
    pub(super) fn holds(&self, device: &Self, system: &System) -> bool {
        match self {
            Self::Host => true,
            Self::Bridge(_) => device.bridges(system).contains(self),
            _ => self == device,
        }
    }

    pub(super) fn lies_on(&self, edge: &Edge, system: &System) -> bool {
        match self {
            Self::Link(ends) => ends.iter().all(|end| edge.ends.contains(end)),
            _ => edge.ends.iter().any(|end| self.holds(end, system)),
        }
    }
}
