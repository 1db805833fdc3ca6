//! The table of paths, and what is said of them.

use super::MOST_APART;
use crate::render::grid::Grid;
use crate::render::words;
use crate::report::{Check, CheckedPath, Coverage, PathKind, PathVerdict, Report, Test};
use crate::units::format_size;

/// Like paths that fared alike, in the order of their first.
pub(super) fn alike(paths: &[CheckedPath], apart: bool) -> Vec<Vec<&CheckedPath>> {
    let mut groups: Vec<Vec<&CheckedPath>> = Vec::new();
    for path in paths {
        let key =
            |path: &'_ CheckedPath| (path.kind, path.verdict, path.waived, path.siblings.clone());
        let same_skip = |first: &CheckedPath| path.attempts > 0 || first.cause == path.cause;
        match groups.iter_mut().find(|group| key(group[0]) == key(path) && same_skip(group[0])) {
            Some(group) => group.push(path),
            None => groups.push(vec![path]),
        }
    }
    groups.sort_by_key(|group| PathKind::ALL.iter().position(|&kind| kind == group[0].kind));
    let most =
        |group: &[&CheckedPath]| if group[0].verdict > PathVerdict::Pass { MOST_APART } else { 2 };
    let split = |group: Vec<_>| match apart || group.len() <= most(&group) {
        true => group.into_iter().map(|path| vec![path]).collect(),
        false => vec![group],
    };
    groups.into_iter().flat_map(split).collect()
}

pub(super) fn label(group: &[&CheckedPath]) -> String {
    let what = match group[0].kind {
        _ if group.len() == 1 => return group[0].name.clone(),
        PathKind::HostMemory => "host memories",
        PathKind::HostToHost => "links between NUMA nodes",
        PathKind::MemoryTest => "memory tests",
        PathKind::GpuMemory => "GPU memories",
        PathKind::HostToGpu => "links from the host",
        PathKind::GpuToHost => "links to the host",
        PathKind::HostBothWays => "host links, both ways",
        PathKind::GpuToGpu => "GPU pairs",
        PathKind::Nic => "NICs",
        PathKind::Storage => "storage paths",
        PathKind::GpuNic => "GPUs through their NICs",
        PathKind::Fabric => "fabric paths",
        PathKind::Gpu => "GPUs",
        _ => "paths",
    };
    format!("{} {what}", group.len())
}

fn verdict(path: &CheckedPath) -> String {
    match path.verdict.name() {
        name if path.is_waived_failure() => format!("{name} (waived)"),
        name if path.verdict > PathVerdict::Marginal => name.to_uppercase(),
        name => name.into(),
    }
}

fn slowest<'a>(group: &[&'a CheckedPath]) -> &'a CheckedPath {
    let rate = |path: &CheckedPath| path.gb_per_s.unwrap_or(f64::INFINITY);
    group.iter().copied().min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or(group[0])
}

/// The least percentage of its memory that any of some memory tests covered.
fn least_tested(report: &Report, group: &[&CheckedPath]) -> Option<f64> {
    let coverages = group.iter().filter_map(|path| report.tests.get(path.test?)?.coverage.as_ref());
    coverages.map(Coverage::percent).reduce(f64::min)
}

/// By how much a path's lowest rate in a burn-in is under its highest.
fn spread(path: &CheckedPath) -> Option<f64> {
    let rounds = path.over_rounds.as_ref()?;
    Some(1.0 - rounds.lowest_gb_per_s? / rounds.highest_gb_per_s?)
}

