//! The JSON files of nccl-tests and of rccl-tests.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::{Half, Rows, table};
use crate::error::{Error, Result};
use crate::os::file;
use crate::ranks::Ranks;
use crate::report::Report;

/// What rccl-tests calls each [`Collective`](crate::plan::collective::Collective).
const NAMES: [&str; 9] = [
    "AllReduce",
    "AllGather",
    "ReduceScatter",
    "AlltoAll",
    "Broadcast",
    "Reduce",
    "Gather",
    "Scatter",
    "SendRecv",
];

/// nccl-tests keeps a file that exists, and numbers the new one.
pub(super) fn unused_name(path: &Path) -> PathBuf {
    let numbered = (0..u32::MAX).map(|number| format!("{}.{number}", path.display()).into());
    let mut names = [path.to_owned()].into_iter().chain(numbered);
    names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default()
}

pub(super) fn check_writable(path: &Path) -> Result<()> {
    let refusal = |error| Error::input(format!("cannot write {}: {error}", path.display()));
    file::check_replaceable(path).map_err(refusal)
}

pub(super) fn write(path: &Path, value: &Value) -> Result<()> {
    let failure = |error| Error::failed(format!("cannot write {}: {error}", path.display()));
    file::replace(path, format!("{value:#}\n").as_bytes()).map_err(failure)
}

/// Of the environment, it has only the library's variables. Its booleans are strings.
pub(super) fn of_nccl_tests(rows: &Rows, report: &Report, version: i32) -> Value {
    let half = |half: Option<&Half>| {
        half.map(|Half { figures, wrong, .. }| {
            let [time, algorithm, bus] = figures.map_or([None; 3], |all| all.map(Some));
            json!({ "time": time, "alg_bw": algorithm, "bus_bw": bus, "nwrong": wrong })
        })
    };
    let (options, word) = (rows.options, |truth: bool| truth.to_string());
    let result = |halves: &[Half]| {
        let calls = &halves[0].calls;
        let [element, operation] = table::names(calls);
        json!({
            "size": calls.bytes, "count": calls.count, "type": element, "redop": operation,
            "root": format!("{:6}", calls.root.map_or(-1, i64::from)),
            "out_of_place": half(halves.first()), "in_place": half(halves.get(1)),
            "actual_iterations": options.iters, "experiment_name": "",
        })
    };
    let mut config = json!({
        "nthreads": options.nthreads, "ngpus": options.ngpus,
        "minimum_bytes": options.minbytes, "maximum_bytes": options.maxbytes,
        "warmup_iters": options.warmup_iters, "iterations": options.iters,
        "aggregated_iterations": 1, "validation": options.check, "graph": 0,
        "blocking_collectives": word(false), "per_iter_timing": word(false), "per_iter_skip": 0,
        "parallel_init": word(options.parallel_init > 0), "devices": rows.devices,
    });
    match options.stepfactor {
        factor @ 2.. => config["step_factor"] = factor.into(),
        _ => config["step_bytes"] = options.stepbytes.into(),
    }
    let settings = report.collective_library.iter().flat_map(|library| &library.settings);
    json!({
        "version": 3,
        "start_time": report.started,
        "args": crate::session::command_line(),
        "env": Vec::from_iter(settings.map(|(name, value)| format!("{name}={value}"))),
        "nccl_version": version,
        "config": config,
        "results": Vec::from_iter(rows.halves.chunks(2).map(result)),
        "out_of_bounds": { "count": rows.damaged_tests(), "okay": word(rows.damaged_tests() == 0) },
        "average_bus_bandwidth": {
            "bandwidth": rows.mean_bus_gb_per_s(),
            "okay": rows.is_fast_enough().map_or("unchecked".into(), word),
        },
        "errors": Vec::from_iter(report.tests.iter().filter_map(|test| test.reason.as_ref())),
        "end_time": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
    })
}

/// `sizes` is their number in one cycle. Its schema wants numbers, so a damaged half has zeros.
pub(super) fn of_rccl_tests(rows: &Rows, sizes: usize, ranks: &Ranks) -> Value {
    let (options, on_host) =
        (rows.options, ranks.first_on_hosts().iter().filter(|&&first| first == 0).count() as u32);
    let result = |(index, Half { calls, figures, wrong }): (usize, &Half)| {
        let ([element, operation], [time, algorithm, bus]) =
            (table::names(calls), figures.unwrap_or_default());
        json!({
            "numCycle": index / 2 / sizes % options.run_cycles as usize,
            "name": NAMES[rows.collective as usize],
            "nodes": ranks.size() / on_host, "ranks": ranks.size(), "ranksPerNode": on_host,
            "gpusPerRank": options.nthreads * options.ngpus,
            "size": calls.bytes, "type": element, "redop": operation, "inPlace": index % 2,
            "time": time, "algBw": algorithm, "busBw": bus,
            "wrong": wrong.map_or("N/A".into(), |count| count.to_string()),
        })
    };
    rows.halves.iter().enumerate().map(result).collect()
}
