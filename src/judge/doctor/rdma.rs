//! Rules on RDMA NICs and what they need of the host.

use super::facts::major_minor;
use super::verdict::*;
use super::{Facts, Rule};
use crate::report::FindingStatus::Pass;
use crate::system::survey::{Card, PciDevice, PortSetup};
use crate::system::{Nic, NicPort, Vendor};
use crate::units::approximate_size;

/// RDMA's largest MTU with the headers of RoCE v2.
const ROCE_MTU: u32 = 4200;
/// Less than this does not hold the buffers of an ordinary transfer.
const ENOUGH_MEMLOCK: u64 = 1 << 30;

pub(super) fn each_port(
    facts: &Facts,
    judge: impl Fn(&Nic, &NicPort, &str, &PortSetup) -> Verdict,
) -> Verdict {
    let mut verdicts = Vec::new();
    for nic in &facts.system.nics {
        if nic.ports.is_empty() {
            verdicts.push((nic.name.clone(), unreadable("its ports")));
        }
        for port in &nic.ports {
            let name = format!("{}:{}", nic.name, port.number);
            let setup = facts.survey.ports.get(&name).cloned().unwrap_or_default();
            verdicts.push((name.clone(), judge(nic, port, &name, &setup)));
        }
    }
    Verdict::of_devices(verdicts, str::to_owned).unwrap_or_else(|| facts.lacking("RDMA NIC"))
}

pub(super) const ROCE: Rule = Rule {
    name: "roce",
    wants: "Each RoCE port has a RoCE v2 GID that is not link-local, and an Ethernet MTU of at least 4200.",
    consequence: "Without such a GID traffic cannot be routed. A smaller MTU shrinks RDMA packets, to 1024 bytes at 1500, and costs several percent.",
    fix: "Give the interface an IP address, and raise its MTU (`ip link set DEVICE mtu 9000`) along with every switch's and peer's.",
    needs_administrator: true,
    scope: "Active RoCE ports, which those of EFA and iWARP adapters are not. GIDs are found by type, since their indexes differ between hosts.",
    judge: roce,
};

fn roce(facts: &Facts) -> Verdict {
    each_port(facts, |_, port, _, setup| match (port.link_layer.as_deref(), setup.interface_mtu) {
        (Some("InfiniBand"), _) => not_applicable("InfiniBand"),
        _ if setup.node_type.as_ref().is_some_and(|kind| kind != "CA") => {
            not_applicable("not RoCE")
        }
        (Some(layer), _) if layer != "Ethernet" => not_applicable("not RoCE"),
        _ if port.state.is_some() && !port.is_active() => not_applicable("not active"),
        (Some("Ethernet"), _) if setup.gid_types.is_empty() => unreadable("its GIDs"),
        (Some("Ethernet"), _) if !setup.gid_types.iter().any(|kind| kind == "RoCE v2") => {
            warn("has no RoCE v2 GID")
        }
        (Some("Ethernet"), _) if setup.only_link_local => warn("has only link-local RoCE v2 GIDs"),
        (Some("Ethernet"), Some(mtu)) => {
            warn_if(mtu < ROCE_MTU, format!("RoCE v2, with an Ethernet MTU of {mtu}"))
        }
        _ => unreadable("its link layer or MTU"),
    })
}

pub(super) const GPU_RDMA: Rule = Rule {
    name: "gpu-rdma",
    wants: "NICs have a route to GPU memory: dma-buf, or a peer-memory module.",
    consequence: "Network traffic is staged through host memory, at a fraction of the rate.",
    fix: "Use a kernel from 5.12 on with amdgpu or NVIDIA's open driver, or run `modprobe nvidia-peermem`. For amdgpu the kernel needs CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY.",
    needs_administrator: true,
    scope: "Hosts with a GPU and an RDMA NIC on the PCI bus. dma-buf makes the module unnecessary. GeForce cards have neither route, whatever is loaded. It judges the preconditions; only a transfer proves the route.",
    judge: gpu_rdma,
};

