//! `nicrings`: each NIC sends to the same NIC of the next rank, all in one test.

use super::{Copies, Endpoint, common_nics, endpoint, memory_kind};
use crate::compat::mean;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::{highest, lowest, sum};
use crate::compat::transferbench::presets::choices::memory_name;
use crate::compat::transferbench::table::{Alignment, Table, rate_cell};
use crate::error::Result;
use crate::plan::{Location, MemoryKind};

/// Rank 0's end of each ring: every device with each of its nearest NICs.
fn ring_starts<'a>(bench: &Bench<'a>, kind: MemoryKind) -> Result<Vec<Endpoint<'a>>> {
    let (active, system) = (common_nics(bench)?, bench.cluster.first());
    let nearest: Vec<_> = if kind.is_on_gpu() {
        bench.require_gpus(1).map_err(|error| error.within("without USE_CPU_MEM=1"))?;
        system.gpus.iter().map(|gpu| &gpu.nearest_nics).collect()
    } else {
        let nodes = system.numa_nodes.iter().take(bench.cluster.nodes() as usize);
        nodes.map(|node| &node.nearest_nics).collect()
    };
    let mut starts = Vec::new();
    for (index, nics) in (0..).zip(nearest) {
        let usable = nics.iter().filter(|nic| active.contains(nic));
        starts.extend(usable.map(|&nic| endpoint(bench, nic, Location::new(kind, index))));
    }
    Ok(starts)
}

pub(in super::super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let kind = memory_kind(bench, "USE_CPU_MEM", "MEM_TYPE", 0)?;
    let (copies, ranks) = (Copies::read(bench, "USE_RDMA_READ", bytes)?, bench.cluster.ranks());
    let in_full = bench.variables.switch("SHOW_DETAILS", false)?;
    bench.introduce(Some("NIC-Rings"))?;

    let (rings, mut transfers) = (ring_starts(bench, kind)?, Vec::new());
    for ring in &rings {
        let on = |rank| endpoint(bench, ring.nic, Location { rank, ..ring.memory });
        transfers.extend((0..ranks).map(|rank| copies.between(on(rank), on((rank + 1) % ranks))));
    }
    bench.print(format!(
        "NIC Rings benchmark\n==============================\n\
         {} parallel RDMA-{} rings(s) using {} memory across {ranks} ranks\n\
         {} queue pairs per NIC.  {bytes} bytes per Transfer.  All numbers are GB/s\n\n",
        rings.len(),
        if copies.receiver_reads { "read" } else { "write" },
        memory_name(kind),
        copies.queue_pairs
    ))?;
    let measured = bench.measure(transfers, in_full)?;
    let table = table(bench, &rings, &measured.rates()).render(bench.options.style);
    bench.print(format!("{table}\n{}", measured.total_line()))
}

fn table(bench: &Bench, rings: &[Endpoint], rates: &[f64]) -> Table {
    let systems = &bench.cluster.systems;
    let mut columns: Vec<_> = rates.chunks(systems.len()).map(<[_]>::to_vec).collect();
    let total = |rank| sum(&columns.iter().map(|column| column[rank]).collect::<Vec<_>>());
    columns.push((0..systems.len()).map(total).collect());

    let starts_device = |at: usize| at == 0 || rings[at - 1].memory != rings[at].memory;
    let barred = (0..rings.len()).filter(|&at| starts_device(at)).chain([rings.len()]);
    let mut table = Table::with_bars(barred.map(|at| at + 2));
    table.alignments.insert(1, Alignment::Left);
    let mut header = |first: [&str; 2], cell: &dyn Fn(usize) -> String, last: &str| {
        let cells = first.map(String::from).into_iter().chain((0..rings.len()).map(cell));
        table.row(cells.chain([last.into()]));
    };
    let device =
        |at: usize| if starts_device(at) { rings[at].memory_cell() } else { String::new() };
    header(["", ""], &device, "");
    header(["", ""], &|at| format!(" NIC {:02} ", rings[at].nic), " TOTAL ");
    header([" Rank ", " Name "], &|at| rings[at].name_cell(), " (GB/s) ");
    table.rule();
    for (rank, system) in systems.iter().enumerate() {
        let cells = columns.iter().map(|column| rate_cell(Some(column[rank])));
        table.row([format!(" {rank} "), format!(" {} ", system.host)].into_iter().chain(cells));
    }
    table.rule();
    for (name, of) in ["MAX", "AVG", "MIN"].into_iter().zip([highest, mean, lowest]) {
        let cells = columns.iter().map(|column| rate_cell(Some(of(column))));
        table.row([String::new(), format!(" {name} (GB/s) ")].into_iter().chain(cells));
    }
    table
}
