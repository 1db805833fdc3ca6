//! `memtest`: write and check all of each memory, and name the one that fails.

use std::collections::BTreeMap;
use std::time::Duration;

use super::watch;
use crate::engine::memtest::{MemoryTests, MemtestSettings};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::judge::check::Outcome;
use crate::judge::check::cause::Evidence;
use crate::judge::culprits::Suspects;
use crate::judge::doctor::{self, Diagnosis};
use crate::plan::check::{gpus, of_memory_test};
use crate::plan::memtest::{Amount, Level, Target, targets};
use crate::plan::presets::Plan;
use crate::plan::{self, ExecutorId, ExecutorKind, Location, MemoryKind, RankPlan, Transfer};
use crate::ranks::Ranks;
use crate::report::{Command, Culprit, Report, Status, Test};
use crate::session::{Context, Journal, Reports, Request, Session, Size, Workload};
use crate::system::System;
use crate::system::survey::Load;
use crate::units::{SizeRange, time_option};

/// How often progress is told, and ranks hear of one another.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The size of the plan's transfers.
pub(crate) const PLANNED_SIZE: Size = Size::Default(4096);

pub(crate) struct Memtest {
    /// Every GPU's, if it is empty.
    pub memories: Vec<Location>,
    pub amount: Option<Amount>,
    pub level: Level,
    pub duration: Option<Duration>,
}

impl Workload for Memtest {
    fn blank_report(&self) -> Report {
        Report::blank(Command::Memtest)
    }

    /// A small read of each memory, which never runs. It has the session validate and open them.
    fn plan(&self, systems: &[System], rank: u32, sizes: SizeRange) -> Result<RankPlan> {
        let test = |&memory: &Location| {
            let executor = match memory.kind.is_on_gpu() {
                true => ExecutorId::new(ExecutorKind::Kernel, memory.index),
                false => ExecutorId::new(ExecutorKind::Cpu, 0),
            };
            let transfers = vec![Transfer::new(&[memory], executor, &[], sizes.last)];
            plan::Test { name: Target::name(memory), transfers, ..plan::Test::default() }
        };
        RankPlan::replicated(systems, rank, |system| {
            Ok(Plan::of(self.memories_of(system)?.iter().map(test).collect()))
        })
    }

    fn identity(&self) -> String {
        self.options().iter().map(|(name, value)| format!("--{name} {value} ")).collect()
    }
}

impl Memtest {
    fn memories_of(&self, system: &System) -> Result<Vec<Location>> {
        let gpus = (0..)
            .zip(&system.gpus)
            .filter(|&(index, gpu)| !system.repeats_gpu(index) && gpus::is_measured(system, gpu));
        let all: Vec<_> = gpus.map(|(index, _)| Location::new(MemoryKind::Device, index)).collect();
        match (&self.memories[..], all.is_empty()) {
            ([], false) => Ok(all),
            ([], true) => {
                let why = system.no_gpu_reason.as_deref().unwrap_or("none has memory of its own");
                Err(Error::unavailable(format!(
                    "there is no GPU to test: {why}; --memory C0 tests host memory"
                )))
            }
            (given, _) => Ok(given.into()),
        }
    }

