//! The page of `busmark check` on a cluster, which fits one screen for any number of nodes.

use std::collections::BTreeMap;

use super::{MOST_APART, ending, paths};
use crate::render::grid::Grid;
use crate::render::{cluster, culprits, words};
use crate::report::{
    Check, CheckedNode, CheckedPath, Detail, FindingStatus, PathKind, PathVerdict, Report, Status,
};
use crate::stats::median;
use crate::text::some_of;
use crate::units::{approximate_size, format_seconds};

const SHOWN_CULPRITS: usize = 6;
const NAMED_NODES: usize = 6;

pub(super) fn lines(report: &Report, check: &Check) -> Vec<String> {
    let labels = report.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let heading = Vec::from_iter([cluster::headline(report)].into_iter().chain(labels)).join("; ");
    let mut blocks = vec![
        words::paragraph(0, &heading),
        culprits::first_lines(report, SHOWN_CULPRITS),
        table(check),
    ];
    if report.has_detail(Detail::Explain) {
        blocks.push(check.paths.iter().flat_map(paths::arithmetic).collect());
    }
    let fabric = check.fabric.iter().map(|test| format!("The fabric {}.", cluster::coverage(test)));
    let differing = cluster::differences(&check.nodes).into_iter().map(|one| {
        format!(
            "{} on {}",
            one.name,
            Vec::from_iter(one.others.iter().map(|(_, hosts)| &**hosts)).join(", ")
        )
    });
    let differing =
        (differing.len() > 0).then(|| format!("Versions that differ: {}.", some_of(differing, 2)));
    let notes = report.notes.iter().map(|note| format!("note ({}): {}", note.code, note.text));
    let remarks = statuses(report)
        .into_iter()
        .chain(warnings(&check.nodes))
        .chain(paths::over_limit(check))
        .chain(fabric)
        .chain(differing)
        .chain(notes);
    blocks.push(remarks.flat_map(|text| words::paragraph(0, &text)).collect());
    let summary = format!(
        "{}. {}. {} verified in {}.",
        report.status.name().to_uppercase(),
        cluster::headline(report),
        approximate_size(check.checked_bytes),
        format_seconds(report.elapsed_seconds)
    );
    blocks.push([words::paragraph(0, &summary), ending::caveats(report, check)].concat());
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new())
}

fn table(check: &Check) -> Vec<String> {
    let mut rows: Vec<_> = cluster::by_kind(&check.nodes).into_iter().flat_map(rows).collect();
    let between_ranks = |path: &&CheckedPath| {
        check.nodes.iter().all(|node| node.paths.iter().all(|own| own.name != path.name))
    };
    rows.extend(
        check.paths.iter().filter(between_ranks).map(|path| (path.name.clone(), vec![path])),
    );
    let mut grid =
        Grid::new(1, ["paths of all nodes", "lowest GB/s", "median", "highest", "verdicts"]);
    for (name, paths) in rows {
        let rates: Vec<_> = paths.iter().filter_map(|path| path.gb_per_s).collect();
        let figures = [
            rates.iter().copied().reduce(f64::min),
            median(&rates),
            rates.iter().copied().reduce(f64::max),
        ];
        let mut counts = BTreeMap::<_, u64>::new();
        paths.iter().for_each(|path| *counts.entry(cluster::verdict(path)).or_default() += 1);
        let count = |(verdict, count): (PathVerdict, u64)| match verdict > PathVerdict::Marginal {
            true => format!("{count} {}", verdict.name().to_uppercase()),
            false => format!("{count} {}", verdict.name()),
        };
        let verdicts = Vec::from_iter(counts.into_iter().rev().map(count)).join(", ");
        grid.row([name].into_iter().chain(figures.map(words::rate)).chain([verdicts]));
    }
    grid.lines()
}

/// RDMA and the ranks' own transport have rates too far apart to share a row.
fn rows((kind, paths): (PathKind, Vec<&CheckedPath>)) -> Vec<(String, Vec<&CheckedPath>)> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        let name = if kind == PathKind::Fabric {
            format!("fabric {}", path.siblings).trim_end().into()
        } else {
            kind.name()
        };
        rows.entry(name).or_default().push(path);
    }
    rows.into_iter().collect()
}

/// The nodes that did not pass, by their status, and why if no culprit tells.
fn statuses(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for status in [Status::Corrupt, Status::Interrupted, Status::Error, Status::Fail, Status::Slow]
    {
        let nodes: Vec<_> = report.nodes().iter().filter(|node| node.status == status).collect();
        let names = nodes.iter().map(|node| {
            if node.host.is_empty() {
                node.name()
            } else {
                format!("{} (rank {})", node.host, node.rank)
            }
        });
        lines.extend((!nodes.is_empty()).then(|| {
            format!("{} on {}", status.name().to_uppercase(), some_of(names, NAMED_NODES))
        }));
        let unexplained =
            nodes.iter().filter(|node| !report.culprits.iter().any(|one| one.concerns(node)));
        lines.extend(unexplained.take(2).filter_map(|node| {
            let worst = node.paths.iter().max_by_key(|path| cluster::verdict(path))?;
            let bad =
                node.paths.iter().filter(|path| cluster::verdict(path) > PathVerdict::Marginal);
            let more = match bad.count() as u64 {
                0 | 1 => String::new(),
                count => format!(" (and {})", words::count(count - 1, "more path")),
            };
            Some(format!("  {}: {}{more}", node.name(), paths::cause(&[worst])?))
        }));
    }
    lines
}

/// Each rule that warns, with its nodes and the first one's evidence.
fn warnings(nodes: &[CheckedNode]) -> Vec<String> {
    let mut by_rule = BTreeMap::<&str, (&str, Vec<&str>)>::new();
    for node in nodes {
        for finding in node.findings.iter().filter(|finding| finding.status == FindingStatus::Warn)
        {
            by_rule
                .entry(&finding.rule)
                .or_insert((&finding.evidence, Vec::new()))
                .1
                .push(&node.host);
        }
    }
    let (general, mut odd): (Vec<_>, Vec<_>) =
        by_rule.into_iter().partition(|(_, (_, hosts))| hosts.len() == nodes.len());
    odd.sort_by_key(|(_, (_, hosts))| hosts.len());
    let rest = odd.split_off(odd.len().min(MOST_APART));
    let odd = odd.into_iter().map(|(rule, (evidence, hosts))| {
        format!("warn {rule} on {}: {evidence}", some_of(hosts.iter(), MOST_APART))
    });
    let names = |whose, rules: Vec<(&str, _)>| {
        (!rules.is_empty()).then(|| {
            format!(
                "warn on {whose} nodes: {}",
                Vec::from_iter(rules.iter().map(|one| one.0)).join(", ")
            )
        })
    };
    odd.chain(names("some", rest)).chain(names("all", general)).collect()
}
