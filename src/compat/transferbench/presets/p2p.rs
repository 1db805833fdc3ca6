//! `p2p`: each pair of NUMA nodes and GPUs in turn, one way and both ways.

use std::collections::HashMap;

use super::choices::{device_name, executor_name};
use super::curves::devices;
use crate::compat::mean;
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::figures::{Measured, deviation, highest, lowest};
use crate::error::Result;
use crate::plan::presets::p2p::{self as native, Direction};
use crate::plan::presets::{Executor, GpuCopyOptions};
use crate::plan::{ExecutorKind, Location, MemoryKind, Test};
use crate::system::System;
use crate::units::SizeRange;

/// Where a matrix's figures come from: for each source and destination, a test and a transfer.
type Pairs<'a> = HashMap<(Location, Location), (&'a Measured, usize)>;
type Statistic = fn(&Measured, usize) -> f64;

const STATISTICS: [(&str, Statistic); 3] = [
    ("min", |measured, at| lowest(&measured.rate_samples(at))),
    ("max", |measured, at| highest(&measured.rate_samples(at))),
    (" sd", |measured, at| deviation(&measured.rate_samples(at), measured.rate(at))),
];

/// The planner refuses options that bear on no device, so those are left out.
fn read_options(bench: &Bench, system: &System) -> Result<native::Options> {
    let devices = devices(system);
    let has_gpus = devices.iter().any(|device| device.kind.is_on_gpu());
    let has_nodes = devices.iter().any(|device| !device.kind.is_on_gpu());
    let executor = bench.executor("USE_GPU_DMA", "USE_GPU_TDM")?;
    let is_dma = executor == Executor::Dma;
    let blocks = bench.blocks("NUM_GPU_SE", if is_dma { 1 } else { bench.cluster.units() })?;
    Ok(native::Options {
        means: GpuCopyOptions {
            executor: has_gpus.then_some(executor),
            gpu_memory: has_gpus.then_some(bench.gpu_memory("GPU_MEM_TYPE", 0)?),
            remote_read: bench.variables.switch("USE_REMOTE_READ", false)? && devices.len() > 1,
        },
        host_memory: has_nodes.then_some(bench.host_memory("CPU_MEM_TYPE", 0)?),
        cpu_copies: has_nodes && has_gpus,
        workers: (has_gpus && !is_dma).then_some(blocks),
        ..native::Options::default()
    })
}

pub(super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    use Direction::{BothWays, OneWay};
    let system = bench.chosen_devices(0)?;
    let (options, devices) = (read_options(bench, &system)?, devices(&system));
    let threads = bench.threads()?;
    let directions: [&[_]; 3] = [&[OneWay, BothWays], &[OneWay], &[BothWays]];
    let directions = bench.variables.choice("P2P_MODE", 0, &directions)?;
    let can_run = devices.len() > 1 || directions != [BothWays];
    bench.variables.require(can_run, "P2P_MODE", "there are no two devices")?;
    bench.introduce(Some("P2P"))?;
    bench.print(format!("Bytes Per Direction{}{bytes}\n", bench.options.style.separator()))?;

    for &direction in directions {
        let mut measured = Vec::new();
        if direction == OneWay || devices.len() > 1 {
            let options = native::Options { direction: Some(direction), ..options.clone() };
            // Without peers that reach each other, there may be nothing to do both ways.
            match native::plan(&system, SizeRange::only(bytes), &options) {
                Ok(plan) => measured = bench.measure_all(with_threads(plan.tests, threads))?,
                Err(_) if direction == BothWays && directions.len() > 1 => {}
                Err(error) => return Err(error),
            }
        }
        let matrix = Matrix { bench, devices: &devices, pairs: pairs(&measured), direction };
        bench.print(matrix.heading(options.means) + &matrix.rows() + &matrix.averages())?;
    }
    Ok(())
}

/// The planner would refuse the count for a matrix that has no CPU transfer.
fn with_threads(mut tests: Vec<Test>, threads: u32) -> Vec<Test> {
    let transfers = tests.iter_mut().flat_map(|test| &mut test.transfers);
    for transfer in transfers.filter(|transfer| transfer.route.mover.kind == ExecutorKind::Cpu) {
        transfer.workers = Some(threads);
    }
    tests
}

