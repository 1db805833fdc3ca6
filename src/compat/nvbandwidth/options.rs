//! nvbandwidth's flags.

use clap::value_parser;

use super::cases::{Case, Pattern};
use super::machine::is_same_uuid;
use crate::compat::{chosen_release, parse, warn};
use crate::engine::{Length, Settings, Verify};
use crate::error::{Error, Result};
use crate::plan::ExecutorKind;
use crate::text::quoted;

const DEFAULT_MIB: u32 = 512;
/// For the copies that 0.11 finds too short at the default size.
const LARGE_MIB: u32 = 4096;
/// The flags of 0.8 whose abbreviations a later flag would make ambiguous.
const ABBREVIATED: [&str; 4] = ["--verbose", "--disableAffinity", "--useMean", "--perfFormatter"];

/// Whose indices, default sizes and text are used.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Release {
    /// 0.8
    #[default]
    Older,
    /// 0.11
    Newer,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
    Perf,
}

/// busmark in place of nvbandwidth
#[derive(clap::Parser)]
#[command(infer_long_args = true, allow_negative_numbers = true, max_term_width = 100)]
#[command(
    after_help = "BUSMARK_NVBANDWIDTH_VERSION=0.11 selects the indices and the text of 0.11, not of 0.8."
)]
pub(super) struct Options {
    #[arg(skip)]
    pub release: Release,
    /// The size of each copy [default: 512]
    #[arg(short, long = "bufferSize", value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    buffer_mib: Option<u32>,
    /// Show the version
    #[arg(long)]
    pub version: bool,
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

    /// The form of the output
    #[arg(short = 'F', long, value_enum, default_value_t)]
    pub format: Format,
    /// The same as --format json
    #[arg(short, long)]
    json: bool,
    /// In the multinode cases between pairs, run only this many; -1 is all
    #[arg(short = 'P', long = "targetNumPairs", value_name = "N", default_value_t = -1)]
    #[arg(value_parser = value_parser!(i64).range(-1..))]
    target_pairs: i64,
    /// In the cases between pairs, use only these two GPUs
    #[arg(long, value_name = "UUID", num_args = 2, action = clap::ArgAction::Set)]
    pub pair: Vec<String>,
    /// Measure again what an earlier case has measured
    #[arg(long = "disablePerformanceCache")]
    pub disable_cache: bool,
    /// Put host memory on huge pages, as is always done
    #[arg(short = 'H', long = "useHugePages")]
    _huge_pages: bool,
    // These two are how it always works.
    #[arg(long = "disableNvlinkSMScheduling", hide = true)]
    _plain_scheduling: bool,
    #[arg(long = "force-raw-pointer", hide = true)]
    _raw_pointers: bool,
    #[arg(long, hide = true)]
    force_le_variant: bool,
    #[arg(long, hide = true)]
    force_nvml_fabric_info_fallback: bool,

    /// Copies in each sample
    #[arg(long = "loopCount", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub loop_count: u32,

    /// Write each sum as an `&&&& PERF` line
    #[arg(long = "perfFormatter")]
    pub perf_formatter: bool,
}

impl Options {
    /// `None` if the arguments only asked for the help.
    pub(super) fn read(arguments: &[String]) -> Result<Option<Self>> {
        let spelled_out = |word: &String| {
            let whole =
                ABBREVIATED.iter().find(|flag| word.len() > 2 && flag.starts_with(word.as_str()));
            whole.map_or(word.clone(), |flag| flag.to_string())
        };
        let arguments: Vec<_> = arguments.iter().map(spelled_out).collect();
        let Some(mut options) = parse::<Self>("nvbandwidth", &arguments)? else { return Ok(None) };
        let releases = [("0.8", Release::Older), ("0.11", Release::Newer)];
        options.release =
            chosen_release("BUSMARK_NVBANDWIDTH_VERSION", releases)?.unwrap_or_default();
        let refusals = [
            (
                options.force_le_variant,
                "--force-le-variant is not supported: busmark has no logical endpoints",
            ),
            (
                options.json && options.format == Format::Perf,
                "--json and --format perf exclude each other",
            ),
            (
                matches!(&options.pair[..], [one, other] if is_same_uuid(one, other)),
                "--pair names one GPU twice",
            ),
        ];
        if let Some((_, why)) = refusals.iter().find(|(applies, _)| *applies) {
            return Err(Error::input(*why));
        }
        if options.json {
            options.format = Format::Json;
        }
        Ok(Some(options))
    }

