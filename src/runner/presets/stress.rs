//! Runs mixes until a limit is reached, in bounded memory.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::backends::Provider;
use crate::engine::{Engine, Settings};
use crate::error::{Error, Result};
use crate::plan::presets::MAX_TESTS;
use crate::plan::presets::stress::{Mixer, Options, unreached_peers};
use crate::report::{Note, Preset, Report, Status, Test, Totals};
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
    mixer: Mixer,
    sizes: SizeRange,
    limits: Limits,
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
        let report = &mut session.report;
        report.notes.extend(unreached_peers(&report.system));
        let time = limits.time.map(|time| ("duration".into(), format!("{}s", time.as_secs_f64())));
        let tests = limits.tests.map(|tests| ("tests".into(), tests.to_string()));
        report.options.extend(time.into_iter().chain(tests));
        super::introduce(report, Preset::default(), "stress");
        Ok(Self { session, mixer, sizes, limits })
    }

    /// The report of a dry run.
    pub(crate) fn list(&self) -> Result<Report> {
        let (mut report, seed) = (self.session.report.clone(), self.session.settings.seed);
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

    /// `on_failure` hears of each failing test as soon as it has ended.
    pub(crate) fn run(
        &self,
        provider: &dyn Provider,
        progress: Progress,
        on_failure: &mut dyn FnMut(&Test),
    ) -> Report {
        let Session { settings, hardware, report, .. } = &self.session;
        let (mut engine, mut ledger) = (Engine::new(provider, settings), Ledger::new());
        let (started, mut routes) = (Instant::now(), HashSet::new());
        let mut report = report.clone();
        for test in self.mixer.tests(self.sizes, settings.seed) {
            let Totals { tests, corrupt_tests, error_tests, .. } = ledger.totals;
            let done = || self.limits.share_reached(started.elapsed(), tests);
            if tests > 0 && done() >= 1.0 {
                break;
            }
            if interrupt::check().is_err() {
                report.status = Status::Interrupted;
                break;
            }
            let doing = format!("{}, {} failed", test.name, corrupt_tests + error_tests);
            let mut result = engine.measure(&test, &mut |_| progress(&doing, done().min(1.0)));
            judge::annotate(&mut result, &test, &hardware.system);
            if has_failed(&result) {
                on_failure(&result);
            }
            routes.extend(test.transfers.into_iter().map(|transfer| transfer.route));
            ledger.enter(result);
        }
        ledger.totals.routes = self.mixer.candidates.len() as u64;
        ledger.totals.routes_used = routes.len() as u64;
        ledger.totals.elapsed_seconds = started.elapsed().as_secs_f64();
        ledger.close(report)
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

    fn enter(&mut self, test: Test) {
        let totals = &mut self.totals;
        totals.tests += 1;
        totals.corrupt_tests += u64::from(test.status == Status::Corrupt);
        totals.error_tests += u64::from(test.status == Status::Error);
        for transfer in &test.transfers {
            totals.transfers += 1;
            totals.moved_bytes = totals.moved_bytes.saturating_add(transfer.moved_bytes);
            totals.checked_bytes = totals.checked_bytes.saturating_add(transfer.checked_bytes);
        }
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

    fn close(self, mut report: Report) -> Report {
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
        report.preset.get_or_insert_default().totals = Some(self.totals);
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
        ledger.close(Report::default())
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
