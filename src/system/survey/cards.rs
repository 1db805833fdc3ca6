//! What a vendor's driver says of one GPU, in terms that fit both vendors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::system::pcie::Link;

pub(super) const MIG: &str = "MIG";
pub(super) const VGPU: &str = "vGPU";
pub(super) const CONFIDENTIAL: &str = "confidential computing";

/// One card. `None` is what the driver did not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Card {
    pub name: Option<String>,
    pub serial: Option<String>,
    pub uuid: Option<String>,
    /// Versions by part, such as `vbios`.
    pub firmware: BTreeMap<String, String>,
    /// Whether it is passed through to a virtual machine, or is a share of a card.
    pub virtualized: bool,
    /// The best PCIe link that the card and this host have in common.
    pub max_link: Link,
    /// Whether it drops PCIe lanes when idle.
    pub narrows_when_idle: bool,
    pub memory_bytes: Option<u64>,
    /// How much of its memory the host and its peers can map.
    pub visible_memory_bytes: Option<u64>,
    /// Whether its memory corrects errors; `false` too for a card that cannot.
    pub ecc: Option<bool>,
    /// Whether bad memory waits for a reset to be taken out of use.
    pub repair_pending: bool,
    /// Whether bad memory could not be taken out of use.
    pub repair_failed: bool,
    pub power_limit_watts: Option<u32>,
    pub default_power_limit_watts: Option<u32>,
    pub max_clock_mhz: Option<u32>,
    /// The clock that applications are held to, where it was set below its default.
    pub clock_cap_mhz: Option<u32>,
    /// amdgpu's clock policy, such as `auto` or `perf_determinism`.
    pub performance_level: Option<String>,
    /// Compute processes other than this one.
    pub other_processes: Option<u32>,
    /// Modes in which the limits of a whole GPU do not hold, such as `MIG`.
    pub special_modes: Vec<String>,
    /// Its registration with NVIDIA's fabric manager.
    pub fabric: Option<Fabric>,
    /// Its NVLinks, up or down; or for each other card of its hive, the xGMI link as it was at boot.
    pub links: Option<Vec<GpuLink>>,
    /// Its xGMI links as they run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xgmi: Option<XgmiState>,
    /// Its NVLink-C2C links to a Grace CPU, up or down.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub c2c_links: Vec<GpuLink>,
    /// What each of its NVLinks or xGMI links has carried, where the driver counts that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub link_traffic: Vec<LinkTraffic>,
}

impl Card {
    pub(crate) fn live_links(&self) -> impl Iterator<Item = &GpuLink> {
        self.links.iter().flatten().filter(|link| link.up)
    }

    pub(crate) fn is_in_mig_mode(&self) -> bool {
        self.special_modes.iter().any(|mode| mode == MIG)
    }

    pub(crate) fn is_confidential(&self) -> bool {
        self.special_modes.iter().any(|mode| mode == CONFIDENTIAL)
    }

    /// Whether a GPU made of it has only a share of its compute units or of its memory.
    pub(crate) fn is_partitioned(&self) -> bool {
        self.special_modes.iter().any(|mode| mode != CONFIDENTIAL)
    }

    /// Whether its mode takes away peer access.
    pub(crate) fn forbids_peers(&self) -> bool {
        self.special_modes.iter().any(|mode| [MIG, VGPU, CONFIDENTIAL].contains(&mode.as_str()))
    }
}

/// The live state of an AMD card's xGMI links. The driver gives one width and speed for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct XgmiState {
    pub lanes: Option<u32>,
    /// Of each lane.
    pub gbit_per_s: Option<u32>,
    /// The links that are active, where the driver tells.
    pub up: Option<u32>,
    /// The links that are enabled and not active.
    pub down: u32,
}

impl XgmiState {
    /// Of one link, in one direction.
    pub(crate) fn gb_per_s(&self) -> Option<f64> {
        Some(f64::from(self.lanes?) * f64::from(self.gbit_per_s?) / 8.0)
    }
}

/// The data that one link has carried since the driver was loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LinkTraffic {
    /// The driver's number for the link.
    pub link: u32,
    /// On NVLink, what was received.
    pub read_bytes: u64,
    /// On NVLink, what was sent.
    pub written_bytes: u64,
}

impl LinkTraffic {
    /// Both drivers count KiB.
    pub(super) fn of_kib(link: u32, read: u64, written: u64) -> Self {
        Self {
            link,
            read_bytes: read.saturating_mul(1024),
            written_bytes: written.saturating_mul(1024),
        }
    }
}

/// A GPU's place in an NVSwitch fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Fabric {
    /// 0 there is no fabric, 1 not started, 2 in progress, 3 completed.
    pub state: u32,
    /// NVML's code for how it completed; 0 is success.
    pub status: u32,
    /// NVML's mask of its health, where the driver has one.
    pub health_mask: u32,
}

/// One NVLink, C2C or xGMI link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GpuLink {
    pub up: bool,
    /// The PCI address of its far end.
    pub peer: Option<String>,
    /// Whether its far end is an NVSwitch.
    pub to_switch: bool,
    /// In one direction.
    pub gb_per_s: Option<f64>,
}
