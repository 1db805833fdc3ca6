//! Steps and drifts in one figure's series. The values are logarithms of speeds, oldest first.
//!
//! A series is cut into levels by binary segmentation. Each cut is the ramp from one level to
//! another that fits best, and a ramp without a value on it is a step.

use std::ops::Range;

use crate::stats::median;

/// A normal distribution's standard deviation over its median absolute deviation.
const SIGMA_PER_DEVIATION: f64 = 1.4826;
/// No measurement repeats better than this.
const LEAST_NOISE: f64 = 0.001;
/// Fewer values than this say nothing of their own noise.
const LEAST_FOR_NOISE: usize = 5;
/// Up to this many standard deviations, a difference between two reports counts as noise.
const USUAL_SIGMAS: f64 = 3.0;
/// A value this many standard deviations from its neighbours is an outlier.
const OUTLIER_SIGMAS: f64 = 3.5;
/// What a ramp must gain, in variances, for each of its ends that is not an end of the series.
const COST_OF_AN_END: f64 = 4.0;
/// A fit that is within this many variances of the best explains the values as well.
const AS_GOOD: f64 = 12.0;
/// A level that holds for this many reports is no outlier.
pub(super) const LASTING: usize = 3;
/// A loss that has not lasted yet must be this much deeper than any dip that passed.
const DEEPER_THAN_DIPS: f64 = 1.25;
/// A series is erratic if half of this many last values dip, and the earlier ones seldom did.
const RECENT: usize = 10;

/// What a change of level must exceed.
#[derive(Clone, Copy)]
pub(super) struct Bar {
    /// The standard deviation of one value.
    pub noise: f64,
    /// A multiple of that.
    pub sigmas: f64,
    /// A share of the speed.
    pub tolerance: f64,
}

/// How the present level differs from an earlier one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shift {
    /// The index of the first value that left the earlier level.
    pub onset: usize,
    pub is_drift: bool,
    pub before: f64,
    pub now: f64,
}

struct Level {
    span: Range<usize>,
    value: f64,
}

/// The value is `before` up to the index `last`, and `after` from the index `first` on.
#[derive(Clone, Copy)]
struct Ramp {
    last: usize,
    first: usize,
    before: f64,
    after: f64,
    /// The sum of squares that it explains, in variances.
    gain: f64,
}

impl Shift {
    pub(super) fn is_loss(&self) -> bool {
        self.now < self.before
    }
}

impl Bar {
    fn exceeds_tolerance(self, before: f64, after: f64) -> bool {
        (after - before).exp_m1().abs() > self.tolerance
    }
}

/// The noise between one report and the next, which neither a step nor a drift raises. A series
/// that has become erratic keeps the noise that it had.
pub(super) fn noise(values: &[f64]) -> f64 {
    let of = |values: &[f64]| {
        let steps: Vec<_> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let slope = median(&steps).filter(|_| values.len() >= LEAST_FOR_NOISE)?;
        let deviations = || steps.iter().map(|step| (step - slope).abs());
        let rough = SIGMA_PER_DEVIATION * median(&Vec::from_iter(deviations()))?;
        // The median finds the outliers, and the mean square of the rest is the steadier estimate.
        let squares: Vec<_> =
            deviations().filter(|&one| one <= USUAL_SIGMAS * rough).map(|one| one * one).collect();
        Some((squares.iter().sum::<f64>() / squares.len() as f64 / 2.0).sqrt())
    };
    let early = of(&values[..values.len() / 2]).map_or(f64::INFINITY, |noise| 2.0 * noise);
    of(values).unwrap_or(0.0).min(early).max(LEAST_NOISE)
}

