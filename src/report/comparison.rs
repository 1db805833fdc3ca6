//! For `compare`: what differs between the reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// For `compare`: what differs between the reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Comparison {
    /// What each report was held against.
    pub reference: ReferenceKind,
    /// The share of speed below which a change never counts, however quiet the samples.
    pub tolerance: f64,
    /// Each report's outcome, the worst first.
    pub reports: Vec<ComparedReport>,
}

/// What a report is held against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReferenceKind {
    /// The median of the reports from like hardware.
    #[default]
    Fleet,
    /// An earlier report.
    Baseline,
}

/// One report, held against its reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ComparedReport {
    /// Its file.
    pub file: String,
    /// The host that wrote it.
    pub host: String,
    /// The command that made it, such as `check` or `preset a2a`.
    pub command: String,
    /// Its processor and GPUs.
    pub hardware: String,
    /// The file of its baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    /// `slow` if something is slower, `fail` if something failed or is missing, `skipped` if there
    /// was nothing to hold it against, and otherwise `pass`.
    pub status: Status,
    /// Why there was nothing to hold it against.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// How many of its rates and latencies were compared.
    pub figures: u64,
    /// The results that differ, the worst first.
    pub changes: Vec<Change>,
    /// The versions and settings that differ.
    pub settings: Vec<SettingChange>,
}

/// A result that differs from the reference by more than the noise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Change {
    /// In which way.
    pub kind: ChangeKind,
    /// The name of the test, or of the rule that failed.
    pub name: String,
    /// The transfer. Without it, the change is in the test's wall-clock total or in no test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    /// Its rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gb_per_s: Option<f64>,
    /// The reference's rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_gb_per_s: Option<f64>,
    /// In place of a rate: its latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_seconds: Option<f64>,
    /// The reference's latency.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference_latency_seconds: Option<f64>,
    /// Its speed over the reference's: below 1 is slower, for a latency too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_reference: Option<f64>,
    /// The share of speed that noise alone could have cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noise: Option<f64>,
    /// For `failed`: what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The way in which a result differs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChangeKind {
    /// Data was damaged, a test could not finish, or a rule newly failed.
    Failed,
    /// It is slower.
    #[default]
    Slower,
    /// The reference measured it, and this report did not.
    Missing,
    /// It is faster, which does not count against the report.
    Faster,
}

/// A version or setting that differs from the reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct SettingChange {
    /// Such as `kernel` or `G0 firmware vbios`.
    pub name: String,
    /// Its value, if the report has one.
    pub value: Option<String>,
    /// The baseline's value, or that of most of the fleet.
    pub reference: Option<String>,
}
