//! `sweep` and `rsweep`: sets of all the transfers that this host can make.

use std::time::{Duration, Instant};

use itertools::{Itertools, iproduct};

use super::choices::{MEMORY_LETTERS, with_count};
use crate::compat::transferbench::DEFAULT_BYTES;
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::journal::{Journal, advanced_line};
use crate::compat::transferbench::options::WORD_BYTES;
use crate::error::{Error, Result};
use crate::plan::presets::stress::movers;
use crate::plan::{ExecutorKind, Location, MemoryKind, Route, Transfer, validate};
use crate::report::Status;
use crate::system::System;

const DEFAULT_FILE: &str = "/tmp/lastSweep.cfg";
/// A sweep has no end, so its tests are checked this many at a time.
const BATCH: usize = 256;
const MAX_ROUTES: usize = 1 << 20;

pub(super) fn ordered(bench: &Bench, size: Option<u64>) -> Result<Status> {
    run(bench, size.unwrap_or(DEFAULT_BYTES), false)
}

pub(super) fn random(bench: &Bench, size: Option<u64>) -> Result<Status> {
    run(bench, size.unwrap_or(DEFAULT_BYTES), true)
}

/// The XGMI hops from the executor to all its memory, and whether it crosses no other link.
fn xgmi_hops(system: &System, route: &Route) -> (i64, bool) {
    let mover = route.mover;
    let hops = |at: &Location| match mover.kind.is_gpu() && at.kind.is_on_gpu() {
        false => None,
        true if at.index == mover.index => Some(0),
        true => {
            let link = system.gpus[mover.index as usize].peers.get(at.index as usize)?;
            link.hops.filter(|_| link.kind.as_deref() == Some("xgmi")).map(i64::from)
        }
    };
    (route.locations().filter_map(hops).sum(), route.locations().all(|at| hops(at).is_some()))
}

fn candidates(bench: &Bench, bytes: u64) -> Result<Vec<Transfer>> {
    let (system, variables) = (bench.chosen_devices(0)?, bench.variables);
    let count = |by_gpu| (if by_gpu { system.gpus.len() } else { system.numa_nodes.len() }) as u32;
    let ends = |name| -> Result<Vec<Option<Location>>> {
        let of_letter = |letter| match MemoryKind::from_letter(letter) {
            Some(kind) => (0..count(kind.is_indexed_by_gpu()))
                .map(|at| Some(Location::new(kind, at)))
                .collect(),
            None => vec![None],
        };
        Ok(variables.letters(name, "CG", MEMORY_LETTERS)?.into_iter().flat_map(of_letter).collect())
    };
    let (sources, destinations) = (ends("SWEEP_SRC")?, ends("SWEEP_DST")?);
    let movers =
        movers(&system, &String::from_iter(variables.letters("SWEEP_EXE", "CDG", "CDGT")?));
    if movers.len() * sources.len() * destinations.len() > MAX_ROUTES {
        let cause = format!("over the limit of {MAX_ROUTES} routes: use fewer GPUs or letters");
        return Err(Error::input(cause));
    }
    let (threads, blocks) = (bench.threads()?, bench.blocks("NUM_GPU_SE", 4)?);
    let fewest = variables.integer("SWEEP_XGMI_MIN", 0)?;
    let most = variables.integer("SWEEP_XGMI_MAX", -1)?;
    let is_wanted = |transfer: &Transfer| {
        let (hops, is_all_xgmi) = xgmi_hops(&system, &transfer.route);
        let tests = [test_of(vec![transfer.clone()])];
        (is_all_xgmi || fewest.max(most) <= 0)
            && (hops >= fewest && (most < 0 || hops <= most))
            && validate::check(&tests, &bench.cluster.systems, &bench.cluster.inventory).is_ok()
    };
    let mut candidates = Vec::new();
    for (mover, from, to) in iproduct!(movers, &sources, &destinations) {
        let transfer = Transfer::new(from.as_slice(), mover, to.as_slice(), bytes);
        let workers = if mover.kind == ExecutorKind::Cpu { threads } else { blocks };
        candidates.extend(Some(with_count(transfer, workers)).filter(is_wanted));
    }
    Ok(candidates)
}

