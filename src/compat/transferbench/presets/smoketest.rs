//! `smoketest`: whether common patterns arrive intact, by copy engine and by kernel.

use super::choices::{check_product, with_count};
use crate::compat::transferbench::bench::{Bench, Runs, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::error::{Error, Result};
use crate::plan::language::MAX_BLOCKS;
use crate::plan::{ExecutorKind, Location, MemoryKind, Transfer};
use crate::report::Status;
use crate::units::parse_size;

/// A block is given no fewer bytes than this.
const BLOCK_BYTES: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    FromHost,
    ToHost,
    WriteNext,
    NextReads,
    Broadcast,
    Gather,
    AllWrite,
    AllRead,
}

/// Tests 1 to 8 run these on executor D, and 9 to 16 on G.
const PATTERNS: [(Pattern, &str); 8] = [
    (Pattern::FromHost, "Copy (H2D)"),
    (Pattern::ToHost, "Copy (D2H)"),
    (Pattern::WriteNext, "Copy (D2D) (Remote Write)"),
    (Pattern::NextReads, "Copy (D2D) (Remote Read )"),
    (Pattern::Broadcast, "Broadcast  (One to All)"),
    (Pattern::Gather, "Gather     (All to One)"),
    (Pattern::AllWrite, "All To All (Remote Write)"),
    (Pattern::AllRead, "All To All (Remote Read)"),
];

/// The tests behind one mark. It has none if it is skipped.
type Mark = Vec<Vec<Transfer>>;

struct Line {
    pattern: usize,
    /// `None` for all GPUs at once.
    gpu: Option<usize>,
    /// For D and then for each block count, a mark for each size.
    cells: Vec<Vec<Mark>>,
}

struct Smoketest<'a> {
    bench: &'a Bench<'a>,
    gpus: Vec<Location>,
    host_memory: MemoryKind,
    block_counts: Vec<u32>,
    sizes: Vec<u64>,
    most_for_a_block: u64,
    chosen: Vec<u32>,
    is_parallel: bool,
    copier: ExecutorKind,
}

impl<'a> Smoketest<'a> {
    fn read(bench: &'a Bench, size: Option<u64>) -> Result<Self> {
        let variables = bench.variables;
        let parse = |name, text| parse_size(text).map_err(|why| variables.refusal(name, why));
        let sizes = match size {
            Some(size) => vec![size],
            None => {
                let items = variables.text_or("SIZE_LIST", "1K,16M,256M").split(',');
                items.map(|item| parse("SIZE_LIST", item)).collect::<Result<_>>()?
            }
        };
        let chosen = match variables.text("TEST_LIST") {
            Some("dma") => (1..=8).collect(),
            Some("gfx") => (9..=16).collect(),
            Some("fast") => vec![1, 2, 7, 8, 9, 10, 15, 16],
            // Ranks need not be in a pod.
            _ if bench.cluster.ranks() > 1 => {
                let in_pod = variables.switch("TB_FORCE_SINGLE_POD", false)?;
                let usual: &[_] =
                    if in_pod { &[1, 2, 3, 4, 9, 10, 11, 12] } else { &[1, 2, 9, 10] };
                variables.list("TEST_LIST", usual, 1..=16)?
            }
            _ => variables.list("TEST_LIST", &Vec::from_iter(1..=16), 1..=16)?,
        };
        let memory = bench.gpu_memory("GPU_MEM_TYPE", 0)?.kind();
        Ok(Self {
            bench,
            gpus: bench.gpus_of_all_ranks(memory, bench.require_gpus(1)?),
            host_memory: bench.host_memory("CPU_MEM_TYPE", 0)?.kind(),
            block_counts: variables.list(
                "GFX_SE_LIST",
                &[1, bench.cluster.units()],
                1..=MAX_BLOCKS,
            )?,
            most_for_a_block: parse("SE_MAX_BYTES", variables.text_or("SE_MAX_BYTES", "128M"))?,
            is_parallel: variables.switch("RUN_PARALLEL", true)?,
            copier: if variables.switch("USE_BDMA", false)? {
                ExecutorKind::Batch
            } else {
                ExecutorKind::Dma
            },
            sizes,
            chosen,
        })
    }

    /// One GPU's part in a pattern, as source, executor and destination.
    fn routes(&self, pattern: Pattern, gpu: usize) -> Vec<[Location; 3]> {
        let (own, next) = (self.gpus[gpu], self.gpus[(gpu + 1) % self.gpus.len()]);
        let node = self.bench.cluster.systems[own.rank as usize].node_index(own);
        let (host, all) =
            (Location { kind: self.host_memory, index: node, ..own }, self.gpus.iter());
        match pattern {
            Pattern::FromHost => vec![[host, own, own]],
            Pattern::ToHost => vec![[own, own, host]],
            Pattern::WriteNext => vec![[own, own, next]],
            Pattern::NextReads => vec![[own, next, next]],
            Pattern::Broadcast | Pattern::AllWrite => all.map(|&to| [own, own, to]).collect(),
            Pattern::Gather | Pattern::AllRead => all.map(|&from| [from, own, own]).collect(),
        }
    }

