//! The NIC presets.

use super::{at_rate, mi300x, run};
use crate::plan::Transfer;
use crate::report;
use crate::system::{Nic, NicPort, System};

/// Hosts with two GPUs, a NIC beside each, and a third NIC that is down.
fn hosts(count: usize) -> Vec<System> {
    let mut system = mi300x();
    system.gpus.truncate(2);
    for (index, state) in (0..).zip(["ACTIVE", "ACTIVE", "DOWN"]) {
        let ports = vec![NicPort { number: 1, state: Some(state.into()), ..NicPort::default() }];
        let (name, numa_node) = (format!("mlx5_{index}"), Some(index % 2));
        system.nics.push(Nic { name, numa_node, ports, ..Nic::default() });
    }
    for index in 0..2 {
        system.gpus[index].nearest_nics = vec![index as u32];
        system.numa_nodes[index].nearest_nics = vec![index as u32];
    }
    (0..count).map(|rank| System { host: format!("node{rank}"), ..system.clone() }).collect()
}

/// 40 GB/s, but 10 out of rank 1's second device.
fn one_slow_sender(transfer: &Transfer, result: &mut report::Transfer) {
    let source = transfer.route.sources[0];
    at_rate(result, if (source.rank, source.index) == (1, 1) { 10.0 } else { 40.0 });
}

#[test]
fn a2a_n_joins_all_gpus_through_their_nearest_nics() {
    let outcome = run(hosts(1), "NUM_QUEUE_PAIRS=2 a2a_n", |transfer, result| {
        at_rate(result, if transfer.route.mover.sub_index == Some(1) { 10.0 } else { 30.0 });
    });
    outcome.shows(
        0,
        &[
            "GPU 01 30.000 10.000 40.000 20.000",
            "RTotal 60.000 20.000 80.000 20.000 20.000",
            "Average bandwidth (Tx Thread Timed): 20.000 GB/s",
            "Aggregate bandwidth (CPU Timed): 40.000 GB/s",
        ],
    );
    assert_eq!(outcome.routes()[1..3], ["R0U0->R0N0.1:2->R0U1", "R0U1->R0N1.0:2->R0U0"]);
}

#[test]
fn nicrings_sends_to_the_same_nic_of_the_next_rank() {
    let outcome = run(hosts(3), "USE_CPU_MEM=1 USE_RDMA_READ=1 nicrings", one_slow_sender);
    outcome.shows(
        0,
        &[
            "Rank Name mlx5_0 mlx5_1 (GB/s)",
            "1 node1 40.00 10.00 50.00",
            "AVG (GB/s) 40.00 30.00 70.00",
            "Aggregate bandwidth (CPU Timed): 60.000 GB/s",
        ],
    );
    assert_eq!(outcome.routes()[5], "R2C1->R0I1.1:1->R0C1");
}

#[test]
fn nica2a_cuts_the_nics_into_planes() {
    let outcome = run(hosts(2), "NUM_PLANES=2 PLANE_STRIDE=2 nica2a", one_slow_sender);
    outcome.shows(
        0,
        &[
            "--- NIC AllToAll Plane 01 Group 00 (2 NICs) ---",
            "Rank 01 GPU 01 mlx5_1 10.00 N/A 10.00 10.00",
            "RTotal 10.00 40.00 50.00 50.00",
        ],
    );
    assert_eq!(outcome.routes()[2..], ["R0G1->R0I1.1:1->R1G1", "R1G1->R1I1.1:1->R0G1"]);
    run(hosts(2), "NUM_GROUPS=3 nica2a", one_slow_sender)
        .shows(2, &["[ERROR] NUM_GROUPS cannot be '3': it must divide 4"]);
}

#[test]
fn nicp2p_measures_every_ordered_pair() {
    let outcome = run(hosts(2), "nicp2p", one_slow_sender);
    outcome.shows(
        0,
        &[
            "Rank 01 mlx5_0 GPU 00 40.00 40.00 40.00 40.00",
            "mlx5_1 GPU 01 10.00 10.00 10.00 10.00",
            "40.00 R00:mlx5_0 R00:mlx5_0 10.00 R01:mlx5_1 R01:mlx5_1",
        ],
    );
    assert_eq!((outcome.batches[0].1.len(), outcome.routes().len()), (6, 16));
    run(hosts(2), "OUTPUT_FORMAT=0 USE_CPU_DST_MEM=1 nicp2p", one_slow_sender)
        .shows(0, &["Rank 01 mlx5_1 GPU 01 Rank 00 mlx5_0 CPU 00 10.00"]);
}

#[test]
fn ranks_with_different_nics_are_refused() {
    let mut hosts = hosts(2);
    hosts[1].nics[0].ports.clear();
    run(hosts, "nicrings", one_slow_sender)
        .shows(2, &["[ERROR] rank 1 has other active NICs than rank 0"]);
}

#[test]
fn nic_variables_reach_the_runner() {
    let command = "IB_GID_INDEX=3 IB_PORT_NUMBER=2 NIC_CHUNK_BYTES=4K NIC_RELAX_ORDER=0 \
                   NIC_SERVICE_LEVEL=5 NIC_TRAFFIC_CLASS=96 nicrings";
    let given = run(hosts(2), command, one_slow_sender).nics.listing();
    let given: Vec<_> = given.iter().map(|(flag, value)| format!("{flag}={value}")).collect();
    assert_eq!(
        given.join(" "),
        "gid-index=3 nic-chunk=4096 nic-port=2 relaxed-ordering=off service-level=5 traffic-class=96"
    );
    assert_eq!(run(hosts(2), "IB_GID_INDEX=-1 nicrings", one_slow_sender).nics.given(), None);
}
