//! Reports stay readable for good, and what is no report gets a reason.

use std::fs;

use busmark::Format;
use busmark::report::Report;
use harness::{Finished, busmark, run};
use serde_json::{Value, json};

use crate::samples::{commands, each_field, fixture, fixture_path, fixtures, help};

/// The places in `stored` that `opened` lacks or has another value in.
fn losses(place: &str, stored: &Value, opened: Option<&Value>) -> Vec<String> {
    let inner = |key: &dyn std::fmt::Display, a, b| losses(&format!("{place}/{key}"), a, b);
    match (stored, opened) {
        (Value::Object(fields), Some(Value::Object(kept))) => {
            fields.iter().flat_map(|(key, field)| inner(key, field, kept.get(key))).collect()
        }
        (Value::Array(items), Some(Value::Array(kept))) if items.len() == kept.len() => {
            items.iter().enumerate().flat_map(|(i, item)| inner(&i, item, kept.get(i))).collect()
        }
        _ if Some(stored) == opened => Vec::new(),
        _ => vec![place.into()],
    }
}

fn reopened(report: &Report) -> Value {
    serde_json::from_str(&report.render(Format::Json)).unwrap()
}

fn show(bytes: impl AsRef<[u8]>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("saved.json"), bytes).unwrap();
    run(busmark("report saved.json").current_dir(&folder))
}

#[test]
fn every_stored_report_opens_whole() {
    for (name, stored) in fixtures() {
        let report = Report::open(fixture_path(&name)).unwrap();
        assert_eq!(losses("", &stored, Some(&reopened(&report))), [""; 0], "{name}");
    }
}

#[test]
fn every_command_that_writes_a_report_has_a_stored_one() {
    let stored: Vec<_> = fixtures().into_iter().map(|(_, one)| one["command"].clone()).collect();
    for command in commands().iter().filter(|one| !one.contains(' ') && *one != "report") {
        let writes_one = help(command).contains("{host}");
        assert!(!writes_one || stored.contains(&json!(command)), "no fixture of {command}");
    }
}

#[test]
fn unknown_fields_are_passed_over() {
    let plain = fixture("run-cpu.json");
    let mut later = plain.clone();
    later["novelty"] = json!({ "nested": [1, null] });
    each_field(&mut later, &mut |key, value| {
        if ["tests", "transfers"].contains(&key) {
            value[0]["novelty"] = json!(7);
        }
    });
    assert_eq!(show(later.to_string()).exits(0).stdout, show(plain.to_string()).stdout);
    let opened = reopened(&Report::from_json(&later.to_string()).unwrap());
    let lost = ["/novelty", "/tests/0/novelty", "/tests/0/transfers/0/novelty"];
    assert!(lost.iter().all(|one| losses("", &later, Some(&opened)).contains(&one.to_string())));
}

#[test]
fn a_report_opens_however_an_editor_saved_it() {
    let text = fs::read_to_string(fixture_path("run-cpu.json")).unwrap();
    let expected = show(&text).exits(0).stdout;
    let windows = text.replace('\n', "\r\n");
    for text in [format!("\u{feff}{windows}"), windows] {
        let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [little, big, text.into_bytes()] {
            assert_eq!(show(bytes).exits(0).stdout, expected);
        }
    }
}

#[test]
fn a_report_opens_after_jq_or_javascript_rounded_its_numbers() {
    let stored = fixture("doctor-h100.json").to_string();
    let rounded = stored.replace(&u64::MAX.to_string(), "18446744073709552000");
    assert_ne!(rounded, stored);
    assert_eq!(Report::from_json(&rounded).unwrap(), Report::from_json(&stored).unwrap());
}

#[test]
fn what_is_no_report_is_named() {
    let whole = fixture("run-cpu.json").to_string();
    for (text, words) in [
        (&whole[..whole.len() / 2], "saved.json: the file is cut off"),
        (&whole.replace("\"schema\":1", "\"schema\":2"), "has schema 2, from version"),
        (r#"{"schema": 7, "tests": "moved"}"#, "open it with a newer release"),
        (r#"{"nvbandwidth": {"testcases": []}}"#, "not a busmark report"),
        (r#"{"schema": 1, "name": "another program"}"#, "not a busmark report"),
        (r#"{"schema": "draft-7", "status": 0, "tests": 3}"#, "not a busmark report"),
        (&whole.replace("\"schema\":1", "\"schema\":1.0"), "floating point `1.0`"),
        ("[1]", "a list"),
        ("", "empty"),
        ("host,test\n", "not JSON"),
        (&whole.repeat(2), "not valid JSON: trailing characters"),
        (&whole.replace("\"pass\"", "\"\\u001b\""), "damaged, or from a newer release: at line 1"),
    ] {
        show(text).is_refused_with(words);
    }
    run(&mut busmark("report absent.json")).is_refused_with("cannot read absent.json");
}

#[test]
fn the_least_report_opens_and_keeps_its_exit_status() {
    show(r#"{"schema": 1, "status": "corrupt", "tests": []}"#).exits(3);
}

#[test]
fn a_report_comes_from_standard_input() {
    let file = fs::File::open(fixture_path("run-cpu.json")).unwrap();
    let shown = run(busmark("report - --format json").stdin(file)).exits(0);
    assert_eq!(shown.json()["tests"], fixture("run-cpu.json")["tests"]);
}
