//! Tests that the user wrote: a file, `cmdline` and `dryrun`.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::bench::Bench;
use super::figures::best;
use super::lines::Lines;
use super::options::WORD_BYTES;
use crate::error::{Error, Result};
use crate::plan::presets::MAX_TESTS;
use crate::plan::{ExecutorKind, Test, Transfer, Tuning};

const CSV_HEADER: &str =
    "Test#,Transfer#,NumBytes,Src,Exe,Dst,CUs,BW(GB/s),Time(ms),SrcAddr,DstAddr\n";
const MAX_SAMPLING_FACTOR: u32 = 1024;
const MAX_SEARCHED_TRANSFERS: usize = 1 << 21;

/// A size of 0 stands for a ladder of them.
fn sizes(bench: &Bench, size: u64) -> Result<Vec<u64>> {
    if size > 0 {
        return Ok(vec![size]);
    }
    let power = |name, default| Ok(bench.variables.integer(name, default)?.clamp(0, 62));
    let (one, other) = (power("SWEEP_MIN_POW2", 10)?, power("SWEEP_MAX_POW2", 29)?);
    let factor = bench.variables.number("SAMPLING_FACTOR", 1, 1..=MAX_SAMPLING_FACTOR)?;
    let doubling = |power: i64| {
        let first = 1u64 << power;
        let step = (first / u64::from(factor)).max(1).next_multiple_of(WORD_BYTES.into());
        (first..2 * first).step_by(step as usize)
    };
    Ok((one.min(other)..=one.max(other)).flat_map(doubling).collect())
}

pub(super) fn expand(bench: &Bench, lines: &Lines, sizes: &[u64]) -> Result<Vec<Test>> {
    lines.remarks.iter().for_each(|remark| bench.console.remark(remark));
    lines.script.expand(&bench.cluster.inventory, sizes, Tuning::default())
}

/// The sub-executor counts to try, if the test leaves them open.
fn search(bench: &Bench, test: &Test) -> Result<Option<RangeInclusive<u32>>> {
    let is_open = |transfer: &Transfer| {
        let Transfer { route, workers, pong, .. } = transfer;
        route.mover.kind == ExecutorKind::Kernel && workers.is_none() && pong.is_none()
    };
    if !test.transfers.iter().any(is_open) {
        return Ok(None);
    }
    if !test.transfers.iter().all(is_open) {
        let cause = "a sub-executor count of 0 needs all of a test's transfers to have it, on G";
        return Err(Error::input(cause).within(test.origin.as_deref().unwrap_or(&test.name)));
    }
    let by_mover = test.transfers.iter().counts_by(|transfer| transfer.route.mover);
    let busiest = by_mover.into_values().max().unwrap_or(1);
    let (first, last) = match bench.options.search {
        (first, 0) => (first, (bench.cluster.units() / busiest as u32).max(1)),
        bounds => bounds,
    };
    if first > last {
        return Err(bench
            .variables
            .refusal("MIN_VAR_SUBEXEC", format!("the search ends at {last}")));
    }
    Ok(Some(first..=last))
}

fn with_workers(transfers: &[Transfer], workers: u32) -> Vec<Transfer> {
    transfers.iter().map(|one| Transfer { workers: Some(workers), ..one.clone() }).collect()
}

pub(super) fn run(bench: &Bench, lines: &Lines, size: u64) -> Result<()> {
    let sizes = sizes(bench, size)?;
    bench.introduce(None)?;
    // For each test, its comments and how many of the trials are its own.
    let (mut trials, mut shown, mut searched) = (Vec::new(), Vec::new(), 0);
    for mut test in expand(bench, lines, &sizes)? {
        let (before, comments) = (trials.len(), std::mem::take(&mut test.comments));
        if let Some(counts) = search(bench, &test)? {
            searched += counts.clone().count() * test.transfers.len();
            if searched > MAX_SEARCHED_TRANSFERS || counts.clone().count() > MAX_TESTS {
                let cause =
                    "the search is over the limit: lower MAX_VAR_SUBEXEC, or use fewer sizes";
                return Err(Error::input(cause));
            }
            let trial = |count| with_workers(&test.transfers, count);
            trials.extend(counts.map(|count| Test { transfers: trial(count), ..test.clone() }));
        } else {
            trials.push(test);
        }
        shown.push((comments, trials.len() - before));
    }

    let mut runs = bench.start(trials)?;
    let csv = bench.options.style.csv;
    let echo = |comments: &[String]| {
        comments.iter().filter(|_| !csv).try_for_each(|line| bench.print(format!("{line}\n")))
    };
    if csv {
        bench.print(CSV_HEADER)?;
    }
    for (number, (comments, trials)) in (1..).zip(shown) {
        echo(&comments)?;
        let tried = (0..trials).map(|_| runs.measure_next()).collect::<Result<Vec<_>>>()?;
        if let Some(fastest) = best(tried, |measured| measured.total().gb_per_s()) {
            bench.print(bench.table(number, &fastest) + &bench.warnings(&fastest))?;
        }
    }
    echo(&lines.closing_comments)
}

pub(super) fn listing(bench: &Bench, transfers: &[Transfer]) -> String {
    let line = |(number, transfer): (usize, &Transfer)| {
        let route = bench.cluster.spell(&transfer.route);
        let Some(pong) = &transfer.pong else { return format!("Transfer {number:5}: ({route})\n") };
        let back = bench.cluster.spell(&pong.route);
        format!("Transfer {number:5}: PingPong +{}: ({route}) <+> ({back})\n", pong.laps)
    };
    transfers.iter().enumerate().map(line).collect()
}

/// Expands the line without checking it against the devices.
pub(super) fn dry_run(bench: &Bench, lines: &Lines) -> Result<()> {
    let tests = expand(bench, lines, &[WORD_BYTES.into()])?;
    let listed: String = tests.iter().map(|test| listing(bench, &test.transfers)).collect();
    let listed = if listed.is_empty() { "<none>\n" } else { &listed };
    bench.print(format!("Transfers to be executed (dry-run):\n{}\n{listed}", "=".repeat(80)))
}
