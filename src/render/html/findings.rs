//! The verdict, and all that the reader should know before looking at a number.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::parts::{self, badge, more, prose};
use crate::render::{cluster, compare, culprits, pipe, words};
use crate::report::{Finding, FindingStatus, Note, Report, Status, Test, TransportSummary};
use crate::units::{format_seconds, format_size};

const SHOWN_TESTS: usize = 12;
const SHOWN_FAULTS: usize = 6;

/// What a page on many hosts is headed with, in place of the host that wrote it.
pub(super) fn headline(report: &Report) -> Option<String> {
    match &report.comparison {
        Some(comparison) => Some(compare::wording::headline(comparison)),
        None => (!report.nodes().is_empty()).then(|| cluster::headline(report)),
    }
}

pub(super) fn verdict(report: &Report) -> Markup {
    let (class, sign) = parts::tone(report.status.name());
    let subject = headline(report).unwrap_or_else(|| report.host.clone());
    html! {
        header class=(class) {
            h1 { span.verdict { (sign) " " (report.status.name().to_uppercase()) } " " (subject) }
            @if report.nodes().is_empty() {
                @if let Some(worst) = report.culprits.first() { p { b { (prose(&culprits::text(worst, report))) } } }
                p { (summary(report)) }
            } @else {
                @if let Some(reason) = report.drain_reason() { p { b { (reason.trim_start_matches("busmark: ")) } } }
                p { (words::checked(report)) "." }
            }
            @if !report.labels.is_empty() {
                dl { @for (key, value) in &report.labels { dt { (key) } dd { (value) } } }
            }
            p.aside { "busmark " (report.full_command()) " · " (report.started) }
        }
    }
}

fn summary(report: &Report) -> String {
    if let Some(comparison) = &report.comparison {
        return compare::wording::summary(comparison);
    }
    let mut facts = Vec::new();
    if !report.tests.is_empty() {
        let totals = report.preset.as_ref().and_then(|preset| preset.totals.as_ref());
        let tests = totals.map_or(report.tests.len() as u64, |totals| totals.tests);
        let unusual = report.tests.iter().filter(|test| test.status != Status::Pass);
        facts.push(words::count(tests, "test") + &tally(unusual.map(|t| t.status.name())));
        facts.push(words::checked(report));
    }
    let rules = report.findings.iter().filter(|one| one.status != FindingStatus::NotApplicable);
    if let count @ 1.. = rules.clone().count() {
        let unusual = rules.filter(|one| one.status != FindingStatus::Pass);
        let unusual = tally(unusual.map(|finding| finding.status.name()));
        facts.push(words::count(count as u64, "rule") + &unusual);
    }
    if facts.is_empty() { "No load was run.".into() } else { facts.join("; ") + "." }
}

/// Such as `, 2 corrupt, 1 slow`.
fn tally(statuses: impl Iterator<Item = &'static str>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    statuses.for_each(|status| *counts.entry(status).or_default() += 1);
    counts.iter().map(|(status, count)| format!(", {count} {status}")).collect()
}

pub(super) fn culprits(report: &Report) -> Markup {
    let shown = report.culprits.iter().take(culprits::SHOWN);
    let items = shown.map(|one| item(one.status.name(), prose(&culprits::text(one, report))));
    let more = more(report.culprits.len(), culprits::SHOWN, "culprit");
    parts::section("culprits", "Culprits", items.chain([more]))
}

