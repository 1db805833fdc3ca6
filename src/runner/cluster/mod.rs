//! Runs a plan on all ranks in step, and brings the results to rank 0.

mod figures;
mod merge;
mod planning;
#[cfg(test)]
mod tests;

pub(crate) use planning::{ClusterPlanner, Intent};

use self::figures::{Cells, Figures};
use self::merge::{Contribution, Detail};
use super::Progress;
use crate::backends::{Hardware, Provider};
use crate::engine::{Engine, Measured, Settings};
use crate::error::{Error, Result};
use crate::plan::{Part, Share};
use crate::ranks::Ranks;
use crate::report::{Note, Report, Status, Test};
use crate::system::System;
use crate::units::SizeRange;
use crate::{interrupt, judge};

/// One rank's part of a plan that has passed every check on every rank.
pub(crate) struct ClusterSession {
    pub ranks: Ranks,
    /// What each rank may use of its host.
    pub systems: Vec<System>,
    pub hardware: Hardware,
    pub settings: Settings,
    pub part: Part,
    /// The sizes that all ranks settled on.
    pub sizes: SizeRange,
    /// What is known before measuring.
    pub report: Report,
    pub save_draft: Option<SaveDraft>,
}

/// Is offered the report of all ranks before each test, as it would be if they were killed in it.
pub(crate) type SaveDraft = Box<dyn Fn(&dyn Fn() -> Report)>;

/// What a run came to.
pub(crate) struct Reports {
    /// What this rank executed, as if it had been alone.
    pub own: Report,
    /// On rank 0: what all did.
    pub whole: Option<Report>,
    /// Why the ranks could not go on, if they could not.
    pub ending: Option<Error>,
}

/// The results so far, on the way to a report.
#[derive(Clone, Default)]
struct Results {
    tests: Vec<Test>,
    figures: Figures,
}

/// Gathers one test after another.
pub(crate) struct Collector<'a> {
    session: &'a ClusterSession,
    engine: Engine<'a>,
    cells: Cells<'a>,
    transfers_in_plan: usize,
    own: Results,
    whole: Results,
    statuses: Vec<Status>,
}

impl ClusterSession {
    /// The reports of a dry run.
    pub(crate) fn list(&self) -> Reports {
        let mut collector = self.collector(&self.hardware);
        let ending =
            self.part.shares.iter().try_for_each(|share| collector.enter(share, unmeasured(share)));
        collector.close(ending.err())
    }

    pub(crate) fn run(&self, progress: Progress) -> Reports {
        self.run_on(&self.hardware, progress)
    }

    pub(crate) fn run_on(&self, provider: &dyn Provider, progress: Progress) -> Reports {
        let (mut collector, shares) = (self.collector(provider), &self.part.shares);
        let ending = shares.iter().enumerate().try_for_each(|(done, share)| {
            self.save_draft.iter().for_each(|save| save(&|| collector.draft(&shares[done..])));
            let mut step =
                |part| progress(&share.test.name, (done as f64 + part) / shares.len() as f64);
            step(0.0);
            collector.measure(share, &mut step)
        });
        for share in &shares[collector.own.tests.len()..] {
            collector.own.tests.push(share.as_if_alone().listing());
            collector.whole.tests.push(share.test.listing());
        }
        collector.close(ending.err())
    }

    fn conclude(&self, Results { tests, figures }: Results, ended: Status) -> Report {
        let mut report = Report { tests, status: ended, ..self.report.clone() };
        if let Some(preset) = &mut report.preset {
            preset.tables = self.part.layout.tables.clone();
            figures.fill(&mut preset.tables, &self.part.layout.commands);
        }
        report.settle_status();
        report
    }

