//! `collective`: runs each test on all GPUs of all processes, and keeps what it has when one is lost.

mod blame;
mod results;

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;

use self::results::{Device, Results};
use crate::backends::Hardware;
use crate::backends::collective::{Communicator, MpiGroup, Nccl, NcclGroups, NcclLog};
use crate::engine::Length;
use crate::engine::collective::{CollectiveEngine, MAX_SLOTS, Tally};
use crate::error::{Error, Result};
use crate::plan::collective::{Case, Participant, Plan, Transport, participants};
use crate::plan::language::Inventory;
use crate::plan::value_name;
use crate::ranks::Ranks;
use crate::report::{Command, Note, Report};
use crate::session::{self, Context, Journal, Reports, Request};
use crate::system::System;
use crate::units::approximate_size;

/// The slots of a test's calls take at most this much of a GPU, or of a host for each process.
const GPU_SLOT_BYTES: u64 = 16 << 30;
const HOST_SLOT_BYTES: u64 = 512 << 20;
/// One call may take this many quarters of the free memory. The library needs the rest.
const USABLE_QUARTERS: u64 = 3;

pub(crate) struct Session {
    plan: Plan,
    request: Request,
    hardware: Hardware,
    nccl: Option<&'static Nccl>,
    log: Option<NcclLog>,
}

impl Session {
    /// What needs no other process. `system` has the GPUs that the flags leave.
    pub(crate) fn plan(
        plan: Plan,
        request: Request,
        system: System,
        library: Option<PathBuf>,
        log: Option<NcclLog>,
    ) -> Result<Self> {
        let mut nccl = None;
        if plan.transport == Transport::Nccl {
            let without_gpu = |why| {
                Error::unavailable(format!(
                    "--transport nccl: {why}; under mpirun, --transport mpi needs none"
                ))
            };
            Inventory::of(std::slice::from_ref(&system)).ranks[0].gpu(0).map_err(without_gpu)?;
            nccl = Some(Nccl::load(library.as_deref(), system.gpus[0].vendor)?);
        }
        Ok(Self {
            hardware: Hardware::new(system, request.settings.timeout),
            plan,
            request,
            nccl,
            log,
        })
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
        mut self,
        cases: &dyn Fn(&Plan, u32) -> Result<Vec<Case>>,
        ranks: &Ranks,
        context: &mut Context,
    ) -> Result<Reports> {
        let mut common = self.request.common_options();
        common.extend(self.options());
        common.extend(self.nccl.map(|nccl| ("nccl-lib".into(), nccl.description.version.clone())));
        ranks.compare_plans("collective", &common)?;
        let seed = ranks.broadcast(&self.request.settings.seed)?;
        let (all, own, group_size) = self.place(ranks)?;
        let cases = cases(&self.plan, group_size)?;
        cases.iter().try_for_each(|case| case.check(self.plan.transport))?;
        let arena_bytes = self.arena_bytes(&cases, &own, ranks)?;

        let mut options = session::options(&self.request.settings, self.plan.sizes);
        options.extend(self.options());
        let mut report = Report {
            seed: Some(seed),
            options,
            collective_library: self.nccl.map(|nccl| nccl.description.clone()),
            ..Report::new(Command::Collective, self.hardware.system.clone())
        };
        if !ranks.is_alone() {
            session::list_ranks(&mut report, ranks);
        }
        let text =
            "some ranks share a GPU and take turns on it, so their rates say nothing of any link";
        let is_shared = |(one, _): &(Participant, _)| one.gpu.is_some() && one.sharers > 1;
        report.notes.extend(all.iter().any(is_shared).then(|| Note::new("shared-gpus", text)));
        let journal = Journal::new(Results::new(report, ranks.rank(), all, &cases));
        if self.request.dry_run {
            return Ok(journal.edit(|results| results.reports(None)));
        }
        let drafted = journal.clone();
        context.sink.keep_drafts(move |why| drafted.edit(|results| results.reports(Some(why))));

        let mut run = || {
            let communicator = self.open(&own, group_size, arena_bytes, ranks)?;
            let (transport, participants) = (self.plan.transport, &own[..]);
            let mut engine = CollectiveEngine {
                communicator,
                transport,
                participants,
                arena_bytes,
                seed,
                calls_made: 0,
                ranks,
            };
            let ran = self
                .measure_all(&mut engine, &cases, &journal, context)
                .map_err(|error| ranks.give_up(error));
            // Ending the communicators may hang, and the report should then still give the first cause.
            journal.edit(|results| results.ending = ran.clone().err());
            ran
        };
        let ending = run().map_err(|error| ranks.give_up(error)).err();
        Ok(journal.edit(|results| results.reports(ending.as_ref())))
    }

