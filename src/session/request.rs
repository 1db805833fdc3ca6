//! What to run, and how to measure it.

use std::collections::BTreeMap;

use super::{Context, Reports, Session};
use crate::engine::{Length, Settings, Verify};
use crate::error::Result;
use crate::plan::{NicOptions, RankPlan, RankTest, StorageOptions, Test, value_name};
use crate::report::{Command, Note, Report};
use crate::system::System;
use crate::units::{SizeRange, time_option};

/// The most timed iterations, and the most warm-ups.
pub(crate) const MAX_ITERATIONS: u64 = 1 << 40;
/// The size of a transfer, for the commands that have no default of their own.
pub(crate) const DEFAULT_BYTES: u64 = 256 << 20;

/// The tests of a command. Planning is pure: every rank gets the same plan from the same snapshots.
pub(crate) trait Workload {
    /// The report before anything is known, which names the command.
    fn blank_report(&self) -> Report;

    /// The part of `rank`, from the snapshots of all ranks.
    fn plan(&self, systems: &[System], rank: u32, sizes: SizeRange) -> Result<RankPlan>;

    /// What must be the same on all ranks beside the plan, in words for an error.
    fn identity(&self) -> String {
        String::new()
    }

    /// For a long workload: a short one that uses the same devices in the same ways.
    fn sample(&self) -> Option<Box<dyn Workload + '_>> {
        None
    }

    /// Whether its tests go from rank to rank, so that even one rank reports as a cluster.
    fn spans_ranks(&self) -> bool {
        false
    }

    /// Whether the RDMA and storage flags may be given although no transfer uses such a device.
    fn may_leave_devices_unused(&self) -> bool {
        false
    }

    /// Whether its default size must leave most of a GPU's free memory to a job that is using it.
    fn spares_other_jobs(&self) -> bool {
        false
    }

    /// Measures. An error means that nothing ran.
    fn run(&self, session: Session, context: &mut Context) -> Result<Reports> {
        Ok(session.run(context))
    }
}

/// The tests of another tool, which name their ranks and have their sizes already.
impl Workload for Vec<Test> {
    fn blank_report(&self) -> Report {
        Report::blank(Command::As)
    }

    fn plan(&self, systems: &[System], rank: u32, _: SizeRange) -> Result<RankPlan> {
        let rank_tests = self.iter().map(|test| RankTest::of(test, rank, systems.len())).collect();
        Ok(RankPlan { rank_tests, ..RankPlan::default() })
    }

    /// Each rank prints from its own tests, so all of them have to be the same.
    fn identity(&self) -> String {
        let mut checksum = crc32fast::Hasher::new();
        self.iter().for_each(|test| checksum.update(format!("{:?}", test.transfers).as_bytes()));
        format!("transfers with checksum {:08x}", checksum.finalize())
    }
}

/// How a workload is measured.
#[derive(Clone)]
pub(crate) struct Request {
    pub settings: Settings,
    /// Otherwise rank 0 chooses it.
    pub has_given_seed: bool,
    pub dry_run: bool,
    pub size: Size,
    pub nics: NicOptions,
    pub storage: StorageOptions,
}

impl Request {
    pub(crate) fn new(settings: Settings, size: Size) -> Self {
        Self {
            settings,
            has_given_seed: false,
            dry_run: false,
            size,
            nics: NicOptions::default(),
            storage: StorageOptions::default(),
        }
    }

    /// The options that must be the same on all ranks, by their flags.
    pub(crate) fn common_options(&self) -> BTreeMap<String, String> {
        let mut options = options(&self.settings, self.size.range());
        options.remove("timeout");
        options
            .extend(self.has_given_seed.then(|| ("seed".into(), self.settings.seed.to_string())));
        options.extend(self.dry_run.then(|| ("dry-run".into(), "given".into())));
        options
    }
}

/// The size of a plan's transfers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Size {
    /// The user's: what does not fit is an error.
    Given(SizeRange),
    /// Ours: it is halved until the plan fits.
    Default(u64),
}

impl Size {
    pub(crate) fn given_or(given: Option<SizeRange>, default: u64) -> Self {
        given.map_or(Self::Default(default), Self::Given)
    }

    pub(crate) fn range(self) -> SizeRange {
        match self {
            Self::Given(sizes) => sizes,
            Self::Default(bytes) => SizeRange::only(bytes),
        }
    }
}

/// What the settings leave unproven.
pub(crate) fn weaknesses(settings: &Settings) -> Vec<Note> {
    let unchecked = match settings.verify {
        Verify::Every => None,
        Verify::Last => Some("--verify last: damage in any earlier iteration went unseen"),
        Verify::Off => Some("--verify off: nothing was checked, so these rates come without proof"),
    };
    let pattern =
        settings.pattern.as_ref().map(|pattern| Note::new("own-pattern", pattern.weakness()));
    unchecked.map(|text| Note::new(Note::UNVERIFIED, text)).into_iter().chain(pattern).collect()
}

/// How a run measured, as its report holds it.
pub(crate) fn options(settings: &Settings, sizes: SizeRange) -> BTreeMap<String, String> {
    let size = match sizes {
        SizeRange { first, last } if first == last => first.to_string(),
        SizeRange { first, last } => format!("{first}..{last}"),
    };
    let options = [
        match settings.length {
            Length::Iterations(count) => ("iterations", count.to_string()),
            Length::Time(time) => ("duration", time_option(time)),
        },
        ("size", size),
        ("warmups", settings.warmups.to_string()),
        ("timeout", time_option(settings.timeout)),
        ("verify", value_name(settings.verify)),
    ];
    let pattern = settings.pattern.as_ref().map(|pattern| ("pattern", pattern.to_string()));
    let pages = settings.pages.map(|pages| ("pages", value_name(pages)));
    options
        .into_iter()
        .chain(pattern)
        .chain(pages)
        .map(|(name, value)| (name.into(), value))
        .collect()
}
