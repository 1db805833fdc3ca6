//! What a vendor's driver says of one GPU, in terms that fit both vendors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::system::pcie::Link;

/// One card. `None` is what the driver did not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Card {
    pub name: Option<String>,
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
    /// Its NVLink or xGMI links, up or down.
    pub links: Option<Vec<GpuLink>>,
}

impl Card {
    pub(crate) fn live_links(&self) -> impl Iterator<Item = &GpuLink> {
        self.links.iter().flatten().filter(|link| link.up)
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
}

/// One NVLink or xGMI link.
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
