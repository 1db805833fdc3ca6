//! TransferBench's way of counting: bytes over the mean time, and sums of such rates.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::mismatch;
use crate::compat::mean;
use crate::error::{Error, Result};
use crate::plan::language::Inventory;
use crate::plan::{ExecutorId, ExecutorKind, Location, MemoryKind, Transfer};
use crate::report::{self, Status};
use crate::stats;

/// A test that ran to its end with all its data intact.
pub(super) struct Measured {
    pub transfers: Vec<Transfer>,
    pub report: report::Test,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Figure {
    pub bytes: u64,
    pub seconds: f64,
}

impl Figure {
    pub(super) fn gb_per_s(self) -> f64 {
        stats::gb_per_s(self.bytes, self.seconds).unwrap_or(0.0)
    }
}

/// What a test's transfers are grouped by, in the order in which it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Executor {
    pub rank: u32,
    kind: usize,
    pub index: u32,
}

impl Executor {
    pub(super) fn of(mover: ExecutorId, inventory: &Inventory) -> Self {
        let ExecutorId { rank, mut index, .. } = mover;
        if mover.kind == ExecutorKind::NearestNic {
            let nics = inventory.nearest_nics(Location { rank, kind: MemoryKind::Device, index });
            index = nics.get(usize::from(mover.slot)).copied().unwrap_or(index);
        }
        let kind = match mover.kind {
            ExecutorKind::Cpu => 0,
            ExecutorKind::Kernel => 1,
            ExecutorKind::Dma => 2,
            ExecutorKind::Nic | ExecutorKind::NearestNic => 3,
            ExecutorKind::Batch => 4,
            ExecutorKind::Bulk => 5,
            ExecutorKind::File => 6,
        };
        Self { rank, kind, index }
    }

    pub(super) fn label(self) -> &'static str {
        ["CPU", "GPU", "DMA", "NIC", "BMA", "TDM", "HPF"][self.kind]
    }
}

pub(super) fn lowest(values: &[f64]) -> f64 {
    values.iter().copied().reduce(f64::min).unwrap_or(0.0)
}

pub(super) fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

pub(super) fn sum(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |sum, value| sum + value)
}

/// The standard deviation around `centre`.
pub(super) fn deviation(values: &[f64], centre: f64) -> f64 {
    mean(&values.iter().map(|value| (value - centre).powi(2)).collect::<Vec<_>>()).sqrt()
}

/// The first of the items with the highest rate.
pub(super) fn best<T>(items: impl IntoIterator<Item = T>, rate: impl Fn(&T) -> f64) -> Option<T> {
    items.into_iter().reduce(|best, item| if rate(&item) > rate(&best) { item } else { best })
}

impl Measured {
    pub(super) fn new(transfers: Vec<Transfer>, report: report::Test) -> Result<Self> {
        let corrupt = report.transfers.iter().zip(&transfers).enumerate();
        let mismatches = corrupt.filter(|(_, (result, _))| result.corrupt_iterations > 0).map(
            |(number, (result, transfer))| mismatch::describe(number, transfer, &result.faults),
        );
        match report.status {
            Status::Corrupt => Err(Error::failed(mismatches.collect::<Vec<_>>().join("\n"))),
            Status::Pass => Ok(Self { transfers, report }),
            Status::Interrupted | Status::Skipped => Err(Error::Interrupted),
            status => Err(Error::failed(report.reason.as_deref().unwrap_or(status.name()))),
        }
    }

    /// The time of one pass, or one lap, in each iteration.
    pub(super) fn samples(&self, transfer: usize) -> &[f64] {
        &self.report.transfers[transfer].seconds
    }

    pub(super) fn rate_samples(&self, transfer: usize) -> Vec<f64> {
        let bytes = self.transfers[transfer].bytes;
        self.samples(transfer).iter().map(|&seconds| Figure { bytes, seconds }.gb_per_s()).collect()
    }

    pub(super) fn figure(&self, transfer: usize) -> Figure {
        Figure { bytes: self.transfers[transfer].bytes, seconds: mean(self.samples(transfer)) }
    }

    pub(super) fn rate(&self, transfer: usize) -> f64 {
        self.figure(transfer).gb_per_s()
    }

    pub(super) fn rates(&self) -> Vec<f64> {
        (0..self.transfers.len()).map(|transfer| self.rate(transfer)).collect()
    }

    /// How long after the release it started, shared out over its passes as its time is.
    fn start(&self, transfer: usize) -> f64 {
        let passes = f64::from(self.transfers[transfer].tuning.passes());
        self.report.transfers[transfer].start_seconds.unwrap_or(0.0) / passes
    }

    /// These transfers' bytes, and the mean time from the release to the end of the last.
    fn since_release(&self, transfers: &[usize]) -> Figure {
        let mut ends = Vec::new();
        for &transfer in transfers {
            let laps = self.transfers[transfer].pong.as_ref().map_or(1, |pong| pong.laps);
            ends.resize(ends.len().max(self.samples(transfer).len()), 0.0);
            for (end, seconds) in ends.iter_mut().zip(self.samples(transfer)) {
                *end = (self.start(transfer) + seconds * f64::from(laps)).max(*end);
            }
        }
        let bytes = transfers.iter().map(|&transfer| self.transfers[transfer].bytes).sum();
        Figure { bytes, seconds: mean(&ends) }
    }

    /// From the start of the first of these transfers to the end of the last.
    pub(super) fn together(&self, transfers: &[usize]) -> Figure {
        let starts: Vec<_> = transfers.iter().map(|&transfer| self.start(transfer)).collect();
        let whole = self.since_release(transfers);
        Figure { seconds: whole.seconds - lowest(&starts), ..whole }
    }

    /// What TransferBench calls CPU timed.
    pub(super) fn total(&self) -> Figure {
        self.since_release(&Vec::from_iter(0..self.transfers.len()))
    }

    /// The numbers of each executor's transfers.
    pub(super) fn executors(&self, inventory: &Inventory) -> BTreeMap<Executor, Vec<usize>> {
        let executor =
            |&number: &usize| Executor::of(self.transfers[number].route.mover, inventory);
        BTreeMap::from_iter((0..self.transfers.len()).into_group_map_by(executor))
    }

    pub(super) fn executor_rates(&self, inventory: &Inventory) -> Vec<f64> {
        self.executors(inventory).values().map(|own| self.together(own).gb_per_s()).collect()
    }

    /// The line that ends most presets.
    pub(super) fn total_line(&self) -> String {
        format!("Aggregate bandwidth (CPU Timed): {:8.3} GB/s\n", self.total().gb_per_s())
    }
}
