//! One table and one curve for a test that ran at several sizes.

use itertools::Itertools;

use super::grid::Grid;
use super::{plot, transfers, words};
use crate::report::{Report, Status, Test};
use crate::units::format_size;

/// Up to this many transfers of a test have a column each.
const MOST_COLUMNS: usize = 4;

/// The tests in order. Those that are one line at several sizes stand together.
pub(super) fn groups(report: &Report) -> Vec<Vec<&Test>> {
    let is_range = report.options.get("size").is_some_and(|size| size.contains(".."));
    let continues = |earlier: &Test, next: &Test| {
        let pairs = || earlier.transfers.iter().zip(&next.transfers);
        earlier.transfers.len() == next.transfers.len()
            && pairs().all(|(a, b)| a.spec == b.spec && a.bytes <= b.bytes)
            && pairs().any(|(a, b)| a.bytes < b.bytes)
    };
    let is_sweep = is_range && report.status != Status::Skipped;
    report.tests.chunk_by(|a, b| is_sweep && continues(a, b)).map(Vec::from_iter).collect()
}

/// For two tests or more, as [`groups`] makes them.
pub(super) fn lines(report: &Report, tests: &[&Test]) -> Vec<String> {
    let (first, last) = (tests[0], tests[tests.len() - 1]);
    // The other transfers may have sizes of their own.
    let swept = first.transfers.iter().zip(&last.transfers).position(|(a, b)| a.bytes != b.bytes);
    let bytes = |test: &Test| test.transfers[swept.unwrap_or(0)].bytes;
    let size = |test: &Test| format_size(bytes(test));
    let status = tests.iter().map(|test| test.status).fold(Status::Skipped, Status::worse);
    let specs: Vec<_> =
        first.transfers.iter().map(|one| words::ranks::spec(report, &one.spec)).collect();
    let iterations = tests.iter().map(|test| test.iterations).all_equal_value().ok();
    let heading = format!(
        "{}: {}, {}{}",
        crate::text::some_of(specs.iter(), MOST_COLUMNS),
        status.name(),
        words::count(tests.len() as u64, "size"),
        iterations
            .map(|count| format!(" of {}", words::count(count, "iteration")))
            .unwrap_or_default(),
    );
    let mut lines = [first.comments.clone(), words::paragraph(0, &heading)].concat();

    let is_alone = specs.len() == 1;
    let header = match is_alone {
        true => transfers::HEADER[2..].iter().map(|&name| name.into()).collect(),
        false => header_of_several(first),
    };
    let row = |start: String, cells: Vec<String>, end: [&str; 2]| {
        Vec::from_iter([start].into_iter().chain(cells).chain(end.map(String::from)))
    };
    let mut grid = Grid::new(0, row("size".into(), header, ["fits in", "result"]));
    for &test in tests {
        let cells = match is_alone {
            true => transfers::row(report, &test.transfers[0], false)[2..].into(),
            false => row_of_several(test),
        };
        let cache = test.transfers[0].cache.as_deref().unwrap_or_default();
        grid.row(row(size(test), cells, [cache, &words::result(test.status)]));
    }
    lines.extend(grid.lines());
    lines.extend(words::ranks::of_tests(
        report,
        tests.iter().filter(|_| report.ranks.len() > 1).map(|&test| (size(test), test)),
    ));
    let rate =
        |test: &Test| if is_alone { test.transfers[0].gb_per_s } else { test.aggregate_gb_per_s };
    lines.extend(plot::lines(tests, |test| (bytes(test), rate(test))));
    for &test in tests {
        let trouble =
            [words::ranks::shortfalls(report, test), words::trouble_in(report, test)].concat();
        lines.extend((!trouble.is_empty()).then(|| format!("At {}:", size(test))));
        lines.extend(trouble);
    }
    lines.extend(words::first_notes(tests, |test| format!("at {}", size(test))));
    lines.push(String::new());
    lines
}

fn header_of_several(test: &Test) -> Vec<String> {
    let each = match test.transfers.len() {
        ..=MOST_COLUMNS => test.transfers.iter().map(|one| one.spec.clone()).collect(),
        _ => vec!["slowest".into(), "fastest".into()],
    };
    [each, vec!["total GB/s".into(), "median".into()]].concat()
}

fn row_of_several(test: &Test) -> Vec<String> {
    let rates = || test.transfers.iter().map(|one| one.gb_per_s);
    let each = match test.transfers.len() {
        ..=MOST_COLUMNS => rates().collect(),
        _ => vec![rates().flatten().reduce(f64::min), rates().flatten().reduce(f64::max)],
    };
    let rates = each.into_iter().chain([test.aggregate_gb_per_s]).map(words::rate);
    rates.chain([transfers::time(test.span_seconds)]).collect()
}
