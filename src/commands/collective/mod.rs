//! `collective`: runs each test on all GPUs of all processes, and keeps what it has when one is lost.

mod blame;
mod library;
mod results;
mod smaller_groups;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use self::library::Library;
use self::results::{Device, Results};
use self::smaller_groups::SmallerGroups;
use crate::backends::Hardware;
use crate::backends::collective::{Nccl, log};
use crate::engine::Length;
use crate::engine::collective::{CollectiveEngine, MAX_SLOTS, Tally};
use crate::error::{Error, Result};
use crate::plan::collective::{Case, Memory, Participant, Plan, Transport, participants};
use crate::plan::language::Inventory;
use crate::plan::value_name;
use crate::ranks::Ranks;
use crate::report::{Command, Note, Report, Status};
use crate::session::{self, Context, Journal, Reports, Request};
use crate::system::System;
use crate::units::approximate_size;

/// The slots of a test's calls take at most this much of a GPU, or of a host for each process.
const GPU_SLOT_BYTES: u64 = 16 << 30;
const HOST_SLOT_BYTES: u64 = 512 << 20;
/// One call may take this many quarters of the free memory. The library needs the rest.
const USABLE_QUARTERS: u64 = 3;
/// A test is called slow only if it is so in this many attempts.
const ATTEMPTS: u32 = 3;

pub(crate) struct Session {
    pub plan: Plan,
    pub request: Request,
    pub hardware: Rc<Hardware>,
    /// Those that take part.
    pub gpus: Vec<u32>,
    pub nccl: Option<&'static Nccl>,
}

impl Session {
    /// What needs no other process. `system` has the GPUs that the flags leave.
    pub(crate) fn plan(
        plan: Plan,
        request: Request,
        system: System,
        library: Option<&Path>,
    ) -> Result<Self> {
        let (mut gpus, mut nccl) = (Vec::new(), None);
        if plan.memory == Memory::Gpu {
            let without_gpu = |why| match plan.transport {
                Transport::Nccl => {
                    format!("--transport nccl: {why}; under mpirun, --transport mpi needs none")
                }
                Transport::Mpi => format!("--memory gpu: {why}"),
            };
            let inventory = Inventory::of(std::slice::from_ref(&system));
            inventory.ranks[0].gpu(0).map_err(|why| Error::unavailable(without_gpu(why)))?;
            gpus.extend(0..system.gpus.len() as u32);
        }
        if plan.transport == Transport::Nccl {
            nccl = Some(Nccl::load(library, system.gpus[0].vendor)?);
        }
        let hardware = Rc::new(Hardware::new(system, request.settings.timeout));
        Ok(Self { plan, request, hardware, gpus, nccl })
    }

    fn options(&self) -> BTreeMap<String, String> {
        let Plan { collectives, transport, types, reductions, placements, root, grouping, .. } =
            &self.plan;
        let options = [
            ("collective", Some(collectives.iter().copied().map(value_name).join(","))),
            ("transport", Some(value_name(*transport))),
            ("type", Some(types.iter().copied().map(value_name).join(","))),
            (
                "op",
                collectives
                    .iter()
                    .any(|one| one.reduces())
                    .then(|| reductions.iter().copied().map(value_name).join(",")),
            ),
            ("placement", Some(placements.iter().copied().map(value_name).join(","))),
            ("root", collectives.iter().any(|one| one.has_root()).then(|| root.to_string())),
            ("group-by", grouping.map(|grouping| grouping.to_string())),
            ("memory", (*transport == Transport::Mpi).then(|| value_name(self.plan.memory))),
            ("floor", self.plan.floor_gb_per_s.map(|floor| floor.to_string())),
        ];
        options.into_iter().filter_map(|(flag, value)| Some((flag.into(), value?))).collect()
    }

    fn calls(&self) -> [u64; 2] {
        let settings = &self.request.settings;
        [settings.warmups, if let Length::Iterations(count) = settings.length { count } else { 1 }]
    }

    /// As NCCL numbers it.
    pub(crate) fn library_version(&self) -> i32 {
        self.nccl.map_or(0, |nccl| nccl.version)
    }

    /// The whole command in this process.
    pub(crate) fn execute(self, ranks: &Ranks, context: &mut Context) -> Result<Reports> {
        self.execute_cases(&Plan::cases, ranks, context)
    }

