//! The limits of links as they should be, so that a downgraded one cannot pass by its own.

use std::collections::BTreeMap;

use super::marks::{Marks, NVLINK, PCIE, XGMI};
use crate::report::Limit;
use crate::system::survey::Card;
use crate::system::{Gpu, Nic, System};

pub(super) fn host_link(system: &System, gpu: &Gpu) -> Option<Limit> {
    let gb_per_s = gpu.pcie_gb_per_s.filter(|_| !gpu.coherent_host_link)?;
    let hops =
        system.survey.as_ref().map(|survey| survey.hops(&gpu.pci_address)).unwrap_or_default();
    let narrowest =
        hops.iter().map(|hop| hop.expected).find(|link| link.gb_per_s() == Some(gb_per_s));
    let basis = match narrowest {
        Some(link) => {
            let coding = gb_per_s * 8.0 / (link.gigatransfers()? * f64::from(link.lanes?));
            format!("PCIe {link} x {coding:.3} coding / 8")
        }
        None => "the PCIe line rate".into(),
    };
    Some(Limit { gb_per_s, basis })
}

/// How one GPU reaches another.
#[derive(Clone, Debug, Default)]
pub(super) struct Way {
    pub description: String,
    pub limit: Option<Limit>,
    pub marks: Option<Marks>,
    /// Whether the limit is shared by all of the sender's peers.
    is_shared: bool,
}

pub(super) fn between(system: &System, from: usize, to: usize) -> Way {
    let (gpu, peer) = (&system.gpus[from], &system.gpus[to]);
    let survey = system.survey.as_ref();
    let Some((survey, connection)) =
        survey.and_then(|s| Some((s, s.connection(system, from, to)?)))
    else {
        return Way { description: "an unknown link".into(), ..Way::default() };
    };
    let switched = |card: &Card| card.live_links().filter(|l| l.to_switch).count();
    let own = survey.card(&gpu.pci_address);
    // On a switch all cards of a model should have as many links as the best of them, even one
    // that has lost them all.
    let alike = survey.cards.values().filter(|card| own.is_some_and(|own| own.name == card.name));
    let best = alike.max_by_key(|card| switched(card)).filter(|card| switched(card) > 0);
    let links = |count: usize, each: f64| Limit {
        gb_per_s: count as f64 * each,
        basis: format!("{count} NVLinks x {each:.1} GB/s"),
    };
    match (connection.kind, best) {
        ("self", _) => Way { description: "no link".into(), ..Way::default() },
        (_, Some(best)) => Way {
            description: "NVSwitch".into(),
            limit: best
                .live_links()
                .find_map(|link| link.gb_per_s)
                .map(|each| links(switched(best), each)),
            marks: Some(NVLINK),
            is_shared: true,
        },
        ("nvlink", _) => {
            let count = connection.links.unwrap_or(1);
            let limit =
                connection.gb_per_s.map(|all| links(count as usize, all / f64::from(count)));
            Way {
                description: format!("{count} NVLinks"),
                limit,
                marks: Some(NVLINK),
                is_shared: false,
            }
        }
        ("xgmi", _) => {
            let basis = |gb_per_s| format!("xGMI at {gb_per_s:.0} GB/s");
            let limit =
                connection.gb_per_s.map(|gb_per_s| Limit { gb_per_s, basis: basis(gb_per_s) });
            let description = limit.as_ref().map_or("xGMI".into(), |limit| limit.basis.clone());
            Way { description, limit, marks: Some(XGMI), is_shared: false }
        }
        (crossing, _) => {
            let ends = host_link(system, gpu).zip(host_link(system, peer));
            let limit = ends.map(|(a, b)| if a.gb_per_s <= b.gb_per_s { a } else { b });
            let description =
                format!("{} ({crossing})", limit.as_ref().map_or("PCIe", |l| &l.basis));
            // Many healthy CPUs forward peer traffic far under the line rate.
            Way {
                description,
                limit,
                marks: (crossing == "switch").then_some(PCIE),
                is_shared: true,
            }
        }
    }
}

/// What all senders can put out together. Over PCIe that depends on the tree, and is not known.
pub(super) fn all_at_once(ways: &[(u32, Way)]) -> Option<Limit> {
    let mut by_sender: BTreeMap<u32, f64> = BTreeMap::new();
    for (sender, way) in ways {
        let gb_per_s = way
            .limit
            .as_ref()
            .filter(|_| [Some(NVLINK), Some(XGMI)].contains(&way.marks))?
            .gb_per_s;
        let out = by_sender.entry(*sender).or_default();
        *out = if way.is_shared { out.max(gb_per_s) } else { *out + gb_per_s };
    }
    let (gb_per_s, senders) = (by_sender.values().sum::<f64>(), by_sender.len());
    Some(Limit {
        gb_per_s,
        basis: format!("{senders} GPUs x {:.0} GB/s of links", gb_per_s / senders as f64),
    })
}

pub(super) fn nic(nic: &Nic) -> Option<Limit> {
    let port = nic.ports.iter().find(|port| port.is_active())?;
    let gbit_per_s = port.gbit_per_s.filter(|_| nic.pci_address.is_some())?;
    Some(match nic.pcie_gb_per_s {
        Some(gb_per_s) if gb_per_s < gbit_per_s / 8.0 => {
            Limit { gb_per_s, basis: format!("its PCIe link, under a port of {gbit_per_s} Gb/s") }
        }
        _ => {
            Limit { gb_per_s: gbit_per_s / 8.0, basis: format!("a port of {gbit_per_s} Gb/s / 8") }
        }
    })
}
