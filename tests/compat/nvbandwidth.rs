//! `busmark as nvbandwidth`.

use harness::Finished;
use serde_json::json;

use crate::consumers::{azure_nvbandwidth, dcgm, superbench_list, superbench_nvbandwidth};
use crate::rig::Vendor::Nvidia;
use crate::rig::{Rig, Vendor, library_folder};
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
fn a_case_that_does_not_exist_exits_2_after_the_others() {
    let rig = Rig::new(Nvidia).with(json!({ "gpus": 1 }));
    let run = briefly(&rig, "-t warp_drive 35 0").exits(2);
    assert_holds(&run.stdout, "ERROR: Testcase index 35 out of bound!\n");
    let found = superbench_nvbandwidth(&run.stdout);
    assert_eq!((found.unsupported, found.matrices.len()), (vec!["warp_drive".into()], 1));
    assert_holds(&briefly(&rig, "-p host multi").exits(2).stderr, "starts with 'multi'");
}

#[test]
fn a_waived_case_exits_0_and_is_warned_of_if_it_was_expected() {
    let rig = Rig::new(Nvidia).with(json!({ "gpus": 1 }));
    for arguments in ["-t 0 4", "-p all_to_one"] {
        let run = briefly(&rig, arguments).exits(0);
        assert_holds(&run.stdout, "Waived: \n");
        assert_holds(&run.stderr, "_ce was waived: no two GPUs are peers");
    }
}

#[test]
fn the_two_ways_of_a_split_kernel_are_both_checked() {
    for (from, to, copy) in
        [(json!(0), json!("host"), "G0->G0->P0"), (json!("host"), json!(0), "P0->G0->G0")]
    {
        for vendor in Vendor::BOTH {
            let links = json!([{ "from": from, "to": to, "fault": "flips-bits" }]);
            let run =
                briefly(&node(vendor, links).with(json!({ "gpus": 1 })), "-i 1 -t 18").exits(3);
            assert_holds(&run.stderr, &format!("{copy} corrupted the data"));
            assert_eq!(run.stderr.matches("corrupted the data").count(), 1);
        }
    }
}

/// Three GPUs, slow from GPU 2 to GPU 1, in the manner of 0.11.
fn newer() -> Rig {
    let links = json!([{ "from": 2, "to": 1, "gb_per_s": 10.0, "latency_ns": 3000.0 }]);
    node(Nvidia, links).with(json!({ "gpus": 3 })).env("BUSMARK_NVBANDWIDTH_VERSION", "0.11")
}

#[test]
fn the_variable_selects_the_indices_and_cases_of_0_11() {
    let list = briefly(&newer(), "-l").exits(0).stdout;
    let list = superbench_list(&list);
    assert_eq!(
        (list.len(), list[38].1, list[44].1),
        (45, "device_local_copy", "device_to_device_latency_counted")
    );
    let text = briefly(&newer(), "-t 34 35 36 37 38 39 40 41 42 43 44").exits(0).stdout;
    let found = superbench_nvbandwidth(&text);
    for (name, row, column, figure) in [
        ("device_to_device_memcpy_read_tma_bw", 1, 2, 10.0),
        ("device_to_device_memcpy_read_tma_bw", 2, 1, 50.0),
        ("device_to_device_memcpy_write_tma_bw", 2, 1, 10.0),
        ("device_to_device_bidirectional_memcpy_write_tma_total_bw", 2, 1, 60.0),
        ("device_local_copy_sm_bw", 0, 2, 1000.0),
        ("device_local_copy_tma_bw", 0, 2, 1000.0),
        ("device_local_read_sm_bw", 0, 2, 2000.0),
        ("device_local_write_sm_bw", 0, 2, 2000.0),
        ("device_to_device_latency_tma_lat", 1, 2, 3000.0),
    ] {
        assert_near(found.matrices[name].0[row][column].unwrap(), figure);
    }
    for words in [
        "nvbandwidth Version: v0.11.0\n",
        "CUDA Runtime Version: 12.9 (12090)\nCUDA Driver Version (API): 12.9 (12090)\n",
        "memcpy SM local GPU(column) write-only bandwidth (GB/s)\n",
        "SUM device_local_copy_sm 3000.00\nCOEFFICIENT_OF_VARIATION device_local_copy_sm 0.0000",
        "Waived device_to_device_latency_counted: busmark has no counted bulk write\nNOTE: ",
    ] {
        assert_holds(&text, words);
    }
    // Two buffers of 4096 MiB do not fit, where two of 512 would.
    let rig = newer().with(json!({ "memory_bytes": 2u64 << 30 }));
    assert_holds(&rig.busmark("as nvbandwidth -t 38").exits(2).stderr, "8.0 GiB");
}

