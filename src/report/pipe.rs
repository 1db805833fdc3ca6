//! What `pipe` found.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FaultKind, Percentiles, Status};

/// What a run of `pipe` came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Pipe {
    /// Each transport's curve, summed up.
    pub transports: Vec<TransportSummary>,
}

/// How the messages of one size went. A test's transfers are its pairs of ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Messages {
    /// What carried them, such as `mpi`.
    pub transport: String,
    /// The size of each.
    pub bytes: u64,
    /// How many each sender sent in one iteration.
    pub repeats: u64,
    /// How many were damaged, untimed ones included.
    pub corrupt: u64,
    /// For the smallest size of a ping-pong: one-way times from a pass that times every round
    /// trip by itself. With several pairs, those of the pair with the worst `p99`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub single_seconds: Option<Percentiles>,
}

/// One transport over all sizes. Rates and times come from intact sizes only.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct TransportSummary {
    /// Such as `tcp`.
    pub transport: String,
    /// The worst status of its sizes.
    pub status: Status,
    /// What it was set to, such as the socket buffers that the kernel granted.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    /// Only a ping-pong has one.
    pub latency: Option<MessageLatency>,
    /// The highest rate of all pairs together.
    pub top_gb_per_s: Option<f64>,
    /// The size that reached it.
    pub top_bytes: Option<u64>,
    /// The smallest size that reaches half of it, unless the smallest measured already does.
    pub half_bandwidth_bytes: Option<u64>,
    /// Where the rate falls as the size grows.
    pub drops: Vec<RateDrop>,
    /// What went wrong with the data, if anything did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corruption: Option<Corruption>,
    /// After missing or stale MPI messages: whether a registration cache is to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse_trial: Option<ReuseTrial>,
}

/// The smallest damaged size, sent twice more. A registration cache is stale if it is damaged only
/// when remapped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ReuseTrial {
    /// That size.
    pub bytes: u64,
    /// Whether it was damaged in new buffers that were never freed.
    pub corrupt_when_reused: bool,
    /// Whether it was damaged again in the buffers that are remapped between iterations.
    pub corrupt_when_remapped: bool,
}

/// The one-way time of the smallest message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MessageLatency {
    /// Its size.
    pub bytes: u64,
    /// The median over iterations; with several pairs, the slowest pair's.
    pub median_seconds: f64,
    /// The 99th percentile of round trips timed one by one.
    pub p99_seconds: Option<f64>,
}

/// A size that is clearly slower than the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RateDrop {
    /// Whether the rate comes back.
    pub kind: RateDropKind,
    /// The size.
    pub bytes: u64,
    /// Its rate.
    pub gb_per_s: f64,
    /// The size before.
    pub previous_bytes: u64,
    /// The rate before.
    pub previous_gb_per_s: f64,
}

/// The shape of a fall in the curve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RateDropKind {
    /// The next size is as quick again.
    Dip,
    /// The next size is as slow, as after a change of protocol.
    #[default]
    Step,
}

/// The pattern in a transport's damaged messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Corruption {
    /// The kinds of damage seen.
    pub kinds: Vec<FaultKind>,
    /// The smallest size that failed.
    pub smallest_bytes: u64,
    /// How many sizes failed.
    pub failed_sizes: u64,
    /// Whether only multiples of 4 bytes failed. Unknown if no other size that large was tried.
    pub only_aligned_sizes: Option<bool>,
    /// The transports that carried every size intact.
    pub clean_transports: Vec<String>,
    /// A command that sends the smallest failing size again.
    pub reproduce: String,
    /// Commands that would narrow down the cause.
    pub try_next: Vec<Experiment>,
}

/// A command, and what its outcome would tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Experiment {
    /// The command line.
    pub command: String,
    /// What it changes, and what to conclude.
    pub purpose: String,
}

impl super::Report {
    /// One transport's sizes, smallest first.
    pub(crate) fn tests_of(&self, transport: &str) -> impl Iterator<Item = &super::Test> {
        let carried = move |messages: &Messages| messages.transport == transport;
        self.tests.iter().filter(move |test| test.messages.as_ref().is_some_and(carried))
    }
}

impl super::Test {
    pub(crate) fn message_bytes(&self) -> u64 {
        self.messages.as_ref().map_or(0, |messages| messages.bytes)
    }
}