    /// The participants that this process reports on, its own, and the size of a group.
    #[expect(clippy::type_complexity)]
    fn place(&self, ranks: &Ranks) -> Result<(Vec<(Participant, Device)>, Vec<Participant>, u32)> {
        let devices = Device::all_of(&self.hardware.system, self.nccl.is_some());
        let gathered = ranks.gather(&devices)?.unwrap_or_default();
        let identities =
            gathered.iter().map(|devices| devices.iter().filter_map(Device::identity).collect());
        let processes: Vec<_> = ranks.first_on_hosts().into_iter().zip(identities).collect();
        let (all, group_size) = ranks.agree(participants(&processes, self.plan.grouping))?;
        let mut by_process = all.iter().copied().into_group_map_by(|one| one.process);
        let (own, group_size): (Vec<_>, _) =
            ranks.scatter(|rank| (by_process.remove(&rank).unwrap_or_default(), group_size))?;
        let described = |one: &Participant| {
            let devices = gathered.get(one.process as usize).unwrap_or(&devices);
            (*one, devices[one.gpu.unwrap_or(0) as usize].clone())
        };
        Ok((
            if ranks.rank() == 0 { &all } else { &own }.iter().map(described).collect(),
            own,
            group_size,
        ))
    }

    /// Room for all calls of the largest test, or else for as many as fit everywhere.
    fn arena_bytes(&mut self, cases: &[Case], own: &[Participant], ranks: &Ranks) -> Result<u64> {
        self.hardware.open_gpus(&Vec::from_iter(own.iter().filter_map(|one| one.gpu)));
        let system = &self.hardware.system;
        let room = |one: &Participant| {
            let free = one
                .gpu
                .map_or(system.available_memory_bytes, |gpu| system.gpus[gpu as usize].free_bytes);
            free.unwrap_or(u64::MAX) / 4 * USABLE_QUARTERS / u64::from(one.sharers)
        };
        let room = ranks.reduce(own.iter().map(room).min().unwrap_or(0), u64::min)?;
        let slot = cases.iter().map(Case::slot_bytes).max().unwrap_or(0);
        if slot > room {
            let [slot, room] = [slot, room].map(approximate_size);
            return Err(Error::input(format!(
                "--size: one call needs {slot} on each rank, and one has room for {room}"
            )));
        }
        let usual = if self.nccl.is_some() { GPU_SLOT_BYTES } else { HOST_SLOT_BYTES };
        let slots = self.calls().into_iter().fold(1, u64::max).min(MAX_SLOTS);
        Ok(slot * (usual.min(room) / slot).clamp(1, slots))
    }

    fn open(
        &self,
        own: &[Participant],
        group_size: u32,
        bytes: u64,
        ranks: &Ranks,
    ) -> Result<Box<dyn Communicator>> {
        let Some(nccl) = self.nccl else {
            let mpi = ranks
                .mpi()
                .ok_or_else(|| Error::input("--transport mpi needs ranks that MPI has joined"))?;
            return Ok(Box::new(ranks.agree(MpiGroup::open(mpi, own[0], bytes))?));
        };
        let arenas =
            own.iter().map(|&one| Ok((one, self.hardware.gpu_arena(one.gpu.unwrap_or(0), bytes)?)));
        Ok(Box::new(NcclGroups::open(nccl, ranks.agree(arenas.collect())?, group_size, ranks)?))
    }

    fn measure_all(
        &self,
        engine: &mut CollectiveEngine,
        cases: &[Case],
        journal: &Journal<Results>,
        context: &mut Context,
    ) -> Result<()> {
        let ranks = engine.ranks;
        for (index, case) in cases.iter().enumerate() {
            context.progress(&results::name_of(case), index as f64 / cases.len() as f64);
            let mut tally = Tally::default();
            let measured = engine.measure(case, self.calls(), &mut tally);
            journal.edit(|results| results.enter_own(index, &tally, measured.as_ref().err()));
            measured?;
            let all = ranks.gather(&tally)?;
            context.test_finished(&journal.edit(|results| results.enter_all(index, all)));
        }
        let own = self.log.as_ref().map(NcclLog::transports).unwrap_or_default();
        let transports = ranks.reduce(own, |all, more| &all | &more)?;
        journal.edit(|results| results.set_transports(transports.into_iter().collect()));
        Ok(())
    }
}
