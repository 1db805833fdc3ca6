//! The page of `busmark memtest`.

use super::grid::Grid;
use super::words;
use crate::report::{Coverage, DamageSummary, Report, Status, Test};
use crate::stats::gb_per_s;
use crate::units::{approximate_size, format_seconds, format_size};

pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut grid =
        Grid::new(1, ["test", "size", "of all", "passes", "GB/s", "of limit", "verdict"]);
    for test in &report.tests {
        let (Some(coverage), Some(transfer)) = (&test.coverage, test.transfers.first()) else {
            continue;
        };
        grid.row([
            test.name.clone(),
            approximate_size(transfer.bytes),
            if test.status == Status::Skipped { String::new() } else { percent(coverage) },
            test.iterations.to_string(),
            words::rate(transfer.traffic_gb_per_s),
            words::share_of_limit(transfer),
            test.status.name().into(),
        ]);
    }
    let mut table = grid.lines();
    table.push("  GB/s counts reads plus writes.".into());
    let remarks = report.tests.iter().flat_map(|test| {
        let details = remarks(test).into_iter().flat_map(|text| words::paragraph(2, &text));
        let lines: Vec<_> = words::trouble_in(report, test).into_iter().chain(details).collect();
        (!lines.is_empty()).then(|| format!("{}:", test.name)).into_iter().chain(lines)
    });
    let mut blocks = vec![
        vec![super::topo::heading(&report.system)],
        super::culprits::lines(report),
        table,
        stages(report),
        remarks.collect(),
        super::check::findings(&report.findings),
        words::ending(report),
    ];
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new())
}

fn percent(coverage: &Coverage) -> String {
    format!("{:.1}%", coverage.percent())
}

/// The stages of the first test, if it had several.
fn stages(report: &Report) -> Vec<String> {
    let Some(test) = report.tests.first() else { return Vec::new() };
    let stages = test.memory_test.as_ref().map_or(&[][..], |course| &course.stages);
    let mut grid = Grid::new(1, [&format!("stage of {}", test.name), "sweeps", "time", "GB/s"]);
    for stage in stages {
        let rate = words::rate(gb_per_s(stage.traffic_bytes, stage.seconds));
        grid.row([
            stage.name.clone(),
            stage.sweeps.to_string(),
            format_seconds(stage.seconds),
            rate,
        ]);
    }
    if stages.len() > 1 { grid.lines() } else { Vec::new() }
}

/// What a memory test has to say beyond its faults.
pub(super) fn remarks(test: &Test) -> Vec<String> {
    let damage = test.memory_test.as_ref().and_then(|course| course.damage.as_ref()).map(damage);
    let limited = test.coverage.as_ref().filter(|one| one.tested_bytes > 0).and_then(|coverage| {
        Some(format!(
            "Only {} was tested, since {}.",
            percent(coverage),
            coverage.limited_by.as_ref()?
        ))
    });
    damage.into_iter().chain(limited).collect()
}

fn damage(summary: &DamageSummary) -> String {
    let DamageSummary { wrong_reads, first_offset, last_offset, .. } = summary;
    let mut parts = vec![format!(
        "In all, {} of 16 bytes from offset {first_offset} to {last_offset}",
        words::count(*wrong_reads, "wrong read")
    )];
    parts.extend(summary.stride_bytes.map(|stride| format!("a stride of {}", format_size(stride))));
    for (bits, value) in [(&summary.raised_bits, 1), (&summary.lowered_bits, 0)] {
        let listed: Vec<_> = bits.iter().map(u32::to_string).collect();
        match bits.len() {
            0 => {}
            1..=16 => parts.push(format!("wrongly {value} at bit {}", listed.join(", "))),
            count => parts.push(format!("wrongly {value} at {count} bit positions")),
        }
    }
    parts.join("; ") + "."
}
