//! The page of `busmark collective`.

use itertools::Itertools;

use super::grid::Grid;
use super::words;
use crate::report::{Report, Test};
use crate::units::format_size;

pub(super) fn lines(report: &Report) -> Vec<String> {
    let series = |test: &Test| test.place.as_ref().map(|place| place.column.clone());
    let tables = report.tests.chunk_by(|a, b| series(a) == series(b)).map(table);
    let remarks = report.tests.iter().flat_map(|test| {
        let notes = test.notes.iter().flat_map(|note| words::note(2, note));
        let lines: Vec<_> = words::trouble_in(report, test).into_iter().chain(notes).collect();
        (!lines.is_empty()).then(|| format!("{}:", test.name)).into_iter().chain(lines)
    });
    let legend = "algbw is the size over the time of one call. busbw is what a ring would load its links with.";
    let mut blocks = vec![heading(report), super::culprits::lines(report)];
    blocks.extend(tables.chain([
        words::paragraph(2, legend),
        remarks.collect(),
        words::ending(report),
    ]));
    blocks.retain(|block| !block.is_empty());
    blocks.join(&String::new())
}

fn heading(report: &Report) -> Vec<String> {
    let mut texts = vec![super::topo::heading(&report.system)];
    if let Some(library) = &report.collective_library {
        let by = Some(library.transports.join(", ")).filter(|names| !names.is_empty());
        texts.push(format!(
            "{} ({}){}",
            library.version,
            library.path,
            by.map(|by| format!(", by {by}")).unwrap_or_default()
        ));
        texts
            .push(library.settings.iter().map(|(name, value)| format!("{name}={value}")).join(" "));
    } else {
        texts.extend(report.mpi.iter().map(|mpi| format!("{} ({})", mpi.version, mpi.path)));
    }
    texts
        .iter()
        .filter(|text| !text.is_empty())
        .flat_map(|text| words::paragraph(0, text))
        .collect()
}

/// The sizes of one collective.
fn table(tests: &[Test]) -> Vec<String> {
    let (Some(place), Some(first)) = (&tests[0].place, &tests[0].collective) else {
        return Vec::new();
    };
    let (size, groups) = (
        u64::from(first.group_size),
        tests[0].transfers.len() as u64 / u64::from(first.group_size.max(1)),
    );
    let among =
        if groups > 1 { format!("{groups} groups of {size}") } else { words::count(size, "rank") };
    let mut grid =
        Grid::new(0, ["size", "count", "time, µs", "algbw, GB/s", "busbw, GB/s", "verdict"]);
    for (test, calls) in tests.iter().filter_map(|test| Some((test, test.collective.as_ref()?))) {
        grid.row([
            format_size(calls.bytes),
            calls.count.to_string(),
            calls.seconds.map_or("-".into(), |seconds| format!("{:.2}", 1e6 * seconds)),
            words::rate(calls.algorithm_gb_per_s),
            words::rate(calls.bus_gb_per_s),
            test.status.name().into(),
        ]);
    }
    [vec![format!("{}, on {among}", place.column)], grid.lines()].concat()
}
