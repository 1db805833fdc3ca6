//! `a2a`: within each rank, every GPU to every other, in one test.

use super::choices::{by_nearest_nics, executor_name, memory_name, with_count};
use super::matrix::{Row, with_totals};
use crate::compat::mean;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::{Measured, sum};
use crate::compat::transferbench::options::family;
use crate::compat::transferbench::table::{Alignment, Table, rate_cell};
use crate::error::Result;
use crate::plan::presets::{Executor, Mode};
use crate::plan::{Location, MemoryKind, Transfer};

/// Which GPUs send to which, and how. `a2asweep` and `poda2a` share it.
pub(super) struct Pairs {
    pub gpus: u32,
    pub memory: MemoryKind,
    pub mode: Mode,
    pub includes_local: bool,
    pub remote_read: bool,
    direct_only: bool,
}

impl Pairs {
    pub(super) fn read(bench: &Bench) -> Result<Self> {
        let is_switched = bench.cluster.first_gpu().is_some_and(|gpu| family(gpu) == "gfx1250");
        let direct_only =
            bench.variables.switch("A2A_DIRECT", !is_switched)? && bench.cluster.is_amd();
        Ok(Self { direct_only, ..Self::with_default_memory(bench, 2)? })
    }

    pub(super) fn read_for_pod(bench: &Bench) -> Result<Self> {
        Self::with_default_memory(bench, 0)
    }

    /// The executor, its workers, and the queue pairs of the NICs beside it.
    pub(super) fn means(&self, bench: &Bench) -> Result<(Executor, u32, u32)> {
        let executor = bench.executor("USE_DMA_EXEC", "USE_TDM_EXEC")?;
        let can_run = executor == Executor::Kernel || self.mode == Mode::COPY;
        bench.variables.require(can_run, "A2A_MODE", "executors D and T only copy")?;
        Ok((executor, bench.blocks("NUM_SUB_EXEC", 8)?, bench.queue_pairs(0)?))
    }

    pub(super) fn heading(
        &self,
        bench: &Bench,
        title: &str,
        (executor, workers, queue_pairs): (Executor, u32, u32),
        bytes: u64,
    ) -> String {
        let (name, Mode { sources, destinations }) = (executor_name(executor), self.mode);
        format!(
            "GPU-{name} {title} benchmark:\n==============================\n\
             [{bytes} bytes per Transfer] [{name}:{workers}] [{sources} Read(s) {destinations} \
             Write(s)] [MemType:{}] [NIC QueuePairs:{queue_pairs}] [#Ranks:{}]\n",
            memory_name(self.memory),
            bench.cluster.ranks()
        )
    }

    fn with_default_memory(bench: &Bench, memory: u32) -> Result<Self> {
        let variables = bench.variables;
        let mode = match variables.text("A2A_MODE").filter(|text| text.contains(':')) {
            Some(text) => text.parse().map_err(|why: String| variables.refusal("A2A_MODE", why))?,
            None => variables.choice("A2A_MODE", 0, &[Mode::COPY, Mode::READ, Mode::WRITE])?,
        };
        Ok(Self {
            gpus: bench.gpu_count(1)?,
            memory: bench.gpu_memory("MEM_TYPE", memory)?.kind(),
            mode,
            includes_local: variables.switch("A2A_LOCAL", false)?,
            remote_read: variables.switch("USE_REMOTE_READ", false)?,
            direct_only: false,
        })
    }

    /// The GPUs that `from` sends to.
    pub(super) fn targets(&self, bench: &Bench, from: Location) -> Vec<Location> {
        let links = &bench.cluster.systems[from.rank as usize].gpus[from.index as usize].peers;
        let takes_part = |&to: &u32| {
            let hops = links.get(to as usize).and_then(|link| link.hops);
            let is_too_far = self.direct_only && hops.is_some_and(|hops| hops > 1);
            if to == from.index { self.includes_local } else { !is_too_far }
        };
        (0..self.gpus).filter(takes_part).map(|index| Location { index, ..from }).collect()
    }

    /// Unlike in `busmark preset a2a`, the sender also does a mere read, unless told otherwise.
    pub(super) fn transfer(
        &self,
        by: Executor,
        from: Location,
        to: Location,
        bytes: u64,
    ) -> Transfer {
        let worker = if self.remote_read { to } else { from };
        self.mode.transfer(from, mover_at(by.kind(), worker), to, bytes)
    }
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (pairs, ranks) = (Pairs::read(bench)?, bench.cluster.ranks());
    let (executor, workers, queue_pairs) = pairs.means(bench)?;
    let extremes = bench.variables.number("NUM_RESULTS", (ranks > 1).into(), 0..=ranks / 2)?;
    let in_full = bench.variables.switch("SHOW_DETAILS", false)?;
    bench.introduce(Some("AllToAll"))?;

