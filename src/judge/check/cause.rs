//! Tying a slow or corrupt path to its likely cause.

use super::is_behind;
use crate::judge::doctor::Diagnosis;
use crate::report::{CheckedPath, FaultKind, PathKind, PathVerdict, Test};

/// Others' share of the CPUs from which a host counts as busy.
const BUSY_HOST: f64 = 0.2;
/// A faulty path is slow every time. One whose best iteration is this much faster than its median
/// has competition.
const UNSTEADY: f64 = 1.15;

const OF_PCIE: &[&str] =
    &["pcie-width", "pcie-speed", "pcie-errors", "locality", "pcie-payload", "aspm"];
const OF_CARD: &[&str] = &["throttling", "power-limit", "gpu-ecc"];
const OF_PEERS: &[&str] = &["nvlink", "xgmi", "fabric-manager"];
const OF_ROUTING: &[&str] = &["acs", "iommu"];
const OF_NIC: &[&str] = &["rdma-port", "roce", "relaxed-ordering", "memlock"];
const OF_DAMAGE: &[&str] =
    &["pcie-errors", "gpu-ecc", "nvlink", "xgmi", "driver-faults", "runtime-driver"];

/// What was seen of the host while its paths were measured.
pub(crate) struct Evidence<'a> {
    pub diagnoses: &'a [Diagnosis],
    /// The share of the CPUs that other processes, or the hypervisor, took.
    pub others_cpu_share: Option<f64>,
    /// The PCI addresses of the GPUs that other processes use.
    pub shared_gpus: &'a [String],
}

impl Evidence<'_> {
    /// What these rules hold against these devices, or against the whole host.
    fn problems(&self, rules: &[&[&str]], devices: &[String]) -> Vec<String> {
        let mut problems = Vec::new();
        for rule in rules.concat() {
            let Some(Diagnosis { verdict, .. }) =
                self.diagnoses.iter().find(|d| d.rule.name == rule)
            else {
                continue;
            };
            let on_path = verdict.devices.iter().filter(|(device, _)| devices.contains(device));
            let verdicts =
                on_path.map(|(_, one)| one).chain(verdict.devices.is_empty().then_some(verdict));
            for one in verdicts.filter(|one| one.status.is_problem()) {
                let problem = format!("{} ({rule})", one.evidence);
                if !problems.contains(&problem) {
                    problems.push(problem);
                }
            }
        }
        problems
    }

    fn competition(&self, kind: PathKind, devices: &[String], test: &Test) -> Option<String> {
        let uses_host =
            !matches!(kind, PathKind::GpuMemory | PathKind::GpuToGpu | PathKind::AllToAll);
        if devices.iter().any(|device| self.shared_gpus.contains(device)) {
            return Some("another process is using the GPU".into());
        }
        if let Some(share) = self.others_cpu_share.filter(|&share| uses_host && share >= BUSY_HOST)
        {
            return Some(format!("other work took {:.0}% of the CPUs", share * 100.0));
        }
        let [transfer] = &test.transfers[..] else { return None };
        let swing = transfer
            .percentiles
            .map(|times| times.p50 / times.min)
            .filter(|&swing| swing > UNSTEADY)?;
        Some(format!(
            "its best iteration was {:.0}% faster, so it is probably shared",
            (swing - 1.0) * 100.0
        ))
    }

    /// Fills in the cause, and tells a busy path from a bad one.
    pub(crate) fn explain(&self, path: &mut CheckedPath, devices: &[String], test: &Test) {
        let mut parts = Vec::new();
        match path.verdict {
            PathVerdict::Corrupt => parts.extend(self.of_damage(devices, test)),
            PathVerdict::Error => {
                parts.extend(test.reason.clone());
                parts.extend(self.problems(&[OF_DAMAGE, OF_PEERS, OF_NIC], devices));
            }
            PathVerdict::Slow | PathVerdict::Marginal => {
                let faults = self.problems(rules_for(path), devices);
                let competition =
                    self.competition(path.kind, devices, test).filter(|_| faults.is_empty());
                if competition.is_some() && path.verdict == PathVerdict::Slow {
                    path.verdict = PathVerdict::Busy;
                }
                parts.extend(shortfall(path).into_iter().chain(faults).chain(competition));
            }
            _ => return,
        }
        path.cause = Some(parts.join("; "));
    }

    fn of_damage(&self, devices: &[String], test: &Test) -> Vec<String> {
        let mut damaged = test.transfers.iter().filter_map(|one| Some((one, one.faults.first()?)));
        let Some((transfer, fault)) = damaged.next() else { return Vec::new() };
        let which =
            if test.transfers.len() > 1 { format!("{}: ", transfer.spec) } else { String::new() };
        // Data that never came, or went astray, was routed wrongly rather than damaged.
        let is_astray = !matches!(fault.kind, FaultKind::Bits | FaultKind::Unknown);
        let rules = [if is_astray { OF_ROUTING } else { &[] }, OF_DAMAGE];
        [vec![format!("{which}{}", fault.text)], self.problems(&rules, devices)].concat()
    }
}

fn rules_for(path: &CheckedPath) -> &'static [&'static [&'static str]] {
    match path.kind {
        PathKind::HostMemory => &[&["memory-balance"]],
        PathKind::GpuMemory => &[OF_CARD],
        PathKind::GpuToGpu | PathKind::AllToAll if path.siblings.contains("PCIe") => {
            &[OF_PCIE, OF_ROUTING, OF_PEERS]
        }
        PathKind::GpuToGpu | PathKind::AllToAll => &[OF_PEERS, OF_CARD],
        PathKind::Nic => &[OF_NIC, OF_PCIE, OF_ROUTING],
        PathKind::Messages | PathKind::Gpu => &[],
        _ => &[OF_PCIE, &["throttling", "iommu"]],
    }
}

fn shortfall(path: &CheckedPath) -> Option<String> {
    if let Some(share) = path.share_of_siblings.filter(|_| is_behind(path)) {
        return Some(share_of(share, "its siblings'"));
    }
    Some(match path.verdict {
        PathVerdict::Marginal => format!("under its pass mark of {:.1} GB/s", path.pass_gb_per_s?),
        _ => format!("under its floor of {:.1} GB/s", path.floor_gb_per_s?),
    })
}

/// Links lose lanes and generations by halves, so those shares get their names.
pub(super) fn share_of(share: f64, whose: &str) -> String {
    let named = [(0.5, "half"), (0.25, "a quarter"), (0.125, "an eighth")];
    let named = named.into_iter().find(|(exact, _)| (share / exact - 1.0).abs() < 0.08);
    let share = named.map_or(format!("{:.0}%", share * 100.0), |(_, name)| name.into());
    format!("{share} of {whose} rate")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::doctor::RULES;

    #[test]
    fn every_rule_that_may_be_blamed_exists() {
        let of = |kind| rules_for(&CheckedPath { kind, ..CheckedPath::default() }).concat();
        let of_kinds =
            [PathKind::HostMemory, PathKind::HostToGpu, PathKind::GpuToGpu, PathKind::Nic];
        for name in of_kinds.into_iter().flat_map(of).chain(OF_DAMAGE.iter().copied()) {
            assert!(RULES.iter().any(|rule| rule.name == name), "{name}");
        }
    }
}
