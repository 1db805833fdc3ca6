//! Pointer chases, and ping-pongs: twice a write over the link and a read of the flag.

use serde_json::json;

use crate::rig::Rig;
use crate::{assert_near, measure};

const PAIRS: &str = "(N->G0->G1)+50(N->G1->G0) (N->G2->G3)+50(N->G3->G2)";

#[test]
fn a_round_trip_adds_up_its_links_latencies() {
    let far = json!({ "links": [{ "from": 3, "to": 2, "latency_ns": 5000 }] });
    for rig in Rig::both().map(|rig| rig.with(far.clone())) {
        let test = measure(&rig, PAIRS, 0);
        assert_near(&test["transfers"][0]["latency_seconds"], 2800e-9);
        assert_near(&test["transfers"][1]["latency_seconds"], 6800e-9);
    }
}

#[test]
fn a_damaged_flag_is_corruption_and_a_lost_one_is_a_stall() {
    let with = |rig: &Rig, fault| {
        rig.clone().with(json!({ "links": [{ "from": 3, "to": 2, "fault": fault }] }))
    };
    for rig in Rig::both() {
        let test = measure(&with(&rig, "flips-bits"), PAIRS, 3);
        assert_near(&test["transfers"][0]["latency_seconds"], 2800e-9);
        assert!(test["transfers"][1]["latency_seconds"].is_null(), "{test}");
        let test = measure(&with(&rig, "drops-writes"), &format!("--timeout 4s {PAIRS}"), 4);
        assert!(
            test["reason"].as_str().unwrap().contains("(N->G2->G3)+50(N->G3->G2) stalled"),
            "{test}"
        );
    }
}

#[test]
fn a_chase_takes_the_latency_of_its_memory() {
    for rig in Rig::both().map(|rig| rig.with(json!({ "gpus": 1 }))) {
        let run = rig.busmark("preset latency --size 64K --iterations 1 --format json");
        let tests = &run.exits(0).json()["tests"];
        assert_near(&tests[0]["transfers"][0]["latency_seconds"], 400e-9);
        assert_near(&tests[1]["transfers"][0]["latency_seconds"], 1000e-9);
    }
}
