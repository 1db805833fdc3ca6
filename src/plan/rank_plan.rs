//! The transfers of a test, and the tests of a plan, that concern one rank.

use std::borrow::Cow;

use super::presets::Plan;
use super::{ExecutorId, Location, Route, Test, Transfer};
use crate::error::{Error, Result};
use crate::report::Culprit;
use crate::system::System;

/// The transfers of a test that concern one rank. The others are only counted.
#[derive(Clone, Debug, Default)]
pub(crate) struct RankTest {
    pub rank: u32,
    /// The transfers that this rank executes.
    pub test: Test,
    /// Their numbers in the whole test.
    pub numbers: Vec<usize>,
    /// Those that another rank executes on memory of this one, with their numbers.
    pub served: Vec<(usize, Transfer)>,
    /// The transfers of all ranks.
    pub total: usize,
    /// Whether a transfer of any rank goes through a NIC.
    pub uses_nics: bool,
    /// Whether a GPU of any rank works in the memory of another.
    pub shares_memory: bool,
    senders: Vec<Senders>,
}

/// A run of transfers whose senders rise or fall in even steps. A preset's test is a few such runs,
/// however many ranks it has.
#[derive(Clone, Copy, Debug)]
struct Senders {
    first_transfer: usize,
    first_sender: u32,
    /// How many transfers each has, once a second has come, and the wrapping step to the next.
    stride: Option<(usize, u32)>,
}

impl Senders {
    fn at(self, transfer: usize) -> u32 {
        let moved = |(each, step): (usize, u32)| {
            step.wrapping_mul(((transfer - self.first_transfer) / each) as u32)
        };
        self.first_sender.wrapping_add(self.stride.map_or(0, moved))
    }
}

impl RankTest {
    /// Starts a rank's part of `test`, without its transfers.
    pub(crate) fn new(rank: u32, test: &Test) -> Self {
        let Test { name, origin, comments, place, .. } = test;
        let (name, origin, comments) = (name.clone(), origin.clone(), comments.clone());
        let test = Test { name, origin, comments, place: place.clone(), transfers: Vec::new() };
        Self { rank, test, ..Self::default() }
    }

    /// The part of `rank` in a test whose transfers name their ranks.
    pub(crate) fn of(test: &Test, rank: u32, ranks: usize) -> Self {
        let mut rank_test = Self::new(rank, test);
        for transfer in &test.transfers {
            let pong = transfer.pong.as_ref().map(|pong| &pong.route);
            rank_test.add(&transfer.route, pong, ranks, || transfer.clone());
        }
        rank_test
    }

    /// The part of `rank` when each of `ranks` runs a test that was planned for one.
    pub(crate) fn replicated(test: &Test, rank: u32, ranks: u32) -> Self {
        let mut rank_test = Self::new(rank, test);
        for sender in 0..ranks {
            for transfer in &test.transfers {
                let own = (sender == rank).then(|| transfer.moved_to(rank));
                rank_test.count(sender, transfer.route.mover.kind.is_nic(), own);
            }
        }
        rank_test
    }

    /// Adds the test's next transfer, which is made only if it concerns this one of `ranks`.
    pub(crate) fn add(
        &mut self,
        route: &Route,
        pong: Option<&Route>,
        ranks: usize,
        make: impl FnOnce() -> Transfer,
    ) {
        let named = || route.ranks().chain(pong.into_iter().flat_map(Route::ranks));
        // All take one on a rank that does not exist, so that the checks can name it.
        let own = named().any(|rank| rank == self.rank || rank as usize >= ranks).then(make);
        self.shares_memory |=
            route.mover.kind.is_gpu() && named().any(|rank| rank != route.mover.rank);
        self.count(route.sender(), route.mover.kind.is_nic(), own);
    }

    /// Whether data passes between ranks, or may.
    pub(crate) fn crosses_ranks(&self) -> bool {
        self.uses_nics || self.shares_memory
    }

    /// Counts the test's next transfer, which is `own` if it concerns this rank.
    pub(crate) fn count(&mut self, sender: u32, by_nic: bool, own: Option<Transfer>) {
        match self.senders.last_mut() {
            Some(run) if run.at(self.total) == sender => {}
            Some(run @ Senders { stride: None, .. }) => {
                run.stride =
                    Some((self.total - run.first_transfer, sender.wrapping_sub(run.first_sender)));
            }
            _ => self.senders.push(Senders {
                first_transfer: self.total,
                first_sender: sender,
                stride: None,
            }),
        }
        match own {
            Some(transfer) if transfer.route.mover.rank == self.rank => {
                self.numbers.push(self.total);
                self.test.transfers.push(transfer);
            }
            Some(transfer) => self.served.push((self.total, transfer)),
            None => {}
        }
        self.total += 1;
        self.uses_nics |= by_nic;
    }

    /// Those that it executes and then those that it serves, with their numbers.
    pub(crate) fn transfers(&self) -> impl Iterator<Item = (usize, &Transfer)> + Clone {
        let served = self.served.iter().map(|(number, transfer)| (*number, transfer));
        self.numbers.iter().copied().zip(&self.test.transfers).chain(served)
    }

