//! `busmark as nvbandwidth`.

use harness::Finished;
use serde_json::json;

use crate::consumers::{azure_nvbandwidth, dcgm, superbench_list, superbench_nvbandwidth};
use crate::rig::Rig;
use crate::rig::Vendor::Nvidia;
use crate::{assert_holds, assert_near, node};

const AZURE_CASES: [&str; 3] =
    ["host_to_device_memcpy_ce", "device_to_host_memcpy_ce", "device_to_device_memcpy_read_ce"];

fn briefly(rig: &Rig, arguments: &str) -> Finished {
    rig.busmark(&format!("as nvbandwidth --bufferSize 1 --loopCount 2 {arguments}"))
}

/// Slow from the host to GPU 3, and from GPU 2 to GPU 5, but not the other way.
fn lopsided() -> Rig {
    let links = json!([
        { "from": "host", "to": 3, "gb_per_s": 5.0 },
        { "from": 2, "to": 5, "gb_per_s": 10.0 },
    ]);
    node(Nvidia, links)
}

#[test]
fn superbench_reads_every_listed_case_and_finds_the_slow_links_in_their_cells() {
    let list = briefly(&lopsided(), "--list").exits(0);
    let (indices, names): (Vec<_>, Vec<_>) = superbench_list(&list.stdout).into_iter().unzip();
    assert_eq!((indices, list.stderr.as_str()), ((0..35).collect(), ""));
    let run =
        briefly(&lopsided(), "--skipVerification --disableAffinity --useMean --testSamples 1");
    let found = superbench_nvbandwidth(&run.exits(0).stdout);
    assert_eq!(found.started, names);
    assert_eq!(found.matrices.len(), 35 + 4 * 2);

    // The usual figure, and the cell that differs with its figure.
    let expected = [
        ("host_to_device_memcpy_*", 25.0, Some((0, 3, 5.0))),
        ("device_to_host_memcpy_*", 25.0, None),
        ("host_to_device_bidirectional_memcpy_*", 25.0, Some((0, 3, 5.0))),
        ("device_to_host_bidirectional_memcpy_ce", 25.0, None),
        ("device_to_host_bidirectional_memcpy_sm", 25.0, Some((0, 3, 5.0))),
        ("host_to_all_memcpy_*", 25.0, Some((0, 3, 5.0))),
        ("host_to_all_bidirectional_memcpy_*", 25.0, Some((0, 3, 5.0))),
        ("all_to_host_memcpy_*", 25.0, None),
        ("all_to_host_bidirectional_memcpy_ce", 25.0, None),
        ("device_to_device_memcpy_read_*", 50.0, Some((5, 2, 10.0))),
        ("device_to_device_memcpy_write_*", 50.0, Some((2, 5, 10.0))),
        ("device_to_device_bidirectional_memcpy_read_*_read1", 50.0, Some((5, 2, 10.0))),
        ("device_to_device_bidirectional_memcpy_write_*_write2", 50.0, Some((2, 5, 10.0))),
        // A total is seven copies in the time of the slowest.
        ("all_to_one_write_*", 350.0, Some((0, 5, 70.0))),
        ("all_to_one_read_*", 350.0, Some((0, 2, 70.0))),
        ("one_to_all_write_*", 350.0, Some((0, 2, 70.0))),
        ("one_to_all_read_*", 350.0, Some((0, 5, 70.0))),
        ("device_local_copy", 1000.0, None),
    ];
    for ((name, usual, odd), engine) in expected.into_iter().flat_map(|it| [(it, "ce"), (it, "sm")])
    {
        let name = name.replace('*', engine) + "_bw";
        println!("{name}");
        let (matrix, sum) = &found.matrices[&name];
        assert_near(*sum, matrix.iter().flatten().flatten().sum());
        for (row, column) in (0..matrix.len()).flat_map(|row| (0..8).map(move |it| (row, it))) {
            let odd = odd.filter(|odd| (odd.0, odd.1) == (row, column));
            match matrix[row][column] {
                None => assert!(matrix.len() == 8 && row == column),
                Some(rate) => assert_near(rate, odd.map_or(usual, |odd| odd.2)),
            }
        }
    }
    let cell = |name: &str, row: usize, column: usize| found.matrices[name].0[row][column].unwrap();
    assert_near(cell("device_to_device_bidirectional_memcpy_read_ce_total_bw", 2, 5), 60.0);
    assert_near(
        cell("host_device_latency_sm_lat", 0, 7),
        cell("device_to_device_latency_sm_lat", 0, 1),
    );
    assert!(cell("host_device_latency_sm_lat", 0, 7) >= 1000.0);
}

