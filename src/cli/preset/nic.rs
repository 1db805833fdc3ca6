//! The presets that use NICs.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, value_parser};

use super::{Plain, Shared, Tunable};
use crate::commands::preset::{Planner, Preset};
use crate::error::Result;
use crate::plan::NicOptions;
use crate::plan::language::MAX_THREADS;
use crate::plan::presets::{a2a, nic};
use crate::report::{Report, Status};
use crate::session::{command_line, plan_offline};
use crate::system::System;

// A preset whose transfers go from NIC to NIC.
#[derive(Args)]
pub(super) struct Networked<Options: Args> {
    #[command(flatten)]
    options: Options,

    /// With --dry-run: plan for --ranks hosts like the one in this JSON report, and start none
    #[arg(long, value_name = "FILE", requires = "dry_run", requires = "ranks")]
    #[arg(conflicts_with_all = ["listen", "gpus"])]
    hosts_like: Option<PathBuf>,

    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    nics: NicOptions,
}

impl<Options: Args> Networked<Options> {
    pub(super) fn execute(self, name: &str, plan: nic::Planner<Options>) -> Result<Status> {
        let planner = |systems: &[System], rank, sizes| plan(systems, rank, sizes, &self.options);
        let preset = Preset { name, planner: Planner::BetweenRanks(&planner) };
        let (common, request) = (&self.shared.common, self.shared.request(&self.nics));
        let Some(path) = &self.hosts_like else { return common.execute(&request, &preset) };
        let started = Instant::now();
        let mut system = Report::open(path)?.system;
        system.survey = None;
        self.nics.filter(&mut system)?;
        common.output.protect(path, &system.host)?;
        let mut systems = vec![system; common.ranks.ranks.unwrap_or(1) as usize];
        for (rank, system) in systems.iter_mut().enumerate().skip(1) {
            system.host += &format!("-{rank}");
        }
        let report = plan_offline(&request, &preset, &systems)?;
        let elapsed_seconds = started.elapsed().as_secs_f64();
        common.output.deliver(&Report { arguments: command_line(), elapsed_seconds, ..report })
    }
}

// `a2a`, and the NIC ring that may run beside it.
#[derive(Args)]
pub(super) struct AllToAll {
    /// At the same time, each GPU sends to the next through its nearest NIC, on this many queue
    /// pairs
    #[arg(long, value_name = "QUEUE_PAIRS")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_THREADS)))]
    nic_ring: Option<u32>,

    #[command(flatten)]
    flags: Tunable<a2a::Options>,
    #[command(flatten)]
    nics: NicOptions,
}

impl AllToAll {
    pub(super) fn execute(self) -> Result<Status> {
        let Tunable { plain: Plain { options, shared }, tuning } = &self.flags;
        let memory = options.pairs.flow.means.memory();
        shared.execute("a2a", &self.nics, &|system, sizes| {
            let plan = a2a::plan(system, sizes, options)?.tuned(tuning.tuning())?;
            Ok(match self.nic_ring {
                Some(queue_pairs) => nic::rings::beside(plan, system, memory, queue_pairs),
                None => plan,
            })
        })
    }
}
