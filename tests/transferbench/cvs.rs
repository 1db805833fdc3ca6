//! The output, read by the rules of ROCm's cvs, under the variables that it sets.

use serde_json::json;

use crate::{amd, assert_near, output, row, run, with_links};

/// What cvs sees of a run that passes, which must hold none of the words that it takes for faults.
#[track_caller]
fn scanned(rig: &crate::Rig, line: &str) -> String {
    let finished = run(rig, line).exits(0);
    let text = finished.stdout + &finished.stderr;
    for words in ["test fail ", "test error ", "abort", "traceback", "no such file", "fatal"] {
        assert!(!text.to_lowercase().contains(words), "{words:?} in:\n{text}");
    }
    text
}

/// The numbers that follow with nothing but white space between them.
fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[test]
fn a2a_has_eight_totals_after_rtotal() {
    let text = scanned(&with_links(json!([{ "from": 2, "to": 5, "gb_per_s": 12.5 }])), "a2a 256K");
    let (_, rest) = text.split_once("RTotal ").unwrap();
    let totals = numbers(rest.trim_start().trim_start_matches('│'));
    assert_near(&totals, &[350.0, 350.0, 350.0, 350.0, 350.0, 312.5, 350.0, 350.0]);
    assert!(totals[5] < 320.0 && totals[4] > 320.0, "cvs's floor singles the link out");
}

#[test]
fn p2p_has_the_gpus_average_in_fourth_place() {
    let text = scanned(&amd(), "NUM_GPU_SE=8 NUM_CPU_SE=1 p2p 256K");
    for label in ["Averages (During UniDir):", "Averages (During  BiDir):"] {
        // With one NUMA node the first is N/A, as it is in TransferBench.
        let rest = text.split_once(label).unwrap().1.trim_start();
        let averages = numbers(rest.split_once(' ').unwrap().1);
        assert_near(&averages[1..], &[25.0, 50.0]);
    }
}

#[test]
fn scaling_has_a_best_row() {
    let rig = amd().with(json!({ "block_gb_per_s": 10 }));
    let text = scanned(&rig, "GFX_TEMPORAL=3 GFX_UNROLL=32 scaling 256K");
    let best = text.lines().find_map(|line| line.trim_start().strip_prefix("Best ")).unwrap();
    let columns: Vec<_> =
        best.split_terminator(')').map(|one| one.split_once('(').unwrap()).collect();
    let (rates, counts): (Vec<_>, Vec<_>) =
        columns.iter().map(|(rate, count)| (numbers(rate)[0], numbers(count)[0])).unzip();
    let nodes = row(&text, "NUM_CPU_DEVICES")[0] as usize;
    assert_near(&rates[nodes - 1..nodes + 2], &[25.0, 320.0, 50.0]);
    assert_eq!((rates.len(), counts[nodes]), (nodes + 8, 32.0));
    assert!(text.contains("[WARN] GFX_UNROLL=32 runs as 16"), "{text}");
}

#[test]
fn schmoo_has_six_rates_in_the_row_for_32_units() {
    let rig = with_links(json!([{ "from": 1, "to": 0, "gb_per_s": 40 }]));
    let text = scanned(&rig, "GFX_UNROLL=32 SWEEP_MIN=32 schmoo 16M");
    let row = text.lines().map(numbers).find(|row| row.first() == Some(&32.0)).unwrap();
    assert_near(&row[1..], &[2000.0, 2000.0, 1000.0, 40.0, 50.0, 50.0]);
}

#[test]
fn a2asweep_shows_the_slowest_gpu_for_each_setting() {
    let slow = json!([{ "from": 2, "to": 5, "gb_per_s": 25 }]);
    let rig = with_links(slow).with(json!({ "block_gb_per_s": 5 }));
    let line = "BLOCKSIZES=256,1024 UNROLLS=16 NUM_SUB_EXECS=2,16 SHOW_MIN_ONLY=0 a2asweep 256K";
    let text = scanned(&rig, line);
    assert_near(&row(&text, "  256    16 "), &[70.0, 70.0, 175.0, 350.0]);
    assert!(text.contains(" 1024    16       N/A      N/A"), "{text}");
    assert_eq!(row(&text, "NumSubExec"), [16.0]);
}

#[test]
fn healthcheck_does_not_pass_hardware_that_it_has_no_floors_for() {
    for rig in crate::Rig::both() {
        let text = run(&rig, "healthcheck").exits(1).stdout;
        assert!(text.contains("not supported on this hardware\n       Detected 8 x ["), "{text}");
    }
}

#[test]
fn smoketest_has_a_mark_alone_in_each_cell() {
    let marks = |text: &str, mark: &str| {
        let cells =
            text.lines().filter(|line| line.starts_with('|')).flat_map(|line| line.split('|'));
        cells.filter(|cell| cell.trim() == mark).count()
    };
    let line =
        "SIZE_LIST=16K ALWAYS_VALIDATE=1 USE_REMOTE_READ=1 BLOCK_BYTES=256 USE_BDMA=0 smoketest";
    let text = output(&amd(), line);
    // 128 blocks are too many for this size, except where the eight GPUs share them.
    assert_eq!(["*", ".", "F"].map(|mark| marks(&text, mark)), [20, 4, 0], "{text}");
    assert!(text.ends_with("All tests passed\n"), "{text}");

    let rig = with_links(json!([{ "from": 3, "to": 4, "fault": "flips-bits" }]));
    let failed = run(&rig, &format!("RUN_PARALLEL=0 TEST_LIST=1,3,7 {line}")).exits(2);
    assert_eq!(["*", "F"].map(|mark| marks(&failed.stdout, mark)), [15, 2], "{}", failed.stdout);
    assert!(failed.stdout.contains("|   3 |      |  F  |"), "{}", failed.stdout);
    assert!(
        failed.stdout.ends_with("[WARN] 2 Tests FAILED\n") && failed.stderr.contains("G3->D3->G4")
    );
}
