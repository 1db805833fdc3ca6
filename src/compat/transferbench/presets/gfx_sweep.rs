//! `gfxsweep`: the same kernel transfers under every combination of settings.

use itertools::iproduct;

use super::choices::{check_product, tuned_test};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::{Measured, best, highest};
use crate::compat::transferbench::lines::Lines;
use crate::compat::transferbench::options::{
    CACHE_HINTS, WAVE_ORDERS, WORD_BYTES, has_kernel, word_bytes,
};
use crate::compat::transferbench::script::{expand, listing};
use crate::error::Result;
use crate::plan::{ExecutorKind, Transfer, Tuning};

pub(super) const RULE: &str =
    "=======================================================================================\n";

/// `None` is a setting that there is no kernel for.
pub(super) fn cell(gap: char, rate: Option<f64>) -> String {
    rate.map_or(format!("{gap}     N/A"), |rate| format!("{gap}{rate:8.2}"))
}

/// The values of five variables, in the order of [`Setting::NAMES`].
#[derive(Clone, Copy, Default)]
struct Setting([u32; 5]);

impl Setting {
    const NAMES: [(&str, &str); 5] = [
        ("WaveOrder", "GFX_WAVE_ORDER"),
        ("WordSize", "GFX_WORD_SIZE"),
        ("Temporal Mode", "GFX_TEMPORAL"),
        ("BlockSize", "GFX_BLOCK_SIZE"),
        ("Unroll", "GFX_UNROLL"),
    ];

    fn all(bench: &Bench, counts: usize) -> Result<Vec<Self>> {
        let variables = bench.variables;
        let lists = [
            variables.list("WAVE_ORDERS", &[0], 0..=WAVE_ORDERS.len() as u32 - 1)?,
            variables.list("WORDSIZES", &[4], 1..=4)?,
            variables.list("TEMPORAL_MODES", &[0], 0..=CACHE_HINTS.len() as u32 - 1)?,
            bench.block_sizes(&[256, 512, 768, 1024])?,
            bench.unrolls(&[1, 2, 4, 8, 16])?,
        ];
        for &words in &lists[1] {
            word_bytes(variables, "WORDSIZES", words)?;
        }
        check_product(&[&lists.each_ref().map(Vec::len)[..], &[counts]].concat())?;
        let [orders, words, hints, sizes, unrolls] = lists;
        Ok(iproduct!(orders, words, hints, sizes, unrolls).map(|one| Self(one.into())).collect())
    }

    fn tuning(self) -> Option<Tuning> {
        let [order, words, temporal, block_size, unroll] = self.0;
        has_kernel(block_size, unroll).then(|| Tuning {
            wave_order: Some(WAVE_ORDERS[order as usize]),
            word_size: Some(words * WORD_BYTES),
            cache_hint: Some(CACHE_HINTS[temporal as usize]),
            block_size: Some(block_size),
            unroll: Some(unroll),
            ..Tuning::default()
        })
    }

    fn label(self, gap: char) -> String {
        let [order, words, temporal, size, unroll] = self.0;
        format!(
            "  {order}  {gap}  {words}  {gap}  {temporal}  {gap} {size:4} {gap} {unroll:2}  {gap}  0  "
        )
    }

    /// The lines that name it, and the variables that choose it.
    fn description(self) -> (String, String) {
        let named = Self::NAMES.into_iter().zip(self.0).chain([(("Kernel", "GFX_KERNEL"), 0)]);
        let texts = |((label, name), value)| {
            (
                format!("{:10}{label:<13}: {value:7}  [{name}={value}]\n", ""),
                format!("{name}={value} "),
            )
        };
        named.map(texts).unzip()
    }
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

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let variables = bench.variables;
    let written = variables.text_or("GFX_TRANSFER", "R0G0->R0G0->R0G0");
    let entries = variables.number("NUM_TRANSFERS", 1, 1..=u32::MAX)?;
    let lines =
        Lines::read("GFX_TRANSFER", &format!("{entries} 1 {}", written.replace('\n', " ")))?;
    let transfers: Vec<_> =
        expand(bench, &lines, &[bytes])?.into_iter().flat_map(|test| test.transfers).collect();
    if transfers.iter().any(|t| t.route.mover.kind != ExecutorKind::Kernel || t.pong.is_some()) {
        return Err(variables.refusal("GFX_TRANSFER", "it must move data with executor G"));
    }
    let counts = bench.block_counts(&[4, 8, 16, 32, 64])?;
    let settings = Setting::all(bench, counts.len() * transfers.len().div_ceil(32))?;
    let timing = Timing::read(bench, &transfers)?;
    bench.introduce(Some("GFX Sweep"))?;

    let tunings = settings.iter().filter_map(|setting| setting.tuning());
    let tests = iproduct!(tunings, &counts).map(|(one, &count)| tuned_test(&transfers, one, count));
    let mut runs = bench.start(tests)?;

    let (gap, timed) = (bench.options.style.separator(), timing.name());
    let headings = format!(" WvO {gap} WSz {gap} TpM {gap} BlkS {gap} UnR {gap} KrN ");
    let columns: String = counts.iter().map(|count| format!("{gap}  SE {count:03}")).collect();
    bench.print(format!(
        "GFX sweep: ({bytes} bytes per Transfer). All values are {timed}-timed GB/s\n\
         {RULE}{}{RULE}{headings}{columns}\n",
        listing(bench, &transfers)
    ))?;
    let (mut results, mut column_bests) = (Vec::new(), vec![0.0; counts.len()]);
    for setting in settings {
        let mut line = setting.label(gap);
        for (&count, column_best) in counts.iter().zip(&mut column_bests) {
            let measured = setting.tuning().map(|_| runs.measure_next()).transpose()?;
            measured.iter().for_each(|measured| bench.remark_on_queues(measured));
            let rate = measured.map(|measured| timing.rate(bench, &measured));
            *column_best = rate.unwrap_or(0.0).max(*column_best);
            results.extend(rate.map(|rate| (rate, setting, count)));
            line += &cell(gap, rate);
        }
        bench.print(line + "\n")?;
    }
    let column_bests: String = column_bests.into_iter().map(|rate| cell(gap, Some(rate))).collect();
    let (rate, setting, count) = best(results, |result| result.0).unwrap_or_default();
    let (described, assignments) = setting.description();
    bench.print(format!(
        "{headings}{column_bests}\n{RULE}Highest bandwidth found: {rate:7.2} GB/s ({timed}-timed)\n\
         {described}{:10}NumSubExec   : {count:7}\nCommand to run best result:\n\
         {assignments}./TransferBench cmdline {bytes} \"{entries} {count} {written}\"\n",
        ""
    ))
}
