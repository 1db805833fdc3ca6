//! The kernels that time the GPU itself.

use super::Launch;
use crate::abi::{ClockProbe, ClockReading};
use crate::failure::Result;
use crate::work::{Flow, Work, once};

const LAUNCH_SECONDS: f64 = 2e-6;
const TICKS_PER_READ: u64 = 4;

pub fn empty(_: &Launch) -> Result<Work> {
    Ok(once(|_| Ok(vec![Flow::pause(LAUNCH_SECONDS)])))
}

/// Each of eight XCCs is one tick ahead of the one before it.
pub fn read_clock(launch: &Launch) -> Result<Work> {
    let (probe, blocks): (ClockProbe, u64) = (launch.argument(0), launch.grid.blocks.into());
    Ok(once(move |context| {
        let (each, ticks) =
            (size_of::<ClockReading>() as u64, TICKS_PER_READ * u64::from(probe.reads));
        let readings = context.span(probe.readings, blocks * each)?;
        for block in 0..blocks {
            let (xcc, first) = (block as u32 % 8, context.ticks + block % 8);
            readings.update(block * each, |_| ClockReading {
                first,
                last: first + ticks,
                xcc,
                finished: 1,
            });
        }
        Ok(vec![Flow::pause(ticks as f64 / context.ticks_per_second)])
    }))
}
