//! `overheads`: what a launch costs, and how far the clock that times kernels can be trusted.

use super::{Counts, Plan, cell, devices};
use crate::error::Result;
use crate::plan::{ExecutorId, ExecutorKind, Probe, Timer, Transfer, Tuning};
use crate::report::TableKind;
use crate::system::System;
use crate::units::SizeRange;

const CLOCK_READS: u32 = 1000;

/// The cost of launching a kernel, and of reading the clock that times kernels
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Example:\n  busmark preset overheads --batches 1,1000")]
pub(crate) struct Options {
    /// The launches that are timed together
    #[arg(long, value_name = "LIST", default_value = "1,16,256")]
    batches: Counts,
}

/// A probe of one GPU, repeated `count` times in an iteration.
pub(crate) fn transfer(gpu: u32, probe: Probe, count: u32, timer: Timer) -> Transfer {
    let tuning =
        Tuning { probe: Some(probe), sub_iterations: Some(count), timer, ..Tuning::default() };
    Transfer { tuning, ..Transfer::new(&[], ExecutorId::new(ExecutorKind::Kernel, gpu), &[], 0) }
}

pub(crate) fn plan(system: &System, _: SizeRange, options: &Options) -> Result<Plan> {
    let gpus = devices::require_gpus(system, "overheads", 1)?;
    let mut plan = Plan::default();
    plan.ignores_size = Some("these kernels move nothing");
    let mut add = |title: &str, columns: Vec<(String, Probe, u32, Timer)>| {
        let rows = (0..gpus).map(|gpu| format!("GPU {gpu}")).collect();
        let labels = columns.iter().map(|column| column.0.clone()).collect();
        let table = plan.table(TableKind::Rows, title.into(), "", rows, labels);
        itertools::iproduct!(0..gpus, columns.iter().enumerate()).try_for_each(
            |(gpu, (column, &(_, probe, count, timer)))| {
                let entry = (cell(gpu as usize, column, None), transfer(gpu, probe, count, timer));
                plan.add(system, table, vec![entry]).map(drop)
            },
        )
    };
    for (clock, timer) in [("the GPU's events", Timer::Events), ("the host's clock", Timer::Host)] {
        let batch = |&count: &u32| (format!("{count} at once"), Probe::Launch, count, timer);
        add(
            &format!("One launch of an empty kernel, by {clock}"),
            options.batches.values().iter().map(batch).collect(),
        )?;
    }
    let mut columns = vec![("one reading".into(), Probe::ClockRead, CLOCK_READS, Timer::Gated)];
    if system.gpus[0].xccs > Some(1) {
        let spread = Probe::ClockSpread { after_barrier: true, ignored_xccs: 0 };
        columns.push(("spread over the XCCs".into(), spread, 1, Timer::Gated));
    }
    add("The clock that times kernels", columns)?;
    plan.finish()
}
