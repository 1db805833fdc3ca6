//! `hbm`: each GPU in turn reads its own memory, under the best of several settings.

use std::time::Duration;

use itertools::iproduct;

use super::choices::check_product;
use crate::compat::mean;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::{best, highest, lowest};
use crate::compat::transferbench::options::has_kernel;
use crate::compat::transferbench::table::Table;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::{CacheHint, ExecutorKind, Location, Transfer, Tuning};
use crate::report::Status;

const DEFAULT_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy)]
struct Setting {
    /// The block count, the block size, the unroll factor and the bytes of an access.
    shape: [u32; 4],
    hint: CacheHint,
}

impl Setting {
    /// All of them, and how many make up one step of the progress.
    fn all(bench: &Bench) -> Result<(Vec<Self>, usize)> {
        use CacheHint::{Loads, None as Cached};
        let variables = bench.variables;
        let counts = bench.block_counts(&[bench.cluster.units()])?;
        let (sizes, unrolls) = (bench.block_sizes(&[256, 512])?, bench.unrolls(&[16, 8, 4])?);
        let words = variables.list("ELEM_BYTES", &[16, 8], 4..=16)?;
        let are_known = words.iter().all(|word| Tuning::WORD_SIZES.contains(word));
        variables.require(are_known, "ELEM_BYTES", "an access has 4, 8 or 16 bytes")?;
        let mask =
            variables.number("TEMPORAL_MASK", if bench.cluster.is_amd() { 3 } else { 1 }, 1..=3)?;
        let hints: &[_] = [&[Cached][..], &[Loads], &[Cached, Loads]][mask as usize - 1];
        let step = unrolls.len() * words.len() * hints.len();
        check_product(&[counts.len(), sizes.len(), step, bench.cluster.gpus() as usize])?;
        let mut all = Vec::new();
        for (count, size, unroll, word, &hint) in iproduct!(counts, sizes, unrolls, words, hints) {
            if has_kernel(size, unroll) {
                all.push(Self { shape: [count, size, unroll, word], hint });
            } else {
                let text =
                    format!("left out: BLOCKSIZES={size} with UNROLLS={unroll} has no kernel");
                bench.console.remark(&text);
            }
        }
        Ok((all, step))
    }

    /// What the whole grid reads at a time.
    fn step_bytes(self) -> u64 {
        self.shape.into_iter().map(u64::from).product()
    }

    fn read(self, memory: Location, at_least: u64) -> Result<Transfer> {
        let [count, size, unroll, word] = self.shape.map(Some);
        let bytes = at_least.checked_next_multiple_of(self.step_bytes());
        let bytes = bytes.ok_or_else(|| Error::input("the size is too large"))?;
        let tuning = Tuning {
            block_size: size,
            unroll,
            word_size: word,
            cache_hint: Some(self.hint),
            ..Tuning::default()
        };
        let transfer = Transfer::new(&[memory], mover_at(ExecutorKind::Kernel, memory), &[], bytes);
        Ok(Transfer { workers: count, tuning, ..transfer })
    }

    fn detail(self, gpu: u32, bytes: u64, rates: &[f64]) -> String {
        let ([count, size, unroll, word], steps) = (self.shape, bytes / self.step_bytes());
        let rates: String = rates.iter().map(|rate| format!(" | {rate:8.3}")).collect();
        format!(
            "GPU {gpu:02} | {count:3} | {size:4} | {unroll:2} | {word:2} | {bytes:10} | {steps:5}{rates}\n"
        )
    }
}

/// The highest, the mean and the lowest of the iterations' rates under a setting.
type Outcome = ([f64; 3], Setting);

