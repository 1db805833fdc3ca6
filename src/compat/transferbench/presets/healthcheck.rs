//! `healthcheck`: TransferBench's floors for the two kinds of node that it knows.

use crate::compat::transferbench::DEFAULT_BYTES;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::cluster::mover_at;
use crate::compat::transferbench::figures::sum;
use crate::compat::transferbench::options::family;
use crate::engine::{Length, Settings};
use crate::error::{Error, Result};
use crate::plan::peak::OPERATIONS;
use crate::plan::{CacheHint, ExecutorKind, Location, MemoryKind, Transfer, Tuning};
use crate::report::Status;

const GPUS: u32 = 8;
/// A rate passes at this share of the nominal one.
const TOLERANCE: f64 = 0.97;
const HBM_BYTES_FOR_A_UNIT: u64 = 16 << 20;
/// TransferBench times 1,000. Checking so many would outlast the three minutes that cvs allows.
const HBM_ITERATIONS: u64 = 100;
const HBM_WARMUPS: u64 = 50;
/// For each of [`OPERATIONS`] the nominal GB/s, the block size and the unroll factor.
type HbmFloors = [(f64, u32, u32); 4];
/// By the compute units of a gfx942.
const MODELS: [(u32, HbmFloors); 2] = [
    (304, [(4980.0, 384, 7), (4850.0, 256, 4), (2045.0, 320, 8), (1405.0, 256, 7)]),
    (64, [(4180.0, 448, 8), (2800.0, 448, 3), (1400.0, 448, 8), (1055.0, 384, 7)]),
];

struct Check {
    label: String,
    nominal: f64,
    settings: Settings,
    /// With one test, each transfer is judged. With several, each is one GPU's, judged by its sum.
    tests: Vec<Vec<Transfer>>,
}

fn gpus(kind: MemoryKind) -> impl Iterator<Item = Location> {
    (0..GPUS).map(move |index| Location::new(kind, index))
}

fn checks(bench: &Bench, floors: HbmFloors) -> Vec<Check> {
    let (usual, units) = (&bench.options.settings, bench.cluster.units());
    let mut checks = Vec::new();
    for ((name, sources, destinations), (nominal, size, unroll)) in
        OPERATIONS.into_iter().zip(floors)
    {
        let tuning = Tuning {
            block_size: Some(size),
            unroll: Some(unroll),
            cache_hint: Some(CacheHint::Both),
            ..Tuning::default()
        };
        let transfer = |gpu| {
            let (mover, bytes) =
                (mover_at(ExecutorKind::Kernel, gpu), HBM_BYTES_FOR_A_UNIT * u64::from(units));
            let plain = Transfer::new(&vec![gpu; sources], mover, &vec![gpu; destinations], bytes);
            Transfer { workers: Some(units), tuning, ..plain }
        };
        let length = Length::Iterations(HBM_ITERATIONS);
        checks.push(Check {
            label: format!("HBM performance [{}]", name.to_uppercase()),
            nominal,
            settings: Settings { length, warmups: HBM_WARMUPS, ..usual.clone() },
            tests: vec![gpus(MemoryKind::Device).map(transfer).collect()],
        });
    }
    let mut add = |label: &str, nominal, tests| {
        checks.push(Check { label: label.into(), nominal, settings: usual.clone(), tests });
    };
    let host_copies = |to_gpu: &[bool]| {
        let copy = |gpu: Location, to_gpu: bool| {
            let host = Location::new(MemoryKind::Pinned, bench.cluster.first().node_index(gpu));
            let (from, to) = if to_gpu { (host, gpu) } else { (gpu, host) };
            Transfer::new(&[from], mover_at(ExecutorKind::Dma, gpu), &[to], DEFAULT_BYTES)
        };
        let test = |gpu| to_gpu.iter().map(|&way| copy(gpu, way)).collect();
        gpus(MemoryKind::Device).map(test).collect()
    };
    add("unidirectional host to device copy", 50.0, host_copies(&[true]));
    add("unidirectional device to host copy", 50.0, host_copies(&[false]));
    add("bidirectional host<->device copies", 90.0, host_copies(&[false, true]));

    let links = gpus(MemoryKind::FineGrained).flat_map(|from| {
        gpus(from.kind).filter(move |&to| to != from).map(move |to| Transfer {
            workers: Some(8),
            tuning: Tuning { unroll: Some(2), ..Tuning::default() },
            ..Transfer::new(&[from], mover_at(ExecutorKind::Kernel, from), &[to], DEFAULT_BYTES)
        })
    });
    add("all-to-all XGMI copies", 45.0, vec![links.collect()]);
    checks
}

