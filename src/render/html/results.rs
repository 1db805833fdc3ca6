//! A row for each transfer.

use maud::{Markup, html};

use super::parts::{self, badge, meter, more, own_status, share_of_limit};
use crate::render::words;
use crate::report::{Report, Status, Test, Transfer};
use crate::units::{format_seconds, format_size};

const SHOWN_ROWS: usize = 2000;
/// A longer table starts folded.
const OPEN_ROWS: usize = 40;

pub(super) fn section(report: &Report) -> Markup {
    let rows =
        report.tests.iter().flat_map(|test| (0..test.transfers.len()).map(move |i| (test, i)));
    let count = rows.clone().count();
    let table = html! {
        @if count > 0 {
            details open[count <= OPEN_ROWS && report.check.is_none()] {
                summary { (words::count(count as u64, "transfer")) }
                div.scroll { table.list {
                    thead { tr {
                        th { "test" } th { "transfer" } th { "verdict" }
                        @for name in ["size", "workers", "GB/s", "median", "max"] { th.number { (name) } }
                        th { "share of the limit" }
                    } }
                    @for (test, index) in rows.take(SHOWN_ROWS) { (row(report, test, index)) }
                } }
                (more(count, SHOWN_ROWS, "transfer"))
                p.aside { "GB/s is 10⁹ bytes of payload a second, each byte once." }
            }
        }
    };
    parts::section("results", "Results", [table])
}

fn row(report: &Report, test: &Test, index: usize) -> Markup {
    let transfer = &test.transfers[index];
    let status = own_status(test.status, transfer);
    let times = transfer.percentiles.filter(|_| status != Status::Corrupt);
    html! {
        tr {
            td {
                @if index == 0 {
                    (test.name)
                    @for comment in &test.comments { p.aside { (comment) } }
                }
            }
            td {
                code { (transfer.spec) }
                @if let Some(hosts) = words::ranks::hosts_of(report, &transfer.spec) { p.aside { (hosts) } }
            }
            td { (badge(status.name())) }
            td.number { (format_size(transfer.bytes)) }
            td.number { @if let Some(workers) = transfer.workers { (workers) } }
            td.number { b { (words::rate(transfer.gb_per_s)) } }
            td.number { @if let Some(times) = times { (format_seconds(times.p50)) } }
            td.number { @if let Some(times) = times { (format_seconds(times.max)) } }
            (limit_cell(transfer))
        }
        @if index > 0 && index + 1 == test.transfers.len() && test.aggregate_gb_per_s.is_some() {
            tr {
                td {} td colspan="4" { "total, by the wall clock" }
                td.number { b { (words::rate(test.aggregate_gb_per_s)) } }
                td.number { @if let Some(span) = test.span_seconds { (format_seconds(span)) } }
                td colspan="2" {}
            }
        }
    }
}

fn limit_cell(transfer: &Transfer) -> Markup {
    html! {
        @if let Some((share, limit)) = share_of_limit(transfer).zip(transfer.limit.as_ref()) {
            td.share { (meter(share, limit)) }
        } @else {
            td.aside { @if let Some(cache) = &transfer.cache { "fits in " (cache) } }
        }
    }
}
