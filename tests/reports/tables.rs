//! What a reader must be able to take from a table or a page at a glance.

use busmark::Format;
use harness::{assert_holds, busmark, note_codes, run};
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};
use crate::samples::{fixture, render};

fn on_gpus(settings: Value, arguments: &str) -> harness::Finished {
    Rig::new(Vendor::Nvidia).with(json!({ "gpus": 2 })).with(settings).busmark(arguments)
}

/// The table with single spaces in place of its padding and wrapping.
fn flat(table: &str) -> String {
    Vec::from_iter(table.split_whitespace()).join(" ")
}

fn table(report: &Value) -> String {
    flat(&render(report, Format::Table))
}

/// The page without its copy of the terminal's view.
fn page(report: &Value) -> String {
    render(report, Format::Html).split("<section id=\"run\">").next().unwrap().into()
}

#[test]
fn a_range_of_sizes_is_one_table_with_one_note_and_a_curve() {
    let text = run(&mut busmark("run C0->C0->C0 --size 1K..16K --iterations 2")).exits(0).stdout;
    assert_holds(&text, "C0->C0->C0: pass, 5 sizes of 2 iterations\n");
    assert_holds(&text, "size, logarithmic");
    assert_eq!(
        [text.matches("median").count(), text.matches("(cache-resident)").count()],
        [1, 1],
        "{text}"
    );
    let several = on_gpus(json!({}), "run C0->D0->G0 G0->D0->G1 --size 1M..4M").exits(0).stdout;
    assert_holds(
        &flat(&several),
        "size C0->D0->G0 G0->D0->G1 total GB/s median 1 MiB 25.0 50.0 50.0",
    );
}

#[test]
fn traffic_is_for_a_memory_and_p99_for_a_hundred_samples() {
    let header = |flags: &str| {
        let text = on_gpus(json!({}), &format!("run {flags} --size 4K")).exits(0).stdout;
        ["traffic", "p99", "max"].map(|word| text.lines().nth(1).unwrap().contains(word))
    };
    assert_eq!(header("C0->D0->G0 --iterations 2"), [false, false, true]);
    assert_eq!(header("G0->G0->G1 --iterations 1"), [false, false, false]);
    assert_eq!(header("G0->G0->G0 --iterations 100"), [true, true, false]);
}

#[test]
fn pipe_gives_p99_only_of_a_hundred_round_trips() {
    let mut report = fixture("pipe.json");
    assert_eq!(table(&report).matches("p99").count(), 2);
    report["tests"][0]["messages"]["repeats"] = json!(2);
    assert_eq!(table(&report).matches("p99").count(), 1);
}

#[test]
fn a_path_has_one_figure_in_every_format() {
    let report = fixture("check-standin.json");
    assert_holds(&table(&report), "3 GPU memories 2000");
    assert_holds(&page(&report), "G0 to G0: 2000 · 90%");
    let metrics = render(&report, Format::Prometheus);
    let line = metrics
        .lines()
        .find(|line| line.starts_with("busmark_path_bytes") && line.contains("G0 memory"));
    let (labels, value) = line.unwrap().rsplit_once(' ').unwrap();
    assert_holds(labels, "counts=\"traffic\"");
    assert_eq!((value.parse::<f64>().unwrap() / 1e9).round(), 2000.0);
}

#[test]
fn a_rate_over_its_limit_is_doubted() {
    let mut report = fixture("check-standin.json");
    assert!(!table(&report).contains("Over the limit"));
    report["check"]["paths"][1]["gb_per_s"] = json!(5000);
    for text in [table(&report), page(&report)] {
        assert_holds(&text, "Over the limit: G0 memory. The limit or the measurement is wrong");
    }
}

#[test]
fn lost_data_comes_with_its_warm_ups_and_the_next_step() {
    let link = json!({ "links": [{ "from": 0, "to": 1, "fault": "drops-writes" }] });
    let finished = on_gpus(link.clone(), "run G0->D0->G1 --size 64K").exits(3);
    assert_holds(&finished.stdout, "CORRUPT G0->D0->G1 in 10 iterations and 3 warm-ups:");
    let report = on_gpus(link, "check --size 64K --only gpu-to-gpu --format json").exits(3).json();
    for text in [flat(&finished.stdout), table(&report), page(&report)] {
        assert_holds(&text, "dropped by the IOMMU, or sent astray by ACS");
    }
    let page = page(&report);
    assert!(page.contains("<code>sudo busmark doctor</code>") && !page.contains('`'));
    let findings = page.split("<section id=").find(|part| part.starts_with("\"findings")).unwrap();
    assert_eq!(findings.matches("✕ corrupt").count(), 1, "{findings}");
}

