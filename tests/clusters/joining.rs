//! How ranks find one another, and what they say when they cannot.

use harness::{Trial, assert_holds, busmark, run, trials};

use crate::launchers::{Mpi, list};
use crate::network::{self, Network};
use crate::rig::BRIEF;

pub fn all() -> Vec<Trial> {
    let mut all = trials![true; a_process_that_inherits_world_size_says_that_it_is_alone];
    all.extend(trials![network::can_be_made();
            pods_join_once_the_name_of_the_first_resolves,
            hosts_do_not_join_without_a_token,
    gpus_reach_another_host_only_within_a_pod,
        ]);
    all.extend(trials![Mpi::Mpich.is_installed();
        hydra_s_port_mode_is_refused,
        a_missing_cray_transport_library_is_named,
    ]);
    all
}

fn copy() -> String {
    format!("run C0->C0->C0 {BRIEF}")
}

fn a_process_that_inherits_world_size_says_that_it_is_alone() {
    let inheriting = |flags| {
        let mut command = busmark(&format!("{} {flags}", copy()));
        run(command.env("WORLD_SIZE", "8").env("RANK", "3")).exits(0).stderr
    };
    assert_holds(&inheriting(""), "WORLD_SIZE is 8, but this process runs alone");
    assert_eq!(inheriting("--local"), "");
}

/// As an indexed Kubernetes job starts them, last first.
const PODS: &str = "hosts 3
    for n in 3 2 1; do
      JOB_COMPLETION_INDEX=$((n - 1)) MASTER_ADDR=job-0.job record node$n on $n \
        busmark run 'C0->C0->C0' --size 64K --join --ranks 3 --format json &
    done";

fn pods_join_once_the_name_of_the_first_resolves() {
    let network =
        Network::run(&format!("{PODS}; sleep 1; echo 10.9.0.1 job-0.job >>hosts; wait"), &[]);
    let report = network.recorded("node1").exits(0).json();
    let hosts = Vec::from_iter(list(&report["ranks"]).iter().map(|rank| &rank["host"]));
    assert_eq!(hosts, ["node1", "node2", "node3"]);
}

fn hosts_do_not_join_without_a_token() {
    let network = Network::run(&format!("unset BUSMARK_TOKEN; {PODS}; wait"), &[]);
    for host in ["node1", "node3"] {
        assert_holds(&network.recorded(host).exits(2).stderr, "BUSMARK_TOKEN");
    }
}

fn hydra_s_port_mode_is_refused() {
    let mut command = crate::launchers::isolated_shell(r#"exec mpirun.mpich -pmi-port -np 2 "$@""#);
    let finished = run(command.arg(harness::binary()).args(copy().split(' ')));
    assert_holds(&finished.exits(2).stderr, "without -pmi-port");
}

fn a_missing_cray_transport_library_is_named() {
    let cray = ["MPICH_GPU_SUPPORT_ENABLED=1".into(), "CRAY_MPICH_VERSION=8.1.30".into()];
    let finished = run(&mut Mpi::Mpich.launch_any(2, &cray, &copy()));
    assert_holds(&finished.exits(2).stderr, "libmpi_gtl_cuda.so");
}

fn gpus_reach_another_host_only_within_a_pod() {
    let library = crate::standin::library_folder().display();
    let run = |name: &str, settings: &str| {
        format!(
            "for n in 1 2; do
               LD_LIBRARY_PATH={library} CUDA_VISIBLE_DEVICES=0,1 GPU_STANDIN='{settings}' \\
               RANK=$((n - 1)) WORLD_SIZE=2 MASTER_ADDR=node1 record {name}$n on $n \\
                 busmark run 'R0G0->R0G0->R1G1' 'R0G0->R1D1->R1G1' {BRIEF} --join &
             done; wait\n"
        )
    };
    let damaging = r#"{"pod": true, "links": [{"from": 0, "to": 1, "fault": "flips-bits"}]}"#;
    let runs = [run("pod", r#"{"pod": true}"#), run("damaging", damaging), run("apart", "{}")];
    let network = Network::run(&format!("hosts 2\n{}", runs.concat()), &[]);
    network.recorded("pod1").exits(0);
    network.recorded("damaging1").exits(3);
    assert_holds(&network.recorded("apart1").exits(4).stdout, "IMEX");
}
