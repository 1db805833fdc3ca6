//! Standing in for nvbandwidth 0.8.

mod cases;
mod figures;
mod json;
mod machine;
mod text;

use std::io::Write;

use clap::value_parser;

use self::cases::{Case, Cells};
use self::figures::{Matrix, Reading};
use self::machine::Machine;
use super::meter::{self, Meter};
use crate::cli::output::print;
use crate::engine::{Length, Settings, Verify};
use crate::error::{Error, Result};
use crate::plan::{self, Transfer};
use crate::report::{self, Status};
use crate::text::{printable, quoted};

const VERSION: &str = "v0.8";
const BUILD: &str = concat!("busmark-", env!("CARGO_PKG_VERSION"));
const DEFAULT_MIB: u32 = 512;
const SMALL_BUFFER_NOTE: &str = "NOTE: You have chosen a buffer size that is smaller than the \
    default buffer size. It is suggested to use the default buffer size (64MB) to achieve maximal \
    peak bandwidth.";

/// busmark in place of nvbandwidth
#[derive(clap::Parser)]
#[command(infer_long_args = true, allow_negative_numbers = true, max_term_width = 100)]
struct Options {
    /// The size of each copy
    #[arg(short, long = "bufferSize", value_name = "MIB", default_value_t = DEFAULT_MIB)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    buffer_mib: u32,

    /// Show the test cases
    #[arg(short, long)]
    list: bool,

    /// Run only these cases, given by name or index
    #[arg(short, long, value_name = "CASE", num_args = 1..)]
    testcase: Vec<String>,

    /// Run only the cases whose names start with one of these
    #[arg(short, long = "testcasePrefixes", value_name = "PREFIX", num_args = 1..)]
    #[arg(conflicts_with = "testcase")]
    prefixes: Vec<String>,

    /// Also show each sample, and each matrix's spread
    #[arg(short, long)]
    verbose: bool,

    /// Check nothing that arrives
    #[arg(short, long = "skipVerification")]
    skip_verification: bool,

    /// Keep host memory within the NUMA nodes that the process is bound to
    #[arg(short, long = "disableAffinity")]
    disable_affinity: bool,

    /// Timed samples for each figure
    #[arg(short = 'i', long = "testSamples", value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    samples: u32,

    /// Show the samples' mean, not their median
    #[arg(short = 'm', long = "useMean")]
    use_mean: bool,

    /// Write one JSON document
    #[arg(short, long)]
    json: bool,

    /// Copies in each sample
    #[arg(long = "loopCount", value_name = "N", default_value_t = 16)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    loop_count: u32,

    /// Write each sum as an `&&&& PERF` line
    #[arg(long = "perfFormatter")]
    perf_formatter: bool,
}

impl Options {
    fn bytes(&self) -> u64 {
        u64::from(self.buffer_mib) << 20
    }

    fn settings(&self) -> Settings {
        Settings {
            length: Length::Iterations(self.samples.into()),
            warmups: 1,
            verify: if self.skip_verification { Verify::Off } else { Verify::Every },
            ..Settings::default()
        }
    }

    /// The cases asked for, in order. `Err` holds a name that matches none.
    fn choose<'a>(&'a self, cases: &'a [Case]) -> Result<Vec<Result<&'a Case, &'a str>>> {
        if !self.testcase.is_empty() {
            let find = |name: &'a String| {
                let by_index = name.parse().ok().and_then(|index: usize| cases.get(index));
                by_index.or(cases.iter().find(|case| case.name == *name)).ok_or(name.as_str())
            };
            return Ok(self.testcase.iter().map(find).collect());
        }
        let is_idle = |prefix: &&String| !cases.iter().any(|case| case.name.starts_with(*prefix));
        if let Some(prefix) = self.prefixes.iter().find(is_idle) {
            return Err(Error::input(format!("no test case starts with {}", quoted(prefix))));
        }
        let is_wanted = |case: &&Case| {
            self.prefixes.is_empty() || self.prefixes.iter().any(|one| case.name.starts_with(one))
        };
        Ok(cases.iter().filter(is_wanted).map(Ok).collect())
    }
}

/// What both forms of output are made from.
enum Event<'a> {
    SmallBuffer,
    Machine(Machine),
    Unknown { name: &'a str, message: String },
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
    let system = meter::discover_gpus()?;
    if options.buffer_mib < DEFAULT_MIB {
        output.add(Event::SmallBuffer)?;
    }
    output.add(Event::Machine(Machine::of(&system)))?;

    let with_cells = |case: &'a Case| (case, case.cells(&system, options));
    let planned: Vec<_> = chosen.into_iter().map(|choice| choice.map(with_cells)).collect();
    let tests = planned.iter().flatten().flat_map(|(_, cells)| tests_in(cells));
    let session = meter::session(&system, options.settings(), tests)?;
    let mut suite = Suite { meter: Meter::new(&session), earlier: Vec::new() };
    let (mut unknown, mut waived) = (Vec::new(), Vec::new());
    for choice in &planned {
        match choice {
            Err(name) => {
                unknown.push(quoted(name));
                output.add(Event::Unknown { name, message: not_found(name) })?;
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

fn not_found(name: &str) -> String {
    match name.parse::<i64>() {
        Ok(_) => format!("Testcase index {name} out of bound!"),
        Err(_) => format!("Testcase {} not found!", printable(name)),
    }
}

struct Suite<'a> {
    meter: Meter<'a>,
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
