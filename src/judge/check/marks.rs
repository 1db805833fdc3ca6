//! What each path should reach, and which others it should be level with.

use crate::judge::limits::links::{self, PeerWay};
use crate::plan::check::profile::Profile;
use crate::plan::check::{Path, Subject, gpus};
use crate::report::{CheckedPath, Limit, PathKind, PathVerdict};
use crate::system::survey::{Card, LinkKind};
use crate::system::{Gpu, Nic, System};

/// Shares of the limit: a path is slow under the first, and passes from the second.
pub(super) type Marks = (f64, f64);

/// Healthy cards reach from 64% (H200, by DCGM's method) to 90%.
pub(super) const GPU_MEMORY: Marks = (0.60, 0.60);
/// An APU's memory also serves its CPUs, and no vendor publishes a floor for it.
const APU_MEMORY: Marks = (0.375, 0.55);
/// Packet headers alone take 10 to 15% of the line rate. Azure's health checks pass a link of
/// PCIe 5 from 76%, and one of PCIe 4 from 67%.
pub(super) const PCIE: Marks = (0.65, 0.76);
pub(super) const PCIE_4: Marks = (0.65, 0.66);
/// Each direction also carries the other's requests and acknowledgements.
pub(super) const PCIE_BOTH_WAYS: Marks = (0.45, 0.65);
/// Grace's memory is hardly faster than the link, and limits both ways together.
pub(super) const C2C: Marks = (0.35, 0.50);
const C2C_BOTH_WAYS: Marks = (0.15, 0.25);
pub(super) const NVLINK: Marks = (0.60, 0.70);
/// A healthy link reaches about 75%.
pub(super) const XGMI: Marks = (0.55, 0.65);
pub(super) const ALL_TO_ALL: Marks = (0.40, 0.50);

/// One TCP stream must reach this share of its interface, but no more than any CPU can drive.
const TCP_SHARE: f64 = 0.5;
const TCP_GB_PER_S: f64 = 0.25;
/// The line rate of PCIe 5 x16, which a C2C link of unknown rate must at least beat.
const LEAST_C2C_GB_PER_S: f64 = 63.0;
/// No card with the memory of a large one is sold with fewer compute units.
const FEWEST_UNITS: u32 = 48;

/// Gives a planned path its siblings, its limit and its marks, or else the profile's floor.
pub(crate) fn apply_to(path: &mut Path, system: &System, profile: &Profile) {
    match path.subject.clone() {
        Subject::Node(node) => of_nodes(path, system, node, node),
        Subject::NodePair([from, to]) => of_nodes(path, system, from, to),
        Subject::Gpu(gpu) if path.listing.kind == PathKind::GpuMemory => {
            of_memory(&mut path.listing, system, &system.gpus[gpu as usize]);
        }
        // The copy within the same memory is what judges its speed.
        Subject::Gpu(gpu) if path.listing.kind == PathKind::MemoryTest => {
            let gpu = &system.gpus[gpu as usize];
            path.listing.limit = Limit::of_memory(gpu).filter(|_| !is_partition(system, gpu));
        }
        Subject::Gpu(gpu) => of_host_link(path, system, gpu),
        Subject::HostLinks { gpus, .. } => {
            let first = &system.gpus[gpus[0] as usize];
            let limit = links::host_links(system, &gpus);
            let rate = limit.as_ref().map(|limit| format!(" on {:.0} GB/s", limit.gb_per_s));
            // The two directions are no siblings.
            let (name, count) = (&path.listing.name, gpus.len());
            path.listing.siblings =
                format!("{name}, {count} {}{}", first.name, rate.unwrap_or_default());
            (path.listing.limit, path.crosses_pcie) = (limit, first.is_on_pcie());
        }
        Subject::GpuPairs(pairs) => of_pairs(path, system, &pairs),
        Subject::Nic(index) | Subject::GpuNic { nic: index, .. } => {
            let nic = &system.nics[index as usize];
            // A software NIC runs as fast as its CPU, whatever its port claims.
            let limit = links::nic(nic).filter(|_| !nic.is_software());
            path.listing.siblings = limit.iter().map(|limit| &*limit.basis).collect();
            let mut pcie = Vec::from_iter(nic.pcie_gb_per_s);
            let mut has_marks = true;
            if let Subject::GpuNic { gpu, .. } = path.subject {
                // Healthy CPUs forward peer traffic far under the line rate.
                has_marks = is_on_one_switch(system, gpu, nic);
                path.listing.siblings +=
                    if has_marks { ", on one switch" } else { ", through a CPU" };
                pcie.extend(system.gpus[gpu as usize].pcie_gb_per_s);
            }
            (path.crosses_pcie, path.has_unlike_siblings) = (true, !has_marks);
            set(&mut path.listing, limit, has_marks.then_some(PCIE));
            // A loopback loads PCIe in both directions.
            let (listing, (floor, pass)) = (&mut path.listing, PCIE_BOTH_WAYS);
            for gb_per_s in pcie {
                listing.floor_gb_per_s =
                    listing.floor_gb_per_s.map(|mark| mark.min(floor * gb_per_s));
                listing.pass_gb_per_s = listing.pass_gb_per_s.map(|mark| mark.min(pass * gb_per_s));
            }
        }
        // Healthy drives are far under their link's rate, so only their equals can judge them.
        Subject::Storage { entry, writes } => {
            let doing = if writes { "writing" } else { "reading" };
            let drive = system.storage[entry as usize].drive.as_ref();
            path.listing.siblings =
                drive.map(|drive| format!("{doing} {drive}")).unwrap_or_default();
            path.has_unlike_siblings = true;
        }
        // A collective gets its marks from the links, once they are measured.
        Subject::Gpus(_) | Subject::Other => {}
    }
    let is_whole = |&gpu: &u32| !is_partition(system, &system.gpus[gpu as usize]);
    let applies = !profile.is_built_in || path.gpus().iter().all(is_whole);
    if let Some(&floor) = profile.floors.get(&path.listing.kind).filter(|_| applies) {
        (path.listing.floor_gb_per_s, path.listing.pass_gb_per_s) = (Some(floor), Some(floor));
    }
}

