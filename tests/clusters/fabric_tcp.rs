//! `check` on hosts whose links are real TCP, shaped and broken by the kernel.

use harness::{Trial, assert_holds, trials};

use crate::launchers::{Mpi, list};
use crate::network::{self, Network, culprits};

pub fn all() -> Vec<Trial> {
    let mut all = trials![network::can_be_made();
        five_healthy_hosts_are_accepted,
        a_slow_sender_is_named_and_only_it_is_drained,
        a_slow_receiver_is_named,
        a_lossy_host_is_named,
        a_port_with_too_small_an_mtu_is_named,
        a_host_with_another_mtu_is_named,
        a_dead_pair_costs_only_that_pair,
        two_faults_at_once_with_one_on_rank_0,
        an_absent_and_a_dying_host_are_named_and_the_rest_judged,
    ];
    all.extend(trials![Mpi::Mpich.is_installed(); a_fault_of_the_mpi_library_drains_no_node]);
    all
}

/// Checks five hosts on links of 400 Mb/s with a fault, and expects exactly these culprits.
#[track_caller]
fn blames(fault: &str, flags: &str, wanted: &[&str], bad_hosts: &str) -> (Network, String) {
    let network = Network::run(&format!("hosts 5; shape_all 400mbit; {fault}\ncheck {flags}"), &[]);
    let page = network.recorded("node1").stdout;
    assert_eq!(culprits(&network.json("all.json")), wanted, "{page}");
    assert_eq!(network.read("bad"), bad_hosts);
    assert_eq!(network.read("good").lines().count() + bad_hosts.lines().count(), 5);
    (network, page.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn five_healthy_hosts_are_accepted() {
    let (network, page) = blames("", "--label order=4711", &[], "");
    (1..=5).for_each(|n| drop(network.recorded(&format!("node{n}")).exits(0)));
    for words in ["5 of 5 nodes accepted; order=4711", "by tcp: 10 of 10 pairs", "messages by tcp"]
    {
        assert_holds(&page, words);
    }
    assert_eq!(network.recorded("node2").stdout, "");
    let report = network.json("all.json");
    assert_eq!(
        Vec::from_iter(list(&report["ranks"]).iter().map(|rank| &rank["host"])),
        ["node1", "node2", "node3", "node4", "node5"]
    );
    let rates = list(&report["check"]["fabric"][0]["links"])
        .iter()
        .map(|link| link["gb_per_s"].as_f64().unwrap());
    assert_eq!(rates.filter(|rate| (0.025..0.056).contains(rate)).count(), 20);
}

fn a_slow_sender_is_named_and_only_it_is_drained() {
    let (network, page) = blames(
        "sends_at 3 13mbit",
        "--exit-status own -o '{host}.prom'",
        &["slow node3 eth0 send"],
        "node3\n",
    );
    assert_holds(&page, "Reason: busmark: node3 eth0 slow sending");
    for n in 1..=5 {
        network.recorded(&format!("node{n}")).exits((n == 3).into());
        let metrics = network.read(&format!("node{n}.prom"));
        assert_eq!(
            [metrics.contains("node3"), network.json(&format!("node{n}.json"))["status"] == "slow"],
            [n == 3; 2]
        );
    }

    // The nodes' own reports make the same page.
    let mut merge = harness::busmark("report . --format json --bad-hosts again");
    let merged = harness::run(merge.current_dir(network.folder())).exits(1).json();
    assert_eq!(
        (culprits(&merged), network.read("again")),
        (vec!["slow node3 eth0 send".into()], "node3\n".into())
    );
    assert_eq!(list(&merged["check"]["fabric"][0]["links"]).len(), 20);
}

fn a_slow_receiver_is_named() {
    let (network, _) =
        blames("receives_at 4 200mbit", "--only fabric", &["slow node4 eth0 receive"], "node4\n");
    network.recorded("node2").exits(1);
}

fn a_lossy_host_is_named() {
    let fault = "without_offload; drops 2 meta length gt 1000 numgen random mod 100 lt 3";
    let (_, page) = blames(fault, "--only fabric", &["slow node2 eth0 send"], "node2\n");
    assert_holds(&page, "were sent again");
    assert_holds(&page, "retransmissions +");
}

fn a_port_with_too_small_an_mtu_is_named() {
    let fault = "without_offload; for n in 1 2 3 4 5; do ip -n node$n link set eth0 mtu 9000; ip link set port$n mtu 9000; done
                 ip link set port5 mtu 1500";
    let (_, page) = blames(fault, "--only fabric", &["fail node5 eth0"], "node5\n");
    assert_holds(&page, "a smaller MTU");
}

fn a_host_with_another_mtu_is_named() {
    let (_, page) = blames(
        "ip -n node2 link set eth0 mtu 1400",
        "--only fabric --iterations 2",
        &["fail node2 eth0"],
        "node2\n",
    );
    assert_holds(&page, "its MTU is 1400, and that of most hosts 1500");
}

fn a_dead_pair_costs_only_that_pair() {
    let (network, _) = blames("drops 2 oifname port4", "", &["fail node2 node4"], "node2\nnode4\n");
    let report = network.json("all.json");
    assert_eq!(
        list(&report["check"]["fabric"][0]["links"])
            .iter()
            .filter(|link| link["status"] == "pass")
            .count(),
        18
    );
    assert_eq!(culprits(&network.json("node4.json")), ["fail node4 node2"]);
}

fn two_faults_at_once_with_one_on_rank_0() {
    let fault = "sends_at 1 100mbit; receives_at 1 100mbit; receives_at 5 50mbit";
    let (network, _) =
        blames(fault, "", &["slow node1 eth0", "slow node5 eth0 receive"], "node1\nnode5\n");
    assert_eq!(culprits(&network.json("node1.json")), ["slow node1 eth0"]);
}

fn an_absent_and_a_dying_host_are_named_and_the_rest_judged() {
    // Its own file appears once its own check is done.
    let kill = "until grep -qs '\"verdict\": \"pass\"' node4.json; do sleep 0.05; done; sleep 1; kill -9 $(ip netns pids node4)";
    let script =
        format!("hosts 5; shape_all 400mbit; ({kill}) & present='1 2 4 5' check --timeout 4");
    let network = Network::run(&script, &[]);
    let finished = network.recorded("node1").exits(4);
    assert_eq!(
        culprits(&network.json("all.json")),
        ["error", "error node4"],
        "{}",
        finished.stdout
    );
    assert_holds(&finished.stdout, "rank 2 never arrived");
    assert_eq!([network.read("bad"), network.read("good")], ["node4\n", "node1\nnode2\nnode5\n"]);
    assert_eq!(network.json("node1.json")["status"], "pass");
}

fn a_fault_of_the_mpi_library_drains_no_node() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        format!("LD_PRELOAD={}", harness::test_library("faulty-mpi").display()),
        "FAULTY_MPI=age:0:9".into(),
    ];
    let flags = "check --only messages,fabric --iterations 1 --format json --bad-hosts bad";
    let report = harness::run(Mpi::Mpich.launch_any(2, &variables, flags).current_dir(&folder))
        .exits(3)
        .json();
    assert_eq!(culprits(&report), ["corrupt mpi"]);
    assert!(list(&report["check"]["nodes"]).iter().all(|node| node["status"] == "pass"));
    assert_eq!(std::fs::read_to_string(folder.path().join("bad")).unwrap(), "");
}
