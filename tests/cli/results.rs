//! What `run` and `peak` report.

use harness::{busmark, note_codes, run};
use serde_json::json;

use crate::confine::{fail_with, intercept};

#[test]
fn a_report_accounts_for_every_byte() {
    let command =
        "run C0->C0:2->C0 C0H0->C0:1->N --size 393219 --iterations 4 --seed 9 --format json";
    let report = run(&mut busmark(command)).exits(0).json();
    assert_eq!(
        [&report["schema"], &report["status"], &report["seed"]],
        [&json!(1), &json!("pass"), &json!(9)]
    );
    let test = &report["tests"][0];
    for (transfer, (spec, workers)) in test["transfers"]
        .as_array()
        .unwrap()
        .iter()
        .zip([("C0->C0:2->C0", 2), ("C0H0->C0:1->N", 1)])
    {
        assert_eq!([&transfer["spec"], &transfer["workers"]], [&json!(spec), &json!(workers)]);
        assert_eq!([&transfer["moved_bytes"], &transfer["checked_bytes"]], [4 * 393_219; 2]);
        assert_eq!(transfer["seconds"].as_array().unwrap().len(), 4);
        let number = |name: &str| transfer.pointer(name).unwrap().as_f64().unwrap();
        assert_eq!(number("/gb_per_s"), 393_219.0 / number("/percentiles/p50") / 1e9);
        assert_eq!(number("/traffic_gb_per_s"), 2.0 * number("/gb_per_s"));
        assert!(
            0.0 <= number("/start_seconds") && number("/start_seconds") < number("/end_seconds")
        );
    }
    let span = test["span_seconds"].as_f64().unwrap();
    assert_eq!(test["aggregate_gb_per_s"], 2.0 * 393_219.0 / span / 1e9);
}

#[test]
fn sub_iterations_are_moved_but_only_the_last_is_checked() {
    let report = run(&mut busmark("run C0->C0->C0 --size 4K --sub-iterations 50 --format json"))
        .exits(0)
        .json();
    let transfer = &report["tests"][0]["transfers"][0];
    assert_eq!([&transfer["moved_bytes"], &transfer["checked_bytes"]], [50 * 40_960, 40_960]);
}

#[test]
fn a_range_of_sizes_gives_a_test_for_each() {
    let report =
        run(&mut busmark("run C0->C0->C0 --size 1K..5K --dry-run --format json")).exits(0).json();
    let tests = report["tests"].as_array().unwrap();
    let sizes: Vec<_> = tests.iter().map(|test| &test["transfers"][0]["bytes"]).collect();
    assert_eq!(sizes, [1024, 2048, 4096, 5120]);
    assert!(tests.iter().all(|test| test["status"] == "skipped" && test["iterations"] == 0));
}

#[test]
fn a_long_run_keeps_a_bounded_selection_of_samples() {
    let report = run(&mut busmark("run N->C0:1->C0 --size 64 --iterations 1100 --format json"))
        .exits(0)
        .json();
    assert_eq!(report["tests"][0]["iterations"], 1100);
    assert_eq!(report["tests"][0]["transfers"][0]["seconds"].as_array().unwrap().len(), 550);
}

#[test]
fn a_duration_ends_with_a_checked_iteration() {
    let command = "run C0->C0->C0 --size 4K --duration 50ms --verify last --format json";
    let report = run(&mut busmark(command)).exits(0).json();
    assert_eq!(report["tests"][0]["transfers"][0]["checked_bytes"], 4096);
}

#[test]
fn an_own_pattern_says_that_it_weakens_the_diagnosis() {
    let report = run(&mut busmark("run C0->C0->C0 --size 4K --pattern DEADBEEF --format json"))
        .exits(0)
        .json();
    assert_eq!(note_codes(&report), ["own-pattern"]);
}

#[test]
fn an_iteration_that_outlasts_the_timeout_is_an_error() {
    let command = "run C0->C0->C0 --size 1M --sub-iterations 4000000000 --timeout 0.1";
    assert!(run(&mut busmark(command)).exits(4).stdout.contains("raise --timeout"));
}

#[test]
fn threads_keep_to_a_restricted_cpu_set() {
    let mut command = std::process::Command::new("taskset");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
    let last = allowed.rsplit(['\t', ',', '-']).next().unwrap();
    command.args(["-c", last]).arg(harness::binary());
    let report =
        run(command.args(["run", "C*->C*->N", "--size", "1M", "--format", "json", "--dry-run"]));
    if report.status == Some(0) {
        assert_eq!(
            report.json()["system"]["numa_nodes"][0]["cpus"],
            json!([last.parse::<u32>().unwrap()])
        );
    } else {
        // With several nodes, the wildcard takes in one that the set leaves no CPU of.
        report.is_refused_with("CPU");
    }
}

#[test]
fn placement_is_read_back_even_where_mbind_is_forbidden() {
    let mut command = busmark("run C0->C0->C0 --size 4M --format json");
    // As a container's default seccomp profile does.
    let calls = [libc::SYS_mbind, libc::SYS_move_pages, libc::SYS_set_mempolicy];
    intercept(&mut command, &calls, fail_with(libc::EPERM));
    let report = run(&mut command).exits(0).json();
    let pages = &report["tests"][0]["transfers"][0]["host_pages"][0];
    let expected = if std::path::Path::new("/proc/self/numa_maps").exists() {
        json!({ pages["wanted_node"].to_string(): 1.0 })
    } else {
        json!({})
    };
    assert_eq!(pages["share_by_node"], expected);
}

#[test]
fn peak_has_every_operation_at_every_size() {
    let command = "peak --memory C0 --size 8M..16M --iterations 1 --warmups 0";
    let table = run(&mut busmark(command)).exits(0).stdout;
    let lines: Vec<_> = table.lines().skip_while(|line| !line.contains("memcpy")).collect();
    assert_eq!(
        lines[0].split_whitespace().collect::<Vec<_>>(),
        ["read", "write", "copy", "add", "memcpy"]
    );
    for (line, label) in lines[1..].iter().zip(["8 MiB", "16 MiB", "16 MiB as traffic"]) {
        let cells = line.trim().strip_prefix(label).unwrap().split_whitespace();
        assert_eq!(cells.filter(|cell| cell.parse::<f64>().is_ok()).count(), 5, "{table}");
    }
}

#[test]
fn peak_rates_a_kernel_against_its_own_mix() {
    let command = "peak --memory C0 --size 16M --iterations 1 --read-bytes 3000000 \
                   --written-bytes 3000000 --elapsed 1.2ms --format json";
    let report = run(&mut busmark(command)).exits(0).json();
    let number = |path| report.pointer(path).unwrap().as_f64().unwrap();
    assert!((number("/rating/traffic_gb_per_s") - 5.0).abs() < 1e-9);
    assert_eq!(report["tests"][2]["place"]["column"], "copy");
    let copy = number("/tests/2/transfers/0/traffic_gb_per_s");
    assert!((number("/rating/attainable_gb_per_s") - copy).abs() < 1e-9);
}

#[test]
fn the_bare_command_shows_the_host_and_what_to_try() {
    let text = run(&mut busmark("")).exits(0).stdout;
    assert!(text.contains("C0  NUMA node") && text.contains("busmark peak"), "{text}");
}
