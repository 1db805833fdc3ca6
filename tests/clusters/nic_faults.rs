//! What the NIC presets and `run` make of bad ports, on the stand-in for libibverbs.

use harness::{Trial, assert_holds, note_codes, trials};
use serde_json::{Value, json};

use crate::launchers::{list, transfers};
use crate::rails::{Fabric, Host, LOSS_COUNTER, node, note, run_on};

const BRIEF: &str = "--size 64K --iterations 2 --warmups 1 --ack-timeout 10";

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        a_dead_port_costs_only_its_own_transfers_and_is_named,
        a_port_that_cannot_receive_is_named_with_that_direction,
        a_corrupting_port_is_named_and_one_dead_pair_names_none,
        a_hung_nic_costs_only_its_own_transfer,
        a_nic_that_cannot_be_set_up_tells_the_sender_why,
        a_slow_receiver_shows_in_its_own_table_and_under_a_floor,
        a_port_that_is_down_is_left_out_and_fails,
        counters_that_rise_are_told_with_their_hosts,
    ]
}

/// Hosts of two rails, on the second of which `mlx5_1` has these settings.
fn with_fault(fabric: &Fabric, count: usize, settings: Value) -> Vec<Host> {
    let mut hosts = fabric.hosts(count, 2);
    let second = hosts.remove(1).nic(1, settings);
    hosts.insert(1, second);
    hosts
}

fn report(hosts: &[Host], arguments: &str, status: i32) -> Value {
    run_on(hosts, &format!("{arguments} --format json"), status).json()
}

/// Such as `error node02 mlx5_1 receive`.
fn culprits(report: &Value) -> Vec<String> {
    let words = |one: &Value| {
        let fields = ["status", "host", "device", "direction"].iter();
        fields.filter_map(|field| one[field].as_str()).collect::<Vec<_>>().join(" ")
    };
    list(&report["culprits"]).iter().map(words).collect()
}

fn reasons(report: &Value) -> Vec<&str> {
    transfers(report).filter_map(|one| one["reason"].as_str()).collect()
}

fn rated(report: &Value) -> usize {
    transfers(report).filter(|one| one["gb_per_s"].is_f64() && one["checked_bytes"] != 0).count()
}

fn a_dead_port_costs_only_its_own_transfers_and_is_named() {
    let fabric = Fabric::new();
    let (hosts, line) =
        (with_fault(&fabric, 3, json!({ "dead": "both" })), format!("preset nic-rings {BRIEF}"));
    let report = report(&hosts, &line, 4);
    assert_eq!((rated(&report), reasons(&report).len()), (4, 2));
    for reason in reasons(&report) {
        assert_holds(reason, "(node02) on mlx5_1:1");
        assert_holds(reason, "never answered");
    }
    assert_eq!(culprits(&report), ["error node02 mlx5_1"]);
    assert!(report["tests"][0]["aggregate_gb_per_s"].is_null());
    let cells = list(&report["preset"]["tables"][0]["cells"]);
    assert_eq!(cells.iter().filter(|cell| cell["gb_per_s"].is_f64()).count(), 4);
    let page = run_on(&hosts, &line, 4).stdout;
    assert_eq!(page.matches("FAILED ").count(), 2, "{page}");
    assert_holds(&page, "note (bad-ports): node02 mlx5_1: all 2 transfers");
}

fn a_port_that_cannot_receive_is_named_with_that_direction() {
    let fabric = Fabric::new();
    let hosts = with_fault(&fabric, 3, json!({ "dead": "receive" }));
    for preset in ["nic-p2p", "nic-a2a --remote-read"] {
        let report = report(&hosts, &format!("preset {preset} --same-rail {BRIEF}"), 4);
        assert_eq!((rated(&report), reasons(&report).len()), (10, 2));
        assert_eq!(culprits(&report), ["error node02 mlx5_1 receive"]);
    }
}

