//! Standing in for rocm-bandwidth-test 2.6.

mod devices;
mod layout;
mod options;

use self::devices::{Device, Machine};
use self::options::Options;
use super::meter::{self, Meter};
use super::{copies, mean};
use crate::commands::exit_status;
use crate::console::print;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::{self, ExecutorKind, Location};
use crate::report::{self, Status};

/// A copy between two devices, by their numbers.
#[derive(Clone, Copy, PartialEq)]
struct Path {
    from: usize,
    to: usize,
    two_way: bool,
}

/// In seconds.
#[derive(Clone, Copy)]
struct Timing {
    counted_bytes: u64,
    mean: f64,
    least: f64,
}

struct Measured {
    path: Path,
    /// For each size, unless its copy failed.
    timings: Vec<(u64, Option<Timing>)>,
}

impl Timing {
    fn of(path: Path, result: &report::Test) -> Self {
        let copies = &result.transfers;
        let samples = 0..copies[0].seconds.len();
        let mut times: Vec<_> = samples.map(|sample| copies::span(copies, sample, 1)).collect();
        times.sort_by(f64::total_cmp);
        // The slowest is taken for the warm-up.
        times.truncate(times.len().max(2) - 1);
        // A copy within one device counts its reads and its writes.
        let ways = if path.two_way || path.from == path.to { 2 } else { 1 };
        Self { counted_bytes: ways * copies[0].bytes, mean: mean(&times), least: times[0] }
    }

    fn rate(&self, seconds: f64) -> f64 {
        crate::stats::gb_per_s(self.counted_bytes, seconds).unwrap_or(0.0)
    }
}

/// Its releases since ROCm 7 run plug-ins, of which `tb` is TransferBench.
pub(super) fn main(arguments: &[String]) -> u8 {
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    match words[..] {
        ["run", "tb", ..] => super::transferbench::main(&arguments[2..]),
        ["plugin", "--run" | "-r", "tb", ..] => super::transferbench::main(&arguments[3..]),
        ["run" | "plugin", ..] => exit_status(Err(Error::input(
            "of the plug-in commands, only `run tb` and `plugin --run tb` are supported",
        ))),
        _ => exit_status(run(arguments)),
    }
}

fn run(arguments: &[String]) -> Result<Status> {
    let Some(options) = super::parse::<Options>("rocm-bandwidth-test", arguments)? else {
        return Ok(Status::Skipped);
    };
    options.check()?;
    let mut text = layout::banner(arguments);
    if options.version {
        return print(&text).map(|()| Status::Skipped);
    }
    let mut system = copies::discover_gpus()?;
    system.survey();
    let machine = &Machine::new(system);
    if options.devices || options.topology {
        text += &layout::inventory(machine);
        if options.topology {
            text.extend(
                [layout::access, layout::link_types, layout::distances].map(|of| of(machine)),
            );
        }
        return print(&text).map(|()| Status::Skipped);
    }

    let (measured, status) = measure(&options, machine, &paths(&options, machine)?)?;
    if options.shows_matrix() {
        text += &(layout::device_list(machine, &measured) + &layout::access(machine));
        if !options.validate {
            text += &layout::distances(machine);
        }
        let each_way = measured.chunk_by(|a, b| a.path.two_way == b.path.two_way);
        text.extend(each_way.map(|paths| layout::results(machine, paths, options.validate)));
    } else {
        text.extend(measured.iter().map(|path| layout::curve(machine, path)));
        text += "\n";
    }
    print(&text).map(|()| status)
}

/// The one-way paths come first.
fn paths(options: &Options, machine: &Machine) -> Result<Vec<Path>> {
    let all: Vec<_> = (0..machine.devices.len()).collect();
    let named = options.sources.iter().chain(&options.destinations).chain(&options.both_ways);
    if let Some(missing) = named.into_iter().find(|&&index| index >= all.len()) {
        let last = all.len() - 1;
        return Err(Error::input(format!(
            "no device {missing}: the last is {last}; -e lists them"
        )));
    }
    let (one_way, two_way) = ((&all, &all, false), (&all, &all, true));
    let requests = match options {
        _ if !options.sources.is_empty() => vec![(&options.sources, &options.destinations, false)],
        _ if options.names_devices() => vec![(&options.both_ways, &options.both_ways, true)],
        Options { all_two_way: true, .. } => vec![two_way],
        Options { all_one_way: true, .. } | Options { validate: true, .. } => vec![one_way],
        _ => vec![one_way, two_way],
    };
    let mut paths = Vec::new();
    for (sources, destinations, two_way) in requests {
        for (&from, &to) in sources.iter().flat_map(|a| destinations.iter().map(move |b| (a, b))) {
            let ends @ [source, destination] = [from, to].map(|index| machine.devices[index]);
            let is_mirror = from == to || paths.contains(&Path { from: to, to: from, two_way });
            if matches!(ends, [Device::Cpu(_), Device::Cpu(_)]) || (two_way && is_mirror) {
                continue;
            }
            if machine.are_joined(source, destination) {
                paths.push(Path { from, to, two_way });
            } else if options.names_devices() {
                return Err(Error::input(format!(
                    "devices {from} and {to} have no access to each other"
                )));
            }
        }
    }
    if paths.is_empty() {
        return Err(Error::input("nothing to copy: a copy needs a GPU, and -b two devices"));
    }
    Ok(paths)
}

fn test(machine: &Machine, path: Path, bytes: u64) -> plan::Test {
    let (host_kind, gpu_kind) = options::pools();
    let [from, to] = [path.from, path.to].map(|index| match machine.devices[index] {
        Device::Cpu(node) => Location::new(host_kind, node),
        Device::Gpu(gpu) => Location::new(gpu_kind, gpu),
    });
    let copy = |(from, to): (Location, Location)| {
        let gpu = if from.kind.is_on_gpu() { from.index } else { to.index };
        copies::copy((from, to), (ExecutorKind::Dma, gpu), bytes, 1)
    };
    let ways = [(from, to)].into_iter().chain(path.two_way.then_some((to, from)));
    meter::test(&format!("device {} to device {}", path.from, path.to), ways.map(copy).collect())
}

fn measure(
    options: &Options,
    machine: &Machine,
    paths: &[Path],
) -> Result<(Vec<Measured>, Status)> {
    let (sizes, iterations) = (options.sizes(), options.iterations()?);
    let tests_of = |&path| sizes.iter().map(move |&bytes| test(machine, path, bytes));
    let tests: Vec<_> = paths.iter().flat_map(tests_of).collect();
    let settings =
        Settings { length: Length::Iterations(iterations), warmups: 0, ..Settings::default() };
    let (mut meter, mut measured) = (Meter::new(&machine.system, settings, &tests)?, Vec::new());
    for (&path, tests) in paths.iter().zip(tests.chunks(sizes.len())) {
        let mut timings = Vec::new();
        for (&bytes, test) in sizes.iter().zip(tests) {
            timings.push((bytes, meter.measure(test)?.map(|result| Timing::of(path, &result))));
            print(&".".repeat(iterations as usize / 2))?;
        }
        measured.push(Measured { path, timings });
    }
    Ok((measured, meter.status))
}
