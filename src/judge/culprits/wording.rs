//! A suspect as the report has it: what a vendor needs to find the part, and the evidence.

use super::Suspect;
use super::cover::distinct;
use super::edges::{Edge, Family};
use super::part::Part;
use crate::report::{Culprit, Direction, PathVerdict};
use crate::system::System;

pub(super) fn culprit(suspect: &Suspect, system: &System) -> Culprit {
    let (part, direction) = (&suspect.part, direction(suspect, system));
    let (device, peer) = match part {
        Part::Link(ends) => (&ends[0], Some(&ends[1])),
        _ => (part, None),
    };
    let subject = match (peer.map(|peer| describe(peer, system)), direction) {
        (None, _) => describe(device, system),
        (Some(peer), None) => format!("the link between {} and {peer}", describe(device, system)),
        (Some(peer), _) => format!("the link from {} to {peer}", describe(device, system)),
    };
    Culprit {
        host: system.host.clone(),
        peer: peer.and_then(|peer| label(peer, system)),
        direction,
        status: suspect.status(),
        text: format!("{subject}: {}", evidence(suspect, system).join("; also ")),
        ..identity(device, system)
    }
}

fn label(part: &Part, system: &System) -> Option<String> {
    match part {
        Part::Node(index) => Some(format!("C{index}")),
        Part::Storage(index) => Some(format!("S{index}")),
        Part::Nic(index) => Some(system.nics[*index].name.clone()),
        Part::Gpu(address) => {
            let index = (0..system.gpus.len() as u32).find(|&gpu| system.card_of(gpu) == address);
            Some(index.map_or(address.clone(), |index| format!("G{index}")))
        }
        _ => part.address(system).map(Into::into),
    }
}

fn identity(part: &Part, system: &System) -> Culprit {
    let pci_address = part.address(system).map(String::from);
    let mut identity = Culprit { device: label(part, system), pci_address, ..Culprit::default() };
    match part {
        Part::Gpu(address) => {
            if let Some(card) = system.survey.as_ref().and_then(|survey| survey.card(address)) {
                (identity.serial, identity.uuid) = (card.serial.clone(), card.uuid.clone());
            }
        }
        Part::Nic(index) => identity.guid = system.nics[*index].guid.clone(),
        Part::Function(_) | Part::Storage(_) => {}
        _ => identity.serial = system.serial.clone(),
    }
    identity
}

/// Such as `G3 (PCI address 0000:4e:00.0, serial 1654123000123)`.
fn describe(part: &Part, system: &System) -> String {
    let Culprit { device, mut pci_address, serial, uuid, guid, .. } = identity(part, system);
    let is_nameless = pci_address.take_if(|address| device.as_ref() == Some(address)).is_some();
    let device = device.unwrap_or_default();
    let name = match part {
        Part::Host => "the whole host".into(),
        Part::Node(index) => {
            format!("{device}, NUMA node {}", system.numa_nodes[*index as usize].id)
        }
        Part::Storage(index) => {
            let entry = &system.storage[*index as usize];
            let drive = entry.drive.as_ref().map(|drive| format!(", on {drive}"));
            format!("{device} ({}{})", entry.path, drive.unwrap_or_default())
        }
        Part::Bridge(_) => format!("the PCIe bridge at {device}{}", below(part, system)),
        Part::Gpu(_) if is_nameless => format!("the GPU at {device}"),
        Part::Function(_) => format!("the device at {device}"),
        _ => device,
    };
    let serial_of = if matches!(part, Part::Gpu(_)) { "serial" } else { "chassis serial" };
    let uuid = uuid.filter(|_| serial.is_none());
    let facts = [("PCI address", pci_address), (serial_of, serial), ("UUID", uuid), ("GUID", guid)];
    let facts = facts.into_iter().filter_map(|(what, value)| Some(format!("{what} {}", value?)));
    match facts.collect::<Vec<_>>().join(", ") {
        facts if facts.is_empty() => name,
        facts => format!("{name} ({facts})"),
    }
}

fn below(bridge: &Part, system: &System) -> String {
    let gpus = (0..system.gpus.len() as u32).map(|index| Part::gpu(system, index));
    let devices = distinct(gpus.chain((0..system.nics.len()).map(Part::Nic)));
    let below = devices.iter().filter(|device| bridge.holds(device, system));
    let names: Vec<_> = below.filter_map(|device| label(device, system)).collect();
    if names.is_empty() { String::new() } else { format!(", above {}", names.join(", ")) }
}

