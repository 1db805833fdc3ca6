//! `busmark compare`, on made-up reports whose noise is known.

use harness::{Finished, busmark, note_codes, run};
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};
use crate::samples::save;

pub const QUIET: f64 = 0.002;

/// Its ten samples lie evenly within `spread` of their median.
pub fn test(spec: &str, gb_per_s: f64, spread: f64) -> Value {
    let seconds: Vec<_> =
        (0..10).map(|n| (1.0 + spread * (f64::from(n) / 4.5 - 1.0)) / gb_per_s).collect();
    let transfer =
        json!({ "spec": spec, "bytes": 1_000_000_000, "gb_per_s": gb_per_s, "seconds": seconds });
    json!({ "name": "test 1", "status": "pass", "transfers": [transfer] })
}

pub fn node(host: &str, gb_per_s: f64, spread: f64) -> Value {
    json!({
        "schema": 1, "status": "pass", "host": host, "command": "run", "version": "0.1.0",
        "system": {
            "host": host, "cpu_model": "EPYC", "kernel": "6.1", "gpu_runtime": { "version": "12.4" },
            "gpus": [{ "name": "H100", "pci_address": "0000:3b:00.0" }],
            "survey": { "cards": { "0000:3b:00.0": { "firmware": { "vbios": "96.00" } } } },
        },
        "tests": [test("C0->D0->G0", gb_per_s, spread), test("G0->G0->G0", 1500.0, QUIET)],
    })
}

pub fn compare(arguments: &str, files: impl IntoIterator<Item = (String, Value)>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, report)| save(folder.path(), &name, &report));
    run(busmark(&format!("compare {arguments}")).current_dir(&folder))
}

fn against(old: Value, new: Value, flags: &str) -> Finished {
    let files = [("old.json".into(), old), ("new.json".into(), new)];
    compare(&format!("--baseline old.json new.json {flags}"), files)
}

fn fleet(nodes: impl IntoIterator<Item = Value>) -> Finished {
    let file = |node: Value| (format!("fleet/{}.json", node["host"].as_str().unwrap()), node);
    compare("fleet --format json", nodes.into_iter().map(file))
}

/// Each change, such as `n3 slower`.
pub fn changes(finished: &Finished) -> Vec<String> {
    let mut found = Vec::new();
    for compared in finished.json()["comparison"]["reports"].as_array().unwrap() {
        let text =
            |change: &Value| format!("{} {}", compared["host"], change["kind"]).replace('"', "");
        found.extend(compared["changes"].as_array().unwrap().iter().map(text));
    }
    found
}

#[test]
fn a_change_counts_only_beyond_the_samples_noise() {
    let drop_to =
        |rate, spread| against(node("a", 50.0, spread), node("a", rate, spread), "--format json");
    assert_eq!(changes(&drop_to(45.0, QUIET).exits(1)), ["a slower"]);
    assert_eq!(changes(&drop_to(45.0, 0.2).exits(0)), [""; 0]);
    assert_eq!(changes(&drop_to(25.0, 0.2).exits(1)), ["a slower"]);
    assert_eq!(changes(&drop_to(60.0, QUIET).exits(0)), ["a faster"]);
}

#[test]
fn a_change_counts_only_beyond_the_tolerance() {
    let with = |flags| against(node("a", 50.0, QUIET), node("a", 48.5, QUIET), flags);
    with("").exits(0);
    with("--tolerance 2%").exits(1);
    with("--tolerance nan").is_refused_with("a percentage");
}

#[test]
fn a_longer_latency_is_slower() {
    let chase = |seconds: f64| {
        let mut report = node("a", 50.0, QUIET);
        report["tests"][0]["transfers"] =
            json!([{ "latency_seconds": seconds, "seconds": [seconds] }]);
        report
    };
    let finished = against(chase(1e-6), chase(2e-6), "--format json").exits(1);
    assert_eq!(changes(&finished), ["a slower"]);
    assert_eq!(note_codes(&finished.json()), ["noise-unknown"]);
}

