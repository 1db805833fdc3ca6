//! The timed loops of the CPU executor, for transfers that have a source.

use std::ops::Range;

use crate::plan::CacheHint;
use crate::simd::{self, LINE_BYTES, Line, Loop};

/// Lines handled between two loop tests.
const UNROLL: usize = 4;
const STEP_BYTES: usize = UNROLL * LINE_BYTES;
const STREAMS: usize = 3;
/// Streams a power of two apart would fight over cache sets and memory banks, so each is moved by
/// about a third of every such period.
const SKEW_PERIOD: usize = 64 << 10;
const SKEW: usize = 85 * STEP_BYTES;
/// How far ahead lines are asked for: into L1 alone if they are read once, or else into L2.
const ONCE_AHEAD_BYTES: usize = 512;
const READ_AHEAD_BYTES: usize = 4096;

/// One thread's passes over its share: every destination gets the sum of the sources.
pub(super) struct Pass<'a> {
    sources: &'a [usize],
    destinations: &'a [usize],
    span: Range<usize>,
    hint: CacheHint,
    from_memory: bool,
    /// A pass over a few cached lines takes less time than entering the loop does.
    pub repeats: u32,
}

impl<'a> Pass<'a> {
    /// # Safety
    /// Every address is that of a buffer aligned to a line, in which `span` and the rest of the
    /// 32-bit lanes it touches are readable, and a destination's `span` is this thread's to write.
    pub(super) unsafe fn new(
        sources: &'a [usize],
        destinations: &'a [usize],
        span: Range<usize>,
        hint: CacheHint,
        from_memory: bool,
    ) -> Self {
        Self { sources, destinations, span, hint, from_memory, repeats: 1 }
    }

    /// Moves the bytes outside whole lines, and returns their checksum.
    fn move_bytes(&self, span: Range<usize>) -> u32 {
        span.fold(0, |checksum, at| {
            // SAFETY: `new` was promised the whole lane.
            let lane = |source: &usize| unsafe { ((source + at / 4 * 4) as *const u32).read() };
            let byte =
                self.sources.iter().map(lane).fold(0, u32::wrapping_add).to_le_bytes()[at % 4];
            for destination in self.destinations {
                // SAFETY: `new` was promised this byte.
                unsafe { ((destination + at) as *mut u8).write(byte) };
            }
            checksum.wrapping_add(u32::from(byte) << (at % 4 * 8))
        })
    }

    /// The lists come as arrays for the common shapes, so that their loops fold away.
    #[inline(always)]
    fn move_lines<L: Line>(
        &self,
        sources: &[usize],
        destinations: &[usize],
        span: Range<usize>,
    ) -> u32 {
        let mut sweep = Sweep { sources, destinations, sums: [L::splat(0); UNROLL] };
        let once = self.hint.streams_loads();
        for _ in 0..self.repeats {
            if self.hint.streams_stores() {
                sweep.through_memory::<true>(span.clone(), once);
                simd::finish_streaming();
            } else if self.from_memory || once {
                sweep.through_memory::<false>(span.clone(), once);
            } else {
                sweep.in_order(span.clone());
            }
            simd::end_pass();
        }
        let [a, b, c, d] = sweep.sums;
        a.add(b).add(c.add(d)).lane_sum()
    }
}

struct Sweep<'a, L> {
    sources: &'a [usize],
    destinations: &'a [usize],
    sums: [L; UNROLL],
}

impl<L: Line> Sweep<'_, L> {
    #[inline(always)]
    fn line<const STREAM: bool>(&mut self, at: usize, slot: usize) {
        // SAFETY: `Pass::new` was promised this line of every buffer, and its alignment.
        unsafe {
            let mut sum = L::load((self.sources[0] + at) as *const u8);
            for source in &self.sources[1..] {
                sum = sum.add(L::load((source + at) as *const u8));
            }
            if self.destinations.is_empty() {
                self.sums[slot] = self.sums[slot].add(sum);
            }
            for destination in self.destinations {
                let to = (destination + at) as *mut u8;
                if STREAM { sum.stream(to) } else { sum.store(to) }
            }
        }
    }

    #[inline(always)]
    fn step<const STREAM: bool>(&mut self, at: usize) {
        for slot in 0..UNROLL {
            self.line::<STREAM>(at + slot * LINE_BYTES, slot);
        }
    }

    #[inline(always)]
    fn in_order(&mut self, span: Range<usize>) {
        let mut at = span.start;
        while at + STEP_BYTES <= span.end {
            self.step::<false>(at);
            at += STEP_BYTES;
        }
        while at < span.end {
            self.line::<false>(at, 0);
            at += LINE_BYTES;
        }
    }

    /// A core fetches more from memory when its prefetchers follow several streams at once.
    #[inline(always)]
    fn through_memory<const STREAM: bool>(&mut self, span: Range<usize>, once: bool) {
        let ways = (STREAMS / self.sources.len()).max(1);
        let stride = ((span.len() / ways) / SKEW_PERIOD * SKEW_PERIOD).saturating_sub(SKEW);
        let reads_ahead = self.destinations.is_empty() && simd::reads_gain_from_prefetch();
        for first in (span.start..span.start + stride).step_by(STEP_BYTES) {
            for way in 0..ways {
                let at = first + way * stride;
                if once {
                    self.prefetch(at + ONCE_AHEAD_BYTES, true);
                } else if reads_ahead {
                    self.prefetch(at + READ_AHEAD_BYTES, false);
                }
                self.step::<STREAM>(at);
            }
        }
        for at in (span.start + ways * stride..span.end).step_by(LINE_BYTES) {
            if once {
                self.prefetch(at + ONCE_AHEAD_BYTES, true);
            }
            self.line::<STREAM>(at, 0);
        }
    }

    #[inline(always)]
    fn prefetch(&self, at: usize, once: bool) {
        for source in self.sources {
            for slot in 0..UNROLL {
                simd::prefetch((source + at + slot * LINE_BYTES) as *const u8, once);
            }
        }
    }
}

impl Loop for &Pass<'_> {
    /// The checksum, which means something only without destinations.
    type Output = u32;

    #[inline(always)]
    fn run<L: Line>(self) -> u32 {
        let start = self.span.start.next_multiple_of(LINE_BYTES).min(self.span.end);
        let end = (self.span.end / LINE_BYTES * LINE_BYTES).max(start);
        let lines = match (self.sources, self.destinations) {
            (&[a], &[]) => self.move_lines::<L>(&[a], &[], start..end),
            (&[a], &[to]) => self.move_lines::<L>(&[a], &[to], start..end),
            (&[a, b], &[to]) => self.move_lines::<L>(&[a, b], &[to], start..end),
            (sources, destinations) => self.move_lines::<L>(sources, destinations, start..end),
        };
        if (start..end) == self.span {
            return lines;
        }
        let mut checksum = lines;
        for _ in 0..self.repeats {
            for edge in [self.span.start..start, end..self.span.end] {
                checksum = checksum.wrapping_add(self.move_bytes(edge));
            }
            simd::end_pass();
        }
        checksum
    }
}
