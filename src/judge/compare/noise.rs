//! How much a figure may move by chance. Noise is a standard deviation of the figure's logarithm,
//! which for small changes is a share of the figure.

use super::reference::Threshold;
use crate::stats::quantile;

/// A normal distribution's standard deviation over its interquartile range.
const SIGMA_PER_QUARTILE_RANGE: f64 = 0.7413;
/// A median scatters this much more than a mean.
const MEDIAN_PENALTY: f64 = 1.2533;
/// Iterations of one run drift together, so more than this many say no more about the next run.
const INDEPENDENT_SAMPLES: usize = 16;
/// No noise excuses the loss of half the speed.
pub(super) const WIDEST_BAR: f64 = std::f64::consts::LN_2;
/// The standard deviation of the logarithm of the ratio of two runs' noises, at ten samples each.
const SCATTER_OF_NOISE: f64 = 0.45;
/// What a reference of one sample is taken to have.
const ASSUMED_NOISE: f64 = 0.015;
/// The noise of ten samples whose middle half spreads over a tenth of their median.
const LEAST_ERRATIC_NOISE: f64 = 0.03;

/// The most noise that a run can have by chance, where `usual` is that of its reference.
pub(super) fn most_by_chance(usual: Option<f64>, threshold: Threshold) -> f64 {
    usual.unwrap_or(ASSUMED_NOISE) * (SCATTER_OF_NOISE * threshold.sigmas).exp()
}

/// Whether a run's samples scatter far more than is usual, and by more than the tolerance.
pub(super) fn is_erratic(noise: Option<f64>, usual: Option<f64>, threshold: Threshold) -> bool {
    let least = LEAST_ERRATIC_NOISE.max(threshold.tolerance / 2.0);
    noise.is_some_and(|noise| noise > most_by_chance(usual, threshold).max(least))
}

/// The noise of the median of these times, if there are at least two.
pub(in crate::judge) fn of_median(seconds: &[f64]) -> Option<f64> {
    let logs: Vec<_> = seconds.iter().map(|time| time.ln()).filter(|log| log.is_finite()).collect();
    let range = |low, high| Some(quantile(&logs, high)? - quantile(&logs, low)?);
    let sigma = match logs.len() {
        0 | 1 => return None,
        // Quartiles of so few samples would understate the spread.
        2 | 3 => range(0.0, 1.0)?,
        _ => SIGMA_PER_QUARTILE_RANGE * range(0.25, 0.75)?,
    };
    Some(MEDIAN_PENALTY * sigma / (logs.len().min(INDEPENDENT_SAMPLES) as f64).sqrt())
}

/// The scatter of speeds around a typical one, which up to half of them may stray from freely.
pub(in crate::judge) fn around(typical: f64, speeds: impl Iterator<Item = f64>) -> f64 {
    let mut distances: Vec<_> = speeds.map(|speed| (speed / typical).ln().abs()).collect();
    distances.sort_by(f64::total_cmp);
    let middle = distances.get(distances.len().saturating_sub(1) / 2);
    middle.map_or(0.0, |distance| 2.0 * SIGMA_PER_QUARTILE_RANGE * distance)
}

/// How many standard deviations make a change. The largest of n chance deviations is about
/// sqrt(2 ln n), so the bar rises with the number of figures, or a large fleet would never pass.
pub(super) fn significance(figures: usize) -> f64 {
    (1.0 + (2.0 * (figures.max(1) as f64).ln()).sqrt()).max(3.0)
}
