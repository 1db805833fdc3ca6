//! What a rank tells rank 0 of a test, and the one result that rank 0 makes of it.

use serde::{Deserialize, Serialize};

use super::figures::Figure;
use super::ports::{self, PORT_COUNTERS};
use crate::engine::Measured;
use crate::judge::ports::PortUse;
use crate::judge::shortfalls::Shortfalls;
use crate::plan::RankTest;
use crate::report::{Note, OverRanks, RankResult, Spread, Status, Test, Transfer};
use crate::stats;
use crate::units::compact_size;

/// A test is listed in full up to this many transfers, in a plan of up to so many.
const MAX_LISTED_IN_TEST: usize = 1 << 12;
const MAX_LISTED_IN_PLAN: usize = 1 << 16;
/// What a larger one keeps.
const KEPT_SLOWEST: usize = 10;
const KEPT_CORRUPT: usize = 64;
const KEPT_FAILED: usize = 256;

/// How much of a test's transfers reaches rank 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    All,
    /// The damaged, the failed and the slowest, without their samples.
    Worst,
    /// The same, after all those of rank 0, which its views of a single host need.
    FirstRankAndWorst,
}

impl Detail {
    pub(super) fn of(rank_test: &RankTest, in_plan: usize, replicated: bool) -> Self {
        match (rank_test.total <= MAX_LISTED_IN_TEST && in_plan <= MAX_LISTED_IN_PLAN, replicated) {
            (true, _) => Self::All,
            (false, true) => Self::FirstRankAndWorst,
            (false, false) => Self::Worst,
        }
    }

