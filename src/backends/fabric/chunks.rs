//! A timed stream over anything that moves bytes in order. Each chunk follows a word that announces
//! it, another word ends the stream, and the receiver sends that one back.

use std::time::Instant;

use super::{Arrival, Buffer, Timing};
use crate::error::{Error, Result};
use crate::simd::LINE_BYTES;
use crate::units::{approximate_size, format_seconds};

/// A whole cache line each, so that the kernel's copies of the chunks stay aligned.
const MORE: [u8; LINE_BYTES] = [b'+'; _];
const END: [u8; LINE_BYTES] = [b'T'; _];
/// A chunk that was begun must be finished, so the first are small and they grow with the stream.
const CHUNK_BYTES: std::ops::RangeInclusive<u64> = 16 << 10..=4 << 20;

/// Each call gives `false` if nothing moved for the time of a stall.
pub(super) trait Pipe {
    fn write_word(&mut self, word: [u8; LINE_BYTES], timing: Timing) -> Result<bool>;
    fn read_word(&mut self, timing: Timing) -> Result<Option<[u8; LINE_BYTES]>>;

    /// # Safety
    /// The bytes lie in the buffer of this pipe's port, and nothing else touches them.
    unsafe fn write(&mut self, bytes: (*mut u8, usize), timing: Timing) -> Result<bool>;

    /// # Safety
    /// As for [`Self::write`].
    unsafe fn read(&mut self, bytes: (*mut u8, usize), timing: Timing) -> Result<bool>;
}

fn chunk(buffer: &Buffer, offset: u64) -> Result<(*mut u8, usize)> {
    let bytes = (offset / 4).next_power_of_two().clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
    Ok((
        buffer.host_address()?.wrapping_add(offset as usize),
        bytes.min(buffer.bytes - offset) as usize,
    ))
}

fn stalled(after: u64, timing: Timing) -> Error {
    let time = format_seconds(timing.stall.as_secs_f64());
    Error::failed(match after {
        0 => format!("no data arrived within {time}"),
        bytes => format!("it stalled for {time} after {}", approximate_size(bytes)),
    })
}

pub(super) fn send(pipe: &mut impl Pipe, buffer: &Buffer, timing: Timing) -> Result<(u64, f64)> {
    let (start, mut sent) = (Instant::now(), 0);
    while sent == 0 || sent < buffer.bytes && start.elapsed() < timing.window {
        let bytes = chunk(buffer, sent)?;
        // SAFETY: within the port's buffer, which the engine leaves alone during an iteration.
        if !pipe.write_word(MORE, timing)? || !unsafe { pipe.write(bytes, timing) }? {
            return Err(stalled(0, timing));
        }
        sent += bytes.1 as u64;
    }
    match pipe.write_word(END, timing)? && pipe.read_word(timing)?.is_some() {
        true => Ok((sent, start.elapsed().as_secs_f64())),
        false => Err(stalled(0, timing)),
    }
}

pub(super) fn receive(pipe: &mut impl Pipe, buffer: &Buffer, timing: Timing) -> Result<Arrival> {
    let mut received = 0;
    loop {
        match pipe.read_word(timing)?.ok_or_else(|| stalled(received, timing))? {
            END if received > 0 => {
                pipe.write_word(END, timing)?;
                return Ok(Arrival::Bytes(received));
            }
            MORE if received < buffer.bytes => {}
            _ => return Ok(Arrival::Garbled),
        }
        let bytes = chunk(buffer, received)?;
        // SAFETY: as in `send`.
        if !unsafe { pipe.read(bytes, timing) }? {
            return Err(stalled(received, timing));
        }
        received += bytes.1 as u64;
    }
}
