//! The fabric test through the site's MPI.

use std::time::Instant;

use super::chunks::{self, Pipe};
use super::{Arrival, Buffer, Job, Stream, Timing};
use crate::backends::Provider;
use crate::error::Result;
use crate::ranks::mpi::{Mpi, Tag};
use crate::report::FabricPort;
use crate::simd::LINE_BYTES;

/// A library connects two ranks when they first talk, which may take this many stalls.
const CONNECTING_STALLS: u32 = 6;

pub(crate) struct MpiStream {
    buffer: Buffer,
    channel: Channel,
}

struct Channel {
    mpi: &'static Mpi,
    partner: u32,
    tag: Tag,
    /// Whether a chunk has got through.
    is_connected: bool,
    /// Whether a request that was given up on still holds the buffer.
    holds_buffer: bool,
}

impl MpiStream {
    pub(crate) fn new(mpi: &'static Mpi, buffer: Buffer) -> Self {
        Self {
            buffer,
            channel: Channel {
                mpi,
                partner: 0,
                tag: Tag::Stream(0),
                is_connected: false,
                holds_buffer: false,
            },
        }
    }
}

impl Channel {
    fn deadline(&self, timing: Timing) -> Instant {
        Instant::now() + timing.stall * if self.is_connected { 1 } else { CONNECTING_STALLS }
    }

    fn note(&mut self, is_done: Result<bool>) -> Result<bool> {
        (self.is_connected, self.holds_buffer) = (is_done == Ok(true), is_done != Ok(true));
        is_done
    }
}

impl Pipe for Channel {
    fn write_word(&mut self, word: [u8; LINE_BYTES], timing: Timing) -> Result<bool> {
        self.mpi.send_small(&word, self.partner, self.tag, self.deadline(timing))
    }

    fn read_word(&mut self, timing: Timing) -> Result<Option<[u8; LINE_BYTES]>> {
        let mut word = [0; _];
        Ok(self
            .mpi
            .receive_small(&mut word, self.partner, self.tag, self.deadline(timing))?
            .then_some(word))
    }

    unsafe fn write(&mut self, bytes: (*mut u8, usize), timing: Timing) -> Result<bool> {
        // SAFETY: the caller vouches for the bytes, and `close` keeps them if the request goes on.
        self.note(unsafe { self.mpi.send_by(bytes, self.partner, self.tag, self.deadline(timing)) })
    }

    unsafe fn read(&mut self, bytes: (*mut u8, usize), timing: Timing) -> Result<bool> {
        // SAFETY: as in `write`.
        self.note(unsafe {
            self.mpi.receive_by(bytes, self.partner, self.tag, self.deadline(timing))
        })
    }
}

impl Stream for MpiStream {
    type Offer = ();

    fn buffer(&self) -> Option<&Buffer> {
        Some(&self.buffer)
    }

    fn offer(&mut self, _: Job, provider: &dyn Provider) -> Result<()> {
        if self.channel.holds_buffer {
            self.buffer = Buffer::new(self.buffer.location, self.buffer.bytes, provider)?;
            self.channel.holds_buffer = false;
        }
        Ok(())
    }

    fn connect(&mut self, job: Job, (): &(), _: Timing) -> Result<()> {
        let (partner, tag) = (job.partner, Tag::Stream(job.number));
        self.channel = Channel { partner, tag, is_connected: false, ..self.channel };
        Ok(())
    }

    fn send(&mut self, timing: Timing) -> Result<(u64, f64)> {
        chunks::send(&mut self.channel, &self.buffer, timing)
    }

    fn receive(&mut self, timing: Timing) -> Result<Arrival> {
        chunks::receive(&mut self.channel, &self.buffer, timing)
    }

    fn close(&mut self) -> f64 {
        if self.channel.holds_buffer {
            std::mem::forget(self.buffer.memory.clone());
        }
        0.0
    }

    fn port(&self) -> FabricPort {
        FabricPort { memory: self.buffer.location.to_string(), ..FabricPort::default() }
    }
}
