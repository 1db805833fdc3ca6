//! `busmark peak`.

use std::time::Duration;

use super::options::{CommonOptions, parse_memory};
use crate::commands::peak::Peak;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::Location;
use crate::report::{Rating, Status};
use crate::session::Size;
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
    #[arg(long, value_name = "TIME", value_parser = parse_elapsed)]
    elapsed: Option<Elapsed>,
}

#[derive(Clone, Copy)]
struct Elapsed {
    time: Duration,
    has_unit: bool,
}

fn parse_elapsed(text: &str) -> Result<Elapsed, String> {
    Ok(Elapsed { time: parse_duration(text)?, has_unit: text.trim().parse::<f64>().is_err() })
}

impl OwnKernel {
    fn rating(&self) -> Result<Option<Rating>> {
        let Some(elapsed) = self.elapsed else { return Ok(None) };
        let (read_bytes, written_bytes) =
            (self.read_bytes.unwrap_or(0), self.written_bytes.unwrap_or(0));
        let (bytes, elapsed_seconds) =
            (read_bytes.saturating_add(written_bytes), elapsed.time.as_secs_f64());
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

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let measure = &self.common.measure;
        let peak = Peak {
            memory: self.memory,
            has_given_size: self.size.is_some(),
            has_own_pattern: measure.pattern.is_some(),
            rating: self.kernel.rating()?,
            lacks_time_unit: self.kernel.elapsed.is_some_and(|elapsed| !elapsed.has_unit),
        };
        let defaults =
            Settings { length: Length::Iterations(7), warmups: 2, ..Settings::default() };
        let request = measure.request(defaults, Size::given_or(self.size, LARGEST_BYTES));
        self.common.execute(&request, &peak)
    }
}
