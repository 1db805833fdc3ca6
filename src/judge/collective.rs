//! Finding the part that spoils a collective, by repeating it on smaller groups.
//!
//! A part is a host, or within one host a rank. Each runs alone, if it has several ranks, and then
//! with its two neighbours. What is bad in all of its groups runs once more before it is named.

use itertools::Itertools;

use super::outliers::ReferenceSpeeds;
use crate::error::Result;
use crate::report::CollectiveLibrary;
use crate::system::System;

/// A small group that is this many times as fast as the whole cannot be what holds the whole back.
const MOST_OVER_WHOLE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Symptom {
    Damage,
    /// With the bus bandwidth of the whole.
    Slow(f64),
}

/// What one group gave: its bus bandwidth, or none if it had damage.
pub(crate) type GroupRate = Option<f64>;
/// Runs the collective in groups of parts, of which no two share one.
pub(crate) type Repeat<'a> = &'a mut dyn FnMut(&[Vec<usize>]) -> Result<Vec<GroupRate>>;

#[derive(Debug, PartialEq)]
pub(crate) struct Suspect {
    pub part: usize,
    /// The other part, where only the two together are bad.
    pub peer: Option<usize>,
    pub is_bad_alone: bool,
    /// For a slow one: its rate over that of the best like group.
    pub share_of_best: Option<f64>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Finding {
    Suspects(Vec<Suspect>),
    /// Every smaller group is bad too.
    Everywhere,
    /// No smaller group stands out.
    Nowhere,
}

/// Like groups, with what they gave.
struct Trial {
    symptom: Symptom,
    results: Vec<(Vec<usize>, GroupRate)>,
    speeds: Option<ReferenceSpeeds>,
}

impl Trial {
    fn run(symptom: Symptom, groups: Vec<Vec<usize>>, repeat: Repeat) -> Result<Self> {
        let results = run_apart(groups, repeat)?;
        let speeds = ReferenceSpeeds::of(results.iter().filter_map(|(_, rate)| *rate));
        Ok(Self { symptom, results, speeds })
    }

    fn is_bad(&self, rate: GroupRate) -> bool {
        match (self.symptom, rate.zip(self.speeds)) {
            (Symptom::Slow(whole), Some((rate, speeds))) => {
                speeds.judge(rate, true).is_some() && rate < MOST_OVER_WHOLE * whole
            }
            _ => rate.is_none(),
        }
    }

    fn groups(&self, are_bad: bool) -> impl Iterator<Item = &Vec<usize>> {
        let results = self.results.iter().filter(move |(_, rate)| self.is_bad(*rate) == are_bad);
        results.map(|(group, _)| group)
    }

