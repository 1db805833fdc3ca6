//! Captures, and sysroots that are damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{busmark, note_codes, run};
use serde_json::json;

use crate::host::*;

fn files(folder: &Path) -> Vec<PathBuf> {
    let within = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files(&entry.path()),
        kind if kind.is_file() => vec![entry.path()],
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(within).collect()
}

#[test]
fn a_capture_reproduces_this_host_and_keeps_secrets_out() {
    let capture = Host::empty();
    let mut command = busmark("doctor --format json --capture");
    command.arg(capture.path()).env("API_TOKEN", "hunter2").env("SLURM_JOB_ID", "hunter2");
    let live = run(command.env("NCCL_P2P_DISABLE", "1")).json();
    let again = capture.run("doctor --format json").json();
    assert_eq!((&live["system"], &live["findings"]), (&again["system"], &again["findings"]));
    assert_eq!(again["system"]["survey"]["process"]["environment"]["NCCL_P2P_DISABLE"], "1");
    for file in files(capture.path()) {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("hunter2"),
            "{file:?}"
        );
    }
    let options = fs::read_to_string(capture.path().join("proc/cmdline")).unwrap();
    assert!(!options.contains("root=") && !options.contains("console="), "{options}");
    run(busmark("topo --capture").arg(capture.path())).is_refused_with("not empty");
}

#[test]
fn empty_or_garbled_files_never_pass() {
    for content in [&b""[..], b"\xff\xfe\x00\x1b[2J", b"-99999999999999999999999"] {
        for host in [Host::nvidia(), Host::amd()] {
            files(host.path()).iter().for_each(|file| fs::write(file, content).unwrap());
            let report = host.run("doctor --format json").exits(0).json();
            assert_eq!(note_codes(&report), ["files-only"]);
            // That each NIC has an RDMA device is told by links alone.
            let findings =
                report["findings"].as_array().unwrap().iter().filter(|f| f["rule"] != "nic-count");
            findings.for_each(|f| assert!(f["status"] == "unknown" || f["status"] == "n/a", "{f}"));
            assert!(!host.run("topo").exits(0).stdout.contains('\x1b'));
        }
    }
}

#[test]
fn an_empty_folder_is_all_unknown() {
    let table = Host::empty().run("doctor").exits(0).stdout;
    assert!(
        table.contains("UNKNOWN: 0 failed, 0 warnings") && table.contains(" 0 passed"),
        "{table}"
    );
}

#[test]
fn pipes_huge_files_and_links_out_of_the_sysroot_are_not_followed() {
    let host = Host::amd();
    host.remove("proc/cmdline")
        .remove("proc/sys/kernel/hostname")
        .remove("proc/self")
        .remove("proc/sys/kernel/osrelease");
    run(Command::new("mkfifo").arg(host.path().join("proc/cmdline"))).exits(0);
    host.link("proc/sys/kernel/hostname", "/proc/sys/kernel/hostname").link("proc/self", "self");
    host.link("proc/sys/kernel/osrelease", "../../../../../../../../proc/sys/kernel/ostype");
    fs::File::create(host.path().join("proc/meminfo")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(host.finding("pci-realloc")["status"], "unknown");
    let system = &host.run("topo --format json").exits(0).json()["system"];
    assert_eq!((&system["host"], &system["kernel"]), (&json!(""), &json!("")));
}

#[test]
fn a_capture_of_a_later_format_is_refused() {
    Host::nvidia().answer("version", json!(2)).run("topo").is_refused_with("format version 2");
}