pub(super) fn section(report: &Report) -> Markup {
    let paths = report.check.iter().flat_map(|check| &check.paths);
    let of_paths: BTreeSet<_> = paths.filter_map(|path| path.test).collect();
    let is_troubled = |&(index, test): &(usize, &Test)| match test.status {
        Status::Pass | Status::Skipped => false,
        // Its transport or its path tells of the damage.
        Status::Corrupt if test.messages.is_some() && report.pipe.is_some() => false,
        Status::Corrupt => !of_paths.contains(&index),
        // `check` has a verdict on the test's path, which says more.
        _ => report.check.is_none(),
    };
    let mut troubled: Vec<_> =
        report.tests.iter().enumerate().filter(is_troubled).map(|(_, test)| test).collect();
    troubled.sort_by_key(|test| Reverse(test.status as u8));
    let with = |status| report.findings.iter().filter(move |one| one.status == status);
    let mut transports: Vec<_> = report.pipe.iter().flat_map(|pipe| &pipe.transports).collect();
    transports.sort_by_key(|one| Reverse(one.status as u8));
    let (damaged, intact): (Vec<_>, Vec<_>) =
        transports.into_iter().partition(|one| one.status == Status::Corrupt);

    let mut items: Vec<_> = damaged.into_iter().map(|one| transport(one, report)).collect();
    items
        .extend(report.check.iter().flat_map(|check| super::paths::troubles(check, &report.tests)));
    items.extend(troubled.iter().take(SHOWN_TESTS).map(|test| trouble(test, report)));
    items.push(more(troubled.len(), SHOWN_TESTS, "such test"));
    items.extend(
        words::routing_advice(report)
            .map(|text| item("note", html! { b { "Next" } ": " (prose(text)) })),
    );
    items.extend(intact.into_iter().map(|one| transport(one, report)));
    items.extend(with(FindingStatus::Fail).map(finding));
    items.extend(lagging_ranks(report));
    items.extend(odd_cells(report));
    items.extend(with(FindingStatus::Warn).map(finding));
    items.extend(report.notes.iter().map(|one| note(one, html! {})));
    items.extend(test_notes(report));
    for (status, what) in
        [(FindingStatus::Unknown, "could not be read"), (FindingStatus::Pass, "passed")]
    {
        let rules: Vec<_> = with(status).map(|one| one.rule.as_str()).collect();
        items.push(html! {
            @if !rules.is_empty() {
                details.rules {
                    summary {
                        (words::count(rules.len() as u64, "rule")) " " (what) ": "
                        span.aside { (rules.join(", ")) }
                    }
                    @for one in with(status) { (finding(one)) }
                }
            }
        });
    }
    parts::section("findings", "Findings", items)
}

pub(super) fn item(word: &str, body: Markup) -> Markup {
    html! { div.finding { div { (badge(word)) } div { (body) } } }
}

fn transport(summary: &TransportSummary, report: &Report) -> Markup {
    let tests: Vec<_> = report.tests_of(&summary.transport).collect();
    let body = html! {
        b { (summary.transport) }
        @if let Some(latency) = &summary.latency {
            " · " (format_seconds(latency.median_seconds)) " one way at " (format_size(latency.bytes))
        }
        @if let Some(bytes) = summary.top_bytes {
            " · " (words::rate(summary.top_gb_per_s)) " GB/s ("
            (words::rate(summary.top_gb_per_s.map(|rate| 8.0 * rate))) " Gb/s) at " (format_size(bytes))
        }
        @if let Some(found) = &summary.corruption {
            p {
                "Damage in " (words::count(found.failed_sizes, "size")) ", the smallest of "
                (format_size(found.smallest_bytes)) ". To reproduce: " code { (found.reproduce) }
            }
            @for text in pipe::folded_faults(report, &tests) { p { (text) } }
            @for text in summary.reuse_trial.iter().map(pipe::summary::conclusion) { p { b { (text) } } }
            @if let Some(text) = pipe::summary::carrier(summary) { p { (text) } }
            @for next in &found.try_next { p { "Try next " (next.purpose) ": " code { (next.command) } } }
        }
    };
    item(summary.status.name(), body)
}

