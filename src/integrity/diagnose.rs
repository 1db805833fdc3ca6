//! The slow path after a mismatch: guess where the wrong bytes came from, and see how far each
//! guess holds.

use std::ops::Range;

use super::damage::{Cause, Flips};
use super::pattern::decode;
use super::{Content, Damage, Image, Mismatch, Stores, UNIT_BYTES, fill};
use crate::error::Result;

const MAX_DAMAGES: usize = 16;
const PAGE_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;
/// Guesses compete over this many bytes.
const TRIAL_BYTES: u64 = 64;
/// A guess that holds for fewer bytes may hold by chance.
const CONFIDENT_BYTES: u64 = 4;
/// How far a run's edge may hide in bytes that are right by chance.
const EDGE_BYTES: u64 = 3;
/// This many right bytes end a cluster of unexplained ones.
const CLUSTER_GAP: u64 = 32;
/// Sums and stencilled data cannot be decoded, so they are compared with this many iterations
/// before, and searched for this far to each side.
const RECENT_ITERATIONS: u32 = 16;
const SEARCH_BYTES: u64 = 1 << 20;

/// Names the first few runs of damage. `read` gives the memory's bytes from a position on.
pub(crate) fn diagnose(
    image: &Image,
    mismatch: Mismatch,
    read: &mut dyn FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<Vec<Damage>> {
    let mut examiner = Examiner {
        image,
        read,
        page_start: 0,
        found: Vec::new(),
        expected: Vec::new(),
        searches_left: MAX_DAMAGES,
        damages: Vec::new(),
    };
    for (span, is_payload) in image.pieces(mismatch.first..mismatch.last + 1) {
        if is_payload {
            examiner.examine_payload(span)?;
        } else {
            examiner.examine_guard(span)?;
        }
    }
    Ok(examiner.damages)
}

struct Examiner<'a> {
    image: &'a Image,
    read: &'a mut dyn FnMut(u64, &mut [u8]) -> Result<()>,
    page_start: u64,
    found: Vec<u8>,
    expected: Vec<u8>,
    searches_left: usize,
    damages: Vec<Damage>,
}

