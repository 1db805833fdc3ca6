//! What a burn-in and the memory test learn from the management library.

use harness::{Trial, trials};
use serde_json::json;

use crate::node::{self, Node};

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        a_healthy_node_burns_in_and_its_page_draws_the_devices,
        no_round_is_timed_while_the_driver_clears_the_tested_memory,
        rows_that_are_remapped_during_a_memory_test_are_a_finding,
    ]
}

fn a_healthy_node_burns_in_and_its_page_draws_the_devices() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let flags = format!("--duration 3s --skip host-memory -o {}", page.display());
    let (report, remarks) = Node::with_gpus(2).checked(&flags, 0);
    assert_eq!(remarks, [""; 0]);
    let series = report["check"]["burn_in"]["series"].as_array().unwrap();
    for (quantity, value) in [("celsius", 40.0), ("watts", 350.0), ("errors", 0.0)] {
        let found = series.iter().find(|one| one["quantity"] == quantity && one["subject"] == "G1");
        assert_eq!(found.expect(quantity)["points"][1][1], value);
    }
    let paths = report["check"]["paths"].as_array().unwrap();
    let rounds = &paths.iter().find(|path| path["name"] == "host to G0").unwrap()["over_rounds"];
    assert_eq!(rounds["highest_gb_per_s"].as_f64().map(f64::round), Some(55.0));
    assert!(
        (1..=report["check"]["rounds"].as_u64().unwrap())
            .contains(&rounds["worst_round"].as_u64().unwrap())
    );
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("Temperature, °C") && page.contains("Memory tests"));
}

fn no_round_is_timed_while_the_driver_clears_the_tested_memory() {
    let large = json!({ "memory_bytes": 80u64 << 30, "share_while_clearing": 0.86 });
    let flags = "--duration 3s --only gpu-memory,memory-test";
    let report = Node::with_gpus(1).gpus(large).checked(flags, 0).0;
    assert!(report["check"]["rounds"].as_u64() > Some(1));
    let paths = report["check"]["paths"].as_array().unwrap();
    let rounds = &paths.iter().find(|path| path["name"] == "G0 memory").unwrap()["over_rounds"];
    let [lowest, highest] =
        ["lowest_gb_per_s", "highest_gb_per_s"].map(|key| rounds[key].as_f64().unwrap());
    assert!(lowest > 0.99 * highest, "{rounds}");
}

fn rows_that_are_remapped_during_a_memory_test_are_a_finding() {
    let node = Node::with_gpus(2).card(1, "remaps_rows", true);
    let report = harness::run(&mut node.busmark("memtest --format json")).exits(0).json();
    assert_eq!(crate::rules_with("warn", &report), ["gpu-ecc"]);
    assert_eq!(report["culprits"], json!([]));
}
