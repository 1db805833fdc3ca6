//! One size on one transport: warm-ups, the choice of a batch's length, and the iterations.

use std::time::{Duration, Instant};

use super::ending::Ending;
use super::lap::Lap;
use super::proof::{Side, Slots};
use super::tally::{Round, Tally};
use crate::backends::transport::{Halt, Transport, grace};
use crate::engine::{Length, Settings, Verify};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::plan::pipe::{Lifetime, Mode, Plan};
use crate::ranks::Ranks;
use crate::report::{Fault, FaultKind};
use crate::stats::{self, Selection};

/// What an iteration aims to take, filling and checking included.
const BATCH_TIME: Duration = Duration::from_millis(5);
const BATCH_MESSAGES: std::ops::RangeInclusive<u64> = 2..=1 << 20;
/// As many round trips are timed one by one as were in batches, up to these limits.
const MAX_SINGLES: u64 = 10_000;
const MAX_SINGLE_LAPS: u64 = 100;
/// Samples kept, over all pairs.
const MAX_SAMPLES: usize = 1000;
const LEAST_SAMPLES: usize = 32;

enum Stop {
    Halted(Halt),
    /// Another rank halted, and all know.
    Told,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Halted(Halt::Fatal(error))
    }
}

/// What the ranks learn at a barrier.
struct BarrierResult {
    largest: f64,
    /// When the last rank arrived, in seconds by rank 0's clock.
    time: f64,
}

/// Seconds, as this pair's leader saw them and as all pairs took together.
#[derive(Clone, Copy, Default)]
struct Times {
    own: f64,
    all_pairs: f64,
}

pub(super) struct Trial<'a, 'b> {
    plan: &'a Plan,
    settings: &'a Settings,
    ranks: &'a Ranks,
    transport: &'a mut dyn Transport,
    slots: Slots<'a, 'b>,
    tally: Tally,
    samples: Selection<Times>,
    began: Instant,
}

impl<'a, 'b> Trial<'a, 'b> {
    pub(super) fn new(
        plan: &'a Plan,
        settings: &'a Settings,
        ranks: &'a Ranks,
        transport: &'a mut dyn Transport,
        slots: Slots<'a, 'b>,
        next_message: u32,
    ) -> Self {
        let samples = Selection::new((MAX_SAMPLES * 2 / ranks.size() as usize).max(LEAST_SAMPLES));
        let tally = Tally { next_message, ..Tally::default() };
        Self { plan, settings, ranks, transport, slots, tally, samples, began: Instant::now() }
    }

    /// Leaves all ranks in step, even if a path halts. An error means that they are lost.
    pub(super) fn run(&mut self, times_singly: bool) -> Result<()> {
        let timeout = self.ranks.timeout();
        let (ending, wait_limit) = match self.iterate(times_singly) {
            Ok(()) | Err(Stop::Told) => return Ok(()),
            Err(Stop::Halted(Halt::Fatal(error))) => return Err(error),
            Err(Stop::Halted(Halt::Stalled)) => (Ending::Stalled, grace(timeout)),
            Err(Stop::Halted(Halt::Unanswered(why))) => (Ending::Unanswered(why), timeout),
            Err(Stop::Halted(Halt::Broken(why))) => (Ending::Broken(why), timeout),
            Err(Stop::Halted(Halt::OutOfStep { .. } | Halt::TooLong)) => {
                (Ending::OutOfStep, timeout)
            }
        };
        // A partner that is stuck too must get to say so, which tells a lost message from a
        // stalled rank.
        if ending != Ending::Stalled {
            self.transport.hang_up();
        }
        self.tally.ending = Some(ending);
        self.allreduce_max(&self.ranks.with_timeout(wait_limit), None).map(drop)
    }

    pub(super) fn into_tally(self) -> Tally {
        let samples = self.samples.items().iter().filter(|_| self.slots.leads());
        let (seconds, spans) = samples.map(|times| (times.own, times.all_pairs)).unzip();
        Tally { seconds, spans, ..self.tally }
    }

    /// Every barrier is this one exchange, so a rank that has halted can join whichever comes next.
    /// Such a rank passes `None`, and then every rank gets `None` and stops too.
    fn allreduce_max(&self, ranks: &Ranks, figure: Option<f64>) -> Result<Option<BarrierResult>> {
        let all = ranks.gather(&figure)?.unwrap_or_default();
        let largest = all.into_iter().try_fold(0.0, |largest, figure| Some(figure?.max(largest)));
        let (largest, time) = ranks.broadcast(&(largest, self.began.elapsed().as_secs_f64()))?;
        Ok(largest.map(|largest| BarrierResult { largest, time }))
    }