pub(super) fn table(report: &Report, check: &Check, apart: bool) -> Vec<String> {
    let groups = alike(&check.paths, apart);
    let mut grid = Grid::new(
        1,
        ["path", "GB/s", "limit", "share", "tested", "worst round", "spread", "verdict"],
    );
    for group in &groups {
        let path = slowest(group);
        let fastest = group.iter().filter_map(|path| path.gb_per_s).reduce(f64::max);
        let mut rates = vec![words::rate(path.gb_per_s), words::rate(fastest)];
        rates.dedup();
        let limit = path.limit.as_ref().map(|limit| limit.gb_per_s);
        let share =
            path.gb_per_s.zip(limit).map(|(rate, limit)| format!("{:.0}%", 100.0 * rate / limit));
        let limit = if limit.is_none() && path.gb_per_s.is_some() {
            "unknown".into()
        } else {
            words::rate(limit)
        };
        grid.row([
            label(group),
            rates.join(" to "),
            limit,
            share.unwrap_or_default(),
            least_tested(report, group).map(|percent| format!("{percent:.1}%")).unwrap_or_default(),
            path.over_rounds
                .as_ref()
                .map(|rounds| rounds.worst_round.to_string())
                .unwrap_or_default(),
            group
                .iter()
                .copied()
                .filter_map(spread)
                .reduce(f64::max)
                .map(|share| format!("{:.1}%", 100.0 * share))
                .unwrap_or_default(),
            verdict(path),
        ]);
    }
    let mut lines = grid.lines();
    let legend = "Memories count reads plus writes. Without a limit, a path is judged by its data \
                  and its siblings.";
    lines.extend(words::paragraph(2, legend));
    let is_told_elsewhere = |group: &[&CheckedPath]| match group[0].verdict {
        PathVerdict::Skipped => !check.untested.is_empty(),
        PathVerdict::Pass | PathVerdict::Marginal | PathVerdict::Busy => false,
        _ => group.len() > 1 && !group[0].waived && !report.culprits.is_empty(),
    };
    let untold = groups.iter().filter(|group| !is_told_elsewhere(group));
    let causes: Vec<_> = untold.filter_map(|group| cause(group)).collect();
    lines.extend((!causes.is_empty()).then(String::new));
    lines.extend(causes.iter().flat_map(|text| words::paragraph(0, text)));
    lines
}

/// What a dry run would measure each path by, or why it would not.
pub(super) fn listing(paths: &[CheckedPath], tests: &[Test]) -> Vec<String> {
    let (mut grid, mut skips) = (Grid::new(2, ["path", "transfers", "size", "limit"]), Vec::new());
    for path in paths {
        let test = path.test.and_then(|index| tests.get(index));
        let limit = words::rate(path.limit.as_ref().map(|limit| limit.gb_per_s));
        let (specs, first) = match test.map_or(&[][..], |test| &test.transfers) {
            [] if path.kind == PathKind::MemoryTest && test.is_some() => {
                grid.row([&path.name, "3 sweeps", "all free", &limit]);
                continue;
            }
            [] => {
                skips.extend(cause(&[path]).iter().flat_map(|text| words::paragraph(0, text)));
                continue;
            }
            [only] => (only.spec.clone(), only),
            [first, second] => (format!("{} {}", first.spec, second.spec), first),
            [first, others @ ..] => (format!("{} and {} more", first.spec, others.len()), first),
        };
        grid.row([path.name.clone(), specs, format_size(first.bytes), limit]);
    }
    [grid.lines(), skips].concat()
}

pub(super) fn cause(group: &[&CheckedPath]) -> Option<String> {
    let path = slowest(group);
    let name = match group {
        [_] => path.name.clone(),
        _ if path.verdict == PathVerdict::Skipped => label(group),
        _ => format!("{}, such as {}", label(group), path.name),
    };
    Some(format!("{} {name}: {}", verdict(path), path.cause.as_ref()?))
}

pub(super) fn arithmetic(path: &CheckedPath) -> Vec<String> {
    let mut parts = Vec::new();
    parts.extend(
        path.limit
            .as_ref()
            .map(|limit| format!("{} = {}", limit.basis, words::rate(Some(limit.gb_per_s)))),
    );
    parts.extend(
        path.floor_gb_per_s.map(|floor| format!("slow under {}", words::rate(Some(floor)))),
    );
    let pass = path.pass_gb_per_s.filter(|_| path.pass_gb_per_s != path.floor_gb_per_s);
    parts.extend(pass.map(|pass| format!("passes from {}", words::rate(Some(pass)))));
    parts.extend(
        path.share_of_siblings.map(|share| format!("{:.0}% of its siblings", 100.0 * share)),
    );
    parts.extend(path.share_of_best.map(|share| format!("{:.0}% of their best", 100.0 * share)));
    parts.extend((path.attempts > 1).then(|| format!("best of {} attempts", path.attempts)));
    if parts.is_empty() {
        Vec::new()
    } else {
        words::paragraph(2, &format!("{}: {}", path.name, parts.join("; ")))
    }
}
