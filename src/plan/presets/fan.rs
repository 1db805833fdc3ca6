//! `one2all` and `all2one`: one GPU with ever more of its peers.

use itertools::Itertools;

use super::{Counts, Flow, MAX_TESTS, Plan, cell, devices};
use crate::error::{Error, Result};
use crate::flag::LOCAL_GPU;
use crate::plan::Location;
use crate::report::{Omission, TableKind};
use crate::system::System;
use crate::units::{SizeRange, format_size};

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Options {
    /// The one GPU
    #[arg(long, value_name = "N", default_value_t)]
    pub local_gpu: u32,

    /// How many peers take part at once, such as 1,7 or 2..4 [default: each number]
    #[arg(long, value_name = "LIST")]
    pub peers: Option<Counts>,

    /// Try every set of that many peers, rather than each peer alone and then the first few
    #[arg(long)]
    pub all_subsets: bool,

    #[command(flatten)]
    pub flow: Flow,

    /// Blocks for each transfer [default: the fastest]
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,
}

pub(crate) fn one_to_all(system: &System, sizes: SizeRange, options: &Options) -> Result<Plan> {
    devices::require_gpus(system, "one2all", 2)?;
    plan(system, sizes, options, "to", |local, peer| (local, peer))
}

pub(crate) fn all_to_one(system: &System, sizes: SizeRange, options: &Options) -> Result<Plan> {
    devices::require_gpus(system, "all2one", 2)?;
    plan(system, sizes, options, "from", |local, peer| (peer, local))
}

impl Options {
    /// The sets of peers to run, by their position among `count`.
    fn sets(&self, count: usize) -> Result<Vec<Vec<usize>>> {
        let sizes = match &self.peers {
            Some(peers) if peers.largest() as usize > count => {
                let (gpu, asked) = (self.local_gpu, peers.largest());
                let cause = format!("--peers {asked}: GPU {gpu} has only {count} with peer access");
                return Err(Error::input(cause));
            }
            Some(peers) => peers.values().iter().map(|&size| size as usize).collect(),
            None => Vec::from_iter(1..=count),
        };
        let tried = |size| if self.all_subsets || size == 1 { usize::MAX } else { 1 };
        let sets = |size| (0..count).combinations(size).take(tried(size));
        // One more than fits, so that the plan refuses it.
        Ok(sizes.into_iter().flat_map(sets).take(MAX_TESTS + 1).collect())
    }
}

fn plan(
    system: &System,
    sizes: SizeRange,
    options: &Options,
    preposition: &str,
    ends: fn(Location, Location) -> (Location, Location),
) -> Result<Plan> {
    let Options { local_gpu, flow, workers, .. } = *options;
    devices::require_index(system, LOCAL_GPU, local_gpu)?;
    flow.check()?;
    let mut peers = devices::all_of(system, flow.means.memory());
    let local = peers.remove(local_gpu as usize);
    let transfer = |peer: usize, bytes| {
        let (from, to) = ends(local, peers[peer]);
        flow.transfer(from, to, workers, bytes)
    };
    let (reached, cut_off): (Vec<_>, Vec<_>) = (0..peers.len())
        .partition(|&peer| devices::obstacle(system, &transfer(peer, 1).route).is_none());
    let mut sets = options.sets(reached.len())?;
    sets.iter_mut().flatten().for_each(|position| *position = reached[*position]);
    let label = |set: &Vec<usize>| {
        format!("{preposition} {}", set.iter().map(|&peer| peers[peer].index).join(","))
    };
    let columns = [devices::labels(&peers), vec!["total".into()]].concat();

    let mut plan = Plan::default();
    for bytes in sizes.doublings() {
        let (how, size) = (flow.description(), format_size(bytes));
        let title = format!("GPU {local_gpu} {preposition} its peers, {how}, {size}");
        let rows = sets.iter().map(label).chain((!cut_off.is_empty()).then(|| "left out".into()));
        let table = plan.table(TableKind::Rows, title, "at once", rows.collect(), columns.clone());
        for (row, set) in sets.iter().enumerate() {
            let entry = |&peer: &usize| {
                let (from, to) = ends(local, peers[peer]);
                let kind =
                    format!("{}, {} at once", devices::path_kind(system, from, to), set.len());
                (cell(row, peer, Some(kind)), transfer(peer, bytes))
            };
            if let Some(test) = plan.add(system, table, set.iter().map(entry).collect())? {
                plan.add_total(table, cell(row, peers.len(), None), test);
            }
        }
        for &peer in &cut_off {
            plan.omit(table, cell(sets.len(), peer, None), Omission::NoPeerAccess)?;
        }
    }
    plan.finish()
}
