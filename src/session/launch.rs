//! The life of a command on each of its ranks: join the others, work, and leave together.

use std::time::Duration;

use super::Sink;
use crate::error::{Error, Result};
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::watchdog;

/// How long a launcher's ranks get to arrive, unless `--timeout` is given.
const START_TIME: Duration = Duration::from_secs(120);

/// Runs `work` on this rank, and gives all ranks the same outcome.
///
/// `begin` is what needs no other rank. `ranks_by_default` is how many there are without a launcher
/// or a flag. If the machine stops the command before it has a report, the sink's files say so.
pub(crate) fn launch<T>(
    (options, ranks_by_default): (&RankOptions, u32),
    timeout: Duration,
    sink: &Sink,
    begin: impl FnOnce() -> Result<T>,
    work: impl FnOnce(T, &Ranks) -> Result<Status>,
) -> Result<Status> {
    watchdog::set_timeout(timeout);
    sink.start(options);
    let abandon = |error: &Error| sink.abandon(error);
    let begun = options.expected(ranks_by_default).and_then(|_| begin());
    let joined = match &begun {
        // A launcher's ranks join even then, so that they stop together and print the error once.
        Err(error) if options.launcher().is_none() => Err(error.clone()),
        _ => options.join_within(
            ranks_by_default,
            timeout,
            sink.given_timeout().unwrap_or(START_TIME),
        ),
    };
    let ranks = match joined {
        Ok(ranks) => ranks,
        Err(error) => return begun.and(Err(error)).inspect_err(abandon),
    };
    sink.set_ranks(&ranks);
    // What follows differs from command to command, so this must be the first exchange.
    let outcome = ranks
        .compare_plans(&sink.command(), &Default::default())
        .and_then(|()| ranks.agree(begun.and_then(|begun| sink.open().map(|()| begun))))
        .and_then(|begun| work(begun, &ranks));
    ranks.leave_with(outcome.inspect_err(abandon), options.exit_status)
}
