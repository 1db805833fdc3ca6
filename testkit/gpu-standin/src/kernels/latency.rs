//! `kernels/latency.cuh`. Each access takes the latency of the link or memory that it crosses.

use std::time::Instant;

use super::Launch;
use crate::abi::{Chase, PingPong, Timed};
use crate::config::{Fault, Path};
use crate::failure::Result;
use crate::work::{Context, FLIPPED_BIT, Flow, Step, Work};

const CHAIN_STEP: u32 = 0x9E37_79B1;

fn hand_in(context: &Context, address: u64, start: u64, checksum: u32) -> Result<Step> {
    let timed = Timed { ticks: context.ticks - start, checksum, finished: 1 };
    context.span(address, size_of::<Timed>() as u64)?.write(0, bytemuck::bytes_of(&timed));
    Ok(Step::Done)
}

/// These words are the payload, so a faulty link does not spare them for being small.
fn as_delivered(context: &Context, path: Path, word: u32) -> u32 {
    let flips = context.suffers(Fault::FlipsBits, &[path], u64::MAX);
    if flips { word ^ u32::from(FLIPPED_BIT) } else { word }
}

fn pause(context: &Context, path: Path, accesses: u32) -> Step {
    Step::Busy(vec![Flow::pause(context.config.latency_seconds(path) * f64::from(accesses))])
}

pub fn chase(launch: &Launch) -> Result<Work> {
    let chain: Chase = launch.argument(0);
    let mut under_way = None;
    Ok(Box::new(move |context| {
        if let Some((start, checksum)) = under_way {
            return hand_in(context, chain.result, start, checksum);
        }
        let (lines, line_bytes) = (u64::from(chain.lines), u64::from(chain.line_bytes));
        let span = context.span(chain.begin, lines.saturating_sub(1) * line_bytes + 4)?;
        let path = (span.place, context.here());
        let (mut word, mut checksum) = (chain.key, 0u32);
        for step in 0..chain.steps {
            let line = (u64::from(word.wrapping_add(step.wrapping_mul(CHAIN_STEP))) * lines) >> 32;
            word = as_delivered(context, path, span.get(line * line_bytes));
            checksum = checksum.wrapping_add(word);
        }
        under_way = Some((context.ticks, checksum));
        Ok(pause(context, path, chain.steps))
    }))
}

#[derive(Clone, Copy)]
enum Phase {
    Send,
    Arrive,
    /// With when the wait began, by the host's clock: the virtual one stands still in a stall.
    Await(Instant),
    EndLap,
}

/// The sides take their steps side by side. One that waits looks again when any other moves on.
pub fn ping_pong(launch: &Launch) -> Result<Work> {
    let (table, blocks): (u64, u64) = (launch.argument(0), launch.grid.blocks.into());
    // Each side that has not ended, with the seconds until its next step.
    let mut all: Option<Vec<(Work, f64)>> = None;
    Ok(Box::new(move |context| {
        let each = size_of::<PingPong>() as u64;
        let table = context.span(table, blocks * each)?;
        let sides = all.get_or_insert_with(|| {
            (0..blocks).map(|block| (one_side(table.get(block * each)), 0.0)).collect()
        });
        let mut has_stepped = false;
        for (mut side, mut wait) in std::mem::take(sides) {
            let step = if wait > 0.0 { Step::Blocked } else { side(context)? };
            has_stepped |= !matches!(step, Step::Blocked);
            match step {
                Step::Done => continue,
                Step::Busy(flows) => wait = flows.iter().map(|pause| pause.bytes).sum(),
                Step::Blocked => {}
            }
            sides.push((side, wait));
        }
        let next = sides.iter().map(|side| side.1).filter(|&wait| wait > 0.0).reduce(f64::min);
        Ok(match next {
            _ if sides.is_empty() => Step::Done,
            _ if has_stepped => Step::Busy(Vec::new()),
            None => Step::Blocked,
            Some(seconds) => {
                sides.iter_mut().for_each(|side| side.1 -= seconds);
                Step::Busy(vec![Flow::pause(seconds)])
            }
        })
    }))
}

fn one_side(side: PingPong) -> Work {
    let pings = side.result != 0;
    let first_phase = move || if pings { Phase::Send } else { Phase::Await(Instant::now()) };
    let (mut lap, mut seen, mut checksum, mut start) = (0u32, side.key, 0u32, 0);
    let mut phase = None;
    Box::new(move |context| {
        let (ours, theirs) = (context.span(side.ours, 4)?, context.span(side.theirs, 4)?);
        let (out, back) = ((context.here(), ours.place), (theirs.place, context.here()));
        let fresh = side.key.wrapping_add(lap.wrapping_add(1).wrapping_mul(CHAIN_STEP));
        let (next, step) = match *phase.get_or_insert_with(first_phase) {
            Phase::Send => {
                let mut seconds = context.config.latency_seconds(out);
                if side.source != 0 {
                    let source = context.span(side.source, 4)?.place;
                    seconds += context.config.latency_seconds((source, context.here()));
                }
                (Phase::Arrive, Step::Busy(vec![Flow::pause(seconds)]))
            }
            Phase::Arrive => {
                let value = as_delivered(context, out, if pings { fresh } else { seen });
                if !context.suffers(Fault::DropsWrites, &[out], u64::MAX) {
                    ours.write(0, &value.to_ne_bytes());
                }
                let next = if pings { Phase::Await(Instant::now()) } else { Phase::EndLap };
                (next, Step::Busy(Vec::new()))
            }
            Phase::Await(since) if theirs.get::<u32>(0) == seen => {
                let timeout = side.timeout_ticks as f64 / context.ticks_per_second;
                let gives_up = since.elapsed().as_secs_f64() > timeout;
                return Ok(if gives_up { Step::Done } else { Step::Blocked });
            }
            Phase::Await(_) => {
                seen = theirs.get(0);
                checksum |= as_delivered(context, back, seen) ^ fresh;
                (if pings { Phase::EndLap } else { Phase::Send }, pause(context, back, 1))
            }
            Phase::EndLap => {
                if lap == 0 {
                    start = context.ticks;
                }
                if lap == side.laps {
                    return if pings {
                        hand_in(context, side.result, start, checksum)
                    } else {
                        Ok(Step::Done)
                    };
                }
                lap += 1;
                (first_phase(), Step::Busy(Vec::new()))
            }
        };
        phase = Some(next);
        Ok(step)
    })
}
