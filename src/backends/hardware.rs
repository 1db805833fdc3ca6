//! The real buffers and executors of this host.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::cpu::{self, HostMemory, Pages, Team};
use super::gpu::{Cards, GpuArena};
use super::storage::{self, Volumes};
use super::{Executor, Job, Memory, Provider, Request, SharedHandle, SweptMemory, verbs};
use crate::error::{Error, Result};
use crate::plan::{ExecutorKind, Location, MemoryKind, NicOptions};
use crate::ranks::Ranks;
use crate::system::{NumaNode, System};

/// More threads than this fill and check no faster.
const MAX_CHECKING_THREADS: u32 = 32;

pub(crate) struct Hardware {
    pub system: System,
    pub nic_options: NicOptions,
    /// What the user asked for, in place of each kind of memory's own.
    pub pages: Option<Pages>,
    cards: Cards,
    volumes: Volumes,
    timeout: Duration,
    /// The threads that fill and check each node's memory, by the node's id.
    teams: RefCell<HashMap<u32, Arc<Team>>>,
}

impl Hardware {
    /// `timeout` bounds every wait for a GPU.
    pub(crate) fn new(system: System, timeout: Duration) -> Self {
        Self {
            cards: Cards::new(&system, timeout),
            volumes: Volumes::new(&system),
            timeout,
            pages: None,
            system,
            nic_options: NicOptions::default(),
            teams: RefCell::default(),
        }
    }

    /// Opens these GPUs, and records their free memory in the snapshot.
    pub(crate) fn open_gpus(&mut self, gpus: &[u32]) {
        self.system = self.with_free_memory_of(gpus);
    }

    /// The snapshot with the memory that these GPUs have free at this moment.
    pub(crate) fn with_free_memory_of(&self, gpus: &[u32]) -> System {
        let mut system = self.system.clone();
        for (&index, free_bytes) in gpus.iter().zip(self.cards.free_bytes(gpus)) {
            system.gpus[index as usize].free_bytes = free_bytes;
        }
        system
    }

    /// Takes `bytes` of a memory for the memory test. A GPU gives what it can.
    pub(crate) fn swept_memory(&self, location: Location, bytes: u64) -> Result<SweptMemory> {
        if location.kind.is_on_gpu() {
            return self.cards.swept_memory(location.index, bytes);
        }
        let node = self.node_of(location);
        cpu::swept_memory(bytes, node.id, self.team_on(node)?)
    }

    /// Takes `bytes` of a GPU for collectives.
    pub(crate) fn gpu_arena(&self, gpu: u32, bytes: u64) -> Result<GpuArena> {
        self.cards.arena(gpu, bytes)
    }

    /// What may still be written to a storage entry.
    pub(crate) fn write_allowance(&self, entry: u32) -> u64 {
        self.volumes.allowance(entry)
    }

    fn node_of(&self, location: Location) -> &NumaNode {
        &self.system.numa_nodes[self.system.node_index(location) as usize]
    }

    fn team_on(&self, node: &NumaNode) -> Result<Arc<Team>> {
        if let Some(team) = self.teams.borrow().get(&node.id) {
            return Ok(team.clone());
        }
        let nodes = &self.system.numa_nodes;
        let workplace = [node].into_iter().chain(nodes).find(|node| !node.cpus.is_empty());
        let workplace = workplace.unwrap_or(node);
        let threads = workplace.cores.min(MAX_CHECKING_THREADS) as usize;
        let team = Arc::new(Team::within(threads, &workplace.cpus)?);
        self.teams.borrow_mut().insert(node.id, team.clone());
        Ok(team)
    }

    fn allocate_on_host(&self, request: Request) -> Result<HostMemory> {
        let Request { location, bytes, for_gpu, .. } = request;
        let node = self.node_of(location);
        let team = self.team_on(node)?;
        match location.kind {
            MemoryKind::Pageable => {
                HostMemory::new(bytes, node.id, self.pages.unwrap_or(Pages::Ordinary), team)
            }
            MemoryKind::Pinned | MemoryKind::NearestPinned => {
                let memory =
                    HostMemory::new(bytes, node.id, self.pages.unwrap_or(Pages::Huge), team)?;
                match for_gpu {
                    Some(gpu) => self.cards.pin(gpu, memory, bytes),
                    None => Ok(memory),
                }
            }
            _ => self.cards.allocate_host(request, node.id, team),
        }
    }
}

impl Provider for Hardware {
    fn allocate(&self, request: Request) -> Result<Arc<dyn Memory>> {
        let memory = if request.location.kind.is_on_gpu() {
            self.cards.allocate(request)
        } else if request.location.kind == MemoryKind::Storage {
            self.volumes.allocate(request.location.index, request.bytes)
        } else {
            self.allocate_on_host(request).map(|memory| Arc::new(memory) as Arc<dyn Memory>)
        };
        memory.map_err(|error| error.within(format_args!("allocating {}", request.location)))
    }

    fn import(&self, handle: &SharedHandle, bytes: u64, gpus: &[u32]) -> Result<Arc<dyn Memory>> {
        self.cards.import(handle, bytes, gpus)
    }

    fn executors(&self, jobs: &[Job]) -> Result<Vec<Box<dyn Executor>>> {
        let by = |kind| {
            let own = move |job: &&Job| job.mover().kind == kind && job.mover().rank == job.rank;
            jobs.iter().filter(own).collect::<Vec<_>>()
        };
        // Threads are told the moment of release ahead of time, so they come first.
        let mut executors = cpu::executors(&by(ExecutorKind::Cpu), &self.system)?;
        for job in by(ExecutorKind::File) {
            executors.push(storage::executor(job, &self.system, self, self.timeout)?);
        }
        let on_gpus: Vec<_> = jobs.iter().filter(|job| job.mover().kind.is_gpu()).collect();
        executors.extend(self.cards.executors(&on_gpus, &self.system)?);
        Ok(executors)
    }

    fn connect(&self, jobs: &[Job], ranks: &Ranks) -> Result<Vec<Box<dyn Executor>>> {
        let mut ends = Vec::new();
        for job in jobs {
            let Some([near, far]) = job.transfer.route.nic_ends() else { continue };
            for (own, peer) in [(near, far), (far, near)] {
                if own.rank != ranks.rank() {
                    continue;
                }
                ends.push(own.nic(&self.system).map(|nic| verbs::End {
                    job,
                    nic,
                    peer_rank: peer.rank,
                    initiates: own.initiates,
                    holds_source: own.holds_source,
                    peer_name: format!("{peer} of {}", ranks.name(peer.rank)),
                }));
            }
        }
        let ends = Option::<Vec<_>>::from_iter(ends);
        let ends = ranks.agree(ends.ok_or_else(|| Error::failed("a GPU has no NIC near it")))?;
        verbs::executors(&ends, &self.system, &self.nic_options, ranks)
    }
}
