//! What the wrong elements of a collective's result tell of their cause.

use itertools::Itertools;

use super::operands::{Operands, Rows, Rule, Source, WrongElements};
use crate::report::{Fault, FaultKind};

/// How many elements are looked at, from the first wrong one on.
pub(crate) const SAMPLED_ELEMENTS: u64 = 64;
/// A rank's data must explain this many wrong bytes, or chance could.
const LEAST_EXPLAINED_BYTES: u64 = 4;

pub(crate) struct WrongResult<'a> {
    pub operands: Operands,
    /// Those of the calls before, latest first.
    pub earlier: &'a [Operands],
    pub rows: Rows,
    /// The rank that holds it.
    pub rank: u32,
    pub wrong: WrongElements,
    /// The elements from the first wrong one on.
    pub found: &'a [u64],
}

impl WrongResult<'_> {
    /// The fault, and the rank whose contribution explains it.
    pub(crate) fn diagnose(&self) -> (Fault, Option<u32>) {
        let Self { operands: of, rows, wrong, .. } = *self;
        let samples =
            (wrong.first..).zip(self.found).map(|(at, &found)| (of.origin(rows, at), found));
        let is_wrong = |&((rank, index), found): &_| {
            of.element(rank, index).abs_diff(found) > of.tolerance(rows).into()
        };
        let samples: Vec<((Option<u32>, u64), u64)> = samples.filter(is_wrong).collect();
        let fault = |kind, text: &str| {
            let (offset, length) =
                (wrong.first * of.element_bytes, (wrong.last + 1 - wrong.first) * of.element_bytes);
            Fault::new(kind, offset as i64, length, text)
        };
        let Some(&((rank, index), found)) = samples.first() else {
            return (
                fault(FaultKind::Unknown, "it was wrong when checked, and right when read again"),
                None,
            );
        };
        let holds = |bits: &dyn Fn(Option<u32>, u64) -> u64| {
            samples.iter().all(|&((rank, index), found)| bits(rank, index) == found)
        };
        let is_telling = samples.len() as u64 * of.element_bytes >= LEAST_EXPLAINED_BYTES;
        let expected = of.element(rank, index);
        let figures = format!("element {} is {found:#x}, and should be {expected:#x}", wrong.first);
        if holds(&|rank, index| !of.element(rank, index) & of.all_ones()) {
            return (fault(FaultKind::Missing, "the call never wrote it"), None);
        } else if wrong.count == 1 && (found ^ expected).count_ones() == 1 {
            let bit = (found ^ expected).ilog2() + (wrong.first * of.element_bytes % 8 * 8) as u32;
            return (Fault { bits: vec![bit], ..fault(FaultKind::Bits, &figures) }, None);
        } else if !is_telling {
            return (fault(FaultKind::Unknown, &figures), None);
        } else if let Some(age) =
            self.earlier.iter().position(|old| holds(&|rank, index| old.element(rank, index)))
        {
            let text = "it is the result of an earlier call";
            return (Fault { age: Some(age as u32 + 1), ..fault(FaultKind::Stale, text) }, None);
        } else if holds(&|_, _| 0) {
            return (fault(FaultKind::Constant, "it is all zeros"), None);
        }
        let is_sum =
            rows.source == Source::Reduced && matches!(of.rule, Rule::WrappingSum | Rule::ExactSum);
        let explanations = (0..of.ranks).filter_map(|other| {
            let own = |operands: &Operands, index| operands.number(Some(other), index);
            let with = |share: &dyn Fn(u64) -> u64| {
                let sum = |index| {
                    of.number(None, index).wrapping_sub(own(&of, index)).wrapping_add(share(index))
                };
                is_sum && holds(&|_, index| of.encode(sum(index), true))
            };
            Some(match () {
                _ if with(&|_| 0) => (FaultKind::Missing, "its contribution is missing", other),
                _ if with(&|index| own(&of, index).wrapping_mul(2)) => {
                    (FaultKind::Foreign, "its contribution is doubled", other)
                }
                _ if self.earlier.iter().any(|old| with(&|index| own(old, index))) => {
                    (FaultKind::Stale, "its contribution is that of an earlier call", other)
                }
                _ => return None,
            })
        });
        if let Ok((kind, text, other)) = explanations.exactly_one() {
            return (fault(kind, &format!("rank {other} of the group: {text}")), Some(other));
        }
        match (0..of.ranks).find(|&other| holds(&|_, index| of.element(Some(other), index))) {
            Some(other) if other == self.rank => {
                (fault(FaultKind::Missing, "it is this rank's own data"), None)
            }
            Some(other) => (
                fault(FaultKind::Foreign, &format!("it is the data of rank {other} of its group")),
                None,
            ),
            None => (fault(FaultKind::Unknown, &figures), None),
        }
    }
}