    /// `blocks` is `None` for executor D.
    fn mark(&self, at: usize, gpu: Option<usize>, blocks: Option<u32>, bytes: u64) -> Mark {
        let (pattern, number) = (PATTERNS[at].0, at as u32 + if blocks.is_some() { 9 } else { 1 });
        let sharers = if at < Pattern::Broadcast as usize { 1 } else { self.gpus.len() as u32 };
        let blocks = blocks.map(|blocks| (blocks / sharers).max(1));
        let fits = blocks.map(u64::from).is_none_or(|blocks| {
            (blocks * BLOCK_BYTES..=blocks.saturating_mul(self.most_for_a_block)).contains(&bytes)
        });
        if !fits || !self.chosen.contains(&number) {
            return Vec::new();
        }
        let kind = if blocks.is_some() { ExecutorKind::Kernel } else { self.copier };
        let transfer = |[from, by, to]: [Location; 3]| {
            with_count(
                Transfer::new(&[from], mover_at(kind, by), &[to], bytes),
                blocks.unwrap_or(1),
            )
        };
        let part = |gpu| self.routes(pattern, gpu).into_iter().map(transfer).collect::<Vec<_>>();
        let parts = gpu.map_or(0..self.gpus.len(), |gpu| gpu..gpu + 1).map(part);
        match pattern {
            Pattern::Broadcast | Pattern::Gather => parts.collect(),
            _ => vec![parts.flatten().collect()],
        }
    }

    fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for pattern in 0..PATTERNS.len() {
            let gpus = match self.is_parallel || pattern >= Pattern::AllWrite as usize {
                true => vec![None],
                false => (0..self.gpus.len()).map(Some).collect(),
            };
            for gpu in gpus {
                let columns = [None].into_iter().chain(self.block_counts.iter().copied().map(Some));
                let cell = |blocks| {
                    self.sizes.iter().map(|&bytes| self.mark(pattern, gpu, blocks, bytes)).collect()
                };
                lines.push(Line { pattern, gpu, cells: columns.map(cell).collect() });
            }
        }
        lines
    }

    /// Runs a mark's tests.
    fn verdict(&self, mark: &Mark, runs: &mut Runs) -> Result<char> {
        let mut verdict = if mark.is_empty() { '.' } else { '*' };
        for transfers in mark {
            match runs.measure_next() {
                Ok(_) => {}
                Err(Error::Failed(why)) => {
                    let remark =
                        |why| format!("in the test that starts with {}: {why}", transfers[0]);
                    why.lines().for_each(|why| self.bench.console.remark(&remark(why)));
                    verdict = 'F';
                }
                Err(error) => return Err(error),
            }
        }
        Ok(verdict)
    }
}

pub(super) fn run(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let smoketest = Smoketest::read(bench, size)?;
    let Smoketest { gpus, block_counts, sizes, .. } = &smoketest;
    check_product(&[block_counts.len() + 1, sizes.len(), gpus.len(), PATTERNS.len()])?;
    bench.introduce(Some("smoketest-preset"))?;
    let lines = smoketest.lines();
    let marks = lines.iter().flat_map(|line| line.cells.iter().flatten());
    let mut runs = bench.start(marks.flatten().cloned().map(test_of))?;

    let width = (sizes.len() + 2).max(5);
    let for_kernels = |text: &dyn Fn(u32) -> String| -> String {
        block_counts.iter().map(|&count| format!("{:^width$}|", text(count))).collect()
    };
    let dashes = "-".repeat(width);
    let rule =
        format!("|{:-<27}|-----|------|{dashes}|------|{}\n", "", for_kernels(&|_| dashes.clone()));
    bench.print(format!(
        "Running tests on {} GPUs total across {} rank(s)\nLegend: *=Pass .=Skip F=Fail\n{}|{}\n\
         | Name                      | GPU | Test |{:^width$}| Test |{}\n{rule}",
        gpus.len(),
        bench.cluster.ranks(),
        " ".repeat(49 + width),
        for_kernels(&|_| "GFX".into()),
        "DMA",
        for_kernels(&|count| format!("{count:03}"))
    ))?;
    let mut failures = 0;
    for line in &lines {
        let is_first = line.gpu.is_none_or(|gpu| gpu == 0);
        let name = if is_first { PATTERNS[line.pattern].1 } else { "" };
        let gpu = line.gpu.map_or("ALL".into(), |gpu| gpu.to_string());
        let mut text = format!("| {name:<25} | {gpu:>3} |");
        for (column, cell) in line.cells.iter().enumerate() {
            if column < 2 {
                let number = format!("{:02}", line.pattern + 1 + 8 * column);
                text += &format!("{:^6}|", if is_first { &number } else { "" });
            }
            let verdicts = cell.iter().map(|mark| smoketest.verdict(mark, &mut runs));
            let verdicts = verdicts.collect::<Result<String>>()?;
            failures += verdicts.matches('F').count();
            text += &format!("{verdicts:^width$}|");
        }
        let is_last = line.gpu.is_none_or(|gpu| gpu + 1 == gpus.len());
        bench.print(format!("{text}\n{}", if is_last { &rule } else { "" }))?;
    }
    match failures {
        0 => bench.print("All tests passed\n").map(|()| Status::Pass),
        _ => bench.print(format!("[WARN] {failures} Tests FAILED\n")).map(|()| Status::Fail),
    }
}
