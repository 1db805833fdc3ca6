//! `busmark as bandwidthTest`.

use serde_json::json;

use crate::consumers::{autopilot, superbench_bandwidth_test};
use crate::rig::Rig;
use crate::rig::Vendor::Nvidia;
use crate::{assert_holds, node};

const SMALL: &str = "as bandwidthTest --mode=range --start=5000 --end=12000 --increment=5000";

#[test]
fn autopilot_reads_the_rate_of_the_gpu_that_it_names() {
    let rig = node(Nvidia, json!([{ "from": "host", "to": 7, "gb_per_s": 12.5 }]));
    let run = rig.busmark("as bandwidthtest --htod --memory=pinned --device=7 --csv").exits(0);
    assert_eq!(autopilot(&run), Some(12.5));
    let line = "bandwidthTest-H2D-Pinned, Bandwidth = 12.5 GB/s, Time = 0.00256 s, \
                Size = 32000000 bytes, NumDevsUsed = 1\nResult = PASS\n";
    assert_holds(&run.stdout, line);
}

#[test]
fn superbench_reads_each_direction_and_a_local_copy_counts_twice() {
    let rig = node(Nvidia, json!([{ "from": 0, "to": "host", "gb_per_s": 20.0 }]));
    for (direction, rate) in [("htod", 25.0), ("dtoh", 20.0), ("dtod", 2000.0)] {
        let range = "mode=range start=100000 end=200000 increment=100000";
        let run =
            rig.busmark(&format!("as bandwidthTest --{direction} {range} memory=pinned --csv"));
        assert_eq!(superbench_bandwidth_test(&run.exits(0).stdout), Some(rate));
    }
}

#[test]
fn the_table_adds_up_all_gpus() {
    let run = Rig::new(Nvidia).busmark(&format!("{SMALL} --device=all -DTOH --wc")).exits(0);
    let expected = " Range Mode

 Device to Host Bandwidth, 8 Device(s)
 PINNED Memory Transfers
 Write-Combined Memory Writes are Enabled   Transfer Size (Bytes)\tBandwidth(GB/s)
   5000\t\t\t\t200.0
   10000\t\t\t200.0

Result = PASS
";
    assert_holds(&run.stdout, expected);
}

#[test]
fn an_option_without_effect_is_warned_of() {
    let run = Rig::new(Nvidia).busmark(&format!("{SMALL} --memory=pageable --wc --csv")).exits(0);
    assert_eq!(run.stderr, "warning: --wc has no effect on pageable memory\n");
    let labels = run.stdout.lines().filter_map(|line| line.strip_prefix("bandwidthTest-"));
    let labels: Vec<_> = labels.step_by(2).map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(labels, ["H2D-Paged", "D2H-Paged", "D2D"]);
}

#[test]
fn corruption_fails_without_a_rate() {
    let rig = node(Nvidia, json!([{ "from": "host", "to": 2, "fault": "drops-writes" }]));
    let run = rig.busmark(&format!("{SMALL} --htod --device=2 --csv")).exits(3);
    assert_eq!((autopilot(&run), superbench_bandwidth_test(&run.stdout)), (None, None));
    assert_holds(&run.stdout, "Result = FAIL");
    assert_holds(&run.stderr, "error: 5000 bytes: C0->D2->G2 corrupted the data\n  missing:");
}

#[test]
fn bad_input_is_named() {
    let rig = Rig::new(Nvidia);
    for (arguments, words) in [
        ("--cputiming", "--cputiming is not supported"),
        ("--htdo", "no option '--htdo'"),
        ("--device 1", "--device needs a value"),
        ("--memory=managed", "pinned or pageable, not 'managed'"),
        ("--mode=range --start=1 --end=2", "needs --increment"),
        ("--mode=range --start=3 --end=2 --increment=1", "beyond --end"),
        ("--mode=range --start=1 --end=2 --increment=0", "above zero"),
        ("--mode=range --start=1 --end=2000000000 --increment=1", "over the limit"),
    ] {
        rig.busmark(&format!("as bandwidthTest {arguments}")).is_refused_with(words);
    }
    let run = rig.busmark("as bandwidthTest --device=8").exits(2);
    assert_holds(&run.stderr, "the last GPU is 7");
}
