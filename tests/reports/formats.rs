//! Each format of a saved report.

use std::collections::HashSet;
use std::fs;

use busmark::Format;
use harness::{busmark, run};
use serde_json::json;

use crate::rig::{Rig, Vendor};
use crate::samples::{fixture, fixtures, render, with_hostile_text};

#[test]
fn a_saved_report_renders_as_it_did_when_fresh() {
    let extensions = ["json", "txt", "csv", "html", "prom"];
    let outputs = |name| extensions.map(|end| format!(" -o {name}.{end}")).concat();
    let rig = Rig::new(Vendor::Amd).with(json!({ "gpus": 3 }));
    for command in [
        "run C0->D0->G0 G0->G0->G1 --size 4K..64K",
        "preset p2p --size 64K",
        "peak --size 64K",
        "pipe --size 1..64 --iterations 2",
        "topo",
        "doctor",
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut measure = busmark(&format!("{command}{}", outputs("fresh")));
        let fresh = run(rig.apply_to(&mut measure).current_dir(&folder));
        let mut show = busmark(&format!("report fresh.json{}", outputs("saved")));
        let saved = run(show.current_dir(&folder));
        assert_eq!((saved.status, saved.stdout), (fresh.status, fresh.stdout), "{}", fresh.stderr);
        for end in extensions {
            let read = |name| fs::read(folder.path().join(format!("{name}.{end}"))).unwrap();
            assert!(read("fresh") == read("saved"), "{command}: .{end} differs");
        }
    }
}

#[test]
fn names_stay_text_in_every_format() {
    for (name, report) in fixtures() {
        let report = with_hostile_text(report);
        let [table, csv, html, metrics] =
            [Format::Table, Format::Csv, Format::Html, Format::Prometheus]
                .map(|f| render(&report, f));
        for text in [&table, &csv, &html, &metrics] {
            assert!(!text.contains(['\x1b', '\u{202e}']), "{name} can steer a terminal");
        }
        assert!(!table.contains("\n@é") && !metrics.contains("\n@é"), "{name} gains a line");
        assert!(html.contains("&lt;script&gt;") && !html.contains("<script"), "{name}");
        assert!(metrics.contains(r#"host="=1+1\"'>"#), "{name}");
        assert!(csv.contains("'=1+1"), "{name}");
        for row in csv::Reader::from_reader(csv.as_bytes()).records() {
            let row = row.unwrap();
            assert!(!row.iter().any(|cell| cell.starts_with(['=', '@'])), "{name}: {row:?}");
        }
    }
}

#[test]
fn metrics_are_in_base_units_and_damage_has_no_rate() {
    let report = fixture("p2p-standin.json");
    let metrics = render(&report, Format::Prometheus);
    let value = |gauge: &str, test: &serde_json::Value| {
        let mut lines =
            metrics.lines().filter(|line| line.starts_with(&format!("busmark_{gauge}{{")));
        let line = lines.find(|line| line.contains(&format!("test={},", test["name"])))?;
        line.rsplit(' ').next()?.parse::<f64>().ok()
    };
    let with = |status| report["tests"].as_array().unwrap().iter().find(|t| t["status"] == status);
    let (intact, corrupt) = (with("pass").unwrap(), with("corrupt").unwrap());
    let rate = intact["transfers"][0]["gb_per_s"].as_f64().unwrap();
    assert_eq!(value("transfer_bytes_per_second", intact), Some((rate * 1e9).round()));
    assert_eq!(value("transfer_bytes_per_second", corrupt), None);
    assert!(value("transfer_corrupt_iterations", corrupt) > Some(0.0));
    assert!(metrics.contains("busmark_exit_status{host=\"node17\",command=\"preset p2p\"} 3\n"));
}

#[test]
fn equal_transfers_make_different_series() {
    let metrics = render(&fixture("serialized-standin.json"), Format::Prometheus);
    assert!(metrics.contains(",repeat=\"2\"}"));
    let mut seen = HashSet::new();
    for line in metrics.lines().filter(|line| !line.starts_with('#')) {
        assert!(seen.insert(line.rsplit_once(' ').unwrap().0), "{line}");
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = include_str!("../../docs/recipes.md");
    for (_, report) in fixtures() {
        let metrics = render(&report, Format::Prometheus);
        for name in
            metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
