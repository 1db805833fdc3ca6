//! Nodes with something wrong.

use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};
use crate::{all_to_all, assert_near, measure, transfers_of};

fn both_with(settings: Value) -> [Rig; 2] {
    Rig::both().map(|rig| rig.with(settings.clone()))
}

#[test]
fn bad_links_are_singled_out_and_the_other_pairs_finish() {
    let links = json!([
        { "from": 2, "to": 5, "gb_per_s": 12.5 },
        { "from": 6, "to": 1, "fault": "flips-bits" },
        { "from": 3, "to": 7, "fault": "drops-writes" },
    ]);
    for rig in both_with(json!({ "links": links })) {
        for executor in ['D', 'G'] {
            let test = measure(&rig, &format!("--size 64K {}", all_to_all(executor)), 3);
            assert_eq!(
                (transfers_of(&test).len(), &test["aggregate_gb_per_s"]),
                (56, &Value::Null)
            );
            for transfer in transfers_of(&test) {
                let spec = transfer["spec"].as_str().unwrap();
                let (rate, fault) = (&transfer["gb_per_s"], &transfer["faults"][0]);
                match (&spec[..2], &spec[spec.len() - 2..]) {
                    ("G2", "G5") => assert_near(rate, 12.5),
                    ("G6", "G1") => {
                        assert!(rate.is_null() && fault["kind"] == "bits", "{transfer}");
                        assert_eq!(fault["offset"], 32 << 10);
                    }
                    ("G3", "G7") => {
                        assert!(rate.is_null() && fault["kind"] == "missing", "{transfer}");
                        assert_eq!(fault["length"], 64 << 10);
                    }
                    _ => assert_near(rate, 50.0),
                }
            }
        }
    }
}

#[test]
fn a_read_over_a_corrupting_link_fails_its_checksum() {
    for rig in both_with(json!({ "links": [{ "from": 1, "to": 0, "fault": "flips-bits" }] })) {
        let test = measure(&rig, "G1->G0->N G2->G0->N", 3);
        assert!(test["transfers"][0]["gb_per_s"].is_null());
        assert_near(&test["transfers"][1]["gb_per_s"], 50.0);
    }
}

#[test]
fn a_bit_that_is_wrong_in_every_pass_of_a_read_is_seen() {
    // The middle byte is the last of its word, so 16 passes sum its flipped bit to 2^32.
    let reads = "--size 16390 --sub-iterations 16 G2->G0->N G1->G0->N G0->G0->G0";
    for rig in both_with(json!({ "links": [{ "from": 1, "to": 0, "fault": "flips-bits" }] })) {
        for launches in ["", "--single-launch --unroll 4"] {
            let test = measure(&rig, &format!("{reads} {launches}"), 3);
            let corrupt = transfers_of(&test).iter().map(|one| &one["corrupt_iterations"]);
            assert_eq!(Vec::from_iter(corrupt), [0, 3, 0]);
        }
    }
}

#[test]
fn a_pair_without_peer_access_is_named() {
    for rig in both_with(json!({ "links": [{ "from": 0, "to": 5, "access": false }] })) {
        for route in ["G0->D0->G5", "G5->G0->G0"] {
            let run = rig.busmark(&format!("run --size 64K {route}"));
            run.is_refused_with("GPU 0 has no peer access to GPU 5");
        }
    }
}

#[test]
fn a_test_that_cannot_fit_is_refused() {
    for rig in both_with(json!({ "memory_bytes": 64 << 20 })) {
        rig.busmark("run --size 48M G3->G3->G3").is_refused_with("GPU 3");
    }
}

#[test]
fn running_out_of_memory_fails_one_test_and_not_the_next() {
    for rig in both_with(json!({ "out_of_memory_after": 1 << 20 })) {
        let tests = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&tests, "G0->D0->G0\nG0->D0->G1\n").unwrap();
        let command = format!("run --format json --size 768K -f {}", tests.path().display());
        let report = rig.busmark(&command).exits(4).json();
        let reason = report["tests"][0]["reason"].as_str().unwrap();
        let named = reason.to_lowercase().replace('_', "").contains("outofmemory");
        assert!(named && reason.contains("allocating G0"), "{reason}");
        assert_eq!(report["tests"][1]["status"], "pass");
    }
}

