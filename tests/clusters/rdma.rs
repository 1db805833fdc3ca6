//! NIC transfers over soft-RoCE, in one boot of the guest.

use std::sync::LazyLock;

use libtest_mimic::Trial;
use serde_json::Value;

use crate::guest::{self, Boot};
use crate::launchers::{list, transfers};
use crate::named;
use crate::rig::trials;

const JOB: &str = r#"
/busybox ip link add d1 type dummy
/busybox ip addr add 192.0.2.2/24 dev d1
/busybox ip link set d1 up
rdma link add rxe1 type rxe netdev d1
brief='--size 100001 --iterations 2 --warmups 1 --format json'
record alone busmark run 'C0->I0.0->C1' $brief
record two busmark run 'R0C0->R0I0.0->R1C1' 'R0C1->R1I0.0:3->R1C0' 'R1C0->N->R0C0' --ranks 2 $brief
record rings busmark preset nic-rings --ranks 3 --queue-pairs 2 $brief
record p2p busmark preset nic-p2p --ranks 2 --nics rxe0 --remote-read $brief
record a2a busmark preset nic-a2a --ranks 3 --nics rxe0 --size 64K --iterations 2
printf 'R1C0->R1I0.0->R0C0@4M\nC0->C0->C0@4K\n' > lines
record memlock prlimit --memlock=1048576 setpriv --bounding-set -ipc_lock \
  busmark run -f lines --ranks 2 --format json
"#;

static BOOT: LazyLock<Boot> = LazyLock::new(|| Boot::run(&[], JOB));

pub fn all() -> Vec<Trial> {
    trials(
        guest::is_prepared(),
        named![
            one_rank_writes_through_its_own_nic,
            two_ranks_write_and_read_on_several_queue_pairs,
            nic_rings_cover_every_nic,
            nic_p2p_reads_in_both_directions,
            nic_a2a_prints_its_matrix,
            too_low_a_memlock_limit_is_named_and_the_next_test_runs,
        ],
    )
}

/// The report, in which there are `count` transfers and all were checked.
#[track_caller]
fn checked(name: &str, count: usize) -> Value {
    let report = BOOT.recorded(name).exits(0).json();
    assert_eq!(transfers(&report).count(), count);
    for transfer in transfers(&report) {
        assert_eq!(transfer["checked_bytes"], 200_002);
        assert!(transfer["gb_per_s"].as_f64() < transfer["limit"]["gb_per_s"].as_f64());
        assert!(transfer["gb_per_s"].as_f64() > Some(0.0));
    }
    report
}

fn one_rank_writes_through_its_own_nic() {
    assert_eq!(checked("alone", 1)["tests"][0]["transfers"][0]["shape"]["operation"], "write");
}

fn two_ranks_write_and_read_on_several_queue_pairs() {
    let report = checked("two", 3);
    let [write, read, nearest] = list(&report["tests"][0]["transfers"]) else { unreachable!() };
    assert_eq!([&write["shape"]["operation"], &read["shape"]["operation"]], ["write", "read"]);
    assert_eq!([&read["workers"], &read["rank"]], [3, 1]);
    assert_eq!(nearest["spec"], "R1C0->R1I0.0->R0C0");
    let far_end = &write["host_pages"][1];
    assert!(far_end["location"] == "R1C1" && far_end["share_by_node"]["1"] == 1.0, "{far_end}");
}

fn nic_rings_cover_every_nic() {
    let table = &checked("rings", 6)["preset"]["tables"][0];
    assert_eq!(list(&table["columns"]), ["rxe0", "rxe1"]);
    assert_eq!(list(&table["cells"]).iter().filter(|cell| cell["status"] == "pass").count(), 6);
}

fn nic_p2p_reads_in_both_directions() {
    let report = checked("p2p", 2);
    let specs: Vec<_> = transfers(&report).map(|transfer| &transfer["spec"]).collect();
    assert_eq!(specs, ["R0C0->R1I0.0->R1C0", "R1C0->R0I0.0->R0C0"]);
}

fn nic_a2a_prints_its_matrix() {
    let table = BOOT.recorded("a2a").exits(0).stdout;
    for words in ["R2I0", "Over 3 ranks: lowest", "Over 6 transfers", "768 KiB checked"] {
        assert!(table.contains(words), "no {words:?} in:\n{table}");
    }
}

fn too_low_a_memlock_limit_is_named_and_the_next_test_runs() {
    let finished = BOOT.recorded("memlock").exits(4);
    let tests = &finished.json()["tests"];
    assert_eq!([&tests[0]["status"], &tests[1]["status"]], ["error", "pass"]);
    assert!(tests[0]["reason"].as_str().unwrap().contains("memlock"), "{}", tests[0]["reason"]);
}
