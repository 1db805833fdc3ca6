//! nvbandwidth's plain output, which appears as the run goes.

use super::cases::Case;
use super::figures::Matrix;
use super::machine::Machine;
use super::output::{BUILD, Event};
use super::{Options, Release};
use crate::text::printable;

const CLOSING_NOTE: &str = "\
NOTE: The reported results may not reflect the full capabilities of the platform.
Performance can vary with software drivers, hardware clocks, and system topology.

";

pub(super) fn banner(release: Release) -> String {
    format!("nvbandwidth Version: {}\nBuilt from Git version: {BUILD}\n", release.version())
}

pub(super) fn listing(cases: &[Case], options: &Options) -> String {
    let (rule, indent, gap) = match options.release {
        Release::Older => ("=======================\n", "\t", "\n"),
        Release::Newer => ("", "\t\t", ""),
    };
    let entry = |(index, case): (usize, &Case)| {
        format!("{index}, {}:\n{indent}{}\n{gap}", case.name, case.description())
    };
    let entries: String = options.listed(cases).into_iter().enumerate().map(entry).collect();
    format!("{}\nIndex, Name:\n\tDescription\n{rule}{entries}", banner(options.release))
}

pub(super) fn newer_versions(
    Machine { runtime_version: code, driver_version, .. }: &Machine,
) -> String {
    let cuda = format!("{}.{} ({code})", code / 1000, code % 1000 / 10);
    format!(
        "CUDA Runtime Version: {cuda}\nCUDA Driver Version (API): {cuda}\nDriver Version: {driver_version}\n"
    )
}

pub(super) fn unit(case: &Case) -> &'static str {
    if case.is_latency() { "-ns" } else { "+GB/s" }
}

fn introduction(machine: &Machine, options: &Options) -> String {
    let Machine { runtime_version: code, driver_version, mpi_version, .. } = machine;
    let mut text: String =
        mpi_version.iter().map(|version| format!("MPI version: {version}\n")).collect();
    if options.has_small_buffer() {
        text += &(options.release.small_buffer_note() + "\n");
    }
    text += &match options.release {
        Release::Older => format!(
            "CUDA Runtime Version: {code}\nCUDA Driver Version: {code}\nDriver Version: {driver_version}\n\n"
        ),
        Release::Newer => newer_versions(machine) + "\n",
    };
    if machine.is_confidential {
        text += "Detected platform using encrypted bounce buffers for CPU<->GPU traffic.\n\n";
    }
    if machine.processes.is_empty() {
        text += &format!("{}\n", machine.system.host);
        text.extend(machine.devices().map(|one| format!("Device {one}\n")));
    }
    text.extend(machine.process_lines().map(|line| line + "\n"));
    text + "\n"
}

pub(super) fn of(event: &Event, options: &Options) -> String {
    let is_older = options.release == Release::Older;
    match event {
        Event::Started => banner(options.release) + "\n",
        Event::Machine(machine) => introduction(machine, options),
        Event::Unknown(name) => {
            let name = printable(name);
            let label = if is_older { "ERROR".into() } else { format!("ERROR {name}") };
            match name.parse::<i64>() {
                Ok(_) => format!("{label}: Testcase index {name} out of bound!\n"),
                Err(_) => format!("{label}: Testcase {name} not found!\n"),
            }
        }
        Event::Waived { .. } if is_older => "Waived: \n".into(),
        Event::Waived { name, reason } => format!("Waived {name}: {reason}\n"),
        Event::Running(name) => format!("Running {name}.\n"),
        Event::Samples(lines) => lines.clone(),
        Event::Measured { case, matrices, failure } => {
            let failure = failure.iter().map(|why| format!("Error: {why}\n"));
            matrices
                .iter()
                .map(|matrix| table(matrix, unit(case), options))
                .chain(failure)
                .collect()
        }
        Event::Finished => CLOSING_NOTE.into(),
    }
}

fn table(matrix: &Matrix, unit: &str, options: &Options) -> String {
    let Matrix { key, title, rows, labels, variation } = matrix;
    let width = labels.iter().map(String::len).fold(2, usize::max);
    let mut text = format!("{title}\n{:width$}", "");
    text.extend((0..rows[0].len()).map(|column| format!("{column:>10}")));
    for (index, row) in rows.iter().enumerate() {
        text += &format!("\n{:>width$}", labels.get(index).cloned().unwrap_or(index.to_string()));
        let figure = |cell: &Option<f64>| cell.map_or("N/A".into(), |value| format!("{value:.2}"));
        text.extend(row.iter().map(|cell| format!("{:>10}", figure(cell))));
    }
    text += &if options.perf_formatter {
        format!("\n\n&&&& PERF {key} {:.2} {unit}\n", matrix.sum())
    } else {
        format!("\n\nSUM {key} {:.2}\n", matrix.sum())
    };
    if let Some(variation) = variation.filter(|_| options.release == Release::Newer) {
        text += &format!("COEFFICIENT_OF_VARIATION {key} {variation:.6}\n");
    }
    if options.verbose {
        let labelled = ["MIN", "MAX", "AVG"].into_iter().zip(matrix.spread());
        text.extend(labelled.map(|(label, value)| format!("{label} {key} {value:.2}\n")));
    }
    text + "\n"
}
