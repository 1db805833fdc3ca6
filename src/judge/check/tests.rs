use super::cause::Evidence;
use super::marks::{
    ALL_TO_ALL, C2C, GPU_MEMORY, Marks, NVLINK, PCIE, PCIE_4, PCIE_BOTH_WAYS, XGMI,
};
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
        ("Azure's floor for PCIe 5", PCIE, 63.02, 48.0),
        ("Azure's floor for PCIe 4", PCIE_4, 31.51, 21.0),
        ("GH200 host link, out", C2C, 447.0, 297.0),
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
fn amds_floor_for_host_links_is_no_failure() {
    assert_eq!(judged(PCIE, 63.0, 45.0).verdict, PathVerdict::Marginal);
}

#[test]
fn a_link_that_lost_a_generation_is_slow() {
    assert_eq!(judged(PCIE, 63.0, 28.0).verdict, PathVerdict::Slow);
}

fn among_siblings<const N: usize>(paths: [CheckedPath; N]) -> [&'static str; N] {
    let planned = paths.map(|listing| Path { listing, ..Path::default() });
    let mut outcomes = planned.map(Outcome::unmeasured);
    siblings::within_node(&mut outcomes);
    outcomes.map(|outcome| outcome.path.verdict.name())
}

#[test]
fn a_path_behind_its_siblings_is_slow_although_over_its_mark() {
    let mut paths = [3000.0, 2990.0, 2600.0, 2750.0].map(|rate| judged(GPU_MEMORY, 3352.0, rate));
    paths[3].siblings = "another model".into();
    assert_eq!(among_siblings(paths), ["pass", "pass", "slow", "pass"]);
}

#[test]
fn a_slow_majority_is_behind_the_best() {
    let paths = |slow| [slow, slow, 3000.0, slow].map(|rate| judged(GPU_MEMORY, 3352.0, rate));
    assert_eq!(among_siblings(paths(2400.0)), ["slow", "slow", "pass", "slow"]);
    assert_eq!(among_siblings(paths(2700.0)), ["pass"; 4]);
}

#[test]
fn of_two_rounds_with_one_verdict_the_slower_is_worse() {
    let planned =
        [55.0, 52.0].map(|rate| Path { listing: judged(PCIE, 63.0, rate), ..Path::default() });
    let [fast, slow] = planned.map(Outcome::unmeasured);
    assert!(slow.is_worse_than(&fast) && !fast.is_worse_than(&slow));
}

#[test]
fn the_odd_node_is_the_one_behind_the_others() {
    let causes = |rates: [f64; 3]| {
        let paths = rates.map(|rate| judged(GPU_MEMORY, 3352.0, rate));
        let among_nodes = siblings::AmongNodes::new(paths.iter());
        paths.map(|mut path| {
            among_nodes.lag(&path)?.judge(&mut path);
            path.cause
        })
    };
    assert_eq!(
        causes([3000.0, 2400.0, 3000.0]),
        [None, Some("80% of the other nodes' rate".into()), None]
    );
    assert_eq!(
        causes([6000.0, 3000.0, 3000.0])[2].as_deref(),
        Some("half of the best node's rate")
    );
}

#[test]
fn a_busy_machine_is_told_from_a_bad_one() {
    let explained = |others_cpu_share, is_gpu_shared, min| {
        let percentiles = Some(Percentiles { min, p50: 1.0, ..Percentiles::default() });
        let test = Test {
            transfers: vec![Transfer { percentiles, ..Transfer::default() }],
            ..Test::default()
        };
        let planned = Path { listing: judged(PCIE, 63.0, 30.0), ..Path::default() };
        let mut outcome = Outcome { test: Some(test), ..Outcome::unmeasured(planned) };
        Evidence { diagnoses: &[], others_cpu_share }.explain(&mut outcome, &[], is_gpu_shared);
        let path = outcome.path;
        format!("{}: {}", path.verdict.name(), path.cause.unwrap())
    };
    assert_eq!(explained(Some(0.02), false, 0.99), "slow: under its floor of 41.0 GB/s");
    assert!(explained(Some(0.6), false, 0.99).ends_with("other work took 60% of the CPUs"));
    assert!(explained(None, true, 0.99).ends_with("another process is using the GPU"));
    assert!(explained(None, false, 0.5).starts_with("busy"));
}
