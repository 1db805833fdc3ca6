//! Rules on whether all the hardware is there.

use super::verdict::*;
use super::{Facts, Rule};
use crate::report::FindingStatus::NotApplicable;
use crate::system::survey::{PciDevice, Role, VISIBILITY_VARIABLES};
use crate::system::{System, Vendor};
use crate::units::approximate_size;

/// Why a GPU on the bus is not among the runtime's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Absence {
    /// By intent: a scheduler, container or variable hides it, or it has another use.
    Hidden(String),
    /// The software to use it is not installed.
    NoRuntime(String),
    /// It should be there.
    Broken(String),
}

/// The GPUs on the bus that the runtime does not show, by PCI address.
pub(crate) fn absent_gpus(system: &System) -> Vec<(String, Absence)> {
    let Some(survey) = &system.survey else { return Vec::new() };
    let facts = Facts { system, survey, load: None };
    facts.gpus().filter_map(|gpu| Some((gpu.address.clone(), absence(&facts, gpu)?))).collect()
}

/// The runtime's reason for having no GPU, unless that is only a lack of its library or of cards.
pub(crate) fn runtime_fault(system: &System) -> Option<&str> {
    let mut reasons = system.no_gpu_reason.as_deref()?.split("; ");
    reasons.find(|reason| !lacks_library(reason) && !finds_no_device(reason))
}

fn lacks_library(reason: &str) -> bool {
    reason.contains("cannot be loaded") || reason.contains("STUB_LIBRARY")
}

fn finds_no_device(reason: &str) -> bool {
    ["NO_DEVICE", "NoDevice", "no device"].iter().any(|words| reason.contains(words))
}

fn is_passed_on(device: &PciDevice) -> bool {
    matches!(device.driver.as_deref(), Some("vfio-pci" | "pci-stub"))
}

fn absence(facts: &Facts, gpu: &PciDevice) -> Option<Absence> {
    if facts.gpu_index(&gpu.address).is_some() {
        return None;
    }
    let (system, survey) = (facts.system, facts.survey);
    let (driver, library) = match gpu.gpu_vendor()? {
        Vendor::Nvidia => ("nvidia", "libcuda"),
        Vendor::Amd => ("amdgpu", "libamdhip"),
    };
    let reasons = system.no_gpu_reason.as_deref().unwrap_or_default();
    let reason = reasons.split("; ").find(|reason| reason.contains(library)).unwrap_or(reasons);
    let (is_missing, finds_none) = (lacks_library(reason), finds_no_device(reason));
    let is_set = |name: &&&str| facts.variable(name).flatten().is_some();
    let is_split = survey
        .cards
        .get(&gpu.address)
        .is_some_and(|card| card.special_modes.iter().any(|mode| mode == "MIG"));
    let hider = (VISIBILITY_VARIABLES.iter().find(is_set).copied())
        .or(survey.process.scheduler.as_deref())
        .or(survey.platform.container.then_some("the container"))
        .or(is_split.then_some("MIG"));
    let has_driver = gpu.driver.as_deref() == Some(driver);
    let is_other_vendor =
        system.gpu_runtime.as_ref().is_some_and(|runtime| Some(runtime.vendor) != gpu.gpu_vendor());
    let no_driver = || format!("the {driver} driver is not bound to it");
    Some(match hider {
        _ if is_passed_on(gpu) || gpu.virtual_function && !has_driver => {
            Absence::Hidden("kept for a virtual machine".into())
        }
        _ if gpu.is_display_adapter() && (driver == "amdgpu" || is_other_vendor) => {
            Absence::Hidden("a display adapter".into())
        }
        _ if !has_driver && gpu.is_display_adapter() => Absence::NoRuntime(no_driver()),
        _ if !has_driver => Absence::Broken(no_driver()),
        _ if is_other_vendor => Absence::Hidden("another vendor's runtime is in use".into()),
        Some(hider)
            if reason.is_empty() || finds_none || is_missing && survey.platform.container =>
        {
            Absence::Hidden(format!("hidden by {hider}"))
        }
        _ if is_missing => Absence::NoRuntime(reason.into()),
        _ if reason.is_empty() => {
            Absence::Broken("on the bus, but the runtime does not show it".into())
        }
        _ => Absence::Broken(reason.into()),
    })
}

