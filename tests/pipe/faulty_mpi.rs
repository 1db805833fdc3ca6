//! A real MPI under a wrapper that misbehaves.

use std::path::PathBuf;
use std::sync::LazyLock;

use harness::{Finished, run};
use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::rig::{self, Mpi, assert_says, faults};

/// Each way, 16 untimed messages and then 16 timed ones, three times over.
const MANY: &str = "--format json --size 4096 --perturb 0 --iterations 3 --repeats 16 --warmups 0";
/// Two sizes, of which the second has the 60th message.
const TWO_SIZES: &str = "--size 1..2 --iterations 1 --repeats 16 --warmups 0 --timeout 2";
const AROUND_THE_THRESHOLD: &str = "--size 256K..512K --iterations 2 --repeats 2";

/// The wrapper's fault, and the kind, offset and length of the first damage that it leaves.
const CASES: [(&str, &str, i64, u64); 9] = [
    ("lose", "missing", 0, 4096),
    ("truncate", "missing", 2048, 2048),
    ("age", "stale", 0, 4096),
    ("shift", "misplaced", 0, 4048),
    ("swap", "misplaced", 0, 2048),
    ("flip", "bits", 2048, 1),
    ("overrun", "overrun", 4096, 8),
    ("lengthen", "overrun", 4096, 0),
    ("scribble", "bits", 0, 1),
];

/// A machine without cargo is given the library beside the binary.
static WRAPPER: LazyLock<PathBuf> = LazyLock::new(|| match rig::is_installed("cargo") {
    true => harness::test_library("faulty-mpi"),
    false => harness::binary().with_file_name("libfaulty_mpi.so"),
});

pub fn all() -> Vec<Trial> {
    let mut all = crate::trials![Mpi::Open.is_installed();
        a_stale_registration_cache_is_caught_by_default,
        a_stale_registration_cache_is_missed_with_reused_buffers,
        a_fault_that_does_not_recur_is_not_blamed_on_the_cache,
        the_watchdog_reports_a_message_that_never_comes,
        a_preposted_receive_tells_a_lost_message_from_a_frozen_rank,
        rank_1_reports_when_rank_0_freezes,
        a_survivor_reports_when_the_launcher_stops_it,
    ];
    all.extend(crate::trials![Mpi::Mpich.is_installed();
        a_frozen_rank_ends_mpich_with_4,
        mpich_goes_on_after_a_lost_message,
        a_draft_outlives_a_launcher_that_kills,
    ]);
    all.extend(crate::trials![false; gpu_buffers_are_checked_on_the_card, gpu_buffers_need_an_mpi_that_takes_them]);
    for (index, case) in CASES.into_iter().enumerate() {
        // Both libraries and both directions get their share.
        let (mpi, sender) = ([Mpi::Open, Mpi::Mpich][index % 2], index / 2 % 2);
        let name = format!("an_mpi_fault_is_named_{}", case.0);
        all.push(crate::trial(&name, mpi.is_installed(), move || is_named(mpi, sender, case)));
    }
    all
}

/// `fault` may be followed by further variables.
fn with_fault(mpi: Mpi, fault: &str, arguments: &str) -> Finished {
    let mut variables = vec![format!("LD_PRELOAD={}", WRAPPER.display())];
    variables.extend(format!("FAULTY_MPI={fault}").split(' ').map(String::from));
    run(&mut mpi.launch(2, &variables, arguments))
}

fn is_named(mpi: Mpi, sender: usize, (fault, kind, offset, length): (&str, &str, i64, u64)) {
    let report = with_fault(mpi, &format!("{fault}:{sender}:53"), &format!("{MANY} --seed 1"))
        .exits(3)
        .json();
    let (test, faults) = (&report["tests"][0], faults(&report));
    let found =
        faults.iter().find(|found| found["kind"] == kind).unwrap_or_else(|| panic!("{faults:#?}"));
    let place = ["iteration", "offset", "length"].map(|field| found[field].clone());
    assert_eq!(json!(place), json!([2, offset, length]));
    let holder = if fault == "scribble" { sender } else { 1 - sender };
    assert_eq!(found["location"], format!("R{holder}"));
    assert!(found["text"].as_str().unwrap().starts_with("message 53 "), "{found}");
    assert_eq!(test["messages"]["corrupt"], 1);
    assert!(test["transfers"][0]["gb_per_s"].is_null() && test["aggregate_gb_per_s"].is_null());
}

fn a_stale_registration_cache_is_caught_by_default() {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let arguments =
        format!("--transport mpi,tcp {AROUND_THE_THRESHOLD} -o {}", file.path().display());
    let table = with_fault(Mpi::Open, "stale-cache", &arguments).exits(3).stdout;
    let parts = [
        "damage: missing, in 6 sizes",
        "smallest failing size: 393213 bytes",
        "unaligned sizes fail too",
        "clean transports: tcp",
        "MPI library: Open MPI",
        "OMPI_MCA_btl=self,vader",
        "OMPI_MCA_btl=self,tcp",
        "a stale registration cache: messages of 393213 B are intact",
        "carried by: pml ob1 over btl vader",
    ];
    for part in parts {
        harness::assert_holds(&table, part);
    }
    let report = read(&file);
    let command = report["pipe"]["transports"][0]["corruption"]["reproduce"].as_str().unwrap();
    let (launch, arguments) = command.rsplit_once(" pipe ").unwrap();
    assert!(launch.starts_with("mpirun -np 2 env "), "{command}");
    let again = with_fault(Mpi::Open, "stale-cache", &format!("{arguments} --format json"));
    let again = again.exits(3).json();
    assert_eq!(rig::transfers(&again).map(|one| &one["bytes"]).collect::<Vec<_>>(), [393_213]);
}

