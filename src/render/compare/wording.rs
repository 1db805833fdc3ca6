//! A comparison in words, for the table and the page alike.

use itertools::Itertools;

use crate::render::words;
use crate::report::load::saved_word;
use crate::report::{
    Change, ComparedReport, Comparison, ReferenceKind, SettingChange, Status, day_of,
};
use crate::text::some_of;
use crate::units::format_seconds;

pub(in crate::render) const DRIFT_TITLE: &str = "Settings that differ where the results do not";
const SHARED_CAUSES: usize = 5;
const NAMED_HOSTS: usize = 4;
const LONGEST_VALUE: usize = 60;

/// A line for each command on each kind of hardware.
pub(in crate::render) fn groups(comparison: &Comparison) -> impl Iterator<Item = String> {
    let counts = comparison.reports.iter().counts_by(|one| (&one.hardware, &one.command));
    counts.into_iter().sorted().map(|((hardware, command), count)| {
        let count = words::count(count as u64, subject(comparison));
        match comparison.reference {
            ReferenceKind::History => format!("{command} on {count} with {hardware}"),
            _ => format!("{count} of {command} on {hardware}"),
        }
    })
}

/// What each verdict is on.
pub(in crate::render) fn subject(comparison: &Comparison) -> &'static str {
    if comparison.reference == ReferenceKind::History { "host" } else { "report" }
}

/// Such as `2 of 40 hosts with a regression`.
pub(in crate::render) fn headline(comparison: &Comparison) -> String {
    let hosts = |is_meant: fn(Status) -> bool| {
        let meant = comparison.reports.iter().filter(|one| is_meant(one.status));
        meant.map(|one| &one.host).unique().count() as u64
    };
    let (all, odd) =
        (hosts(|_| true), hosts(|status| !matches!(status, Status::Pass | Status::Skipped)));
    match (&comparison.reports[..], odd) {
        ([only, ..], _) if all == 1 => only.host.clone(),
        (_, 0) => format!("no {} among {}", offence(comparison), words::count(all, "host")),
        _ if comparison.reference == ReferenceKind::Fleet => {
            format!("{} among {all} hosts", words::count(odd, "outlier"))
        }
        _ => format!("{odd} of {all} hosts got worse"),
    }
}

/// In a history: each setting that changed on several hosts as they got worse, the commonest first.
pub(in crate::render) fn shared_causes(comparison: &Comparison) -> Vec<String> {
    let worse = comparison.reports.iter().filter(|one| one.status != Status::Pass);
    let changes = worse.flat_map(|one| {
        let settings = one.changes.iter().take(1).flat_map(|worst| one.settings_behind(worst));
        settings.map(|setting| (setting_row(setting), &*one.host))
    });
    let by_value =
        changes.map(|([name, _, value, _], host)| ((name, value), host)).into_group_map();
    let shared = by_value.into_iter().filter(|(_, hosts)| hosts.len() > 1);
    let text = |((name, value), hosts): ((String, String), Vec<&str>)| {
        let named = some_of(hosts.iter(), NAMED_HOSTS);
        format!("{} hosts got worse when {name} became {value}: {named}", hosts.len())
    };
    let sorted = shared.sorted_by(|a, b| b.1.len().cmp(&a.1.len()).then(a.0.cmp(&b.0)));
    sorted.take(SHARED_CAUSES).map(text).collect()
}

pub(in crate::render) fn same_settings(compared: &ComparedReport) -> Option<&'static str> {
    let is_due = compared.settings.is_empty()
        && compared.reason.is_none()
        && compared.status != Status::Pass
        && !compared.file.is_empty();
    match compared.history {
        Some(_) if compared.changes.iter().all(|change| change.began.is_none()) => None,
        Some(_) => is_due.then_some("No recorded version or setting changed then."),
        None => is_due.then_some("No recorded version or setting differs."),
    }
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
    let text = |([name, reference, value, _], hosts): ([String; 4], Vec<&str>)| {
        format!("{name} is {value}, not {reference}, on {}", some_of(hosts.iter(), NAMED_HOSTS))
    };
    settings.into_group_map().into_iter().sorted().map(text).collect()
}

