//! `busmark as transferbench`, on stand-in GPUs.

mod cvs;
mod gpu;
mod newer_presets;
mod presets;
mod ranks;
#[path = "../standin/rig.rs"]
mod rig;
mod scripts;
mod variables;

use std::process::Command;

use harness::Finished;
use rig::{Rig, Vendor};
use serde_json::{Value, json};

fn amd() -> Rig {
    Rig::new(Vendor::Amd)
}

fn with_links(links: Value) -> Rig {
    amd().with(json!({ "links": links }))
}

/// `line` is as typed in a shell, but without quotes: assignments, then arguments.
fn command(line: &str) -> Command {
    let (assignments, arguments): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.contains('='));
    let mut command = harness::busmark("as transferbench");
    command.args(arguments).envs(assignments.iter().filter_map(|one| one.split_once('=')));
    command
}

/// Runs it with one iteration and no warm-up, unless `line` says otherwise.
#[track_caller]
fn run(rig: &Rig, line: &str) -> Finished {
    let mut command = command(&format!("NUM_ITERATIONS=1 NUM_WARMUPS=0 {line}"));
    let finished = harness::run(rig.apply_to(&mut command));
    assert!(!finished.stderr.contains("gpu-standin: misuse"), "{}", finished.stderr);
    finished
}

/// The output of a run that passes.
#[track_caller]
fn output(rig: &Rig, line: &str) -> String {
    run(rig, line).exits(0).stdout
}

/// Expects a failure with `words` in an error line.
#[track_caller]
fn assert_fails(rig: &Rig, line: &str, status: i32, words: &str) {
    let text = run(rig, line).exits(status).stdout;
    let is_meant = |line: &str| line.starts_with("[ERROR] ") && line.contains(words);
    assert!(text.lines().any(is_meant), "no error with {words:?} in:\n{text}");
}

/// The numbers after `label` on each line that has it.
fn rows(text: &str, label: &str) -> Vec<Vec<f64>> {
    let numbers = |rest: &str| {
        let words = rest.split(|c: char| c.is_whitespace() || "│|,()".contains(c));
        words.filter_map(|word| word.parse().ok()).collect()
    };
    text.lines().filter_map(|line| Some(numbers(line.split_once(label)?.1))).collect()
}

#[track_caller]
fn row(text: &str, label: &str) -> Vec<f64> {
    rows(text, label).into_iter().next().unwrap_or_else(|| panic!("no {label:?} in:\n{text}"))
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    let is_near = |(found, expected): (&f64, &f64)| (found - expected).abs() <= 0.03 * expected;
    let agree = found.len() == expected.len() && found.iter().zip(expected).all(is_near);
    assert!(agree, "{found:?} is not near {expected:?}");
}
