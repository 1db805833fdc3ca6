//! `nicp2p`: every ordered pair of NICs over all ranks, in rounds that share no NIC.

use itertools::iproduct;

use super::{Copies, Endpoint, endpoints, labelled, memory_kind, rank_cells, rank_starts};
use crate::compat::transferbench::bench::{Bench, test_of};
use crate::compat::transferbench::presets::tournament::{Round, rank_rounds};
use crate::compat::transferbench::table::{Table, rate_cell};
use crate::error::{Error, Result};

const MAX_PAIRS: usize = 1 << 21;
const RANKED_PAIRS: usize = 10;

/// By the positions of the endpoints, of which each rank has `nics`.
fn rounds(ranks: usize, nics: usize, ranks_at_once: usize, nics_at_once: usize) -> Vec<Round> {
    let mut rounds = Vec::new();
    for rank_pairs in rank_rounds(ranks).iter().flat_map(|round| round.chunks(ranks_at_once)) {
        for (shift, senders) in iproduct!(0..nics, Vec::from_iter(0..nics).chunks(nics_at_once)) {
            let ends = |(&(from, to), nic)| (from * nics + nic, to * nics + (nic + shift) % nics);
            rounds.push(iproduct!(rank_pairs, senders.iter().copied()).map(ends).collect());
        }
    }
    rounds
}

pub(in super::super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let (variables, ranks) = (bench.variables, bench.cluster.ranks() as usize);
    let senders = endpoints(bench, memory_kind(bench, "USE_CPU_SRC_MEM", "SRC_MEM_TYPE", 2)?)?;
    let receivers = endpoints(bench, memory_kind(bench, "USE_CPU_DST_MEM", "DST_MEM_TYPE", 2)?)?;
    let (copies, count) = (Copies::read(bench, "USE_REMOTE_READ", bytes)?, senders.len());
    let ranks_at_once = if variables.switch("PARALLEL_NODE", true)? { ranks } else { 1 };
    let nics_at_once = bench.divisor("NIC_PARALLEL_LEVEL", count / ranks, count / ranks)?;
    let is_matrix = variables.choice("OUTPUT_FORMAT", 1, &[false, true])?;
    bench.introduce(Some("P2P Network"))?;
    let total = count * count;
    if total > MAX_PAIRS {
        return Err(Error::input(format!("over the limit of {MAX_PAIRS} pairs of NICs")));
    }

    let rounds = rounds(ranks, count / ranks, ranks_at_once, nics_at_once);
    let copy = |&(from, to): &(usize, usize)| copies.between(senders[from], receivers[to]);
    let mut runs =
        bench.start(rounds.iter().map(|round| test_of(round.iter().map(copy).collect())))?;
    let (mut rates, mut done) = (vec![vec![0.0; count]; count], 0);
    let started = std::time::Instant::now();
    for round in &rounds {
        for (&(from, to), rate) in round.iter().zip(runs.measure_next()?.rates()) {
            rates[from][to] = rate;
        }
        done += round.len();
        let spent = started.elapsed().as_secs_f64();
        let left = spent * (total - done) as f64 / done as f64;
        bench.console.aside(&format!(
            "Completed {done}/{total} pairs in {spent:6.3}s, estimated remaining time {left:6.3}s."
        ));
    }
    let results = Results { senders, receivers, rates };
    let table = if is_matrix { results.matrix(copies) } else { results.list() };
    let style = bench.options.style;
    let (table, extremes) = (table.render(style), results.extremes().render(style));
    bench.print(format!("{table}Summary of top 10 fastest/slowest connection\n{extremes}"))
}

struct Results<'a> {
    senders: Vec<Endpoint<'a>>,
    receivers: Vec<Endpoint<'a>>,
    /// By sender and receiver.
    rates: Vec<Vec<f64>>,
}

impl<'a> Results<'a> {
    fn pairs(&self) -> Vec<(Endpoint<'a>, Endpoint<'a>, f64)> {
        let ends = iproduct!(&self.senders, &self.receivers);
        ends.zip(self.rates.concat()).map(|((&from, &to), rate)| (from, to, rate)).collect()
    }

    fn matrix(&self, copies: Copies) -> Table {
        let (starts, ranks) = (rank_starts(&self.senders), rank_cells(&self.senders));
        let barred = starts.iter().copied().chain([ranks.len()]).map(|at| at + 3);
        let mut table = Table::with_bars([0, 1].into_iter().chain(barred));
        table.rule();
        table.row(labelled([copies.corner(), "", ""], ranks.clone()));
        table.rule();
        table.row(labelled(
            ["", " NIC Device ", ""],
            self.receivers.iter().map(|to| to.name_cell()),
        ));
        table.row(labelled(
            ["", "", " Mem Device "],
            self.receivers.iter().map(|to| to.memory_cell()),
        ));
        for (at, (from, rates)) in self.senders.iter().zip(&self.rates).enumerate() {
            if starts.contains(&at) {
                table.rule();
            }
            let cells = rates.iter().map(|&rate| rate_cell(Some(rate)));
            table.row(labelled([&ranks[at], &from.name_cell(), &from.memory_cell()], cells));
        }
        table.rule();
        table
    }

    fn list(&self) -> Table {
        let mut table = Table::with_bars([0, 3, 6, 7]);
        let headings =
            ["SRC Rank", "SRC NIC", "SRC MEM", "DST Rank", "DST NIC", "DST MEM", "bw (GB/s)"];
        table.rule();
        table.row(headings.map(|heading| format!(" {heading} ")));
        for of_sender in self.pairs().chunks(self.receivers.len()) {
            table.rule();
            for &(from, to, rate) in of_sender {
                let ends =
                    [from, to].map(|end| [end.rank_cell(), end.name_cell(), end.memory_cell()]);
                table.row(ends.into_iter().flatten().chain([rate_cell(Some(rate))]));
            }
        }
        table.rule();
        table
    }

    fn extremes(&self) -> Table {
        let mut pairs = self.pairs();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2));
        let name = |end: Endpoint| format!(" R{:02}:{} ", end.rank(), end.name);
        let cells = |&(from, to, rate)| [rate_cell(Some(rate)), name(from), name(to)];
        let headings =
            |kind| [format!(" {kind} Bandwidth (GB/s) "), " Src ".into(), " Dst ".into()];
        let mut table = Table::with_bars(0..=6);
        table.rule();
        table.row(["Fastest", "Slowest"].map(headings).concat());
        table.rule();
        for (fast, slow) in pairs.iter().zip(pairs.iter().rev()).take(RANKED_PAIRS) {
            table.row([fast, slow].map(cells).concat());
        }
        table.rule();
        table
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn rounds_cover_each_pair_once_and_no_nic_sends_or_receives_twice_in_one() {
        for (ranks, nics_at_once) in (1..=6).zip([4, 2, 1].repeat(2)) {
            let rounds = rounds(ranks, 4, ranks, nics_at_once);
            for round in &rounds {
                let (from, to): (HashSet<_>, HashSet<_>) = round.iter().copied().unzip();
                assert_eq!((from.len(), to.len()), (round.len(), round.len()));
            }
            let (pairs, expected) = (rounds.concat(), 16 * ranks * ranks);
            assert_eq!((pairs.len(), HashSet::<_>::from_iter(pairs).len()), (expected, expected));
        }
    }
}