impl Check {
    /// Each rate that is judged, with its GPU, and on a link with the peer.
    fn measure(&self, bench: &Bench) -> Result<Vec<(u32, Option<u32>, f64)>> {
        let tests = self.tests.iter().cloned().map(test_of);
        let (mut runs, mut judged) = (bench.start_with(self.settings.clone(), tests)?, Vec::new());
        for _ in &self.tests {
            let measured = runs.measure_next()?;
            let rates = match self.tests.len() {
                1 => measured.rates(),
                _ => vec![sum(&measured.rates())],
            };
            for (transfer, rate) in measured.transfers.iter().zip(rates) {
                let gpu = transfer.route.mover.index;
                let peer =
                    transfer.destinations().find(|to| to.kind.is_on_gpu() && to.index != gpu);
                judged.push((gpu, peer.map(|peer| peer.index), rate));
            }
        }
        Ok(judged)
    }

    /// Prints the verdict, and tells whether it is a pass.
    fn run(&self, bench: &Bench, verbose: bool) -> Result<bool> {
        bench.print(format!("Testing {:<34}{}", self.label, if verbose { '\n' } else { ' ' }))?;
        let judged = match self.measure(bench) {
            Err(error @ Error::Failed(_)) => {
                bench.print("FAIL (1 test(s))\n")?;
                bench.console.complain(&error);
                return Ok(false);
            }
            other => other.inspect_err(|_| drop(bench.print("\n")))?,
        };
        let floor = self.nominal * TOLERANCE;
        let mut text = if verbose { String::new() } else { ".".repeat(GPUS as usize) };
        let mut failures = Vec::new();
        for (gpu, peer, rate) in judged {
            let (to, measured) = match peer {
                Some(peer) => (format!(" to GPU {peer:02}"), ""),
                None => (String::new(), " Measured:"),
            };
            if verbose {
                text += &format!("   GPU {gpu:02}{to}: Measured {rate:6.2} Limit {floor:6.2}\n");
            }
            if rate < floor {
                failures.push(format!(
                    " GPU {gpu:02}{to}:{measured} {rate:6.2} GB/s      Criteria: {floor:6.2} GB/s\n"
                ));
            }
        }
        text += &match failures.len() {
            0 => "PASS\n".into(),
            count => format!("FAIL ({count} test(s))\n{}", failures.concat()),
        };
        bench.print(text).map(|()| failures.is_empty())
    }
}

pub(super) fn run(bench: &Bench, size: Option<u64>) -> Result<Status> {
    let verbose = bench.variables.switch("VERBOSE", false)?;
    if size.is_some() {
        bench.console.remark("the size has no effect on healthcheck");
    }
    bench.introduce(None)?;
    let (gpus, units) = (&bench.cluster.first().gpus, bench.cluster.units());
    let is_known = gpus.len() == GPUS as usize
        && gpus.iter().all(|gpu| family(gpu) == "gfx942" && gpu.compute_units == units);
    let Some(&(_, floors)) = MODELS.iter().find(|model| is_known && model.0 == units) else {
        let found = gpus.first().map_or("no GPU".into(), |gpu| {
            format!("{} x [{}] with [{units}] subexecutors per GPU", gpus.len(), family(gpu))
        });
        let warning = "[WARN] healthcheck preset is currently not supported on this hardware";
        return bench
            .print(format!("{warning}\n       Detected {found}\n"))
            .map(|()| Status::Skipped);
    };
    let mut status = Status::Pass;
    for check in checks(bench, floors) {
        if !check.run(bench, verbose)? {
            status = Status::Fail;
        }
    }
    Ok(status)
}
