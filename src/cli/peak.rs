//! `busmark peak`.

use std::time::Duration;

use super::options::{CommonOptions, has_company};
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::peak::{self, Scope};
use crate::plan::presets::Plan;
use crate::plan::{Location, MemoryKind, NicOptions, Part};
use crate::report::{Rating, Report, Status};
use crate::runner::{self, Size};
use crate::system::System;
use crate::units::{SizeRange, parse_duration, parse_size};

const LARGEST_BYTES: u64 = 1 << 30;

/// Find the attainable read, write, copy and add rates of each memory
///
/// Sizes run from the nearest cache out to memory, beside the theoretical peak and the driver's
/// own copy. Each GPU's host link is measured too.
#[derive(clap::Args)]
#[command(
    mut_arg("iterations", |flag| flag.help("Timed iterations of each test [default: 7]")),
    mut_arg("warmups", |flag| flag.help("Untimed iterations before them [default: 2]")),
    after_help = "Examples:
  busmark peak
  busmark peak --read-bytes 2G --written-bytes 1G --elapsed 1.2ms"
)]
pub(super) struct Arguments {
    /// Only this memory, such as G1 or C0
    #[arg(long, value_parser = parse_memory)]
    memory: Option<Location>,

    /// Only this size, or a range such as 1M..4G to double through
    #[arg(long)]
    size: Option<SizeRange>,

    #[command(flatten)]
    kernel: OwnKernel,
    #[command(flatten)]
    common: CommonOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rating your own kernel (against --memory, or else the first GPU)")]
struct OwnKernel {
    /// The bytes that it reads
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "elapsed")]
    read_bytes: Option<u64>,

    /// The bytes that it writes
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "elapsed")]
    written_bytes: Option<u64>,

    /// The time that it takes, such as 1.2ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    elapsed: Option<Duration>,
}

impl OwnKernel {
    fn rating(&self) -> Result<Option<Rating>> {
        let Some(elapsed) = self.elapsed else { return Ok(None) };
        let (read_bytes, written_bytes) =
            (self.read_bytes.unwrap_or(0), self.written_bytes.unwrap_or(0));
        let (bytes, elapsed_seconds) =
            (read_bytes.saturating_add(written_bytes), elapsed.as_secs_f64());
        let rate = crate::stats::gb_per_s(bytes, elapsed_seconds).filter(|_| bytes > 0);
        let no_bytes =
            || Error::input("--elapsed needs --read-bytes or --written-bytes above zero");
        let traffic_gb_per_s = rate.ok_or_else(no_bytes)?;
        Ok(Some(Rating {
            read_bytes,
            written_bytes,
            elapsed_seconds,
            traffic_gb_per_s,
            ..Rating::default()
        }))
    }
}

fn parse_memory(text: &str) -> Result<Location, String> {
    let mut characters = text.trim().chars();
    let kind = characters.next().and_then(MemoryKind::from_letter);
    let location =
        kind.zip(characters.as_str().parse().ok()).map(|(kind, i)| Location::new(kind, i));
    let plain = location.filter(|at| matches!(at.kind, MemoryKind::Device | MemoryKind::Pinned));
    plain.ok_or("name a GPU's memory, such as G0, or a NUMA node's, such as C0".into())
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let rating = self.kernel.rating()?;
        let rated_memory = |system: &System| {
            let kind = if system.gpus.is_empty() { MemoryKind::Pinned } else { MemoryKind::Device };
            self.memory.unwrap_or(Location::new(kind, 0))
        };
        let tests = |system: &System, sizes| {
            let scope = Scope {
                memory: rating.as_ref().map(|_| rated_memory(system)).or(self.memory),
                ladder: self.size.is_none() && rating.is_none(),
                has_own_pattern: self.common.measure.pattern.is_some(),
            };
            Ok(peak::tests(system, sizes, scope))
        };
        let rate = |report: &mut Report| {
            if let Some(rating) = rating.clone() {
                runner::peak::rate(report, rated_memory(&report.system), rating);
            }
        };
        let defaults =
            Settings { length: Length::Iterations(7), warmups: 2, ..Settings::default() };
        let CommonOptions { gpus, measure, ranks, output } = &self.common;
        let (settings, nics) = (measure.settings(defaults), &NicOptions::default());
        let size = Size::given_or(self.size, LARGEST_BYTES);
        if has_company(ranks)? {
            let planner = &|systems: &[System], rank, sizes| {
                Part::replicated(systems, rank, |system| tests(system, sizes).map(Plan::of))
            };
            let run = self.common.on_ranks("peak", "", settings, size, nics, planner);
            return run.execute_with(|session| {
                let mut reports = run.run_or_list(session);
                reports.whole.iter_mut().chain([&mut reports.own]).for_each(rate);
                Ok(reports)
            });
        }
        let session = gpus.session_with(nics, "peak", settings, size, &tests)?;
        let outputs = output.open(&session.report.host)?;
        let mut report = measure.run_or_list(&session);
        rate(&mut report);
        Ok(outputs.deliver(report))
    }
}
