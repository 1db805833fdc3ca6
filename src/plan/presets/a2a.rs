//! `a2a`: every GPU to every other, in one test.

use super::command::switch;
use super::{Flow, Plan, cell, devices};
use crate::error::Result;
use crate::plan::value_name;
use crate::report::rerun::flag;
use crate::report::{Omission, TableKind};
use crate::system::System;
use crate::units::{SizeRange, format_size};

/// Every GPU sends to every other, all at once
#[derive(clap::Args, Clone, Debug, Default)]
#[command(after_help = "Examples:
  busmark preset a2a --executor dma
  busmark preset a2a --mode read --workers 8 --gpus 0-3")]
pub(crate) struct Options {
    #[command(flatten)]
    pub pairs: Pairs,

    /// Blocks for each transfer [default: the fastest]
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,
}

#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pairs {
    #[command(flatten)]
    pub flow: Flow,

    /// Each GPU also sends to itself
    #[arg(long)]
    pub include_local: bool,

    /// Leave out pairs that are known to be more than one hop apart
    #[arg(long)]
    pub direct_only: bool,
}

impl Pairs {
    /// The flags that were given, each after a space.
    pub(super) fn flags(&self) -> String {
        let means = self.flow.means;
        [
            flag("executor", means.executor.map(value_name)),
            flag("gpu-memory", means.gpu_memory.map(value_name)),
            switch("remote-read", means.remote_read),
            flag("mode", self.flow.mode),
            switch("include-local", self.include_local),
            switch("direct-only", self.direct_only),
        ]
        .concat()
    }
}

pub(crate) fn plan(system: &System, sizes: SizeRange, options: &Options) -> Result<Plan> {
    let Pairs { flow, include_local, direct_only } = options.pairs;
    devices::require_gpus(system, "a2a", 2)?;
    flow.check()?;
    let gpus = devices::all_of(system, flow.means.memory());
    let mut links = system.gpus.iter().flat_map(|gpu| &gpu.peers);
    if !links.any(|link| link.hops.is_some_and(|hops| hops > 0)) {
        let why = "the runtime does not tell how many hops lie between these GPUs";
        super::refuse_idle(&[("--direct-only", direct_only)], why)?;
    }
    let (mut plan, labels) = (Plan::default(), devices::labels(&gpus));
    for bytes in sizes.doublings() {
        let title = format!("All to all, {}, {}", flow.description(), format_size(bytes));
        let table =
            plan.table(TableKind::AllToAll, title, "from \\ to", labels.clone(), labels.clone());
        let mut entries = Vec::new();
        for (row, &from) in gpus.iter().enumerate() {
            for (column, &to) in gpus.iter().enumerate() {
                let cell = cell(row, column, Some(devices::path_kind(system, from, to)));
                let hops = devices::link(system, from.index, to.index).and_then(|link| link.hops);
                if direct_only && hops.is_some_and(|hops| hops > 1) {
                    plan.omit(table, cell, Omission::Indirect)?;
                } else if include_local || from != to {
                    entries.push((cell, flow.transfer(from, to, options.workers, bytes)));
                }
            }
        }
        plan.add(system, table, entries)?;
    }
    plan.finish()
}
