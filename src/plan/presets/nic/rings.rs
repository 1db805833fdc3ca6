//! Rings of NICs: `nic-rings` over the hosts, and the ring that runs beside `a2a`.

use super::{Fabric, Rdma};
use crate::error::Result;
use crate::plan::presets::{Plan, cell, devices};
use crate::plan::{ExecutorId, ExecutorKind, MemoryKind, RankPlan, Transfer};
use crate::report::{Cell, TableKind};
use crate::system::System;
use crate::units::{SizeRange, format_size};

/// Each NIC sends to the same rail of the next host, all at once
#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "Examples:
  mpirun --map-by ppr:1:node --bind-to none busmark preset nic-rings
  srun --ntasks-per-node 1 --exclusive busmark preset nic-rings --floor 45")]
pub(crate) struct Options {
    #[command(flatten)]
    pub rdma: Rdma,
}

pub(crate) fn plan(
    systems: &[System],
    rank: u32,
    sizes: SizeRange,
    options: &Options,
) -> Result<RankPlan> {
    let mut fabric = Fabric::new("nic-rings", systems, rank, options.rdma)?;
    let ((rows, rails), grid) = (fabric.extent(), fabric.rails.grid.clone());
    // A ring closes over a missing port, but not onto its own start.
    let next = |at: usize| {
        let mut others = (1..rows.max(2)).map(|step| (at + step * rails) % grid.len());
        Some((at, others.find(|&other| grid[other].is_some())?))
    };
    for bytes in sizes.doublings() {
        let tables = fabric.tables("NIC rings", bytes, None);
        fabric.add_test(tables, None, (0..grid.len()).filter_map(next), bytes)?;
    }
    fabric.finish("no rail has an active port on two hosts")
}

/// Adds to each test a ring in which every GPU sends to the next through their nearest NICs.
pub(crate) fn beside(
    mut plan: Plan,
    system: &System,
    memory: MemoryKind,
    queue_pairs: u32,
) -> Plan {
    let gpus = devices::all_of(system, memory);
    let links = || gpus.iter().copied().zip(gpus.iter().copied().cycle().skip(1));
    let rows: Vec<_> =
        links().map(|(from, to)| format!("GPU {} to GPU {}", from.index, to.index)).collect();
    for test in 0..plan.tests.len() {
        let bytes = plan.tests[test].transfers[0].bytes;
        let title = format!("NIC ring at the same time, RDMA write, {}", format_size(bytes));
        let table = plan.table(TableKind::Rows, title, "link", rows.clone(), vec!["GB/s".into()]);
        let transfers = &mut plan.tests[test].transfers;
        for (row, (from, to)) in links().enumerate() {
            let cell = cell(row, 0, Some("NIC to NIC".into()));
            let cell = Cell { test: Some(test), transfer: Some(transfers.len()), ..cell };
            plan.tables[table].cells.push(cell);
            let mover = ExecutorId::new(ExecutorKind::NearestNic, from.index);
            let mover = ExecutorId { sub_index: Some(to.index), ..mover };
            let transfer = Transfer::new(&[from], mover, &[to], bytes);
            transfers.push(Transfer { workers: Some(queue_pairs), ..transfer });
        }
    }
    plan
}