    /// The first part of each of these groups that is bad once more, with the second as its peer.
    fn confirm(&self, groups: Vec<Vec<usize>>, repeat: Repeat) -> Result<Vec<Suspect>> {
        let suspect = |(group, rate): (Vec<usize>, GroupRate)| {
            let share_of_best = rate.zip(self.speeds).map(|(rate, speeds)| rate / speeds.best);
            let (part, peer) = (group[0], group.get(1).copied());
            Suspect { part, peer, is_bad_alone: peer.is_none(), share_of_best }
        };
        let results = run_apart(groups, repeat)?.into_iter();
        Ok(results.filter(|(_, rate)| self.is_bad(*rate)).map(suspect).collect())
    }
}

/// Runs the groups in as few turns as it can.
fn run_apart(mut groups: Vec<Vec<usize>>, repeat: Repeat) -> Result<Vec<(Vec<usize>, GroupRate)>> {
    let mut results = Vec::new();
    while !groups.is_empty() {
        let mut busy = std::collections::HashSet::new();
        let turn: Vec<_> = groups
            .extract_if(.., |group| {
                let is_free = group.iter().all(|part| !busy.contains(part));
                busy.extend(group.iter().copied().filter(|_| is_free));
                is_free
            })
            .collect();
        let rates = repeat(&turn)?;
        results.extend(turn.into_iter().zip(rates));
    }
    Ok(results)
}

/// `sizes` has the number of ranks of each part.
pub(crate) fn localise(symptom: Symptom, sizes: &[usize], repeat: Repeat) -> Result<Finding> {
    let count = sizes.len();
    let alone: Vec<_> = (0..count).filter(|&part| sizes[part] > 1).map(|part| vec![part]).collect();
    let trial = Trial::run(symptom, alone, repeat)?;
    if trial.results.len() > 1 && trial.groups(false).next().is_none() {
        return Ok(Finding::Everywhere);
    }
    let mut suspects = trial.confirm(trial.groups(true).cloned().collect(), repeat)?;
    if suspects.is_empty() && count > 2 {
        let ring = (0..count).map(|part| vec![part, (part + 1) % count]).collect();
        let trial = Trial::run(symptom, ring, repeat)?;
        let cleared: Vec<_> = trial.groups(false).flatten().copied().sorted().dedup().collect();
        if cleared.is_empty() {
            return Ok(Finding::Everywhere);
        }
        let is_cleared = |part: &usize| cleared.binary_search(part).is_ok();
        let doubtful = (0..count).filter(|part| !is_cleared(part)).zip(cleared.iter().cycle());
        suspects =
            trial.confirm(doubtful.map(|(part, &sound)| vec![part, sound]).collect(), repeat)?;
        suspects.iter_mut().for_each(|suspect| suspect.peer = None);
        // Healthy pairs differ in speed with the way between them, but none damages data.
        let is_odd = |pair: &&Vec<_>| symptom == Symptom::Damage && pair.iter().all(is_cleared);
        suspects
            .extend(trial.confirm(trial.groups(true).filter(is_odd).cloned().collect(), repeat)?);
    }
    Ok(if suspects.is_empty() { Finding::Nowhere } else { Finding::Suspects(suspects) })
}

/// Says so if the library sends through sockets, and this host has something better.
pub(crate) fn needless_sockets(library: &CollectiveLibrary, system: &System) -> Option<String> {
    let ports = system.nics.iter().flat_map(|nic| &nic.ports).filter(|port| port.is_active());
    library.transports.iter().find(|name| name.starts_with("NET/Socket"))?;
    let name = library.version.split(' ').next()?;
    match ports.count() {
        0 => None,
        1 => Some(format!("{name} uses sockets although an RDMA port is active")),
        count => Some(format!("{name} uses sockets although {count} RDMA ports are active")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The suspects and their peers.
    type Named = Vec<(usize, Option<usize>)>;

    /// What was found, and the number of turns.
    fn found(
        symptom: Symptom,
        sizes: &[usize],
        rate: impl Fn(&[usize]) -> GroupRate,
    ) -> (Result<Named, Finding>, usize) {
        let mut turns = 0;
        let finding = localise(symptom, sizes, &mut |groups| {
            assert!(groups.iter().flatten().all_unique());
            turns += 1;
            Ok(groups.iter().map(|group| rate(group)).collect())
        });
        let named = match finding.unwrap() {
            Finding::Suspects(all) => {
                Ok(all.iter().map(|one| (one.part, one.peer)).sorted().collect())
            }
            other => Err(other),
        };
        (named, turns)
    }

    #[test]
    fn any_one_or_two_bad_parts_are_named_and_no_other() {
        for (count, size) in itertools::iproduct!([3, 5, 6, 9], [1, 8]) {
            let two = (0..count).combinations(2).filter(|_| count > 4);
            for bad in (0..count).map(|part| vec![part]).chain(two) {
                let wanted = Ok(bad.iter().map(|&part| (part, None)).collect());
                // Its fault is in its NICs, so it is sound alone.
                let has =
                    |group: &[usize]| group.len() > 1 && group.iter().any(|p| bad.contains(p));
                let sizes = vec![size; count];
                let damaged = found(Symptom::Damage, &sizes, |group| (!has(group)).then_some(9.0));
                let slow =
                    found(Symptom::Slow(2.0), &sizes, |g| Some(if has(g) { 3.0 } else { 9.0 }));
                assert_eq!((&damaged.0, &slow.0), (&wanted, &wanted), "{count} x {size}");
            }
        }
    }

    #[test]
    fn a_thousand_hosts_take_a_few_turns() {
        let by_itself = found(Symptom::Damage, &[8; 1001], |g| (!g.contains(&77)).then_some(9.0));
        assert_eq!(by_itself, (Ok(vec![(77, None)]), 2));
        let pair = found(Symptom::Damage, &[8; 1001], |group| (group != [4, 5]).then_some(9.0));
        assert_eq!(pair, (Ok(vec![(4, Some(5))]), 5));
    }

    #[test]
    fn what_all_or_none_share_blames_no_part() {
        for sizes in [[1; 4], [8; 4]] {
            assert_eq!(found(Symptom::Damage, &sizes, |_| None).0, Err(Finding::Everywhere));
            assert_eq!(found(Symptom::Damage, &sizes, |_| Some(9.0)).0, Err(Finding::Nowhere));
            assert_eq!(found(Symptom::Slow(2.0), &sizes, |_| Some(2.0)).0, Err(Finding::Nowhere));
        }
        // Pairs under one PCIe switch are faster than the others.
        let on_switches = |pair: &[usize]| Some(if pair[0] / 2 == pair[1] / 2 { 9.0 } else { 3.0 });
        assert_eq!(found(Symptom::Slow(2.0), &[1; 8], on_switches).0, Err(Finding::Nowhere));
        let a_little_behind = |g: &[usize]| Some(if g.contains(&1) { 70.0 } else { 90.0 });
        assert_eq!(found(Symptom::Slow(2.0), &[1; 8], a_little_behind).0, Err(Finding::Nowhere));
    }
}