    fn barrier(&self, figure: f64) -> Result<BarrierResult, Stop> {
        self.allreduce_max(self.ranks, Some(figure))?.ok_or(Stop::Told)
    }

    fn iterate(&mut self, times_singly: bool) -> Result<(), Stop> {
        self.slots.lend(self.transport)?;
        let repeats = self.warm_up()?;
        self.tally.repeats = repeats;
        let lap_length = self.slots.ring.slots.min(repeats);
        let start = Instant::now();
        let round = loop {
            let number = self.tally.iterations + 1;
            let is_last = match self.settings.length {
                Length::Iterations(count) => number >= count,
                Length::Time(time) => {
                    self.barrier(start.elapsed().as_secs_f64())?.largest >= time.as_secs_f64()
                }
            };
            let round = Round { number, warmup: false, checked: self.is_checked(is_last) };
            if self.plan.buffers == Lifetime::Remap {
                self.slots.renew(self.transport)?;
                // This one pays for registering the new pages, or finds that nobody did.
                self.lap(lap_length, Round { warmup: true, ..round }, &mut None)?;
            }
            let times = self.batch(repeats, round, &mut None)?;
            self.samples.push(times);
            self.tally.count_iteration(self.slots.used(Side::Incoming, repeats), round);
            if is_last {
                break round;
            }
        };
        if times_singly && self.plan.mode == Mode::Pingpong {
            let count = repeats
                .saturating_mul(round.number)
                .min(MAX_SINGLES)
                .min(MAX_SINGLE_LAPS * lap_length);
            let mut singles = Some(Vec::new());
            self.batch(
                count,
                Round { number: round.number + 1, warmup: true, ..round },
                &mut singles,
            )?;
            self.tally.singles = stats::percentiles(&singles.unwrap_or_default());
        }
        self.barrier(0.0).map(drop)
    }

    fn is_checked(&self, is_last: bool) -> bool {
        self.settings.verify == Verify::Every || (self.settings.verify == Verify::Last && is_last)
    }

    /// Returns the messages in a batch. Unless that is given, laps grow until one shows the pace,
    /// so that a slow path is never asked for a whole ring.
    fn warm_up(&mut self) -> Result<u64, Stop> {
        let (slots, checked) = (self.slots.ring.slots, self.is_checked(false));
        let round = |number| Round { number, warmup: true, checked };
        if let Some(repeats) = self.plan.repeats {
            for number in 1..=self.settings.warmups {
                self.lap(slots, round(number), &mut None)?;
            }
            return Ok(repeats);
        }
        let (mut length, mut pace) = (1, f64::INFINITY);
        for number in 1.. {
            let start = Instant::now();
            self.lap(length, round(number), &mut None)?;
            let seconds = self.barrier(start.elapsed().as_secs_f64())?.largest;
            pace = pace.min(seconds / length as f64);
            if length < slots && pace * (length as f64) < BATCH_TIME.as_secs_f64() {
                length = slots.min(length * 8);
            } else if number >= self.settings.warmups {
                break;
            }
        }
        let repeats = (BATCH_TIME.as_secs_f64() / pace) as u64;
        let repeats = repeats.clamp(*BATCH_MESSAGES.start(), *BATCH_MESSAGES.end());
        // Whole laps, and where a lap ends in a signal, at least one.
        let least =
            if self.plan.mode == Mode::Pingpong && self.ranks.size() == 2 { 1 } else { length };
        Ok(if repeats > slots { repeats / slots * slots } else { repeats.max(least) })
    }

    /// The one-way time of a message.
    fn batch(
        &mut self,
        messages: u64,
        round: Round,
        singles: &mut Option<Vec<f64>>,
    ) -> Result<Times, Stop> {
        let (mut total, slots) = (Times::default(), self.slots.ring.slots);
        for done in (0..messages).step_by(slots as usize) {
            let times = self.lap(slots.min(messages - done), round, singles)?;
            total =
                Times { own: total.own + times.own, all_pairs: total.all_pairs + times.all_pairs };
        }
        let trips = messages as f64 * if self.plan.mode == Mode::Pingpong { 2.0 } else { 1.0 };
        Ok(Times { own: total.own / trips, all_pairs: total.all_pairs / trips })
    }

