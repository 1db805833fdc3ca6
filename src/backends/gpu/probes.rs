//! Times of the GPU itself: what a launch costs, and how far its clock can be trusted.

use std::sync::Arc;

use itertools::Itertools;

use super::abi::{ClockProbe, ClockReading};
use super::executor::{Task, Timing};
use super::memory::GpuContext;
use super::resources::{Allocation, Launch, Stream, argument};
use crate::backends::{Job, Outcome, Shape};
use crate::error::{Error, Result};
use crate::integrity::Content;
use crate::plan::{MemoryKind, Probe};

const READING_BYTES: u64 = size_of::<ClockReading>() as u64;

pub(super) fn task(context: &Arc<GpuContext>, job: &Job, probe: Probe) -> Result<Box<dyn Task>> {
    let (card, transfer) = (&context.card, &job.transfer);
    if probe == Probe::Launch {
        let blocks = transfer.workers.unwrap_or(card.gpu.compute_units);
        let launch =
            Launch::new(card.function("empty")?, blocks, transfer.tuning.block_size.unwrap_or(256));
        return Ok(Box::new(EmptyLaunches { job: job.clone(), launch }));
    }
    let blocks = transfer.workers.or(card.gpu.xccs).unwrap_or(1);
    Ok(Box::new(ClockReadings {
        launch: Launch::new(card.function("read_clock")?, blocks, 1),
        readings: Allocation::new(
            card,
            MemoryKind::Device,
            (u64::from(blocks) + 1) * READING_BYTES,
        )?,
        context: context.clone(),
        job: job.clone(),
        probe,
    }))
}

fn outcome(job: &Job, Timing { start, end, .. }: Timing, latency: f64) -> Result<Vec<Outcome>> {
    Ok(vec![Outcome { job: job.index, start, end, checksum: None, latency: Some(latency) }])
}

struct EmptyLaunches {
    job: Job,
    launch: Launch,
}

impl Task for EmptyLaunches {
    fn shapes(&self) -> Vec<Shape> {
        vec![Shape::new(
            &self.job,
            Some(self.launch.blocks),
            vec![("block-size", self.launch.threads.to_string())],
        )]
    }

    fn operations(&self) -> u64 {
        self.job.transfer.tuning.passes().into()
    }

    fn prepare(&mut self, _: &Stream, _: &[Content]) -> Result<()> {
        Ok(())
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        // SAFETY: the kernel has no arguments.
        unsafe { stream.launch(self.launch, &mut [std::ptr::null_mut()]) }
    }

    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>> {
        outcome(&self.job, timing, (timing.end - timing.start) / self.operations() as f64)
    }
}

struct ClockReadings {
    context: Arc<GpuContext>,
    job: Job,
    probe: Probe,
    launch: Launch,
    /// One for each block, and then the count of those that have arrived.
    readings: Allocation,
}

impl ClockReadings {
    fn bytes(&self) -> u64 {
        u64::from(self.launch.blocks) * READING_BYTES
    }
}

impl Task for ClockReadings {
    fn shapes(&self) -> Vec<Shape> {
        let khz = format!("{:.0}", self.context.card.ticks_per_second / 1e3);
        vec![Shape::new(&self.job, Some(self.launch.blocks), vec![("clock-khz", khz)])]
    }

    fn operations(&self) -> u64 {
        1
    }

    fn prepare(&mut self, stream: &Stream, _: &[Content]) -> Result<()> {
        // SAFETY: allocated for as much, and kept until the streams have finished.
        unsafe { stream.set_words(self.readings.address, 0, self.bytes() + READING_BYTES) }
    }

    fn enqueue(&self, stream: &Stream, _: u64) -> Result<()> {
        let waits = matches!(self.probe, Probe::ClockSpread { after_barrier: true, .. });
        let probe = ClockProbe {
            readings: self.readings.address,
            arrivals: if waits { self.readings.address + self.bytes() } else { 0 },
            timeout_ticks: self.context.card.patience_ticks(),
            reads: self.job.transfer.tuning.passes(),
            unused: 0,
        };
        // SAFETY: the kernel's one argument, which names only the readings.
        unsafe { stream.launch(self.launch, &mut [argument(&probe)]) }
    }

    fn outcomes(&self, timing: Timing) -> Result<Vec<Outcome>> {
        let mut readings = vec![ClockReading::default(); self.launch.blocks as usize];
        // SAFETY: allocated for these readings.
        unsafe {
            self.context.download(self.readings.address, bytemuck::cast_slice_mut(&mut readings))
        }?;
        if readings.iter().any(|reading| reading.finished == 0) {
            let blocks = readings.len();
            return Err(Error::failed(format!(
                "the GPU does not run {blocks} blocks at once, so they cannot meet"
            )));
        }
        let ticks = match self.probe {
            Probe::ClockSpread { ignored_xccs, .. } => {
                let counted =
                    readings.iter().filter(|reading| ignored_xccs >> (reading.xcc % 32) & 1 == 0);
                let range = counted.map(|reading| reading.first).minmax().into_option();
                let (earliest, latest) =
                    range.ok_or_else(|| Error::failed("every XCC that ran a block is left out"))?;
                (latest - earliest) as f64
            }
            _ => {
                let all: u64 = readings.iter().map(|reading| reading.last - reading.first).sum();
                all as f64 / readings.len() as f64 / f64::from(self.job.transfer.tuning.passes())
            }
        };
        outcome(&self.job, timing, ticks / self.context.card.ticks_per_second)
    }
}