pub(super) const GPU_COUNT: Rule = Rule {
    name: "gpu-count",
    wants: "Every GPU on the PCI bus is seen by the runtime.",
    consequence: "Jobs get fewer GPUs than the node has, or none.",
    fix: "Install or load the driver and its runtime, and look in `dmesg` for why the GPU was refused. Service the card if it stays away.",
    needs_administrator: true,
    scope: "Any GPU. One that a scheduler, a container or a `*_VISIBLE_DEVICES` variable hides, that is kept for a virtual machine, or that only drives a screen is no fault.",
    judge: gpu_count,
};

fn gpu_count(facts: &Facts) -> Verdict {
    let mut all = facts.each("GPU", facts.gpus(), |gpu| match absence(facts, gpu) {
        None if !facts.survey.bus_readable => {
            unknown("seen by the runtime, but the PCI bus cannot be listed")
        }
        None => pass("seen by the runtime"),
        _ if facts.system.gpu_runtime.is_none() && facts.system.no_gpu_reason.is_none() => {
            unknown("the runtime's answer was not recorded")
        }
        Some(Absence::Hidden(why)) => not_applicable(why),
        Some(Absence::NoRuntime(why)) => warn(why),
        Some(Absence::Broken(why)) => fail(why),
    });
    let hidden = all.devices.iter().filter(|(_, one)| one.status == NotApplicable).count();
    if (1..all.devices.len()).contains(&hidden) {
        all.evidence += &format!("; {hidden} more hidden or in other use");
    }
    all
}

pub(super) const NIC_COUNT: Rule = Rule {
    name: "nic-count",
    wants: "Every RDMA NIC on the PCI bus has an RDMA device.",
    consequence: "Traffic falls back to TCP, or crowds onto the other NICs.",
    fix: "Load the NIC's RDMA driver (`modprobe mlx5_ib`), and look in `dmesg` for firmware errors.",
    needs_administrator: true,
    scope: "NVIDIA (Mellanox) adapters, and any other that has an RDMA device. Virtual functions and adapters that a container hides are no fault.",
    judge: nic_count,
};

fn nic_count(facts: &Facts) -> Verdict {
    facts.each(
        "RDMA NIC on the PCI bus",
        facts.endpoints().filter(|d| d.role == Role::Nic),
        |device| {
            if facts.system.nics.iter().any(|nic| nic.pci_address.as_ref() == Some(&device.address))
            {
                pass("has an RDMA device")
            } else if is_passed_on(device) || device.virtual_function {
                not_applicable("kept for a virtual machine or container")
            } else if device.driver.is_none() {
                fail("no driver is bound to it")
            } else if facts.survey.platform.container {
                not_applicable("hidden by the container")
            } else {
                warn("has a driver, but no RDMA device")
            }
        },
    )
}

pub(super) const MEMORY_BALANCE: Rule = Rule {
    name: "memory-balance",
    wants: "Every socket has the same amount of memory, within 10%.",
    consequence: "A socket with a missing or failed module has fewer channels, and so less bandwidth.",
    fix: "Compare the modules that `dmidecode -t memory` lists with the order, and reseat or replace the missing one.",
    needs_administrator: true,
    scope: "Physical hosts with several sockets. Nodes without CPUs, such as GPU or CXL memory, are left out.",
    judge: memory_balance,
};

fn memory_balance(facts: &Facts) -> Verdict {
    facts.on_bare_metal(|| {
        let mut sockets = std::collections::BTreeMap::<u32, u64>::new();
        for node in &facts.system.numa_nodes {
            let Some(&socket) = facts.survey.settings.socket_of_node.get(&node.id) else {
                continue;
            };
            let Some(bytes) = node.total_bytes else { return unreadable("a node's meminfo") };
            let total = sockets.entry(socket).or_default();
            *total = total.saturating_add(bytes);
        }
        let (Some(&least), Some(&most)) = (sockets.values().min(), sockets.values().max()) else {
            return unreadable("the socket of each NUMA node");
        };
        if sockets.len() == 1 {
            return not_applicable("there is one socket");
        }
        let sizes: Vec<_> = sockets.values().map(|&bytes| approximate_size(bytes)).collect();
        warn_if(least < most / 10 * 9, format!("the sockets have {}", sizes.join(", ")))
    })
}
