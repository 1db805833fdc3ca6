//! What an all-reduce should reach on the links beneath it, and what explains it if it does not.

use itertools::Itertools;

use super::Outcome;
use super::marks::Marks;
use crate::judge::collective::needless_sockets;
use crate::plan::check::gpus::WITHIN_NODE;
use crate::report::{CheckedPath, CollectiveLibrary, Finding, FindingStatus, PathKind, Report};
use crate::system::System;

pub(crate) const RULE: &str = "nccl-sockets";

/// Under this size, latency decides the rate.
const LEAST_JUDGED_BYTES: u64 = 16 << 20;
/// Healthy nodes reach over 70% of their links. A fallback to host memory or sockets reaches a tenth.
const WITHIN: Marks = (0.35, 0.50);
/// Over PCIe, the library may rightly go through host memory.
const PCIE_PASS_SHARE: f64 = 0.20;
const ACROSS: Marks = (0.25, 0.35);
/// What a call may take beyond the time of its bytes, within a node and across nodes.
const LATENCY_SECONDS: [f64; 2] = [200e-6, 1e-3];
/// Whoever sets one of these has chosen to hold the library back.
const RESTRICTING_VARIABLES: [&str; 8] = [
    "NCCL_P2P_DISABLE",
    "NCCL_P2P_LEVEL",
    "NCCL_SHM_DISABLE",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MAX_CTAS",
    "NCCL_NTHREADS",
];

/// Whether it is an all-reduce whose rate tells nothing of the links beneath it.
pub(super) fn is_bound_by_latency(outcome: &Outcome) -> bool {
    let calls = outcome.test.as_ref().and_then(|test| test.collective.as_ref());
    calls.is_some_and(|calls| calls.bytes < LEAST_JUDGED_BYTES)
}

/// The bus bandwidth at this share of the links' rate.
fn mark(share: f64, links_gb_per_s: f64, bytes: u64, latency_seconds: f64) -> f64 {
    let gigabytes = bytes as f64 / 1e9;
    gigabytes / (gigabytes / (share * links_gb_per_s) + latency_seconds)
}

fn restrictions(library: &CollectiveLibrary) -> impl Iterator<Item = String> {
    let set = library.settings.iter().filter(|(_, value)| *value != "0");
    set.filter(|(name, _)| RESTRICTING_VARIABLES.contains(&name.as_str()))
        .map(|(name, value)| format!("{name}={value}"))
}

/// The marks of the all-reduce on these GPUs of a node, from its paths as `measured`. Returns the rate
/// of the links, if the marks come from that.
pub(crate) fn set_marks_within(
    path: &mut CheckedPath,
    (gpus, system): (&[u32], &System),
    bytes: u64,
    measured: &[Outcome],
    library: &CollectiveLibrary,
) -> Option<f64> {
    if bytes < LEAST_JUDGED_BYTES {
        return None;
    }
    let (count, model) = (gpus.len(), &system.gpus[gpus[0] as usize].name);
    path.siblings = format!("{count} {model} by {}", library.version);
    let of_kind = |kind| measured.iter().filter(move |one| one.path.kind == kind);
    let slowest = |kind| of_kind(kind).filter_map(|one| one.path.gb_per_s).reduce(f64::min);
    let is_meshed = |all: &Outcome| {
        all.planned.gpus().len() == 2 * count * (count - 1)
            && !all.planned.crosses_pcie
            && all.path.floor_gb_per_s.is_some()
    };
    let links = slowest(PathKind::AllToAll)
        .map(|all| all / count as f64)
        .or(slowest(PathKind::HostBothWays).map(|both| both / 2.0))
        .filter(|_| path.floor_gb_per_s.is_none())?;
    let mark = |share| Some(mark(share, links, bytes, LATENCY_SECONDS[0]));
    (path.floor_gb_per_s, path.pass_gb_per_s) = match of_kind(PathKind::AllToAll).any(is_meshed) {
        true if restrictions(library).next().is_none() => (mark(WITHIN.0), mark(WITHIN.1)),
        true => (None, mark(WITHIN.1)),
        false => (None, mark(PCIE_PASS_SHARE)),
    };
    Some(links)
}

