//! RDMA between two hosts: one boot of two guests, with soft-RoCE on the cable between them.

use std::sync::LazyLock;

use harness::guest::{self, Boot};
use harness::{Trial, trials};

use crate::launchers::{list, transfers};

/// Whichever guest is up first waits for the other.
const JOB: &str = r#"
export BUSMARK_TOKEN=two-guests-on-one-cable
if [ "$GUEST" = 1 ]; then role='--ranks 2 --listen'; else role=--connect; fi
both="$role 192.0.2.1:7000 --timeout 60 --format json"
record rings busmark preset nic-rings --size 100001 --iterations 2 --warmups 1 $both
record check busmark check --only fabric --transport verbs --iterations 1 --warmups 0 $both
"#;

static BOOTS: LazyLock<[Boot; 2]> = LazyLock::new(|| Boot::pair("two-hosts", &[], JOB));

pub fn all() -> Vec<Trial> {
    trials![guest::is_prepared(); nic_rings_cross_the_cable_both_ways, check_tests_the_cable_both_ways]
}

fn nic_rings_cross_the_cable_both_ways() {
    let [report, _] = BOOTS.each_ref().map(|boot| boot.recorded("rings").exits(0).json());
    let hosts: Vec<_> = list(&report["ranks"]).iter().map(|rank| &rank["host"]).collect();
    assert_eq!(hosts, ["guest1", "guest2"]);
    assert_eq!(report["cluster"]["hosts"], 2);
    let peers: Vec<_> = transfers(&report).map(|one| &one["shape"]["peer-nic"]).collect();
    assert_eq!(peers, ["rxe0:1 (GID 1, 192.0.2.2)", "rxe0:1 (GID 1, 192.0.2.1)"]);
    for transfer in transfers(&report) {
        assert_eq!(transfer["checked_bytes"], 200_002);
        assert!(transfer["gb_per_s"].as_f64() > Some(0.0));
    }
}

fn check_tests_the_cable_both_ways() {
    let report = BOOTS[0].recorded("check").json();
    let test = &report["check"]["fabric"][0];
    assert_eq!([&test["transport"], &test["ports"][1]["name"]], ["verbs", "rxe0"]);
    let links = list(&test["links"]);
    assert_eq!(Vec::from_iter(links.iter().map(|link| &link["from"])), ["guest1", "guest2"]);
    // Emulated CPUs set the rates, so either direction may be the slower.
    assert!(links.iter().all(|link| link["gb_per_s"].as_f64() > Some(0.0)), "{test:#}");
}
