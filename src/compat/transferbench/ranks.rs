//! The other ranks: connecting to them, running tests with them, and ending as they do.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use super::cluster::Results;
use super::console::Console;
use super::variables::Variables;
use super::{FAILURE, master};
use crate::error::{Error, Result};
use crate::plan::{RankTest, Test, Transfer};
use crate::ranks::{RankOptions, Ranks};
use crate::report::{self, Status};
use crate::session::{Measurement, Request, Session};
use crate::system::System;

const MAX_RANKS: u32 = 512;
/// TransferBench's ranks try for 50 seconds.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// A rank's exit status and its error, once it has no more to run.
type Ending = Option<(u8, String)>;

pub(super) struct TbRanks {
    ranks: Ranks,
    /// By the rank that the user named, the engine's number for it: its place in the order of
    /// arrival.
    places: Vec<u32>,
    /// Set once another rank has ended before this one.
    peer_ended: OnceCell<Error>,
}

impl TbRanks {
    /// With the snapshots, in the user's order. `None` if this process is the only rank. It
    /// silences the console of a rank that leaves the printing to another.
    pub(super) fn join(
        variables: &Variables,
        console: &mut Console,
        discover: impl Fn() -> Result<System>,
    ) -> Result<Option<(Self, Vec<System>)>> {
        let count = variables.number("TB_NUM_RANKS", 1, 0..=MAX_RANKS)?;
        let named = (count > 1).then(|| variables.number("TB_RANK", 0, 0..=count - 1));
        let named = named.transpose()?;
        let mut options = RankOptions::default();
        match named {
            Some(0) => {
                (options.listen, options.ranks) =
                    (Some(master::address(variables, 0)?), Some(count));
            }
            Some(rank) => options.connect = Some(master::address(variables, rank)?),
            None if options.launcher().is_some_and(|launcher| launcher.size > 1) => {}
            None => return Ok(None),
        }
        let ranks = options.join(1, CONNECT_TIMEOUT)?;
        // With sockets every rank prints, and with MPI only the first.
        if !ranks.has_own_terminal() {
            *console = Console::silent();
        }
        let claim = named.map_or((ranks.rank(), ranks.size()), |rank| (rank, count));
        let meet = || {
            ranks.compare_plans("as TransferBench", &Default::default())?;
            let places = places(&ranks.all_gather(&claim)?)?;
            let own = ranks.agree(discover())?;
            let mut all = ranks.all_gather(&own)?;
            // Where its storage lies does not travel.
            all[ranks.rank() as usize] = own;
            let systems = places.iter().map(|&place| all[place as usize].clone()).collect();
            Ok((Self { ranks: ranks.clone(), places, peer_ended: OnceCell::new() }, systems))
        };
        // The caller prints the error, unless only an abort can end the others.
        let ending = |error: &Error| match ranks.have_failed() {
            true => Err(error.clone()),
            false => Ok(Status::Fail),
        };
        meet().map(Some).inspect_err(|error| drop(ranks.clone().leave(ending(error))))
    }

    pub(super) fn uses_mpi(&self) -> bool {
        self.ranks.mpi().is_some()
    }

    /// The user's number for the rank at this place.
    fn name(&self, place: u32) -> usize {
        self.places.iter().position(|&own| own == place).unwrap_or_default()
    }

    /// Goes before an error of the engine, which counts the ranks as they arrived.
    fn explain(&self, error: Error) -> Error {
        if self.places.is_sorted() {
            return error;
        }
        let names: Vec<_> = (0..self.ranks.size()).map(|at| self.name(at).to_string()).collect();
        error.within(format_args!("counting ranks from 0 in the order TB_RANK={}", names.join(",")))
    }

    /// The test in the engine's numbers.
    fn renumbered(&self, test: &Test) -> Result<Test> {
        let mut test = test.clone();
        for Transfer { route, pong, .. } in &mut test.transfers {
            for route in [route].into_iter().chain(pong.iter_mut().map(|pong| &mut pong.route)) {
                let ends = route.sources.iter_mut().chain(&mut route.destinations);
                for rank in ends.map(|at| &mut at.rank).chain([&mut route.mover.rank]) {
                    let absent = || Error::input(format!("there is no rank {rank}"));
                    *rank = *self.places.get(*rank as usize).ok_or_else(absent)?;
                }
            }
        }
        Ok(test)
    }