    pub(crate) fn collector<'a>(&'a self, provider: &'a dyn Provider) -> Collector<'a> {
        Collector {
            session: self,
            engine: Engine::new(provider, &self.settings).among(&self.ranks),
            cells: Cells::of(&self.part.layout.tables),
            transfers_in_plan: self.part.shares.iter().map(|share| share.total).sum(),
            own: Results::default(),
            whole: Results::default(),
            statuses: vec![Status::Skipped; self.ranks.size() as usize],
        }
    }
}

fn unmeasured(share: &Share) -> Measured {
    Measured { test: share.as_if_alone().listing(), common_span_seconds: None, iteration_bytes: 0 }
}

impl Collector<'_> {
    /// Runs one test on all ranks. An error means that they cannot go on to another.
    pub(crate) fn measure(&mut self, share: &Share, progress: &mut dyn FnMut(f64)) -> Result<()> {
        let mut measured = self.engine.measure_share(share, progress);
        let alone = share.as_if_alone();
        let listing = alone.listing();
        measured.test.line = listing.line;
        for (result, listed) in measured.test.transfers.iter_mut().zip(listing.transfers) {
            result.spec = listed.spec;
        }
        judge::annotate(&mut measured.test, &alone, &self.session.hardware.system);
        self.enter(share, measured)?;
        self.session.ranks.agree(interrupt::check())
    }

    /// The latest test as this rank saw it and as all did, which only rank 0 knows.
    pub(crate) fn take_latest(&mut self) -> (Option<Test>, Option<Test>) {
        (self.own.tests.pop(), self.whole.tests.pop())
    }

    fn enter(&mut self, share: &Share, measured: Measured) -> Result<()> {
        let ClusterSession { ranks, part, .. } = self.session;
        let figures = self.cells.read(self.own.tests.len(), &measured.test, share.rank);
        self.own.figures.add(figures.clone());
        let detail = Detail::of(share, self.transfers_in_plan, part.replicated);
        let gathered = ranks.gather(&Contribution::new(share, &measured, detail, figures));
        let outcome = gathered.map(|all| {
            let Some(mut all) = all else { return };
            self.whole.figures.add(all.iter_mut().flat_map(|one| one.figures.drain(..)));
            let mut test = merge::merge(&measured, all, detail, &|rank| ranks.name(rank));
            // A line that names no rank runs on every one.
            test.line = measured.test.line.clone().filter(|_| part.replicated).or(test.line);
            for one in test.over_ranks.iter().flat_map(|over| &over.ranks) {
                let status = &mut self.statuses[one.rank as usize];
                *status = status.worse(one.status);
            }
            self.whole.tests.push(test);
        });
        if let (Err(error), 0) = (&outcome, share.rank) {
            self.whole.tests.push(without_the_others(&measured.test, error));
        }
        self.own.tests.push(measured.test);
        outcome
    }

    fn draft(&self, remaining: &[Share]) -> Report {
        let (mut results, next) = (self.whole.clone(), self.whole.tests.len());
        results.tests.extend(remaining.iter().map(|share| share.test.listing()));
        let why = "the run was killed at or after this test, as a launcher does when a rank dies";
        (results.tests[next].status, results.tests[next].reason) =
            (Status::Error, Some(why.into()));
        self.session.conclude(results, Status::Error)
    }

    pub(crate) fn close(self, ending: Option<Error>) -> Reports {
        let ranks = &self.session.ranks;
        let ended = ending.as_ref().map_or(Status::Skipped, Error::status);
        let conclude = |results| self.session.conclude(results, ended);
        let whole = (ranks.rank() == 0).then(|| {
            let mut whole = conclude(self.whole);
            for (rank, status) in whole.ranks.iter_mut().zip(self.statuses) {
                rank.status = status.worse(ended);
            }
            whole
        });
        let mut own = Report { cluster: None, ranks: Vec::new(), ..conclude(self.own) };
        if ranks.size() > 1 {
            let text = format!("this is what rank {} of {} executed", ranks.rank(), ranks.size());
            own.notes.push(Note::new("one-rank", text));
        }
        Reports { own, whole, ending }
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
