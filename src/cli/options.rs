//! Flags that several commands share.

mod cluster;

use std::time::Duration;

use clap::{Args, value_parser};

pub(super) use self::cluster::{ClusterRun, has_company};
use super::progress::Progress;
use super::queues::{self, Raised};
use crate::backends::verbs;
use crate::engine::{Length, Settings, Verify};
use crate::error::Result;
use crate::integrity::UserPattern;
use crate::plan::{CacheHint, CuMask, Share, Tuning, WaveOrder};
use crate::report::Report;
use crate::runner::cluster::ClusterPlanner;
use crate::runner::{Planner, Session, Size};
use crate::system::System;
use crate::units::{SizeRange, parse_duration, parse_size};

const MAX_ITERATIONS: u64 = 1 << 40;
const MAX_LOGICAL_GPUS: usize = 256;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Measuring")]
pub(super) struct MeasureOptions {
    /// Timed iterations of each test [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_ITERATIONS))]
    pub iterations: Option<u64>,

    /// Iterate each test for this long instead, such as 30s or 20m
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "iterations")]
    pub duration: Option<Duration>,

    /// Untimed iterations before them [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=MAX_ITERATIONS))]
    pub warmups: Option<u64>,

    /// Which iterations are checked
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub verify: Verify,

    /// Give up after this long without progress [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// The seed of the payload, to repeat a run [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,

    /// Send these hex bytes, or lines of a given compressibility such as mix:50,0,0,0,50, at the
    /// price of a weaker diagnosis
    #[arg(long, value_name = "HEX|mix:...")]
    pub pattern: Option<UserPattern>,

    /// List the tests and their transfers, and run nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl MeasureOptions {
    /// The settings, taking what the flags leave open from `defaults`.
    pub(super) fn settings(&self, defaults: Settings) -> Settings {
        let length = self.duration.map(Length::Time).or(self.iterations.map(Length::Iterations));
        Settings {
            length: length.unwrap_or(defaults.length),
            warmups: self.warmups.unwrap_or(defaults.warmups),
            timeout: self.timeout.unwrap_or(defaults.timeout),
            seed: self.seed.unwrap_or(defaults.seed),
            verify: self.verify,
            pattern: self.pattern.clone(),
        }
    }

    pub(super) fn run_or_list(&self, session: &Session) -> Report {
        if self.dry_run {
            return session.list();
        }
        let progress = Progress::new();
        session.run(&mut |doing, done| progress.show(doing, done))
    }
}

#[derive(Args, Clone, Debug, Default)]
pub(super) struct GpuOptions {
    /// Use only these GPUs, numbered in this order, such as 2,3 or 0-3. Naming one twice makes
    /// logical GPUs of it
    #[arg(long, value_name = "LIST", value_parser = parse_gpus)]
    pub gpus: Option<GpuList>,
}

#[derive(Clone, Debug)]
pub(super) struct GpuList(Vec<u32>);

/// Such as `0,2-5`, with at most `most` numbers.
fn parse_numbers(text: &str, most: usize) -> Result<Vec<u32>, String> {
    let mut numbers = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
        let range = || Some(first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()?);
        let range = range().filter(|range| !range.is_empty());
        let range = range.ok_or(format!("{item:?} is no number or range, such as 2 or 0-3"))?;
        numbers.extend(range.take(most + 1));
        if numbers.len() > most {
            return Err(format!("the list is over the limit of {most} numbers"));
        }
    }
    Ok(numbers)
}

fn parse_gpus(text: &str) -> Result<GpuList, String> {
    parse_numbers(text, MAX_LOGICAL_GPUS).map(GpuList)
}

fn parse_cu_mask(text: &str) -> Result<CuMask, String> {
    parse_numbers(text, 1024).and_then(CuMask::of)
}

impl GpuOptions {
    pub(super) fn discover(&self) -> Result<System> {
        self.select(System::discover())
    }

    /// The snapshot with the GPUs and the NICs that the flags leave.
    pub(super) fn discover_with(&self, nics: &verbs::Options) -> Result<System> {
        let mut system = self.discover()?;
        nics.filter(&mut system).map(|()| system)
    }

