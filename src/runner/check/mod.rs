//! Checking a node: measure every path, measure the doubtful again, and look for causes.

pub(crate) mod cluster;
mod watch;

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::{Progress, Session, Size};
use crate::engine::{Engine, Settings};
use crate::error::Result;
use crate::interrupt;
use crate::judge::check::cause::Evidence;
use crate::judge::check::{among_siblings, by_itself, inventory, marks, rate};
use crate::judge::{self, doctor};
use crate::plan::check::profile::Profile;
use crate::plan::check::{Path, paths};
use crate::report::{Check, CheckedPath, PathKind, PathVerdict, Report, Status, Test};
use crate::system::System;
use crate::units::SizeRange;

/// A path is called slow only if it is so in this many attempts.
const ATTEMPTS: u32 = 3;
/// Time for a passing disturbance to end before the next attempt.
const PAUSE: Duration = Duration::from_millis(200);

/// What a node is held to, beyond its hardware's limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demands {
    pub profile: Profile,
    /// Whether a skipped path is a failure.
    pub strict: bool,
    /// Go through all paths again and again for this long.
    pub burn_in: Option<Duration>,
}

pub(crate) struct NodeCheck {
    pub session: Session,
    /// The host before `--gpus` chose among its GPUs.
    whole: System,
    paths: Vec<Path>,
    demands: Demands,
}

/// Every path with its latest or best measurement.
#[derive(Clone)]
struct Round {
    paths: Vec<CheckedPath>,
    tests: Vec<Option<Test>>,
}

impl NodeCheck {
    /// Both snapshots have been surveyed.
    pub(crate) fn plan(
        whole: System,
        chosen: System,
        settings: Settings,
        size: Size,
        demands: Demands,
    ) -> Result<Self> {
        // A default size may take several tries, of which the last is the one that runs.
        let latest = RefCell::new(Vec::new());
        let planner = |system: &System, sizes: SizeRange| {
            latest.replace(paths(system, sizes.last));
            Ok(latest.borrow().iter().filter_map(|path| path.test.clone()).collect())
        };
        let session = Session::plan("check", chosen, settings, size, &planner)?;
        let mut paths = latest.into_inner();
        for path in &mut paths {
            marks::apply_to(path, &session.hardware.system);
            demands.profile.apply_to(path);
        }
        Ok(Self { session, whole, paths, demands })
    }

    fn unmeasured(&self) -> Round {
        Round {
            paths: self.paths.iter().map(|path| path.listing.clone()).collect(),
            tests: self
                .paths
                .iter()
                .map(|path| path.test.as_ref().map(|test| test.listing()))
                .collect(),
        }
    }

    /// The report of a dry run.
    pub(crate) fn list(&self) -> Report {
        self.report(self.unmeasured(), Check::default())
    }

