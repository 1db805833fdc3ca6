//! Which of a port's partition keys to use.

use std::fmt;

use serde::{Deserialize, Serialize};

const FULL_MEMBER: u16 = 0x8000;

/// One entry of a port's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pkey {
    pub index: u16,
    pub value: u16,
}

impl Pkey {
    /// For a port that shows no table.
    pub(super) const DEFAULT: Self = Self { index: 0, value: 0xffff };

    /// The first full membership, as UCX chooses, or else the first limited one. `wanted` narrows
    /// the choice to one partition.
    pub(super) fn best(table: impl Iterator<Item = Self>, wanted: Option<u16>) -> Option<Self> {
        let is_wanted =
            |key: &Self| wanted.is_none_or(|value| value & !FULL_MEMBER == key.partition());
        let mut limited = None;
        for key in table.filter(is_wanted) {
            if key.is_full() {
                return Some(key);
            }
            limited.get_or_insert(key);
        }
        limited
    }

    /// Zero in an empty entry.
    pub(super) fn partition(self) -> u16 {
        self.value & !FULL_MEMBER
    }

    pub(super) fn is_full(self) -> bool {
        self.value & FULL_MEMBER != 0
    }

    /// Why ports with these keys drop each other's packets, if they do.
    pub(super) fn conflict_with(self, other: Self) -> Option<&'static str> {
        if self.partition() != other.partition() {
            return Some("they are in different partitions");
        }
        (!self.is_full() && !other.is_full()).then_some("both are limited members")
    }
}

impl fmt::Display for Pkey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#06x}", self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_membership_comes_first() {
        let table = || {
            (0..).zip([0x7fff, 0x0002, 0x8001, 0x8002]).map(|(index, value)| Pkey { index, value })
        };
        let chosen = |wanted| Pkey::best(table(), wanted).map(|key| key.index);
        assert_eq!(
            [None, Some(2), Some(0xffff), Some(3)].map(chosen),
            [Some(2), Some(3), Some(0), None]
        );
    }
}
