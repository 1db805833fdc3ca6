//! Standing in for TransferBench. `docs/transferbench.md` lists the differences.
//!
//! A command turns the `variables` into tests, `cluster` hands them to the session, `figures`
//! counts the results as TransferBench does, and the command lays them out.

mod bench;
mod cluster;
mod console;
mod figures;
mod help;
mod journal;
mod lines;
mod master;
mod mismatch;
mod nics;
mod options;
mod presets;
mod ranks;
mod results;
mod script;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod topology;
mod variables;
mod warnings;

use std::path::Path;
use std::rc::Rc;

use self::bench::Bench;
use self::cluster::Cluster;
use self::console::Console;
use self::lines::Lines;
use self::options::{Defaults, WORD_BYTES};
use self::ranks::TbRanks;
use self::variables::Variables;
use crate::error::{Error, Result};
use crate::plan::language::MAX_FILE_BYTES;
use crate::report::Status;
use crate::system::System;
use crate::units::parse_size;

/// The release whose surface this follows.
const VERSION: &str = "1.71.02";
const DEFAULT_BYTES: u64 = 256 << 20;
const FAILURE: u8 = 1;

/// Takes the arguments after the program's name, and returns the exit status.
pub(super) fn main(arguments: &[String]) -> u8 {
    crate::flag::rename(console::FLAG_NAMES);
    let look_up = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into());
    let (variables, mut console) = (Variables::new(look_up), Console::new(crate::console::print));
    let (tb_ranks, systems) = match assemble(arguments, &variables, &mut console) {
        Ok(assembled) => assembled,
        Err(error) => return conclude(Err(error), FAILURE, &console),
    };
    let status = respond(arguments, &Cluster::new(systems, tb_ranks.clone()), &variables, &console);
    tb_ranks.map_or(status, |tb_ranks| tb_ranks.leave(status, &console))
}

/// The other ranks, if there are any, and every rank's snapshot.
fn assemble(
    arguments: &[String],
    variables: &Variables,
    console: &mut Console,
) -> Result<(Option<Rc<TbRanks>>, Vec<System>)> {
    if arguments.first().is_some_and(|command| fixed_text(command).is_some()) {
        return Ok((None, vec![System::discover_host()]));
    }
    // The other presets leave the paths alone, and say so.
    let uses_storage = arguments
        .first()
        .is_none_or(|command| command == "nvme" || presets::find(command).is_none());
    let discover = || {
        let mut system = nics::filtered(System::discover(), variables)?;
        if uses_storage {
            storage::add_to(&mut system, variables)?;
        }
        Ok(system)
    };
    Ok(match TbRanks::join(variables, console, discover)? {
        Some((tb_ranks, systems)) => (Some(Rc::new(tb_ranks)), systems),
        None => (None, vec![discover()?]),
    })
}

/// The exit status, which is `failure` for all that did not pass and was not interrupted.
fn conclude(outcome: Result<Status>, failure: u8, console: &Console) -> u8 {
    match outcome {
        Ok(Status::Pass) => 0,
        Ok(_) => failure,
        Err(Error::Interrupted) => Status::Interrupted.exit_status(),
        Err(error) => {
            console.complain(&error);
            failure
        }
    }
}

fn respond(
    arguments: &[String],
    cluster: &Cluster,
    variables: &Variables,
    console: &Console,
) -> u8 {
    let execute = || {
        let prepare = |defaults| Bench::new(cluster, variables, console, defaults);
        let Some((command, rest)) = arguments.split_first() else {
            return overview(&prepare(Defaults::USUAL)?).map(|()| 0);
        };
        if let Some(text) = fixed_text(command) {
            return console.print(text).map(|()| 0);
        }
        console.print(banner(cluster))?;
        let size = rest.first().map(|text| size(text)).transpose()?;
        let words = rest.get(1..).unwrap_or_default().join(" ");
        if !words.is_empty() && !matches!(command.as_str(), "cmdline" | "dryrun") {
            console.remark(&format!("the arguments after the size have no effect: {words}"));
        }
        let fault = cluster.systems.iter().find_map(System::runtime_fault);
        fault.iter().for_each(|fault| console.remark(&fault.consequence()));
        match presets::find(command) {
            Some(preset) => {
                let bench = prepare(preset.defaults)?;
                let outcome = preset.execute(&bench, size);
                let whole = |status| if fault.is_some() { Status::Fail } else { status };
                Ok(conclude(outcome.map(whole), preset.failure, console))
            }
            None => {
                if let Some(dump) = variables.text("TB_DUMP_CFG_FILE") {
                    crate::input::check_is_not_output(command.as_ref(), dump.as_ref())?;
                }
                written_tests(&prepare(Defaults::USUAL)?, command, size, &words).map(|()| 0)
            }
        }
    };
    execute().unwrap_or_else(|error| conclude(Err(error), FAILURE, console))
}

fn fixed_text(command: &str) -> Option<String> {
    match command {
        "help" => Some(help::SAMPLE.into()),
        "envvars" => Some(variables::manual()),
        "presets" => Some(presets::manual()),
        "-h" | "--help" => Some(help::USAGE.into()),
        _ => None,
    }
}

fn banner(cluster: &Cluster) -> String {
    let mode = match cluster.ranks() {
        1 => "Single-node mode",
        _ if cluster.uses_mpi => "Multi-node via MPI",
        _ => "Multi-node via sockets",
    };
    let (own, rule) = (env!("CARGO_PKG_VERSION"), "=".repeat(109));
    format!("TransferBench v{VERSION} (busmark:{own}) (with MPI+NIC support) ({mode})\n{rule}\n")
}

fn overview(bench: &Bench) -> Result<()> {
    let style = bench.options.style;
    if !style.csv {
        bench.print(banner(bench.cluster) + help::USAGE)?;
    }
    let mut system = bench.cluster.first().clone();
    system.runtime_fault().iter().for_each(|fault| bench.console.remark(&fault.text));
    system.survey();
    bench.print(topology::render(&system, style.csv))
}

fn size(text: &str) -> Result<u64> {
    match parse_size(text).map_err(Error::input)? {
        bytes if bytes.is_multiple_of(WORD_BYTES.into()) => Ok(bytes),
        bytes => {
            Err(Error::input(format!("numBytesPerTransfer ({bytes}) must be a multiple of 4")))
        }
    }
}

fn written_tests(bench: &Bench, command: &str, size: Option<u64>, words: &str) -> Result<()> {
    let lines = match command {
        "cmdline" | "dryrun" if words.is_empty() => {
            let example = format!("{command} 64M \"1 4 (G0->G0->G1)\"");
            return Err(Error::input(format!(
                "{command} takes a size and a test, as in {example}"
            )));
        }
        "cmdline" | "dryrun" => Lines::read(command, &words.replace('\n', " "))?,
        path => Lines::read(path, &crate::input::read(Path::new(path), MAX_FILE_BYTES)?)?,
    };
    match command {
        "dryrun" => script::dry_run(bench, &lines),
        _ => script::run(bench, &lines, size.unwrap_or(DEFAULT_BYTES)),
    }
}
