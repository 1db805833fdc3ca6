//! The one data model that every command fills and every format renders.
//!
//! Users keep these reports, so a field is never renamed or removed, and a missing one reads as
//! its default.

mod check;
mod cluster;
mod fault;
mod pipe;
mod preset;
mod ranks;
mod rating;
mod status;
mod test;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use check::{Check, CheckedNode, CheckedPath, PathKind, PathVerdict};
pub use cluster::*;
pub use fault::{Fault, FaultKind};
pub use pipe::*;
pub use preset::*;
pub use ranks::*;
pub use rating::Rating;
pub use status::Status;
pub use test::{HostPages, Limit, Percentiles, Place, Test, Transfer};

use crate::system::System;

/// The version of the format that this release writes.
pub const SCHEMA: u32 = 1;

/// All that one command found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The version of the format.
    pub schema: u32,
    /// The worst status of the tests and findings.
    pub status: Status,
    /// The host that wrote the report.
    pub host: String,
    /// busmark's version.
    pub version: String,
    /// The command that made the report, such as `run` or `peak`.
    pub command: String,
    /// The whole command line.
    pub arguments: Vec<String>,
    /// When the command started, in RFC 3339.
    pub started: String,
    /// How long it took.
    pub elapsed_seconds: f64,
    /// The seed of the payload's pattern.
    pub seed: Option<u32>,
    /// The options in force, defaults included, by the name of their flag.
    pub options: BTreeMap<String, String>,
    /// The host's devices.
    pub system: System,
    /// What was measured, in order.
    pub tests: Vec<Test>,
    /// The host's settings, judged.
    pub findings: Vec<Finding>,
    /// Remarks on the whole run.
    pub notes: Vec<Note>,
    /// For `check`: the verdict on every path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// For `peak`: the user's own kernel, against the attainable peak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rating: Option<Rating>,
    /// With several ranks: how they compare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
    /// For `preset`: which one ran, and what it came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    /// With several ranks: each one, with its own status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// For `pipe`: what each transport came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipe: Option<Pipe>,
}

impl Report {
    pub(crate) fn new(command: &str, system: System) -> Self {
        Self {
            schema: SCHEMA,
            host: system.host.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            command: command.into(),
            started: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            system,
            ..Self::default()
        }
    }

    /// Lowers `status` to the worst of the tests and findings.
    pub(crate) fn settle_status(&mut self) {
        let failed = self.findings.iter().any(|finding| finding.status == FindingStatus::Fail);
        let tests = self.tests.iter().map(|test| test.status);
        let statuses = tests.chain(failed.then_some(Status::Fail));
        self.status = statuses.fold(self.status, Status::worse);
    }
}

/// A remark that bears on how a number should be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Note {
    /// A stable name for scripts, such as `serialized`.
    pub code: String,
    /// The remark, for people.
    pub text: String,
}

impl Note {
    pub(crate) fn new(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.into(), text: text.into() }
    }
}

/// One rule's verdict on the host's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's stable name, such as `iommu`.
    pub rule: String,
    /// The verdict.
    pub status: FindingStatus,
    /// What was read.
    pub evidence: String,
    /// What the setting costs.
    pub consequence: String,
    /// What to do about it.
    pub fix: String,
}

/// A rule's verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FindingStatus {
    /// As it should be.
    Pass,
    /// A setting that may cost speed.
    Warn,
    /// Something is broken.
    Fail,
    /// It could not be read.
    #[default]
    Unknown,
    /// The rule does not apply to this host.
    #[serde(rename = "n/a")]
    NotApplicable,
}
