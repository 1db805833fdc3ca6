//! `rings`: each GPU to the next of its ring, in one test.

use super::choices::{by_nearest_nics, executor_name, memory_name, with_count};
use crate::compat::mean;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::{highest, lowest, sum};
use crate::compat::transferbench::table::Table;
use crate::error::Result;
use crate::plan::language::MAX_BLOCKS;
use crate::plan::presets::rings::stride_order;
use crate::plan::{Location, Transfer};

const COLUMNS_ON_A_PAGE: usize = 24;

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (variables, ranks) = (bench.variables, bench.cluster.ranks());
    let memory = bench.gpu_memory("MEM_TYPE", 0)?.kind();
    let gpus = bench.gpus_of_all_ranks(memory, bench.gpu_count(1)?);
    let length = bench.divisor("RING_SIZE", gpus.len(), gpus.len())?;
    let order = stride_order(gpus.len(), bench.stride("STRIDE", gpus.len())?);
    let executor = bench.executor("USE_DMA_EXEC", "USE_TDM_EXEC")?;
    let workers = match variables.number("NUM_SUB_EXEC", 0, 0..=MAX_BLOCKS)? {
        0 => bench.cluster.units(),
        given => given,
    };
    let (queue_pairs, remote_read) =
        (bench.queue_pairs(0)?, variables.switch("USE_REMOTE_READ", false)?);
    let in_full = variables.switch("SHOW_DETAILS", false)?;
    bench.introduce(Some("Rings"))?;

    let gpus: Vec<_> = order.into_iter().map(|at| gpus[at]).collect();
    let mut transfers = Vec::new();
    for ring in gpus.chunks(length) {
        for (&from, &to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            let mover = mover_at(executor.kind(), if remote_read { to } else { from });
            transfers.push(with_count(Transfer::new(&[from], mover, &[to], bytes), workers));
            if queue_pairs > 0 {
                transfers.push(by_nearest_nics([from, to], remote_read, queue_pairs, bytes));
            }
        }
    }
    let name = executor_name(executor);
    bench.print(format!(
        "GPU-{name} Rings benchmark:\n==============================\n\
         [{bytes} bytes per Transfer] [{name}:{workers}] [MemType:{}] \
         [NIC QueuePairs:{queue_pairs}] [#Ranks:{ranks}]\n\
         Running {} parallel ring(s) each of {length} devices.  All numbers in GB/s:\n",
        memory_name(memory),
        gpus.len() / length
    ))?;
    let measured = bench.measure(transfers, in_full)?;

    let paths = &[name, "NIC"][..1 + usize::from(queue_pairs > 0)];
    let label = |gpu: &Location| match ranks {
        1 => gpu.index.to_string(),
        _ => format!("R{:02}:{}", gpu.rank, gpu.index),
    };
    let (rates, mut columns) = (measured.rates(), Vec::new());
    let rings = gpus.chunks(length).zip(rates.chunks(length * paths.len()));
    for (number, (ring, rates)) in rings.enumerate() {
        let title = format!("Ring{number:02}");
        let labels = ring.iter().map(label).chain(["MIN", "AVG", "MAX", "SUM"].map(String::from));
        columns.push([title.clone(), "Device".into()].into_iter().chain(labels).collect());
        for (at, path) in paths.iter().enumerate() {
            let own: Vec<_> = rates.iter().copied().skip(at).step_by(paths.len()).collect();
            let figures =
                own.iter().copied().chain([lowest, mean, highest, sum].map(|of| of(&own)));
            let cells = figures.map(|rate| format!("{rate:7.2}"));
            columns.push([title.clone(), format!("{path} BW")].into_iter().chain(cells).collect());
        }
    }
    let table = pages(&columns, paths.len() + 1, length).render(bench.options.style);
    bench.print(table + &measured.total_line() + &bench.warnings(&measured))
}

fn pages(columns: &[Vec<String>], columns_of_a_ring: usize, length: usize) -> Table {
    let widest = columns.len().min(COLUMNS_ON_A_PAGE);
    let mut table = Table::with_bars((0..=widest).step_by(columns_of_a_ring));
    for page in columns.chunks(COLUMNS_ON_A_PAGE) {
        for row in 0..length + 6 {
            if [0, 2, length + 2, length + 5].contains(&row) {
                table.rule();
            }
            table.row(page.iter().map(|column| &column[row]));
        }
    }
    table.rule();
    table
}
