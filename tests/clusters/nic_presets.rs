//! Which NICs take part and how they connect, on the stand-in for libibverbs.
//!
//! Its writes land only when they are forced, so every pass here also shows that busmark waits for
//! its data at the receiver.

use std::process::Command;

use harness::{Trial, assert_holds, note_codes, run, trials};
use serde_json::{Value, json};

use crate::launchers::{list, transfers};
use crate::rails::{Fabric, Host, node, note, run_on};
use crate::rig::{BRIEF, start_by_hand};

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        messages_go_by_sends_and_by_writes,
        rings_cross_a_cable_however_many_ranks_a_host_has,
        a_ring_on_one_host_says_that_it_crosses_no_cable,
        only_the_nics_of_the_gpus_fabric_take_part_unless_others_are_named,
        rails_that_do_not_meet_need_same_rail,
        the_first_full_partition_key_serves_unless_another_is_named,
        a_connection_follows_the_timeout_the_subnet_and_the_peers_options,
        what_makes_a_jobs_rate_differ_is_noted,
    ]
}

fn rings(hosts: &[Host], flags: &str, status: i32) -> Value {
    run_on(hosts, &format!("preset nic-rings {BRIEF} --format json {flags}"), status).json()
}

fn shape<'a>(report: &'a Value, detail: &str) -> &'a Value {
    &report["tests"][0]["transfers"][0]["shape"][detail]
}

fn messages_go_by_sends_and_by_writes() {
    let fabric = Fabric::new();
    let host = fabric.host(1, 1);
    for form in ["send", "write --memory G0"] {
        let flags = "--size 64K --perturb 0 --repeats 3 --iterations 2 --format json";
        let line = format!("pipe --transport verbs {flags} --verbs-form {form}");
        let report = run(&mut host.busmark(&line)).exits(0).json();
        assert_eq!(report["tests"][0]["transfers"][0]["checked_bytes"], 12 << 16);
    }
}

fn rings_cross_a_cable_however_many_ranks_a_host_has() {
    let fabric = Fabric::new();
    let hosts = fabric.hosts(2, 2);
    let line = format!("preset nic-rings {BRIEF} --format json");
    let ranks = start_by_hand([0, 0, 1, 1].map(|host| hosts[host].busmark(&line)).into());
    let finished: Vec<_> = ranks.into_iter().map(|rank| rank.finish().exits(0)).collect();
    let report = finished[0].json();
    let executors: Vec<_> = list(&report["tests"][0]["over_ranks"]["ranks"])
        .iter()
        .map(|rank| rank["gb_per_s"].is_f64())
        .collect();
    assert_eq!(executors, [true; 4]);
    let mut ends: Vec<_> = transfers(&report)
        .map(|one| ["nic", "peer-nic"].map(|end| one["shape"][end].as_str().unwrap()))
        .collect();
    ends.sort();
    let [a, b, c, d] =
        ["mlx5_0:1 (LID 100)", "mlx5_0:1 (LID 200)", "mlx5_1:1 (LID 101)", "mlx5_1:1 (LID 201)"];
    assert_eq!(ends, [[a, b], [b, a], [c, d], [d, c]]);
    assert!(!note_codes(&report).contains(&"own-port"));
}

fn a_ring_on_one_host_says_that_it_crosses_no_cable() {
    let fabric = Fabric::new();
    let host = fabric.host(1, 1).nic(0, json!({ "dead": "both" }));
    let report =
        run(&mut host.busmark(&format!("preset nic-rings {BRIEF} --format json"))).exits(0).json();
    assert_holds(note(&report, "own-port"), "cross no cable");
}

fn only_the_nics_of_the_gpus_fabric_take_part_unless_others_are_named() {
    let fabric = Fabric::new();
    let mixed = |number| {
        let front_end = json!({ "gids": [format!("::ffff:192.0.2.{number}")] });
        fabric.host(number, 2).add_nic(Some(0)).nic(2, front_end).add_nic(None)
    };
    let hosts = [1, 2].map(mixed);
    let usual = rings(&hosts, "", 0);
    assert_eq!(usual["preset"]["tables"][0]["columns"], json!(["mlx5_0", "mlx5_1"]));
    assert_holds(note(&usual, "nics-left-out"), "mlx5_2, mlx5_3");
    assert_eq!(transfers(&rings(&hosts, "--nics mlx5_*", 0)).count(), 8);
}

