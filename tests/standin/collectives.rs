//! `collective` on eight GPUs in one process, through the stand-in's NCCL.

use harness::{Finished, assert_holds, busmark, run};
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor, library_folder};

fn collective(vendor: Vendor, mut settings: Value, arguments: &str) -> Finished {
    settings["gpus"] = 8.into();
    let mut command =
        busmark(&format!("collective {arguments} --size 64K --iterations 2 --format json"));
    command.arg("--nccl-lib").arg(library_folder().join(vendor.library()));
    let finished = run(Rig::new(vendor).with(settings).apply_to(&mut command));
    assert!(!finished.stderr.contains("misuse"), "{}", finished.stderr);
    finished
}

#[test]
fn every_collective_verifies_on_all_gpus_and_in_groups() {
    let in_place = "all-reduce,all-gather,reduce-scatter,broadcast,reduce,gather,scatter --root 3 --placement in-place,out-of-place";
    for (vendor, name, groups, size) in
        [(Vendor::Nvidia, "NCCL", "", 8), (Vendor::Amd, "RCCL", "--group-by mod:2", 4)]
    {
        for (collectives, count) in [(in_place, 14), ("all-to-all,send-receive", 2)] {
            let report =
                collective(vendor, json!({}), &format!("{collectives} {groups}")).exits(0).json();
            let tests = report["tests"].as_array().unwrap();
            assert_eq!(tests.len(), count);
            assert!(tests.iter().all(|test| test["collective"]["group_size"] == size
                && test["transfers"][7]["checked_bytes"] == 2 << 16));
            assert_eq!(report["collective_library"]["version"], format!("{name} 2.28.9"));
        }
    }
}

#[test]
fn the_gpu_whose_result_is_wrong_is_named() {
    let fault = json!({ "links": [{ "from": 2, "to": 5, "fault": "flips-bits" }] });
    for (name, words) in [
        ("all-reduce --type u32", "its result alone is wrong"),
        ("all-to-all", "it came from R0G2"),
    ] {
        let report = collective(Vendor::Nvidia, fault.clone(), name).exits(3).json();
        let [culprit] = &report["culprits"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!(culprit["device"], "G5");
        assert_holds(culprit["text"].as_str().unwrap(), words);
    }
}

#[test]
fn a_stall_is_reported_even_if_aborting_hangs_too() {
    for stuck_call in [None, Some("ncclCommAbort")] {
        let settings = json!({ "hang": { "gpu": 6, "kernel": "nccl" }, "stuck_call": stuck_call });
        let report = collective(Vendor::Amd, settings, "all-reduce --timeout 2").exits(4).json();
        assert_holds(report["tests"][0]["reason"].as_str().unwrap(), "the collective stalled");
    }
}
