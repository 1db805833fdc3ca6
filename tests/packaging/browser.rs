//! The page in headless Chromium.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use busmark::Format;
use harness::{Trial, run, trial};
use serde_json::{Value, json};

use crate::is_installed;
use crate::samples::{fixture, fixtures, render, with_hostile_text};

const INSPECTOR: &str = include_str!("inspector.html");
const DARK: &str = "--blink-settings=preferredColorScheme=0";
const LIGHT: &str = "--blink-settings=preferredColorScheme=1";

pub fn trials() -> Vec<Trial> {
    let has_browser = is_installed("chromium");
    vec![
        trial("pages_are_legible_in_light", has_browser, || pages_are_legible(LIGHT, false)),
        trial("pages_are_legible_in_dark", has_browser, || pages_are_legible(DARK, true)),
        trial("names_stay_text_in_a_browser", has_browser, names_stay_text),
        trial("a_page_prints_whole", has_browser && is_installed("pdftotext"), a_page_prints_whole),
    ]
}

fn chromium(folder: &Path, flags: &[&str], page: &str) -> String {
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                 --disable-background-networking --disable-component-update --disable-dev-shm-usage";
    let is_root = fs::metadata(folder).unwrap().uid() == 0;
    let mut command = Command::new("chromium");
    command.current_dir(folder).args(quiet.split(' ')).args(is_root.then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", folder.join("profile").display()));
    run(command.args(flags).arg(folder.join(page))).exits(0).stdout
}

/// What `inspector.html` sees in each page, by the page's name.
fn inspect(scheme: &str, reports: Vec<(String, Value)>) -> Vec<(String, Value)> {
    let folder = tempfile::tempdir().unwrap();
    let mut inspector = INSPECTOR.to_owned();
    for (name, report) in &reports {
        fs::write(folder.path().join(format!("{name}.html")), render(report, Format::Html))
            .unwrap();
        inspector += &format!("<iframe width=1100 src='{name}.html'></iframe>");
    }
    fs::write(folder.path().join("inspector.html"), inspector).unwrap();
    let flags = [scheme, "--allow-file-access-from-files", "--dump-dom"];
    let dom = chromium(folder.path(), &flags, "inspector.html");
    let answer = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let seen: Vec<Value> = serde_json::from_str(answer.expect(&dom).0).expect(&dom);
    assert_eq!(seen.len(), reports.len());
    reports.into_iter().map(|(name, _)| name).zip(seen).collect()
}

fn pages_are_legible(scheme: &str, is_dark: bool) {
    for (name, seen) in inspect(scheme, fixtures()) {
        assert_eq!(seen["isDark"], is_dark, "{name}");
        for flaw in ["activeElements", "faintTexts", "brokenShapes", "overflowing"] {
            assert_eq!(seen[flaw], json!([]), "{name}: {flaw}");
        }
    }
}

fn names_stay_text() {
    let hostile = fixtures().into_iter().map(|(name, report)| (name, with_hostile_text(report)));
    for (name, seen) in inspect(LIGHT, hostile.collect()) {
        assert_eq!(seen["activeElements"], json!([]), "{name}");
        // The heading of a fleet names no host.
        let words = match &name {
            name if name.contains("cluster") => "nodes rejected",
            name if name.contains("history") => "hosts got worse",
            _ => "script&gt;x&lt;/script",
        };
        assert!(seen["heading"].as_str().unwrap().contains(words), "{name}");
    }
}

fn a_page_prints_whole() {
    let (folder, report) = (tempfile::tempdir().unwrap(), fixture("p2p-standin.json"));
    fs::write(folder.path().join("page.html"), render(&report, Format::Html)).unwrap();
    chromium(folder.path(), &[DARK, "--print-to-pdf=page.pdf"], "page.html");
    let text = run(Command::new("pdftotext").arg(folder.path().join("page.pdf")).arg("-")).exits(0);
    // The last column of the widest table is the first to fall off the paper.
    for words in ["CORRUPT", "Findings", "Topology", "Matrices", "share of the limit"] {
        assert!(text.stdout.replace('\n', " ").contains(words), "no {words} in:\n{}", text.stdout);
    }
}
