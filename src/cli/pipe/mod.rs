//! `busmark pipe`.

mod delivery;
mod options;

use std::sync::Arc;

use self::delivery::Delivery;
use self::options::MessageOptions;
use super::options::{MeasureOptions, open_outputs};
use super::output::{OutputOptions, Outputs};
use super::progress::Progress;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::ranks::mpi::Threads;
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::runner::pipe::{Session, check_ranks};

const ONE_PAIR: u32 = 2;

/// Latency, bandwidth and integrity of a message path: TCP, shared memory, MPI or RDMA
///
/// Climbs a ladder of message sizes between pairs of ranks. Every message is unique and every
/// byte is checked, outside the timing. By itself it starts its own peer on loopback.
#[derive(clap::Args)]
#[command(mut_arg("nic_chunk", |flag| flag.hide(true)))]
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
        let settings = self.measure.settings(Settings::default());
        let (timeout, has_seed) = (settings.timeout, self.measure.seed.is_some());
        let plan = || {
            let expected = self.ranks.expected(ONE_PAIR)?.unwrap_or(ONE_PAIR);
            check_ranks(expected)?;
            let session =
                Session::plan(self.messages.plan(launched), settings, has_seed, launched)?;
            // Under a launcher, only meeting the others tells whose the files are.
            let outputs = (!launched).then(|| self.output.open(session.host())).transpose()?;
            Ok((session, outputs, expected))
        };
        let planned = match plan() {
            Ok((session, Some(outputs), expected)) if self.measure.dry_run => {
                return Ok(outputs.deliver(session.list(expected)));
            }
            planned => planned,
        };
        let options = RankOptions { threads: Threads::One, ..self.ranks.clone() };
        let ((mut session, outputs, _), ranks) = options.join_with(planned, ONE_PAIR, timeout)?;
        let outcome = self.run(&mut session, &ranks, outputs.filter(|_| ranks.has_own_terminal()));
        ranks.leave(outcome)
    }

    fn run(
        &self,
        session: &mut Session,
        ranks: &Ranks,
        outputs: Option<Outputs>,
    ) -> Result<Status> {
        let journal = session.convene(ranks)?;
        let host = session.host();
        let outputs = outputs.map_or_else(|| open_outputs(&self.output, host, ranks), Ok);
        let delivery =
            Arc::new(Delivery::new(&self.output, host, ranks.agree(outputs)?, journal.clone()));
        if self.measure.dry_run {
            return Ok(delivery.deliver(None, false));
        }
        if let Some(mpi) = ranks.mpi() {
            let (delivery, rank, name) = (delivery.clone(), ranks.rank(), ranks.name(ranks.rank()));
            let partner = ranks.name(crate::plan::pipe::partner(rank, ranks.size()));
            mpi.on_stall(Box::new(move |error| {
                let error = error.within(format_args!("{name}, paired with {partner}"));
                // Had rank 0 been alive, its watchdog would have aborted by now.
                let for_root = rank == 1 && crate::interrupt::check().is_ok();
                Ok(conclude(&delivery, Some(error), for_root))
            }));
        }
        let progress = ranks.has_own_terminal().then(Progress::new);
        let ending = session.run(ranks, &journal, &mut |doing, done| {
            progress.iter().for_each(|progress| progress.show(doing, done));
            if ranks.mpi().is_some() && ranks.rank() == 0 {
                delivery.save_draft();
            }
        });
        drop(progress);
        Ok(conclude(&delivery, ending.err(), ranks.stands_in_for_root()))
    }
}

fn conclude(delivery: &Delivery, ending: Option<Error>, for_root: bool) -> Status {
    let status = delivery.deliver(ending.as_ref(), for_root);
    ending.iter().for_each(super::complain);
    status
}
