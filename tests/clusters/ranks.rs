//! `run`, the presets and `peak` on several ranks.

use harness::{Trial, busmark, note_codes, run, trials};
use serde_json::{Value, json};

use crate::launchers::{Mpi, list};
use crate::rig::{BRIEF, start_by_hand};
use crate::standin::{Rig, Vendor};

pub fn all() -> Vec<Trial> {
    let mut all = trials![true;
        eight_ranks_over_tcp,
        a_transfer_runs_only_on_the_ranks_that_it_names,
        a_duration_ends_all_ranks_after_the_same_iteration,
        ranks_of_one_host_divide_its_memory,
        bad_input_is_refused_by_name,
        ranks_with_other_plans_stop,
        each_host_s_file_reads_like_a_run_of_its_own,
        peak_and_stress_cover_all_ranks,
        a_preset_names_the_rank_with_the_slow_link,
        damage_on_one_rank_makes_all_exit_alike,
        a_large_cluster_is_planned_without_its_hosts,
    ];
    all.extend(trials![Mpi::Open.is_installed(); eight_ranks_under_open_mpi]);
    all.extend(trials![Mpi::Mpich.is_installed(); eight_ranks_under_mpich]);
    all
}

fn passes(arguments: &str) -> Value {
    run(&mut busmark(&format!("{arguments} --format json"))).exits(0).json()
}

fn copies() -> String {
    format!("run C0->C0->C0 {BRIEF} --format json")
}

/// Parsing the output also shows that it is one report.
fn assert_eight_copied(report: &Value) {
    let test = &report["tests"][0];
    assert!(list(&report["ranks"]).iter().map(|rank| &rank["status"]).eq([&json!("pass"); 8]));
    let transfers = list(&test["transfers"]);
    for (rank, transfer) in transfers.iter().enumerate() {
        assert_eq!(transfer["spec"], format!("R{rank}C0->R{rank}C0->R{rank}C0"));
        assert_eq!(transfer["checked_bytes"], 2 * 65536);
    }
    let spread = &test["over_ranks"]["rank_gb_per_s"];
    let rates = || transfers.iter().map(|transfer| transfer["gb_per_s"].as_f64().unwrap());
    assert_eq!(spread["count"], 8);
    assert_eq!(spread["lowest"].as_f64(), rates().reduce(f64::min));
    assert_eq!(
        spread["highest"],
        transfers[spread["highest_rank"].as_u64().unwrap() as usize]["gb_per_s"]
    );
    let span = test["span_seconds"].as_f64().unwrap();
    assert_eq!(test["aggregate_gb_per_s"], 8.0 * 65536.0 / span / 1e9);
    assert!(note_codes(report).contains(&"shared-host"));
}

fn eight_ranks_over_tcp() {
    let ranks = start_by_hand((0..8).map(|_| busmark(&copies())).collect());
    let reports: Vec<_> = ranks.into_iter().map(|rank| rank.finish().exits(0).json()).collect();
    assert_eight_copied(&reports[0]);
    assert_eq!(list(&reports[7]["tests"][0]["transfers"]).len(), 1);
    assert_eq!(reports[7]["seed"], reports[0]["seed"]);
}

fn eight_ranks_under(mpi: Mpi, abi: &str) {
    let report = run(&mut mpi.launch_any(8, &[], &copies())).exits(0).json();
    assert_eight_copied(&report);
    assert_eq!(report["mpi"]["abi"], abi);
}

fn eight_ranks_under_open_mpi() {
    eight_ranks_under(Mpi::Open, "openmpi");
}

fn eight_ranks_under_mpich() {
    eight_ranks_under(Mpi::Mpich, "mpich");
}

fn a_transfer_runs_only_on_the_ranks_that_it_names() {
    let report = passes(&format!("run R2C0->R2C0->N R1C0->R1C0->R1C0 --ranks 3 {BRIEF}"));
    let test = &report["tests"][0];
    assert_eq!(test["line"], "R2C0->R2C0->N@64KiB R1C0->R1C0->R1C0@64KiB");
    assert_eq!([&test["transfers"][0]["rank"], &test["transfers"][1]["rank"]], [2, 1]);
    assert_eq!(report["ranks"][0]["status"], "skipped");
}

fn a_duration_ends_all_ranks_after_the_same_iteration() {
    let report = passes("run C0->C0->C0 --ranks 3 --size 64K --duration 200ms");
    let test = &report["tests"][0];
    let moved = 65536 * test["iterations"].as_u64().unwrap();
    assert!(list(&test["transfers"]).iter().all(|transfer| transfer["moved_bytes"] == moved));
}

fn ranks_of_one_host_divide_its_memory() {
    let system = &passes("run C0->C0->N --dry-run")["system"];
    let known = [&system["available_memory_bytes"], &system["numa_nodes"][0]["available_bytes"]];
    let half = known.iter().filter_map(|bytes| bytes.as_u64()).min().unwrap() / 2;
    let command = format!("run C0->C0->N --dry-run --size {half}");
    passes(&command);
    run(&mut busmark(&format!("{command} --ranks 4"))).is_refused_with("one of 4 ranks on a host");
}

