//! What is measured at once, in which shapes, and how long a whole node takes by the stand-in's clock.

use harness::{Trial, trials};
use serde_json::{Value, json};

use crate::node::{self, MI300X, Node};

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        the_paths_of_eight_gpus_and_eight_nics_take_under_half_of_15_s,
        a_path_that_is_slow_among_others_is_judged_alone,
        an_amd_gpu_is_judged_in_its_fastest_shape,
    ]
}

fn paths(report: &Value) -> &[Value] {
    report["check"]["paths"].as_array().unwrap()
}

/// The other half is left for starting the GPUs and NCCL, which the stand-in does in no time.
fn the_paths_of_eight_gpus_and_eight_nics_take_under_half_of_15_s() {
    // The default size and rounds, and the rates of filling and checking in docs/performance.md.
    let (scale, rounds, on_host, on_gpu) = (4096.0, 6.0, 97.0, 3000.0);
    let preparing = |gb: f64, hosts: f64| 1.5 * gb * (hosts / on_host + (2.0 - hosts) / on_gpu);
    let report = Node::with_gpus(8).checked("--skip memory-test,collective", 0).0;
    let seconds = |path: &Value| {
        let test = &report["tests"][path["test"].as_u64().unwrap() as usize];
        let transfers = test["transfers"].as_array().unwrap();
        let gb: f64 =
            transfers.iter().map(|one| one["bytes"].as_f64().unwrap() * scale / 1e9).sum();
        let (rate, hosts) = match path["kind"].as_str().unwrap() {
            "host-memory" | "host-to-host" => (on_host / 2.0, 2.0),
            kind => {
                (test["aggregate_gb_per_s"].as_f64().unwrap(), f64::from(kind.contains("host")))
            }
        };
        rounds * (gb / rate / path["paths_at_once"].as_f64().unwrap_or(1.0) + preparing(gb, hosts))
    };
    // Each NIC from the host and from its GPU, at the pass mark of 400 Gb/s; then the memory test.
    let gb = 65_536.0 * scale / 1e9;
    let nics = 8.0 * rounds * (2.0 * gb / 38.0 + preparing(gb, 2.0) + preparing(gb, 0.0));
    let all = paths(&report).iter().map(seconds).sum::<f64>() + nics + 0.9;
    println!("{all:.2} s");
    assert!(all < 7.5, "{all}");
}

fn a_path_that_is_slow_among_others_is_judged_alone() {
    let report = Node::with_gpus(4).links(json!([[0, 1]]), "gb_per_s", 100).checked("", 1).0;
    let path = |name| paths(&report).iter().find(|path| path["name"] == name).unwrap();
    assert_eq!([&path("G2 to G3")["paths_at_once"], &path("G0 memory")["paths_at_once"]], [2, 4]);
    assert_eq!([&path("G2 to G3")["attempts"], &path("G0 to G1")["attempts"]], [1, 3]);
    assert!(path("host to G0")["paths_at_once"].is_null());
}

fn an_amd_gpu_is_judged_in_its_fastest_shape() {
    let node = Node::amd(MI300X, 2, 1).gpus(json!({ "temporal_gb_per_s": 20 }));
    let (report, remarks) = node.checked("--only gpu-memory,gpu-to-gpu", 0);
    assert_eq!(remarks, [""; 0]);
    assert_eq!(report["tests"][0]["transfers"][0]["shape"]["cache-hint"], "both");
}
