//! Standing in for nvbandwidth 0.8 and 0.11.

mod cases;
mod cells;
mod figures;
mod json;
mod machine;
mod options;
mod output;
mod perf;
mod suite;
mod text;

use std::time::Duration;

use self::cases::Case;
use self::cells::{Cells, Planner};
use self::machine::Machine;
use self::options::{Options, Release, no_such_case};
use self::output::{Event, Output};
use self::suite::Suite;
use super::meter::Meter;
use crate::console::print;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::plan;
use crate::ranks::{RankOptions, Ranks};
use crate::report::Status;
use crate::session::{Sink, launch};
use crate::text::quoted;

/// How long the other ranks wait while rank 0 runs a case within its node.
const LOCAL_CASE_TIME: Duration = Duration::from_secs(3600);
/// Rank 0 gets the samples of a case up to these counts of ranks and of transfers.
const MAX_RANKS: u32 = 4096;
const MAX_TRANSFERS_ACROSS_RANKS: usize = 1 << 16;

/// A case that was asked for, with its cells or the reason for which it is waived.
type Planned<'a> = (&'a Case, Result<Cells, String>);

pub(super) fn main(arguments: &[String]) -> Result<Status> {
    let Some(options) = Options::read(arguments)? else { return Ok(Status::Skipped) };
    let (joining, timeout) = (RankOptions::default(), Settings::DEFAULT_TIMEOUT);
    let cases = Case::all(joining.expected(1).is_ok_and(|ranks| ranks > Some(1)));
    if options.list {
        return print(&text::listing(&cases, &options)).map(|()| Status::Skipped);
    }
    let work = |(), ranks: &Ranks| {
        let mut output = Output::new(&options, ranks.rank() != 0);
        output.add(&Event::Started)?;
        let ending = match options.version {
            true => Ok(Status::Skipped),
            false => run(&cases, &options, ranks, &mut output),
        };
        output.close(ending)
    };
    // A launcher may also start one process on each node, to check each by itself.
    match options.choose(&cases).is_ok_and(|all| all.iter().flatten().any(|case| case.is_multinode))
    {
        true => launch((&joining, 1), timeout, &Sink::silent(), || Ok(()), work),
        false => work((), &Ranks::alone(timeout)?),
    }
}

fn run(cases: &[Case], options: &Options, ranks: &Ranks, output: &mut Output) -> Result<Status> {
    let (chosen, speaks) = (options.choose(cases)?, ranks.rank() == 0);
    options.check_ranks(ranks.size())?;
    if speaks {
        options.warn_of_idle_flags(&Vec::from_iter(chosen.iter().flatten().copied()));
    }
    let machine = &Machine::discover(options, ranks)?;
    output.add(&Event::Machine(machine))?;
    let with_cells = |case| (case, Planner { case, machine, options }.cells());
    let planned: Vec<Result<Planned, _>> =
        chosen.into_iter().map(|one| one.map(with_cells)).collect();
    let meter = Meter::new(
        &machine.system,
        options.settings(),
        tests(planned.iter().flatten().filter(|(case, _)| speaks && !case.is_multinode)),
    );
    let mut local = Suite::new(ranks.agree(meter)?, machine, options);
    let (mut status, mut unknown, mut waivers) = (Status::Skipped, Vec::new(), Vec::new());
    for choice in &planned {
        match choice {
            Err(name) => {
                unknown.push(quoted(name));
                output.add(&Event::Unknown(name))?;
            }
            Ok((case, Ok(cells))) if case.is_multinode => {
                let mut suite =
                    Suite::new(meter_across(ranks, cells, machine, options)?, machine, options);
                suite.run(case, cells, output)?;
                status = status.worse(suite.meter.status);
            }
            Ok((case, cells)) => {
                let ran = match cells {
                    _ if !speaks => Ok(()),
                    Ok(cells) => local.run(case, cells, output),
                    Err(reason) => {
                        waivers.push(format!("{} was waived: {reason}", case.name));
                        output.add(&Event::Waived { name: &case.name, reason })
                    }
                };
                ranks.with_timeout(LOCAL_CASE_TIME).agree(ran)?;
            }
        }
    }
    output.add(&Event::Finished)?;
    let status = status.worse(local.meter.status);
    // The exit status is 0, so a check that expects a matrix would pass in silence.
    if !options.testcase.is_empty() || status == Status::Skipped {
        waivers.iter().for_each(|waiver| super::warn(waiver));
    }
    match status.exit_status() {
        0 if !unknown.is_empty() => Err(no_such_case(&unknown.join(", "))),
        _ => Ok(status),
    }
}

fn tests<'a>(
    planned: impl Iterator<Item = &'a Planned<'a>>,
) -> impl Iterator<Item = &'a plan::Test> {
    planned.flat_map(|(_, cells)| cells).flat_map(|cells| &cells.tests).map(|(_, test)| test)
}

/// Each rank keeps only its own GPU, which the tests call GPU 0.
fn meter_across(
    ranks: &Ranks,
    cells: &Cells,
    machine: &Machine,
    options: &Options,
) -> Result<Meter> {
    let tests = cells.tests.iter().map(|(_, test)| test);
    let transfers: usize = tests.clone().map(|test| test.transfers.len()).sum();
    if ranks.size() > MAX_RANKS || transfers > MAX_TRANSFERS_ACROSS_RANKS {
        return Err(Error::input(format!(
            "a multinode case takes at most {MAX_RANKS} ranks and {MAX_TRANSFERS_ACROSS_RANKS} copies, \
             not {} and {transfers}; --targetNumPairs runs fewer pairs",
            ranks.size()
        )));
    }
    let mut system = machine.system.clone();
    ranks.agree(system.select_gpus(&[machine.processes[ranks.rank() as usize].gpu]))?;
    Meter::among(ranks, &system, options.settings(), tests)
}
