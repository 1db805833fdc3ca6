//! Runs mixes until a limit is reached, in bounded memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::backends::Provider;
use crate::engine::{Engine, Settings};
use crate::error::{Error, Result};
use crate::plan::presets::MAX_TESTS;
use crate::plan::presets::stress::{Mixer, Options, unreached_peers};
use crate::plan::{self, Share};
use crate::report::{Note, Preset, Report, Status, Test, Totals};
use crate::runner::cluster::{ClusterSession, Reports};
use crate::runner::{Progress, Session, Size};
use crate::stats::Selection;
use crate::system::System;
use crate::units::SizeRange;
use crate::{interrupt, judge};

/// The size of the even selection of passing tests that a report holds.
const KEPT_PASSES: usize = 100;
/// A broken machine fails test after test, for as long as the run lasts.
const KEPT_FAILURES: usize = 10_000;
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
        let time = time.map(|time| ("duration".into(), format!("{}s", time.as_secs_f64())));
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
        let (mixer, sizes) = (Mixer::new(&system, options)?, Cell::new(None));
        let extremes = |_: &System, tried| {
            sizes.set(Some(tried));
            Ok(mixer.extremes(tried))
        };
        let mut session = Session::plan("preset", system, settings, size, &extremes)?;
        let sizes = sizes.get().ok_or_else(|| Error::failed("no size was planned"))?;
        let mixes = Mixes { mixer, sizes, limits };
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

fn has_failed(test: &Test) -> bool {
    matches!(test.status, Status::Corrupt | Status::Error)
}

/// The sums over all tests, and the tests worth keeping, each with its number.
struct Ledger {
    totals: Totals,
    status: Status,
    failures: Vec<(u64, Test)>,
    /// The first test with each kind of note, so that no kind is lost with the selection.
    noted: Vec<(u64, Test)>,
    others: Selection<(u64, Test)>,
    note_codes: HashSet<String>,
}

impl Ledger {
    fn new() -> Self {
        Self {
            totals: Totals::default(),
            status: Status::default(),
            failures: Vec::new(),
            noted: Vec::new(),
            others: Selection::new(KEPT_PASSES),
            note_codes: HashSet::new(),
        }
    }

    fn doing(&self, test: &plan::Test) -> String {
        format!("{}, {} failed", test.name, self.totals.corrupt_tests + self.totals.error_tests)
    }

    fn enter(&mut self, test: Test) {
        let totals = &mut self.totals;
        totals.tests += 1;
        totals.corrupt_tests += u64::from(test.status == Status::Corrupt);
        totals.error_tests += u64::from(test.status == Status::Error);
        let [moved, checked] = test.moved_and_checked_bytes();
        totals.transfers +=
            test.over_ranks.as_ref().map_or(test.transfers.len() as u64, |all| all.transfers);
        totals.moved_bytes = totals.moved_bytes.saturating_add(moved);
        totals.checked_bytes = totals.checked_bytes.saturating_add(checked);
        self.status = self.status.worse(test.status);
        let known_codes = self.note_codes.len();
        self.note_codes.extend(test.notes.iter().map(|note| note.code.clone()));
        if has_failed(&test) {
            if self.failures.len() < KEPT_FAILURES {
                self.failures.push((totals.tests, test));
            }
        } else if self.note_codes.len() > known_codes {
            self.noted.push((totals.tests, test));
        } else {
            self.others.push((totals.tests, test));
        }
    }

    fn close(self, mut report: Report, course: &Totals) -> Report {
        let failed = self.totals.corrupt_tests + self.totals.error_tests;
        if failed > KEPT_FAILURES as u64 {
            let text = format!("the report holds the first {KEPT_FAILURES} of {failed} failures");
            report.notes.push(Note::new("failures-dropped", text));
        }
        let others = self.others.items().iter().cloned();
        let mut kept: Vec<_> = self.failures.into_iter().chain(self.noted).chain(others).collect();
        kept.sort_by_key(|(number, _)| *number);
        report.tests = kept.into_iter().map(|(_, test)| test).collect();
        report.status = report.status.worse(self.status);
        let Totals { routes, routes_used, elapsed_seconds, .. } = *course;
        let totals = Totals { routes, routes_used, elapsed_seconds, ..self.totals };
        report.preset.get_or_insert_default().totals = Some(totals);
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report_of(tests: usize, make: impl Fn(usize, &mut Test)) -> Report {
        let mut ledger = Ledger::new();
        for number in 0..tests {
            let mut test =
                Test { name: number.to_string(), status: Status::Pass, ..Test::default() };
            make(number, &mut test);
            ledger.enter(test);
        }
        ledger.close(Report::default(), &Totals::default())
    }

    #[test]
    fn a_long_run_keeps_its_failures_and_notes_but_few_passes() {
        let report = report_of(50_000, |number, test| match number {
            777 | 49_999 => test.status = Status::Corrupt,
            12_345 => test.notes.push(Note::new("serialized", "")),
            _ => {}
        });
        let names: Vec<usize> = report.tests.iter().map(|t| t.name.parse().unwrap()).collect();
        assert!(names.len() <= KEPT_PASSES + 3 && names.is_sorted());
        assert!([777, 12_345, 49_999].iter().all(|number| names.contains(number)));
        let totals = report.preset.unwrap().totals.unwrap();
        assert_eq!(
            (report.status, totals.tests, totals.corrupt_tests),
            (Status::Corrupt, 50_000, 2)
        );
    }

    #[test]
    fn failures_past_the_limit_still_decide_the_verdict() {
        let report = report_of(KEPT_FAILURES + 1, |number, test| {
            test.status = if number < KEPT_FAILURES { Status::Error } else { Status::Corrupt };
        });
        assert_eq!((report.status, report.tests.len()), (Status::Corrupt, KEPT_FAILURES));
        assert_eq!(report.notes[0].code, "failures-dropped");
    }
}
