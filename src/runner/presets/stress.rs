//! Runs mixes until a limit is reached.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::ledger::{Ledger, has_failed};
use crate::backends::Provider;
use crate::engine::{Engine, Settings};
use crate::error::{Error, Result};
use crate::plan::presets::MAX_TESTS;
use crate::plan::presets::stress::{Mixer, Options, unreached_peers};
use crate::plan::{self, Share};
use crate::report::{Note, Preset, Report, Status, Test, Totals};
use crate::runner::cluster::{ClusterSession, Reports};
use crate::runner::{Progress, Session, Size, time_option};
use crate::system::System;
use crate::units::SizeRange;
use crate::{interrupt, judge};

/// What a dry run lists when only the clock would end the run.
const LISTED_TESTS: u64 = 100;

/// When to start no further test. Whichever comes first counts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub time: Option<Duration>,
    pub tests: Option<u64>,
}

impl Limits {
    fn share_reached(&self, elapsed: Duration, tests: u64) -> f64 {
        let by_time = self.time.map_or(0.0, |time| elapsed.div_duration_f64(time));
        by_time.max(self.tests.map_or(0.0, |most| tests as f64 / most as f64))
    }
}

pub(crate) struct Stress {
    pub session: Session,
    mixes: Mixes,
}

/// The tests of a stress run, and when they end.
pub(crate) struct Mixes {
    pub mixer: Mixer,
    pub sizes: SizeRange,
    pub limits: Limits,
}

/// Runs a test, given how far the whole is. It gives `false` if none should follow.
type Step<'a> = &'a mut dyn FnMut(&plan::Test, &dyn Fn() -> f64) -> bool;

impl Mixes {
    fn introduce(&self, report: &mut Report) {
        let Limits { time, tests } = self.limits;
        report.notes.extend(unreached_peers(&report.system));
        let time = time.map(|time| ("duration".into(), time_option(time)));
        let tests = tests.map(|tests| ("tests".into(), tests.to_string()));
        report.options.extend(time.into_iter().chain(tests));
        super::introduce(report, Preset::default(), "stress");
    }

    fn list(&self, mut report: Report, seed: u32) -> Result<Report> {
        let count = self.limits.tests.unwrap_or(LISTED_TESTS);
        if count > MAX_TESTS as u64 {
            return Err(Error::input(format!("a dry run lists at most {MAX_TESTS} tests")));
        }
        let tests = self.mixer.tests(self.sizes, seed).take(count as usize);
        report.tests = tests.map(|test| test.listing()).collect();
        if self.limits.tests.is_none() {
            let text = format!("these are the first {count} tests; --tests sets their number");
            report.notes.push(Note::new("first-tests", text));
        }
        Ok(report)
    }

    /// Takes the tests in turn, and returns the totals that do not depend on their results.
    fn each(&self, seed: u32, step: Step) -> Totals {
        let (started, mut routes) = (Instant::now(), HashSet::new());
        for (count, test) in (1..).zip(self.mixer.tests(self.sizes, seed)) {
            let goes_on =
                step(&test, &|| self.limits.share_reached(started.elapsed(), count).min(1.0));
            routes.extend(test.transfers.into_iter().map(|transfer| transfer.route));
            if !goes_on {
                break;
            }
        }
        Totals {
            routes: self.mixer.candidates.len() as u64,
            routes_used: routes.len() as u64,
            elapsed_seconds: started.elapsed().as_secs_f64(),
            ..Totals::default()
        }
    }

    /// The reports of a dry run on several ranks, which all run the same mixes.
    pub(crate) fn list_on_ranks(&self, session: &ClusterSession) -> Result<Reports> {
        let mut report = session.report.clone();
        self.introduce(&mut report);
        let own = self.list(report, session.settings.seed)?;
        Ok(Reports { whole: Some(own.clone()), own, ending: None })
    }

    /// Runs each mix on all ranks at once. `on_failure` is called on rank 0.
    pub(crate) fn run_on_ranks(
        &self,
        session: &ClusterSession,
        progress: Progress,
        on_failure: &mut dyn FnMut(&Test),
    ) -> Reports {
        let (ranks, mut collector) = (&session.ranks, session.collector(&session.hardware));
        let (mut own, mut whole, mut ending) = (Ledger::new(), Ledger::new(), None);
        let course = self.each(session.settings.seed, &mut |test, done| {
            let (share, doing) =
                (Share::replicated(test, ranks.rank(), ranks.size()), whole.doing(test));
            let outcome = collector.measure(&share, &mut |_| progress(&doing, done()));
            let (alone, together) = collector.take_latest();
            together.iter().filter(|test| has_failed(test)).for_each(&mut *on_failure);
            alone.into_iter().for_each(|test| own.enter(test));
            together.into_iter().for_each(|test| whole.enter(test));
            let goes_on = outcome.and_then(|()| ranks.broadcast(&(done() < 1.0)));
            goes_on.map_err(|error| ending = Some(error)).unwrap_or(false)
        });
        let reports = collector.close(ending);
        let close = |ledger: Ledger, mut report| {
            self.introduce(&mut report);
            ledger.close(report, &course)
        };
        let whole = reports.whole.map(|report| close(whole, report));
        Reports { own: close(own, reports.own), whole, ending: reports.ending }
    }
}

impl Stress {
    pub(crate) fn plan(
        system: System,
        settings: Settings,
        size: Size,
        options: &Options,
        limits: Limits,
    ) -> Result<Self> {
        let mixer = Mixer::new(&system, options)?;
        let extremes = |_: &System, sizes| Ok(mixer.extremes(sizes));
        let mut session = Session::plan("preset", system, settings, size, &extremes)?;
        let mixes = Mixes { mixer, sizes: session.sizes, limits };
        mixes.introduce(&mut session.report);
        Ok(Self { session, mixes })
    }

    /// The report of a dry run.
    pub(crate) fn list(&self) -> Result<Report> {
        self.mixes.list(self.session.report.clone(), self.session.settings.seed)
    }

    /// `on_failure` hears of each failing test as soon as it has ended.
    pub(crate) fn run(
        &self,
        provider: &dyn Provider,
        progress: Progress,
        on_failure: &mut dyn FnMut(&Test),
    ) -> Report {
        let Session { settings, hardware, report, .. } = &self.session;
        let (mut engine, mut ledger) = (Engine::new(provider, settings), Ledger::new());
        let mut report = report.clone();
        let course = self.mixes.each(settings.seed, &mut |test, done| {
            let doing = ledger.doing(test);
            let mut result = engine.measure(test, &mut |_| progress(&doing, done()));
            judge::annotate(&mut result, test, &hardware.system);
            if has_failed(&result) {
                on_failure(&result);
            }
            ledger.enter(result);
            if interrupt::check().is_err() {
                report.status = Status::Interrupted;
            }
            done() < 1.0 && report.status != Status::Interrupted
        });
        ledger.close(report, &course)
    }
}
