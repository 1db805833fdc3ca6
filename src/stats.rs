//! Summaries of timing samples, in bounded memory.

use crate::report::Percentiles;

/// An even selection of a sequence of any length: when it is full, every second item is dropped
/// and half as many are taken from then on.
#[derive(Clone, Debug)]
pub(crate) struct Selection<T> {
    items: Vec<T>,
    capacity: usize,
    stride: u64,
    seen: u64,
}

impl<T> Selection<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            items: Vec::new(),
            capacity: capacity.max(2).next_multiple_of(2),
            stride: 1,
            seen: 0,
        }
    }

    pub(crate) fn push(&mut self, item: T) {
        if self.items.len() == self.capacity && self.seen.is_multiple_of(self.stride) {
            self.items = std::mem::take(&mut self.items).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        if self.seen.is_multiple_of(self.stride) {
            self.items.push(item);
        }
        self.seen += 1;
    }

    pub(crate) fn items(&self) -> &[T] {
        &self.items
    }
}

/// Interpolates between neighbours. `None` without samples.
pub(crate) fn quantile(samples: &[f64], fraction: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

pub(crate) fn median(samples: &[f64]) -> Option<f64> {
    quantile(samples, 0.5)
}

/// The value that occurs most, and how often. Of several, the greatest.
pub(crate) fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = std::collections::BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count)
}

pub(crate) fn percentiles(samples: &[f64]) -> Option<Percentiles> {
    let at = |fraction| quantile(samples, fraction);
    Some(Percentiles { min: at(0.0)?, p50: at(0.5)?, p90: at(0.9)?, p99: at(0.99)?, max: at(1.0)? })
}

/// `None` for a time too short for the clock.
pub(crate) fn gb_per_s(bytes: u64, seconds: f64) -> Option<f64> {
    (seconds > 0.0).then(|| bytes as f64 / seconds / 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sequence_is_thinned_evenly() {
        let mut selection = Selection::new(4);
        (0..14).for_each(|n| selection.push(n));
        assert_eq!(selection.items(), [0, 4, 8, 12]);
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(median(&[4.0, 1.0, 2.0, 3.0]), Some(2.5));
        assert_eq!(quantile(&[0.0, 10.0], 0.9), Some(9.0));
        assert_eq!(median(&[]), None);
    }
}
