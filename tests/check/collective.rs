//! The all-reduce within a node and across nodes, through the stand-in's NCCL.

use harness::{Running, Trial, assert_holds, run, start, trials};
use serde_json::{Value, json};

use crate::launchers::free_address;
use crate::node::{self, CONNECTX, Node};
use crate::{culprits, rules_with, untested};

const WITHIN: &str = "collective within the node";
const ACROSS: &str = "collective across nodes";

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        a_gpu_that_spoils_the_sum_is_the_culprit,
        a_library_that_is_absent_or_does_not_start_fails_no_node,
        it_is_held_against_the_links_beneath_it,
        it_waits_for_sound_links,
        sound_nodes_pass_together_and_sockets_are_a_finding,
        the_host_that_spoils_the_sum_across_nodes_is_named,
        a_stall_across_nodes_rejects_none,
    ]
}

fn troubled(gpus: usize, gpu: usize, fault: &str) -> Node {
    Node::with_gpus(gpus).gpus(json!({ "nccl": { "gpu": gpu, "fault": fault } }))
}

fn path<'a>(holder: &'a Value, name: &str) -> &'a Value {
    holder["paths"]
        .as_array()
        .unwrap()
        .iter()
        .find(|path| path["name"] == name)
        .unwrap_or(&Value::Null)
}

fn a_gpu_that_spoils_the_sum_is_the_culprit() {
    let (report, _) = troubled(4, 2, "spoils-input").checked("", 3);
    assert_eq!(culprits(&report), ["corrupt G2"]);
    assert_holds(report["culprits"][0]["text"].as_str().unwrap(), "damaged data in a collective");
    assert_eq!(report["collective_library"]["version"], "NCCL 2.28.9");
    let (report, _) = troubled(4, 2, "fails-later").checked("", 4);
    assert_eq!(culprits(&report), ["error"]);
}

fn a_library_that_is_absent_or_does_not_start_fails_no_node() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libnccl.so.2"), "").unwrap();
    let without = Node::with_gpus(2).library(folder.path());
    let (report, remarks) = without.checked("--strict", 0);
    assert!(
        remarks.is_empty() && untested(&report)[0].starts_with(&format!("{WITHIN}: found no NCCL"))
    );
    without.checked("--strict --only collective", 1);
    without.check("--nccl-lib /nowhere.so").is_refused_with("--nccl-lib");
    without.check("--nccl-lib libm.so.6 --skip collective").is_refused_with("no effect");

    let (report, _) = troubled(2, 1, "cannot-start").checked("", 0);
    assert_eq!(
        untested(&report),
        [format!("{WITHIN}: ncclCommInitRank failed: unhandled system error")]
    );
}

fn it_is_held_against_the_links_beneath_it() {
    // The stand-in's collectives take real time, which is far more than its links would.
    let check = |node: Node, flags: &str, status| {
        let flags =
            format!("--size 16M --iterations 1 --only all-to-all,collective --format json {flags}");
        run(&mut node.at_default_size(&flags)).exits(status).json()
    };
    let report = check(Node::with_gpus(2), "", 1);
    assert_eq!(culprits(&report), ["slow"]);
    assert_holds(
        path(&report["check"], WITHIN)["cause"].as_str().unwrap(),
        "of the links beneath it",
    );
    let report = check(Node::with_gpus(2).env("NCCL_P2P_DISABLE", "1"), "", 0);
    assert_eq!(path(&report["check"], WITHIN)["verdict"], "marginal");
    assert_holds(
        path(&report["check"], WITHIN)["cause"].as_str().unwrap(),
        "NCCL_P2P_DISABLE=1 is set",
    );
    let report =
        check(Node::with_gpus(2).gpus(json!({ "peer_gb_per_s": 0.001 })), "--waive all-to-all", 0);
    assert_eq!(path(&report["check"], WITHIN)["verdict"], "pass");
}

fn it_waits_for_sound_links() {
    let (report, _) =
        Node::with_gpus(3).links(json!([[0, 1]]), "fault", "flips-bits").checked("", 3);
    assert_eq!(culprits(&report), ["corrupt G0 G1 send"]);
    assert_eq!(untested(&report), [format!("{WITHIN}: G0 to G1 has failed")]);
}

