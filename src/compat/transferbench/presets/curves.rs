//! `scaling` and `schmoo`: one GPU's rates by the number of blocks.

use super::choices::device_name;
use super::matrix::Row;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::best;
use crate::error::Result;
use crate::plan::presets::devices::all_of;
use crate::plan::presets::scaling::{self as native, Sweep};
use crate::plan::presets::{Counts, GpuCopyOptions, Plan, local_remote};
use crate::plan::{Location, MemoryKind};
use crate::system::System;
use crate::units::SizeRange;

fn read_sweep(bench: &Bench, gpus: u32) -> Result<Sweep> {
    let local_gpu = bench.variables.number("LOCAL_IDX", 0, 0..=gpus - 1)?;
    let (first, last) = (bench.blocks("SWEEP_MIN", 1)?, bench.blocks("SWEEP_MAX", 32)?);
    bench.variables.require(first <= last, "SWEEP_MIN", format!("SWEEP_MAX is {last}"))?;
    let counts = format!("{first}..{last}").parse::<Counts>();
    let workers = counts.map_err(|why| bench.variables.refusal("SWEEP_MAX", why))?;
    Ok(Sweep { local_gpu, workers: Some(workers) })
}

/// Each block count, with its rate on each curve.
fn measure(bench: &Bench, plan: Plan) -> Result<Vec<(String, Row)>> {
    let (measured, table) = (bench.measure_all(plan.tests)?, &plan.tables[0]);
    let mut rows = vec![vec![None; table.columns.len()]; table.rows.len()];
    for cell in &table.cells {
        rows[cell.row][cell.column] = cell.test.map(|test| measured[test].rate(0));
    }
    Ok(table.rows.iter().cloned().zip(rows).collect())
}

/// The NUMA nodes whose memory may be used, and then the GPUs, as the planners order them.
pub(super) fn devices(system: &System) -> Vec<Location> {
    [MemoryKind::Pinned, MemoryKind::Device].map(|kind| all_of(system, kind)).concat()
}

pub(super) fn scaling(bench: &Bench, bytes: u64) -> Result<()> {
    let system = bench.chosen_devices(1)?;
    let options = native::Options {
        sweep: read_sweep(bench, system.gpus.len() as u32)?,
        means: GpuCopyOptions {
            gpu_memory: Some(bench.gpu_memory("GPU_MEM_TYPE", 0)?),
            ..GpuCopyOptions::default()
        },
        host_memory: Some(bench.host_memory("CPU_MEM_TYPE", 0)?),
    };
    bench.introduce(Some("Scaling"))?;
    let (gap, devices) = (bench.options.style.separator(), devices(&system));
    let heading = |&at: &Location| format!("{gap}  {}{:02}     ", device_name(at), at.index);
    bench.print(format!(
        "GPU-GFX Scaling benchmark:\n==========================\n\
         - Copying {bytes} bytes from GPU {} to other devices\n\
         - All numbers reported as GB/sec\n\nNumCUs{}\n",
        options.sweep.local_gpu,
        devices.iter().map(heading).collect::<String>()
    ))?;

    let plan = native::plan(&system, SizeRange::only(bytes), &options)?;
    let (rows, absent) = (measure(bench, plan)?, format!("{gap}    N/A     "));
    let mut text = String::new();
    for (count, rates) in &rows {
        let cell =
            |rate: &Option<f64>| rate.map_or(absent.clone(), |r| format!("{gap}{r:7.2}     "));
        text += &format!("{count:>4}  {}\n", rates.iter().map(cell).collect::<String>());
    }
    text += " Best ";
    for column in 0..devices.len() {
        let points = rows.iter().filter_map(|(count, rates)| Some((rates[column]?, count)));
        text += &best(points, |point| point.0)
            .map_or(absent.clone(), |(rate, count)| format!("{gap}{rate:7.2}({count:>3})"));
    }
    bench.print(text + "\n")
}

pub(super) fn schmoo(bench: &Bench, bytes: u64) -> Result<()> {
    let gpus = bench.require_gpus(2)?;
    let remote = bench.variables.number("REMOTE_IDX", 1, 0..=gpus - 1)?;
    let options = local_remote::Options {
        sweep: read_sweep(bench, gpus)?,
        remote_gpu: Some(remote),
        gpu_memory: bench.gpu_memory("GPU_MEM_TYPE", 0)?,
    };
    bench.introduce(Some("Schmoo"))?;
    let plan = local_remote::plan(bench.cluster.first(), SizeRange::only(bytes), &options)?;

    let (local, letter) = (options.sweep.local_gpu, options.gpu_memory.kind().letter());
    let routes = |gpu: u32| {
        let (own, by, far) = (
            format!("{letter}{local:02}"),
            format!("->G{local:02}->"),
            format!("{letter}{gpu:02}"),
        );
        format!("{far}{by}N00|N00{by}{far}|{own}{by}{far}|")
    };
    bench.print(format!(
        "Bytes to transfer: {bytes} Local GPU: {local} Remote GPU: {remote}\n       \
         | Local Read  | Local Write | Local Copy  | Remote Read | Remote Write| Remote Copy |\n  \
         #CUs |{}{}\n|------|{}\n",
        routes(local),
        routes(remote),
        "-------------|".repeat(6)
    ))?;
    measure(bench, plan)?.into_iter().try_for_each(|(count, rates)| {
        let cell =
            |rate: Option<f64>| rate.map_or(format!("{:>14}", "N/A"), |r| format!("   {r:11.3}"));
        bench.print(format!("   {count:>3}{}  \n", rates.into_iter().map(cell).collect::<String>()))
    })
}
