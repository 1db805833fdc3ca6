//! `storage`: reads and writes by block size and depth.

use super::{Counts, Plan, cell, devices, refuse_idle};
use crate::error::{Error, Result};
use crate::flag::{FILE_ROUTE, LOCAL_GPU, STORAGE};
use crate::plan::{ExecutorId, ExecutorKind, FileRoute, Location, MemoryKind, Transfer, Tuning};
use crate::report::TableKind;
use crate::system::System;
use crate::units::{SizeRange, format_size, parse_size};

/// Each thread moves this many blocks in an iteration, and all together at least `LEAST_BYTES`.
const BLOCKS_PER_THREAD: u64 = 32;
const LEAST_BYTES: u64 = 8 << 20;

/// Direct reads and writes of each --storage, by block size and depth
///
/// An iteration moves at most --size, and less where few and small blocks would take long.
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Examples:
  busmark preset storage --storage /scratch
  busmark preset storage --storage /scratch --local-gpu 0 --blocks 1M,16M")]
pub(crate) struct Options {
    /// The bytes in one read or write
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = parse_size, default_value = "4K,128K,1M")]
    blocks: Vec<u64>,
    /// How many of them are under way at once
    #[arg(long, value_name = "LIST", default_value = "1,8,32")]
    depths: Counts,
    /// Carry the data to and from this GPU [default: host memory near the drive]
    #[arg(long, value_name = "N")]
    local_gpu: Option<u32>,
    /// How the data reaches that GPU [default: the library if it works, or else the ring]
    #[arg(long, value_enum, ignore_case = true, value_name = "ROUTE")]
    file_route: Option<FileRoute>,
}

pub(crate) fn plan(system: &System, sizes: SizeRange, options: &Options) -> Result<Plan> {
    if system.storage.is_empty() {
        return Err(Error::input(format!("name a folder to measure with {STORAGE}")));
    }
    match options.local_gpu {
        Some(gpu) => devices::require_index(system, LOCAL_GPU, gpu)?,
        None => {
            refuse_idle(&[(FILE_ROUTE.0, options.file_route.is_some())], "no --local-gpu is named")?
        }
    }
    let mut plan = Plan::default();
    for (index, most) in itertools::iproduct!(0..system.storage.len() as u32, sizes.doublings()) {
        let file = Location::new(MemoryKind::Storage, index);
        let memory = match options.local_gpu {
            Some(gpu) => Location::new(MemoryKind::Device, gpu),
            None => Location::new(MemoryKind::Pinned, system.node_index(file)),
        };
        let (mover, path) = (
            ExecutorId::new(ExecutorKind::File, memory.index),
            &system.storage[index as usize].path,
        );
        for (doing, from, to) in [("Writing", memory, file), ("Reading", file, memory)] {
            let title =
                format!("{doing} {file} ({path}), {from} to {to}, up to {}", format_size(most));
            let transfer = Transfer::new(&[from], mover, &[to], most);
            options.add_table(&mut plan, title, &transfer)?;
        }
    }
    plan.finish()
}

impl Options {
    fn add_table(&self, plan: &mut Plan, title: String, whole: &Transfer) -> Result<()> {
        let rows = self.blocks.iter().map(|&bytes| format_size(bytes)).collect();
        let columns = self.depths.values().iter().map(|depth| format!("depth {depth}")).collect();
        let table = plan.table(TableKind::Rows, title, "block", rows, columns);
        for (row, &block) in self.blocks.iter().enumerate() {
            for (column, &depth) in self.depths.values().iter().enumerate() {
                let at_once = block.saturating_mul(depth.into());
                if at_once > whole.bytes {
                    let (block, size) = (format_size(block), format_size(whole.bytes));
                    return Err(Error::input(format!(
                        "a size of {size} has no {depth} blocks of {block}: lower --blocks or --depths"
                    )));
                }
                let transfer = Transfer {
                    bytes: at_once
                        .saturating_mul(BLOCKS_PER_THREAD)
                        .max(LEAST_BYTES)
                        .min(whole.bytes),
                    workers: Some(depth),
                    tuning: Tuning {
                        chunk_bytes: Some(block),
                        file_route: self.file_route,
                        ..Tuning::default()
                    },
                    ..whole.clone()
                };
                let own = crate::report::Cell { transfer: Some(0), ..cell(row, column, None) };
                plan.add_test(table, vec![own], vec![transfer])?;
            }
        }
        Ok(())
    }
}
