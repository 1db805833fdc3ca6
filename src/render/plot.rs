//! Rate over size, in characters.

use crate::render::words;
use crate::report::{Status, Test};
use crate::units::format_size;

const COLUMNS: usize = 70;
const ROWS: usize = 10;
const LABEL_WIDTH: usize = 13;
/// Fewer doublings of the size than this make no curve.
const LEAST_OCTAVES: f64 = 1.0;

/// `point` gives a test's size and its rate.
pub(super) fn lines(tests: &[&Test], point: impl Fn(&Test) -> (u64, Option<f64>)) -> Vec<String> {
    let tests: Vec<_> = tests.iter().filter(|test| test.status != Status::Skipped).collect();
    let sizes = tests.iter().map(|test| point(test).0);
    let top = tests.iter().filter_map(|test| point(test).1).reduce(f64::max);
    let (Some(first), Some(last), Some(top)) = (sizes.clone().min(), sizes.max(), top) else {
        return Vec::new();
    };
    let octaves = |bytes: u64| (bytes as f64 / first as f64).log2();
    if octaves(last) < LEAST_OCTAVES {
        return Vec::new();
    }
    let cell =
        |share: f64, cells: usize| ((share * (cells - 1) as f64).round() as usize).min(cells - 1);
    let (mut rows, mut axis) = ([[' '; COLUMNS]; ROWS], ['-'; COLUMNS]);
    for test in &tests {
        let (bytes, rate) = point(test);
        let column = cell(octaves(bytes) / octaves(last), COLUMNS);
        match rate {
            Some(rate) => rows[ROWS - 1 - cell(rate / top, ROWS)][column] = '*',
            None if test.status == Status::Corrupt => axis[column] = 'X',
            None => {}
        }
    }
    let line = |label: &str, edge, cells: &[char]| {
        format!("{label:>LABEL_WIDTH$} {edge}{}", String::from_iter(cells))
    };
    let top = format!("{} GB/s", words::rate(Some(top)));
    let mut lines = vec![String::new()];
    for (index, row) in rows.iter().enumerate() {
        let label = [(0, top.as_str()), (ROWS - 1, "0")].into_iter().find(|label| label.0 == index);
        lines.push(line(label.map_or("", |label| label.1), '|', row));
    }
    lines.push(line("", '+', &axis));
    let (first, last) = (format_size(first), format_size(last));
    let legend =
        if axis.contains(&'X') { "size, logarithmic; X is corrupt" } else { "size, logarithmic" };
    let width = COLUMNS.saturating_sub(first.len() + last.len());
    lines.push(format!("{:LABEL_WIDTH$}  {first}{legend:^width$}{last}", ""));
    lines
}
