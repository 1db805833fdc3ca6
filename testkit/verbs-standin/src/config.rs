//! The settings, as JSON in `VERBS_STANDIN`:
//!
//! ```json
//! { "folder": "/tmp/fabric", "devices": [ { "name": "mlx5_0", "lid": 1, "rail": 0, "dead": "send" } ] }
//! ```

use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = std::env::var("VERBS_STANDIN").expect("VERBS_STANDIN is set");
    serde_json::from_str(&text).expect("VERBS_STANDIN holds the settings")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Processes that name the same folder are on one fabric.
    pub folder: PathBuf,
    pub devices: Vec<Device>,
}

/// A NIC with one port. What is said of its cable does not hold from the NIC to itself.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    pub name: String,
    /// Unique on the fabric, on Ethernet too.
    pub lid: u16,
    /// The switch plane that it is cabled to. Different rails do not meet.
    pub rail: u32,
    /// Whether its port has no link.
    pub down: bool,
    /// Makes it a RoCE port with this GID table.
    pub gids: Vec<Ipv6Addr>,
    pub mtu: u32,
    /// The partition key table. A key without the top bit is a limited membership.
    pub pkeys: Vec<u16>,
    /// The port's rate, each way.
    pub gbit_per_s: f64,
    /// Lower rates of its cable.
    pub send_gbit_per_s: Option<f64>,
    pub receive_gbit_per_s: Option<f64>,
    /// A lower rate from and to a GPU's memory.
    pub gpu_gbit_per_s: Option<f64>,
    /// Its cable loses the data that goes this way. A request fails when its retries run out.
    pub dead: Option<Way>,
    /// The LIDs that it cannot exchange anything with.
    pub dead_to: Vec<u16>,
    /// Whether its requests over the cable never complete, not even with an error.
    pub hangs: bool,
    /// Its cable flips a bit in each request of 4 KiB or more that goes this way.
    pub corrupts: Option<Way>,
    /// A file with a number, which rises whenever it sends over the cable.
    pub rising_counter: Option<PathBuf>,
    /// As without a peer-memory module.
    pub refuses_gpu_memory: bool,
    /// How many of a process's changes to RTR fail with `ETIMEDOUT` before one succeeds.
    pub connect_timeouts: u32,
    /// Its options for enhanced connection establishment. A pair that has them and does not set
    /// them runs at half the rate.
    pub ece: Option<u32>,
    /// What it answers when it is also loaded as `libmlx5.so.1`.
    pub has_data_direct: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Way {
    Send,
    Receive,
    Both,
}

impl Default for Device {
    fn default() -> Self {
        Self {
            name: "mlx5_0".into(),
            lid: 1,
            rail: 0,
            down: false,
            gids: Vec::new(),
            mtu: 4096,
            pkeys: vec![0xffff],
            gbit_per_s: 1.0,
            send_gbit_per_s: None,
            receive_gbit_per_s: None,
            gpu_gbit_per_s: None,
            dead: None,
            dead_to: Vec::new(),
            hangs: false,
            corrupts: None,
            rising_counter: None,
            refuses_gpu_memory: false,
            connect_timeouts: 0,
            ece: None,
            has_data_direct: false,
        }
    }
}

impl Device {
    pub fn is_ethernet(&self) -> bool {
        !self.gids.is_empty()
    }

    pub fn gid(&self, index: usize) -> Option<Ipv6Addr> {
        let own = || Ipv6Addr::new(0xfe80, 0, 0, 0, 0xa088, 0xc203, 0, self.lid);
        if self.is_ethernet() { self.gids.get(index).copied() } else { (index == 0).then(own) }
    }

    /// Whether data gets from here to there.
    pub fn reaches(&self, to: &Self) -> bool {
        let is_cut = self.dead_to.contains(&to.lid) || to.dead_to.contains(&self.lid);
        let meet = self.rail == to.rail && !is_cut && !self.suffers(to, |device| device.dead);
        !self.down && !to.down && (self.lid == to.lid || meet)
    }

    /// Whether data from here to there meets with a fault of either cable.
    pub fn suffers(&self, to: &Self, fault: fn(&Self) -> Option<Way>) -> bool {
        let holds = |device, way| fault(device).is_some_and(|of| of == way || of == Way::Both);
        self.lid != to.lid && (holds(self, Way::Send) || holds(to, Way::Receive))
    }
}
