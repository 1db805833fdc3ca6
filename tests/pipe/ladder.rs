//! Healthy runs on one host, and what their reports say.

use harness::note_codes;
use libtest_mimic::Trial;
use serde_json::json;

use crate::rig::{BRIEF, eventually, list, passes, pipe, transfers};

pub fn all() -> Vec<Trial> {
    let mut all = crate::trials![true;
        a_dry_run_lists_netpipe_s_124_sizes,
        every_mode_checks_all_that_it_moves,
        offsets_caches_and_patterns_arrive_intact,
        several_pairs_share_one_wall_clock,
        unchecked_bytes_are_not_counted_as_checked,
        a_duration_takes_the_place_of_a_count,
        socket_buffers_are_set_and_read_back,
        the_table_sums_up_the_curve,
    ];
    let has_huge_pages = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    all.extend(crate::trials![has_huge_pages; buffers_lie_on_the_pages_asked_for]);
    all
}

fn a_dry_run_lists_netpipe_s_124_sizes() {
    let report = passes(&mut pipe("--dry-run"));
    assert_eq!((transfers(&report).count(), &report["status"]), (124, &json!("skipped")));
    assert_eq!(transfers(&report).last().unwrap()["bytes"], 8_388_611);
    assert!(transfers(&report).all(|transfer| list(&transfer["seconds"]).is_empty()));
}

fn every_mode_checks_all_that_it_moves() {
    for (mode, ways, at_once) in [("pingpong", 2, 1), ("stream", 1, 1), ("bidir", 2, 2)] {
        // The largest is more than the queues hold, so both ends must take turns.
        for size in ["1..64", "6M"] {
            let arguments = format!("--transport tcp,shm --mode {mode} --size {size}");
            let report =
                passes(&mut pipe(&(arguments + " --iterations 1 --repeats 2 --warmups 0")));
            for transfer in transfers(&report) {
                let bytes = transfer["bytes"].as_u64().unwrap();
                assert_eq!(transfer["moved_bytes"], bytes * 2 * ways);
                assert_eq!(transfer["checked_bytes"], transfer["moved_bytes"]);
                let seconds = transfer["seconds"][0].as_f64().unwrap();
                assert_eq!(transfer["gb_per_s"], (bytes * at_once) as f64 / seconds / 1e9);
            }
            assert_eq!(report["pipe"]["transports"][1]["latency"].is_object(), mode == "pingpong");
        }
    }
}

fn offsets_caches_and_patterns_arrive_intact() {
    for arguments in [
        "--send-offset 3 --receive-offset 4093",
        "--cache cold --send-offset 1M",
        "--buffers reuse",
        "--pattern DEADBEEF",
    ] {
        let sizes = "--transport shm,tcp --size 48..64 --iterations 1 --repeats 300 --mode bidir";
        let report = passes(&mut pipe(&format!("{sizes} {arguments}")));
        assert!(
            transfers(&report)
                .all(|one| one["checked_bytes"] == one["bytes"].as_u64().unwrap() * 600)
        );
    }
}

fn several_pairs_share_one_wall_clock() {
    let report = passes(&mut pipe(&format!("--ranks 4 --transport tcp,shm {BRIEF} --mode stream")));
    let specs: Vec<_> = transfers(&report).map(|transfer| &transfer["spec"]).collect();
    assert_eq!(specs, ["R0-tcp->R3", "R1-tcp->R2", "R0-shm->R3", "R1-shm->R2"]);
    for test in list(&report["tests"]) {
        let span = test["span_seconds"].as_f64().unwrap();
        assert_eq!(test["aggregate_gb_per_s"], 2000.0 / span / 1e9);
        let within = |pair: &serde_json::Value| pair["percentiles"]["p50"].as_f64().unwrap() < span;
        assert!(list(&test["transfers"]).iter().all(within));
    }
    for rank in list(&report["ranks"]) {
        assert_eq!((&rank["host"], &rank["status"]), (&report["host"], &json!("pass")));
        assert!(rank["clock_resolution_seconds"].as_f64().unwrap() > 0.0);
    }
}

fn unchecked_bytes_are_not_counted_as_checked() {
    for (verify, checked) in [("last", 6000), ("off", 0)] {
        let report = passes(&mut pipe(&format!("{BRIEF} --verify {verify}")));
        let transfer = transfers(&report).next().unwrap();
        assert_eq!(
            (&transfer["moved_bytes"], &transfer["checked_bytes"]),
            (&json!(12_000), &json!(checked))
        );
        assert_eq!(note_codes(&report), ["unverified"]);
    }
}

fn a_duration_takes_the_place_of_a_count() {
    let report = passes(&mut pipe("--size 8 --duration 1ns"));
    let test = &report["tests"][0];
    assert!(test["iterations"].as_u64().unwrap() <= 2, "{test}");
    assert!(test["messages"]["repeats"].as_u64().unwrap() >= 2, "{test}");
}

fn socket_buffers_are_set_and_read_back() {
    let report = passes(&mut pipe(&format!("{BRIEF} --socket-buffer 32K")));
    assert_eq!(report["pipe"]["transports"][0]["details"]["receive_buffer_bytes"], "32768");
    assert!(note_codes(&report).is_empty());
    let report = passes(&mut pipe(&format!("{BRIEF} --socket-buffer 1")));
    assert_eq!(note_codes(&report), ["socket-buffer-limited"]);
}

fn the_table_sums_up_the_curve() {
    let command = "pipe --size 1..256K --perturb 0 --iterations 3 --repeats 2";
    let table = harness::run(&mut harness::busmark(command)).exits(0).stdout;
    let parts = [
        "clock resolution",
        "Gb/s",
        "GB/s |",
        "latency: median",
        "top bandwidth",
        "half of that",
        "PASS: 36 tests",
    ];
    for part in parts {
        assert!(table.contains(part), "no {part:?} in:\n{table}");
    }
}

fn buffers_lie_on_the_pages_asked_for() {
    let own = "pipe --size 40M --perturb 0 --duration 100s --buffers reuse";
    for (command, advice) in [
        (own.to_string(), " hg"),
        (format!("{own} --pages small"), " nh"),
        (
            "as NPtcp --start 41943040 --end 41943040 --pert 0 --repeats 100000 -o /dev/null"
                .into(),
            " nh",
        ),
    ] {
        let rank = harness::start(&mut harness::busmark(&command));
        let flags = eventually("a buffer is written", || {
            let maps = std::fs::read_to_string(format!("/proc/{}/smaps", rank.id())).unwrap();
            let kib = |line: &str| line.split_whitespace().nth(1)?.parse::<u64>().ok();
            let mut lines = maps
                .lines()
                .skip_while(|line| !line.starts_with("Anonymous:") || kib(line) < Some(20 << 10));
            lines.find(|line| line.starts_with("VmFlags:")).map(String::from)
        });
        assert!(flags.contains(advice), "{command}: {flags}");
        rank.signal(libc::SIGINT);
        rank.finish().exits(130);
    }
}
