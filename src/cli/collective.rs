//! `busmark collective`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use itertools::Itertools;

use super::options::{GpuOptions, MeasureOptions};
use crate::backends::collective::log;
use crate::commands::collective::Session;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::integrity::operands::{ElementType, Reduction};
use crate::plan::collective::{Collective, Grouping, Memory, Placement, Plan, Transport};
use crate::ranks::RankOptions;
use crate::report::{Command, Report, Status};
use crate::session::{MAX_ITERATIONS, OutputOptions, Size, launch};
use crate::system::System;
use crate::units::{SizeRange, parse_duration};

const CALLS: u64 = 20;
const WARMUPS: u64 = 1;

/// Time and verify the collectives of NCCL, RCCL or MPI
///
/// Calls are queued back to back. Each has its own buffers and fresh data, and all are checked after
/// the clock has stopped. Every GPU of every process is a rank.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  busmark collective all-reduce
  srun busmark collective all-to-all --size 1M..1G
  mpirun -np 4 busmark collective all-reduce --transport mpi")]
pub(super) struct Arguments {
    /// One or more, with commas between them
    #[arg(
        value_enum,
        value_name = "COLLECTIVE",
        value_delimiter = ',',
        required = true,
        ignore_case = true
    )]
    collectives: Vec<Collective>,

    /// The library that runs them
    #[arg(long, value_enum, default_value = "nccl", ignore_case = true)]
    transport: Transport,

    /// Where the buffers lie [default: gpu for NCCL, host for MPI]
    #[arg(long, value_enum, ignore_case = true)]
    memory: Option<Memory>,

    /// The size of a rank's larger buffer, or a range that doubles
    #[arg(long, default_value = "8..128M")]
    size: SizeRange,

    /// The types of the elements
    #[arg(
        long = "type",
        value_enum,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "f32",
        ignore_case = true
    )]
    types: Vec<ElementType>,

    /// The reductions [default: sum]
    #[arg(long = "op", value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    reductions: Vec<Reduction>,

    /// Whether the result has its own buffer, or replaces the input
    #[arg(
        long = "placement",
        value_enum,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "out-of-place",
        ignore_case = true
    )]
    placements: Vec<Placement>,

    /// The root of broadcast, reduce, gather and scatter, as a rank of its group [default: 0]
    #[arg(long, value_name = "RANK")]
    root: Option<u32>,

    /// Run in several groups at once: node, rail, or by a rank's number and:N, or:N, mod:N or div:N
    #[arg(long, value_name = "RULE")]
    group_by: Option<Grouping>,

    /// The bus bandwidth that the last size must reach. A slower one is repeated on smaller groups
    #[arg(long, value_name = "GB/S", value_parser = parse_rate)]
    floor: Option<f64>,

    /// The NCCL or RCCL to load [default: the active Python environment's, or else the system's]
    #[arg(long, value_name = "PATH")]
    nccl_lib: Option<PathBuf>,

    /// Timed calls of each test [default: 20]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    iterations: Option<u64>,

    /// Untimed calls before them [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=MAX_ITERATIONS))]
    warmups: Option<u64>,

    /// Give up after this long without progress [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// The seed of the data, to repeat a run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,

    /// List the tests, and run nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    gpus: GpuOptions,
    #[command(flatten)]
    ranks: RankOptions,
    #[command(flatten)]
    output: OutputOptions,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
        .ok_or("give GB/s, such as 370")
}

impl Arguments {
    fn plan(&self) -> Result<Plan> {
        let is_mpi = self.transport == Transport::Mpi;
        let memory = self.memory.unwrap_or(if is_mpi { Memory::Host } else { Memory::Gpu });
        let has = |is_one: fn(Collective) -> bool| self.collectives.iter().copied().any(is_one);
        let idle = [
            (
                !self.reductions.is_empty() && !has(Collective::reduces),
                "--op would have no effect: no collective of these reduces",
            ),
            (
                self.root.is_some() && !has(Collective::has_root),
                "--root would have no effect: no collective of these has one",
            ),
            (
                is_mpi && self.nccl_lib.is_some(),
                "--nccl-lib would have no effect with --transport mpi",
            ),
            (!is_mpi && memory == Memory::Host, "--memory host needs --transport mpi"),
            (
                memory == Memory::Host && self.gpus.is_given(),
                "--gpus would have no effect without --memory gpu",
            ),
            (
                is_mpi && self.ranks.launcher().is_none(),
                "--transport mpi needs ranks that mpirun or srun has started",
            ),
        ];
        idle.into_iter()
            .find(|(is_idle, _)| *is_idle)
            .map_or(Ok(()), |(_, why)| Err(Error::input(why)))?;
        Ok(Plan {
            collectives: self.collectives.clone(),
            transport: self.transport,
            types: self.types.clone(),
            reductions: self.reductions.iter().copied().pad_using(1, |_| Reduction::Sum).collect(),
            placements: self.placements.clone(),
            root: self.root.unwrap_or(0),
            grouping: self.group_by,
            groups_processes: false,
            memory,
            sizes: self.size,
            floor_gb_per_s: self.floor,
        })
    }

    pub(super) fn execute(self) -> Result<Status> {
        log::redirect();
        let Self { iterations, warmups, timeout, seed, dry_run, .. } = self;
        let measure = MeasureOptions {
            iterations,
            warmups,
            timeout,
            seed,
            dry_run,
            ..MeasureOptions::default()
        };
        let defaults =
            Settings { length: Length::Iterations(CALLS), warmups: WARMUPS, ..Settings::default() };
        let request = measure.request(defaults, Size::Given(self.size));
        let (sink, timeout) = (
            measure.sink(Report::blank(Command::Collective), &self.output),
            request.settings.timeout,
        );
        let begin = || {
            let plan = self.plan()?;
            let system = if plan.memory == Memory::Gpu {
                self.gpus.select(System::discover())?
            } else {
                System::discover_host()
            };
            Session::plan(plan, request, system, self.nccl_lib.as_deref())
        };
        launch((&self.ranks, 1), timeout, &sink, begin, |session, ranks| {
            super::progress::deliver(&sink, ranks, |context| session.execute(ranks, context))
        })
    }
}
