//! What the ranks know of one another.

use std::fs;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::report;

const CLOCK_TRIALS: usize = 32;

/// The default is a rank of which nothing is known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Member {
    pub host: String,
    /// Tells apart hosts that have the same name.
    boot: String,
    network_namespace: String,
    clock_resolution: Duration,
}

impl Member {
    pub(super) fn this_process() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        Self {
            host: crate::os::host_name(),
            boot: read("/proc/sys/kernel/random/boot_id"),
            network_namespace: namespace.to_string_lossy().into(),
            clock_resolution: (0..CLOCK_TRIALS).map(|_| clock_step()).min().unwrap_or_default(),
        }
    }

    /// A rank that never arrived, on the host that its launcher meant it for.
    pub(super) fn absent(host: String) -> Self {
        Self { host, ..Self::default() }
    }

    /// Equal for the ranks of one host.
    pub(super) fn host_id(&self) -> &str {
        if self.boot.is_empty() { &self.host } else { &self.boot }
    }

    pub(super) fn shares_host_with(&self, other: &Self) -> bool {
        self.host_id() == other.host_id()
    }

    #[cfg(test)]
    pub(crate) fn made_up(host: String) -> Self {
        Self { boot: format!("{:036x}", crc32fast::hash(host.as_bytes())), host, ..Self::default() }
    }

    pub(super) fn shares_loopback_with(&self, other: &Self) -> bool {
        self.shares_host_with(other) && self.network_namespace == other.network_namespace
    }

    /// Its entry in a report, before anything is measured.
    pub(crate) fn listing(&self, rank: u32) -> report::Rank {
        report::Rank {
            rank,
            host: self.host.clone(),
            clock_resolution_seconds: self.clock_resolution.as_secs_f64(),
            ..report::Rank::default()
        }
    }
}

fn clock_step() -> Duration {
    let start = Instant::now();
    std::iter::repeat_with(|| start.elapsed()).find(|step| !step.is_zero()).unwrap_or_default()
}
