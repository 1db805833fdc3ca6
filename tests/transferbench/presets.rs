//! What each preset runs and shows.

use serde_json::json;

use crate::rig::{Rig, Vendor};
use crate::{amd, assert_fails, assert_near, output, row, rows, run, with_links};

#[test]
fn a2a_leaves_out_far_pairs_and_sums_the_rest() {
    let links =
        json!([{ "from": 0, "to": 2, "pcie_hops": 2 }, { "from": 1, "to": 2, "gb_per_s": 20 }]);
    let text = output(&with_links(links), "NUM_GPU_DEVICES=3 a2a 1M");
    let heading =
        "[1048576 bytes per Transfer] [GFX:8] [1 Read(s) 1 Write(s)] [MemType:uncached GPU]";
    assert!(text.contains(heading), "{text}");
    assert_near(&row(&text, "│  GPU 00 │"), &[50.0, 50.0, 50.0]);
    assert_near(&row(&text, "│  GPU 01 │"), &[50.0, 20.0, 70.0, 40.0]);
    assert_near(&row(&text, "Average   bandwidth (GPU Timed):"), &[44.0]);
    assert_near(&row(&text, "Aggregate bandwidth (CPU Timed):"), &[100.0]);
}

#[test]
fn a2a_modes_choose_the_ends_and_the_executor() {
    for (variables, route) in [
        ("A2A_MODE=1", "G0 -> G0:8 -> N"),
        ("A2A_MODE=1 USE_REMOTE_READ=1", "G0 -> G1:8 -> N"),
        ("A2A_MODE=2 NUM_SUB_EXEC=3", "N -> G0:3 -> G1"),
        ("A2A_MODE=2:2", "G0G0 -> G0:8 -> G1G0"),
        ("A2A_LOCAL=1 USE_TDM_EXEC=1 MEM_TYPE=3", "M0 -> T0:8 -> M0"),
    ] {
        let line = format!("NUM_GPU_DEVICES=2 SHOW_DETAILS=1 {variables} a2a 64K");
        let text = output(&Rig::new(Vendor::Nvidia), &line);
        let first = text.lines().find(|line| line.contains("Transfer 0 ")).unwrap();
        assert!(first.trim_end().ends_with(route), "{text}");
    }
}

#[test]
fn too_few_hardware_queues_are_warned_of_and_not_raised() {
    let line = "USE_DMA_EXEC=1 a2a 256K";
    let text = output(&amd(), line);
    let warning =
        "[WARN] DMA 7 attempting 7 parallel transfers, however GPU_MAX_HW_QUEUES only set to 4\n";
    assert!(text.ends_with(warning), "{text}");
    assert_near(&row(&text, "Aggregate bandwidth (GPU Timed):"), &[2800.0]);
    assert!(row(&text, "Aggregate bandwidth (CPU Timed):")[0] < 1500.0, "{text}");

    let text = output(&amd().env("GPU_MAX_HW_QUEUES", "8"), line);
    assert!(!text.contains("[WARN]"), "{text}");
    assert_near(&row(&text, "Aggregate bandwidth (CPU Timed):"), &[2800.0]);
    let text = output(&amd().env("GPU_MAX_HW_QUEUES", "7"), line);
    assert!(text.ends_with("only set to 7, and busmark needs one of them\n"), "{text}");
    let text = output(&amd(), "USE_SINGLE_STREAM=0 cmdline 64K 1 4 G0 G0 G*");
    assert!(text.contains("[WARN] GPU 0 attempting 8 parallel streams"), "{text}");
}

#[test]
fn a_spray_counts_once_for_each_peer() {
    let line = "USE_SPRAY=1 VERBOSE=1 NUM_GPU_DEVICES=3 BLOCKSIZES=256 UNROLLS=2 NUM_SUB_EXECS=4";
    let text = output(&amd(), &format!("{line} a2asweep 1M"));
    assert!(text.contains("U0U0 -> G0:8 -> U1U2"), "{text}");
    assert_near(&row(&text, "bandwidth found:"), &[100.0]);
}

