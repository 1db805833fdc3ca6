//! With several ranks: how they compare.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Status;

/// How the ranks of a run were arranged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Cluster {
    /// How many hosts the ranks ran on.
    pub hosts: u32,
    /// Whether every rank ran the same tests within itself. A table's figures are then means.
    pub replicated: bool,
}

/// A test as all its ranks saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct OverRanks {
    /// All its transfers. A large test lists only the damaged and the slowest of them.
    pub transfers: u64,
    /// Those in which data was damaged.
    pub corrupt_transfers: u64,
    /// The payload of all their timed iterations.
    pub moved_bytes: u64,
    /// How much of that was checked.
    pub checked_bytes: u64,
    /// The rates of the ranks.
    pub rank_gb_per_s: Option<Spread>,
    /// The rates of the single transfers.
    pub transfer_gb_per_s: Option<Spread>,
    /// Each rank that took part.
    pub ranks: Vec<RankResult>,
}

/// One rank's part in one test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RankResult {
    /// An index into the report's ranks.
    pub rank: u32,
    /// The verdict on what it sent and received.
    pub status: Status,
    /// What it executed: the rate of a lone transfer, or else the total by its own clock.
    pub gb_per_s: Option<f64>,
}

/// The lowest, mean and highest of some figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Spread {
    /// How many figures there are.
    pub count: u64,
    /// The lowest.
    pub lowest: f64,
    /// The rank that measured it, as an index into the report's ranks.
    pub lowest_rank: u32,
    /// Their arithmetic mean.
    pub mean: f64,
    /// The highest.
    pub highest: f64,
    /// The rank that measured it.
    pub highest_rank: u32,
}

impl Spread {
    pub(crate) fn of_one(figure: f64, rank: u32) -> Self {
        let (lowest, mean, highest) = (figure, figure, figure);
        Self { count: 1, lowest, lowest_rank: rank, mean, highest, highest_rank: rank }
    }

    /// The spread of the figures of both.
    pub(crate) fn join(mut self, other: Self) -> Self {
        self.count = self.count.saturating_add(other.count);
        self.mean += (other.mean - self.mean) * other.count as f64 / self.count as f64;
        if other.lowest < self.lowest {
            (self.lowest, self.lowest_rank) = (other.lowest, other.lowest_rank);
        }
        if other.highest > self.highest {
            (self.highest, self.highest_rank) = (other.highest, other.highest_rank);
        }
        self
    }
}
