//! Calls that all ranks make together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{Frame, WireError, protocol_error};
use super::{Failure, Link, NON_ROOT_EXTRA_TIMEOUT, Ranks};
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ASIDE;
use crate::units::format_seconds;

/// What can travel between ranks.
pub(crate) trait Message: Serialize + DeserializeOwned + Clone {}
impl<T: Serialize + DeserializeOwned + Clone> Message for T {}

impl Ranks {
    /// Returns once every rank has called it.
    pub(crate) fn barrier(&self) -> Result<()> {
        self.reduce((), |(), ()| ())
    }

    /// On rank 0, the value of each rank that is not lost, in order. The others get none.
    pub(crate) fn gather_present<T: Message>(&self, value: &T) -> Result<Vec<(u32, T)>> {
        self.step(|deadline| {
            if self.rank() != 0 {
                return self.send(0, &Frame::value(value)?, deadline).map(|()| Vec::new());
            }
            let (mut all, mut silent) = (vec![(0, value.clone())], Vec::new());
            for rank in self.others() {
                match self.receive(rank, deadline) {
                    Ok(Some(value)) => all.push((rank, value)),
                    Ok(None) if self.tolerates_loss => self.lose(rank, self.silence(&[rank]))?,
                    Ok(None) => silent.push(rank),
                    Err(error) => self.lose(rank, error)?,
                }
            }
            if silent.is_empty() { Ok(all) } else { Err(self.silence(&silent)) }
        })
    }

    /// Every rank's value in order on rank 0, and `None` on the others.
    pub(crate) fn gather<T: Message>(&self, value: &T) -> Result<Option<Vec<T>>> {
        let all = self.gather_present(value)?;
        if let Some(error) = self.lost().into_values().next().filter(|_| self.tolerates_loss) {
            return Err(self.give_up(error));
        }
        Ok((self.rank() == 0).then(|| all.into_iter().map(|(_, value)| value).collect()))
    }

    /// Rank 0's value. What the others pass is not looked at.
    pub(crate) fn broadcast<T: Message>(&self, value: &T) -> Result<T> {
        let mpi = self.mpi().filter(|_| self.size() == self.world.size);
        self.step(|deadline| {
            if self.rank() != 0 {
                let Some(mpi) = mpi else { return self.receive_from_root(deadline) };
                let frame = mpi.receive_broadcast(deadline)?;
                return self.parse(0, &frame.ok_or_else(|| self.silence(&[0]))?);
            }
            if self.size() == 1 {
                return Ok(value.clone());
            }
            let frame = Frame::value(value)?;
            if let Some(mpi) = mpi.filter(|mpi| mpi.has_tree() && self.lost().is_empty()) {
                let why = format!("a broadcast through MPI did not end in time{TIMEOUT_ASIDE}");
                return mpi
                    .broadcast(&frame, deadline)?
                    .then(|| value.clone())
                    .ok_or(Error::failed(why));
            }
            for rank in self.others() {
                let sent = match mpi {
                    Some(mpi) => self.sent(rank, mpi.broadcast_to(rank, &frame, deadline)),
                    None => self.send(rank, &frame, deadline),
                };
                sent.or_else(|error| self.lose(rank, error))?;
            }
            Ok(value.clone())
        })
    }

    /// Gives each rank what `value_for` makes for it on rank 0.
    pub(crate) fn scatter<T: Message>(&self, mut value_for: impl FnMut(u32) -> T) -> Result<T> {
        self.step(|deadline| {
            if self.rank() != 0 {
                return self.receive_from_root(deadline);
            }
            for rank in self.others() {
                let sent = self.send(rank, &Frame::value(&value_for(rank))?, deadline);
                sent.or_else(|error| self.lose(rank, error))?;
            }
            Ok(value_for(0))
        })
    }

    /// Joins the values in the order of their ranks, and gives all the result.
    pub(crate) fn reduce<T: Message>(&self, value: T, join: impl FnMut(T, T) -> T) -> Result<T> {
        let all = self.gather_present(&value)?.into_iter().map(|(_, value)| value);
        self.broadcast(&all.reduce(join).unwrap_or(value))
    }

    /// Every rank's value, in order. Its traffic grows with the square of the ranks.
    pub(crate) fn all_gather<T: Message>(&self, value: &T) -> Result<Vec<T>> {
        let all = self.broadcast(&self.gather(value)?.unwrap_or_default())?;
        let wrong = || self.give_up(protocol_error(0, "it has the wrong number of entries"));
        Some(all).filter(|all| all.len() == self.size() as usize).ok_or_else(wrong)
    }

    /// As [`Self::all_gather`], for values of which few differ. Each of those travels once.
    pub(crate) fn all_gather_alike<T: Message + PartialEq>(&self, value: &T) -> Result<Vec<T>> {
        let (mut distinct, mut indexes) = (Vec::new(), Vec::new());
        for value in self.gather(value)?.into_iter().flatten() {
            let known = distinct.iter().position(|other| *other == value);
            indexes.push(known.unwrap_or(distinct.len()));
            distinct.extend(known.is_none().then_some(value));
        }
        let (distinct, indexes) = self.broadcast(&(distinct, indexes))?;
        let all = Option::<Vec<T>>::from_iter(indexes.iter().map(|&at| distinct.get(at).cloned()));
        let wrong = || self.give_up(protocol_error(0, "it has the wrong number of entries"));
        all.filter(|all| all.len() == self.size() as usize).ok_or_else(wrong)
    }

