//! The processes that took part, and the MPI that joined them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// One process of several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Rank {
    /// Its number, from 0.
    pub rank: u32,
    /// The host that it ran on.
    pub host: String,
    /// The worst status of what it took part in.
    pub status: Status,
    /// The shortest step that its clock was seen to make.
    pub clock_resolution_seconds: f64,
}

/// The MPI library that was loaded, and how the ranks were started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MpiLibrary {
    /// Its file.
    pub path: String,
    /// The first line of what it says about itself.
    pub version: String,
    /// Its binary interface: `openmpi`, `mpich` or `standard`.
    pub abi: String,
    /// What started the ranks: `openmpi`, `hydra` or `slurm`.
    pub launcher: String,
    /// The MCA, UCX, libfabric and MPICH settings in force, by their environment variable.
    pub settings: BTreeMap<String, String>,
}