/// What a node with this many GPUs can give to a collective across nodes, by its own report.
pub(crate) fn links_to_other_nodes(report: &Report, gpus: usize) -> Option<f64> {
    let paths = &report.check.as_ref()?.paths;
    let is_nic = |name: &str| {
        report.system.nics.iter().any(|nic| name.starts_with(&format!("{} ", nic.name)))
    };
    let fabric = paths.iter().filter(|path| path.kind == PathKind::Fabric);
    let (by_nics, others): (Vec<_>, Vec<_>) = fabric
        .filter_map(|path| Some((is_nic(&path.name), path.gb_per_s?)))
        .partition(|(is_nic, _)| *is_nic);
    // Each port has a path for each direction, and the library uses one port for each GPU.
    let (rates, ports) = if by_nics.is_empty() { (others, 1) } else { (by_nics, gpus) };
    let fastest = rates.iter().map(|(_, rate)| *rate).k_largest_by(2 * ports, f64::total_cmp);
    let network = fastest.reduce(|sum, rate| sum + rate)? / 2.0;
    let within = paths.iter().find(|path| path.name == WITHIN_NODE).and_then(|path| path.gb_per_s);
    Some(within.map_or(network, |within| within.min(network)))
}

/// The marks of the all-reduce across nodes, of which the weakest has `links_gb_per_s`.
pub(crate) fn set_marks_across(
    path: &mut CheckedPath,
    links_gb_per_s: Option<f64>,
    bytes: u64,
) -> Option<f64> {
    let links = links_gb_per_s.filter(|_| bytes >= LEAST_JUDGED_BYTES)?;
    let mark = |share| Some(mark(share, links, bytes, LATENCY_SECONDS[1]));
    (path.floor_gb_per_s, path.pass_gb_per_s) = (mark(ACROSS.0), mark(ACROSS.1));
    Some(links)
}

/// Why an all-reduce that is under a mark is called so, and what the library did.
pub(crate) fn shortfall(
    path: &CheckedPath,
    links_gb_per_s: Option<f64>,
    library: &CollectiveLibrary,
) -> String {
    let how = match path.gb_per_s.zip(links_gb_per_s) {
        Some((rate, links)) => {
            format!("{:.0}% of the {links:.1} GB/s of the links beneath it", 100.0 * rate / links)
        }
        None => format!("under its floor of {:.1} GB/s", path.floor_gb_per_s.unwrap_or_default()),
    };
    let used = Some(library.transports.join(", ")).filter(|names| !names.is_empty());
    let used = used.map(|names| format!("{} used {names}", library.version));
    [how].into_iter().chain(used).chain(restrictions(library).map(|set| set + " is set")).join("; ")
}

pub(crate) fn finding(library: &CollectiveLibrary, system: &System) -> Option<Finding> {
    Some(Finding {
        rule: RULE.into(),
        status: FindingStatus::Warn,
        evidence: needless_sockets(library, system)?,
        consequence: "Collectives between nodes run at a small part of the fabric's rate.".into(),
        fix: "Unset NCCL_IB_DISABLE and NCCL_NET, check NCCL_IB_HCA, and give the job libibverbs, \
              /dev/infiniband and any network plugin that the NICs need."
            .into(),
        waived: false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_gives_a_port_for_each_gpu_and_no_more_than_its_own_collective() {
        let links = |gpus, within: f64, nics: usize| {
            let fabric =
                |name: String, rate| json!({ "name": name, "kind": "fabric", "gb_per_s": rate });
            let names = Vec::from_iter((0..nics).map(|index| format!("mlx5_{index}")));
            let mut paths = vec![json!({ "name": WITHIN_NODE, "gb_per_s": within })];
            for role in ["sending", "receiving"] {
                paths.push(fabric(format!("tcp {role}"), 2.0));
                paths.extend(names.iter().map(|nic| fabric(format!("{nic} {role}"), 48.0)));
            }
            let nics = Vec::from_iter(names.iter().map(|name| json!({ "name": name })));
            let report = json!({ "system": { "nics": nics }, "check": { "paths": paths } });
            links_to_other_nodes(&serde_json::from_value(report).unwrap(), gpus).unwrap()
        };
        assert_eq!([links(8, 450.0, 8), links(2, 450.0, 8)], [384.0, 96.0]);
        assert_eq!([links(8, 20.0, 8), links(8, 450.0, 0)], [20.0, 2.0]);
    }
}
