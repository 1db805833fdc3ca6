//! Healthy nodes pass, and each fault gets its verdict, cause and exit status.

use busmark::Format;
use busmark::report::{Report, Status};
use harness::{Trial, assert_holds, trials};
use serde_json::{Value, json};

use crate::node::{self, Node};
use crate::remarks;

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        a_healthy_node_passes_on_one_page,
        a_narrow_link_is_judged_by_what_it_should_be,
        a_dead_nvlink_fails_even_at_a_fair_rate,
        a_throttled_card_is_slow_for_that_reason,
        dropped_writes_are_tied_to_the_iommu,
        a_job_with_one_of_eight_gpus_passes_unless_strict,
        a_desktop_with_one_small_card_passes,
        a_broken_driver_is_a_failure,
        a_profile_sets_floors_and_inventory,
        a_pair_without_peer_access_is_skipped,
        only_a_whole_and_verified_pass_is_fit_for_use,
    ]
}

fn checked(node: &Node, arguments: &str, status: i32) -> (Value, Vec<String>) {
    let report = node.check(&format!("--format json {arguments}")).exits(status).json();
    let remarks = remarks(&report["check"]["paths"]);
    (report, remarks)
}

fn failed_rules(report: &Value) -> Vec<&str> {
    let failed =
        report["findings"].as_array().unwrap().iter().filter(|one| one["status"] == "fail");
    failed.map(|one| one["rule"].as_str().unwrap()).collect()
}

fn a_healthy_node_passes_on_one_page() {
    let node = Node::with_gpus(8);
    let (report, remarks) = checked(&node, "", 0);
    assert_eq!(remarks, [""; 0]);
    let paths = report["check"]["paths"].as_array().unwrap();
    assert_eq!(paths.len(), 1 + 8 * 4 + 56 + 1);
    let limit = |name| {
        paths.iter().find(|path| path["name"] == name).unwrap()["limit"]["gb_per_s"]
            .as_f64()
            .unwrap()
            .round()
    };
    assert_eq!(
        ["G3 memory", "host to G3", "G3 to G4", "all to all"].map(limit),
        [2222.0, 63.0, 450.0, 3600.0]
    );
    let page = node.check("").exits(0).stdout;
    assert!(page.contains("56 GPU pairs") && page.lines().count() <= 24, "{page}");
    assert!(
        node.check("--explain")
            .stdout
            .contains("G3 to G4: 18 NVLinks x 25.0 GB/s = 450.0; slow under 270.0")
    );
}

fn a_narrow_link_is_judged_by_what_it_should_be() {
    let slow = |from: Value, to: Value| json!({ "from": from, "to": to, "gb_per_s": 13.75 });
    let links = [slow(json!("host"), json!(2)), slow(json!(2), json!("host"))];
    let node =
        Node::with_gpus(4).sysfs(2, "current_link_width", "4").gpus(json!({ "links": links }));
    let (report, remarks) = checked(&node, "", 1);
    let cause = "a quarter of its siblings' rate; the link runs at x4 of x16 (pcie-width)";
    let paths = ["host to G2", "G2 to host", "host and G2, both ways"];
    assert_eq!(remarks, paths.map(|path| format!("slow {path}: {cause}")));
    assert_eq!(failed_rules(&report), ["pcie-width"]);
    let slow_path =
        report["check"]["paths"].as_array().unwrap().iter().find(|path| path["verdict"] == "slow");
    assert_eq!(slow_path.unwrap()["attempts"], 3);

    assert_holds(&node.check("--gpus 2").stdout, "'P0->D0->G0@64KiB' --gpus 2`");

    // With no sibling to go by, its limit alone must give it away.
    let links = [slow(json!("host"), json!(0))];
    let alone =
        Node::with_gpus(1).sysfs(0, "current_link_width", "4").gpus(json!({ "links": links }));
    assert!(
        checked(&alone, "", 1).1[0]
            .starts_with("slow host to G0: under its floor of 41.0 GB/s; the link")
    );
}

fn a_dead_nvlink_fails_even_at_a_fair_rate() {
    let (report, remarks) = checked(&Node::with_gpus(4).card(1, "nvlinks", 17), "", 1);
    assert_eq!((failed_rules(&report), remarks.len()), (vec!["nvlink"], 0));

    let links = [json!({ "from": 1, "to": 3, "gb_per_s": 185 })];
    let node = Node::with_gpus(4).card(1, "nvlinks", 9).gpus(json!({ "links": links }));
    let cause = "slow G1 to G3: half of its siblings' rate; 9 of 18 links are up (nvlink)";
    assert_eq!(checked(&node, "", 1).1[0], cause);
}

