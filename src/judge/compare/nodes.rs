//! The nodes of a cluster's report, which are matched by their hosts and not by their ranks.

use std::borrow::Cow;
use std::collections::HashMap;

use regex_lite::{Captures, Regex};

use super::digest::{Digest, Figure, Names, Speed, hash, is_speed};
use crate::report::{CheckedNode, CheckedPath, PathKind, PathVerdict, Report, Test};

/// A digest for each node of a cluster's `check`.
pub(super) fn of(file: &str, report: &Report, names: &Names) -> Vec<Digest> {
    let mut ranks_on_host = HashMap::<_, usize>::new();
    let digest = |node: &CheckedNode| {
        // An older report has the hardware of rank 0 alone.
        let is_described = !node.cpu_model.is_empty() || !node.versions.is_empty();
        let options =
            report.options.iter().map(|(flag, value)| (format!("--{flag}"), value.clone()));
        let versions = node.versions.iter().map(|(name, version)| (name.clone(), version.clone()));
        let failed = node.findings.iter().filter(|finding| finding.fails());
        Digest {
            file: file.into(),
            command: report.full_command(),
            host: node.name(),
            rank: node.rank,
            is_from_cluster: true,
            spans_hosts: false,
            is_nameless: node.host.is_empty(),
            started: report.started.clone(),
            status: node.status,
            cpu_model: if is_described { &node.cpu_model } else { &report.system.cpu_model }
                .clone(),
            gpus: if is_described { node.gpus.clone() } else { report.system.gpu_models() },
            figures: figures(&node.paths, report, names),
            settings: names.share_settings(&Vec::from_iter(versions.chain(options))),
            failed_rules: failed.cloned().collect(),
            place_on_host: *ranks_on_host
                .entry(node.name())
                .and_modify(|count| *count += 1)
                .or_default(),
            paths: Vec::new(),
            nodes: Vec::new(),
        }
    };
    report.nodes().iter().map(digest).collect()
}

/// The messages are left out, since only some ranks send them.
pub(super) fn figures(paths: &[CheckedPath], report: &Report, names: &Names) -> Vec<Figure> {
    let figures = paths.iter().filter(|path| path.kind != PathKind::Messages).filter_map(|path| {
        let outcome = match path.verdict {
            PathVerdict::Corrupt | PathVerdict::Error | PathVerdict::Fail => {
                Err(names.share(path.cause.as_deref().unwrap_or(path.verdict.name())))
            }
            // Only a port with a limit runs at the same rate with any partner.
            _ if path.kind == PathKind::Fabric
                && path.limit.is_none()
                && path.verdict != PathVerdict::Slow =>
            {
                return None;
            }
            // Its rate depends on the other nodes, or on the host's latency.
            _ if path.kind == PathKind::Collective && path.siblings.is_empty() => return None,
            _ => Ok(Speed {
                value: path.gb_per_s.filter(is_speed)?,
                is_latency: false,
                noise: path.noise,
            }),
        };
        Some(Figure {
            key: hash((&path.name, report.options.get("size"))),
            test: names.share(&path.name),
            spec: None,
            is_path: true,
            outcome,
        })
    });
    // A history holds tens of thousands of these lists.
    Box::<[_]>::from_iter(figures).into()
}

/// If either list has a cluster's `check`, both become lists of nodes with a figure for each path.
pub(super) fn by_node<'a>(lists: [&'a [Digest]; 2]) -> [Cow<'a, [Digest]>; 2] {
    let has_cluster = lists.iter().copied().flatten().any(|digest| !digest.nodes.is_empty());
    let nodes = |digest: &Digest| match (&digest.nodes[..], &digest.paths[..]) {
        ([], []) => vec![digest.clone()],
        ([], paths) => {
            vec![Digest { figures: paths.into(), settings: [].into(), ..digest.clone() }]
        }
        (nodes, _) => nodes.into(),
    };
    lists.map(|list| if has_cluster { list.iter().flat_map(nodes).collect() } else { list.into() })
}

/// Numbers a report's ranks by the names of their hosts, since ranks may be numbered as they arrive.
pub(super) struct HostOrder(Option<(Regex, Vec<usize>)>);

impl HostOrder {
    pub(super) fn of(report: &Report) -> Self {
        let mut by_host: Vec<_> = (0..report.ranks.len()).collect();
        by_host.sort_by_key(|&rank| &report.ranks[rank].host);
        let mut places = vec![0; by_host.len()];
        by_host.into_iter().enumerate().for_each(|(place, rank)| places[rank] = place);
        let has_ranks = report.cluster.is_some() && places.len() > 1;
        Self(has_ranks.then(|| Regex::new(r"R(\d+)").ok()).flatten().map(|rank| (rank, places)))
    }

    /// The transfers of a test in an order and a spelling that do not depend on the ranks' numbers,
    /// each with its index.
    pub(super) fn sorted<'a>(&self, test: &'a Test) -> Vec<(Cow<'a, str>, usize)> {
        let specs = test.transfers.iter().map(|transfer| transfer.spec.as_str());
        let Some((pattern, places)) = &self.0 else {
            return specs.map(Cow::from).zip(0..).collect();
        };
        let renumbered = |found: &Captures| {
            let place = found[1].parse().ok().and_then(|rank: usize| places.get(rank));
            place.map_or_else(|| found[0].into(), |place| format!("R{place}"))
        };
        let mut sorted: Vec<_> =
            specs.map(|spec| pattern.replace_all(spec, renumbered)).zip(0..).collect();
        sorted.sort();
        sorted
    }
}
