//! The verdict on made-up nodes: none of a healthy one's parts is blamed, and of one or two planted
//! faults each is named. The plan, the attempts and the judging are the real ones.
//!
//! A transfer gets an even share of the scarcest part that it loads. Each part differs from its nominal
//! rate by up to 1.5%, each result by 1% more, and one first attempt in thirty dips by up to a half.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::attempts::{Meter, judge_paths};
use crate::judge::check::cause::Evidence;
use crate::judge::check::verdict::{self, Measurement};
use crate::judge::check::{Outcome, coverage, marks};
use crate::judge::doctor;
use crate::plan::check::{Criteria, paths};
use crate::plan::{self, Location};
use crate::report::{self, Command, PathKind, Report, Status, Test};
use crate::system::System;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    HostMemory(u32),
    GpuMemory(u32),
    /// With whether it leads to the host.
    HostLink(u32, bool),
    /// All of a GPU's links to the others, with whether they lead away from it.
    GpuLinks(u32, bool),
    Pair(u32, u32),
    Nic(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The share of its rate that is left.
    Slow(f64),
    Corrupt,
    Hung,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Links {
    NvSwitch,
    Xgmi,
    /// The GPUs have no peer access.
    None,
}

#[derive(Debug)]
struct Node {
    links: Links,
    gpus: u32,
    nics: u32,
    sockets: u32,
    faults: Vec<(Part, Fault)>,
    random: Rng,
    attempt: u32,
}

fn address(bus: u32) -> String {
    format!("0000:{bus:02x}:00.0")
}

impl Part {
    /// The culprit's device and peer.
    fn names(self) -> Vec<String> {
        match self {
            Self::HostMemory(node) => vec![format!("C{node}")],
            Self::GpuMemory(gpu) | Self::HostLink(gpu, _) | Self::GpuLinks(gpu, _) => {
                vec![format!("G{gpu}")]
            }
            Self::Pair(from, to) => vec![format!("G{from}"), format!("G{to}")],
            Self::Nic(nic) => vec![format!("mlx5_{nic}")],
        }
    }
}

impl Node {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (links, gpus) =
            ([Links::NvSwitch, Links::Xgmi, Links::None][random.usize(..3)], random.u32(1..=8));
        let (nics, sockets) = (random.u32(..=gpus), random.u32(1..=2));
        let mut node = Self { links, gpus, nics, sockets, faults: Vec::new(), random, attempt: 1 };
        for _ in 0..seed % 3 {
            let fault = std::iter::repeat_with(|| node.draw()).flatten().take(50).collect_vec();
            let is_new = |(part, _): &(Part, Fault)| {
                node.faults.iter().all(|(old, _)| node.can_be_told_apart(*old, *part))
            };
            node.faults.extend(fault.into_iter().find(is_new));
        }
        // The GPUs after an absent one are numbered lower, so it is the last, and the only fault there.
        let is_absent = |&(_, fault): &(Part, Fault)| fault == Fault::Absent;
        if node.faults.iter().any(is_absent) {
            let last = format!("G{}", node.gpus - 1);
            node.faults.retain(|one| is_absent(one) || !one.0.names().contains(&last));
        }
        node
    }

    /// A fault that this node has the part for, and the means to show.
    fn draw(&mut self) -> Option<(Part, Fault)> {
        let (random, has_links) = (&mut self.random, self.links != Links::None);
        let (gpu, other, way) = (random.u32(..self.gpus), random.u32(..self.gpus), random.bool());
        let fault = [Fault::Slow(0.05 + 0.5 * random.f64()), Fault::Corrupt, Fault::Hung]
            [random.usize(..3)];
        match random.u32(..7) {
            0 => Some((Part::GpuMemory(gpu), fault)),
            1 => (fault != Fault::Hung).then_some((Part::HostLink(gpu, way), fault)),
            // Of three GPUs, one's two links are as few as two pairs.
            2 => (has_links && self.gpus > 4 && fault != Fault::Hung)
                .then_some((Part::GpuLinks(gpu, way), fault)),
            3 => (has_links && gpu != other && fault != Fault::Hung)
                .then_some((Part::Pair(gpu, other), fault)),
            4 => (gpu < self.nics).then_some((Part::Nic(gpu), fault)),
            // Host memory has no limit, so only another socket can show it to be slow.
            5 => (fault == Fault::Corrupt || self.sockets > 1 && fault != Fault::Hung)
                .then_some((Part::HostMemory(gpu % self.sockets), fault)),
            _ => (self.gpus > 1).then_some((Part::GpuMemory(self.gpus - 1), Fault::Absent)),
        }
    }

    /// Two faults on one device are one culprit. A bad memory hides the faults of what it serves, and
    /// two slow sockets have no healthy sibling.
    fn can_be_told_apart(&self, one: Part, other: Part) -> bool {
        let hides = |pair| match pair {
            (Part::HostMemory(node), Part::HostLink(device, _) | Part::Nic(device)) => {
                node == self.socket_of(device)
            }
            (Part::HostMemory(_), Part::HostMemory(_)) => true,
            _ => false,
        };
        !hides((one, other))
            && !hides((other, one))
            && one.names().iter().all(|name| !other.names().contains(name))
    }

    fn socket_of(&self, device: u32) -> u32 {
        device * self.sockets / self.gpus
    }

    /// Each GPU is under a switch of its own, with the NIC of its number if there is one.
    fn system(&self) -> System {
        let is_amd = self.links == Links::Xgmi;
        let (vendor, vendor_id, driver) =
            if is_amd { ("amd", 0x1002, "amdgpu") } else { ("nvidia", 0x10de, "nvidia") };
        let architecture = if is_amd { "gfx942" } else { "sm_90" };
        let shown = self.gpus - u32::from(self.faults.iter().any(|one| one.1 == Fault::Absent));
        let (mut pci, mut cards) = (BTreeMap::new(), BTreeMap::new());
        for (slot, is_nic) in
            (0..self.gpus).map(|gpu| (gpu, false)).chain((0..self.nics).map(|nic| (nic, true)))
        {
            let route =
                [0x10, 0x20, if is_nic { 0x40 } else { 0x30 }, if is_nic { 0x60 } else { 0x50 }]
                    .map(|bus| address(bus + slot));
            for depth in 0..4 {
                let role = if depth < 3 {
                    "bridge"
                } else if is_nic {
                    "nic"
                } else {
                    "gpu"
                };
                let device = json!({
                    "address": route[depth], "role": role, "vendor_id": vendor_id, "class": 0x03_0200, "driver": driver,
                    "route": { "root_bus": format!("pci0000:{slot}"), "devices": route[..=depth] },
                    "max_link": { "generation": 5, "lanes": 16 },
                });
                pci.insert(route[depth].clone(), device);
            }
        }
        for gpu in 0..self.gpus {
            let xgmi = |peer| json!({ "up": true, "peer": address(0x50 + peer), "gb_per_s": 64 });
            let links: Vec<Value> = match self.links {
                Links::NvSwitch => {
                    vec![json!({ "up": true, "to_switch": true, "gb_per_s": 25 }); 18]
                }
                Links::Xgmi => (0..self.gpus).filter(|&peer| peer != gpu).map(xgmi).collect(),
                Links::None => Vec::new(),
            };
            cards.insert(address(0x50 + gpu), json!({ "name": "GPU", "links": links }));
        }
        let gpu = |index: u32| {
            json!({
                "ordinal": index, "vendor": vendor, "name": "GPU", "pci_address": address(0x50 + index), "numa_node": self.socket_of(index),
                "compute_units": 132, "wave_size": 32, "runs_kernels": true, "architecture": architecture,
            "memory_clock_khz": if is_amd { 1_309_500 } else { 2_619_000 }, "memory_bus_bits": 5120,
                "pcie_gb_per_s": 32.0 * 16.0 * (128.0 / 130.0) / 8.0, "nearest_nics": Vec::from_iter((index < self.nics).then_some(index)),
                "peers": vec![json!({ "access": self.links != Links::None }); shown as usize],
            })
        };
        let nic = |index: u32| {
            json!({
                "name": format!("mlx5_{index}"), "pci_address": address(0x60 + index), "numa_node": self.socket_of(index),
                "ports": [{ "number": 1, "state": "ACTIVE", "gbit_per_s": 400, "link_layer": "InfiniBand" }],
            })
        };
        let socket =
            |id: u32| json!({ "id": id, "cpus": [id], "cores": 32, "memory_allowed": true });
        let system = json!({
            "numa_nodes": (0..self.sockets).map(socket).collect_vec(), "gpu_runtime": { "vendor": vendor },
            "gpus": (0..shown).map(gpu).collect_vec(), "nics": (0..self.nics).map(nic).collect_vec(),
            "survey": { "bus_readable": true, "pci": pci, "cards": cards },
        });
        serde_json::from_value(system).unwrap()
    }

    fn loads(&self, transfer: &plan::Transfer) -> Vec<Part> {
        let (route, mut parts) = (&transfer.route, Vec::new());
        let memory = |at: Location| match at.kind {
            kind if kind.is_on_gpu() => Part::GpuMemory(at.index),
            kind if kind.is_indexed_by_gpu() => Part::HostMemory(self.socket_of(at.index)),
            _ => Part::HostMemory(at.index),
        };
        let ends = [memory(route.sources[0]), memory(route.destinations[0])];
        parts.extend(ends);
        parts.extend(route.mover.kind.is_nic().then_some(Part::Nic(route.mover.index)));
        parts.extend(match ends {
            [Part::GpuMemory(gpu), _] if route.mover.kind.is_nic() => {
                vec![Part::HostLink(gpu, true), Part::HostLink(gpu, false)]
            }
            [Part::GpuMemory(from), Part::GpuMemory(to)] if from != to => {
                vec![Part::Pair(from, to), Part::GpuLinks(from, true), Part::GpuLinks(to, false)]
            }
            [Part::GpuMemory(gpu), Part::HostMemory(_)] => vec![Part::HostLink(gpu, true)],
            [Part::HostMemory(_), Part::GpuMemory(gpu)] => vec![Part::HostLink(gpu, false)],
            _ => Vec::new(),
        });
        parts
    }

    fn fault(&self, part: Part) -> Option<Fault> {
        self.faults.iter().find(|one| one.0 == part).map(|one| one.1)
    }

    fn gb_per_s(&self, part: Part, users: usize) -> f64 {
        let (nominal, is_shared) = match (part, self.links) {
            (Part::HostMemory(_), _) => (450.0, true),
            (Part::GpuMemory(_), _) => (3000.0, true),
            (Part::HostLink(..), _) => (55.0, true),
            (Part::Pair(..) | Part::GpuLinks(..), Links::Xgmi) => (48.0, false),
            (Part::Pair(..) | Part::GpuLinks(..), _) => (370.0, true),
            (Part::Nic(_), _) => (45.0, true),
        };
        let own = 0.985
            + 0.03 * Rng::with_seed(crc32fast::hash(format!("{part:?}").as_bytes()).into()).f64();
        let left = if let Some(Fault::Slow(share)) = self.fault(part) { share } else { 1.0 };
        nominal * own * left / if is_shared { users as f64 } else { 1.0 }
    }

    fn check(&mut self) -> Report {
        let (system, criteria) = (self.system(), Criteria::default());
        let mut paths = paths(&system, 256 << 20);
        paths.retain(|path| {
            !matches!(path.listing.kind, PathKind::MemoryTest | PathKind::Collective)
        });
        paths.iter_mut().for_each(|path| marks::apply_to(path, &system, &criteria.profile));
        paths.extend(coverage::unreached_devices(&system, &system));
        let (due, unmeasured) =
            (Vec::from_iter(0..paths.len()), paths.into_iter().map(Outcome::unmeasured).collect());
        let mut outcomes = judge_paths(unmeasured, &due, &system, self);
        let mut diagnoses = doctor::examine(&system, None);
        diagnoses.retain(|diagnosis| diagnosis.rule.name == "gpu-count");
        Evidence { diagnoses: &diagnoses, others_cpu_share: None }
            .explain_all(&mut outcomes, &system);
        let measured = Measurement { outcomes, diagnoses, ..Measurement::default() };
        verdict::conclude(Report::new(Command::Check, system), &measured, &criteria)
    }

    fn planted(&self) -> BTreeSet<Vec<String>> {
        let names = |&(part, fault): &(Part, Fault)| {
            if fault == Fault::Absent { vec![address(0x50 + self.gpus - 1)] } else { part.names() }
        };
        self.faults.iter().map(names).collect()
    }
}

