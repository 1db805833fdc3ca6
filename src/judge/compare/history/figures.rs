//! One figure over a host's reports.

use std::collections::HashMap;

use super::super::digest::{Digest, Figure, Speed};
use super::super::noise::{self, WIDEST_BAR};
use super::super::reference::{Expected, Threshold};
use super::trend::{self, Bar, LASTING, Shift};
use crate::report::{Change, ChangeKind, Series, Trend};
use crate::stats::median;

pub(super) struct Track<'a> {
    pub figure: &'a Figure,
    /// Each report that measured it, by its index.
    pub points: Vec<(usize, Speed)>,
}

/// How one figure behaves on all hosts.
#[derive(Clone, Copy, Default)]
pub(super) struct Usual {
    noise: f64,
    /// The deepest dips of one report, and of two, from which a host came back.
    dips: [f64; LASTING - 1],
}

pub(super) enum Outcome {
    Steady,
    /// It fell too recently to be told from the dips that pass.
    Unconfirmed,
    /// With the index of the report in which it began.
    Changed(Box<Change>, usize),
}

/// In the order in which they were first measured.
pub(super) fn tracks<'a>(reports: &[&'a Digest]) -> Vec<Track<'a>> {
    let (mut tracks, mut places) = (Vec::new(), HashMap::new());
    for (index, report) in reports.iter().enumerate() {
        for (figure, speed) in report.speeds() {
            let place = *places.entry(figure.key).or_insert_with(|| {
                tracks.push(Track { figure, points: Vec::new() });
                tracks.len() - 1
            });
            tracks[place].points.push((index, speed));
        }
    }
    tracks
}

/// By the figure's key.
pub(super) fn usual<'a>(
    tracks: impl Iterator<Item = Track<'a>>,
    threshold: Threshold,
) -> HashMap<u64, Usual> {
    let mut by_key = HashMap::<_, (Vec<_>, Usual)>::new();
    for track in tracks {
        let values = track.logarithms();
        let bar = track.bar(&values, 0.0, threshold);
        let (noises, usual) = by_key.entry(track.figure.key).or_default();
        noises.push(bar.noise);
        for (length, deepest) in (1..).zip(&mut usual.dips) {
            *deepest = deepest.max(trend::deepest_dip(&values, length, bar));
        }
    }
    let settle = |(key, (noises, usual)): (u64, (Vec<f64>, Usual))| {
        (key, Usual { noise: median(&noises).unwrap_or(0.0), ..usual })
    };
    by_key.into_iter().map(settle).collect()
}

impl Track<'_> {
    fn logarithms(&self) -> Vec<f64> {
        self.points.iter().map(|(_, speed)| speed.value.ln()).collect()
    }

    /// The noise of the samples within one of the earlier reports.
    fn early_sample_noise(&self) -> Option<f64> {
        let early = &self.points[..(self.points.len() / 2).max(1)];
        median(&Vec::from_iter(early.iter().filter_map(|(_, speed)| speed.noise)))
    }

    fn bar(&self, values: &[f64], least_noise: f64, threshold: Threshold) -> Bar {
        let Threshold { sigmas, tolerance } = threshold;
        let of_samples = self.early_sample_noise().unwrap_or(0.0);
        let noise = trend::noise(values).max(of_samples).max(least_noise);
        Bar { noise: noise.min(WIDEST_BAR / sigmas), sigmas, tolerance }
    }

    /// Its last speed over its first.
    pub(super) fn share_of_first(&self) -> f64 {
        self.points[self.points.len() - 1].1.value / self.points[0].1.value
    }

    pub(super) fn judge(&self, usual: Usual, threshold: Threshold) -> Outcome {
        let values = self.logarithms();
        let bar = self.bar(&values, usual.noise, threshold);
        let shift = trend::shift(&values, bar);
        let loss = shift.filter(Shift::is_loss);
        let is_unconfirmed =
            loss.is_some_and(|loss| trend::may_pass(loss, &values, bar, usual.dips));
        let erratic = || trend::erratic(&values, bar).or_else(|| self.erratic_samples(threshold));
        let (kind, shift) = match (loss, erratic(), shift) {
            (Some(loss), None, _) if !is_unconfirmed => (ChangeKind::Slower, loss),
            (Some(loss), Some(erratic), _) if !is_unconfirmed && loss.onset <= erratic.onset => {
                (ChangeKind::Slower, loss)
            }
            (_, Some(erratic), _) => (ChangeKind::Erratic, erratic),
            (Some(_), ..) => return Outcome::Unconfirmed,
            (None, None, Some(gain)) => (ChangeKind::Faster, gain),
            (None, None, None) => return Outcome::Steady,
        };
        let level = |logarithm: f64| Speed { value: logarithm.exp(), ..self.points[0].1 };
        let expected = Expected::of(self.figure, level(shift.before));
        let trend = if shift.is_drift { Trend::Drift } else { Trend::Step };
        let change = Change {
            trend: (kind != ChangeKind::Erratic).then_some(trend),
            ..expected.moved(self.figure, kind, level(shift.now), bar.sigmas * bar.noise)
        };
        Outcome::Changed(change.into(), self.points[shift.onset].0)
    }

    /// Where the samples within each of the last reports scatter far more than they did.
    fn erratic_samples(&self, threshold: Threshold) -> Option<Shift> {
        let usual = self.early_sample_noise();
        let is_erratic =
            |(_, speed): &&(usize, Speed)| noise::is_erratic(speed.noise, usual, threshold);
        let count = self.points[1..].iter().rev().take_while(is_erratic).count();
        let (values, onset) = (self.logarithms(), self.points.len() - count);
        let (before, now) = (median(&values[..onset])?, median(&values[onset..])?);
        (count >= LASTING.min(self.points.len() / 2)).then_some(Shift {
            onset,
            is_drift: false,
            before,
            now,
        })
    }

    pub(super) fn series(&self, reports: usize) -> Series {
        let mut values = vec![None; reports];
        for &(index, speed) in &self.points {
            values[index] = speed.rate().or(speed.latency());
        }
        Series {
            name: self.figure.test.to_string(),
            spec: self.figure.spec.as_deref().map(Into::into),
            is_latency: self.points[0].1.is_latency,
            values,
        }
    }
}
