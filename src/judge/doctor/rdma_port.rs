//! The rule on the state, the rate and the history of each RDMA port.

use std::collections::BTreeSet;

use super::rdma::each_port;
use super::verdict::*;
use super::{Facts, Rule};
use crate::system::pcie::card_address;
use crate::system::survey::{Counter, PciDevice};
use crate::system::{Nic, NicPort};

/// Each counter with the total from which it is worth a look, and the value at which it stops.
const HISTORY: [(Counter, u64, u64); 5] = [
    (Counter::LinkDowns, 5, 0xff),
    (Counter::LinkRecoveries, 20, 0xff),
    (Counter::LinkIntegrityErrors, 5, 0xf),
    (Counter::SymbolErrors, 1000, 0xffff),
    (Counter::ReceiveErrors, 1000, 0xffff),
];
/// Devices whose routes agree this far are behind one PCIe switch.
const SWITCH_DEPTH: usize = 2;

pub(super) const RDMA_PORT: Rule = Rule {
    name: "rdma-port",
    wants: "Each cabled RDMA port is active, as fast as its siblings, and without many errors.",
    consequence: "Traffic through the port is slow or stops, and a job runs at the pace of its slowest link.",
    fix: "Check the cable, the optics and the switch's port. A port that stays in INIT lacks a subnet manager.",
    needs_administrator: true,
    scope: "RDMA ports. One that is not active fails if it is a GPU's rail: at least three other GPUs, and most of them, have an active NIC on their PCIe switch, and this one lacks it. It warns if half of them have, if three like cards are active for each that is not, or if it has lost its link before. Otherwise a port that is down is taken to be unused while another is active. Rates are compared among ports of the same model and link layer, and a bond warns if one of its links is down. A loss of the link during a load fails. Totals warn from 5 losses, 20 recoveries, 5 integrity errors, or 1000 symbol errors or damaged packets; a counter that has reached its ceiling hides any new error.",
    judge: rdma_port,
};

fn rdma_port(facts: &Facts) -> Verdict {
    each_port(facts, |nic, port, name, setup| {
        let physical = setup.physical_state.as_deref().unwrap_or("unknown");
        let state = match port.state.as_deref() {
            Some("ACTIVE") => {
                let verdicts = [rate(facts, nic, port)].into_iter().chain(errors(facts, name));
                return Verdict::worst(verdicts).unwrap_or_default();
            }
            Some(state @ ("DOWN" | "INIT" | "ARMED" | "ACTIVE_DEFER")) => state,
            _ => return unreadable("its state"),
        };
        let evidence = format!("its state is {state} ({physical})");
        if let Some(verdict) = missing_rail(facts, nic, &evidence) {
            verdict
        } else if state == "DOWN" && facts.total(name, Counter::LinkDowns) > Some(0) {
            warn(format!("has lost its link ({physical})"))
        } else if state == "DOWN" && facts.system.nics.iter().any(Nic::is_active) {
            not_applicable("down, and taken to be unused")
        } else {
            warn(evidence)
        }
    })
}

fn device<'a>(facts: &Facts<'a>, nic: &Nic) -> Option<&'a PciDevice> {
    facts.survey.device(nic.pci_address.as_ref()?)
}

fn rate(facts: &Facts, nic: &Nic, port: &NicPort) -> Verdict {
    let Some(rate) = port.gbit_per_s else { return unreadable("its rate") };
    if let Some(bond) = port.bond.as_ref().filter(|bond| bond.members_up < bond.members) {
        return warn(format!(
            "only {} of the {} links of {} are up",
            bond.members_up, bond.members, bond.interface
        ));
    }
    let model = |nic: &Nic| device(facts, nic)?.device_id;
    let alike = facts
        .system
        .nics
        .iter()
        .filter(|other| model(other).is_some() && model(other) == model(nic));
    let siblings = alike
        .flat_map(|other| &other.ports)
        .filter(|other| other.is_active() && other.link_layer == port.link_layer);
    match siblings.filter_map(|other| other.gbit_per_s).reduce(f64::max) {
        Some(best) if rate < best => warn(format!("runs at {rate} Gb/s, and a sibling at {best}")),
        _ => pass(format!("active at {rate} Gb/s")),
    }
}

fn errors(facts: &Facts, port: &str) -> impl Iterator<Item = Verdict> {
    HISTORY.into_iter().filter_map(move |(counter, notable, ceiling)| {
        let (name, total) = (counter.name(), facts.total(port, counter)?);
        let clear = "Check the cable and the optics, then clear the counters with `perfquery -R`.";
        Some(match facts.rise(port, counter) {
            Some(rise @ 1..) if counter == Counter::LinkDowns => {
                fail(format!("{rise} {name} during the load"))
            }
            Some(rise @ 1..) => warn(format!("{rise} {name} during the load")),
            _ if total == ceiling => {
                warn(format!("{total} {name}, at which the counter stops")).with_fix(clear)
            }
            _ if total >= notable => {
                warn(format!("{total} {name} since the counters were cleared")).with_fix(clear)
            }
            _ => return None,
        })
    })
}

/// The verdict on a NIC without an active port, if the rest of the node shows that it needs one.
fn missing_rail(facts: &Facts, nic: &Nic, evidence: &str) -> Option<Verdict> {
    let own = device(facts, nic)?;
    let nics =
        || facts.system.nics.iter().filter_map(|nic| Some((nic.is_active(), device(facts, nic)?)));
    let card = |device: &PciDevice| card_address(&device.address);
    // The second port of a card is often left without a cable.
    if nics().any(|(is_active, other)| is_active && card(other) == card(own)) {
        return None;
    }
    let depth_of = |gpu: &PciDevice| gpu.route.shared_depth(&own.route);
    let beside = facts.gpus().filter(|gpu| depth_of(gpu) >= SWITCH_DEPTH && !facts.is_virtual());
    let Some(gpu) = beside.min_by_key(|gpu| std::cmp::Reverse(depth_of(gpu))) else {
        let cards = |active: bool| {
            let alike = nics()
                .filter(|(is_active, other)| *is_active == active && other.is_same_model(own));
            alike.map(|(_, other)| card(other)).collect::<BTreeSet<_>>()
        };
        let (active, inactive) = (cards(true).len(), cards(false).difference(&cards(true)).count());
        return (active >= 3 * inactive)
            .then(|| warn(format!("{evidence}, beside {active} like cards that are active")));
    };
    let nics_per_gpu = |of: &PciDevice| {
        let is_near = |other: &PciDevice| other.route.shared_depth(&of.route) >= depth_of(gpu);
        let active = nics()
            .filter(|(is_active, other)| *is_active && is_near(other) && other.is_same_model(own));
        let active: BTreeSet<_> = active.map(|(_, other)| card(other)).collect();
        active.len() as f64 / facts.gpus().filter(|gpu| is_near(gpu)).count().max(1) as f64
    };
    let others: Vec<_> = facts
        .gpus()
        .filter(|other| depth_of(other) < depth_of(gpu) && other.is_same_model(gpu))
        .collect();
    let better = others.iter().filter(|other| nics_per_gpu(other) > nics_per_gpu(gpu)).count();
    // A node with more NICs than GPUs has some for storage, which need no cable.
    let is_spare = nics_per_gpu(gpu) >= 1.0 && better < others.len();
    let evidence = format!("{evidence}, and it is the rail of {}", facts.label(&gpu.address));
    match better {
        _ if is_spare || better == 0 || 2 * better < others.len() => None,
        3.. if 2 * better > others.len() + 1 => Some(fail(evidence)),
        _ => Some(warn(evidence)),
    }
}
