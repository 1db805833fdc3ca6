//! For `preset`: which one ran, and what it came to.

/// For `preset`: which one ran, and what it came to.
#[derive(
    Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
#[non_exhaustive]
pub struct Preset {}
