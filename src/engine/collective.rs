//! The measuring loop for collectives: calls back to back, each in a slot of its own, all checked
//! after the clock has stopped.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::backends::collective::Communicator;
use crate::error::Result;
use crate::integrity::contributions::{SAMPLED_ELEMENTS, WrongResult};
use crate::integrity::operands::{Operands, Rows, WrongElements, bits_of};
use crate::interrupt;
use crate::plan::collective::{Case, Participant, Transport};
use crate::ranks::Ranks;
use crate::report::Fault;

/// More calls than this are not queued at once, so that one wait stays within the timeout.
pub(crate) const MAX_SLOTS: u64 = 100;
const MAX_KEPT_FAULTS: usize = 4;
/// How many calls back stale data is looked for.
const MAX_AGE: u32 = 2 * MAX_SLOTS as u32;

/// What one process found in one test.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The timed calls that have ended, and their time.
    pub calls: u64,
    pub seconds: f64,
    /// For each of its participants: the calls with a wrong result, and the first few of them.
    pub damage: Vec<(u64, Vec<Damage>)>,
}

impl Tally {
    pub(crate) fn is_intact(&self) -> bool {
        self.damage.iter().all(|(count, _)| *count == 0)
    }

    pub(crate) fn seconds_per_call(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.seconds / self.calls as f64)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Damage {
    pub fault: Fault,
    /// The rank whose contribution explains it.
    pub contributor: Option<u32>,
    /// The rank that sent all of it, if one did.
    pub sender: Option<u32>,
    /// The first wrong element.
    pub found: u64,
}

pub(crate) struct CollectiveEngine<'a> {
    pub communicator: Box<dyn Communicator>,
    pub transport: Transport,
    pub participants: &'a [Participant],
    /// They hold as many slots on all ranks. The seed and the count of calls are the same too.
    pub arena_bytes: u64,
    pub seed: u32,
    pub calls_made: u32,
    pub ranks: &'a Ranks,
}

impl CollectiveEngine<'_> {
    /// All processes call it together. After an error, `tally` has what was found until then.
    pub(crate) fn measure(
        &mut self,
        case: &Case,
        [warmups, calls]: [u64; 2],
        tally: &mut Tally,
    ) -> Result<()> {
        tally.damage.resize(self.participants.len(), Default::default());
        let slots = (self.arena_bytes / case.slot_bytes()).min(MAX_SLOTS);
        for (count, is_warmup) in [(warmups, true), (calls, false)] {
            for first in (0..count).step_by(slots as usize) {
                let count = slots.min(count - first) as u32;
                let seconds = self.run(case, count)?;
                self.check(case, count, (first, is_warmup), tally)?;
                self.calls_made = self.calls_made.wrapping_add(count);
                if !is_warmup {
                    (tally.calls, tally.seconds) =
                        (tally.calls + u64::from(count), tally.seconds + seconds);
                }
            }
        }
        Ok(())
    }

    fn operands(&self, case: &Case, of: Participant, slot: u32) -> Operands {
        case.operands().of_call(self.seed, of.group, self.calls_made.wrapping_add(slot))
    }

    /// Fills this many slots, and times a call in each.
    fn run(&mut self, case: &Case, slots: u32) -> Result<f64> {
        for (slot, (index, &one)) in
            itertools::iproduct!(0..slots, self.participants.iter().enumerate())
        {
            let (operands, start) =
                (self.operands(case, one, slot), u64::from(slot) * case.slot_bytes());
            let ([send, receive], arena) =
                (case.offsets(one.rank, self.transport), self.communicator.arena(index));
            // In place, the input lies over a part of the poison.
            case.output(one.rank)
                .map_or(Ok(()), |rows| arena.fill(start + receive, &operands, rows, true))?;
            case.input(one.rank)
                .map_or(Ok(()), |rows| arena.fill(start + send, &operands, rows, false))?;
        }
        self.communicator.finish(self.ranks)?;
        interrupt::check()?;
        // A process that takes no part waits here for the calls of the others.
        self.ranks.with_timeout(2 * self.ranks.timeout()).barrier()?;
        let start = Instant::now();
        (0..slots).try_for_each(|slot| {
            self.communicator.enqueue(case, u64::from(slot) * case.slot_bytes())
        })?;
        self.communicator.finish(self.ranks).map(|()| start.elapsed().as_secs_f64())
    }

    fn check(
        &mut self,
        case: &Case,
        slots: u32,
        (first, warmup): (u64, bool),
        tally: &mut Tally,
    ) -> Result<()> {
        for (slot, (index, &one)) in
            itertools::iproduct!(0..slots, self.participants.iter().enumerate())
        {
            let Some(rows) = case.output(one.rank) else { continue };
            let offset =
                u64::from(slot) * case.slot_bytes() + case.offsets(one.rank, self.transport)[1];
            let operands = self.operands(case, one, slot);
            let Some(wrong) = self.communicator.arena(index).check(offset, &operands, rows)? else {
                continue;
            };
            let (count, kept) = &mut tally.damage[index];
            *count += 1;
            if kept.len() < MAX_KEPT_FAULTS {
                let mut damage = self.diagnose(case, (index, slot, offset), rows, wrong)?;
                (damage.fault.iteration, damage.fault.warmup) =
                    (first + u64::from(slot) + 1, warmup);
                kept.push(damage);
            }
        }
        Ok(())
    }

    fn diagnose(
        &mut self,
        case: &Case,
        (index, slot, offset): (usize, u32, u64),
        rows: Rows,
        wrong: WrongElements,
    ) -> Result<Damage> {
        let (one, width) = (self.participants[index], case.element.bytes());
        let mut bytes =
            vec![0; (SAMPLED_ELEMENTS.min(wrong.last + 1 - wrong.first) * width) as usize];
        self.communicator.arena(index).read(offset + wrong.first * width, &mut bytes)?;
        let found: Vec<_> = bytes.chunks(width as usize).map(bits_of).collect();
        let earlier: Vec<_> =
            (1..=MAX_AGE).map(|age| self.operands(case, one, slot.wrapping_sub(age))).collect();
        let operands = self.operands(case, one, slot);
        let (fault, contributor) =
            WrongResult { operands, earlier: &earlier, rows, rank: one.rank, wrong, found: &found }
                .diagnose();
        let [first, last] = [wrong.first, wrong.last].map(|at| operands.origin(rows, at).0);
        Ok(Damage { fault, contributor, sender: first.filter(|_| first == last), found: found[0] })
    }
}
