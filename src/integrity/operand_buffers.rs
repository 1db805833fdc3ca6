//! Filling and checking a collective's buffers in host memory.

use super::operands::{Encoding, Operands, Rows, Rule, WrongElements, bits_of};
use crate::simd::{self, Line, Loop};

/// The elements that go through each step together. They stay in L1.
const BLOCK_ELEMENTS: usize = 512;

impl Operands {
    /// The complement of the data is `poison`.
    pub(crate) fn fill(&self, bytes: &mut [u8], rows: Rows, is_poison: bool) {
        let (width, poison) = (self.element_bytes as usize, u64::from(is_poison).wrapping_neg());
        for (at, count) in self.blocks(rows) {
            let bytes = &mut bytes[at * width..][..count * width];
            simd::run(Block { of: *self, origin: self.origin(rows, at as u64), poison, bytes });
        }
    }

    pub(crate) fn check(&self, bytes: &[u8], rows: Rows) -> Option<WrongElements> {
        let (width, tolerance) = (self.element_bytes as usize, self.tolerance(rows).into());
        let (mut expected, mut wrong) = ([0; BLOCK_ELEMENTS * size_of::<u64>()], None);
        for (at, count) in self.blocks(rows) {
            let (found, expected) =
                (&bytes[at * width..][..count * width], &mut expected[..count * width]);
            let origin = self.origin(rows, at as u64);
            simd::run(Block { of: *self, origin, poison: 0, bytes: expected });
            if found == expected {
                continue;
            }
            for (at, (found, expected)) in
                (at as u64..).zip(found.chunks(width).zip(expected.chunks(width)))
            {
                if bits_of(found).abs_diff(bits_of(expected)) > tolerance {
                    let known = wrong.get_or_insert(WrongElements { first: at, last: 0, count: 0 });
                    (known.last, known.count) = (at, known.count + 1);
                }
            }
        }
        wrong
    }

    /// The place of each block's first element in the buffer, and its count. No block spans two rows.
    fn blocks(&self, rows: Rows) -> impl Iterator<Item = (usize, usize)> {
        let count = rows.count as usize;
        itertools::iproduct!(0..self.row_count(rows) as usize, (0..count).step_by(BLOCK_ELEMENTS))
            .map(move |(row, at)| (row * count + at, BLOCK_ELEMENTS.min(count - at)))
    }
}

/// Writes one block. Each step has a loop for each of its cases, which the compiler can vectorise.
struct Block<'a> {
    of: Operands,
    /// That of its first element.
    origin: (Option<u32>, u64),
    poison: u64,
    bytes: &'a mut [u8],
}

impl Loop for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Line>(mut self) {
        let elements =
            &mut [0; BLOCK_ELEMENTS][..self.bytes.len() / self.of.element_bytes as usize];
        match self.of.rule {
            Rule::WrappingSum => self.choose_numbers(Rule::WrappingSum, elements),
            Rule::ExactSum | Rule::Average => self.choose_numbers(Rule::ExactSum, elements),
            Rule::Product => self.choose_numbers(Rule::Product, elements),
            Rule::Min => self.choose_numbers(Rule::Min, elements),
            Rule::Max => self.choose_numbers(Rule::Max, elements),
        }
        match (self.of.encoding, self.of.element_bytes) {
            (Encoding::Integer, 1) => self.store::<1>(Encoding::Integer, elements),
            (Encoding::Integer, 2) => self.store::<2>(Encoding::Integer, elements),
            (Encoding::Integer, 4) => self.store::<4>(Encoding::Integer, elements),
            (Encoding::Integer, _) => self.store::<8>(Encoding::Integer, elements),
            (Encoding::F16, _) => self.store::<2>(Encoding::F16, elements),
            (Encoding::Bf16, _) => self.store::<2>(Encoding::Bf16, elements),
            (Encoding::F32, _) => self.store::<4>(Encoding::F32, elements),
            (Encoding::F64, _) => self.store::<8>(Encoding::F64, elements),
        }
    }
}

impl Block<'_> {
    #[inline(always)]
    fn choose_numbers(&self, rule: Rule, numbers: &mut [u64]) {
        let (of, (rank, first)) = (Operands { rule, ..self.of }, self.origin);
        for (at, number) in numbers.iter_mut().enumerate() {
            *number = of.number(rank, first + at as u64);
        }
    }

    #[inline(always)]
    fn store<const BYTES: usize>(&mut self, encoding: Encoding, numbers: &[u64]) {
        let (of, is_reduced) = (Operands { encoding, ..self.of }, self.origin.0.is_none());
        let (elements, _) = self.bytes.as_chunks_mut::<BYTES>();
        // `zip` and `copy_from_slice` are not inlined here, which keeps the loop scalar.
        for at in 0..elements.len().min(numbers.len()) {
            let bits = of.encode(numbers[at], is_reduced) ^ self.poison;
            elements[at] = *bits.to_le_bytes().first_chunk().expect("at most 8 bytes");
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::integrity::operands::{ElementType, Reduction, Source};

    #[test]
    fn a_buffer_holds_its_elements_and_a_wrong_one_is_found_in_any_block() {
        let reductions = Reduction::value_variants().iter().copied().map(Some).chain([None]);
        let sources = [Source::Rank(1), Source::EachRank, Source::Reduced];
        for (&element, reduction, source) in
            itertools::iproduct!(ElementType::value_variants(), reductions, sources)
        {
            let of = Operands::new(element, reduction, 3).of_call(7, 0, 1);
            let rows = Rows { source, first: 16, count: BLOCK_ELEMENTS as u64 + 5 };
            let (count, width) = (of.row_count(rows) * rows.count, element.bytes() as usize);
            let mut bytes = vec![0; count as usize * width];
            of.fill(&mut bytes, rows, false);
            for (at, found) in (0..).zip(bytes.chunks(width)) {
                let (rank, index) = of.origin(rows, at);
                assert_eq!(bits_of(found), of.element(rank, index), "{of:?}, {rows:?}, {at}");
            }
            assert_eq!(of.check(&bytes, rows), None);

            // The highest bit is past any tolerance.
            for at in [2, count as usize - 1] {
                bytes[at * width + width - 1] ^= 0x80;
            }
            let wrong = WrongElements { first: 2, last: count - 1, count: 2 };
            assert_eq!(of.check(&bytes, rows), Some(wrong), "{of:?}");
        }
    }
}
