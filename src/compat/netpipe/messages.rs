//! NPmpi, NPtcp and NPibverbs, as runs of `pipe`.

use std::time::Duration;

use super::options::Options;
use super::screen::{Point, Screen};
use crate::backends::transport::KINDS;
use crate::commands::pipe::Session;
use crate::compat::mean;
use crate::compat::meter::tell_trouble;
use crate::engine::{Length, Pages, Settings};
use crate::error::{Error, Result};
use crate::plan::pipe::Plan;
use crate::ranks::Ranks;
use crate::report::{self, Report, Status};
use crate::session::{Request, Size};
use crate::units::SizeRange;

/// One session if NetPIPE's sizes are those that `pipe` would climb, and otherwise one for each.
pub(super) fn plan(options: &Options, transport: &str, launched: bool) -> Result<Vec<Session>> {
    let kind = KINDS.iter().find(|kind| kind.name == transport);
    let kind = kind.ok_or_else(|| Error::input(format!("busmark has no transport {transport}")))?;
    let (whole, sizes) =
        (Plan { transports: vec![kind.name], ..options.plan.clone() }, options.sizes());
    let single = |&bytes: &u64| Plan {
        range: SizeRange { first: bytes, last: bytes },
        perturb: 0,
        ..whole.clone()
    };
    let plans = if whole.sizes() == sizes && !options.reconnects {
        vec![whole]
    } else {
        sizes.iter().map(single).collect()
    };
    let length = match options.plan.repeats {
        Some(_) => Length::Iterations(options.trials),
        None => {
            Length::Time(Duration::from_secs_f64(options.trial_seconds * options.trials as f64))
        }
    };
    let session = |plan: Plan| {
        let settings = Settings { length, pages: Some(Pages::Small), ..Settings::default() };
        let request = Request::new(settings, Size::Given(plan.range));
        Session::plan(plan, request, launched)
    };
    plans.into_iter().map(session).collect()
}

/// `reports` tells whether this rank prints, and writes the file.
pub(super) fn run(
    options: &Options,
    sessions: Vec<Session>,
    ranks: &Ranks,
    reports: bool,
) -> Result<Status> {
    let mut convened =
        sessions.into_iter().map(|mut one| one.verify_same_plan(ranks).map(|j| (one, j)));
    // What the ranks refuse must leave an earlier table as it is.
    let first = convened.next().transpose()?;
    let (mut screen, mut status) = (Screen::open(options, ranks, reports)?, Status::Skipped);
    let mut passed_bytes = None;
    for next in first.map(Ok).into_iter().chain(convened) {
        let (mut session, journal) = next?;
        session.passed_bytes = passed_bytes;
        let mut shown = 0;
        let mut catch_up = |report: &Report| {
            for test in
                report.tests[shown..].iter().take_while(|test| test.status != Status::Skipped)
            {
                shown += 1;
                if matches!(test.status, Status::Pass | Status::Corrupt) {
                    screen.add(&point(test, options.trials));
                }
                if ranks.has_own_terminal() {
                    tell_trouble(test);
                }
            }
        };
        let ending = session.run(ranks, &journal, &mut |_, _| catch_up(&journal.report(None)));
        let report = journal.report(ending.as_ref().err());
        catch_up(&report);
        status = status.worse(report.status);
        if ending.is_err() || report.tests.iter().any(|test| test.reason.is_some()) {
            return screen.close(false).map(|()| status);
        }
        passed_bytes = passed_bytes.max(report.tests.last().map(report::Test::message_bytes));
    }
    screen.close(true).map(|()| status)
}

/// Unless `--repeats` is given, `pipe` times short batches, and a trial is a stretch of them.
fn point(test: &report::Test, trials: u64) -> Point {
    let messages = test.messages.clone().unwrap_or_default();
    let batches = if test.status == Status::Pass { batch_times(test) } else { Vec::new() };
    let trials = (trials as usize).min(batches.len());
    let edge = |trial| trial * batches.len() / trials;
    Point {
        bytes: messages.bytes,
        repeats: messages.repeats * (test.iterations / trials.max(1) as u64).max(1),
        streams: test.transfers.len() as u64,
        seconds: (0..trials).map(|trial| mean(&batches[edge(trial)..edge(trial + 1)])).collect(),
        failures: messages.corrupt,
    }
}

/// The slowest pair's time in each batch. Pairs that take turns each look quick by their own
/// clock, so the times are stretched to the median span of all pairs together.
fn batch_times(test: &report::Test) -> Vec<f64> {
    let slowest = |batch| {
        test.transfers
            .iter()
            .filter_map(|pair| pair.seconds.get(batch))
            .copied()
            .fold(0.0, f64::max)
    };
    let times: Vec<_> = (0..test.transfers[0].seconds.len()).map(slowest).collect();
    let medians = test.span_seconds.zip(crate::stats::median(&times));
    let stretch = medians.map_or(1.0, |(span, own)| span / own);
    times.iter().map(|time| time * stretch).collect()
}
