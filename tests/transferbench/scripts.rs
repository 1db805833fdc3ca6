//! Files, `cmdline`, `dryrun` and the commands that run nothing.

use serde_json::json;
use tempfile::NamedTempFile;

use crate::rig::Rig;
use crate::{amd, assert_fails, assert_near, output, row, rows, run, with_links};

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

#[test]
fn a_file_runs_as_transferbench_reads_it() {
    let file = file(
        "## first\n# hidden\nwords\n(G0 G0 G1)\n1 4 (G0->G0->G1) (G1->G1->G0) note\n0 4\n\
         -2 (G1 G1 G2 4 64K) (C0:D0:G0:1:0) # remark\n## last\n",
    );
    let finished = run(&amd(), &format!("HIDE_ENV=1 {} 1M", file.path().display())).exits(0);
    let text = finished.stdout;
    assert!(text.starts_with("TransferBench v1.71.02 (") && text.ends_with("## last\n"), "{text}");
    assert!(text.contains("=\n## first\nTest 1:\n") && !text.contains("hidden"), "{text}");
    let transfers: Vec<_> =
        rows(&text, "Transfer ").iter().flat_map(|row| [row[1], row[3]]).collect();
    assert_near(&transfers, &[50.0, 1048576.0, 50.0, 65536.0, 25.0, 1048576.0]);
    assert_eq!(finished.stderr.matches("passed over").count(), 4, "{}", finished.stderr);
}

#[test]
fn the_sample_file_runs() {
    let sample = file(&output(&amd(), "help"));
    for rig in Rig::both() {
        let finished = run(&rig, &format!("{} 1M", sample.path().display())).exits(0);
        assert_eq!((rows(&finished.stdout, "Aggregate").len(), finished.stderr.as_str()), (2, ""));
    }
}

#[test]
fn size_0_sweeps_the_sizes_of_lines_that_have_none() {
    let sizes = |line: &str| {
        rows(&output(&amd(), line), "Aggregate").iter().map(|row| row[2]).collect::<Vec<_>>()
    };
    let bounds = "SWEEP_MIN_POW2=11 SWEEP_MAX_POW2=10 SAMPLING_FACTOR=3";
    let ladder = [1024.0, 1368.0, 1712.0, 2048.0, 2732.0, 3416.0];
    assert_eq!(sizes(&format!("{bounds} cmdline 0 1 1 G0 G0 G1")), ladder);
    assert_eq!(sizes("cmdline 0 -1 G0 G0 G1 1 8K"), [8192.0]);
}

#[test]
fn a_count_of_0_searches_for_the_best() {
    let rig = amd().with(json!({ "block_gb_per_s": 10 }));
    let text = output(&rig, "MIN_VAR_SUBEXEC=2 MAX_VAR_SUBEXEC=4 cmdline 1M 1 0 G0 G0 G1");
    assert!(text.contains("G0 -> G0:4 -> G1") && !text.contains("Test 2"), "{text}");
    assert_fails(&rig, "cmdline 1M 2 0 G0 G0 G1 G0 D0 G1", 1, "count of 0");
}

#[test]
fn csv_mode_has_its_header_and_padded_cells() {
    let text = output(&amd(), "OUTPUT_TO_CSV=1 cmdline 1M 1 4 G0 G0 G1");
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[2].starts_with("EnvVar,Value,Description,"), "{text}");
    assert!(text.contains("\nGFX_UNROLL          ,           4,"), "{text}");
    let [.., header, executor, transfer, total] = lines[..] else { panic!("{text}") };
    assert!(
        header.starts_with("Test#,Transfer#,NumBytes,")
            && executor.starts_with(" Executor: GPU 00 ,")
    );
    assert!(transfer.ends_with(" ms ,     1048576 bytes , G0 -> G0:4 -> G1  ,"), "{text}");
    assert_near(&row(total, "(CPU)")[..1], &[50.0]);
    assert!(!output(&amd(), "SHOW_BORDERS=0 cmdline 1M 1 4 G0 G0 G1").contains(['│', '┼']));
}

#[test]
fn a_ping_pong_shows_the_time_of_a_lap() {
    let text = output(&amd(), "cmdline 1M -1 (N->G0->F1)+100(N->G1->F0)");
    assert!(
        text.contains("100 laps │ N->G0->F1 <+> N->G1->F0") && text.contains(" pingpong"),
        "{text}"
    );
    // Each way takes 1 us on the link and 0.4 us in memory.
    assert_near(&row(&text, "PingPong 0")[..2], &[2.8, 0.28]);
}

#[test]
fn a_dry_run_expands_and_checks_nothing() {
    let text = output(&amd(), "dryrun 1M 2 4 (G0->G[0,1]->G9) (N G0 F1)+5(N G1 F0)");
    let listing = "Transfer     0: (G0->G0->G9)\nTransfer     1: (G0->G1->G9)\n\
                   Transfer     2: PingPong +5: (N->G0->F1) <+> (N->G1->F0)\n";
    assert!(text.ends_with(&format!("(dry-run):\n{}\n{listing}", "=".repeat(80))), "{text}");
}

#[test]
fn a_mismatch_ends_the_run_without_a_table() {
    let rig = with_links(json!([{ "from": 0, "to": 2, "fault": "drops-writes" }]));
    let file = file("1 4 G0 G0 G1\n1 4 G0 G0 G1G2\n1 4 G0 G0 G1\n");
    let text = run(&rig, &format!("{} 64K", file.path().display())).exits(1).stdout;
    let error =
        "[ERROR] Transfer 0: Mismatch at destination 1 on rank 0: bytes 0-65535 (total 65536 ";
    assert!(text.lines().last().unwrap().starts_with(error), "{text}");
    assert!(text.contains("Test 1:") && !text.contains("Test 2:"), "{text}");
    assert!(
        output(&rig, "ALWAYS_VALIDATE=-1 cmdline 64K 1 4 G0 G0 G2")
            .contains("Validation is disabled")
    );
}

#[test]
fn bad_input_is_an_error_on_standard_output() {
    for (line, words) in [
        ("absent.cfg", "cannot read absent.cfg"),
        ("cmdline 1M", "takes a size and a test"),
        ("cmdline big 1 4 G0 G0 G1", "'big' is not a size"),
        ("cmdline 1022 1 4 G0 G0 G1", "multiple of 4"),
        ("cmdline 1M -1 G0 G0 G1 4 1022", "multiple of 4"),
        ("cmdline 1M G0 G0 G1", "holds no test"),
        ("cmdline 1M 2 4 G0 G0 G1", "transfer 2 is missing"),
        ("cmdline 1M -1 (N G0 F1 1 8)+5(N G1 F0)", "ping-pong"),
        ("cmdline 1M 1 4 G0 G0 G8", "no GPU 8"),
        ("cmdline 1M 1 4 S0 F0 G0", "name one with TB_STORAGE_PATHS"),
    ] {
        assert_fails(&amd(), line, 1, words);
    }
}

#[test]
fn without_arguments_it_shows_the_devices() {
    let text = output(&with_links(json!([{ "from": 0, "to": 2, "pcie_hops": 2 }])), "");
    assert!(text.contains("Usage: ") && text.contains("  8 GPU device(s)\n"), "{text}");
    assert!(text.contains(" GPU 00 | N/A    | XGMI-1 | PCIE-2 |"), "{text}");
    assert!(output(&amd(), "OUTPUT_TO_CSV=1").starts_with("NumCpus,"));
    assert_eq!(output(&amd(), "presets").matches(" - ").count(), 28);
}
