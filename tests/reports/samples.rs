//! The stored reports, and ways to alter them. `tests/packaging` takes this file too.

// Each test program uses a part of it.
#![allow(dead_code)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use busmark::Format;
use busmark::report::Report;
use serde_json::Value;

/// A formula, markup, a broken label, a terminal command, a reversal of direction and a new line.
pub const HOSTILE_TEXT: &str =
    "=1+1\"'></title></svg><script>x</script><img src=x>\\\x1b[2J\u{202e}\n@é";

pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/reports/fixtures").join(name)
}

pub fn fixture(name: &str) -> Value {
    let text = fs::read_to_string(fixture_path(name)).unwrap_or_else(|e| panic!("{name}: {e}"));
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Every file in the folder, by name.
pub fn fixtures() -> Vec<(String, Value)> {
    let entries = fs::read_dir(fixture_path("")).unwrap();
    let names: BTreeSet<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    assert!(!names.is_empty());
    names.into_iter().map(|name| (name.clone(), fixture(&name))).collect()
}

pub fn open(report: &Value) -> Option<Report> {
    Report::from_json(&report.to_string()).ok()
}

pub fn render(report: &Value, format: Format) -> String {
    Report::from_json(&report.to_string()).unwrap().render(format)
}

pub fn save(folder: &Path, name: &str, report: &Value) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, report.to_string()).unwrap();
}

/// Calls `change` on every field, at any depth.
pub fn each_field(value: &mut Value, change: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_field(item, change)),
        Value::Object(fields) => {
            for (key, field) in fields {
                change(key, field);
                each_field(field, change);
            }
        }
        _ => {}
    }
}

pub fn keys(report: &Value, wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    let mut keys = BTreeSet::new();
    each_field(&mut report.clone(), &mut |key, value| {
        keys.extend(wanted(value).then(|| key.into()))
    });
    keys.into_iter().collect()
}

/// Changes every field of this name, unless the report would no longer open.
pub fn change_fields(report: &mut Value, name: &str, mut change: impl FnMut(&mut Value)) {
    let mut changed = report.clone();
    each_field(&mut changed, &mut |key, value| {
        if key == name {
            change(value);
        }
    });
    if open(&changed).is_some() {
        *report = changed;
    }
}

/// The report with every free text made hostile. It keeps its command, and so its own views.
pub fn with_hostile_text(mut report: Value) -> Value {
    fn poison(value: &mut Value) {
        match value {
            Value::String(text) => text.insert_str(0, HOSTILE_TEXT),
            Value::Array(items) => items.iter_mut().for_each(poison),
            _ => {}
        }
    }
    let command = report["command"].clone();
    for key in keys(&report, |value| value.is_string() || value[0].is_string()) {
        change_fields(&mut report, &key, poison);
    }
    report["command"] = command;
    report
}

/// The commands that `busmark --help` lists, those of `preset` included.
pub fn commands() -> Vec<String> {
    fn below(parent: &str) -> Vec<String> {
        let help = help(parent);
        let listed = help.split_once("\nCommands:\n").or(help.split_once("\nPresets:\n"));
        let listed = listed.map_or("", |(_, rest)| rest);
        let lines = listed.lines().take_while(|line| !line.is_empty());
        let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let names = names.filter(|name| !["", "help"].contains(name));
        let commands = names.map(|name| format!("{parent} {name}").trim_start().to_owned());
        commands.flat_map(|command| [vec![command.clone()], below(&command)].concat()).collect()
    }
    let commands = below("");
    assert!(commands.iter().any(|command| command == "preset a2a"), "{commands:?}");
    commands
}

pub fn help(command: &str) -> String {
    harness::run(&mut harness::busmark(&format!("{command} --help"))).exits(0).stdout
}
