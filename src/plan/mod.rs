//! From what the user wrote to the tests that will run. Pure: it sees only the snapshot.

pub(crate) mod amd_shapes;
pub(crate) mod check;
pub(crate) mod collective;
pub(crate) mod fabric;
pub(crate) mod hosts;
pub(crate) mod language;
pub(crate) mod memtest;
mod nic_options;
mod nics;
mod numbers;
pub(crate) mod peak;
pub(crate) mod pipe;
pub(crate) mod presets;
pub(crate) mod queues;
mod rank_plan;
pub(crate) mod spec;
mod storage_options;
mod transfer;
mod tuning;
pub(crate) mod validate;

pub(crate) use nic_options::{NicOptions, Switch};
pub(crate) use nics::NicEnd;
pub(crate) use numbers::parse_numbers;
pub(crate) use rank_plan::*;
pub(crate) use storage_options::StorageOptions;
pub(crate) use transfer::*;
pub(crate) use tuning::*;

use crate::report;

/// Transfers that run at the same time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Test {
    pub name: String,
    /// Where the user wrote it, such as `node.cfg:12`, for messages.
    pub origin: Option<String>,
    /// The `##` lines just above it in a file.
    pub comments: Vec<String>,
    pub place: Option<report::Place>,
    pub transfers: Vec<Transfer>,
}

impl Transfer {
    /// The transfer in a report, before anything is measured.
    pub(crate) fn listing(&self) -> report::Transfer {
        report::Transfer {
            spec: if self.spans_ranks() { format!("{self:#}") } else { self.to_string() },
            bytes: self.bytes,
            workers: self.workers,
            ..report::Transfer::default()
        }
    }
}

impl Test {
    /// The test in a report, before anything is measured.
    pub(crate) fn listing(&self) -> report::Test {
        report::Test {
            name: self.name.clone(),
            comments: self.comments.clone(),
            line: Some(language::to_line(self, false)),
            place: self.place.clone(),
            transfers: self.transfers.iter().map(Transfer::listing).collect(),
            ..report::Test::default()
        }
    }
}
