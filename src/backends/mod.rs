//! What touches hardware. A back end allocates, moves, waits and times; sampling, checking and
//! verdicts live above it.

pub(crate) mod collective;
pub(crate) mod cpu;
pub(crate) mod fabric;
pub(crate) mod gpu;
mod hardware;
mod storage;
mod sweeper;
pub(crate) mod transport;
pub(crate) mod verbs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use hardware::Hardware;
pub(crate) use sweeper::SweptMemory;

use self::cpu::HostMemory;
pub(crate) use self::gpu::{SharedHandle, Sharing};
use self::storage::Region;
use crate::error::{Error, Result};
use crate::integrity::{Check, Content, Image, Stencil};
use crate::plan::{ExecutorId, Location, Transfer};
use crate::ranks::Ranks;
use crate::report::{HostPages, Note};

/// One buffer. Every call has finished on return. On host memory calls take turns, and fail while
/// CPU threads are moving it.
pub(crate) trait Memory: Send + Sync {
    /// Its address for the host's CPUs, if they can reach it.
    fn host_address(&self) -> Option<*mut u8>;
    /// Its address for a GPU's kernels, if they can reach it.
    fn device_address(&self) -> Option<u64>;
    /// Writes an image, working where the memory lies.
    fn fill(&self, image: &Image) -> Result<()>;
    /// Compares with an image, working where the memory lies.
    fn check(&self, image: &Image) -> Result<Check>;
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// As [`Memory::device_address`], for a kernel that cannot do without.
    fn gpu_address(&self) -> Result<u64> {
        self.device_address()
            .ok_or_else(|| Error::failed("the GPU cannot address one of its buffers"))
    }

    fn as_host(&self) -> Option<&HostMemory> {
        None
    }

    fn as_region(&self) -> Option<&Region> {
        None
    }

    /// A handle by which one other rank can map it, if it was allocated to be shared.
    fn export(&self) -> Result<SharedHandle> {
        Err(Error::failed("this buffer cannot be shared"))
    }

    /// Where its pages were found, if it is host memory.
    fn pages(&self) -> Option<HostPages> {
        self.as_host().map(|memory| memory.pages.clone())
    }
}

/// What to allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub location: Location,
    pub bytes: u64,
    /// The GPU that will move it. Host memory is pinned only for a GPU.
    pub for_gpu: Option<u32>,
    /// How other ranks will map it.
    pub sharing: Option<Sharing>,
}

impl Request {
    pub(crate) fn new(location: Location, bytes: u64, for_gpu: Option<u32>) -> Self {
        Self { location, bytes, for_gpu, sharing: None }
    }
}

/// A transfer with its buffers. That of a NIC has only those that lie on this rank.
#[derive(Clone)]
pub(crate) struct Job {
    /// Its position among the jobs of this rank.
    pub index: usize,
    /// Its transfer's number within the test, which all ranks agree on.
    pub number: usize,
    /// This process's rank, which need not be the executor's.
    pub rank: u32,
    pub transfer: Transfer,
    pub sources: Vec<Arc<dyn Memory>>,
    pub destinations: Vec<Arc<dyn Memory>>,
    /// The bytes to move, the same in every buffer.
    pub payload: Range<u64>,
    /// The end of the second guard band, and of every buffer.
    pub extent: u64,
    pub stencil: Option<Arc<Stencil>>,
    /// Whether this is the answering side of a ping-pong, whose buffers are those of both sides.
    pub answers: bool,
}

impl Job {
    /// What executes it.
    pub(crate) fn mover(&self) -> ExecutorId {
        let pong = self.transfer.pong.as_ref().filter(|_| self.answers);
        pong.map_or(self.transfer.route.mover, |pong| pong.route.mover)
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = &Arc<dyn Memory>> {
        self.sources.iter().chain(&self.destinations)
    }

    pub(crate) fn placed_buffers(&self) -> impl Iterator<Item = (&Location, &Arc<dyn Memory>)> {
        let is_listed = |at: &&Location| at.rank == self.rank || !self.mover().kind.is_nic();
        self.transfer.locations().filter(is_listed).zip(self.buffers())
    }

    /// How many of its sources lie on this rank, and how many on others.
    pub(crate) fn source_counts(&self) -> (usize, usize) {
        let own = self.transfer.sources().filter(|at| at.rank == self.rank).count();
        (own, self.transfer.sources().count() - own)
    }

    /// The payload of all its buffers together.
    pub(crate) fn footprint(&self) -> u64 {
        self.transfer.bytes * self.buffers().count() as u64
    }
}

/// The choices that an executor made for a job.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub job: usize,
    pub workers: Option<u32>,
    pub details: BTreeMap<String, String>,
}