fn rails_that_do_not_meet_need_same_rail() {
    let fabric = Fabric::new();
    let hosts = fabric.hosts(2, 2);
    let a2a = |flags, status| {
        let line =
            format!("preset nic-a2a --size 4M --iterations 1 --warmups 0 --format json {flags}");
        run_on(&hosts, &line, status).json()
    };
    let across = a2a("--ack-timeout 10", 4);
    let reason = across["tests"][0]["reason"].as_str().unwrap();
    assert!(
        reason.starts_with("4 of 8 transfers failed") && reason.contains("rails meet"),
        "{reason}"
    );
    assert_eq!(across["culprits"], json!([]));
    let workers: Vec<_> =
        transfers(&a2a("--same-rail", 0)).map(|one| one["workers"].clone()).collect();
    assert_eq!(workers, [1; 4]);
}

fn the_first_full_partition_key_serves_unless_another_is_named() {
    let fabric = Fabric::new();
    let tables = [(1, json!([0x7fff, 0x8001, 0x8002])), (2, json!([0x7fff, 0, 0x8001, 0x0002]))];
    let hosts =
        tables.map(|(number, pkeys)| fabric.host(number, 1).all_nics(json!({ "pkeys": pkeys })));
    assert_eq!(shape(&rings(&hosts, "", 0), "pkey"), "0x8001");
    assert_eq!(shape(&rings(&hosts, "--pkey 2", 0), "pkey"), "0x8002");
    let limited = rings(&hosts, "--pkey 0x7fff", 4);
    assert_holds(limited["tests"][0]["reason"].as_str().unwrap(), "both are limited members");
    let absent = rings(&hosts, "--pkey 0x8003", 4);
    assert_holds(absent["tests"][0]["reason"].as_str().unwrap(), "it has 0x7fff, 0x8001, 0x8002");
}

fn a_connection_follows_the_timeout_the_subnet_and_the_peers_options() {
    let fabric = Fabric::new();
    let host = |number: usize, ece: u32, connect_timeouts: u32| {
        let gids = ["192.0.2", "198.51.100"].map(|subnet| format!("::ffff:{subnet}.{number}"));
        fabric
            .host(number, 1)
            .nic(0, json!({ "gids": gids, "ece": ece, "connect_timeouts": connect_timeouts }))
    };
    let alike = rings(&[host(1, 5, 0), host(2, 5, 3)], "--gid-subnet 198.51.100.0/24", 0);
    let details = ["peer-nic", "ece", "ack-timeout"].map(|detail| shape(&alike, detail));
    assert_eq!(details, ["mlx5_0:1 (GID 1, 198.51.100.2)", "0x5", "18"]);
    for flag in ["--roce-version 1", "--gid-ipv6"] {
        let lacking = rings(&[host(1, 5, 0), host(2, 5, 0)], flag, 4);
        assert_holds(lacking["tests"][0]["reason"].as_str().unwrap(), "has no GID of that kind");
    }
    let unlike = rings(&[host(1, 5, 0), host(2, 4, 0)], "--timeout 300", 0);
    assert_eq!(
        [shape(&unlike, "ece"), shape(&unlike, "ack-timeout")],
        [&Value::Null, &json!("20")]
    );
    let lost = rings(&[host(1, 5, 0), host(2, 5, 99)], "--memory C", 4);
    assert_holds(lost["tests"][0]["reason"].as_str().unwrap(), "timed out");
}

fn what_makes_a_jobs_rate_differ_is_noted() {
    let fabric = Fabric::new();
    let host = fabric.host(1, 2).nic(1, json!({ "has_data_direct": true }));
    let host = host.node(|node| node.env("NCCL_IB_TC", "104").env("NCCL_IB_SL", "3"));
    let line = format!("preset nic-rings {BRIEF} --format json --service-level 3");
    let (own, mut bound) = (host.busmark(&line), Command::new("taskset"));
    // SAFETY: it has no conditions.
    let cpu = unsafe { libc::sched_getcpu() };
    bound.args(["--cpu-list", &cpu.to_string()]).arg(own.get_program()).args(own.get_args());
    bound.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let test = &run(&mut bound).exits(0).json()["tests"][0];
    assert!(
        note(test, "nccl-settings")
            .ends_with(": NCCL_IB_TC is 104, but this used 0 (--traffic-class)"),
        "{test}"
    );
    assert_holds(note(test, "data-direct"), "mlx5_1 has Data Direct");
    assert_holds(note(test, "shared-cpu"), "the threads of 2 NICs share 1 CPU,");
}
