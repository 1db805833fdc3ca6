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
    /// The earlier reports of its host, as a series in time.
    History,
}

/// One report, held against its reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ComparedReport {
    /// Its file; in a history, the latest. It is empty for a host that has only a baseline.
    pub file: String,
    /// The host that wrote it.
    pub host: String,
    /// In a cluster's report, the rank that checked that host.
    pub rank: u32,
    /// The command that made it, such as `check` or `preset a2a`.
    pub command: String,
    /// Its processor and GPUs.
    pub hardware: String,
    /// The file of its baseline; in a history, the oldest.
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
    /// The versions and settings that differ; in a history, those that changed as its results did.
    pub settings: Vec<SettingChange>,
    /// In a history: the host's reports over time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
}

impl ComparedReport {
    /// In a history: the settings that changed on the day on which a change began.
    pub(crate) fn settings_behind<'a>(
        &'a self,
        change: &'a Change,
    ) -> impl Iterator<Item = &'a SettingChange> {
        let days = self.history.iter().flat_map(|history| &history.started);
        let days: Vec<_> = days.map(|started| super::day_of(started)).collect();
        let onset = days.iter().position(|day| day.is_some() && *day == change.began.as_deref());
        let around =
            onset.map_or(Vec::new(), |onset| days[change.around(onset, days.len())].into());
        self.settings.iter().filter(move |setting| around.contains(&setting.day.as_deref()))
    }
}

/// The reports of one command on one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct History {
    /// When each started, oldest first, in RFC 3339.
    pub started: Vec<String>,
    /// The few figures that changed most. If none changed, the one that fell furthest.
    pub series: Vec<Series>,
}

/// One figure over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Series {
    /// The name of its test or path.
    pub name: String,
    /// Its transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    /// Whether the values are seconds, and not GB/s.
    pub is_latency: bool,
    /// One for each report. It is null where that report did not measure it.
    pub values: Vec<Option<f64>>,
}

/// How a figure came to its present level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Trend {
    /// From one report to the next.
    Step,
    /// Little by little.
    Drift,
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
    /// Whether its name is that of a path of `check`, and its rates are counted as the path's are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_path: bool,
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
    /// For `failed`, and for a host or a GPU that is `missing`: what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// In a history: how it came about. Its figures are then the fitted levels, before and now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trend: Option<Trend>,
    /// In a history: the day of the first report that shows it, in UTC, such as `2026-06-14`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<String>,
}

impl Change {
    /// Which of `count` reports it may have begun in. The start of a drift is known only roughly.
    pub(crate) fn around(&self, onset: usize, count: usize) -> std::ops::Range<usize> {
        let margin = if self.trend == Some(Trend::Drift) { 2 } else { 0 };
        onset.saturating_sub(margin)..(onset + margin + 1).min(count)
    }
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
    /// Its samples, or in a history its results, scatter far more than they should.
    Erratic,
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
    /// In a history: the day of the first report with that value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
}