impl Meter for Node {
    fn measure(&mut self, test: &plan::Test, _: PathKind, _: [f64; 2]) -> Test {
        let loads = test.transfers.iter().map(|transfer| self.loads(transfer)).collect_vec();
        let mut users = BTreeMap::new();
        loads.iter().flatten().for_each(|&part| *users.entry(part).or_insert(0) += 1);
        let mut result = Test { status: Status::Pass, iterations: 5, ..test.listing() };
        if users.keys().any(|&part| self.fault(part) == Some(Fault::Hung)) {
            return Test {
                status: Status::Error,
                reason: Some("it did not finish".into()),
                ..result
            };
        }
        let mut longest = 0.0_f64;
        for (transfer, parts) in result.transfers.iter_mut().zip(&loads) {
            if parts.iter().any(|&part| self.fault(part) == Some(Fault::Corrupt)) {
                (transfer.corrupt_iterations, result.status) = (1, Status::Corrupt);
                transfer.faults.push(report::Fault::new(
                    report::FaultKind::Bits,
                    0,
                    1,
                    "a bit flipped",
                ));
                continue;
            }
            let dip = if self.attempt == 1 && self.random.u32(..30) == 0 {
                0.5 + 0.5 * self.random.f64()
            } else {
                1.0
            };
            let rate = parts
                .iter()
                .map(|&part| self.gb_per_s(part, users[&part]))
                .fold(f64::MAX, f64::min);
            let rate = rate * dip * (0.99 + 0.02 * self.random.f64());
            (transfer.gb_per_s, transfer.traffic_gb_per_s) = (Some(rate), Some(2.0 * rate));
            longest = longest.max(transfer.bytes as f64 / rate);
        }
        let bytes: u64 = test.transfers.iter().map(|transfer| transfer.bytes).sum();
        Test {
            aggregate_gb_per_s: (result.status == Status::Pass).then(|| bytes as f64 / longest),
            ..result
        }
    }

