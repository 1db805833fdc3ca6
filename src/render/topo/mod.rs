//! The tables of `busmark topo`.

mod devices;
mod matrices;
mod rows;
mod tree;

pub(super) use rows::csv;

use super::words;
use crate::report::Report;
use crate::system::System;

/// The host in one line.
pub(super) fn heading(system: &System) -> String {
    let platform = system.survey.as_ref().map(|survey| survey.platform.clone()).unwrap_or_default();
    let kernel = format!("Linux {}", system.kernel);
    let parts = [
        (&*system.cpu_model, !system.cpu_model.is_empty()),
        (&kernel, !system.kernel.is_empty()),
        ("WSL", platform.wsl),
        ("virtual machine", platform.virtual_machine && !platform.wsl),
        ("container", platform.container),
    ];
    let parts: Vec<_> =
        parts.iter().filter(|(_, applies)| *applies).map(|(part, _)| *part).collect();
    let host = if system.host.is_empty() { "unknown host" } else { &system.host };
    format!("{host}: {}", parts.join(", ")).trim_end_matches([':', ' ']).into()
}

pub(super) fn lines(report: &Report) -> Vec<String> {
    let system = &report.system;
    let survey = &system.survey.clone().unwrap_or_default();
    let mut sections = vec![
        ("NUMA nodes", devices::nodes(system, survey)),
        ("GPUs", devices::gpus(system, survey)),
        ("RDMA NICs", devices::nics(system)),
        ("PCIe tree, with each link as it runs now", tree::lines(system, survey)),
        ("NVLink and xGMI, in one direction", devices::gpu_links(system, survey)),
        ("Traffic on each link since the driver was loaded", devices::link_traffic(system, survey)),
    ];
    sections.extend(matrices::all(system, survey));
    sections.push(("Serial numbers", devices::serials(system)));
    sections.push(("Versions", devices::versions(system, survey)));
    let mut lines = vec![heading(system)];
    for (title, body) in sections.into_iter().filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), title.into()].into_iter().chain(body));
    }
    for note in &report.notes {
        lines.extend([String::new()].into_iter().chain(words::note(0, note)));
    }
    lines
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("?".into(), |value| value.to_string())
}

/// Such as `I0 I1`.
fn nic_labels(indexes: &[u32]) -> String {
    indexes.iter().map(|index| format!("I{index}")).collect::<Vec<_>>().join(" ")
}

fn node_label(index: Option<u32>) -> String {
    or_unknown(index.map(|index| format!("C{index}")))
}
