//! Filling and checking host memory, a cache line at a time.

use std::ops::Range;

use super::pattern::{STEPS, state};
use super::{Check, Content, Image, Mismatch, UNIT_BYTES};
use crate::simd::{self, LINE_BYTES, Lanes, Line, Loop};

const LINE: u64 = LINE_BYTES as u64;
/// The generators are restarted here, where unit numbers wrap.
const LAP_BYTES: u64 = UNIT_BYTES << 32;
/// How much is compared before looking whether anything differed.
const BLOCK_BYTES: usize = 4096;
const PREFETCH_BYTES: usize = 4096;
/// A core fetches more from memory when its prefetchers follow several streams at once.
const WAYS: usize = 3;
const LEAST_WAY_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Past the caches, which is faster for a buffer that does not fit in them.
    Streaming,
}

/// Writes the part of `image` that starts at `position`.
pub(crate) fn fill(bytes: &mut [u8], position: u64, image: &Image, stores: Stores) {
    fill_repeatedly(bytes, position, image, stores, 1);
}

/// Writes every byte `repeats` times, and sets the pattern up only once. The last pass leaves `image`.
pub(crate) fn fill_repeatedly(
    bytes: &mut [u8],
    position: u64,
    image: &Image,
    stores: Stores,
    repeats: u32,
) {
    for stretch in stretches(image, position, bytes.len()) {
        let bytes = &mut bytes[stretch.within(position)];
        if stretch.whole_lines {
            let streaming =
                stores == Stores::Streaming && bytes.as_ptr().addr().is_multiple_of(LINE_BYTES);
            simd::run(OverLines { stretch, visitor: Fill { bytes, streaming, repeats } });
        } else {
            for _ in 0..repeats {
                stretch.each_byte(|index, expected| bytes[index] = expected);
                std::hint::black_box(&mut *bytes);
            }
        }
    }
}

/// Compares `bytes` with the part of `image` that starts at `position`.
pub(crate) fn check(bytes: &[u8], position: u64, image: &Image) -> Check {
    stretches(image, position, bytes.len()).fold(Check::default(), |total, stretch| {
        let (bytes, is_payload) = (&bytes[stretch.within(position)], stretch.is_payload);
        let part = if stretch.whole_lines {
            stretch.compare_lines(bytes)
        } else {
            stretch.compare_bytes(bytes)
        };
        total.merge(if is_payload { part } else { Check { checksum: 0, ..part } })
    })
}

/// Positions that one loop can handle: either whole lines within one lap, or less than a line.
struct Stretch<'a> {
    content: &'a Content,
    span: Range<u64>,
    is_payload: bool,
    whole_lines: bool,
}

#[inline(always)]
fn stretches(image: &Image, position: u64, length: usize) -> impl Iterator<Item = Stretch<'_>> {
    image.pieces(position..position + length as u64).flat_map(move |(mut rest, is_payload)| {
        std::iter::from_fn(move || {
            let start = rest.start;
            let whole_lines = start % LINE == 0 && rest.end - start >= LINE;
            rest.start = if whole_lines {
                (rest.end - rest.end % LINE).min((start + 1).next_multiple_of(LAP_BYTES))
            } else {
                rest.end.min((start + 1).next_multiple_of(LINE))
            };
            let span = start..rest.start;
            (!span.is_empty()).then_some(Stretch {
                content: &image.content,
                span,
                is_payload,
                whole_lines,
            })
        })
    })
}

