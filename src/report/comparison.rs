//! For `compare`: what differs between the reports.

/// For `compare`: what differs between the reports.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
#[non_exhaustive]
pub struct Comparison {}
