//! NIC transfers over soft-RoCE, in one boot of the guest.

use std::sync::LazyLock;

use harness::guest::{self, Boot};
use harness::{Trial, assert_holds, trials};
use serde_json::Value;

use crate::launchers::{list, transfers};
use crate::standin::{Vendor, library_folder};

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

np='busmark as NPibverbs --quicker --repeats 3 --start 4096 --end 4096 -o /tmp/np.out'
record np $np --device rxe1 --port 1 --mtu 512 --rdma
record np-device $np --device absent
record np-mtu $np --mtu 4096

export NUM_ITERATIONS=2 NUM_WARMUPS=0 HIDE_ENV=1
tb='busmark as transferbench'
record cmdline env IB_GID_INDEX=0 IP_ADDRESS_FAMILY=6 NIC_CHUNK_BYTES=4K TB_NIC_FILTER='rxe[1-9]' \
  $tb cmdline 64K '1 2 (C0->I0.0->C1)'
record filtered env TB_NIC_FILTER=rxe1 $tb cmdline 64K '1 1 (C0->I1.0->C1)'

# The stand-in's memory is the host's, so soft-RoCE can register it.
export LD_LIBRARY_PATH=/job GPU_STANDIN='{"vendor": "amd", "gpus": 2}'
record a2a_n $tb a2a_n 64K
export TB_NUM_RANKS=2 TB_MASTER_ADDR=127.0.0.1
on_two() {
  TB_RANK=1 record $1-1 env $2 $tb $1 64K &
  TB_RANK=0 record $1 env $2 $tb $1 64K
  wait
}
on_two nicrings 'USE_CPU_MEM=1 USE_RDMA_READ=1'
# Soft-RoCE does not deliver from one device of a host to another.
export TB_NIC_FILTER=rxe1
on_two nicp2p 'USE_CPU_DST_MEM=1 OUTPUT_FORMAT=0'
on_two nica2a 'NUM_QUEUE_PAIRS=2'
"#;

static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    Boot::run("clusters", &[], &[&library_folder().join(Vendor::Amd.library())], JOB)
});

pub fn all() -> Vec<Trial> {
    trials![guest::is_prepared();
        one_rank_writes_through_its_own_nic,
        two_ranks_write_and_read_on_several_queue_pairs,
        nic_rings_cover_every_nic,
        nic_p2p_reads_in_both_directions,
        nic_a2a_prints_its_matrix,
        too_low_a_memlock_limit_is_named_and_the_next_test_runs,
        npibverbs_takes_its_device_port_and_mtu,
        transferbench_heeds_its_nic_variables,
        transferbench_s_nic_presets_run,
    ]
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
    for words in ["R2I0", "Over 3 ranks: lowest", "Over 6 transfers", "768.0 KiB checked"] {
        assert_holds(&table, words);
    }
}

fn too_low_a_memlock_limit_is_named_and_the_next_test_runs() {
    let finished = BOOT.recorded("memlock").exits(4);
    let tests = &finished.json()["tests"];
    assert_eq!([&tests[0]["status"], &tests[1]["status"]], ["error", "pass"]);
    assert!(tests[0]["reason"].as_str().unwrap().contains("memlock"), "{}", tests[0]["reason"]);
}

fn npibverbs_takes_its_device_port_and_mtu() {
    assert_holds(&BOOT.recorded("np").exits(0).stdout, "  1:   4.096 KB         3 times -->  ");
    BOOT.recorded("np-device").is_refused_with("--device names 'absent', which matches no NIC");
    BOOT.recorded("np-mtu").is_refused_with("the active MTU of rxe0:1 is 1024");
}

fn transferbench_heeds_its_nic_variables() {
    let finished = BOOT.recorded("cmdline").exits(0);
    assert_holds(&finished.stdout, "Executor: NIC 00");
    assert_holds(&finished.stdout, "C0 -> I0.0:2 -> C1");
    assert_holds(&finished.stderr, "IP_ADDRESS_FAMILY has no effect");
    assert_holds(&BOOT.recorded("filtered").exits(1).stdout, "there is no NIC 1");
}

/// Soft-RoCE is too slow for these tables' decimals, so only the lines with a rate are counted.
fn transferbench_s_nic_presets_run() {
    for (preset, words, lines) in [
        ("a2a_n", "Transfer ", 5),
        ("nicrings", " guest ", 2),
        ("nicp2p", " GPU 0", 4),
        ("nica2a", " N/A ", 2),
    ] {
        let text = BOOT.recorded(preset).exits(0).stdout;
        assert_eq!(text.lines().filter(|line| line.contains(words)).count(), lines, "{text}");
        if preset != "a2a_n" {
            assert_eq!(BOOT.recorded(&format!("{preset}-1")).exits(0).stdout, text);
        }
    }
}
