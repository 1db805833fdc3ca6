//! How the ranks compare, in the words that every table uses.

use std::sync::LazyLock;

use itertools::Itertools;
use regex_lite::{Captures, Regex};

use super::{count, paragraph, rate};
use crate::render::grid::Grid;
use crate::report::{Cell, Report, Spread, Status, Table, Test};
use crate::units::format_seconds;

/// How many rows or ranks are named before the rest is left to the JSON.
const NAMED: usize = 16;
const SLOWEST_PAIRS: usize = 10;

fn name(report: &Report, rank: u32) -> String {
    match report.ranks.get(rank as usize) {
        Some(one) => format!("rank {rank} on {}", one.host),
        None => format!("rank {rank}"),
    }
}

/// A rank's host, where the ranks are not all on one.
fn host<'a>(report: &'a Report, rank: &str) -> Option<&'a str> {
    let host = &report.ranks.get(rank.parse::<usize>().ok()?)?.host;
    (!host.is_empty() && report.ranks.iter().any(|other| other.host != *host)).then_some(host)
}

/// The hosts of the ranks that a transfer names, such as `node3 and node4`.
pub(in crate::render) fn hosts_of(report: &Report, spec: &str) -> Option<String> {
    let ranks =
        spec.split('R').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    Some(ranks.filter_map(|rank| host(report, rank)).unique().join(" and "))
        .filter(|hosts| !hosts.is_empty())
}

/// Such as `R3<-tcp->R4 (node3 and node4)`.
pub(in crate::render) fn spec(report: &Report, spec: &str) -> String {
    hosts_of(report, spec).map_or_else(|| spec.into(), |hosts| format!("{spec} ({hosts})"))
}

/// Adds the hosts to `rank 2` and to `ranks 1 and 2`, in a text from code that knows only numbers.
pub(in crate::render) fn with_hosts(report: &Report, text: &str) -> String {
    static RANKS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\branks? (\d+)(?: and (\d+))?( \(| on | of )?").expect("the pattern is valid")
    });
    let named = |found: &Captures| {
        let hosts = [1, 2].into_iter().filter_map(|at| host(report, found.get(at)?.as_str()));
        match hosts.unique().join(" and ") {
            hosts if hosts.is_empty() || found.get(3).is_some() => found[0].to_owned(),
            hosts => format!("{} ({hosts})", &found[0]),
        }
    };
    RANKS.replace_all(text, named).into()
}

/// Where a cell is the mean over the ranks and one of them lags: its figure, and its name.
pub(in crate::render) fn lagging(report: &Report, cell: &Cell) -> Option<(String, String)> {
    let is_mean = report.cluster.as_ref().is_some_and(|cluster| cluster.replicated);
    let (worst, rank) = cell.lagging_rank().filter(|_| is_mean)?;
    let figure =
        if cell.latency_seconds.is_some() { format_seconds(worst) } else { rate(Some(worst)) };
    Some((figure, name(report, rank)))
}

fn sentence(report: &Report, noun: &str, spread: Spread) -> String {
    let [lowest, mean, highest] = [spread.lowest, spread.mean, spread.highest].map(Some).map(rate);
    let [low, high] = [spread.lowest_rank, spread.highest_rank].map(|rank| name(report, rank));
    let over = count(spread.count, noun);
    format!("Over {over}: lowest {lowest} ({low}), mean {mean}, highest {highest} ({high})")
}

/// The transfers that failed or were too slow, if the test's own reason cannot tell of them all.
pub(in crate::render) fn shortfalls(report: &Report, test: &Test) -> Vec<String> {
    let reasons = || test.transfers.iter().filter_map(|one| Some((one, one.reason.as_ref()?)));
    if reasons().all(|(_, reason)| test.reason.as_ref() == Some(reason)) {
        return Vec::new();
    }
    let told = reasons().take(NAMED).map(|(one, reason)| match one.has_failed() {
        true => format!("FAILED {}: {}", spec(report, &one.spec), with_hosts(report, reason)),
        false => format!("SLOW {reason}"),
    });
    let rest: Vec<_> = reasons().skip(NAMED).map(|(one, _)| &*one.spec).collect();
    let rest = (!rest.is_empty()).then(|| format!("Likewise: {}", rest.join(" ")));
    told.chain(rest).flat_map(|text| paragraph(2, &text)).collect()
}

pub(in crate::render) fn of_test(report: &Report, test: &Test) -> Vec<String> {
    [spreads(report, test), shortfalls(report, test)].concat()
}

/// The spread of a test's ranks and, if they have several each, of its transfers.
fn spreads(report: &Report, test: &Test) -> Vec<String> {
    let Some(over) = &test.over_ranks else { return Vec::new() };
    let ranks = over.rank_gb_per_s.filter(|spread| spread.count > 1);
    let transfers = over.transfer_gb_per_s.filter(|all| all.count > ranks.map_or(1, |r| r.count));
    let spreads = [("rank", ranks), ("transfer", transfers)].into_iter();
    let sentences = spreads.filter_map(|(noun, spread)| Some(sentence(report, noun, spread?)));
    sentences.flat_map(|text| paragraph(2, &text)).collect()
}

