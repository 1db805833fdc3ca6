//! Checking one node.

use std::time::{Duration, Instant};

use super::attempts::{self, ATTEMPTS, Meter};
use super::burn_in::Recorder;
use super::state::State;
use super::workload::{Paths, skip_unreachable_gpu};
use crate::commands::{memtest, watch};
use crate::engine::PADDING_BYTES;
use crate::engine::memtest::{MemoryTests, MemtestSettings};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::judge::check::cause::Evidence;
use crate::judge::check::history::Dips;
use crate::judge::check::verdict;
use crate::judge::check::{Outcome, coverage, marks, waivers};
use crate::judge::doctor;
use crate::plan::check::{Criteria, Path, Subject, all_at_once};
use crate::plan::memtest::{Level, Target, targets};
use crate::plan::{self, Location, MemoryKind, RankTest, validate};
use crate::report::{Check, PathKind, PathVerdict, Report, Test, Untested};
use crate::session::{Context, Journal, Request, Session};
use crate::system::System;
use crate::system::survey::Load;

/// Time for a passing disturbance to end before the next attempt.
pub(super) const PAUSE: Duration = Duration::from_millis(200);

/// A driver clears freed memory in the background, which takes a seventh of that memory's rate. An
/// H100 clears about twice as many bytes a second as this.
const CLEARED_BYTES_PER_SECOND: f64 = 250e9;

pub(super) struct NodeCheck {
    pub session: Session,
    pub criteria: Criteria,
    pub state: Journal<State>,
    /// When it began to measure.
    pub start: Instant,
    /// The host before `--gpus` and `--nics` chose among its devices.
    pub whole: System,
    unmeasured: Vec<Outcome>,
    /// When the GPUs have cleared the memory that their test freed.
    idle_from: Instant,
}

impl NodeCheck {
    /// Both snapshots have been surveyed.
    pub(super) fn plan(
        whole: System,
        mut chosen: System,
        request: &Request,
        criteria: Criteria,
    ) -> Result<Self> {
        let nics = criteria.profile.nic_options(&request.nics)?;
        nics.filter(&mut chosen)?;
        request.storage.add_to(&mut chosen)?;
        if let Some(why) =
            criteria.leaves_out(PathKind::Storage).filter(|_| !chosen.storage.is_empty())
        {
            return Err(Error::input(format!("--storage would have no effect: storage is {why}")));
        }
        let workload = Paths(&criteria);
        let session =
            Session::prepare_alone(&Request { nics, ..request.clone() }, &workload, chosen)?;
        let (mut blank, system) = (session.report.clone(), &session.hardware.system);
        let probed = |path: Path| match criteria.leaves_out(path.listing.kind).is_none()
            && !request.dry_run
        {
            true => skip_unreachable_gpu(path, &session.hardware),
            false => path,
        };
        let mut paths: Vec<_> =
            workload.of(system, session.sizes).into_iter().map(probed).collect();
        paths.iter_mut().for_each(|path| marks::apply_to(path, system, &criteria.profile));
        paths.extend(coverage::unreached_devices(&whole, system));
        let collective = if request.dry_run {
            None
        } else {
            super::collective::probe(&mut paths, system, &criteria)?
        };
        let mut untested = coverage::select(&mut paths, &criteria, &whole);
        untested.extend(collective);
        let mut load =
            criteria.burn_in.and_then(|_| all_at_once::path(&paths, system, PADDING_BYTES));
        load.iter_mut().for_each(|path| marks::apply_to(path, system, &criteria.profile));
        match (load, criteria.leaves_out(PathKind::AllAtOnce)) {
            (Some(_), Some(why)) => untested.push(Untested::new(PathKind::AllAtOnce.name(), why)),
            (load, _) => paths.extend(load),
        }
        let [has_messages, has_fabric, has_collective] =
            [PathKind::Messages, PathKind::Fabric, PathKind::Collective]
                .map(|kind| criteria.measures_between_ranks(kind));
        if paths.is_empty() && !has_messages && !has_fabric && !has_collective {
            return Err(Error::unavailable(
                "this node has no path of the kinds that are asked for",
            ));
        }
        request.nics.check_take_effect(
            has_fabric
                || paths
                    .iter()
                    .any(|path| matches!(path.listing.kind, PathKind::Nic | PathKind::GpuNic)),
        )?;
        blank.notes.extend(waivers::apply(&mut paths, &criteria)?);
        blank.options.extend(criteria.options());
        blank.check = Some(Check { untested, ..Check::default() });

        let unmeasured: Vec<_> = paths.into_iter().map(Outcome::unmeasured).collect();
        let state = Journal::new(State::new(blank, criteria.clone(), unmeasured.clone()));
        let start = Instant::now();
        Ok(Self { session, criteria, state, start, whole, unmeasured, idle_from: start })
    }

