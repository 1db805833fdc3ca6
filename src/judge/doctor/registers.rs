//! Rules on the control registers of PCIe devices, which only the host's root can read.

use super::verdict::*;
use super::{Facts, Rule};
use crate::report::FindingStatus::{Pass, Unknown};
use crate::system::survey::{PciDevice, Role};

/// Request redirect, completion redirect and egress control, as `setpci` takes a mask.
const ACS_MASK: &str = "002c";
const NIC_READ_REQUEST: u32 = 4096;

fn needs_root() -> Verdict {
    unknown("the PCIe registers cannot be read, which takes the host's root")
}

fn set_register(device: &PciDevice, register: &str, mask: &str, wanted: u32, was: u32) -> Change {
    let value = |value| format!("{register}={value:04x}:{mask}");
    Change::command(&["setpci", "-s", &device.address], value(wanted), value(was))
}

pub(super) const ACS: Rule = Rule {
    name: "acs",
    wants: "No bridge between two peers redirects their traffic (ACS bits 0x04, 0x08 and 0x20 are clear).",
    consequence: "Traffic between peers detours through the root complex, which is slower, and on some hosts it hangs or is lost.",
    fix: "Turn ACS off in the BIOS, or clear the bits on these bridges with `setpci` after every boot. This weakens the isolation between devices.",
    needs_administrator: true,
    scope: "Physical hosts with several GPUs, or a GPU and an RDMA NIC. Virtual machines need ACS, and use ATS instead. Source validation alone redirects nothing, and GPUs that are joined by NVLink or xGMI do not use the bridges.",
    judge: acs,
};

fn acs(facts: &Facts) -> Verdict {
    let survey = facts.survey;
    let has_own_link = |a: &PciDevice, b: &PciDevice| {
        let links = |device: &PciDevice| {
            survey.cards.get(&device.address).into_iter().flat_map(|card| card.live_links())
        };
        links(a).any(|link| {
            link.peer.as_ref() == Some(&b.address)
                || link.to_switch && links(b).any(|link| link.to_switch)
        })
    };
    let mut between = std::collections::BTreeSet::new();
    for (from, to) in facts.endpoints().flat_map(|a| facts.endpoints().map(move |b| (a, b))) {
        if (from.role, to.role) != (Role::Nic, Role::Nic) && !has_own_link(from, to) {
            let own_part = from
                .route
                .devices
                .iter()
                .skip(from.route.shared_depth(&to.route).saturating_sub(1));
            between.extend(own_part.filter(|&bridge| *bridge != from.address));
        }
    }
    let redirects = |bridge: &PciDevice| bridge.registers?.redirects_peer_traffic();
    if facts.is_virtual() || between.is_empty() {
        let mut why = facts.on_bare_metal(|| facts.lacking("peer traffic through a PCIe bridge"));
        let on = survey.pci.values().filter(|bridge| redirects(bridge) == Some(true));
        why.evidence.extend(on.map(|bridge| format!("; {} redirects", bridge.address)).take(4));
        return why;
    }
    let bridges = between.iter().filter_map(|&address| survey.pci.get(address));
    let mut all = facts.each("bridge", bridges, |bridge| {
        let Some(control) = bridge.registers.and_then(|registers| registers.acs_control) else {
            return needs_root();
        };
        let clear = set_register(bridge, "ECAP_ACS+6.w", ACS_MASK, 0, control.into());
        warn_if(redirects(bridge) == Some(true), format!("ACS control is {control:#06x}"))
            .with_changes([clear])
    });
    if all.status == Pass {
        all.evidence = format!("none of the {} bridges between peers redirects", between.len());
    } else if all.status == Unknown {
        all.evidence = needs_root().evidence;
    }
    all
}

pub(super) const PCIE_PAYLOAD: Rule = Rule {
    name: "pcie-payload",
    wants: "Each device's payload size is the largest that its whole path supports, and an NVIDIA NIC asks for 4096 bytes in a read.",
    consequence: "Smaller packets spend more of the link on headers: about 8% more at 128 bytes than at 256.",
    fix: "Set the maximum payload size to auto in the BIOS, and a NIC's read request with `setpci` after every boot. Act on it only if a rate is low.",
    needs_administrator: true,
    scope: "Physical hosts. The weakest device under a root port caps the payload of all. The size of a read request is judged for NICs only.",
    judge: pcie_payload,
};

