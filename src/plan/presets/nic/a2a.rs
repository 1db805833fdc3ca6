//! `nic-a2a`: every NIC to every other of its group, in one test.

use clap::value_parser;

use super::{Fabric, Rdma};
use crate::error::{Error, Result};
use crate::plan::RankPlan;
use crate::plan::presets::refuse_idle;
use crate::plan::presets::rings::stride_order;
use crate::report::TableKind;
use crate::system::System;
use crate::units::SizeRange;

/// Every NIC sends to every NIC of the other hosts, all at once
#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "Examples:
  mpirun --map-by ppr:1:node --bind-to none busmark preset nic-a2a
  srun --ntasks-per-node 1 --exclusive busmark preset nic-a2a --same-rail      (rails that do not meet)")]
pub(crate) struct Options {
    #[command(flatten)]
    pub rdma: Rdma,

    /// NICs of the same host also send to one another
    #[arg(long)]
    pub include_local: bool,

    /// Cut the NICs of all ranks into this many planes, which exchange nothing [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub planes: Option<u32>,

    /// Line the NICs up in steps of this many before that [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub plane_stride: Option<u32>,

    /// Cut each plane into this many groups, which exchange nothing either [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub groups: Option<u32>,

    /// Line a plane's NICs up in steps of this many before that [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub group_stride: Option<u32>,
}

/// Cuts `nics` into equal parts, each of which is a `unit`.
fn cut(
    nics: &[usize],
    unit: &str,
    parts: Option<u32>,
    stride: Option<u32>,
) -> Result<Vec<Vec<usize>>> {
    let (count, parts) = (nics.len(), parts.unwrap_or(1) as usize);
    if !count.is_multiple_of(parts) {
        return Err(Error::input(format!("--{unit}s {parts} must divide the {count} NICs")));
    }
    let idle = [(&*format!("--{unit}-stride"), stride.is_some() && parts == 1)];
    refuse_idle(&idle, &format!("there is one {unit}; give --{unit}s"))?;
    let order = stride_order(count, stride.unwrap_or(1) as usize);
    Ok(order.chunks(count / parts).map(|part| part.iter().map(|&at| nics[at]).collect()).collect())
}

pub(crate) fn plan(
    systems: &[System],
    rank: u32,
    sizes: SizeRange,
    options: &Options,
) -> Result<RankPlan> {
    let same_rail = options.rdma.same_rail;
    refuse_idle(
        &[("--include-local", options.include_local && same_rail)],
        "a host's NICs are on different rails",
    )?;
    // Each NIC has so many partners that one pair to each fills it.
    let rdma = Rdma { queue_pairs: options.rdma.queue_pairs.or(Some(1)), ..options.rdma };
    let mut fabric = Fabric::new("nic-a2a", systems, rank, rdma)?;
    let (all, (_, rails)) = (Vec::from_iter(0..fabric.ports.len()), fabric.extent());
    let mut groups = Vec::new();
    for plane in cut(&all, "plane", options.planes, options.plane_stride)? {
        groups.extend(cut(&plane, "group", options.groups, options.group_stride)?);
    }
    let is_wanted = |&(from, to): &(usize, usize)| {
        let is_apart = if options.include_local { from != to } else { from / rails != to / rails };
        is_apart && (!same_rail || from % rails == to % rails)
    };
    for bytes in sizes.doublings() {
        let tables = fabric.tables("NICs all to all", bytes, Some(TableKind::AllToAll));
        let pairs = groups.iter().flat_map(|group| {
            group.iter().flat_map(move |&from| group.iter().map(move |&to| (from, to)))
        });
        fabric.add_test(tables, None, pairs.filter(is_wanted), bytes)?;
    }
    fabric.finish("no group has NICs of two ranks; start more ranks, or give --include-local")
}
