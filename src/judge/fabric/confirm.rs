//! The rounds that measure suspects again, while the rest of the fabric is idle.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::causes::{self, Part, Symptom};
use super::evidence::{Evidence, best, confirmations};
use super::reference::Reference;
use super::{CONFIRMING_ROUNDS, Localizer, Pairing};

/// The cleared partners that a suspect port meets.
const PARTNERS: usize = 2;
/// Of a rail's slow pairs, one for each so many ports is tried again in a round, or else two. More
/// would bring back the congestion that may have slowed them.
const PORTS_FOR_EACH_SLOW_PAIR: usize = 8;
/// Where no port of a rail is cleared, this many pairs stand for all.
const PAIRS_OF_A_BAD_RAIL: usize = 2;

/// `round` counts the confirming rounds from 0.
pub(super) fn round(test: &Localizer, round: usize, random: &mut fastrand::Rng) -> Vec<Pairing> {
    let reference = Reference::of(test);
    let (mut pairings, mut probed) = (Vec::new(), BTreeSet::new());
    let mut rails: Vec<_> = test.evidence(&reference).into_iter().enumerate().collect();
    random.shuffle(&mut rails);
    for (rail, evidence) in &rails {
        let is_busy =
            (0..evidence.by_port.len()).map(|end| !test.is_present(*rail, [end; 2])).collect();
        let mut matching = Matching { evidence, rail: *rail, is_busy, pairings: &mut pairings };
        let low_links = evidence.low_links();
        matching.retry_links(&low_links, true);
        matching.match_suspects(round, test.uses_gpus, &low_links, random);
        matching.retry_links(&low_links, false);
        matching.probe_slow_class(&mut probed, random);
    }
    pairings
}

/// The slow pairs that would be blamed although their turn came too late for every confirming round.
pub(super) fn late_pairs(test: &Localizer) -> Vec<Pairing> {
    let reference = Reference::of(test);
    let (rails, mut busy) = (test.evidence(&reference), BTreeSet::new());
    let late = causes::find(&rails).0.into_iter().filter(|cause| {
        let tries = cause.samples.iter().filter(|(_, sample)| sample.is_confirmation).count();
        matches!((&cause.part, cause.symptom), (Part::Pair(_), Symptom::Slow))
            && (1..CONFIRMING_ROUNDS).contains(&tries)
    });
    late.map(|cause| cause.samples[0])
        .filter(|(rail, sample)| sample.ends.iter().all(|&end| busy.insert((*rail, end))))
        .map(|(rail, sample)| Pairing { rail, ends: sample.ends, avoids_gpu: false })
        .collect()
}

/// The partner of a suspect's best result in the roles that are in doubt.
fn best_partner(evidence: &Evidence, suspect: usize) -> Option<usize> {
    let rated = |role: usize| {
        let samples = evidence.by_port[suspect][role].iter();
        samples.filter_map(move |sample| Some((sample.gb_per_s()?, sample.ends[1 - role])))
    };
    let all = evidence.suspect_roles(suspect).into_iter().flat_map(rated);
    all.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, partner)| partner)
}

/// One rail's pairs of a round, while they are chosen.
struct Matching<'a> {
    evidence: &'a Evidence<'a>,
    rail: usize,
    is_busy: Vec<bool>,
    pairings: &'a mut Vec<Pairing>,
}

