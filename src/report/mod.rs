//! The one data model that every command fills and every format renders.
//!
//! Users keep these reports, so a field is never renamed or removed, and a missing one reads as
//! its default.

mod burn_in;
mod check;
mod cluster;
mod collective;
mod command;
mod comparison;
mod culprit;
mod fabric;
mod fault;
mod finding;
mod limit;
pub(crate) mod load;
mod memtest;
mod nodes;
pub(crate) mod peak;
mod pipe;
mod preset;
mod ranks;
pub(crate) mod rerun;
mod status;
mod tables;
mod test;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use burn_in::*;
pub use check::*;
pub use cluster::*;
pub use collective::*;
pub(crate) use command::{Command, Detail};
pub use comparison::*;
pub use culprit::*;
pub use fabric::*;
pub use fault::*;
pub use finding::*;
pub use limit::Limit;
pub use memtest::*;
pub use peak::Rating;
pub use pipe::*;
pub use preset::*;
pub use ranks::*;
pub use status::Status;
pub use test::*;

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
    /// For `check`, `memtest`, `collective`, `doctor` and `compare`: the parts at fault, worst first.
    pub culprits: Vec<Culprit>,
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
    /// How it measured, defaults included, by the name of the flag. What was moved, and in which
    /// shape, is in each test.
    pub options: BTreeMap<String, String>,
    /// What `--label` gave, by its key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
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
    /// For `compare`: what differs between the reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// With several ranks: how they compare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
    /// For `preset`: which one ran, and what it came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    /// With several ranks: each one, with its own status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<Rank>,
    /// The MPI library that joined the ranks, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<MpiLibrary>,
    /// For `collective` on GPUs: the library that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective_library: Option<CollectiveLibrary>,
    /// For `pipe`: what each transport came to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipe: Option<Pipe>,
}

impl Report {
    pub(crate) fn new(command: Command, system: System) -> Self {
        Self {
            schema: SCHEMA,
            host: system.host.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            command: command.name().into(),
            started: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            system,
            ..Self::default()
        }
    }

    /// A report of this host that knows nothing else yet.
    pub(crate) fn blank(command: Command) -> Self {
        Self::new(command, System { host: crate::os::host_name(), ..System::default() })
    }

    pub(crate) fn kind(&self) -> Option<Command> {
        Command::named(&self.command)
    }

    /// Whether something ended the command before it had planned a test.
    pub(crate) fn ended_early(&self) -> bool {
        self.tests.is_empty() && self.notes.iter().any(|note| note.code == Note::CUT_SHORT)
    }

    /// Fails `peak` or a preset if a GPU runtime is broken, since they cover the whole machine.
    pub(crate) fn with_runtime_fault(mut self) -> Self {
        let covers_machine = matches!(self.kind(), Some(Command::Peak | Command::Preset));
        if let Some(fault) = self.system.runtime_fault().filter(|_| covers_machine) {
            self.notes.push(Note::new("gpu-runtime", fault.consequence()));
            self.status = self.status.worse(Status::Fail);
        }
        self
    }

    /// Such as `check` or `preset a2a`.
    pub(crate) fn full_command(&self) -> String {
        match &self.preset {
            Some(preset) => format!("{} {}", self.command, preset.name),
            None => self.command.clone(),
        }
    }

    /// The payload that was checked, in tests and transfers that it does not list too.
    pub(crate) fn checked_bytes(&self) -> u64 {
        let totals = self.preset.as_ref().and_then(|preset| preset.totals.as_ref());
        let listed = || self.tests.iter().map(Test::checked_bytes).fold(0, u64::saturating_add);
        let of_check = self.check.as_ref().map(|check| check.checked_bytes);
        totals.map(|totals| totals.checked_bytes).or(of_check).unwrap_or_else(listed)
    }

    /// Lowers `status` to the worst of the tests and findings.
    pub(crate) fn settle_status(&mut self) {
        let failed = self.findings.iter().any(Finding::fails);
        let tests = self.tests.iter().map(|test| test.status);
        let statuses = tests.chain(failed.then_some(Status::Fail));
        self.status = statuses.fold(self.status, Status::worse);
    }
}

/// Reads a report's `started`.
pub(crate) fn seconds_since_epoch(started: &str) -> Option<f64> {
    let time = humantime::parse_rfc3339(started).ok()?;
    Some(time.duration_since(std::time::UNIX_EPOCH).ok()?.as_secs_f64())
}

/// The day of a report's `started`, such as `2026-06-14`.
pub(crate) fn day_of(started: &str) -> Option<&str> {
    seconds_since_epoch(started).and(started.get(.."2026-06-14".len()))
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
    // The codes that views and drop-ins act on.
    pub(crate) const CACHE_RESIDENT: &str = "cache-resident";
    pub(crate) const UNGATED: &str = "ungated";
    pub(crate) const STORAGE_ROUTE: &str = "storage-route";
    pub(crate) const NOISY: &str = "noisy";
    pub(crate) const NO_EFFECT: &str = "no-effect";
    pub(crate) const OVER_LIMIT: &str = "over-limit";
    pub(crate) const UNVERIFIED: &str = "unverified";
    pub(crate) const OVERSUBSCRIBED: &str = "oversubscribed";
    pub(crate) const OTHER_GPU_MAY_COPY: &str = "other-gpu-may-copy";
    pub(crate) const NO_GPU_MEMORY: &str = "no-gpu-memory";
    /// Its text is the error that ended the command.
    pub(crate) const NO_CULPRIT: &str = "no-culprit";
    pub(crate) const SHARED_GPUS: &str = "shared-gpus";
    pub(crate) const CUT_SHORT: &str = "cut-short";

    /// The text of that note in a draft.
    pub(crate) const KILLED: &str =
        "the run was killed at or after this test, as a launcher does when a rank dies";

    pub(crate) fn new(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.into(), text: text.into() }
    }
}