    pub(crate) fn run(&self, progress: Progress) -> Report {
        let system = &self.session.hardware.system;
        let ((mut round, check), mut watched) = watch::during(system, || self.rounds(progress));
        let crosses_pcie =
            |path: &&Path| matches!(path.listing.kind, PathKind::HostToGpu | PathKind::Nic);
        let loaded = self.paths.iter().filter(|path| path.test.is_some()).filter(crosses_pcie);
        watched.load.devices = loaded.flat_map(|path| path.devices(system)).collect();
        let is_link = |(path, _): &(&CheckedPath, _)| path.kind == PathKind::HostBothWays;
        let on_links =
            round.paths.iter().zip(&round.tests).filter(is_link).flat_map(|(_, test)| test);
        // Each way alone moved as much again.
        watched.load.moved_bytes = 2
            * check.rounds
            * on_links.map(|test| test.moved_and_checked_bytes()[0]).max().unwrap_or(0);

        let mut diagnoses = doctor::examine(system, Some(&watched.load));
        // The GPUs that `--gpus` left out are not missing.
        let is_count = |diagnosis: &doctor::Diagnosis| diagnosis.rule.name == "gpu-count";
        diagnoses.retain(|diagnosis| !is_count(diagnosis));
        diagnoses.extend(doctor::examine(&self.whole, None).into_iter().filter(is_count));
        let cards = system.survey.iter().flat_map(|survey| &survey.cards);
        let shared = cards.filter(|(_, card)| card.other_processes > Some(0));
        let shared_gpus: Vec<_> = shared.map(|(address, _)| address.clone()).collect();
        let evidence = Evidence {
            diagnoses: &diagnoses,
            others_cpu_share: watched.others_cpu_share,
            shared_gpus: &shared_gpus,
        };
        for ((path, test), planned) in round.paths.iter_mut().zip(&round.tests).zip(&self.paths) {
            test.iter().for_each(|test| evidence.explain(path, &planned.devices(system), test));
        }

        let mut report = self.report(round, check);
        report.findings = diagnoses.iter().map(doctor::Diagnosis::finding).collect();
        report.findings.extend(inventory::finding(&self.demands.profile.expect, system));
        report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.status.urgency()));
        let paths = &mut report.check.get_or_insert_default().paths;
        let interrupted = interrupt::check().is_err();
        for path in paths.iter_mut().filter(|path| path.verdict == PathVerdict::Skipped) {
            path.verdict =
                if self.demands.strict && !interrupted { PathVerdict::Fail } else { path.verdict };
        }
        let start = if interrupted { Status::Interrupted } else { Status::Skipped };
        report.status = paths.iter().map(|path| path.verdict.status()).fold(start, Status::worse);
        report.settle_status();
        report
    }

    /// Each path as it was in its worst round.
    fn rounds(&self, progress: Progress) -> (Round, Check) {
        let mut engine = Engine::new(&self.session.hardware, &self.session.settings);
        let (mut worst, mut check, start) = (self.unmeasured(), Check::default(), Instant::now());
        let burnt = || self.demands.burn_in.map(|time| start.elapsed().div_duration_f64(time));
        loop {
            let mut show = |doing: &str, done| progress(doing, burnt().unwrap_or(done).min(1.0));
            let round = self.round(&mut engine, &mut check.checked_bytes, &mut show);
            check.rounds += 1;
            for (index, (path, test)) in round.paths.into_iter().zip(round.tests).enumerate() {
                if path.verdict >= worst.paths[index].verdict {
                    (worst.paths[index], worst.tests[index]) = (path, test);
                }
            }
            if burnt().is_none_or(|share| share >= 1.0) || interrupt::check().is_err() {
                return (worst, check);
            }
        }
    }

    fn round(&self, engine: &mut Engine, checked: &mut u64, progress: Progress) -> Round {
        let mut round = self.unmeasured();
        let mut due: Vec<_> = (0..self.paths.len()).collect();
        let mut judged = round.paths.clone();
        for attempt in 1..=ATTEMPTS {
            for (done, &index) in due.iter().enumerate() {
                let Some(test) =
                    self.paths[index].test.as_ref().filter(|_| interrupt::check().is_ok())
                else {
                    continue;
                };
                let mut step =
                    |share| progress(&test.name, (done as f64 + share) / due.len() as f64);
                let mut result = engine.measure(test, &mut step);
                judge::annotate(&mut result, test, &self.session.hardware.system);
                *checked = checked.saturating_add(result.checked_bytes());
                let path = &mut round.paths[index];
                let gb_per_s = rate(path.kind, &result);
                path.attempts = attempt;
                // The best attempt counts, but damage or an error is never measured away.
                let went_wrong = matches!(result.status, Status::Corrupt | Status::Error);
                if attempt == 1
                    || went_wrong
                    || (result.status == Status::Pass && gb_per_s > path.gb_per_s)
                {
                    by_itself(path, result.status, gb_per_s);
                    round.tests[index] = Some(result);
                }
            }
            judged = round.paths.clone();
            among_siblings(&mut judged);
            due.retain(|&index| {
                matches!(judged[index].verdict, PathVerdict::Slow | PathVerdict::Marginal)
            });
            if due.is_empty() || attempt == ATTEMPTS {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        Round { paths: judged, ..round }
    }

    fn report(&self, round: Round, check: Check) -> Report {
        let (mut report, mut paths) = (self.session.report.clone(), round.paths);
        for (path, test) in paths.iter_mut().zip(round.tests) {
            let Some(mut test) = test else { continue };
            if path.verdict.status() == Status::Slow {
                (test.status, test.reason) = (Status::Slow, path.cause.clone());
            }
            if let ([transfer], PathKind::GpuToGpu | PathKind::Nic) =
                (&mut test.transfers[..], path.kind)
            {
                transfer.limit = path.limit.clone();
            }
            path.test = Some(report.tests.len());
            report.tests.push(test);
        }
        paths.extend(inventory::unmeasured_gpus(&self.whole, &report.system));
        Report { check: Some(Check { paths, ..check }), ..report }
    }
}
