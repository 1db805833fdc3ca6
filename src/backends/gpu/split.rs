//! Two copies that share one launch, and take turns from wave to wave.

use super::abi::Move;
use super::executor::{Task, Timing};
use super::memory::GpuContext;
use super::resources::{Launch, Stream, argument};
use crate::backends::{Job, Outcome, Shape};
use crate::error::{Error, Result};
use crate::integrity::{Content, UNIT_BYTES};
use crate::system::Vendor;

const THREADS: u32 = 1024;

pub(super) struct SplitCopy {
    jobs: [Job; 2],
    moves: [Move; 2],
    launch: Launch,
    launches: u32,
}

impl SplitCopy {
    /// Both jobs are repeated as often as the first.
    pub(super) fn new(context: &GpuContext, jobs: &[&Job]) -> Result<Self> {
        let unfit =
            || Error::failed("a split launch takes two copies, and no more than a grid holds");
        let &[even, odd] = jobs else { return Err(unfit()) };
        let repeats = even.transfer.tuning.passes();
        // Only on NVIDIA's GPUs is a repeated load known to cross the link again.
        let passes = if context.card.gpu.vendor == Vendor::Nvidia { repeats } else { 1 };
        let describe = |job: &Job| {
            let ([from], [to]) = (&job.sources[..], &job.destinations[..]) else {
                return Err(unfit());
            };
            let (begin, end) = (job.payload.start, job.payload.end);
            let body_begin = begin.next_multiple_of(UNIT_BYTES).min(end);
            let body_end = (end / UNIT_BYTES * UNIT_BYTES).max(body_begin);
            let mut described =
                Move { begin, body_begin, body_end, end, passes, ..Move::default() };
            described.buffers[..2].copy_from_slice(&[from.gpu_address()?, to.gpu_address()?]);
            Ok(described)
        };
        let bytes = even.transfer.bytes.max(odd.transfer.bytes);
        let blocks = bytes.div_ceil(UNIT_BYTES * u64::from(THREADS / 2));
        let blocks = u32::try_from(blocks).map_err(|_| unfit())?;
        Ok(Self {
            jobs: [even.clone(), odd.clone()],
            moves: [describe(even)?, describe(odd)?],
            launch: Launch::new(context.card.function("split_copy")?, blocks, THREADS),
            launches: repeats / passes,
        })
    }
}

impl Task for SplitCopy {
    fn shapes(&self) -> Vec<Shape> {
        self.jobs.iter().map(|job| Shape::new(job, Some(self.launch.blocks), Vec::new())).collect()
    }

    fn operations(&self) -> u64 {
        self.launches.into()
    }

    fn prepare(&mut self, _: &Stream, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        // SAFETY: these are the kernel's arguments, and the jobs keep all that they name.
        unsafe { stream.launch(self.launch, &mut self.moves.each_ref().map(argument)) }
    }

    fn outcomes(&self, Timing { start, end, .. }: Timing) -> Result<Vec<Outcome>> {
        let outcome = |job: &Job| Outcome { job: job.index, start, end, ..Outcome::default() };
        Ok(self.jobs.iter().map(outcome).collect())
    }
}