fn trouble(test: &Test, report: &Report) -> Markup {
    let faults = test.transfers.iter().flat_map(|one| one.faults.iter().map(move |f| (one, f)));
    // Later iterations mostly repeat the first.
    let mut kinds = BTreeSet::new();
    let firsts =
        faults.clone().filter(|(transfer, fault)| kinds.insert((&transfer.spec, fault.kind)));
    let firsts: Vec<_> = firsts.take(SHOWN_FAULTS).collect();
    let body = html! {
        b { (test.name) }
        @if let Some(reason) = &test.reason { p { (prose(&words::ranks::with_hosts(report, reason))) } }
        @if let ([transfer], Status::Slow) = (test.transfers.as_slice(), test.status) {
            p {
                code { (transfer.spec) } " reaches " (words::rate(transfer.gb_per_s)) " GB/s"
                @if let Some(limit) = &transfer.limit {
                    ", " (words::share_of_limit(transfer)) " of its limit (" (limit.basis) ")"
                }
            }
        }
        @for (transfer, fault) in &firsts {
            p {
                code { (transfer.spec) } " "
                @if let Some(hosts) = words::ranks::hosts_of(report, &transfer.spec) { b { (hosts) } " " }
                (words::ranks::with_hosts(report, &words::fault(fault)))
            }
        }
        (more(faults.count(), firsts.len(), "fault"))
    };
    item(test.status.name(), body)
}

pub(super) fn finding(finding: &Finding) -> Markup {
    let body = html! {
        b { (finding.rule) } @if finding.waived { " (waived)" } ": " (prose(&finding.evidence))
        @for (label, text) in [("Why it matters", &finding.consequence), ("Fix", &finding.fix)] {
            @if !text.is_empty() { p { span.aside { (label) ": " } (prose(text)) } }
        }
    };
    item(finding.status.name(), body)
}

fn lagging_ranks(report: &Report) -> Vec<Markup> {
    let tables = report.preset.iter().flat_map(|preset| &preset.tables);
    let cells = tables.flat_map(|table| table.cells.iter().map(move |cell| (table, cell)));
    let lagging =
        cells.filter_map(|(table, cell)| Some((table, cell, words::ranks::lagging(report, cell)?)));
    let count = lagging.clone().count();
    let shown = lagging.take(SHOWN_TESTS).map(|(table, cell, (worst, rank))| {
        item("odd", html! { b { (rank) } " lags with " (worst) " in " (table.name_of(cell)) " " span.aside { "(" (table.title) ")" } })
    });
    shown.chain([more(count, SHOWN_TESTS, "such cell")]).collect()
}

fn odd_cells(report: &Report) -> Vec<Markup> {
    let tables = report.preset.iter().flat_map(|preset| &preset.tables);
    let odd = tables.flat_map(|table| {
        let cells = table.cells.iter().filter(|cell| cell.odd);
        cells.filter_map(move |cell| Some((cell.share_of_siblings?, cell, table)))
    });
    let mut odd: Vec<_> = odd.collect();
    odd.sort_by(|a, b| a.0.total_cmp(&b.0));
    let shown = odd.iter().take(SHOWN_TESTS).map(|(share, cell, table)| {
        let body = html! {
            b { (table.name_of(cell)) } " has " (format!("{:.0}%", 100.0 * share))
            " of the usual speed of its kind " span.aside { "(" (table.title) ")" }
        };
        item("odd", body)
    });
    shown.chain([more(odd.len(), SHOWN_TESTS, "odd cell")]).collect()
}

pub(super) fn note(note: &Note, origin: Markup) -> Markup {
    item("note", html! { b { (note.code) } ": " (prose(&note.text)) " " span.aside { (origin) } })
}

/// The first note of each kind.
fn test_notes(report: &Report) -> impl Iterator<Item = Markup> {
    let mut kinds = BTreeMap::new();
    for test in &report.tests {
        for one in &test.notes {
            kinds.entry(&one.code).or_insert((one, test, 0)).2 += 1;
        }
    }
    kinds.into_values().map(|(first, test, count): (_, &Test, u64)| {
        note(first, html! { "(" (test.name) @if count > 1 { ", and " (count - 1) " more" } ")" })
    })
}
