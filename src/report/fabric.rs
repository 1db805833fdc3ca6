//! What the fabric test measured between hosts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// The fabric test by one transport. A node's own report has only that node's ports and links.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FabricTest {
    /// `verbs`, `mpi` or `tcp`.
    pub transport: String,
    /// The rounds that it took, those that confirm suspects included.
    pub rounds: u32,
    /// The pairs of ports that exchanged data.
    pub tested_pairs: u64,
    /// All pairs of ports that share a rail.
    pub possible_pairs: u64,
    /// The ports that took part.
    pub ports: Vec<FabricPort>,
    /// Each direction of each tested pair.
    pub links: Vec<FabricLink>,
}

/// One host's way into the fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FabricPort {
    /// Its host.
    pub host: String,
    /// The NIC or the network interface. MPI does not tell which it uses.
    pub name: Option<String>,
    /// The memory that it sent from and received in, such as `G3`.
    pub memory: String,
    /// Its speed, in 10^9 bits per second.
    pub gbit_per_s: Option<f64>,
    /// Its MTU in bytes.
    pub mtu: Option<u32>,
    /// By how much each counter of errors, drops or retransmissions rose, if it did.
    pub counters: BTreeMap<String, u64>,
}

/// One direction between two hosts on one rail.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FabricLink {
    /// The host that sent.
    pub from: String,
    /// The host that received.
    pub to: String,
    /// The name that most hosts have for the rail's NIC, or else the transport.
    pub rail: String,
    /// Its best result, or any damage.
    pub status: Status,
    /// Its best rate.
    pub gb_per_s: Option<f64>,
    /// That rate over the typical one of like ports.
    pub share: Option<f64>,
    /// Why it failed, or what was damaged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