    // Each transfer, with its sender and its column.
    let (mut entries, senders) = (Vec::new(), bench.gpus_of_all_ranks(pairs.memory, pairs.gpus));
    for &from in &senders {
        for to in pairs.targets(bench, from) {
            let transfer = with_count(pairs.transfer(executor, from, to, bytes), workers);
            entries.push(((from, to.index), transfer));
        }
    }
    for &from in senders.iter().filter(|_| queue_pairs > 0) {
        let next = Location { index: (from.index + 1) % pairs.gpus, ..from };
        entries
            .push(((from, pairs.gpus), by_nearest_nics([from, next], false, queue_pairs, bytes)));
    }
    let (places, transfers): (Vec<_>, Vec<_>) = entries.into_iter().unzip();

    bench.print(pairs.heading(bench, "All-To-All", (executor, workers, queue_pairs), bytes))?;
    let measured = bench.measure(transfers, in_full)?;

    let (gpus, rates) = (pairs.gpus as usize, measured.rates());
    let blank = vec![vec![None; gpus + usize::from(queue_pairs > 0)]; gpus];
    let mut matrices = vec![blank; ranks as usize];
    for (&(from, column), &rate) in places.iter().zip(&rates) {
        matrices[from.rank as usize][from.index as usize][column as usize] = Some(rate);
    }
    let matrices: Vec<_> = matrices.into_iter().map(with_totals).collect();
    bench.print(format!(
        "{}\nAverage   bandwidth (GPU Timed): {:8.3} GB/s\n\
         Aggregate bandwidth (GPU Timed): {:8.3} GB/s\n{}{}",
        table(&matrices, extremes as usize, &measured).render(bench.options.style),
        mean(&rates),
        sum(&rates),
        measured.total_line(),
        bench.warnings(&measured)
    ))
}

/// The mean of the ranks' matrices, between the `extremes` fastest and slowest ranks.
fn table(matrices: &[Vec<Row>], extremes: usize, measured: &Measured) -> Table {
    let (gpus, columns) = (matrices[0].len() - 1, matrices[0][0].len());
    let mut labels: Vec<_> = (0..gpus).map(|gpu| format!("GPU {gpu:02}")).collect();
    let totals = &["NIC", "STotal", "Actual"][gpus + 3 - columns..];
    let headings = labels.iter().map(String::as_str).chain(totals.iter().copied());
    let width = if extremes > 0 { 2 } else { 1 };
    let barred = (0..=columns).filter(|&column| extremes > 0 || column == 0 || column >= gpus);
    let mut table = Table::with_bars([0].into_iter().chain(barred.map(|at| 1 + at * width)));
    let with_rank = |cell: String, rank: String| [cell, rank].into_iter().take(width);
    if extremes > 0 {
        table.alignments.extend((1..=columns).map(|column| (2 * column, Alignment::Centre)));
    }
    table.rule();
    let header = headings.flat_map(|heading| with_rank(format!(" {heading} "), "(Rnk)".into()));
    table.row([" SRC\\DST ".into()].into_iter().chain(header));

    labels.push("RTotal".into());
    for (row, label) in labels.iter().enumerate() {
        if extremes > 0 || row == 0 || row == gpus {
            table.rule();
        }
        let fastest_first = |column: usize| {
            let ranks = matrices.iter().enumerate();
            let mut rates: Vec<_> =
                ranks.filter_map(|(rank, matrix)| Some((matrix[row][column]?, rank))).collect();
            rates.sort_by(|a, b| b.0.total_cmp(&a.0));
            rates
        };
        let cells: Vec<_> = (0..columns).map(fastest_first).collect();
        for line in 0..=2 * extremes {
            let label = match line {
                _ if extremes == 0 => format!(" {label} "),
                0 => format!(" {label} MAX "),
                _ if line == extremes => format!(" {label} AVG "),
                _ if line == 2 * extremes => format!(" {label} MIN "),
                _ => String::new(),
            };
            let cell = |ranked: &Vec<(f64, usize)>| {
                if line == extremes {
                    let rates: Vec<_> = ranked.iter().map(|one| one.0).collect();
                    let average = (!rates.is_empty()).then(|| mean(&rates));
                    return with_rank(rate_cell(average), String::new());
                }
                let one = match line < extremes {
                    true => ranked.get(line),
                    false => ranked.iter().nth_back(2 * extremes - line),
                };
                let texts = one.map(|&(rate, rank)| (rate_cell(Some(rate)), format!("{rank} ")));
                let (rate, rank) = texts.unwrap_or_default();
                with_rank(rate, rank)
            };
            table.row([label].into_iter().chain(cells.iter().flat_map(cell)));
        }
    }
    table.rule();
    let corner = columns * width - 1;
    table.bars = vec![corner, corner + 1, corner + 2];
    let total = [" CPU Timed: ".into(), rate_cell(Some(measured.total().gb_per_s()))];
    table.row(vec![String::new(); corner].into_iter().chain(total));
    table.rule_from(corner);
    table
}
