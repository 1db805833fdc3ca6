//! The totals of an all-to-all matrix.

use crate::compat::transferbench::figures::{lowest, sum};

pub(super) type Row = Vec<Option<f64>>;

/// Adds the columns `STotal` and `Actual`, and the row `RTotal`.
pub(super) fn with_totals(mut rows: Vec<Row>) -> Vec<Row> {
    for row in &mut rows {
        let rates: Vec<_> = row.iter().flatten().copied().collect();
        row.extend([sum(&rates), lowest(&rates) * rates.len() as f64].map(Some));
    }
    let total =
        |column: usize| Some(sum(&rows.iter().filter_map(|row| row[column]).collect::<Vec<_>>()));
    rows.push((0..rows.first().map_or(0, Vec::len)).map(total).collect());
    rows
}
