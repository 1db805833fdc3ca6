//! Standing in for NetPIPE 5.

mod memory;
mod messages;
mod options;
mod screen;

use self::options::Options;
use crate::cli::output::print;
use crate::engine::Settings;
use crate::error::Result;
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::runner::pipe::check_ranks;

/// Which of NetPIPE's binaries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Module {
    Mpi,
    Tcp,
    Verbs,
    Memcpy,
}

impl Module {
    fn tool(self) -> &'static str {
        ["NPmpi", "NPtcp", "NPibverbs", "NPmemcpy"][self as usize]
    }

    fn transport(self) -> Option<&'static str> {
        [Some("mpi"), Some("tcp"), Some("verbs"), None][self as usize]
    }
}

pub(super) fn main(module: Module, arguments: &[String]) -> Result<Status> {
    let Some(options) = Options::parse(module, arguments)? else {
        return print(options::HELP).map(|()| Status::Skipped);
    };
    let Some(transport) = module.transport() else {
        return among_ranks(1, |ranks| memory::run(&options, ranks));
    };
    let launcher = RankOptions::default().launcher();
    launcher.iter().try_for_each(|launcher| check_ranks(launcher.size))?;
    let sessions = messages::plan(&options, transport, launcher.is_some())?;
    among_ranks(2, |ranks| messages::run(&options, sessions, ranks))
}

/// Without a launcher there are `unaided` ranks, on this host.
fn among_ranks(unaided: u32, run: impl FnOnce(&Ranks) -> Result<Status>) -> Result<Status> {
    let ranks = RankOptions::default().join(unaided, Settings::default().timeout)?;
    let outcome = run(&ranks);
    ranks.leave(outcome)
}
