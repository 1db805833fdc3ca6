//! The order in which a node's paths are measured: together where that cannot bend a rate, and the
//! doubtful ones again, alone.

use crate::judge::check::{Outcome, against_each_other, siblings};
use crate::plan::check::{Path, batches};
use crate::plan::{self, Transfer, amd_shapes};
use crate::report::{CheckedPath, Note, PathKind, PathVerdict, Status, Test};
use crate::system::System;
use crate::{interrupt, judge};

/// A path is called slow only if it is so in this many attempts.
pub(super) const ATTEMPTS: u32 = 3;

/// What measures a node, and takes in the results.
pub(super) trait Meter {
    /// `done` is the fraction of this attempt that is done before and after it.
    fn measure(&mut self, test: &plan::Test, kind: PathKind, done: [f64; 2]) -> Test;

    /// Takes in one attempt at a path.
    fn enter(&mut self, outcomes: &mut [Outcome], index: usize, result: Test);

    /// Gives a passing disturbance time to end.
    fn pause(&mut self);
}

/// Measures the paths that are `due`, and returns all as judged.
pub(super) fn judge_paths(
    mut outcomes: Vec<Outcome>,
    due: &[usize],
    system: &System,
    meter: &mut dyn Meter,
) -> Vec<Outcome> {
    let planned: Vec<_> = outcomes.iter().map(|outcome| outcome.planned.clone()).collect();
    let with_tests =
        due.iter().map(|&index| (index, &*planned[index])).filter(|(_, path)| path.test.is_some());
    let (mut batches, mut attempt) = (batches::of(with_tests, system), 1);
    loop {
        for (number, batch) in batches.iter().enumerate().take_while(|_| interrupt::check().is_ok())
        {
            let paths: Vec<_> = batch.iter().map(|&index| &*planned[index]).collect();
            let done = [number, number + 1].map(|at| at as f64 / batches.len() as f64);
            for (&index, (result, at_once)) in
                batch.iter().zip(attempt_at(&paths, system, meter, done))
            {
                let before = outcomes[index].path.gb_per_s;
                meter.enter(&mut outcomes, index, result);
                if outcomes[index].path.gb_per_s != before {
                    outcomes[index].path.paths_at_once = (at_once > 1).then_some(at_once as u32);
                }
            }
        }
        let mut judged = outcomes.clone();
        against_each_other(&mut judged, system);
        // A better attempt at one path may leave another behind that had seemed level.
        let doubtful = (0..judged.len()).filter(|&index| {
            judged[index].is_doubtful() || siblings::is_sole_reference(&judged[index].path, &judged)
        });
        batches = doubtful.map(|index| vec![index]).collect();
        if batches.is_empty() || attempt == ATTEMPTS {
            return judged;
        }
        attempt += 1;
        if batches.iter().flatten().any(|&index| may_decide_status(&judged[index].path)) {
            meter.pause();
        }
    }
}

/// A marginal path passes, so waiting for a dip in it to end matters only if others are held against it.
fn may_decide_status(path: &CheckedPath) -> bool {
    path.verdict != PathVerdict::Marginal || path.share_of_siblings.is_some()
}

/// One attempt at each of these paths, with how many ran at once in it. A batch that cannot finish
/// does not tell whose fault that is, so its paths are then tried one by one.
pub(super) fn attempt_at(
    paths: &[&Path],
    system: &System,
    meter: &mut dyn Meter,
    done: [f64; 2],
) -> Vec<(Test, usize)> {
    let tests: Vec<_> = paths.iter().filter_map(|path| path.test.as_ref()).collect();
    let Some(first) = tests.first() else { return Vec::new() };
    let name = match tests.len() {
        1 => first.name.clone(),
        count => format!("{} and {} more", first.name, count - 1),
    };
    let transfers = tests.iter().flat_map(|test| test.transfers.clone()).collect();
    let mut best: Vec<Test> = Vec::new();
    for shaped in shapes(plan::Test { name, transfers, ..plan::Test::default() }, system) {
        let result = meter.measure(&shaped, paths[0].listing.kind, done);
        let (has_ended, parts) = (
            result.reason.is_some() || result.status == Status::Interrupted,
            split(result, &tests, system),
        );
        best = match best.is_empty() {
            true => parts,
            false => best.into_iter().zip(parts).map(|(old, new)| telling(old, new)).collect(),
        };
        if has_ended {
            break;
        }
    }
    let settle = |(result, path): (Test, &&Path)| match result.status {
        Status::Error if paths.len() > 1 => attempt_at(&[path], system, meter, done).remove(0),
        _ => (result, paths.len()),
    };
    best.into_iter().zip(paths).map(settle).collect()
}

/// The test as planned, and in each other shape that its GPUs may be faster in.
fn shapes(test: plan::Test, system: &System) -> Vec<plan::Test> {
    let gpu = |transfer: &Transfer| {
        system
            .gpus
            .get(transfer.route.mover.index as usize)
            .filter(|gpu| amd_shapes::applies_to(transfer, gpu))
    };
    let in_shape = |shape: &dyn Fn(&Transfer) -> Option<Transfer>| {
        Some(plan::Test {
            transfers: test.transfers.iter().map(shape).collect::<Option<_>>()?,
            ..test.clone()
        })
    };
    let others = [
        in_shape(&|transfer| gpu(transfer).map(|_| amd_shapes::non_temporal(transfer))),
        in_shape(&|transfer| gpu(transfer).map(|gpu| amd_shapes::as_transferbench(transfer, gpu))),
    ];
    [test].into_iter().chain(others.into_iter().flatten()).collect()
}

/// Of two results of one path: the worse if either went wrong, and otherwise the faster.
fn telling(old: Test, new: Test) -> Test {
    let rate = |test: &Test| match &test.transfers[..] {
        [only] => only.gb_per_s,
        _ => test.aggregate_gb_per_s,
    };
    match (old.status, new.status) {
        (Status::Pass, Status::Pass) if rate(&new) > rate(&old) => new,
        (before, now) if before.worse(now) != before => new,
        _ => old,
    }
}

/// A batch's result as one for each of its tests, which have one transfer each.
fn split(batch: Test, tests: &[&plan::Test], system: &System) -> Vec<Test> {
    if tests.len() == 1 {
        return vec![batch];
    }
    let part = |(test, transfer): (&&plan::Test, &crate::report::Transfer)| {
        let status = match batch.status {
            _ if transfer.corrupt_iterations > 0 => Status::Corrupt,
            Status::Corrupt if batch.reason.is_some() => Status::Error,
            Status::Corrupt => Status::Pass,
            status => status,
        };
        let mut own = Test {
            status,
            iterations: batch.iterations,
            span_seconds: transfer.percentiles.map(|times| times.p50),
            aggregate_gb_per_s: transfer.gb_per_s,
            notes: batch.notes.iter().filter(|note| note.code == Note::UNGATED).cloned().collect(),
            transfers: vec![transfer.clone()],
            ..test.listing()
        };
        judge::annotate(&mut own, test, system);
        own
    };
    tests.iter().zip(&batch.transfers).map(part).collect()
}
