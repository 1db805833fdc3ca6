//! Several nodes at once.

use std::process::Command;

use harness::{Trial, assert_holds, busmark, run, start, trials};
use serde_json::json;

use crate::launchers::{Mpi, eventually, free_address, wait_until_busy};
use crate::node::{self, BRIEF, Node};
use crate::remarks;
use crate::rig::{Rig, Vendor};

pub fn all() -> Vec<Trial> {
    let mut all = trials![node::can_be_made(); the_odd_node_is_named];
    all.extend(trials![true; nodes_that_would_measure_differently_stop, ranks_that_run_different_commands_say_so, a_frozen_rank_is_named_and_the_own_verdict_kept]);
    all.extend(trials![Mpi::Mpich.is_installed(); under_mpi_messages_are_checked_too, local_checks_load_no_mpi, a_launcher_that_kills_loses_no_verdict]);
    all
}

fn the_odd_node_is_named() {
    let address = free_address();
    // Over its own pass mark, so only the other nodes give it away.
    let behind = json!({ "links": [{ "from": 0, "to": 0, "gb_per_s": 1500 }] });
    let nodes = [
        Node::with_gpus(1),
        Node::with_gpus(1).gpus(behind),
        Node::with_gpus(1),
        Node::with_gpus(1),
    ];
    let others: Vec<_> = nodes[1..]
        .iter()
        .map(|node| start(&mut node.command(&format!("--connect {address}"))))
        .collect();
    let table = tempfile::Builder::new().suffix(".txt").tempfile().unwrap();
    let flags = format!("--listen {address} --ranks 4 --format json -o {}", table.path().display());
    let report = nodes[0].check(&flags).exits(1).json();
    let pages: Vec<_> = others.into_iter().map(|other| other.finish().exits(1).stdout).collect();
    assert_holds(&pages[0], "SLOW G0 memory: 75% of the other nodes' rate");
    assert!(!pages[0].contains("fit for use"), "{}", pages[0]);

    let nodes = report["check"]["nodes"].as_array().unwrap();
    // The made-up nodes share this host's memory, whose rate is whatever it is.
    let on_gpus: Vec<_> = nodes
        .iter()
        .flat_map(|node| remarks(&node["paths"]))
        .filter(|one| !one.contains("C0"))
        .collect();
    assert_eq!(on_gpus, ["slow G0 memory: 75% of the other nodes' rate"]);
    let mut paths = nodes.iter().flat_map(|node| node["paths"].as_array().unwrap());
    let slow = paths.find(|path| path["name"] == "G0 memory" && path["verdict"] == "slow");
    assert_eq!(slow.unwrap()["attempts"], 4, "it is measured again before it is accused");
    let culprits = report["culprits"].as_array().unwrap().iter();
    let on_gpus: Vec<_> = culprits.filter(|one| one["device"] == "G0").collect();
    assert!(on_gpus.len() == 1 && on_gpus[0]["rank"] != 0, "{on_gpus:?}");
    assert_eq!(nodes[on_gpus[0]["rank"].as_u64().unwrap() as usize]["status"], "slow");
    let page = std::fs::read_to_string(table.path()).unwrap();
    assert!(page.contains("SLOW on ") && page.contains("messages by tcp"), "{page}");
}

fn nodes_that_would_measure_differently_stop() {
    let address = free_address();
    let other = start(&mut busmark(&format!("check --size 128K --connect {address}")));
    run(&mut busmark(&format!("check --size 64K --listen {address}"))).is_refused_with("--size");
    other.finish().is_refused_with("--size");
}

fn ranks_that_run_different_commands_say_so() {
    let address = free_address();
    let other = start(&mut busmark(&format!("peak --size 64K --connect {address}")));
    run(&mut busmark(&format!("check --size 64K --listen {address}"))).is_refused_with("peak");
    other.finish().is_refused_with("check");
}

fn a_frozen_rank_is_named_and_the_own_verdict_kept() {
    let (address, flags) = (free_address(), format!("check {BRIEF} --duration 3s --timeout 2"));
    let first = start(&mut busmark(&format!("{flags} --listen {address} --format json")));
    let second = start(&mut busmark(&format!("{flags} --connect {address}")));
    // Rank 0 has the first turn.
    wait_until_busy(first.id());
    second.signal(libc::SIGSTOP);
    let finished = first.finish().exits(4);
    assert_holds(&finished.stderr, "rank 1");
    assert!(finished.json()["check"]["paths"][0]["gb_per_s"].is_f64());
}

fn a_launcher_that_kills_loses_no_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let damage = json!({ "gpus": 2, "links": [{ "from": 0, "to": 1, "fault": "flips-bits" }] });
    let mut command = Command::new("mpirun.mpich");
    command.args(["-np", "2", "sh", "-c", r#"echo $$ > pid$PMI_RANK; exec "$@""#, "-"]);
    command
        .arg(harness::binary())
        .args(format!("check {BRIEF} --duration 1h -o all.json").split(' '));
    let job = start(Rig::new(Vendor::Nvidia).with(damage).apply_to(command.current_dir(&folder)));
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let tells_of_damage = || read("all.json").contains("\n  \"status\": \"corrupt\"");
    eventually("a draft with the damage", || tells_of_damage().then_some(()));
    // SAFETY: it signals a rank of the job above.
    unsafe { libc::kill(read("pid1").trim().parse().unwrap(), libc::SIGKILL) };
    assert!(job.finish().status != Some(0) && tells_of_damage());
}

fn mpirun(arguments: &str) -> harness::Finished {
    run(&mut Mpi::Mpich.launch_any(2, &[], &format!("check {BRIEF} {arguments}")))
}

fn under_mpi_messages_are_checked_too() {
    let report = mpirun("--format json").json();
    assert_eq!(report["check"]["nodes"].as_array().unwrap().len(), 2);
    let messages = report["check"]["paths"].as_array().unwrap().last().unwrap();
    assert_eq!([&messages["name"], &messages["verdict"]], ["messages by mpi", "pass"]);
    let sizes: Vec<_> =
        report["tests"].as_array().unwrap().iter().map(|test| &test["messages"]["bytes"]).collect();
    assert!(sizes.contains(&&json!(393_216)), "{sizes:?}");
}

fn local_checks_load_no_mpi() {
    // The loader names each library that it opens.
    let arguments = format!("check {BRIEF} --local --only host-memory");
    let mut command = Mpi::Mpich.launch_any(2, &[], &arguments);
    let finished = run(command.env("LD_DEBUG", "files"));
    let started = finished.stderr.matches("transferring control").count();
    assert!(started >= 2 && !finished.stderr.contains("libmpi.so"), "{}", finished.stderr);
    assert!(!finished.stderr.contains("libmpich.so") && matches!(finished.status, Some(0 | 1)));
    let pages = finished.stdout;
    assert!(pages.matches("Paths:").count() == 2 && !pages.contains("messages"), "{pages}");
}
