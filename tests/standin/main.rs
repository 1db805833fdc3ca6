//! Whole nodes of both vendors, on the stand-in for their libraries.

mod amd;
mod collectives;
#[allow(dead_code)]
#[path = "../cli/confine.rs"]
mod confine;
mod endings;
mod failures;
mod features;
mod latency;
mod memory;
mod memtest;
mod messages;
mod nccl_tests;
mod nodes;
mod presets;
mod properties;
mod rig;
mod storage;
mod strictness;
mod transfers;
mod tuning;

use rig::Rig;
use serde_json::Value;

/// Runs transfers as one short test, expects this exit status, and gives the test's report.
#[track_caller]
fn measure(rig: &Rig, arguments: &str, status: i32) -> Value {
    // A ping-pong has no size.
    let size =
        if arguments.contains("--size") || arguments.contains(")+") { "" } else { "--size 256K" };
    let command = format!("run --format json --warmups 1 --iterations 2 {size} {arguments}");
    rig.busmark(&command).exits(status).json()["tests"][0].take()
}

fn transfers_of(test: &Value) -> &[Value] {
    test["transfers"].as_array().expect("a test has transfers")
}

/// The kernels' clock is the coarsest, at 10 ns.
#[track_caller]
fn assert_near(found: &Value, wanted: f64) {
    let near = found.as_f64().is_some_and(|found| (found / wanted - 1.0).abs() < 0.005);
    assert!(near, "{found} is not {wanted}");
}

#[track_caller]
fn assert_verified(test: &Value) {
    assert_eq!(test["status"], "pass", "{test}");
    for transfer in transfers_of(test) {
        assert_eq!(
            transfer["checked_bytes"],
            2 * transfer["bytes"].as_u64().unwrap(),
            "{transfer}"
        );
    }
}

#[track_caller]
fn assert_rates(test: &Value, rates: &[f64]) {
    assert_verified(test);
    assert_eq!(transfers_of(test).len(), rates.len());
    for (transfer, &rate) in transfers_of(test).iter().zip(rates) {
        assert_near(&transfer["gb_per_s"], rate);
    }
}

/// Each of eight GPUs sends to every other, with executor `D` or `G`.
fn all_to_all(executor: char) -> String {
    let pairs = (0..8).flat_map(|from| (0..8).map(move |to| (from, to)));
    let transfer = |(from, to)| format!("G{from}->{executor}{from}->G{to} ");
    pairs.filter(|(from, to)| from != to).map(transfer).collect()
}
