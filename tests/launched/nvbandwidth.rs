//! nvbandwidth's multinode cases, between ranks that share the stand-in's GPUs.

use harness::{Finished, Trial, assert_holds};
use serde_json::{Value, json};

use crate::ranks::Mpi;
use crate::rig::{Rig, Vendor};

pub fn all() -> Vec<Trial> {
    harness::trials![Mpi::Open.is_installed();
    multinode_cases_find_the_slow_link_between_ranks,
    a_bad_link_between_ranks_leaves_no_rate,
    ranks_join_only_for_a_multinode_case,
    ]
}

/// Three ranks. `link` describes the way from GPU 2 to GPU 0.
fn run(mut link: Value, arguments: &str) -> Finished {
    (link["from"], link["to"]) = (json!(2), json!(0));
    let rig = Rig::new(Vendor::Nvidia).with(json!({ "gpus": 3, "links": [link] }));
    let mut command =
        crate::launched(3, &[], &format!("nvbandwidth -b 1 -i 1 --loopCount 2 {arguments}"));
    let finished = harness::run(rig.apply_to(&mut command));
    assert!(!finished.stderr.contains("misuse"), "{}", finished.stderr);
    finished
}

/// The rows under the case's last heading, with single spaces.
fn rows(text: &str, case: &str) -> Vec<String> {
    let before_sum = text.split_once(&format!("\n\nSUM multinode_{case} ")).expect(text).0;
    let table = before_sum.rsplit("\n\n").next().unwrap();
    let lines = table
        .lines()
        .skip_while(|line| !line.starts_with("memcpy") && !line.starts_with("Bisect"))
        .skip(2);
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn multinode_cases_find_the_slow_link_between_ranks() {
    let text = run(
        json!({ "gb_per_s": 10.0 }),
        "-t 35 40 42 43 44 45 47 multinode_device_to_device_memcpy_write_tma 34",
    )
    .exits(0)
    .stdout;
    assert_eq!(text.matches("\nProcess ").count(), 3);
    let written = ["0 N/A 50.00 50.00", "1 50.00 N/A 50.00", "2 10.00 50.00 N/A"];
    for (case, expected) in [
        (
            "device_to_device_memcpy_read_ce",
            &["0 N/A 50.00 10.00", "1 50.00 N/A 50.00", "2 50.00 50.00 N/A"][..],
        ),
        ("device_to_device_memcpy_write_sm", &written),
        ("device_to_device_memcpy_write_tma", &written),
        (
            "device_to_device_bidirectional_memcpy_write_sm_total",
            &["0 N/A 100.00 60.00", "1 100.00 N/A 100.00", "2 60.00 100.00 N/A"],
        ),
        ("device_to_device_all_to_one_write_sm", &["0 60.00 100.00 100.00"]),
        ("device_to_device_all_from_one_read_sm", &["0 100.00 100.00 60.00"]),
        ("bisect_write_ce", &["0->1 50.00", "1->2 50.00", "2->0 10.00"]),
    ] {
        assert_eq!(rows(&text, case), expected, "{case}");
    }
    assert_eq!(
        ["Waived", "SUM device_local_copy"].map(|words| text.matches(words).count()),
        [1, 1]
    );
}

fn a_bad_link_between_ranks_leaves_no_rate() {
    let run = run(json!({ "fault": "flips-bits" }), "-t 36 -P 4").exits(3);
    assert_eq!(
        rows(&run.stdout, "device_to_device_memcpy_write_ce"),
        ["0 N/A 50.00 50.00", "1 N/A N/A 50.00", "2 N/A N/A N/A"]
    );
    assert_eq!(
        run.stderr.matches("R2G0->R2D0->R0G0 corrupted the data").count(),
        1,
        "{}",
        run.stderr
    );
}

fn ranks_join_only_for_a_multinode_case() {
    assert_eq!(run(json!({}), "-t 34").exits(0).stdout.matches("SUM ").count(), 3);
    assert_holds(&run(json!({}), "-p multinode -P 7").exits(2).stderr, "3 ranks have 6 pairs");
}