/// A row for each figure: its label, its spread over the ranks, and whether it is a time.
fn grid(report: &Report, rows: impl Iterator<Item = (String, Spread, bool)>) -> Vec<String> {
    let mut grid = Grid::new(1, ["over the ranks", "lowest", "at", "mean", "highest", "at"]);
    for (label, spread, is_time) in rows {
        let show = |figure| if is_time { format_seconds(figure) } else { rate(Some(figure)) };
        let [lowest, mean, highest] = [spread.lowest, spread.mean, spread.highest].map(show);
        let [low, high] = [spread.lowest_rank, spread.highest_rank].map(|rank| name(report, rank));
        grid.row([label, lowest, low, mean, highest, high]);
    }
    grid.lines().into_iter().filter(|line| !line.is_empty()).collect()
}

/// A row for each of these labelled tests.
pub(in crate::render) fn of_tests<'a>(
    report: &Report,
    tests: impl Iterator<Item = (String, &'a Test)>,
) -> Vec<String> {
    let row =
        |(label, test): (_, &Test)| Some((label, test.over_ranks.as_ref()?.rank_gb_per_s?, false));
    grid(report, tests.filter_map(row))
}

/// Under a preset's table: the cells whose ranks differ most, or the slowest pairs of NICs.
pub(in crate::render) fn of_table(report: &Report, table: &Table, tests: &[&Test]) -> Vec<String> {
    let Some(cluster) = &report.cluster else { return Vec::new() };
    let mut lines = Vec::new();
    if cluster.replicated {
        let mut cells: Vec<_> = table.cells.iter().filter_map(|c| Some((c, c.spread?))).collect();
        let evenness = |spread: &Spread| spread.lowest / spread.highest;
        cells.sort_by(|a, b| evenness(&a.1).total_cmp(&evenness(&b.1)));
        let rows = cells
            .iter()
            .take(NAMED)
            .map(|&(cell, spread)| (table.name_of(cell), spread, cell.latency_seconds.is_some()));
        lines.extend(grid(report, rows));
        if cells.len() > NAMED {
            lines.push(format!(
                "  In the other {} cells the ranks differ less.",
                cells.len() - NAMED
            ));
        }
    } else if !tests.is_empty() {
        let transfers = tests.iter().flat_map(|test| &test.transfers);
        let mut rated: Vec<_> = transfers.filter_map(|one| Some((one.gb_per_s?, one))).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut grid =
            Grid::new(3, ["slowest pairs", "hosts", "executed by", "GB/s", "Gb/s", "of limit"]);
        for &(gb_per_s, one) in rated.iter().take(SLOWEST_PAIRS) {
            let [bytes, bits] = [gb_per_s, 8.0 * gb_per_s].map(Some).map(rate);
            let by = one.rank.map(|rank| name(report, rank)).unwrap_or_default();
            grid.row([
                one.spec.clone(),
                hosts_of(report, &one.spec).unwrap_or_default(),
                by,
                bytes,
                bits,
                super::share_of_limit(one),
            ]);
        }
        lines.extend(grid.lines().into_iter().filter(|line| !line.is_empty()));
    }
    if let [test] = tests {
        lines.extend(spreads(report, test));
        lines.extend(test.aggregate_gb_per_s.map(|total| {
            let [bytes, bits] = [total, 8.0 * total].map(Some).map(rate);
            let bits = if cluster.replicated { String::new() } else { format!(" ({bits} Gb/s)") };
            format!("  Total of all ranks by the wall clock: {bytes} GB/s{bits}")
        }));
    }
    lines.extend(tests.iter().flat_map(|test| shortfalls(report, test)));
    lines
}

/// How many ranks ran, and which of them did not pass.
pub(in crate::render) fn statuses(report: &Report) -> Vec<String> {
    let Some(cluster) = &report.cluster else { return Vec::new() };
    let (ranks, hosts) =
        (count(report.ranks.len() as u64, "rank"), count(cluster.hosts.into(), "host"));
    let mut text = format!("{ranks} on {hosts}");
    for status in [Status::Corrupt, Status::Slow] {
        let with: Vec<_> = report.ranks.iter().filter(|one| one.status == status).collect();
        let mut names: Vec<_> = with.iter().take(NAMED).map(|one| name(report, one.rank)).collect();
        names.extend((with.len() > NAMED).then(|| format!("{} more", with.len() - NAMED)));
        text.extend(
            (!with.is_empty()).then(|| format!("; {}: {}", status.name(), names.join(", "))),
        );
    }
    paragraph(0, &(text + "."))
}
