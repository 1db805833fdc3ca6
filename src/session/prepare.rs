//! From each rank's snapshot to a plan that every rank has checked.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::figures::Cells;
use super::{Request, Session, Size, Workload, options, weaknesses};
use crate::backends::Hardware;
use crate::engine::{Engine, PADDING_BYTES, Verify};
use crate::error::{Error, Result};
use crate::judge::limits;
use crate::plan::hosts::Hosts;
use crate::plan::language::Inventory;
use crate::plan::memtest::sparing_other_jobs;
use crate::plan::{RankPlan, RankTest, Test, Transfer, validate};
use crate::ranks::Ranks;
use crate::report::{Cluster, Command, Note, Report};
use crate::system::System;
use crate::units::{SizeRange, format_size};
use crate::watchdog;

impl Session {
    /// All ranks call it. Every error that the input can cause comes from here, on all of them.
    pub(crate) fn prepare(
        request: &Request,
        workload: &dyn Workload,
        system: System,
        ranks: &Ranks,
    ) -> Result<Self> {
        let mut settings = request.settings.clone();
        watchdog::set_timeout(settings.timeout);
        let (rank, whole) = (ranks.rank(), snapshots(&system, ranks)?);
        let first_ranks =
            ranks.first_on_hosts().into_iter().map(|rank| rank as usize).collect::<Vec<_>>();
        let hosts = Hosts { systems: &whole, first_ranks: &first_ranks };
        let systems: Vec<_> = (0..whole.len()).map(|rank| hosts.portion(rank)).collect();
        let planner = Planner { request, workload, systems: &systems, rank };

        // Every rank makes rank 0's plan, so that they have something to compare.
        let first = planner.check_sample().and_then(|()| planner.plan_for(0, request.size.range()));
        let first = ranks.agree(first)?;
        planner.compare(&first, ranks)?;
        settings.seed = ranks.broadcast(&settings.seed)?;
        let plan = if rank == 0 { Ok(first) } else { planner.plan_for(rank, request.size.range()) };
        let plan = ranks.agree(plan.and_then(|plan| planner.check(&plan).map(|()| plan)))?;

        let mut hardware = Hardware::new(systems[rank as usize].clone(), settings.timeout);
        (hardware.nic_options, hardware.pages) = (request.nics.clone(), settings.pages);
        hardware.open_gpus(&gpus_in(&plan, rank));
        for gpu in &mut hardware.system.gpus {
            let users = hosts.users_of_card(rank as usize, &gpu.pci_address);
            gpu.free_bytes = gpu.free_bytes.map(|free| free / users);
        }
        let least = |a: Option<u64>, b| a.into_iter().chain(b).min();
        let fitting = ranks.reduce(planner.size_that_fits(&plan, &hardware.system), least)?;
        let settled = planner.settle(plan, &hardware.system, fitting);
        let (plan, sizes, mut report) =
            ranks.agree(match hosts.neighbours(rank as usize).count() {
                1 => settled,
                count => {
                    settled.map_err(|e| e.within(format_args!("as one of {count} ranks on a host")))
                }
            })?;

        report.seed = Some(settings.seed);
        if !ranks.is_alone() || workload.spans_ranks() {
            let hosts_count = first_ranks.iter().enumerate().filter(|&(at, &first)| at == first);
            let replicated = plan.replicated;
            report.cluster = Some(Cluster { hosts: hosts_count.count() as u32, replicated });
            report.system = system;
            report.notes.extend(hosts.notes());
            list_ranks(&mut report, ranks);
        }
        let transfers = plan.rank_tests.iter().flat_map(|rank_test| &rank_test.test.transfers);
        let mut routes = transfers.map(|transfer| &transfer.route);
        // The other tools' output has no limits.
        if hardware.system.survey.is_none()
            && report.kind() != Some(Command::As)
            && routes.any(|route| limits::needs_survey(route, &hardware.system))
        {
            hardware.system.survey_links();
        }
        let hardware = Rc::new(hardware);
        Ok(Self {
            engine: Engine::new(hardware.clone(), settings.clone(), ranks),
            hardware,
            ranks: ranks.clone(),
            systems,
            settings,
            dry_run: request.dry_run,
            cells: Cells::of(&plan.layout.tables),
            transfers_in_plan: plan.rank_tests.iter().map(|rank_test| rank_test.total).sum(),
            plan: Arc::new(plan),
            sizes,
            report,
        })
    }

    /// As [`Self::prepare`], for this process by itself, whatever started it.
    pub(crate) fn prepare_alone(
        request: &Request,
        workload: &dyn Workload,
        system: System,
    ) -> Result<Self> {
        Self::prepare(request, workload, system, &Ranks::alone(request.settings.timeout)?)
    }
}

