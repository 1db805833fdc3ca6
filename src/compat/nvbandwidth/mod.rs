//! Standing in for nvbandwidth 0.8.

mod cases;
mod figures;
mod json;
mod machine;
mod options;
mod text;

use std::io::Write;

use self::cases::{Case, Cells};
use self::figures::{Matrix, Reading};
use self::machine::Machine;
use self::options::{DEFAULT_MIB, Options};
use super::copies;
use super::meter::Meter;
use crate::console::print;
use crate::error::{Error, Result};
use crate::plan::{self, Transfer};
use crate::report::{self, Status};
use crate::text::quoted;

const VERSION: &str = "v0.8";
const BUILD: &str = concat!("busmark-", env!("CARGO_PKG_VERSION"));
const SMALL_BUFFER_NOTE: &str = "NOTE: You have chosen a buffer size that is smaller than the \
    default buffer size. It is suggested to use the default buffer size (64MB) to achieve maximal \
    peak bandwidth.";

/// What both forms of output are made from.
enum Event<'a> {
    SmallBuffer,
    Machine(Machine),
    Unknown(&'a str),
    Waived(&'a str),
    Running(&'a str),
    Samples(String),
    Measured { case: &'a Case, matrices: Vec<Matrix>, failure: Option<&'static str> },
    Finished,
}

struct Output<'a> {
    options: &'a Options,
    /// Held back for the JSON document.
    events: Vec<Event<'a>>,
}

impl<'a> Output<'a> {
    fn add(&mut self, event: Event<'a>) -> Result<()> {
        if self.options.json {
            self.events.push(event);
            return Ok(());
        }
        let text = text::of(&event, self.options);
        // Checks written for 0.4 name their cases, and read all that follows a matrix as rates.
        if matches!(event, Event::Finished) && !self.options.testcase.is_empty() {
            let _ = std::io::stderr().write_all(text.as_bytes());
            return Ok(());
        }
        print(&text)
    }
}

pub(super) fn main(arguments: &[String]) -> Result<Status> {
    let Some(options) = super::parse::<Options>("nvbandwidth", arguments)? else {
        return Ok(Status::Skipped);
    };
    let cases = Case::all();
    if options.list {
        return print(&(text::banner() + &listing(&cases))).map(|()| Status::Skipped);
    }
    let mut output = Output { options: &options, events: Vec::new() };
    if !options.json {
        return print(&text::banner()).and_then(|()| run(&cases, &mut output));
    }
    if options.perf_formatter {
        super::warn("--perfFormatter has no effect on JSON");
    }
    let result = run(&cases, &mut output);
    print(&json::document(&output.events, result.as_ref().err(), &options))?;
    result
}

fn listing(cases: &[Case]) -> String {
    let entry = |(index, case): (usize, &Case)| {
        format!("{index}, {}:\n\t{}\n\n", case.name, case.description())
    };
    let mut text = String::from("Index, Name:\n\tDescription\n=======================\n");
    text.extend(cases.iter().enumerate().map(entry));
    text
}

fn run<'a>(cases: &'a [Case], output: &mut Output<'a>) -> Result<Status> {
    let options = output.options;
    let chosen = options.choose(cases)?;
    let system = copies::discover_gpus()?;
    if options.buffer_mib < DEFAULT_MIB {
        output.add(Event::SmallBuffer)?;
    }
    output.add(Event::Machine(Machine::of(&system)))?;

    let with_cells = |case: &'a Case| (case, case.cells(&system, options));
    let planned: Vec<_> = chosen.into_iter().map(|choice| choice.map(with_cells)).collect();
    let tests = planned.iter().flatten().flat_map(|(_, cells)| tests_in(cells));
    let meter = Meter::new(&system, options.settings(), tests)?;
    let mut suite = Suite { meter, earlier: Vec::new() };
    let (mut unknown, mut waived) = (Vec::new(), Vec::new());
    for choice in &planned {
        match choice {
            Err(name) => {
                unknown.push(quoted(name));
                output.add(Event::Unknown(name))?;
            }
            Ok((case, cells)) if tests_in(cells).next().is_none() => {
                waived.push(case.name.as_str());
                output.add(Event::Waived(&case.name))?;
            }
            Ok((case, cells)) => suite.run(case, cells, output)?,
        }
    }
    output.add(Event::Finished)?;

    // A check that finds no matrix to judge would pass, so the exit status has to tell.
    match suite.meter.status {
        status if status.exit_status() != 0 => Ok(status),
        _ if !unknown.is_empty() => {
            Err(Error::input(format!("no test case {}; --list shows them", unknown.join(", "))))
        }
        status
            if !waived.is_empty() && (!options.testcase.is_empty() || status != Status::Pass) =>
        {
            Err(Error::input(format!("{} cannot run: no two GPUs are peers", waived.join(", "))))
        }
        status => Ok(status),
    }
}

fn tests_in(cells: &Cells) -> impl Iterator<Item = &plan::Test> {
    cells.iter().flatten().flatten()
}

struct Suite<'a> {
    meter: Meter,
    /// With one GPU, the cases for all GPUs are the very transfers of those for one. They share
    /// the measurement.
    earlier: Vec<(&'a [Transfer], report::Test)>,
}

impl<'a> Suite<'a> {
    fn measure(&mut self, test: &'a plan::Test) -> Result<Option<report::Test>> {
        // A case that is named twice runs twice.
        if !self.earlier.iter().any(|(same, it)| *same == test.transfers && it.name == test.name)
            && let Some((_, result)) = self.earlier.iter().find(|(same, _)| *same == test.transfers)
        {
            let shared = report::Test { name: test.name.clone(), ..result.clone() };
            self.earlier.push((&test.transfers, shared.clone()));
            return Ok(Some(shared));
        }
        let result = self.meter.measure(test)?;
        self.earlier.extend(result.clone().map(|result| (&test.transfers[..], result)));
        Ok(result)
    }

    fn run<'o>(&mut self, case: &'o Case, cells: &'a Cells, output: &mut Output<'o>) -> Result<()> {
        let options = output.options;
        output.add(Event::Running(&case.name))?;
        let empty = |cases::Heading { key, title }| Matrix {
            key,
            title,
            rows: cells.iter().map(|row| vec![None; row.len()]).collect(),
        };
        let mut matrices: Vec<_> = case.headings().into_iter().map(empty).collect();
        let mut failure = None;
        for (row, tests) in cells.iter().enumerate() {
            for (column, planned) in tests.iter().enumerate() {
                let Some(planned) = planned else { continue };
                let Some(result) = &self.measure(planned)? else {
                    failure = Some("a copy corrupted its data or did not finish");
                    continue;
                };
                let reading = Reading { case, options, planned, result };
                for (matrix, figure) in matrices.iter_mut().zip(reading.figures()) {
                    matrix.rows[row][column] = Some(figure);
                }
                if options.verbose {
                    output.add(Event::Samples(reading.sample_lines()))?;
                }
            }
        }
        output.add(Event::Measured { case, matrices, failure })
    }
}
