//! What a burn-in has seen over time, in bounded memory, and the paths that fade.

use std::collections::BTreeMap;

use super::Outcome;
use super::collective::is_bound_by_latency;
use crate::report::{
    BurnIn, Check, OverRounds, PathVerdict, Quantity, Test, TimeSeries, TimedFault,
};
use crate::stats::{Selection, median};

const MAX_POINTS: usize = 128;
const MAX_FAULTS: usize = 1000;
/// A path fades if the last quarter of its rounds is under this share of the first.
const LEAST_SHARE_OF_START: f64 = 0.95;
const LEAST_ROUNDS_TO_FADE: usize = 8;

/// A dip is slight down to these shares of the path's floor and of its best sibling.
const SLIGHT_DIP: [f64; 2] = [0.8, 0.7];

/// The paths that were slow in the last round, by their indexes.
#[derive(Default)]
pub(crate) struct Dips(Vec<usize>);

impl Dips {
    /// Other tenants of a host can slow a path for longer than its attempts take, so a slight dip is
    /// marginal unless the round before had it too. Tells whether there was such a one.
    pub(crate) fn excuse(&mut self, round: &mut [Outcome]) -> bool {
        let (before, mut has_dip) = (std::mem::take(&mut self.0), false);
        for (index, outcome) in round.iter_mut().enumerate() {
            if !outcome.is_doubtful() || outcome.path.verdict != PathVerdict::Slow {
                continue;
            }
            self.0.push(index);
            let path = &mut outcome.path;
            let of_floor = path.gb_per_s.zip(path.floor_gb_per_s).map(|(rate, floor)| rate / floor);
            let mut shares = [of_floor, path.share_of_best].into_iter().zip(SLIGHT_DIP);
            if !before.contains(&index)
                && shares.all(|(share, least)| share.is_none_or(|share| share >= least))
            {
                path.verdict = PathVerdict::Marginal;
                path.cause = Some("slightly slow in a round, but never in two in a row".into());
                has_dip = true;
            }
        }
        has_dip
    }
}

#[derive(Clone, Default)]
pub(crate) struct History {
    series: BTreeMap<(Quantity, String), Selection<[f64; 2]>>,
    /// By the name of the path.
    rounds: BTreeMap<String, OverRounds>,
    faults: Vec<TimedFault>,
    fault_count: u64,
}

impl History {
    pub(crate) fn add_point(&mut self, quantity: Quantity, subject: &str, point: [f64; 2]) {
        let series = self.series.entry((quantity, subject.into()));
        series.or_insert_with(|| Selection::new(MAX_POINTS)).push(point);
    }

    pub(crate) fn add_rate(&mut self, path: &str, seconds: f64, gb_per_s: f64) {
        self.add_point(Quantity::GbPerS, path, [seconds, gb_per_s]);
        let OverRounds { lowest_gb_per_s: lowest, highest_gb_per_s: highest, .. } =
            self.rounds.entry(path.into()).or_default();
        *lowest = Some(lowest.map_or(gb_per_s, |rate| rate.min(gb_per_s)));
        *highest = Some(highest.map_or(gb_per_s, |rate| rate.max(gb_per_s)));
    }

    pub(crate) fn set_worst_round(&mut self, path: &str, round: u64) {
        self.rounds.entry(path.into()).or_default().worst_round = round;
    }

    pub(crate) fn add_faults(&mut self, test: &Test, seconds: f64) {
        for fault in test.transfers.iter().flat_map(|transfer| &transfer.faults) {
            self.fault_count += 1;
            if self.faults.len() < MAX_FAULTS {
                self.faults.push(TimedFault {
                    seconds,
                    path: test.name.clone(),
                    fault: fault.clone(),
                });
            }
        }
    }

    fn values(&self, quantity: Quantity, subject: &str) -> Vec<f64> {
        let points = self.series.get(&(quantity, subject.into())).map_or(&[][..], Selection::items);
        points.iter().map(|point| point[1]).collect()
    }

    /// Completes a check whose paths are those of `outcomes`.
    pub(crate) fn conclude(&self, check: &mut Check, outcomes: &[Outcome]) {
        for (path, outcome) in check.paths.iter_mut().zip(outcomes) {
            let rates = self.values(Quantity::GbPerS, &path.name);
            let rounds = self.rounds.get(&path.name).filter(|_| path.attempts > 0).cloned();
            path.over_rounds =
                rounds.map(|one| OverRounds { median_gb_per_s: median(&rates), ..one });
            let fading = self.fading(&rates, outcome.planned.gpus());
            if let Some(fading) = fading.filter(|_| !is_bound_by_latency(outcome)) {
                path.verdict = path.verdict.max(PathVerdict::Marginal);
                path.cause =
                    Some(Vec::from_iter(path.cause.take().into_iter().chain([fading])).join("; "));
            }
        }
        let series = self.series.iter().map(|((quantity, subject), points)| TimeSeries {
            subject: subject.clone(),
            quantity: *quantity,
            points: points.items().into(),
        });
        let (faults, fault_count) = (self.faults.clone(), self.fault_count);
        check.burn_in = Some(BurnIn { series: series.collect(), faults, fault_count });
    }