fn is_on_one_switch(system: &System, gpu: u32, nic: &Nic) -> bool {
    let device = |address: &str| {
        system.survey.as_ref().filter(|survey| !survey.platform.virtual_machine)?.device(address)
    };
    let ends = device(system.card_of(gpu)).zip(nic.pci_address.as_deref().and_then(device));
    // The first is the root port.
    ends.is_some_and(|(gpu, nic)| gpu.route.shared_depth(&nic.route) > 1)
}

/// A port's path in the fabric, before it has a direction. A profile's `floor` replaces its marks.
pub(crate) fn of_fabric(
    name: String,
    nic: Option<&Nic>,
    interface_gbit_per_s: Option<f64>,
    floor: Option<f64>,
) -> CheckedPath {
    let mut path = CheckedPath { name, kind: PathKind::Fabric, ..CheckedPath::default() };
    set(&mut path, nic.filter(|nic| !nic.is_software()).and_then(links::nic), Some(PCIE));
    if let Some(gbit_per_s) = interface_gbit_per_s {
        let limit = Limit {
            gb_per_s: gbit_per_s / 8.0,
            basis: format!("an interface of {gbit_per_s} Gb/s / 8"),
        };
        let floor = (TCP_SHARE * limit.gb_per_s).min(TCP_GB_PER_S);
        (path.limit, path.floor_gb_per_s, path.pass_gb_per_s) =
            (Some(limit), Some(floor), Some(floor));
    }
    CheckedPath {
        floor_gb_per_s: floor.or(path.floor_gb_per_s),
        pass_gb_per_s: floor.or(path.pass_gb_per_s),
        ..path
    }
}

pub(super) fn set(path: &mut CheckedPath, limit: Option<Limit>, marks: Option<Marks>) {
    let marks = limit.as_ref().zip(marks);
    path.floor_gb_per_s = marks.map(|(limit, (floor, _))| limit.gb_per_s * floor);
    path.pass_gb_per_s = marks.map(|(limit, (_, pass))| limit.gb_per_s * pass);
    path.limit = limit;
}

pub(crate) fn is_partition(system: &System, gpu: &Gpu) -> bool {
    system.survey.as_ref().is_some_and(|survey| survey.is_partition(system, gpu))
}

/// Whether the GPU's mode shares its links with other tenants, or encrypts what crosses them.
fn is_isolated(system: &System, gpu: &Gpu) -> bool {
    let card = system.survey.as_ref().and_then(|survey| survey.card(&gpu.pci_address));
    card.is_some_and(Card::forbids_peers)
}

/// Whether a GPU's host link is measured with the memory of its own NUMA node.
pub(super) fn has_local_memory(system: &System, gpu: u32) -> bool {
    let node = system.node_index(gpus::host_memory(system, gpu));
    system.gpus[gpu as usize].numa_node == Some(node)
}

fn of_nodes(path: &mut Path, system: &System, from: u32, to: u32) {
    // A node without cores is at a distance of its own, and has no equals.
    let cores @ 1.. = system.numa_nodes[from as usize].cores else { return };
    let distance = system.node_distance(from, to).filter(|_| from != to);
    let distance = distance.map(|distance| format!(", at distance {distance}")).unwrap_or_default();
    path.listing.siblings = format!("{cores} cores of {}{distance}", system.cpu_model);
    path.has_unlike_siblings = true;
}