    /// Fails if another rank has ended: its call to [`Self::leave`] answers this one.
    fn check_peers_running(&self) -> Result<()> {
        if self.peer_ended.get().is_none() {
            let all = self.ranks.all_gather::<Ending>(&None).map_err(|e| self.explain(e))?;
            if let Some((place, ending)) = (0..).zip(all).find_map(|(at, one)| Some((at, one?))) {
                self.peer_ended.get_or_init(|| self.peer_ended_error(place, ending));
            }
        }
        self.peer_ended.get().cloned().map_or(Ok(()), Err)
    }

    fn peer_ended_error(&self, place: u32, (status, why): (u8, String)) -> Error {
        let rank = self.name(place);
        match why.as_str() {
            _ if status == Status::Interrupted.exit_status() => Error::Interrupted,
            "" => Error::failed(format!("rank {rank} has ended with status {status}")),
            why => Error::failed(format!("rank {rank} has ended: {why}")),
        }
    }

    /// `systems` are in the user's order. Every rank gets every result.
    pub(super) fn run(
        self: Rc<Self>,
        systems: &[System],
        request: &Request,
        tests: &[Test],
    ) -> Result<Results> {
        let tests: Vec<_> = tests.iter().map(|t| self.renumbered(t)).collect::<Result<_>>()?;
        self.check_peers_running()?;
        let ranks = self.ranks.with_timeout(request.settings.timeout);
        let own = systems[self.name(ranks.rank())].clone();
        let mut session =
            Session::prepare(request, &tests, own, &ranks).map_err(|error| self.explain(error))?;
        let plan = session.plan.clone();
        Ok(Box::new((0..tests.len()).map(move |index| {
            self.check_peers_running()?;
            measure(&mut session, &plan.rank_tests[index]).map_err(|error| self.explain(error))
        })))
    }

    /// Returns the worst exit status of all ranks. Under MPI it may end the process instead.
    pub(super) fn leave(&self, own: u8, console: &Console) -> u8 {
        let mut status = own;
        if self.peer_ended.get().is_none() {
            let trouble = match self.ranks.all_gather(&Some((own, console.complaint()))) {
                Ok(all) => {
                    let going_on = || (FAILURE, "it had more tests to run".into());
                    let endings = (0..).zip(all.into_iter().map(|e| e.unwrap_or_else(going_on)));
                    let worst = endings.max_by_key(|(_, ending)| ending.0);
                    worst.map(|(place, ending)| (ending.0, self.peer_ended_error(place, ending)))
                }
                Err(error) => Some((FAILURE, self.explain(error))),
            };
            if let Some((theirs @ 1.., error)) = trouble.filter(|_| own == 0) {
                console.complain(&error);
                status = theirs;
            }
        }
        // The statuses are settled. This only closes the connections, or aborts under MPI.
        let _ = self.ranks.clone().leave(match status {
            0 => Ok(Status::Pass),
            _ if self.ranks.stands_in_for_root() => Err(Error::failed(console.complaint())),
            _ => Ok(Status::Fail),
        });
        status
    }
}

fn measure(session: &mut Session, rank_test: &RankTest) -> Result<report::Test> {
    let Measurement { whole, ending, .. } = session.measure(rank_test, &mut |_| ());
    let whole = ending.map_or_else(|| session.ranks.broadcast(&whole.unwrap_or_default()), Err)?;
    match (whole.status, &whole.reason) {
        (Status::Error, Some(reason)) => Err(Error::failed(reason)),
        _ if whole.transfers.len() == rank_test.total => Ok(whole),
        (status, _) => Err(Error::failed(format!(
            "{} transfers are too many to show with several ranks; the verdict is: {}",
            rank_test.total,
            status.name()
        ))),
    }
}

/// `claims` holds each rank's `TB_RANK` and `TB_NUM_RANKS`, in the order of arrival.
fn places(claims: &[(u32, u32)]) -> Result<Vec<u32>> {
    let size = claims.len() as u32;
    if let Some((rank, count)) = claims.iter().find(|claim| claim.1 != size) {
        return Err(Error::input(format!(
            "TB_NUM_RANKS is {count} on rank {rank} and {size} on rank 0"
        )));
    }
    let place = |rank| {
        let place = claims.iter().position(|claim| claim.0 == rank).map(|place| place as u32);
        place.ok_or_else(|| Error::input(format!("no rank has TB_RANK={rank}, and two share one")))
    };
    (0..size).map(place).collect()
}
