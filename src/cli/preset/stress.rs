//! `busmark preset stress`, whose `--duration` is for all its tests together.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::Resettable;

use super::Shared;
use crate::cli::options::{CommonOptions, has_company};
use crate::cli::progress::Progress;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::presets::Plan;
use crate::plan::presets::stress::{Mixer, Options};
use crate::plan::{NicOptions, Part};
use crate::report::{Report, Status, Test};
use crate::runner::Size;
use crate::runner::cluster::{ClusterSession, Reports};
use crate::runner::presets::stress::{Limits, Mixes, Stress};
use crate::system::System;

const DEFAULT_BYTES: u64 = 32 << 20;
const DEFAULT_TIME: Duration = Duration::from_secs(10);

/// Verify mix after mix of all the transfers that this machine can make
///
/// It carries on after a failure, and prints each failing test as a line that `run` accepts.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:
  busmark preset stress --duration 20m --failures failed.cfg
  busmark preset stress --size 1..64M --seed 7 --tests 500
  busmark preset stress --order ordered --executors D --transfers 2",
    mut_arg("duration", |flag| flag
        .help("Start tests for this long, such as 30s or 20m [default: 10s, without --tests]")
        .conflicts_with(Resettable::Reset)),
    mut_arg("size", |flag| flag
        .help("Bytes for each transfer, or a range such as 1..64M to draw from [default: 32M]")),
    mut_arg("iterations", |flag| flag.help("Timed iterations of each test [default: 3]")),
    mut_arg("warmups", |flag| flag.help("Untimed iterations before them [default: 0]")),
    mut_arg("seed", |flag| flag
        .help("The seed of the mixes and the payload, to repeat a run [default: random]"))
)]
pub(super) struct Flags {
    /// Stop after this many tests
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    tests: Option<u64>,

    /// Add each failing test to this file as it happens, for `busmark run -f`
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    failures: Option<PathBuf>,

    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shared: Shared,
}

impl Flags {
    pub(super) fn execute(self) -> Result<Status> {
        let Shared { size, common } = &self.shared;
        let CommonOptions { gpus, measure, ranks, output } = common;
        let time = measure.duration.or(self.tests.is_none().then_some(DEFAULT_TIME));
        let settings = Settings {
            length: Length::Iterations(measure.iterations.unwrap_or(3)),
            ..measure.settings(Settings { warmups: 0, ..Settings::default() })
        };
        let size = Size::given_or(*size, DEFAULT_BYTES);
        let limits = Limits { time, tests: self.tests };
        let extremes = |system: &_, sizes| Ok(Mixer::new(system, &self.options)?.extremes(sizes));
        if has_company(ranks)? {
            let planner = |systems: &[System], rank, sizes| {
                Part::replicated(systems, rank, |system| extremes(system, sizes).map(Plan::of))
            };
            let nics = NicOptions::default();
            let run = common.on_ranks("preset", "stress", settings, size, &nics, &planner);
            return run.execute_with(|session| self.run_on_ranks(session, limits));
        }
        let raised = gpus.raise_queues(size, &extremes);
        let mut stress = Stress::plan(gpus.discover()?, settings, size, &self.options, limits)?;
        raised.mention(&mut stress.session.report);
        let outputs = output.open(&stress.session.report.host)?;
        Ok(outputs.deliver(if measure.dry_run { stress.list()? } else { self.run(&stress)? }))
    }

    fn run(&self, stress: &Stress) -> Result<Report> {
        let mut on_failure = logger(self.failures.clone(), stress.session.settings.seed)?;
        let mut show = Progress::new().listener();
        Ok(stress.run(&stress.session.hardware, &mut show, &mut on_failure))
    }

    fn run_on_ranks(&self, session: &ClusterSession, limits: Limits) -> Result<Reports> {
        let ClusterSession { ranks, systems, settings, sizes, .. } = session;
        let command = format!("preset stress with {:?} and {limits:?}", self.options);
        ranks.compare_plans(&command, &Default::default())?;
        let mixes = Mixes { mixer: Mixer::new(&systems[0], &self.options)?, sizes: *sizes, limits };
        if self.shared.common.measure.dry_run {
            return mixes.list_on_ranks(session);
        }
        let path = self.failures.clone().filter(|_| ranks.rank() == 0);
        let mut on_failure = ranks.agree(logger(path, settings.seed))?;
        let mut show = Progress::of_rank(ranks).listener();
        Ok(mixes.run_on_ranks(session, &mut show, &mut on_failure))
    }
}

/// Adds each test that it is given to the file, if there is one.
fn logger(path: Option<PathBuf>, seed: u32) -> Result<impl FnMut(&Test)> {
    let mut log = path.map(FailureLog::open).transpose()?;
    Ok(move |test: &Test| {
        // The report has the line too, so a full disk does not end the run.
        if let Some(Err(error)) = log.as_mut().map(|log| log.add(test, seed)) {
            crate::cli::complain(&error);
            log = None;
        }
    })
}

/// Failing tests, on disk before the next test can take the machine down.
struct FailureLog {
    path: PathBuf,
    file: File,
}

impl FailureLog {
    fn open(path: PathBuf) -> Result<Self> {
        // Opening for reading too keeps a pipe without a reader from blocking.
        match File::options().read(true).append(true).create(true).open(&path) {
            Ok(file) => Ok(Self { path, file }),
            Err(error) => Err(Error::input(format!("cannot write {}: {error}", path.display()))),
        }
    }

    fn add(&mut self, test: &Test, seed: u32) -> Result<()> {
        let (status, line) = (test.status.name(), test.line.as_deref().unwrap_or_default());
        let entry = format!("## {} of seed {seed}: {status}\n{line}\n", test.name);
        self.file.write_all(entry.as_bytes()).map_err(|error| {
            Error::failed(format!("cannot write {}: {error}", self.path.display()))
        })?;
        // A pipe or terminal cannot be synced, and need not be.
        let _ = self.file.sync_data();
        Ok(())
    }
}
