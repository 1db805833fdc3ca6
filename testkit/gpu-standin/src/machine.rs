//! The GPUs, and the objects that a program has made on them.

use std::cell::Cell;
use std::collections::HashMap;

use crate::config::{Config, Vendor};
use crate::failure::{Code, Failure, Result, require};
use crate::images::Entries;
use crate::kernels::Function;
use crate::memory::{Memory, Origin};
use crate::model::{Device, Model};
use crate::schedule::{Action, Mark, Schedule};

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Objects of one kind, each on one GPU. No handle is given out twice.
pub struct Handles<T> {
    kind: &'static str,
    live: HashMap<usize, (usize, T)>,
    last: usize,
}

impl<T> Handles<T> {
    fn new(kind: &'static str, first: usize) -> Self {
        Self { kind, live: HashMap::new(), last: first }
    }

    pub fn add(&mut self, gpu: usize, object: T) -> usize {
        self.last += 1;
        self.live.insert(self.last, (gpu, object));
        self.last
    }

    fn anywhere(&mut self, handle: usize) -> Result<&mut (usize, T)> {
        let kind = self.kind;
        let gone = || Code::InvalidHandle.misuse(format!("the {kind} is destroyed or never was"));
        self.live.get_mut(&handle).ok_or_else(gone)
    }

    /// The object, which must belong to the current GPU.
    pub fn get(&mut self, current: usize, handle: usize) -> Result<&mut T> {
        let kind = self.kind;
        let (gpu, object) = self.anywhere(handle)?;
        require!(
            *gpu == current,
            InvalidHandle,
            "the {kind} is GPU {gpu}'s, but GPU {current} is current"
        );
        Ok(object)
    }

    pub fn remove(&mut self, current: usize, handle: usize) -> Result {
        self.get(current, handle)?;
        self.live.remove(&handle);
        Ok(())
    }
}

pub struct Stream {
    queue: usize,
    /// The compute units that its kernels may use.
    pub units: u32,
}

pub struct Machine {
    pub model: Model,
    pub memory: Memory,
    pub streams: Handles<Stream>,
    /// Each with its latest recording.
    pub events: Handles<Option<Mark>>,
    pub modules: Handles<Entries>,
    pub functions: Handles<Function>,
    /// Those that processes can share. They belong to no context, so all are under GPU 0.
    pub allocations: Handles<crate::api::Shareable>,
    schedule: Schedule,
    last_mark: Mark,
}

impl Machine {
    pub fn start(vendor: Vendor) -> Result<Self> {
        let config = Config::from_environment().map_err(|why| Code::InvalidValue.misuse(why))?;
        if config.gpus == 0 || config.vendor.is_some_and(|wanted| wanted != vendor) {
            return Err(Code::NoDevice.into());
        }
        if let Some(code) = config.init_error {
            return Err(Failure { code, misuse: None });
        }
        let model = Model::new(vendor, config).map_err(|why| Code::InvalidValue.misuse(why))?;
        if model.visible.is_empty() {
            return Err(Code::NoDevice.into());
        }
        Ok(Self {
            model,
            memory: Memory::default(),
            streams: Handles::new("stream", 1 << 40),
            events: Handles::new("event", 2 << 40),
            modules: Handles::new("module", 3 << 40),
            functions: Handles::new("function", 4 << 40),
            allocations: Handles::new("allocation", 6 << 40),
            schedule: Schedule::default(),
            last_mark: 0,
        })
    }

    /// The number in the whole node of the GPU with this ordinal.
    pub fn gpu(&self, device: i32) -> Result<usize> {
        let absent = || Code::InvalidDevice.misuse(format!("there is no GPU {device}"));
        self.model.visible.get(device as usize).copied().ok_or_else(absent)
    }

    pub fn device(&self, device: i32) -> Result<&Device> {
        Ok(&self.model.devices[self.gpu(device)?])
    }

    pub fn make_current(&self, device: i32) -> Result {
        self.gpu(device).map(|gpu| CURRENT.set(Some(gpu)))
    }

    /// HIP would take GPU 0 for a thread that has chosen none, which hides a mistake.
    pub fn current(&self) -> Result<usize> {
        let none = || Code::InvalidContext.misuse("no GPU is current on this thread");
        let gpu = CURRENT.get().ok_or_else(none)?;
        self.schedule.check_sound(gpu).map(|()| gpu)
    }