/// Each rank's report and exit status. Rank 0's is the cluster's.
fn together(nodes: Vec<Node>, flags: &str) -> Vec<(Value, i32)> {
    let (port, count) = (free_address().port().to_string(), nodes.len().to_string());
    let nodes: Vec<_> =
        (0..).zip(nodes).map(|(rank, node)| node.named(&format!("node{rank}"))).collect();
    let folder = tempfile::tempdir().unwrap();
    let begin = |(rank, node): (usize, &Node)| {
        let mut command =
            node.command(&format!("--join --only collective -o all.json -o {{host}}.json {flags}"));
        command.envs([
            ("RANK", &*rank.to_string()),
            ("WORLD_SIZE", &count),
            ("MASTER_ADDR", "127.0.0.1"),
            ("BUSMARK_PORT", &port),
        ]);
        start(command.current_dir(&folder).env("TMPDIR", folder.path()))
    };
    let finished: Vec<_> = Vec::from_iter(nodes.iter().enumerate().map(begin))
        .into_iter()
        .map(Running::finish)
        .collect();
    let read = |(rank, finished): (usize, harness::Finished)| {
        let name = if rank == 0 { "all.json".into() } else { format!("node{rank}.json") };
        let report = std::fs::read(folder.path().join(name)).expect(&finished.stderr);
        (serde_json::from_slice(&report).unwrap(), finished.status.unwrap())
    };
    finished.into_iter().enumerate().map(read).collect()
}

fn statuses(report: &Value) -> Vec<&str> {
    report["check"]["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["status"].as_str().unwrap())
        .collect()
}

fn sound_nodes_pass_together_and_sockets_are_a_finding() {
    let node = || Node::with_gpus(2).nic("mlx5_0", [0, 0], CONNECTX);
    for (is_off, warnings) in [("0", 0), ("1", 1)] {
        let nodes =
            [node(), node(), node().gpus(json!({ "nccl": { "gpu": 0, "fault": "cannot-start" } }))];
        let all = together(
            nodes
                .map(|node| node.env("NCCL_IB_DISABLE", is_off).env("NCCL_DEBUG_SUBSYS", "COLL"))
                .into(),
            "",
        );
        let ((whole, status), (second, _), (third, _)) = (&all[0], &all[1], &all[2]);
        assert_eq!(
            (*status, &path(&whole["check"]["nodes"][1], ACROSS)["verdict"]),
            (0, &json!("pass"))
        );
        assert_eq!(
            rules_with("warn", second).iter().filter(|rule| **rule == "nccl-sockets").count(),
            warnings
        );
        assert_eq!(
            second.to_string().contains("NCCL uses sockets although an RDMA port is active"),
            warnings == 1
        );
        assert!(
            untested(third)
                .iter()
                .any(|text| text.starts_with(&format!("{ACROSS}: ncclCommInitRank")))
        );
    }
}

fn the_host_that_spoils_the_sum_across_nodes_is_named() {
    let nodes = vec![
        Node::with_gpus(1),
        Node::with_gpus(1),
        troubled(1, 0, "spoils-input"),
        Node::with_gpus(1),
    ];
    let all = together(nodes, "--exit-status own");
    assert_eq!(
        (culprits(&all[0].0), &all[0].0["culprits"][0]["host"]),
        (vec!["corrupt".into()], &json!("node2"))
    );
    assert_eq!(Vec::from_iter(all.iter().map(|(_, status)| *status)), [0, 0, 3, 0]);
}

fn a_stall_across_nodes_rejects_none() {
    let stalled = Node::with_gpus(1).gpus(json!({ "hang": { "gpu": 0, "kernel": "nccl" } }));
    let all = together(vec![Node::with_gpus(1), stalled], "--timeout 4");
    let (whole, status) = &all[0];
    assert_eq!(
        (*status, &whole["culprits"][0]["scope"]),
        (4, &json!("nccl")),
        "{:#}",
        whole["culprits"]
    );
    assert!(!statuses(whole).contains(&"error"), "{:?}", statuses(whole));
}
