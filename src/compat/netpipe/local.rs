//! The ladder of the modules in which each rank works by itself, on one thread.

use super::options::{Options, REPEATS};
use super::screen::{Point, Screen};
use crate::compat::mean;
use crate::compat::meter::Meter;
use crate::engine::{Length, Pages, Settings};
use crate::error::{Error, Result};
use crate::plan;
use crate::ranks::Ranks;
use crate::report::{self, Status};
use crate::system::System;

const LEAST_REPEATS: u64 = 3;

pub(super) trait LocalWork {
    /// What the first size's repeats are reckoned from: the time of a call, and of a byte.
    const GUESSED_SECONDS: (f64, f64);
    /// The most that a trial moves, unless the repeats are given.
    const MOST_BYTES: u64;

    fn test(&self, bytes: u64, repeats: u64) -> plan::Test;

    /// Hears of each trial that passed on this rank.
    fn passed(&mut self, _result: &report::Transfer) {}
}

pub(super) fn climb<W: LocalWork>(
    mut work: W,
    sizes: &[u64],
    system: &System,
    options: &Options,
    ranks: &Ranks,
) -> Result<Status> {
    if options.plan.send_offset != options.plan.receive_offset {
        return Err(Error::input("without a partner, --soffset and --roffset need to be equal"));
    }
    let settings = Settings {
        length: Length::Iterations(1),
        warmups: 0,
        pages: Some(Pages::Small),
        ..Settings::default()
    };
    let at_least = |&bytes: &u64| work.test(bytes, options.plan.repeats.unwrap_or(1));
    let tests: Vec<_> = sizes.iter().map(at_least).collect();
    let mut meter = ranks.agree(Meter::new(system, settings, &tests))?;
    let mut screen = Screen::open(options, ranks, ranks.rank() == 0)?;
    let mut last_time = W::GUESSED_SECONDS.0 + W::GUESSED_SECONDS.1 * sizes[0] as f64;
    for &bytes in sizes {
        let filling = ((options.trial_seconds / last_time) as u64).min(W::MOST_BYTES / bytes);
        let repeats = options.plan.repeats.unwrap_or(filling.clamp(LEAST_REPEATS, *REPEATS.end()));
        let test = work.test(bytes, repeats);
        // Each trial's time on every rank. One starts when all ranks have told of the one before.
        let mut trials = Vec::new();
        ranks.barrier()?;
        for _ in 0..options.trials {
            let result = ranks.agree(meter.measure(&test))?;
            let transfer =
                result.as_ref().map(|result| &result.transfers[0]).inspect(|one| work.passed(one));
            trials
                .push(ranks.all_gather(
                    &transfer.map(|one| one.seconds[0] / (one.bytes / bytes) as f64),
                )?);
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
pub(super) fn own_cpu(ranks: &Ranks) -> Result<(System, u32)> {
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
