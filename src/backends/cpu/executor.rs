//! Executor `C`: pinned threads, each with its own share of the payload.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use itertools::Itertools;

use super::loops::Pass;
use super::memory::BufferLock;
use super::team::share;
use super::{GatedTeam, Team};
use crate::backends::{Executor, Job, Memory, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::{self, Check, Content, Image, Stores};
use crate::plan::{CacheHint, value_name};
use crate::report::Note;
use crate::simd::{self, InstructionSet};
use crate::system::System;

/// A thread looks whether it is cancelled after about this many bytes of repeated passes.
const BATCH_BYTES: usize = 1 << 20;

/// A thread with less to do adds more skew than speed.
const LEAST_BYTES_PER_THREAD: u64 = 16 << 10;

/// An executor for each job. Jobs on one node get different CPUs while there are enough.
pub(crate) fn executors(jobs: &[&Job], system: &System) -> Result<Vec<Box<dyn Executor>>> {
    let by_node = jobs.iter().into_group_map_by(|job| job.transfer.route.mover.index);
    let mut executors: Vec<Box<dyn Executor>> = Vec::new();
    for (index, jobs) in by_node {
        let node = &system.numa_nodes[index as usize];
        let taken: u32 = jobs.iter().filter_map(|job| job.transfer.workers).sum();
        let open = jobs.iter().filter(|job| job.transfer.workers.is_none()).count() as u32;
        let fair_share = u64::from(node.cores.saturating_sub(taken) / open.max(1));
        let footprint: u64 = jobs.iter().map(|job| job.footprint()).sum();
        let threads = |job: &Job| {
            let useful = job.transfer.bytes / LEAST_BYTES_PER_THREAD;
            job.transfer.workers.unwrap_or(fair_share.min(useful).max(1) as u32)
        };
        let caches = system.cache_capacities(node, jobs.iter().map(|job| threads(job)).sum());
        let from_memory = footprint > caches.last().map_or(32 << 20, |(_, bytes)| *bytes);
        let mut cpus = node.cpus.iter().copied().cycle();
        for job in jobs {
            let cpus: Vec<_> = cpus.by_ref().take(threads(job) as usize).collect();
            let gate = GatedTeam::new(Team::pinned(&cpus)?);
            executors.push(Box::new(CpuExecutor {
                work: Arc::new(Work::new(job, from_memory)?),
                gate,
                content: Content::new(0, 0, 0),
            }));
        }
    }
    Ok(executors)
}

struct CpuExecutor {
    work: Arc<Work>,
    gate: GatedTeam,
    content: Content,
}

struct Work {
    /// Of the job's host buffers, from arming until the last thread has ended.
    buffer_locks: Mutex<Vec<BufferLock>>,
    /// Keeps the buffers alive for as long as a thread holds this.
    job: Job,
    sources: Vec<usize>,
    destinations: Vec<usize>,
    hint: CacheHint,
    /// Whether the test's buffers are too large for the caches.
    from_memory: bool,
}

impl Work {
    fn new(job: &Job, from_memory: bool) -> Result<Self> {
        let addresses = |buffers: &[Arc<dyn Memory>]| {
            let addresses = buffers.iter().map(|memory| Some(memory.host_address()? as usize));
            let unreachable = || Error::failed("the CPUs cannot address one of its buffers");
            addresses.collect::<Option<Vec<_>>>().ok_or_else(unreachable)
        };
        let streams = from_memory && !job.destinations.is_empty();
        let fastest = if streams { CacheHint::Stores } else { CacheHint::None };
        Ok(Self {
            buffer_locks: Mutex::default(),
            sources: addresses(&job.sources)?,
            destinations: addresses(&job.destinations)?,
            hint: job.transfer.tuning.cache_hint.unwrap_or(fastest),
            job: job.clone(),
            from_memory,
        })
    }

    fn buffer_locks(&self) -> MutexGuard<'_, Vec<BufferLock>> {
        self.buffer_locks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn borrow_buffers(&self) -> Result<Vec<BufferLock>> {
        self.job.buffers().filter_map(|memory| Some(memory.as_host()?.lock_exclusively())).collect()
    }

    fn stores(streaming: bool) -> Stores {
        if streaming { Stores::Streaming } else { Stores::Cached }
    }

    fn pass(&self, part: &Range<u64>) -> Pass<'_> {
        let span = part.start as usize..part.end as usize;
        // SAFETY: the job's buffers are page-aligned, alive and longer than the payload by a guard
        // band, and no other thread has this share.
        unsafe { Pass::new(&self.sources, &self.destinations, span, self.hint, self.from_memory) }
    }

    fn run(&self, part: Range<u64>, written: &Image, cancelled: &AtomicBool) -> Option<u32> {
        let (mut pass, span) = (self.pass(&part), part.start as usize..part.end as usize);
        let (tuning, mut checksum) = (&self.job.transfer.tuning, 0u32);
        // A write takes its destinations in turn, so repeating each would shrink what a cache must hold.
        let takes_turns = tuning.libc || self.sources.is_empty() && self.destinations.len() > 1;
        let most = if takes_turns { 1 } else { (BATCH_BYTES / span.len().max(1)).max(1) };
        for done in (0..tuning.passes()).step_by(most) {
            if cancelled.load(Ordering::Relaxed) {
                break;
            }
            pass.repeats = (tuning.passes() - done).min(most as u32);
            // Hiding the pass from the optimiser keeps it from merging repeats.
            if self.sources.is_empty() || tuning.libc {
                std::hint::black_box(self).write(&span, written, pass.repeats);
            } else {
                checksum = checksum.wrapping_add(simd::run(std::hint::black_box(&pass)));
            }
        }
        self.destinations.is_empty().then_some(checksum)
    }

    /// Passes that write the pattern, or one that the C library makes.
    fn write(&self, span: &Range<usize>, written: &Image, repeats: u32) {
        let start = |buffer: &usize| (buffer + span.start) as *mut u8;
        // SAFETY: as in `pass`.
        let source_part = |buffer| unsafe { std::slice::from_raw_parts(start(buffer), span.len()) };
        for destination in self.destinations.iter().map(start) {
            // SAFETY: as in `pass`.
            let destination = unsafe { std::slice::from_raw_parts_mut(destination, span.len()) };
            match self.sources.first().map(source_part) {
                Some(source) => destination.copy_from_slice(source),
                None => {
                    let stores = Self::stores(self.hint.streams_stores());
                    integrity::fill_repeatedly(
                        destination,
                        span.start as u64,
                        written,
                        stores,
                        repeats,
                    );
                }
            }
        }
    }
}

