//! The chains that prove a latency: a ping-pong's flags, and a pointer chase's loads.
//!
//! `kernels/latency.cuh` walks the same chains.

use std::ops::Range;

use super::{Content, UNIT_BYTES};

const STEP: u32 = 0x9E37_79B1;

/// The value that an iteration's chain starts from.
pub(crate) fn key(content: &Content) -> u32 {
    content.keys().next().unwrap_or_default()[3]
}

/// A walk over the first words of a payload's cache lines.
#[derive(Clone, Copy)]
pub(crate) struct Chase {
    pub begin: u64,
    pub lines: u32,
}

impl Chase {
    pub(crate) const LINE_BYTES: u64 = 128;
    pub(crate) const STEPS: u32 = 8192;

    /// A payload shorter than a line has just the one that it starts in.
    pub(crate) fn over(payload: &Range<u64>) -> Self {
        let lines = ((payload.end - payload.start) / Self::LINE_BYTES).clamp(1, u32::MAX.into());
        Self { begin: payload.start / UNIT_BYTES * UNIT_BYTES, lines: lines as u32 }
    }

    pub(crate) fn checksum(self, content: &Content) -> u32 {
        let (mut word, mut checksum) = (key(content), 0u32);
        for step in 0..Self::STEPS {
            let line = (u64::from(word.wrapping_add(step.wrapping_mul(STEP)))
                * u64::from(self.lines))
                >> 32;
            word = content.unit((self.begin + line * Self::LINE_BYTES) / UNIT_BYTES)[0];
            checksum = checksum.wrapping_add(word);
        }
        checksum
    }
}
