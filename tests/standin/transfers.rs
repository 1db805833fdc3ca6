//! Healthy nodes: the rates are the links' own, and the totals are honest.

use harness::note_codes;
use serde_json::json;

use crate::rig::{Rig, Vendor};
use crate::{all_to_all, assert_near, assert_rates, assert_verified, measure, transfers_of};

/// Slow enough for a small payload to count as a turn on a queue.
fn with_queues(vendor: Vendor, queues: &str) -> Rig {
    Rig::new(vendor).with(json!({ "peer_gb_per_s": 10 })).env(vendor.queue_variable(), queues)
}

#[test]
fn four_queues_halve_the_total_of_an_all_to_all_and_the_note_says_why() {
    for vendor in Vendor::BOTH {
        let test = measure(&with_queues(vendor, "4"), &all_to_all('D'), 0);
        assert_rates(&test, &[10.0; 56]);
        assert_near(&test["aggregate_gb_per_s"], 560.0 / 2.0);
        assert!(note_codes(&test).contains(&"serialized"));
        let advice = format!("{}=8", vendor.queue_variable());
        assert!(test["notes"].to_string().contains(&advice), "{}", test["notes"]);
    }
}

#[test]
fn eight_queues_run_an_all_to_all_at_once() {
    for vendor in Vendor::BOTH {
        let test = measure(&with_queues(vendor, "8"), &all_to_all('D'), 0);
        assert_rates(&test, &[10.0; 56]);
        assert_near(&test["aggregate_gb_per_s"], 560.0);
        assert!(!note_codes(&test).contains(&"serialized"), "{}", test["notes"]);
    }
}

#[test]
fn remote_reads_and_writes_take_the_link_in_the_direction_of_the_data() {
    let links = json!({ "links": [{ "from": 1, "to": 0, "gb_per_s": 20 }] });
    for rig in Rig::both().map(|rig| rig.with(links.clone())) {
        assert_rates(&measure(&rig, "G1->G0->N N->G0->G1", 0), &[20.0, 50.0]);
        assert_rates(&measure(&rig, "G1->G0->G0 G0->G1->G1", 0), &[20.0, 50.0]);
        assert_rates(&measure(&rig, "G1->D0->G0 N->D0->G1", 0), &[20.0, 50.0]);
    }
}

#[test]
fn broadcast_and_reduce_go_at_the_pace_of_their_slowest_link() {
    let slow = [
        json!({ "from": 0, "to": 3, "gb_per_s": 30 }),
        json!({ "from": 6, "to": 4, "gb_per_s": 15 }),
    ];
    for rig in Rig::both().map(|rig| rig.with(json!({ "links": slow }))) {
        let test = measure(&rig, "G0->G0->G1G2G3 G5G6G7->G4->G4 G1G2->G1->G5G6", 0);
        assert_rates(&test, &[30.0, 15.0, 50.0]);
    }
}

#[test]
fn transfers_on_one_link_share_it() {
    for rig in Rig::both() {
        let test = measure(&rig, "C0->D0->G0 C0->G0->G0 G0->D0->C0", 0);
        assert_rates(&test, &[12.5, 12.5, 25.0]);
        assert_near(&test["aggregate_gb_per_s"], 37.5);
    }
}

#[test]
fn a_single_launch_needs_one_queue_and_times_each_transfer() {
    let links = json!({ "queues": 1, "links": [{ "from": 0, "to": 2, "gb_per_s": 5 }] });
    for rig in Rig::both().map(|rig| rig.with(links.clone())) {
        let test = measure(&rig, "--single-launch G0->G0:2->G1 G0->G0:3->G2 G3->G0:4->G0", 0);
        assert_rates(&test, &[50.0, 5.0, 50.0]);
        assert_near(&test["aggregate_gb_per_s"], 15.0);
        assert!(transfers_of(&test).iter().all(|transfer| transfer["start_seconds"] == 0.0));
    }
}

#[test]
fn many_chunks_on_several_gpus_leave_no_gap() {
    for rig in Rig::both() {
        assert_rates(&measure(&rig, "--chunk 256 G0->D0->G1 G2->D2->G3", 0), &[50.0; 2]);
    }
}

#[test]
fn every_architecture_has_kernels_that_cover_odd_payloads() {
    let amd = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"].map(|name| (Vendor::Amd, name));
    for (vendor, architecture) in amd.into_iter().chain([(Vendor::Nvidia, "sm_70")]) {
        let rig = Rig::new(vendor).with(json!({ "architecture": architecture, "gpus": 2 }));
        for tuning in
            ["", "--pattern a5", "--unroll 3 --word-size 4 --block-size 192 --wave-order cwu"]
        {
            let routes = "G0->G0:5->G1 G1->G0->N N->G1->G0 G0G1->G1->G1";
            assert_verified(&measure(
                &rig,
                &format!("--size 100004 --offset 20 {tuning} {routes}"),
                0,
            ));
        }
    }
}

#[test]
fn the_bulk_copy_runs_where_the_gpu_has_it() {
    assert_rates(&measure(&Rig::new(Vendor::Nvidia), "G0->T0->G1", 0), &[50.0]);
    Rig::new(Vendor::Amd).busmark("run G0->T0->G1").is_refused_with("no such instruction");
}

#[test]
fn an_architecture_without_kernels_still_copies() {
    let rig = Rig::new(Vendor::Amd).with(json!({ "architecture": "gfx908" }));
    assert_rates(&measure(&rig, "G0->D0->G1", 0), &[50.0]);
    rig.busmark("run G0->G0->G1").is_refused_with("none of busmark's kernels fits");
}

#[test]
fn the_report_has_what_hip_tells() {
    let links = json!({ "links": [{ "from": 0, "to": 2, "pcie_hops": 3 }] });
    let run = Rig::new(Vendor::Amd)
        .with(links)
        .busmark("run --dry-run --size 64K --format json G0->D0->G1");
    let system = &run.exits(0).json()["system"];
    assert_eq!(system["gpu_runtime"]["version"], "HIP 7.1");
    let gpu = &system["gpus"][0];
    assert_eq!((&gpu["architecture"], &gpu["wave_size"]), (&json!("gfx942"), &json!(64)));
    assert_eq!(gpu["peers"][1], json!({ "access": true, "kind": "xgmi", "hops": 1 }));
    assert_eq!(gpu["peers"][2], json!({ "access": true, "kind": "pcie", "hops": 3 }));
}

#[test]
fn peak_finds_the_memorys_rate() {
    for rig in Rig::both().map(|rig| rig.with(json!({ "gpus": 1 }))) {
        let report =
            rig.busmark("peak --memory G0 --size 1M --iterations 2 --format json").exits(0).json();
        let tests = report["tests"].as_array().unwrap();
        let mut transfers = tests.iter().flat_map(transfers_of);
        let copy = transfers.rfind(|transfer| transfer["spec"] == "G0->G0->G0").unwrap();
        assert_near(&copy["traffic_gb_per_s"], 2000.0);
    }
}

#[test]
fn a_limit_that_the_user_has_not_set_is_raised_before_the_driver_reads_it() {
    for rig in Rig::both() {
        let test = measure(&rig, "G0->D0->G[1..7] C0->D0->G0 G0->D0->C0", 0);
        assert!(transfers_of(&test).iter().all(|transfer| transfer["start_seconds"] == 0.0));
        assert_eq!(transfers_of(&test).len(), 9);
    }
}
