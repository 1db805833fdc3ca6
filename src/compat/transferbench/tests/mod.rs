//! Commands on made-up snapshots and results, for what the stand-in GPUs cannot be.

mod counting;
mod nics;
mod nodes;

use std::cell::RefCell;
use std::rc::Rc;

use super::cluster::{Cluster, Results};
use super::console::Console;
use super::variables::Variables;
use crate::engine::Settings;
use crate::plan::language::Inventory;
use crate::plan::presets::tests::node;
use crate::plan::{NicOptions, Test, Transfer};
use crate::report::{self, Status};
use crate::system::{System, Vendor};

/// Fills in a transfer's result.
type Measure = fn(&Transfer, &mut report::Transfer);

fn at_rate(result: &mut report::Transfer, gb_per_s: f64) {
    result.seconds = vec![result.bytes as f64 / gb_per_s / 1e9];
}

/// Eight gfx942 on two NUMA nodes.
fn mi300x() -> System {
    let mut system = node(8);
    system.gpu_runtime.iter_mut().for_each(|runtime| runtime.vendor = Vendor::Amd);
    for gpu in &mut system.gpus {
        (gpu.vendor, gpu.compute_units, gpu.host_addressable) = (Vendor::Amd, 304, true);
        (gpu.architecture, gpu.xccs) = ("gfx942:sramecc+:xnack-".into(), Some(8));
    }
    system
}

struct Outcome {
    status: u8,
    text: String,
    /// What reached the runner.
    batches: Vec<(Settings, Vec<Test>)>,
    nics: NicOptions,
}

/// `command` is as typed in a shell, but without quotes: assignments, then arguments.
fn run(systems: Vec<System>, command: &str, measure: Measure) -> Outcome {
    let (text, batches) = (Rc::new(RefCell::new(String::new())), Rc::new(RefCell::new(Vec::new())));
    let nics = Rc::new(RefCell::default());
    let (sink, log, latest) = (text.clone(), batches.clone(), nics.clone());
    let runner = Box::new(move |settings, nics: &NicOptions, tests: &[Test]| {
        log.borrow_mut().push((settings, tests.to_vec()));
        latest.replace(nics.clone());
        let result = |test: &Test| {
            let mut result = report::Test { status: Status::Pass, ..test.listing() };
            test.transfers.iter().zip(&mut result.transfers).for_each(|(t, r)| measure(t, r));
            if result.transfers.iter().any(|transfer| transfer.corrupt_iterations > 0) {
                result.status = Status::Corrupt;
            }
            result
        };
        Ok(Box::new(tests.iter().map(result).map(Ok).collect::<Vec<_>>().into_iter()) as Results)
    });
    let cluster = Cluster { inventory: Inventory::of(&systems), systems, runner, uses_mpi: false };
    let (assignments, arguments): (Vec<_>, Vec<_>) =
        command.split(' ').map(String::from).partition(|word| word.contains('='));
    let variables = Variables::new(|name| {
        assignments.iter().find_map(|one| Some(one.strip_prefix(name)?.strip_prefix('=')?.into()))
    });
    let console = Console::new(move |more| {
        sink.borrow_mut().push_str(more);
        Ok(())
    });
    let status = super::respond(&arguments, &cluster, &variables, &console);
    Outcome { status, text: text.take(), batches: batches.take(), nics: nics.take() }
}

impl Outcome {
    /// Expects lines with just these words, whatever the spaces and bars between them.
    #[track_caller]
    fn shows(&self, status: u8, lines: &[&str]) -> &Self {
        assert_eq!(self.status, status, "{}", self.text);
        let words =
            |line: &str| line.replace('│', " ").split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in lines {
            let is_there = self.text.lines().any(|line| words(line) == *expected);
            assert!(is_there, "no {expected:?} in:\n{}", self.text);
        }
        self
    }

    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.batches.iter().flat_map(|(_, tests)| tests).flat_map(|test| &test.transfers)
    }

    fn routes(&self) -> Vec<String> {
        self.transfers().map(|transfer| format!("{transfer:#}")).collect()
    }
}
