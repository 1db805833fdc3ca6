//! From failed rules and bad paths to the smallest parts that explain them.

mod cover;
mod edges;
mod part;
mod wording;

use edges::{Edge, Family};
use part::Part;

use super::check::Outcome;
use super::check::cause::{holds_back, rules_behind};
use super::doctor::{Diagnosis, SharedPart, Verdict};
use crate::report::{Culprit, Finding, FindingStatus, PathKind, PathVerdict, Status};
use crate::system::System;
use crate::system::survey::Role;

/// This many like devices that all have the same fault have a common cause.
const MANY: usize = 3;

/// A part with what is held against it.
struct Suspect<'a> {
    part: Part,
    /// The failed rules, each with its evidence.
    rules: Vec<(&'a str, &'a str)>,
    edges: Vec<Edge<'a>>,
    /// Bad paths that point to no device.
    paths: Vec<&'a Outcome>,
}

/// The parts that one host's faults point to.
pub(crate) struct Suspects<'a> {
    system: &'a System,
    all: Vec<Suspect<'a>>,
}

impl<'a> Suspects<'a> {
    pub(crate) fn new(system: &'a System) -> Self {
        Self { system, all: Vec::new() }
    }

    fn entry(&mut self, part: Part) -> &mut Suspect<'a> {
        let index = self.all.iter().position(|known| known.part.is(&part)).unwrap_or_else(|| {
            self.all.push(Suspect { part, rules: vec![], edges: vec![], paths: vec![] });
            self.all.len() - 1
        });
        &mut self.all[index]
    }

    fn add_rule(&mut self, part: Part, rule: &'a str, evidence: &'a str) {
        let rules = &mut self.entry(part).rules;
        if !rules.contains(&(rule, evidence)) {
            rules.push((rule, evidence));
        }
    }

    /// Rules name devices directly, so they come before the paths that they may explain.
    pub(crate) fn add_rules(&mut self, diagnoses: impl Iterator<Item = &'a Diagnosis>) {
        let fails = |verdict: &Verdict| verdict.status == FindingStatus::Fail;
        for Diagnosis { rule, verdict } in diagnoses.filter(|one| fails(&one.verdict)) {
            let failed: Vec<_> = verdict.devices.iter().filter(|(_, one)| fails(one)).collect();
            if failed.is_empty() {
                self.add_rule(Part::Host, rule.name, &verdict.evidence);
            }
            for (device, one) in failed {
                let part = self.part_at_fault(device, one, verdict);
                self.add_rule(part, rule.name, &one.evidence);
            }
        }
    }

    fn part_at_fault(&self, device: &str, own: &Verdict, all: &Verdict) -> Part {
        let part = Part::named(self.system, device);
        let role = |device: &str| Some(self.system.survey.as_ref()?.device(device)?.role);
        let alike = all.devices.iter().filter(|(other, one)| {
            one.status != FindingStatus::NotApplicable
                && (role(other) == Some(Role::Gpu)) == (role(device) == Some(Role::Gpu))
        });
        let is_everywhere = alike.clone().count() >= MANY
            && alike.clone().all(|(_, one)| one.evidence == own.evidence);
        let is_runtime = self.system.runtime_failures.iter().any(|one| one.text == own.evidence);
        match &own.shared_part {
            Some(SharedPart::Bridge(address)) => Part::Bridge(address.clone()),
            Some(SharedPart::LinkTo(peer)) => Part::link(part, Part::Gpu(peer.clone())),
            None if is_everywhere || is_runtime => Part::Host,
            None => part,
        }
    }

    /// Hardware that a profile misses is the host's fault, unless a rule has named what is missing.
    pub(crate) fn add_inventory(&mut self, finding: &'a Finding) {
        let mut rules = self.all.iter().flat_map(|suspect| &suspect.rules);
        if !rules.any(|(rule, _)| ["gpu-count", "nic-count", "rdma-port"].contains(rule)) {
            self.add_rule(Part::Host, &finding.rule, &finding.evidence);
        }
    }

    pub(crate) fn add_paths(&mut self, outcomes: &'a [Outcome]) {
        let edges: Vec<_> = outcomes.iter().flat_map(|one| edges::of(one, self.system)).collect();
        for family in Family::ALL {
            let all: Vec<_> = edges.iter().filter(|edge| edge.family == family).collect();
            for verdict in edges::BLAMED {
                let bad = all.iter().copied().filter(|edge| edge.verdict == verdict);
                let open: Vec<_> = bad.filter(|edge| !self.absorbs(edge)).collect();
                for (part, edges) in cover::explain(self.system, &all, open) {
                    self.entry(part).edges.extend(edges.into_iter().cloned());
                }
            }
        }
        let is_blamed = |one: &&Outcome| edges::BLAMED.contains(&edges::verdict(one));
        for outcome in outcomes.iter().filter(is_blamed) {
            let has_edge = |edge: &Edge| std::ptr::eq(edge.outcome, outcome);
            if !edges.iter().any(has_edge) && !self.accounts_for(outcome) {
                self.entry(Part::Host).paths.push(outcome);
            }
        }
    }

    /// Gives a bad edge to a known suspect whose fault would cause it.
    fn absorbs(&mut self, edge: &Edge<'a>) -> bool {
        let system = self.system;
        let explains = |suspect: &&mut Suspect| {
            suspect.part.lies_on(edge, system)
                && suspect.would_cause(edge.outcome, Some(edge.family))
        };
        self.all.iter_mut().find(explains).map(|suspect| suspect.edges.push(edge.clone())).is_some()
    }

    /// Whether a bad path of many devices, or of none, adds nothing to what is known.
    fn accounts_for(&self, outcome: &Outcome) -> bool {
        let is_related = |edge: &Edge| match outcome.path.kind {
            PathKind::AllToAll => matches!(edge.family, Family::Peer | Family::GpuMemory),
            PathKind::HostLinks => edge.family != Family::Peer,
            PathKind::Collective => {
                outcome.path.verdict == PathVerdict::Slow
                    && matches!(edge.family, Family::Peer | Family::GpuMemory | Family::HostLink)
            }
            _ => false,
        };
        self.all.iter().any(|suspect| {
            let has_lost_gpu = suspect.rules.iter().any(|(rule, _)| *rule == "gpu-count");
            suspect.would_cause(outcome, None)
                || suspect.edges.iter().any(is_related)
                || has_lost_gpu && outcome.path.kind.uses_gpu() && outcome.test.is_none()
        })
    }

    pub(crate) fn culprits(&self) -> Vec<Culprit> {
        let mut culprits: Vec<_> =
            self.all.iter().map(|suspect| wording::culprit(suspect, self.system)).collect();
        Culprit::sort_worst_first(&mut culprits);
        culprits
    }
}

