//! Files, pipes and signals.

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use harness::{Finished, assert_holds, busmark, run, start};
use serde_json::Value;

use crate::confine::{fail_with, intercept, limit};

const QUICK: &str = "run C0->C0->C0 --size 4K";

#[test]
fn every_format_comes_from_the_same_report() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = busmark(&format!("{QUICK} -o {{host}}.json -o r.CSV -o r.txt"));
    let table = run(command.current_dir(&dir)).exits(0).stdout;
    let read = |name: &str| fs::read_to_string(dir.path().join(name)).unwrap();
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let report: busmark::report::Report =
        serde_json::from_str(&read(&format!("{}.json", host.trim()))).unwrap();
    assert_eq!([read("r.txt"), report.render(busmark::Format::Table)], [table.as_str(); 2]);
    let csv = read("r.CSV");
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let rate = rows[1][rows[0].iter().position(|&name| name == "gb_per_s").unwrap()];
    assert_eq!(rate.parse().ok(), report.tests[0].transfers[0].gb_per_s);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
}

#[test]
fn a_file_that_cannot_be_written_is_refused_before_measuring() {
    let endless = "run C0->C0->C0 --size 4K --duration 1h";
    run(&mut busmark(&format!("{endless} -o no/such/folder.json")))
        .is_refused_with("no/such/folder.json");
    run(&mut busmark(&format!("{endless} -o report.doc"))).is_refused_with(".json");
    run(&mut busmark(&format!("{endless} -o {}.json", "a".repeat(300))))
        .is_refused_with("too long");
    let folder = tempfile::Builder::new().suffix(".json").tempdir().unwrap();
    run(busmark(endless).arg("-o").arg(folder.path())).is_refused_with("Is a directory");
}

#[test]
fn a_full_disk_loses_neither_the_table_nor_the_other_files() {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/dev/full", dir.path().join("full.json")).unwrap();
    let done =
        run(busmark(&format!("{QUICK} -o full.json -o kept.json")).current_dir(&dir)).exits(4);
    assert!(
        done.stderr.contains("No space left") && done.stdout.contains("PASS"),
        "{}",
        done.stderr
    );
    assert!(dir.path().join("kept.json").exists());
}

/// Replaces `r.json` under a handicap. It gives what the file then holds, and allows no other.
fn replaced(handicap: impl Fn(&mut Command) -> &mut Command) -> (Finished, String) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("r.json"), "earlier").unwrap();
    let done = run(handicap(busmark(&format!("{QUICK} -o r.json")).current_dir(&dir)));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    (done, fs::read_to_string(dir.path().join("r.json")).unwrap())
}

#[test]
fn a_write_that_fails_halfway_leaves_the_earlier_report() {
    let over_ulimit = replaced(|command| limit(command, libc::RLIMIT_FSIZE, 500));
    let full = replaced(|command| intercept(command, &[libc::SYS_fsync], fail_with(libc::ENOSPC)));
    for ((done, text), why) in [(over_ulimit, "File too large"), (full, "No space left")] {
        let done = done.exits(4);
        assert_holds(&done.stderr, &format!("r.json: {why}"));
        assert_holds(&done.stdout, "PASS");
        assert_eq!(text, "earlier");
    }
}

#[test]
fn a_kill_in_the_middle_of_a_write_leaves_the_earlier_report() {
    let (done, text) = replaced(|command| {
        let command = limit(command, libc::RLIMIT_CORE, 0);
        intercept(command, &[libc::SYS_fsync], libc::SECCOMP_RET_KILL_PROCESS)
    });
    assert_eq!((done.status, text.as_str()), (None, "earlier"));
}

#[test]
fn a_file_system_without_links_gets_its_report_too() {
    let (done, text) =
        replaced(|command| intercept(command, &[libc::SYS_linkat], fail_with(libc::EPERM)));
    done.exits(0);
    assert_holds(&text, "checked_bytes");
}

