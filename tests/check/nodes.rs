//! Healthy nodes pass, and each fault gets its verdict, cause and exit status.

use busmark::Format;
use busmark::report::{Report, Status};
use harness::{Trial, assert_holds, trials};
use serde_json::{Value, json};

use crate::node::{self, BRIEF, Node};
use crate::rig::{Rig, Vendor};
use crate::rules_with;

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
        a_broken_library_is_a_failure,
        commands_on_the_whole_machine_report_a_broken_driver,
        a_profile_sets_floors_and_inventory,
        a_profile_made_from_a_good_node_catches_a_worse_one,
        a_slow_majority_does_not_pass,
        run_and_presets_have_the_limits_and_the_outliers_of_check,
        a_management_library_that_hangs_is_named,
        a_card_in_a_narrow_slot_fails_beside_wide_ones,
        peers_slower_than_a_staged_copy_are_named,
        blackwells_counters_and_the_fabrics_health_are_read,
        a_grace_link_has_a_limit_and_a_rule,
        a_pair_without_peer_access_fails_only_on_live_links,
        only_a_whole_and_verified_pass_is_fit_for_use,
    ]
}

fn a_healthy_node_passes_on_one_page() {
    let node = Node::with_gpus(8);
    let (report, remarks) = node.checked("", 0);
    assert_eq!(remarks, [""; 0]);
    let paths = report["check"]["paths"].as_array().unwrap();
    assert_eq!(paths.len(), 1 + 8 * 5 + 2 + 56 + 2);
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
    let (report, remarks) = node.checked("", 1);
    let cause = "a quarter of its siblings' rate; the link runs at x4 of x16 (pcie-width)";
    let paths = ["host to G2", "G2 to host", "host and G2, both ways"];
    assert_eq!(remarks, paths.map(|path| format!("slow {path}: {cause}")));
    assert_eq!(rules_with("fail", &report), ["pcie-width"]);
    let slow_path =
        report["check"]["paths"].as_array().unwrap().iter().find(|path| path["verdict"] == "slow");
    assert_eq!(slow_path.unwrap()["attempts"], 3);

    assert_holds(&node.check("--gpus 2").stdout, "'P0->D0->G0@64KiB' --gpus 2`");

    // With no sibling to go by, its limit alone must give it away.
    let links = [slow(json!("host"), json!(0))];
    let alone =
        Node::with_gpus(1).sysfs(0, "current_link_width", "4").gpus(json!({ "links": links }));
    assert!(
        alone.checked("", 1).1[0]
            .starts_with("slow host to G0: under its floor of 41.0 GB/s; the link")
    );
}

fn a_dead_nvlink_fails_even_at_a_fair_rate() {
    let (report, remarks) = Node::with_gpus(4).card(1, "nvlinks", 17).checked("", 1);
    assert_eq!((rules_with("fail", &report), remarks.len()), (vec!["nvlink"], 0));

    let links = [json!({ "from": 1, "to": 3, "gb_per_s": 185 })];
    let node = Node::with_gpus(4).card(1, "nvlinks", 9).gpus(json!({ "links": links }));
    let cause = "slow G1 to G3: half of its siblings' rate; 9 of 18 links are up (nvlink)";
    assert_eq!(node.checked("", 1).1[0], cause);
}

fn a_throttled_card_is_slow_for_that_reason() {
    let links = [json!({ "from": 3, "to": 3, "gb_per_s": 1400 })];
    let node = Node::with_gpus(4).card(3, "throttle_reasons", 0x40).gpus(json!({ "links": links }));
    let (report, remarks) = node.checked("", 1);
    let cause =
        "70% of its siblings' rate; hardware thermal slowdown, 40 C, under load (throttling)";
    assert_eq!(
        (remarks, rules_with("fail", &report)),
        (vec![format!("slow G3 memory: {cause}")], vec!["throttling"])
    );
}

fn dropped_writes_are_tied_to_the_iommu() {
    let links = [json!({ "from": 0, "to": 1, "fault": "drops-writes" })];
    let node =
        Node::with_gpus(3).sysfs(0, "iommu_group/type", "DMA-FQ").gpus(json!({ "links": links }));
    let (_, remarks) = node.checked("", 3);
    assert_eq!(remarks[2..], ["skipped collective within the node: G0 to G1 has failed"]);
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
    assert!(!page.contains("fit for use"), "{page}");
    assert_eq!(
        node.checked("--strict", 1).1.iter().filter(|one| one.starts_with("fail")).count(),
        7
    );
    assert_eq!(rules_with("fail", &node.checked("--expect-gpus 8", 1).0), ["expected-inventory"]);
    node.checked("--expect-gpus 1", 0);
    assert_eq!(Node::with_gpus(3).checked("--gpus 2", 0).1.len(), 2);
}