fn pcie_payload(facts: &Facts) -> Verdict {
    let judge = |device: &PciDevice| {
        let tree = facts
            .survey
            .pci
            .values()
            .filter(|other| other.route.devices.first() == device.route.devices.first());
        let supported =
            tree.map(|other| Some(other.registers?.max_payload_supported)).min().flatten();
        let (Some(own), Some(supported)) = (device.registers, supported) else {
            return needs_root();
        };
        let (payload, request) = (own.max_payload, own.max_read_request);
        if payload < supported {
            return warn(format!(
                "the payload is {payload} bytes where the path supports {supported}"
            ));
        }
        let field = |bytes: u32| (bytes / 128).max(1).ilog2() << 12;
        let raise =
            set_register(device, "CAP_EXP+8.w", "7000", field(NIC_READ_REQUEST), field(request));
        let is_small = device.is_mellanox() && request < NIC_READ_REQUEST;
        warn_if(is_small, format!("payload {payload} bytes, read request {request}"))
            .with_changes([raise])
    };
    facts.on_bare_metal(|| {
        facts.each("GPU or NIC", facts.endpoints().filter(|d| !d.virtual_function), judge)
    })
}

pub(super) const RELAXED_ORDERING: Rule = Rule {
    name: "relaxed-ordering",
    wants: "RDMA NICs may use relaxed ordering.",
    consequence: "On some hosts, AMD EPYC above all, RDMA loses a quarter of its rate.",
    fix: "Enable relaxed ordering in the BIOS and the NIC's firmware, and unset UCX_IB_PCI_RELAXED_ORDERING. Measure both ways, since on some hosts it hurts.",
    needs_administrator: true,
    scope: "RDMA NICs on the PCI bus. The bit only permits it: a program must also ask for it when it registers memory.",
    judge: relaxed_ordering,
};

fn relaxed_ordering(facts: &Facts) -> Verdict {
    const VARIABLE: &str = "UCX_IB_PCI_RELAXED_ORDERING";
    let nics =
        facts.endpoints().filter(|device| device.role == Role::Nic && !device.virtual_function);
    facts.each("RDMA NIC on the PCI bus", nics, |nic| {
        match (facts.variable(VARIABLE).flatten(), nic.registers) {
            (Some(value @ ("off" | "no" | "n" | "0")), _) => warn(format!("{VARIABLE}={value}")),
            (_, None) => needs_root(),
            (_, Some(registers)) if registers.relaxed_ordering => pass("enabled"),
            _ => warn("disabled").with_changes([set_register(nic, "CAP_EXP+8.w", "0010", 0x10, 0)]),
        }
    })
}

pub(super) const ASPM: Rule = Rule {
    name: "aspm",
    wants: "No link of a GPU or NIC may enter a power-saving state.",
    consequence: "A link that dozes adds microseconds to the first transfer after a pause.",
    fix: "Turn ASPM off in the BIOS, or set its policy to performance. It is optional, and costs power.",
    needs_administrator: true,
    scope: "Physical hosts. It reads each link's control register, since the kernel's policy is not the link's state.",
    judge: aspm,
};

fn aspm(facts: &Facts) -> Verdict {
    let judge = |device: &PciDevice| {
        let hops = facts.survey.hops(&device.address);
        let enabled: Vec<_> = hops.iter().map(|hop| Some(hop.device.registers?.aspm)).collect();
        let policy = facts.survey.settings.aspm_policy.iter();
        let change = policy.map(|was| {
            Change::setting("/sys/module/pcie_aspm/parameters/policy", "performance", was)
        });
        if enabled.contains(&Some(true)) {
            warn("ASPM is on").with_changes(change)
        } else if enabled.contains(&None) {
            needs_root()
        } else {
            pass("ASPM is off")
        }
    };
    facts.on_bare_metal(|| facts.each("GPU or NIC", facts.endpoints(), judge))
}
