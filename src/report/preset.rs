//! For `preset`: which one ran, and what it came to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Status, Test};

/// Settings whose rates differ by less than this share change places from run to run.
const TIE: f64 = 0.02;
/// A rank with less than this share of the other ranks' mean speed is singled out.
const LAGGING: f64 = 0.85;

/// For `preset`: which one ran, and what it came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Preset {
    /// Such as `a2a`.
    pub name: String,
    /// The tests' results, laid out.
    pub tables: Vec<Table>,
    /// For `stress`, whose report holds only some of its tests: the sums over all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
}

/// A matrix or a set of curves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Table {
    /// What was measured, and at which size.
    pub title: String,
    /// How its rows and columns relate.
    pub kind: TableKind,
    /// What the labels stand for, such as `from \ to`.
    pub corner: String,
    /// The rows' labels.
    pub rows: Vec<String>,
    /// The columns' labels.
    pub columns: Vec<String>,
    /// The cells that are not blank.
    pub cells: Vec<Cell>,
    /// In a table of settings: the fastest whose data arrived intact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best: Option<BestSetting>,
}

impl Table {
    /// Whether a setting is the best, or as good as makes no difference.
    pub(crate) fn is_among_best(&self, cell: &Cell) -> bool {
        let best = self.best.as_ref().map(|best| best.gb_per_s);
        cell.gb_per_s.zip(best).is_some_and(|(rate, best)| rate >= (1.0 - TIE) * best)
    }

    /// What to say in place of a best setting, if all that ran are as good.
    pub(crate) fn tie(&self) -> Option<String> {
        let run = || self.cells.iter().filter(|cell| cell.omitted.is_none());
        (run().count() > 1 && run().all(|cell| self.is_among_best(cell))).then(|| {
            format!(
                "No setting matters: all {} are within {:.0}% of the fastest",
                run().count(),
                100.0 * TIE
            )
        })
    }

    /// Such as `GPU 0 to GPU 3`.
    pub(crate) fn name_of(&self, cell: &Cell) -> String {
        let row = self.rows.get(cell.row).map_or("", String::as_str);
        let column = self.columns.get(cell.column).map_or("", String::as_str);
        match self.kind {
            TableKind::Pairs | TableKind::AllToAll => format!("{row} to {column}"),
            TableKind::Rings => row.into(),
            TableKind::Curves => format!("{column}, workers {row}"),
            TableKind::Settings => format!("{row}, workers {column}"),
            TableKind::Rows => format!("{column} ({row})"),
        }
    }
}

/// How a table's rows and columns relate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TableKind {
    /// Each row stands alone.
    #[default]
    Rows,
    /// From the row's device to the column's, one pair at a time.
    Pairs,
    /// From the row's device to the column's, all in one test.
    AllToAll,
    /// A row for each link of some rings, all in one test.
    Rings,
    /// Each column is a curve over the rows.
    Curves,
    /// The same transfers in every cell, moved in different ways.
    Settings,
}

/// One figure of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Cell {
    /// An index into the table's rows.
    pub row: usize,
    /// An index into the table's columns.
    pub column: usize,
    /// An index into the report's tests, unless the cell was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<usize>,
    /// An index into that test's transfers. Without it the cell is the test's wall-clock total.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<usize>,
    /// Why it was left out of the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omitted: Option<Omission>,
    /// Its own verdict: another transfer's damage or failure does not count against it.
    pub status: Status,
    /// Its rate, if it passed.
    pub gb_per_s: Option<f64>,
    /// In place of a rate: a round trip, or one load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_seconds: Option<f64>,
    /// Where its figure is the mean of several ranks or pairs: their spread, in the same unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<super::Spread>,
    /// The kind of path, such as `GPU to GPU over xgmi`. Cells of a kind should be equally fast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub siblings: Option<String>,
    /// Its speed over the median speed of its kind, where it is not the only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_of_siblings: Option<f64>,
    /// Whether that share is low enough to single it out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub odd: bool,
}

impl Cell {
    /// Takes its status and figure from its test.
    pub(crate) fn read_figure(&mut self, test: &Test) {
        self.read_figure_of(test, false);
    }

    /// The same. In a test that `is_complete`, each transfer has its own verdict.
    pub(crate) fn read_figure_of(&mut self, test: &Test, is_complete: bool) {
        let transfer = self.transfer.and_then(|index| test.transfers.get(index));
        self.status = match (test.status, transfer) {
            (_, Some(own)) if is_complete => own.status(),
            (Status::Corrupt, Some(intact)) if intact.corrupt_iterations == 0 => {
                match test.reason {
                    Some(_) => Status::Error,
                    None => Status::Pass,
                }
            }
            (status, _) => status,
        };
        if matches!(self.status, Status::Pass | Status::Slow) {
            self.latency_seconds = transfer.and_then(|transfer| transfer.latency_seconds);
            let rate = transfer.map_or(test.aggregate_gb_per_s, |transfer| transfer.gb_per_s);
            self.gb_per_s = rate.filter(|_| self.latency_seconds.is_none());
        }
    }

    /// The figure and the number of its worst rank, if the mean would hide that this one lags.
    pub(crate) fn lagging_rank(&self) -> Option<(f64, u32)> {
        let spread = self.spread.filter(|spread| spread.count > 1)?;
        let of_others =
            |own: f64| (spread.mean * spread.count as f64 - own) / (spread.count - 1) as f64;
        let (worst, share) = match self.latency_seconds {
            Some(_) => {
                ((spread.highest, spread.highest_rank), of_others(spread.highest) / spread.highest)
            }
            None => ((spread.lowest, spread.lowest_rank), spread.lowest / of_others(spread.lowest)),
        };
        (share < LAGGING).then_some(worst)
    }

    /// Its rate, or the reciprocal of its latency, so that more is always better.
    pub(crate) fn speed(&self) -> Option<f64> {
        let speed = self.gb_per_s.or(self.latency_seconds.map(f64::recip));
        speed.filter(|speed| speed.is_normal())
    }
}

/// Why a cell was left out of the plan.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Omission {
    /// One GPU cannot reach the other's memory.
    NoPeerAccess,
    /// The CPUs cannot address the GPU's memory.
    NotAddressable,
    /// Only direct links were asked for.
    Indirect,
    /// The block has too many threads for the unrolling.
    BlockTooLarge,
}

/// The winner of a sweep.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct BestSetting {
    /// An index into the report's tests.
    pub test: usize,
    /// Its rate; for several transfers, their wall-clock total.
    pub gb_per_s: f64,
    /// A shell command that runs it again.
    pub command: String,
}

/// Sums over all the tests that ran, whether or not the report holds them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Totals {
    /// The tests.
    pub tests: u64,
    /// Those in which data was damaged.
    pub corrupt_tests: u64,
    /// Those that could not finish.
    pub error_tests: u64,
    /// The transfers of all tests.
    pub transfers: u64,
    /// The different routes among them.
    pub routes_used: u64,
    /// The routes that there were to choose from.
    pub routes: u64,
    /// The payload of all timed iterations.
    pub moved_bytes: u64,
    /// How much of that was checked.
    pub checked_bytes: u64,
    /// How long the tests took.
    pub elapsed_seconds: f64,
}