fn direction(suspect: &Suspect, system: &System) -> Option<Direction> {
    let is_link = |edge: &Edge| edge.ends[0] != edge.ends[1];
    let is_directed = suspect.part != Part::Host && suspect.edges.iter().all(is_link);
    direction_of(&suspect.part, suspect.edges.iter(), system).filter(|_| is_directed)
}

/// The direction that all one-way edges have, as the part sees them.
fn direction_of<'a>(
    part: &Part,
    edges: impl Iterator<Item = &'a Edge<'a>>,
    system: &System,
) -> Option<Direction> {
    let sender = if let Part::Link(ends) = part { &ends[0] } else { part };
    let of_edge = |edge: &Edge| match sender.holds(&edge.ends[0], system) {
        true => Direction::Send,
        false => Direction::Receive,
    };
    match distinct(edges.filter(|edge| edge.is_one_way).map(of_edge))[..] {
        [only] => Some(only),
        _ => None,
    }
}

fn evidence(suspect: &Suspect, system: &System) -> Vec<String> {
    let mut clauses = Vec::new();
    for (family, verdict) in distinct(suspect.edges.iter().map(|edge| (edge.family, edge.verdict)))
    {
        let alike =
            suspect.edges.iter().filter(|edge| (edge.family, edge.verdict) == (family, verdict));
        let edges: Vec<_> = alike.collect();
        let rate = |edge: &Edge| edge.outcome.path.gb_per_s.unwrap_or(f64::INFINITY);
        let slowest = edges.iter().min_by(|a, b| rate(a).total_cmp(&rate(b)));
        let cause = slowest.and_then(|edge| edge.outcome.path.cause.as_deref()).unwrap_or_default();
        let place = place(&suspect.part, &edges, system);
        clauses.push(format!("{}{place}: {cause}", symptom(verdict)));
    }
    for path in suspect.paths.iter().map(|outcome| &outcome.path) {
        let cause = path.cause.as_deref().unwrap_or_default();
        clauses.push(format!("{} on {}: {cause}", symptom(path.verdict), path.name));
    }
    for (rule, evidence) in &suspect.rules {
        let clause = format!("{evidence} ({rule})");
        if !clauses.iter().any(|known| known.contains(&clause)) {
            clauses.push(clause);
        }
    }
    clauses
}

fn symptom(verdict: PathVerdict) -> &'static str {
    match verdict {
        PathVerdict::Corrupt => "damaged data",
        PathVerdict::Error => "an error",
        PathVerdict::Fail => "a failure",
        _ => "slow",
    }
}

/// Where on a part some edges of one family lie.
fn place(part: &Part, edges: &[&Edge], system: &System) -> String {
    let way = match direction_of(part, edges.iter().copied(), system) {
        Some(Direction::Send) => "to",
        Some(Direction::Receive) => "from",
        None => "to and from",
    };
    let others = distinct(edges.iter().flat_map(|edge| edge.devices()).filter(|end| *end != part));
    let others = |noun: &str| match others[..] {
        [only] => label(only, system).unwrap_or_default(),
        _ => format!("{} {noun}", others.len()),
    };
    match (edges[0].family, part) {
        (_, Part::Link(_)) => String::new(),
        (Family::GpuMemory, Part::Host) => format!(" in the memory of {}", others("GPUs")),
        (Family::HostMemory, Part::Host) => format!(" in the memory of {}", others("NUMA nodes")),
        (Family::GpuMemory | Family::HostMemory, _) => " in its memory".into(),
        (Family::HostLink, Part::Gpu(_)) => format!(" {way} the host"),
        (Family::HostLink, _) => format!(" on the host link of {}", others("GPUs")),
        (Family::Peer, Part::Gpu(_)) if edges[0].ends[0] == edges[0].ends[1] => " within it".into(),
        (Family::Peer, Part::Gpu(_)) => format!(" {way} {}", others("GPUs")),
        (Family::Peer, _) => format!(" between {}", others("GPUs")),
        (Family::NodeLink, Part::Node(_)) => format!(" {way} {}", others("NUMA nodes")),
        (Family::NodeLink, _) => format!(" between {}", others("NUMA nodes")),
        (Family::Storage, Part::Storage(_)) => format!(" {way} the host"),
        (Family::Storage, _) => format!(" on {}", others("storage entries")),
        (Family::Collective, _) => " in a collective".into(),
        (Family::GpuNic, _) => " in RDMA from GPU memory".into(),
        (Family::Nic, Part::Nic(_)) => " in RDMA".into(),
        (Family::Nic, _) => format!(" in RDMA through {}", others("NICs")),
    }
}
