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

/// One node of the chain, and a barrier.
const BULK_CHASE_SHARED_BYTES: u32 = 32;

pub(super) struct Latency {
    context: Arc<GpuContext>,
    job: Job,
    chain: Chain,
    launch: Launch,
    /// The answering side of a ping-pong has none.
    result: Option<Allocation>,
}

enum Chain {
    PingPong(abi::PingPong),
    Chase(abi::Chase),
}

impl Latency {
    pub(super) fn new(context: &Arc<GpuContext>, job: &Job) -> Result<Self> {
        let card = &context.card;
        let allocate = || Allocation::new(card, MemoryKind::Device, size_of::<abi::Timed>() as u64);
        let allocation = (!job.answers).then(allocate).transpose()?;
        let result = allocation.as_ref().map_or(0, |allocation| allocation.address);
        let word =
            |memory: &Arc<dyn Memory>| memory.gpu_address().map(|base| base + flag_offset(job));
        let is_bulk = job.mover().kind == ExecutorKind::Bulk;
        let (name, chain) = if let Some(pong) = &job.transfer.pong {
            let (ours, theirs) = (usize::from(job.answers), usize::from(!job.answers));
            let (ping_sources, pong_sources) =
                job.sources.split_at(job.transfer.route.sources.len());
            let source = [ping_sources, pong_sources][ours].first().map(word).transpose()?;
            let side = abi::PingPong {
                ours: word(&job.destinations[ours])?,
                theirs: word(&job.destinations[theirs])?,
                source: source.unwrap_or(0),
                result,
                timeout_ticks: card.patience_ticks(),
                key: 0,
                laps: pong.laps,
            };
            ("ping_pong", Chain::PingPong(side))
        } else {
            let Chase { begin, lines } = Chase::over(&job.payload);
            let (begin, line_bytes) =
                (job.sources[0].gpu_address()? + begin, Chase::LINE_BYTES as u32);
            (
                if is_bulk { "bulk_chase" } else { "chase" },
                Chain::Chase(abi::Chase {
                    begin,
                    result,
                    lines,
                    line_bytes,
                    steps: Chase::STEPS,
                    key: 0,
                }),
            )
        };
        let shared_bytes = if is_bulk { BULK_CHASE_SHARED_BYTES } else { 0 };
        let launch = Launch { shared_bytes, ..Launch::new(card.function(name)?, 1, 1) };
        Ok(Self { context: context.clone(), job: job.clone(), chain, launch, result: allocation })
    }
}

fn flag_offset(job: &Job) -> u64 {
    job.payload.start / 4 * 4
}

impl Task for Latency {
    fn shapes(&self) -> Vec<Shape> {
        self.result.iter().map(|_| Shape::new(&self.job, None, Vec::new())).collect()
    }

    fn operations(&self) -> u64 {
        1
    }

    fn prepare(&mut self, stream: &Stream, contents: &[Content]) -> Result<()> {
        let key = chain::key(&contents[self.job.index]);
        match &mut self.chain {
            Chain::PingPong(side) => side.key = key,
            Chain::Chase(chase) => chase.key = key,
        }
        let Some(result) = &self.result else { return Ok(()) };
        for flag in &self.job.destinations {
            flag.write(flag_offset(&self.job), &key.to_le_bytes())?;
        }
        // SAFETY: allocated for one result, and kept until the streams have finished.
        unsafe { stream.set_words(result.address, 0, size_of::<abi::Timed>() as u64) }
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        let described = match &self.chain {
            Chain::PingPong(side) => argument(side),
            Chain::Chase(chase) => argument(chase),
        };
        // SAFETY: the kernel's one argument, and the job keeps all that it names.
        unsafe { stream.launch(self.launch, &mut [described]) }
    }

    fn outcomes(&self, Timing { start, end, .. }: Timing) -> Result<Vec<Outcome>> {
        let Some(result) = &self.result else { return Ok(Vec::new()) };
        // SAFETY: allocated for one result.
        let timed: abi::Timed = unsafe { self.context.download_value(result.address) }?;
        if timed.finished == 0 {
            return Err(Error::failed(format!(
                "{} stalled: a flag never arrived, or the two sides share a hardware queue and \
                 cannot run at the same time",
                self.job.transfer
            )));
        }
        let links = match self.chain {
            Chain::PingPong(side) => side.laps,
            Chain::Chase(chase) => chase.steps,
        };
        let latency =
            Some(timed.ticks as f64 / self.context.card.ticks_per_second / f64::from(links));
        Ok(vec![Outcome {
            job: self.job.index,
            start,
            end,
            checksum: Some(timed.checksum),
            latency,
        }])
    }
}