    /// The report of a dry run.
    pub(super) fn list(&self) -> Report {
        let mut report = self.state.edit(|state| state.blank.clone());
        verdict::list(&self.unmeasured, &mut report);
        report
    }

    pub(super) fn keep_drafts(&self, context: &Context) {
        context.keep_drafts(&self.session, &self.state, State::draft);
    }

    pub(super) fn run(&mut self, context: &mut Context) -> Report {
        let hardware = self.session.hardware.clone();
        self.start = Instant::now();
        let recorder = |_| Recorder::new(&hardware.system, self.state.clone(), self.start);
        let mut recorder = self.criteria.burn_in.map(recorder);
        let ((), watched) = watch::during(
            &hardware.system,
            |sampler, sample| recorder.iter_mut().for_each(|one| one.record(sampler, sample)),
            || self.rounds(context),
        );
        let mut measured = self.state.edit(|state| state.measured.clone());
        measured.ending = interrupt::check().err();
        measured.diagnoses = self.examine(watched.load);
        let evidence =
            Evidence { diagnoses: &measured.diagnoses, others_cpu_share: watched.others_cpu_share };
        evidence.explain_all(&mut measured.outcomes, &hardware.system);
        let report = self.state.edit(|state| {
            (state.measured, state.others_cpu_share) = (measured, watched.others_cpu_share);
            state.judged.insert(state.conclude()).clone()
        });
        context.sink.record(report.status);
        // Freeing can hang too, so the verdict is kept first.
        self.session.free_buffers();
        report
    }

    /// The doctor's rules, with what the load showed.
    fn examine(&self, mut load: Load) -> Vec<doctor::Diagnosis> {
        let (system, moved) =
            (&self.session.hardware.system, self.state.edit(|state| state.moved_bytes.clone()));
        load.moved_bytes = moved.values().copied().max().unwrap_or(0);
        load.devices = moved.into_keys().collect();

        let mut diagnoses = doctor::examine(system, Some(&load));
        // The devices that flags left out are not missing.
        let is_count =
            |one: &doctor::Diagnosis| ["gpu-count", "nic-count"].contains(&one.rule.name);
        diagnoses.retain(|diagnosis| !is_count(diagnosis));
        diagnoses.extend(doctor::examine(&self.whole, None).into_iter().filter(is_count));
        diagnoses
    }

    fn rounds(&mut self, context: &mut Context) {
        let (start, burn_in) = (self.start, self.criteria.burn_in);
        let burnt = || burn_in.map(|time| start.elapsed().div_duration_f64(time));
        let has_tests = self.unmeasured.iter().any(|one| one.planned.test.is_some());
        let (mut dips, mut is_overtime) = (Dips::default(), false);
        loop {
            let mut round = self.round(context, &|done| burnt().unwrap_or(done).min(1.0));
            let has_dip = burn_in.is_some() && dips.excuse(&mut round);
            let seconds = start.elapsed().as_secs_f64();
            self.keep_worst(&round);
            self.load_all(&mut round, context);
            self.keep_worst(&round);
            self.state.edit(|state| {
                for Outcome { path, .. } in &round {
                    path.gb_per_s
                        .into_iter()
                        .for_each(|rate| state.history.add_rate(&path.name, seconds, rate));
                }
                state.measured.rounds += 1;
            });
            let is_over = burnt().is_none_or(|done| done >= 1.0);
            // A dip in the last round gets one more, to show whether it lasts.
            if !has_tests || is_over && (is_overtime || !has_dip) || interrupt::check().is_err() {
                return;
            }
            is_overtime = is_over;
        }
    }