fn pairs(tests: &[Measured]) -> Pairs<'_> {
    let device = |memory: Location| {
        let kind = if memory.kind.is_on_gpu() { MemoryKind::Device } else { MemoryKind::Pinned };
        Location { kind, ..memory }
    };
    let mut pairs = Pairs::new();
    for measured in tests {
        for (at, route) in measured.transfers.iter().map(|transfer| &transfer.route).enumerate() {
            pairs.insert((device(route.sources[0]), device(route.destinations[0])), (measured, at));
        }
    }
    pairs
}

struct Matrix<'a> {
    bench: &'a Bench<'a>,
    devices: &'a [Location],
    pairs: Pairs<'a>,
    direction: Direction,
}

fn cell(rate: Option<f64>) -> String {
    rate.map_or(format!("{:>10}", "N/A"), |rate| format!("{rate:10.2}"))
}

impl Matrix<'_> {
    fn get(&self, from: Location, to: Location, statistic: Statistic) -> Option<f64> {
        self.pairs.get(&(from, to)).map(|&(measured, at)| statistic(measured, at))
    }

    fn is_first_gpu_after_nodes(&self, device: Location) -> bool {
        device.kind.is_on_gpu() && device.index == 0 && self.devices[0] != device
    }

    fn line(&self, label: String, field: impl Fn(Location) -> String) -> String {
        let comma = if self.bench.options.style.csv { "," } else { "" };
        let fields = self.devices.iter().map(|&device| {
            let gap = if self.is_first_gpu_after_nodes(device) { "   " } else { "" };
            format!("{gap}{}{comma}", field(device))
        });
        format!("{label:>12}{comma}{}\n", fields.collect::<String>())
    }

    fn heading(&self, means: GpuCopyOptions) -> String {
        let (read, write) =
            if means.remote_read { ("Remote", "Local") } else { ("Local", "Remote") };
        let (ways, corner) = match self.direction {
            Direction::BothWays => ("Bi", "SRC\\DST"),
            Direction::OneWay if means.remote_read => ("Uni", "SRC\\EXE+DST"),
            Direction::OneWay => ("Uni", "SRC+EXE\\DST"),
        };
        format!(
            "{ways}directional copy peak bandwidth GB/s [{read} read / {write} write] \
             (GPU-Executor: {})\n{}",
            executor_name(means.executor.unwrap_or_default()),
            self.line(corner.into(), |at| format!("{:>7} {:02}", device_name(at), at.index))
        )
    }

    fn rows(&self) -> String {
        let (mut text, both_ways) = (String::new(), self.direction == Direction::BothWays);
        let spread = if self.bench.options.shows_iterations { &STATISTICS[..] } else { &[] };
        for &own in self.devices {
            text.extend(self.is_first_gpu_after_nodes(own).then_some('\n'));
            let label = |mark: &str| format!("{:>5} {:02} {mark}", device_name(own), own.index);
            for (arrow, is_back) in [(" ->", false), ("<- ", true)] {
                let rows =
                    [(arrow, Measured::rate as Statistic)].into_iter().chain(spread.to_vec());
                for (mark, statistic) in rows.filter(|_| both_ways || !is_back) {
                    text += &self.line(label(mark), |other| {
                        let (from, to) = if is_back { (other, own) } else { (own, other) };
                        cell(self.get(from, to, statistic))
                    });
                }
            }
            if both_ways {
                let rate = |from, to| self.get(from, to, Measured::rate);
                let total = |other| Some(rate(own, other)? + rate(other, own)?);
                text += &self.line(label("<->"), |other| cell(total(other)));
                text.extend((Some(&own) != self.devices.last()).then_some('\n'));
            }
        }
        text
    }

    fn averages(&self) -> String {
        if self.bench.options.style.csv {
            return String::new();
        }
        let (mut headings, mut cells) = (String::new(), String::new());
        for kinds in [("CPU", "CPU"), ("CPU", "GPU"), ("GPU", "CPU"), ("GPU", "GPU")] {
            let rates = self.pairs.iter().filter_map(|(&(from, to), &(measured, at))| {
                let counts = from != to && (device_name(from), device_name(to)) == kinds;
                counts.then(|| measured.rate(at))
            });
            let rates: Vec<_> = rates.collect();
            headings += &format!("  {}->{}", kinds.0, kinds.1);
            cells += &cell((!rates.is_empty()).then(|| mean(&rates)));
        }
        let during = if self.direction == Direction::BothWays { " BiDir" } else { "UniDir" };
        format!("{:25}{headings}\nAverages (During {during}):{cells}\n\n", "")
    }
}
