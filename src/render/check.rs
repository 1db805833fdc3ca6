//! The page of `busmark check`.

use super::grid::Grid;
use super::{csv, words};
use crate::report::{
    Check, CheckedNode, CheckedPath, Finding, FindingStatus, PathKind, PathVerdict, Report, Status,
};
use crate::units::{approximate_size, format_seconds};

/// More paths or nodes with one verdict than this share a line.
const MOST_APART: usize = 4;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let nothing = Check::default();
    let check = report.check.as_ref().unwrap_or(&nothing);
    let explains = report.options.contains_key("explain");
    let mut blocks =
        vec![vec![super::topo::heading(&report.system)], paths(&check.paths, explains)];
    if explains {
        blocks.push(check.paths.iter().flat_map(arithmetic).collect());
    }
    blocks.push(nodes(&check.nodes));
    blocks.push(findings(&report.findings));
    blocks.push(
        report
            .notes
            .iter()
            .flat_map(|note| words::note(0, note))
            .chain(ending(report, check))
            .collect(),
    );
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new())
}

/// Like paths that fared alike, in the order of their first.
fn alike(paths: &[CheckedPath], apart: bool) -> Vec<Vec<&CheckedPath>> {
    let mut groups: Vec<Vec<&CheckedPath>> = Vec::new();
    for path in paths {
        let key = |path: &'_ CheckedPath| (path.kind, path.verdict, path.siblings.clone());
        let same_skip =
            |first: &CheckedPath| path.verdict != PathVerdict::Skipped || first.cause == path.cause;
        match groups.iter_mut().find(|group| key(group[0]) == key(path) && same_skip(group[0])) {
            Some(group) => group.push(path),
            None => groups.push(vec![path]),
        }
    }
    groups.sort_by_key(|group| group[0].kind);
    let most =
        |group: &[&CheckedPath]| if group[0].verdict > PathVerdict::Pass { MOST_APART } else { 2 };
    let split = |group: Vec<_>| match apart || group.len() <= most(&group) {
        true => group.into_iter().map(|path| vec![path]).collect(),
        false => vec![group],
    };
    groups.into_iter().flat_map(split).collect()
}

fn label(group: &[&CheckedPath]) -> String {
    let what = match group[0].kind {
        _ if group.len() == 1 => return group[0].name.clone(),
        PathKind::HostMemory => "host memories",
        PathKind::GpuMemory => "GPU memories",
        PathKind::HostToGpu => "links from the host",
        PathKind::GpuToHost => "links to the host",
        PathKind::HostBothWays => "host links, both ways",
        PathKind::GpuToGpu => "GPU pairs",
        PathKind::Nic => "NICs",
        PathKind::Gpu => "GPUs",
        _ => "paths",
    };
    format!("{} {what}", group.len())
}

fn verdict(verdict: PathVerdict) -> String {
    if verdict > PathVerdict::Marginal {
        verdict.name().to_uppercase()
    } else {
        verdict.name().into()
    }
}

fn slowest<'a>(group: &[&'a CheckedPath]) -> &'a CheckedPath {
    let rate = |path: &CheckedPath| path.gb_per_s.unwrap_or(f64::INFINITY);
    group.iter().copied().min_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap_or(group[0])
}

fn paths(paths: &[CheckedPath], apart: bool) -> Vec<String> {
    let groups = alike(paths, apart);
    let mut grid = Grid::new(1, ["path", "GB/s", "limit", "share", "verdict"]);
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
            verdict(path.verdict),
        ]);
    }
    let mut lines = grid.lines();
    let legend = "Memories count reads plus writes. Without a limit, a path is judged by its data and its siblings.";
    lines.extend(words::paragraph(2, legend));
    let causes: Vec<_> = groups.iter().filter_map(|group| cause(group)).collect();
    lines.extend((!causes.is_empty()).then(String::new));
    lines.extend(causes.iter().flat_map(|text| words::paragraph(0, text)));
    lines
}

fn cause(group: &[&CheckedPath]) -> Option<String> {
    let path = slowest(group);
    let name = match group {
        [_] => path.name.clone(),
        _ if path.verdict == PathVerdict::Skipped => label(group),
        _ => format!("{}, such as {}", label(group), path.name),
    };
    Some(format!("{} {name}: {}", verdict(path.verdict), path.cause.as_ref()?))
}

fn arithmetic(path: &CheckedPath) -> Vec<String> {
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
    parts.extend((path.attempts > 1).then(|| format!("best of {} attempts", path.attempts)));
    if parts.is_empty() {
        Vec::new()
    } else {
        words::paragraph(2, &format!("{}: {}", path.name, parts.join("; ")))
    }
}

