//! The fewest parts that explain every confirmed bad result.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::{Evidence, RECEIVE, SEND, best, confirmations, is_damaged};
use super::{CONFIRMING_ROUNDS, Outcome, Sample};
use crate::judge::outliers::LEAST_SHARE_OF_BEST;
use crate::report::Direction;
use crate::stats::median;

/// A slow link counts once it was slow by itself this often, and a dead one at once.
const LEAST_CONFIRMATIONS: usize = 2;
/// Among more links than this, chance slows some that often, so it takes every confirming round.
const FEW_LINKS: usize = 200;
/// This many bad links of one port are that port's fault, although it had a good one.
const MANY_LINKS: usize = 3;
/// This many neighbouring hosts with the same fault on one rail share a switch.
const MANY_NEIGHBOURS: usize = 4;

/// By ranks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// Its port on the cause's one rail.
    Port(u32),
    Host(u32),
    /// The path between two hosts, or either of them if there is no third.
    Pair([u32; 2]),
    /// The cause's one rail, on these hosts.
    Rail(Vec<u32>),
    /// The links between these hosts and the rest.
    Groups(Vec<u32>),
    Fabric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symptom {
    /// Under the floor, as are all its equals.
    UnderFloor,
    Slow,
    Lossy,
    Dead,
    Damaged,
}

#[derive(Clone, Debug)]
pub(super) struct Cause<'a> {
    pub part: Part,
    /// For a pair, as its first host sees it.
    pub direction: Option<Direction>,
    pub symptom: Symptom,
    /// The bad results that it explains, each with its rail.
    pub samples: Vec<(usize, &'a Sample)>,
}

impl Cause<'_> {
    pub(super) fn rails(&self) -> BTreeSet<usize> {
        self.samples.iter().map(|(rail, _)| *rail).collect()
    }
}

/// Also counts the links that were slow only while all others ran.
pub(super) fn find<'a>(rails: &[Evidence<'a>]) -> (Vec<Cause<'a>>, usize) {
    let (mut causes, mut congested) = (Vec::new(), 0);
    for (index, evidence) in rails.iter().enumerate() {
        let mut rail = OfRail { index, evidence, causes: Vec::new(), accused: BTreeSet::new() };
        rail.explain_damage();
        congested += rail.explain_rates();
        rail.explain_floor(rails);
        causes.extend(if rails.len() > 1 { rail.with_switches() } else { rail.causes });
    }
    (across_rails(causes, rails), congested)
}

struct OfRail<'a, 'b> {
    index: usize,
    evidence: &'b Evidence<'a>,
    causes: Vec<Cause<'a>>,
    accused: BTreeSet<usize>,
}