#[test]
fn azure_finds_nothing_but_rates_after_each_title() {
    let run = briefly(&lopsided(), &format!("-t {} -i 10", AZURE_CASES.join(" "))).exits(0);
    let found = azure_nvbandwidth(&run.stdout);
    let [to_gpu, to_host, peers] = AZURE_CASES.map(|name| &found[name]);
    assert_eq!(to_gpu, &[[25.0, 25.0, 25.0, 5.0, 25.0, 25.0, 25.0, 25.0].map(Some)]);
    assert_eq!(to_host, &[[Some(25.0); 8]]);
    assert_eq!((peers.len(), peers[5][2], peers[5][5]), (8, Some(10.0), None));
}

#[test]
fn dcgm_reads_the_json() {
    let document = briefly(&lopsided(), "-j -i 1 -t 0 6").exits(0).json();
    assert_eq!(document["nvbandwidth"]["CUDA Runtime Version"], 12090);
    assert_near(document["nvbandwidth"]["testcases"][0]["sum"].as_f64().unwrap(), 180.0);
    let [(name, status, matrix), (_, _, stacked)] = &dcgm(&document)[..] else {
        panic!("{document}")
    };
    assert_eq!((*name, status.as_str(), matrix[0][3]), (AZURE_CASES[0], "passed", Some(5.0)));
    assert_eq!((stacked.len(), stacked[0][0], stacked[16 + 2][5]), (24, None, Some(60.0)));
}

#[test]
fn the_text_has_nvbandwidth_s_layout() {
    let rig = Rig::new(Nvidia).with(json!({ "gpus": 1 }));
    let run = briefly(&rig, "-v -i 1 -p device_local device_to_device_lat").exits(0);
    let expected = "\n
Waived: \nRunning device_local_copy.
\tSample 0: Device 0 -> Device 0: 1000.00 GB/s
memcpy local GPU(column) bandwidth (GB/s)
           0
 0   1000.00

SUM device_local_copy 1000.00
MIN device_local_copy 1000.00
MAX device_local_copy 1000.00
AVG device_local_copy 1000.00

NOTE: The reported results";
    assert_holds(&run.stdout, expected);
    assert_eq!(run.stderr, "");
}

#[test]
fn corruption_leaves_no_rate_and_exits_3() {
    let rig = node(Nvidia, json!([{ "from": 6, "to": "host", "fault": "flips-bits" }]));
    let run = briefly(&rig, "-i 1 -t 1 0").exits(3);
    assert_holds(&run.stderr, "G6->D6->P6 corrupted the data\n  bits:");
    let found = superbench_nvbandwidth(&run.stdout);
    assert_eq!(found.failed, [AZURE_CASES[1]]);
    assert_eq!(
        found.matrices["device_to_host_memcpy_ce_bw"].0[0][5..],
        [Some(25.0), None, Some(25.0)]
    );
    let document = briefly(&rig, "-i 1 -j -t 1 0").exits(3).json();
    assert_eq!(dcgm(&document).iter().map(|case| &case.1).collect::<Vec<_>>(), ["error", "passed"]);
    briefly(&rig, "-i 1 -t 1 --skipVerification").exits(0);
}

#[test]
fn a_case_that_does_not_exist_or_cannot_run_exits_2_after_the_others() {
    let rig = Rig::new(Nvidia).with(json!({ "gpus": 1 }));
    let run = briefly(&rig, "-t warp_drive 35 0").exits(2);
    assert_holds(&run.stdout, "ERROR: Testcase index 35 out of bound!\n");
    let found = superbench_nvbandwidth(&run.stdout);
    assert_eq!((found.unsupported, found.matrices.len()), (vec!["warp_drive".into()], 1));
    assert_holds(&briefly(&rig, "-t 0 4").exits(2).stderr, "no two GPUs are peers");
    assert_holds(&briefly(&rig, "-p all_to_one").exits(2).stderr, "no two GPUs are peers");
    assert_holds(&briefly(&rig, "-p host multi").exits(2).stderr, "starts with 'multi'");
}

#[test]
fn bad_input_is_named() {
    let rig = Rig::new(Nvidia);
    for (arguments, words) in
        [("-i 0", "testSamples"), ("-t 0 -p h", "cannot be used"), ("-x", "'-x'")]
    {
        briefly(&rig, arguments).is_refused_with(words);
    }
    assert_holds(&rig.busmark("as nvbandwidth -t 34 -b 4096").exits(2).stderr, "GPU 0");
    let document = briefly(&rig.with(json!({ "init_error": 100 })), "-j").exits(2).json();
    assert_holds(document["nvbandwidth"]["error"].as_str().unwrap(), "no GPU was found");
}