#[test]
fn p2p_under_cuda_skips_what_the_cpus_cannot_reach() {
    let line = "NUM_CPU_DEVICES=1 NUM_GPU_DEVICES=2 USE_GPU_DMA=1 OUTPUT_TO_CSV=1 p2p 1M";
    let text = output(&Rig::new(Vendor::Nvidia), line);
    assert!(text.contains(" SRC+EXE\\DST,    CPU 00,       GPU 00,    GPU 01,\n"), "{text}");
    assert_eq!(row(&text, "CPU 00  ->,").len(), 1);
    assert_near(&row(&text, "GPU 00  ->,"), &[25.0, 1000.0, 50.0]);
    assert_near(&row(&text, "GPU 01 <->,"), &[100.0]);
    assert!(!text.contains("Averages"), "{text}");
}

#[test]
fn one2all_takes_each_set_of_peers_in_the_order_of_its_mask() {
    let rig = with_links(json!([{ "from": 3, "to": 1, "gb_per_s": 20 }]));
    let text = output(&rig, "NUM_GPU_DEVICES=5 EXE_INDEX=1 SWEEP_DIR=1 SWEEP_MIN=2 one2all 256K");
    let lines: Vec<_> = text.lines().filter(|line| line.contains(" G1 G1)")).collect();
    assert!(text.contains("Executing (G* -> G1 -> G1)\n") && lines.len() == 6 + 4 + 1, "{text}");
    assert!(
        lines[2].starts_with(&" ".repeat(13)) && lines[2].ends_with(" 2 4 (G2 G1 G1) (G3 G1 G1)")
    );
    assert_near(&row(lines[10], "")[..4], &[50.0, 50.0, 20.0, 50.0]);
}

#[test]
fn rings_are_cut_from_the_gpus_in_stride_order() {
    let rig = with_links(json!([{ "from": 6, "to": 0, "gb_per_s": 10 }]));
    let text = output(&rig, "RING_SIZE=4 STRIDE=2 NUM_SUB_EXEC=8 rings 1M");
    assert_near(&row(&text, "│     6 "), &[10.0, 7.0, 50.0]);
    assert_near(&row(&text, "SUM"), &[160.0, 200.0]);
    assert_fails(&rig, "RING_SIZE=3 rings", 2, "RING_SIZE cannot be '3': it must divide 8");
}

#[test]
fn a_sweep_runs_every_subset_and_saves_lines_that_run_again() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sweep.cfg").display().to_string();
    let choice =
        "NUM_GPU_DEVICES=2 SWEEP_SRC=G SWEEP_EXE=G SWEEP_DST=GN SWEEP_XGMI_MIN=1 SWEEP_XGMI_MAX=1";
    let text = output(&amd(), &format!("{choice} SWEEP_FILE={file} sweep 16K"));
    // Each GPU has three routes of one hop.
    assert!(rows(&text, "Aggregate").len() == 63 && text.ends_with("Sweep complete\n"), "{text}");
    let saved = std::fs::read_to_string(&file).unwrap();
    assert!(saved.contains("# Test 7\n-2 (R0G0->R0G0->R0G1 4 16384) (R0G1->R0G0->R0G0 4 16384)\n"));
    assert_eq!(rows(&output(&amd(), &file), "Aggregate").len(), 63);
}

