//! nvbandwidth's `--format perf`: a line for each cell.

use super::json::six_digits;
use super::output::Event;
use super::{Options, text};
use crate::error::Result;
use crate::report::Status;

pub(super) fn of(event: &Event, options: &Options) -> String {
    match event {
        Event::Started => text::banner(options.release),
        Event::Machine(machine) => format!(
            "{}Bounce buffer confidential computing mode enabled: {}\nDevices: {}\n",
            text::newer_versions(machine),
            machine.is_confidential,
            machine.system.gpus.len()
        ),
        Event::Measured { case, matrices, .. } => {
            let (mut lines, name, unit) = (String::new(), &case.name, text::unit(case));
            for (row, cells) in matrices.iter().flat_map(|matrix| matrix.rows.iter().enumerate()) {
                for (column, cell) in cells.iter().enumerate() {
                    let Some(value) = cell.map(six_digits) else { continue };
                    lines += &format!(
                        "&&&& PERF nvbandwidth/{name}/GPU{row}/GPU{column} {value} {unit}\n"
                    );
                }
            }
            lines
        }
        _ => String::new(),
    }
}

pub(super) fn verdict(ending: &Result<Status>) -> &'static str {
    match ending {
        Ok(status) if status.exit_status() == 0 => "&&&& nvbandwidth test PASSED\n",
        _ => "&&&& nvbandwidth test FAILED\n",
    }
}
