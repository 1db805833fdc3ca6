//! From a test's times to the figures that nvbandwidth would give for it. Pure.

use super::Options;
use super::cases::{Case, Pattern};
use crate::compat::copies::{on_gpu, span};
use crate::compat::mean;
use crate::plan::{self, Location};
use crate::{report, stats};

/// A matrix by row and column.
pub(super) struct Matrix {
    pub key: String,
    pub title: String,
    pub rows: Vec<Vec<Option<f64>>>,
    /// In place of the rows' numbers.
    pub labels: Vec<String>,
    /// The coefficient of variation of the least steady cell's samples.
    pub variation: Option<f64>,
}

impl Matrix {
    pub(super) fn filled(&self) -> impl Iterator<Item = f64> {
        self.rows.iter().flatten().flatten().copied()
    }

    /// An empty cell counts as zero, in the minimum too.
    fn values(&self) -> impl Iterator<Item = f64> {
        self.rows.iter().flatten().map(|cell| cell.unwrap_or(0.0))
    }

    pub(super) fn sum(&self) -> f64 {
        self.values().sum()
    }

    /// The minimum, the maximum and the average.
    pub(super) fn spread(&self) -> [f64; 3] {
        let filled = self.filled().count().max(1);
        [
            self.values().fold(f64::INFINITY, f64::min),
            self.values().fold(0.0, f64::max),
            self.sum() / filled as f64,
        ]
    }
}

/// One cell's test, which has passed.
pub(super) struct Reading<'a> {
    pub case: &'a Case,
    pub options: &'a Options,
    pub planned: &'a plan::Test,
    pub result: &'a report::Test,
}

impl Reading<'_> {
    /// Its figure in each of the case's matrices, or for a bisection in each row.
    pub(super) fn figures(&self) -> Vec<f64> {
        let of_copy = |copy| self.average(|sample| self.copy_rate(copy, sample));
        match self.case.pattern {
            Pattern::Pair { both_ways: true, .. } => {
                vec![of_copy(0), of_copy(1), of_copy(0) + of_copy(1)]
            }
            Pattern::Bisect => (0..self.result.transfers.len()).map(of_copy).collect(),
            _ => vec![self.average(|sample| self.overall(sample))],
        }
    }

    /// One sample as one figure.
    fn overall(&self, sample: usize) -> f64 {
        let transfers = &self.result.transfers;
        let added = || (0..transfers.len()).map(|copy| self.copy_rate(copy, sample)).sum();
        match self.case.pattern {
            _ if self.case.is_latency() => transfers[0].seconds[sample] * 1e9,
            _ if self.case.is_multinode => added(),
            Pattern::Pair { .. } => added(),
            Pattern::Fan { .. } => self.rate(transfers, sample),
            _ => self.copy_rate(0, sample),
        }
    }

    /// The samples' standard deviation over their mean, if there are enough of them.
    pub(super) fn variation(&self) -> Option<f64> {
        let samples: Vec<_> = (0..self.samples()).map(|sample| self.overall(sample)).collect();
        coefficient_of_variation(&samples)
    }

    /// What `--verbose` shows.
    pub(super) fn sample_lines(&self) -> String {
        let (mut text, ways) = (String::new(), if self.case.is_split() { 2 } else { 1 });
        for sample in (0..self.samples()).filter(|_| !self.case.is_latency()) {
            for (copy, plan::Transfer { route, .. }) in
                self.planned.transfers.iter().enumerate().step_by(ways)
            {
                let own = on_gpu(route.mover.index);
                let [from, to] = [&route.sources, &route.destinations]
                    .map(|ends| self.buffer(*ends.first().unwrap_or(&own)));
                let rate = self.copy_rate(copy, sample);
                text += &format!("\tSample {sample}: {from} -> {to}: {rate:.2} GB/s\n");
            }
            if matches!(self.case.pattern, Pattern::Fan { .. }) {
                text += &format!(
                    "\tSample {sample}: Total Bandwidth : {:.2} GB/s\n",
                    self.overall(sample)
                );
            }
        }
        text
    }

    fn buffer(&self, location: Location) -> String {
        match location.kind.is_on_gpu() {
            true if self.case.is_multinode => format!("Multinode node {}", location.rank),
            true => format!("Device {}", location.index),
            false => "Host".into(),
        }
    }

    fn samples(&self) -> usize {
        self.result.transfers[0].seconds.len()
    }

    fn average(&self, figure: impl Fn(usize) -> f64) -> f64 {
        let figures: Vec<_> = (0..self.samples()).map(figure).collect();
        stats::median(&figures).filter(|_| !self.options.use_mean).unwrap_or_else(|| mean(&figures))
    }

    /// In one direction.
    fn copy_rate(&self, copy: usize, sample: usize) -> f64 {
        self.rate(&self.result.transfers[copy..=copy], sample)
    }

    fn rate(&self, transfers: &[report::Transfer], sample: usize) -> f64 {
        let bytes = transfers.iter().map(|transfer| transfer.bytes).sum();
        stats::gb_per_s(bytes, span(transfers, sample, self.options.loop_count)).unwrap_or(0.0)
    }
}

fn coefficient_of_variation(samples: &[f64]) -> Option<f64> {
    let mean = mean(samples);
    let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
    (samples.len() >= 3 && mean > 0.0).then(|| (squares / (samples.len() - 1) as f64).sqrt() / mean)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_variation_needs_three_samples() {
        assert_eq!(super::coefficient_of_variation(&[3.0, 4.0, 5.0]), Some(0.25));
        assert_eq!(super::coefficient_of_variation(&[3.0, 5.0]), None);
    }
}
