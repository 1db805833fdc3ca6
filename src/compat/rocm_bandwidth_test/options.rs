//! rocm-bandwidth-test's flags and variables.

use clap::{ArgGroup, value_parser};

use crate::compat::warn;
use crate::error::{Error, Result};
use crate::plan::MemoryKind;
use crate::text::quoted;

const MIB: u64 = 1 << 20;
const MATRIX_BYTES: u64 = 64 * MIB;
const DOUBLINGS: u32 = 20;
const DEFAULT_ITERATIONS: u32 = 4;

/// busmark in place of rocm-bandwidth-test. Without a choice of copies it runs -a, then -A.
#[derive(clap::Parser)]
#[command(
    after_help = "`run tb ARGUMENTS` and `plugin --run tb ARGUMENTS` stand in for TransferBench."
)]
#[command(max_term_width = 100, group(ArgGroup::new("request")))]
#[command(group(ArgGroup::new("query").conflicts_with_all(["mib", "latency", "validate"])))]
pub(super) struct Options {
    /// Show the version
    #[arg(short = 'q', groups = ["request", "query"])]
    pub version: bool,

    /// List the devices
    #[arg(short = 'e', groups = ["request", "query"])]
    pub devices: bool,

    /// List the devices, and their access, links and distances
    #[arg(short = 't', groups = ["request", "query"])]
    pub topology: bool,

    /// Copy one way between all devices
    #[arg(short = 'a', group = "request")]
    pub all_one_way: bool,

    /// Copy both ways between all devices
    #[arg(short = 'A', group = "request")]
    pub all_two_way: bool,

    /// Copy from each of these devices
    #[arg(short, value_name = "LIST", value_delimiter = ',')]
    #[arg(group = "request", requires = "destinations")]
    pub sources: Vec<usize>,

    /// Copy to each of these devices
    #[arg(short, value_name = "LIST", value_delimiter = ',', requires = "sources")]
    #[arg(conflicts_with_all = ["query", "all_one_way", "all_two_way", "both_ways"])]
    pub destinations: Vec<usize>,

    /// Copy both ways between each pair of these devices
    #[arg(short, value_name = "LIST", value_delimiter = ',', group = "request")]
    pub both_ways: Vec<usize>,

    /// Sizes in MiB [default: 64 for a matrix, otherwise 1 KiB to 512 MiB]
    #[arg(short, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    mib: Vec<u32>,

    /// With -s and -d: sizes from 1 byte to 512 KiB
    #[arg(short, conflicts_with_all = ["mib", "validate"])]
    latency: bool,

    /// Show PASS or FAIL in place of rates. The data is checked either way
    #[arg(short)]
    pub validate: bool,

    #[arg(short, hide = true, allow_negative_numbers = true)]
    initial_value: Option<String>,
    #[arg(short, hide = true)]
    cpu_timers: bool,
    #[arg(short = 'k', short_alias = 'K', hide = true)]
    concurrent: Option<String>,
    #[arg(short = 'r', short_alias = 'w', hide = true)]
    read_or_write: Option<String>,
}

impl Options {
    /// Refuses, or warns of, what cannot be honoured.
    pub(super) fn check(&self) -> Result<()> {
        let refusals = [
            (self.cpu_timers, "-c is not supported: copies are timed by the GPU"),
            (self.concurrent.is_some(), "-k and -K are not supported: use `busmark run`"),
            (self.read_or_write.is_some(), "-r and -w are not supported: use `busmark run`"),
            (is_set("ROCM_BW_SLEEP_TIME"), "ROCM_BW_SLEEP_TIME is not supported"),
            (self.latency && self.sources.is_empty(), "-l needs -s and -d"),
            (self.shows_matrix() && self.mib.len() > 1, "-m: a matrix takes only one size"),
        ];
        if let Some((_, why)) = refusals.iter().find(|(applies, _)| *applies) {
            return Err(Error::input(*why));
        }
        if self.initial_value.is_some() {
            warn("-i has no effect: every copy carries a new pattern, which is checked");
        }
        if is_set("ROCR_BW_RUN_BLOCKING") {
            warn("ROCR_BW_RUN_BLOCKING has no effect: copies are timed by the GPU");
        }
        Ok(())
    }

    pub(super) fn names_devices(&self) -> bool {
        !self.sources.is_empty() || !self.both_ways.is_empty()
    }

    pub(super) fn shows_matrix(&self) -> bool {
        self.validate || !self.names_devices()
    }

    pub(super) fn sizes(&self) -> Vec<u64> {
        let mut given: Vec<_> = self.mib.iter().map(|&mib| u64::from(mib) * MIB).collect();
        given.sort_unstable();
        match (given.is_empty(), self.shows_matrix()) {
            (false, _) => given,
            (true, true) => vec![MATRIX_BYTES],
            (true, false) => {
                let first = if self.latency { 1 } else { 1024 };
                (0..DOUBLINGS).map(|step| first << step).collect()
            }
        }
    }

    /// One more than the count, since the slowest is left out of the mean.
    pub(super) fn iterations(&self) -> Result<u64> {
        const VARIABLE: &str = "ROCM_BW_ITER_CNT";
        let parse = |text: std::ffi::OsString| {
            let text = text.to_string_lossy();
            let wrong = format!("{VARIABLE} must be a count above zero, not {}", quoted(&text));
            text.trim().parse().ok().filter(|&count| count > 0).ok_or(Error::input(wrong))
        };
        let count = std::env::var_os(VARIABLE).map_or(Ok(DEFAULT_ITERATIONS), parse)?;
        Ok(if self.validate { 1 } else { u64::from(count) + 1 })
    }
}

/// The kinds of host and GPU memory that stand for its pools.
pub(super) fn pools() -> (MemoryKind, MemoryKind) {
    use MemoryKind::{Device, FineGrained, NonCoherent, Pinned};
    (
        if is_set("ROCM_SKIP_CPU_FINE_GRAINED_POOL") { NonCoherent } else { Pinned },
        if is_set("ROCM_SKIP_GPU_COARSE_GRAINED_POOL") { FineGrained } else { Device },
    )
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}
