//! The part that a verdict blames.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// The smallest part that explains some of what went wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Culprit {
    /// The host that has it. It is empty for a part with a `scope`, and for a rank whose host is not
    /// known.
    pub host: String,
    /// The rank that checked that host.
    pub rank: u32,
    /// Such as `G3`, `C1` or `mlx5_0`, or the PCI address of a switch or of a device without a
    /// name. `None` where the whole host is meant.
    pub device: Option<String>,
    /// The other device or host, where only the link between two is bad.
    pub peer: Option<String>,
    /// The device's role, where only one direction is bad.
    pub direction: Option<Direction>,
    /// The worst that it does.
    pub status: Status,
    /// The part and the evidence, for people.
    pub text: String,
    /// What it is, if it is no part of any one host. It then rejects no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// The device's PCI address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pci_address: Option<String>,
    /// The serial number of a GPU, or of the chassis that holds any part but a GPU or a NIC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// A GPU's UUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// A NIC's node GUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
}

/// The parts of a cluster that belong to no host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scope {
    /// One rail of all hosts, or of neighbouring ones: a switch.
    Rail,
    /// The links between groups of hosts: uplinks or the spine.
    Groups,
    /// Everything between the hosts.
    Fabric,
    /// The MPI library.
    Mpi,
    /// NCCL or RCCL, with its settings.
    Nccl,
}

impl Scope {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rail => "rail",
            Self::Groups => "links between groups",
            Self::Fabric => "fabric",
            Self::Mpi => "MPI library",
            Self::Nccl => "collective library",
        }
    }
}

/// One direction of a device's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Direction {
    /// Away from the device.
    Send,
    /// Towards it.
    Receive,
}

impl Culprit {
    /// Adds the culprits of one node to those of a cluster. Both hosts of a bad pair tell of it.
    pub(crate) fn merge(all: &mut Vec<Self>, of_node: Vec<Self>) {
        for new in of_node {
            let is_same = |known: &Self| {
                let is_mirrored = known.peer.as_ref() == Some(&new.host)
                    && new.peer.as_ref() == Some(&known.host);
                (is_mirrored || new.scope.is_some()) && known.text == new.text
            };
            if new.peer.is_none() && new.scope.is_none() || !all.iter().any(is_same) {
                all.push(new);
            }
        }
    }

    /// Whether it makes this node fail.
    pub(crate) fn concerns(&self, node: &super::CheckedNode) -> bool {
        self.scope.is_none() && (self.rank == node.rank || self.peer.as_ref() == Some(&node.host))
    }

    pub(crate) fn sort_worst_first(culprits: &mut [Self]) {
        culprits.sort_by_key(|culprit| std::cmp::Reverse(culprit.status as u8));
    }
}
