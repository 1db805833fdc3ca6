//! `collective` on real MPI libraries, and with a GPU on the real NCCL.

use std::path::PathBuf;
use std::process::Command;

use harness::{Finished, Running, Trial, assert_holds, busmark, note_codes, run, trials};
use serde_json::{Value, json};

use crate::launchers::{Mpi, faults, free_address, list};
use crate::standin::{Rig, Vendor};

const IN_PLACE: &str = "all-reduce,all-gather,reduce-scatter,broadcast,reduce,gather,scatter";
/// What strikes the 13th call of rank 1, the kind of the fault, and the culprit's direction and words.
const DAMAGE: [(&str, &str, &str, &str); 6] = [
    ("omit", "missing", "send", "contribution is missing"),
    ("double", "foreign", "send", "contribution is doubled"),
    ("repeat", "stale", "send", "contribution is that of an earlier call"),
    ("lose", "missing", "receive", "never wrote it"),
    ("age", "stale", "receive", "result of an earlier call"),
    ("flip", "bits", "receive", "element 512 is"),
];
const STRUCK: &str = "all-reduce --type u32 --size 4K";

pub fn all() -> Vec<Trial> {
    let mut all =
        trials![true; what_cannot_work_is_refused_by_name, a_missing_library_is_an_answer];
    all.extend(trials![Mpi::Open.is_installed();
        every_collective_verifies_under_open_mpi,
        groups_run_side_by_side_with_labelled_rates,
        one_damaged_mpi_call_names_its_rank,
        a_wrong_value_on_all_ranks_blames_none,
        smaller_groups_find_the_rank_that_spoils_every_sum,
        a_call_that_never_ends_leaves_a_report,
    ]);
    all.extend(trials![Mpi::Mpich.is_installed(); every_collective_verifies_under_mpich, only_a_gpu_aware_mpi_gets_gpu_memory]);
    all.extend(trials![false;
        gpu_every_collective_verifies_under_nccl,
        gpu_one_damaged_nccl_call_names_its_rank,
        gpu_check_runs_an_all_reduce_across_its_ranks,
        gpu_a_dead_or_absent_rank_ends_the_rest,
    ]);
    all
}

fn what_cannot_work_is_refused_by_name() {
    for (arguments, words) in [
        ("all-gather --op max", "--op would have no effect"),
        ("all-reduce --root 1", "--root would have no effect"),
        ("all-reduce --transport mpi", "mpirun or srun"),
        ("all-reduce --type f8", "--type"),
        ("all-reduce --group-by mod:0", "--group-by"),
    ] {
        run(&mut busmark(&format!("collective {arguments}"))).is_refused_with(words);
    }
}

fn a_missing_library_is_an_answer() {
    let environment = tempfile::tempdir().unwrap();
    let refuses = |vendor, flags: &str, words: &str| {
        let mut command = busmark(&format!("collective all-reduce {flags}"));
        run(Rig::new(vendor).apply_to(&mut command).env("VIRTUAL_ENV", environment.path()))
            .is_refused_with(words);
    };
    refuses(
        Vendor::Nvidia,
        "--nccl-lib libm.so.6",
        "is no NCCL of 2.7 or later: it lacks ncclGetVersion",
    );
    refuses(Vendor::Amd, "--nccl-lib /nowhere/librccl.so", "--nccl-lib: /nowhere/librccl.so");
    let folder = environment.path().join("lib/python3.12/site-packages/nvidia/nccl/lib");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libnccl.so.2"), "broken").unwrap();
    refuses(Vendor::Nvidia, "", &folder.display().to_string());
}

fn by_mpi(mpi: Mpi, ranks: u32, variables: &[String], arguments: &str) -> Finished {
    run(&mut mpi.launch_any(
        ranks,
        variables,
        &format!("collective {arguments} --transport mpi --format json"),
    ))
}

#[track_caller]
fn assert_verified(finished: Finished, tests: usize, ranks: usize) -> Value {
    let report = finished.exits(0).json();
    assert_eq!(list(&report["tests"]).len(), tests);
    for test in list(&report["tests"]) {
        assert_eq!((&test["status"], list(&test["transfers"]).len()), (&json!("pass"), ranks));
    }
    report
}

fn every_collective_verifies(mpi: Mpi, ranks: u32) {
    // Both of Debian's libraries get some reductions of `u8` wrong.
    let types = "i8,i32,u32,i64,u64,f32,f64";
    let flags = format!("--size 1000 --iterations 2 --type {types}");
    let count = types.split(',').count();
    let arguments = format!(
        "{IN_PLACE} {flags} --op sum,prod,min,max --placement in-place,out-of-place --root 1"
    );
    assert_verified(by_mpi(mpi, ranks, &[], &arguments), 2 * count * (3 * 4 + 4), ranks as usize);
    let moved = by_mpi(mpi, ranks, &[], &format!("all-to-all,send-receive {flags},bf16"));
    assert_verified(moved, 2 * (count + 1), ranks as usize);
}

