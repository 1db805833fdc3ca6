//! Standing in for NetPIPE 3 and 5.

mod disk;
mod letters;
mod local;
mod memory;
mod messages;
mod options;
mod screen;

use self::options::{Options, Release};
use super::chosen_release;
use crate::commands::pipe::check_ranks;
use crate::console::print;
use crate::engine::Settings;
use crate::error::Result;
use crate::flag;
use crate::plan::pipe::Mode;
use crate::ranks::mpi::Threads;
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::session::{Sink, launch};

/// Which of NetPIPE's binaries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Module {
    Mpi,
    Tcp,
    Verbs,
    Memcpy,
    Disk,
}

impl Module {
    fn tool(self) -> &'static str {
        ["NPmpi", "NPtcp", "NPibverbs", "NPmemcpy", "NPdisk"][self as usize]
    }

    fn transport(self) -> Option<&'static str> {
        [Some("mpi"), Some("tcp"), Some("verbs"), None, None][self as usize]
    }
}

pub(super) fn main(module: Module, arguments: &[String]) -> Result<Status> {
    run(module, Release::Five, arguments)
}

/// Debian has these names only for NetPIPE 3.
pub(super) fn debian_mpi(arguments: &[String]) -> Result<Status> {
    run(Module::Mpi, Release::Three, arguments)
}

fn run(module: Module, usual: Release, arguments: &[String]) -> Result<Status> {
    flag::rename(&[
        (flag::NICS, "--device"),
        (flag::NIC_PORT, "--port"),
        (flag::TIMEOUT_ASIDE, ""),
    ]);
    let release =
        chosen_release("BUSMARK_NETPIPE_VERSION", [("3", Release::Three), ("5", Release::Five)]);
    let parsed =
        release.and_then(|release| Options::parse(module, release.unwrap_or(usual), arguments));
    let Some(options) = parsed.transpose() else {
        return print(options::HELP).map(|()| Status::Skipped);
    };
    let Some(transport) = module.transport() else {
        let alone = RankOptions { threads: Threads::Several, ..RankOptions::default() };
        return among_ranks((&alone, 1), options, |options, ranks| match module {
            Module::Disk => disk::run(&options, ranks),
            _ => memory::run(&options, ranks),
        });
    };
    let joining =
        options.as_ref().map(|options| letters::joining(options, module)).unwrap_or_default();
    let joining = RankOptions { threads: Threads::One, ..joining };
    let launcher = joining.launcher();
    let plan = |options: &Options| messages::plan(options, transport, launcher.is_some());
    let planned = options.and_then(|options| {
        launcher.iter().try_for_each(|launcher| check_ranks(launcher.size))?;
        Ok((plan(&options)?, options))
    });
    among_ranks((&joining, 2), planned, |(sessions, mut options), ranks| {
        if !joining.is_started_by_hand() {
            return messages::run(&options, sessions, ranks, ranks.rank() == 0);
        }
        // The transmitter is rank 1. It sends a stream, sets the repeats and has the results.
        options.plan.repeats = ranks.all_gather(&options.plan.repeats)?[1];
        if options.plan.mode == Mode::Stream {
            options.plan.mode = Mode::StreamBack;
        }
        messages::run(&options, ranks.agree(plan(&options))?, ranks, ranks.rank() == 1)
    })
}

/// Without a launcher or an address, so many ranks run on this host.
fn among_ranks<T>(
    joining: (&RankOptions, u32),
    planned: Result<T>,
    run: impl FnOnce(T, &Ranks) -> Result<Status>,
) -> Result<Status> {
    launch(joining, Settings::DEFAULT_TIMEOUT, &Sink::silent(), || planned, run)
}