impl Shape {
    pub(crate) fn new(job: &Job, workers: Option<u32>, details: Vec<(&str, String)>) -> Self {
        let details = details.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self { job: job.index, workers, details }
    }
}

/// One job's iteration, in seconds from the release.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub job: usize,
    pub start: f64,
    pub end: f64,
    /// For a job without destinations: the wrapping sum of the lanes read, over all passes.
    pub checksum: Option<u32>,
    /// For a ping-pong or a pointer chase: the time of one lap or load.
    pub latency: Option<f64>,
}

/// A NIC's job that cannot go on, while the others of its test can.
pub(crate) struct Failure {
    pub job: usize,
    /// `None` if only its other end knows.
    pub reason: Option<String>,
}

pub(crate) enum Poll {
    /// Ask again within this time. An executor may also unpark the thread that armed it.
    Pending(Duration),
    Done(Vec<Outcome>),
}

/// Moves some jobs of a test. An iteration is `prepare`, `arm`, `release`, and `poll` until done.
/// Dropping an executor at any point ends its work, or else leaks what that work uses.
pub(crate) trait Executor {
    fn shapes(&self) -> Vec<Shape>;
    /// Readies an iteration, while no gate is closed yet. `contents` has an entry for every job of
    /// the test, which a job without sources writes.
    fn prepare(&mut self, contents: &[Content]) -> Result<()>;
    /// Queues the work behind a gate.
    fn arm(&mut self) -> Result<()>;
    /// Opens the gate at `at`, which is at most a moment away.
    fn release(&mut self, at: Instant);
    fn poll(&mut self) -> Result<Poll>;

    /// After the clock has stopped, starts to tell the other ends of its writes that all have left.
    fn announce(&mut self) {}

    /// The jobs that have failed since the last call, once the announcements are through.
    fn failures(&mut self) -> Result<Vec<Failure>> {
        Ok(Vec::new())
    }

    /// Lets go of jobs that have failed at either end.
    fn retire(&mut self, _jobs: &BTreeSet<usize>) {}

    /// Waits until what NICs have brought to this rank can be read.
    fn land(&mut self) -> Result<()> {
        Ok(())
    }

    /// Fills one of its jobs' buffers. An executor may do so itself, to keep its caches warm.
    fn fill(&self, memory: &dyn Memory, image: &Image) -> Result<()> {
        memory.fill(image)
    }

    fn check(&self, memory: &dyn Memory, image: &Image) -> Result<Check> {
        memory.check(image)
    }

    /// Between iterations, makes one untimed pass of a job that only reads, and gives its checksum.
    fn read_once(&self, _job: &Job) -> Result<u32> {
        Err(Error::failed("this executor cannot read without writing"))
    }

    /// What it could not do as asked.
    fn notes(&self) -> Vec<Note> {
        Vec::new()
    }
}

/// The source of buffers and executors.
pub(crate) trait Provider {
    fn allocate(&self, request: Request) -> Result<Arc<dyn Memory>>;

    /// Maps `bytes` of another rank's memory for one or more of this rank's GPUs.
    fn import(
        &self,
        _handle: &SharedHandle,
        _bytes: u64,
        _gpus: &[u32],
    ) -> Result<Arc<dyn Memory>> {
        Err(Error::failed("this hardware has no GPUs"))
    }

    /// Executors for the jobs of a test that use no NIC, in the order in which to release them.
    fn executors(&self, jobs: &[Job]) -> Result<Vec<Box<dyn Executor>>>;

    /// Executors for this rank's ends of the jobs that use NICs. All ranks call it together.
    fn connect(&self, _jobs: &[Job], _ranks: &Ranks) -> Result<Vec<Box<dyn Executor>>> {
        Err(Error::failed("this hardware has no NICs"))
    }
}