fn every_collective_verifies_under_open_mpi() {
    every_collective_verifies(Mpi::Open, 3);
    for (arguments, words) in [
        ("all-reduce --op avg", "MPI has no average"),
        ("reduce --type bf16", "MPI cannot reduce bf16"),
        ("all-to-all --placement in-place", "cannot run in place"),
        ("all-gather --size 8", "needs at least 32 B"),
        ("broadcast --root 2", "a group has 2 ranks"),
    ] {
        assert_holds(&by_mpi(Mpi::Open, 2, &[], arguments).exits(2).stderr, words);
    }
}

fn every_collective_verifies_under_mpich() {
    every_collective_verifies(Mpi::Mpich, 2);
}

fn groups_run_side_by_side_with_labelled_rates() {
    let finished =
        by_mpi(Mpi::Open, 6, &[], "all-reduce --size 3K --group-by mod:2 --iterations 130");
    let test = &assert_verified(finished, 1, 6)["tests"][0];
    let figure = |name: &str| test["collective"][name].as_f64().unwrap();
    assert_eq!([figure("group_size"), figure("count")], [3.0, 768.0]);
    assert!((figure("algorithm_gb_per_s") * figure("seconds") * 1e9 - 3072.0).abs() < 1e-6);
    assert!((figure("bus_gb_per_s") / figure("algorithm_gb_per_s") - 4.0 / 3.0).abs() < 1e-9);
    assert_eq!(test["transfers"][5]["checked_bytes"], 130 * 3072);
}

fn struck_by_mpi(kind: &str, flags: &str) -> Finished {
    let library = harness::test_library("faulty-mpi");
    let variables =
        [format!("LD_PRELOAD={}", library.display()), format!("FAULTY_MPI={kind}:1:13")];
    by_mpi(Mpi::Open, 3, &variables, &format!("{STRUCK} {flags}"))
}

fn assert_each_damage_names_rank_1(strike: impl Fn(&str) -> Finished) {
    for (damage, kind, direction, words) in DAMAGE {
        let report = strike(damage).exits(3).json();
        let [culprit] = list(&report["culprits"]) else { panic!("{damage}: {report:#}") };
        assert_eq!(
            (&culprit["rank"], &culprit["direction"]),
            (&json!(1), &json!(direction)),
            "{damage}"
        );
        assert_holds(culprit["text"].as_str().unwrap(), words);
        assert!(
            faults(&report).iter().all(|fault| fault["kind"] == kind && fault["iteration"] == 12),
            "{damage}"
        );
        assert!(report["tests"][0]["collective"]["seconds"].is_null());
        assert_eq!(
            Vec::from_iter(list(&report["ranks"]).iter().map(|rank| &rank["status"])),
            ["pass", "corrupt", "pass"]
        );
    }
}

fn one_damaged_mpi_call_names_its_rank() {
    assert_each_damage_names_rank_1(|kind| struck_by_mpi(kind, ""));
}

fn a_wrong_value_on_all_ranks_blames_none() {
    let report = struck_by_mpi("flip-everywhere", "").exits(3).json();
    assert_eq!((list(&report["culprits"]).len(), faults(&report).len()), (0, 3));
    assert_eq!(note_codes(&report["tests"][0]), ["no-culprit"]);
}

fn smaller_groups_find_the_rank_that_spoils_every_sum() {
    let report = struck_by_mpi("spoil", "").exits(3).json();
    assert_only_rank_1_is_found(&report);
}

fn assert_only_rank_1_is_found(report: &Value) {
    let [culprit] = list(&report["culprits"]) else { panic!("{report:#}") };
    assert_eq!((&culprit["rank"], note_codes(&report["tests"][0])), (&json!(1), vec![]));
    assert_holds(culprit["text"].as_str().unwrap(), "with each partner");
}

fn only_a_gpu_aware_mpi_gets_gpu_memory() {
    let run_with = |variables: &[String]| {
        let arguments = format!("collective {STRUCK} --transport mpi --memory gpu --format json");
        run(Rig::new(Vendor::Nvidia).apply_to(&mut Mpi::Mpich.launch_any(2, variables, &arguments)))
    };
    assert_holds(&run_with(&[]).exits(2).stderr, "GPU-aware");
    let library = format!("LD_PRELOAD={}", harness::test_library("faulty-mpi").display());
    let report = run_with(&[library, "FAULTY_MPI_CUDA=1".into(), "FAULTY_MPI=flip:1:13".into()])
        .exits(3)
        .json();
    assert_eq!((&report["culprits"][0]["device"], faults(&report).len()), (&json!("G4"), 1));
}

