//! What `check` concluded.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, Limit, Status};

/// A verdict on every path of a node, and with several ranks on every node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Check {
    /// How often all paths were gone through: more than once in a burn-in.
    pub rounds: u64,
    /// The bytes that were checked, in all rounds and attempts.
    pub checked_bytes: u64,
    /// This node's paths. After a burn-in, each as it was in its worst round.
    pub paths: Vec<CheckedPath>,
    /// What the verdict on this node does not cover.
    pub untested: Vec<Untested>,
    /// For a burn-in: what it saw over time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burn_in: Option<super::BurnIn>,
    /// With several ranks: what each found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<CheckedNode>,
    /// With several hosts: what each transport measured between them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fabric: Vec<super::FabricTest>,
    /// In a node's own report: the culprits of its cluster that belong to no host. They are not in
    /// its status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_culprits: Vec<super::Culprit>,
}

/// A device, a path or a kind of path that was not measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Untested {
    /// The name of the path or of the kind.
    pub what: String,
    /// The reason.
    pub why: String,
}

impl Untested {
    pub(crate) fn new(what: impl Into<String>, why: impl Into<String>) -> Self {
        Self { what: what.into(), why: why.into() }
    }
}

/// One data path, against what it should do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckedPath {
    /// Such as `host to G0`.
    pub name: String,
    /// What sort of path it is.
    pub kind: PathKind,
    /// The verdict.
    pub verdict: PathVerdict,
    /// The index of its test in the report.
    pub test: Option<usize>,
    /// The best attempt's rate: traffic for a memory, payload for a link, and bus bandwidth for a
    /// collective.
    pub gb_per_s: Option<f64>,
    /// The standard error of that rate, as a share of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noise: Option<f64>,
    /// What the hardware should allow, counted the same way.
    pub limit: Option<Limit>,
    /// The rate under which it is slow, from the limit or a profile.
    pub floor_gb_per_s: Option<f64>,
    /// The rate from which it passes without remark.
    pub pass_gb_per_s: Option<f64>,
    /// What it has in common with the paths that it is compared with.
    pub siblings: String,
    /// Its rate over their median.
    pub share_of_siblings: Option<f64>,
    /// Its rate over the best of theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_best: Option<f64>,
    /// After a burn-in: its worst round, and the spread of its rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_rounds: Option<super::OverRounds>,
    /// How often it was measured.
    pub attempts: u32,
    /// The likely cause of any verdict but `pass`.
    pub cause: Option<String>,
    /// Whether a waiver keeps it out of the report's status.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub waived: bool,
}

impl CheckedPath {
    /// What it makes of its report.
    pub(crate) fn status(&self) -> Status {
        if self.is_waived_failure() { Status::Pass } else { self.verdict.status() }
    }

    /// Whether only a waiver keeps it from failing its report.
    pub(crate) fn is_waived_failure(&self) -> bool {
        self.waived && self.verdict > PathVerdict::Marginal
    }
}

/// The sorts of path. A profile's floors go by these names.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PathKind {
    /// A copy within a NUMA node, by all its cores.
    #[default]
    HostMemory,
    /// A copy within a GPU's memory.
    GpuMemory,
    /// From pinned host memory, by a copy engine.
    HostToGpu,
    /// To pinned host memory, by a copy engine.
    GpuToHost,
    /// Both at once.
    HostBothWays,
    /// From one GPU to another.
    GpuToGpu,
    /// Every GPU to every other, at once.
    AllToAll,
    /// RDMA through a NIC and back.
    Nic,
    /// Messages between ranks.
    Messages,
    /// A whole GPU that could not be measured.
    Gpu,
    /// Between the host and all its GPUs, at once.
    HostLinks,
    /// A copy from one NUMA node to another.
    HostToHost,
    /// Every free byte of a GPU's memory, written and checked.
    MemoryTest,
    /// In a burn-in: all memories, links and NICs, loaded together.
    AllAtOnce,
    /// RDMA out of a GPU's memory, through its nearest NIC and back.
    GpuNic,
    /// One direction between a port and the other hosts.
    Fabric,
    /// An all-reduce by NCCL or RCCL, on the GPUs of a node or of all nodes.
    Collective,
    /// Direct reads or writes between host memory and a folder, file or device.
    Storage,
}

impl PathKind {
    /// In the order in which they are measured and shown.
    pub(crate) const ALL: [Self; 18] = [
        Self::HostMemory,
        Self::HostToHost,
        Self::MemoryTest,
        Self::GpuMemory,
        Self::HostToGpu,
        Self::GpuToHost,
        Self::HostBothWays,
        Self::HostLinks,
        Self::GpuToGpu,
        Self::AllToAll,
        Self::Collective,
        Self::Nic,
        Self::GpuNic,
        Self::Storage,
        Self::AllAtOnce,
        Self::Fabric,
        Self::Messages,
        Self::Gpu,
    ];

    /// The word that stands for it in flags, profiles and JSON.
    pub(crate) fn name(self) -> String {
        super::load::saved_word(self)
    }

    /// Whether its data crosses the host link of each of its devices.
    pub(crate) fn loads_host_link(self) -> bool {
        use PathKind::{GpuNic, GpuToHost, HostBothWays, HostLinks, HostToGpu, Nic};
        matches!(self, HostToGpu | GpuToHost | HostBothWays | HostLinks | Nic | GpuNic)
    }

    pub(crate) fn uses_gpu(self) -> bool {
        !matches!(
            self,
            Self::HostMemory
                | Self::HostToHost
                | Self::Nic
                | Self::AllAtOnce
                | Self::Messages
                | Self::Storage
                | Self::Fabric
        )
    }
}

/// The verdict on a path.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PathVerdict {
    // From mildest to worst.
    /// Not measured.
    #[default]
    Skipped,
    /// Intact, and fast enough as far as can be told.
    Pass,
    /// Intact, and between its floor and its pass mark.
    Marginal,
    /// Too slow while something else was using it.
    Busy,
    /// Too slow.
    Slow,
    /// It should have been there to measure.
    Fail,
    /// It could not finish.
    Error,
    /// Data was damaged.
    Corrupt,
}

impl PathVerdict {
    /// The word that stands for it in every format.
    pub fn name(self) -> &'static str {
        ["skipped", "pass", "marginal", "busy", "slow", "fail", "error", "corrupt"][self as usize]
    }

    /// What it makes of its report.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::Skipped => Status::Skipped,
            Self::Pass | Self::Marginal => Status::Pass,
            Self::Busy | Self::Slow => Status::Slow,
            Self::Fail => Status::Fail,
            Self::Error => Status::Error,
            Self::Corrupt => Status::Corrupt,
        }
    }
}

/// What one rank found on its node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckedNode {
    /// The rank.
    pub rank: u32,
    /// Its host.
    pub host: String,
    /// The verdict on the node.
    pub status: Status,
    /// Its paths, also judged against the same paths of the other nodes.
    pub paths: Vec<CheckedPath>,
    /// The rules that warn or fail there.
    pub findings: Vec<Finding>,
    /// What the verdict on it does not cover.
    pub untested: Vec<Untested>,
    /// The serial number of its chassis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// Its processor's model name.
    pub cpu_model: String,
    /// How many GPUs it has of each model.
    pub gpus: BTreeMap<String, usize>,
    /// Those of its kernel, drivers and firmware, by name.
    pub versions: BTreeMap<String, String>,
}