fn a_desktop_with_one_small_card_passes() {
    let small = json!({ "memory_bytes": 24 << 20, "host_gb_per_s": 6.6, "memory_gb_per_s": 112 });
    let node = Node::with_gpus(1).card(0, "nvlinks", 0).gpus(small).sysfs(0, "class", "0x030000");
    let node = node.sysfs(0, "max_link_speed", "8.0 GT/s PCIe").sysfs(0, "max_link_width", "8");
    let page = harness::run(&mut node.at_default_size("--iterations 1")).exits(0).stdout;
    assert!(page.contains("size-lowered") && page.contains("6 pass"), "{page}");
}

fn a_broken_driver_is_a_failure() {
    let (report, remarks) = Node::with_gpus(2).gpus(json!({ "init_error": 999 })).checked("", 1);
    assert!(
        remarks.len() == 2 && remarks.iter().all(|one| one.starts_with("fail GPU at")),
        "{remarks:?}"
    );
    assert!(rules_with("fail", &report).contains(&"gpu-count"));
}

fn a_broken_library_is_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let whole = std::fs::read(harness::test_library("gpu-standin")).unwrap();
    std::fs::write(folder.path().join("libcuda.so.1"), &whole[..20_000]).unwrap();
    let nvml = harness::test_library("nvml-standin");
    std::os::unix::fs::symlink(nvml, folder.path().join("libnvidia-ml.so.1")).unwrap();
    let node = Node::with_gpus(1).env("SLURM_JOB_ID", "7").env("CUDA_VISIBLE_DEVICES", "0");
    let page = harness::run(node.command("").env("LD_LIBRARY_PATH", folder.path())).exits(1).stdout;
    assert!(page.contains("CULPRIT the whole host") && page.contains("libcuda.so.1"), "{page}");
}

fn commands_on_the_whole_machine_report_a_broken_driver() {
    let rig =
        Rig::new(Vendor::Nvidia).with(json!({ "init_error": 999 })).env("NUM_ITERATIONS", "1");
    for command in ["peak", "preset p2p", "preset stress --tests 1"] {
        let report = rig.busmark(&format!("{command} --size 64K --format json")).exits(1).json();
        assert!(harness::note_codes(&report).contains(&"gpu-runtime"), "{command}");
    }
    let finished = rig.busmark("as transferbench p2p 64K");
    assert_holds(&(finished.stdout + &finished.stderr), "CUDA_ERROR_UNKNOWN");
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
    node.checked(
        &profile("[expect]\ngpus = 1\ngpu-name = \"stand-in\"\n[floors]\nhost-to-gpu = 54\n"),
        0,
    );
    let (_, remarks) = node.checked(&profile("[floors]\nhost-to-gpu = 56.5\n"), 1);
    assert!(
        remarks.len() == 1 && remarks[0].contains("host to G0: under its floor of 56.5 GB/s"),
        "{remarks:?}"
    );
    assert_eq!(rules_with("fail", &node.checked("--profile h100", 1).0), ["expected-inventory"]);
}

