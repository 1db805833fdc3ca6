//! The timed loops of the CPU executor, for transfers that have a source.

use std::ops::Range;

use crate::plan::CacheHint;
use crate::simd::{self, LINE_BYTES, Line, Loop};

/// Lines handled between two loop tests.
const UNROLL: usize = 4;
const STEP_BYTES: usize = UNROLL * LINE_BYTES;

/// One thread's pass over its share: every destination gets the sum of the sources.
pub(super) struct Pass<'a> {
    sources: &'a [usize],
    destinations: &'a [usize],
    span: Range<usize>,
    hint: CacheHint,
    from_memory: bool,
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
        Self { sources, destinations, span, hint, from_memory }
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
        match (self.hint.streams_stores(), self.from_memory) {
            (true, _) => sweep.through_memory::<true>(span, self.hint.streams_loads()),
            (false, true) => sweep.through_memory::<false>(span, self.hint.streams_loads()),
            (false, false) if self.hint.streams_loads() => {
                sweep.through_memory::<false>(span, true)
            }
            (false, false) => sweep.in_order::<false>(span),
        }
        simd::finish_streaming();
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
    fn in_order<const STREAM: bool>(&mut self, span: Range<usize>) {
        let mut at = span.start;
        while at + STEP_BYTES <= span.end {
            self.step::<STREAM>(at);
            at += STEP_BYTES;
        }
        while at < span.end {
            self.line::<STREAM>(at, 0);
            at += LINE_BYTES;
        }
    }

    #[inline(always)]
    fn through_memory<const STREAM: bool>(&mut self, span: Range<usize>, once: bool) {
        let (ways, distance) = super::executor::experiment();
        let stride = span.len() / ways / STEP_BYTES * STEP_BYTES;
        for first in (span.start..span.start + stride).step_by(STEP_BYTES) {
            for way in 0..ways {
                let at = first + way * stride;
                if distance > 0 || once {
                    for source in self.sources {
                        for slot in 0..UNROLL {
                            simd::prefetch((source + at + distance + slot * LINE_BYTES) as _, once);
                        }
                    }
                }
                self.step::<STREAM>(at);
            }
        }
        self.in_order::<STREAM>(span.start + ways * stride..span.end);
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
        let edges = [self.move_bytes(self.span.start..start), self.move_bytes(end..self.span.end)];
        lines.wrapping_add(edges[0]).wrapping_add(edges[1])
    }
}
