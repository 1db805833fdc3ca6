//! The host's GPUs, opened on first use, as a source of memory and executors.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use super::card::{Card, stuck_cards};
use super::dma::BlockingCopy;
use super::executor::GpuExecutor;
use super::hsa::HsaCopy;
use super::memory::{DeviceMemory, GpuContext};
use super::peers::Peers;
use super::resources::Pinned;
use super::shared::{Mapped, SharedHandle};
use crate::backends::cpu::{HostMemory, HostSpan, Owner, Team, prefer_node_during};
use crate::backends::{Executor, Job, Memory, Request, SweptMemory};
use crate::error::{Error, Result};
use crate::plan::{Location, MemoryKind};
use crate::system::{Gpu, System};

pub(crate) struct Cards {
    gpus: Vec<Gpu>,
    timeout: Duration,
    /// By the runtime's ordinal, so that logical GPUs share their card.
    opened: BTreeMap<u32, OnceLock<Result<Arc<GpuContext>>>>,
    peers: Mutex<Peers>,
}

/// Host memory that GPUs reach. A card that gets stuck may yet write to it, and unpinning or
/// freeing it would wait for that card, so it is then leaked.
struct SharedWithGpus {
    owner: Option<Owner>,
    /// The cards that were stuck before it was made have no work on it.
    stuck_before: usize,
}

impl SharedWithGpus {
    fn wrap(owner: Owner) -> Owner {
        Box::new(Self { owner: Some(owner), stuck_before: stuck_cards() })
    }
}

impl Drop for SharedWithGpus {
    fn drop(&mut self) {
        if stuck_cards() > self.stuck_before {
            std::mem::forget(self.owner.take());
        }
    }
}

impl Cards {
    pub(crate) fn new(system: &System, timeout: Duration) -> Self {
        let opened = system.gpus.iter().map(|gpu| (gpu.ordinal, OnceLock::new())).collect();
        Self { gpus: system.gpus.clone(), timeout, opened, peers: Mutex::default() }
    }

    fn context(&self, index: u32) -> Result<Arc<GpuContext>> {
        let gpu = self.gpus.get(index as usize);
        let gpu = gpu.ok_or_else(|| Error::input(format!("there is no GPU {index}")))?;
        let open = || GpuContext::new(Card::open(gpu, self.timeout)?).map(Arc::new);
        self.opened[&gpu.ordinal].get_or_init(open).clone()
    }

    /// Opens the GPUs side by side, since a context takes a good part of a second. One that does
    /// not open has no figure here, and fails the tests that use it.
    pub(crate) fn free_bytes(&self, gpus: &[u32]) -> Vec<Option<u64>> {
        crate::os::thread::map_in_parallel(gpus, |&gpu| {
            self.context(gpu).and_then(|context| context.card.free_bytes()).ok()
        })
    }

    pub(crate) fn allocate(&self, request: Request) -> Result<Arc<dyn Memory>> {
        let Request { location, bytes, for_gpu, sharing } = request;
        let context = self.context(location.index)?;
        let Some(sharing) = sharing else {
            return Ok(Arc::new(DeviceMemory::new(&context, location.kind, bytes)?));
        };
        let mapped = Mapped::create(&context.card, location.kind, bytes, sharing)?;
        self.grant(&mapped, for_gpu.as_slice())?;
        Ok(Arc::new(DeviceMemory::shared(&context, mapped, bytes)))
    }

    /// `gpus` is not empty.
    pub(crate) fn import(
        &self,
        handle: &SharedHandle,
        bytes: u64,
        gpus: &[u32],
    ) -> Result<Arc<dyn Memory>> {
        let context = self.context(gpus[0])?;
        let mapped = Mapped::import(&context.card, handle, bytes)?;
        self.grant(&mapped, &gpus[1..])?;
        Ok(Arc::new(DeviceMemory::shared(&context, mapped, bytes)))
    }

    fn grant(&self, mapped: &Mapped, gpus: &[u32]) -> Result<()> {
        gpus.iter().try_for_each(|&gpu| mapped.grant(&self.context(gpu)?.card))
    }

    pub(crate) fn swept_memory(&self, gpu: u32, bytes: u64) -> Result<SweptMemory> {
        super::sweeper::swept_memory(self.context(gpu)?, bytes)
    }

