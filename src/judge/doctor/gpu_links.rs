//! Rules on the GPUs' own links to each other.

use super::verdict::*;
use super::{Facts, Rule};
use crate::system::Vendor;
use crate::system::survey::{Card, Counter, PciDevice};

/// The links of the modules whose number is fixed by their board, by a part of their name.
const NVLINKS_OF_MODULE: [(&str, usize); 6] = [
    ("A100-SXM", 12),
    ("H100 80GB HBM3", 18),
    ("H100 SXM", 18),
    ("NVIDIA H200", 18),
    ("NVIDIA B200", 18),
    ("NVIDIA GB200", 18),
];

pub(super) const NVLINK: Rule = Rule {
    name: "nvlink",
    wants: "Each GPU has as many live NVLinks as its model and its siblings, at their speed, and without new errors.",
    consequence: "Every transfer to or from that GPU loses the missing links' share, and collectives run at its pace.",
    fix: "Reset the GPU, and reseat its bridge if it has one. Service the board if the link stays down.",
    needs_administrator: true,
    scope: "NVIDIA GPUs. A PCIe card has fewer links than the module of the same name, and none without a bridge; a GPU in a virtual machine or in MIG mode may have none. Errors count only if they occur during a load.",
    judge: nvlink,
};

fn nvlink(facts: &Facts) -> Verdict {
    facts.each_card(Some(Vendor::Nvidia), |gpu, card| {
        if card.links.is_none() {
            return unreadable("the state of its NVLinks");
        }
        let name = card.name.as_deref().unwrap_or_default();
        let module = NVLINKS_OF_MODULE
            .iter()
            .find(|(model, _)| name.contains(model) && !name.contains("NVL"));
        let live = card.live_links().count();
        let most =
            facts.siblings(gpu).map(|sibling| sibling.live_links().count()).max().unwrap_or(0);
        // A hypervisor may give a guest part of a board.
        let of_model = module.filter(|_| !facts.is_virtual()).map_or(0, |(_, links)| *links);
        let is_split = card.special_modes.iter().any(|mode| mode == "MIG");
        if live == 0 && (module.is_none() || is_split || most.max(of_model) == 0) {
            return not_applicable("has no NVLink in use");
        }
        let errors = [Counter::NvlinkRecoveries, Counter::NvlinkReplays, Counter::NvlinkCrcErrors];
        links(facts, gpu, card, most.max(of_model), &errors)
    })
}

/// The count, the speed and the errors. The first counter is of errors that nothing corrects.
fn links(
    facts: &Facts,
    gpu: &PciDevice,
    card: &Card,
    expected: usize,
    counters: &[Counter],
) -> Verdict {
    let live = card.live_links().count();
    let count = if live < expected {
        fail(format!("{live} of {expected} links are up"))
    } else {
        pass(format!("{live} links are up"))
    };
    let slowest = |card: &Card| card.live_links().filter_map(|link| link.gb_per_s).reduce(f64::min);
    let speeds = slowest(card).zip(facts.siblings(gpu).filter_map(slowest).reduce(f64::max));
    let slow = speeds
        .filter(|(own, best)| *own < 0.9 * best)
        .map(|(own, best)| fail(format!("a link runs at {own} GB/s, and its siblings' at {best}")));
    let errors = counters.iter().filter_map(|&counter| {
        let rise = facts.rise(&gpu.address, counter)?;
        let evidence = format!("{rise} {} during the load", counter.name());
        if counter == counters[0] {
            (rise > 0).then(|| fail(evidence))
        } else {
            (rise > facts.corrected_allowance()).then(|| warn(evidence))
        }
    });
    Verdict::worst([count].into_iter().chain(slow).chain(errors)).unwrap_or_default()
}

pub(super) const XGMI: Rule = Rule {
    name: "xgmi",
    wants: "Each GPU has as many xGMI links as its siblings, at their speed, and without uncorrected errors.",
    consequence: "Traffic between that pair takes a detour or crawls, and collectives run at its pace.",
    fix: "Reset the GPUs. Service the board if the link stays down or the errors come back.",
    needs_administrator: true,
    scope: "AMD GPUs, from the compute driver's topology. A virtual function may show no links, and those to GPUs that a container hides are not counted.",
    judge: xgmi,
};

fn xgmi(facts: &Facts) -> Verdict {
    facts.each_card(Some(Vendor::Amd), |gpu, card| {
        let most =
            facts.siblings(gpu).map(|sibling| sibling.live_links().count()).max().unwrap_or(0);
        if facts.system.gpu_runtime.is_some() && facts.gpu_index(&gpu.address).is_none() {
            return not_applicable("not visible to this process");
        }
        if card.links.is_none() {
            return unreadable("the state of its xGMI links");
        }
        if card.live_links().next().is_none() && (most == 0 || facts.is_virtual()) {
            return not_applicable("has no xGMI link in use");
        }
        let old = facts.total(&gpu.address, Counter::XgmiUncorrected).filter(|&errors| errors > 0);
        let old = old.map(|errors| {
            warn(format!(
                "{errors} {} since the driver was loaded",
                Counter::XgmiUncorrected.name()
            ))
        });
        let now =
            links(facts, gpu, card, most, &[Counter::XgmiUncorrected, Counter::XgmiCorrected]);
        Verdict::worst([now].into_iter().chain(old)).unwrap_or_default()
    })
}

pub(super) const FABRIC_MANAGER: Rule = Rule {
    name: "fabric-manager",
    wants: "Each GPU on an NVSwitch has registered with the fabric manager.",
    consequence: "CUDA does not start (error 802), even for a job on one GPU.",
    fix: "Install the fabric manager of exactly the driver's version, and run `systemctl enable --now nvidia-fabricmanager`.",
    needs_administrator: true,
    scope: "NVIDIA GPUs that report a fabric. Registration takes some seconds after a boot, so one in progress only warns.",
    judge: fabric_manager,
};

fn fabric_manager(facts: &Facts) -> Verdict {
    if facts.system.no_gpu_reason.as_ref().is_some_and(|reason| reason.contains("(802)")) {
        return fail("CUDA says that the system is not ready (802)");
    }
    facts.each_card(Some(Vendor::Nvidia), |_, card| {
        match card.fabric.map(|fabric| (fabric.state, fabric.status)) {
            Some((0, _)) => not_applicable("is in no fabric"),
            Some((3, 0)) => pass("registered"),
            Some((1, _)) if facts.system.gpu_runtime.is_some() => {
                warn("its registration has not started, though CUDA runs")
            }
            Some((1, _)) => fail("its registration has not started"),
            Some((2, _)) => warn("its registration is in progress; it has failed if this persists"),
            Some((3, status)) => fail(format!("its registration ended with NVML error {status}")),
            _ => unreadable("its state in the fabric"),
        }
    })
}
