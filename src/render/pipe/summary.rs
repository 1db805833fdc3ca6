//! A transport's result in a few lines.

use crate::render::words::{self, paragraph};
use crate::report::{Corruption, RateDrop, RateDropKind, Report, ReuseTrial, TransportSummary};
use crate::units::{format_seconds, format_size};

pub(super) fn lines(report: &Report, summary: &TransportSummary) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", summary.transport, summary.status.name())];
    if let Some(latency) = &summary.latency {
        let round_trips = report
            .tests_of(&summary.transport)
            .next()
            .and_then(|test| Some(test.messages.as_ref()?.repeats.saturating_mul(test.iterations)));
        let p99 = latency
            .p99_seconds
            .filter(|_| round_trips >= Some(words::LEAST_FOR_P99))
            .map(|p99| format!(", p99 {}", format_seconds(p99)));
        let (median, size) = (format_seconds(latency.median_seconds), format_size(latency.bytes));
        lines.push(format!(
            "  latency: median {median}{}, one way at {size}",
            p99.unwrap_or_default()
        ));
    }
    if let Some((top, bytes)) = summary.top_gb_per_s.zip(summary.top_bytes) {
        let [rate, bits] = [top, 8.0 * top].map(|rate| words::rate(Some(rate)));
        lines.push(format!("  top bandwidth: {rate} GB/s ({bits} Gb/s) at {}", format_size(bytes)));
    }
    lines.extend(
        summary.half_bandwidth_bytes.map(|at| format!("  half of that: from {}", format_size(at))),
    );
    lines.extend(summary.drops.iter().map(drop));
    if let Some(found) = &summary.corruption {
        lines.extend(corruption(report, summary, found));
    }
    lines
}

fn drop(drop: &RateDrop) -> String {
    let kind = if drop.kind == RateDropKind::Dip { "dip" } else { "step" };
    let [size, previous_size] = [drop.bytes, drop.previous_bytes].map(format_size);
    let [rate, previous] =
        [drop.gb_per_s, drop.previous_gb_per_s].map(|rate| words::rate(Some(rate)));
    format!("  {kind} at {size}: {rate} GB/s, after {previous} at {previous_size}")
}

/// What the trial with reused buffers shows.
pub(in crate::render) fn conclusion(trial: &ReuseTrial) -> String {
    let size = format_size(trial.bytes);
    match (trial.corrupt_when_reused, trial.corrupt_when_remapped) {
        (true, _) => format!(
            "not a stale registration cache: messages of {size} are damaged in buffers that are never freed, too"
        ),
        (false, true) => format!(
            "a stale registration cache: messages of {size} are intact in buffers that are never freed, and damaged again in remapped ones"
        ),
        (false, false) => format!(
            "whether a registration cache is stale is unknown: messages of {size} were intact in a second trial, in remapped buffers too"
        ),
    }
}

/// Which parts of the MPI library carried the messages, where it tells.
pub(in crate::render) fn carrier(summary: &TransportSummary) -> Option<String> {
    let device = summary.details.get("device").map(|device| format!(", on {device}"));
    Some(format!("carried by: {}{}", summary.details.get("component")?, device.unwrap_or_default()))
}

fn corruption(report: &Report, summary: &TransportSummary, found: &Corruption) -> Vec<String> {
    let kinds: Vec<_> = found.kinds.iter().map(|kind| kind.name()).collect();
    let mut facts = vec![
        format!("damage: {}, in {}", kinds.join(", "), words::count(found.failed_sizes, "size")),
        format!("smallest failing size: {} bytes", found.smallest_bytes),
        match found.only_aligned_sizes {
            Some(true) => "only aligned sizes fail: their unaligned neighbours are clean",
            Some(false) => "unaligned sizes fail too",
            None => "whether unaligned sizes fail too is unknown: none so large was sent",
        }
        .into(),
        match found.clean_transports.as_slice() {
            [] => "clean transports: none in this run".into(),
            clean => format!("clean transports: {}", clean.join(", ")),
        },
    ];
    facts.extend(summary.reuse_trial.iter().map(conclusion).chain(carrier(summary)));
    if let Some(mpi) = &report.mpi {
        let settings: Vec<_> =
            mpi.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let settings = if settings.is_empty() { "the defaults".into() } else { settings.join(" ") };
        facts.extend([
            format!("MPI library: {}, from {}", mpi.version, mpi.path),
            format!("MPI settings: {settings}"),
        ]);
    }
    let mut lines: Vec<_> = facts.iter().flat_map(|fact| paragraph(2, fact)).collect();
    // Commands stay on one line, to be copied.
    let is_one_side =
        [" --listen ", " --connect "].iter().any(|flag| found.reproduce.contains(flag));
    let others = if is_one_side { ", with the same options on the other ranks" } else { "" };
    lines.extend([format!("  to reproduce{others}:"), format!("    {}", found.reproduce)]);
    for experiment in &found.try_next {
        lines.extend(paragraph(2, &format!("try next, {}:", experiment.purpose)));
        lines.push(format!("    {}", experiment.command));
    }
    lines
}