impl Stretch<'_> {
    fn within(&self, position: u64) -> Range<usize> {
        (self.span.start - position) as usize..(self.span.end - position) as usize
    }

    fn each_byte(&self, mut visit: impl FnMut(usize, u8)) {
        let flip = if self.is_payload { 0 } else { 0xFF };
        let mut unit = [0; 16];
        for (index, position) in self.span.clone().enumerate() {
            if index == 0 || position % UNIT_BYTES == 0 {
                unit = self.content.unit_bytes(position / UNIT_BYTES);
            }
            visit(index, unit[(position % UNIT_BYTES) as usize] ^ flip);
        }
    }

    fn compare_lines(&self, bytes: &[u8]) -> Check {
        let in_order = |skipped: usize| {
            let stretch =
                Stretch { span: self.span.start + skipped as u64..self.span.end, ..*self };
            simd::run(OverLines { stretch, visitor: Compare { bytes: &bytes[skipped..] } })
        };
        let is_long = self.is_payload && bytes.len() >= WAYS * LEAST_WAY_BYTES;
        let Some(key) = plain_key(self.content).filter(|_| is_long) else { return in_order(0) };
        // An odd count of lines keeps the ways from fighting over cache sets.
        let front = ((bytes.len() / LINE_BYTES / WAYS - 1) | 1) * WAYS * LINE_BYTES;
        if let Some(checksum) =
            simd::run(FastCompare { stretch: self, key, bytes: &bytes[..front] })
        {
            return Check { mismatch: None, checksum }.merge(in_order(front));
        }
        // If a late write has mended it since, all of it is reported as having differed.
        let all = Mismatch { first: self.span.start, last: self.span.end - 1, bytes: 1 };
        let found = in_order(0);
        Check { mismatch: found.mismatch.or(Some(all)), ..found }
    }

    fn compare_bytes(&self, bytes: &[u8]) -> Check {
        let mut total = Check::default();
        self.each_byte(|index, expected| {
            let position = self.span.start + index as u64;
            let wrong = Mismatch { first: position, last: position, bytes: 1 };
            total = total.merge(Check {
                mismatch: (bytes[index] != expected).then_some(wrong),
                checksum: u32::from(expected) << (position % 4 * 8),
            });
        });
        total
    }
}

/// The expected lines, one after another.
trait Lines<L: Line>: Clone {
    fn next(&mut self) -> L;
}

/// One stream, at three operations a line.
#[derive(Clone, Copy)]
struct Stream<L> {
    state: L,
    step: L,
}

impl<L: Line> Stream<L> {
    #[inline(always)]
    fn new(content: &Content, key: [u32; 4], position: u64) -> Self {
        let (state, step) = first_state_and_step(key, position / UNIT_BYTES, content.uniform);
        Self { state: L::from_lanes(&state), step: L::from_lanes(&step) }
    }
}

/// The key of a content that is one stream and nothing else.
#[inline(always)]
fn plain_key(content: &Content) -> Option<[u32; 4]> {
    content.keys().next().filter(|_| content.stencil.is_none() && content.streams.len() == 1)
}

#[inline(always)]
fn first_state_and_step(key: [u32; 4], unit: u64, uniform: bool) -> (Lanes, Lanes) {
    if uniform {
        return ([key[0]; _], [0; _]);
    }
    let of_line = |index| state(key, unit + index);
    let [a, b, c, d] = STEPS;
    let step = [a.wrapping_mul(4), b.wrapping_mul(4), c.wrapping_mul(4), d.wrapping_mul(4)];
    (bytemuck::cast([of_line(0), of_line(1), of_line(2), of_line(3)]), bytemuck::cast([step; 4]))
}

impl<L: Line> Lines<L> for Stream<L> {
    #[inline(always)]
    fn next(&mut self) -> L {
        let line = self.state.xor(self.state.high_halves());
        self.state = self.state.add(self.step);
        line
    }
}

/// Any content: several streams, each through a stencil.
#[derive(Clone)]
struct Sum<'a, L> {
    streams: Vec<Stream<L>>,
    masks: &'a [Lanes],
    literals: &'a [Lanes],
    line: usize,
}

impl<L: Line> Lines<L> for Sum<'_, L> {
    #[inline(always)]
    fn next(&mut self) -> L {
        let mask = L::from_lanes(&self.masks[self.line]);
        let literal = L::from_lanes(&self.literals[self.line]);
        self.line = if self.line + 1 == self.masks.len() { 0 } else { self.line + 1 };
        let mut sum = L::splat(0);
        for stream in &mut self.streams {
            sum = sum.add(stream.next().and(mask).or(literal));
        }
        sum
    }
}

