//! A comparison as CSV: a row for each change and each setting, or one for a report without any.

use crate::render::csv::{number, text, write};
use crate::report::load::saved_word;
use crate::report::{Change, ComparedReport, Report, SettingChange};

/// Scripts count columns, so add new ones at the end.
const HEADER: [&str; 15] = [
    "host",
    "file",
    "baseline",
    "status",
    "kind",
    "name",
    "spec",
    "value",
    "reference",
    "unit",
    "share_of_reference",
    "noise",
    "reason",
    "trend",
    "day",
];
/// The columns from `kind` on.
type Difference = [String; 11];
const REASON: usize = 8;

pub(in crate::render) fn csv(report: &Report) -> String {
    let reports = report.comparison.iter().flat_map(|comparison| &comparison.reports);
    write([HEADER.map(String::from).into()].into_iter().chain(reports.flat_map(rows)))
}

fn rows(compared: &ComparedReport) -> Vec<Vec<String>> {
    let mut differences: Vec<_> =
        compared.changes.iter().map(change).chain(compared.settings.iter().map(setting)).collect();
    if differences.is_empty() {
        let mut blank = Difference::default();
        blank[REASON] = optional(&compared.reason);
        differences.push(blank);
    }
    let status = compared.status.name().into();
    let start = [text(&compared.host), text(&compared.file), optional(&compared.baseline), status];
    differences.into_iter().map(|cells| start.iter().cloned().chain(cells).collect()).collect()
}

fn change(change: &Change) -> Difference {
    let unit = change.reference_gb_per_s.and(Some("GB/s"));
    [
        saved_word(change.kind),
        text(&change.name),
        optional(&change.spec),
        number(change.gb_per_s.or(change.latency_seconds)),
        number(change.reference_gb_per_s.or(change.reference_latency_seconds)),
        unit.or(change.reference_latency_seconds.and(Some("s"))).unwrap_or_default().into(),
        number(change.share_of_reference),
        number(change.noise),
        optional(&change.reason),
        change.trend.map(saved_word).unwrap_or_default(),
        optional(&change.began),
    ]
}

fn setting(setting: &SettingChange) -> Difference {
    let [value, reference] = [&setting.value, &setting.reference].map(optional);
    let blank = String::new;
    let name = text(&setting.name);
    [
        "setting".into(),
        name,
        blank(),
        value,
        reference,
        blank(),
        blank(),
        blank(),
        blank(),
        blank(),
        optional(&setting.day),
    ]
}

fn optional(value: &Option<String>) -> String {
    text(value.as_deref().unwrap_or_default())
}