/// The snapshots of all ranks. Planning needs only the devices of the others, which most share, so
/// what is particular to a host comes from rank 0 and from this rank alone.
fn snapshots(own: &System, ranks: &Ranks) -> Result<Vec<System>> {
    let mut devices = own.clone();
    if ranks.rank() != 0 {
        (devices.host, devices.serial, devices.survey, devices.available_memory_bytes) =
            Default::default();
        devices
            .numa_nodes
            .iter_mut()
            .for_each(|node| (node.total_bytes, node.available_bytes) = (None, None));
        devices
            .gpus
            .iter_mut()
            .for_each(|gpu| (gpu.serial, gpu.uuid, gpu.free_bytes) = (None, None, None));
        devices.nics.iter_mut().for_each(|nic| nic.guid = None);
        devices.storage.iter_mut().for_each(|entry| entry.available_bytes = 0);
    }
    let mut all = ranks.all_gather_alike(&devices)?;
    for (system, member) in all.iter_mut().zip(ranks.members()).skip(1) {
        system.host = member.host.clone();
    }
    all[ranks.rank() as usize] = own.clone();
    Ok(all)
}

/// Has the report name the ranks, and the MPI that joined them.
pub(crate) fn list_ranks(report: &mut Report, ranks: &Ranks) {
    report.ranks = (0..).zip(ranks.members()).map(|(rank, one)| one.listing(rank)).collect();
    report.mpi = ranks.mpi().map(|mpi| mpi.description.clone());
}

/// Plans and checks rank 0's part for hosts that need not exist, and lists it.
pub(crate) fn plan_offline(
    request: &Request,
    workload: &dyn Workload,
    systems: &[System],
) -> Result<Report> {
    let planner = Planner { request, workload, systems, rank: 0 };
    let plan = planner.plan_for(0, request.size.range())?;
    planner.check(&plan)?;
    let fitting = planner.size_that_fits(&plan, &systems[0]);
    let (plan, _, mut report) = planner.settle(plan, &systems[0], fitting)?;
    let count = |of: fn(&RankTest) -> usize| plan.rank_tests.iter().map(of).sum::<usize>();
    let (all, own) =
        (count(|rank_test| rank_test.total), count(|rank_test| rank_test.numbers.len()));
    let ranks = systems.len();
    let text = format!("{ranks} ranks make {all} transfers; these are the {own} of rank 0");
    report.notes.push(Note::new("one-rank", text));
    report.tests = plan.rank_tests.iter().map(|rank_test| rank_test.test.listing()).collect();
    Ok(report)
}

/// The steps of preparing that need no other rank.
struct Planner<'a> {
    request: &'a Request,
    workload: &'a dyn Workload,
    systems: &'a [System],
    rank: u32,
}