fn a_pair_without_peer_access_fails_only_on_live_links() {
    let node = Node::with_gpus(3).links(json!([[2, 0]]), "access", false);
    let failure = "fail G2 to G0: there is no peer access, although NVLink joins them";
    assert_eq!(node.checked("", 1).1, [failure]);
    let (_, remarks) =
        Node::amd(node::MI300X, 3, 1).links(json!([[2, 0]]), "access", false).checked("", 1);
    assert_eq!(remarks, [failure.replace("NVLink", "xGMI")]);

    let node = node.all_cards("nvlinks", 0).gpus(json!({ "peer_gb_per_s": 50 }));
    assert_eq!(node.checked("", 0).1, ["skipped G2 to G0: there is no peer access"]);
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

fn a_profile_made_from_a_good_node_catches_a_worse_one() {
    let folder = tempfile::tempdir().unwrap();
    let [good, bad, site] =
        ["good.json", "bad.json", "site.toml"].map(|name| folder.path().join(name));
    let profile = |report: &std::path::Path| harness::run(harness::busmark("profile").arg(report));
    Node::with_gpus(2).check(&format!("--skip host-memory -o {}", good.display())).exits(0);
    let text = profile(&good).exits(0).stdout;
    assert!(text.contains("gpus = 2\n") && text.contains("gpu-to-gpu = 33"), "{text}");
    std::fs::write(&site, text).unwrap();

    let flags = format!("--profile {} -o {}", site.display(), bad.display());
    Node::with_gpus(2).checked(&flags, 0);
    let slower = Node::with_gpus(2).gpus(json!({ "peer_gb_per_s": 325 }));
    slower.checked("", 0);
    assert_holds(&slower.checked(&flags, 1).1[0], "slow G0 to G1: under its floor of 33");
    profile(&bad).is_refused_with("bad.json: its status is slow");
}

fn a_slow_majority_does_not_pass() {
    // Over their floor of 1333, so only the one good card gives them away.
    let node = Node::with_gpus(4).links(json!([[0, 0], [1, 1], [3, 3]]), "gb_per_s", 1500);
    let slow = |gpu| format!("slow G{gpu} memory: 75% of its best sibling's rate");
    assert_eq!(node.checked("", 1).1, [0, 1, 3].map(slow));
}

fn a_card_in_a_narrow_slot_fails_beside_wide_ones() {
    let narrow = |count| {
        let node = Node::with_gpus(count).sysfs(0, "current_link_width", "8");
        let node = node.pci("5ad0:00:01.0", "max_link_width", "8");
        node.links(json!([["host", 0], [0, "host"]]), "gb_per_s", 27.5)
    };
    let cost = "x8, all that the slot has, of the device's x16, which allows 31.5 of its 63.0";
    assert_holds(&narrow(1).check("").exits(0).stdout, &format!("warn pcie-width: G0: {cost}"));
    let (report, remarks) = narrow(3).checked("", 1);
    assert_eq!((rules_with("fail", &report), remarks), (vec!["pcie-width"], vec![]));
    assert_eq!(crate::culprits(&report), ["fail G0"]);
}

fn peers_slower_than_a_staged_copy_are_named() {
    let node =
        |rate| Node::with_gpus(2).all_cards("nvlinks", 0).gpus(json!({ "peer_gb_per_s": rate }));
    assert_eq!(node(30).checked("", 0).1, [""; 0]);
    let named = "marginal G0 to G1: slower than a copy staged through host memory, at 27.5 GB/s";
    assert_eq!(node(20).checked("", 0).1[0], named);
}

fn blackwells_counters_and_the_fabrics_health_are_read() {
    let b200 =
        || Node::with_gpus(3).all_cards("blackwell", true).gpus(json!({ "peer_gb_per_s": 740 }));
    let failed = |node: Node| {
        let (report, _) = node.checked("", 1);
        (rules_with("fail", &report).concat(), crate::culprits(&report).concat())
    };
    let on_g1 = |rule: &str| (rule.to_owned(), "fail G1".to_owned());
    assert_eq!(failed(b200().card(1, "rising_field", 215)), on_g1("nvlink"));
    assert_eq!(failed(Node::with_gpus(3).card(1, "rising_field", 162)), on_g1("nvlink"));
    assert_eq!(failed(b200().card(1, "fabric_health", 1)), on_g1("fabric-manager"));
}

fn a_grace_link_has_a_limit_and_a_rule() {
    let slow = crate::healthy::gh200().gpus(json!({ "host_gb_per_s": 100 }));
    assert_eq!(slow.checked("", 1).1[0], "slow host to G0: under its floor of 156.5 GB/s");
    let unread = slow.card(0, "c2c_links", json!([])).gpus(json!({ "host_gb_per_s": 40 }));
    assert_eq!(unread.checked("", 1).1[0], "slow host to G0: under its floor of 63.0 GB/s");
    let links: Vec<_> = (0..10).map(|link| link != 4).collect();
    let (report, _) = crate::healthy::gh200().card(0, "c2c_links", links).checked("", 1);
    assert_eq!(rules_with("fail", &report), ["c2c"]);
}

fn run_and_presets_have_the_limits_and_the_outliers_of_check() {
    let node = Node::with_gpus(3).links(json!([[1, 2]]), "gb_per_s", 315);
    let report = |arguments: &str| {
        harness::run(&mut node.busmark(&format!("{arguments} {BRIEF} --format json")))
            .exits(0)
            .json()
    };
    for (transfer, limit) in [("G0->D0->G1", 450.0), ("G0->G0->G1G2", 225.0), ("G1->G0->C0", 63.0)]
    {
        let test = &report(&format!("run {transfer}"))["tests"][0];
        assert_eq!(test["transfers"][0]["limit"]["gb_per_s"].as_f64().map(f64::round), Some(limit));
    }
    assert_eq!(node.checked("", 1).1, ["slow G1 to G2: 85% of its siblings' rate"]);
    let report = report("preset a2a");
    let cells = report["preset"]["tables"][0]["cells"].as_array().unwrap().iter();
    let odd: Vec<_> =
        cells.filter(|cell| cell["odd"] == true).map(|c| [&c["row"], &c["column"]]).collect();
    assert_eq!(odd, [[1, 2]]);
}

fn a_management_library_that_hangs_is_named() {
    let page = Node::with_gpus(2).card(1, "is_stuck", true).check("--timeout 1").exits(4).stdout;
    assert_holds(&page, "NVML on the GPU at 5ad0:02:00.0");
}
