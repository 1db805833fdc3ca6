//! Healthy nodes of many builds pass, with no culprit and no warning about their hardware.

use harness::{Trial, assert_holds, note_codes, trials};
use serde_json::{Value, json};

use crate::node::{self, CONNECTX, MI300A, MI300X, Node};
use crate::{culprits, rules_with, untested};

/// These judge the settings of the machine that runs the tests.
const OF_THIS_MACHINE: [&str; 5] =
    ["memlock", "numa-balancing", "shared-memory", "mpi-version", "environment"];

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        eight_h100s_pass,
        topo_shows_the_traffic_on_each_nvlink,
        eight_b200s_pass_without_their_management_ports,
        gpus_that_share_switches_by_design_pass_with_a_note,
        eight_mi300xs_pass,
        eight_partitioned_mi300xs_pass_with_their_links_tested_once,
        four_mi300as_are_measured_and_counted,
        a_gh200_passes,
        an_efa_node_passes_with_its_nics_untested,
        a_job_with_one_of_eight_gpus_has_no_warning,
        a_desktop_with_an_integrated_gpu_passes,
    ]
}

#[track_caller]
fn passes(node: &Node, arguments: &str) -> Value {
    let (report, remarks) = node.checked(arguments, 0);
    let mut warnings = rules_with("warn", &report);
    warnings.retain(|rule| !OF_THIS_MACHINE.contains(rule));
    assert_eq!((warnings, culprits(&report)), (vec![], vec![]), "{}", report["findings"]);
    assert!(remarks.iter().all(|remark| remark.starts_with("skipped")), "{remarks:?}");
    assert_eq!(report["status"], "pass");
    report
}

fn count(report: &Value, kind: &str) -> usize {
    let paths = report["check"]["paths"].as_array().unwrap().iter();
    paths.filter(|path| path["kind"] == kind && path["verdict"] == "pass").count()
}

fn eight_h100s_pass() {
    let node = Node::with_gpus(8).all_cards("name", "NVIDIA H100 80GB HBM3");
    let node =
        node.all_cards("fabric_health", 0xaa).gpus(json!({ "name": "NVIDIA H100 80GB HBM3" }));
    let report = passes(&node, "--profile h100 --expect-gpus 8");
    assert_eq!((untested(&report), note_codes(&report)), (vec![], vec![]));
    assert_eq!(report["system"]["gpus"][2]["serial"], "1650000000003");
    assert_holds(&node.check("").stdout, "fit for use");
}

fn eight_b200s_pass_without_their_management_ports() {
    let node = Node::with_gpus(8).all_cards("name", "NVIDIA B200").all_cards("blackwell", true);
    let mut node = node.gpus(json!({ "peer_gb_per_s": 740, "architecture": "sm_100" }));
    for function in 0..4 {
        let address = format!("5ad0:80:00.{function}");
        node = node.nic(&format!("mlx5_{function}"), [0, function], CONNECTX);
        node = node.pci(&address, "max_link_width", "2").pci(&address, "current_link_width", "2");
    }
    let report = passes(&node, "--strict");
    assert_eq!((&report["system"]["nics"], untested(&report)), (&json!([]), vec![]));
    assert!(rules_with("pass", &report).contains(&"nvlink"));
}

fn gpus_that_share_switches_by_design_pass_with_a_note() {
    let uplinks = [[0, 1], [2, 3]].map(|gpus| json!({ "gpus": gpus, "gb_per_s": 55 }));
    // The fifth has a switch to itself, and keeps its whole rate.
    let report = passes(&Node::with_switches(5, 2).gpus(json!({ "uplinks": uplinks })), "");
    let text = "with all host links loaded, G0, G1, G2, G3 fall to half of their own rate, since \
                they share a PCIe switch's uplink";
    assert_eq!(report["notes"], json!([{ "code": "shared-uplink", "text": text }]));
    let paths = report["check"]["paths"].as_array().unwrap();
    let all = paths.iter().find(|path| path["name"] == "host to all GPUs").unwrap();
    assert_eq!(all["limit"]["gb_per_s"].as_f64().unwrap().round(), 3.0 * 63.0);
}

