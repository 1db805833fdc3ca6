//! The paths of a node, and a test for each.

pub(crate) mod profile;

use super::checks;
use super::language::Inventory;
use super::{Location, MemoryKind, Mover, MoverKind, Test, Transfer, Tuning};
use crate::report::{CheckedPath, PathKind};
use crate::system::{Gpu, Nic, NumaNode, System, Vendor};

/// A memory is measured at a multiple of the links' size, to get well past its caches.
const GPU_MEMORY_SIZES: u64 = 4;
const HOST_MEMORY_SIZES: u64 = 2;

#[derive(Clone, Debug)]
pub(crate) struct Path {
    /// All that is known before measuring.
    pub listing: CheckedPath,
    /// `None` if it is skipped, for the listing's `cause`.
    pub test: Option<Test>,
    pub subject: Subject,
}

/// The devices that a path is about, by their indexes in the snapshot.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Node(u32),
    Gpu(u32),
    /// Each sender with its receiver.
    GpuPairs(Vec<[u32; 2]>),
    Nic(u32),
    Ranks,
}

impl Path {
    pub(crate) fn new(
        kind: PathKind,
        name: String,
        subject: Subject,
        transfers: Vec<Transfer>,
    ) -> Self {
        let test = Some(Test { name: name.clone(), transfers, ..Test::default() });
        Self { listing: CheckedPath { name, kind, ..CheckedPath::default() }, test, subject }
    }

    pub(crate) fn skipped(mut self, why: impl Into<String>) -> Self {
        (self.test, self.listing.cause) = (None, Some(why.into()));
        self
    }

    /// The PCI addresses and port names by which the doctor's rules know its devices.
    pub(crate) fn devices(&self, system: &System) -> Vec<String> {
        let address = |&gpu: &u32| system.gpus[gpu as usize].pci_address.clone();
        match &self.subject {
            Subject::Gpu(gpu) => vec![address(gpu)],
            Subject::GpuPairs(pairs) => pairs.iter().flatten().map(address).collect(),
            Subject::Nic(index) => {
                let nic = &system.nics[*index as usize];
                let ports = nic.ports.iter().map(|port| format!("{}:{}", nic.name, port.number));
                nic.pci_address.clone().into_iter().chain(ports).collect()
            }
            Subject::Node(_) | Subject::Ranks => Vec::new(),
        }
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
    paths.extend(between_gpus(&gpus, bytes));
    paths.extend((0..).zip(&system.nics).map(|(index, nic)| of_nic(index, nic, bytes)));
    for (index, gpu) in integrated {
        let path = Path::new(PathKind::Gpu, format!("G{index}"), Subject::Gpu(index), Vec::new());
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
    let path = |(index, node): (u32, &NumaNode)| {
        let memory = Location::new(MemoryKind::Pinned, index);
        let mover = if node.cores > 0 { index } else { nearest_with_cpus as u32 };
        let transfers = vec![copy(memory, MoverKind::Cpu, mover, memory, bytes)];
        Path::new(PathKind::HostMemory, format!("{memory} memory"), Subject::Node(index), transfers)
    };
    nodes.map(path).collect()
}

fn of_gpu(system: &System, index: u32, gpu: &Gpu, bytes: u64) -> [Path; 4] {
    let [device, host] =
        [MemoryKind::Device, MemoryKind::NearestPinned].map(|kind| Location::new(kind, index));
    // A job may be kept off the nearest node's memory.
    let allowed = |node: &NumaNode| node.memory_allowed;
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
    [
        (PathKind::GpuMemory, format!("{device} memory"), vec![local]),
        (PathKind::HostToGpu, format!("host to {device}"), vec![to.clone()]),
        (PathKind::GpuToHost, format!("{device} to host"), vec![from.clone()]),
        (PathKind::HostBothWays, format!("host and {device}, both ways"), vec![to, from]),
    ]
    .map(|(kind, name, transfers)| Path::new(kind, name, Subject::Gpu(index), transfers))
}

fn between_gpus(gpus: &[(u32, &Gpu)], bytes: u64) -> Vec<Path> {
    let memory = |index| Location::new(MemoryKind::Device, index);
    let (mut paths, mut all, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for &(from, gpu) in gpus {
        for &(to, _) in gpus.iter().filter(|(to, _)| *to != from) {
            // One of AMD's copy engines cannot fill several xGMI links.
            let by_kernel = gpu.vendor == Vendor::Amd && gpu.runs_kernels;
            let mover = if by_kernel { MoverKind::Kernel } else { MoverKind::Dma };
            let transfers = vec![copy(memory(from), mover, from, memory(to), bytes)];
            let (name, pair) = (format!("G{from} to G{to}"), Subject::GpuPairs(vec![[from, to]]));
            let path = Path::new(PathKind::GpuToGpu, name, pair, transfers);
            if !gpu.peers.get(to as usize).is_some_and(|link| link.access) {
                paths.push(path.skipped("there is no peer access"));
                continue;
            }
            paths.push(path);
            let tuning = Tuning { single_launch: true, ..Tuning::default() };
            let share = copy(memory(from), MoverKind::Kernel, from, memory(to), bytes.div_ceil(4));
            all.push(Transfer { tuning, ..share });
            pairs.push([from, to]);
        }
    }
    if !all.is_empty() {
        paths.push(Path::new(
            PathKind::AllToAll,
            "all to all".into(),
            Subject::GpuPairs(pairs),
            all,
        ));
    }
    paths
}

/// Out of host memory, through the NIC and back, which needs no other host.
fn of_nic(index: u32, nic: &Nic, bytes: u64) -> Path {
    let memory = Location::new(MemoryKind::Pinned, nic.numa_node.unwrap_or(0));
    let mover = Mover { sub_index: Some(index), ..Mover::new(MoverKind::Nic, index) };
    // A NIC made in software is slow, and has nothing to fill.
    let bytes = if nic.pci_address.is_some() { bytes } else { bytes.min(1 << 20) };
    let transfers = vec![Transfer::new(&[memory], mover, &[memory], bytes)];
    let path = Path::new(PathKind::Nic, nic.name.clone(), Subject::Nic(index), transfers);
    if nic.is_active() { path } else { path.skipped("no port is active") }
}