fn of_memory(path: &mut CheckedPath, system: &System, gpu: &Gpu) {
    if is_partition(system, gpu) {
        // It reports the whole card's memory, which its share of the units cannot fill.
        path.siblings = format!("{} units of {}", gpu.compute_units, gpu.name);
        return;
    }
    path.siblings = gpu.name.clone();
    set(path, Limit::of_memory(gpu), Some(if gpu.integrated { APU_MEMORY } else { GPU_MEMORY }));
    // A card with few units cannot fill its memory. These rates of traffic are well under what
    // each unit of a full card reaches.
    let gb_per_s_per_unit = match gpu.architecture.as_str() {
        "gfx942" | "gfx950" => 32.0,
        "sm_90" => 25.0,
        _ => return,
    };
    if gpu.compute_units >= FEWEST_UNITS {
        let most = gb_per_s_per_unit * f64::from(gpu.compute_units);
        for mark in [&mut path.floor_gb_per_s, &mut path.pass_gb_per_s].into_iter().flatten() {
            *mark = mark.min(most);
        }
    }
}

fn of_host_link(path: &mut Path, system: &System, index: u32) {
    let (gpu, listing) = (&system.gpus[index as usize], &mut path.listing);
    let link = links::host_link(system, gpu);
    // A slot that is narrow by design is no sibling of a wide one, nor is far memory of near.
    let is_far = gpu.numa_node.is_some() && !has_local_memory(system, index);
    let basis = link.as_ref().map_or("its link", |link| &link.basis);
    listing.siblings =
        format!("{} on {basis}{}", gpu.name, if is_far { ", from afar" } else { "" });
    (path.crosses_pcie, path.has_unlike_siblings) = (gpu.is_on_pcie(), is_far);

    let both_ways = listing.kind == PathKind::HostBothWays;
    let is_pcie_5 = gpu.pcie_gb_per_s > Some(32.0);
    let marks = match (gpu.is_on_pcie(), both_ways) {
        (true, false) if is_pcie_5 => PCIE,
        (true, false) => PCIE_4,
        (true, true) => PCIE_BOTH_WAYS,
        (false, false) => C2C,
        (false, true) => C2C_BOTH_WAYS,
    };
    // With one copy engine, the directions take turns.
    let limit = link.map(|one| match both_ways && gpu.copy_engines != Some(1) {
        true => Limit {
            gb_per_s: 2.0 * one.gb_per_s,
            basis: format!("{}, in two directions", one.basis),
        },
        false => one,
    });
    let has_marks = !is_isolated(system, gpu);
    set(listing, limit, has_marks.then_some(marks));
    let generation = gpu.architecture.strip_prefix("sm_").and_then(|n| n.parse::<u32>().ok());
    let is_on_grace = gpu.coherent_host_link && !gpu.integrated && generation >= Some(90);
    if is_on_grace && has_marks && listing.limit.is_none() {
        listing.floor_gb_per_s = Some(LEAST_C2C_GB_PER_S);
    }
}

fn of_pairs(path: &mut Path, system: &System, pairs: &[[u32; 2]]) {
    let gpu = |index: u32| &system.gpus[index as usize];
    let way = |&[from, to]: &[u32; 2]| (from, links::between(system, from, to));
    let ways: Vec<_> = pairs.iter().map(way).collect();
    let ([from, to], way) = (pairs[0], &ways[0].1);
    let are_whole = path.gpus().iter().all(|&index| !is_partition(system, gpu(index)));
    let sender = match is_partition(system, gpu(from)) {
        true => format!("{} units of {}", gpu(from).compute_units, gpu(from).name),
        false => gpu(from).name.clone(),
    };
    let is_pcie = |kind: LinkKind| !kind.is_gpu_link() && kind != LinkKind::SameGpu;
    path.crosses_pcie = ways.iter().any(|(_, way)| way.kind.is_some_and(is_pcie));
    let listing = &mut path.listing;
    if listing.kind == PathKind::AllToAll {
        listing.siblings = format!("{} transfers among {sender}", ways.len());
        return set(listing, links::all_at_once(&ways), are_whole.then_some(ALL_TO_ALL));
    }
    listing.siblings = format!("{sender} over {}", way.description);
    set(listing, way.limit.clone(), marks_of(way).filter(|_| are_whole));
    // An xGMI way without a rate may be no direct link, as between some dies of an MI250 node.
    path.has_unlike_siblings = marks_of(way).is_none() || way.limit.is_none();
    let survey = system.survey.as_ref();
    let live = survey.and_then(|survey| survey.connection(system, from as usize, to as usize));
    let may_lack_access = [from, to].iter().any(|&end| is_isolated(system, gpu(end)));
    let live = live.filter(|link| link.kind.is_gpu_link() && !may_lack_access);
    if let Some(link) = live.filter(|_| !gpu(from).has_access_to(to)) {
        let links = if link.kind == LinkKind::Xgmi { "xGMI" } else { "NVLink" };
        listing.verdict = PathVerdict::Fail;
        listing.cause = Some(format!("there is no peer access, although {links} joins them"));
    }
}

fn marks_of(way: &PeerWay) -> Option<Marks> {
    match way.kind? {
        LinkKind::Nvlink => Some(NVLINK),
        LinkKind::Xgmi => Some(XGMI),
        LinkKind::Switch => Some(PCIE),
        // Many healthy CPUs forward peer traffic far under the line rate.
        _ => None,
    }
}
