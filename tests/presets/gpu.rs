//! Every preset on four logical GPUs of the first card.

use harness::{busmark, note_codes, run};
use serde_json::Value;

use crate::{assert_dry_run_replays, list, run_printed, verified};

const GPUS: &str = "--gpus 0,0,0,0";

/// Runs a preset, and checks how many tests it has and how many cells its last table.
#[track_caller]
fn assert_shape(preset: &str, tests: usize, cells: usize) -> Value {
    let report = verified(&format!("{preset} {GPUS} --size 1M --iterations 2 --warmups 1"));
    let table = list(&report["preset"]["tables"]).last().unwrap();
    assert_eq!((list(&report["tests"]).len(), list(&table["cells"]).len()), (tests, cells));
    assert!(note_codes(&report).contains(&"logical-gpus"));
    report
}

#[test]
#[ignore = "needs a GPU"]
fn a2a_runs_in_every_mode() {
    for flags in [
        "",
        "--executor dma",
        "--executor dma --mode write",
        "--remote-read --workers 4",
        "--mode read",
        "--mode write",
        "--mode 2:2 --single-launch",
        "--gpu-memory managed",
    ] {
        assert_shape(&format!("a2a {flags}"), 1, 12);
    }
    assert_shape("a2a --include-local", 1, 16);
}

#[test]
#[ignore = "needs a GPU"]
fn p2p_covers_every_pair() {
    assert_shape("p2p --devices gpus", 16 + 6, 6);
    for flags in ["", "--executor dma --host-memory pageable"] {
        let report = verified(&format!("p2p {flags} {GPUS} --size 1M --iterations 2"));
        let table = &report["preset"]["tables"][0];
        let devices = list(&table["rows"]).len();
        assert!(devices > 4 && list(&table["cells"]).len() == devices * devices);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn fans_and_rings_run() {
    assert_shape("one2all", 5, 8 + 5);
    assert_shape("all2one --all-subsets --executor dma", 7, 12 + 7);
    assert_shape("rings", 1, 4);
    assert_shape("rings --ring-size 2 --stride 2 --executor dma", 1, 4);
}

#[test]
#[ignore = "needs a GPU"]
fn curves_use_the_blocks_asked_for() {
    let report = assert_shape("local-remote --workers 1,4", 12, 12);
    assert_eq!(report["tests"][1]["transfers"][0]["workers"], 4);
    let report = verified(&format!("scaling {GPUS} --size 1M --workers 1,4 --iterations 2"));
    let devices = list(&report["preset"]["tables"][0]["columns"]).len();
    assert!(devices > 4 && list(&report["tests"]).len() == 2 * devices);
}

#[test]
#[ignore = "needs a GPU"]
fn the_best_setting_runs() {
    for (preset, tests, cells) in [
        ("tune G0->G0->G1 --workers 4 --unroll 1,16 --block-size 256,1024", 3, 4),
        ("tune a2a --workers 2,4 --word-size 4,16 --wave-order uwc,cwu", 8, 8),
    ] {
        let report = assert_shape(preset, tests, cells);
        run_printed(report["preset"]["tables"][0]["best"]["command"].as_str().unwrap()).exits(0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn unrolling_speeds_a_few_blocks_up() {
    let report = verified("tune G0->G0:4->G0 --unroll 1,8 --block-size 256 --size 64M");
    let rate = |cell: usize| report["preset"]["tables"][0]["cells"][cell]["gb_per_s"].as_f64();
    assert!(rate(1).unwrap() > 1.5 * rate(0).unwrap(), "{:?}, {:?}", rate(0), rate(1));
}

#[test]
#[ignore = "needs a GPU"]
fn latency_times_ping_pongs_and_chases() {
    for flags in ["", "--host-flags"] {
        let report = assert_shape(&format!("latency --laps 100 {flags}"), 12 + 8, 8);
        for test in list(&report["tests"]) {
            let seconds = test["transfers"][0]["latency_seconds"].as_f64().unwrap();
            assert!((1e-9..1e-3).contains(&seconds), "{test}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn stress_verifies_mixes_of_odd_sizes() {
    for order in ["random", "ordered"] {
        let report = verified(&format!("stress {GPUS} --order {order} --size 1..1M --tests 150"));
        let totals = &report["preset"]["totals"];
        assert_eq!(totals["tests"], 150);
        assert_eq!(totals["checked_bytes"], totals["moved_bytes"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn dry_runs_are_files_for_run() {
    for preset in ["a2a", "p2p", "one2all", "rings", "latency", "local-remote --workers 2"] {
        assert_dry_run_replays(&format!("{preset} {GPUS} --size 64K"), GPUS);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_gpu_gets_the_advice_to_make_two_of_it() {
    run(&mut busmark("preset a2a --gpus 0")).is_refused_with("--gpus 0,0");
}
