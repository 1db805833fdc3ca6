//! `poda2a`: the GPUs of all ranks are cut into groups, each with an all-to-all, in one test.

use itertools::{Itertools, iproduct};

use super::a2a::Pairs;
use super::choices::{by_nearest_nics, with_count};
use super::matrix::{Row, with_totals};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::table::{Table, rate_cell};
use crate::error::{Error, Result};
use crate::plan::Location;
use crate::plan::presets::rings::stride_order;

const MAX_TRANSFERS: usize = 1 << 20;

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let pairs = Pairs::read_for_pod(bench)?;
    let (executor, workers, queue_pairs) = pairs.means(bench)?;
    let gpus = bench.gpus_of_all_ranks(pairs.memory, pairs.gpus);
    let size = gpus.len() / bench.divisor("NUM_GROUPS", 1, gpus.len())?;
    let order = stride_order(gpus.len(), bench.stride("GROUP_STRIDE", gpus.len())?);
    let in_full = bench.variables.switch("SHOW_DETAILS", false)?;
    bench.introduce(Some("Pod AllToAll"))?;
    if gpus.len() * size > MAX_TRANSFERS {
        return Err(Error::input(format!(
            "over the limit of {MAX_TRANSFERS} transfers: raise NUM_GROUPS"
        )));
    }

    let group = |places: &[usize]| places.iter().sorted().map(|&at| gpus[at]).collect_vec();
    let groups = order.chunks(size).map(group).collect_vec();
    let cells = iproduct!(0..size, 0..size)
        .filter(|(from, to)| pairs.includes_local || from != to)
        .collect_vec();
    let copy = |(group, &(from, to)): (&Vec<Location>, &(usize, usize))| {
        with_count(pairs.transfer(executor, group[from], group[to], bytes), workers)
    };
    let mut transfers = iproduct!(&groups, &cells).map(copy).collect_vec();
    for (group, at) in iproduct!(&groups, 0..size).filter(|_| queue_pairs > 0) {
        transfers.push(by_nearest_nics(
            [group[at], group[(at + 1) % size]],
            false,
            queue_pairs,
            bytes,
        ));
    }
    bench.print(pairs.heading(
        bench,
        "IntraPod All-To-All",
        (executor, workers, queue_pairs),
        bytes,
    ))?;
    for (number, group) in groups.iter().enumerate() {
        let members = group.iter().map(|gpu| format!("R{}:G{}", gpu.rank, gpu.index)).join(", ");
        bench.print(format!("A2A group {number}: {members}\n"))?;
    }

    let measured = bench.measure(transfers, in_full)?;
    for (number, (group, rates)) in
        groups.iter().zip(measured.rates().chunks(cells.len().max(1))).enumerate()
    {
        let mut rows = vec![vec![None; size]; size];
        cells.iter().zip(rates).for_each(|(&(from, to), &rate)| rows[from][to] = Some(rate));
        let table = table(group, with_totals(rows), pairs.remote_read).render(bench.options.style);
        bench.print(format!("\n--- Pod AllToAll Group {number} ---\n{table}"))?;
    }
    bench.print(bench.warnings(&measured))
}

/// A column has all of a rank's GPUs.
fn table(group: &[Location], rows: Vec<Row>, remote_read: bool) -> Table {
    let ranks = group.chunk_by(|a, b| a.rank == b.rank).collect_vec();
    let mut table = Table::with_bars([0, 1].into_iter().chain(2..=ranks.len() + 4));
    let rank_cell = |gpu: &Location| format!(" Rank {:02} ", gpu.rank);
    let corner = if remote_read { " SRC\\DST+EXE " } else { " SRC+EXE\\DST " };
    let names = ranks.iter().map(|own| rank_cell(&own[0]));
    table.rule();
    table.row(
        [corner.into(), String::new()]
            .into_iter()
            .chain(names)
            .chain([" STotal ".into(), " Actual ".into()]),
    );
    table.rule();
    let devices = ranks
        .iter()
        .map(|own| own.iter().map(|gpu| format!("  GPU {:02}", gpu.index)).join("") + " ");
    table.row([String::new(), " Mem Device ".into()].into_iter().chain(devices));
    for (at, row) in rows.into_iter().enumerate() {
        let gpu = group.get(at);
        let starts_rank = at == 0 || gpu.map(|gpu| gpu.rank) != Some(group[at - 1].rank);
        if starts_rank {
            table.rule();
        }
        let rank = gpu.filter(|_| starts_rank).map(rank_cell).unwrap_or_default();
        let mut cells =
            vec![rank, gpu.map_or(" RTotal ".into(), |gpu| format!(" GPU {:02} ", gpu.index))];
        let mut rates = row.into_iter();
        for own in &ranks {
            let cell =
                |rate: Option<f64>| rate.map_or("     N/A".into(), |rate| format!(" {rate:7.2}"));
            cells.push(rates.by_ref().take(own.len()).map(cell).join("") + " ");
        }
        table.row(cells.into_iter().chain(rates.map(rate_cell)));
    }
    table.rule();
    table
}