#[derive(Clone)]
struct Complement<G>(G);

impl<L: Line, G: Lines<L>> Lines<L> for Complement<G> {
    #[inline(always)]
    fn next(&mut self) -> L {
        self.0.next().xor(L::splat(!0))
    }
}

trait Visitor {
    type Output;
    fn visit<L: Line>(self, stretch: &Stretch, lines: impl Lines<L>) -> Self::Output;
}

/// Gives a visitor the cheapest generator of a stretch's lines.
struct OverLines<'a, V> {
    stretch: Stretch<'a>,
    visitor: V,
}

impl<V: Visitor> OverLines<'_, V> {
    #[inline(always)]
    fn visit<L: Line>(self, lines: impl Lines<L>) -> V::Output {
        if self.stretch.is_payload {
            self.visitor.visit(&self.stretch, lines)
        } else {
            self.visitor.visit(&self.stretch, Complement(lines))
        }
    }
}

impl<V: Visitor> Loop for OverLines<'_, V> {
    type Output = V::Output;

    #[inline(always)]
    fn run<L: Line>(self) -> V::Output {
        let (content, position) = (self.stretch.content, self.stretch.span.start);
        if let Some(key) = plain_key(content) {
            return self.visit(Stream::<L>::new(content, key, position));
        }
        let mut streams = Vec::with_capacity(content.streams.len());
        for key in content.keys() {
            streams.push(Stream::<L>::new(content, key, position));
        }
        let (masks, literals): (&[Lanes], &[Lanes]) = match &content.stencil {
            Some(stencil) => (&stencil.masks, &stencil.literals),
            None => (&[[!0; _]], &[[0; _]]),
        };
        let line = (position / LINE % masks.len() as u64) as usize;
        self.visit(Sum { streams, masks, literals, line })
    }
}

struct Fill<'a> {
    bytes: &'a mut [u8],
    streaming: bool,
    repeats: u32,
}

impl Visitor for Fill<'_> {
    type Output = ();

    #[inline(always)]
    fn visit<L: Line>(self, stretch: &Stretch, first: impl Lines<L>) {
        let targets = self.bytes.as_chunks_mut::<LINE_BYTES>().0;
        let is_plain = plain_key(stretch.content).is_some();
        for passes_left in (0..self.repeats).rev() {
            let mut lines = first.clone();
            if self.streaming {
                for target in &mut *targets {
                    // SAFETY: a whole line, which `fill` found to be aligned.
                    unsafe { lines.next().stream(target.as_mut_ptr()) };
                }
                simd::finish_streaming();
            } else if is_plain && passes_left > 0 {
                // L1 takes lines faster than they can be computed, and only the last pass is checked.
                let line = lines.next();
                for target in &mut *targets {
                    // SAFETY: a whole line.
                    unsafe { line.store(target.as_mut_ptr()) };
                }
            } else {
                for target in &mut *targets {
                    // SAFETY: a whole line.
                    unsafe { lines.next().store(target.as_mut_ptr()) };
                }
            }
            // Without this, the compiler may know that nothing reads a pass before the next.
            std::hint::black_box(&mut *targets);
        }
    }
}

struct Compare<'a> {
    bytes: &'a [u8],
}

impl Visitor for Compare<'_> {
    type Output = Check;

    #[inline(always)]
    fn visit<L: Line>(self, stretch: &Stretch, mut lines: impl Lines<L>) -> Check {
        let (mut total, mut sum) = (Check::default(), L::splat(0));
        let mut start = stretch.span.start;
        for block in self.bytes.chunks(BLOCK_BYTES) {
            let mut differences = L::splat(0);
            for line in block.as_chunks::<LINE_BYTES>().0 {
                simd::prefetch(line.as_ptr().wrapping_add(PREFETCH_BYTES), false);
                let expected = lines.next();
                sum = sum.add(expected);
                // SAFETY: a whole line.
                differences = differences.or(expected.xor(unsafe { L::load(line.as_ptr()) }));
            }
            let span = start..start + block.len() as u64;
            start = span.end;
            if differences.lanes() != Lanes::default() {
                total = total.merge(locate(block, &Stretch { span, ..*stretch }));
            }
        }
        Check { checksum: sum.lane_sum(), ..total }
    }
}