fn a_corrupting_port_is_named_and_one_dead_pair_names_none() {
    let fabric = Fabric::new();
    let mut hosts = with_fault(&fabric, 3, json!({ "corrupts": "send" }));
    let third = hosts.remove(2).nic(0, json!({ "dead_to": [hosts[0].lid(0)] }));
    hosts.push(third);
    let report = report(&hosts, &format!("preset nic-a2a --same-rail {BRIEF}"), 3);
    assert_eq!((rated(&report), reasons(&report).len()), (8, 2));
    assert_eq!(culprits(&report), ["corrupt node02 mlx5_1 send"]);
}

fn a_hung_nic_costs_only_its_own_transfer() {
    let fabric = Fabric::new();
    let hosts = with_fault(&fabric, 2, json!({ "hangs": true }));
    let report = report(&hosts, &format!("run R1G1->N->R0G1 R0G1->N->R1G1 {BRIEF} --timeout 4"), 4);
    assert_eq!((rated(&report), &report["tests"][0]["iterations"]), (1, &json!(2)));
    assert_holds(reasons(&report)[0], "stalled at 64 KiB: no request completed within 3");
}

fn a_nic_that_cannot_be_set_up_tells_the_sender_why() {
    let fabric = Fabric::new();
    let hosts = with_fault(&fabric, 2, json!({ "refuses_gpu_memory": true }));
    let report = report(&hosts, &format!("preset nic-rings {BRIEF}"), 4);
    assert_eq!((rated(&report), reasons(&report).len()), (2, 2));
    for reason in reasons(&report) {
        assert!(
            reason.starts_with("rank 1 (node02)") && reason.contains("mlx5_1 cannot register"),
            "{reason}"
        );
    }
}

fn a_slow_receiver_shows_in_its_own_table_and_under_a_floor() {
    let fabric = Fabric::new();
    let hosts = with_fault(&fabric, 2, json!({ "receive_gbit_per_s": 0.1 }));
    let report =
        report(&hosts, "preset nic-rings --size 2M --iterations 3 --warmups 0 --floor 0.025", 1);
    assert_eq!((&report["status"], rated(&report), reasons(&report).len()), (&json!("slow"), 4, 1));
    let slow = |table: &Value| {
        let cell = list(&table["cells"]).iter().find(|cell| cell["status"] == "slow").unwrap();
        assert!((0.005..0.0126).contains(&cell["gb_per_s"].as_f64().unwrap()), "{cell}");
        json!([
            table["corner"],
            table["rows"][cell["row"].as_u64().unwrap() as usize],
            cell["column"]
        ])
    };
    let places: Vec<_> = list(&report["preset"]["tables"]).iter().map(slow).collect();
    assert_eq!(
        places,
        [json!(["sender", "rank 0, node01", 1]), json!(["receiver", "rank 1, node02", 1])]
    );
}

fn a_port_that_is_down_is_left_out_and_fails() {
    let fabric = Fabric::new();
    let hosts = with_fault(&fabric, 3, json!({ "down": true }));
    let report = report(&hosts, &format!("preset nic-rings {BRIEF}"), 1);
    assert_eq!((rated(&report), reasons(&report).len()), (5, 0));
    assert_eq!(culprits(&report), ["fail node02 mlx5_1"]);
    assert_holds(note(&report, "missing-ports"), "node02 mlx5_1");
}

fn counters_that_rise_are_told_with_their_hosts() {
    let fabric = Fabric::new();
    let hosts = [fabric.host(1, 2).lossy(0), fabric.host(2, 2).lossy(1)];
    let noisy = report(&hosts, &format!("preset nic-rings {BRIEF}"), 0);
    // Each of three rounds has a write and its announcement.
    let wanted = format!("node01 mlx5_0:1: {LOSS_COUNTER} +6; node02 mlx5_1:1: {LOSS_COUNTER} +6");
    assert_eq!(note(&noisy["tests"][0], "port-counters"), wanted);
    let quiet = report(&hosts, &format!("run R0G1->N->R1G1 {BRIEF}"), 0);
    assert!(!note_codes(&quiet["tests"][0]).contains(&"port-counters"));
}
