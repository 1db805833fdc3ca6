//! `pipe` over shared memory, between buffers on GPUs.

use harness::assert_holds;
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};

fn pipe(rig: &Rig, arguments: &str, status: i32) -> Value {
    let brief = "--size 64K --iterations 2 --repeats 3 --format json";
    rig.busmark(&format!("pipe --transport shm --memory G0 {brief} {arguments}"))
        .exits(status)
        .json()
}

#[test]
fn messages_between_gpus_arrive_in_every_mode() {
    for rig in Rig::both() {
        for (arguments, ways) in [
            ("--warmups 0", 2),
            ("--mode stream --send-offset 3 --buffers reuse", 1),
            ("--mode bidir --receive-offset 5 --ranks 4", 2),
        ] {
            for test in pipe(&rig, arguments, 0)["tests"].as_array().unwrap() {
                let transfer = &test["transfers"][0];
                assert_eq!(
                    transfer["checked_bytes"],
                    transfer["bytes"].as_u64().unwrap() * 6 * ways
                );
            }
        }
    }
}

#[test]
fn remapping_exposes_a_stale_cache_of_imported_memory() {
    let rig = Rig::new(Vendor::Nvidia).with(json!({ "stale_imports": true }));
    let corruption = &pipe(&rig, "--perturb 0", 3)["pipe"]["transports"][0]["corruption"];
    assert_eq!(corruption["kinds"], json!(["stale"]));
    assert_holds(corruption["try_next"][0]["command"].as_str().unwrap(), "--buffers reuse");
    pipe(&rig, "--buffers reuse", 0);
}