impl Planner<'_> {
    fn plan_for(&self, rank: u32, sizes: SizeRange) -> Result<RankPlan> {
        self.workload.plan(self.systems, rank, sizes)
    }

    /// Finds most mistakes in a long plan without making it.
    fn check_sample(&self) -> Result<()> {
        let Some(sample) = self.workload.sample() else { return Ok(()) };
        self.check(&sample.plan(self.systems, self.rank, self.request.size.range())?)
    }

    /// Refuses a plan that is not valid on this hardware.
    fn check(&self, plan: &RankPlan) -> Result<()> {
        let Request { settings, size, nics, .. } = self.request;
        if let (Size::Given(_), Some(why)) = (size, plan.layout.ignores_size) {
            return Err(Error::input(format!("--size would have no effect: {why}")));
        }
        let tests = tests_of(plan);

        validate::check(&tests, self.systems, &Inventory::of(self.systems))?;
        if settings.pattern.is_some() {
            validate::check_pattern_applies(tests.iter().flat_map(|test| &test.transfers))?;
        }
        if settings.pages.is_some() {
            validate::check_pages_apply(&tests, self.systems.len())?;
        }
        let mut transfers = tests.iter().flat_map(|test| &test.transfers);
        // Another rank may use it, and `check` says why it leaves a path out.
        let may_be_idle = self.systems.len() > 1 || self.workload.may_leave_devices_unused();
        self.request
            .storage
            .check_take_effect(may_be_idle || transfers.any(|one| one.storage_ends().is_some()))?;
        let uses_nics = plan.rank_tests.iter().any(|rank_test| rank_test.uses_nics);
        nics.check_take_effect(uses_nics || self.workload.may_leave_devices_unused())
    }

    /// Stops all ranks unless they mean to run the same. `first` is the plan of rank 0.
    fn compare(&self, first: &RankPlan, ranks: &Ranks) -> Result<()> {
        if ranks.size() == 1 {
            return Ok(());
        }
        let mut checksum = crc32fast::Hasher::new();
        for rank_test in &first.rank_tests {
            checksum.update(&(rank_test.total as u64).to_le_bytes());
            rank_test.transfers().for_each(|one| checksum.update(format!("{one:?}").as_bytes()));
        }
        let mut options = self.request.common_options();
        options.extend(
            matches!(self.request.size, Size::Default(_)).then(|| ("size".into(), "unset".into())),
        );
        let command = self.workload.blank_report().full_command();
        ranks.compare_plans(format!("{command} {}", self.workload.identity()).trim(), &options)?;
        let checksum = checksum.finalize();
        let differs = "the plans differ: its flags make other transfers than rank 0's";
        let same = ranks.broadcast(&checksum)? == checksum;
        ranks.agree(if same { Ok(()) } else { Err(Error::input(differs)) })
    }

    /// The default size, halved until this rank's plan fits in the memory of `own`.
    fn size_that_fits(&self, plan: &RankPlan, own: &System) -> Option<u64> {
        let Size::Default(wanted) = self.request.size else { return None };
        let spared = self.workload.spares_other_jobs().then(|| sparing_other_jobs(own));
        let own = spared.as_ref().unwrap_or(own);
        if validate::check_memory(&tests_of(plan), own, self.rank, PADDING_BYTES).is_ok() {
            return Some(wanted);
        }
        let build = |bytes| {
            let plan = self.plan_for(self.rank, SizeRange::only(bytes))?;
            Ok(tests_of(&plan).into_iter().map(Cow::into_owned).collect())
        };
        Some(validate::largest_size_that_fits(build, wanted, own, self.rank, PADDING_BYTES))
    }

    /// The plan at the size that fits on all ranks, that size, and the report so far.
    fn settle(
        &self,
        mut plan: RankPlan,
        own: &System,
        fitting: Option<u64>,
    ) -> Result<(RankPlan, SizeRange, Report)> {
        let Request { settings, size, nics, .. } = self.request;
        let (mut sizes, mut notes) = (size.range(), weaknesses(settings));
        if let Some(bytes) = fitting.filter(|&bytes| bytes < sizes.last) {
            sizes = SizeRange::only(bytes);
            plan = self.plan_for(self.rank, sizes)?;
            let size = format_size(bytes);
            let text = format!("the default size was lowered to {size} to fit in memory");
            notes.push(Note::new("size-lowered", text));
        }
        validate::check_memory(&tests_of(&plan), own, self.rank, PADDING_BYTES)?;
        let is_verified = settings.verify != Verify::Off;
        validate::check_storage_use(
            &tests_of(&plan),
            (own, self.rank),
            settings.least_rounds(),
            is_verified,
        )?;
        notes.extend(logical_gpus(own).into_iter().chain(plan.layout.notes()));
        let report = Report {
            host: own.host.clone(),
            system: own.clone(),
            seed: Some(settings.seed),
            options: options(settings, sizes).into_iter().chain(nics.listing()).collect(),
            notes,
            ..self.workload.blank_report()
        };
        Ok((plan, sizes, report.with_runtime_fault()))
    }
}

fn tests_of(plan: &RankPlan) -> Vec<Cow<'_, Test>> {
    plan.rank_tests.iter().map(RankTest::with_served).collect()
}

fn gpus_in(plan: &RankPlan, rank: u32) -> Vec<u32> {
    let mut gpus = BTreeSet::new();
    let transfers =
        plan.rank_tests.iter().flat_map(RankTest::transfers).map(|(_, transfer)| transfer);
    for route in transfers.flat_map(Transfer::routes) {
        let mover = route.mover;
        gpus.extend((mover.kind.is_gpu() && mover.rank == rank).then_some(mover.index));
        let memories = route.locations().filter(|at| at.rank == rank && at.kind.is_on_gpu());
        gpus.extend(memories.map(|at| at.index));
    }
    gpus.into_iter().collect()
}

fn logical_gpus(system: &System) -> Option<Note> {
    let logical = system.gpus.iter().enumerate().filter(|(_, gpu)| gpu.logical);
    let numbers = logical.map(|(index, _)| index.to_string()).collect::<Vec<_>>().join(", ");
    let text = format!(
        "GPUs {numbers} are logical: what passes between those of one card crosses no link"
    );
    (!numbers.is_empty()).then(|| Note::new("logical-gpus", text))
}
