//! `bmasweep`: one GPU to all others, by separate copies, by batches and by kernels.

use itertools::iproduct;

use super::choices::{check_product, with_count};
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::table::Table;
use crate::error::Result;
use crate::plan::language::MAX_BLOCKS;
use crate::plan::{ExecutorKind, Location, Transfer};
use crate::report::Status;

pub(super) fn run(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let variables = bench.variables;
    let includes_local = variables.switch("LOCAL_COPY", false)?;
    let gpus = bench.gpu_count(if includes_local { 1 } else { 2 })?;
    let own = variables.number("EXE_INDEX", 0, 0..=gpus - 1)?;
    let source = Location::new(bench.gpu_memory("GPU_MEM_TYPE", 0)?.kind(), own);
    let batches = bench.block_counts(&[1, 2, 4, 8])?;
    let kernels = variables.list("GFX_SUB_EXECS", &[], 1..=MAX_BLOCKS)?;
    let sizes = size.map_or_else(|| (12..=30).map(|power| 1 << power).collect(), |size| vec![size]);
    check_product(&[sizes.len(), 1 + batches.len() + kernels.len()])?;
    bench.introduce(Some("BMA Sweep"))?;

    let targets = (0..gpus).filter(|&index| includes_local || index != own);
    let targets: Vec<_> = targets.map(|index| Location { index, ..source }).collect();
    let mut columns = vec![(" DMA ".to_owned(), ExecutorKind::Dma, 1)];
    columns.extend(
        batches.iter().map(|&count| (format!(" BMA({count:02}) "), ExecutorKind::Batch, count)),
    );
    columns.extend(
        kernels.iter().map(|&count| (format!(" GFX({count:02}) "), ExecutorKind::Kernel, count)),
    );
    let mut runs =
        bench.start(iproduct!(&sizes, &columns).map(|(&bytes, &(_, kind, count))| {
            test_of(vec![with_count(
                Transfer::new(&[source], mover_at(kind, source), &targets, bytes),
                count,
            )])
        }))?;

    let (count, style) = (targets.len(), bench.options.style);
    let progress = |text| if style.csv { Ok(()) } else { bench.print(text) };
    bench.print(format!(
        "Performing {count} simultaneous DMA Transfers from GPU {own} to other GPUs\n"
    ))?;
    progress("Executing: ")?;
    let mut table = Table::with_bars([0, 1, 2, 2 + batches.len(), 1 + columns.len()]);
    table.rule();
    table.row([" Bytes "].into_iter().chain(columns.iter().map(|column| &*column.0)));
    table.rule();
    for bytes in sizes {
        progress(".")?;
        let mut cells = vec![format!(" {bytes} ")];
        for &(_, kind, _) in &columns {
            let rate = runs.measure_next().inspect_err(|_| drop(progress("\n")))?.rate(0);
            // A kernel writes to all destinations at once, and the copies go one after another.
            let copies = if kind == ExecutorKind::Kernel { 1 } else { count };
            cells.push(format!(" {:6.2} ", rate * copies as f64));
        }
        table.row(cells);
    }
    table.rule();
    progress("\n")?;
    let table = table.render(style);
    bench.print(format!(
        "{table}Reported numbers are all GB/s, normalized for per Transfer for {count} Transfers\n"
    ))?;
    Ok(Status::Pass)
}
