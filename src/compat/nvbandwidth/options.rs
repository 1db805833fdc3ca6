//! nvbandwidth's flags.

use clap::value_parser;

use super::cases::Case;
use crate::engine::{Length, Settings, Verify};
use crate::error::{Error, Result};
use crate::text::quoted;

pub(super) const DEFAULT_MIB: u32 = 512;

/// busmark in place of nvbandwidth
#[derive(clap::Parser)]
#[command(infer_long_args = true, allow_negative_numbers = true, max_term_width = 100)]
pub(super) struct Options {
    /// The size of each copy
    #[arg(short, long = "bufferSize", value_name = "MIB", default_value_t = DEFAULT_MIB)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub buffer_mib: u32,

    /// Show the test cases
    #[arg(short, long)]
    pub list: bool,

    /// Run only these cases, given by name or index
    #[arg(short, long, value_name = "CASE", num_args = 1..)]
    pub testcase: Vec<String>,

    /// Run only the cases whose names start with one of these
    #[arg(short, long = "testcasePrefixes", value_name = "PREFIX", num_args = 1..)]
    #[arg(conflicts_with = "testcase")]
    pub prefixes: Vec<String>,

    /// Also show each sample, and each matrix's spread
    #[arg(short, long)]
    pub verbose: bool,

    /// Check nothing that arrives
    #[arg(short, long = "skipVerification")]
    pub skip_verification: bool,

    /// Keep host memory within the NUMA nodes that the process is bound to
    #[arg(short, long = "disableAffinity")]
    pub disable_affinity: bool,

    /// Timed samples for each figure
    #[arg(short = 'i', long = "testSamples", value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub samples: u32,

    /// Show the samples' mean, not their median
    #[arg(short = 'm', long = "useMean")]
    pub use_mean: bool,

    /// Write one JSON document
    #[arg(short, long)]
    pub json: bool,

    /// Copies in each sample
    #[arg(long = "loopCount", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub loop_count: u32,

    /// Write each sum as an `&&&& PERF` line
    #[arg(long = "perfFormatter")]
    pub perf_formatter: bool,
}

impl Options {
    pub(super) fn bytes(&self) -> u64 {
        u64::from(self.buffer_mib) << 20
    }

    pub(super) fn settings(&self) -> Settings {
        Settings {
            length: Length::Iterations(self.samples.into()),
            warmups: 1,
            verify: if self.skip_verification { Verify::Off } else { Verify::Every },
            ..Settings::default()
        }
    }

    /// The cases asked for, in order. `Err` holds a name that matches none.
    pub(super) fn choose<'a>(
        &'a self,
        cases: &'a [Case],
    ) -> Result<Vec<Result<&'a Case, &'a str>>> {
        if !self.testcase.is_empty() {
            let find = |name: &'a String| {
                let by_index = name.parse().ok().and_then(|index: usize| cases.get(index));
                by_index.or(cases.iter().find(|case| case.name == *name)).ok_or(name.as_str())
            };
            return Ok(self.testcase.iter().map(find).collect());
        }
        let is_idle = |prefix: &&String| !cases.iter().any(|case| case.name.starts_with(*prefix));
        if let Some(prefix) = self.prefixes.iter().find(is_idle) {
            return Err(Error::input(format!("no test case starts with {}", quoted(prefix))));
        }
        let is_wanted = |case: &&Case| {
            self.prefixes.is_empty() || self.prefixes.iter().any(|one| case.name.starts_with(one))
        };
        Ok(cases.iter().filter(is_wanted).map(Ok).collect())
    }
}