    /// `transfers` come with their numbers, and are returned in that order.
    fn select(self, mut transfers: Vec<(usize, Transfer)>) -> Vec<(usize, Transfer)> {
        if self != Self::All {
            let rate = |transfer: &Transfer| transfer.gb_per_s.unwrap_or(f64::INFINITY);
            transfers.sort_by(|a, b| rate(&a.1).total_cmp(&rate(&b.1)));
            let (mut intact, mut corrupt, mut failed) =
                (0..KEPT_SLOWEST, 0..KEPT_CORRUPT, 0..KEPT_FAILED);
            transfers.retain_mut(|(_, transfer)| {
                transfer.seconds = Vec::new();
                let room = match transfer.status() {
                    Status::Corrupt => &mut corrupt,
                    Status::Error => &mut failed,
                    _ => &mut intact,
                };
                room.next().is_some()
                    || (self == Self::FirstRankAndWorst && transfer.rank == Some(0))
            });
        }
        transfers.sort_by_key(|(number, _)| *number);
        transfers
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Contribution {
    /// Of this rank alone.
    sums: OverRanks,
    iteration_bytes: u64,
    notes: Vec<Note>,
    transfers: Vec<(usize, Transfer)>,
    #[serde(default)]
    shortfalls: Shortfalls,
    pub figures: Vec<Figure>,
    #[serde(default)]
    pub ports: PortUse,
}

impl Contribution {
    pub(super) fn new(
        rank_test: &RankTest,
        measured: &Measured,
        detail: Detail,
        mut figures: Vec<Figure>,
        ports: PortUse,
    ) -> Self {
        let (test, rank) = (&measured.test, rank_test.rank);
        let executed = &test.transfers[..rank_test.numbers.len()];
        let gb_per_s = match executed {
            [lone] => lone.gb_per_s,
            _ => test.aggregate_gb_per_s,
        };
        let rates = executed.iter().filter_map(|one| Some(Spread::of_one(one.gb_per_s?, rank)));
        let sum = |of: fn(&Transfer) -> u64| executed.iter().map(of).fold(0, u64::saturating_add);
        let took_part = rank_test.transfers().next().is_some();
        let sums = OverRanks {
            transfers: executed.len() as u64,
            corrupt_transfers: sum(|one| (one.corrupt_iterations > 0).into()),
            moved_bytes: sum(|one| one.moved_bytes),
            checked_bytes: sum(|one| one.checked_bytes),
            rank_gb_per_s: gb_per_s.map(|rate| Spread::of_one(rate, rank)),
            transfer_gb_per_s: rates.reduce(Spread::join),
            ranks: Vec::from_iter(took_part.then_some(RankResult {
                rank,
                status: test.status,
                gb_per_s,
            })),
        };
        let planned = rank_test.numbers.iter().zip(&rank_test.test.transfers);
        let listed = planned.zip(executed).map(|((&number, planned), result)| {
            (number, Transfer { spec: format!("{planned:#}"), rank: Some(rank), ..result.clone() })
        });
        for Figure { cell, .. } in &mut figures {
            let own = cell.transfer.filter(|_| detail != Detail::Worst);
            cell.transfer = own.map(|index| rank_test.numbers[index]);
        }
        Self {
            sums,
            iteration_bytes: measured.iteration_bytes,
            notes: test.notes.clone(),
            transfers: detail.select(listed.collect()),
            shortfalls: Shortfalls::of(executed),
            figures,
            ports,
        }
    }
}

/// The whole test, from rank 0's own result and every rank's contribution.
pub(super) fn merge(
    own: &Measured,
    all: Vec<Contribution>,
    detail: Detail,
    name_of: &dyn Fn(u32) -> String,
) -> Test {
    let bytes = all.iter().map(|one| one.iteration_bytes).fold(0, u64::saturating_add);
    let shortfalls =
        all.iter().map(|one| one.shortfalls).fold(Shortfalls::default(), Shortfalls::plus);
    let mut notes = notes(&all, name_of);
    let (mut sums, mut transfers) = (OverRanks::default(), Vec::new());
    for (rank, mut one) in (0..).zip(all) {
        // The number becomes an index, so a peer's word for it is not taken.
        one.sums.ranks.iter_mut().for_each(|result| result.rank = rank);
        add(&mut sums, one.sums);
        transfers.extend(one.transfers);
    }
    let transfers: Vec<_> = detail.select(transfers).into_iter().map(|(_, one)| one).collect();
    let is_complete = transfers.len() as u64 == sums.transfers;
    if !is_complete {
        let which = match (shortfalls.failed, own.test.iterations) {
            (0, 0) => "only",
            (0, _) => "with the damaged and the slowest",
            _ => "with the damaged, the failed and the slowest",
        };
        let (listed, all) = (transfers.len(), sums.transfers);
        notes.push(Note::new(
            "summarized",
            format!("{listed} of {all} transfers are listed, {which}"),
        ));
    }
    let status = sums.ranks.iter().map(|one| one.status).fold(own.test.status, Status::worse);
    let is_intact = status != Status::Corrupt && shortfalls.failed == 0;
    let intact_span = own.common_span_seconds.filter(|_| is_intact && bytes > 0);
    let word = |transfer: &Transfer| match transfer.bytes {
        0 => transfer.spec.clone(),
        bytes => format!("{}@{}", transfer.spec, compact_size(bytes)),
    };
    let Test { name, reason, comments, place, iterations, .. } = &own.test;
    Test {
        name: name.clone(),
        status,
        reason: if own.is_complete {
            shortfalls.reason(sums.transfers, &transfers)
        } else {
            reason.clone()
        },
        comments: comments.clone(),
        line: is_complete.then(|| transfers.iter().map(word).collect::<Vec<_>>().join(" ")),
        place: place.clone(),
        iterations: *iterations,
        span_seconds: own.common_span_seconds,
        aggregate_gb_per_s: intact_span.and_then(|span| stats::gb_per_s(bytes, span)),
        notes,
        transfers,
        over_ranks: Some(sums),
        ..Test::default()
    }
}

fn add(sums: &mut OverRanks, other: OverRanks) {
    let join = |a: Option<Spread>, b: Option<Spread>| a.into_iter().chain(b).reduce(Spread::join);
    sums.transfers = sums.transfers.saturating_add(other.transfers);
    sums.corrupt_transfers = sums.corrupt_transfers.saturating_add(other.corrupt_transfers);
    sums.moved_bytes = sums.moved_bytes.saturating_add(other.moved_bytes);
    sums.checked_bytes = sums.checked_bytes.saturating_add(other.checked_bytes);
    sums.rank_gb_per_s = join(sums.rank_gb_per_s, other.rank_gb_per_s);
    sums.transfer_gb_per_s = join(sums.transfer_gb_per_s, other.transfer_gb_per_s);
    sums.ranks.extend(other.ranks);
}

/// Each kind of note once, in the words of the first rank that has it. Counters are told of all ranks.
fn notes(all: &[Contribution], name_of: &dyn Fn(u32) -> String) -> Vec<Note> {
    let counters = all.iter().flat_map(|one| &one.notes).filter(|note| note.code == PORT_COUNTERS);
    let mut merged =
        Vec::from_iter(ports::joined(PORT_COUNTERS, counters.map(|note| note.text.clone())));
    for (rank, one) in (0..).zip(all) {
        for Note { code, text } in &one.notes {
            if merged.iter().any(|known| known.code == *code) {
                continue;
            }
            let holders = all.iter().filter(|one| one.notes.iter().any(|note| note.code == *code));
            let others = match holders.count() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            merged.push(Note::new(code, format!("on {}{others}: {text}", name_of(rank))));
        }
    }
    merged
}