#[test]
fn a_regression_stands_beside_what_changed() {
    let mut new = node("a", 25.0, QUIET);
    new["system"]["gpu_runtime"]["version"] = json!("12.8");
    new["system"]["available_memory_bytes"] = json!(1);
    new["system"]["survey"]["cards"]["0000:3b:00.0"]["firmware"]["vbios"] = json!("97.10");
    new["system"]["survey"]["settings"] = json!({ "first_iommu_domain": "DMA" });
    assert_eq!(
        against(node("a", 50.0, QUIET), new, "").exits(1).stdout,
        "\
1 report of run on EPYC, 1 x H100

a (new.json against old.json): REGRESSION
  change  test    transfer       before        now   speed  noise
  slower  test 1  C0->D0->G0  50.0 GB/s  25.0 GB/s  -50.0%   0.2%
  setting              before  now
  G0 firmware vbios    96.00   97.10
  gpu_runtime version  12.4    12.8
  first_iommu_domain   absent  DMA

SLOW: 1 regression in 1 report; 2 figures held against their noise and a tolerance of 5.0%.
"
    );
}

#[test]
fn damage_a_lost_gpu_and_a_newly_failed_rule_are_regressions() {
    let old = || node("a", 50.0, QUIET);
    let [mut corrupt, mut lost, mut ruled] = [old(), old(), old()];
    corrupt["tests"][0]["transfers"][0]["corrupt_iterations"] = json!(1);
    (lost["system"]["gpus"], lost["tests"]) = (json!([]), json!([test("C0->D0->G0", 50.0, QUIET)]));
    ruled["findings"] = json!([{ "rule": "pcie-width", "status": "fail" }]);
    let cases =
        [(corrupt, &["a failed"][..]), (lost, &["a missing"; 2]), (ruled.clone(), &["a failed"])];
    for (new, expected) in cases {
        assert_eq!(changes(&against(old(), new, "--format json").exits(1)), expected);
    }
    against(ruled.clone(), ruled, "").exits(0);
}

#[test]
fn tests_are_matched_by_their_work_and_not_their_number() {
    let mut new = node("a", 50.0, QUIET);
    new["tests"].as_array_mut().unwrap().reverse();
    new["tests"][1]["name"] = json!("test 9");
    against(node("a", 50.0, QUIET), new, "").exits(0);
}

#[test]
fn unlike_reports_are_refused() {
    let old = || node("a", 50.0, QUIET);
    let [mut other_card, mut other_work] = [old(), old()];
    other_card["system"]["gpus"][0]["name"] = json!("A100");
    other_work["tests"] = json!([test("G0->D0->C0", 50.0, QUIET)]);
    against(old(), other_card, "").is_refused_with("different hardware (EPYC, 1 x A100)");
    against(old(), other_work, "").is_refused_with("shares no measured test");
    compare("a.json ./a.json", [("a.json".into(), old())])
        .is_refused_with("one report has nothing");
    compare(".", []).is_refused_with("holds no .json file");
    let files = [("a.json".into(), old()), ("b.json".into(), json!({}))];
    compare(".", files).is_refused_with("b.json: this JSON is not a busmark report");
}

#[test]
fn each_host_has_its_own_baseline_in_a_folder() {
    let rates = [("old", "a", 50.0), ("old", "b", 25.0), ("new", "a", 25.0), ("new", "b", 25.0)];
    let files =
        rates.map(|(when, host, rate)| (format!("{when}/{host}.json"), node(host, rate, QUIET)));
    assert_eq!(changes(&compare("--baseline old new --format json", files).exits(1)), ["a slower"]);
}

#[test]
fn outliers_are_found_among_like_hardware_only() {
    let nodes = || {
        let mut nodes: Vec<_> = (0..9).map(|n| node(&format!("n{n}"), 50.0, QUIET)).collect();
        for (older, name) in nodes.iter_mut().zip(["A100", "A100", "V100"]) {
            older["system"]["gpus"][0]["name"] = json!(name);
            older["tests"][0] = test("C0->D0->G0", 24.0, QUIET);
        }
        nodes
    };
    let healthy = fleet(nodes()).exits(0).json();
    let alone = healthy["comparison"]["reports"].as_array().unwrap().last().unwrap();
    assert_eq!([&alone["host"], &alone["status"]], ["n2", "skipped"]);

    let mut odd = node("odd", 24.0, QUIET);
    odd["system"]["kernel"] = json!("5.4");
    let finished = fleet(nodes().into_iter().chain([odd])).exits(1);
    assert_eq!(changes(&finished), ["odd slower"]);
    let settings = &finished.json()["comparison"]["reports"][0]["settings"];
    assert_eq!(*settings, json!([{ "name": "kernel", "value": "5.4", "reference": "6.1" }]));
}

