//! `rings`: each GPU to the next, in one test.

use super::{Flow, Plan, cell, devices};
use crate::error::{Error, Result};
use crate::report::TableKind;
use crate::system::System;
use crate::units::{SizeRange, format_size};

/// The GPUs form rings, and each sends to the next, all at once
#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "Examples:
  busmark preset rings
  busmark preset rings --ring-size 4 --stride 2 --executor dma")]
pub(crate) struct Options {
    /// GPUs in each ring; it must divide their number [default: all]
    #[arg(long, value_name = "N")]
    pub ring_size: Option<u32>,

    /// Line the GPUs up in steps of this many before cutting them into rings [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub stride: Option<u32>,

    #[command(flatten)]
    pub flow: Flow,

    /// Blocks for each transfer [default: the fastest]
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,
}

/// The numbers below `count` in steps of `stride`, starting one further on whenever a step comes
/// back to a number that is taken.
pub(crate) fn stride_order(count: usize, stride: usize) -> Vec<usize> {
    let (mut order, mut taken) = (Vec::with_capacity(count), vec![false; count]);
    for start in 0..count {
        let mut next = start;
        while !std::mem::replace(&mut taken[next], true) {
            order.push(next);
            next = (next + stride % count) % count;
        }
    }
    order
}

pub(crate) fn plan(system: &System, sizes: SizeRange, options: &Options) -> Result<Plan> {
    let Options { ring_size, stride, flow, workers } = *options;
    let count = devices::require_gpus(system, "rings", 2)?;
    flow.check()?;
    let length = ring_size.unwrap_or(count);
    if length < 2 || !count.is_multiple_of(length) {
        return Err(Error::input(format!(
            "--ring-size {length} must be at least 2 and divide the number of GPUs, {count}"
        )));
    }
    let gpus = devices::all_of(system, flow.means.memory());
    let (mut rows, mut links) = (Vec::new(), Vec::new());
    let order = stride_order(gpus.len(), stride.unwrap_or(1) as usize);
    for (number, ring) in (1..).zip(order.chunks(length as usize)) {
        for (&from, &to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            rows.push(format!("ring {number}, GPU {from} to GPU {to}"));
            links.push((gpus[from], gpus[to]));
        }
    }
    let mut plan = Plan::default();
    for bytes in sizes.doublings() {
        let title = format!("Rings of {length}, {}, {}", flow.description(), format_size(bytes));
        let table = plan.table(TableKind::Rings, title, "link", rows.clone(), vec!["GB/s".into()]);
        let entry = |(row, &(from, to))| {
            let cell = cell(row, 0, Some(devices::path_kind(system, from, to)));
            (cell, flow.transfer(from, to, workers, bytes))
        };
        plan.add(system, table, links.iter().enumerate().map(entry).collect())?;
    }
    plan.finish()
}
