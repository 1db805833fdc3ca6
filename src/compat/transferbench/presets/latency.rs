//! The four presets of ping-pongs, which differ only in the pairs that run at once.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};

use super::choices::{check_product, memory_name};
use crate::compat::mean;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::error::{Error, Result};
use crate::plan::presets::rings::stride_order;
use crate::plan::{ExecutorKind, Location, Pong, Transfer};
use crate::report::Status;

/// The places among all ranks' GPUs of the one that pings and the one that answers.
type Pair = (usize, usize);

struct Latencies<'a> {
    bench: &'a Bench<'a>,
    gpus: Vec<Location>,
}

pub(super) fn pairs(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let all = Latencies::read(bench, size)?;
    all.run("each pair run by itself", all.pairs(true).map(|pair| vec![pair]).collect())
}

pub(super) fn one_to_all(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let all = Latencies::read(bench, size)?;
    let rounds =
        all.pairs(false).collect_vec().chunk_by(|a, b| a.0 == b.0).map(<[_]>::to_vec).collect();
    all.run("each PING executor run against all PONG executors in parallel", rounds)
}

pub(super) fn all_to_all(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let all = Latencies::read(bench, size)?;
    let includes_local = bench.variables.switch("A2A_LOCAL", false)?;
    all.run("all pairs run in parallel", vec![all.pairs(includes_local).collect()])
}

pub(super) fn rings(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let all = Latencies::read(bench, size)?;
    let count = all.gpus.len();
    let (length, stride) =
        (bench.divisor("RING_SIZE", count, count)?, bench.stride("STRIDE", count)?);
    bench.variables.require(length > 1, "RING_SIZE", "a ring needs two GPUs")?;
    let (order, rings) = (stride_order(count, stride), count / length);
    let plural = if rings == 1 { "" } else { "s" };
    let stride = if stride == 1 { String::new() } else { format!(" (stride {stride})") };
    let mut title =
        format!("{rings} parallel ring{plural} of {length}{stride}, each GPU pinging its neighbor");
    let mut pairs = Vec::new();
    for (number, ring) in order.chunks(length).enumerate() {
        let closed = || ring.iter().chain(&ring[..1]).copied();
        title += &format!("\nRing {number:02}: {}", closed().map(|at| all.name(at)).join(" -> "));
        pairs.extend(closed().tuple_windows::<Pair>());
    }
    all.run(&title, vec![pairs])
}

impl<'a> Latencies<'a> {
    fn read(bench: &'a Bench, size: Option<u64>) -> Result<Self> {
        bench.ignore_size(size);
        let gpus = bench
            .gpus_of_all_ranks(bench.gpu_memory("GPU_MEM_TYPE", 0)?.kind(), bench.gpu_count(1)?);
        check_product(&[gpus.len(), gpus.len()]).map(|()| Self { bench, gpus })
    }

    fn pairs(&self, includes_local: bool) -> impl Iterator<Item = Pair> {
        iproduct!(0..self.gpus.len(), 0..self.gpus.len())
            .filter(move |(ping, pong)| includes_local || ping != pong)
    }

    fn name(&self, at: usize) -> String {
        let Location { rank, index, .. } = self.gpus[at];
        if self.bench.cluster.ranks() > 1 {
            format!("R{rank} GPU {index:02}")
        } else {
            format!("GPU {index:02}")
        }
    }

    fn run(&self, title: &str, rounds: Vec<Vec<Pair>>) -> Result<Status> {
        let (bench, variables) = (self.bench, self.bench.variables);
        let laps = variables.number("NUM_LAPS", 1000, 1..=u32::MAX)?;
        let remote_read = variables.switch("USE_REMOTE_READ", false)?;
        bench.introduce(Some("Latency"))?;
        if rounds.iter().all(Vec::is_empty) {
            return Err(Error::input("there is no pair to measure: this preset needs 2 GPUs"));
        }
        let half = |own: usize, other: usize| {
            let flag = self.gpus[if remote_read { own } else { other }];
            Transfer::new(&[], mover_at(ExecutorKind::Kernel, self.gpus[own]), &[flag], 0)
        };
        let ping_pong = |&(ping, pong): &Pair| Transfer {
            pong: Some(Box::new(Pong { route: half(pong, ping).route, laps })),
            ..half(ping, pong)
        };
        let mut runs = bench
            .start(rounds.iter().map(|round| test_of(round.iter().map(ping_pong).collect())))?;
        let how =
            if remote_read { "local write / remote poll" } else { "remote write / local poll" };
        let memory = memory_name(self.gpus[0].kind);
        bench.print(format!("Pingpong round-trip latency per lap (us), {title}\n[{laps} laps] [{memory} memory flags] [{how}]\n"))?;

        // `None` is a pair that failed.
        let mut microseconds = BTreeMap::new();
        for round in &rounds {
            let measured = bench.survive(runs.measure_next())?;
            let time = |at| measured.as_ref().map(|measured| 1e6 * mean(measured.samples(at)));
            microseconds.extend(round.iter().enumerate().map(|(at, &pair)| (pair, time(at))));
        }
        bench.print(self.matrix(&microseconds) + &self.summary(&microseconds))?;
        Ok(if microseconds.values().all(Option::is_some) { Status::Pass } else { Status::Fail })
    }

    fn matrix(&self, microseconds: &BTreeMap<Pair, Option<f64>>) -> String {
        let (gap, all) = (self.bench.options.style.separator(), 0..self.gpus.len());
        let width = if self.bench.cluster.ranks() > 1 { 12 } else { 10 };
        let line = |label: String, cell: &dyn Fn(usize) -> String| {
            let cells: String =
                all.clone().map(|pong| format!("{gap}{:>width$}", cell(pong))).collect();
            format!("{label:>width$}{cells}\n")
        };
        let row = |ping| {
            line(self.name(ping), &|pong| match microseconds.get(&(ping, pong)) {
                None => "N/A".into(),
                Some(None) => "FAIL".into(),
                Some(Some(time)) => format!("{time:.3}"),
            })
        };
        line("PING\\PONG".into(), &|pong| self.name(pong)) + &all.clone().map(row).join("")
    }

    fn summary(&self, microseconds: &BTreeMap<Pair, Option<f64>>) -> String {
        let distinct = microseconds.iter().filter(|((ping, pong), _)| ping != pong);
        let times: Vec<_> = distinct.filter_map(|(&pair, &time)| Some((time?, pair))).collect();
        let Some((least, most)) = times.iter().minmax_by(|a, b| a.0.total_cmp(&b.0)).into_option()
        else {
            return String::new();
        };
        let line = |name, &(time, (ping, pong)): &(f64, Pair)| {
            format!(
                "{name} latency: {time:8.3} us (PING {}, PONG {})\n",
                self.name(ping),
                self.name(pong)
            )
        };
        let average = mean(&times.iter().map(|one| one.0).collect_vec());
        format!(
            "\nAverage latency: {average:8.3} us over {} pairs\n{}{}",
            times.len(),
            line("Minimum", least),
            line("Maximum", most)
        )
    }
}
