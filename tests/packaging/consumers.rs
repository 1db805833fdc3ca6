//! Metrics, the schema, manual pages and completions, each read by the program that it is for.

use std::fs::{self, File};
use std::process::Command;

use busmark::Format;
use harness::{Finished, Trial, busmark, run, trials};
use serde_json::json;

use crate::is_installed;
use crate::samples::{fixture, fixtures, render, save, with_hostile_text};

pub fn trials() -> Vec<Trial> {
    let all = [
        trials![is_installed("promtool"); promtool_accepts_the_metrics, an_alert_fires_for_every_status_but_zero],
        trials![is_installed("jsonschema"); stored_reports_fit_the_schema],
        trials![is_installed("groff"); groff_sets_the_manual_pages],
        trials![is_installed("bash"); bash_completes_flags],
        trials![is_installed("fish"); fish_completes_flags],
        trials![is_installed("zsh"); zsh_parses_its_completions],
        trials![true; the_slurm_script_drains_only_a_node_at_fault],
    ];
    all.into_iter().flatten().collect()
}

fn run_with_input(command: &mut Command, text: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    run(command.stdin(File::open(&file).unwrap()))
}

fn printed(arguments: &str) -> String {
    run(&mut busmark(arguments)).exits(0).stdout
}

fn promtool_accepts_the_metrics() {
    let reports = fixtures().into_iter().flat_map(|(_, one)| [one.clone(), with_hostile_text(one)]);
    for report in reports {
        let metrics = render(&report, Format::Prometheus);
        assert!(metrics.contains("busmark_exit_status{"));
        run_with_input(Command::new("promtool").args(["check", "metrics"]), &metrics).exits(0);
    }
}

fn an_alert_fires_for_every_status_but_zero() {
    let mut blocks = include_str!("../../docs/recipes.md").split("```");
    let rules =
        blocks.find_map(|block| block.strip_prefix("yaml\n").filter(|b| b.starts_with("groups")));
    let case = |status: u8| {
        let firing = if status == 0 { json!([]) } else { json!([{ "labels": "{}", "value": 1 }]) };
        json!({
            "interval": "1m",
            "input_series": [{ "series": "busmark_exit_status", "values": format!("{status}x2") }],
            "promql_expr_test": [{ "expr": "count(ALERTS)", "eval_time": "1m", "exp_samples": firing }],
        })
    };
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules"), rules.unwrap()).unwrap();
    save(
        folder.path(),
        "tests",
        &json!({ "rule_files": ["rules"], "tests": ([0, 1, 3, 4, 130].map(case)) }),
    );
    run(Command::new("promtool").args(["test", "rules", "tests"]).current_dir(&folder)).exits(0);
}

fn stored_reports_fit_the_schema() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("schema"), printed("schema")).unwrap();
    let validate = |reports: Vec<(String, serde_json::Value)>| {
        let mut validator = Command::new("jsonschema");
        for (name, report) in reports {
            save(folder.path(), &name, &report);
            validator.args(["--instance", &name]);
        }
        run(validator.arg("schema").current_dir(&folder))
    };
    validate(fixtures()).exits(0);
    let mut wrong = fixture("run-cpu.json");
    wrong["tests"][0]["transfers"][0]["gb_per_s"] = json!("fast");
    let refused = validate(vec![("wrong".into(), wrong), ("other".into(), json!({}))]).exits(1);
    assert!(refused.stderr.contains("'fast'") && refused.stderr.contains("'schema' is a required"));
}

fn groff_sets_the_manual_pages() {
    let mut groff = Command::new("groff");
    groff.args(["-k", "-man", "-ww", "-Tutf8", "-P-cbou"]);
    let set = run_with_input(&mut groff, &printed("man run")).exits(0);
    assert_eq!(set.stderr, "");
    let example = "busmark run 'C0->D0->G0' 'G0->G0->C0' --size 1G";
    assert!(set.stdout.lines().any(|line| line.trim() == example), "{}", set.stdout);
}

fn bash_completes_flags() {
    let ask = "COMP_WORDS=(busmark compare --bas); COMP_CWORD=2
               _busmark busmark --bas compare; echo \"${COMPREPLY[@]}\"";
    let answer = run_with_input(&mut Command::new("bash"), &(printed("completions bash") + ask));
    assert_eq!(answer.exits(0).stdout, "--baseline\n");
}

fn fish_completes_flags() {
    let script = printed("completions fish") + "complete --do-complete 'busmark compare --bas'";
    let answer = run_with_input(Command::new("fish").arg("--no-config"), &script).exits(0);
    assert!(answer.stdout.starts_with("--baseline\t"), "{}", answer.stdout);
}

fn zsh_parses_its_completions() {
    let script = printed("completions zsh");
    assert!(script.contains("--baseline"));
    run_with_input(Command::new("zsh").arg("-n"), &script).exits(0);
}

/// `tests/clusters` runs it under Slurm. Here `busmark` only exits, and may list its host as bad.
fn the_slurm_script_drains_only_a_node_at_fault() {
    let mut blocks = include_str!("../../docs/recipes.md").split("```");
    let script = blocks
        .find_map(|block| block.strip_prefix("sh\n").filter(|b| b.contains("busmark-health")));
    let with_busmark = |busmark: Option<&str>| {
        let folder = tempfile::tempdir().unwrap();
        let programs =
            [("squeue", ""), ("sinfo", ""), ("logger", "echo logged"), ("scontrol", "echo \"$@\"")];
        for (name, text) in programs.into_iter().chain(busmark.map(|text| ("busmark", text))) {
            // A file that this process had open for writing may still be open in another test's child.
            let mut write = Command::new("sh");
            write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#]);
            run(write.arg(folder.path().join(name)).arg(text)).exits(0);
        }
        let script = script.unwrap().replace("/usr/local/bin", &folder.path().to_string_lossy());
        run_with_input(
            Command::new("/bin/sh").env_clear().env("SLURMD_NODENAME", "node17"),
            &script,
        )
        .stdout
    };
    assert_eq!(with_busmark(Some("exit 0")), "");
    for harmless in [None, Some("exit 1"), Some("exit 2")] {
        assert_eq!(with_busmark(harmless), "logged\n");
    }
    let drained =
        with_busmark(Some("echo node17 > \"$6\"; echo 'Reason: busmark: G3 corrupt'; exit 3"));
    assert_eq!(drained, "update NodeName=node17 State=DRAIN Reason=busmark: G3 corrupt\n");
}
