//! The inference on a model of a fabric, with planted faults and noise.
//!
//! A link's rate is the least of its sender's, its receiver's and its path's. Each port differs from
//! the nominal rate by up to 1.5%, and each result by 2% more. While all run, 3% of the results dip to
//! between a half and nine tenths, and at any time 0.3% do.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{Localizer, Outcome, Setting, assess};
use crate::judge::check::amendment::Amendment;
use crate::plan::fabric::{Inventory, Port, Transport, rails_of_nics};
use crate::report::{CheckedPath, Culprit, Direction, FabricPort, FaultKind, Status};

pub(crate) const RAILS: usize = 8;
pub(crate) const GB_PER_S: f64 = 48.0;
const FLOOR_GB_PER_S: f64 = 32.5;

/// One direction between two hosts on a rail.
#[derive(Clone, Copy)]
struct Link {
    from: u32,
    to: u32,
    rail: usize,
    is_alone: bool,
    avoids_gpu: bool,
}

pub(crate) fn inventory(rank: u32, group: Option<String>) -> Inventory {
    let port = |rail| Port {
        name: format!("mlx5_{rail}"),
        pci_address: Some(format!("0000:{:02x}:00.0", 0x18 + 0x10 * rail)),
        guid: Some(format!(
            "a088:c203:{rank:04x}:{:04x}",
            crc32fast::hash(&[rail as u8, rank as u8]) as u16
        )),
        model: "1021 InfiniBand".into(),
        is_active: true,
        is_software: false,
        gbit_per_s: Some(400.0),
    };
    Inventory {
        rank,
        host: format!("node{rank:04}"),
        group,
        gpu_model: "H100".into(),
        gpus: 8,
        ports: (0..RAILS).map(port).collect(),
    }
}

/// `share` gives what a link is left of its rate: zero is dead, and less than zero damages half of
/// what passes, or under -1 all of it. Returns the culprits, the codes of the notes, and the rounds.
fn localize(
    hosts: u32,
    leaf: Option<u32>,
    seed: u64,
    share: &dyn Fn(Link) -> f64,
) -> (Vec<Culprit>, Vec<String>, usize) {
    let mut random = Rng::with_seed(seed);
    let nodes: Vec<_> = (0..hosts)
        .map(|rank| inventory(rank, leaf.map(|size| format!("leaf{:03}", rank / size))))
        .collect();
    let own: Vec<_> = (0..hosts as usize * RAILS).map(|_| 0.985 + 0.03 * random.f64()).collect();
    let rails = rails_of_nics(&Vec::from_iter(&nodes), |_, _| Some(Some(FLOOR_GB_PER_S)));
    let mut test = Localizer::new(rails, true, true, seed);
    while let Some(round) = test.next_round() {
        let ports = round.iter().flat_map(|pairing| pairing.ends.map(|end| (pairing.rail, end)));
        assert_eq!(BTreeSet::from_iter(ports).len(), 2 * round.len(), "a port is in two pairs");
        let is_alone = test.is_confirming();
        for pairing in round.into_iter().flat_map(|pairing| [pairing, pairing.reversed()]) {
            let [from, to] = pairing.ends.map(|end| test.rails[pairing.rail].endpoints[end].rank);
            let share = share(Link {
                from,
                to,
                rail: pairing.rail,
                is_alone,
                avoids_gpu: pairing.avoids_gpu,
            });
            let ports = [from, to].map(|rank| own[rank as usize * RAILS + pairing.rail]);
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let dip = if random.f64() < if is_alone { 0.003 } else { 0.033 } {
                0.5 + 0.4 * random.f64()
            } else {
                1.0
            };
            let gb_per_s =
                GB_PER_S * share.abs() * ports[0].min(ports[1]) * (1.0 + 0.02 * normal) * dip;
            test.add(
                pairing,
                match share {
                    0.0 => Outcome::Dead("no answer".into()),
                    ..0.0 if share < -1.0 || random.bool() => {
                        Outcome::Damaged(FaultKind::Bits, "a bit flipped".into())
                    }
                    _ => Outcome::Rate { gb_per_s, loss: 0.0 },
                },
            );
        }
    }
    let port = |port: &Port| {
        Some((
            FabricPort { name: Some(port.name.clone()), ..FabricPort::default() },
            CheckedPath::default(),
        ))
    };
    let setting = Setting {
        transport: Transport::Verbs,
        nodes: nodes.iter().map(|node| (node.rank, node)).collect(),
        ports: nodes
            .iter()
            .map(|node| (node.rank, node.ports.iter().map(port).collect()))
            .collect(),
        are_rails_sound: false,
    };
    let (mut by_node, mut whole) = (BTreeMap::new(), Amendment::default());
    assess(&test, &setting, &mut by_node, &mut whole);
    by_node.into_values().for_each(|node| Culprit::merge(&mut whole.culprits, node.culprits));
    (whole.culprits, whole.notes.into_iter().map(|note| note.code).collect(), test.rounds)
}

