//! `busmark preset`, through the binary.

mod cpu;
mod gpu;

use harness::{Finished, busmark, run};
use serde_json::Value;

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

/// The report of a preset that passed, with every byte checked.
#[track_caller]
fn verified(arguments: &str) -> Value {
    let report = run(&mut busmark(&format!("preset {arguments} --format json"))).exits(0).json();
    assert_eq!(report["status"], "pass");
    for test in list(&report["tests"]) {
        assert_eq!(test["status"], "pass");
        for transfer in list(&test["transfers"]) {
            if transfer["latency_seconds"].is_null() {
                let moved =
                    transfer["bytes"].as_u64().unwrap() * test["iterations"].as_u64().unwrap();
                assert!(moved > 0 && transfer["checked_bytes"] == moved, "{transfer}");
            }
        }
    }
    for cell in list(&report["preset"]["tables"]).iter().flat_map(|table| list(&table["cells"])) {
        let figure = cell["gb_per_s"].as_f64().or(cell["latency_seconds"].as_f64());
        assert!(figure.is_some_and(|figure| figure > 0.0) || !cell["omitted"].is_null(), "{cell}");
    }
    report
}

fn lines_of(report: &Value) -> Vec<&str> {
    list(&report["tests"]).iter().map(|test| test["line"].as_str().unwrap()).collect()
}

/// Runs a command line that busmark printed.
fn run_printed(command: &str) -> Finished {
    let arguments = command.trim().strip_prefix("busmark ").expect("a busmark command");
    let mut shell = std::process::Command::new("sh");
    run(shell.args(["-c", &format!("exec \"$0\" {arguments}")]).arg(harness::binary()))
}

/// Feeds a preset's dry run to `run -f -`, and expects the same tests.
fn assert_dry_run_replays(arguments: &str, run_flags: &str) {
    let dry_run = format!("preset {arguments} --seed 5 --dry-run");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, run(&mut busmark(&dry_run)).exits(0).stdout).unwrap();
    let mut replay = busmark(&format!("run -f - --iterations 1 --format json {run_flags}"));
    let replayed = run(replay.stdin(file.reopen().unwrap())).exits(0).json();
    let listed = run(&mut busmark(&format!("{dry_run} --format json"))).exits(0).json();
    assert_eq!(lines_of(&replayed), lines_of(&listed));
}
