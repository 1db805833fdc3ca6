//! `busmark preset`.

mod nic;
mod stress;

use clap::{Args, Subcommand};

use self::nic::Networked;
use super::options::{CommonOptions, TuningOptions};
use crate::commands::preset;
use crate::console::print;
use crate::engine::Settings;
use crate::error::Result;
use crate::plan::presets::{self, Plan, Planner};
use crate::plan::{NicOptions, StorageOptions};
use crate::report::Status;
use crate::session::{DEFAULT_BYTES, Request, Size};
use crate::system::System;
use crate::units::SizeRange;

/// Declares the subcommands: a name, the flags, and what their `execute` takes after the name.
macro_rules! presets {
    ($($(#[$attribute:meta])* $variant:ident($name:literal, $flags:ty $(, $planner:path)?),)*) => {
        #[derive(Subcommand)]
        enum Preset {
            $($(#[$attribute])* #[command(name = $name)] $variant($flags),)*
        }

        impl Preset {
            fn execute(self) -> Result<Status> {
                match self {
                    $(Self::$variant(flags) => flags.execute($($name, $planner)?),)*
                }
            }
        }
    };
}

presets! {
    A2a("a2a", nic::AllToAll),
    P2p("p2p", Tunable<presets::p2p::Options>, presets::p2p::plan),
    /// One GPU sends to ever more of its peers at once
    #[command(after_help = "Example:\n  busmark preset one2all --local-gpu 3 --executor dma")]
    OneToAll("one2all", Tunable<presets::fan::Options>, presets::fan::one_to_all),
    /// One GPU receives from ever more of its peers at once
    #[command(after_help = "Example:\n  busmark preset all2one --peers 2 --all-subsets")]
    AllToOne("all2one", Tunable<presets::fan::Options>, presets::fan::all_to_one),
    Scaling("scaling", Tunable<presets::scaling::Options>, presets::scaling::plan),
    LocalRemote("local-remote", Tunable<presets::local_remote::Options>, presets::local_remote::plan),
    Rings("rings", Tunable<presets::rings::Options>, presets::rings::plan),
    NicRings("nic-rings", Networked<presets::nic::rings::Options>, presets::nic::rings::plan),
    NicP2p("nic-p2p", Networked<presets::nic::p2p::Options>, presets::nic::p2p::plan),
    NicA2a("nic-a2a", Networked<presets::nic::a2a::Options>, presets::nic::a2a::plan),
    Tune("tune", Plain<presets::tune::Options>, presets::tune::plan),
    Latency("latency", Plain<presets::latency::Options>, presets::latency::plan),
    Overheads("overheads", Plain<presets::probes::Options>, presets::probes::plan),
    Storage("storage", OfStorage),
    Stress("stress", stress::Flags),
}

/// Run a ready-made set of transfers; without a name, list them
#[derive(Args)]
#[command(
    subcommand_value_name = "NAME",
    subcommand_help_heading = "Presets",
    disable_help_subcommand = true,
    after_help = "Examples:
  busmark preset p2p
  busmark preset a2a --executor dma
  busmark preset a2a --help"
)]
pub(super) struct Arguments {
    #[command(subcommand)]
    preset: Option<Preset>,
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        match self.preset {
            Some(preset) => preset.execute(),
            None => print(&list()).map(|()| Status::Pass),
        }
    }
}

fn list() -> String {
    let presets = Preset::augment_subcommands(clap::Command::new("preset"));
    let line = |preset: &clap::Command| {
        format!("  {:<14}{}\n", preset.get_name(), preset.get_about().cloned().unwrap_or_default())
    };
    let lines: String = presets.get_subcommands().map(line).collect();
    format!("Presets:\n{lines}\nRun one with `busmark preset NAME`; add --help for its flags.\n")
}

#[derive(Args)]
struct Shared {
    /// Bytes for each transfer, or a range such as 1M..1G to double through [default: 256M]
    #[arg(long, help_heading = None)]
    size: Option<SizeRange>,

    #[command(flatten)]
    common: CommonOptions,
}

impl Shared {
    fn request(&self, nics: &NicOptions) -> Request {
        let size = Size::given_or(self.size, DEFAULT_BYTES);
        Request { nics: nics.clone(), ..self.common.measure.request(Settings::default(), size) }
    }

    fn execute(
        &self,
        name: &str,
        nics: &NicOptions,
        planner: &dyn Fn(&System, SizeRange) -> Result<Plan>,
    ) -> Result<Status> {
        let planner = preset::Planner::WithinRank(planner);
        self.common.execute(&self.request(nics), &preset::Preset { name, planner })
    }
}

// A preset that decides by itself how its transfers are moved.
#[derive(Args)]
struct Plain<Options: Args> {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shared: Shared,
}

impl<Options: Args> Plain<Options> {
    fn execute(self, name: &str, plan: Planner<Options>) -> Result<Status> {
        self.shared.execute(name, &NicOptions::default(), &|system, sizes| {
            plan(system, sizes, &self.options)
        })
    }
}

// A preset that also takes the tuning flags of `run`.
#[derive(Args)]
struct Tunable<Options: Args> {
    #[command(flatten)]
    plain: Plain<Options>,
    #[command(flatten)]
    tuning: TuningOptions,
}

impl<Options: Args> Tunable<Options> {
    fn execute(self, name: &str, plan: Planner<Options>) -> Result<Status> {
        let (Plain { options, shared }, tuning) = (self.plain, self.tuning.tuning());
        shared.execute(name, &NicOptions::default(), &|system, sizes| {
            plan(system, sizes, &options)?.tuned(tuning)
        })
    }
}

#[derive(Args)]
struct OfStorage {
    #[command(flatten)]
    plain: Plain<presets::storage::Options>,
    #[command(flatten)]
    storage: StorageOptions,
}

impl OfStorage {
    fn execute(self) -> Result<Status> {
        let (Plain { options, shared }, storage) = (self.plain, self.storage);
        let plan = |system: &System, sizes| presets::storage::plan(system, sizes, &options);
        let preset =
            preset::Preset { name: "storage", planner: preset::Planner::WithinRank(&plan) };
        shared
            .common
            .execute(&Request { storage, ..shared.request(&NicOptions::default()) }, &preset)
    }
}