/// The depth of the deepest dip of `length` values from which the series came back.
pub(super) fn deepest_dip(values: &[f64], length: usize, bar: Bar) -> f64 {
    let depth = |window: &[f64]| window[0].min(window[length + 1]) - highest(&window[1..=length]);
    let depths = values.windows(length + 2).map(depth);
    depths.filter(|&depth| depth > bar.sigmas * bar.noise).fold(0.0, f64::max)
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// A loss against the best level that lasted, or else a gain against the first level.
pub(super) fn shift(values: &[f64], bar: Bar) -> Option<Shift> {
    let lowest = values.iter().copied().reduce(f64::min)?;
    // A fitted drift may reach a little beyond its values.
    if !bar.exceeds_tolerance(0.0, 1.5 * (lowest - highest(values))) {
        return None;
    }
    let (values, mut levels) = (without_dips(values, bar.noise), Vec::new());
    segment(&values, Level { span: 0..values.len(), value: 0.0 }, bar, &mut levels);
    let (present, earlier) = levels.split_last()?;
    let from = |index: usize| {
        let Level { span, value: before } = &levels[index];
        let shift = Shift {
            onset: span.end,
            is_drift: levels[index + 1].span.start > span.end,
            before: *before,
            now: present.value,
        };
        bar.exceeds_tolerance(shift.before, shift.now).then_some(shift)
    };
    let lasting = (0..earlier.len()).filter(|&at| at == 0 || earlier[at].span.len() >= LASTING);
    let best = lasting.clone().map(|at| earlier[at].value).reduce(f64::max)?;
    // After a dip that passed, the loss began where the series last left its best level.
    let is_best = |&at: &usize| best - earlier[at].value <= 2.0 * bar.noise;
    let losses = lasting.filter(is_best).rev().filter_map(from).find(Shift::is_loss);
    losses.or_else(|| from(0))
}

/// Whether a loss rests on the last one or two values, and as deep a dip has passed before.
/// `dips` has the deepest of each length. The loss of half the speed is never taken for one.
pub(super) fn may_pass(loss: Shift, values: &[f64], bar: Bar, dips: [f64; LASTING - 1]) -> bool {
    let depth = loss.before - highest(&values[values.len().saturating_sub(LASTING)..]);
    // The mildest of three values may fall a little short of the tolerance by chance.
    let has_lasted = depth > (2.0 * bar.noise).max(0.8 * bar.tolerance);
    !has_lasted
        && (1..values.len()).zip(dips).any(|(length, deepest)| {
            let (earlier, last) = values.split_at(values.len() - length);
            loss.before - highest(last) < (DEEPER_THAN_DIPS * deepest).min(std::f64::consts::LN_2)
                && deepest > 0.0
                && !shift(earlier, bar).is_some_and(|shift| shift.is_loss())
        })
}

/// The first of the recent values that dip, with the usual level and the level of the dips.
pub(super) fn erratic(values: &[f64], bar: Bar) -> Option<Shift> {
    let start = values.len().checked_sub(RECENT).filter(|&start| start >= LEAST_FOR_NOISE)?;
    let before = median(&values[..start.min(RECENT)])?;
    let dips = |&at: &usize| {
        before - values[at] > OUTLIER_SIGMAS * bar.noise
            && bar.exceeds_tolerance(before, values[at])
    };
    let recent: Vec<_> = (start..values.len()).filter(dips).collect();
    // One unbroken run of low values is a step that has been mended.
    let runs = recent.chunk_by(|a, b| a + 1 == *b).count();
    let was_steady = (0..start.min(RECENT)).filter(dips).count() <= 1;
    if 2 * recent.len() < RECENT || runs < LASTING || !was_steady {
        return None;
    }
    let earlier = (0..recent[0]).rev().filter(dips);
    let onset = earlier.fold(recent[0], |onset, at| if onset - at <= LASTING { at } else { onset });
    let now = median(&Vec::from_iter(recent.iter().map(|&at| values[at])))?;
    Some(Shift { onset, is_drift: false, before, now })
}

/// Raises each value that lies far under the median of its neighbours to that median, which leaves
/// steps and drifts as they are. The last value stays, since nothing tells whether it will last.
fn without_dips(values: &[f64], noise: f64) -> Vec<f64> {
    let raise = |(at, &value): (usize, &f64)| {
        let reach = (values.len() - 1 - at).min(2);
        let around = &values[at.saturating_sub(reach)..=at + reach];
        let usual = median(around).unwrap_or(value);
        if usual - value > OUTLIER_SIGMAS * noise { usual } else { value }
    };
    values.iter().enumerate().map(raise).collect()
}

fn segment(values: &[f64], whole: Level, bar: Bar, levels: &mut Vec<Level>) {
    let Range { start, end } = whole.span;
    let Some(ramp) = best_ramp(&values[start..end], bar) else { return levels.push(whole) };
    segment(values, Level { span: start..start + ramp.last + 1, value: ramp.before }, bar, levels);
    segment(values, Level { span: start + ramp.first..end, value: ramp.after }, bar, levels);
}

fn best_ramp(values: &[f64], bar: Bar) -> Option<Ramp> {
    let score = |ramp: &Ramp| {
        let ends = match ramp.first - ramp.last {
            1 => 1,
            _ => u8::from(ramp.last > 0) + u8::from(ramp.first + 1 < values.len()),
        };
        ramp.gain - COST_OF_AN_END * f64::from(ends)
    };
    let ramps = ramps(values, bar.noise);
    let significant = || ramps.iter().filter(|ramp| ramp.gain > bar.sigmas * bar.sigmas);
    let by_score = |a: &&Ramp, b: &&Ramp| score(a).total_cmp(&score(b));
    let best = significant().max_by(by_score)?;
    // In a noisy drift, a step in its middle may fit as well, and has only half its height.
    let counts = |ramp: &&Ramp| {
        bar.exceeds_tolerance(ramp.before, ramp.after) && score(ramp) >= score(best) - AS_GOOD
    };
    let is_drift = |ramp: &&Ramp| ramp.first + 1 == values.len();
    let drift = || significant().filter(is_drift).filter(counts).max_by(by_score);
    Some(best).filter(counts).or_else(drift).or(Some(best)).copied()
}

/// Every ramp, fitted by least squares.
fn ramps(values: &[f64], noise: f64) -> Vec<Ramp> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let (mut ramps, mut up_to_last) = (Vec::new(), 0.0);
    for last in 0..values.len() {
        up_to_last += values[last] - mean;
        // The deviations from the mean: those on the ramp by their distance along it, and the rest.
        let (mut on_ramp, mut beyond) = (0.0, -up_to_last);
        for (first, value) in values.iter().enumerate().skip(last + 1) {
            let (length, rest) = ((first - last) as f64, (values.len() - first) as f64);
            let sum = (length - 1.0) / 2.0 + rest;
            let squares = (length - 1.0) * (2.0 * length - 1.0) / (6.0 * length) + rest;
            let covariance = on_ramp / length + beyond;
            let height = covariance / (squares - sum * sum / count);
            let before = mean - height * sum / count;
            let gain = height * covariance / (noise * noise);
            ramps.push(Ramp { last, first, before, after: before + height, gain });
            on_ramp += length * (value - mean);
            beyond -= value - mean;
        }
    }
    ramps
}