fn tests(
    bench: &Bench,
    bytes: u64,
    is_random: bool,
) -> Result<impl Iterator<Item = Vec<Transfer>>> {
    let (candidates, variables) = (candidates(bench, bytes)?, bench.variables);
    let count = candidates.len();
    if count == 0 {
        return Err(Error::input("no transfer fits SWEEP_SRC, SWEEP_EXE, SWEEP_DST and the hops"));
    }
    let fewest = variables.number("SWEEP_MIN", 1, 1..=count as u32)? as usize;
    let most = match variables.number("SWEEP_MAX", 24, 0..=u32::MAX)? as usize {
        0 => count,
        most if most >= fewest => most.min(count),
        _ => return Err(variables.refusal("SWEEP_MAX", format!("SWEEP_MIN is {fewest}"))),
    };
    let draws_sizes = variables.switch("SWEEP_RAND_BYTES", false)?;
    let seed = variables.integer("SWEEP_SEED", fastrand::i32(0..).into())?;
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut ordered = (fewest..=most).flat_map(move |size| (0..count).combinations(size));
    Ok(std::iter::from_fn(move || {
        let set = if is_random {
            let size = random.usize(fewest..=most);
            random.choose_multiple(0..count, size).into_iter().sorted().collect()
        } else {
            ordered.next()?
        };
        let word = u64::from(WORD_BYTES);
        let transfer = |at: usize| {
            let bytes = if draws_sizes { word * random.u64(1..=bytes / word) } else { bytes };
            Transfer { bytes, ..candidates[at].clone() }
        };
        Some(set.into_iter().map(transfer).collect())
    }))
}

fn open_journal(bench: &Bench, path: &str) -> Result<Option<Journal>> {
    match Journal::create(path, path != DEFAULT_FILE) {
        Ok(journal) => {
            bench.print(format!("Sweep configuration saved to: {path}\n")).map(|()| Some(journal))
        }
        Err(error) if path == DEFAULT_FILE => {
            bench.print(format!("[WARN] {error}\n")).map(|()| None)
        }
        Err(error) => Err(error.within("SWEEP_FILE")),
    }
}

fn run(bench: &Bench, bytes: u64, is_random: bool) -> Result<Status> {
    let (tests, variables) = (tests(bench, bytes, is_random)?, bench.variables);
    let limit = |name| variables.number(name, 0, 0..=u32::MAX).map(|n| (n > 0).then_some(n));
    let most_tests = limit("SWEEP_TEST_LIMIT")?.map_or(usize::MAX, |most| most as usize);
    let time = limit("SWEEP_TIME_LIMIT")?.map_or(Duration::MAX, |s| Duration::from_secs(s.into()));
    let goes_on = variables.switch("CONTINUE_ON_ERROR", false)?;
    let path = variables.text_or("SWEEP_FILE", DEFAULT_FILE);
    bench.introduce(Some("Sweep"))?;
    let journal = open_journal(bench, path)?;

    let (mut tests, started) = (tests.take(most_tests), Instant::now());
    let (mut number, mut status) = (0, Status::Pass);
    let ending = 'sweep: loop {
        let batch: Vec<_> = tests.by_ref().take(BATCH).collect();
        if batch.is_empty() {
            break if number == most_tests { "Test limit reached" } else { "Sweep complete" };
        }
        let mut runs = bench.start(batch.iter().cloned().map(test_of))?;
        for transfers in &batch {
            number += 1;
            if let Some(journal) = &journal {
                journal.write(&format!("# Test {number}\n{}", advanced_line(transfers)))?;
            }
            match runs.measure_next() {
                Ok(measured) => {
                    bench.print(bench.table(number, &measured) + &bench.warnings(&measured))?;
                }
                Err(error @ Error::Failed(_)) if goes_on => {
                    bench.console.complain(&error);
                    status = Status::Fail;
                }
                Err(error) => return Err(error),
            }
            if started.elapsed() > time {
                break 'sweep "Time limit exceeded";
            }
        }
    };
    bench.print(format!("{ending}\n")).map(|()| status)
}
