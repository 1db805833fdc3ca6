//! Lists of numbers to sweep.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::text::quoted;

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
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            let ends = item.split_once("..").or(item.split_once('-')).unwrap_or((item, item));
            match <[_; 2]>::from(ends).map(|end| end.trim().parse::<u32>()) {
                [Ok(0), Ok(_)] => return Err("each number must be at least 1".into()),
                [Ok(first), Ok(last)] if first <= last => {
                    values.extend((first..=last).take(MAX_VALUES + 1));
                }
                _ => return Err(format!("{} is no number or range, such as 1..8", quoted(item))),
            }
            if values.len() > MAX_VALUES {
                return Err(format!("the limit is {MAX_VALUES} numbers"));
            }
        }
        Ok(Self(values.into_iter().collect()))
    }
}
