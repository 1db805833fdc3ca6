//! Lists of numbers to sweep.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::plan::parse_numbers;

const MAX_VALUES: usize = 4096;

/// Positive numbers, ascending, each once, and at least one. Written as `1,2,8..12`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counts(Vec<u32>);

impl Counts {
    /// `first`, twice that and so on, always ending with `last`.
    pub(crate) fn doublings(first: u32, last: u32) -> Self {
        let range = crate::units::SizeRange { first: first.into(), last: last.max(1).into() };
        Self(range.doublings().into_iter().map(|count| count as u32).collect())
    }

    pub(crate) fn values(&self) -> &[u32] {
        &self.0
    }

    pub(crate) fn largest(&self) -> u32 {
        self.0.last().copied().unwrap_or(1)
    }
}

impl FromStr for Counts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let values = BTreeSet::from_iter(parse_numbers(text, MAX_VALUES)?);
        if values.contains(&0) {
            return Err("each number must be at least 1".into());
        }
        Ok(Self(values.into_iter().collect()))
    }
}
