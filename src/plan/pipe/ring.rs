//! A ring of slots, so that many distinct messages can be sent between two readings of the clock.

use std::ops::Range;

use super::{Mode, Plan};

const GUARD_BYTES: u64 = 64;
const LINE_BYTES: u64 = 64;
const PAGE_BYTES: u64 = 4096;
/// After the last slot, so that a wild overrun is reported rather than fatal.
const SLACK_BYTES: u64 = 64 << 10;
/// Slots and payload of a lone ping-pong, which stays in cache as one reused buffer would.
const NARROW: (u64, u64) = (256, 64 << 10);
/// Of everything else, where a lap must dwarf the signals that start and end it.
const WIDE: (u64, u64) = (4096, 8 << 20);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub bytes: u64,
    pub slots: u64,
    stride: u64,
    largest_offset: u64,
}

impl Ring {
    pub(crate) fn new(plan: &Plan, bytes: u64, ranks: u32) -> Self {
        let (most, payload) = if plan.mode == Mode::Pingpong && ranks == 2 { NARROW } else { WIDE };
        let slots = (payload / bytes).clamp(1, most).min(plan.repeats.unwrap_or(most));
        let largest_offset = plan.send_offset.max(plan.receive_offset);
        let ring = Self { bytes, slots, stride: 0, largest_offset };
        let alignment = if bytes >= PAGE_BYTES / 2 { PAGE_BYTES } else { LINE_BYTES };
        Self { stride: ring.extent().end.next_multiple_of(alignment), ..ring }
    }

    /// A slot's positions: the payload, with a guard band on each side.
    pub(crate) fn extent(&self) -> Range<u64> {
        0..(self.payload().end + GUARD_BYTES / 2).next_multiple_of(LINE_BYTES)
    }

    pub(crate) fn payload(&self) -> Range<u64> {
        GUARD_BYTES..GUARD_BYTES + self.bytes
    }

    /// The byte of the buffer at which a slot starts, if its payload is `offset` off alignment.
    pub(crate) fn origin(&self, slot: u64, offset: u64) -> u64 {
        PAGE_BYTES + slot * self.stride + offset - GUARD_BYTES
    }

    /// How much of a buffer it takes.
    pub(crate) fn length(&self) -> u64 {
        self.origin(self.slots, self.largest_offset) + SLACK_BYTES
    }
}