fn a_call_that_never_ends_leaves_a_report() {
    let report = struck_by_mpi("skip", "--timeout 2").exits(4).json();
    assert_holds(report["tests"][0]["reason"].as_str().unwrap(), "MPI_Allreduce");
}

fn by_nccl(ranks: usize, arguments: &str, prepare: impl Fn(&mut Command)) -> Finished {
    on_one_gpu(ranks, &format!("collective {arguments}"), prepare)
}

/// Rank 0's output. The ranks pass for hosts of their own, which lets them share one GPU.
fn on_one_gpu(ranks: usize, arguments: &str, prepare: impl Fn(&mut Command)) -> Finished {
    let port = free_address().port().to_string();
    let start = |rank: usize| {
        let mut command = busmark(&format!("{arguments} --gpus 0 --join --format json"));
        command.envs([
            ("MASTER_ADDR", "127.0.0.1"),
            ("BUSMARK_PORT", &port),
            ("WORLD_SIZE", &ranks.to_string()),
        ]);
        command.envs(["RANK", "NCCL_HOSTID"].map(|name| (name, rank.to_string())));
        command.envs([
            ("NCCL_SOCKET_IFNAME", "lo"),
            ("NCCL_NET", "Socket"),
            ("NCCL_RAS_ENABLE", "0"),
            ("NCCL_MY_TOKEN", "secret"),
        ]);
        prepare(&mut command);
        harness::start(&mut command)
    };
    let started: Vec<_> = (0..ranks).map(start).collect();
    Vec::from_iter(started.into_iter().map(Running::finish)).swap_remove(0)
}

fn gpu_every_collective_verifies_under_nccl() {
    for ranks in 1..=4 {
        let verifies = |arguments: &str, tests| {
            assert_verified(
                by_nccl(ranks, &format!("{arguments} --iterations 2"), |_| ()),
                tests,
                ranks,
            )
        };
        verifies(
            "all-reduce --size 10001 --type i8,u8,i32,u32,i64,u64,f16,bf16,f32,f64 --op sum,prod,min,max,avg",
            50,
        );
        verifies(
            &format!(
                "{IN_PLACE} --size 1M --type f32,bf16 --placement in-place,out-of-place --root {}",
                ranks - 1
            ),
            28,
        );
        let library = &verifies("all-to-all,send-receive --size 1M", 2)["collective_library"];
        assert_eq!(library["transports"].to_string().contains("NET/Socket"), ranks > 1);
        assert!(
            library["settings"]["NCCL_NET"] == "Socket" && !library.to_string().contains("secret")
        );
    }
}

fn struck_by_nccl(kind: &str, flags: &str) -> Finished {
    let listed = by_nccl(1, "all-reduce --dry-run", |_| ()).json();
    let real = listed["collective_library"]["path"].as_str().unwrap();
    // A machine without cargo has it beside the binary.
    let beside = harness::binary().with_file_name("libfaulty_mpi.so");
    let wrapper: PathBuf =
        if beside.exists() { beside } else { harness::test_library("faulty-mpi") };
    by_nccl(3, &format!("{STRUCK} {flags} --nccl-lib {}", wrapper.display()), |command| {
        command.envs([
            ("FAULTY_MPI", &*format!("{kind}:1:13")),
            ("FAULTY_MPI_NCCL", real),
            ("FAULTY_MPI_CUDA", "1"),
        ]);
    })
}

fn gpu_one_damaged_nccl_call_names_its_rank() {
    assert_each_damage_names_rank_1(|kind| struck_by_nccl(kind, ""));
    assert_only_rank_1_is_found(&struck_by_nccl("spoil", "").exits(3).json());
}

fn gpu_check_runs_an_all_reduce_across_its_ranks() {
    let report = on_one_gpu(2, "check --only collective --size 1M", |_| ()).exits(0).json();
    let path = &report["check"]["nodes"][1]["paths"][0];
    assert_eq!([&path["kind"], &path["verdict"]], ["collective", "pass"], "{:#}", report["check"]);
    assert_eq!(report["collective_library"]["transports"], json!(["NET/Socket"]));
}

fn gpu_a_dead_or_absent_rank_ends_the_rest() {
    for kind in ["die", "skip"] {
        let report = struck_by_nccl(kind, "--timeout 10").exits(4).json();
        assert_eq!(report["tests"][0]["status"], "error", "{kind}");
    }
}
