//! `a2asweep`: the transfers of `a2a` under each block size, unroll factor and block count.

use itertools::iproduct;

use super::a2a::Pairs;
use super::choices::{check_product, tuned_test};
use super::settings_sweep::{RULE, cell};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::{best, highest, lowest};
use crate::compat::transferbench::options::has_kernel;
use crate::error::Result;
use crate::plan::presets::Executor;
use crate::plan::{ExecutorKind, Location, Transfer, Tuning};

/// One transfer that serves all of a GPU's targets.
fn spray(pairs: &Pairs, from: Location, targets: &[Location], bytes: u64) -> Transfer {
    let mut transfer = Transfer::new(&[], mover_at(ExecutorKind::Kernel, from), &[], bytes);
    for &to in targets {
        let source = if pairs.remote_read { to } else { from };
        transfer.route.sources.extend(vec![source; pairs.mode.sources]);
        transfer.route.destinations.extend(vec![to; pairs.mode.destinations]);
    }
    transfer
}

/// The transfers, and how many targets each stands for.
fn transfers(bench: &Bench, pairs: &Pairs, sprays: bool, bytes: u64) -> (Vec<Transfer>, u32) {
    let (mut transfers, mut factor) = (Vec::new(), 1);
    for from in bench.gpus_of_all_ranks(pairs.memory, pairs.gpus) {
        let targets = pairs.targets(bench, from);
        if !sprays {
            transfers.extend(
                targets.iter().map(|&to| pairs.transfer(Executor::Kernel, from, to, bytes)),
            );
        } else if !targets.is_empty() {
            transfers.push(spray(pairs, from, &targets, bytes));
            factor = targets.len() as u32;
        }
    }
    (transfers, factor)
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (pairs, variables) = (Pairs::read(bench)?, bench.variables);
    let block_sizes = bench.block_sizes(&[256, 512, 768, 1024])?;
    let unrolls = bench.unrolls(&[1, 2, 3, 4, 6, 8])?;
    let counts = bench.block_counts(&[4, 8, 12, 16, 24, 32])?;
    let shows_fastest = !variables.switch("SHOW_MIN_ONLY", true)?;
    let (sprays, verbose) =
        (variables.switch("USE_SPRAY", false)?, variables.switch("VERBOSE", false)?);
    let can_run = !sprays || pairs.mode.destinations <= 1;
    variables.require(can_run, "USE_SPRAY", "A2A_MODE has several destinations")?;
    bench.introduce(Some("AllToAll"))?;

    let (transfers, factor) = transfers(bench, &pairs, sprays, bytes);
    check_product(&[block_sizes.len(), unrolls.len(), counts.len(), pairs.gpus as usize])?;
    let rows: Vec<_> = iproduct!(block_sizes, unrolls).collect();
    let mut tests = Vec::new();
    for &(size, unroll) in rows.iter().filter(|&&(size, unroll)| has_kernel(size, unroll)) {
        let tuning = Tuning { block_size: Some(size), unroll: Some(unroll), ..Tuning::default() };
        let test = |count: &u32| tuned_test(&transfers, tuning, count.saturating_mul(factor));
        tests.extend(counts.iter().map(test));
    }
    let mut runs = bench.start(tests)?;

    let (gap, local) =
        (bench.options.style.separator(), if pairs.includes_local { "yes" } else { "no" });
    let mut header = format!(
        "GPU-GFX All-To-All Sweep benchmark ({bytes} bytes, local={local}). All values are \
         GPU-Event-Timed (min over GPUs) GB/s\n{RULE} BlkS {gap} UnR "
    );
    for count in &counts {
        header += &format!("{gap}  SE {count:03}");
        header.extend(shows_fastest.then(|| format!("{gap} SE{count:03}Mx")));
    }
    bench.print(header + "\n")?;
    let (mut results, mut details) = (Vec::new(), String::new());
    for (size, unroll) in rows {
        let mut line = format!("{size:5} {gap} {unroll:3} ");
        for &count in &counts {
            let mut ends = [None; 2];
            if has_kernel(size, unroll) {
                let measured = runs.measure_next()?;
                let rates = measured.executor_rates(&bench.cluster.inventory);
                let scaled = [lowest(&rates), highest(&rates)].map(|rate| rate * f64::from(factor));
                results.push((scaled[0], size, unroll, count));
                ends = scaled.map(Some);
                if verbose {
                    details += &format!("BlockSize: {size} SubExecs: {count} Unroll: {unroll}\n");
                    details += &bench.table(results.len(), &measured);
                }
            }
            line.extend(ends[..1 + usize::from(shows_fastest)].iter().map(|&rate| cell(gap, rate)));
        }
        bench.print(line + "\n")?;
    }
    let (rate, size, unroll, count) = best(results, |result| result.0).unwrap_or_default();
    bench.print(format!(
        "{RULE}{details}Highest GPU-event-timed (min) bandwidth found: {rate:7.2} GB/s\n\
         {0:10}BlockSize  : {size:7}\n{0:10}Unroll     : {unroll:7}\n{0:10}NumSubExec : {count:7}\n",
        ""
    ))
}
