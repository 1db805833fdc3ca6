//! A logarithmic axis.

use crate::units::{approximate_size, format_size};

const MOST_TICKS: usize = 7;
/// Nothing real lies beyond these, and a garbled report must not make an endless axis.
const RANGE: std::ops::RangeInclusive<f64> = 1e-15..=1e19;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Bytes,
    Workers,
    GbPerS,
    Seconds,
}

pub(super) struct Axis {
    pub unit: Unit,
    low: f64,
    high: f64,
    pub ticks: Vec<f64>,
}

pub(super) fn can_show(value: f64) -> bool {
    RANGE.contains(&value)
}

impl Axis {
    /// From the round number below the values to the one above them.
    pub(super) fn around(unit: Unit, values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<_> = values.filter(|&value| can_show(value)).collect();
        let least = values.iter().copied().reduce(f64::min)?;
        let most = values.iter().copied().reduce(f64::max)?;
        let (base, steps): (f64, &[f64]) = match unit {
            Unit::Bytes | Unit::Workers => (2.0, &[1.0]),
            _ if most / least < 40.0 => (10.0, &[1.0, 2.0, 5.0]),
            _ => (10.0, &[1.0]),
        };
        let powers = least.log(base).floor() as i32 - 1..=most.log(base).ceil() as i32 + 1;
        let round: Vec<_> = powers
            .flat_map(|power| steps.iter().map(move |step| step * base.powi(power)))
            .collect();
        let first = round.iter().rposition(|&tick| tick <= least)?;
        let last = round.iter().position(|&tick| tick >= most)?.max(first + 1);
        let round = round.get(first..=last)?;
        let ticks = round.iter().copied().step_by(round.len().div_ceil(MOST_TICKS)).collect();
        Some(Self { unit, low: round[0], high: round[round.len() - 1], ticks })
    }

    /// 0 at the low end and 1 at the high one.
    pub(super) fn share(&self, value: f64) -> f64 {
        (value / self.low).ln() / (self.high / self.low).ln()
    }
}

impl Unit {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Bytes => "size",
            Self::Workers => "workers",
            Self::GbPerS => "GB/s",
            Self::Seconds => "median time",
        }
    }

    /// As short as the value allows.
    pub(super) fn label(self, value: f64) -> String {
        let short = |value: f64| {
            let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
            rounded.to_string()
        };
        match self {
            Self::Bytes if (value as u64).is_power_of_two() => format_size(value as u64),
            Self::Bytes => approximate_size(value as u64),
            Self::Workers => value.to_string(),
            Self::GbPerS => short(value),
            Self::Seconds if value == 0.0 => "0".into(),
            Self::Seconds => {
                let units = [(1.0, "s"), (1e3, "ms"), (1e6, "µs")];
                let fitting = units.into_iter().find(|(scale, _)| value * scale >= 0.9995);
                let (scale, unit) = fitting.unwrap_or((1e9, "ns"));
                format!("{} {unit}", short(value * scale))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_ratios_are_equal_distances() {
        let axis = Axis::around(Unit::Seconds, [2e-6, 0.0, 7e-3, f64::NAN].into_iter()).unwrap();
        let labels: Vec<_> = axis.ticks.iter().map(|&tick| axis.unit.label(tick)).collect();
        assert_eq!(labels, ["1 µs", "10 µs", "100 µs", "1 ms", "10 ms"]);
        assert!((axis.share(1e-5) - 0.25).abs() < 1e-9 && (axis.share(1e-3) - 0.75).abs() < 1e-9);
    }

    #[test]
    fn one_value_still_spans_an_axis() {
        assert_eq!(
            Axis::around(Unit::Bytes, [1024.0].into_iter()).unwrap().ticks,
            [1024.0, 2048.0]
        );
    }
}