#[test]
fn a_fleets_own_scatter_makes_no_outliers() {
    let scattered = || (0..40).map(|n| node(&format!("n{n}"), 45.0 + 0.25 * f64::from(n), QUIET));
    fleet(scattered()).exits(0);
    assert_eq!(changes(&fleet(scattered().chain([node("odd", 30.0, QUIET)]))), ["odd slower"]);
}

#[test]
fn of_two_nodes_the_slower_is_the_outlier() {
    assert_eq!(changes(&fleet([node("a", 25.0, QUIET), node("b", 50.0, QUIET)])), ["a slower"]);
}

#[test]
fn a_link_that_became_slow_is_named_in_measured_reports() {
    let folder = tempfile::tempdir().unwrap();
    for (name, rate) in [("old", 50), ("new", 12)] {
        let settings = json!({ "gpus": 3, "links": [{ "from": 1, "to": 2, "gb_per_s": rate }] });
        let mut measure = busmark(&format!("preset a2a --size 1M -o {name}.json"));
        run(Rig::new(Vendor::Nvidia).with(settings).apply_to(&mut measure).current_dir(&folder))
            .exits(0);
    }
    let mut compare = busmark("compare --baseline old.json new.json --format csv");
    let table = run(compare.current_dir(&folder)).exits(1).stdout;
    let rows = csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap);
    let mut specs: Vec<_> =
        rows.filter(|row| &row[4] == "slower").map(|row| row[6].to_owned()).collect();
    specs.sort();
    assert_eq!(specs, ["", "G1->G1->G2"], "the total and the link");
}

/// The report of `check` on these hosts, in the order of their ranks, each with the rate of one path.
pub fn cluster(hosts: &[(&str, f64)]) -> Value {
    let ranked = || hosts.iter().enumerate();
    let node = |(rank, (host, gb_per_s)): (usize, &(&str, f64))| {
        let path = json!({ "name": "host to G0", "kind": "host-to-gpu", "verdict": "pass", "gb_per_s": gb_per_s, "noise": QUIET });
        json!({ "rank": rank, "host": host, "status": "pass", "cpu_model": "EPYC", "paths": [path] })
    };
    let ranks =
        Vec::from_iter(ranked().map(|(rank, (host, _))| json!({ "rank": rank, "host": host })));
    let check = json!({ "nodes": Vec::from_iter(ranked().map(node)) });
    json!({ "schema": 1, "status": "pass", "host": hosts[0].0, "command": "check", "system": {}, "tests": [], "ranks": ranks, "check": check })
}

#[test]
fn the_nodes_of_a_cluster_are_matched_by_host() {
    let old = || cluster(&[("a", 50.0), ("b", 25.0), ("c", 40.0)]);
    let after =
        |rate| against(old(), cluster(&[("b", 25.0), ("c", rate), ("a", 50.0)]), "--format json");
    assert_eq!(changes(&after(40.0).exits(0)), [""; 0]);
    assert_eq!(changes(&after(30.0).exits(1)), ["c slower"]);
}

#[test]
fn the_report_of_a_cluster_is_a_fleet() {
    let report = cluster(&[("a", 50.0), ("b", 50.1), ("c", 30.0), ("d", 49.9)]);
    assert_eq!(changes(&fleet([report]).exits(1)), ["c slower"]);
}

#[test]
fn an_erratic_result_does_not_widen_its_own_bar() {
    let after = |rate, spread| {
        changes(&against(node("a", 50.0, QUIET), node("a", rate, spread), "--format json"))
    };
    assert_eq!(after(40.0, 0.9), ["a slower"]);
    assert_eq!(after(50.0, 0.5), ["a erratic"]);
    assert_eq!(after(50.0, 0.03), [""; 0]);
    // Nor does an erratic baseline excuse everything.
    against(node("a", 50.0, 0.95), node("a", 20.0, 0.95), "").exits(1);
    let nodes = [node("a", 50.0, QUIET), node("b", 50.0, 0.5), node("c", 50.0, QUIET)];
    assert_eq!(changes(&fleet(nodes).exits(1)), ["b erratic"]);
}