    fn lap(
        &mut self,
        length: u64,
        round: Round,
        singles: &mut Option<Vec<f64>>,
    ) -> Result<Times, Stop> {
        interrupt::check()?;
        let first = self.tally.next_message;
        self.tally.next_message = first.wrapping_add(length as u32);
        let incoming = self.slots.prepare(Side::Incoming, first, length)?;
        let outgoing = self.slots.prepare(Side::Outgoing, first, length)?;
        let mut stamps =
            Vec::with_capacity(if singles.is_some() { length as usize + 1 } else { 0 });
        // Several pairs are released together, and timed on one clock until the last is done.
        let release = (self.ranks.size() > 2).then(|| self.barrier(0.0)).transpose()?;

        // SAFETY: the spans lie in the adopted buffers, which rest until the lap is over.
        let mut lap = unsafe { Lap::new(self.transport, &outgoing, &incoming) };
        let moved = match (self.slots.leads(), singles.is_some()) {
            (true, false) => lap.lead(self.plan.mode, || ()),
            (true, true) => lap.lead(self.plan.mode, || stamps.push(Instant::now())),
            (false, _) => lap.follow(self.plan.mode).map(|()| Duration::ZERO),
        };
        let Lap { was_answered, sent, received, too_long, .. } = lap;
        let end = (release.is_some() && moved.is_ok()).then(|| self.barrier(0.0)).transpose();

        self.tally.was_answered |= was_answered;
        self.tally.sent += sent as u64;
        self.tally.received += received as u64;
        if round.checked {
            self.check(round, first, [sent, received], &too_long)?;
        }
        if let Err(halt) = &moved {
            self.examine_halt(halt, round, first, (received < incoming.len()).then_some(received))?;
        }
        let (own, end) = (moved.map_err(Stop::Halted)?.as_secs_f64(), end?);
        if let Some(singles) = singles {
            singles.extend(stamps.windows(2).map(|trip| (trip[1] - trip[0]).as_secs_f64() / 2.0));
        }
        let all_pairs = release.zip(end).map_or(own, |(release, end)| end.time - release.time);
        Ok(Times { own, all_pairs })
    }

    /// Checks the sources too, to tell a bad memory from a bad link.
    fn check(
        &mut self,
        round: Round,
        first: u32,
        moved: [usize; 2],
        too_long: &[usize],
    ) -> Result<()> {
        for side in [Side::Incoming, Side::Outgoing] {
            for slot in 0..moved[side as usize] {
                let message = first.wrapping_add(slot as u32);
                let diagnose = self.tally.wants_diagnosis();
                let mut faults = self.slots.examine(side, (slot as u64, message), diagnose)?;
                if side == Side::Incoming && too_long.contains(&slot) {
                    let text = "it was longer than what was sent, and the rest was cut off";
                    let fault =
                        Fault::new(FaultKind::Overrun, self.slots.ring.bytes as i64, 0, text);
                    let fault = diagnose.then(|| self.slots.locate(side, message, fault));
                    faults.get_or_insert_default().extend(fault);
                }
                if let Some(faults) = faults {
                    self.tally.count_damage(round, faults);
                }
            }
        }
        Ok(())
    }

    /// `awaited` is the slot of the next message to come, if there is one.
    fn examine_halt(
        &mut self,
        halt: &Halt,
        round: Round,
        first: u32,
        awaited: Option<usize>,
    ) -> Result<()> {
        match (halt, awaited) {
            (&Halt::OutOfStep { surplus }, _) => {
                let (kind, text) = match surplus {
                    Some(_) => (
                        FaultKind::Overrun,
                        "more bytes came than were sent, in this message or a later one of its lap",
                    ),
                    None => (
                        FaultKind::Unknown,
                        "the signal next to its lap was damaged, or the stream has lost bytes",
                    ),
                };
                let fault =
                    Fault::new(kind, self.slots.ring.bytes as i64, surplus.unwrap_or(0), text);
                self.tally
                    .count_damage(round, vec![self.slots.locate(Side::Incoming, first, fault)]);
            }
            (Halt::Stalled, Some(slot)) if self.transport.reports_delivery() => {
                let message = (slot as u64, first.wrapping_add(slot as u32));
                let faults = self.slots.examine(Side::Incoming, message, true)?;
                self.tally.awaited = faults.map(|faults| (round, faults));
            }
            _ => {}
        }
        Ok(())
    }
}