fn offence(comparison: &Comparison) -> &'static str {
    match comparison.reference {
        ReferenceKind::Fleet => "outlier",
        ReferenceKind::Baseline | ReferenceKind::History => "regression",
    }
}

pub(in crate::render) fn heading(compared: &ComparedReport, comparison: &Comparison) -> String {
    let verdict = match compared.status {
        Status::Skipped => "not compared".into(),
        Status::Pass => format!("no {}", offence(comparison)),
        _ => offence(comparison).to_uppercase(),
    };
    let baseline = compared.baseline.as_deref().unwrap_or_default();
    let source = match compared.history.as_ref().map(|history| &history.started[..]) {
        Some(all @ [first, .., last]) => {
            let [first, last] = [first, last].map(|started| day_of(started).unwrap_or(started));
            format!("{} reports of {}, {first} to {last}", all.len(), compared.command)
        }
        _ if compared.file.is_empty() => return format!("{} ({baseline}): MISSING", compared.host),
        _ if baseline.is_empty() => compared.file.clone(),
        _ => format!("{} against {baseline}", compared.file),
    };
    format!("{} ({source}): {verdict}", compared.host)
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
        words::count(all - skipped, subject(comparison)),
        if skipped > 0 { format!(", and {skipped} not compared") } else { String::new() },
        words::count(figures, "figure"),
        100.0 * comparison.tolerance
    )
}

fn sides(comparison: &Comparison) -> [&'static str; 2] {
    match comparison.reference {
        ReferenceKind::Fleet => ["fleet", "here"],
        ReferenceKind::Baseline | ReferenceKind::History => ["before", "now"],
    }
}

pub(in crate::render) fn change_header(comparison: &Comparison) -> [&'static str; 9] {
    let [reference, own] = sides(comparison);
    ["change", "test", "transfer", reference, own, "speed", "noise", "trend", "began"]
}

pub(in crate::render) fn change_row(change: &Change) -> [String; 9] {
    let figure = |rate: Option<f64>, latency: Option<f64>| {
        let rate = rate.map(|_| format!("{} GB/s", words::rate(rate)));
        rate.or(latency.map(format_seconds)).unwrap_or_default()
    };
    // The figures of a cluster's nodes and of a history of `check` are paths, which have no transfer.
    let total = if change.reason.is_none() && !change.is_path { "total" } else { "" };
    let speed = change.share_of_reference.map(|share| format!("{:+.1}%", 100.0 * (share - 1.0)));
    [
        saved_word(change.kind),
        change.name.clone(),
        change.spec.as_deref().unwrap_or(total).into(),
        figure(change.reference_gb_per_s, change.reference_latency_seconds),
        figure(change.gb_per_s, change.latency_seconds),
        speed.unwrap_or_default(),
        change.noise.map(|noise| format!("{:.1}%", 100.0 * noise)).unwrap_or_default(),
        change.trend.map(saved_word).unwrap_or_default(),
        change.began.clone().unwrap_or_default(),
    ]
}

pub(in crate::render) fn failure(change: &Change) -> Option<String> {
    Some(format!("{}: {}", change.spec.as_ref().unwrap_or(&change.name), change.reason.as_ref()?))
}

pub(in crate::render) fn setting_header(comparison: &Comparison) -> [&'static str; 4] {
    let [reference, own] = sides(comparison);
    ["setting", reference, own, "changed"]
}

pub(in crate::render) fn setting_row(setting: &SettingChange) -> [String; 4] {
    let shown = |value: &Option<String>| match value.as_deref() {
        None => "absent".into(),
        Some("") => "empty".into(),
        Some(text) => match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into(),
        },
    };
    [
        setting.name.clone(),
        shown(&setting.reference),
        shown(&setting.value),
        setting.day.clone().unwrap_or_default(),
    ]
}

/// Owns up to what a list leaves out.
pub(in crate::render) fn more(all: usize, shown: usize, noun: &str) -> Option<String> {
    let left_out = all.checked_sub(shown).filter(|&count| count > 0)?;
    Some(format!(
        "  and {}; the JSON has all",
        words::count(left_out as u64, &format!("more {noun}"))
    ))
}
