//! Real Slurm, started in namespaces by `slurm.sh`, once for all these tests.

use std::path::PathBuf;
use std::sync::LazyLock;

use harness::{Trial, assert_holds, trials};

use crate::launchers::{Mpi, list};
use crate::network::{self, Network, culprits};

pub fn all() -> Vec<Trial> {
    let has_mpis = Mpi::Open.is_installed() && Mpi::Mpich.is_installed();
    trials![unpacked().join("usr/sbin/slurmstepd").exists() && has_mpis && network::is_root() && network::can_be_made();
        srun_starts_mpich_by_pmi_2,
        srun_without_a_plugin_falls_back_on_tcp,
        the_acceptance_job_names_the_slow_node_through_pmix,
        slurmd_s_health_check_drains_the_bad_idle_node_and_no_other,
        the_prolog_keeps_a_job_off_a_bad_node,
    ]
}

fn unpacked() -> PathBuf {
    harness::binary().ancestors().nth(2).unwrap().join("slurm")
}

/// The script of docs/recipes.md that holds these words.
fn recipe(words: &str) -> &'static str {
    let mut blocks = include_str!("../../docs/recipes.md").split("```");
    blocks
        .find_map(|block| block.strip_prefix("sh\n").filter(|script| script.contains(words)))
        .unwrap()
}

static SLURM: LazyLock<Network> = LazyLock::new(|| {
    let folders =
        [&unpacked(), crate::standin::library_folder()].map(|path| path.display().to_string());
    let files = [
        ("health", recipe("busmark-health")),
        ("acceptance", recipe("#SBATCH")),
        ("unpacked", &folders[0]),
        ("standin", &folders[1]),
    ];
    Network::run(include_str!("slurm.sh"), &files)
});

#[track_caller]
fn assert_accepted(name: &str, transport: &str) {
    let report = SLURM.recorded(name).exits(0).json();
    assert_eq!(
        Vec::from_iter(list(&report["check"]["nodes"]).iter().map(|node| &node["host"])),
        ["node1", "node2", "node3"]
    );
    let test = &report["check"]["fabric"][0];
    assert_eq!((test["transport"].as_str(), list(&test["links"]).len()), (Some(transport), 6));
}

fn srun_starts_mpich_by_pmi_2() {
    assert_accepted("pmi2", "mpi");
}

fn srun_without_a_plugin_falls_back_on_tcp() {
    assert_accepted("none", "tcp");
    let refusal = SLURM.recorded("no-token").exits(2).stderr;
    assert!(refusal.contains("--mpi") && refusal.contains("BUSMARK_TOKEN"), "{refusal}");
}

fn the_acceptance_job_names_the_slow_node_through_pmix() {
    assert_holds(&SLURM.read("acceptance.log"), "1 of 3 nodes rejected");
    let report = SLURM.json("fleet.json");
    assert_eq!(
        (culprits(&report), report["check"]["fabric"][0]["transport"].as_str()),
        (vec!["slow node3 send".into()], Some("mpi"))
    );
    assert_eq!(SLURM.read("bad.txt"), "node3\n");
}

fn slurmd_s_health_check_drains_the_bad_idle_node_and_no_other() {
    assert_eq!(SLURM.read("drained-at-first"), "");
    assert_eq!(SLURM.read("drained-by-health-check"), "node2 busmark: G0 corrupt receiving\n");
}

fn the_prolog_keeps_a_job_off_a_bad_node() {
    assert_holds(&SLURM.read("drained-by-prolog"), "\nnode3 ");
    assert!(!SLURM.folder().join("ran-on-a-bad-node").exists());
}
