//! The text of nccl-tests 2.19.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::options::{OPERATIONS, Options, TYPES};
use crate::integrity::operands::{ElementType, Reduction};
use crate::plan::collective::Collective;
use crate::report::{CollectiveCalls, Test};
use crate::system::Gpu;

pub(super) fn preamble(
    name: &str,
    library_version: i32,
    options: &Options,
    devices: &[Device],
) -> String {
    let devices = String::from_iter(devices.iter().map(Device::line));
    let Options { nthreads, ngpus, minbytes, maxbytes, warmup_iters, iters, check, .. } = options;
    let step = if options.stepfactor > 1 {
        format!("{}(factor)", options.stepfactor)
    } else {
        format!("{}(bytes)", options.stepbytes)
    };
    let heading = |[size, count, element, operation, root]: [&str; 5],
                   [time, algorithm, bus, wrong]: [&str; 4]| {
        let half = format!("  {time:>7}  {algorithm:>6}  {bus:>6}  {wrong:>6}");
        format!("# {size:>10}  {count:>12}  {element:>8}  {operation:>6}  {root:>6}{half}{half} \n")
    };
    format!(
        "# nccl-tests version 2.19.6 nccl-headers={library_version} nccl-library={library_version}\n\
         # Collective test starting: {name}\n\
         # nThread {nthreads} nGpus {ngpus} minBytes {minbytes} maxBytes {maxbytes} step: {step} warmup iters: {warmup_iters} \
         iters: {iters} agg iters: 1 validation: {check} graph: 0 unalign: 0\n\
         #\n# Using devices\n{devices}#\n#{:>74}{:>31}{:10}\n{}{}",
        "out-of-place",
        "in-place",
        "",
        heading(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        heading(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
    )
}

/// A rank, with the names of nccl-tests' JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Device {
    rank: u32,
    group: u32,
    pid: u32,
    hostname: String,
    device: u32,
    device_hex: String,
    device_info: String,
}

impl Device {
    pub(super) fn new(rank: u32, group: u32, host: &str, gpu: &Gpu) -> Self {
        let [hostname, device_hex] =
            [host, &gpu.pci_address].map(|name| name.split('.').next().unwrap_or_default().into());
        let (pid, device_info) = (std::process::id(), gpu.name.clone());
        Self { rank, group, pid, hostname, device: gpu.ordinal, device_hex, device_info }
    }

    fn line(&self) -> String {
        let Self { rank, group, pid, hostname, device, device_hex, device_info } = self;
        format!(
            "#  Rank {rank:2} Group {group:2} Pid {pid:6} on {hostname:>10} device {device:2} [{device_hex}] {device_info}\n"
        )
    }
}

/// The names of a test's type and of its operation.
pub(super) fn names(calls: &CollectiveCalls) -> [&'static str; 2] {
    let element =
        ElementType::from_str(&calls.element_type, false).map_or("", |one| TYPES[one as usize]);
    let reduction = calls.op.as_ref().and_then(|name| Reduction::from_str(name, false).ok());
    let shows_sum = Collective::from_str(&calls.name, false) == Ok(Collective::SendReceive);
    let operation = reduction.or(shows_sum.then_some(Reduction::Sum));
    [element, operation.map_or("none", |one| OPERATIONS[one as usize])]
}

/// What comes before the two halves of a row.
pub(super) fn row_start(calls: &CollectiveCalls) -> String {
    let [element, operation] = names(calls);
    format!(
        "{:12}  {:12}  {element:>8}  {operation:>6}  {:6}",
        calls.bytes,
        calls.count,
        calls.root.map_or(-1, i64::from)
    )
}

/// The time of a call over the processes, as `-a` asks. A test with damage has none.
pub(super) fn seconds(test: &Test, average: u8) -> Option<f64> {
    let all =
        Option::<Vec<_>>::from_iter(test.transfers.iter().map(|one| one.seconds.first().copied()))?;
    match average {
        0 => all.first().copied(),
        1 => Some(crate::compat::mean(&all)),
        2 => all.into_iter().reduce(f64::min),
        _ => all.into_iter().reduce(f64::max),
    }
}

/// `figures` are the microseconds, algbw and busbw.
pub(super) fn half(figures: Option<[f64; 3]>, wrong: Option<u64>) -> String {
    let figure = |at: usize, width: usize| {
        let texts = figures
            .into_iter()
            .flat_map(|all| [2, 1, 0].map(|digits| format!("{:.digits$}", all[at])));
        let text = texts.reduce(|best, next| if best.len() <= width { best } else { next });
        format!("  {:>width$}", text.as_deref().unwrap_or("N/A"))
    };
    let wrong = wrong.map_or("    N/A".into(), |count| format!("  {count:6}"));
    [figure(0, 7), figure(1, 6), figure(2, 6), wrong].concat()
}

/// `is_fast_enough` is known only under `NCCL_TESTS_MIN_BW`.
pub(super) fn footer(
    name: &str,
    damaged_tests: usize,
    bus_gb_per_s: f64,
    is_fast_enough: Option<bool>,
) -> String {
    let word = |is_good| if is_good { "OK" } else { "FAILED" };
    // Six digits, as C's `%g` has.
    let rate: f64 = format!("{bus_gb_per_s:.5e}").parse().unwrap_or(0.0);
    format!(
        "# Out of bounds values : {damaged_tests} {}\n# Avg bus bandwidth    : {rate} {}\n#\n# Collective test concluded: {name}\n#\n\n",
        word(damaged_tests == 0),
        is_fast_enough.map_or("", word)
    )
}