    fn options(&self) -> BTreeMap<String, String> {
        let memories: Vec<_> = self.memories.iter().map(Location::to_string).collect();
        let options = [
            ("level", Some(plan::value_name(self.level))),
            ("memory", Some(memories.join(",")).filter(|list| !list.is_empty())),
            ("size", self.amount.map(|amount| amount.to_string())),
            ("duration", self.duration.map(time_option)),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }

    /// The whole command on one rank. `select` leaves a snapshot the GPUs that take part.
    pub(crate) fn execute(
        &self,
        request: &Request,
        select: &dyn Fn(System) -> Result<System>,
        ranks: &Ranks,
        context: &mut Context,
    ) -> Result<Reports> {
        let mut whole = System::discover();
        // Before any GPU is opened, so that we are not among its users.
        whole.survey();
        let mut session =
            Session::prepare(request, self, ranks.agree(select(whole.clone()))?, ranks)?;
        session.report.options.retain(|name, _| name == "timeout");
        session.report.options.extend(self.options());
        let system = &session.hardware.system;
        let targets = self.memories_of(system).and_then(|all| {
            let all = targets(system, &all, self.amount, false);
            all.iter().find_map(|target| target.refusal.clone()).map_or(Ok(all), Err)
        });
        let targets = ranks.agree(targets)?;
        let mut reports = Reports::without_tests(&session.report, ranks.rank(), None);
        if request.dry_run {
            reports
                .iter_mut()
                .for_each(|report| report.tests = MemoryTests::listing(&targets, system));
            return Ok(reports);
        }

        let (outcome, watched) =
            watch::during(system, |_, _| (), || self.sweep(&session, &targets, context));
        let (tests, ending) = outcome?;
        let own = &mut reports.own;
        own.tests = tests;
        self.judge(own, &targets, system, &whole, &watched.load);
        own.status = own.status.worse(ending.as_ref().map_or(Status::Skipped, Error::status));
        context.sink.record(own.status);
        let gathered = gather(&mut reports, ranks);
        Ok(Reports { ending: ending.or(gathered.err()), ..reports })
    }

    /// Returns the tests, and what ended them early.
    fn sweep(
        &self,
        session: &Session,
        targets: &[Target],
        context: &mut Context,
    ) -> Result<(Vec<Test>, Option<Error>)> {
        let (ranks, duration) = (&session.ranks, self.duration.unwrap_or_default());
        let settings = MemtestSettings { level: self.level, seed: session.settings.seed, duration };
        let running =
            ranks.agree(MemoryTests::start_exact(&session.hardware, targets, settings))?;
        let journal = Journal::new((session.report.clone(), ranks.rank(), running.results.clone()));
        context.keep_drafts(session, &journal, |(report, rank, results), why| {
            let mut reports = Reports::without_tests(report, *rank, Some(why.clone()));
            for report in reports.iter_mut() {
                report.tests = results.tests();
                for test in
                    report.tests.iter_mut().filter(|test| test.status == Status::Interrupted)
                {
                    (test.status, test.reason) = (why.status(), Some(why.to_string()));
                }
                report.settle_status();
            }
            reports
        });
        let mut is_told = vec![false; targets.len()];
        let ending = loop {
            let has_ended = running.wait(POLL_INTERVAL);
            for (test, is_told) in running.results.tests().iter().zip(&mut is_told) {
                // Damage is told at once, while the test goes on.
                if (has_ended || test.status == Status::Corrupt)
                    && !std::mem::replace(is_told, true)
                {
                    context.test_finished(test);
                }
            }
            context.sink.record(Status::Pass);
            context.progress("memory test", running.results.done());
            match ranks
                .agree(interrupt::check())
                .and_then(|()| ranks.reduce(has_ended, |a, b| a && b))
            {
                Ok(false) => {}
                outcome => break outcome.err(),
            }
        };
        Ok((running.finish(), ending))
    }

    fn judge(
        &self,
        report: &mut Report,
        targets: &[Target],
        system: &System,
        whole: &System,
        load: &Load,
    ) {
        // Whoever asks for every GPU must hear of one that is missing.
        let is_wanted = |one: &Diagnosis| match one.rule.name {
            "gpu-ecc" => targets.iter().any(|target| target.location.kind.is_on_gpu()),
            "gpu-count" => self.memories.is_empty(),
            _ => false,
        };
        let diagnoses: Vec<_> =
            doctor::examine(whole, Some(load)).into_iter().filter(is_wanted).collect();
        let outcome = |(target, test): (&Target, &Test)| {
            let mut outcome = Outcome::unmeasured(of_memory_test(system, target.location));
            outcome.add_attempt(test.clone());
            outcome
        };
        let mut outcomes: Vec<_> = targets.iter().zip(&report.tests).map(outcome).collect();
        Evidence { diagnoses: &diagnoses, others_cpu_share: None }
            .explain_all(&mut outcomes, system);
        let mut suspects = Suspects::new(system);
        suspects.add_rules(diagnoses.iter());
        suspects.add_paths(&outcomes);
        report.culprits = suspects.culprits();
        report.findings = diagnoses.iter().map(Diagnosis::finding).collect();
        // A memory that could not be tested has not passed.
        for test in report.tests.iter_mut().filter(|test| test.status == Status::Skipped) {
            test.status = Status::Error;
        }
        report.settle_status();
    }
}

/// Fills rank 0's report of all ranks. If a rank is lost, it has rank 0's results alone.
fn gather(reports: &mut Reports, ranks: &Ranks) -> Result<()> {
    let Report { status, tests, culprits, .. } = reports.own.clone();
    let own = (status, tests, culprits);
    let (all, outcome) = match ranks.gather(&own) {
        Ok(all) => (all.unwrap_or_default(), Ok(())),
        Err(error) => (vec![own], Err(error)),
    };
    let Some(whole) = &mut reports.whole else { return outcome };
    whole.findings = reports.own.findings.clone();
    for (rank, (status, tests, culprits)) in (0..).zip(all) {
        (whole.ranks[rank as usize].status, whole.status) = (status, whole.status.worse(status));
        whole.culprits.extend(culprits.into_iter().map(|culprit| Culprit { rank, ..culprit }));
        for mut test in tests {
            test.name = format!("{}: {}", ranks.name(rank), test.name);
            test.transfers.iter_mut().for_each(|transfer| transfer.rank = Some(rank));
            whole.tests.push(test);
        }
    }
    whole.status =
        whole.status.worse(outcome.as_ref().map_or_else(Error::status, |()| Status::Skipped));
    Culprit::sort_worst_first(&mut whole.culprits);
    outcome
}