    /// The same, with the tests that `cases` makes for the size of a group.
    pub(crate) fn execute_cases(
        self,
        cases: &dyn Fn(&Plan, u32) -> Result<Vec<Case>>,
        ranks: &Ranks,
        context: &mut Context,
    ) -> Result<Reports> {
        let mut common = self.request.common_options();
        common.extend(self.options());
        ranks.compare_plans("collective", &common)?;
        ranks.agree(self.check_library(ranks))?;
        let seed = ranks.broadcast(&self.request.settings.seed)?;
        let (all, own, group_size) = self.place(ranks)?;
        let cases = cases(&self.plan, group_size)?;
        cases.iter().try_for_each(|case| case.check(self.plan.transport))?;
        if self.plan.floor_gb_per_s.is_some() && group_size == 1 {
            return Err(Error::input("--floor cannot be met: a group of one rank loads no link"));
        }
        let system = self
            .hardware
            .with_free_memory_of(&Vec::from_iter(own.iter().filter_map(|one| one.gpu)));
        let arena_bytes = self.arena_bytes(&cases, &own, &system, ranks)?;

        let mut options = session::options(&self.request.settings, self.plan.sizes);
        options.extend(self.options());
        let mut report = Report {
            seed: Some(seed),
            options,
            collective_library: self.nccl.map(|nccl| nccl.description.clone()),
            ..Report::new(Command::Collective, system)
        };
        if !ranks.is_alone() {
            session::list_ranks(&mut report, ranks);
        }
        let text =
            "some ranks share a GPU and take turns on it, so their rates say nothing of any link";
        let is_shared = |(one, _): &(Participant, _)| one.gpu.is_some() && one.sharers > 1;
        report.notes.extend(all.iter().any(is_shared).then(|| Note::new(Note::SHARED_GPUS, text)));
        let journal = Journal::new(Results::new(report, ranks.rank(), all.clone(), &cases));
        if self.request.dry_run {
            return Ok(journal.edit(|results| results.reports(None)));
        }
        let drafted = journal.clone();
        context.sink.keep_drafts(move |why| drafted.edit(|results| results.reports(Some(why))));

        let (transport, hardware) = (self.plan.transport, &*self.hardware);
        let library = Library { transport, nccl: self.nccl, hardware, ranks };
        let mut run = || {
            let mut engine = library.start(&own, group_size, arena_bytes, seed)?;
            let ran = self
                .measure_all(&mut engine, &cases, &journal, context)
                .map_err(|error| ranks.give_up(error));
            // Ending the communicators may hang, and the report should then still give the first cause.
            journal.edit(|results| results.ending = ran.clone().err());
            drop(engine);
            ran?;
            let unexplained = journal.edit(|results| results.unexplained());
            let Some(index) = ranks.broadcast(&unexplained.map(|(index, _)| index))? else {
                return Ok(());
            };
            let progress = &mut |doing: &str, done| context.progress(doing, done);
            let (case, [_, calls], library) = (cases[index], self.calls(), &library);
            let mut groups = SmallerGroups { library, case, calls, arena_bytes, seed, progress };
            let Some((_, symptom)) = unexplained else { return groups.follow() };
            let found = groups.lead(symptom, &all)?;
            journal.edit(|results| results.explain(index, found));
            Ok(())
        };
        let ending = run().err();
        Ok(journal.edit(|results| results.reports(ending.as_ref())))
    }

    /// Ranks of unequal versions cannot start together, and an MPI may crash on a GPU's memory.
    fn check_library(&self, ranks: &Ranks) -> Result<()> {
        let version = self.nccl.map(|nccl| nccl.description.version.clone());
        let first = ranks.reduce(version.clone(), Option::or)?;
        let gpu = self.hardware.system.gpus.first().filter(|_| self.plan.memory == Memory::Gpu);
        match (version.zip(first), ranks.mpi().zip(gpu)) {
            (Some((own, first)), _) if own != first => Err(Error::input(format!(
                "it has {own}, and another rank has {first}; give all the same with --nccl-lib"
            ))),
            (_, Some((mpi, gpu))) if self.plan.transport == Transport::Mpi => {
                mpi.check_takes_gpu_memory(gpu.vendor).map_err(|error| error.within("--memory gpu"))
            }
            _ => Ok(()),
        }
    }

