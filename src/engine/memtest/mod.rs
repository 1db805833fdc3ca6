//! The memory test of several memories at once, each on a thread of its own.

mod passes;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use self::passes::Passes;
use self::tally::Tally;
use crate::backends::{Hardware, SweptMemory};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::os::thread::Journal;
use crate::plan::memtest::{Level, Target};
use crate::report::{Limit, Status, Test};
use crate::system::System;
use crate::units::approximate_size;

#[derive(Clone, Copy)]
pub(crate) struct MemtestSettings {
    pub level: Level,
    pub seed: u32,
    /// The passes go on for this long. The first is always finished.
    pub duration: Duration,
}

/// Each memory's result so far, with the fraction of it that is done.
#[derive(Clone)]
pub(crate) struct MemtestResults(Journal<Vec<(Test, f64)>>);

impl MemtestResults {
    /// One that has neither ended nor found damage has the status `Interrupted`.
    pub(crate) fn tests(&self) -> Vec<Test> {
        self.0.edit(|all| all.iter().map(|(test, _)| test.clone()).collect())
    }

    pub(crate) fn done(&self) -> f64 {
        self.0.edit(|all| all.iter().map(|&(_, done)| done).fold(1.0, f64::min))
    }
}

pub(crate) struct MemoryTests {
    pub results: MemtestResults,
    must_stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    /// It is disconnected once every thread has ended.
    ended: Receiver<()>,
}

fn tally_of(target: &Target, system: &System) -> Tally {
    let gpu = system.gpus.get(target.location.index as usize);
    let limit = gpu.filter(|_| target.location.kind.is_on_gpu()).and_then(Limit::of_memory);
    Tally::new(target.clone(), limit)
}

fn take(hardware: &Hardware, targets: &[Target]) -> Vec<Result<Option<SweptMemory>>> {
    let take = |target: &Target| {
        (target.bytes > 0).then(|| hardware.swept_memory(target.location, target.bytes)).transpose()
    };
    targets.iter().map(take).collect()
}

impl MemoryTests {
    /// The tests as they are before anything runs.
    pub(crate) fn listing(targets: &[Target], system: &System) -> Vec<Test> {
        targets.iter().map(|target| tally_of(target, system).test(Status::Skipped, None)).collect()
    }

    /// Takes as much of each target as its memory gives, and starts sweeping it.
    pub(crate) fn start(
        hardware: &Hardware,
        targets: &[Target],
        settings: MemtestSettings,
    ) -> Self {
        Self::sweep(hardware, targets, take(hardware, targets), settings)
    }

    /// As [`Self::start`], but it refuses less than a size that the user gave.
    pub(crate) fn start_exact(
        hardware: &Hardware,
        targets: &[Target],
        settings: MemtestSettings,
    ) -> Result<Self> {
        let memories = take(hardware, targets);
        for (target, memory) in targets.iter().zip(&memories).filter(|(target, _)| target.is_exact)
        {
            if let Ok(Some(memory)) = memory
                && memory.bytes() < target.bytes
            {
                let [wanted, had] = [target.bytes, memory.bytes()].map(approximate_size);
                let text =
                    format!("{wanted} does not fit in {}, which gave {had}", target.location);
                return Err(Error::unavailable(text));
            }
        }
        Ok(Self::sweep(hardware, targets, memories, settings))
    }

    fn sweep(
        hardware: &Hardware,
        targets: &[Target],
        memories: Vec<Result<Option<SweptMemory>>>,
        settings: MemtestSettings,
    ) -> Self {
        let waiting = Self::listing(targets, &hardware.system).into_iter();
        let waiting = waiting.map(|test| (Test { status: Status::Interrupted, ..test }, 0.0));
        let results = MemtestResults(Journal::new(waiting.collect()));
        let (must_stop, (running, ended)) = (Arc::<AtomicBool>::default(), channel());
        let mut threads = Vec::new();
        for (index, (target, memory)) in targets.iter().zip(memories).enumerate() {
            let tally = tally_of(target, &hardware.system);
            let not_run = |status, why: String| {
                results.0.edit(|all| all[index] = (tally.test(status, Some(why)), 1.0));
            };
            let memory = match memory.map(|memory| memory.filter(|memory| memory.bytes() > 0)) {
                Ok(Some(memory)) => memory,
                Ok(None) => {
                    not_run(Status::Skipped, "none of its memory is free".into());
                    continue;
                }
                Err(error) => {
                    not_run(Status::Error, error.to_string());
                    continue;
                }
            };
            let (results, must_stop, running) =
                (results.clone(), must_stop.clone(), running.clone());
            let (start, tally) = (Instant::now(), tally.clone());
            let work = move || {
                let mut after_sweep = |tally: &Tally, of_pass: f64| {
                    let of_time = start.elapsed().div_duration_f64(settings.duration);
                    let done = (tally.passes as f64 + of_pass).min(of_time).min(1.0);
                    results
                        .0
                        .edit(|all| all[index] = (tally.test(Status::Interrupted, None), done));
                    let is_stopped = must_stop.load(Ordering::Relaxed);
                    if is_stopped { Err(Error::Interrupted) } else { interrupt::check() }
                };
                let test = Passes::new(&memory, tally, settings, &mut after_sweep).run();
                results.0.edit(|all| all[index] = (test, 1.0));
                drop(memory);
                drop(running);
            };
            match Builder::new().spawn(work) {
                Ok(thread) => threads.push(thread),
                Err(error) => not_run(Status::Error, format!("cannot start a thread: {error}")),
            }
        }
        Self { results, must_stop, threads, ended }
    }

    /// Whether all have ended, and freed their memory, within this time.
    pub(crate) fn wait(&self, time: Duration) -> bool {
        self.ended.recv_timeout(time) == Err(RecvTimeoutError::Disconnected)
    }

    /// Ends those that still run.
    pub(crate) fn finish(self) -> Vec<Test> {
        self.must_stop.store(true, Ordering::Relaxed);
        for thread in self.threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.results.tests()
    }
}
