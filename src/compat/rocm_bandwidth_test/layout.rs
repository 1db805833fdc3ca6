//! rocm-bandwidth-test's lists and tables. Every column is padded on the right.

use super::devices::{Description, Device, Machine};
use super::{Measured, Timing};

const MARGIN: &str = "          ";
const VERSION: &str = "2.6.0";
const RULE: &str = "================";
const NOT_APPLICABLE: &str = "N/A";

pub(super) fn banner(arguments: &[String]) -> String {
    let rest = match arguments {
        [] => "(rocm_bandwidth -a + rocm_bandwidth -A)".into(),
        _ => arguments.join(" "),
    };
    format!(
        "\n{MARGIN}RocmBandwidthTest Version: {VERSION}\n\n\
         {MARGIN}Launch Command is: rocm-bandwidth-test {rest}\n\n"
    )
}

/// What `-e` shows.
pub(super) fn inventory(machine: &Machine) -> String {
    let mut text = String::from("\n");
    for (index, &device) in machine.devices.iter().enumerate() {
        let Description { name, kib, identity } = machine.describe(device);
        let mut fields = vec![
            ("Device Index:", index.to_string()),
            ("  Device Type:", kind(device).to_uppercase()),
            ("  Device Name:", name),
        ];
        if let Some((address, uuid)) = identity {
            fields.extend([("  Device  BDF:", address), ("  Device UUID:", uuid)]);
        }
        fields.push(("    Allocatable Memory Size (KB):", kib.to_string()));
        text.extend(fields.iter().map(|(label, value)| format!("{MARGIN}{label:<42}{value}\n")));
        text += "\n";
    }
    text + "\n"
}

/// The devices that took part.
pub(super) fn device_list(machine: &Machine, paths: &[Measured]) -> String {
    let line = |(index, &device): (usize, &Device)| {
        let Description { name, identity, .. } = machine.describe(device);
        let identity = identity.map(|(address, uuid)| format!(",  {uuid},  {address}"));
        format!("{MARGIN}Device: {index},  {name}{}\n", identity.unwrap_or_default())
    };
    let took_part = |index| paths.iter().any(|one| one.path.from == index || one.path.to == index);
    let devices = machine.devices.iter().enumerate().filter(|&(index, _)| took_part(index));
    format!("\n{}\n", devices.map(line).collect::<String>())
}

pub(super) fn access(machine: &Machine) -> String {
    links(machine, "Access", |from, to| Some(u8::from(machine.has_access(from, to))))
}

pub(super) fn link_types(machine: &Machine) -> String {
    let title = "Link Type: P = PCIe, X = xGMI, N/A = Not Applicable";
    links(machine, title, |from, to| machine.link_type(from, to))
}

pub(super) fn distances(machine: &Machine) -> String {
    links(machine, "Numa Distance", |from, to| machine.distance(from, to))
}

fn links<T: ToString>(
    machine: &Machine,
    title: &str,
    cell: impl Fn(Device, Device) -> Option<T>,
) -> String {
    matrix(machine, &format!("Inter-Device {title}"), 10, |from, to| {
        cell(machine.devices[from], machine.devices[to]).map(|value| value.to_string())
    })
}

/// The peak rates, or with `validate` the verdicts. A two-way copy fills two cells.
pub(super) fn results(machine: &Machine, paths: &[Measured], validate: bool) -> String {
    let two_way = paths.iter().any(|one| one.path.two_way);
    let title = match validate {
        true => "Data Path Validation".into(),
        false => format!("{} copy peak bandwidth GB/s", direction(two_way)),
    };
    matrix(machine, &title, 12, |from, to| {
        let is_it = |one: &&Measured| {
            let ends = (one.path.from, one.path.to);
            ends == (from, to) || (two_way && ends == (to, from))
        };
        Some(match paths.iter().find(is_it)?.timings[0].1 {
            None => "FAIL".into(),
            Some(_) if validate => "PASS".into(),
            Some(timing) => format!("{:.3}", timing.rate(timing.least)),
        })
    })
}

fn matrix(
    machine: &Machine,
    title: &str,
    width: usize,
    cell: impl Fn(usize, usize) -> Option<String>,
) -> String {
    let indices = 0..machine.devices.len();
    let line = |label: String, cell: &dyn Fn(usize) -> String| {
        let cells: String = indices.clone().map(|to| format!("{:<width$}", cell(to))).collect();
        format!("{MARGIN}{label:<10}{cells}\n\n")
    };
    let mut text = format!("{MARGIN}{title}\n\n") + &line("D/D".into(), &|to| to.to_string());
    for from in indices.clone() {
        text += &line(from.to_string(), &|to| cell(from, to).unwrap_or(NOT_APPLICABLE.into()));
    }
    text + "\n"
}

/// One path over all its sizes.
pub(super) fn curve(machine: &Machine, Measured { path, timings }: &Measured) -> String {
    let mut text = format!("\n{RULE}    {} Benchmark Result    {RULE}\n", direction(path.two_way));
    for (end, index) in [("Src", path.from), ("Dst", path.to)] {
        let kind = kind(machine.devices[index]);
        text += &format!("{RULE} {end} Device Id: {index} {end} Device Type: {kind} {RULE}\n");
    }
    let line = |first: &str, rest: [String; 4]| {
        format!("{first:<15}{}\n", rest.map(|cell| format!("{cell:<15}")).concat())
    };
    let headings = ["Avg Time(us)", "Avg BW(GB/s)", "Min Time(us)", "Peak BW(GB/s)"];
    text += &format!("\n{}", line("Data Size", headings.map(String::from)));
    for &(bytes, timing) in timings {
        let figures = |it: Timing| {
            [it.mean * 1e6, it.rate(it.mean), it.least * 1e6, it.rate(it.least)]
                .map(|figure| format!("{figure:.3}"))
        };
        text += &line(&size(bytes), timing.map_or(["FAIL"; 4].map(String::from), figures));
    }
    text
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x400 => format!("{bytes} Bytes"),
        0x400..0x10_0000 => format!("{} KB", bytes >> 10),
        _ => format!("{} MB", bytes >> 20),
    }
}

fn direction(two_way: bool) -> &'static str {
    if two_way { "Bidirectional" } else { "Unidirectional" }
}

fn kind(device: Device) -> &'static str {
    if matches!(device, Device::Cpu(_)) { "Cpu" } else { "Gpu" }
}
