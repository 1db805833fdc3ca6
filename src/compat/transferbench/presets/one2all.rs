//! `one2all`: one GPU with every set of its peers.

use itertools::iproduct;

use super::choices::{MEMORY_LETTERS, check_product, with_count};
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::figures::Measured;
use crate::error::{Error, Result};
use crate::plan::presets::MAX_TESTS;
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Transfer};

/// The sets of `size` bits among the lowest `count`, in rising order.
fn masks(count: u32, size: u32) -> impl Iterator<Item = u128> {
    let next = move |&mask: &u128| {
        let carried = mask + (1 << mask.trailing_zeros());
        Some(carried | ((1 << (size - carried.count_ones())) - 1))
    };
    std::iter::successors(Some((1 << size) - 1), next).take_while(move |mask| mask >> count == 0)
}

/// The letters of one table.
#[derive(Clone, Copy)]
struct Kinds {
    source: Option<MemoryKind>,
    mover: ExecutorKind,
    destination: Option<MemoryKind>,
}

fn read_kinds(bench: &Bench) -> Result<Vec<Kinds>> {
    let variables = bench.variables;
    let sources = variables.letters("SWEEP_SRC", "G", MEMORY_LETTERS)?;
    let movers = variables.letters("SWEEP_EXE", "G", "GD")?;
    let destinations = variables.letters("SWEEP_DST", "G", MEMORY_LETTERS)?;
    let kinds = |(source, mover, destination)| {
        let [source, destination] = [source, destination].map(MemoryKind::from_letter);
        let mover = ExecutorKind::from_letter(mover)?;
        let ends = source.iter().chain(&destination).count();
        let can_run = ends == 2 || (ends == 1 && mover == ExecutorKind::Kernel);
        can_run.then_some(Kinds { source, mover, destination })
    };
    Ok(iproduct!(sources, movers, destinations).filter_map(kinds).collect())
}

struct Fan {
    local: u32,
    peers: Vec<u32>,
    is_inward: bool,
    workers: u32,
    bytes: u64,
}

impl Fan {
    /// The source's and the destination's.
    fn ends<T>(&self, local: T, peer: T) -> (T, T) {
        if self.is_inward { (peer, local) } else { (local, peer) }
    }

    fn transfers(&self, kinds: Kinds, mask: u128) -> Vec<Transfer> {
        let transfer = |(_, &peer): (usize, &u32)| {
            let (from, to) = self.ends(self.local, peer);
            let source = kinds.source.map(|kind| Location::new(kind, from));
            let destination = kinds.destination.map(|kind| Location::new(kind, to));
            let mover = ExecutorId::new(kinds.mover, self.local);
            let transfer =
                Transfer::new(source.as_slice(), mover, destination.as_slice(), self.bytes);
            with_count(transfer, self.workers)
        };
        self.peers
            .iter()
            .enumerate()
            .filter(|(bit, _)| mask >> bit & 1 == 1)
            .map(transfer)
            .collect()
    }

    fn heading(&self, bench: &Bench, kinds: Kinds) -> String {
        let (style, local) = (bench.options.style, self.local);
        let (from, to) = self.ends(local.to_string(), "*".into());
        let end = |kind: Option<MemoryKind>, index: String| {
            kind.map_or("N".into(), |kind| format!("{}{index}", kind.letter()))
        };
        let (from, by, to) =
            (end(kinds.source, from), kinds.mover.letter(), end(kinds.destination, to));
        let mut text = format!("Executing ({from} -> {by}{local} -> {to})\n");
        text.extend(self.peers.iter().map(|gpu| format!("   GPU {gpu:<3}  {}", style.separator())));
        text.extend((!style.csv).then(|| format!("\n{}", "-".repeat(13 * self.peers.len()))));
        text + "\n"
    }

    fn row(&self, bench: &Bench, mask: u128, measured: &Measured) -> String {
        let (cluster, mut rates) = (bench.cluster, measured.rates().into_iter());
        let mut text = String::new();
        for bit in 0..self.peers.len() {
            let rate = if mask >> bit & 1 == 1 { rates.next() } else { None };
            text += &rate.map_or(" ".repeat(12), |rate| format!("  {rate:8.3}  "));
            text.push(bench.options.style.separator());
        }
        text += &format!(" {} {}", measured.transfers.len(), self.workers);
        for route in measured.transfers.iter().map(|transfer| &transfer.route) {
            text += &format!(" ({})", cluster.spell(route).replace("->", " "));
        }
        text + "\n"
    }
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (gpus, variables) = (bench.gpu_count(2)?, bench.variables);
    if gpus >= u128::BITS {
        return Err(Error::input("one2all takes 127 GPUs at most: set NUM_GPU_DEVICES"));
    }
    let local = variables.number("EXE_INDEX", 0, 0..=gpus - 1)?;
    let fan = Fan {
        local,
        peers: (0..gpus).filter(|&gpu| gpu != local).collect(),
        is_inward: variables.choice("SWEEP_DIR", 0, &[false, true])?,
        workers: bench.blocks("NUM_GPU_SE", 4)?,
        bytes,
    };
    let fewest = variables.number("SWEEP_MIN", 1, 1..=gpus - 1)?;
    let most = variables.number("SWEEP_MAX", gpus, fewest..=u32::MAX)?.min(gpus - 1);
    let tables = read_kinds(bench)?;
    bench.introduce(Some("One-To-All"))?;

    let sets = (fewest..=most).flat_map(|size| masks(gpus - 1, size));
    let sets: Vec<_> = sets.take(MAX_TESTS + 1).collect();
    check_product(&[tables.len(), sets.len()])?;
    let tests = iproduct!(&tables, &sets);
    let mut runs = bench.start(tests.map(|(&kinds, &mask)| test_of(fan.transfers(kinds, mask))))?;
    for &kinds in &tables {
        bench.print(fan.heading(bench, kinds))?;
        for &mask in &sets {
            let measured = runs.measure_next()?;
            bench.remark_on_queues(&measured);
            bench.print(fan.row(bench, mask, &measured))?;
        }
    }
    Ok(())
}
