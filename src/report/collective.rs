//! What `collective` adds to a report.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The calls of one test. Its transfers are its ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CollectiveCalls {
    /// Such as `all-reduce`.
    pub name: String,
    /// The type of the elements, such as `f32`.
    pub element_type: String,
    /// The reduction, such as `sum`.
    pub op: Option<String>,
    /// The rank in each group that alone gives or gets the data.
    pub root: Option<u32>,
    /// Whether the result replaces the input.
    pub in_place: bool,
    /// The size of the larger of a rank's two buffers.
    pub bytes: u64,
    /// The elements of one rank's share, or else of the buffer.
    pub count: u64,
    /// The ranks of one group.
    pub group_size: u32,
    /// The mean time of a call, in the process that took longest. A test with damage has none.
    pub seconds: Option<f64>,
    /// `bytes` over that time, which nccl-tests calls algbw.
    pub algorithm_gb_per_s: Option<f64>,
    /// That rate as a ring would load its links, which nccl-tests calls busbw.
    pub bus_gb_per_s: Option<f64>,
}

/// The library that ran the collectives on GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CollectiveLibrary {
    /// Its file.
    pub path: String,
    /// Such as `NCCL 2.28.9`.
    pub version: String,
    /// Its variables that were set, without any that may hold a secret.
    pub settings: BTreeMap<String, String>,
    /// The transports that its log named, such as `P2P` or `NET/Socket`.
    pub transports: Vec<String>,
}