impl<'a> OfRail<'a, '_> {
    fn rank(&self, end: usize) -> u32 {
        self.evidence.rail.endpoints[end].rank
    }

    fn ranks(&self, ends: impl Iterator<Item = usize>) -> Vec<u32> {
        ends.map(|end| self.rank(end)).collect()
    }

    fn samples_of(&self, links: &[[usize; 2]]) -> Vec<&'a Sample> {
        links.iter().flat_map(|ends| self.evidence.by_link[ends].iter().copied()).collect()
    }

    /// `end` is the one by which the direction is told.
    fn add(&mut self, part: Part, end: Option<usize>, samples: Vec<&'a Sample>) {
        let has_role = |role: usize| samples.iter().all(|sample| Some(sample.ends[role]) == end);
        let direction = [(SEND, Direction::Send), (RECEIVE, Direction::Receive)]
            .into_iter()
            .find(|&(role, _)| has_role(role));
        let lossy =
            samples.iter().filter(|sample| self.evidence.reference.is_lossy(sample)).count();
        let rated = samples.iter().filter(|sample| sample.gb_per_s().is_some()).count();
        let symptom = match rated {
            _ if samples.iter().any(is_damaged) => Symptom::Damaged,
            0 => Symptom::Dead,
            _ if 2 * lossy > rated => Symptom::Lossy,
            _ => Symptom::Slow,
        };
        self.accused.extend(end.filter(|_| matches!(part, Part::Port(_))));
        let samples = samples.into_iter().map(|sample| (self.index, sample)).collect();
        self.causes.push(Cause {
            part,
            direction: direction.map(|(_, way)| way),
            symptom,
            samples,
        });
    }

    fn add_pairs(&mut self, samples: Vec<&'a Sample>) {
        let mut pairs = BTreeMap::<_, Vec<_>>::new();
        for sample in samples {
            let mut ends = sample.ends;
            ends.sort_by_key(|&end| self.rank(end));
            pairs.entry(ends).or_default().push(sample);
        }
        for (ends, samples) in pairs {
            self.add(Part::Pair(ends.map(|end| self.rank(end))), Some(ends[0]), samples);
        }
    }

    fn tested(&self) -> impl Iterator<Item = usize> {
        let ports = &self.evidence.by_port;
        (0..ports.len()).filter(|&end| ports[end].iter().any(|samples| !samples.is_empty()))
    }

    /// The whole rail, or the pair if it has only two hosts.
    fn add_all(&mut self, samples: Vec<&'a Sample>) {
        match self.ranks(self.tested()) {
            ranks if ranks.len() > 2 => self.add(Part::Rail(ranks), None, samples),
            _ => self.add_pairs(samples),
        }
    }

    fn explain_damage(&mut self) {
        let (ports, rest) = self.evidence.damage();
        let pairs: BTreeSet<_> = self
            .evidence
            .by_link
            .iter()
            .map(|(&[a, b], all)| ([a.min(b), a.max(b)], all.iter().any(is_damaged)))
            .collect();
        let is_everywhere = pairs.iter().all(|&(ends, _)| pairs.contains(&(ends, true)));
        if is_everywhere && !pairs.is_empty() {
            return self
                .add_all(ports.into_iter().flat_map(|(_, samples)| samples).chain(rest).collect());
        }
        for (end, samples) in ports {
            self.add(Part::Port(self.rank(end)), Some(end), samples);
        }
        self.add_pairs(rest);
    }

    /// Returns how many links were low and are not held against anything.
    fn explain_rates(&mut self) -> usize {
        let evidence = self.evidence;
        let mut low = evidence.low_links();
        if !low.is_empty() && !evidence.is_cleared.as_flattened().contains(&true) {
            self.add_all(self.samples_of(&low));
            return 0;
        }
        let has_few_links = evidence.by_link.len() <= FEW_LINKS;
        let needed = if has_few_links { LEAST_CONFIRMATIONS } else { CONFIRMING_ROUNDS };
        let is_lasting = |ends: &[usize; 2]| {
            let samples = &evidence.by_link[ends];
            best(samples).is_none() || confirmations(samples) >= needed
        };
        let level = self.explain_groups(&mut low, &is_lasting);
        for end in self.tested().collect::<Vec<_>>() {
            let roles = evidence.suspect_roles(end).into_iter();
            let samples = roles.flat_map(|role| evidence.by_port[end][role].iter().copied());
            let samples: Vec<_> = samples.filter(|sample| !is_damaged(sample)).collect();
            // It may never have met a host of its own group.
            let is_cut_off =
                level.is_some_and(|level| best(&samples) >= Some(LEAST_SHARE_OF_BEST * level));
            if !samples.is_empty() && !is_cut_off && !self.accused.contains(&end) {
                self.add(Part::Port(self.rank(end)), Some(end), samples);
            }
        }
        let is_explained = |ends: &[usize; 2]| ends.iter().any(|end| self.accused.contains(end));
        low.retain(|ends| !is_explained(ends));
        let mut lasting: Vec<_> = low.extract_if(.., |ends| is_lasting(ends)).collect();
        let mut partners = BTreeMap::<usize, BTreeSet<usize>>::new();
        for &[from, to] in &lasting {
            partners.entry(from).or_default().insert(to);
            partners.entry(to).or_default().insert(from);
        }
        for (end, _) in partners.into_iter().filter(|(_, partners)| partners.len() >= MANY_LINKS) {
            let own: Vec<_> = lasting.extract_if(.., |ends| ends.contains(&end)).collect();
            if !own.is_empty() {
                self.add(Part::Port(self.rank(end)), Some(end), self.samples_of(&own));
            }
        }
        self.add_pairs(self.samples_of(&lasting));
        let was_congested =
            |samples: &&Vec<&Sample>| evidence.are_low(&samples[..1]) && !evidence.are_low(samples);
        low.len() + evidence.by_link.values().filter(was_congested).count()
    }

    /// Takes the links between sets of hosts out of `low`, if those are at fault, and gives their rate.
    fn explain_groups(
        &mut self,
        low: &mut Vec<[usize; 2]>,
        is_lasting: &dyn Fn(&[usize; 2]) -> bool,
    ) -> Option<f64> {
        let components = self.evidence.components();
        let mut place = vec![None; self.evidence.by_port.len()];
        for (index, component) in components.iter().enumerate() {
            component.iter().for_each(|&end| place[end] = Some(index));
        }
        let crosses = |&[from, to]: &[usize; 2]| {
            self.evidence.are_cleared([from, to]) && place[from] != place[to]
        };
        let lasting = low.iter().filter(|ends| crosses(ends) && is_lasting(ends));
        let pairs: BTreeSet<_> = lasting.map(|&[a, b]| [a.min(b), a.max(b)]).collect();
        let is_common = |end: &usize| pairs.iter().all(|pair| pair.contains(end));
        if pairs.first().is_none_or(|pair| pair.iter().any(is_common)) {
            return None;
        }
        let cut: Vec<_> = low.extract_if(.., |ends| crosses(ends)).collect();
        let rates: Vec<_> =
            cut.iter().filter_map(|ends| best(&self.evidence.by_link[ends])).collect();
        let mut apart = components[1..].concat();
        apart.sort_unstable();
        self.add(Part::Groups(self.ranks(apart.into_iter())), None, self.samples_of(&cut));
        median(&rates)
    }

    /// A class that is under its floor as a whole is at fault unless a pair reached the floor alone.
    fn explain_floor(&mut self, rails: &[Evidence]) {
        let Evidence { rail, reference, by_link, .. } = self.evidence;
        let slow_class = |end| reference.class(rail, end).filter(|class| class.is_under_floor());
        let Some((end, class)) = self.tested().find_map(|end| Some((end, slow_class(end)?))) else {
            return;
        };
        let is_alike = |evidence: &Evidence, ends: [usize; 2]| {
            ends.iter().all(|&at| evidence.rail.endpoints[at].class == rail.endpoints[end].class)
        };
        let reaches_floor = |evidence: &Evidence| {
            let mut alone = evidence
                .by_link
                .values()
                .flatten()
                .filter(|one| one.is_confirmation && is_alike(evidence, one.ends));
            alone.any(|sample| sample.gb_per_s() >= class.floor_gb_per_s)
        };
        let samples = by_link.values().flatten().copied();
        let samples: Vec<_> = samples
            .filter(|one| is_alike(self.evidence, one.ends) && reference.is_good(rail, one))
            .collect();
        if !samples.is_empty() && !rails.iter().any(reaches_floor) {
            let known = self.causes.len();
            self.add_all(samples);
            self.causes[known..].iter_mut().for_each(|cause| cause.symptom = Symptom::UnderFloor);
        }
    }

    /// The causes, with the like faults of neighbouring ports as one of their switch.
    fn with_switches(self) -> Vec<Cause<'a>> {
        let endpoints = &self.evidence.rail.endpoints;
        let places: BTreeMap<_, _> =
            endpoints.iter().enumerate().map(|(at, end)| (end.rank, at)).collect();
        let place = |cause: &Cause| {
            if let Part::Port(rank) = cause.part { Some(places[&rank]) } else { None }
        };
        let mut causes = self.causes;
        causes.sort_by_key(place);
        let are_neighbours = |a: &Cause, b: &Cause| {
            place(a)
                .zip(place(b))
                .is_some_and(|(a, b)| a + 1 == b && endpoints[a].group == endpoints[b].group)
                && (a.symptom, a.direction) == (b.symptom, b.direction)
        };
        let merged = |run: &[Cause<'a>]| {
            let group = place(&run[0]).and_then(|at| endpoints[at].group.as_ref());
            let is_whole_group = run.len() > 1
                && group.is_some()
                && endpoints.iter().filter(|end| end.group.as_ref() == group).count() == run.len();
            if run.len() < MANY_NEIGHBOURS && !is_whole_group {
                return run.to_vec();
            }
            let ranks = run.iter().filter_map(place).map(|at| endpoints[at].rank).collect();
            let samples = run.iter().flat_map(|cause| cause.samples.clone()).collect();
            vec![Cause { part: Part::Rail(ranks), samples, ..run[0].clone() }]
        };
        causes.chunk_by(are_neighbours).flat_map(merged).collect()
    }
}