fn nodes(nodes: &[CheckedNode]) -> Vec<String> {
    let name = |node: &CheckedNode| format!("{} (rank {})", node.host, node.rank);
    let (good, bad): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.status == Status::Pass);
    let mut lines = Vec::new();
    if !good.is_empty() {
        let names =
            good.iter().take(4 * MOST_APART).map(|node| name(node)).collect::<Vec<_>>().join(", ");
        let more = if good.len() > 4 * MOST_APART { ", ..." } else { "" };
        lines.extend(words::paragraph(
            0,
            &format!("pass on {} of {} nodes: {names}{more}", good.len(), nodes.len()),
        ));
    }
    for node in bad {
        lines.push(format!("{} on {}", node.status.name().to_uppercase(), name(node)));
        let groups = alike(&node.paths, false);
        let causes = groups
            .iter()
            .filter(|group| group[0].verdict > PathVerdict::Marginal)
            .filter_map(|g| cause(g));
        let failed = node.findings.iter().filter(|finding| finding.status == FindingStatus::Fail);
        let failed = failed.map(|finding| format!("FAIL {}: {}", finding.rule, finding.evidence));
        lines.extend(
            causes.chain(failed).take(MOST_APART).flat_map(|text| words::paragraph(2, &text)),
        );
    }
    lines
}

/// What is broken in full, and a line for each setting that may cost speed.
fn findings(findings: &[Finding]) -> Vec<String> {
    let finding = |one: &Finding| match one.status {
        FindingStatus::Fail => {
            super::doctor::finding(&Finding { consequence: String::new(), ..one.clone() })
        }
        FindingStatus::Warn => words::paragraph(0, &format!("warn {}: {}", one.rule, one.evidence)),
        _ => Vec::new(),
    };
    findings.iter().flat_map(finding).collect()
}

fn ending(report: &Report, check: &Check) -> Vec<String> {
    if check.rounds == 0 && report.status == Status::Skipped {
        return vec![format!(
            "Nothing was run: {}.",
            words::count(check.paths.len() as u64, "path")
        )];
    }
    let mut verdicts: Vec<_> = check.paths.iter().map(|path| path.verdict).collect();
    verdicts.sort_unstable_by(|a, b| b.cmp(a));
    let counts =
        verdicts.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0].name()));
    let rules = |status| report.findings.iter().filter(|finding| finding.status == status).count();
    let [failed, warned, unknown] =
        [FindingStatus::Fail, FindingStatus::Warn, FindingStatus::Unknown].map(rules);
    let rounds =
        if check.rounds > 1 { format!(", in {} rounds", check.rounds) } else { String::new() };
    let summary = format!(
        "{}. Paths: {}. Rules: {failed} fail, {warned} warn, {unknown} unknown. {} verified in {}{rounds}.",
        report.status.name().to_uppercase(),
        counts.collect::<Vec<_>>().join(", "),
        approximate_size(check.checked_bytes),
        format_seconds(report.elapsed_seconds),
    );
    let next = next_step(report, check, warned + unknown > 0).map(|step| format!("Next: {step}"));
    [summary].into_iter().chain(next).flat_map(|text| words::paragraph(0, &text)).collect()
}

fn next_step(report: &Report, check: &Check, has_remarks: bool) -> Option<String> {
    let worst = check.paths.iter().rev().max_by_key(|path| path.verdict)?;
    let test = worst.test.and_then(|index| report.tests.get(index));
    let again = test.and_then(|test| test.line.as_ref()).filter(|line| line.len() < 60);
    let again =
        again.map(|line| format!(" To repeat it: `busmark run '{line}'`.")).unwrap_or_default();
    let odd_node = check.nodes.iter().find(|node| node.rank > 0 && node.status != Status::Pass);
    Some(match worst.verdict {
        PathVerdict::Corrupt => {
            format!("take this node out of service, and see `busmark doctor`.{again}")
        }
        PathVerdict::Error | PathVerdict::Slow => {
            format!("`sudo busmark doctor` looks further for the cause.{again}")
        }
        PathVerdict::Busy => "check again when the node is idle.".into(),
        _ if odd_node.is_some() => format!("run `busmark check` on {}.", odd_node?.host),
        _ if report.status == Status::Fail => "mend what failed above, and check again.".into(),
        _ if has_remarks => {
            "the node is fit for use; `busmark doctor` explains the rules that warn or are unknown."
                .into()
        }
        _ => return None,
    })
}

/// A row for each path of each node.
pub(super) fn csv(report: &Report) -> String {
    let header =
        "host,path,kind,verdict,gb_per_s,limit_gb_per_s,floor_gb_per_s,share_of_siblings,cause";
    let mut rows = vec![header.split(',').map(String::from).collect::<Vec<_>>()];
    if let Some(check) = &report.check {
        let own = check
            .paths
            .iter()
            .filter(|path| check.nodes.is_empty() || path.kind == PathKind::Messages);
        let others =
            check.nodes.iter().flat_map(|node| node.paths.iter().map(|path| (&node.host, path)));
        for (host, path) in others.chain(own.map(|path| (&report.host, path))) {
            let kind = serde_json::to_value(path.kind).unwrap_or_default();
            let words = [host, &path.name, kind.as_str().unwrap_or_default(), path.verdict.name()];
            let limit = path.limit.as_ref().map(|limit| limit.gb_per_s);
            let numbers = [path.gb_per_s, limit, path.floor_gb_per_s, path.share_of_siblings];
            let numbers = numbers.map(|number| number.map(|n| n.to_string()).unwrap_or_default());
            let cause = csv::text(path.cause.as_deref().unwrap_or_default());
            rows.push(words.map(csv::text).into_iter().chain(numbers).chain([cause]).collect());
        }
    }
    csv::write(rows.into_iter())
}
