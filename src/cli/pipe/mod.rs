//! `busmark pipe`.

mod options;

use self::options::MessageOptions;
use super::options::MeasureOptions;
use crate::commands::pipe::{Session, check_ranks};
use crate::engine::Settings;
use crate::error::Result;
use crate::ranks::RankOptions;
use crate::ranks::mpi::Threads;
use crate::report::{Command, Report, Status};
use crate::session::{OutputOptions, Size, command_line, launch};

const ONE_PAIR: u32 = 2;

/// Latency, bandwidth and integrity of a message path: TCP, shared memory, MPI or RDMA
///
/// Climbs a ladder of message sizes between pairs of ranks. Every message is unique and every
/// byte is checked, outside the timing. By itself it starts its own peer on loopback.
#[derive(clap::Args)]
#[command(mut_arg("nic_chunk", |flag| flag.hide(true)))]
#[command(mut_arg("pages", |flag| flag.help("The pages behind host buffers [default: huge]")))]
#[command(after_help = "Examples:
  busmark pipe
  busmark pipe --listen 127.0.0.1:7000      and on the other side: --connect 127.0.0.1:7000
  mpirun -np 2 busmark pipe --transport mpi,tcp --size 256K..1M")]
pub(super) struct Arguments {
    #[command(flatten)]
    messages: MessageOptions,
    #[command(flatten)]
    measure: MeasureOptions,
    #[command(flatten)]
    ranks: RankOptions,
    #[command(flatten)]
    output: OutputOptions,
}

impl Arguments {
    pub(super) fn execute(self) -> Result<Status> {
        let launched = self.ranks.launcher().is_some();
        let (plan, blank) = (self.messages.plan(launched), Report::blank(Command::Pipe));
        let idle = self.messages.notes(&plan);
        let request = self.measure.request(Settings::default(), Size::Given(plan.range));
        let (timeout, count) = (request.settings.timeout, self.ranks.expected(ONE_PAIR));
        let begin = || {
            check_ranks(count.clone()?.unwrap_or(ONE_PAIR))?;
            let session = Session::plan(plan, request, launched)?;
            let session = session.with_notes(idle);
            // A launcher's rank does not know its number yet, and so not which files are its own.
            if launched { Ok(session) } else { self.output.check(&blank.host).map(|()| session) }
        };
        if self.measure.dry_run && !launched {
            let report = begin()?.list(count?.unwrap_or(ONE_PAIR));
            return self.output.deliver(&Report { arguments: command_line(), ..report });
        }
        let sink = self.measure.sink(blank.clone(), &self.output);
        let options = RankOptions { threads: Threads::One, ..self.ranks.clone() };
        launch((&options, ONE_PAIR), timeout, &sink, begin, |session, ranks| {
            super::progress::deliver(&sink, ranks, |context| session.execute(ranks, context))
        })
    }
}
