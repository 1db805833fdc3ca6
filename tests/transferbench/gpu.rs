//! On one real NVIDIA card.

use crate::{command, row, rows};

#[track_caller]
fn output(line: &str) -> String {
    harness::run(&mut command(line)).exits(0).stdout
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_has_the_rate_that_busmark_run_gives_it() {
    for (route, native) in [("G0 G0 G0", "G0->G0:32->G0"), ("C0 D0 G0", "C0->D0->G0")] {
        let rate = row(&output(&format!("cmdline 256M 1 32 {route}")), "Transfer 0")[0];
        let tuning = "--block-size 256 --unroll 4 --wave-order uwc";
        let tuning = if native.contains(':') { tuning } else { "" };
        let mut run = harness::busmark(&format!("run {native} {tuning} --format json"));
        let report = harness::run(&mut run).exits(0).json();
        let expected = report["tests"][0]["transfers"][0]["gb_per_s"].as_f64().unwrap();
        assert!((0.85..1.15).contains(&(rate / expected)), "{route}: {rate} against {expected}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sizes_and_settings_are_swept_with_all_data_intact() {
    let ladder = rows(&output("cmdline 0 2 8 G0 G0 G0 G0 G0 N"), "Aggregate");
    assert!(ladder.len() == 20 && ladder[19][0] > 10.0 * ladder[0][0], "{ladder:?}");
    let bests = &rows(&output("WORDSIZES=1,4 TEMPORAL_MODES=0,3 gfxsweep 64M"), " KrN ")[1];
    assert!(bests[4] > 2.0 * bests[0], "64 blocks should outrun 4: {bests:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_presets_for_one_card_run() {
    let one = "NUM_GPU_DEVICES=1";
    assert!(output("smoketest").ends_with("All tests passed\n"));
    assert!(row(&output("GPU_INDICES=0 NUM_ITERATIONS=10 hbm"), "│    0 ")[2] > 100.0);
    assert!(row(&output(&format!("{one} A2A_LOCAL=1 a2a")), "RTotal")[0] > 10.0);
    assert!(row(&output(&format!("{one} p2p 64M")), "GPU 00  ->")[0] > 1.0);
    assert!(
        row(&output(&format!("{one} GFX_UNROLL=32 GFX_TEMPORAL=3 scaling 16M")), " Best ")[0] > 1.0
    );
    let sweep = output(&format!("{one} SWEEP_FILE=/dev/null SWEEP_TEST_LIMIT=20 rsweep 4M"));
    assert_eq!(rows(&sweep, "Aggregate").len(), 20);
}

#[test]
#[ignore = "needs a GPU"]
fn batches_launches_and_ping_pongs_are_measured() {
    let one = "NUM_GPU_DEVICES=1";
    assert!(row(&output(&format!("{one} LOCAL_COPY=1 bmasweep 64M")), " 67108864 ")[4] > 10.0);
    assert!(row(&output("BLOCKSIZES=64,1024 tdmsweep 64M"), "Highest bandwidth found:")[0] > 100.0);
    assert!(row(&output(&format!("{one} HIDE_ENV=1 BATCHSIZES=200 empty")), " 200 ")[4] > 0.1);
    assert!(rows(&output(&format!("{one} p2p_latency")), "GPU 00")[1][0] > 0.1);
}
