//! Batched copies, chosen engines and XCCs, another rank's memory, and times of the GPU itself.

use harness::assert_holds;
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};
use crate::{assert_near, assert_rates, assert_verified, measure, transfers_of};

fn flipping(rig: &Rig) -> Rig {
    rig.clone().with(json!({ "links": [{ "from": 0, "to": 1, "fault": "flips-bits" }] }))
}

#[test]
fn a_batch_reaches_every_destination() {
    for rig in Rig::both() {
        let test = measure(&rig, "C0->B0:3->G0 G2->B2->G3G4", 0);
        assert_rates(&test, &[25.0, 25.0]);
        assert_eq!(test["transfers"][0]["workers"], 3);
        assert_eq!(measure(&rig, "G0->B0->G1 --chunk 60K", 0)["transfers"][0]["workers"], 5);
        measure(&flipping(&rig), "G0->B0:2->G1", 3);
    }
}

#[test]
fn a_copy_through_hsa_takes_the_engine_that_is_named() {
    let rig = Rig::new(Vendor::Amd);
    for arguments in [
        "C0->D0.1->G0 G0->D0.2->G1G2",
        "G0->D0->C0 --hsa --chunk 100K",
        "G0->D0.1->G0 G1->D0.2->G0",
    ] {
        let test = measure(&rig, arguments, 0);
        assert_verified(&test);
        assert_eq!(test["transfers"][0]["shape"]["through"], "HSA");
    }
    measure(&flipping(&rig), "G0->D0.2->G1", 3);
    assert_holds(
        measure(&rig, "G0->D0.0->G1", 4)["reason"].as_str().unwrap(),
        "engine 0 cannot serve",
    );
    rig.busmark("run C0->D0.1->G0C0").is_refused_with("GPU memory on one side");
    rig.busmark("run G0->D0.16->G1").is_refused_with("only 0 to 15");
    Rig::new(Vendor::Nvidia).busmark("run G0->D0->G1 --hsa").is_refused_with("needs an AMD GPU");
}

#[test]
fn blocks_that_miss_their_xcc_are_not_taken_for_lost_data() {
    let rig = Rig::new(Vendor::Amd);
    let test = measure(&rig, "G0->G0.*:2->G1 --single-launch", 0);
    assert_verified(&test);
    assert_eq!(transfers_of(&test)[7]["shape"]["xcc"], "7");
    let test = measure(&rig.with(json!({ "deals_blocks_in_turn": false })), "G0->G0.3:4->G1", 4);
    assert_holds(test["reason"].as_str().unwrap(), "0 blocks of G0->G0.3:4->G1 worked on XCC 3");
}

#[test]
fn a_gpu_works_in_the_memory_of_another_process() {
    let routes = "--ranks 2 R0G0->R0G0->R1G1 R0G0->R0D0->R1G1 R0G2->R1G3->R1G3 R1G4->R0B5->R0G5";
    let older = Rig::new(Vendor::Amd).with(json!({ "version": 60_400_000 }));
    for rig in Rig::both().into_iter().chain([older]) {
        assert_verified(&measure(&rig, routes, 0));
    }
    let test = measure(&flipping(&Rig::new(Vendor::Nvidia)), routes, 3);
    let is_corrupt = |one: &Value| one["corrupt_iterations"] != 0;
    assert_eq!(
        Vec::from_iter(transfers_of(&test).iter().map(is_corrupt)),
        [true, true, false, false]
    );
    Rig::new(Vendor::Nvidia)
        .busmark("run --ranks 2 R0G0->R0G0->R1M0")
        .is_refused_with("only memory G and U");
}

#[test]
fn ping_pongs_need_only_one_queue_on_each_gpu() {
    let rig = Rig::new(Vendor::Amd).with(json!({ "queues": 2 }));
    let pairs = "(N->G0->G1)+9(N->G1->G0) (N->G1->G0)+9(N->G0->G1) (N->G0->G2)+9(N->G2->G0)";
    for transfer in transfers_of(&measure(&rig, pairs, 0)) {
        assert!(transfer["latency_seconds"].as_f64() >= Some(2.7e-6), "{transfer}");
    }
}

#[test]
fn overheads_are_those_of_one_launch_and_one_reading() {
    let rig = Rig::new(Vendor::Amd).with(json!({ "gpus": 1 }));
    let report = rig
        .busmark("preset overheads --batches 1,300 --iterations 2 --format json")
        .exits(0)
        .json();
    let time = |table: usize, cell: usize| &report["preset"]["tables"][table]["cells"][cell]["latency_seconds"];
    for (found, wanted) in
        [(time(0, 0), 2e-6), (time(0, 1), 2e-6), (time(2, 0), 40e-9), (time(2, 1), 70e-9)]
    {
        assert_near(found, wanted);
    }
}

fn on_the_card(arguments: &str) -> Value {
    let mut command = harness::busmark(&format!("run --format json --size 64M {arguments}"));
    harness::run(&mut command).exits(0).json()["tests"][0].take()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_batches_and_another_process_are_served_intact() {
    for routes in
        ["C0->B0->G0 G0->B0->C0 --chunk 64K", "--ranks 2 R0G0->R0G0->R1G0 R0G0->R0D0->R1G0"]
    {
        for transfer in transfers_of(&on_the_card(routes)) {
            assert_eq!(transfer["checked_bytes"], 640 << 20, "{transfer}");
        }
    }
}
