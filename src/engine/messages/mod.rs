//! The measuring loop for messages, written once for all transports.
//!
//! An iteration is a batch of messages, sent in laps of a ring. Before a lap every slot gets a
//! message that was never sent before, or its poison, and after it every slot is checked. Only
//! the lap between the two is timed.

mod ending;
mod lap;
mod proof;
mod tally;
mod trial;

pub(crate) use tally::{Tally, combine};

use self::proof::Slots;
use self::trial::Trial;
use super::Settings;
use crate::backends::Provider;
use crate::backends::transport::{Buffer, Transport};
use crate::error::Result;
use crate::plan::pipe::{Plan, Ring, partner};
use crate::ranks::Ranks;

/// With more ranks than this, most of them learn only of their own pair.
const MAX_RANKS_TOLD_ALL: u32 = 64;

/// One rank's side of its pair.
pub(crate) struct Endpoint<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    ranks: &'a Ranks,
    /// To send from, and to receive in.
    buffers: [Buffer<'a>; 2],
    /// Counts through the whole run, so that no message is ever sent twice.
    next_message: u32,
}

impl<'a> Endpoint<'a> {
    pub(crate) fn new(
        plan: &'a Plan,
        settings: &'a Settings,
        ranks: &'a Ranks,
        provider: &'a dyn Provider,
    ) -> Result<Self> {
        let buffer =
            || Buffer::new(plan.buffer_bytes(ranks.size()), plan.memory, settings.pages, provider);
        Ok(Self { plan, settings, ranks, buffers: [buffer()?, buffer()?], next_message: 0 })
    }

    /// All ranks call this together, and get the tallies as [`share_tallies`] gives them.
    /// If the ranks are lost, the error
    /// comes with this rank's tally and blank ones for the others.
    pub(crate) fn measure(
        &mut self,
        transport: &mut dyn Transport,
        bytes: u64,
        times_singly: bool,
    ) -> (Vec<Tally>, Result<()>) {
        let ranks = self.ranks;
        let ring = Ring::new(self.plan, bytes, ranks.size());
        let slots = Slots::new(self.plan, self.settings, ranks, ring, &mut self.buffers);
        let mut trial =
            Trial::new(self.plan, self.settings, ranks, transport, slots, self.next_message);
        let ended = trial.run(times_singly).map_err(|error| ranks.give_up(error));
        let own = trial.into_tally();
        match ended.and_then(|()| share_tallies(&own, ranks)) {
            Ok(all) => {
                // After a halt, or with other pairs, the counts may have parted.
                self.next_message = all.iter().map(|tally| tally.next_message).max().unwrap_or(0);
                (all, Ok(()))
            }
            Err(error) => {
                let mut all = vec![Tally::default(); ranks.size() as usize];
                all[ranks.rank() as usize] = own;
                (all, Err(error))
            }
        }
    }
}

/// A tally for each rank. Ranks 0 and 1, which may report, get them all. The others may get blanks,
/// except for their own pair and for those that decide how the run goes on.
fn share_tallies(own: &Tally, ranks: &Ranks) -> Result<Vec<Tally>> {
    let (size, all) = (ranks.size(), ranks.gather_present(own)?);
    let halted = all.iter().find(|(_, tally)| tally.has_halted());
    let latest = all.iter().max_by_key(|(_, tally)| tally.next_message);
    let told = ranks.scatter(|rank| match rank < 2 || size <= MAX_RANKS_TOLD_ALL {
        true => all.clone(),
        false => {
            let pair = [rank, partner(rank, size)].map(|end| all.get(end as usize));
            pair.into_iter().chain([halted, latest]).flatten().cloned().collect()
        }
    })?;
    let mut tallies = vec![Tally::default(); size as usize];
    for (rank, tally) in told.into_iter().filter(|(rank, _)| *rank < size) {
        tallies[rank as usize] = tally;
    }
    Ok(tallies)
}
