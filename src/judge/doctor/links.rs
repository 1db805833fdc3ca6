//! Rules on the state of every PCIe link between a device and the host.

use super::verdict::*;
use super::{Facts, Rule};
use crate::system::pcie::Link;
use crate::system::survey::{Counter, Hop, PciDevice, Role};

/// Judges every hop of every device that has a link of its own.
fn each_hop(facts: &Facts, judge: impl Fn(&PciDevice, &Hop) -> Verdict) -> Verdict {
    facts.each("GPU or NIC", facts.endpoints(), |device| {
        let gpu = facts.gpu_index(&device.address).map(|index| &facts.system.gpus[index]);
        if device.is_mi300a() || gpu.is_some_and(|gpu| gpu.integrated || gpu.coherent_host_link) {
            return not_applicable("not joined to the host by PCIe");
        }
        let hops = facts.survey.hops(&device.address);
        let hops = hops.iter().filter(|hop| !hop.device.virtual_function);
        Verdict::worst(hops.map(|hop| judge(device, hop)))
            .unwrap_or_else(|| not_applicable("a virtual function"))
    })
}

fn place(device: &PciDevice, hop: &Hop) -> String {
    if hop.device.address == device.address {
        "the link".into()
    } else {
        format!("the link above {}", hop.device.address)
    }
}

/// A virtual machine cannot see the slot, which may be narrow or slow by design.
fn downgraded(facts: &Facts, hop: &Hop, evidence: String) -> Verdict {
    match hop.port {
        Some(_) => fail(evidence),
        None if facts.is_virtual() => warn(evidence + " (a virtual machine cannot see the slot)"),
        None => warn(evidence + " (the slot cannot be seen)"),
    }
}

pub(super) const PCIE_WIDTH: Rule = Rule {
    name: "pcie-width",
    wants: "Every link between a GPU or NIC and the host has all the lanes that both its ends have.",
    consequence: "The rate to and from the host falls with the number of lanes.",
    fix: "Reseat the card, and check its riser and the slot's bifurcation in the BIOS.",
    needs_administrator: true,
    scope: "Every hop up to the root port, since a card with bridges inside looks fine at its own end. A slot that is narrower than the card is design, and passes. A card that is asleep, or drops lanes when idle, is judged only under load.",
    judge: pcie_width,
};

fn pcie_width(facts: &Facts) -> Verdict {
    each_hop(facts, |device, hop| {
        let loaded = facts.under_load(device);
        let state = hop.state(loaded.unwrap_or(&facts.survey.at_rest));
        let (Some(lanes), Some(expected)) = (state.lanes, hop.expected.lanes) else {
            return unreadable(&format!("the width of {}", place(device, hop)));
        };
        let may_rest = device.suspended
            || facts.survey.card(&device.address).is_some_and(|card| card.narrows_when_idle);
        let evidence = format!("{} runs at x{lanes} of x{expected}", place(device, hop));
        match hop.device.max_link.lanes {
            _ if lanes < expected && may_rest && loaded.is_none() => {
                unknown(evidence + ", but this card drops lanes when idle")
            }
            _ if lanes < expected => downgraded(facts, hop, evidence),
            Some(own) if own > lanes => {
                pass(format!("x{lanes}, all that the slot has, of the device's x{own}"))
            }
            _ => pass(format!("x{lanes}")),
        }
    })
}

pub(super) const PCIE_SPEED: Rule = Rule {
    name: "pcie-speed",
    wants: "Under load, every link runs at the best speed that both its ends have.",
    consequence: "Each generation lost halves the rate to and from the host.",
    fix: "Set the slot's link speed to auto in the BIOS, update the retimers' firmware, and reseat the card.",
    needs_administrator: true,
    scope: "An idle GPU slows its link to save power, so a slow GPU link is `unknown` until `busmark check` loads it. A slot that is slower than the card is design, and passes.",
    judge: pcie_speed,
};

fn pcie_speed(facts: &Facts) -> Verdict {
    each_hop(facts, |device, hop| {
        let loaded = facts.under_load(device);
        let state = hop.state(loaded.unwrap_or(&facts.survey.at_rest));
        let speeds = [state, hop.expected, hop.device.max_link].map(Link::gigatransfers);
        let [Some(speed), Some(expected), own] = speeds else {
            return unreadable(&format!("the speed of {}", place(device, hop)));
        };
        let evidence = format!("{} runs at {speed} of {expected} GT/s", place(device, hop));
        match own {
            _ if speed < expected && loaded.is_some() => {
                downgraded(facts, hop, evidence + " under load")
            }
            _ if speed < expected && (device.role != Role::Nic || device.suspended) => {
                unknown(evidence + ", as an idle link may; `busmark check` reads it under load")
            }
            _ if speed < expected => downgraded(facts, hop, evidence),
            Some(own) if own > speed => {
                pass(format!("{speed} GT/s, all that the slot has, of the device's {own}"))
            }
            _ => pass(format!("{speed} GT/s")),
        }
    })
}

pub(super) const PCIE_ERRORS: Rule = Rule {
    name: "pcie-errors",
    wants: "No uncorrected PCIe error during a load, and at most 80 corrected errors or replays for each terabyte.",
    consequence: "Replays cost bandwidth, and a link that needs them is likely to corrupt data or drop out.",
    fix: "Reseat the card and its riser, and replace them if the errors go on.",
    needs_administrator: true,
    scope: "Both ends of every link, since either may do the counting. Totals are history: without a load, only a fatal error since boot warns, and other large totals are `unknown`.",
    judge: pcie_errors,
};

fn pcie_errors(facts: &Facts) -> Verdict {
    use Counter::{AerCorrectable, AerFatal, AerNonfatal, PcieReplays};
    let judge = |device: &PciDevice, end: &String, counter: Counter| {
        let is_corrected = matches!(counter, AerCorrectable | PcieReplays);
        let allowed = if is_corrected { facts.corrected_allowance() } else { 0 };
        let at = if *end == device.address { String::new() } else { format!(" at {end}") };
        let say = |count, when| format!("{count} {}{at} {when}", counter.name());
        Some(match (facts.rise(end, counter), facts.total(end, counter)?) {
            (Some(rise), _) if rise > allowed && is_corrected => warn(say(rise, "during the load")),
            (Some(rise), _) if rise > allowed => fail(say(rise, "during the load")),
            (_, total @ 1..) if counter == AerFatal => warn(say(total, "since boot")),
            (Some(_), _) => pass("no errors to speak of during the load"),
            (None, total) if total > allowed => {
                unknown(say(total, "since boot; `busmark check` tells whether they still occur"))
            }
            (None, _) => pass("no errors to speak of since boot"),
        })
    };
    facts.each("GPU or NIC", facts.endpoints(), |device| {
        let counters = [AerFatal, AerNonfatal, AerCorrectable, PcieReplays];
        let all = device
            .route
            .devices
            .iter()
            .flat_map(|end| counters.map(|counter| judge(device, end, counter)));
        Verdict::worst(all.flatten()).unwrap_or_else(|| unreadable("its error counters"))
    })
}