#[test]
fn a_random_sweep_follows_its_seed_and_stops_at_its_limits() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("sweep.cfg");
    let sweep = |rig: &Rig, more: &str| {
        let path = file.display();
        let line = format!("SWEEP_FILE={path} NUM_CPU_SE=1 SWEEP_MAX=4 {more} rsweep 64K");
        (run(rig, &line), std::fs::read_to_string(&file).unwrap())
    };
    let drawn = |seed| {
        let (finished, saved) =
            sweep(&amd(), &format!("SWEEP_RAND_BYTES=1 SWEEP_TEST_LIMIT=5 SWEEP_SEED={seed}"));
        assert!(finished.exits(0).stdout.ends_with("Test limit reached\n"));
        assert!(saved.lines().count() == 10 && !saved.contains("65536"), "{saved}");
        saved
    };
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    assert!(
        sweep(&amd(), "SWEEP_TIME_LIMIT=1").0.exits(0).stdout.ends_with("Time limit exceeded\n")
    );

    let broken = with_links(json!([{ "from": 0, "to": 0, "fault": "drops-writes" }]));
    let local = "NUM_GPU_DEVICES=1 SWEEP_SRC=G SWEEP_DST=G SWEEP_EXE=D SWEEP_TEST_LIMIT=3";
    for (goes_on, errors) in [(0, 1), (1, 3)] {
        let text =
            sweep(&broken, &format!("{local} CONTINUE_ON_ERROR={goes_on}")).0.exits(1).stdout;
        assert_eq!(text.matches("[ERROR] Transfer 0: Mismatch").count(), errors, "{text}");
    }
}

#[test]
fn gfxsweep_ends_with_a_command_that_repeats_its_best() {
    let rig = amd().with(json!({ "block_gb_per_s": 10 }));
    let text = output(&rig, "WORDSIZES=2 NUM_SUB_EXECS=4,64,8 gfxsweep 1M");
    assert_near(&rows(&text, " KrN ")[1], &[40.0, 640.0, 80.0]);
    assert_eq!(text.matches("N/A").count(), 2 * 3, "the two largest blocks lack unroll 16");
    let command = text.lines().last().unwrap().replace('"', "").replace("./TransferBench", "");
    assert!(command.contains("GFX_WORD_SIZE=2"), "{command}");
    assert_near(&row(&output(&rig, &command), "Transfer 0")[..1], &[640.0]);
    assert_fails(&rig, "GFX_TRANSFER=G0->D0->G1 gfxsweep", 1, "GFX_TRANSFER");
}

#[test]
fn hbm_reports_each_gpus_best_setting() {
    let slow = json!([{ "from": 5, "to": 5, "gb_per_s": 100 }]);
    let rig = with_links(slow).with(json!({ "block_gb_per_s": 50 }));
    let text = output(&rig, "GPU_INDICES=1,5 NUM_SUB_EXECS=1,4 SHOW_EXTRA=1 hbm 1M");
    assert!(
        text.contains("Testing on at least 1048576 bytes (48 configs per GPU): ........\n"),
        "{text}"
    );
    let gpus = rows(&text, "│    0 ");
    assert_near(&gpus[0][..5], &[1.0, 200.0, 200.0, 200.0, 4.0]);
    assert_near(&gpus[1][..5], &[5.0, 100.0, 100.0, 100.0, 4.0]);
}

#[test]
fn corruption_fails_every_preset() {
    // A local copy crosses its path twice, which would flip a bit back.
    for (presets, to, fault, status) in [
        ("a2a a2asweep p2p rings", 1, "flips-bits", 2),
        ("one2all scaling schmoo", 1, "flips-bits", 1),
        ("hbm", 0, "flips-bits", 2),
        ("gfxsweep", 0, "drops-writes", 1),
    ] {
        let rig = with_links(json!([{ "from": 0, "to": to, "fault": fault }]));
        let rig = rig.with(json!({ "gpus": 2 }));
        for preset in presets.split(' ') {
            assert_fails(&rig, &format!("{preset} 64K"), status, "Mismatch");
        }
    }
}

#[test]
fn a_preset_that_cannot_run_fails_and_says_why() {
    let none = amd().with(json!({ "gpus": 0 }));
    for preset in ["a2a", "a2a_n", "rings", "hbm", "smoketest"] {
        assert_fails(&none, preset, 2, "needs 1 GPU(s), and found 0");
    }
    assert_fails(&amd().with(json!({ "gpus": 1 })), "a2a", 2, "no transfer to run");
    assert_fails(&amd(), "a2a 1G", 2, "free");
    assert_fails(&amd(), "p2p 0", 2, "size of 0");
}