fn in_short(culprit: &Culprit) -> String {
    let way = culprit.direction.map(|way| if way == Direction::Send { "send" } else { "receive" });
    let place = culprit.scope.map_or(&*culprit.host, |scope| scope.name());
    let words = [
        Some(culprit.status.name()),
        Some(place),
        culprit.device.as_deref(),
        culprit.peer.as_deref(),
        way,
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

#[track_caller]
fn assert_blames(
    hosts: u32,
    leaf: Option<u32>,
    share: &dyn Fn(Link) -> f64,
    wanted: &[&str],
) -> Vec<Culprit> {
    let run = |seed| {
        let (culprits, ..) = localize(hosts, leaf, seed, share);
        assert_eq!(Vec::from_iter(culprits.iter().map(in_short)), wanted, "seed {seed}");
        culprits
    };
    Vec::from_iter((0..20).map(run)).swap_remove(0)
}

fn only(share: f64, is_hit: impl Fn(Link) -> bool) -> impl Fn(Link) -> f64 {
    move |link| if is_hit(link) { share } else { 1.0 }
}

/// Returns the planted faults, the culprits and the rounds.
fn plant_and_localize(hosts: u32, case: u64) -> ([BTreeSet<String>; 2], usize) {
    let mut random = Rng::with_seed(case);
    // By host and rail: the share that is left, and the direction if only one is bad.
    let mut planted = BTreeMap::new();
    for _ in 0..random.u32(1..=hosts / 3).min(3 + hosts / 16) {
        let share = [0.0, 0.8, 0.5, 0.02 + 0.78 * random.f64()][random.usize(..4)];
        let way = [None, Some(Direction::Send), Some(Direction::Receive)][random.usize(..3)];
        planted.insert((random.u32(..hosts), random.usize(..RAILS)), (share, way));
    }
    let share = |link: Link| {
        let of = |rank, way| {
            planted
                .get(&(rank, link.rail))
                .filter(|fault| fault.1.is_none_or(|own| own == way))
                .map_or(1.0, |fault| fault.0)
        };
        f64::min(of(link.from, Direction::Send), of(link.to, Direction::Receive))
    };
    let (culprits, _, rounds) = localize(hosts, None, case, &share);
    let wanted = planted.iter().map(|(&(rank, rail), &(share, direction))| {
        let status = if share == 0.0 { Status::Fail } else { Status::Slow };
        in_short(&Culprit {
            host: format!("node{rank:04}"),
            device: Some(format!("mlx5_{rail}")),
            status,
            direction,
            ..Culprit::default()
        })
    });
    ([wanted.collect(), culprits.iter().map(in_short).collect()], rounds)
}

/// `bench/fabric.py` raises both figures.
#[test]
fn every_planted_port_is_found_and_no_other() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (cases, most_hosts) =
        (setting("BUSMARK_MODEL_CASES", 150), setting("BUSMARK_MODEL_HOSTS", 200));
    let hosts = |case| {
        (3.0 * (most_hosts as f64 / 3.0).powf(case as f64 / (cases - 1) as f64)).round() as u32
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    let share = |first| {
        let own = (first as u64..cases).step_by(threads);
        Vec::from_iter(own.map(|case| (case, plant_and_localize(hosts(case), case))))
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let started = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        started.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let (mut all, mut missed, mut accused, mut most_rounds) = (0, 0, 0, 0);
    for (case, ([wanted, found], rounds)) in results {
        wanted.symmetric_difference(&found).for_each(|one| {
            println!("case {case}, {} hosts: {one}, planted: {}", hosts(case), wanted.contains(one))
        });
        (all, most_rounds) = (all + wanted.len(), most_rounds.max(rounds));
        (missed, accused) = (
            missed + wanted.difference(&found).count(),
            accused + found.difference(&wanted).count(),
        );
    }
    println!(
        "figures: {}",
        serde_json::json!({ "cases": cases, "planted": all, "missed": missed, "accused": accused, "rounds": most_rounds })
    );
    assert!((missed, accused) == (0, 0) && most_rounds <= 8);
}

#[test]
fn a_healthy_fabric_has_no_culprit() {
    [2, 3, 5, 6, 33].into_iter().for_each(|hosts| drop(assert_blames(hosts, None, &|_| 1.0, &[])));
}

#[test]
fn all_rails_of_a_host_are_the_host() {
    assert_blames(7, None, &only(0.3, |link| link.from == 0 || link.to == 0), &["slow node0000"]);
}

#[test]
fn one_pair_is_that_pair() {
    let between = |link: Link| link.from.min(link.to) == 1 && link.from.max(link.to) == 3;
    assert_blames(5, None, &only(0.0, between), &["fail node0001 node0003"]);
    let neighbours = |link: Link| link.from.min(link.to) == 8 && link.from.max(link.to) == 9;
    assert_blames(64, None, &only(0.4, neighbours), &["slow node0008 node0009"]);
    let one_way = only(0.4, |link| (link.from, link.to, link.rail) == (3, 1, 2));
    assert_blames(6, None, &one_way, &["slow node0001 mlx5_2 node0003 receive"]);
}

#[test]
fn two_hosts_cannot_tell_which_end_it_is() {
    assert_blames(
        2,
        None,
        &only(0.5, |link| (link.from, link.rail) == (1, 4)),
        &["slow node0000 mlx5_4 node0001 receive"],
    );
}

#[test]
fn a_rail_is_blamed_in_place_of_its_hosts() {
    for share in [0.0, 0.5] {
        let status = if share == 0.0 { "fail" } else { "slow" };
        assert_blames(
            9,
            None,
            &only(share, |link| link.rail == 5),
            &[&format!("{status} rail mlx5_5")],
        );
        let of_leaf =
            only(share, |link| link.rail == 5 && (link.from / 8 == 2 || link.to / 8 == 2));
        for leaf in [None, Some(8)] {
            let culprits = assert_blames(64, leaf, &of_leaf, &[&format!("{status} rail mlx5_5")]);
            assert!(
                culprits[0].text.contains("on node0016, ")
                    && culprits[0].text.contains("node0023:"),
                "{}",
                culprits[0].text
            );
        }
    }
}

#[test]
fn slow_uplinks_blame_no_host() {
    let wanted = &["slow links between groups"];
    for (hosts, leaf) in [(4, 2), (6, 3), (16, 8), (64, 8)] {
        assert_blames(
            hosts,
            Some(leaf),
            &only(0.4, |link| link.from / leaf != link.to / leaf),
            wanted,
        );
    }
    let culprits = assert_blames(
        64,
        None,
        &only(0.4, |link| (link.from / 8 == 1) != (link.to / 8 == 1)),
        wanted,
    );
    assert!(culprits[0].text.contains("node0008, "), "{}", culprits[0].text);
}

#[test]
fn congestion_is_a_note_and_no_fault() {
    let crowded = only(0.5, |link| !link.is_alone && link.from / 8 != link.to / 8);
    assert_blames(32, None, &crowded, &[]);
    assert_eq!(localize(32, None, 0, &crowded).1, ["congested"]);
    assert_blames(8, None, &only(0.5, |link| !link.is_alone), &[]);
}

#[test]
fn a_fault_common_to_all_does_not_pass() {
    assert_blames(8, None, &|_| 0.5, &["slow fabric"]);
    assert_blames(8, None, &|_| 0.0, &["fail fabric"]);
}

#[test]
fn damage_that_follows_a_port_is_that_port_s() {
    let (culprits, ..) = localize(12, None, 1, &only(-1.0, |link| (link.to, link.rail) == (7, 0)));
    assert_eq!(Vec::from_iter(culprits.iter().map(in_short)), ["corrupt node0007 mlx5_0 receive"]);
}

#[test]
fn a_port_that_is_sound_from_host_memory_points_to_gpudirect() {
    let from_gpu = only(0.3, |link| (link.from, link.rail) == (2, 1) && !link.avoids_gpu);
    let culprits = assert_blames(8, None, &from_gpu, &["slow node0002 mlx5_1 send"]);
    assert!(culprits[0].text.contains("GPUDirect"), "{}", culprits[0].text);
}

#[test]
fn every_planted_fault_of_a_cluster_is_named_and_no_other_part() {
    let cases = std::env::var("BUSMARK_MODEL_CASES").map_or(120, |text| text.parse().unwrap());
    let is_wrong = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let hosts = random.u32(5..=24);
        // A host, one of its rails or else all, and the share that is left.
        let fault = |host| {
            let share = [0.0, -2.0, 0.05 + 0.7 * random.f64()][random.usize(..3)];
            (host, (random.u32(..4) > 0).then(|| random.usize(..RAILS)), share)
        };
        let faults = Vec::from_iter(
            Rng::with_seed(seed)
                .choose_multiple(0..hosts, seed as usize % 3)
                .into_iter()
                .map(fault),
        );
        let share = |link: Link| {
            let hits = |&&(host, rail, _): &&(u32, Option<usize>, f64)| {
                [link.from, link.to].contains(&host) && rail.is_none_or(|rail| rail == link.rail)
            };
            faults.iter().filter(hits).map(|fault| fault.2).fold(1.0, f64::min)
        };
        let planted = faults.iter().map(|&(host, rail, _)| {
            (format!("node{host:04}"), rail.map(|rail| format!("mlx5_{rail}")), None)
        });
        let culprits = localize(hosts, None, seed, &share).0.into_iter();
        let blamed = BTreeSet::from_iter(
            culprits.map(|culprit| (culprit.host, culprit.device, culprit.peer)),
        );
        let is_wrong = blamed != planted.collect();
        if is_wrong {
            println!("{seed}: {hosts} hosts, {faults:?}: {blamed:?}");
        }
        is_wrong
    };
    // In this case, a sound pair dips in three rounds.
    assert_eq!((0..cases).chain([9952]).filter(is_wrong).count(), 0);
}
