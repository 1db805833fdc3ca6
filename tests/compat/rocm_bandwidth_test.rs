//! `busmark as rocm-bandwidth-test`.

use harness::Finished;
use serde_json::json;

use crate::consumers::azure_rocm;
use crate::rig::Rig;
use crate::rig::Vendor::Amd;
use crate::{assert_holds, assert_near, node};

fn run(rig: &Rig, arguments: &str) -> Finished {
    rig.busmark(&format!("as rocm-bandwidth-test {arguments}"))
}

/// This host's NUMA nodes come first.
fn first_gpu() -> usize {
    run(&Rig::new(Amd), "-e")
        .exits(0)
        .stdout
        .matches("Device Type:                            CPU")
        .count()
}

/// The cells of the matrix under this title.
fn matrix<'a>(text: &'a str, title: &str) -> Vec<Vec<&'a str>> {
    let table = text.split_once(title).unwrap().1.split("\n\n\n").next().unwrap();
    table.split("\n\n").skip(2).map(|row| row.split_whitespace().skip(1).collect()).collect()
}

#[test]
fn azure_reads_the_one_way_matrix() {
    let links = json!([
        { "from": 1, "to": "host", "gb_per_s": 5.0 },
        { "from": 2, "to": 5, "gb_per_s": 10.0 },
    ]);
    let (are_gpus, rates) = azure_rocm(&run(&node(Amd, links), "-a -m 1").exits(0).stdout);
    let gpu = first_gpu();
    assert_eq!(are_gpus, [vec![false; gpu], vec![true; 8]].concat());
    assert_eq!((rates.len(), rates[0].len(), rates[0][0]), (gpu + 8, gpu + 8, None));
    let cells =
        [(0, gpu + 1, 25.0), (gpu + 1, 0, 5.0), (gpu + 2, gpu + 5, 10.0), (gpu + 5, gpu + 2, 50.0)];
    for (from, to, rate) in cells.into_iter().chain([(gpu, gpu, 2000.0)]) {
        assert_near(rates[from][to].unwrap(), rate);
    }
}

#[test]
fn the_default_run_adds_the_two_way_matrix() {
    let rig = Rig::new(Amd).with(json!({ "gpus": 1 })).env("ROCM_BW_ITER_CNT", "1");
    let (text, gpu) = (run(&rig, "").exits(0).stdout, first_gpu());
    assert!(text.starts_with(&format!("{}\n", ".".repeat(3 * gpu + 1))), "{text}");
    assert_holds(&text, "rocm-bandwidth-test (rocm_bandwidth -a + rocm_bandwidth -A)\n");
    assert_eq!(matrix(&text, "Unidirectional copy peak")[0][gpu], "25.000");
    let two_way = matrix(&text, "Bidirectional copy peak");
    assert_eq!([two_way[0][gpu], two_way[gpu][0], two_way[gpu][gpu]], ["50.000", "50.000", "N/A"]);
}

#[test]
fn named_devices_get_a_table_of_sizes() {
    let (rig, gpu) = (Rig::new(Amd), first_gpu());
    let expected = format!(
        "================ Dst Device Id: {gpu} Dst Device Type: Gpu ================\n\n\
         Data Size      Avg Time(us)   Avg BW(GB/s)   Min Time(us)   Peak BW(GB/s)  \n\
         1 MB           41.943         25.000         41.943         25.000         \n2 MB  "
    );
    assert_holds(&run(&rig, &format!("-s 0 -d {gpu} -m 2,1")).exits(0).stdout, &expected);
    let both = run(&rig, &format!("-b {gpu},{} -m 1", gpu + 1)).exits(0).stdout;
    assert_eq!(both.matches("Bidirectional Benchmark Result").count(), 1);
    assert_holds(&both, "1 MB           20.972         100.000");
    let small = run(&rig, &format!("-s {gpu} -d 0 -l")).exits(0).stdout;
    assert!(small.contains("\n1 Bytes ") && small.contains("\n512 KB "), "{small}");
}

#[test]
fn the_topology_shows_a_pair_without_access_and_its_copy_is_refused() {
    let rig = node(Amd, json!([{ "from": 0, "to": 1, "access": false, "pcie_hops": 2 }]));
    let (text, gpu) = (run(&rig, "-t").exits(0).stdout, first_gpu());
    assert_eq!(matrix(&text, "Inter-Device Access")[gpu][gpu..][..3], ["1", "0", "1"]);
    assert_eq!(matrix(&text, "Inter-Device Link Type")[gpu][gpu..][..3], ["N/A", "P", "X"]);
    let distances = matrix(&text, "Inter-Device Numa Distance");
    assert_eq!(
        [distances[gpu][0], distances[gpu][gpu], distances[gpu][gpu + 2]],
        ["20", "0", "15"]
    );
    run(&rig, &format!("-s {gpu} -d {}", gpu + 1)).is_refused_with("no access");
}

#[test]
fn corruption_fails_with_or_without_validation() {
    let (rig, gpu) =
        (node(Amd, json!([{ "from": 0, "to": 1, "fault": "flips-bits" }])), first_gpu());
    let text = run(&rig, "-v -m 1").exits(3).stdout;
    assert_eq!(matrix(&text, "Data Path Validation")[gpu][gpu..][..3], ["PASS", "FAIL", "PASS"]);
    let run = run(&rig, &format!("-s {gpu} -d {} -m 1", gpu + 1)).exits(3);
    assert_holds(&run.stdout, "1 MB           FAIL");
    assert_holds(&run.stderr, "G0->D0->G1 corrupted the data");
}

#[test]
fn bad_input_is_named() {
    let rig = Rig::new(Amd);
    for (arguments, words) in [
        ("-s 0 -d 99", "no device 99"),
        ("-s 0", "-d <LIST>"),
        ("-a -d 1", "cannot be used"),
        ("-a -A", "cannot be used"),
        ("-t -m 1", "cannot be used"),
        ("-b 0", "nothing to copy"),
        ("-a -m 1,2", "only one size"),
        ("-a -l", "-l needs"),
        ("-a -c", "-c is not supported"),
        ("-K 0,1", "-K are not supported"),
    ] {
        run(&rig, arguments).is_refused_with(words);
    }
    for variable in ["ROCM_BW_SLEEP_TIME", "ROCM_BW_ITER_CNT"] {
        run(&rig.clone().env(variable, "-1"), "-a").is_refused_with(variable);
    }
}

#[test]
fn the_plug_in_tb_is_transferbench() {
    let rig =
        node(Amd, json!([{ "from": 0, "to": 1, "gb_per_s": 10.0 }])).with(json!({ "gpus": 2 }));
    for command in ["run tb", "plugin --run tb"] {
        let text = run(&rig, &format!("{command} cmdline 1M 1 4 G0 D0 G1")).exits(0).stdout;
        assert_holds(&text, "TransferBench v");
        assert_holds(&text, " 10.000 GB/s");
    }
    run(&rig, "run hello").is_refused_with("only `run tb`");
}