    fn enter(&mut self, outcomes: &mut [Outcome], index: usize, result: Test) {
        outcomes[index].add_attempt(result);
    }

    fn pause(&mut self) {
        self.attempt += 1;
    }
}

#[test]
fn every_planted_fault_of_a_node_is_named_and_no_other_part() {
    let cases = std::env::var("BUSMARK_MODEL_CASES").map_or(300, |text| text.parse().unwrap());
    let is_wrong = |&seed: &u64| {
        let mut node = Node::new(seed);
        let report = node.check();
        let names = |culprit: &report::Culprit| {
            Vec::from_iter([&culprit.device, &culprit.peer].into_iter().flatten().cloned())
        };
        let blamed: BTreeSet<_> = report.culprits.iter().map(names).collect();
        let is_wrong =
            blamed != node.planted() || (report.status == Status::Pass) != node.faults.is_empty();
        if is_wrong {
            let Node { links, gpus, nics, sockets, faults, .. } = node;
            println!(
                "{seed}: {links:?}, {gpus} GPUs, {nics} NICs, {sockets} sockets, {faults:?}: {blamed:?}"
            );
        }
        is_wrong
    };
    // In this case, the sound socket dips to the rate of the slow one.
    assert_eq!((0..cases).chain([8779]).filter(is_wrong).count(), 0);
}