fn a_throttled_card_is_slow_for_that_reason() {
    let links = [json!({ "from": 3, "to": 3, "gb_per_s": 1400 })];
    let node = Node::with_gpus(4).card(3, "throttle_reasons", 0x40).gpus(json!({ "links": links }));
    let (report, remarks) = checked(&node, "", 1);
    let cause = "70% of its siblings' rate; hardware thermal slowdown, under load (throttling)";
    assert_eq!(
        (remarks, failed_rules(&report)),
        (vec![format!("slow G3 memory: {cause}")], vec!["throttling"])
    );
}

fn dropped_writes_are_tied_to_the_iommu() {
    let links = [json!({ "from": 0, "to": 1, "fault": "drops-writes" })];
    let node =
        Node::with_gpus(3).sysfs(0, "iommu_group/type", "DMA-FQ").gpus(json!({ "links": links }));
    let (_, remarks) = checked(&node, "", 3);
    assert_eq!(remarks.len(), 2);
    for (remark, path) in remarks.iter().zip(["G0 to G1", "all to all"]) {
        assert!(remark.starts_with(&format!("corrupt {path}")), "{remark}");
        assert!(
            remark.contains("never written") && remark.contains("the IOMMU is translating"),
            "{remark}"
        );
    }
}

fn a_job_with_one_of_eight_gpus_passes_unless_strict() {
    let node = Node::with_gpus(8).gpus(json!({ "gpus": 1 })).env("CUDA_VISIBLE_DEVICES", "0");
    let page = node.check("").exits(0).stdout;
    assert!(
        page.contains("7 GPUs: hidden by CUDA_VISIBLE_DEVICES") && page.contains("7 skipped"),
        "{page}"
    );
    assert_eq!(
        checked(&node, "--strict", 1).1.iter().filter(|one| one.starts_with("fail")).count(),
        7
    );
    assert_eq!(failed_rules(&checked(&node, "--expect-gpus 8", 1).0), ["expected-inventory"]);
    checked(&node, "--expect-gpus 1", 0);
    assert_eq!(checked(&Node::with_gpus(3), "--gpus 2", 0).1.len(), 2);
}

fn a_desktop_with_one_small_card_passes() {
    let small = json!({ "memory_bytes": 24 << 20, "host_gb_per_s": 6.6, "memory_gb_per_s": 112 });
    let node = Node::with_gpus(1).card(0, "nvlinks", 0).gpus(small).sysfs(0, "class", "0x030000");
    let node = node.sysfs(0, "max_link_speed", "8.0 GT/s PCIe").sysfs(0, "max_link_width", "8");
    let page = harness::run(&mut node.at_default_size("--iterations 1")).exits(0).stdout;
    assert!(page.contains("size-lowered") && page.contains("5 pass"), "{page}");
}

fn a_broken_driver_is_a_failure() {
    let (report, remarks) = checked(&Node::with_gpus(2).gpus(json!({ "init_error": 999 })), "", 1);
    assert!(
        remarks.len() == 2 && remarks.iter().all(|one| one.starts_with("fail GPU at")),
        "{remarks:?}"
    );
    assert!(failed_rules(&report).contains(&"gpu-count"));
}

fn a_profile_sets_floors_and_inventory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let profile = |text: &str| {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        std::fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
            .unwrap();
        format!("--profile {}", file.path().display())
    };
    let node = Node::with_gpus(1);
    checked(
        &node,
        &profile("[expect]\ngpus = 1\ngpu-name = \"stand-in\"\n[floors]\nhost-to-gpu = 54\n"),
        0,
    );
    let (_, remarks) = checked(&node, &profile("[floors]\nhost-to-gpu = 56.5\n"), 1);
    assert!(
        remarks.len() == 1 && remarks[0].contains("host to G0: under its floor of 56.5 GB/s"),
        "{remarks:?}"
    );
    assert_eq!(failed_rules(&checked(&node, "--profile h100", 1).0), ["expected-inventory"]);
}

fn a_pair_without_peer_access_is_skipped() {
    let node =
        Node::with_gpus(3).gpus(json!({ "links": [{ "from": 2, "to": 0, "access": false }] }));
    assert_eq!(checked(&node, "", 0).1, ["skipped G2 to G0: there is no peer access"]);
    assert_holds(&node.check("--dry-run").stdout, "skipped G2 to G0: there is no peer access");
}

fn only_a_whole_and_verified_pass_is_fit_for_use() {
    let node = Node::with_gpus(1);
    let mut report = Report::from_json(&node.check("--format json").exits(0).stdout).unwrap();
    assert_holds(&report.render(Format::Table), "fit for use");
    report.status = Status::Interrupted;
    assert!(!report.render(Format::Table).contains("fit for use"));
    assert_holds(&node.check("--verify off").exits(0).stdout, "check again without --verify");
}