pub(super) fn run(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let (variables, bytes) = (bench.variables, size.unwrap_or(DEFAULT_BYTES));
    let (found, ranks) = (bench.require_gpus(1)?, bench.cluster.ranks());
    let gpus = variables.list("GPU_INDICES", &Vec::from_iter(0..found), 0..=found - 1)?;
    let (kind, (settings, step)) = (bench.gpu_memory("MEM_TYPE", 0)?.kind(), Setting::all(bench)?);
    let criterion = variables.number("CRITERIA", 0, 0..=2)? as usize;
    let (detail, shows_setting) =
        (variables.integer("SHOW_DETAILS", 0)?, variables.switch("SHOW_EXTRA", false)?);
    check_product(&[gpus.len(), settings.len()])?;
    let prewarm = variables.given("PREWARM_MSEC", 0..=u32::MAX)?.filter(|&time| time > 0);
    bench.introduce(Some("HBM Bandwidth"))?;

    let mut tests = Vec::new();
    for (&index, setting) in iproduct!(&gpus, &settings) {
        let reads = (0..ranks).map(|rank| setting.read(Location { rank, kind, index }, bytes));
        tests.push(test_of(reads.collect::<Result<_>>()?));
    }
    let firsts: Vec<_> = tests.iter().step_by(settings.len().max(1)).cloned().collect();
    let warm = |time: u32| {
        let length = Length::Time(Duration::from_millis(time.into()));
        bench.start_with(Settings { length, ..bench.options.settings.clone() }, firsts)
    };
    let (mut warm_ups, mut runs) = (prewarm.map(warm).transpose()?, bench.start(tests)?);
    bench.print(match detail {
        0 => format!("Testing on at least {bytes} bytes ({} configs per GPU): ", settings.len()),
        _ => {
            "GPU ## | #SE | BKSZ | UR | EB | TOTALBYTES | #STEP | MAX GB/s | AVG GB/s | MIN GB/s\n"
                .into()
        }
    })?;
    let mut outcomes = vec![vec![Vec::<Outcome>::new(); gpus.len()]; ranks as usize];
    for (position, &gpu) in gpus.iter().enumerate() {
        warm_ups.iter_mut().try_for_each(|warm_ups| warm_ups.measure_next().map(drop))?;
        for (number, &setting) in settings.iter().enumerate() {
            let measured = runs.measure_next().inspect_err(|_| drop(bench.print("\n")))?;
            let mut text = String::from(if detail == 0 && number % step == 0 { "." } else { "" });
            for (rank, of_rank) in outcomes.iter_mut().enumerate() {
                let (rates, bytes) = (measured.rate_samples(rank), measured.transfers[rank].bytes);
                let spread = [highest, mean, lowest].map(|of| of(&rates));
                let each = rates.iter().filter(|_| detail > 1);
                text.extend(each.map(|&rate| setting.detail(gpu, bytes, &[rate])));
                text.extend((detail != 0).then(|| setting.detail(gpu, bytes, &spread)));
                of_rank[position].push((spread, setting));
            }
            bench.print(text)?;
        }
    }
    let table = summary(&outcomes, &gpus, criterion, shows_setting).render(bench.options.style);
    bench.print(if detail == 0 { format!("\n{table}") } else { table }).map(|()| Status::Pass)
}

fn summary(ranks: &[Vec<Vec<Outcome>>], gpus: &[u32], criterion: usize, in_full: bool) -> Table {
    let columns = if in_full { 9 } else { 5 };
    let mut table = Table::with_bars([0, 2, 5, columns]);
    let rates = ["MaxBw (GB/s)", "AvgBw (GB/s)", "MinBw (GB/s)"];
    let headings =
        [&["Rank", "GPU"][..], &rates, &["#SE", "Blocksize", "Unroll", "EBytes"]].concat();
    table.rule();
    table.row(headings[..columns].iter().map(|heading| format!(" {heading} ")));
    table.rule();
    for (rank, outcomes) in ranks.iter().enumerate() {
        let bests = outcomes.iter().filter_map(|of_gpu| best(of_gpu, |one| one.0[criterion]));
        for (gpu, (spread, setting)) in gpus.iter().zip(bests) {
            let mut cells = vec![format!(" {rank} "), format!(" {gpu} ")];
            cells.extend(spread.map(|rate| format!(" {rate:8.2} ")));
            cells.extend(setting.shape.map(|value| format!(" {value} ")));
            table.row(&cells[..columns]);
        }
        table.rule();
    }
    table
}
