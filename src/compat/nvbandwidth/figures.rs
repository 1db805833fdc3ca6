//! From a test's times to the figures that nvbandwidth would give for it. Pure.

use super::Options;
use super::cases::{Case, Pattern};
use crate::compat::copies::span;
use crate::compat::mean;
use crate::plan::{self, Location};
use crate::{report, stats};

/// A matrix by row and column.
pub(super) struct Matrix {
    pub key: String,
    pub title: String,
    pub rows: Vec<Vec<Option<f64>>>,
}

impl Matrix {
    /// An empty cell counts as zero, in the minimum too.
    fn values(&self) -> impl Iterator<Item = f64> {
        self.rows.iter().flatten().map(|cell| cell.unwrap_or(0.0))
    }

    pub(super) fn sum(&self) -> f64 {
        self.values().sum()
    }

    /// The minimum, the maximum and the average.
    pub(super) fn spread(&self) -> [f64; 3] {
        let filled = self.rows.iter().flatten().flatten().count().max(1);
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
    /// Its figure in each of the case's matrices.
    pub(super) fn figures(&self) -> Vec<f64> {
        let of_copy = |copy| self.average(|sample| self.copy_rate(copy, sample));
        match self.case.pattern {
            Pattern::HostLatency | Pattern::PeerLatency => {
                vec![self.average(|sample| self.result.transfers[0].seconds[sample] * 1e9)]
            }
            Pattern::Pair { both_ways: true, .. } => {
                vec![of_copy(0), of_copy(1), of_copy(0) + of_copy(1)]
            }
            Pattern::Fan { .. } => vec![self.average(|n| self.rate(&self.result.transfers, n))],
            _ => vec![of_copy(0)],
        }
    }

    /// What `--verbose` shows.
    pub(super) fn sample_lines(&self) -> String {
        let mut text = String::new();
        for sample in (0..self.samples()).filter(|_| !self.case.is_latency()) {
            for (copy, plan::Transfer { route, .. }) in self.planned.transfers.iter().enumerate() {
                let device = Location::new(plan::MemoryKind::Device, route.mover.index);
                let [from, to] = match self.case.pattern {
                    Pattern::Host { to_gpu: true, .. } if self.case.is_split() => {
                        [route.sources[0], device]
                    }
                    _ if self.case.is_split() => [device, route.destinations[0]],
                    _ => [route.sources[0], route.destinations[0]],
                }
                .map(buffer);
                let rate = self.copy_rate(copy, sample);
                text += &format!("\tSample {sample}: {from} -> {to}: {rate:.2} GB/s\n");
            }
            if matches!(self.case.pattern, Pattern::Fan { .. }) {
                let rate = self.rate(&self.result.transfers, sample);
                text += &format!("\tSample {sample}: Total Bandwidth : {rate:.2} GB/s\n");
            }
        }
        text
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

fn buffer(location: Location) -> String {
    if location.kind.is_on_gpu() { format!("Device {}", location.index) } else { "Host".into() }
}