    fn keep_worst(&self, round: &[Outcome]) {
        self.state.edit(|state| {
            round.iter().enumerate().for_each(|(index, one)| state.keep_if_worse(index, one));
        });
    }

    /// Takes in the result of one path, and counts its bytes.
    pub(super) fn enter(
        &self,
        round: &mut [Outcome],
        index: usize,
        result: Test,
        context: &mut Context,
    ) {
        self.state.edit(|state| state.count(&result));
        self.enter_counted(round, index, result, context);
    }

    fn enter_counted(
        &self,
        round: &mut [Outcome],
        index: usize,
        result: Test,
        context: &mut Context,
    ) {
        context.test_finished(&result);
        let parts = match round[index].path.kind {
            PathKind::AllAtOnce => {
                all_at_once::parts(round.iter().map(|one| &*one.planned), &result)
            }
            _ => vec![(index, &result.transfers[..])],
        };
        let system = &self.session.hardware.system;
        self.state.edit(|state| {
            for (part, transfers) in
                parts.iter().filter(|(at, _)| round[*at].path.kind.loads_host_link())
            {
                let devices = round[*part].planned.devices(system);
                let all: u64 = transfers.iter().map(|transfer| transfer.moved_bytes).sum();
                let each = all / devices.len().max(1) as u64;
                for device in devices {
                    let moved = state.moved_bytes.entry(device).or_default();
                    *moved = moved.saturating_add(each);
                }
            }
        });
        self.state.edit(|state| {
            state.history.add_faults(&result, self.start.elapsed().as_secs_f64());
            round[index].add_attempt(result);
            // A draft accuses no path that has yet to be measured again.
            let is_first = state.measured.rounds == 0 && !round[index].is_doubtful();
            if is_first || round[index].path.verdict > PathVerdict::Slow {
                state.keep_if_worse(index, &round[index]);
            }
        });
    }

    /// Every round has a pattern of its own.
    pub(super) fn memtest_settings(&self, duration: Duration) -> MemtestSettings {
        let round = self.state.edit(|state| state.measured.rounds) as u32;
        let seed = self.session.settings.seed.wrapping_add(round);
        MemtestSettings { level: Level::Quick, seed, duration }
    }

    /// Frees our buffers, and tells how much of each GPU may be tested now, with its path's index.
    pub(super) fn memory_targets(&mut self, round: &[Outcome]) -> Vec<(usize, Target)> {
        let is_due =
            |one: &Outcome| one.path.kind == PathKind::MemoryTest && one.planned.test.is_some();
        let due = round.iter().enumerate().filter(|(_, one)| is_due(one));
        let (indexes, gpus): (Vec<_>, Vec<_>) =
            due.map(|(index, one)| (index, one.planned.gpus()[0])).unzip();
        if !gpus.is_empty() {
            self.session.free_buffers();
        }
        let system = self.session.hardware.with_free_memory_of(&gpus);
        let memories: Vec<_> =
            gpus.iter().map(|&gpu| Location::new(MemoryKind::Device, gpu)).collect();
        indexes.into_iter().zip(targets(&system, &memories, None, true)).collect()
    }

    fn test_memories(&mut self, round: &mut [Outcome], context: &mut Context, done: f64) {
        let (indexes, targets): (Vec<_>, Vec<_>) = self.memory_targets(round).into_iter().unzip();
        let settings = self.memtest_settings(Duration::ZERO);
        let tests = MemoryTests::start(&self.session.hardware, &targets, settings);
        while !tests.wait(memtest::POLL_INTERVAL) && interrupt::check().is_ok() {
            context.progress("memory test", done);
        }
        for (index, test) in indexes.into_iter().zip(self.finish_memory_tests(tests)) {
            self.enter(round, index, test, context);
        }
    }

