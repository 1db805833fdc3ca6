//! Several ranks, joined by sockets on loopback or by MPI.

use std::time::Duration;

use harness::Finished;
use serde_json::json;

use crate::rig::Rig;
use crate::{amd, assert_fails, assert_near, command, row, with_links};

const BRIEF: &str = "NUM_ITERATIONS=2 NUM_WARMUPS=0 HIDE_ENV=1";
const COPIES: &str = "cmdline 64K 2 8 R0G0 R0G0 R0G1 R1G0 R1G0 R1G1";

fn at_rate(gb_per_s: f64) -> Rig {
    with_links(json!([{ "from": 0, "to": 1, "gb_per_s": gb_per_s }])).with(json!({ "gpus": 2 }))
}

/// Starts each `TB_RANK` with its GPUs and its line, in this order.
fn together<const N: usize>(ranks: [(u32, Rig, &str); N]) -> [Finished; N] {
    let port = harness::free_address().port();
    let running = ranks.map(|(rank, rig, line)| {
        let mut command = command(&format!(
            "{BRIEF} TB_NUM_RANKS={N} TB_RANK={rank} TB_MASTER_ADDR=127.0.0.1 \
             TB_MASTER_PORT={port} {line}"
        ));
        let running = harness::start(rig.apply_to(&mut command).env_remove("BUSMARK_TOKEN"));
        std::thread::sleep(Duration::from_millis(300));
        running
    });
    running.map(harness::Running::finish)
}

#[track_caller]
fn assert_all_fail<const N: usize>(ranks: [Finished; N], status: i32, words: &str) {
    for finished in ranks {
        let text = finished.exits(status).stdout;
        assert!(text.contains("[ERROR] ") && text.contains(words), "no {words:?} in:\n{text}");
    }
}

#[test]
fn every_socket_rank_prints_the_transfers_of_all() {
    let [first, second] = together([(0, at_rate(40.0), COPIES), (1, at_rate(10.0), COPIES)]);
    assert!(first.stderr.contains("listening on 127.0.0.1:"), "{}", first.stderr);
    let text = first.exits(0).stdout;
    assert_eq!(second.exits(0).stdout, text);
    assert!(text.contains("(Multi-node via sockets)") && text.contains("R1G0 -> R1G0:8 -> R1G1"));
    assert_near(&[row(&text, "Transfer 0")[0], row(&text, "Transfer 1")[0]], &[40.0, 10.0]);
}

#[test]
fn a2a_runs_on_every_rank() {
    let line = "SHOW_DETAILS=1 a2a 64K";
    for finished in together([(0, at_rate(40.0), line), (1, at_rate(10.0), line)]) {
        let text = finished.exits(0).stdout;
        let rate = |rank| row(&text, &format!("Executor: Rank {rank} GPU 00"))[0];
        assert_near(&[rate(0), rate(1)], &[40.0, 10.0]);
    }
}

#[test]
fn a_rank_is_the_one_named_whenever_it_arrives() {
    let line = "cmdline 64K 2 8 R1G0 R1G0 R1G1 R2G0 R2G0 R2G1";
    let ranks = [(0, at_rate(40.0), line), (2, at_rate(20.0), line), (1, at_rate(10.0), line)];
    for finished in together(ranks) {
        let text = finished.exits(0).stdout;
        assert_near(&[row(&text, "Transfer 0")[0], row(&text, "Transfer 1")[0]], &[10.0, 20.0]);
    }
}

#[test]
fn corruption_on_one_rank_fails_all() {
    let faulty = with_links(json!([{ "from": 0, "to": 1, "fault": "flips-bits" }]));
    let faulty = faulty.with(json!({ "gpus": 2 }));
    for (line, status) in [(COPIES, 1), ("a2a 64K", 2)] {
        let ranks = together([(0, at_rate(40.0), line), (1, faulty.clone(), line)]);
        assert_all_fail(ranks, status, "Mismatch at destination 0 on rank 1");
    }
}

#[test]
fn ranks_that_disagree_all_fail_and_say_why() {
    for (assignment, words) in [
        ("GFX_UNROLL=9", "GFX_UNROLL cannot be '9'"),
        ("GFX_UNROLL=1", "the plans differ"),
        ("TB_NUM_RANKS=3", "TB_NUM_RANKS is 3 on rank 1 and 2 on rank 0"),
    ] {
        let other = format!("{assignment} {COPIES}");
        assert_all_fail(together([(0, amd(), COPIES), (1, amd(), &other)]), 1, words);
    }
    let twins = [0, 1, 1].map(|rank| (rank, amd(), COPIES));
    assert_all_fail(together(twins), 1, "no rank has TB_RANK=2");
}

#[test]
fn a_rank_without_a_place_is_refused() {
    for (assignment, words) in [
        ("TB_RANK=2", "TB_RANK cannot be '2'"),
        ("TB_RANK=1", "TB_MASTER_ADDR cannot keep its default"),
        ("TB_MASTER_IFACE=absent0", "TB_MASTER_IFACE cannot be 'absent0'"),
    ] {
        assert_fails(&amd(), &format!("TB_NUM_RANKS=2 {assignment} {COPIES}"), 1, words);
    }
}

#[test]
fn the_pod_presets_reach_the_gpus_of_all_ranks() {
    let both = |rig: Rig, line| together([(0, rig.clone(), line), (1, rig, line)]);
    let text = |line| both(at_rate(10.0), line).map(|finished| finished.exits(0).stdout)[0].clone();
    let a2a = text("NUM_GROUPS=2 GROUP_STRIDE=3 poda2a 64K");
    assert!(a2a.contains("A2A group 0: R0:G0, R1:G1\nA2A group 1: R0:G1, R1:G0"), "{a2a}");
    assert_near(&row(&a2a, "RTotal")[..2], &[50.0, 10.0]);
    let p2p = text("PARALLEL_LVL=1 podp2p 64K");
    assert_near(&row(&p2p, "Rank 00 │     GPU 00"), &[1000.0, 10.0, 1000.0, 10.0]);
    assert_near(&row(&p2p, "GPU 00 <->")[..1], &[60.0]);
    text("rings 64K");
    let damaging = with_links(json!([{ "from": 0, "to": 1, "fault": "flips-bits" }]));
    assert_all_fail(
        both(damaging, "NUM_GPU_DEVICES=2 poda2a 64K"),
        2,
        "Mismatch at destination 0 on rank 1",
    );
}
