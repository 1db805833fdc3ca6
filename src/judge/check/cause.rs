//! Tying a slow or corrupt path to its likely cause.

use super::Outcome;
use crate::judge::doctor::Diagnosis;
use crate::plan::check::{Path, Subject, gpus};
use crate::plan::memtest::is_in_use;
use crate::report::{CheckedPath, FaultKind, PathKind, PathVerdict, Test};
use crate::system::System;

/// Others' share of the CPUs from which a host counts as busy.
const BUSY_HOST: f64 = 0.2;
/// A faulty path is slow every time. One whose best iteration is this much faster than its median
/// has competition.
const UNSTEADY: f64 = 1.15;
/// The rate of a smaller copy in host memory is that of the caches, or of starting its threads.
const TELLING_BYTES: u64 = 256 << 20;

const OF_PCIE: &[&str] =
    &["pcie-width", "pcie-speed", "pcie-errors", "locality", "pcie-payload", "aspm"];
const OF_CARD: &[&str] = &["throttling", "power-limit", "gpu-ecc"];
const OF_PEERS: &[&str] = &["nvlink", "xgmi", "fabric-manager"];
const OF_ROUTING: &[&str] = &["acs", "iommu"];
const OF_NIC: &[&str] = &["rdma-port", "roce", "relaxed-ordering", "memlock"];
const OF_DAMAGE: &[&str] =
    &["pcie-errors", "gpu-ecc", "nvlink", "xgmi", "c2c", "driver-faults", "runtime-driver"];