    pub(super) fn finish_memory_tests(&mut self, tests: MemoryTests) -> Vec<Test> {
        let results = tests.finish();
        let freed =
            results.iter().flat_map(|test| &test.coverage).map(|one| one.tested_bytes).max();
        let clearing = freed.unwrap_or(0) as f64 / CLEARED_BYTES_PER_SECOND;
        self.idle_from = Instant::now() + Duration::from_secs_f64(clearing);
        results
    }

    /// Nothing may be timed on a GPU before this returns.
    pub(super) fn wait_for_idle_gpus(&self) {
        std::thread::sleep(self.idle_from.saturating_duration_since(Instant::now()));
    }

    /// Whether a storage path may write enough for all attempts in both directions, here and when
    /// other nodes cast doubt on it. Reaching the limit would look like a fault of the drive.
    fn may_write(&self, path: &Path) -> bool {
        let (&Subject::Storage { entry, .. }, Some(test)) = (&path.subject, &path.test) else {
            return true;
        };
        let each =
            validate::written_bytes(&test.transfers[0], self.session.settings.least_rounds() + 1);
        each.saturating_mul(4 * u64::from(ATTEMPTS)) <= self.session.hardware.write_allowance(entry)
    }

    /// `overall` turns the fraction of this round that is done into that of the command.
    fn round(&mut self, context: &mut Context, overall: &dyn Fn(f64) -> f64) -> Vec<Outcome> {
        let mut outcomes = self.unmeasured.clone();
        let is_apart = |kind| {
            matches!(kind, PathKind::MemoryTest | PathKind::AllAtOnce | PathKind::Collective)
        };
        let mut due: Vec<_> =
            (0..outcomes.len()).filter(|&at| !is_apart(outcomes[at].path.kind)).collect();
        due.retain(|&index| {
            let may_write = self.may_write(&outcomes[index].planned);
            if !may_write {
                outcomes[index].path.cause =
                    Some("what is left of --write-limit would not cover its attempts".into());
            }
            may_write
        });
        let hardware = self.session.hardware.clone();
        let mut meter = NodeMeter { node: self, context, overall };
        let mut judged = attempts::judge_paths(outcomes, &due, &hardware.system, &mut meter);
        // It comes after the paths, which would otherwise have to wait until its memory is cleared.
        if interrupt::check().is_ok() {
            self.test_memories(&mut judged, context, overall(1.0));
        }
        let is_due =
            |one: &Outcome| one.path.kind == PathKind::Collective && one.planned.test.is_some();
        if let Some(index) = judged.iter().position(is_due).filter(|_| interrupt::check().is_ok()) {
            self.wait_for_idle_gpus();
            self.all_reduce_within(&mut judged, index, context, overall(1.0));
        }
        judged
    }
}

pub(super) struct NodeMeter<'a, 'b> {
    pub node: &'a mut NodeCheck,
    pub context: &'a mut Context<'b>,
    /// Turns the fraction of an attempt that is done into that of the command.
    pub overall: &'a dyn Fn(f64) -> f64,
}

impl Meter for NodeMeter<'_, '_> {
    fn measure(&mut self, test: &plan::Test, kind: PathKind, [before, after]: [f64; 2]) -> Test {
        let mut step = |part| {
            self.context.progress(&test.name, (self.overall)(before + part * (after - before)))
        };
        step(0.0);
        if kind.uses_gpu() {
            self.node.wait_for_idle_gpus();
        }
        let result = self.node.session.measure(&RankTest::of(test, 0, 1), &mut step).own;
        self.node.state.edit(|state| state.count(&result));
        result
    }

    fn enter(&mut self, outcomes: &mut [Outcome], index: usize, result: Test) {
        self.node.enter_counted(outcomes, index, result, self.context);
    }

    fn pause(&mut self) {
        std::thread::sleep(PAUSE);
    }
}