fn has_hardware_nic(facts: &Facts) -> bool {
    facts.system.nics.iter().any(|nic| !nic.is_software())
}

pub(super) fn has_route_to_memory(facts: &Facts, gpu: &PciDevice, card: &Card) -> bool {
    has_hardware_nic(facts) && route_to_memory(facts, gpu, card).status == Pass
}

fn gpu_rdma(facts: &Facts) -> Verdict {
    if !has_hardware_nic(facts) {
        return facts.lacking("RDMA NIC on the PCI bus");
    }
    facts.each_card(None, |gpu, card| route_to_memory(facts, gpu, card))
}

fn route_to_memory(facts: &Facts, gpu: &PciDevice, card: &Card) -> Verdict {
    let settings = &facts.survey.settings;
    let is_amd = gpu.gpu_vendor() == Some(Vendor::Amd);
    let module = settings.peer_memory.as_ref().filter(|module| (*module == "amdkfd") == is_amd);
    let exports = if is_amd { Some(true) } else { settings.nvidia_open_driver };
    let imports = major_minor(&facts.system.kernel).map(|release| release >= (5, 12));
    match (module, exports, imports) {
        _ if card.name.as_ref().is_some_and(|name| name.contains("GeForce")) => {
            not_applicable("a GeForce card has no such route")
        }
        (Some(module), ..) => pass(format!("{module} is loaded")),
        (_, _, Some(true)) if is_amd => match settings.missing_dma_buf_options.as_deref() {
            Some([]) => pass("the driver and the kernel support dma-buf"),
            Some(options) => warn(format!(
                "no peer-memory module is loaded, and the kernel was built without {}",
                options.join(" and ")
            )),
            None => pass("the kernel is new enough for dma-buf; its build options cannot be read"),
        },
        (_, Some(true), Some(true)) => pass("the driver and the kernel support dma-buf"),
        (_, Some(false), _) => {
            warn("no peer-memory module is loaded, and the closed driver has no dma-buf")
                .with_changes([Change::Command {
                    apply: vec!["modprobe".into(), "nvidia-peermem".into()],
                    undo: vec!["rmmod".into(), "nvidia-peermem".into()],
                }])
        }
        (_, _, Some(false)) => {
            warn("no peer-memory module is loaded, and the kernel is too old for dma-buf")
        }
        _ => unreadable("the driver's or the kernel's version"),
    }
}

pub(super) const MEMLOCK: Rule = Rule {
    name: "memlock",
    wants: "This process may lock at least 1 GiB of memory.",
    consequence: "Registering a buffer with a NIC fails.",
    fix: "Set memlock to unlimited: in /etc/security/limits.d for logins, with LimitMEMLOCK=infinity for a systemd service such as slurmd, and with --ulimit memlock=-1 for a container. Slurm also needs PropagateResourceLimitsExcept=MEMLOCK, or a job inherits the limit of the shell that submitted it.",
    needs_administrator: true,
    scope: "Hosts with an RDMA NIC; memory pinned for a GPU is not bound by the limit. Run it inside the job, since services ignore limits.conf. CAP_IPC_LOCK lifts the limit.",
    judge: memlock,
};

fn memlock(facts: &Facts) -> Verdict {
    let settings = &facts.survey.settings;
    if facts.system.nics.is_empty() {
        return facts.lacking("RDMA NIC");
    }
    let lift = Change::File {
        path: "/etc/security/limits.d/90-busmark-memlock.conf".into(),
        text: "* - memlock unlimited".into(),
    };
    match settings.memlock_bytes {
        None => unreadable("the limit on locked memory"),
        Some(u64::MAX) => pass("there is no limit"),
        Some(bytes) if settings.may_lock_any_memory => pass(format!(
            "CAP_IPC_LOCK lifts the limit of {} for this process",
            approximate_size(bytes)
        )),
        Some(bytes) => {
            warn_if(bytes < ENOUGH_MEMLOCK, format!("the limit is {}", approximate_size(bytes)))
                .with_changes([lift])
        }
    }
}