/// Compares [`WAYS`] equal parts side by side. It gives the checksum if nothing differs.
struct FastCompare<'a> {
    stretch: &'a Stretch<'a>,
    key: [u32; 4],
    bytes: &'a [u8],
}

impl Loop for FastCompare<'_> {
    type Output = Option<u32>;

    #[inline(always)]
    fn run<L: Line>(self) -> Option<u32> {
        let (Stretch { content, span, .. }, length) = (self.stretch, self.bytes.len() / WAYS);
        let first = Stream::<L>::new(content, self.key, span.start);
        let mut ways = [first; WAYS];
        for (index, way) in ways.iter_mut().enumerate() {
            // All ways keep the one step, which saves registers.
            way.state = Stream::new(content, self.key, span.start + (index * length) as u64).state;
        }
        let (mut differences, mut sum) = (L::splat(0), L::splat(0));
        for offset in (0..length).step_by(LINE_BYTES) {
            for (index, way) in ways.iter_mut().enumerate() {
                let expected = way.next();
                // SAFETY: the bytes are `WAYS` parts of whole lines.
                let found = unsafe { L::load(self.bytes.as_ptr().add(index * length + offset)) };
                (differences, sum) = (differences.or(expected.xor(found)), sum.add(expected));
            }
        }
        if differences.lanes() == Lanes::default() { Some(sum.lane_sum()) } else { None }
    }
}

/// Finds the wrong bytes of a block that differed.
#[cold]
fn locate(block: &[u8], stretch: &Stretch) -> Check {
    let mut expected = [0; BLOCK_BYTES];
    let image = Image::plain(stretch.content.clone(), stretch.span.clone());
    let image = if stretch.is_payload { image } else { image.poisoned() };
    fill(&mut expected[..block.len()], stretch.span.start, &image, Stores::Cached);
    let wrong = || block.iter().zip(&expected).map(|(found, expected)| found != expected);
    // If a late write has mended the block since, all of it is reported as having differed.
    let first = wrong().position(|wrong| wrong).unwrap_or(0) as u64;
    let last = wrong().rposition(|wrong| wrong).unwrap_or(block.len() - 1) as u64;
    let bytes = wrong().map(u64::from).sum::<u64>().max(1);
    let start = stretch.span.start;
    Check {
        mismatch: Some(Mismatch { first: start + first, last: start + last, bytes }),
        checksum: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stretch_is_checked_to_its_every_line() {
        for lines in (0..2 * WAYS).map(|more| WAYS * LEAST_WAY_BYTES / LINE_BYTES + more) {
            let mut bytes = vec![0; lines * LINE_BYTES];
            let image = Image::plain(Content::new(1, 2, 3), 0..bytes.len() as u64);
            fill(&mut bytes, 0, &image, Stores::Cached);
            let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            let clean = check(&bytes, 0, &image);
            assert!(clean.mismatch.is_none());
            assert_eq!(clean.checksum, words.fold(0, u32::wrapping_add));
            let edges = (0..=WAYS).map(|way| lines * way / WAYS);
            for line in edges.flat_map(|edge| edge.saturating_sub(8)..lines.min(edge + 8)) {
                let at = line * LINE_BYTES + line % LINE_BYTES;
                bytes[at] ^= 1;
                let found = check(&bytes, 0, &image).mismatch.unwrap();
                assert_eq!((found.first, found.last, found.bytes), (at as u64, at as u64, 1));
                bytes[at] ^= 1;
            }
        }
    }
}
