//! With several ranks: each one, with its own status.

/// With several ranks: each one, with its own status.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
#[non_exhaustive]
pub struct Rank {}
