//! Metrics for node_exporter's textfile collector, in base units. Dashboards and alerts depend on
//! the names, so they are kept for good; `docs/recipes.md` lists them.

mod exposition;

use exposition::{Exposition, Gauge, Labels};

use crate::report::load::saved_word;
use crate::report::{
    ChangeKind, ComparedReport, PathKind, Report, Test, Transfer, seconds_since_epoch,
};

const INFO: Gauge = ("info", "Always 1, with busmark's version and the verdict as labels.");
const EXIT_STATUS: Gauge =
    ("exit_status", "0 passed, 1 slow or failed, 3 corrupt, 4 unfinished, 130 interrupted.");
const START: Gauge = ("start_time_seconds", "When the run started, since the Unix epoch.");
const DURATION: Gauge = ("duration_seconds", "How long the run took.");
const TEST_STATUS: Gauge = ("test_status", "Always 1, with the test's verdict as a label.");
const TEST_RATE: Gauge =
    ("test_bytes_per_second", "The payload of all the test's transfers, by the wall clock.");
const RATE: Gauge =
    ("transfer_bytes_per_second", "Payload over the median time; absent if corrupt.");
const LIMIT: Gauge = ("transfer_limit_bytes_per_second", "The rate that the hardware allows.");
const MEDIAN: Gauge = ("transfer_median_seconds", "The median time of one pass, or the latency.");
const SIZE: Gauge = ("transfer_size_bytes", "The payload of one pass.");
const CHECKED: Gauge = ("transfer_checked_bytes", "The payload that was verified.");
const CORRUPT: Gauge = ("transfer_corrupt_iterations", "The iterations in which data was damaged.");
const FINDING: Gauge = ("finding_status", "Always 1, with the rule's verdict as a label.");
const RANK: Gauge =
    ("rank_status", "Always 1, with the verdict on one of several ranks as a label.");
const PATH: Gauge = ("path_status", "Always 1, with the verdict of check on a path as a label.");
const PATH_RATE: Gauge =
    ("path_bytes_per_second", "A path's rate as check shows it, counted as the label says.");
const PATH_LIMIT: Gauge =
    ("path_limit_bytes_per_second", "What the hardware allows the path, counted the same way.");
const CULPRIT: Gauge = ("culprit", "Always 1, with a part at fault as labels.");
const UNTESTED: Gauge = ("untested", "How many devices, paths and kinds check did not cover.");
const COMPARED: Gauge =
    ("compared_status", "Always 1, with a compared report's verdict as a label.");
const CHANGES: Gauge = ("compared_changes", "A compared report's changes of each kind.");

pub(super) fn render(report: &Report) -> String {
    let mut out = Exposition::new(&[("host", &report.host), ("command", &report.full_command())]);
    out.add(INFO, &[("version", &report.version), ("status", report.status.name())], 1.0);
    out.add(EXIT_STATUS, &[], f64::from(report.status.exit_status()));
    out.add(START, &[], seconds_since_epoch(&report.started));
    out.add(DURATION, &[], report.elapsed_seconds);
    report.tests.iter().for_each(|test| add_test(&mut out, test));
    for finding in &report.findings {
        out.add(FINDING, &[("rule", &finding.rule), ("status", finding.status.name())], 1.0);
    }
    for path in report.check.iter().flat_map(|check| &check.paths) {
        out.add(PATH, &[("path", &path.name), ("status", path.verdict.name())], 1.0);
        let labels =
            [("path", &*path.name), ("kind", &path.kind.name()), ("counts", counting(path.kind))];
        out.add(PATH_RATE, &labels, bytes_per_second(path.gb_per_s));
        out.add(
            PATH_LIMIT,
            &labels,
            bytes_per_second(path.limit.as_ref().map(|limit| limit.gb_per_s)),
        );
    }
    out.add(UNTESTED, &[], report.check.as_ref().map(|check| check.untested.len() as f64));
    for culprit in &report.culprits {
        let [device, peer] =
            [&culprit.device, &culprit.peer].map(|n| n.as_deref().unwrap_or_default());
        let (host, status) = (("culprit_host", &*culprit.host), ("status", culprit.status.name()));
        out.add(CULPRIT, &[host, ("device", device), ("peer", peer), status], 1.0);
    }
    // A node's own metrics say nothing of the others.
    let is_own_report = report.check.as_ref().is_some_and(|check| check.nodes.is_empty());
    for rank in report.ranks.iter().filter(|rank| !is_own_report || rank.host == report.host) {
        let number = rank.rank.to_string();
        out.add(
            RANK,
            &[("rank", &number), ("rank_host", &rank.host), ("status", rank.status.name())],
            1.0,
        );
    }
    let compared = report.comparison.iter().flat_map(|comparison| &comparison.reports);
    compared.for_each(|compared| add_compared(&mut out, compared));
    out.into_text()
}

fn counting(kind: PathKind) -> &'static str {
    match kind {
        PathKind::HostMemory | PathKind::GpuMemory | PathKind::MemoryTest => "traffic",
        PathKind::Collective => "busbw",
        _ => "payload",
    }
}

fn bytes_per_second(gb_per_s: Option<f64>) -> Option<f64> {
    gb_per_s.map(|rate| (rate * 1e9).round())
}

fn add_test(out: &mut Exposition, test: &Test) {
    out.add(TEST_STATUS, &[("test", &test.name), ("status", test.status.name())], 1.0);
    out.add(TEST_RATE, &[("test", &test.name)], bytes_per_second(test.aggregate_gb_per_s));
    for transfer in &test.transfers {
        add_transfer(out, &[("test", &test.name), ("spec", &transfer.spec)], transfer);
    }
}

fn add_transfer(out: &mut Exposition, labels: Labels, transfer: &Transfer) {
    let times = transfer.percentiles.filter(|_| transfer.corrupt_iterations == 0);
    out.add(RATE, labels, bytes_per_second(transfer.gb_per_s));
    out.add(LIMIT, labels, bytes_per_second(transfer.limit.as_ref().map(|limit| limit.gb_per_s)));
    out.add(MEDIAN, labels, times.map(|times| times.p50));
    out.add(SIZE, labels, transfer.bytes as f64);
    out.add(CHECKED, labels, transfer.checked_bytes as f64);
    out.add(CORRUPT, labels, transfer.corrupt_iterations as f64);
}

fn add_compared(out: &mut Exposition, compared: &ComparedReport) {
    let [host, file] = [("compared_host", &*compared.host), ("file", &compared.file)];
    out.add(COMPARED, &[host, file, ("status", compared.status.name())], 1.0);
    for kind in [
        ChangeKind::Failed,
        ChangeKind::Slower,
        ChangeKind::Missing,
        ChangeKind::Faster,
        ChangeKind::Erratic,
    ] {
        let count = compared.changes.iter().filter(|change| change.kind == kind).count();
        out.add(CHANGES, &[host, file, ("kind", &saved_word(kind))], count as f64);
    }
}
