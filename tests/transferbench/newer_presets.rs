//! The presets of batches, latencies, storage and the GPU's own times.

use std::fs;

use harness::assert_holds;
use serde_json::json;

use crate::rig::{Rig, Vendor};
use crate::{amd, assert_fails, assert_near, output, row, rows, run, with_links};

#[test]
fn bmasweep_counts_each_destination_of_a_copy() {
    let text = output(&amd(), "NUM_GPU_DEVICES=3 NUM_SUB_EXECS=1,4 GFX_SUB_EXECS=8 bmasweep 64K");
    assert_holds(&text, " DMA │ BMA(01)   BMA(04) │ GFX(08) ");
    assert_near(&row(&text, " 65536 │"), &[50.0; 4]);
    assert_holds(
        &output(&amd(), "NUM_GPU_DEVICES=2 USE_BDMA=1 TEST_LIST=1,3 smoketest 4K"),
        "All tests passed",
    );
}

#[test]
fn the_latency_presets_measure_their_pairs() {
    let rig =
        with_links(json!([{ "from": 0, "to": 2, "latency_ns": 3000 }])).with(json!({ "gpus": 4 }));
    let text = output(&rig, "NUM_LAPS=5 p2p_latency");
    assert_near(&rows(&text, "    GPU 00 ")[1], &[1.6, 2.8, 4.8, 2.8]);
    assert_holds(&text, "Maximum latency:    4.800 us (PING GPU 0");
    for (preset, pairs) in
        [("one2all_latency", 12), ("a2a_latency", 12), ("RING_SIZE=2 STRIDE=2 ring_latency", 4)]
    {
        assert_holds(
            &output(&rig, &format!("NUM_LAPS=5 {preset}")),
            &format!(" over {pairs} pairs"),
        );
    }
    let rig = with_links(json!([{ "from": 0, "to": 1, "fault": "flips-bits" }]));
    let text = run(&rig, "NUM_GPU_DEVICES=3 NUM_LAPS=5 p2p_latency").exits(2).stdout;
    assert_eq!(text.matches(" FAIL").count(), 2, "{text}");
}

#[test]
fn tdmsweep_names_its_best_setting() {
    let rig = Rig::new(Vendor::Nvidia).with(json!({ "gpus": 1, "block_gb_per_s": 10 }));
    let text = output(&rig, "BLOCKSIZES=64 LDS_BYTES=8192,1M NUM_SUB_EXECS=2,4 tdmsweep 256K");
    assert_near(&row(&text, "64         8192"), &[20.0, 40.0]);
    assert_holds(&text, "1048576       N/A      N/A");
    assert_holds(
        &text,
        "TDM_BLOCK_SIZE=64 TDM_LDS_BYTES=8192 ./TransferBench cmdline 262144 \"1 4 G0->T0->G0\"",
    );
    assert_fails(
        &rig,
        "TDM_LDS_BYTES=1M cmdline 64K 1 4 G0 T0 G0",
        1,
        "TDM_LDS_BYTES must be from",
    );
}

#[test]
fn empty_and_wallclock_give_the_times_of_the_gpu() {
    let rig = amd().with(json!({ "gpus": 2 }));
    assert_near(
        &row(&output(&rig, "BATCHSIZES=16 empty"), "  16      128  256    0   1")[..3],
        &[2.0; 3],
    );
    assert_near(&row(&output(&rig, "wallclock"), "AVG"), &[7.0, 0.07, 0.04]);
    assert_near(
        &row(&output(&rig, "XCC_MASK=129 wallclock"), "Maximum Delta detected:"),
        &[5.0, 0.05],
    );
}

#[test]
fn nvme_keeps_to_the_guards_and_leaves_no_file() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [new, old] = ["new", "old"].map(|name| folder.path().join(name));
    let data = vec![7; 1 << 20];
    fs::write(&old, &data).unwrap();
    let rig = amd().with(json!({ "gpus": 1, "file_library": "direct" }));
    let paths = format!("TB_STORAGE_PATHS={},{}", new.display(), old.display());
    let text = output(&rig, &format!("{paths} TB_STORAGE_ALLOW_OVERWRITE=yes nvme 64K"));
    assert_eq!(
        [" fastpath ", " PASS ", " UNVALIDATED "].map(|word| text.matches(word).count()),
        [3, 1, 1],
        "{text}"
    );
    assert_holds(&text, "3 Transfers completed (1 without data validation)");
    assert_fails(&rig, &format!("{paths} cmdline 64K 1 4 G0 F0 S1"), 1, "holds data");
    assert!(fs::read(&old).unwrap() == data && !new.exists());
    assert_holds(
        &output(&rig, &format!("{paths} TB_STORAGE_ALLOW_OVERWRITE=1 nvme 64K")),
        "All 4 Transfers passed",
    );
    let rig = rig.with(json!({ "links": [{ "from": "host", "to": 0, "fault": "flips-bits" }] }));
    assert_fails(&rig, &format!("{paths} nvme 64K"), 2, "1 of 3 Transfers FAILED");
    assert_fails(&rig, "TB_STORAGE_PATHS=/dev/no-such-disk nvme", 1, "no such device");
}