    /// The participants that this process reports on, its own, and the size of a group.
    #[expect(clippy::type_complexity)]
    fn place(&self, ranks: &Ranks) -> Result<(Vec<(Participant, Device)>, Vec<Participant>, u32)> {
        let system = &self.hardware.system;
        let devices = match self.plan.memory {
            Memory::Gpu => self.gpus.iter().map(|&gpu| Device::of(system, Some(gpu))).collect(),
            Memory::Host => vec![Device::of(system, None)],
        };
        let gathered = ranks.gather(&devices)?.unwrap_or_default();
        let identities =
            gathered.iter().map(|devices| devices.iter().filter_map(Device::identity).collect());
        let processes: Vec<_> = ranks.first_on_hosts().into_iter().zip(identities).collect();
        let (all, group_size) = ranks.agree(participants(&processes, &self.plan))?;
        let mut by_process = all.iter().copied().into_group_map_by(|one| one.process);
        let (own, group_size): (Vec<_>, _) =
            ranks.scatter(|rank| (by_process.remove(&rank).unwrap_or_default(), group_size))?;
        let described = |one: &Participant| {
            let devices = gathered.get(one.process as usize).unwrap_or(&devices);
            let device = devices[one.gpu.unwrap_or(0) as usize].clone();
            (Participant { gpu: device.gpu, ..*one }, device)
        };
        let known = if ranks.rank() == 0 { &all } else { &own }.iter().map(described).collect();
        Ok((known, own.iter().map(|one| described(one).0).collect(), group_size))
    }

    /// Room for all calls of the largest test, or else for as many as fit everywhere.
    fn arena_bytes(
        &self,
        cases: &[Case],
        own: &[Participant],
        system: &System,
        ranks: &Ranks,
    ) -> Result<u64> {
        let room = |one: &Participant| {
            let free = one
                .gpu
                .map_or(system.available_memory_bytes, |gpu| system.gpus[gpu as usize].free_bytes);
            free.unwrap_or(u64::MAX) / 4 * USABLE_QUARTERS / u64::from(one.sharers)
        };
        let room = ranks.reduce(own.iter().map(room).min().unwrap_or(u64::MAX), u64::min)?;
        let slot = cases.iter().map(Case::slot_bytes).max().unwrap_or(0);
        if slot > room {
            let [slot, room] = [slot, room].map(approximate_size);
            return Err(Error::input(format!(
                "--size: one call needs {slot} on each rank, and one has room for {room}"
            )));
        }
        let usual = if self.plan.memory == Memory::Gpu { GPU_SLOT_BYTES } else { HOST_SLOT_BYTES };
        let slots = self.calls().into_iter().fold(1, u64::max).min(MAX_SLOTS);
        Ok(slot * (usual.min(room) / slot).clamp(1, slots))
    }

    fn measure_all(
        &self,
        engine: &mut CollectiveEngine,
        cases: &[Case],
        journal: &Journal<Results>,
        context: &mut Context,
    ) -> Result<()> {
        // A process that takes no part waits for the calls of the others.
        let ranks = engine.ranks.with_timeout(2 * engine.ranks.timeout());
        for (index, case) in cases.iter().enumerate() {
            let floor = self.plan.floor_of(case);
            for attempt in 1..=ATTEMPTS {
                context.progress(&results::name_of(case), index as f64 / cases.len() as f64);
                let mut tally = Tally::default();
                let measured = engine.measure(case, self.calls(), &mut tally);
                journal.edit(|results| results.enter_own(index, &tally, measured.as_ref().err()));
                measured?;
                let all = ranks.gather(&tally)?;
                let test = journal.edit(|results| results.enter_all(index, all, floor));
                let is_slow = floor.is_some() && ranks.broadcast(&(test.status == Status::Slow))?;
                if !is_slow || attempt == ATTEMPTS {
                    context.test_finished(&test);
                    break;
                }
            }
        }
        let transports = ranks.reduce(log::transports(), |all, more| &all | &more)?;
        journal.edit(|results| results.set_transports(transports.into_iter().collect()));
        Ok(())
    }
}
