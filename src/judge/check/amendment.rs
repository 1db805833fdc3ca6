//! What the other nodes show of a node, and how that enters its report.

use serde::{Deserialize, Serialize};

use super::verdict::{add_path, apply_strictness};
use super::waivers;
use crate::plan::check::Criteria;
use crate::report::{
    CheckedPath, CollectiveLibrary, Culprit, FabricTest, Finding, Note, PathKind, PathVerdict,
    Report, Status, Untested,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Amendment {
    pub paths: Vec<CheckedPath>,
    pub untested: Vec<Untested>,
    /// Each with the culprits that it names.
    pub findings: Vec<(Finding, Vec<Culprit>)>,
    /// Those of the paths. One with a scope is the cluster's, and not this node's.
    pub culprits: Vec<Culprit>,
    pub notes: Vec<Note>,
    pub fabric: Vec<FabricTest>,
    pub checked_bytes: u64,
    pub collective_library: Option<CollectiveLibrary>,
}

impl Amendment {
    /// Its part of the test that `summary` describes.
    pub(crate) fn test_by(&mut self, summary: &FabricTest) -> &mut FabricTest {
        let known = self.fabric.iter().position(|test| test.transport == summary.transport);
        self.fabric.extend(known.is_none().then(|| summary.clone()));
        let index = known.unwrap_or(self.fabric.len() - 1);
        &mut self.fabric[index]
    }

    pub(crate) fn apply(self, report: &mut Report, criteria: &Criteria) {
        let check = report.check.get_or_insert_default();
        let known = check.paths.len();
        for mut path in self.paths {
            path.waived = path.verdict != PathVerdict::Corrupt && waivers::covers(criteria, &path);
            apply_strictness(&mut path, criteria);
            report.status = report.status.worse(path.status());
            add_path(check, path);
        }
        let counts = |path: &CheckedPath| {
            matches!(path.kind, PathKind::Fabric | PathKind::Collective)
                && path.status() != Status::Pass
                && path.attempts > 0
        };
        let is_at_fault = check.paths[known..].iter().any(counts);
        check.untested.extend(self.untested);
        check.checked_bytes = check.checked_bytes.saturating_add(self.checked_bytes);
        check.fabric.extend(self.fabric);
        report.notes.extend(self.notes);
        report.collective_library = self.collective_library.or(report.collective_library.take());
        for (mut finding, culprits) in self.findings {
            finding.waived = criteria.waives(&finding.rule);
            if finding.fails() {
                report.status = report.status.worse(Status::Fail);
                culprits.into_iter().for_each(|culprit| add_culprit(report, culprit));
            }
            report.findings.push(finding);
        }
        report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.status.urgency()));
        let (shared, own): (Vec<_>, _) =
            self.culprits.into_iter().partition(|one| one.scope.is_some());
        report.check.get_or_insert_default().cluster_culprits.extend(shared);
        for culprit in
            own.into_iter().filter(|one| is_at_fault && !is_waived(one, report)).collect::<Vec<_>>()
        {
            add_culprit(report, culprit);
        }
        Culprit::sort_worst_first(&mut report.culprits);
    }
}

/// Whether every bad path of a culprit's port is waived.
fn is_waived(culprit: &Culprit, report: &Report) -> bool {
    let Some(device) = &culprit.device else { return false };
    let paths = report.check.iter().flat_map(|check| &check.paths);
    let own = paths.filter(|path| {
        path.kind == PathKind::Fabric && path.name.split(' ').next() == Some(device)
    });
    let mut bad = own.filter(|path| path.verdict > PathVerdict::Marginal).peekable();
    bad.peek().is_some() && bad.all(|path| path.waived)
}

/// Adds a culprit, or its evidence to one that explains it.
fn add_culprit(report: &mut Report, mut new: Culprit) {
    let (system, check) = (&report.system, report.check.get_or_insert_default());
    let ports = check.fabric.iter().flat_map(|test| &test.ports);
    let memory = ports
        .clone()
        .find(|port| port.name.is_some() && port.name == new.device)
        .map(|port| &port.memory);
    let is_nic =
        |name: &Option<String>| system.nics.iter().any(|nic| Some(&nic.name) == name.as_ref());
    let has_interface = |nic: &str| {
        let mut setups = system.survey.iter().flat_map(|survey| &survey.ports);
        setups.any(|(port, setup)| {
            port.split(':').next() == Some(nic)
                && setup.interface.is_some()
                && setup.interface == new.device
        })
    };
    let explains = |known: &&mut Culprit| match (&known.device, &new.device) {
        _ if new.peer.is_some() => known.peer == new.peer && known.host == new.host,
        (None, None) => known.peer.is_none(),
        // MPI takes whichever NICs it likes.
        (Some(_), None) => new.status != Status::Fail && is_nic(&known.device),
        (None, Some(_)) => {
            known.peer.is_none() && known.status == new.status && new.status != Status::Fail
        }
        (Some(device), Some(_)) => {
            known.device == new.device
                || known.peer == new.device
                || has_interface(device)
                || Some(device) == memory && known.status == new.status && known.peer.is_none()
        }
    };
    if let Some(known) = report.culprits.iter_mut().find(explains) {
        (known.status, known.text) =
            (known.status.worse(new.status), format!("{}; also {}", known.text, new.text));
        known.direction =
            known.direction.filter(|&way| new.direction.is_none_or(|other| other == way));
        return;
    }
    let is_sound = |path: &CheckedPath| {
        path.kind == PathKind::Nic
            && Some(&path.name) == new.device.as_ref()
            && path.verdict == PathVerdict::Pass
    };
    if new.peer.is_none()
        && new.status != Status::Corrupt
        && memory.is_some()
        && check.paths.iter().any(is_sound)
    {
        new.text += "; its loopback is sound, which clears its PCIe link";
    }
    new.serial = system.serial.clone().filter(|_| !is_nic(&new.device));
    report.culprits.push(new);
}