    pub fn enable_peer(&mut self, peer: i32, flags: u32) -> Result {
        let (gpu, peer) = (self.current()?, self.gpu(peer)?);
        require!(flags == 0, InvalidValue, "the flags must be zero");
        let possible = self.model.config.can_access(gpu, peer);
        require!(possible, PeerAccessUnsupported, "GPU {gpu} cannot have access to GPU {peer}");
        let others = self.memory.peers.iter().filter(|&&(from, to)| from == gpu && to != peer);
        if Some(others.count()) == self.model.config.most_peers {
            return Err(Code::TooManyPeers.into());
        }
        let new = self.memory.peers.insert((gpu, peer));
        if new { Ok(()) } else { Err(Code::PeerAccessAlreadyEnabled.into()) }
    }

    pub fn disable_peer(&mut self, peer: i32) -> Result {
        let (gpu, peer) = (self.current()?, self.gpu(peer)?);
        let had = self.memory.peers.remove(&(gpu, peer));
        require!(had, PeerAccessNotEnabled, "GPU {gpu} has no access to GPU {peer}");
        Ok(())
    }

    pub fn used_on(&self, gpu: usize) -> u64 {
        self.memory.used_on(gpu) + self.model.config.used_by_others.of(gpu).unwrap_or(0)
    }

    pub fn allocate(&mut self, bytes: usize, managed: bool) -> Result<u64> {
        let (gpu, config) = (self.current()?, &self.model.config);
        let most = config.memory_bytes.min(config.out_of_memory_after.unwrap_or(u64::MAX));
        if self.used_on(gpu).saturating_add(bytes as u64) > most {
            return Err(Code::OutOfMemory.into());
        }
        let host_addressable = managed || (self.model.vendor == Vendor::Amd && config.large_bar);
        self.memory.allocate(Origin::Device(gpu), bytes as u64, host_addressable)
    }

    /// As in HIP's `getQueueFromPool`, a stream takes an unused queue, or else the one with the fewest
    /// streams, idle ones included. Ties go to the lowest address, which is the newest queue. A
    /// stream with a mask has its own.
    pub fn create_stream(&mut self, masked_units: Option<u32>) -> Result<usize> {
        let gpu = self.current()?;
        let users = |&queue: &usize| {
            self.streams.live.values().filter(|(on, s)| *on == gpu && s.queue == queue).count()
        };
        let pool = 0..self.model.queues;
        let unused = pool.clone().find(|queue| users(queue) == 0);
        let shared = unused.or_else(|| pool.rev().min_by_key(users));
        let shared = shared.filter(|_| masked_units.is_none());
        let queue = shared.unwrap_or(self.streams.last);
        let units = masked_units.unwrap_or(self.model.devices[gpu].compute_units);
        Ok(self.streams.add(gpu, Stream { queue, units }))
    }

    pub fn submit(&mut self, stream: usize, action: Action) -> Result {
        self.submit_on(self.current()?, stream, action)
    }

    pub fn submit_on(&mut self, gpu: usize, stream: usize, action: Action) -> Result {
        let queue = self.streams.get(gpu, stream)?.queue;
        self.schedule.submit(gpu, queue, stream, action);
        Ok(())
    }

    /// Does work at once, outside any stream and the virtual clock.
    pub fn run_now(&self, gpu: usize, mut work: crate::work::Work) -> Result {
        work(&crate::schedule::context(&self.model, &self.memory, gpu, 0.0)).map(drop)
    }

    pub fn query_stream(&mut self, stream: usize) -> Result {
        let gpu = self.current()?;
        self.streams.get(gpu, stream)?;
        self.schedule.catch_up(&self.model, &self.memory);
        self.schedule.check_sound(gpu)?;
        if self.schedule.has_work_of(stream) { Err(Code::NotReady.into()) } else { Ok(()) }
    }

    pub fn awaits_event(&self, stream: usize) -> bool {
        self.schedule.awaits_mark(stream)
    }

    pub fn record(&mut self, event: usize, stream: usize) -> Result {
        let gpu = self.current()?;
        self.events.get(gpu, event)?;
        self.last_mark += 1;
        self.submit(stream, Action::Record(self.last_mark))?;
        self.events.get(gpu, event).map(|mark| *mark = Some(self.last_mark))
    }

    pub fn wait_for(&mut self, stream: usize, event: usize) -> Result {
        let mark = self.events.anywhere(event)?.1;
        let never = || Code::InvalidHandle.misuse("the event was never recorded, so nothing waits");
        self.submit(stream, Action::Await(mark.ok_or_else(never)?))
    }

    pub fn time_of(&mut self, event: usize) -> Result<f64> {
        let mark = *self.events.get(self.current()?, event)?;
        let time = mark.and_then(|mark| self.schedule.marks.get(&mark).copied());
        time.ok_or_else(|| Code::NotReady.misuse("the event has not happened"))
    }
}
