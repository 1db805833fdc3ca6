//! The measuring loop between hosts: one direction of many pairs at once, of which any may be dead.
//!
//! All ranks go through the iterations together. The sender fills its buffer with fresh data and the
//! receiver poisons its own, the stream is timed, and what arrived is checked.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Length, Settings, Verify};
use crate::backends::Provider;
use crate::backends::fabric::{Arrival, Buffer, Job, Stream, Timing};
use crate::error::{Error, Result};
use crate::integrity::{self, Content, Damage, Image, Names};
use crate::interrupt;
use crate::judge::fabric::Outcome;
use crate::ranks::Ranks;
use crate::report::{FabricPort, FaultKind};
use crate::stats::{Selection, gb_per_s, median};

pub(crate) const WINDOW: Duration = Duration::from_millis(50);
/// A very slow link overstays its windows. After this many times their sum, no iteration is added.
const MAX_OVERSTAY: f64 = 2.0;
const MAX_SAMPLES: usize = 1000;

/// A rank's ports, whatever their transport.
pub(crate) trait Meter {
    /// All ranks call it together, and each gets an outcome for each of its jobs. A receiver that
    /// found nothing wrong has none.
    fn measure(
        &mut self,
        jobs: &[Job],
        stall: Duration,
        ranks: &Ranks,
    ) -> Result<Vec<Option<Outcome>>>;
    /// `None` for one that takes no part.
    fn ports(&self) -> Vec<Option<FabricPort>>;
    fn checked_bytes(&self) -> u64;
}

pub(crate) struct Streams<S> {
    /// Before `provider`, so that their buffers are freed first.
    streams: Vec<Option<S>>,
    provider: Rc<dyn Provider>,
    /// They have the same seed on all ranks.
    settings: Settings,
    /// The pattern's last iteration number, alike on all ranks.
    iteration: u32,
    checked_bytes: u64,
}

/// How a rank stands before an iteration. The last in this order that any rank has counts for all.
enum Pace {
    Idle,
    Live,
    Overdue,
}

/// A job while it runs.
struct End {
    job: Job,
    rates: Selection<f64>,
    seconds: f64,
    /// What ended its connection.
    failure: Option<String>,
    damage: Option<(FaultKind, String)>,
}

impl End {
    fn keep<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure = Some(error.to_string())).ok()
    }
}

impl<S: Stream> Streams<S> {
    pub(crate) fn new(
        streams: Vec<Option<S>>,
        provider: Rc<dyn Provider>,
        settings: Settings,
    ) -> Self {
        Self { streams, provider, settings, iteration: 0, checked_bytes: 0 }
    }

    /// The ends that have not failed, each with its stream.
    fn live<'a>(
        streams: &'a mut [Option<S>],
        ends: &'a mut [End],
    ) -> Vec<(&'a mut S, &'a mut End)> {
        let mut streams: Vec<_> = streams.iter_mut().map(Option::as_mut).collect();
        let live = ends.iter_mut().filter(|end| end.failure.is_none());
        live.filter_map(|end| Some((streams.get_mut(end.job.port)?.take()?, end))).collect()
    }

    fn connect(&mut self, ends: &mut [End], timing: Timing, ranks: &Ranks) -> Result<()> {
        let mut offers = Vec::new();
        for (stream, end) in Self::live(&mut self.streams, ends) {
            let offer = end.keep(stream.offer(end.job, &*self.provider));
            offers.extend(offer.map(|offer| (end.job.partner, (end.job.number, offer))));
        }
        let offers = ranks.exchange(offers)?;
        S::for_each(Self::live(&mut self.streams, ends), |stream, end| {
            let offer = offers.iter().find(|(_, (number, _))| *number == end.job.number);
            let offer = offer.ok_or_else(|| Error::failed("the other end could not get ready"));
            end.keep(offer.and_then(|(_, (_, offer))| stream.connect(end.job, offer, timing)));
        });
        Ok(())
    }

    fn content(&self, job: Job) -> Content {
        let Settings { seed, pattern, .. } = &self.settings;
        let stencil = pattern.as_ref().map(|pattern| Arc::new(pattern.stencil(*seed, 0)));
        Content { stencil, ..Content::new(*seed, job.number, self.iteration) }
    }

    /// Tells whether any rank has more to measure, and then has them all begin.
    fn prepare(&mut self, ends: &mut [End], is_overdue: bool, ranks: &Ranks) -> Result<bool> {
        self.iteration = self.iteration.wrapping_add(1);
        for end in ends.iter_mut().filter(|end| end.failure.is_none()) {
            if let Some(buffer) = self.buffer(end.job) {
                let image = Image::plain(self.content(end.job), 0..buffer.bytes);
                end.keep(buffer.memory.fill(&if end.job.sends { image } else { image.poisoned() }));
            }
        }
        interrupt::check().map_err(|error| ranks.give_up(error))?;
        let own = match ends.iter().any(|end| end.failure.is_none()) {
            _ if is_overdue => Pace::Overdue,
            true => Pace::Live,
            false => Pace::Idle,
        };
        Ok(ranks.reduce(own as u8, u8::max)? == Pace::Live as u8)
    }

    fn buffer(&self, job: Job) -> Option<&Buffer> {
        self.streams.get(job.port)?.as_ref()?.buffer()
    }

    fn iterate(&mut self, ends: &mut [End], timing: Timing, is_timed: bool, is_checked: bool) {
        let arrivals = S::for_each(Self::live(&mut self.streams, ends), |stream, end| {
            if !end.job.sends {
                return Some((end.keep(stream.receive(timing))?, end));
            }
            let (bytes, seconds) = end.keep(stream.send(timing))?;
            end.seconds += seconds;
            gb_per_s(bytes, seconds)
                .filter(|_| is_timed)
                .into_iter()
                .for_each(|rate| end.rates.push(rate));
            None
        });
        let arrivals: Vec<_> = arrivals
            .into_iter()
            .flatten()
            .map(|(arrival, end)| (arrival, end.job.number))
            .collect();
        for (arrival, number) in arrivals {
            let Some(end) = ends.iter_mut().find(|end| end.job.number == number) else { continue };
            match arrival {
                Arrival::Garbled => {
                    let text = "what tells the length of the data was damaged".to_owned();
                    end.damage.get_or_insert((FaultKind::Unknown, text.clone()));
                    end.failure = Some(text);
                }
                Arrival::Bytes(bytes) if is_checked && end.damage.is_none() => {
                    let image = Image::plain(self.content(end.job), 0..bytes);
                    end.damage = self
                        .buffer(end.job)
                        .and_then(|buffer| end.keep(examine(buffer, &image))?);
                    self.checked_bytes += bytes;
                }
                Arrival::Bytes(_) => {}
            }
        }
    }
}

