//! Ranks that die, freeze or are interrupted.

use harness::Finished;
use libtest_mimic::Trial;

use crate::rig::{self, assert_says, eventually, pipe, wait_until_busy};

/// Two sizes, of which the first never ends.
const ENDLESS: &str = "--size 1..2 --duration 1h";

pub fn all() -> Vec<Trial> {
    crate::trials![true;
        a_dead_peer_leaves_a_partial_report,
        a_frozen_peer_is_named_and_not_taken_for_lost_data,
        one_dead_rank_of_four_ends_the_rest,
        an_interrupt_reaches_both_sides,
        a_killed_parent_leaves_no_child_and_no_file,
    ]
}

/// How the others end, once the last rank has had this signal.
fn survivors(count: usize, signal: i32, arguments: &str) -> Vec<Finished> {
    let mut ranks = rig::start_ranks(count, &format!("{ENDLESS} {arguments}"));
    let victim = ranks.pop().unwrap();
    wait_until_busy(victim.id());
    victim.signal(signal);
    ranks.into_iter().map(harness::Running::finish).collect()
}

#[track_caller]
fn assert_cut_short(survivor: Finished, words: &str) {
    let survivor = survivor.exits(4);
    assert_says(&survivor, words);
    let tests = &survivor.json()["tests"];
    assert_eq!([&tests[0]["status"], &tests[1]["status"]], ["error", "skipped"]);
    assert!(tests[0]["reason"].as_str().unwrap().contains(words));
    assert!(tests[0]["aggregate_gb_per_s"].is_null());
}

fn a_dead_peer_leaves_a_partial_report() {
    for transport in ["tcp", "shm"] {
        let survivor = survivors(2, libc::SIGKILL, &format!("--transport {transport}")).remove(0);
        assert_cut_short(survivor, "is gone");
    }
}

fn a_frozen_peer_is_named_and_not_taken_for_lost_data() {
    for transport in ["tcp", "shm"] {
        let arguments = format!("--transport {transport} --timeout 2");
        assert_cut_short(survivors(2, libc::SIGSTOP, &arguments).remove(0), "rank 1 (");
    }
}

fn one_dead_rank_of_four_ends_the_rest() {
    survivors(4, libc::SIGKILL, "").into_iter().for_each(|one| assert_cut_short(one, "is gone"));
}

fn an_interrupt_reaches_both_sides() {
    let ranks = rig::start_ranks(2, ENDLESS);
    wait_until_busy(ranks[1].id());
    ranks[1].signal(libc::SIGINT);
    for rank in ranks {
        assert_eq!(rank.finish().exits(130).json()["tests"][0]["status"], "interrupted");
    }
}

fn a_killed_parent_leaves_no_child_and_no_file() {
    let parent = harness::start(&mut pipe(&format!("{ENDLESS} --transport shm --timeout 1h")));
    wait_until_busy(parent.id());
    let read =
        |process: &str, file: &str| std::fs::read_to_string(format!("/proc/{process}/{file}"));
    let id = parent.id().to_string();
    let child = read(&id, &format!("task/{id}/children")).unwrap().trim().to_owned();
    let maps = read(&child, "maps").unwrap();
    let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
    assert!(shared.len() == 1 && shared[0].contains("/memfd:busmark"), "{shared:?}");
    // A stopped child cannot notice anything by itself.
    // SAFETY: a signal to the child of our own child, which has not reaped it.
    unsafe { libc::kill(child.parse().unwrap(), libc::SIGSTOP) };
    drop(parent);
    eventually("the child ends", || {
        read(&child, "stat").ok().is_none_or(|stat| stat.contains(") Z ")).then_some(())
    });
}
