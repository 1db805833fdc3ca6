//! The paths of a node: a test for each, and what each should reach.

mod links;
pub(crate) mod profile;

use super::checks;
use super::language::Inventory;
use super::{Location, MemoryKind, Mover, MoverKind, Test, Transfer, Tuning};
use crate::report::{CheckedPath, Limit, PathKind};
use crate::system::{Gpu, Nic, System, Vendor};

/// Shares of the limit: a path is slow under the first, and passes from the second.
pub(crate) type Marks = (f64, f64);

/// Healthy cards reach from 64% (H200, by DCGM's method) to 90%.
pub(crate) const GPU_MEMORY: Marks = (0.60, 0.60);
/// Packet headers alone take 10 to 15% of the line rate.
pub(crate) const PCIE: Marks = (0.65, 0.80);
/// Each direction also carries the other's requests and acknowledgements.
pub(crate) const PCIE_BOTH_WAYS: Marks = (0.45, 0.65);
pub(crate) const NVLINK: Marks = (0.60, 0.70);
/// A healthy link reaches about 75%.
pub(crate) const XGMI: Marks = (0.55, 0.65);
pub(crate) const ALL_TO_ALL: Marks = (0.40, 0.50);

/// A memory is measured at a multiple of the links' size, to get well past its caches.
const GPU_MEMORY_SIZES: u64 = 4;
const HOST_MEMORY_SIZES: u64 = 2;

#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// All that is known before measuring.
    pub listing: CheckedPath,
    /// `None` if it is skipped, for the listing's `cause`.
    pub test: Option<Test>,
    /// The PCI addresses or port names of the devices on it.
    pub devices: Vec<String>,
}

impl Path {
    pub(crate) fn new(
        kind: PathKind,
        name: String,
        siblings: &str,
        transfers: Vec<Transfer>,
    ) -> Self {
        let test = Some(Test { name: name.clone(), transfers, ..Test::default() });
        let listing =
            CheckedPath { name, kind, siblings: siblings.into(), ..CheckedPath::default() };
        Self { listing, test, devices: Vec::new() }
    }

    pub(crate) fn skipped(mut self, why: impl Into<String>) -> Self {
        (self.test, self.listing.cause) = (None, Some(why.into()));
        self
    }

    pub(crate) fn limited(mut self, limit: Option<Limit>, marks: Option<Marks>) -> Self {
        let marks = limit.as_ref().zip(marks);
        self.listing.floor_gb_per_s = marks.map(|(limit, (floor, _))| limit.gb_per_s * floor);
        self.listing.pass_gb_per_s = marks.map(|(limit, (_, pass))| limit.gb_per_s * pass);
        self.listing.limit = limit;
        self
    }

    fn through<'a>(self, gpus: impl IntoIterator<Item = &'a Gpu>) -> Self {
        Self { devices: gpus.into_iter().map(|gpu| gpu.pci_address.clone()).collect(), ..self }
    }
}

/// Every path of a surveyed host. One that the host cannot run is skipped, with the reason.
pub(crate) fn paths(system: &System, bytes: u64) -> Vec<Path> {
    let mut paths = host_memories(system, bytes.saturating_mul(HOST_MEMORY_SIZES));
    let (integrated, gpus): (Vec<_>, Vec<_>) =
        (0..).zip(&system.gpus).partition(|(_, gpu)| gpu.integrated);
    for &(index, gpu) in &gpus {
        paths.extend(of_gpu(system, index, gpu, bytes));
    }
    paths.extend(between_gpus(system, &gpus, bytes));
    paths.extend((0..).zip(&system.nics).map(|(index, nic)| of_nic(index, nic, bytes)));
    for (index, gpu) in integrated {
        let path = Path::new(PathKind::Gpu, format!("G{index}"), "", Vec::new());
        paths.push(
            path.skipped(format!("{} is integrated, and shares the host's memory", gpu.name)),
        );
    }
    let systems = std::slice::from_ref(system);
    let inventory = Inventory::of(systems);
    let runnable = |path: Path| {
        let tests = path.test.as_slice();
        match checks::check_supported(tests)
            .and_then(|()| checks::check(tests, systems, &inventory))
        {
            Ok(()) => path,
            Err(refusal) => path.skipped(refusal.to_string()),
        }
    };
    paths.into_iter().map(runnable).collect()
}

fn copy(from: Location, kind: MoverKind, index: u32, to: Location, bytes: u64) -> Transfer {
    Transfer::new(&[from], Mover::new(kind, index), &[to], bytes)
}

fn host_memories(system: &System, bytes: u64) -> Vec<Path> {
    let nearest_with_cpus = system.numa_nodes.iter().position(|node| node.cores > 0).unwrap_or(0);
    let nodes = (0..).zip(&system.numa_nodes).filter(|(_, node)| node.memory_allowed);
    let path = |(index, node): (u32, &crate::system::NumaNode)| {
        let memory = Location::new(MemoryKind::Pinned, index);
        let mover = if node.cores > 0 { index } else { nearest_with_cpus as u32 };
        // A node without cores is at a distance of its own, and has no equals.
        let siblings = match node.cores {
            0 => String::new(),
            cores => format!("{cores} cores of {}", system.cpu_model),
        };
        let transfers = vec![copy(memory, MoverKind::Cpu, mover, memory, bytes)];
        Path::new(PathKind::HostMemory, format!("{memory} memory"), &siblings, transfers)
    };
    nodes.map(path).collect()
}

