//! The `*_perf` programs, read by the rules of the tools that parse nccl-tests.

use harness::{Finished, assert_holds, busmark, run};
use serde_json::{Value, json};

use crate::rig::{Rig, Vendor};

/// The stand-in is the NCCL of a made-up Python environment.
fn perf(mut settings: Value, variables: &[(&str, &str)], arguments: &str) -> Finished {
    let environment = tempfile::tempdir().unwrap();
    let folder = environment.path().join("lib/python3.12/site-packages/nvidia/nccl/lib");
    std::fs::create_dir_all(&folder).unwrap();
    std::os::unix::fs::symlink(
        crate::rig::library_folder().join(Vendor::Nvidia.library()),
        folder.join("libnccl.so.2"),
    )
    .unwrap();
    settings["gpus"] = 8.into();
    let mut command = busmark(&format!("as {arguments} -n 2"));
    run(Rig::new(Vendor::Nvidia)
        .with(settings)
        .apply_to(&mut command)
        .env("VIRTUAL_ENV", environment.path())
        .envs(variables.iter().copied()))
}

fn rows(text: &str) -> Vec<Vec<&str>> {
    let rows = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    rows.map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn each_consumer_finds_its_figures() {
    let text = perf(json!({}), &[], "all_reduce_perf -b 16K -e 64K -f 2 -g 8 -c 1").exits(0).stdout;
    // DCGM
    assert!(text.contains("\n# Out of bounds values : 0 OK\n") && !text.contains("FAILED"));
    // Google's scanner
    let rows = rows(&text);
    assert!(
        rows.len() == 3 && rows.iter().all(|row| row.len() == 13 && row[2] == "float"),
        "{text}"
    );
    assert_eq!(rows[1][..5], ["32768", "8192", "float", "sum", "-1"]);
    // Azure's health checks, Meta's GCM and ROCm's cvs
    let line = text.lines().find(|line| line.contains("bandwidth")).unwrap();
    let average: f64 =
        line.strip_prefix("# Avg bus bandwidth    : ").unwrap().trim().parse().unwrap();
    let of_row = |row: &Vec<&str>, at: usize| {
        row[0].parse::<f64>().unwrap() / row[at].parse::<f64>().unwrap() / 1e3 * 1.75
    };
    let mean = rows.iter().map(|row| of_row(row, 5) + of_row(row, 9)).sum::<f64>() / 6.0;
    assert!((average / mean - 1.0).abs() < 0.01, "{text}");
    // SuperBench
    let heading = text.lines().find(|line| line.contains("busbw")).unwrap();
    assert_eq!(
        Vec::from_iter(heading.split_whitespace().rev().take(4)),
        ["#wrong", "busbw", "algbw", "time"]
    );
    assert_eq!(text.matches("#  Rank ").count(), 8);
}

#[test]
fn each_program_has_its_own_columns() {
    for (program, start, end) in [
        ("all_gather_perf_mpi --minbytes 8 --maxbytes 8", "0 0 float none -1", "0"),
        ("reduce_scatter_perf -b 1000 -e 1000 -d uint32", "960 60 uint32 sum -1", "0"),
        ("alltoall_perf -b 1.5K -e 2K", "1536 96 float none -1", "N/A"),
        ("sendrecv_perf -b 1K -e 1K", "1024 256 float sum -1", "N/A"),
        ("broadcast_perf -b 1K -e 1K -r 3 -c 0", "1024 256 float none 3", "N/A"),
    ] {
        let text = perf(json!({}), &[], &format!("{program} -g 4")).exits(0).stdout;
        let [row] = &rows(&text)[..] else { panic!("{text}") };
        assert_eq!((&*row[..5].join(" "), row[12]), (start, end));
    }
}

#[test]
fn damage_and_a_low_rate_fail() {
    let fault = json!({ "links": [{ "from": 0, "to": 1, "fault": "flips-bits" }] });
    let damaged = perf(fault, &[], "all_reduce_perf -b 16K -e 16K -g 4 -d uint32 -c 0").exits(3);
    assert_eq!(rows(&damaged.stdout)[0][5..9], ["N/A", "N/A", "N/A", "3"]);
    assert_holds(&damaged.stdout, "values : 2 FAILED");
    assert_holds(&damaged.stderr, "G1, in all-reduce");
    let slow =
        perf(json!({}), &[("NCCL_TESTS_MIN_BW", "9000")], "all_reduce_perf -b 1K -e 1K -g 2")
            .exits(1);
    assert!(
        slow.stdout.lines().any(|line| line.contains("bandwidth") && line.ends_with(" FAILED"))
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (flags, words) in [
        ("-G 10", "--cudagraph"),
        ("-J /nowhere/out.json", "cannot write"),
        ("-Z csv -X out.csv", "csv"),
        ("-o mulsum", "mulsum"),
        ("-d f8e4m3", "f8e4m3"),
        ("-b 2G -e 1G", "larger than -e"),
        ("-b 0 -f 2", "sizes"),
        ("-g 9", "GPUs 0 to 8"),
        ("--nonsense 1", "--nonsense"),
    ] {
        perf(json!({}), &[], &format!("all_reduce_perf {flags}")).is_refused_with(words);
    }
}

#[test]
fn both_json_files_have_the_figures_of_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let [kept, numbered, of_cvs] =
        ["a.json", "a.json.0", "cvs.json"].map(|name| folder.path().join(name));
    std::fs::write(&kept, "mine").unwrap();
    let files = format!("-J {} -Z json -X {}", kept.display(), of_cvs.display());
    let variables = [("NCCL_ALGO", "Ring"), ("AWS_SECRET", "x"), ("NCCL_TESTS_SPLIT", "MOD 2")];
    let text =
        perf(json!({}), &variables, &format!("all_reduce_perf -b 1K -e 2K -f 2 -t 4 -N 2 {files}"))
            .exits(0)
            .stdout;
    let read = |path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let (own, cvs, rows) = (read(numbered), read(of_cvs), rows(&text));
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "mine");
    let time = own["results"][3]["in_place"]["time"].as_f64().unwrap();
    assert!((rows[3][9].parse::<f64>().unwrap() / time - 1.0).abs() < 0.01, "{text}");
    assert_eq!(
        (&own["out_of_bounds"]["okay"], &own["config"]["devices"][3]["group"]),
        (&json!("true"), &json!(0))
    );
    assert!(own["env"].to_string().contains("NCCL_ALGO=Ring") && !own.to_string().contains("AWS"));
    // The schema of ROCm's cvs
    let wanted = json!({
        "numCycle": 1, "name": "AllReduce", "size": 2048, "type": "float", "redop": "sum", "inPlace": 1,
        "wrong": "0", "nodes": 1, "ranks": 1, "ranksPerNode": 1, "gpusPerRank": 4, "time": time,
        "algBw": own["results"][3]["in_place"]["alg_bw"], "busBw": own["results"][3]["in_place"]["bus_bw"],
    });
    assert_eq!((cvs.as_array().unwrap().len(), &cvs[7]), (8, &wanted));
    let binary = std::fs::read(harness::binary()).unwrap();
    assert!(binary.windows(18).any(|bytes| bytes == b"--rccl_output_file"));
}
