//! The data of collectives: what each rank contributes, and their reduction in closed form.
//!
//! `kernels/operands.cuh` computes the same elements on the GPU, and `docs/collectives.md` says what
//! each rule can hide.

use clap::ValueEnum;

/// The type of a collective's elements, in the order of `nccl.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum ElementType {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
}

impl ElementType {
    pub(crate) fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    fn encoding(self) -> Encoding {
        match self {
            Self::F16 => Encoding::F16,
            Self::Bf16 => Encoding::Bf16,
            Self::F32 => Encoding::F32,
            Self::F64 => Encoding::F64,
            _ => Encoding::Integer,
        }
    }

    /// All whole numbers under 2 to this power are exact in it. More than a float's are not needed.
    fn exact_bits(self) -> u32 {
        match self {
            Self::I8 => 7,
            Self::U8 | Self::Bf16 => 8,
            Self::F16 => 11,
            _ => 24,
        }
    }
}

/// In the order of `nccl.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Reduction {
    Sum,
    #[value(alias = "prod")]
    Product,
    Max,
    Min,
    #[value(alias = "avg")]
    Average,
}

/// How the contributions are chosen. The kernels have the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    /// Rank r gives a + r x b, with all bits random and b odd.
    WrappingSum,
    /// The same with small whole numbers, from a window of ranks, so that no partial sum is rounded.
    ExactSum,
    Average,
    /// One rank gives a number, the next gives 2, and the rest give 1.
    Product,
    /// One rank gives a number from the lower half of the range, and the rest from the upper.
    Min,
    Max,
}

/// The kernels have the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Integer,
    F16,
    Bf16,
    F32,
    F64,
}

/// The data of one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operands {
    pub key: [u32; 2],
    pub element_bytes: u64,
    pub ranks: u32,
    pub rule: Rule,
    pub encoding: Encoding,
    /// How many ranks give other than zero for one element of a sum.
    pub window: u32,
    /// Those of the two random numbers of an element.
    pub masks: [u32; 2],
    /// A reduction is a multiple of each of the two numbers, plus a constant.
    pub terms: [u32; 3],
}

/// Whose elements a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Rank(u32),
    /// A row for each rank, in order.
    EachRank,
    Reduced,
}

/// What a buffer holds: `count` elements in each row, from number `first` of their source on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rows {
    pub source: Source,
    pub first: u64,
    pub count: u64,
}

/// The wrong elements of a buffer, numbered through its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WrongElements {
    pub first: u64,
    pub last: u64,
    pub count: u64,
}

#[inline(always)]
fn mix(mut word: u32) -> u32 {
    word = (word ^ word >> 16).wrapping_mul(0x7FEB_352D);
    word ^ word >> 15
}

impl Operands {
    /// Without a `reduction`, elements are only moved, so that any bits will do.
    pub(crate) fn new(element: ElementType, reduction: Option<Reduction>, ranks: u32) -> Self {
        let encoding = reduction.map_or(Encoding::Integer, |_| element.encoding());
        let rule = match reduction.unwrap_or(Reduction::Sum) {
            // A signed sum need not wrap, and Open MPI's of bytes does not.
            Reduction::Sum if reduction.is_some() && element == ElementType::I8 => Rule::ExactSum,
            Reduction::Sum if encoding == Encoding::Integer => Rule::WrappingSum,
            Reduction::Sum => Rule::ExactSum,
            Reduction::Average => Rule::Average,
            Reduction::Product => Rule::Product,
            Reduction::Min => Rule::Min,
            Reduction::Max => Rule::Max,
        };
        let bits = element.exact_bits();
        let window = ranks.min(1 << (bits / 3));
        let spread = window.next_power_of_two().ilog2();
        let masks = match rule {
            Rule::Product => [bits - 3, 0],
            Rule::Min | Rule::Max => [bits - 1, 0],
            _ => [bits - 1 - spread, bits - 2 * spread],
        };
        let masks = masks.map(|bits| (1 << bits) - 1);
        let sum_of = |ranks: u32, constant| [ranks, ranks * (ranks - 1) / 2, constant];
        let terms = match rule {
            Rule::WrappingSum => sum_of(ranks, 0),
            Rule::ExactSum | Rule::Average => sum_of(window, window),
            Rule::Product => [ranks.min(2), 0, ranks.min(2)],
            Rule::Min => [1, 0, 0],
            Rule::Max => [1, 0, masks[0] + 1],
        };
        let element_bytes = element.bytes();
        Self { key: [0; 2], element_bytes, ranks, rule, encoding, window, masks, terms }
    }

