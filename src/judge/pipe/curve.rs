//! The landmarks of a curve of rate over size.

use crate::report::{MessageLatency, RateDrop, RateDropKind, Test, TransportSummary};
use crate::stats;

/// A rate below this share of the one before has dropped.
const DROP: f64 = 0.75;

#[derive(Clone, Copy)]
struct Point {
    bytes: u64,
    gb_per_s: f64,
    /// The first pair's quickest and slowest iteration, as shares of its median time.
    spread: (f64, f64),
}

impl Point {
    fn of(test: &Test) -> Option<Self> {
        let seconds = &test.transfers.first()?.seconds;
        let share = |fraction| Some(stats::quantile(seconds, fraction)? / stats::median(seconds)?);
        let spread = (share(0.0)?, share(1.0)?);
        Some(Self { bytes: test.message_bytes(), gb_per_s: test.aggregate_gb_per_s?, spread })
    }

    /// Its best iteration must be slower than the other's worst, which noise seldom manages.
    fn falls_below(&self, before: &Self) -> bool {
        self.gb_per_s < DROP * before.gb_per_s
            && self.gb_per_s / self.spread.0 < before.gb_per_s / before.spread.1
    }
}

pub(super) fn describe(summary: &mut TransportSummary, tests: &[&Test]) {
    let points: Vec<_> = tests.iter().filter_map(|test| Point::of(test)).collect();
    let top = points.iter().max_by(|a, b| a.gb_per_s.total_cmp(&b.gb_per_s));
    (summary.top_gb_per_s, summary.top_bytes) = top.map(|top| (top.gb_per_s, top.bytes)).unzip();
    summary.half_bandwidth_bytes = top.and_then(|top| half_bandwidth_bytes(&points, top.gb_per_s));
    summary.drops = drops(&points);
    summary.latency = tests.first().and_then(|test| latency(test));
}

fn half_bandwidth_bytes(points: &[Point], top: f64) -> Option<u64> {
    let index = points.iter().position(|point| point.gb_per_s >= top / 2.0)?;
    (index > 0).then(|| points[index].bytes)
}

fn latency(test: &Test) -> Option<MessageLatency> {
    let singles = test.aggregate_gb_per_s.and(test.messages.as_ref()?.single_seconds)?;
    let medians = test.transfers.iter().filter_map(|transfer| Some(transfer.percentiles?.p50));
    let median_seconds = medians.max_by(f64::total_cmp)?;
    Some(MessageLatency {
        bytes: test.message_bytes(),
        median_seconds,
        p99_seconds: Some(singles.p99),
    })
}

fn drops(points: &[Point]) -> Vec<RateDrop> {
    let drop_at = |index: usize| {
        let (before, point) = (points[index - 1], points[index]);
        let recovers =
            points.get(index + 1).is_some_and(|next| next.gb_per_s >= DROP * before.gb_per_s);
        point.falls_below(&before).then_some(RateDrop {
            kind: if recovers { RateDropKind::Dip } else { RateDropKind::Step },
            bytes: point.bytes,
            gb_per_s: point.gb_per_s,
            previous_bytes: before.bytes,
            previous_gb_per_s: before.gb_per_s,
        })
    };
    (1..points.len()).filter_map(drop_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(rates: &[f64], spread: (f64, f64)) -> Vec<Point> {
        (1000..).zip(rates).map(|(bytes, &gb_per_s)| Point { bytes, gb_per_s, spread }).collect()
    }

    #[test]
    fn a_dip_comes_back_and_a_step_does_not() {
        let found = drops(&curve(&[4.0, 2.0, 4.0, 5.0, 3.0, 3.1, 2.9], (0.95, 1.05)));
        let found: Vec<_> = found.iter().map(|drop| (drop.kind, drop.bytes)).collect();
        assert_eq!(found, [(RateDropKind::Dip, 1001), (RateDropKind::Step, 1004)]);
    }

    #[test]
    fn a_fall_within_the_noise_is_no_drop() {
        assert_eq!(drops(&curve(&[4.0, 2.0, 4.0], (0.6, 1.5))), []);
    }

    #[test]
    fn half_bandwidth_is_known_only_from_below() {
        assert_eq!(
            half_bandwidth_bytes(&curve(&[1.0, 3.9, 4.1, 8.0], (1.0, 1.0)), 8.0),
            Some(1002)
        );
        assert_eq!(half_bandwidth_bytes(&curve(&[5.0, 8.0], (1.0, 1.0)), 8.0), None);
    }
}