    fn fading(&self, rates: &[f64], gpus: &[u32]) -> Option<String> {
        let [start, end] = quarters(rates).filter(|_| rates.len() >= LEAST_ROUNDS_TO_FADE)?;
        let [before, after] = [median(start)?, median(end)?];
        // The quarters of a path that is only noisy overlap.
        let are_apart = end.iter().all(|late| start.iter().all(|early| late < early));
        if after >= LEAST_SHARE_OF_START * before || !are_apart {
            return None;
        }
        let heating = |gpu: &u32| {
            let celsius = self.values(Quantity::Celsius, &format!("G{gpu}"));
            Some((*gpu, *celsius.first()?, median(quarters(&celsius)?[1])?))
        };
        let hottest = gpus.iter().filter_map(heating).max_by(|a, b| a.2.total_cmp(&b.2));
        let heat = hottest
            .map(|(gpu, from, to)| format!(" while G{gpu} went from {from:.0} to {to:.0} C"));
        Some(format!("it faded from {before:.1} to {after:.1} GB/s{}", heat.unwrap_or_default()))
    }
}

/// The first quarter and the last.
fn quarters(values: &[f64]) -> Option<[&[f64]; 2]> {
    let count = Some(values.len() / 4).filter(|&count| count > 0)?;
    Some([&values[..count], &values[values.len() - count..]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_fades_only_if_its_end_is_clearly_under_its_start() {
        let mut history = History::default();
        for second in 0..100_000 {
            history.add_point(
                Quantity::Celsius,
                "G1",
                [second.into(), if second < 10 { 35.0 } else { 88.0 }],
            );
        }
        assert!(history.values(Quantity::Celsius, "G1").len() <= MAX_POINTS);
        let fading = |rates: &[f64]| history.fading(rates, &[0, 1]);
        assert_eq!(
            fading(&[50.0, 50.0, 50.0, 48.0, 47.0, 46.0, 45.0, 45.0]).unwrap(),
            "it faded from 50.0 to 45.0 GB/s while G1 went from 35 to 88 C"
        );
        assert_eq!(fading(&[50.0, 50.0, 50.0, 50.0, 49.0, 49.0, 49.0, 49.0]), None);
        assert_eq!(fading(&[55.0, 45.0, 50.0, 50.0, 50.0, 50.0, 46.0, 40.0]), None);
        assert_eq!(fading(&[50.0, 50.0, 45.0, 45.0]), None);
    }

    #[test]
    fn an_all_reduce_fades_only_at_a_size_that_loads_its_links() {
        let mut history = History::default();
        (0..8).for_each(|round| history.add_rate("", round.into(), f64::from(50 - round)));
        for (bytes, verdict) in [(64 << 10, PathVerdict::Pass), (16 << 20, PathVerdict::Marginal)] {
            let mut outcome = Outcome::unmeasured(Default::default());
            let collective = Some(crate::report::CollectiveCalls { bytes, ..Default::default() });
            (outcome.test, outcome.path.verdict) =
                (Some(Test { collective, ..Test::default() }), PathVerdict::Pass);
            let mut check = Check { paths: vec![outcome.path.clone()], ..Check::default() };
            history.conclude(&mut check, &[outcome]);
            assert_eq!(check.paths[0].verdict, verdict, "{bytes}");
        }
    }

    #[test]
    fn a_slight_dip_counts_only_if_the_next_round_has_it_too() {
        use PathVerdict::{Marginal, Pass, Slow};
        let verdicts = |rates: &[f64]| {
            let mut dips = Dips::default();
            let verdict = |&rate: &f64| {
                let mut round = [Outcome::unmeasured(Default::default())];
                round[0].path.floor_gb_per_s = Some(41.0);
                crate::judge::check::by_itself(
                    &mut round[0].path,
                    crate::report::Status::Pass,
                    Some(rate),
                );
                assert_eq!(dips.excuse(&mut round), round[0].path.verdict == Marginal);
                round[0].path.verdict
            };
            rates.iter().map(verdict).collect::<Vec<_>>()
        };
        assert_eq!(verdicts(&[48.0, 39.6, 48.0, 39.6]), [Pass, Marginal, Pass, Marginal]);
        assert_eq!(verdicts(&[39.6, 39.6]), [Marginal, Slow]);
        assert_eq!(verdicts(&[48.0, 20.0, 48.0]), [Pass, Slow, Pass]);
    }
}