#[test]
fn a_full_standard_output_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let done = busmark(QUICK).stdout(full).output().unwrap();
    assert_eq!(done.status.code(), Some(4));
    assert_holds(&String::from_utf8_lossy(&done.stderr), "standard output: No space left");
}

fn folder_with_pipe() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    run(Command::new("mkfifo").arg("pipe.json").current_dir(&dir)).exits(0);
    dir
}

#[test]
fn a_named_pipe_gets_the_report_or_says_that_nobody_took_it() {
    let dir = folder_with_pipe();
    let write = || run(busmark(&format!("{QUICK} -o pipe.json")).current_dir(&dir));
    assert_holds(&write().exits(4).stderr, "nothing is reading from it");
    let mut options = fs::File::options();
    let reader =
        options.read(true).custom_flags(libc::O_NONBLOCK).open(dir.path().join("pipe.json"));
    write().exits(0);
    let mut text = String::new();
    reader.unwrap().read_to_string(&mut text).unwrap();
    assert_holds(&text, "checked_bytes");
}

#[test]
fn a_signal_ends_the_wait_for_input() {
    let dir = folder_with_pipe();
    for command in ["run -f", "report", "check --profile"] {
        let running = start(busmark(command).arg("pipe.json").current_dir(&dir));
        wait_until(|| {
            let files = fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().flatten();
            files.flat_map(|file| fs::read_link(file.path())).any(|to| to.ends_with("pipe.json"))
        });
        running.signal(libc::SIGTERM);
        running.finish().exits(130);
    }
}

#[track_caller]
fn wait_until(holds: impl Fn() -> bool) {
    let looks = std::iter::repeat_with(|| std::thread::sleep(Duration::from_millis(20)));
    assert!(looks.take(3000).any(|()| holds()));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let done = busmark(QUICK).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()));
}

/// Starts an endless run that would replace `r.json`, and signals it once its threads are at work.
fn signalled(signal: i32) -> (Option<i32>, String, usize) {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("r.json"), "earlier").unwrap();
    let running =
        start(busmark("run C0->C0:1->C0 --size 4K..8K --duration 1h -o r.json").current_dir(&dir));
    let cpu_ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", running.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let has_workers = || fs::read_dir(format!("/proc/{}/task", running.id())).unwrap().count() > 1;
    wait_until(has_workers);
    let at_start = cpu_ticks();
    wait_until(|| cpu_ticks() > at_start + 50);
    running.signal(signal);
    let status = running.finish().status;
    (
        status,
        fs::read_to_string(dir.path().join("r.json")).unwrap(),
        fs::read_dir(&dir).unwrap().count(),
    )
}

#[test]
fn ctrl_c_and_sigterm_leave_a_valid_partial_report() {
    for (status, text, files) in [libc::SIGINT, libc::SIGTERM].map(signalled) {
        assert_eq!(files, 1);
        let report: Value = serde_json::from_str(&text).unwrap();
        assert_eq!((status, report["status"].as_str()), (Some(130), Some("interrupted")));
        assert_eq!(
            [&report["tests"][0]["status"], &report["tests"][1]["status"]],
            ["interrupted", "skipped"]
        );
        assert!(report["tests"][0]["transfers"][0]["gb_per_s"].is_f64());
    }
}

#[test]
fn a_killed_run_leaves_the_earlier_report_and_nothing_else() {
    assert_eq!(signalled(libc::SIGKILL), (None, "earlier".into(), 1));
}

#[test]
fn comments_stay_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "## \u{1b}[2J \"a\",=1+1\nC0->C0->C0@1K\n").unwrap();
    for format in ["table", "csv", "json"] {
        let text =
            run(busmark(&format!("run --format {format} -f")).arg(file.path())).exits(0).stdout;
        assert!(text.contains("=1+1") && !text.contains('\u{1b}'), "{text}");
    }
}
