//! The verdicts of all nodes, and the cluster's report that they make.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::amendment::Amendment;
use super::verdict::{add_path, apply_strictness};
use super::{like_nodes, waivers};
use crate::error::{Error, Result};
use crate::plan::check::Criteria;
use crate::plan::check::gpus::ACROSS_NODES;
use crate::plan::fabric::Inventory;
use crate::report::{
    Check, CheckedNode, CheckedPath, Command, Culprit, PathKind, PathVerdict, Rank, Report, Scope,
    Status, Untested,
};

/// Beyond this many nodes, drafts leave out the paths that passed.
const MAX_NODES_IN_FULL: usize = 64;

/// What a node tells of its own report.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct NodeVerdict {
    pub node: CheckedNode,
    culprits: Vec<Culprit>,
    checked_bytes: u64,
}

impl NodeVerdict {
    pub(crate) fn of(report: &Report, rank: u32) -> Self {
        let culprits =
            report.culprits.iter().map(|culprit| Culprit { rank, ..culprit.clone() }).collect();
        Self {
            node: CheckedNode::of(report, rank),
            culprits,
            checked_bytes: report.checked_bytes(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Roster {
    /// Each with the status that it last told of.
    pub ranks: Vec<Rank>,
    verdicts: BTreeMap<u32, NodeVerdict>,
    /// Why each of the ranks that are gone is.
    pub lost: BTreeMap<u32, Error>,
    /// What belongs to no node.
    pub shared: Amendment,
}

impl Roster {
    pub(crate) fn new(ranks: Vec<Rank>) -> Self {
        Self { ranks, ..Self::default() }
    }

    pub(crate) fn enter(&mut self, rank: u32, mut verdict: NodeVerdict) {
        (verdict.node.rank, self.ranks[rank as usize].status) = (rank, verdict.node.status);
        self.verdicts.insert(rank, verdict);
    }

    /// As [`Self::enter`], with no more than a draft needs.
    pub(crate) fn enter_in_short(&mut self, rank: u32, verdict: &NodeVerdict) {
        let mut verdict = verdict.clone();
        if self.ranks.len() > MAX_NODES_IN_FULL {
            verdict.node.paths.retain(|path| path.verdict != PathVerdict::Pass);
            verdict.node.paths.shrink_to_fit();
        }
        self.enter(rank, verdict);
    }

    pub(crate) fn statuses(&self) -> Vec<Status> {
        let of_loss =
            |rank: &Rank| self.lost.get(&rank.rank).map_or(Status::Skipped, Error::status);
        self.ranks.iter().map(|rank| rank.status.worse(of_loss(rank))).collect()
    }

    /// `report` is that of rank 0, whose own tests and snapshot it keeps.
    pub(crate) fn into_report(mut self, mut report: Report, criteria: &Criteria) -> Report {
        let statuses = self.statuses();
        self.ranks.iter_mut().zip(statuses).for_each(|(rank, status)| rank.status = status);
        if !self.verdicts.is_empty() || !self.lost.is_empty() {
            self.verdicts.entry(0).or_insert_with(|| NodeVerdict::of(&report, 0));
            report.culprits.clear();
        }
        for (&rank, why) in &self.lost {
            let host = self.ranks[rank as usize].host.clone();
            let blank = CheckedNode { rank, host: host.clone(), ..CheckedNode::default() };
            let verdict = self
                .verdicts
                .entry(rank)
                .or_insert_with(|| NodeVerdict { node: blank, ..NodeVerdict::default() });
            verdict.node.status = self.ranks[rank as usize].status;
            let what = if verdict.node.paths.is_empty() { "the whole node" } else { "fabric" };
            verdict.node.untested.push(Untested::new(what, "its rank was lost"));
            let (text, serial) = (format!("the whole host: {why}"), verdict.node.serial.clone());
            verdict.culprits.push(Culprit {
                host,
                rank,
                status: why.status(),
                text,
                serial,
                ..Culprit::default()
            });
        }
        let check = report.check.get_or_insert_default();
        (check.fabric, check.cluster_culprits) = (self.shared.fabric, Vec::new());
        if !self.verdicts.is_empty() {
            check.checked_bytes =
                self.verdicts.values().map(|one| one.checked_bytes).fold(0, u64::saturating_add);
        }
        for verdict in self.verdicts.into_values() {
            Culprit::merge(&mut report.culprits, verdict.culprits);
            check.nodes.push(verdict.node);
        }
        let mut statuses: Vec<_> = self.ranks.iter().map(|rank| rank.status).collect();
        for mut path in self.shared.paths {
            path.waived = path.verdict != PathVerdict::Corrupt && waivers::covers(criteria, &path);
            apply_strictness(&mut path, criteria);
            statuses.push(path.status());
            add_path(check, path);
        }
        let is_waived = |one: &Culprit| {
            let names = match one.scope {
                Some(Scope::Nccl) => vec![PathKind::Collective.name(), ACROSS_NODES.into()],
                _ => vec![PathKind::Fabric.name()],
            };
            one.status != Status::Corrupt && names.iter().any(|name| criteria.waives(name))
        };
        let shared = self.shared.culprits.into_iter().filter(|one| !is_waived(one));
        Culprit::merge(
            &mut report.culprits,
            shared.inspect(|one| statuses.push(one.status)).collect(),
        );
        Culprit::sort_worst_first(&mut report.culprits);
        report.notes.extend(self.shared.notes);
        Report {
            status: statuses.into_iter().fold(report.status, Status::worse),
            ranks: self.ranks,
            ..report
        }
    }
}

/// The report of a cluster, from those that its nodes saved one by one.
#[derive(Default)]
pub(crate) struct SavedNodes {
    first: Option<Report>,
    roster: Roster,
    inventories: Vec<Inventory>,
    /// Whether any node was checked without `--strict`.
    is_lenient: bool,
}

impl SavedNodes {
    pub(crate) fn add(&mut self, mut report: Report) -> Result<()> {
        if report.kind() != Some(Command::Check) || !report.nodes().is_empty() {
            let what = if report.nodes().is_empty() {
                format!("`{}`", report.full_command())
            } else {
                "a whole cluster".into()
            };
            return Err(Error::input(format!(
                "it is a report of {what}; only those of `check` on one node each make one page"
            )));
        } else if self.roster.ranks.iter().any(|rank| rank.host == report.host) {
            return Err(Error::input(format!(
                "it is a second report of {}; keep one for each host",
                report.host
            )));
        }
        let rank = self.roster.ranks.len() as u32;
        self.roster.ranks.push(Rank { rank, host: report.host.clone(), ..Rank::default() });
        self.is_lenient |= !report.options.contains_key("strict");
        // Nodes that were checked together have been compared already.
        let was_alone = report.ranks.is_empty() && report.check.is_some();
        self.inventories.extend(was_alone.then(|| Inventory::of(&report.system, rank, None)));
        self.roster.enter(rank, NodeVerdict::of(&report, rank));
        let (shared, Check { fabric, cluster_culprits, .. }) =
            (&mut self.roster.shared, report.check.take().unwrap_or_default());
        Culprit::merge(&mut shared.culprits, cluster_culprits);
        for mut test in fabric {
            let (mut links, ports) =
                (std::mem::take(&mut test.links), std::mem::take(&mut test.ports));
            links.retain(|link| link.from == report.host);
            shared.test_by(&test).links.extend(links);
            shared.test_by(&test).ports.extend(ports);
        }
        let first = self.first.get_or_insert_with(|| Report {
            options: report.options.clone(),
            labels: report.labels.clone(),
            started: report.started.clone(),
            ..Report::blank(Command::Check)
        });
        first.options.retain(|flag, value| report.options.get(flag) == Some(value));
        first.labels.retain(|key, value| report.labels.get(key) == Some(value));
        first.elapsed_seconds = first.elapsed_seconds.max(report.elapsed_seconds);
        Ok(())
    }

    pub(crate) fn into_report(mut self) -> Option<Report> {
        let first = self.first?;
        let waive = first.options.get("waive").map(|list| waivers::split(list)).unwrap_or_default();
        let criteria = Criteria { waive, ..Criteria::default() };
        for (rank, mut finding, culprits) in
            like_nodes::findings(&Vec::from_iter(&self.inventories), !self.is_lenient)
        {
            let Some(mut verdict) = self.roster.verdicts.remove(&rank) else { continue };
            finding.waived = criteria.waives(&finding.rule);
            if finding.fails() {
                verdict.node.status = verdict.node.status.worse(Status::Fail);
                let is_new =
                    |new: &Culprit| verdict.culprits.iter().all(|known| known.device != new.device);
                verdict.culprits.extend(culprits.into_iter().filter(is_new).collect::<Vec<_>>());
            }
            verdict.node.findings.push(finding);
            self.roster.enter(rank, verdict);
        }
        Some(self.roster.into_report(first, &criteria))
    }
}

/// Stands for a kind of path between ranks that could not be measured.
pub(crate) fn unmeasured(kind: PathKind, name: String, why: impl Into<String>) -> CheckedPath {
    CheckedPath { name, kind, cause: Some(why.into()), ..CheckedPath::default() }
}
