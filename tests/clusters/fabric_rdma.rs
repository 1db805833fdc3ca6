//! `check` on made-up hosts with eight rails each, through the stand-in for libibverbs.

use harness::{Running, Trial, assert_holds, trials};
use serde_json::{Value, json};

use crate::launchers::{free_address, list};
use crate::network::culprits;
use crate::rails::{Fabric, Host, node};

const RAILS: usize = 8;

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        healthy_rails_that_do_not_meet_pass_under_any_partition_key,
        each_bad_port_is_named_and_no_other,
        a_node_that_has_less_than_its_equals_fails,
        a_slow_route_from_gpu_memory_is_one_culprit,
    ]
}

/// Rank 0's report. The hosts that are made up share this one's boot id.
#[track_caller]
fn check(hosts: &[Host], flags: &str, status: i32) -> Value {
    let port = free_address().port().to_string();
    let start = |(rank, host): (usize, &Host)| {
        let mut command = host.busmark(&format!(
            "check --join --transport verbs --iterations 3 --format json {flags}"
        ));
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", hosts.len().to_string());
        harness::start(command.env("MASTER_ADDR", "127.0.0.1").env("BUSMARK_PORT", &port))
    };
    let ranks: Vec<_> = hosts.iter().enumerate().map(start).collect();
    Vec::from_iter(ranks.into_iter().map(Running::finish)).swap_remove(0).exits(status).json()
}

fn cluster(fabric: &Fabric, count: usize, change: impl Fn(usize, Host) -> Host) -> Vec<Host> {
    (1..).zip(fabric.hosts(count, RAILS)).map(|(number, host)| change(number, host)).collect()
}

#[track_caller]
fn text_of<'a>(report: &'a Value, host: &str) -> &'a str {
    list(&report["culprits"]).iter().find(|one| one["host"] == host).unwrap()["text"]
        .as_str()
        .unwrap()
}

fn healthy_rails_that_do_not_meet_pass_under_any_partition_key() {
    let fabric = Fabric::new();
    let hosts = cluster(&fabric, 3, |_, host| host.all_nics(json!({ "pkeys": [0x7fff, 0x8123] })));
    let report = check(&hosts, "--only fabric", 0);
    let test = &report["check"]["fabric"][0];
    assert_eq!([&test["tested_pairs"], &test["possible_pairs"]], [24, 24]);
    assert_eq!([&test["ports"][5]["name"], &test["ports"][5]["memory"]], ["mlx5_5", "G5"]);
    assert!(list(&test["links"]).iter().all(|link| link["gb_per_s"].as_f64() <= Some(0.125)));
}

fn each_bad_port_is_named_and_no_other() {
    let fabric = Fabric::new();
    let hosts = cluster(&fabric, 4, |number, host| match number {
        1 => host.nic(0, json!({ "dead": "both" })).nic(6, json!({ "rail": 7 })),
        2 => host.nic(1, json!({ "send_gbit_per_s": 0.5, "receive_gbit_per_s": 0.5 })).lossy(1),
        3 => host.nic(2, json!({ "dead": "receive" })).nic(3, json!({ "send_gbit_per_s": 0.5 })),
        _ => host.nic(4, json!({ "corrupts": "send" })).nic(5, json!({ "hangs": true })),
    });
    let report = check(&hosts, "--only fabric", 3);
    let wanted = [
        "corrupt node04 mlx5_4 send",
        "fail node01 mlx5_0",
        "fail node01 mlx5_6",
        "fail node03 mlx5_2 receive",
        "fail node04 mlx5_5 send",
        "slow node02 mlx5_1",
        "slow node03 mlx5_3 send",
    ];
    assert_eq!(culprits(&report), wanted, "{:#}", report["culprits"]);
    for words in
        ["GUID a088:c203:0000:00c9", "half of the typical rate", "MTU 4096", "packet_seq_err +"]
    {
        assert_holds(text_of(&report, "node02"), words);
    }
}

fn a_node_that_has_less_than_its_equals_fails() {
    let fabric = Fabric::new();
    let mut hosts = cluster(&fabric, 3, |number, host| match number {
        1 => host.nic(3, json!({ "down": true })),
        _ => host,
    });
    hosts.push(fabric.host(4, RAILS).node(|node| node.env("HIP_VISIBLE_DEVICES", "0,1,2,3,4,5,6")));
    let report = check(&hosts, "--only fabric", 1);
    assert_eq!(
        culprits(&report),
        ["fail node01 mlx5_3", "fail node04"],
        "{:#}",
        report["culprits"]
    );
    assert_holds(text_of(&report, "node04"), "GPUs: 7 found, and most like nodes have 8");
}

fn a_slow_route_from_gpu_memory_is_one_culprit() {
    let fabric = Fabric::new();
    let hosts = (1..).zip(fabric.hosts(3, 3)).map(|(number, host)| match number {
        1 => host.nic(1, json!({ "gpu_gbit_per_s": 0.3 })),
        2 => host.nic(0, json!({ "refuses_gpu_memory": true })),
        _ => host,
    });
    let report = check(&Vec::from_iter(hosts), "--only nic,gpu-nic,fabric --size 2M", 1);
    assert_eq!(culprits(&report), ["slow node01 G1 mlx5_1"], "{:#}", report["culprits"]);
    assert_holds(text_of(&report, "node01"), "suspect the GPUDirect route");
    assert_holds(&report["check"]["nodes"][1]["untested"].to_string(), "G0 through mlx5_0");
}
