//! What the memory test covered and found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much of a memory was tested.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Coverage {
    /// The bytes that were written and checked.
    pub tested_bytes: u64,
    /// The size of the memory.
    pub total_bytes: u64,
    /// Why less than all its free memory was tested, unless a size was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<String>,
}

impl Coverage {
    pub(crate) fn percent(&self) -> f64 {
        100.0 * self.tested_bytes as f64 / self.total_bytes.max(1) as f64
    }
}

/// The course of a memory test. Offsets count within the tested bytes, and are not physical.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryTest {
    /// The stages that ran, in order.
    pub stages: Vec<MemoryStage>,
    /// All the damage, of which the test's faults name the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<DamageSummary>,
    /// The regions that were slow in every sweep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slow_regions: Vec<SlowRegion>,
}

/// The sweeps of one kind, over all passes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryStage {
    /// Such as `keyed` or `march`.
    pub name: String,
    /// How many there were.
    pub sweeps: u64,
    /// Their time.
    pub seconds: f64,
    /// The bytes that they read and wrote.
    pub traffic_bytes: u64,
    /// The traffic of the slowest.
    pub slowest_gb_per_s: Option<f64>,
}

/// Any amount of damage, in a few figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct DamageSummary {
    /// How often a read of 16 bytes was wrong.
    pub wrong_reads: u64,
    /// The offset of the first such read.
    pub first_offset: u64,
    /// The offset of the last.
    pub last_offset: u64,
    /// The positions within 8-byte words that were 1 in place of 0.
    pub raised_bits: Vec<u32>,
    /// Those that were 0 in place of 1.
    pub lowered_bits: Vec<u32>,
    /// The distance between wrong reads is always a multiple of this.
    pub stride_bytes: Option<u64>,
}

/// A part of a memory that is slower than the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SlowRegion {
    /// Where it starts.
    pub offset: u64,
    /// Its size.
    pub length: u64,
    /// Its best rate over the median of the regions.
    pub share_of_others: f64,
}
