//! What runs on any machine.

use std::time::{Duration, Instant};

use harness::{busmark, run, start};

use crate::{assert_dry_run_replays, lines_of, list, run_printed, verified};

const CPU_STRESS: &str = "stress --executors C --sources CHN --destinations CHN";

#[test]
fn each_listed_preset_has_examples_whose_flags_parse() {
    let listing = run(&mut busmark("preset")).exits(0).stdout;
    let rows = listing.lines().filter(|line| line.starts_with("  "));
    let names: Vec<_> = rows.filter_map(|row| row.split_whitespace().next()).collect();
    for name in "a2a p2p one2all all2one scaling local-remote rings tune latency stress".split(' ')
    {
        assert!(names.contains(&name), "{listing}");
        let help = run(&mut busmark(&format!("preset {name} --help"))).exits(0).stdout;
        let start = format!("  busmark preset {name}");
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with(&start)).collect();
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            run_printed(&format!("{example} --help")).exits(0);
        }
    }
}

#[test]
fn p2p_has_a_matrix_of_the_nodes_for_each_size() {
    let report = verified("p2p --devices cpus --direction one-way --size 64K..256K");
    let tables = list(&report["preset"]["tables"]);
    assert_eq!(tables.len(), 3);
    assert_eq!(list(&tables[2]["cells"]).len(), list(&tables[2]["rows"]).len().pow(2));
    assert_eq!(report["tests"][0]["place"]["table"], "One way, by CPU threads, 64 KiB");
}

#[test]
fn a_saved_report_renders_as_it_did_when_fresh() {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    for preset in ["p2p --devices cpus", "tune C0->C0->C0", &format!("{CPU_STRESS} --tests 3")] {
        let mut command = busmark(&format!("preset {preset} --size 64K -o"));
        let fresh = run(command.arg(file.path())).exits(0).stdout;
        let saved = std::fs::read_to_string(file.path()).unwrap();
        let saved: busmark::report::Report = serde_json::from_str(&saved).unwrap();
        assert_eq!(saved.render(busmark::Format::Table), fresh);
    }
}

#[test]
fn dry_runs_are_files_for_run() {
    assert_dry_run_replays("p2p --devices cpus --size 4097 --threads 2", "");
    assert_dry_run_replays("tune C0->C0->C0 --size 64K", "");
    assert_dry_run_replays(&format!("{CPU_STRESS} --size 1..1M --tests 20"), "");
    let tuned = run(&mut busmark("preset p2p --devices cpus --cache-hint both --dry-run"));
    assert!(tuned.exits(0).stdout.contains("\n## with --cache-hint both\nC0->C0->C0@"));
}

#[test]
fn tune_ends_with_a_command_that_runs() {
    let arguments = "tune C0->C0->C0 C0->C0:1->N --size 1M --workers 1,2 --cache-hint none,stores";
    let report = verified(arguments);
    let rates = list(&report["tests"]).iter().map(|test| test["aggregate_gb_per_s"].as_f64());
    assert_eq!(rates.len(), 4);
    let best = &report["preset"]["tables"][0]["best"];
    assert_eq!(best["gb_per_s"].as_f64(), rates.flatten().reduce(f64::max));
    let table = run(&mut busmark(&format!("preset {arguments}"))).exits(0).stdout;
    assert!(run_printed(table.lines().last().unwrap()).exits(0).stdout.contains("PASS"));
}

#[test]
fn stress_replays_from_its_seed() {
    let stress = |seed| verified(&format!("{CPU_STRESS} --size 1..256K --tests 12 --seed {seed}"));
    let report = stress(7);
    assert_eq!(report["preset"]["totals"]["tests"], 12);
    assert_eq!(lines_of(&report), lines_of(&stress(7)));
    assert_ne!(lines_of(&report), lines_of(&stress(8)));
}

#[test]
fn a_long_stress_run_keeps_a_selection_and_counts_all() {
    let report = verified(&format!("{CPU_STRESS} --size 4K --transfers 1 --tests 400"));
    let totals = &report["preset"]["totals"];
    assert_eq!(
        (&totals["tests"], &totals["checked_bytes"]),
        (&400.into(), &(400 * 3 * 4096).into())
    );
    assert!(lines_of(&report).len() < 120);
}

#[test]
fn the_duration_is_for_the_whole_stress_run() {
    let report = verified(&format!("{CPU_STRESS} --size 4K --duration 0.5 --iterations 1"));
    let totals = &report["preset"]["totals"];
    assert!((0.5..20.0).contains(&totals["elapsed_seconds"].as_f64().unwrap()), "{totals}");
    assert!(totals["tests"].as_u64().unwrap() > 1);
}

#[test]
fn stress_carries_on_after_a_failure_and_writes_it_out() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = "--size 64M --transfers 2 --iterations 50 --tests 3 --timeout 1ns --failures";
    let failed = run(busmark(&format!("preset {CPU_STRESS} {flags}")).arg(file.path())).exits(4);
    assert!(failed.stdout.contains("ERROR: 3 tests, 3 error"), "{}", failed.stdout);
    let command = failed.stdout.lines().find(|line| line.starts_with("  busmark run")).unwrap();
    run_printed(&format!("{command} --iterations 1")).exits(0);
    let again = run(busmark("run --dry-run --format json -f").arg(file.path())).exits(0).json();
    assert_eq!(lines_of(&again).len(), 3);
}

#[test]
fn an_interrupted_stress_run_reports_what_it_did() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("failed.cfg");
    let flags = "--size 4K --duration 10m --format json --failures";
    let running = start(busmark(&format!("preset {CPU_STRESS} {flags}")).arg(&log));
    let started = Instant::now();
    // The log appears just before the first test.
    while !log.exists() && started.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(10));
    }
    running.signal(libc::SIGINT);
    let report = running.finish().exits(130).json();
    assert_eq!(report["status"], "interrupted");
    assert_eq!(report["preset"]["totals"]["error_tests"], 0);
}

#[test]
fn bad_input_is_refused_by_name() {
    for (arguments, words) in [
        ("a3a", "a3a"),
        ("a2a --mode 0:0", "neither read nor write"),
        ("latency --unroll 2", "--unroll"),
        ("p2p --devices cpus --unroll 2", "--unroll would have no effect"),
        ("p2p --devices cpus --size 1000T", "the largest size that fits"),
        ("tune C0->C0->C0@1M --size 2M", "--size would have no effect"),
        ("tune C0->C0->C0 --unroll 1,2", "--unroll would have no effect"),
        ("tune C0-", "quote"),
        ("stress --sources X", "CPHBDKGFUMN"),
        ("stress --transfers 257", "at most 256"),
        ("stress --executors C --threads 0", "0 workers"),
        ("stress --executors C --size 1000T", "the largest size that fits"),
        ("stress --executors C --failures /dev/null/failed.cfg", "cannot write"),
    ] {
        run(&mut busmark(&format!("preset {arguments}"))).is_refused_with(words);
    }
}
