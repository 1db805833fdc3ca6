//! For `peak`: the labels of its tests' places, which saved reports hold, and the user's own kernel.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const DRIVER_COPY: &str = "driver copy";
pub(crate) const LINK_DIRECTIONS: [&str; 2] = ["to GPU", "from GPU"];
/// These follow the size in the label of a row.
pub(crate) const AMD_SHAPES: &str = ", AMD's shapes";
pub(crate) const NON_TEMPORAL: &str = ", non-temporal";
pub(crate) const PINNED_ROW: &str = "pinned, copy engine";
pub(crate) const PAGEABLE_ROW: &str = "pageable, copy engine";

pub(crate) fn memory_table(memory: impl Display) -> String {
    format!("{memory} memory")
}

pub(crate) fn link_table(gpu: u32) -> String {
    format!("G{gpu} host link")
}

/// A user's own kernel, against what the memory can do. Rates here are traffic: bytes read plus
/// bytes written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Rating {
    /// The memory that it was rated against, such as `G0`.
    pub memory: String,
    /// What the kernel read.
    pub read_bytes: u64,
    /// What the kernel wrote.
    pub written_bytes: u64,
    /// How long it took.
    pub elapsed_seconds: f64,
    /// Its rate.
    pub traffic_gb_per_s: f64,
    /// The rate measured here for that mix of reads and writes.
    pub attainable_gb_per_s: Option<f64>,
    /// The rate that the memory's clock and width allow.
    pub theoretical_gb_per_s: Option<f64>,
}
