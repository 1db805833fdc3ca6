//! CSV: one header, then a row for each transfer, with bare numbers.

use crate::report::{Report, Test, Transfer};

/// The cells of one transfer's row, by column. Scripts count columns, so add new ones at the end.
fn row(report: &Report, test: &Test, transfer: &Transfer) -> Vec<(&'static str, String)> {
    let place = test.place.clone().unwrap_or_default();
    let times = transfer.percentiles;
    let mut kinds: Vec<_> = transfer.faults.iter().map(|fault| fault.kind.name()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let notes: Vec<_> = test.notes.iter().map(|note| note.code.as_str()).collect();
    let rank = transfer.rank.and_then(|rank| report.ranks.get(rank as usize));
    vec![
        ("host", text(rank.map_or(&report.host, |rank| &rank.host))),
        ("test", text(&test.name)),
        ("status", test.status.name().into()),
        ("spec", text(&transfer.spec)),
        ("bytes", transfer.bytes.to_string()),
        ("workers", number(transfer.workers)),
        ("gb_per_s", number(transfer.gb_per_s)),
        ("traffic_gb_per_s", number(transfer.traffic_gb_per_s)),
        ("limit_gb_per_s", number(transfer.limit.as_ref().map(|limit| limit.gb_per_s))),
        ("aggregate_gb_per_s", number(test.aggregate_gb_per_s)),
        ("iterations", test.iterations.to_string()),
        ("min_seconds", number(times.map(|times| times.min))),
        ("p50_seconds", number(times.map(|times| times.p50))),
        ("p90_seconds", number(times.map(|times| times.p90))),
        ("p99_seconds", number(times.map(|times| times.p99))),
        ("max_seconds", number(times.map(|times| times.max))),
        ("start_seconds", number(transfer.start_seconds)),
        ("end_seconds", number(transfer.end_seconds)),
        ("moved_bytes", transfer.moved_bytes.to_string()),
        ("checked_bytes", transfer.checked_bytes.to_string()),
        ("faults", kinds.join(" ")),
        ("notes", text(&notes.join(" "))),
        ("reason", text(test.reason.as_deref().unwrap_or_default())),
        ("table", text(&place.table)),
        ("row", text(&place.row)),
        ("column", text(&place.column)),
        ("comments", text(&test.comments.join(" "))),
        ("latency_seconds", number(transfer.latency_seconds)),
        ("rank", number(transfer.rank)),
    ]
}

pub(super) fn of_transfers(report: &Report) -> String {
    let header = row(report, &Test::default(), &Transfer::default());
    let header = header.into_iter().map(|(name, _)| name.to_owned()).collect();
    let rows = report.tests.iter().flat_map(|test| {
        let cells =
            |transfer| row(report, test, transfer).into_iter().map(|(_, cell)| cell).collect();
        test.transfers.iter().map(cells)
    });
    write([header].into_iter().chain(rows))
}

pub(super) fn write(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.for_each(|row| writer.write_record(row).expect("rows are as long as their header"));
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

pub(super) fn number(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A leading apostrophe keeps a spreadsheet from running the text as a formula.
pub(super) fn text(text: &str) -> String {
    let text = crate::text::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