#[test]
fn a_host_that_vanished_is_missing() {
    let files = || {
        [("old", "a"), ("old", "b"), ("new", "a")]
            .map(|(when, host)| (format!("{when}/{host}.json"), node(host, 50.0, QUIET)))
    };
    let finished = compare("--baseline old new --format json", files()).exits(1);
    assert_eq!(changes(&finished), ["b missing"]);
    assert_eq!(finished.json()["culprits"][0]["host"], "b");
    // One file asks about one host.
    compare("--baseline old new/a.json", files()).exits(0);
    let hosts = [("a", 50.0), ("b", 50.0), ("c", 50.0)];
    assert_eq!(
        changes(&against(cluster(&hosts), cluster(&hosts[1..]), "--format json").exits(1)),
        ["a missing"]
    );
}

#[test]
fn a_slow_majority_is_slow_beside_its_settings() {
    let slow = [("b", 30.0), ("c", 10.0), ("d", 20.0)].map(|(host, rate)| {
        let mut slow = node(host, rate, QUIET);
        slow["system"]["kernel"] = json!("5.4");
        slow
    });
    let finished = fleet([node("a", 50.0, QUIET)].into_iter().chain(slow)).exits(1);
    assert_eq!(changes(&finished), ["c slower", "d slower", "b slower"]);
    let reports = &finished.json()["comparison"]["reports"];
    assert_eq!(
        reports[0]["settings"],
        json!([{ "name": "kernel", "value": "5.4", "reference": "6.1" }])
    );
    assert_eq!(reports[3]["settings"], json!([]));

    // In a large fleet, one fast report does not condemn the others, and several do.
    let with_fast = |fast| {
        fleet((0..40).map(|n| node(&format!("n{n}"), if n < fast { 60.0 } else { 50.0 }, QUIET)))
    };
    assert_eq!(note_codes(&with_fast(1).exits(0).json()), ["faster-hosts"]);
    assert_eq!(with_fast(3).exits(1).json()["culprits"].as_array().unwrap().len(), 37);
}

fn with_gpus(host: &str, count: usize) -> Value {
    let mut report = node(host, 50.0, QUIET);
    report["system"]["gpus"] = json!(vec![json!({ "name": "H100" }); count]);
    report
}

#[test]
fn nodes_that_lost_gpus_stay_with_their_kind() {
    let of = |counts: &[usize]| {
        fleet(counts.iter().enumerate().map(|(n, &count)| with_gpus(&format!("n{n}"), count)))
    };
    assert_eq!(changes(&of(&[8, 8, 0]).exits(1)), ["n2 missing"]);
    assert_eq!(changes(&of(&[8, 7, 7]).exits(1)), ["n1 missing", "n2 missing"]);
    of(&[8, 8, 4, 4]).exits(0);
    against(with_gpus("golden", 8), with_gpus("other", 7), "").exits(1);
}

#[test]
fn a_report_that_failed_by_itself_never_passes_uncompared() {
    for status in ["slow", "fail", "error"] {
        let mut failed = node("odd", 50.0, QUIET);
        failed["status"] = json!(status);
        against(node("odd", 50.0, QUIET), failed.clone(), "").exits(1);
        failed["system"]["cpu_model"] = json!("Xeon");
        let finished = fleet([node("a", 50.0, QUIET), node("b", 50.0, QUIET), failed]);
        assert_eq!(changes(&finished.exits(1)), ["odd failed"]);
    }
}

#[test]
fn a_run_between_hosts_does_not_blame_the_host_that_saved_it() {
    let mut new = node("a", 25.0, QUIET);
    new["ranks"] = json!([{ "host": "a" }, { "host": "b" }]);
    assert_eq!(
        against(node("a", 50.0, QUIET), new, "--format json").exits(1).json()["culprits"],
        json!([])
    );
}

#[test]
fn the_page_is_headed_with_the_fleets_counts() {
    let files = [("a", 50.0), ("b", 50.0), ("c", 25.0)]
        .map(|(host, rate)| (format!("{host}.json"), node(host, rate, QUIET)));
    let page = compare(". --format html", files).exits(1).stdout;
    harness::assert_holds(&page, "SLOW</span> 1 outlier among 3 hosts</h1>");
}