/// Joins the causes that all rails share, and those of one pair or one cut on several.
fn across_rails<'a>(causes: Vec<Cause<'a>>, rails: &[Evidence]) -> Vec<Cause<'a>> {
    let mut rails_of = BTreeMap::<u32, usize>::new();
    rails
        .iter()
        .flat_map(|one| &one.rail.endpoints)
        .for_each(|end| *rails_of.entry(end.rank).or_default() += 1);
    let mut by_part = BTreeMap::<_, Vec<_>>::new();
    for cause in causes {
        let whole = match &cause.part {
            &Part::Port(rank) => Part::Host(rank),
            Part::Rail(_) => Part::Fabric,
            Part::Groups(_) => Part::Groups(Vec::new()),
            other => other.clone(),
        };
        by_part.entry((whole, cause.symptom == Symptom::Damaged)).or_default().push(cause);
    }
    let join = |((whole, _), all): ((Part, bool), Vec<Cause<'a>>)| {
        let covered: BTreeSet<_> = all.iter().flat_map(Cause::rails).collect();
        let hosts = all.iter().flat_map(|cause| match &cause.part {
            Part::Groups(ranks) | Part::Rail(ranks) => &ranks[..],
            _ => &[],
        });
        let hosts = Vec::from_iter(BTreeSet::from_iter(hosts.copied()));
        let part = match whole {
            Part::Host(rank) if covered.len() < rails_of[&rank].max(2) => return all,
            Part::Fabric if covered.len() < rails.len() => return all,
            Part::Fabric if hosts.len() < rails_of.len() && rails.len() > 1 => Part::Groups(hosts),
            Part::Groups(_) => Part::Groups(hosts),
            whole => whole,
        };
        let direction =
            all[0].direction.filter(|&way| all.iter().all(|cause| cause.direction == Some(way)));
        let symptom = all.iter().map(|cause| cause.symptom).max().unwrap_or(Symptom::Slow);
        vec![Cause {
            part,
            direction,
            symptom,
            samples: all.into_iter().flat_map(|cause| cause.samples).collect(),
        }]
    };
    by_part.into_iter().flat_map(join).collect()
}

/// The words of the first sample that failed.
pub(super) fn reason<'a>(mut samples: impl Iterator<Item = &'a Sample> + Clone) -> Option<&'a str> {
    let damage = samples.clone().find_map(|one| {
        if let Outcome::Damaged(_, text) = &one.outcome { Some(text) } else { None }
    });
    let failure = || {
        samples.find_map(|one| if let Outcome::Dead(why) = &one.outcome { Some(why) } else { None })
    };
    damage.or_else(failure).map(String::as_str)
}
