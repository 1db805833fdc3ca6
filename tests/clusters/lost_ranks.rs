//! One rank of eight dies, freezes or is interrupted.

use std::fs::read_to_string;

use harness::{Finished, Running, Trial, trials};

use crate::launchers::{Mpi, assert_says, eventually};
use crate::rig::start_by_hand;

/// Two tests, of which the first never ends.
const ENDLESS: &str = "run C0->C0:4->C0 --size 64K..128K --duration 1h --timeout 8 --format json";

pub fn all() -> Vec<Trial> {
    let mut all = trials![true;
        a_dead_rank_is_named_to_all,
        a_frozen_rank_is_named_to_all,
        an_interrupt_reaches_all,
    ];
    all.extend(trials![Mpi::Open.is_installed(); open_mpi_loses_a_rank]);
    all.extend(trials![Mpi::Mpich.is_installed(); mpich_loses_a_rank]);
    all
}

/// Waits until a rank has more threads than any MPI starts, which it has only within a test.
fn wait_until_measuring(process: u32) {
    eventually("the rank starts its workers", || {
        (std::fs::read_dir(format!("/proc/{process}/task")).ok()?.count() >= 6).then_some(())
    });
}

/// How the others end, once one rank has had this signal.
fn survivors(signal: i32) -> Vec<Finished> {
    let mut ranks = start_by_hand((0..8).map(|_| harness::busmark(ENDLESS)).collect());
    let victim = ranks.pop().unwrap();
    wait_until_measuring(victim.id());
    victim.signal(signal);
    ranks.into_iter().map(Running::finish).collect()
}

#[track_caller]
fn assert_cut_short(survivor: Finished, words: &str) {
    let survivor = survivor.exits(4);
    assert_says(&survivor, words);
    let tests = &survivor.json()["tests"];
    assert_eq!([&tests[0]["status"], &tests[1]["status"]], ["error", "skipped"]);
    assert!(tests[0]["reason"].as_str().unwrap().contains(words), "{}", tests[0]["reason"]);
}

fn a_dead_rank_is_named_to_all() {
    let host = read_to_string("/proc/sys/kernel/hostname").unwrap();
    for survivor in survivors(libc::SIGKILL) {
        // Its address stands between the two, unless the connection was reset.
        assert_says(&survivor, &format!(" ({}) ", host.trim()));
        assert_cut_short(survivor, "is gone");
    }
}

fn a_frozen_rank_is_named_to_all() {
    survivors(libc::SIGSTOP).into_iter().for_each(|one| assert_cut_short(one, ") stalled"));
}

fn an_interrupt_reaches_all() {
    for survivor in survivors(libc::SIGINT) {
        assert_eq!(survivor.exits(130).json()["status"], "interrupted");
    }
}

/// The descendant of `process` that its launcher has made rank 5.
fn find_rank_5(process: u32) -> Option<u32> {
    let variables = read_to_string(format!("/proc/{process}/environ")).ok()?;
    if variables.split('\0').any(|one| ["OMPI_COMM_WORLD_RANK=5", "PMI_RANK=5"].contains(&one)) {
        return Some(process);
    }
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let mut children =
        threads.filter_map(|thread| read_to_string(thread.path().join("children")).ok());
    children.find_map(|ids| ids.split_whitespace().find_map(|id| find_rank_5(id.parse().ok()?)))
}

fn loses_a_rank(mpi: Mpi) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let arguments = format!("{ENDLESS} -o {}", file.path().display());
    let after = |signal| {
        std::fs::write(&file, "").unwrap();
        let launcher = harness::start(&mut mpi.launch_any(8, &[], &arguments));
        let victim = eventually("rank 5 starts", || find_rank_5(launcher.id()));
        wait_until_measuring(victim);
        // SAFETY: a signal to a descendant of our own child.
        unsafe { libc::kill(victim as i32, signal) };
        launcher.finish()
    };
    let frozen = after(libc::SIGSTOP).exits(4);
    assert_says(&frozen, "rank 5 (");
    assert_eq!(frozen.json()["tests"][0]["status"], "error");
    // The launcher ends the others itself.
    assert_ne!(after(libc::SIGKILL).status, Some(0));
    let saved: serde_json::Value = serde_json::from_str(&read_to_string(&file).unwrap()).unwrap();
    assert!(saved["status"] == "error" || saved["status"] == "interrupted", "{saved}");
}

fn open_mpi_loses_a_rank() {
    loses_a_rank(Mpi::Open);
}

fn mpich_loses_a_rank() {
    loses_a_rank(Mpi::Mpich);
}