    /// Refuses what does not fit the number of ranks.
    pub(super) fn check_ranks(&self, ranks: u32) -> Result<()> {
        let all = ranks as usize * (ranks as usize - 1);
        match self.pair_count() {
            _ if ranks == 1 => Ok(()),
            _ if !self.pair.is_empty() && ranks != 2 => {
                Err(Error::input(format!("--pair needs 2 ranks, not {ranks}")))
            }
            Some(count) if count > all => Err(Error::input(format!(
                "--targetNumPairs is {count}, but {ranks} ranks have {all} pairs"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn warn_of_idle_flags(&self, chosen: &[&Case]) {
        let has_pairs = |across: bool| {
            chosen.iter().any(|case| case.is_pairwise() && case.is_multinode == across)
        };
        let has_ranks = chosen.iter().any(|case| case.is_multinode);
        let warnings = [
            (
                self.perf_formatter && self.format != Format::Text,
                "--perfFormatter has no effect on JSON or perf",
            ),
            (
                self.pair_count().is_some() && !has_pairs(true),
                "--targetNumPairs has no effect: no multinode case runs between pairs",
            ),
            (
                !self.pair.is_empty() && !has_ranks && !has_pairs(false),
                "--pair has no effect: no case runs between pairs",
            ),
            (
                self.force_nvml_fabric_info_fallback,
                "--force-nvml-fabric-info-fallback has no effect: busmark tries the mapping itself",
            ),
        ];
        warnings.iter().filter(|(applies, _)| *applies).for_each(|(_, text)| warn(text));
    }

    /// `None` is all of them.
    pub(super) fn pair_count(&self) -> Option<usize> {
        self.target_pairs.try_into().ok()
    }

    pub(super) fn has_small_buffer(&self) -> bool {
        self.buffer_mib.is_some_and(|mib| mib < DEFAULT_MIB)
    }

    pub(super) fn bytes(&self, case: &Case) -> u64 {
        let is_short = match case.pattern {
            Pattern::Pair { both_ways, .. } => both_ways && case.is_multinode,
            pattern => matches!(pattern, Pattern::Local { .. }),
        };
        let is_raised =
            is_short && case.mover == ExecutorKind::Dma && self.release == Release::Newer;
        u64::from(self.buffer_mib.unwrap_or(if is_raised { LARGE_MIB } else { DEFAULT_MIB })) << 20
    }

    /// The cases that have an index.
    pub(super) fn listed<'a>(&self, cases: &'a [Case]) -> Vec<&'a Case> {
        cases.iter().filter(|case| !case.is_new || self.release == Release::Newer).collect()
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
        let listed = self.listed(cases);
        if !self.testcase.is_empty() {
            let find = |name: &'a String| {
                let by_index =
                    name.parse().ok().and_then(|index: usize| listed.get(index).copied());
                by_index.or(cases.iter().find(|case| case.name == *name)).ok_or(name.as_str())
            };
            return Ok(self.testcase.iter().map(find).collect());
        }
        if let Some(prefix) =
            self.prefixes.iter().find(|&one| !cases.iter().any(|case| case.name.starts_with(one)))
        {
            return Err(no_such_case(&format!("starts with {}", quoted(prefix))));
        }
        // A prefix reaches a case without an index only if it matches none that has one.
        let is_listed = |case: &Case| listed.iter().any(|one| one.name == case.name);
        let is_new = |prefix: &str| !listed.iter().any(|case| case.name.starts_with(prefix));
        let is_wanted = |case: &&Case| match self.prefixes.is_empty() {
            true => is_listed(case) && !case.is_multinode,
            false => self
                .prefixes
                .iter()
                .any(|one| case.name.starts_with(one) && (is_listed(case) || is_new(one))),
        };
        Ok(cases.iter().filter(is_wanted).map(Ok).collect())
    }
}

pub(super) fn no_such_case(which: &str) -> Error {
    let aside = if which.contains("multi") {
        ", and the multinode cases need mpirun or srun with 2 ranks or more"
    } else {
        ""
    };
    Error::input(format!("no test case {which}; --list shows them{aside}"))
}
