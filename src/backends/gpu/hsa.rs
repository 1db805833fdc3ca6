//! AMD's HSA runtime, which HIP's library brings with it: counts of engines and XCCs, and copies on
//! a chosen engine.

// Structs are spelt as in the headers that they are checked against.
#![allow(non_snake_case, non_camel_case_types)]

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use libloading::Library;

use super::card::Card;
use super::driver::{Code, Driver, functions};
use crate::backends::cpu::{GatedTeam, Team};
use crate::backends::{Executor, Job, Memory, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::plan::Location;
use crate::system::{Gpu, System};
use crate::units::format_size;

const HSA_AGENT_INFO_DEVICE: c_int = 17;
const HSA_AMD_AGENT_INFO_BDFID: c_int = 0xA006;
const HSA_AMD_AGENT_INFO_DOMAIN: c_int = 0xA00F;
const HSA_AMD_AGENT_INFO_NUM_SDMA_ENG: c_int = 0xA10A;
const HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG: c_int = 0xA10B;
const HSA_AMD_AGENT_INFO_NUM_XCC: c_int = 0xA111;
const HSA_DEVICE_TYPE_CPU: c_int = 0;
const HSA_DEVICE_TYPE_GPU: c_int = 1;

/// The copies that are under way at most, which keeps the engine's queue from filling.
const COPIES_AT_ONCE: u64 = 256;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct hsa_agent_t {
    handle: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct hsa_signal_t {
    handle: u64,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct hsa_amd_pointer_info_t {
    size: u32,
    _before: [u64; 4],
    agentOwner: hsa_agent_t,
    _after: u64,
}

type Visitor = unsafe extern "C" fn(hsa_agent_t, *mut c_void) -> Code;
type Allocator = Option<unsafe extern "C" fn(usize) -> *mut c_void>;

functions!(Calls {
    init: fn() = "hsa_init";
    each_agent: fn(Visitor, *mut c_void) = "hsa_iterate_agents";
    agent_info: fn(hsa_agent_t, c_int, *mut c_void) = "hsa_agent_get_info";
    pointer_info: fn(u64, *mut hsa_amd_pointer_info_t, Allocator, *mut u32, *mut *mut hsa_agent_t) = "hsa_amd_pointer_info";
    create_signal: fn(i64, u32, *const hsa_agent_t, *mut hsa_signal_t) = "hsa_signal_create";
    destroy_signal: fn(hsa_signal_t) = "hsa_signal_destroy";
    set_signal: fn(hsa_signal_t, i64) -> () = "hsa_signal_store_screlease";
    read_signal: fn(hsa_signal_t) -> i64 = "hsa_signal_load_scacquire";
    free_engines: fn(hsa_agent_t, hsa_agent_t, *mut u32) = "hsa_amd_memory_copy_engine_status";
    copy: fn(u64, hsa_agent_t, u64, hsa_agent_t, usize, u32, *const hsa_signal_t, hsa_signal_t) = "hsa_amd_memory_async_copy";
    copy_on_engine: fn(u64, hsa_agent_t, u64, hsa_agent_t, usize, u32, *const hsa_signal_t, hsa_signal_t, u32, bool) = "hsa_amd_memory_async_copy_on_engine";
});

struct Hsa {
    calls: Calls,
    agents: Vec<hsa_agent_t>,
}

fn check(doing: &str, status: Code) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(Error::failed(format!("{doing} gave HSA status {status:#x}")))
    }
}

impl Hsa {
    fn get(driver: &Driver) -> Result<&'static Self> {
        unsafe extern "C" fn collect(agent: hsa_agent_t, agents: *mut c_void) -> Code {
            // SAFETY: the list below, which nothing else uses meanwhile.
            unsafe { &mut *agents.cast::<Vec<hsa_agent_t>>() }.push(agent);
            0
        }
        static HSA: OnceLock<Result<Hsa>> = OnceLock::new();
        let start = || {
            let calls =
                Calls::bind(driver.library, 0).map_err(|why| Error::failed(why).within("ROCm"))?;
            let mut agents = Vec::new();
            // SAFETY: starting it again only counts, and `collect` takes this list.
            unsafe {
                check("starting HSA", (calls.init)())?;
                check("listing agents", (calls.each_agent)(collect, (&raw mut agents).cast()))?;
            }
            Ok(Self { calls, agents })
        };
        HSA.get_or_init(start).as_ref().map_err(Error::clone)
    }

    fn attribute(&self, agent: hsa_agent_t, attribute: c_int) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: each attribute that we ask for has 32 bits.
        (unsafe { (self.calls.agent_info)(agent, attribute, (&raw mut value).cast()) } == 0)
            .then_some(value)
    }

    fn agents_of_type(&self, kind: c_int) -> impl Iterator<Item = hsa_agent_t> {
        let is_wanted =
            move |&agent: &_| self.attribute(agent, HSA_AGENT_INFO_DEVICE) == Some(kind as u32);
        self.agents.iter().copied().filter(is_wanted)
    }

    /// The partitions of a card differ only in the function, and are alike.
    fn agent_at(&self, pci_address: &str) -> Option<hsa_agent_t> {
        self.agents_of_type(HSA_DEVICE_TYPE_GPU).find(|&agent| {
            let [domain, id] = [HSA_AMD_AGENT_INFO_DOMAIN, HSA_AMD_AGENT_INFO_BDFID]
                .map(|attribute| self.attribute(agent, attribute).unwrap_or(0));
            pci_address.starts_with(&format!(
                "{domain:04x}:{:02x}:{:02x}.",
                id >> 8 & 0xFF,
                id >> 3 & 0x1F
            ))
        })
    }

    fn end(&self, location: &Location, memory: &dyn Memory, system: &System) -> Result<End> {
        let address = memory.gpu_address()?;
        if !location.kind.is_on_gpu() {
            let cpus: Vec<_> = self.agents_of_type(HSA_DEVICE_TYPE_CPU).collect();
            let agent = cpus.get(system.node_index(*location) as usize).or(cpus.first());
            return Ok(End {
                address,
                agent: *agent.ok_or_else(|| Error::failed("HSA has no CPU agent"))?,
            });
        }
        let mut info = hsa_amd_pointer_info_t {
            size: size_of::<hsa_amd_pointer_info_t>() as u32,
            ..Default::default()
        };
        // SAFETY: it writes at most `size` bytes.
        let status =
            unsafe { (self.calls.pointer_info)(address, &mut info, None, null_mut(), null_mut()) };
        check("asking for a buffer's owner", status)
            .map(|()| End { address, agent: info.agentOwner })
    }
}

