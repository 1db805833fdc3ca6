//! `collective` on eight GPUs in one process, through the stand-in's NCCL.

use harness::{Finished, assert_holds, note_codes};
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};

fn collective(vendor: Vendor, mut settings: Value, arguments: &str) -> Finished {
    settings["gpus"] = 8.into();
    let arguments = format!("collective {arguments} --size 64K --iterations 2 --format json");
    Rig::new(vendor).with(settings).busmark(&arguments)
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
fn what_the_library_prints_stays_out_of_the_report() {
    let old = json!({ "nccl": { "gpu": 0, "fault": "prints-version" } });
    let finished = collective(Vendor::Nvidia, old, "all-reduce");
    assert_holds(&finished.stderr, "NCCL version");
    assert_eq!(finished.exits(0).json()["tests"][0]["collective"]["group_size"], 8);
}

#[test]
fn the_settings_include_those_of_the_users_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "NCCL_ALGO=Ring\nNCCL_ALGO=Tree\n#NCCL_P2P_DISABLE=1\nNCCL_PROTO=LL\n";
    std::fs::write(&file, text).unwrap();
    let rig = Rig::new(Vendor::Nvidia).env("NCCL_CONF_FILE", file.path().to_str().unwrap());
    let arguments = "collective all-reduce --size 64K --iterations 2 --format json";
    let report = rig.env("NCCL_PROTO", "Simple").busmark(arguments).exits(0).json();
    let settings = ["NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE"]
        .map(|name| report["collective_library"]["settings"][name].as_str());
    assert_eq!(settings, [Some("Ring"), Some("Simple"), None]);
}

#[test]
fn the_gpu_whose_result_is_wrong_is_named() {
    let fault = json!({ "links": [{ "from": 2, "to": 5, "fault": "flips-bits" }] });
    for (name, peer, words) in [
        ("all-reduce --type u32", None, "its result alone is wrong"),
        ("all-to-all", Some("G2"), "it came from R0G2"),
    ] {
        let report = collective(Vendor::Nvidia, fault.clone(), name).exits(3).json();
        let [culprit] = &report["culprits"].as_array().unwrap()[..] else { panic!("{report:#}") };
        assert_eq!((&culprit["device"], culprit["peer"].as_str()), (&json!("G5"), peer));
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

fn only_culprit(finished: Finished, status: i32) -> Value {
    let report = finished.exits(status).json();
    let [culprit] = &report["culprits"].as_array().unwrap()[..] else { panic!("{report:#}") };
    culprit.clone()
}

#[test]
fn smaller_groups_find_the_gpu_behind_a_value_that_is_wrong_on_all() {
    let fault = json!({ "nccl": { "gpu": 3, "fault": "spoils-input" } });
    for (name, words) in [
        ("all-reduce --type u32", "with each partner"),
        ("reduce --type u32", "with each partner"),
        ("all-to-all", "what it sent is wrong on 8 ranks"),
    ] {
        let culprit = only_culprit(collective(Vendor::Nvidia, fault.clone(), name), 3);
        assert_eq!([&culprit["device"], &culprit["peer"]], [&json!("G3"), &Value::Null], "{name}");
        assert_holds(culprit["text"].as_str().unwrap(), words);
    }
}

#[test]
fn a_collective_under_its_floor_names_the_gpu_that_holds_it_back() {
    let fault = json!({ "nccl": { "gpu": 0, "fault": "dawdles" } });
    let culprit = only_culprit(collective(Vendor::Amd, fault, "all-reduce --floor 0.002"), 1);
    assert_eq!([&culprit["device"], &culprit["status"]], ["G0", "slow"]);
    collective(Vendor::Amd, json!({}), "all-reduce --floor 0.000001").exits(0);
    let report =
        collective(Vendor::Amd, json!({}), "all-reduce --floor 9000 --gpus 0,1").exits(1).json();
    assert_eq!(
        (note_codes(&report["tests"][0]), &report["culprits"]),
        (vec!["no-culprit"], &json!([]))
    );
    collective(Vendor::Amd, json!({}), "all-reduce --floor 1 --gpus 0").is_refused_with("one rank");
}

#[test]
fn an_error_of_the_library_ends_the_run_with_its_words() {
    for (fault, words) in
        [("fails-later", "a network error"), ("cannot-start", "unhandled system error")]
    {
        let settings = json!({ "nccl": { "gpu": 6, "fault": fault } });
        let report =
            collective(Vendor::Nvidia, settings, "all-reduce --timeout 200").exits(4).json();
        assert!(report["tests"][0]["reason"].as_str().unwrap().ends_with(words), "{report:#}");
    }
}
