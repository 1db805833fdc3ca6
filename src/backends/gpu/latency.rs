//! Ping-pongs and pointer chases, which give a time for one access in place of a rate.

use std::sync::Arc;

use super::abi;
use super::executor::{Task, Timing};
use super::memory::GpuContext;
use super::resources::{Allocation, Launch, Stream, argument};
use crate::backends::{Job, Memory, Outcome, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::integrity::chain::{self, Chase};
use crate::plan::{ExecutorKind, MemoryKind};

const TIMED_BYTES: u64 = size_of::<abi::Timed>() as u64;

/// `links` counts the laps or loads that were timed.
fn outcome(
    context: &GpuContext,
    job: &Job,
    (result, links): (u64, u32),
    timing: Timing,
) -> Result<Outcome> {
    // SAFETY: allocated for one result.
    let timed: abi::Timed = unsafe { context.download_value(result) }?;
    if timed.finished == 0 {
        return Err(Error::failed(format!("{} stalled: a flag never arrived", job.transfer)));
    }
    let latency = Some(timed.ticks as f64 / context.card.ticks_per_second / f64::from(links));
    let Timing { start, end, .. } = timing;
    Ok(Outcome { job: job.index, start, end, checksum: Some(timed.checksum), latency })
}

/// All sides of ping-pongs that one card has, in one launch.
pub(super) struct PingPongs {
    context: Arc<GpuContext>,
    jobs: Vec<Job>,
    sides: Vec<abi::PingPong>,
    launch: Launch,
    table: Allocation,
    /// One for each side, though those that answer leave none.
    results: Allocation,
}

fn flag_offset(job: &Job) -> u64 {
    job.payload.start / 4 * 4
}

impl PingPongs {
    pub(super) fn new(context: &Arc<GpuContext>, jobs: &[&Job]) -> Result<Self> {
        let (card, count) = (&context.card, jobs.len() as u64);
        let results = Allocation::new(card, MemoryKind::Device, count * TIMED_BYTES)?;
        let side = |(number, job): (u64, &&Job)| {
            let word =
                |memory: &Arc<dyn Memory>| memory.gpu_address().map(|base| base + flag_offset(job));
            let (ours, theirs) = (usize::from(job.answers), usize::from(!job.answers));
            let (ping_sources, pong_sources) =
                job.sources.split_at(job.transfer.route.sources.len());
            Ok(abi::PingPong {
                ours: word(&job.destinations[ours])?,
                theirs: word(&job.destinations[theirs])?,
                source: [ping_sources, pong_sources][ours].first().map_or(Ok(0), word)?,
                result: if job.answers { 0 } else { results.address + number * TIMED_BYTES },
                timeout_ticks: card.patience_ticks(),
                key: 0,
                laps: job.transfer.pong.as_ref().map_or(0, |pong| pong.laps),
            })
        };
        Ok(Self {
            context: context.clone(),
            jobs: jobs.iter().copied().cloned().collect(),
            sides: (0..).zip(jobs).map(side).collect::<Result<_>>()?,
            launch: Launch::new(card.function("ping_pong")?, count as u32, 1),
            table: Allocation::new(
                card,
                MemoryKind::Device,
                count * size_of::<abi::PingPong>() as u64,
            )?,
            results,
        })
    }

    fn pings(&self) -> impl Iterator<Item = (&Job, &abi::PingPong)> {
        self.jobs.iter().zip(&self.sides).filter(|(job, _)| !job.answers)
    }
}

impl Task for PingPongs {
    fn shapes(&self) -> Vec<Shape> {
        self.pings().map(|(job, _)| Shape::new(job, None, Vec::new())).collect()
    }

    fn operations(&self) -> u64 {
        1
    }

    fn prepare(&mut self, stream: &Stream, contents: &[Content]) -> Result<()> {
        for (job, side) in self.jobs.iter().zip(&mut self.sides) {
            side.key = chain::key(&contents[job.index]);
        }
        for (job, side) in self.pings() {
            job.destinations
                .iter()
                .try_for_each(|flag| flag.write(flag_offset(job), &side.key.to_le_bytes()))?;
        }
        // SAFETY: both are allocated for these sides, and kept until the streams have finished.
        unsafe {
            self.context.upload(self.table.address, bytemuck::cast_slice(&self.sides))?;
            stream.set_words(self.results.address, 0, self.sides.len() as u64 * TIMED_BYTES)
        }
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        // SAFETY: the kernel's one argument, and the jobs keep all that it names.
        unsafe { stream.launch(self.launch, &mut [argument(&self.table.address)]) }
    }

    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>> {
        self.pings()
            .map(|(job, side)| outcome(&self.context, job, (side.result, side.laps), timing))
            .collect()
    }
}

pub(super) struct PointerChase {
    context: Arc<GpuContext>,
    job: Job,
    chain: abi::Chase,
    launch: Launch,
    result: Allocation,
}

impl PointerChase {
    pub(super) fn new(context: &Arc<GpuContext>, job: &Job) -> Result<Self> {
        let result = Allocation::new(&context.card, MemoryKind::Device, TIMED_BYTES)?;
        let Chase { begin, lines } = Chase::over(&job.payload);
        let chain = abi::Chase {
            begin: job.sources[0].gpu_address()? + begin,
            result: result.address,
            lines,
            line_bytes: Chase::LINE_BYTES as u32,
            steps: Chase::STEPS,
            key: 0,
        };
        // A bulk copy needs room for one node of the chain, and for a barrier.
        let (name, shared_bytes) =
            if job.mover().kind == ExecutorKind::Bulk { ("bulk_chase", 32) } else { ("chase", 0) };
        let launch = Launch { shared_bytes, ..Launch::new(context.card.function(name)?, 1, 1) };
        Ok(Self { context: context.clone(), job: job.clone(), chain, launch, result })
    }
}

impl Task for PointerChase {
    fn shapes(&self) -> Vec<Shape> {
        vec![Shape::new(&self.job, None, Vec::new())]
    }

    fn operations(&self) -> u64 {
        1
    }

    fn prepare(&mut self, stream: &Stream, contents: &[Content]) -> Result<()> {
        self.chain.key = chain::key(&contents[self.job.index]);
        // SAFETY: allocated for one result, and kept until the streams have finished.
        unsafe { stream.set_words(self.result.address, 0, TIMED_BYTES) }
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        // SAFETY: the kernel's one argument, and the job keeps all that it names.
        unsafe { stream.launch(self.launch, &mut [argument(&self.chain)]) }
    }

    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>> {
        Ok(vec![outcome(
            &self.context,
            &self.job,
            (self.result.address, self.chain.steps),
            timing,
        )?])
    }
}