fn of_gpu(system: &System, index: u32, gpu: &Gpu, bytes: u64) -> [Path; 4] {
    let [device, host] =
        [MemoryKind::Device, MemoryKind::NearestPinned].map(|kind| Location::new(kind, index));
    // A job may be kept off the nearest node's memory.
    let allowed = |node: &crate::system::NumaNode| node.memory_allowed;
    let host = match system.numa_nodes.iter().position(allowed) {
        Some(other) if !allowed(&system.numa_nodes[system.node_index(host) as usize]) => {
            Location::new(MemoryKind::Pinned, other as u32)
        }
        _ => host,
    };
    let [to, from] =
        [(host, device), (device, host)].map(|(a, b)| copy(a, MoverKind::Dma, index, b, bytes));
    let mover = if gpu.runs_kernels { MoverKind::Kernel } else { MoverKind::Dma };
    let local = copy(device, mover, index, device, bytes.saturating_mul(GPU_MEMORY_SIZES));
    let link = links::host_link(system, gpu);
    // With one copy engine, the directions take turns.
    let both = link.clone().map(|one| match gpu.copy_engines {
        Some(1) => one,
        _ => Limit {
            gb_per_s: 2.0 * one.gb_per_s,
            basis: format!("{}, in two directions", one.basis),
        },
    });
    // A slot that is narrow by design is no sibling of a wide one.
    let slot = format!("{} on {}", gpu.name, link.as_ref().map_or("its link", |link| &link.basis));
    [
        Path::new(PathKind::GpuMemory, format!("{device} memory"), &gpu.name, vec![local])
            .limited(Limit::of_memory(gpu), Some(GPU_MEMORY)),
        Path::new(PathKind::HostToGpu, format!("host to {device}"), &slot, vec![to.clone()])
            .limited(link.clone(), Some(PCIE)),
        Path::new(PathKind::GpuToHost, format!("{device} to host"), &slot, vec![from.clone()])
            .limited(link, Some(PCIE)),
        Path::new(
            PathKind::HostBothWays,
            format!("host and {device}, both ways"),
            &slot,
            vec![to, from],
        )
        .limited(both, Some(PCIE_BOTH_WAYS)),
    ]
    .map(|path| path.through([gpu]))
}

fn between_gpus(system: &System, gpus: &[(u32, &Gpu)], bytes: u64) -> Vec<Path> {
    let memory = |index| Location::new(MemoryKind::Device, index);
    let (mut paths, mut all, mut ways) = (Vec::new(), Vec::new(), Vec::new());
    for &(from, gpu) in gpus {
        for &(to, peer) in gpus.iter().filter(|(to, _)| *to != from) {
            let way = links::between(system, from as usize, to as usize);
            // One of AMD's copy engines cannot fill several xGMI links.
            let by_kernel = gpu.vendor == Vendor::Amd && gpu.runs_kernels;
            let mover = if by_kernel { MoverKind::Kernel } else { MoverKind::Dma };
            let transfers = vec![copy(memory(from), mover, from, memory(to), bytes)];
            let siblings = format!("{} over {}", gpu.name, way.description);
            let path =
                Path::new(PathKind::GpuToGpu, format!("G{from} to G{to}"), &siblings, transfers);
            let path = path.limited(way.limit.clone(), way.marks).through([gpu, peer]);
            if !gpu.peers.get(to as usize).is_some_and(|link| link.access) {
                paths.push(path.skipped("there is no peer access"));
                continue;
            }
            paths.push(path);
            let tuning = Tuning { single_launch: true, ..Tuning::default() };
            let share = copy(memory(from), MoverKind::Kernel, from, memory(to), bytes.div_ceil(4));
            all.push(Transfer { tuning, ..share });
            ways.push((from, way));
        }
    }
    if !all.is_empty() {
        let siblings = format!("{} transfers among {}", all.len(), gpus[0].1.name);
        let path = Path::new(PathKind::AllToAll, "all to all".into(), &siblings, all);
        paths.push(
            path.limited(links::all_at_once(&ways), Some(ALL_TO_ALL))
                .through(gpus.iter().map(|(_, gpu)| *gpu)),
        );
    }
    paths
}

/// Out of host memory, through the NIC and back, which needs no other host.
fn of_nic(index: u32, nic: &Nic, bytes: u64) -> Path {
    let memory = Location::new(MemoryKind::Pinned, nic.numa_node.unwrap_or(0));
    let mover = Mover { sub_index: Some(index), ..Mover::new(MoverKind::Nic, index) };
    let limit = links::nic(nic);
    // A NIC made in software is slow, and has nothing to fill.
    let bytes = if nic.pci_address.is_some() { bytes } else { bytes.min(1 << 20) };
    let siblings = limit.as_ref().map(|limit| limit.basis.clone()).unwrap_or_default();
    let transfers = vec![Transfer::new(&[memory], mover, &[memory], bytes)];
    let mut path =
        Path::new(PathKind::Nic, nic.name.clone(), &siblings, transfers).limited(limit, Some(PCIE));
    path.devices.extend(nic.pci_address.clone());
    path.devices.extend(nic.ports.iter().map(|port| format!("{}:{}", nic.name, port.number)));
    if links::active_port(nic).is_some() { path } else { path.skipped("no port is active") }
}