    /// Delivers each value to its rank, and returns those for this one with their senders.
    pub(crate) fn exchange<T: Message>(&self, values: Vec<(u32, T)>) -> Result<Vec<(u32, T)>> {
        let mut by_receiver = HashMap::<u32, Vec<_>>::new();
        for (from, values) in self.gather_present(&values)? {
            for (to, value) in values {
                by_receiver.entry(to).or_default().push((from, value));
            }
        }
        self.scatter(|rank| by_receiver.remove(&rank).unwrap_or_default())
    }

    /// All ranks call it, each with its partner, and get the partner's value.
    pub(crate) fn swap_with<T: Message>(&self, partner: u32, value: T) -> Result<T> {
        let theirs = self.exchange(vec![(partner, value)])?.pop().map(|(_, value)| value);
        theirs.ok_or_else(|| self.give_up(protocol_error(0, "it has nothing from the partner")))
    }

    /// Succeeds only if it did on every rank. Otherwise all get the lowest rank's error, and are
    /// still in step.
    pub(crate) fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let all = self.gather_present(&result.as_ref().err().cloned().map(WireError))?;
        let first = all.iter().find_map(|(rank, error)| {
            let WireError(error) = error.clone()?;
            let is_unanimous = all.iter().all(|(_, other)| *other == all[0].1);
            Some(WireError(if is_unanimous { error } else { error.within(self.name(*rank)) }))
        });
        self.broadcast(&first)?.map_or(result, |WireError(error)| Err(error))
    }

    /// Stops all ranks unless they mean to run the same. `plan` holds options by their flag.
    pub(crate) fn compare_plans(
        &self,
        command: &str,
        plan: &BTreeMap<String, String>,
    ) -> Result<()> {
        let flags = plan.iter().map(|(flag, value)| (format!("--{flag}"), value.clone()));
        let mut own: BTreeMap<_, _> = flags.collect();
        own.insert("the command".into(), command.into());
        own.insert("busmark's version".into(), env!("CARGO_PKG_VERSION").into());
        let first = self.broadcast(&own)?;
        let names: BTreeSet<_> = own.keys().chain(first.keys()).collect();
        let differences = names.into_iter().filter(|&name| own.get(name) != first.get(name));
        let differences: Vec<_> = differences
            .map(|name| {
                let [here, there] = [&own, &first].map(|p| p.get(name).map_or("unset", |v| v));
                format!("{name} is {here} on rank {} and {there} on rank 0", self.rank())
            })
            .collect();
        self.agree(match differences.is_empty() {
            true => Ok(()),
            false => Err(Error::input(format!("the plans differ: {}", differences.join("; ")))),
        })
    }

    /// Runs one exchange under a deadline, and spreads the news if it fails.
    fn step<T>(&self, exchange: impl FnOnce(Instant) -> Result<T>) -> Result<T> {
        if let Some(failure) = self.world.failure.get() {
            return Err(failure.error.clone());
        }
        let wait_limit = match self.rank() {
            0 => self.timeout,
            // Rank 0 may have waited for a lost rank before it began this exchange.
            _ if self.tolerates_loss => 2 * self.timeout + NON_ROOT_EXTRA_TIMEOUT,
            _ => self.timeout + NON_ROOT_EXTRA_TIMEOUT,
        };
        exchange(Instant::now() + wait_limit).map_err(|error| self.give_up(error))
    }

    /// The ranks that rank 0 still talks to.
    fn others(&self) -> impl Iterator<Item = u32> {
        (1..self.size())
            .filter(|&rank| !self.world.lost.borrow().contains_key(&self.world_rank(rank)))
    }

    /// Goes on without a rank, if that is tolerated.
    fn lose(&self, rank: u32, why: Error) -> Result<()> {
        if !self.tolerates_loss || why == Error::Interrupted {
            return Err(why);
        }
        let notice = Frame::failure(&why.clone().within("it went on without this rank"));
        // A frozen rank reads this when it wakes.
        let _ = self.send(rank, &notice, Instant::now());
        self.world.lost.borrow_mut().insert(rank, why);
        Ok(())
    }

    fn send(&self, to: u32, frame: &Frame, deadline: Instant) -> Result<()> {
        let send = |link: &dyn Link| link.send(self.world_rank(to), frame, deadline);
        self.sent(to, self.link().map_or(Ok(true), send))
    }

    fn sent(&self, to: u32, in_time: Result<bool>) -> Result<()> {
        if in_time? { Ok(()) } else { Err(self.silence(&[to])) }
    }

    fn receive<T: Message>(&self, from: u32, deadline: Instant) -> Result<Option<T>> {
        let from = self.world_rank(from);
        let frame = self.link().map_or(Ok(None), |link| link.receive(from, deadline))?;
        frame.map(|frame| self.parse(from, &frame)).transpose()
    }

    fn parse<T: Message>(&self, from: u32, frame: &Frame) -> Result<T> {
        match frame.peer_error(from) {
            Some(error) if from == 0 => {
                Err(self.record_failure(Failure { error, from_root: true }))
            }
            Some(error) => Err(error),
            None => frame.parse(from),
        }
    }

    fn receive_from_root<T: Message>(&self, deadline: Instant) -> Result<T> {
        self.receive(0, deadline)?.ok_or_else(|| self.silence(&[0]))
    }

    fn silence(&self, ranks: &[u32]) -> Error {
        const NAMED: usize = 8;
        let mut names: Vec<_> = ranks.iter().take(NAMED).map(|&rank| self.name(rank)).collect();
        names.extend((ranks.len() > NAMED).then(|| format!("{} more", ranks.len() - NAMED)));
        let time = format_seconds(self.world.timeout.as_secs_f64());
        Error::failed(format!(
            "{} stalled: no answer within {time}{TIMEOUT_ASIDE}",
            names.join(", ")
        ))
    }
}