fn eight_mi300xs_pass() {
    let report = passes(&Node::amd(MI300X, 8, 1), "--strict");
    assert_eq!(["gpu-to-gpu", "host-links"].map(|kind| count(&report, kind)), [56, 2]);
    assert!(rules_with("pass", &report).contains(&"xgmi"));
}

fn eight_partitioned_mi300xs_pass_with_their_links_tested_once() {
    // A partition reports the whole card's memory, and reaches an eighth of its rate.
    let within: Vec<_> = (0..64).map(|gpu| [gpu, gpu]).collect();
    let node = Node::amd(MI300X, 8, 8).links(json!(within), "gb_per_s", 250);
    let report =
        passes(&node.gpus(json!({ "name": "AMD Instinct MI300X" })), "--strict --profile mi300x");
    let kinds = ["gpu-memory", "host-to-gpu", "gpu-to-gpu"];
    assert_eq!(kinds.map(|kind| count(&report, kind)), [64, 8, 56]);
}

fn four_mi300as_are_measured_and_counted() {
    let node = Node::amd(MI300A, 4, 1).gpus(json!({ "integrated": true, "host_gb_per_s": 30 }));
    let report = passes(&node, "--expect-gpus 4 --strict");
    assert_eq!(["gpu-memory", "gpu-to-gpu"].map(|kind| count(&report, kind)), [4, 12]);
}

pub fn gh200() -> Node {
    let node = Node::with_gpus(1).card(0, "nvlinks", 0).card(0, "c2c_links", vec![true; 10]);
    // Its PCIe link is a token.
    let node = node.sysfs(0, "current_link_width", "1").card(0, "name", "NVIDIA GH200 480GB");
    node.gpus(json!({ "coherent_host_link": true, "host_gb_per_s": 300 }))
}

fn a_gh200_passes() {
    assert!(rules_with("pass", &passes(&gh200(), "--strict")).contains(&"c2c"));
}

fn an_efa_node_passes_with_its_nics_untested() {
    let node = Node::with_gpus(2).nic("rdmap0", [0, 0], ["0x1d0f", "0xefa1", "0x020000", "efa"]);
    node.write("class/infiniband/rdmap0/node_type", "7: unspecified");
    node.write("class/infiniband/rdmap0/ports/1/link_layer", "Unknown");
    node.write("module/nvidia_peermem/version", "570.86.10");
    let untested = untested(&passes(&node, ""));
    let parts: Vec<_> =
        untested.iter().filter_map(|one| Some(one.split_once(": like EFA")?.0)).collect();
    assert_eq!(
        (parts, untested.len()),
        (vec!["rdmap0", "G0 through rdmap0", "G1 through rdmap0"], 3)
    );
    assert!(!node.check("").stdout.contains("fit for use"));
}

fn topo_shows_the_traffic_on_each_nvlink() {
    let node = Node::with_gpus(2).all_cards("nvlinks", 2);
    let table = harness::run(&mut node.busmark("topo")).exits(0).stdout;
    assert_holds(
        &table,
        "  1     read     140.0 KiB  140.0 KiB\n  1     written  139.0 KiB  139.0 KiB\n\n",
    );
}

fn a_job_with_one_of_eight_gpus_has_no_warning() {
    let node = Node::with_gpus(8).env("CUDA_VISIBLE_DEVICES", "5").env("SLURM_JOB_ID", "7");
    let node = node.gpus(json!({ "name": "NVIDIA H100 80GB HBM3" }));
    assert_eq!(untested(&passes(&node, "")).len(), 7);
    // A built-in profile describes the model, and a job need not have a pair of them.
    let untested = untested(&passes(&node, "--profile h100"));
    assert_holds(&untested[0], "gpu-to-gpu: the profile has a floor of 335 GB/s");
}

fn a_desktop_with_an_integrated_gpu_passes() {
    let radeon = ["0x1002", "0x744c", "0x030000", "amdgpu"];
    let node = Node::amd(radeon, 2, 1).without_hive();
    let node =
        node.gpus(json!({ "integrated": [false, true], "architecture": ["gfx1100", "gfx1036"] }));
    let untested = untested(&passes(&node, "--expect-gpus 1"));
    assert!(untested.len() == 1 && untested[0].contains("is integrated"), "{untested:?}");
}