/// Adds the counts that HIP does not tell.
pub(super) fn count_engines(driver: &Driver, gpu: &mut Gpu) -> Option<()> {
    let hsa = Hsa::get(driver).ok()?;
    let agent = hsa.agent_at(&gpu.pci_address)?;
    let count = |attribute| hsa.attribute(agent, attribute);
    gpu.xccs = count(HSA_AMD_AGENT_INFO_NUM_XCC);
    gpu.copy_engines = Some(
        count(HSA_AMD_AGENT_INFO_NUM_SDMA_ENG)? + count(HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG)?,
    );
    Some(())
}

#[derive(Clone, Copy)]
struct End {
    address: u64,
    agent: hsa_agent_t,
}

/// Executor `D` through HSA. That has no streams, so a thread submits, and the host's clock times.
pub(super) struct HsaCopy {
    work: Arc<Work>,
    gate: GatedTeam,
}

struct Work {
    hsa: &'static Hsa,
    card: Arc<Card>,
    job: Job,
    source: End,
    destinations: Vec<End>,
    /// One for each copy under way. Without PCIe atomics an engine does not count a signal down, but
    /// stores the value that was worked out when its copy was submitted.
    signals: Vec<hsa_signal_t>,
}

impl HsaCopy {
    pub(super) fn new(card: &Arc<Card>, job: &Job, system: &System, team: Team) -> Result<Self> {
        let hsa = Hsa::get(card.driver)?;
        let ends =
            job.placed_buffers().map(|(location, memory)| hsa.end(location, &**memory, system));
        let mut destinations = ends.collect::<Result<Vec<_>>>()?;
        let (source, mover) = (destinations.remove(0), job.mover());
        // HSA does not tell the engines for a copy within one GPU, though it makes it on any.
        let others = destinations.iter().filter(|to| to.agent.handle != source.agent.handle);
        for (engine, to) in mover.sub_index.into_iter().cycle().zip(others) {
            let mut mask = 0;
            // SAFETY: it writes one mask. Where no engine is free it fails, and leaves that empty.
            unsafe { (hsa.calls.free_engines)(to.agent, source.agent, &mut mask) };
            if mask.checked_shr(engine).unwrap_or(0) & 1 == 0 {
                let free: Vec<_> = (0..32).filter(|bit| mask >> bit & 1 == 1).collect();
                return Err(Error::failed(format!(
                    "engine {engine} cannot serve {}; those that can, and are free, are {free:?}",
                    job.transfer
                )));
            }
        }
        let signals = Vec::new();
        let mut work =
            Work { hsa, card: card.clone(), job: job.clone(), source, destinations, signals };
        for _ in 0..work.copies().min(COPIES_AT_ONCE) {
            let mut signal = hsa_signal_t::default();
            // SAFETY: it writes one signal.
            check("creating a signal", unsafe {
                (hsa.calls.create_signal)(0, 0, null(), &mut signal)
            })?;
            work.signals.push(signal);
        }
        Ok(Self { work: Arc::new(work), gate: GatedTeam::new(team) })
    }
}

