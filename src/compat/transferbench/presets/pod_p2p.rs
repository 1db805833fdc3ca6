//! `podp2p`: every ordered pair of the GPUs of all ranks.

use itertools::{Itertools, iproduct};

use super::choices::{check_product, executor_name, with_count};
use super::tournament::{Round, rank_rounds};
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::table::{Table, rate_cell};
use crate::error::Result;
use crate::plan::presets::Executor;
use crate::plan::{Location, Transfer};

/// By the places of the GPUs, of which each rank has `each`.
fn rounds(ranks: usize, each: usize, in_parallel: bool, both_ways: bool) -> Vec<Round> {
    let mut rounds: Vec<Round> = match in_parallel {
        false => iproduct!(0..ranks * each, 0..ranks * each).map(|pair| vec![pair]).collect(),
        true => iproduct!(rank_rounds(ranks), 0..each, 0..each)
            .map(|(round, from, to)| {
                round.iter().map(|(a, b)| (a * each + from, b * each + to)).collect()
            })
            .collect(),
    };
    if both_ways {
        let with_returns = |round: &Round| {
            round
                .iter()
                .filter(|(from, to)| from < to)
                .flat_map(|&(from, to)| [(from, to), (to, from)])
                .collect()
        };
        rounds =
            rounds.iter().map(with_returns).filter(|round: &Round| !round.is_empty()).collect();
    }
    rounds
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (variables, each) = (bench.variables, bench.gpu_count(1)?);
    let gpus = bench.gpus_of_all_ranks(bench.gpu_memory("GPU_MEM_TYPE", 0)?.kind(), each);
    let executor = bench.executor("USE_GPU_DMA", "USE_GPU_TDM")?;
    let workers = bench
        .blocks("NUM_GPU_SE", if executor == Executor::Dma { 1 } else { bench.cluster.units() })?;
    let modes: &[bool] =
        variables.choice("P2P_MODE", 0, &[&[false, true][..], &[false], &[true]])?;
    let remote_read = variables.switch("USE_REMOTE_READ", false)?;
    let in_parallel = variables.choice("PARALLEL_LVL", 0, &[false, true])?;
    let is_matrix = variables.choice("OUTPUT_FORMAT", 1, &[false, true])?;
    check_product(&[gpus.len(), gpus.len(), modes.len()])?;
    bench.introduce(Some("Pod P2P"))?;

    let copy = |&(from, to): &(usize, usize)| {
        let mover = mover_at(executor.kind(), gpus[if remote_read { to } else { from }]);
        with_count(Transfer::new(&[gpus[from]], mover, &[gpus[to]], bytes), workers)
    };
    let of_mode = |&both_ways: &bool| {
        (both_ways, rounds(bench.cluster.ranks() as usize, each as usize, in_parallel, both_ways))
    };
    let modes = modes.iter().map(of_mode).collect_vec();
    let all = modes.iter().flat_map(|(_, rounds)| rounds);
    let mut runs = bench.start(all.map(|round| test_of(round.iter().map(copy).collect())))?;
    bench.print(format!("Bytes Per Direction{}{bytes}\n", bench.options.style.separator()))?;
    for &(both_ways, ref rounds) in &modes {
        let (read, write) = if remote_read { ("Remote", "Local") } else { ("Local", "Remote") };
        let (ways, name) = (if both_ways { "Bi" } else { "Uni" }, executor_name(executor));
        bench.print(format!("{ways}directional copy peak bandwidth GB/s [{read} read / {write} write] (GPU-Executor: {name})\n"))?;
        let mut rates =
            Rates { gpus: &gpus, both_ways, rates: vec![vec![None; gpus.len()]; gpus.len()] };
        for round in rounds {
            for (&(from, to), rate) in round.iter().zip(runs.measure_next()?.rates()) {
                rates.rates[from][to] = Some(rate);
            }
        }
        let table = if is_matrix { rates.matrix(remote_read) } else { rates.list() };
        bench.print(table.render(bench.options.style))?;
    }
    Ok(())
}

struct Rates<'a> {
    gpus: &'a [Location],
    both_ways: bool,
    /// By sender and receiver.
    rates: Vec<Vec<Option<f64>>>,
}

impl Rates<'_> {
    fn labels(&self, at: usize) -> [String; 2] {
        [format!(" Rank {:02} ", self.gpus[at].rank), format!(" GPU {:02} ", self.gpus[at].index)]
    }

    fn arrows(&self) -> &'static [&'static str] {
        if self.both_ways { &[" -> ", "<-  ", "<-> "] } else { &[""] }
    }

    /// `way` is the place of an arrow.
    fn cell(&self, from: usize, to: usize, way: usize) -> String {
        let (out, back) = (self.rates[from][to], self.rates[to][from]);
        rate_cell([out, back, out.zip(back).map(|(out, back)| out + back)][way])
    }

    fn matrix(&self, remote_read: bool) -> Table {
        let (all, is_first) = (0..self.gpus.len(), |at: usize| self.gpus[at].index == 0);
        let barred = all.clone().filter(|&at| is_first(at)).chain([all.end]).map(|at| at + 2);
        let mut table = Table::with_bars([0, 1].into_iter().chain(barred));
        let rank =
            |at: usize| if is_first(at) { self.labels(at)[0].clone() } else { String::new() };
        let corner = match (self.both_ways, remote_read) {
            (true, _) => " SRC\\DST ",
            (_, true) => " SRC\\DST+EXE ",
            _ => " SRC+EXE\\DST ",
        };
        table.rule();
        table.row([corner.into(), String::new()].into_iter().chain(all.clone().map(rank)));
        table.rule();
        table.row(
            [String::new(), " Mem Device ".into()]
                .into_iter()
                .chain(all.clone().map(|at| self.labels(at)[1].clone())),
        );
        for (from, (way, arrow)) in iproduct!(all.clone(), self.arrows().iter().enumerate()) {
            if is_first(from) && way == 0 {
                table.rule();
            }
            let labels = [
                if way == 0 { rank(from) } else { String::new() },
                format!("{}{arrow}", self.labels(from)[1]),
            ];
            table.row(labels.into_iter().chain(all.clone().map(|to| self.cell(from, to, way))));
        }
        table.rule();
        table
    }

    fn list(&self) -> Table {
        let (all, shift) = (0..self.gpus.len(), usize::from(self.both_ways));
        let mut table = Table::with_bars([0, 2 + shift, 4 + shift, 5 + shift]);
        let headings =
            [" SRC Rank ", " SRC MEM ", " Dir ", " DST Rank ", " DST MEM ", " bw (GB/s) "];
        table.rule();
        table.row(headings.into_iter().filter(|&heading| self.both_ways || heading != " Dir "));
        for from in all.clone() {
            table.rule();
            for (to, (way, arrow)) in iproduct!(all.clone(), self.arrows().iter().enumerate()) {
                let arrow = self.both_ways.then(|| format!(" {} ", arrow.trim()));
                table.row(
                    self.labels(from)
                        .into_iter()
                        .chain(arrow)
                        .chain(self.labels(to))
                        .chain([self.cell(from, to, way)]),
                );
            }
        }
        table.rule();
        table
    }
}
