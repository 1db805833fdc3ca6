//! Executor `F`: threads that each have one read or write under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Region;
use super::route::{Ring, Route};
use crate::backends::cpu::{GatedTeam, Team};
use crate::backends::{Executor, Job, Memory, Poll, Provider, Shape};
use crate::error::{Error, Result};
use crate::integrity::{Content, Image};
use crate::os::direct_io;
use crate::plan::{Location, MemoryKind};
use crate::report::Note;
use crate::system::System;
use crate::units::{approximate_size, format_size};

struct FileExecutor {
    work: Arc<Work>,
    gate: GatedTeam,
    /// What had been written to its region by earlier tests.
    written_before: u64,
    /// The kernel's count of this process's I/O in the job's direction, at the release.
    counted_before: u64,
    /// Whether that count fell short in any iteration. `None` before the first.
    was_uncounted: Option<bool>,
}

struct Work {
    /// Before `job`, so that a registration ends before its buffer goes.
    route: Route,
    job: Job,
    writes: bool,
    stored: Arc<dyn Memory>,
}

impl Work {
    fn region(&self) -> &Region {
        self.stored.as_region().expect("the executor is made only for a region")
    }
}

pub(crate) fn executor(
    job: &Job,
    system: &System,
    provider: &dyn Provider,
    timeout: Duration,
) -> Result<Box<dyn Executor>> {
    let (source, destination) = (&job.sources[0], &job.destinations[0]);
    let writes = destination.as_region().is_some();
    let (stored, memory) = if writes { (destination, source) } else { (source, destination) };
    let ends = stored.as_region().zip(job.transfer.storage_ends());
    let (region, (_, location)) = ends.ok_or_else(|| Error::failed("executor F has no storage"))?;
    let route = match location.kind {
        MemoryKind::Device => {
            let gpu = &system.gpus[location.index as usize];
            Route::to_gpu(job, (region, memory.gpu_address()?), (gpu, timeout), provider)?
        }
        _ => Route::to_host(&**memory)?,
    };
    let node = system.node_index(Location { index: job.mover().index, ..location });
    let cpus = &system.numa_nodes[node as usize].cpus;
    Ok(Box::new(FileExecutor {
        gate: GatedTeam::new(Team::within(job.transfer.file_blocks().1 as usize, cpus)?),
        written_before: region.written_bytes(),
        counted_before: 0,
        was_uncounted: None,
        work: Arc::new(Work { route, job: job.clone(), writes, stored: stored.clone() }),
    }))
}

impl FileExecutor {
    fn counted_bytes(&self) -> u64 {
        direct_io::device_bytes()[usize::from(self.work.writes)]
    }

    /// A word for programs, and a clause for people.
    fn route(&self) -> (&'static str, String) {
        let by_ring = "a ring of pinned buffers carried it";
        match &self.work.route {
            Route::Host(_) => ("direct-io", "direct I/O carried it".into()),
            Route::Ring(Ring { reason: None, .. }) => ("ring", by_ring.into()),
            Route::Ring(Ring { reason: Some(why), .. }) => {
                ("ring", format!("{by_ring}, since {why}"))
            }
            Route::Library(file) => {
                let (word, how) = match file.paths_taken(self.work.writes) {
                    [true, false] => ("gpudirect", "straight between the drive and the GPU"),
                    [false, true] => ("compat", "in compat mode, through host memory"),
                    [true, true] => ("mixed", "partly straight and partly in compat mode"),
                    [false, false] => ("library", "and does not tell by which way"),
                };
                (word, format!("{} carried it, {how}", file.library_name()))
            }
        }
    }

    /// As [`Self::route`]. A file system may accept direct I/O, and use the page cache all the same.
    fn server(&self) -> (&'static str, &'static str) {
        let (Work { job, writes, .. }, region) = (&*self.work, self.work.region());
        let is_cached = || {
            let start = region.offset_of(job.payload.start, job.transfer.bytes);
            let share = direct_io::cached_share(&region.file, start, job.transfer.bytes);
            region.volume.entry.is_in_memory() || share.is_ok_and(|share| share > 0.5)
        };
        // The kernel counts a write to the cache too.
        match self.was_uncounted == Some(false) {
            true if !writes || !is_cached() => ("device", "the device served it"),
            _ if is_cached() => ("cache", "the page cache served it, so this is no device's rate"),
            _ => ("unknown", "the kernel counted no I/O, so a cache may have served it"),
        }
    }

    fn written_bytes(&self) -> u64 {
        self.work.region().written_bytes() - self.written_before
    }
}

impl Executor for FileExecutor {
    fn shapes(&self) -> Vec<Shape> {
        let (block_bytes, depth) = self.work.job.transfer.file_blocks();
        let mut details =
            vec![("chunk", format_size(block_bytes)), ("route", self.route().0.into())];
        details.extend(self.was_uncounted.map(|_| ("served-by", self.server().0.into())));
        details.push(("written-bytes", self.written_bytes().to_string()));
        vec![Shape::new(&self.work.job, Some(depth), details)]
    }

    fn prepare(&mut self, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        let (work, next) = (self.work.clone(), AtomicU64::new(0));
        let (transfer, payload) = (&work.job.transfer, work.job.payload.clone());
        let block_bytes = transfer.file_blocks().0;
        let each_pass = transfer.bytes.div_ceil(block_bytes);
        let all = each_pass.saturating_mul(transfer.tuning.passes().into());
        self.gate.arm(move |thread, cancelled| {
            let blocks = std::iter::from_fn(|| {
                let number = next.fetch_add(1, Relaxed);
                let start = payload.start + number % each_pass * block_bytes;
                (number < all && !cancelled.load(Relaxed))
                    .then(|| start..payload.end.min(start + block_bytes))
            });
            // SAFETY: the blocks lie within the job's buffers, which `work` keeps. Two passes that
            // meet on a block move the same bytes.
            unsafe { work.route.carry((work.region(), work.writes), thread, blocks) }.map(|()| None)
        });
        self.counted_before = self.counted_bytes();
        Ok(())
    }

    fn release(&mut self, at: Instant) {
        self.gate.release(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        let poll = self.gate.poll(self.work.job.index)?;
        if matches!(poll, Poll::Done(_)) {
            let counted = self.counted_bytes() - self.counted_before;
            *self.was_uncounted.get_or_insert(false) |= counted < self.work.job.transfer.bytes / 2;
        }
        Ok(poll)
    }

    /// A file's earlier data serves as poison, which halves what is written. The user's own pattern
    /// is the same every time, and so cannot.
    fn fill(&self, memory: &dyn Memory, image: &Image) -> Result<()> {
        let job = &self.work.job;
        let is_filled = memory.as_region().is_some_and(|region| region.is_filled.load(Relaxed));
        if !is_filled || !self.work.writes || job.stencil.is_some() {
            return memory.fill(image);
        }
        [0..job.payload.start, job.payload.end..job.extent].into_iter().try_for_each(|extent| {
            memory.fill(&Image { payload: extent.start..extent.start, extent, ..image.clone() })
        })
    }

    fn notes(&self) -> Vec<Note> {
        let volume = &self.work.region().volume;
        let file_system = volume.entry.file_system.as_ref().map(|name| format!(", on {name}"));
        let text = format!(
            "{}: {}; {}; {} has been written to {}{}",
            self.work.job.transfer.listing().spec,
            self.route().1,
            self.server().1,
            approximate_size(volume.written_bytes()),
            volume.name,
            file_system.unwrap_or_default()
        );
        vec![Note::new(Note::STORAGE_ROUTE, text)]
    }
}