/// `pipe` on four hosts, where `shm` damages every size between the inner two but the first.
fn damaged_pipe() -> Value {
    let mut report = fixture("pipe.json");
    report["ranks"] = (0..4)
        .map(|rank| json!({ "rank": rank, "host": format!("n{rank}"), "status": "corrupt" }))
        .collect();
    report["pipe"]["transports"][1]["status"] = json!("corrupt");
    report["pipe"]["transports"][1]["corruption"] =
        json!({ "kinds": ["missing"], "failed_sizes": 14 });
    let tests = report["tests"].as_array_mut().unwrap();
    for test in tests.iter_mut() {
        test["transfers"] = json!([{ "spec": "R0<-shm->R3", "gb_per_s": 9 }, { "spec": "R1<-shm->R2", "gb_per_s": 1 }]);
    }
    for test in &mut tests[16..] {
        test["status"] = json!("corrupt");
        test["transfers"][1]["faults"] =
            json!(vec![json!({ "kind": "missing", "text": "message 1 from rank 1: lost" }); 3]);
    }
    tests[29]["reason"] = json!("between ranks 1 and 2, the path stalled");
    report
}

#[test]
fn pipe_puts_the_summary_first_folds_faults_and_names_hosts() {
    let (table, page) = (table(&damaged_pipe()), page(&damaged_pipe()));
    let order = [
        "shm: corrupt",
        "slowest pair between",
        "1.00 n1 and n2",
        "between ranks 1 and 2 (n1 and n2),",
        "tcp: pass",
    ];
    assert!(order.map(|text| table.find(text).expect(text)).is_sorted(), "{table}");
    assert_holds(&table, "R1<-shm->R2 (n1 and n2) at 1 KiB, missing:");
    for text in [&table, &page] {
        assert_eq!(text.matches(": lost").count(), 1);
        assert_holds(text, "from rank 1 (n1): lost (and 41 more like it)");
    }
    assert!(
        page.find("<b>shm</b>").unwrap() < page.find("<b>tcp</b>").unwrap()
            && !page.contains("Rank 1")
    );
}

#[test]
fn a_node_with_many_bad_paths_says_how_many() {
    let mut report = fixture("check-cluster.json");
    let path = json!({ "name": "G0 to G1", "verdict": "error", "cause": "it hung" });
    report["culprits"] = json!([]);
    report["check"]["nodes"][0]["status"] = json!("error");
    report["check"]["nodes"][0]["paths"] = json!(vec![path; 19]);
    assert_holds(&table(&report), "it hung (and 18 more paths)");
}

#[test]
fn a_mean_does_not_hide_a_lagging_rank() {
    let with_lowest = |lowest: f64| {
        let spread =
            json!({ "count": 4, "lowest": lowest, "lowest_rank": 2, "mean": 307, "highest": 370 });
        let cells = json!([{ "status": "pass", "gb_per_s": 307, "spread": spread }]);
        let table =
            json!({ "kind": "pairs", "rows": ["GPU 0"], "columns": ["GPU 1"], "cells": cells });
        let ranks = Value::from_iter((0..4).map(|rank| json!({ "host": format!("n{rank}") })));
        json!({
            "schema": 1, "status": "pass", "command": "preset", "tests": [], "ranks": ranks,
            "cluster": { "replicated": true }, "preset": { "tables": [table] },
        })
    };
    assert_holds(
        &table(&with_lowest(120.0)),
        "GPU 0 [120.0] Odd: GPU 0 to GPU 1, [120.0] for rank 2 on n2",
    );
    assert_holds(&page(&with_lowest(120.0)), "▼ 120.0");
    assert!(!table(&with_lowest(300.0)).contains('['));
}

#[test]
fn tune_stars_nothing_where_all_settings_tie() {
    let report =
        on_gpus(json!({}), "preset tune --workers 64,128 --size 1M --format json").exits(0).json();
    for text in [table(&report), page(&report)] {
        assert_holds(&text, "No setting matters: all 2 are within 2% of the fastest");
    }
    assert!(!table(&report).contains('*') && !page(&report).contains('★'));
}

#[test]
fn peak_says_what_it_assumed_and_why_columns_are_absent() {
    let notes = |time: &str| {
        let flags = format!("peak --size 64K --read-bytes 1G --elapsed {time} --format json");
        note_codes(&on_gpus(json!({}), &flags).exits(0).json()).contains(&"assumed-seconds")
    };
    assert_eq!(["2", "2s"].map(notes), [true, false]);
    let old = on_gpus(json!({ "architecture": "sm_35" }), "peak --memory G0 --size 64K").exits(0);
    assert_holds(&flat(&old.stdout), "not measured, because busmark has no kernels for sm_35");
}

#[test]
fn a_flag_without_effect_runs_with_a_note() {
    for (flag, idle, heeded) in [
        ("--gpus", "run C0->C0->C0 --size 4K --gpus 1", "run C0->D0->G0 --size 4K --gpus 1"),
        ("--chunk", "run C0->D0->G0 --size 4K --chunk 8K", "run C0->D0->G0 --size 4K --chunk 1K"),
        (
            "--perturb",
            "pipe --size 8 --perturb 3 --dry-run",
            "pipe --size 64 --perturb 3 --dry-run",
        ),
    ] {
        let warns = |command| {
            flat(&on_gpus(json!({}), command).exits(0).stdout)
                .contains(&format!("{flag} has no effect"))
        };
        assert_eq!([idle, heeded].map(warns), [true, false], "{flag}");
    }
}
