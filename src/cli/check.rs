//! `busmark check`.

use clap::builder::Resettable;

use super::options::CommonOptions;
use crate::commands::check::{ITERATIONS, check, default_settings};
use crate::engine::Length;
use crate::error::{Error, Result};
use crate::judge::check::waivers;
use crate::os::host_name;
use crate::plan::check::{Criteria, parse_kind};
use crate::plan::fabric::Transport;
use crate::plan::{NicOptions, StorageOptions};
use crate::ranks::RankOptions;
use crate::report::{Command, Detail, PathKind, Report, Status};
use crate::session::{DEFAULT_BYTES, HostLists, Size, launch};
use crate::units::{SizeRange, parse_size};

/// Measure and verify every path of this node, judge each, and explain what is off
///
/// Limits come from the hardware as it should be. --duration makes it a burn-in. Under mpirun or
/// srun, with one rank on each node, it judges every node and the fabric, and names the part at fault.
#[derive(clap::Args)]
#[command(
    mut_arg("iterations", |flag| flag.help("Timed iterations of each path [default: 5]")),
    mut_arg("warmups", |flag| flag.help("Untimed iterations before them [default: 1]")),
    mut_arg("duration", |flag| flag
        .help("Burn in for this long, such as 20m: judge all paths and load them at once, in turns")
        .conflicts_with(Resettable::Reset)),
    after_help = "Examples:
  busmark check
  busmark check --profile h100 --expect-gpus 8 -o '{host}.json'
  busmark check --only gpu-to-gpu,all-to-all --waive acs
  srun --ntasks-per-node 1 --gpus-per-node 8 --exclusive busmark check --bad-hosts bad.txt"
)]
pub(super) struct Arguments {
    /// A TOML file of floors and expected hardware, or a built-in one: h100, h200, b200, mi300x,
    /// mi325x, mi355x
    #[arg(long, value_name = "FILE|NAME")]
    profile: Option<String>,

    /// Fail unless this many GPUs were measured
    #[arg(long, value_name = "N")]
    expect_gpus: Option<usize>,

    /// Measure only these kinds of path, such as gpu-memory,host-links; gpu is all that use one
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = parse_kind)]
    only: Vec<PathKind>,

    /// Leave out these kinds of path
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = parse_kind)]
    skip: Vec<PathKind>,

    /// Keep these rules, kinds or paths in the report but out of the status, such as
    /// 'pcie-width,G0 to G1'. Damaged data cannot be waived
    #[arg(long, value_name = "NAMES")]
    waive: Vec<String>,

    /// Fail if any path or GPU is skipped
    #[arg(long)]
    strict: bool,

    /// Give every path a line, and show how its limit was worked out
    #[arg(long)]
    explain: bool,

    /// What carries the fabric test [default: verbs if there are RDMA NICs, and the ranks' own]
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    transport: Vec<Transport>,

    /// The NCCL or RCCL to load [default: the active Python environment's, or else the system's]
    #[arg(long, value_name = "PATH")]
    nccl_lib: Option<std::path::PathBuf>,

    /// Bytes for each link; memories get up to four times as many [default: 256M]
    #[arg(long, value_parser = parse_bytes)]
    size: Option<SizeRange>,

    #[command(flatten)]
    common: CommonOptions,
    #[command(flatten)]
    lists: HostLists,
    #[command(flatten)]
    nics: NicOptions,
    #[command(flatten)]
    storage: StorageOptions,
}

fn parse_bytes(text: &str) -> Result<SizeRange, String> {
    parse_size(text).and_then(|_| text.parse())
}

impl Arguments {
    fn criteria(&self) -> Result<Criteria> {
        if let Some(kind) = self.only.iter().find(|kind| self.skip.contains(kind)) {
            return Err(Error::input(format!("both --only and --skip name {}", kind.name())));
        }
        let protect = |name: &String| self.common.output.protect(name.as_ref(), &host_name());
        self.profile.iter().try_for_each(protect)?;
        Ok(Criteria {
            only: self.only.clone(),
            skip: self.skip.clone(),
            waive: self.waive.iter().flat_map(|list| waivers::split(list)).collect(),
            strict: self.strict,
            nccl_lib: self.nccl_lib.clone(),
            burn_in: self.common.measure.duration,
            transports: Vec::from_iter(std::collections::BTreeSet::from_iter(
                self.transport.iter().copied(),
            )),
            ..Criteria::new(self.profile.as_deref(), self.expect_gpus)?
        })
    }

    pub(super) fn execute(mut self) -> Result<Status> {
        crate::backends::collective::log::redirect();
        self.common.output.lists = self.lists.clone();
        let CommonOptions { gpus, measure, ranks, output } = &self.common;
        let size = Size::given_or(self.size, DEFAULT_BYTES);
        let mut request = measure.request(default_settings(), size);
        request.settings.length = Length::Iterations(measure.iterations.unwrap_or(ITERATIONS));
        request.nics = self.nics.clone();
        request.storage = self.storage.clone();
        let is_alone = ranks.local || !ranks.join && ranks.expected(1) == Ok(Some(1));
        let mpi_lib = ranks.mpi_lib.clone().filter(|_| !is_alone);
        let ranks = RankOptions {
            local: is_alone && ranks.is_launched() || ranks.local,
            mpi_lib,
            tolerates_loss: true,
            ..ranks.clone()
        };
        let sink = measure.sink(Report::blank(Command::Check), output);
        let criteria = || self.criteria();
        launch((&ranks, 1), request.settings.timeout, &sink, criteria, |criteria, ranks| {
            super::progress::deliver_with_log(measure.duration.is_some(), &sink, ranks, |context| {
                let mut reports =
                    check(&request, criteria, &|all| gpus.select(all), ranks, context)?;
                reports
                    .iter_mut()
                    .for_each(|report| report.set_detail(Detail::Explain, self.explain));
                Ok(reports)
            })
        })
    }
}