impl Executor for CpuExecutor {
    fn shapes(&self) -> Vec<Shape> {
        let details = if self.work.job.transfer.tuning.libc {
            vec![("code", "the C library's memcpy".into())]
        } else {
            let instructions = InstructionSet::widest().name().into();
            vec![("instructions", instructions), ("cache-hint", value_name(self.work.hint))]
        };
        vec![Shape::new(&self.work.job, Some(self.gate.team.len() as u32), details)]
    }

    fn prepare(&mut self, contents: &[Content]) -> Result<()> {
        self.content = contents[self.work.job.index].clone();
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        *self.work.buffer_locks() = self.work.borrow_buffers()?;
        let (work, workers) = (self.work.clone(), self.gate.team.len());
        let written = Image::plain(self.content.clone(), work.job.payload.clone());
        self.gate.arm(move |worker, cancelled| {
            Ok(work.run(share(&work.job.payload, worker, workers), &written, cancelled))
        });
        Ok(())
    }

    fn release(&mut self, at: Instant) {
        self.gate.release(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        let poll = self.gate.poll(self.work.job.index);
        if !matches!(poll, Ok(Poll::Pending(_))) {
            self.work.buffer_locks().clear();
        }
        poll
    }

    /// Buffers that fit the caches are filled by the threads that will move them, so that checking
    /// leaves the caches as an unchecked pass would.
    fn fill(&self, memory: &dyn Memory, image: &Image) -> Result<()> {
        match memory.as_host().filter(|_| !self.work.from_memory) {
            Some(memory) => memory.fill_by(Some(&self.gate.team), image, Stores::Cached),
            None => memory.fill(image),
        }
    }

    fn check(&self, memory: &dyn Memory, image: &Image) -> Result<Check> {
        match memory.as_host().filter(|_| !self.work.from_memory) {
            Some(memory) => memory.check_by(Some(&self.gate.team), image),
            None => memory.check(image),
        }
    }

    fn read_once(&self, job: &Job) -> Result<u32> {
        let (work, _locks) = (&self.work, self.work.borrow_buffers()?);
        let sums = self.gate.team.split(job.payload.clone(), |part| simd::run(&work.pass(&part)));
        Ok(sums.into_iter().fold(0, u32::wrapping_add))
    }

    fn notes(&self) -> Vec<Note> {
        let text = "the system refused to pin threads, so they may have run on any CPU";
        if self.gate.team.pinned { Vec::new() } else { vec![Note::new("unpinned", text)] }
    }
}
