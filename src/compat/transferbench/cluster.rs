//! The ranks' devices, and the one way by which tests reach the session.

use std::rc::Rc;
use std::time::Duration;

use super::ranks::TbRanks;
use crate::engine::Settings;
use crate::error::Result;
use crate::plan::language::Inventory;
use crate::plan::{ExecutorId, ExecutorKind, Location, NicOptions, Test};
use crate::report;
use crate::session::{Request, Session, Size};
use crate::system::{Gpu, System, Vendor};
use crate::units::SizeRange;

/// No variable sets the deadline, so it grows with the work, as if at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 100_000_000;
const LONGEST_EXTRA_SECONDS: u64 = 24 * 3600;

/// Each test's result. A test runs only when its result is asked for.
pub(super) type Results = Box<dyn Iterator<Item = Result<report::Test>>>;
type Runner = Box<dyn Fn(Settings, &NicOptions, &[Test]) -> Result<Results>>;

pub(super) struct Cluster {
    /// Each rank's snapshot. There is at least one.
    pub systems: Vec<System>,
    pub inventory: Inventory,
    /// Checks all the tests before any runs.
    pub runner: Runner,
    pub uses_mpi: bool,
}

impl Cluster {
    /// The hardware queues stay as the user has set them, as they do under TransferBench.
    pub(super) fn new(systems: Vec<System>, tb_ranks: Option<Rc<TbRanks>>) -> Self {
        let (inventory, all) = (Inventory::of(&systems), systems.clone());
        let uses_mpi = tb_ranks.as_ref().is_some_and(|tb_ranks| tb_ranks.uses_mpi());
        let runner = Box::new(move |settings, nics: &NicOptions, tests: &[Test]| {
            run(&all, tb_ranks.clone(), settings, nics, tests)
        });
        Self { systems, inventory, runner, uses_mpi }
    }

    pub(super) fn ranks(&self) -> u32 {
        self.systems.len() as u32
    }

    /// Rank 0's snapshot, which sets the defaults.
    pub(super) fn first(&self) -> &System {
        &self.systems[0]
    }

    pub(super) fn first_gpu(&self) -> Option<&Gpu> {
        self.first().gpus.first()
    }

    pub(super) fn is_amd(&self) -> bool {
        self.first_gpu().is_some_and(|gpu| gpu.vendor == Vendor::Amd)
    }

    /// The compute units of the first GPU.
    pub(super) fn units(&self) -> u32 {
        self.first_gpu().map_or(1, |gpu| gpu.compute_units.max(1))
    }

    /// The GPUs that every rank has.
    pub(super) fn gpus(&self) -> u32 {
        self.systems.iter().map(|system| system.gpus.len() as u32).min().unwrap_or(0)
    }

    /// Rank 0's NUMA nodes that have CPUs.
    pub(super) fn nodes(&self) -> u32 {
        self.inventory.ranks[0].nodes.len() as u32
    }

    /// With ranks only if there are several.
    pub(super) fn spell(&self, part: impl std::fmt::Display) -> String {
        crate::plan::spelled(part, self.ranks() > 1)
    }

    pub(super) fn spell_all(&self, locations: &[Location]) -> String {
        match locations {
            [] => "N".into(),
            _ => locations.iter().map(|location| self.spell(location)).collect(),
        }
    }
}

/// The executor of this kind on the device that holds `memory`.
pub(super) fn mover_at(kind: ExecutorKind, memory: Location) -> ExecutorId {
    ExecutorId { rank: memory.rank, ..ExecutorId::new(kind, memory.index) }
}

/// Every measurement of every command goes through here.
fn run(
    systems: &[System],
    tb_ranks: Option<Rc<TbRanks>>,
    mut settings: Settings,
    nics: &NicOptions,
    tests: &[Test],
) -> Result<Results> {
    let bytes = |test: &Test| {
        let each = test.transfers.iter().map(|t| t.bytes.saturating_mul(t.tuning.passes().into()));
        each.fold(0, u64::saturating_add)
    };
    let most = tests.iter().map(bytes).max().unwrap_or(0);
    settings.timeout +=
        Duration::from_secs((most / SLOWEST_BYTES_PER_SECOND).min(LONGEST_EXTRA_SECONDS));

    // The transfers have their sizes already, and thresholds rely on their never being lowered.
    let size = Size::Given(SizeRange { first: most, last: most });
    let request = Request { nics: nics.clone(), ..Request::new(settings, size) };
    if let Some(tb_ranks) = tb_ranks {
        return tb_ranks.run(systems, &request, tests);
    }
    let mut session = Session::prepare_alone(&request, &tests.to_vec(), systems[0].clone())?;
    // One at a time, so that each is printed as it ends and the first failure stops the rest.
    let plan = session.plan.clone();
    let measure = move |index| Ok(session.measure(&plan.rank_tests[index], &mut |_| ()).own);
    Ok(Box::new((0..tests.len()).map(measure)))
}
