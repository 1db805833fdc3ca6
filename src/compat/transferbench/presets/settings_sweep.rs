//! The user's transfers under each of some settings and each block count, as a table.

use itertools::iproduct;

use super::choices::tuned_test;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::{Measured, best, highest};
use crate::compat::transferbench::lines::Lines;
use crate::compat::transferbench::script::{expand, listing};
use crate::error::Result;
use crate::plan::{ExecutorKind, Transfer, Tuning};

pub(super) const RULE: &str =
    "=======================================================================================\n";

/// `None` is a setting that there is no kernel for.
pub(super) fn cell(gap: char, rate: Option<f64>) -> String {
    rate.map_or(format!("{gap}     N/A"), |rate| format!("{gap}{rate:8.2}"))
}

#[derive(Clone, Copy)]
enum Timing {
    Aggregate,
    Executor,
    Transfer,
}

impl Timing {
    fn read(bench: &Bench, transfers: &[Transfer]) -> Result<Self> {
        let shares_executor =
            transfers.windows(2).all(|two| two[0].route.mover == two[1].route.mover);
        match bench.variables.integer("TIMING_MODE", -1)? {
            -1 if transfers.len() == 1 => Ok(Self::Transfer),
            -1 if shares_executor => Ok(Self::Executor),
            -1 | 0 => Ok(Self::Aggregate),
            1 => Ok(Self::Executor),
            2 => Ok(Self::Transfer),
            _ => Err(bench.variables.refusal("TIMING_MODE", "it must be from -1 to 2")),
        }
    }

    fn name(self) -> &'static str {
        ["Aggregate-CPU", "HIP-event", "GPU wallclock"][self as usize]
    }

    fn rate(self, bench: &Bench, measured: &Measured) -> f64 {
        match self {
            Self::Aggregate => measured.total().gb_per_s(),
            Self::Executor => highest(&measured.executor_rates(&bench.cluster.inventory)),
            Self::Transfer => highest(&measured.rates()),
        }
    }
}

pub(super) struct Row {
    pub label: String,
    /// `None` if it cannot run.
    pub tuning: Option<Tuning>,
    /// The label and the name of each variable that chooses it, with its value.
    pub values: Vec<((&'static str, &'static str), u32)>,
}

pub(super) struct Sweep<'a> {
    bench: &'a Bench<'a>,
    written: &'a str,
    entries: u32,
    bytes: u64,
    transfers: Vec<Transfer>,
    counts: Vec<u32>,
}

impl<'a> Sweep<'a> {
    /// `variable` holds the transfers, and comes with its default.
    pub(super) fn read(
        bench: &'a Bench,
        (variable, default): (&'static str, &'a str),
        kind: ExecutorKind,
        counts: &[u32],
        bytes: u64,
    ) -> Result<Self> {
        let variables = bench.variables;
        let written = variables.text_or(variable, default);
        let entries = variables.number("NUM_TRANSFERS", 1, 1..=u32::MAX)?;
        let lines = Lines::read(variable, &format!("{entries} 1 {}", written.replace('\n', " ")))?;
        let transfers: Vec<_> =
            expand(bench, &lines, &[bytes])?.into_iter().flat_map(|test| test.transfers).collect();
        let suits = transfers.iter().all(|one| one.route.mover.kind == kind && one.pong.is_none());
        variables.require(
            suits,
            variable,
            format!("it must move data with executor {}", kind.letter()),
        )?;
        Ok(Self { bench, written, entries, bytes, transfers, counts: bench.block_counts(counts)? })
    }

    /// A test of many transfers counts as several.
    pub(super) fn tests_in_a_row(&self) -> usize {
        self.counts.len() * self.transfers.len().div_ceil(32)
    }

    pub(super) fn run(&self, name: &str, headings: &str, rows: &[Row]) -> Result<()> {
        let Self { bench, written, entries, bytes, transfers, counts } = self;
        let timing = Timing::read(bench, transfers)?;
        bench.introduce(Some(&format!("{name} Sweep")))?;

        let tunings = rows.iter().filter_map(|row| row.tuning);
        let mut runs = bench.start(
            iproduct!(tunings, counts).map(|(one, &count)| tuned_test(transfers, one, count)),
        )?;
        let (gap, timed) = (bench.options.style.separator(), timing.name());
        let columns: String = counts.iter().map(|count| format!("{gap}  SE {count:03}")).collect();
        bench.print(format!(
            "{name} sweep: ({bytes} bytes per Transfer). All values are {timed}-timed GB/s\n\
             {RULE}{}{RULE}{headings}{columns}\n",
            listing(bench, transfers)
        ))?;

        let (mut results, mut column_bests) = (Vec::new(), vec![0.0; counts.len()]);
        for row in rows {
            let mut line = row.label.clone();
            for (&count, column_best) in counts.iter().zip(&mut column_bests) {
                let measured = row.tuning.map(|_| runs.measure_next()).transpose()?;
                measured.iter().for_each(|measured| bench.remark_on_queues(measured));
                let rate = measured.map(|measured| timing.rate(bench, &measured));
                *column_best = rate.unwrap_or(0.0).max(*column_best);
                results.extend(rate.map(|rate| (rate, &row.values[..], count)));
                line += &cell(gap, rate);
            }
            bench.print(line + "\n")?;
        }

        let column_bests: String =
            column_bests.into_iter().map(|rate| cell(gap, Some(rate))).collect();
        let (rate, values, count) = best(results, |result| result.0).unwrap_or_default();
        let texts = |((label, name), value): &((&str, &str), u32)| {
            (
                format!("{:10}{label:<13}: {value:7}  [{name}={value}]\n", ""),
                format!("{name}={value} "),
            )
        };
        let (described, assignments): (String, String) = values.iter().map(texts).unzip();
        bench.print(format!(
            "{headings}{column_bests}\n{RULE}Highest bandwidth found: {rate:7.2} GB/s ({timed}-timed)\n\
             {described}{:10}NumSubExec   : {count:7}\nCommand to run best result:\n\
             {assignments}./TransferBench cmdline {bytes} \"{entries} {count} {written}\"\n",
            ""
        ))
    }
}
