//! What the hardware allows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::system::{Gpu, Vendor};

/// The payload rate that a transfer's narrowest part allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Limit {
    /// The rate.
    pub gb_per_s: f64,
    /// The part, and the arithmetic.
    pub basis: String,
}

impl Limit {
    /// Clocks are not exact, so a rate may pass its limit by 1% before it is doubted.
    pub(crate) fn is_exceeded_by(&self, gb_per_s: f64) -> bool {
        gb_per_s > 1.01 * self.gb_per_s
    }

    /// Reads plus writes, from the memory's clock and the width of its bus.
    pub(crate) fn of_memory(gpu: &Gpu) -> Option<Self> {
        // AMD reports half of HBM3's clock, and a fraction of GDDR's that differs by generation.
        let transfers_per_clock = match (gpu.vendor, gpu.architecture.as_str()) {
            (Vendor::Nvidia, _) | (_, "gfx908" | "gfx90a") => 2.0,
            (_, "gfx942" | "gfx950") => 4.0,
            _ => return None,
        };
        let (mhz, bits) = (f64::from(gpu.memory_clock_khz) / 1e3, gpu.memory_bus_bits);
        let gb_per_s = mhz * transfers_per_clock * f64::from(bits) / 8e3;
        let basis = format!("{mhz:.0} MHz x {transfers_per_clock} x {bits} bits / 8");
        (gb_per_s > 0.0).then_some(Self { gb_per_s, basis })
    }
}