fn a_stale_registration_cache_is_missed_with_reused_buffers() {
    with_fault(Mpi::Open, "stale-cache", &format!("{AROUND_THE_THRESHOLD} --buffers reuse"))
        .exits(0);
}

fn a_fault_that_does_not_recur_is_not_blamed_on_the_cache() {
    let report = with_fault(Mpi::Open, "lose:0:53", MANY).exits(3).json();
    let trial =
        json!({ "bytes": 4096, "corrupt_when_reused": false, "corrupt_when_remapped": false });
    assert_eq!(report["pipe"]["transports"][0]["reuse_trial"], trial);
}

fn read(file: &tempfile::NamedTempFile) -> Value {
    serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap()
}

/// How a run of two sizes ends, and the statuses of the sizes in its file.
fn cut_short(mpi: Mpi, fault: &str) -> (Finished, Vec<Value>) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let finished = with_fault(mpi, fault, &format!("{TWO_SIZES} -o {}", file.path().display()));
    (finished, rig::list(&read(&file)["tests"]).iter().map(|test| test["status"].clone()).collect())
}

#[track_caller]
fn assert_watchdog_reports(mpi: Mpi, fault: &str, reporter: &str) {
    let (finished, statuses) = cut_short(mpi, fault);
    let finished = finished.exits(4);
    assert_says(&finished, "MPI_Recv did not return within 2.00 s");
    assert_says(&finished, &format!("error: {reporter} ("));
    assert_eq!(
        finished.stdout.matches("ERROR: 2 tests, 1 error").count(),
        1,
        "{}",
        finished.stdout
    );
    assert_eq!(statuses, ["pass", "error"]);
}

fn the_watchdog_reports_a_message_that_never_comes() {
    assert_watchdog_reports(Mpi::Open, "swallow:1:60", "rank 0");
}

fn a_preposted_receive_tells_a_lost_message_from_a_frozen_rank() {
    let arguments = format!("{TWO_SIZES} --mpi-form preposted --format json");
    let report = with_fault(Mpi::Open, "swallow:1:60", &arguments).exits(3).json();
    let lost = faults(&report)[0];
    assert_eq!([&lost["kind"], &lost["location"]], ["missing", "R0"]);
    assert_says(&with_fault(Mpi::Open, "freeze:1:60", &arguments).exits(4), "rank 1 (");
}

/// The last of a stream is lost, so its sender waits for a signal and not for a message.
fn mpich_goes_on_after_a_lost_message() {
    let arguments =
        format!("{TWO_SIZES} --mpi-form preposted --mode stream --transport mpi,shm --format json");
    let report = with_fault(Mpi::Mpich, "swallow:0:64", &arguments).exits(3).json();
    let statuses = rig::list(&report["tests"]).iter().map(|test| &test["status"]);
    assert_eq!(Vec::from_iter(statuses), ["pass", "corrupt", "pass", "pass"]);
    assert_eq!(faults(&report)[0]["kind"], "missing");
}

fn rank_1_reports_when_rank_0_freezes() {
    assert_watchdog_reports(Mpi::Open, "freeze:0:60", "rank 1");
}

fn a_frozen_rank_ends_mpich_with_4() {
    assert_watchdog_reports(Mpi::Mpich, "freeze:1:60", "rank 0");
}

fn a_survivor_reports_when_the_launcher_stops_it() {
    let (finished, statuses) = cut_short(Mpi::Open, "die:1:60");
    assert_ne!(finished.status, Some(0));
    assert!(
        statuses.iter().any(|status| status == "interrupted" || status == "error"),
        "{statuses:?}"
    );
}

fn a_draft_outlives_a_launcher_that_kills() {
    let (finished, statuses) = cut_short(Mpi::Mpich, "die:1:60");
    assert_ne!(finished.status, Some(0));
    assert!(statuses.contains(&json!("error")), "{statuses:?}");
}

fn gpu_buffers_are_checked_on_the_card() {
    let on_card = |fault: &str, arguments: &str| {
        with_fault(
            Mpi::Open,
            &format!("{fault} FAULTY_MPI_CUDA=1"),
            &format!("--memory G0 {arguments}"),
        )
    };
    let ladder = "--format json --size 1..4M --iterations 2 --repeats 2 --send-offset 3";
    let report = on_card("none", ladder).exits(0).json();
    assert_eq!(report["tests"][0]["transfers"][0]["spec"], "R0G0<-mpi->R1G0");
    for (fault, kind) in [("lose", "missing"), ("age", "stale"), ("flip", "bits")] {
        let report = on_card(&format!("{fault}:0:53"), MANY).exits(3).json();
        assert_eq!([&faults(&report)[0]["kind"], &faults(&report)[0]["location"]], [kind, "R1G0"]);
    }
}

fn gpu_buffers_need_an_mpi_that_takes_them() {
    let finished = with_fault(Mpi::Open, "none", "--memory G0").exits(2);
    assert_says(&finished, "does not say that it is GPU-aware");
}
