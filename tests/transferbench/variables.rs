//! Each variable is honoured, refused by name, or warned of.

use serde_json::json;

use crate::{amd, assert_fails, assert_near, output, row, rows, run};

const COPY: &str = "cmdline 64K 1 8 G0 G0 G1";

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for assignment in [
        "XCC_PREF_TABLE=0",
        "GFX_SE_TYPE=2",
        "TB_NUM_RANKS=513",
        "IB_GID_INDEX=256",
        "NIC_CHUNK_BYTES=6",
        "NIC_SERVICE_LEVEL=16",
        "ROCE_VERSION=3",
        "IP_ADDRESS_FAMILY=5",
        "TB_NIC_FILTER=mlx5_[",
        "NUM_ITERATIONS=many",
        "NUM_SUBITERATIONS=0",
        "NUM_WARMUPS=-1",
        "GFX_UNROLL=9",
        "GFX_BLOCK_SIZE=100",
        "GFX_WORD_SIZE=3",
        "BYTE_OFFSET=2",
        "FILL_PATTERN=ABC",
        "FILL_COMPRESS=50,40",
        "SHOW_PERCENTILES=100",
        "CU_MASK=3-1",
    ] {
        let (name, value) = assignment.split_once('=').unwrap();
        assert_fails(
            &amd(),
            &format!("{assignment} {COPY}"),
            1,
            &format!("{name} cannot be '{value}'"),
        );
    }
    assert_fails(&amd(), "MEM_TYPE=7 a2a", 2, "MEM_TYPE cannot be '7'");
}

#[test]
fn what_has_no_effect_is_warned_of_beside_the_output() {
    let finished = run(
        &amd(),
        &format!("USE_FINE_GRAIN=1 A2A_LOCAL=1 USE_HSA_DMA=0 IB_GID_INDEX=3 STRIDE= {COPY}"),
    );
    let finished = finished.exits(0);
    let named: Vec<_> = finished.stderr.lines().filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(named, ["A2A_LOCAL", "USE_FINE_GRAIN", "IB_GID_INDEX"]);
    assert!(!finished.stdout.contains("[WARN]"), "{}", finished.stdout);
}

#[test]
fn the_listing_has_the_values_in_force() {
    let text = output(&amd(), "NUM_GPU_DEVICES=2 BYTE_OFFSET=1K a2a 64K");
    for line in [
        "BYTE_OFFSET          =         1024 : ",
        "\n\n[AllToAll Related]\nA2A_DIRECT           =            1 : ",
    ] {
        assert!(text.contains(line), "no {line:?} in:\n{text}");
    }
    assert!(!output(&amd(), &format!("HIDE_ENV=1 {COPY}")).contains("BYTE_OFFSET"));
    assert!(output(&amd(), "envvars").contains("(no effect)"));
}

#[test]
fn iterations_are_counted_or_timed_and_passes_divided_out() {
    let text =
        output(&amd(), &format!("NUM_ITERATIONS=4 NUM_SUBITERATIONS=3 SHOW_ITERATIONS=1 {COPY}"));
    assert_near(&rows(&text, "Iter 0").iter().map(|row| row[1]).collect::<Vec<_>>(), &[50.0; 4]);
    assert!(row(&output(&amd(), &format!("NUM_ITERATIONS=-1 {COPY}")), "# Iters Run:")[0] > 1.0);
}

#[test]
fn a_mask_and_a_pattern_take_effect() {
    let rig = amd().with(json!({ "block_gb_per_s": 10, "architecture": "gfx90a" }));
    let text = output(&rig, &format!("CU_MASK=0-1,8 FILL_COMPRESS=50,50 {COPY}"));
    assert_near(&row(&text, "Transfer 0")[..1], &[30.0]);
    assert_eq!(row(&text, "GFX_UNROLL"), [8.0]);
}

#[test]
fn the_dump_file_has_each_test_with_its_ranks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    output(&amd(), &format!("TB_DUMP_CFG_FILE={} {COPY}", file.path().display()));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "-1 (R0G0->R0G0->R0G1 8 65536)\n");
}

#[test]
fn warps_engines_xccs_and_the_host_clock_take_effect() {
    let rate = |rig: &_, line: &str| row(&output(rig, line), "Transfer 0")[0];
    let rig = amd().with(json!({ "gpus": 2, "block_gb_per_s": 1, "deals_blocks_in_turn": false }));
    assert_near(&[rate(&rig, COPY), rate(&rig, &format!("GFX_SE_TYPE=1 {COPY}"))], &[8.0, 2.0]);
    assert_fails(&rig, &format!("XCC_PREF_TABLE=0,5,0,0 {COPY}"), 1, "worked on XCC 5");
    assert_fails(&rig, "USE_HSA_DMA=1 cmdline 64K 1 1 H0 D0 G0", 1, "a copy through HSA");
    // By the stand-in's own clock, this link would take a minute.
    let rig = amd().with(json!({ "peer_gb_per_s": 1e-6 }));
    assert!(rate(&rig, "USE_HIP_EVENTS=0 cmdline 64K 1 1 G0 D0 G1") > 0.0);
}
