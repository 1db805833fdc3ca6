//! The paths of a node, and a test for each.

pub(crate) mod all_at_once;
mod criteria;
pub(crate) mod gpus;
mod host;
pub(crate) mod nics;
pub(crate) mod profile;
mod storage;

pub(crate) use criteria::{Criteria, parse_kind};

use super::language::Inventory;
use super::memtest::Target;
use super::validate;
use super::{ExecutorId, ExecutorKind, Location, Test, Transfer};
use crate::report::{CheckedPath, PathKind};
use crate::system::System;

#[derive(Clone, Debug, Default)]
pub(crate) struct Path {
    /// All that is known before measuring.
    pub listing: CheckedPath,
    /// `None` if it is skipped, for the listing's `cause`.
    pub test: Option<Test>,
    pub subject: Subject,
    /// Whether it is skipped as unused or hidden, so that no floor is meant for it.
    pub is_out_of_use: bool,
    pub crosses_pcie: bool,
    /// Whether healthy siblings may differ much, for reasons that cannot be read.
    pub has_unlike_siblings: bool,
}

/// The devices that a path is about, by their indexes in the snapshot.
#[derive(Clone, Debug, Default)]
pub(crate) enum Subject {
    Node(u32),
    /// The source's node and the destination's.
    NodePair([u32; 2]),
    Gpu(u32),
    /// The GPU of each transfer, with the direction that they share.
    HostLinks {
        gpus: Vec<u32>,
        to_host: bool,
    },
    /// The ranks of a collective.
    Gpus(Vec<u32>),
    /// The sender and the receiver of each transfer.
    GpuPairs(Vec<[u32; 2]>),
    Nic(u32),
    GpuNic {
        gpu: u32,
        nic: u32,
    },
    Storage {
        entry: u32,
        writes: bool,
    },
    /// No device of the snapshot.
    #[default]
    Other,
}

impl Path {
    pub(crate) fn new(
        kind: PathKind,
        name: String,
        subject: Subject,
        transfers: Vec<Transfer>,
    ) -> Self {
        let test = Some(Test { name: name.clone(), transfers, ..Test::default() });
        let listing = CheckedPath { name, kind, ..CheckedPath::default() };
        Self { listing, test, subject, ..Self::default() }
    }

    /// Stands for a device or a kind of path that there is no way to measure.
    pub(crate) fn unmeasured(kind: PathKind, name: String, why: impl Into<String>) -> Self {
        Self::new(kind, name, Subject::Other, Vec::new()).skipped(why)
    }

    pub(crate) fn skipped(mut self, why: impl Into<String>) -> Self {
        (self.test, self.listing.cause) = (None, Some(why.into()));
        self
    }

    pub(crate) fn out_of_use(self, why: impl Into<String>) -> Self {
        Self { is_out_of_use: true, ..self.skipped(why) }
    }

    pub(crate) fn gpus(&self) -> &[u32] {
        match &self.subject {
            Subject::Gpu(gpu) | Subject::GpuNic { gpu, .. } => std::slice::from_ref(gpu),
            Subject::HostLinks { gpus, .. } | Subject::Gpus(gpus) => gpus,
            Subject::GpuPairs(pairs) => pairs.as_flattened(),
            _ => &[],
        }
    }

    /// The PCI addresses and port names by which the doctor's rules know its devices.
    pub(crate) fn devices(&self, system: &System) -> Vec<String> {
        let cards = self.gpus().iter().map(|&gpu| system.card_of(gpu).into());
        let (Subject::Nic(index) | Subject::GpuNic { nic: index, .. }) = self.subject else {
            return cards.collect();
        };
        let nic = &system.nics[index as usize];
        let ports = nic.ports.iter().map(|port| format!("{}:{}", nic.name, port.number));
        cards.chain(nic.pci_address.clone()).chain(ports).collect()
    }
}

/// Every path of a surveyed host. One that the host cannot run is skipped, with the reason.
pub(crate) fn paths(system: &System, bytes: u64) -> Vec<Path> {
    let mut paths = host::paths(system, bytes);
    paths.extend(gpus::paths(system, bytes));
    paths.extend((0..).zip(&system.nics).map(|(index, nic)| nics::path(system, index, nic, bytes)));
    paths.extend(nics::gpu_paths(system, bytes));
    paths.extend(storage::paths(system, bytes));
    let systems = std::slice::from_ref(system);
    let inventory = Inventory::of(systems);
    let runnable = |path: Path| {
        let tests = path.test.as_slice();
        match validate::check(tests, systems, &inventory) {
            Ok(()) => path,
            Err(refusal) => path.skipped(refusal.to_string()),
        }
    };
    paths.into_iter().map(runnable).collect()
}

/// Its test has no transfers, since the memory test has an engine of its own.
pub(crate) fn of_memory_test(system: &System, memory: Location) -> Path {
    let gpu = system.gpus.get(memory.index as usize).filter(|_| memory.kind.is_on_gpu());
    let subject = if gpu.is_some() { Subject::Gpu } else { Subject::Node }(memory.index);
    let path = Path::new(PathKind::MemoryTest, Target::name(memory), subject, Vec::new());
    match gpu.filter(|gpu| !gpu.runs_kernels) {
        Some(gpu) => path.skipped(format!("busmark has no kernels for {}", gpu.architecture)),
        None => path,
    }
}

fn copy(from: Location, kind: ExecutorKind, index: u32, to: Location, bytes: u64) -> Transfer {
    Transfer::new(&[from], ExecutorId::new(kind, index), &[to], bytes)
}