    /// All its transfers as one test, for the checks.
    pub(crate) fn with_served(&self) -> Cow<'_, Test> {
        if self.served.is_empty() {
            return Cow::Borrowed(&self.test);
        }
        let transfers = self.transfers().map(|(_, transfer)| transfer.clone()).collect();
        Cow::Owned(Test { transfers, ..Self::new(self.rank, &self.test).test })
    }

    /// The test as if this rank were alone, as far as its transfers stay within it.
    pub(crate) fn as_if_alone(&self) -> Cow<'_, Test> {
        if self.rank == 0 {
            return Cow::Borrowed(&self.test);
        }
        let alone = |one: &Transfer| if one.spans_ranks() { one.clone() } else { one.moved_to(0) };
        let transfers = self.test.transfers.iter().map(alone).collect();
        Cow::Owned(Test { transfers, ..Self::new(self.rank, &self.test).test })
    }

    /// The rank whose data a transfer carries.
    pub(crate) fn sender_of(&self, number: usize) -> Option<u32> {
        let runs = self.senders.partition_point(|run| run.first_transfer <= number);
        (number < self.total).then(|| self.senders[runs - 1].at(number))
    }
}

/// One rank's part of a plan.
#[derive(Clone, Debug, Default)]
pub(crate) struct RankPlan {
    pub rank_tests: Vec<RankTest>,
    /// A preset's tables and remarks, without tests. Its cells point into `rank_tests`.
    pub layout: Plan,
    /// Whether every rank runs the same tests within itself.
    pub replicated: bool,
    /// A transfer under this rate is slow.
    pub floor_gb_per_s: Option<f64>,
    /// The ports that should have taken part, and cannot.
    pub missing_ports: Vec<Culprit>,
}

impl RankPlan {
    /// Has every rank run what `plan` makes of rank 0's devices.
    pub(crate) fn replicated(
        systems: &[System],
        rank: u32,
        plan: impl FnOnce(&System) -> Result<Plan>,
    ) -> Result<Self> {
        require_alike(systems, "GPUs", |system| system.gpus.len())?;
        require_alike(systems, "NUMA nodes", |system| system.numa_nodes.len())?;
        let mut layout = plan(&systems[0])?;
        let rank_test = |test| RankTest::replicated(&test, rank, systems.len() as u32);
        let rank_tests = std::mem::take(&mut layout.tests).into_iter().map(rank_test).collect();
        Ok(Self { rank_tests, layout, replicated: true, ..Self::default() })
    }
}

/// Refuses ranks that differ in how many of some devices they have.
fn require_alike(
    systems: &[System],
    devices: &str,
    count: impl Fn(&System) -> usize,
) -> Result<()> {
    let (first, expected) = (&systems[0].host, count(&systems[0]));
    let Some(rank) = systems.iter().position(|system| count(system) != expected) else {
        return Ok(());
    };
    let (host, found) = (&systems[rank].host, count(&systems[rank]));
    Err(Error::unavailable(format!(
        "all ranks need the same number of {devices}, but rank 0 ({first}) has {expected} and rank \
         {rank} ({host}) has {found}"
    )))
}

impl Route {
    pub(crate) fn ranks(&self) -> impl Iterator<Item = u32> {
        self.locations().map(|location| location.rank).chain([self.mover.rank])
    }

    /// The rank whose data it carries.
    pub(crate) fn sender(&self) -> u32 {
        self.sources.first().map_or(self.mover.rank, |source| source.rank)
    }

    fn move_to(&mut self, rank: u32) {
        self.mover = ExecutorId { rank, ..self.mover };
        for location in self.sources.iter_mut().chain(&mut self.destinations) {
            *location = Location { rank, ..*location };
        }
    }
}

impl Transfer {
    pub(crate) fn spans_ranks(&self) -> bool {
        self.routes().flat_map(Route::ranks).any(|rank| rank != self.route.mover.rank)
    }

    fn moved_to(&self, rank: u32) -> Self {
        let mut moved = self.clone();
        moved.route.move_to(rank);
        moved.pong.iter_mut().for_each(|pong| pong.route.move_to(rank));
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(senders: &[u32]) -> RankTest {
        let mut rank_test = RankTest::default();
        senders.iter().for_each(|&sender| rank_test.count(sender, true, None));
        let found: Vec<_> = (0..=senders.len()).filter_map(|at| rank_test.sender_of(at)).collect();
        assert_eq!(found, senders);
        rank_test
    }

    #[test]
    fn a_round_of_many_ranks_keeps_few_runs_of_senders() {
        let ranks = (0..1000).rev().chain(3000..4000).chain([7]);
        assert_eq!(counted(&Vec::from_iter(ranks.flat_map(|rank| [rank; 8]))).senders.len(), 3);
        counted(&[3, 3, 1, 4, 4, 4, 0, 0, 9, 9, 9, 9, 2]);
    }
}
