//! `empty` and `wallclock`: times of the GPU itself.

use itertools::{Itertools, iproduct};

use super::choices::check_product;
use crate::compat::mean;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::figures::{Measured, highest, lowest};
use crate::compat::transferbench::options::MAX_BLOCK_SIZE;
use crate::compat::transferbench::table::{Alignment, Table};
use crate::engine::Length;
use crate::error::Result;
use crate::plan::presets::probes;
use crate::plan::{Probe, Test, Timer, Transfer};
use crate::report::Status;
use crate::stats::quantile;

const MAX_GRID: u32 = 65_535;
/// The samples of a longer run are thinned out.
const MAX_ITERATIONS: u64 = 1000;

/// The GPUs of a rank that take part, and the iterations.
fn read(bench: &Bench, size: Option<u64>) -> Result<(u32, u64)> {
    bench.ignore_size(size);
    match bench.options.settings.length {
        Length::Iterations(count @ ..=MAX_ITERATIONS) => Ok((bench.gpu_count(1)?, count)),
        _ => Err(bench
            .variables
            .refusal("NUM_ITERATIONS", format!("it must be from 1 to {MAX_ITERATIONS}"))),
    }
}

fn on_each_rank(bench: &Bench, transfer: &Transfer) -> Test {
    let of_rank = |rank| {
        let mut own = transfer.clone();
        own.route.mover.rank = rank;
        own
    };
    test_of((0..bench.cluster.ranks()).map(of_rank).collect())
}

fn microseconds(measured: &Measured, rank: usize) -> Vec<f64> {
    measured.samples(rank).iter().map(|seconds| 1e6 * seconds).collect()
}

pub(super) fn empty(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let (variables, options, (gpus, iterations)) =
        (bench.variables, &bench.options, read(bench, size)?);
    let batches = variables.list("BATCHSIZES", &[1, 16, 256], 1..=u32::MAX)?;
    let grids = variables.list("GRIDSIZES", &[bench.cluster.units()], 1..=MAX_GRID)?;
    let blocks = variables.list("BLOCKSIZES", &[256], 1..=MAX_BLOCK_SIZE)?;
    check_product(&[batches.len(), grids.len(), blocks.len(), gpus as usize, 2])?;
    bench.introduce(Some("Empty Kernel"))?;

    let shapes = iproduct!(batches, grids, blocks).collect_vec();
    let tests = iproduct!(&shapes, 0..gpus, [Timer::Events, Timer::Host]).map(
        |(&(batch, grid, block), gpu, timer)| {
            let mut launches = probes::transfer(gpu, Probe::Launch, batch, timer);
            (launches.workers, launches.tuning.block_size) = (Some(grid), Some(block));
            on_each_rank(bench, &launches)
        },
    );
    let mut runs = bench.start(tests)?;
    if !options.style.csv {
        bench.print(
            "EmptyKernel preset: times in microseconds per kernel launch (averaged across batch size).\n\n\
             Evt = hipEvent measured time\nCpu = CPU wallclock measured time\n\n",
        )?;
    }
    let (gap, shown) =
        (options.style.separator(), if options.shows_iterations { iterations as usize } else { 0 });
    let names = (0..shown)
        .map(|number| number.to_string())
        .chain(options.percentiles.iter().map(|percent| format!("p{percent}")));
    let names = names.chain(["Min", "Avg", "Max"].map(String::from)).collect_vec();
    let headings = iproduct!(["Evt", "Cpu"], &names)
        .map(|(clock, name)| format!("{gap}{:>6}", format!("{clock}{name}")));
    bench.print(format!(
        "BatS{gap}    GrdS{gap}BlkS{gap}Rank{gap}GPU{}\n",
        headings.collect::<String>()
    ))?;

    let figures = |times: Vec<f64>| {
        let percentiles = options
            .percentiles
            .iter()
            .filter_map(|&percent| quantile(&times, f64::from(percent) / 100.0));
        let all = times
            .iter()
            .copied()
            .take(shown)
            .chain(percentiles)
            .chain([lowest, mean, highest].map(|of| of(&times)));
        all.map(|time| format!("{gap}{time:6.2}")).join("")
    };
    for (batch, grid, block) in shapes.iter() {
        let measured: Vec<_> = (0..2 * gpus).map(|_| runs.measure_next()).try_collect()?;
        for (rank, (gpu, clocks)) in
            iproduct!(0..bench.cluster.ranks() as usize, measured.chunks(2).enumerate())
        {
            let times = clocks.iter().map(|one| figures(microseconds(one, rank))).join("");
            bench.print(format!(
                "{batch:4}{gap}{grid:8}{gap}{block:4}{gap}{rank:4}{gap}{gpu:3}{times}\n"
            ))?;
        }
    }
    Ok(Status::Pass)
}

