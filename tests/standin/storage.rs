//! Files on a real file system, to and from host memory and stand-in GPUs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use harness::{Finished, assert_holds};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{Rig, Vendor};
use crate::{assert_verified, measure, transfers_of};

/// Unlike the usual folder for temporary files, this is seldom in memory.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn on(path: &Path, arguments: &str) -> String {
    format!("{arguments} --storage {}", path.display())
}

fn node() -> Rig {
    Rig::new(Vendor::Nvidia).with(json!({ "gpus": 1 }))
}

fn faulty(fault: &str) -> Rig {
    let library = harness::test_library("faulty-io");
    node().env("LD_PRELOAD", library.to_str().unwrap()).env("FAULTY_IO", fault)
}

fn details<'a>(test: &'a Value, key: &str) -> Vec<&'a str> {
    transfers_of(test).iter().map(|one| one["shape"][key].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_empty(folder: &TempDir) {
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn a_folder_is_read_and_written_and_left_as_it_was() {
    let folder = folder();
    let test = measure(&node(), &on(folder.path(), "S0->F0:2->C0 H0->F0->S0"), 0);
    assert_verified(&test);
    assert_eq!(details(&test, "route"), ["direct-io"; 2]);
    assert!(!details(&test, "served-by").contains(&"cache"), "{test}");
    for written in details(&test, "written-bytes") {
        let rounds = written.parse::<u64>().unwrap() / (256 << 10);
        assert!((3..=4).contains(&rounds), "{test}");
    }
    assert_empty(&folder);
}

#[test]
fn nothing_is_left_after_sigkill() {
    let folder = folder();
    let arguments = on(folder.path(), "run C0->F0->S0 --size 64K --duration 1m");
    let running = harness::start(node().apply_to(&mut harness::busmark(&arguments)));
    let is_open = |file: fs::DirEntry| {
        let path = fs::read_link(file.path()).is_ok_and(|path| path.starts_with(&folder));
        path && fs::metadata(file.path()).is_ok_and(|file| file.len() > 0)
    };
    while !fs::read_dir(format!("/proc/{}/fd", running.id())).unwrap().flatten().any(is_open) {
        std::thread::sleep(Duration::from_millis(5));
    }
    running.signal(libc::SIGKILL);
    assert_eq!(running.finish().status, None);
    assert_empty(&folder);
}

#[test]
fn a_file_that_holds_data_is_written_only_on_request() {
    let folder = folder();
    let (path, data) = (folder.path().join("data"), vec![7; 1 << 20]);
    fs::write(&path, &data).unwrap();
    let run = |arguments: &str| node().busmark(&on(&path, &format!("run --size 256K {arguments}")));
    run("C0->F0->S0").is_refused_with("holds data, which writing would destroy");
    run("C0->F0->S0 --verify off").is_refused_with("--overwrite-storage");
    run("S0->F0->C0").is_refused_with("--verify off");
    node().busmark(&on(&path, "check --only storage --size 256K")).is_refused_with("holds data");
    run("S0->F0->G0 --verify off").exits(0);
    assert!(fs::read(&path).unwrap() == data);
    run("C0->F0->S0 --overwrite-storage").exits(0);
    assert!(fs::read(&path).unwrap() != data);
}

#[test]
fn what_cannot_be_used_is_refused_with_its_cause() {
    let folder = folder();
    let run = |rig: &Rig, arguments: &str| -> Finished {
        rig.busmark(&on(folder.path(), &format!("run --size 256K {arguments}")))
    };
    run(&faulty(&format!("refuses:{}", libc::EROFS)), "C0->F0->S0")
        .is_refused_with("mounted read-only");
    run(&faulty(&format!("refuses:{}", libc::EINVAL)), "C0->F0->S0")
        .is_refused_with("no direct I/O");
    assert_holds(
        &run(&faulty("full:2"), "C0->F0->S0 --chunk 64K").exits(4).stdout,
        "the disk is full",
    );
    run(&node(), "C0->F0->S0 --write-limit 1M").is_refused_with("--write-limit");
    run(&node(), "C0->F0->S0 --chunk 1000").is_refused_with("multiple of 4096");
    run(&node(), "C0->C0->C0").is_refused_with("--storage would have no effect");
    run(&node(), "C0->F0->S0 --overwrite-storage").is_refused_with("every path is a folder");
    run(&node(), "C0->F0->S0 --file-route ring")
        .is_refused_with("--file-route would have no effect");
    let limited = run(&node(), "C0->F0->S0 --duration 1m --write-limit 4M");
    assert_holds(&limited.exits(4).stdout, "reached the limit");
    node().busmark("run S0->F0->C0").is_refused_with("name one with --storage");
    assert_empty(&folder);
}

#[test]
fn lost_torn_and_misdirected_writes_are_named() {
    let folder = folder();
    // The sixth block is the second of the second round.
    for (kind, offset, length) in [("lost", 64, 64), ("torn", 80, 48), ("misdirected", 0, 64)] {
        let test = measure(
            &faulty(&format!("{kind}:6")),
            &on(folder.path(), "C0->F0:1->S0 --chunk 64K"),
            3,
        );
        let fault = &test["transfers"][0]["faults"][0];
        assert_holds(fault["text"].as_str().unwrap(), &format!("a {kind} write"));
        assert_eq!([&fault["offset"], &fault["length"]], [offset << 10, length << 10], "{test}");
    }
}

#[test]
fn the_route_to_a_gpu_is_named_and_its_data_checked() {
    let folder = folder();
    let both_ways = on(folder.path(), "S0->F0:2->G0 G0->F0:2->S0 --chunk 16K");
    for (rig, (library, route)) in itertools::iproduct!(
        Rig::both(),
        [
            (Some("direct"), "gpudirect"),
            (Some("compat"), "compat"),
            (Some("no-udev"), "ring"),
            (None, "ring")
        ]
    ) {
        let rig = rig.with(json!({ "gpus": 1, "file_library": library }));
        let test = measure(&rig, &both_ways, 0);
        assert_verified(&test);
        assert_eq!(details(&test, "route"), [route; 2]);
        assert_eq!(test["notes"].to_string().contains("/run/udev"), library == Some("no-udev"));
        let rig =
            rig.with(json!({ "links": [{ "from": "host", "to": 0, "fault": "flips-bits" }] }));
        assert_eq!(measure(&rig, &both_ways, 3)["transfers"][0]["faults"][0]["kind"], "bits");
    }
    let test = measure(&node(), &format!("{both_ways} --file-route library"), 4);
    assert_holds(test["reason"].as_str().unwrap(), "cuFile cannot start");
    assert_empty(&folder);
}

#[test]
fn transfers_that_share_a_file_all_go_through_the_library() {
    let folder = folder();
    let file = folder.path().join("data");
    fs::write(&file, vec![7; 1 << 20]).unwrap();
    let rig = node().with(json!({ "gpus": 2, "file_library": "direct" }));
    let test = measure(&rig, &on(&file, "S0->F0->G0 S0->F1->G1 --overwrite-storage"), 0);
    assert_eq!(details(&test, "route"), ["gpudirect"; 2]);
}

#[test]
fn the_preset_has_a_cell_for_each_block_size_and_depth() {
    let folder = folder();
    let arguments =
        "preset storage --size 256K --blocks 16K,64K --depths 1,4 --iterations 1 --warmups 0";
    let report =
        node().busmark(&on(folder.path(), &format!("{arguments} --format json"))).exits(0).json();
    let tests = report["tests"].as_array().unwrap();
    let shape =
        |test: &Value| format!("{} {}", test["transfers"][0]["spec"], details(test, "chunk")[0]);
    let shapes: Vec<_> = tests.iter().map(shape).collect();
    assert_eq!([&shapes[0], &shapes[7]], ["\"C0->F0:1->S0\" 16 KiB", "\"S0->F0:4->C0\" 64 KiB"]);
    node().busmark(arguments).is_refused_with("--storage");
}

#[test]
fn check_blames_the_one_folder_that_loses_a_write() {
    let (good, bad) = (folder(), folder());
    let arguments =
        on(bad.path(), &on(good.path(), "check --only storage --size 512K --format json"));
    let report = node().busmark(&arguments).exits(0).json();
    let paths = report["check"]["paths"].as_array().unwrap();
    let names: Vec<_> = paths.iter().map(|path| path["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["host to S0", "S0 to host", "host to S1", "S1 to host"]);

    // The first folder takes six rounds of eight blocks.
    let report = faulty("lost:60").busmark(&arguments).exits(3).json();
    let [culprit] = &report["culprits"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!([&culprit["device"], &culprit["direction"]], ["S1", "receive"]);
    assert_holds(culprit["text"].as_str().unwrap(), "a lost write");

    let report = node().busmark(&format!("{arguments} --write-limit 16M")).json();
    assert_ne!(report["status"], "pass");
    assert_holds(&report["check"]["untested"].to_string(), "--write-limit");
    node().busmark(&on(good.path(), "check --skip storage")).is_refused_with("no effect");
}
