//! What was measured.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fault, Limit, Note, Status};

/// Transfers that ran at the same time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Test {
    /// Such as `test 1`.
    pub name: String,
    /// The verdict.
    pub status: Status,
    /// Why it could not finish, or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The `##` lines above it in its file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comments: Vec<String>,
    /// The test as a line that `busmark run` accepts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// Its cell in a matrix or its point on a curve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// For `pipe`: how the messages of this size went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<super::Messages>,
    /// For `collective`: what was called, and its rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collective: Option<super::CollectiveCalls>,
    /// For a memory test: how much of the memory it covered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<super::Coverage>,
    /// For a memory test: its stages, and the sum of its damage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_test: Option<super::MemoryTest>,
    /// With several ranks: the sums over all of them, and how they compare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub over_ranks: Option<super::OverRanks>,
    /// The timed iterations that finished.
    pub iterations: u64,
    /// The median time from the common release to the end of the last transfer.
    pub span_seconds: Option<f64>,
    /// All transfers' payload over `span_seconds`. Never a sum of rates.
    pub aggregate_gb_per_s: Option<f64>,
    /// Remarks on its numbers.
    pub notes: Vec<Note>,
    /// Each transfer's result.
    pub transfers: Vec<Transfer>,
}

impl Test {
    /// The payload that it moved and how much of that was checked, in unlisted transfers too.
    pub(crate) fn moved_and_checked_bytes(&self) -> [u64; 2] {
        let sum =
            |of: fn(&Transfer) -> u64| self.transfers.iter().map(of).fold(0, u64::saturating_add);
        match &self.over_ranks {
            Some(all) => [all.moved_bytes, all.checked_bytes],
            None => [sum(|one| one.moved_bytes), sum(|one| one.checked_bytes)],
        }
    }

    pub(crate) fn checked_bytes(&self) -> u64 {
        self.moved_and_checked_bytes()[1]
    }
}

/// Where a test belongs in a table of tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Place {
    /// The table's title.
    pub table: String,
    /// The row's label.
    pub row: String,
    /// The column's label.
    pub column: String,
}

impl Place {
    pub(crate) fn new(table: &str, row: &str, column: &str) -> Self {
        Self { table: table.into(), row: row.into(), column: column.into() }
    }
}

/// One transfer's result. A GB is 10^9 bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Transfer {
    /// Such as `C0->D0->G0`.
    pub spec: String,
    /// With several ranks: the one that executed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Why it could not finish while its test went on, or, if it has a rate, why that is too low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The payload of one pass.
    pub bytes: u64,
    /// The threads or blocks that moved it.
    pub workers: Option<u32>,
    /// The other choices made in moving it, such as `unroll`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shape: BTreeMap<String, String>,
    /// Payload, each byte once, over the median time. A corrupt transfer has none.
    pub gb_per_s: Option<f64>,
    /// The same, counting a byte for every source read and every destination written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic_gb_per_s: Option<f64>,
    /// In place of a rate: the median round trip of a ping-pong, or one load of a pointer chase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_seconds: Option<f64>,
    /// The cache that its test's buffers fit in, such as `L2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    /// What the hardware allows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The time of one pass in each timed iteration; in a long run, an even selection.
    pub seconds: Vec<f64>,
    /// The spread of those times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentiles: Option<Percentiles>,
    /// When it started after the common release, in the iteration of median span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_seconds: Option<f64>,
    /// When it ended in that iteration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_seconds: Option<f64>,
    /// The payload of all timed iterations.
    pub moved_bytes: u64,
    /// How much of that was checked.
    pub checked_bytes: u64,
    /// The iterations, warm-ups included, in which damage was found.
    pub corrupt_iterations: u64,
    /// The damage, in the first few of them.
    pub faults: Vec<Fault>,
    /// Where its buffers in host memory were found to lie.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_pages: Vec<HostPages>,
}

impl Transfer {
    pub(crate) fn has_failed(&self) -> bool {
        self.reason.is_some() && self.gb_per_s.is_none()
    }

    /// Its own verdict, if its test ran to the end.
    pub(crate) fn status(&self) -> Status {
        match self.reason {
            _ if self.corrupt_iterations > 0 => Status::Corrupt,
            Some(_) if self.has_failed() => Status::Error,
            Some(_) => Status::Slow,
            None => Status::Pass,
        }
    }
}

/// The placement of one buffer in host memory, as read back from the kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct HostPages {
    /// The buffer, such as `C0`.
    pub location: String,
    /// Whether it was pinned for a GPU.
    pub pinned: bool,
    /// The kernel's number for the node that was asked for.
    pub wanted_node: u32,
    /// The share of its pages on each node. Empty if the kernel would not tell.
    pub share_by_node: BTreeMap<u32, f64>,
}

/// Times in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Percentiles {
    /// The shortest.
    pub min: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}