pub(super) fn wall_clock(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let (variables, (gpus, iterations)) = (bench.variables, read(bench, size)?);
    let reads = variables.number("NUM_TIMESTAMPS", 10_000, 1..=u32::MAX)?;
    let spread = Probe::ClockSpread {
        after_barrier: variables.switch("USE_BARRIER", true)?,
        ignored_xccs: variables.number("XCC_MASK", 0, 0..=u32::MAX)?,
    };
    let workers =
        Some(variables.number("USE_BLOCKCOUNT", 0, 0..=MAX_GRID)?).filter(|&count| count > 0);
    bench.introduce(Some("WallClock"))?;

    let tests = iproduct!(0..gpus, [(spread, 1), (Probe::ClockRead, reads)]).map(
        |(gpu, (probe, count))| {
            on_each_rank(
                bench,
                &Transfer { workers, ..probes::transfer(gpu, probe, count, Timer::Gated) },
            )
        },
    );
    let measured = bench.measure_all(tests.collect())?;
    let first = &measured[0].report.transfers[0];
    let khz: f64 =
        first.shape.get("clock-khz").and_then(|khz| khz.parse().ok()).unwrap_or(f64::NAN);
    let (items, per_cycle) = (first.workers.unwrap_or(1), 1e3 / khz);

    let mut table = Table::with_bars(0..=6);
    table.alignments.extend((0..6).map(|column| (column, Alignment::Centre)));
    table.rule();
    table.row(["Rank", "GPU", "Iter", "Delta(cycles)", "Delta(usec)", "TS cost(usec)"]);
    let mut deltas = Vec::new();
    for rank in 0..bench.cluster.ranks() as usize {
        table.rule();
        for (gpu, both) in measured.chunks(2).enumerate() {
            let [spreads, costs] = [0, 1].map(|which| microseconds(&both[which], rank));
            let each =
                spreads.iter().zip(&costs).enumerate().filter(|_| bench.options.shows_iterations);
            let each = each.map(|(number, (&spread, &cost))| (number.to_string(), spread, cost));
            for (label, spread, cost) in each.chain([("AVG".into(), mean(&spreads), mean(&costs))])
            {
                table.row([
                    rank.to_string(),
                    gpu.to_string(),
                    label,
                    format!("{:.2}", spread / per_cycle),
                    format!("{spread:.2}"),
                    format!("{cost:.4}"),
                ]);
            }
            deltas.push(mean(&spreads));
        }
    }
    table.rule();
    let line = |name, delta: f64| {
        format!("{name} Delta detected: {:.2} cycles ({delta:.2} usec)\n", delta / per_cycle)
    };
    bench.print(format!(
        "\nRunning {iterations} iterations on {items} items.  Detected wall clock rate of {khz}Khz = \
         {per_cycle:.2} usec per cycle\n\n{}\n{}{}",
        table.render(bench.options.style),
        line("Minimum", lowest(&deltas)),
        line("Maximum", highest(&deltas))
    ))?;
    Ok(Status::Pass)
}
