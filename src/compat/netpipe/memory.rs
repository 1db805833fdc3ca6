//! NPmemcpy: each rank copies within its own memory, on one thread.

use super::options::{Operation, Options, REPEATS};
use super::screen::{Point, Screen};
use crate::compat::mean;
use crate::compat::meter::{self, Meter};
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, Transfer, Tuning};
use crate::ranks::Ranks;
use crate::report::Status;
use crate::system::System;

/// What the first size's count of copies is reckoned from: a call, and a slow memory.
const GUESSED_SECONDS: (f64, f64) = (100e-9, 1e-9);
const LEAST_REPEATS: u64 = 3;

pub(super) fn run(options: &Options, ranks: &Ranks) -> Result<Status> {
    if options.plan.send_offset != options.plan.receive_offset {
        return Err(Error::input("NPmemcpy needs --soffset and --roffset to be equal"));
    }
    let (system, node) = ranks.agree(own_cpu(ranks))?;
    let sizes = options.sizes();
    let settings = Settings { length: Length::Iterations(1), warmups: 0, ..Settings::default() };
    let at_least = |&bytes: &u64| test(options, node, bytes, options.plan.repeats.unwrap_or(1));
    let tests: Vec<_> = sizes.iter().map(at_least).collect();
    let mut meter = ranks.agree(Meter::new(&system, settings, &tests))?;
    let mut screen = Screen::open(options, ranks)?;

    let mut last_time = GUESSED_SECONDS.0 + GUESSED_SECONDS.1 * sizes[0] as f64;
    for bytes in sizes {
        let filling =
            ((options.trial_seconds / last_time) as u64).clamp(LEAST_REPEATS, *REPEATS.end());
        let repeats = options.plan.repeats.unwrap_or(filling);
        let test = test(options, node, bytes, repeats);
        // Each trial's time on every rank. One starts when all ranks have told of the one before.
        let mut trials = Vec::new();
        ranks.barrier()?;
        for _ in 0..options.trials {
            let result = ranks.agree(meter.measure(&test))?;
            trials.push(ranks.all_gather(&result.map(|result| result.transfers[0].seconds[0]))?);
        }
        let slowest =
            |times: &Vec<Option<f64>>| times.iter().try_fold(0.0, |a, &b| Some(b?.max(a)));
        let seconds = trials.iter().map(slowest).collect::<Option<Vec<_>>>();
        last_time = seconds.as_deref().map_or(2.0 * last_time, mean);
        screen.add(&Point {
            bytes,
            repeats,
            streams: ranks.size().into(),
            seconds: seconds.unwrap_or_default(),
            failures: trials.iter().flatten().filter(|time| time.is_none()).count() as u64,
        });
    }
    screen.close(true).map(|()| meter.status)
}

/// This host with one CPU left, and its node. Ranks that the launcher did not bind would otherwise
/// all take the first.
fn own_cpu(ranks: &Ranks) -> Result<(System, u32)> {
    let mut system = System::discover_host();
    let nodes = system.numa_nodes.iter().enumerate().filter(|(_, node)| node.memory_allowed);
    let mut places: Vec<_> = nodes
        .flat_map(|(index, node)| {
            node.cpus.iter().zip(0..).map(move |(&cpu, order)| (order, index, cpu))
        })
        .collect();
    // The first of each node, then the second, so that cores fill before their siblings.
    places.sort_unstable();
    let none = || Error::failed("no NUMA node has both a CPU and memory for this process");
    let &(_, index, cpu) = places.iter().cycle().nth(ranks.place_on_host()).ok_or_else(none)?;
    (system.numa_nodes[index].cpus, system.numa_nodes[index].cores) = (vec![cpu], 1);
    Ok((system, index as u32))
}

fn test(options: &Options, node: u32, bytes: u64, repeats: u64) -> plan::Test {
    let memory = [Location::new(MemoryKind::Pageable, node)];
    let unless = |operation| if options.operation == operation { &[][..] } else { &memory };
    let (sources, destinations) = (unless(Operation::Write), unless(Operation::Read));
    let transfer = Transfer {
        workers: Some(1),
        tuning: Tuning {
            offset: options.plan.send_offset,
            sub_iterations: Some(repeats as u32),
            libc: options.operation == Operation::Memcpy,
            ..Tuning::default()
        },
        ..Transfer::new(sources, ExecutorId::new(ExecutorKind::Cpu, node), destinations, bytes)
    };
    meter::test(&format!("{bytes} bytes"), vec![transfer])
}