/// What was seen of the host while its paths were measured.
#[derive(Default)]
pub(crate) struct Evidence<'a> {
    pub diagnoses: &'a [Diagnosis],
    /// The share of the CPUs that other processes, or the hypervisor, took.
    pub others_cpu_share: Option<f64>,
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

    fn competition(&self, kind: PathKind, is_gpu_shared: bool, test: &Test) -> Option<String> {
        let uses_host = !matches!(
            kind,
            PathKind::GpuMemory
                | PathKind::MemoryTest
                | PathKind::GpuToGpu
                | PathKind::AllToAll
                | PathKind::Collective
        );
        if is_gpu_shared {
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
    pub(crate) fn explain_all(&self, outcomes: &mut [Outcome], system: &System) {
        for outcome in outcomes.iter_mut() {
            let mut gpus = outcome.planned.gpus().iter().map(|&gpu| &system.gpus[gpu as usize]);
            let is_gpu_shared = gpus.any(|gpu| is_in_use(system, gpu));
            self.explain(outcome, &outcome.planned.devices(system), is_gpu_shared);
        }
        for index in 0..outcomes.len() {
            if let Some(memory) = limiting_memory(&outcomes[index], outcomes, system) {
                *outcomes[index].path.cause.get_or_insert_default() += &format!("; {memory}");
            }
        }
    }

    pub(super) fn explain(&self, outcome: &mut Outcome, devices: &[String], is_gpu_shared: bool) {
        let Outcome { planned, path, test: Some(test), .. } = outcome else { return };
        let (rules, mut parts) = (rules_behind(planned, path.verdict), Vec::new());
        match path.verdict {
            PathVerdict::Corrupt if path.kind == PathKind::Storage => {
                parts.extend(Evidence::default().of_damage(devices, test))
            }
            PathVerdict::Corrupt => parts.extend(self.of_damage(devices, test)),
            PathVerdict::Error => {
                parts.extend(test.reason.clone());
                parts.extend(self.problems(rules, devices));
            }
            PathVerdict::Slow | PathVerdict::Marginal => {
                let faults = self.problems(rules, devices);
                let competition =
                    self.competition(path.kind, is_gpu_shared, test).filter(|_| faults.is_empty());
                parts.extend(path.cause.take().or_else(|| shortfall(path)));
                if competition.is_some() && path.verdict == PathVerdict::Slow {
                    path.verdict = PathVerdict::Busy;
                }
                parts.extend(faults.into_iter().chain(competition));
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
        let is_astray =
            test.coverage.is_none() && !matches!(fault.kind, FaultKind::Bits | FaultKind::Unknown);
        let rules = [if is_astray { OF_ROUTING } else { &[] }, OF_DAMAGE];
        [vec![format!("{which}{}", fault.text)], self.problems(&rules, devices)].concat()
    }
}

/// Whether a memory is so slow that a path through it cannot reach its limit. A loopback loads
/// the memory twice.
pub(crate) fn holds_back(memory: &Outcome, path: &Outcome) -> bool {
    let loads = match path.path.kind {
        PathKind::Nic => 2.0,
        kind if kind.loads_host_link() => 1.0,
        _ => return false,
    };
    let needed = path.path.limit.as_ref().map(|limit| limit.gb_per_s).or(path.path.gb_per_s);
    memory.path.gb_per_s.zip(needed).is_some_and(|(traffic, needed)| traffic < loads * needed)
}

/// A host memory without siblings passes at any rate, which on a shared host can be under that of
/// its links. Too few cores may also be why, so the operator is told, and the verdict stands.
fn limiting_memory(link: &Outcome, outcomes: &[Outcome], system: &System) -> Option<String> {
    let &Subject::Gpu(gpu) = &link.planned.subject else { return None };
    // A finding, or a sibling that does better, has already told the cause.
    if link.path.verdict != PathVerdict::Slow || link.path.cause != shortfall(&link.path) {
        return None;
    }
    let node = system.node_index(gpus::host_memory(system, gpu));
    let memory = outcomes
        .iter()
        .find(|one| matches!(one.planned.subject, Subject::Node(own) if own == node))?;
    let copy = memory.test.as_ref()?.transfers.first()?;
    let is_telling = memory.path.verdict == PathVerdict::Pass && copy.bytes >= TELLING_BYTES;
    let (name, rate) = (&memory.path.name, memory.path.gb_per_s?);
    (is_telling && holds_back(memory, link)).then(|| {
        format!("{name}, which serves it, reached only {rate:.1} GB/s, and may be the limit")
    })
}

/// The rules whose problems would account for this verdict on a path.
pub(crate) fn rules_behind(
    path: &Path,
    verdict: PathVerdict,
) -> &'static [&'static [&'static str]] {
    match (verdict, path.listing.kind) {
        (_, PathKind::Storage) => &[],
        (PathVerdict::Corrupt, _) => &[OF_DAMAGE],
        (PathVerdict::Error, _) => &[OF_DAMAGE, OF_PEERS, OF_NIC],
        (_, PathKind::HostMemory | PathKind::HostToHost) => &[&["memory-balance"]],
        (_, PathKind::GpuMemory | PathKind::MemoryTest) => &[OF_CARD],
        (_, PathKind::GpuToGpu | PathKind::AllToAll | PathKind::Collective)
            if path.crosses_pcie =>
        {
            &[OF_PCIE, OF_ROUTING, OF_PEERS]
        }
        (_, PathKind::GpuToGpu | PathKind::AllToAll | PathKind::Collective) => &[OF_PEERS, OF_CARD],
        (_, PathKind::Nic) => &[OF_NIC, OF_PCIE, OF_ROUTING],
        (_, PathKind::GpuNic) => &[OF_NIC, OF_PCIE, OF_ROUTING, &["gpu-rdma"]],
        (_, PathKind::Messages | PathKind::Fabric | PathKind::Gpu | PathKind::AllAtOnce) => &[],
        _ => &[OF_PCIE, &["c2c", "throttling", "iommu"]],
    }
}

fn shortfall(path: &CheckedPath) -> Option<String> {
    Some(match path.verdict {
        PathVerdict::Marginal => format!("under its pass mark of {:.1} GB/s", path.pass_gb_per_s?),
        _ => format!("under its floor of {:.1} GB/s", path.floor_gb_per_s?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::doctor::RULES;

    #[test]
    fn every_rule_that_may_be_blamed_exists() {
        for kind in PathKind::ALL {
            let path = Path { crosses_pcie: true, ..Path::unmeasured(kind, String::new(), "") };
            let rules = [PathVerdict::Slow, PathVerdict::Error].map(|of| rules_behind(&path, of));
            for name in rules.concat().concat() {
                assert!(RULES.iter().any(|rule| rule.name == name), "{name}");
            }
        }
    }
}
