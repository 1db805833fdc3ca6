//! How long tests run, and how they are checked.

use std::time::Duration;

use clap::{Args, value_parser};

use crate::engine::{Length, Pages, Settings, Verify};
use crate::integrity::UserPattern;
use crate::report::Report;
use crate::session::{MAX_ITERATIONS, OutputOptions, Request, Sink, Size};
use crate::units::parse_duration;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Measuring")]
pub(in crate::cli) struct MeasureOptions {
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
    #[arg(long, value_enum, value_name = "WHEN", default_value_t, ignore_case = true)]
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

    /// The pages behind host buffers [default: huge for C and P; the system's choice for H]
    #[arg(long, value_enum, value_name = "SIZE", ignore_case = true)]
    pub pages: Option<Pages>,

    /// List the tests and their transfers, and run nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl MeasureOptions {
    /// The settings, taking what the flags leave open from `defaults`.
    fn settings(&self, defaults: Settings) -> Settings {
        let length = self.duration.map(Length::Time).or(self.iterations.map(Length::Iterations));
        Settings {
            length: length.unwrap_or(defaults.length),
            warmups: self.warmups.unwrap_or(defaults.warmups),
            timeout: self.timeout.unwrap_or(defaults.timeout),
            seed: self.seed.unwrap_or(defaults.seed),
            verify: self.verify,
            pattern: self.pattern.clone(),
            pages: self.pages,
        }
    }

    pub(in crate::cli) fn request(&self, defaults: Settings, size: Size) -> Request {
        let (has_given_seed, dry_run) = (self.seed.is_some(), self.dry_run);
        Request { has_given_seed, dry_run, ..Request::new(self.settings(defaults), size) }
    }

    pub(in crate::cli) fn sink(&self, blank: Report, output: &OutputOptions) -> Sink {
        Sink::new(blank, output, self.timeout)
    }
}