impl Matching<'_> {
    fn pair(&mut self, ends: [usize; 2], avoids_gpu: bool) -> bool {
        let is_free = ends.iter().all(|&end| !self.is_busy[end]);
        if is_free {
            ends.into_iter().for_each(|end| self.is_busy[end] = true);
            self.pairings.push(Pairing { rail: self.rail, ends, avoids_gpu });
        }
        is_free
    }

    fn match_suspects(
        &mut self,
        round: usize,
        uses_gpus: bool,
        low_links: &[[usize; 2]],
        random: &mut fastrand::Rng,
    ) {
        let evidence = self.evidence;
        let (damaging, unexplained) = evidence.damage();
        let doubtful: BTreeSet<_> = unexplained.iter().flat_map(|sample| sample.ends).collect();
        let is_suspect =
            |end: &usize| doubtful.contains(end) || !evidence.suspect_roles(*end).is_empty();
        let tries = |end: usize| {
            confirmations(&evidence.by_port[end][0]).max(confirmations(&evidence.by_port[end][1]))
        };
        let mut suspects: Vec<_> = (0..self.is_busy.len()).filter(is_suspect).collect();
        suspects.sort_by_key(|&end| tries(end));

        // If the fabric has fallen into groups, a suspect meets another group in each round.
        let mut components = evidence.components();
        components.iter_mut().for_each(|component| random.shuffle(component));
        let first = round % components.len().max(1);
        components.rotate_left(first);
        let is_sound = |end: &usize| !is_suspect(end) && damaging.iter().all(|(bad, _)| bad != end);
        let mut partners: Vec<_> = components.concat().into_iter().filter(is_sound).collect();
        // The ends of a low link are wanted for its own retry.
        let wanted: BTreeSet<_> = low_links.as_flattened().iter().collect();
        partners.sort_by_key(|end| components.len() == 1 && wanted.contains(end));
        if partners.is_empty() {
            // Among three hosts with two faults, a partner may be sound in one direction only.
            partners = components.concat();
        }
        let mut partners = std::collections::VecDeque::from(partners);
        for suspect in suspects {
            let is_confirmed = tries(suspect) >= PARTNERS && !doubtful.contains(&suspect);
            let is_slow = |role: &usize| best(&evidence.by_port[suspect][*role]).is_some();
            let avoids_gpu =
                is_confirmed && uses_gpus && evidence.suspect_roles(suspect).iter().any(is_slow);
            let is_settled = is_confirmed && components.len() == 1;
            if self.is_busy[suspect] || is_settled && !avoids_gpu {
                continue;
            }
            // Its one result within its own group may have been low by chance.
            let own_group =
                best_partner(evidence, suspect).filter(|_| round == 0 && components.len() > 1);
            if own_group.is_some_and(|partner| self.pair([suspect, partner], false)) {
                continue;
            }
            partners.retain(|&end| !self.is_busy[end]);
            let met = |&end: &usize| {
                evidence.by_link.get(&[suspect, end]).map_or(0, |all| 1 + confirmations(all))
            };
            let choices =
                partners.iter().filter(|&&end| end != suspect).take(CONFIRMING_ROUNDS + 6);
            if let Some(partner) = choices.copied().min_by_key(met) {
                self.pair([suspect, partner], avoids_gpu && is_settled);
            }
        }
        for sample in unexplained {
            self.pair(sample.ends, false);
        }
    }

    /// Those that `were_retried` before keep their turn, so that some links get all their tries.
    fn retry_links(&mut self, low_links: &[[usize; 2]], were_retried: bool) {
        let evidence = self.evidence;
        let samples = |ends: &[usize; 2]| &evidence.by_link[ends][..];
        let mut links = low_links.to_vec();
        links.retain(|ends| (confirmations(samples(ends)) > 0) == were_retried);
        // A dead link has no rate, and comes first.
        links.sort_by_key(|ends| {
            (Reverse(confirmations(samples(ends))), best(samples(ends)).map(f64::to_bits))
        });
        let is_bad_rail = !evidence.is_cleared.as_flattened().contains(&true);
        let most = if is_bad_rail {
            PAIRS_OF_A_BAD_RAIL
        } else {
            (self.is_busy.len() / PORTS_FOR_EACH_SLOW_PAIR).max(2)
        };
        let mut taken = if were_retried {
            0
        } else {
            low_links.iter().filter(|ends| confirmations(samples(ends)) > 0).count() / 2
        };
        for ends in links {
            let is_dead = best(samples(&ends)).is_none();
            let is_confirmed = is_dead && confirmations(samples(&ends)) >= PARTNERS;
            if !is_confirmed && (taken < most || is_dead && !is_bad_rail) {
                taken += usize::from(self.pair(ends, false));
            }
        }
    }

    /// One pair of a class whose ports are all under their floor runs by itself.
    fn probe_slow_class(&mut self, probed: &mut BTreeSet<usize>, random: &mut fastrand::Rng) {
        let Evidence { rail, reference, by_link, .. } = self.evidence;
        let is_slow =
            |&end: &usize| reference.class(rail, end).is_some_and(|class| class.is_under_floor());
        let mut links: Vec<_> = by_link
            .keys()
            .filter(|&ends| ends.iter().all(is_slow) && self.evidence.are_cleared(*ends))
            .collect();
        random.shuffle(&mut links);
        for &ends in links {
            let class = rail.endpoints[ends[0]].class;
            if !probed.contains(&class) && self.pair(ends, false) {
                probed.insert(class);
            }
        }
    }
}
