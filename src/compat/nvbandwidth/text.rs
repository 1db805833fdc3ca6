//! nvbandwidth's plain output, which appears as the run goes.

use super::figures::Matrix;
use super::machine::Machine;
use super::{BUILD, Event, Options, SMALL_BUFFER_NOTE, VERSION};
use crate::text::printable;

const CLOSING_NOTE: &str = "\
NOTE: The reported results may not reflect the full capabilities of the platform.
Performance can vary with software drivers, hardware clocks, and system topology.

";

pub(super) fn banner() -> String {
    format!("nvbandwidth Version: {VERSION}\nBuilt from Git version: {BUILD}\n\n")
}

pub(super) fn of(event: &Event, options: &Options) -> String {
    match event {
        Event::SmallBuffer => format!("{SMALL_BUFFER_NOTE}\n"),
        Event::Machine(Machine { host, runtime_version, driver_version, devices }) => {
            let devices: String = devices.iter().map(|one| format!("Device {one}\n")).collect();
            format!(
                "CUDA Runtime Version: {runtime_version}\nCUDA Driver Version: {runtime_version}\n\
                 Driver Version: {driver_version}\n\n{host}\n{devices}\n"
            )
        }
        Event::Unknown(name) => match name.parse::<i64>() {
            Ok(_) => format!("ERROR: Testcase index {name} out of bound!\n"),
            Err(_) => format!("ERROR: Testcase {} not found!\n", printable(name)),
        },
        Event::Waived(_) => "Waived: \n".into(),
        Event::Running(name) => format!("Running {name}.\n"),
        Event::Samples(lines) => lines.clone(),
        Event::Measured { case, matrices, failure } => {
            let unit = if case.is_latency() { "-ns" } else { "+GB/s" };
            let failure = failure.iter().map(|why| format!("Error: {why}\n"));
            matrices.iter().map(|matrix| table(matrix, unit, options)).chain(failure).collect()
        }
        Event::Finished => CLOSING_NOTE.into(),
    }
}

fn table(matrix: &Matrix, unit: &str, options: &Options) -> String {
    let Matrix { key, title, rows } = matrix;
    let mut text = format!("{title}\n  ");
    text.extend((0..rows[0].len()).map(|column| format!("{column:>10}")));
    for (index, row) in rows.iter().enumerate() {
        text += &format!("\n{index:>2}");
        let figure = |cell: &Option<f64>| cell.map_or("N/A".into(), |value| format!("{value:.2}"));
        text.extend(row.iter().map(|cell| format!("{:>10}", figure(cell))));
    }
    text += &if options.perf_formatter {
        format!("\n\n&&&& PERF {key} {:.2} {unit}\n", matrix.sum())
    } else {
        format!("\n\nSUM {key} {:.2}\n", matrix.sum())
    };
    if options.verbose {
        let labelled = ["MIN", "MAX", "AVG"].into_iter().zip(matrix.spread());
        text.extend(labelled.map(|(label, value)| format!("{label} {key} {value:.2}\n")));
    }
    text + "\n"
}
