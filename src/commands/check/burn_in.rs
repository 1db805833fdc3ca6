//! What a burn-in adds to the rounds of a check: the load between them, and a record of the devices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::node::NodeCheck;
use super::state::State;
use crate::engine::memtest::MemoryTests;
use crate::interrupt;
use crate::judge::check::Outcome;
use crate::plan::RankTest;
use crate::plan::check::all_at_once;
use crate::plan::memtest::Target;
use crate::report::{PathKind, PathVerdict, Quantity, Status, Test};
use crate::session::{Context, Journal};
use crate::system::System;
use crate::system::survey::{Sample, Sampler};

const RECORD_INTERVAL: Duration = Duration::from_secs(1);
/// The load between two rounds lasts a tenth of the burn-in, up to this.
const MAX_LOAD_TIME: Duration = Duration::from_secs(30);

impl NodeCheck {
    /// Loads everything at once, and enters what that shows in the `round` before it.
    pub(super) fn load_all(&mut self, round: &mut [Outcome], context: &mut Context) {
        let Some(index) = round.iter().position(|one| one.path.kind == PathKind::AllAtOnce) else {
            return;
        };
        let (planned, duration) =
            (round[index].planned.clone(), self.criteria.burn_in.unwrap_or_default());
        // A device that failed by itself would only fail the load too.
        let has_failed = round.iter().any(|one| one.path.verdict == PathVerdict::Error);
        let Some(test) = planned.test.as_ref().filter(|_| !has_failed) else { return };
        let left = duration.saturating_sub(self.start.elapsed());
        let end = Instant::now() + (duration / 10).min(MAX_LOAD_TIME).min(left);
        let (start, test) = (self.start, RankTest::of(test, 0, 1));
        let (mut targets, mut sweeps) = (self.memory_targets(round), None);
        while interrupt::check().is_ok() {
            let mut step = |_| {
                context
                    .progress(&test.test.name, start.elapsed().div_duration_f64(duration).min(1.0));
            };
            let result = self.session.measure(&test, &mut step).own;
            let has_passed = result.status == Status::Pass;
            blame_parts(round, &result);
            self.enter(round, index, result, context);
            if !has_passed || Instant::now() >= end {
                break;
            }
            // The transfers have their buffers by now, and the memory test takes what they leave.
            sweeps.get_or_insert_with(|| self.sweep_beside_load(std::mem::take(&mut targets)));
        }
        let Some((indexes, sweeps)) = sweeps else { return };
        for (index, test) in indexes.into_iter().zip(self.finish_memory_tests(sweeps)) {
            match test.status {
                Status::Corrupt | Status::Error => self.enter(round, index, test, context),
                _ => self.state.edit(|state| state.count(&test)),
            }
        }
    }

    fn sweep_beside_load(&self, targets: Vec<(usize, Target)>) -> (Vec<usize>, MemoryTests) {
        let idle = targets.into_iter().filter(|(_, target)| target.is_undisturbed);
        let (indexes, mut targets): (Vec<_>, Vec<_>) = idle.unzip();
        let gpus: Vec<_> = targets.iter().map(|target| target.location.index).collect();
        let system = self.session.hardware.with_free_memory_of(&gpus);
        for target in &mut targets {
            let free = system.gpus[target.location.index as usize].free_bytes.unwrap_or(0);
            // The executors of the transfers need a little memory each time that they start.
            let tiles = (free - free / 16).min(target.bytes) / crate::integrity::TILE_BYTES;
            (target.bytes, target.is_undisturbed) = (tiles * crate::integrity::TILE_BYTES, false);
        }
        let sweeps = MemoryTests::start(
            &self.session.hardware,
            &targets,
            self.memtest_settings(Duration::MAX),
        );
        (indexes, sweeps)
    }
}

/// Gives each path whose transfers were damaged in the load those transfers as its result.
fn blame_parts(round: &mut [Outcome], load: &Test) {
    for (index, own) in all_at_once::parts(round.iter().map(|one| &*one.planned), load) {
        let outcome = &mut round[index];
        if own.iter().any(|transfer| transfer.corrupt_iterations > 0) {
            let (name, iterations) = (outcome.path.name.clone(), load.iterations);
            let status = Status::Corrupt;
            outcome.add_attempt(Test {
                name,
                status,
                iterations,
                transfers: own.into(),
                ..Test::default()
            });
        }
    }
}

/// Turns the samples of the devices into series.
pub(super) struct Recorder {
    state: Journal<State>,
    /// The name of each device in the series, by its key in a sample.
    names: BTreeMap<String, String>,
    start: Instant,
    last_sample: Instant,
    next_record: Instant,
    throttled_seconds: BTreeMap<String, f64>,
    errors_at_start: BTreeMap<String, u64>,
}

impl Recorder {
    pub(super) fn new(system: &System, state: Journal<State>, start: Instant) -> Self {
        // A card takes the name of the first GPU on it.
        let gpus = (0..system.gpus.len() as u32).rev();
        let gpus = gpus.map(|gpu| (system.card_of(gpu).to_owned(), format!("G{gpu}")));
        let ports = system.survey.iter().flat_map(|survey| survey.ports.keys());
        let names = gpus.chain(ports.map(|port| (port.clone(), port.clone()))).collect();
        let (throttled_seconds, errors_at_start) = Default::default();
        Self {
            state,
            names,
            start,
            last_sample: start,
            next_record: start,
            throttled_seconds,
            errors_at_start,
        }
    }

    pub(super) fn record(&mut self, sampler: &Sampler, sample: &Sample) {
        let now = Instant::now();
        let interval = now - std::mem::replace(&mut self.last_sample, now);
        for (device, state) in &sample.devices {
            if let Some(slowdowns) = state.slowdowns() {
                let lost = if slowdowns.is_empty() { 0.0 } else { interval.as_secs_f64() };
                *self.throttled_seconds.entry(device.clone()).or_default() += lost;
            }
        }
        if now < self.next_record {
            return;
        }
        self.next_record = now + RECORD_INTERVAL;
        let seconds = (now - self.start).as_secs_f64();
        for (device, state) in sampler.sample().devices {
            let Some(name) = self.names.get(&device) else { continue };
            let errors = state.counters.values().copied().reduce(u64::saturating_add).map(|all| {
                all.saturating_sub(*self.errors_at_start.entry(device.clone()).or_insert(all))
                    as f64
            });
            let values = [
                (Quantity::Celsius, state.celsius.map(f64::from)),
                (Quantity::Watts, state.watts.map(f64::from)),
                (Quantity::ClockMhz, state.clock_mhz.map(f64::from)),
                (Quantity::ThrottledSeconds, self.throttled_seconds.get(&device).copied()),
                (Quantity::Errors, errors),
            ];
            self.state.edit(|state| {
                for (quantity, value) in values {
                    value.into_iter().for_each(|value| {
                        state.history.add_point(quantity, name, [seconds, value])
                    });
                }
            });
        }
    }
}
