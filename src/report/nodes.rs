//! The verdicts on the nodes of a check, as a scheduler needs them.

use std::collections::{BTreeMap, HashSet};

use super::{CheckedNode, CheckedPath, Culprit, Direction, PathVerdict, Report, Status};
use crate::system::System;

/// What Slurm shows of a reason is short.
const MAX_REASON_CHARS: usize = 120;

impl CheckedNode {
    /// What a cluster's report keeps of a node's own.
    pub(crate) fn of(report: &Report, rank: u32) -> Self {
        let (check, system) = (report.check.clone().unwrap_or_default(), &report.system);
        Self {
            rank,
            host: report.host.clone(),
            status: report.status,
            // Only its own report has the tests.
            paths: check.paths.into_iter().map(|path| CheckedPath { test: None, ..path }).collect(),
            findings: report
                .findings
                .iter()
                .filter(|one| one.status.is_problem())
                .cloned()
                .collect(),
            untested: check.untested,
            serial: system.serial.clone(),
            cpu_model: system.cpu_model.clone(),
            gpus: system.gpu_models(),
            versions: versions(system),
        }
    }

    /// Whether it is at fault. One that was only busy, or was stopped, is neither good nor bad.
    pub(crate) fn is_rejected(&self) -> bool {
        let is_slow = |path: &CheckedPath| path.verdict == PathVerdict::Slow && !path.waived;
        match self.status {
            Status::Skipped | Status::Pass | Status::Interrupted => false,
            Status::Slow => self.paths.iter().any(is_slow),
            _ => true,
        }
    }

    /// Its host, or its rank if it never told its name.
    pub(crate) fn name(&self) -> String {
        if self.host.is_empty() { format!("rank {}", self.rank) } else { self.host.clone() }
    }
}

/// Those of a card's firmware are listed once for all cards that share them.
fn versions(system: &System) -> BTreeMap<String, String> {
    let mut versions =
        system.survey.as_ref().map(|survey| survey.versions.clone()).unwrap_or_default();
    versions.insert("Linux".into(), system.kernel.clone());
    versions.extend(
        system.gpu_runtime.iter().map(|runtime| ("GPU runtime".into(), runtime.version.clone())),
    );
    let mut firmware = BTreeMap::<_, std::collections::BTreeSet<_>>::new();
    let cards = system.survey.iter().flat_map(|survey| survey.cards.values());
    for (part, version) in cards.flat_map(|card| &card.firmware) {
        firmware.entry(format!("GPU {part}")).or_default().insert(version.as_str());
    }
    versions
        .extend(firmware.into_iter().map(|(part, all)| (part, Vec::from_iter(all).join(" and "))));
    versions
}

impl Report {
    /// The nodes of a cluster's report, and none for any other.
    pub(crate) fn nodes(&self) -> &[CheckedNode] {
        self.check.as_ref().map_or(&[], |check| &check.nodes)
    }

    /// The names of the hosts that passed, and of those that are rejected.
    pub(crate) fn good_and_bad_hosts(&self) -> [Vec<String>; 2] {
        let mut alone = [CheckedNode::of(self, 0)];
        // A draft's status says only that the check has not ended yet.
        if self.notes.iter().any(|note| note.text == super::Note::KILLED)
            && self.culprits.is_empty()
        {
            alone[0].status = Status::Skipped;
        }
        let nodes =
            if self.ranks.len() > 1 || !self.nodes().is_empty() { self.nodes() } else { &alone };
        let hosts = |is_wanted: &dyn Fn(&CheckedNode) -> bool| {
            let mut seen = HashSet::from([""]);
            let wanted = nodes.iter().filter(|node| is_wanted(node) && seen.insert(&node.host));
            wanted.map(|node| node.host.clone()).collect::<Vec<_>>()
        };
        // A host with several ranks is good only if all of them are.
        let doubtful: HashSet<_> = hosts(&|node| node.status != Status::Pass).into_iter().collect();
        let is_whole = self.notes.iter().all(|note| note.code != super::Note::CUT_SHORT);
        // What the hosts share has kept some of their paths from being tested.
        let has_dead_links = self.culprits.iter().any(|one| {
            one.status != Status::Slow
                && matches!(
                    one.scope,
                    Some(super::Scope::Rail | super::Scope::Groups | super::Scope::Fabric)
                )
        });
        [
            hosts(&|node| is_whole && !has_dead_links && !doubtful.contains(&node.host)),
            hosts(&CheckedNode::is_rejected),
        ]
    }

    /// The culprits in one short line, for a scheduler's record of why a node was drained.
    pub(crate) fn drain_reason(&self) -> Option<String> {
        let names_hosts = !self.nodes().is_empty();
        let parts: Vec<_> = self.culprits.iter().map(|one| one.in_short(names_hosts)).collect();
        let line = |shown: usize| {
            let more = (shown < parts.len()).then(|| format!("{} more", parts.len() - shown));
            format!(
                "busmark: {}",
                Vec::from_iter(parts[..shown].iter().cloned().chain(more)).join("; ")
            )
        };
        let lines = (1..=parts.len()).map(line).enumerate();
        lines
            .take_while(|(more, line)| *more == 0 || line.len() <= MAX_REASON_CHARS)
            .last()
            .map(|(_, line)| line)
    }
}

impl Culprit {
    /// Such as `node3 mlx5_0 slow sending`.
    fn in_short(&self, names_host: bool) -> String {
        let host = match self.scope {
            Some(scope) => Some(scope.name().into()),
            None if self.host.is_empty() => Some(format!("rank {}", self.rank)),
            None => names_host.then(|| self.host.clone()),
        };
        let part = self.device.clone().or(host.is_none().then(|| "host".into()));
        let way =
            self.direction.map(|way| if way == Direction::Send { "sending" } else { "receiving" });
        let words = [
            host,
            part,
            Some(self.status.name().into()),
            way.map(Into::into),
            self.peer.as_ref().map(|peer| format!("with {peer}")),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}
