use std::collections::BTreeSet;

use super::*;
use crate::plan::language::Inventory;
use crate::plan::presets::tests::{MIB, node, options};
use crate::plan::validate;
use crate::system::{Nic, NicPort};

pub(crate) fn active_nic(index: u32) -> Nic {
    let (state, gbit_per_s) = (Some("ACTIVE".into()), Some(400.0));
    let ports = vec![NicPort { number: 1, state, gbit_per_s, ..NicPort::default() }];
    Nic { name: format!("mlx5_{index}"), ports, ..Nic::default() }
}

/// Hosts on which GPU `i` is nearest to the NIC that is `i` from the end.
fn cluster(ranks: usize, nics: u32) -> Vec<System> {
    let mut system = node(nics);
    for (gpu, nic) in system.gpus.iter_mut().zip((0..nics).rev()) {
        gpu.nearest_nics = vec![nic];
    }
    let nic = |index| Nic { numa_node: Some(2 * index / nics), ..active_nic(index) };
    vec![System { nics: (0..nics).map(nic).collect(), ..system }; ranks]
}

/// The whole tests, from parts that pass the checks and agree on every transfer.
fn whole<O: clap::Args>(plan: Planner<O>, systems: &[System], flags: &str) -> Vec<Vec<Transfer>> {
    let part = |rank| plan(systems, rank, MIB, &options(flags)).unwrap();
    let parts: Vec<_> = (0..systems.len() as u32).map(part).collect();
    let test = |index: usize| {
        let rank_tests = || parts.iter().map(|part| &part.rank_tests[index]);
        let executed = rank_tests()
            .flat_map(|rank_test| rank_test.numbers.iter().zip(&rank_test.test.transfers));
        let mut all: Vec<_> = executed.collect();
        all.sort_by_key(|(number, _)| **number);
        assert!(all.iter().map(|(number, _)| **number).eq(0..parts[0].rank_tests[index].total));
        for rank_test in rank_tests() {
            validate::check(&[rank_test.with_served()], systems, &Inventory::of(systems)).unwrap();
            let concerned =
                all.iter().filter(|(_, t)| t.route.ranks().any(|r| r == rank_test.rank));
            assert_eq!(concerned.count(), rank_test.transfers().count());
            assert!(rank_test.served.iter().all(|(number, transfer)| all[*number].1 == transfer));
        }
        all.into_iter().map(|(_, transfer)| transfer.clone()).collect()
    };
    (0..parts[0].rank_tests.len()).map(test).collect()
}

fn spelled(transfers: &[Transfer]) -> Vec<String> {
    transfers.iter().map(|transfer| format!("{transfer:#}")).collect()
}

fn refusal<O: clap::Args>(plan: Planner<O>, systems: &[System], flags: &str) -> String {
    plan(systems, 0, MIB, &options(flags)).unwrap_err().to_string()
}

#[test]
fn rings_keep_to_their_rail_and_its_nearest_memory() {
    let ring = |flags| spelled(&whole(rings::plan, &cluster(3, 2), flags)[0]);
    assert_eq!(ring("")[..2], ["R0G1->R0I0.0->R1G1", "R0G0->R0I1.1->R1G0"]);
    assert_eq!(ring("--memory C --queue-pairs 4")[5], "R2C1->R2I1.1:4->R0C1");
    assert_eq!(ring("--remote-read --destination-memory h")[0], "R0G1->R1I0.0->R1H0");
}

#[test]
fn rings_go_over_hosts_whose_ranks_share_the_nics_out() {
    let mut systems = cluster(4, 2);
    systems[2..].iter_mut().for_each(|system| system.host = "second".into());
    let ring = spelled(&whole(rings::plan, &systems, "")[0]);
    assert_eq!(
        ring,
        ["R0G1->R0I0.0->R2G1", "R1G0->R1I1.1->R3G0", "R2G1->R2I0.0->R0G1", "R3G0->R3I1.1->R1G0"]
    );
}