impl Work {
    fn chunk_bytes(&self) -> u64 {
        self.job.transfer.tuning.chunk_bytes.unwrap_or(u64::MAX).min(self.job.transfer.bytes)
    }

    /// Those of one pass.
    fn copies(&self) -> u64 {
        self.job.transfer.bytes.div_ceil(self.chunk_bytes()) * self.destinations.len() as u64
    }

    fn submit(&self, number: u64, signal: hsa_signal_t) -> Result<()> {
        let (Self { hsa, job, source: from, .. }, count) = (self, self.destinations.len() as u64);
        let to = self.destinations[(number % count) as usize];
        let start = job.payload.start + number / count * self.chunk_bytes();
        let bytes = self.chunk_bytes().min(job.payload.end - start) as usize;
        let (target, origin) = (to.address + start, from.address + start);
        // SAFETY: the ranges lie within the job's buffers, which are leaked if a copy does not end.
        check("copying", unsafe {
            match job.mover().sub_index {
                None => {
                    (hsa.calls.copy)(target, to.agent, origin, from.agent, bytes, 0, null(), signal)
                }
                Some(engine) => (hsa.calls.copy_on_engine)(
                    target,
                    to.agent,
                    origin,
                    from.agent,
                    bytes,
                    0,
                    null(),
                    signal,
                    1 << engine,
                    true,
                ),
            }
        })
    }

    /// Makes these copies, and waits for them.
    fn copy(self: &Arc<Self>, numbers: std::ops::Range<u64>) -> Result<()> {
        let (Calls { set_signal, read_signal, .. }, start) = (self.hsa.calls, Instant::now());
        let mut sent = 0;
        let submitted = numbers.zip(&self.signals).try_for_each(|(number, &signal)| {
            // SAFETY: our signal, on which no copy is under way.
            unsafe { set_signal(signal, 1) };
            self.submit(number, signal).map(|()| sent += 1)
        });
        let ends = |&signal: &hsa_signal_t| loop {
            // SAFETY: our signal. A copy that fails leaves it negative.
            match unsafe { read_signal(signal) } {
                1 if start.elapsed() < self.card.timeout => std::hint::spin_loop(),
                left => return left == 0,
            }
        };
        if self.signals[..sent].iter().all(ends) {
            return submitted;
        }
        self.card.give_up();
        std::mem::forget(self.clone());
        Err(Error::failed(format!(
            "a copy engine of the GPU at {} did not finish",
            self.card.gpu.pci_address
        )))
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        for &signal in &self.signals {
            // SAFETY: ours, and not used again.
            unsafe { (self.hsa.calls.destroy_signal)(signal) };
        }
    }
}

impl Executor for HsaCopy {
    fn shapes(&self) -> Vec<Shape> {
        let (job, chunk) = (&self.work.job, self.work.chunk_bytes());
        let chunk = (chunk < job.transfer.bytes).then(|| ("chunk", format_size(chunk)));
        vec![Shape::new(job, None, [("through", "HSA".into())].into_iter().chain(chunk).collect())]
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        let work = self.work.clone();
        self.gate.arm(move |_, cancelled| {
            let (transfer, copies) = (&work.job.transfer, work.copies());
            let firsts = (0..transfer.tuning.passes())
                .flat_map(|_| (0..copies).step_by(COPIES_AT_ONCE as usize));
            let mut wanted = firsts.take_while(|_| !cancelled.load(Relaxed));
            wanted
                .try_for_each(|first| work.copy(first..copies.min(first + COPIES_AT_ONCE)))
                .map(|()| None)
        });
        Ok(())
    }

    fn release(&mut self, at: Instant) {
        self.gate.release(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        self.gate.poll(self.work.job.index)
    }
}