impl Examiner<'_> {
    /// The found and the expected bytes of `span`, or of its first block.
    fn view(&mut self, span: Range<u64>) -> Result<(&[u8], &[u8])> {
        let extent = &self.image.extent;
        let end = span.end.min(span.start + BLOCK_BYTES).min(extent.end);
        if span.start < self.page_start || end > self.page_start + self.found.len() as u64 {
            self.page_start = span.start.saturating_sub(TRIAL_BYTES).max(extent.start);
            let length = PAGE_BYTES.min(extent.end - self.page_start) as usize;
            self.found.resize(length, 0);
            self.expected.resize(length, 0);
            (self.read)(self.page_start, &mut self.found)?;
            fill(&mut self.expected, self.page_start, self.image, Stores::Cached);
        }
        let part = (span.start - self.page_start) as usize..(end - self.page_start) as usize;
        Ok((&self.found[part.clone()], &self.expected[part]))
    }

    fn first_wrong(&mut self, mut span: Range<u64>) -> Result<Option<u64>> {
        while !span.is_empty() {
            let (found, expected) = self.view(span.clone())?;
            if let Some(index) = first_difference(found, expected) {
                return Ok(Some(span.start + index));
            }
            span.start += found.len() as u64;
        }
        Ok(None)
    }

    /// The position after the last wrong byte of `span`, or its start.
    fn end_of_wrong(&mut self, mut span: Range<u64>) -> Result<u64> {
        while !span.is_empty() {
            let start = span.end.saturating_sub(BLOCK_BYTES).max(span.start);
            let (found, expected) = self.view(start..span.end)?;
            if let Some(index) = found.iter().zip(expected).rposition(|(a, b)| a != b) {
                return Ok(start + index as u64 + 1);
            }
            span.end = start;
        }
        Ok(span.start)
    }

    fn examine_guard(&mut self, span: Range<u64>) -> Result<()> {
        if let Some(first) = self.first_wrong(span.clone())? {
            let span = first..self.end_of_wrong(first..span.end)?;
            self.damages.push(Damage { span, cause: Cause::Overrun });
        }
        Ok(())
    }

    fn examine_payload(&mut self, mut rest: Range<u64>) -> Result<()> {
        while let Some(wrong) = self.first_wrong(rest.clone())? {
            let scatter = self.damages.pop_if(|last| {
                matches!(last.cause, Cause::Scatter(_)) && wrong - last.span.end < BLOCK_BYTES
            });
            if scatter.is_none() && self.damages.len() >= MAX_DAMAGES {
                break;
            }
            let damage = match self.best_guess(wrong, scatter.is_some())? {
                Some(cause) => {
                    self.damages.extend(scatter);
                    Damage { span: self.reach(&cause, wrong)?, cause }
                }
                None => self.extend_scatter(scatter, wrong)?,
            };
            rest.start = damage.span.end;
            self.damages.push(damage);
        }
        Ok(())
    }

    /// Takes in the unexplained cluster that starts at `wrong`.
    fn extend_scatter(&mut self, scatter: Option<Damage>, wrong: u64) -> Result<Damage> {
        let (start, mut flips) = match scatter {
            Some(Damage { span, cause: Cause::Scatter(flips) }) => (span.start, flips),
            _ => (wrong, Flips::default()),
        };
        // Guesses are tried between steps, less often the longer none has held.
        let step = ((wrong - start) / 8).max(UNIT_BYTES);
        let (found, expected) = self.view(wrong..self.image.payload.end.min(wrong + step))?;
        let mut end = wrong + 1;
        for (position, (&found, &expected)) in (wrong..).zip(found.iter().zip(expected)) {
            if found != expected {
                flips.count(position, found, expected);
                end = position + 1;
            } else if position - end >= CLUSTER_GAP {
                break;
            }
        }
        Ok(Damage { span: start..end, cause: Cause::Scatter(flips) })
    }

    fn best_guess(&mut self, wrong: u64, amid_scatter: bool) -> Result<Option<Cause>> {
        let payload = self.image.payload.clone();
        let (found, expected) = self.view(wrong..payload.end.min(wrong + UNIT_BYTES))?;
        let flipped = |(a, b): (&u8, &u8)| (a ^ b).count_ones();
        let flips: u32 = found.iter().zip(expected).map(flipped).sum();
        let poisoned = found.iter().zip(expected).take_while(|(a, b)| **a == !**b).count();
        if flips == 8 * poisoned as u32 && !amid_scatter {
            return Ok(Some(Cause::Poison));
        }
        if flips <= 4 {
            return Ok(None);
        }
        let mut best = (CONFIDENT_BYTES - 1, None);
        for guess in self.guesses(wrong)? {
            let held = self.holds_until(&guess, wrong..payload.end.min(wrong + TRIAL_BYTES))?;
            if held - wrong > best.0 {
                best = (held - wrong, Some(guess));
            }
        }
        if best.1.is_none() && !amid_scatter { self.search(wrong) } else { Ok(best.1) }
    }

    fn guesses(&mut self, wrong: u64) -> Result<Vec<Cause>> {
        let (wanted, payload) = (&self.image.content, &self.image.payload);
        let mut guesses = vec![Cause::Poison, Cause::Constant(0), Cause::Constant(0xFF)];
        guesses.extend((1..=RECENT_ITERATIONS).map(|age| {
            let iteration = wanted.iteration.wrapping_sub(age);
            Cause::Other { content: Content { iteration, ..wanted.clone() }, shift: 0 }
        }));
        // Data may have moved by any number of bytes, so a unit may start anywhere.
        let start = wrong.saturating_sub(EDGE_BYTES).max(payload.start);
        let (found, _) = self.view(start..payload.end.min(wrong + 2 * UNIT_BYTES))?;
        for position in start..wrong + UNIT_BYTES {
            let unit = found.get((position - start) as usize..).and_then(|rest| rest.first_chunk());
            if let Some((content, unit)) = unit.and_then(|unit| decode(wanted.seed, unit)) {
                let shift = (unit * UNIT_BYTES) as i64 - position as i64;
                guesses.push(Cause::Other { content, shift });
            }
        }
        Ok(guesses)
    }

    /// Looks for the bytes at `wrong` among the expected ones nearby.
    fn search(&mut self, wrong: u64) -> Result<Option<Cause>> {
        let image = self.image;
        if self.searches_left == 0 || image.payload.end - wrong < UNIT_BYTES {
            return Ok(None);
        }
        self.searches_left -= 1;
        let start = wrong.saturating_sub(SEARCH_BYTES).max(image.extent.start);
        let nearby =
            Image::plain(image.content.clone(), start..image.extent.end.min(wrong + SEARCH_BYTES));
        let mut bytes = vec![0; (nearby.extent.end - start) as usize];
        fill(&mut bytes, start, &nearby, Stores::Cached);
        let (found, _) = self.view(wrong..wrong + UNIT_BYTES)?;
        let matches = bytes.windows(found.len()).zip(start..).filter(|(unit, _)| *unit == found);
        let shift = matches.map(|(_, from)| from as i64 - wrong as i64).min_by_key(|s| s.abs());
        Ok(shift.map(|shift| Cause::Other { content: nearby.content, shift }))
    }

    /// The first position of `span` at which the guess fails, or its end.
    fn holds_until(&mut self, guess: &Cause, mut span: Range<u64>) -> Result<u64> {
        let mut predicted = Vec::new();
        while !span.is_empty() {
            let (found, expected) = self.view(span.clone())?;
            predicted.clear();
            match guess {
                Cause::Constant(byte) => predicted.resize(found.len(), *byte),
                Cause::Other { content, shift } => {
                    let Some(from) = span.start.checked_add_signed(*shift) else { break };
                    predicted.resize(found.len(), 0);
                    let image = Image::plain(content.clone(), from..from + found.len() as u64);
                    fill(&mut predicted, from, &image, Stores::Cached);
                }
                _ => predicted.extend(expected.iter().map(|byte| !byte)),
            }
            if let Some(index) = first_difference(found, &predicted) {
                return Ok(span.start + index);
            }
            span.start += found.len() as u64;
        }
        Ok(span.start)
    }

    /// All that a guess explains around `wrong`. One wrong byte in 256 is right by chance, so an
    /// edge can be in doubt; it is then put at the roundest offset.
    fn reach(&mut self, guess: &Cause, wrong: u64) -> Result<Range<u64>> {
        let payload = self.image.payload.clone();
        let floor = self.damages.last().map_or(0, |last| last.span.end).max(payload.start);
        let mut earliest = wrong;
        while earliest > floor.max(wrong.saturating_sub(EDGE_BYTES))
            && self.holds_until(guess, earliest - 1..earliest)? == earliest
        {
            earliest -= 1;
        }
        let latest = self.holds_until(guess, wrong..payload.end)?;
        let end = self.end_of_wrong(wrong..latest)?.max(wrong + 1);
        let roundness =
            |edge: &u64| (*edge == payload.end, (edge - payload.start).trailing_zeros());
        let start = (earliest..=wrong).max_by_key(roundness).unwrap_or(wrong);
        Ok(start..(end..=latest.min(end + EDGE_BYTES)).max_by_key(roundness).unwrap_or(end))
    }
}

fn first_difference(a: &[u8], b: &[u8]) -> Option<u64> {
    if a == b {
        return None;
    }
    a.iter().zip(b).position(|(a, b)| a != b).map(|index| index as u64)
}
