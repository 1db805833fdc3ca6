//! `busmark as`, read by the rules of the scripts that parse the real tools.

mod bandwidth_test;
mod consumers;
mod links;
mod nvbandwidth;
#[path = "../standin/rig.rs"]
mod rig;
mod rocm_bandwidth_test;

use harness::assert_holds;
use rig::{Rig, Vendor};
use serde_json::{Value, json};

/// Eight GPUs, on which these links differ from the rest.
fn node(vendor: Vendor, links: Value) -> Rig {
    Rig::new(vendor).with(json!({ "links": links }))
}

#[track_caller]
fn assert_near(found: f64, wanted: f64) {
    assert!((found / wanted - 1.0).abs() < 0.005, "{found} is not {wanted}");
}