    /// `call` counts through a whole run, so that no data is sent twice.
    pub(crate) fn of_call(self, seed: u32, group: u32, call: u32) -> Self {
        let first = mix(mix(mix(seed) ^ group).wrapping_add(call));
        Self { key: [mix(first), mix(first ^ 0x85EB_CA6B)], ..self }
    }

    pub(crate) fn row_count(&self, rows: Rows) -> u64 {
        if rows.source == Source::EachRank { self.ranks.into() } else { 1 }
    }

    /// The source of a buffer's element, and its number there.
    pub(crate) fn origin(&self, rows: Rows, at: u64) -> (Option<u32>, u64) {
        let rank = match rows.source {
            Source::Rank(rank) => Some(rank),
            Source::EachRank => Some((at / rows.count) as u32),
            Source::Reduced => None,
        };
        (rank, rows.first + at % rows.count)
    }

    /// The two random numbers of an element. The elements of one word have those of the first,
    /// rotated, since a hash for each byte is slower than a GPU's memory.
    #[inline(always)]
    fn random(&self, index: u64) -> [u32; 2] {
        let place = index << self.element_bytes.trailing_zeros().min(2);
        let (draw, rotation) = (place / 4, place as u32 % 4 * 8);
        let lap = ((draw >> 32) as u32).wrapping_mul(0x1656_67B1).wrapping_add(self.key[0]);
        let a = mix((draw as u32).wrapping_mul(0x9E37_79B1).wrapping_add(lap));
        let b = (a ^ self.key[1]).wrapping_mul(0x846C_A68B);
        [a.rotate_right(rotation), (b ^ b >> 16).rotate_right(rotation)]
    }

    /// The number that a rank contributes, or without a rank the reduction of all.
    #[inline(always)]
    pub(crate) fn number(&self, rank: Option<u32>, index: u64) -> u64 {
        let ([a, b], [bases, steps, constant]) = (self.random(index), self.terms);
        if self.rule == Rule::WrappingSum {
            let (bases, steps) = if let Some(rank) = rank { (1, rank) } else { (bases, steps) };
            let (a, b) = (u64::from(a), u64::from(b));
            let of_bases = (b << 32 | a).wrapping_mul(bases.into());
            return of_bases.wrapping_add((a << 32 | b | 1).wrapping_mul(steps.into()));
        }
        let [mask, step_mask] = self.masks;
        let (low, step) = (a & mask, b & step_mask);
        let Some(rank) = rank else { return (low * bases + step * steps + constant).into() };
        let chosen = ((u64::from(b) * u64::from(self.ranks)) >> 32) as u32;
        let place = rank + if rank < chosen { self.ranks } else { 0 } - chosen;
        u64::from(match self.rule {
            Rule::Product if place == 0 => low + 1,
            Rule::Product => 1 + u32::from(place == 1),
            Rule::Min | Rule::Max => {
                let is_upper = (place == 0) == (self.rule == Rule::Max);
                (a.wrapping_add(b.wrapping_mul(place)) & mask) + u32::from(is_upper) * (mask + 1)
            }
            _ if place < self.window => low + 1 + step * place,
            _ => 0,
        })
    }

