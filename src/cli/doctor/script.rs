//! The fixes as a shell script. Whatever came from the host appears only quoted or in a comment.

use itertools::Itertools;

use crate::judge::doctor::{Change, Diagnosis};
use crate::render::words::paragraph;
use crate::text::printable;

const FUNCTIONS: &str = include_str!("functions.sh");

/// Only a zero byte cannot be quoted, and `printable` spells that out.
fn quote(word: &str) -> String {
    shlex::try_quote(&printable(word)).unwrap_or_default().into_owned()
}

fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    format!("  step {}\n", words.into_iter().map(quote).collect::<Vec<_>>().join(" "))
}

fn comment(text: &str) -> String {
    paragraph(0, &printable(text)).iter().map(|line| format!("  # {}\n", line.trim_end())).collect()
}

/// The line that makes a change, and the one that takes it back.
fn steps(change: &Change) -> [String; 2] {
    match change {
        Change::KernelOption(option) => {
            ["add_kernel_option", "remove_kernel_option"].map(|verb| command([verb, option]))
        }
        Change::Setting { path, wanted, was } => {
            [wanted, was].map(|value| command(["write_file", path, value]))
        }
        Change::File { path, text } => {
            [command(["write_file", path, text]), command(["rm", "-f", path])]
        }
        Change::Command { apply, undo } => {
            [apply, undo].map(|words| command(words.iter().map(String::as_str)))
        }
    }
}

/// The lines that make a rule's changes again at every boot, and that stop doing so. There are none
/// if one of the changes is itself a lasting form.
fn lasting_steps(rule: &str, changes: &[Change]) -> Option<[String; 2]> {
    let line = |change: &Change| match change {
        Change::Setting { path, wanted, .. } => {
            Some(format!("echo {} > {}", quote(wanted), quote(path)))
        }
        Change::Command { apply, .. } => Some(apply.iter().map(|word| quote(word)).join(" ")),
        Change::KernelOption(_) | Change::File { .. } => None,
    };
    let lines: Vec<_> = changes.iter().map(line).collect::<Option<_>>()?;
    let listed: String = lines.iter().map(|line| format!(" \\\n    {}", quote(line))).collect();
    let start = command(["run_at_boot", rule]);
    (!lines.is_empty()).then(|| {
        [format!("{}{listed}\n", start.trim_end()), command(["stop_running_at_boot", rule])]
    })
}

pub(super) fn of_fixes(host: &str, diagnoses: &[Diagnosis]) -> String {
    let (mut apply, mut undo) = (String::new(), String::new());
    for diagnosis in diagnoses.iter().filter(|diagnosis| diagnosis.is_problem()) {
        let finding = diagnosis.finding();
        apply += &comment(&format!("{}: {}", finding.rule, finding.evidence));
        if diagnosis.verdict.changes.is_empty() {
            apply += &comment(&format!("By hand: {}", finding.fix));
        } else {
            apply += &comment(&format!("Fix: {}", finding.fix));
            undo += &comment(&finding.rule);
        }
        let changes = &diagnosis.verdict.changes;
        for [forward, back] in
            changes.iter().map(steps).chain(lasting_steps(&finding.rule, changes))
        {
            apply += &forward;
            undo += &back;
        }
        apply.push('\n');
    }
    let host = quote(host);
    format!(
        "#!/bin/sh\n\
         # Written by busmark doctor. Read it, then run it as root, with apply or undo.\n\
         # Keep it: undo restores the values that the host had when it was written.\n\n\
         host={host}\n\n\
         apply() {{\n{apply}  :\n}}\n\n\
         undo() {{\n{undo}  :\n}}\n\n{FUNCTIONS}"
    )
}
