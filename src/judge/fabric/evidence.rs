//! What the samples of one rail show of each port and of each pair.

use std::collections::{BTreeMap, BTreeSet};

use super::reference::Reference;
use super::{Outcome, Sample};
use crate::plan::fabric::Rail;

/// A port's role in a sample, which is its index in the sample's ends.
pub(super) const SEND: usize = 0;
pub(super) const RECEIVE: usize = 1;

pub(super) struct Evidence<'a> {
    pub rail: &'a Rail,
    pub reference: &'a Reference,
    /// The samples of each endpoint, by its role in them.
    pub by_port: Vec<[Vec<&'a Sample>; 2]>,
    /// Whether each endpoint has had a good result in each role.
    pub is_cleared: Vec<[bool; 2]>,
    /// The samples from each sender to each receiver.
    pub by_link: BTreeMap<[usize; 2], Vec<&'a Sample>>,
    /// The samples that avoided GPU memory, which count only as a hint at the cause.
    pub without_gpu: Vec<&'a Sample>,
}

pub(super) fn is_damaged(sample: &&Sample) -> bool {
    matches!(sample.outcome, Outcome::Damaged(..))
}

pub(super) fn confirmations(samples: &[&Sample]) -> usize {
    samples.iter().filter(|sample| sample.is_confirmation).count()
}

pub(super) fn best(samples: &[&Sample]) -> Option<f64> {
    samples.iter().filter_map(|sample| sample.gb_per_s()).reduce(f64::max)
}

impl<'a> Evidence<'a> {
    pub(super) fn new(rail: &'a Rail, samples: &'a [Sample], reference: &'a Reference) -> Self {
        let count = rail.endpoints.len();
        let (by_port, is_cleared) = (vec![Default::default(); count], vec![[false; 2]; count]);
        let (without_gpu, usual) = samples.iter().partition(|sample| sample.avoids_gpu);
        let mut evidence =
            Self { rail, reference, by_port, is_cleared, by_link: BTreeMap::new(), without_gpu };
        for sample in usual {
            evidence.by_link.entry(sample.ends).or_default().push(sample);
            for (role, end) in sample.ends.into_iter().enumerate() {
                evidence.by_port[end][role].push(sample);
                evidence.is_cleared[end][role] |= reference.is_good(rail, sample);
            }
        }
        evidence
    }

    /// Whether all are intact, and none is good.
    pub(super) fn are_low(&self, samples: &[&Sample]) -> bool {
        let is_low =
            |sample: &&Sample| !is_damaged(sample) && !self.reference.is_good(self.rail, sample);
        !samples.is_empty() && samples.iter().all(is_low)
    }

    /// The roles in which a port has no good result, although a partner has had one with others.
    pub(super) fn suspect_roles(&self, end: usize) -> Vec<usize> {
        let is_suspect = |&role: &usize| {
            let mut intact = self.by_port[end][role].iter().filter(|sample| !is_damaged(sample));
            !self.is_cleared[end][role]
                && intact.any(|sample| self.is_cleared[sample.ends[1 - role]][1 - role])
        };
        [SEND, RECEIVE].into_iter().filter(is_suspect).collect()
    }

    /// The links that are low although neither port is a suspect.
    pub(super) fn low_links(&self) -> Vec<[usize; 2]> {
        let low =
            self.by_link.iter().filter(|(_, samples)| self.are_low(samples)).map(|(&ends, _)| ends);
        low.filter(|ends| ends.iter().all(|&end| self.suspect_roles(end).is_empty())).collect()
    }

    pub(super) fn are_cleared(&self, [from, to]: [usize; 2]) -> bool {
        self.is_cleared[from][SEND] && self.is_cleared[to][RECEIVE]
    }

    /// The cleared ports in sets that reach one another at the full rate, largest first.
    pub(super) fn components(&self) -> Vec<Vec<usize>> {
        let low: BTreeSet<_> = self.low_links().into_iter().collect();
        let mut neighbours = vec![Vec::new(); self.by_port.len()];
        for (&[from, to], samples) in &self.by_link {
            if !low.contains(&[to, from])
                && samples.iter().any(|one| self.reference.is_good(self.rail, one))
            {
                neighbours[from].push(to);
                neighbours[to].push(from);
            }
        }
        let mut is_placed: Vec<_> =
            self.is_cleared.iter().map(|roles| !roles.contains(&true)).collect();
        let mut components = Vec::new();
        for first in 0..is_placed.len() {
            let (mut component, mut open) = (Vec::new(), vec![first]);
            while let Some(end) = open.pop() {
                if !std::mem::replace(&mut is_placed[end], true) {
                    component.push(end);
                    open.extend(&neighbours[end]);
                }
            }
            components.extend((!component.is_empty()).then_some(component));
        }
        components.sort_by_key(|component| std::cmp::Reverse(component.len()));
        components
    }

    /// The ports that damage follows from partner to partner, each with its samples, and the damaged
    /// samples that are left. Damage is sporadic, so a clean result clears nobody.
    pub(super) fn damage(&self) -> (Vec<(usize, Vec<&'a Sample>)>, Vec<&'a Sample>) {
        let mut open: Vec<_> =
            self.by_link.values().flatten().copied().filter(is_damaged).collect();
        let mut ports = Vec::new();
        loop {
            let mut partners = BTreeMap::<usize, BTreeSet<usize>>::new();
            for &Sample { ends: [from, to], .. } in open.iter().copied() {
                partners.entry(from).or_default().insert(to);
                partners.entry(to).or_default().insert(from);
            }
            let most = partners.into_iter().max_by_key(|(_, partners)| partners.len());
            let Some((end, _)) = most.filter(|(_, partners)| partners.len() > 1) else {
                return (ports, open);
            };
            ports.push((end, open.extract_if(.., |sample| sample.ends.contains(&end)).collect()));
        }
    }
}