    /// The bits of a number. That of an average `is_reduced` as a sum, and is divided here.
    #[inline(always)]
    pub(crate) fn encode(&self, number: u64, is_reduced: bool) -> u64 {
        let (divisor, scale) = (self.divisor(is_reduced), self.scale(is_reduced));
        let single = (number as u32 as f32 * scale as f32).to_bits();
        match self.encoding {
            Encoding::Integer if divisor > 1 => (number / u64::from(divisor)) & self.all_ones(),
            Encoding::Integer => number & self.all_ones(),
            Encoding::F16 => (single >> 13).saturating_sub(112 << 10).into(),
            Encoding::Bf16 => (single >> 16).into(),
            Encoding::F32 => single.into(),
            Encoding::F64 => (f64::from(number as u32) * scale).to_bits(),
        }
    }

    pub(crate) fn element(&self, rank: Option<u32>, index: u64) -> u64 {
        self.encode(self.number(rank, index), rank.is_none())
    }

    pub(crate) fn all_ones(&self) -> u64 {
        u64::MAX >> (64 - 8 * self.element_bytes)
    }

    #[inline(always)]
    fn divisor(&self, is_reduced: bool) -> u32 {
        if is_reduced && self.rule == Rule::Average { self.ranks } else { 1 }
    }

    /// What a float's number is multiplied by.
    #[inline(always)]
    pub(crate) fn scale(&self, is_reduced: bool) -> f64 {
        1.0 / f64::from(self.divisor(is_reduced))
    }

    /// By how many units in the last place an element may be off. Only a float average is ever rounded.
    pub(crate) fn tolerance(&self, rows: Rows) -> u32 {
        let is_rounded = self.rule == Rule::Average && self.encoding != Encoding::Integer;
        let is_exact =
            !is_rounded || rows.source != Source::Reduced || self.ranks.is_power_of_two();
        if is_exact { 0 } else { self.window + 3 }
    }
}

pub(crate) fn bits_of(element: &[u8]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..element.len()].copy_from_slice(element);
    u64::from_le_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// By the definitions of the formats. `None` for an integer.
    fn decode(bits: u64, element: ElementType) -> Option<f64> {
        Some(match element {
            ElementType::F16 if bits == 0 => 0.0,
            ElementType::F16 => {
                (1.0 + (bits & 1023) as f64 / 1024.0) * 2f64.powi((bits >> 10) as i32 - 15)
            }
            ElementType::Bf16 => f32::from_bits((bits as u32) << 16).into(),
            ElementType::F32 => f32::from_bits(bits as u32).into(),
            ElementType::F64 => f64::from_bits(bits),
            _ => return None,
        })
    }

    #[test]
    fn the_closed_form_is_the_reduction_of_the_contributions() {
        let kinds =
            itertools::iproduct!(ElementType::value_variants(), Reduction::value_variants());
        for ((&element, &reduction), ranks) in itertools::iproduct!(kinds, [1, 2, 3, 8, 300, 1024])
        {
            let operands = Operands::new(element, Some(reduction), ranks).of_call(7, 0, ranks);
            for index in (0..20).chain([1 << 33]) {
                let given = (0..ranks).map(|rank| operands.element(Some(rank), index));
                let result = operands.element(None, index);
                if operands.rule == Rule::WrappingSum {
                    assert_eq!(given.fold(0, u64::wrapping_add) & operands.all_ones(), result);
                    continue;
                }
                let value = |bits| decode(bits, element).unwrap_or(bits as f64);
                let given = given.map(value);
                let exact = match reduction {
                    Reduction::Sum | Reduction::Average => given.sum(),
                    Reduction::Product => given.product(),
                    Reduction::Min => given.fold(f64::MAX, f64::min),
                    Reduction::Max => given.fold(0.0, f64::max),
                };
                assert!(exact < f64::from(1 << element.exact_bits()), "{operands:?}");
                let wanted =
                    exact / if reduction == Reduction::Average { ranks.into() } else { 1.0 };
                let around = [result.saturating_sub(2), result + 2].map(value);
                let is_rounded =
                    reduction == Reduction::Average && (around[0]..around[1]).contains(&wanted);
                assert!(value(result) == wanted || is_rounded, "{operands:?}: {wanted}");
            }
        }
    }
}