    fn select(&self, mut system: System) -> Result<System> {
        if let Some(GpuList(chosen)) = &self.gpus {
            system.select_gpus(chosen)?;
        }
        Ok(system)
    }

    /// Gives the process the hardware queues that a plan needs. It must come before `discover`.
    pub(super) fn raise_queues(&self, size: Size, planner: Planner) -> Raised {
        let named = self.gpus.iter().flat_map(|list| &list.0).max();
        let count = named.map_or(0, |&last| last.min(MAX_LOGICAL_GPUS as u32) + 1);
        let bytes = size.range().last;
        // A plan that fails here is planned again for the real host, which reports why.
        let needed = self.select(queues::typical_node(count)).and_then(|system| {
            let tests = planner(&system, SizeRange { first: bytes, last: bytes })?;
            Ok(queues::needed(&tests, &system))
        });
        queues::raise_to(needed.unwrap_or(0))
    }

    /// As [`Self::raise_queues`], before this rank knows its number: for the first and the last.
    fn raise_queues_among(
        &self,
        ranks: Option<u32>,
        size: Size,
        planner: ClusterPlanner,
    ) -> Raised {
        let ranks = ranks.unwrap_or(2);
        self.raise_queues(size, &|system, sizes| {
            let systems = vec![system.clone(); ranks as usize];
            let [first, last] = [0, ranks - 1].map(|rank| planner(&systems, rank, sizes));
            Ok(first?.shares.iter().chain(&last?.shares).map(Share::as_if_alone).collect())
        })
    }

    /// Starts the GPU runtime as a plan needs it, and checks the plan against this host.
    pub(super) fn session(
        &self,
        command: &str,
        settings: Settings,
        size: Size,
        planner: Planner,
    ) -> Result<Session> {
        self.session_with(&verbs::Options::default(), command, settings, size, planner)
    }

    /// As [`Self::session`], with options for the NICs.
    pub(super) fn session_with(
        &self,
        nics: &verbs::Options,
        command: &str,
        settings: Settings,
        size: Size,
        planner: Planner,
    ) -> Result<Session> {
        let raised = self.raise_queues(size, planner);
        let mut session =
            Session::plan(command, self.discover_with(nics)?, settings, size, planner)?;
        session.use_nics(nics)?;
        raised.mention(&mut session.report);
        Ok(session)
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tuning (by default, the fastest)")]
pub(super) struct TuningOptions {
    /// Move every buffer's payload this far off its aligned start
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    offset: Option<u64>,

    /// Passes over the payload in each iteration, for rates within a cache; only the last is checked
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    sub_iterations: Option<u32>,

    /// C and G: the accesses that go past the caches
    #[arg(long, value_enum, ignore_case = true, value_name = "ACCESSES")]
    cache_hint: Option<CacheHint>,

    /// G: accesses that each thread has in flight: 1 to 8, or 16
    #[arg(long, value_name = "N")]
    unroll: Option<u32>,

    /// G: threads in a block
    #[arg(long, value_name = "N")]
    block_size: Option<u32>,

    /// G: bytes in an access: 4, 8 or 16
    #[arg(long, value_name = "BYTES")]
    word_size: Option<u32>,

    /// G: how unroll step, wave and compute unit nest in the address, innermost first
    #[arg(long, value_enum, ignore_case = true, value_name = "ORDER")]
    wave_order: Option<WaveOrder>,

    /// G on AMD: use only these compute units, such as 0-15,32
    #[arg(long, value_name = "LIST", value_parser = parse_cu_mask)]
    cu_mask: Option<CuMask>,

    /// G: run all of a GPU's kernel transfers in one launch, rather than on a stream each
    #[arg(long)]
    single_launch: bool,

    /// D: move the payload in many copies of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    chunk: Option<u64>,
}

impl TuningOptions {
    pub(super) fn tuning(&self) -> Tuning {
        Tuning {
            offset: self.offset.unwrap_or(0),
            sub_iterations: self.sub_iterations,
            cache_hint: self.cache_hint,
            unroll: self.unroll,
            block_size: self.block_size,
            word_size: self.word_size,
            wave_order: self.wave_order,
            cu_mask: self.cu_mask,
            single_launch: self.single_launch,
            chunk_bytes: self.chunk,
            ..Tuning::default()
        }
    }
}