#[test]
fn rails_are_matched_by_address_then_by_name_and_then_by_gpu() {
    let partners = |addresses: [&str; 2], names: [&str; 2], nearest: [u32; 2]| {
        let mut systems = cluster(2, 2);
        for at in 0..2 {
            systems[0].nics[at].pci_address = Some(["a", "b"][at].into());
            systems[1].nics[at].pci_address = Some(addresses[at].into());
            systems[1].nics[at].name = names[at].into();
            systems[1].gpus[at].nearest_nics = vec![nearest[at]];
        }
        whole(rings::plan, &systems, "")[0][0].route.mover.sub_index
    };
    assert_eq!(partners(["b", "a"], ["mlx5_0", "mlx5_1"], [1, 0]), Some(1));
    assert_eq!(partners(["c", "d"], ["mlx5_0", "mlx5_1"], [0, 1]), Some(0));
    assert_eq!(partners(["c", "d"], ["ib0", "ib1"], [0, 1]), Some(1));
}

#[test]
fn p2p_has_every_ordered_pair_once_and_no_nic_twice_in_a_round() {
    for (ranks, flags) in [(1, ""), (4, ""), (5, ""), (3, "--serial-ranks --parallel-nics 2")] {
        let mut pairs = Vec::new();
        for round in whole(p2p::plan, &cluster(ranks, 3), flags) {
            let ends = |one: &Transfer| (one.route.sources[0], one.route.destinations[0]);
            let (from, to): (BTreeSet<_>, BTreeSet<_>) = round.iter().map(ends).unzip();
            assert_eq!([from.len(), to.len()], [round.len(); 2]);
            assert!(flags.is_empty() || round.len() <= 2);
            pairs.extend(round.iter().map(ends));
        }
        let all = 3 * ranks * (3 * ranks - 1);
        assert_eq!([pairs.len(), BTreeSet::from_iter(&pairs).len()], [all; 2]);
    }
}

#[test]
fn a2a_stays_within_planes_and_groups() {
    let pairs = |flags| whole(a2a::plan, &cluster(4, 2), flags).remove(0);
    assert_eq!([pairs("").len(), pairs("--include-local").len()], [48, 56]);
    let rails = pairs("--planes 2 --plane-stride 2 --groups 2");
    assert_eq!(rails.len(), 8);
    for Transfer { route, .. } in rails {
        assert_eq!(route.mover.sub_index, Some(route.mover.index));
        assert_eq!(route.sender() / 2, route.destinations[0].rank / 2);
    }
}

#[test]
fn a_rank_of_a_large_a2a_holds_only_its_share() {
    let part = a2a::plan(&cluster(128, 8), 77, MIB, &options("")).unwrap();
    let rank_test = &part.rank_tests[0];
    assert_eq!(
        [rank_test.total, rank_test.numbers.len(), rank_test.served.len()],
        [1024 * 1016, 8128, 8128]
    );
    assert_eq!(rank_test.sender_of(8128 * 100), Some(100));
    assert_eq!(part.layout.tables[0].columns.len(), 8);
    assert!(refusal(a2a::plan, &cluster(129, 8), "").contains("over the limit"));
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    for (message, cause) in [
        (refusal(a2a::plan, &cluster(2, 2), "--same-rail --include-local"), "no effect"),
        (refusal(p2p::plan, &cluster(1, 2), "--same-rail"), "no rail has two NICs"),
        (refusal(rings::plan, &[node(2)], ""), "needs an RDMA NIC"),
        (refusal(rings::plan, &cluster(1, 2), "--remote-read"), "no effect"),
        (refusal(p2p::plan, &cluster(1, 1), ""), "one NIC makes no pair"),
        (refusal(p2p::plan, &cluster(2, 2), "--parallel-nics 3"), "more than"),
        (refusal(a2a::plan, &cluster(1, 2), ""), "--include-local"),
        (refusal(a2a::plan, &cluster(2, 2), "--groups 3"), "must divide the 4 NICs"),
        (refusal(a2a::plan, &cluster(2, 2), "--plane-stride 2"), "no effect"),
    ] {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_ring_beside_a2a_joins_its_test_through_the_nearest_nics() {
    let systems = cluster(1, 3);
    let plan = crate::plan::presets::a2a::plan(&systems[0], MIB, &options("")).unwrap();
    let plan = rings::beside(plan, &systems[0], MemoryKind::Device, 2);
    validate::check(&plan.tests, &systems, &Inventory::of(&systems)).unwrap();
    let last = &plan.tests[0].transfers[plan.tables[1].cells[2].transfer.unwrap()];
    assert_eq!(last.to_string(), "G2->N2.0:2->G0");
    assert_eq!(last.route.nic_ends().unwrap().map(|end| end.nic(&systems[0])), [Some(0), Some(2)]);
}
