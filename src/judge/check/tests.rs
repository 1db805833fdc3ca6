use super::cause::Evidence;
use super::marks::{ALL_TO_ALL, GPU_MEMORY, Marks, NVLINK, PCIE, PCIE_BOTH_WAYS, XGMI};
use super::*;
use crate::report::{Limit, Percentiles, Transfer};

fn judged(marks: Marks, limit: f64, rate: f64) -> CheckedPath {
    let limit = Limit { gb_per_s: limit, basis: String::new() };
    let (kind, siblings) = (PathKind::HostToGpu, "alike".into());
    let mut listing = CheckedPath { kind, siblings, ..CheckedPath::default() };
    marks::set(&mut listing, Some(limit), Some(marks));
    by_itself(&mut listing, Status::Pass, Some(rate));
    listing
}

#[test]
fn published_figures_of_healthy_hardware_pass() {
    for (what, marks, limit, rate) in [
        ("A100 memory", GPU_MEMORY, 2039.0, 1564.0),
        ("H100 memory", GPU_MEMORY, 3352.0, 2500.0),
        ("H200 memory", GPU_MEMORY, 4814.0, 3110.0),
        ("MI300X memory", GPU_MEMORY, 5300.0, 3911.0),
        ("MI250 memory", GPU_MEMORY, 1600.0, 1100.0),
        ("H100 host link", PCIE, 63.0, 57.0),
        ("H100 host link, out", PCIE, 63.0, 53.0),
        ("MI300X host link, both ways", PCIE_BOTH_WAYS, 126.0, 91.0),
        ("A100 NVLink", NVLINK, 300.0, 276.0),
        ("H100 NVLink, at the rate that NVML gives", NVLINK, 478.0, 371.0),
        ("MI300X xGMI", XGMI, 64.0, 48.0),
        ("MI250 xGMI", XGMI, 50.0, 38.0),
        ("MI300X all to all", ALL_TO_ALL, 64.0, 32.9),
    ] {
        assert_eq!(judged(marks, limit, rate).verdict, PathVerdict::Pass, "{what}");
    }
}

#[test]
fn published_floors_of_host_links_are_no_failure() {
    for (limit, rate) in [(31.5, 25.1), (31.5, 21.0), (63.0, 48.0), (63.0, 45.0)] {
        assert_eq!(judged(PCIE, limit, rate).verdict, PathVerdict::Marginal);
    }
}

#[test]
fn a_link_that_lost_a_generation_is_slow() {
    assert_eq!(judged(PCIE, 63.0, 28.0).verdict, PathVerdict::Slow);
}

#[test]
fn a_path_behind_its_siblings_is_slow_although_over_its_mark() {
    let mut paths = [3000.0, 2990.0, 2600.0, 2750.0].map(|rate| judged(GPU_MEMORY, 3352.0, rate));
    paths[3].siblings = "another model".into();
    among_siblings(&mut paths);
    let verdicts = paths.map(|path| path.verdict.name());
    assert_eq!(verdicts, ["pass", "pass", "slow", "pass"]);
}

#[test]
fn the_odd_node_is_the_one_behind_the_others() {
    let node = |rate| CheckedNode {
        paths: vec![judged(GPU_MEMORY, 3352.0, rate)],
        ..CheckedNode::default()
    };
    let mut nodes = [3000.0, 2400.0, 3000.0].map(node);
    assert_eq!(among_nodes(&mut nodes), [vec![], nodes[1].paths.clone(), vec![]]);
    assert_eq!(
        nodes.each_ref().map(|node| node.status),
        [Status::Pass, Status::Slow, Status::Pass]
    );
    assert_eq!(nodes[1].paths[0].cause.as_deref(), Some("80% of the other nodes' rate"));
}

#[test]
fn a_busy_machine_is_told_from_a_bad_one() {
    let explained = |others_cpu_share, shared_gpus: &[String], min| {
        let percentiles = Some(Percentiles { min, p50: 1.0, ..Percentiles::default() });
        let test = Test {
            transfers: vec![Transfer { percentiles, ..Transfer::default() }],
            ..Test::default()
        };
        let mut path = judged(PCIE, 63.0, 30.0);
        Evidence { diagnoses: &[], others_cpu_share, shared_gpus }.explain(
            &mut path,
            &["gpu".into()],
            &test,
        );
        format!("{}: {}", path.verdict.name(), path.cause.unwrap())
    };
    assert_eq!(explained(Some(0.02), &[], 0.99), "slow: under its floor of 41.0 GB/s");
    assert!(explained(Some(0.6), &[], 0.99).ends_with("other work took 60% of the CPUs"));
    assert!(explained(None, &["gpu".into()], 0.99).ends_with("another process is using the GPU"));
    assert!(explained(None, &[], 0.5).starts_with("busy"));
}
