//! `busmark check`, on this host and on made-up nodes.

mod burn_in;
mod collective;
mod coverage;
mod culprits;
mod healthy;
mod here;
#[allow(dead_code, reason = "only its launchers are used here")]
#[path = "../pipe/rig.rs"]
mod launchers;
mod node;
mod nodes;
mod pace;
mod ranks;
#[path = "../standin/rig.rs"]
mod rig;

use libtest_mimic::Arguments;
use node::remarks;
use serde_json::Value;

fn rules_with<'a>(status: &str, report: &'a Value) -> Vec<&'a str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .filter(|one| one["status"] == status)
        .map(|one| one["rule"].as_str().unwrap())
        .collect()
}

/// Such as `slow G0 G1 send`: the status, the device, the peer and the direction.
fn culprits(report: &Value) -> Vec<String> {
    let words = |one: &Value| {
        let fields = ["status", "device", "peer", "direction"].iter();
        fields.filter_map(|field| one[field].as_str()).collect::<Vec<_>>().join(" ")
    };
    report["culprits"].as_array().unwrap().iter().map(words).collect()
}

fn untested(report: &Value) -> Vec<String> {
    let sentence =
        |one: &Value| [&one["what"], &one["why"]].map(|t| t.as_str().unwrap()).join(": ");
    report["check"]["untested"].as_array().unwrap().iter().map(sentence).collect()
}

fn main() {
    let all = [
        here::all(),
        burn_in::all(),
        nodes::all(),
        healthy::all(),
        pace::all(),
        culprits::all(),
        coverage::all(),
        collective::all(),
        ranks::all(),
    ];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}
