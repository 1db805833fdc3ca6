//! The commands on a real GPU.

use harness::{busmark, note_codes, run};

#[test]
#[ignore = "needs a GPU"]
fn the_example_file_runs_within_the_hardwares_limits() {
    let report = run(&mut busmark("run -f examples/one-gpu.cfg --format json")).exits(0).json();
    let mut limited = 0;
    for test in report["tests"].as_array().unwrap() {
        assert_eq!(test["status"], "pass");
        for transfer in test["transfers"].as_array().unwrap() {
            assert_eq!(transfer["checked_bytes"], transfer["moved_bytes"]);
            let [rate, limit] =
                [&transfer["gb_per_s"], &transfer["limit"]["gb_per_s"]].map(|one| one.as_f64());
            assert!(limit.is_none() || rate <= limit, "{transfer}");
            limited += usize::from(limit.is_some());
        }
        assert!(!note_codes(test).contains(&"ungated"), "{test}");
    }
    assert!(limited > 0, "no transfer has a limit");
}

#[test]
#[ignore = "needs a GPU"]
fn copies_that_share_an_engine_are_called_serialized() {
    let command = format!("run {} --size 64M --format json", "C0->D0->G0 ".repeat(7));
    let report = run(&mut busmark(&command)).exits(0).json();
    let test = &report["tests"][0];
    assert!(note_codes(test).contains(&"serialized"), "{test}");
    assert!(test["notes"].to_string().contains("copy engine"), "{test}");
}

#[test]
#[ignore = "needs a GPU"]
fn peak_explains_the_drivers_copy() {
    let table = run(&mut busmark("peak --iterations 1 --warmups 0")).exits(0).stdout;
    for words in [
        "ECC",
        "driver copy",
        "of theoretical",
        "shared memory",
        "pageable",
        "busy kernel",
        "data sheet",
    ] {
        assert!(table.contains(words), "no {words} in:\n{table}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn what_a_gpu_cannot_do_is_refused_by_name() {
    for (arguments, words) in [
        ("run G0->G0->G0 --size 1T", "free"),
        ("run M0->G0->N --size 1T", "free"),
        ("run H0->G0->G0", "pageable"),
        ("run G0->G0->G0 --unroll 9", "--unroll"),
        ("run N->D0->G0 --pattern ab", "--pattern"),
    ] {
        run(&mut busmark(arguments)).is_refused_with(words);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_ping_pong_gives_a_latency_in_place_of_a_rate() {
    for pair in ["(N->G0->G1)+500(N->G1->G0)", "(G0->G0->C0)+500(C0->G1->C0)"] {
        let report =
            run(&mut busmark(&format!("run {pair} --gpus 0,0 --format json"))).exits(0).json();
        let transfer = &report["tests"][0]["transfers"][0];
        assert!(
            transfer["gb_per_s"].is_null() && transfer["latency_seconds"].as_f64() > Some(0.0),
            "{transfer}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_from_host_to_host_does_not_stall_the_gate() {
    let report =
        run(&mut busmark("run C0->D0->C0 G0->G0->G0 --size 4M --format json")).exits(0).json();
    assert!(!note_codes(&report["tests"][0]).contains(&"ungated"), "{}", report["tests"][0]);
}
