//! `busmark check`, on this host and on made-up nodes.

mod here;
#[allow(dead_code, reason = "only its launchers are used here")]
#[path = "../pipe/rig.rs"]
mod launchers;
mod node;
mod nodes;
mod ranks;
#[path = "../standin/rig.rs"]
mod rig;

use libtest_mimic::Arguments;
use serde_json::Value;

/// The name, verdict and cause of each path that did not simply pass.
fn remarks(paths: &Value) -> Vec<String> {
    let others = paths.as_array().unwrap().iter().filter(|path| path["verdict"] != "pass");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    others
        .map(|path| {
            format!("{} {}: {}", text(&path["verdict"]), text(&path["name"]), text(&path["cause"]))
        })
        .collect()
}

fn main() {
    let all = [here::all(), nodes::all(), ranks::all()];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}