#[test]
fn a_kernel_that_never_returns_ends_the_run_at_the_timeout() {
    // One that is timed, and one that is not.
    for (vendor, kernel, words) in [
        (Vendor::Nvidia, "copy", "did not end within"),
        (Vendor::Amd, "copy", "did not end within"),
        (Vendor::Nvidia, "fill", "did not finish within"),
        (Vendor::Amd, "check", "did not finish within"),
    ] {
        let rig = Rig::new(vendor).with(json!({ "hang": { "gpu": 1, "kernel": kernel } }));
        let test = measure(&rig, "--timeout 1s G1->G1->G1", 4);
        harness::assert_holds(test["reason"].as_str().unwrap(), &format!("{words} 1.00 s"));
    }
}

#[test]
fn a_kernel_that_never_returns_spares_the_other_tests_and_the_report() {
    for rig in both_with(json!({ "hang": { "gpu": 1, "kernel": "copy" } })) {
        let folder = tempfile::tempdir().unwrap();
        let [tests, saved] = ["t.cfg", "r.json"].map(|name| folder.path().join(name));
        std::fs::write(&tests, "G1->G1->C0\nG1->D1->G1\nG2->G2->C0\nG2->G2->G3\n").unwrap();
        let files = format!("-f {} -o {}", tests.display(), saved.display());
        rig.busmark(&format!("run --size 64K --iterations 1 --timeout 1s {files}")).exits(4);
        let report = busmark::report::Report::open(saved).unwrap();
        let statuses: Vec<_> = report.tests.iter().map(|test| test.status.name()).collect();
        assert_eq!(statuses, ["error", "error", "pass", "pass"]);
    }
}

#[test]
fn what_an_abandoned_gpu_still_writes_is_neither_reused_nor_freed() {
    let hang = json!({ "hang": { "gpu": 1, "kernel": "copy", "keeps_working": true } });
    let plans = ["G1->G1->C0\nG2->D2->C0", "G1->G1->G3\nG2->D2->G3", "G1->G1->G3\nG2->D2->G2"];
    std::thread::scope(|scope| {
        for (rig, plan) in both_with(hang).into_iter().cycle().zip(plans) {
            scope.spawn(move || {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, plan).unwrap();
                let options = "--size 16K --iterations 1 --timeout 2s --format json";
                let run = rig.busmark(&format!("run {options} -f {}", file.path().display()));
                let report = run.exits(4).json();
                let statuses = [0, 1].map(|test| &report["tests"][test]["status"]);
                assert_eq!(statuses, ["error", "pass"], "{plan}");
            });
        }
    });
}

#[test]
fn a_driver_that_fails_to_start_is_the_reason_for_having_no_gpu() {
    for (vendor, name) in Vendor::BOTH.into_iter().zip(["CUDA_ERROR_UNKNOWN", "hipErrorUnknown"]) {
        let rig = Rig::new(vendor).with(json!({ "init_error": 999 }));
        let reason = format!("{} is there, but starting it gave {name} (999)", vendor.library());
        rig.busmark("run --gpus 0 G0->D0->G0").is_refused_with(&reason);
    }
}

#[test]
fn only_a_test_that_needs_too_many_peers_at_once_fails() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tests = ["G0->G0->G1G2", "G0->G0->G3", "G0->G0->G1G2G3", "G4->G0->G5"];
    std::fs::write(&file, tests.join("\n")).unwrap();
    for rig in both_with(json!({ "most_peers": 2 })) {
        let command = format!("run -f {} --size 4K --format json", file.path().display());
        let report = rig.busmark(&command).exits(4).json();
        let statuses = [0, 1, 2, 3].map(|test| &report["tests"][test]["status"]);
        assert_eq!(statuses, ["pass", "pass", "error", "pass"]);
    }
}