fn bad_input_is_refused_by_name() {
    for (arguments, words) in [
        ("run R5C0->R5C0->N --ranks 2", "there is no rank 5"),
        ("run R1C77->R1C0->N --ranks 2", "there is no NUMA node 77"),
        ("run R0C0->R0C0->R1C0 --ranks 2", "a NIC (I or N) can"),
        ("run R0C0->R0I77.0->R1C0 --ranks 2", "there is no NIC 77"),
        ("run C0->C0->N --ranks 2 --unroll 2", "--unroll would have no effect"),
        ("run C0->C0->N --ranks 2 --gid-index 1", "--gid-index would have no effect"),
        ("run C0->C0->N --gid-index 1", "--gid-index would have no effect"),
        ("run -f - --ranks 2", "reaches only rank 0"),
        ("preset nic-rings --memory M", "give G, F or U"),
    ] {
        run(&mut busmark(arguments)).is_refused_with(words);
    }
    let gpus = Rig::new(Vendor::Nvidia);
    gpus.busmark("preset a2a --gid-index 1").is_refused_with("no transfer here uses a NIC");
}

fn ranks_with_other_plans_stop() {
    for (first, second, words) in [
        ("run C0->C0->N --size 1K", "run C0->C0->N --size 2K", "--size is 2048 on rank 1"),
        ("run C0->C0->N", "run N->C0->C0", "'N->C0->C0' on rank 1"),
        ("run C0->C0->N", "run C0->C0->N --offset 4", "the plans differ"),
    ] {
        for rank in start_by_hand(vec![busmark(first), busmark(second)]) {
            rank.finish().is_refused_with(words);
        }
    }
}

fn each_host_s_file_reads_like_a_run_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let files = format!("-o {0}/{{host}}.json -o {0}/all.csv", folder.path().display());
    let whole = passes(&format!("run C0->C0->C0 --ranks 2 {BRIEF} {files}"));
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let own = read(&format!("{}.json", whole["host"].as_str().unwrap()));
    let own: Value = serde_json::from_str(&own).unwrap();
    assert_eq!(own["tests"][0]["line"], "C0->C0->C0@64KiB");
    assert_eq!(read("all.csv").lines().count(), 3);
}

fn peak_and_stress_cover_all_ranks() {
    let peak = run(&mut busmark(&format!("peak --memory C0 --ranks 2 {BRIEF}"))).exits(0).stdout;
    assert!(peak.contains("over the ranks") && peak.contains("2 ranks on 1 host"), "{peak}");
    let stress = passes("preset stress --ranks 3 --tests 4 --transfers 2 --size 64K --executors C");
    assert_eq!(stress["preset"]["totals"]["transfers"], 3 * 4 * 2);
}

/// `a2a` on two ranks of three GPUs, of which the second has this link from GPU 0 to GPU 2.
fn a2a_with(link: Value, format: &str) -> Vec<harness::Finished> {
    let mut odd = json!({ "from": 0, "to": 2 });
    odd.as_object_mut().unwrap().extend(link.as_object().cloned().unwrap());
    let command = |links: Value| {
        let mut command =
            busmark(&format!("preset a2a --size 1M --iterations 2 --format {format}"));
        Rig::new(Vendor::Nvidia).with(json!({ "gpus": 3, "links": links })).apply_to(&mut command);
        command
    };
    let ranks = start_by_hand(vec![command(json!([])), command(json!([odd]))]);
    ranks.into_iter().map(harness::Running::finish).collect()
}

fn a_preset_names_the_rank_with_the_slow_link() {
    let table = a2a_with(json!({ "gb_per_s": 1.0 }), "table").remove(0).exits(0).stdout;
    let widest = table.lines().skip_while(|line| !line.contains("over the ranks")).nth(1).unwrap();
    let words: Vec<_> = widest.split_whitespace().collect();
    assert_eq!(
        [words[..5].join(" "), words[6..8].join(" ")],
        ["GPU 0 to GPU 2", "rank 1"],
        "{table}"
    );
}

fn damage_on_one_rank_makes_all_exit_alike() {
    let ranks = a2a_with(json!({ "fault": "flips-bits" }), "json");
    let report = ranks.into_iter().map(|rank| rank.exits(3)).collect::<Vec<_>>()[0].json();
    assert_eq!([&report["ranks"][0]["status"], &report["ranks"][1]["status"]], ["pass", "corrupt"]);
    let cells = list(&report["preset"]["tables"][0]["cells"]);
    let unrated: Vec<_> = cells.iter().filter(|cell| cell["gb_per_s"].is_null()).collect();
    assert!(unrated.len() == 1 && unrated[0]["status"] == "corrupt", "{unrated:?}");
}

fn a_large_cluster_is_planned_without_its_hosts() {
    let nic = json!({ "ports": [{ "number": 1, "state": "ACTIVE" }] });
    let node = json!({ "cpus": [0], "cores": 1, "memory_allowed": true });
    let system =
        json!({ "available_memory_bytes": 1u64 << 36, "numa_nodes": [node], "nics": vec![nic; 8] });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({ "schema": 1, "status": "pass", "tests": [], "system": system }).to_string(),
    )
    .unwrap();
    let path = file.path().display();
    let report = passes(&format!("preset nic-a2a --dry-run --ranks 128 --hosts-like {path}"));
    let transfers = list(&report["tests"][0]["transfers"]);
    // With their guard bands, 16,256 buffers of 4 MiB would take three huge pages each.
    assert_eq!((transfers.len(), &transfers[0]["bytes"]), (8 * 8 * 127, &json!(2 << 20)));
    passes(&format!("preset nic-rings --dry-run --ranks 4000 --hosts-like {path}"));
}
