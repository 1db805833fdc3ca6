//! The one way to prepare, measure and save. A lone process is a cluster of one.
//!
//! [`launch`] joins the ranks, [`Session::prepare`] plans and checks a [`Workload`],
//! [`Session::measure`] runs one test, and the [`Sink`] saves what is known.

mod context;
mod figures;
mod launch;
mod merge;
mod outputs;
mod ports;
mod prepare;
mod request;
mod results;
mod sink;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use crate::os::thread::Journal;
pub use context::Observer;
pub(crate) use context::{Context, Progress};
pub(crate) use launch::launch;
pub(crate) use outputs::{HostLists, OutputOptions};
pub(crate) use prepare::{list_ranks, plan_offline};
pub(crate) use request::*;
pub(crate) use results::{Measurement, Reports};
pub(crate) use sink::{Sink, command_line};

use self::figures::Cells;
use self::merge::{Contribution, Detail};
use self::ports::PortWatch;
use self::results::Results;
use crate::backends::Hardware;
use crate::engine::{Engine, Measured, Settings};
use crate::error::Error;
use crate::judge::ports::{PortTally, PortUse};
use crate::plan::{RankPlan, RankTest};
use crate::ranks::Ranks;
use crate::report::{Note, Report, Test};
use crate::system::System;
use crate::units::SizeRange;
use crate::{interrupt, judge};

/// One rank's part of a plan that has passed every check on every rank, and the means to run it.
pub(crate) struct Session {
    /// It keeps its buffers from test to test.
    engine: Engine,
    pub hardware: Rc<Hardware>,
    pub ranks: Ranks,
    /// What each rank may use of its host.
    pub systems: Vec<System>,
    pub settings: Settings,
    pub dry_run: bool,
    pub plan: Arc<RankPlan>,
    cells: Cells,
    transfers_in_plan: usize,
    /// Those asked for, or the default as it was lowered to fit.
    pub sizes: SizeRange,
    /// What is known before measuring.
    pub report: Report,
}

impl Session {
    /// Runs the plan's tests in turn, or lists them in a dry run.
    pub(crate) fn run(mut self, context: &mut Context) -> Reports {
        let results = Journal::new(Results::new(&self));
        context.keep_drafts(&self, &results, Results::draft);
        let count = self.plan.rank_tests.len() as f64;
        let mut tally = PortTally::default();
        let ending =
            self.plan.clone().rank_tests.iter().enumerate().find_map(|(index, rank_test)| {
                let mut step =
                    |done| context.progress(&rank_test.test.name, (index as f64 + done) / count);
                step(0.0);
                let mut measurement =
                    self.measure_for_cells(rank_test, Some(index), &mut tally, &mut step);
                context.test_finished(measurement.test());
                let ending = measurement.ending.take();
                results.edit(|results| results.enter(measurement));
                ending
            });
        let (rank, mut culprits) = (self.ranks.rank(), tally.culprits(&self.systems));
        culprits.extend(self.plan.missing_ports.iter().filter(|_| !self.dry_run).cloned());
        // Freeing can hang as well, and the report must then say so.
        drop(self);
        let mut reports = results.edit(|results| results.reports(ending));
        ports::blame(&mut reports, rank, culprits);
        reports
    }

    /// Runs one test on all ranks together. `progress` hears what fraction of it is done.
    pub(crate) fn measure(
        &mut self,
        rank_test: &RankTest,
        progress: &mut dyn FnMut(f64),
    ) -> Measurement {
        self.measure_for_cells(rank_test, None, &mut PortTally::default(), progress)
    }

    /// Frees the buffers that the last test left, for a command that goes on without them.
    pub(crate) fn free_buffers(&mut self) {
        self.engine.free_buffers();
    }

    /// `index` is the test's place in the plan, by which the cells of a preset's tables know it.
    fn measure_for_cells(
        &mut self,
        rank_test: &RankTest,
        index: Option<usize>,
        tally: &mut PortTally,
        progress: &mut dyn FnMut(f64),
    ) -> Measurement {
        let measured = self.measure_here(rank_test, progress);
        let figures = index.map(|index| self.cells.read(index, &measured, rank_test.rank));
        let mut result =
            Measurement { own_figures: figures.unwrap_or_default(), ..Default::default() };
        if self.report.cluster.is_some() {
            self.gather(rank_test, &measured, tally, &mut result);
        }
        if result.ending.is_none() && !self.dry_run {
            result.ending = self.ranks.agree(interrupt::check()).err();
        }
        Measurement { own: measured.test, ..result }
    }

    /// This rank's result, spelled as if it had run alone.
    fn measure_here(&mut self, rank_test: &RankTest, progress: &mut dyn FnMut(f64)) -> Measured {
        let alone = rank_test.as_if_alone();
        if self.dry_run {
            return Measured {
                test: alone.listing(),
                common_span_seconds: None,
                iteration_bytes: 0,
                is_complete: false,
            };
        }
        let watch = PortWatch::start(rank_test, &self.systems);
        let mut measured = self.engine.measure(rank_test, progress);
        measured.test.notes.extend(watch.note());
        if rank_test.rank != 0 {
            let listing = alone.listing();
            measured.test.line = listing.line;
            for (result, listed) in measured.test.transfers.iter_mut().zip(listing.transfers) {
                result.spec = listed.spec;
            }
        }
        judge::annotate(&mut measured.test, &alone, &self.hardware.system);
        if measured.is_complete {
            judge::shortfalls::settle(&mut measured.test, self.plan.floor_gb_per_s);
        }
        measured
    }

    /// Brings every rank's result to rank 0.
    fn gather(
        &self,
        rank_test: &RankTest,
        measured: &Measured,
        tally: &mut PortTally,
        result: &mut Measurement,
    ) {
        let detail = Detail::of(rank_test, self.transfers_in_plan, self.plan.replicated);
        let ports =
            measured.is_complete.then(|| PortUse::of(rank_test, &measured.test, &self.systems));
        let figures = result.own_figures.clone();
        let own =
            Contribution::new(rank_test, measured, detail, figures, ports.unwrap_or_default());
        match self.ranks.gather(&own) {
            Ok(None) => {}
            Ok(Some(mut all)) => {
                result.whole_figures =
                    all.iter_mut().flat_map(|one| one.figures.drain(..)).collect();
                all.iter_mut().for_each(|one| tally.add(std::mem::take(&mut one.ports)));
                let mut test = merge::merge(measured, all, detail, &|rank| self.ranks.name(rank));
                // A line that names no rank runs on every one.
                test.line =
                    measured.test.line.clone().filter(|_| self.plan.replicated).or(test.line);
                result.whole = Some(test);
            }
            Err(error) => {
                result.whole =
                    (rank_test.rank == 0).then(|| without_the_others(&measured.test, &error));
                result.ending = Some(error);
            }
        }
    }
}

/// Rank 0's own result, in the place of a test whose other results never came.
fn without_the_others(own: &Test, error: &Error) -> Test {
    let mut test = Test { aggregate_gb_per_s: None, span_seconds: None, ..own.clone() };
    test.status = test.status.worse(error.status());
    test.reason = test.reason.or((*error != Error::Interrupted).then(|| error.to_string()));
    test.notes.push(Note::new("one-rank", "only rank 0's transfers are known"));
    test
}