#[test]
fn eight_gpus_take_one_batch_for_their_memories_and_fourteen_for_their_pairs() {
    let mut node = Node {
        links: Links::NvSwitch,
        gpus: 8,
        nics: 8,
        faults: Vec::new(),
        attempt: 2,
        ..Node::new(0)
    };
    let paths = node.check().check.unwrap().paths;
    let batches = |kind| {
        let of_kind = paths.iter().filter(|path| path.kind == kind);
        of_kind.map(|path| 1.0 / f64::from(path.paths_at_once.unwrap_or(1))).sum::<f64>()
    };
    let kinds = [PathKind::GpuMemory, PathKind::GpuToGpu, PathKind::HostToGpu, PathKind::GpuNic];
    assert_eq!(kinds.map(batches), [1.0, 14.0, 8.0, 8.0]);
}

#[test]
fn a_marginal_path_is_waited_for_only_if_it_has_siblings() {
    for (gpus, pauses) in [(1, 0), (2, 2)] {
        let faults = (0..gpus).map(|gpu| (Part::HostLink(gpu, true), Fault::Slow(0.8))).collect();
        let mut node = Node { gpus, nics: 0, sockets: 1, faults, attempt: 2, ..Node::new(0) };
        let paths = node.check().check.unwrap().paths;
        let path = paths.iter().find(|path| path.kind == PathKind::GpuToHost).unwrap();
        assert_eq!((path.verdict, path.attempts), (report::PathVerdict::Marginal, 3));
        assert_eq!(node.attempt - 2, pauses);
    }
}

#[test]
fn a_lone_memory_that_cannot_feed_a_slow_link_is_named_beside_it() {
    for (part, share, is_named) in
        [(Part::HostMemory(0), 0.05, true), (Part::HostLink(0, true), 0.5, false)]
    {
        let faults = vec![(part, Fault::Slow(share))];
        let mut node = Node { gpus: 1, nics: 0, sockets: 1, faults, attempt: 2, ..Node::new(0) };
        let [culprit] = &node.check().culprits[..] else { panic!("{part:?}") };
        assert_eq!(culprit.text.contains("C0 memory, which serves it"), is_named, "{culprit:?}");
    }
}