impl<S: Stream> Meter for Streams<S> {
    fn measure(
        &mut self,
        jobs: &[Job],
        stall: Duration,
        ranks: &Ranks,
    ) -> Result<Vec<Option<Outcome>>> {
        let end = |&job| End {
            job,
            rates: Selection::new(MAX_SAMPLES),
            seconds: 0.0,
            failure: None,
            damage: None,
        };
        let (mut ends, timing): (Vec<_>, _) =
            (jobs.iter().map(end).collect(), Timing { window: WINDOW, stall });
        let Settings { warmups, length, verify, .. } = self.settings;
        let rounds = warmups + if let Length::Iterations(count) = length { count } else { 1 };
        let most_seconds = MAX_OVERSTAY * WINDOW.as_secs_f64() * rounds as f64;
        let mut run = || {
            self.connect(&mut ends, timing, ranks)?;
            for round in 0..rounds {
                // With `--verify last`, the last iteration must be reached.
                let may_stop = round > warmups && verify != Verify::Last;
                let is_overdue = may_stop && ends.iter().any(|end| end.seconds > most_seconds);
                if !self.prepare(&mut ends, is_overdue, ranks)? {
                    break;
                }
                let is_checked =
                    verify == Verify::Every || verify == Verify::Last && round + 1 == rounds;
                self.iterate(&mut ends, timing, round >= warmups, is_checked);
            }
            // A sender must not close before its receiver has all.
            ranks.barrier()
        };
        let ran = run();
        let outcome = |end: End| {
            let loss =
                self.streams.get_mut(end.job.port).and_then(Option::as_mut).map_or(0.0, S::close);
            let damage = end.damage.map(|(kind, text)| Outcome::Damaged(kind, text));
            let rate = median(end.rates.items()).map(|gb_per_s| Outcome::Rate { gb_per_s, loss });
            damage.or(end.failure.map(Outcome::Dead)).or(rate)
        };
        let outcomes = ends.into_iter().map(outcome).collect();
        ran.map(|()| outcomes)
    }

    fn ports(&self) -> Vec<Option<FabricPort>> {
        self.streams.iter().map(|stream| stream.as_ref().map(S::port)).collect()
    }

    fn checked_bytes(&self) -> u64 {
        self.checked_bytes
    }
}

/// The first damage in what arrived, if there is any.
fn examine(buffer: &Buffer, image: &Image) -> Result<Option<(FaultKind, String)>> {
    let Some(mismatch) = buffer.memory.check(image)?.mismatch else { return Ok(None) };
    let damages = integrity::diagnose(image, mismatch, &mut |at, to| buffer.memory.read(at, to))?;
    let late = Damage::late(mismatch.first..mismatch.last + 1);
    let fault = damages.first().unwrap_or(&late).fault(image, &OtherStreams);
    Ok(Some((fault.kind, fault.text)))
}

struct OtherStreams;

impl Names for OtherStreams {
    fn iteration(&self, _: u32) -> String {
        "another iteration".into()
    }

    fn stream(&self, _: u32) -> String {
        "another connection".into()
    }
}
