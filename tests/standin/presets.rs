//! The presets on eight GPUs.

use harness::note_codes;
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};
use crate::{assert_near, transfers_of};

const BRIEF: &str = "--warmups 1 --iterations 2";

fn preset(rig: &Rig, arguments: &str, status: i32) -> Value {
    rig.busmark(&format!("preset {arguments} {BRIEF} --format json")).exits(status).json()
}

#[test]
fn every_preset_passes_on_a_healthy_node() {
    for rig in Rig::both() {
        for name in [
            "a2a",
            "p2p",
            "one2all",
            "all2one",
            "scaling",
            "local-remote",
            "rings",
            "tune a2a --unroll 1,2 --workers 2 --block-size 256",
            "latency --laps 5",
            "stress --tests 20",
        ] {
            assert_eq!(preset(&rig, &format!("{name} --size 16K"), 0)["status"], "pass", "{name}");
        }
    }
}

#[test]
fn all_to_all_shows_when_too_few_queues_halve_the_total() {
    for vendor in Vendor::BOTH {
        let rig = Rig::new(vendor).with(json!({ "peer_gb_per_s": 10 }));
        let limited = |queues| rig.clone().env(vendor.queue_variable(), queues);
        // Without a limit of the user's own, busmark sees to enough queues.
        for (rig, turns) in [(limited("4"), 2.0), (limited("8"), 1.0), (rig.clone(), 1.0)] {
            let test = preset(&rig, "a2a --executor dma --size 256K", 0)["tests"][0].take();
            transfers_of(&test).iter().for_each(|cell| assert_near(&cell["gb_per_s"], 10.0));
            assert_near(&test["aggregate_gb_per_s"], 560.0 / turns);
            assert_eq!(note_codes(&test).contains(&"serialized"), turns > 1.0);
        }
    }
}

#[test]
fn a_slow_and_a_corrupting_link_are_singled_out() {
    let links = json!([{ "from": 2, "to": 5, "gb_per_s": 12.5 }, { "from": 6, "to": 1, "fault": "flips-bits" }]);
    for rig in Rig::both() {
        let report = preset(&rig.with(json!({ "links": links })), "a2a --size 64K", 3);
        let cells = report["preset"]["tables"][0]["cells"].as_array().unwrap();
        let those = |pick: fn(&Value) -> bool| -> Vec<_> {
            cells
                .iter()
                .filter(|cell| pick(cell))
                .map(|cell| json!([cell["row"], cell["column"]]))
                .collect()
        };
        assert_eq!(those(|cell| cell["odd"] == true), [json!([2, 5])]);
        assert_eq!(those(|cell| cell["status"] == "corrupt"), [json!([6, 1])]);
        assert_eq!(those(|cell| cell["gb_per_s"].is_f64()).len(), 55);
    }
}
