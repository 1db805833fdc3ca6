//! All of a test's work on one card: queued on streams behind one gate, and timed by the GPU.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::abi;
use super::batch::Batch;
use super::dma::Copies;
use super::latency::{PingPongs, PointerChase};
use super::memory::GpuContext;
use super::resources::{Event, Launch, Pinned, SLEEP_TIME, SPIN, Stream, argument};
use super::split::SplitCopy;
use super::{kernel, probes};
use crate::backends::{Executor, Job, Outcome, Poll, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::plan::{ExecutorKind, Timer};
use crate::report::Note;
use crate::system::System;

/// A gate that the host never opens gives way after this, so that nothing can hang on it.
const GATE_TIMEOUT: Duration = Duration::from_secs(1);
/// A full queue blocks the host, which then could not open the gate. So only this many operations
/// are queued in one go, and the rest once work is under way.
const BATCH: u64 = 256;
/// More streams than any GPU has queues gain nothing.
const MAX_STREAMS: usize = 128;
/// How long abandoned work gets to end before its card counts as stuck.
const GRACE_TIME: Duration = Duration::from_secs(2);

/// A series of operations on one stream.
pub(super) trait Task {
    fn shapes(&self) -> Vec<Shape>;
    fn operations(&self) -> u64;
    fn takes_cu_mask(&self) -> bool {
        false
    }
    /// Whether one operation may be more than a queue holds, so that it cannot wait at a gate.
    fn may_fill_its_queue(&self) -> bool {
        false
    }

    /// Readies an iteration, ahead of the gate.
    fn prepare(&mut self, stream: &Stream, contents: &[Content]) -> Result<()>;
    fn enqueue(&self, stream: &Stream, operation: u64) -> Result<()>;
    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>>;
    /// As [`Executor::read_once`], if the job is one of this task's.
    fn read_once(&self, _: &Stream, _: &Job) -> Option<Result<u32>> {
        None
    }
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// Seconds from the release, by events.
    pub start: f64,
    pub end: f64,
    /// The release by the kernels' own clock, if there was a gate.
    pub released_at: Option<u64>,
}

struct Lane {
    task: Box<dyn Task>,
    start: Event,
    end: Event,
    queued: u64,
    /// When its queueing began and when its end was seen, in the host's seconds from the release.
    on_host: [Option<f64>; 2],
}

pub(super) struct GpuExecutor {
    /// Its stream holds the gate. An event goes to whichever engine its stream used last, so a
    /// copy's start is true only on a stream that never runs a kernel.
    context: Arc<GpuContext>,
    streams: Vec<Stream>,
    lanes: Vec<Lane>,
    gate: Pinned,
    timer: Timer,
    gated: bool,
    ran_ungated: bool,
    release: Event,
    released: Option<Instant>,
}

impl GpuExecutor {
    pub(super) fn new(context: &Arc<GpuContext>, jobs: &[&Job], system: &System) -> Result<Self> {
        let card = &context.card;
        if card.gpu.runs_kernels {
            // By the time that it is needed, another card's gate may be closed.
            card.function("gate")?;
        }
        let (mut tasks, mut kernels): (Vec<Box<dyn Task>>, _) = (Vec::new(), Vec::new());
        let mut sides = Vec::new();
        for &job in jobs {
            match (job.transfer.tuning.probe, job.mover().kind) {
                (Some(probe), _) => tasks.push(probes::task(context, job, probe)?),
                _ if job.transfer.pong.is_some() => sides.push(job),
                _ if job.transfer.tuning.chase => {
                    tasks.push(Box::new(PointerChase::new(context, job)?))
                }
                (_, ExecutorKind::Dma) => tasks.push(Box::new(Copies::new(job))),
                (_, ExecutorKind::Batch) => tasks.push(Box::new(Batch::new(card.driver, job)?)),
                _ => kernels.push(job),
            }
        }
        let split: Vec<_> = kernels.extract_if(.., |job| job.transfer.tuning.split_waves).collect();
        for pair in split.chunks(2) {
            tasks.push(Box::new(SplitCopy::new(context, pair)?));
        }
        if !sides.is_empty() {
            tasks.push(Box::new(PingPongs::new(context, &sides)?));
        }
        tasks.extend(kernel::tasks(context, &kernels, system)?);
        // A mask comes from a flag, so all of a test's kernels have the same one.
        let mask = jobs.iter().find_map(|job| job.transfer.tuning.cu_mask);
        let stream = |task: &dyn Task| match mask.filter(|_| task.takes_cu_mask()) {
            Some(mask) => Stream::with_cu_mask(card, mask.words()),
            None => Stream::new(card),
        };
        // Kernels come first, so that none lands on a shared stream that lacks their mask.
        tasks.sort_by_key(|task| !task.takes_cu_mask());
        let streams = tasks.iter().take(MAX_STREAMS).map(|task| stream(&**task));
        let lane = |task| {
            Ok(Lane {
                task,
                start: Event::new(card)?,
                end: Event::new(card)?,
                queued: 0,
                on_host: [None; 2],
            })
        };
        Ok(Self {
            context: context.clone(),
            streams: streams.collect::<Result<_>>()?,
            lanes: tasks.into_iter().map(lane).collect::<Result<_>>()?,
            gate: Pinned::allocate(card, size_of::<abi::Gate>() as u64, 0)?,
            timer: jobs[0].transfer.tuning.timer,
            gated: false,
            ran_ungated: false,
            release: Event::new(card)?,
            released: None,
        })
    }

    fn gate(&self) -> &abi::Gate {
        // SAFETY: allocated for a gate, whose fields are atomics that take any bits.
        unsafe { &*self.gate.host_address().cast() }
    }

    fn close_gate(&mut self) -> Result<()> {
        self.gate().open.store(0, Ordering::SeqCst);
        self.gate().expired.store(0, Ordering::SeqCst);
        let GpuContext { card, stream: control, .. } = &*self.context;
        self.gated = self.timer != Timer::Host
            && card.gpu.runs_kernels
            && !card.launches_block.load(Ordering::Relaxed);
        if self.gated {
            let launch = Launch::new(card.function("gate")?, 1, 1);
            let timeout_ticks = (GATE_TIMEOUT.as_secs_f64() * card.ticks_per_second) as u64;
            let arguments = &mut [argument(&self.gate.device_address), argument(&timeout_ticks)];
            // SAFETY: dropping the executor waits for its streams before the gate goes.
            unsafe { control.launch(launch, arguments) }?;
            let blocked = self.gate().expired.load(Ordering::SeqCst) != 0;
            card.launches_block.store(blocked, Ordering::Relaxed);
        }
        control.record(&self.release)?;
        self.streams.iter().try_for_each(|stream| stream.wait_for(&self.release))
    }

    /// Queues the next batch, and tells whether all is queued.
    fn feed(&mut self) -> Result<bool> {
        let each = (BATCH / self.lanes.len() as u64).max(1);
        let mut all_queued = true;
        for (lane, stream) in self.lanes.iter_mut().zip(self.streams.iter().cycle()) {
            if self.released.is_none()
                && (self.timer != Timer::Gated || lane.task.may_fill_its_queue())
            {
                continue;
            }
            let total = lane.task.operations();
            let batch = lane.queued..total.min(lane.queued + each);
            for operation in batch.clone() {
                if operation == 0 {
                    lane.on_host = [self.released.map(|at| at.elapsed().as_secs_f64()), None];
                    stream.record(&lane.start)?;
                }
                lane.task.enqueue(stream, operation)?;
                if operation + 1 == total {
                    stream.record(&lane.end)?;
                }
            }
            lane.queued = batch.end;
            all_queued &= lane.queued == total;
        }
        Ok(all_queued)
    }

    /// Tells whether all lanes have ended.
    fn note_ends(&mut self) -> Result<bool> {
        let mut all_ended = true;
        for (lane, stream) in self.lanes.iter_mut().zip(self.streams.iter().cycle()) {
            if lane.on_host[1].is_none() && stream.is_idle()? {
                lane.on_host[1] = self.released.map(|at| at.elapsed().as_secs_f64());
            }
            all_ended &= lane.on_host[1].is_some();
            if !all_ended && self.timer != Timer::Host {
                break;
            }
        }
        Ok(all_ended)
    }
}

impl Executor for GpuExecutor {
    fn shapes(&self) -> Vec<Shape> {
        self.lanes.iter().flat_map(|lane| lane.task.shapes()).collect()
    }

    fn prepare(&mut self, contents: &[Content]) -> Result<()> {
        for lane in &mut self.lanes {
            lane.queued = 0;
            lane.task.prepare(&self.context.stream, contents)?;
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<()> {
        self.released = None;
        self.close_gate()?;
        self.feed().map(drop)
    }

    fn release(&mut self, at: Instant) {
        while Instant::now() < at {
            std::hint::spin_loop();
        }
        self.gate().open.store(1, Ordering::SeqCst);
        self.released = Some(at);
    }

    fn poll(&mut self) -> Result<Poll> {
        if !self.feed()? {
            return Ok(Poll::Pending(Duration::ZERO));
        }
        if !self.note_ends()? {
            let spins =
                self.timer == Timer::Host || self.released.is_some_and(|at| at.elapsed() < SPIN);
            return Ok(Poll::Pending(if spins { Duration::ZERO } else { SLEEP_TIME }));
        }
        self.ran_ungated |= self.timer == Timer::Gated
            && (!self.gated || self.gate().expired.load(Ordering::SeqCst) != 0);
        let released_at = self.gated.then(|| self.gate().opened_at.load(Ordering::SeqCst));
        let mut outcomes = Vec::new();
        for lane in &self.lanes {
            let (start, end) = match lane.on_host {
                [Some(start), Some(end)] if self.timer == Timer::Host => (start, end),
                _ => {
                    let start = lane.start.seconds_since(&self.release)?;
                    (start, start + lane.end.seconds_since(&lane.start)?)
                }
            };
            outcomes.extend(lane.task.outcomes(Timing { start, end, released_at })?);
        }
        Ok(Poll::Done(outcomes))
    }

    fn read_once(&self, job: &Job) -> Result<u32> {
        let found =
            self.lanes.iter().find_map(|lane| lane.task.read_once(&self.context.stream, job));
        found.unwrap_or_else(|| Err(Error::failed("no kernel reads for this transfer")))
    }

    fn notes(&self) -> Vec<Note> {
        let text = "the GPU's work could not be held at a gate (launches block, no kernel fits this \
                    GPU, or there is too much to queue), so its times include queueing it";
        if self.ran_ungated { vec![Note::new(Note::UNGATED, text)] } else { Vec::new() }
    }
}

impl Drop for GpuExecutor {
    fn drop(&mut self) {
        self.gate().open.store(1, Ordering::SeqCst);
        let mut streams = self.streams.iter().chain([&self.context.stream]);
        if streams.any(|stream| stream.finish_within(GRACE_TIME).is_err()) {
            // The card may yet write to its jobs' buffers, on the host and on its peers too.
            std::mem::forget(std::mem::take(&mut self.lanes));
        }
    }
}