#[test]
fn a_new_case_needs_no_variable_if_it_is_named() {
    let rig = Rig::new(Nvidia).with(json!({ "gpus": 2, "architecture": "sm_80" }));
    let started =
        |arguments| superbench_nvbandwidth(&briefly(&rig, arguments).exits(0).stdout).started;
    assert_eq!(
        started("-t 34 device_local_read_sm --ver --use"),
        ["device_local_copy", "device_local_read_sm"]
    );
    assert_eq!(started("-p device_local -H"), ["device_local_copy"]);
    assert_eq!(started("-p device_local_w"), ["device_local_write_sm"]);
    assert_holds(&briefly(&rig, "-t device_local_copy_tma").exits(0).stderr, "GPU 0 has no TMA");
}

#[test]
fn perf_has_a_line_for_each_cell_and_a_verdict() {
    let text = briefly(&newer(), "-F perf -t 5 32").exits(0).stdout;
    assert_eq!(text.matches("&&&& PERF ").count(), 6 + 3);
    assert_holds(
        &text,
        "\n&&&& PERF nvbandwidth/device_to_device_memcpy_write_ce/GPU2/GPU1 10 +GB/s\n",
    );
    assert!(text.ends_with(" -ns\n&&&& nvbandwidth test PASSED\n"), "{text}");
    let rig = newer().with(json!({ "links": [{ "from": 2, "to": 1, "fault": "flips-bits" }] }));
    for case in ["35", "42"] {
        let text = briefly(&rig, &format!("-F perf -t {case}")).exits(3).stdout;
        assert_eq!(text.matches("&&&& PERF ").count(), 5);
        assert!(text.ends_with("test FAILED\n"), "{text}");
    }
    let document = briefly(&newer(), "--format json -t 0 44").exits(0).json();
    assert_eq!(
        dcgm(&document).iter().map(|case| &case.1).collect::<Vec<_>>(),
        ["passed", "waived"]
    );
    assert_eq!(document["nvbandwidth"]["Version Minor"], 11);
}

#[test]
fn a_pair_is_chosen_by_its_uuids() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(
        harness::test_library("nvml-standin"),
        folder.path().join("libnvidia-ml.so.1"),
    )
    .unwrap();
    let folders = format!("{}:{}", library_folder().display(), folder.path().display());
    let rig = newer().env("LD_LIBRARY_PATH", &folders).env("NVML_STANDIN", "[{}, {}, {}]");
    let uuid = |number: u32| format!("{number:08x}-5AD0-4000-8000-000000000000");
    let text = briefly(&rig, &format!("-t 5 --pair {} GPU-{}", uuid(2), uuid(3))).exits(0).stdout;
    let found = &superbench_nvbandwidth(&text).matrices["device_to_device_memcpy_write_ce_bw"];
    assert_eq!(found.0, [[None; 3], [None, None, Some(50.0)], [None, Some(10.0), None]]);
    let absent = briefly(&rig, &format!("-t 5 --pair {} {}", uuid(2), uuid(4))).exits(2);
    assert_holds(&absent.stderr, "has the UUID '00000004-");
}

#[test]
fn bad_input_is_named() {
    let rig = Rig::new(Nvidia);
    for (arguments, words) in [
        ("-i 0", "testSamples"),
        ("-t 0 -p h", "cannot be used"),
        ("-x", "'-x'"),
        ("-P -2", "targetNumPairs"),
        ("--pair a GPU-A", "one GPU twice"),
        ("-j -F perf", "exclude each other"),
        ("--force-le-variant", "no logical endpoints"),
    ] {
        briefly(&rig, arguments).is_refused_with(words);
    }
    briefly(&rig.clone().env("BUSMARK_NVBANDWIDTH_VERSION", "0.9"), "")
        .is_refused_with("0.8 or 0.11");
    assert_holds(&rig.busmark("as nvbandwidth -t 34 -b 4096").exits(2).stderr, "GPU 0");
    let document = briefly(&rig.with(json!({ "init_error": 100 })), "-j").exits(2).json();
    assert_holds(document["nvbandwidth"]["error"].as_str().unwrap(), "no GPU was found");
}