    pub(crate) fn arena(&self, gpu: u32, bytes: u64) -> Result<super::GpuArena> {
        super::GpuArena::new(self.context(gpu)?, bytes)
    }

    /// Pins our own mapping, which unlike the runtime's can be placed and have huge pages.
    pub(crate) fn pin(&self, gpu: u32, memory: HostMemory, bytes: u64) -> Result<HostMemory> {
        let address = memory.host_address().unwrap_or_default();
        // SAFETY: the owner below drops the pin before the pages.
        let pin = unsafe { Pinned::register(&self.context(gpu)?.card, address, bytes) }?;
        Ok(memory.pinned(pin.device_address, |pages| SharedWithGpus::wrap(Box::new((pin, pages)))))
    }

    /// Host memory of a kind that only the runtime can make.
    pub(crate) fn allocate_host(
        &self,
        request: Request,
        node: u32,
        team: Arc<Team>,
    ) -> Result<HostMemory> {
        let (card, kind) =
            (&self.context(request.for_gpu.unwrap_or(0))?.card, request.location.kind);
        let lacking = || Error::input(format!("this GPU runtime has no {}", kind.description()));
        let flags = card.driver.dialect.host_flags(kind).ok_or_else(lacking)?;
        let owner = prefer_node_during(node, |is_preferred| {
            let placement = if is_preferred { card.driver.dialect.numa_policy_flag() } else { 0 };
            Pinned::allocate(card, request.bytes, flags | placement)
        })?;
        // SAFETY: the memory keeps the owner, and allows one use at a time.
        let span = unsafe { HostSpan::new(owner.host_address(), request.bytes) };
        let device_address = owner.device_address;
        Ok(HostMemory::adopt(span, Box::new(owner), node, team)
            .pinned(device_address, SharedWithGpus::wrap))
    }

    fn enable_peers(&self, jobs: &[&Job]) -> Result<()> {
        let mut needed = Peers::default();
        for job in jobs {
            // HSA copies with an engine of the source's GPU, whichever the executor names.
            let source =
                job.transfer.sources().find(|at| at.kind.is_on_gpu() && job.transfer.uses_hsa());
            let card = &self.context(source.map_or(job.mover().index, |at| at.index))?.card;
            for location in
                job.transfer.locations().filter(|at| at.kind.is_on_gpu() && at.rank == job.rank)
            {
                needed.add(card, &self.context(location.index)?.card);
            }
        }
        self.peers.lock().unwrap_or_else(PoisonError::into_inner).enable(&needed)
    }

    /// One executor for each card, so that its jobs share a gate and a clock.
    pub(crate) fn executors(
        &self,
        jobs: &[&Job],
        system: &System,
    ) -> Result<Vec<Box<dyn Executor>>> {
        let mut executors: Vec<Box<dyn Executor>> = Vec::new();
        let mut by_card: BTreeMap<u32, (Arc<GpuContext>, Vec<&Job>)> = BTreeMap::new();
        let ping_pongs = jobs.iter().filter(|job| job.transfer.pong.is_some());
        let answers: Vec<_> = ping_pongs.map(|&job| Job { answers: true, ..job.clone() }).collect();
        // Each answer follows its ping, so that the two get different hardware queues.
        let mut jobs: Vec<_> = jobs.iter().copied().chain(&answers).collect();
        jobs.sort_by_key(|job| job.index);
        jobs.retain(|job| job.mover().rank == job.rank);
        self.enable_peers(&jobs)?;
        for job in jobs {
            let context = self.context(job.mover().index)?;
            let thread = || {
                let nearest = Location::new(MemoryKind::NearestPinned, job.mover().index);
                Team::within(1, &system.numa_nodes[system.node_index(nearest) as usize].cpus)
            };
            if job.transfer.uses_hsa() {
                executors.push(Box::new(HsaCopy::new(&context.card, job, system, thread()?)?));
            } else if BlockingCopy::is_needed_for(&job.transfer, context.card.gpu.vendor) {
                executors.push(Box::new(BlockingCopy::new(&context.card, job, thread()?)?));
            } else {
                by_card
                    .entry(context.card.gpu.ordinal)
                    .or_insert((context, Vec::new()))
                    .1
                    .push(job);
            }
        }
        for (context, jobs) in by_card.into_values() {
            executors.push(Box::new(GpuExecutor::new(&context, &jobs, system)?));
        }
        Ok(executors)
    }
}