impl Suspect<'_> {
    /// Whether what is held against it would give this verdict to a path that it lies on.
    fn would_cause(&self, outcome: &Outcome, family: Option<Family>) -> bool {
        let (verdict, is_host) = (outcome.path.verdict, self.part == Part::Host);
        let is_slow = matches!(verdict, PathVerdict::Slow | PathVerdict::Fail);
        let rules = rules_behind(&outcome.planned, verdict).concat();
        let by_edge = |own: &Edge| match (own.family, family) {
            (Family::HostLink | Family::Nic, Some(Family::GpuNic)) if own.verdict == verdict => {
                true
            }
            _ if own.verdict != verdict || is_host => false,
            _ if !is_slow => true,
            (Family::HostLink, _) => outcome.planned.crosses_pcie,
            (Family::HostMemory, Some(Family::NodeLink)) => true,
            (Family::HostMemory, Some(Family::HostLink | Family::Nic)) => {
                holds_back(own.outcome, outcome)
            }
            _ => false,
        };
        // A setting of the whole host does not hide the one device that damages data.
        self.rules.iter().any(|(rule, _)| rules.contains(rule)) && (is_slow || !is_host)
            || self.edges.iter().any(by_edge)
    }

    fn status(&self) -> Status {
        let verdicts = self.edges.iter().map(|edge| edge.verdict);
        let verdicts = verdicts.chain(self.paths.iter().map(|outcome| outcome.path.verdict));
        let of_rules = if self.rules.is_empty() { Status::Pass } else { Status::Fail };
        verdicts.map(PathVerdict::status).fold(of_rules, Status::worse)
    }
}
