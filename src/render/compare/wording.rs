//! A comparison in words, for the table and the page alike.

use itertools::Itertools;

use crate::render::words;
use crate::report::load::saved_word;
use crate::report::{Change, ComparedReport, Comparison, ReferenceKind, SettingChange, Status};
use crate::units::format_seconds;

pub(in crate::render) const DRIFT_TITLE: &str = "Settings that differ where the results do not";
pub(in crate::render) const SAME_SETTINGS: &str = "No recorded version or setting differs.";
const NAMED_HOSTS: usize = 4;
const LONGEST_VALUE: usize = 60;

/// A line for each command on each kind of hardware.
pub(in crate::render) fn groups(comparison: &Comparison) -> impl Iterator<Item = String> {
    let counts = comparison.reports.iter().counts_by(|one| (&one.hardware, &one.command));
    counts.into_iter().sorted().map(|((hardware, command), count)| {
        format!("{} of {command} on {hardware}", words::count(count as u64, "report"))
    })
}

/// The reports that get a section of their own.
pub(in crate::render) fn notable(comparison: &Comparison) -> Vec<&ComparedReport> {
    comparison.reports.iter().filter(|compared| is_notable(compared, comparison)).collect()
}

fn is_notable(compared: &ComparedReport, comparison: &Comparison) -> bool {
    comparison.reports.len() == 1 || compared.status != Status::Pass || !compared.changes.is_empty()
}

/// The changed settings of the other reports, each with its hosts.
pub(in crate::render) fn drift(comparison: &Comparison) -> Vec<String> {
    let others = comparison.reports.iter().filter(|one| !is_notable(one, comparison));
    let settings =
        others.flat_map(|one| one.settings.iter().map(|it| (setting_row(it), &*one.host)));
    let text = |([name, reference, value], hosts): ([String; 3], Vec<&str>)| {
        let named = hosts[..hosts.len().min(NAMED_HOSTS)].join(", ");
        let others = match hosts.len().saturating_sub(NAMED_HOSTS) {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("{name} is {value}, not {reference}, on {named}{others}")
    };
    settings.into_group_map().into_iter().sorted().map(text).collect()
}

fn offence(comparison: &Comparison) -> &'static str {
    match comparison.reference {
        ReferenceKind::Fleet => "outlier",
        ReferenceKind::Baseline => "regression",
    }
}

pub(in crate::render) fn heading(compared: &ComparedReport, comparison: &Comparison) -> String {
    let verdict = match compared.status {
        Status::Skipped => "not compared".into(),
        Status::Pass => format!("no {}", offence(comparison)),
        _ => offence(comparison).to_uppercase(),
    };
    let baseline = compared.baseline.as_ref().map(|file| format!(" against {file}"));
    format!("{} ({}{}): {verdict}", compared.host, compared.file, baseline.unwrap_or_default())
}

pub(in crate::render) fn summary(comparison: &Comparison) -> String {
    let reports = &comparison.reports;
    let with = |status| reports.iter().filter(|one| one.status == status).count() as u64;
    let (all, skipped) = (reports.len() as u64, with(Status::Skipped));
    let offenders = match all - skipped - with(Status::Pass) {
        0 => format!("no {}", offence(comparison)),
        count => words::count(count, offence(comparison)),
    };
    let figures = reports.iter().map(|one| one.figures).fold(0, u64::saturating_add);
    format!(
        "{offenders} in {}{}; {} held against their noise and a tolerance of {:.1}%.",
        words::count(all - skipped, "report"),
        if skipped > 0 { format!(", and {skipped} not compared") } else { String::new() },
        words::count(figures, "figure"),
        100.0 * comparison.tolerance
    )
}

fn sides(comparison: &Comparison) -> [&'static str; 2] {
    match comparison.reference {
        ReferenceKind::Fleet => ["fleet", "here"],
        ReferenceKind::Baseline => ["before", "now"],
    }
}

pub(in crate::render) fn change_header(comparison: &Comparison) -> [&'static str; 7] {
    let [reference, own] = sides(comparison);
    ["change", "test", "transfer", reference, own, "speed", "noise"]
}

pub(in crate::render) fn change_row(change: &Change) -> [String; 7] {
    let figure = |rate: Option<f64>, latency: Option<f64>| {
        let rate = rate.map(|_| format!("{} GB/s", words::rate(rate)));
        rate.or(latency.map(format_seconds)).unwrap_or_default()
    };
    let total = if change.reason.is_none() { "total" } else { "" };
    let speed = change.share_of_reference.map(|share| format!("{:+.1}%", 100.0 * (share - 1.0)));
    [
        saved_word(change.kind),
        change.name.clone(),
        change.spec.as_deref().unwrap_or(total).into(),
        figure(change.reference_gb_per_s, change.reference_latency_seconds),
        figure(change.gb_per_s, change.latency_seconds),
        speed.unwrap_or_default(),
        change.noise.map(|noise| format!("{:.1}%", 100.0 * noise)).unwrap_or_default(),
    ]
}

pub(in crate::render) fn failure(change: &Change) -> Option<String> {
    Some(format!("{}: {}", change.spec.as_ref().unwrap_or(&change.name), change.reason.as_ref()?))
}

pub(in crate::render) fn setting_header(comparison: &Comparison) -> [&'static str; 3] {
    let [reference, own] = sides(comparison);
    ["setting", reference, own]
}

pub(in crate::render) fn setting_row(setting: &SettingChange) -> [String; 3] {
    let shown = |value: &Option<String>| match value.as_deref() {
        None => "absent".into(),
        Some("") => "empty".into(),
        Some(text) => match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into(),
        },
    };
    [setting.name.clone(), shown(&setting.reference), shown(&setting.value)]
}

/// Owns up to what a list leaves out.
pub(in crate::render) fn more(all: usize, shown: usize, noun: &str) -> Option<String> {
    let left_out = all.checked_sub(shown).filter(|&count| count > 0)?;
    Some(format!(
        "  and {}; the JSON has all",
        words::count(left_out as u64, &format!("more {noun}"))
    ))
}
