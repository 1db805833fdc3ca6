//! The limits of links as they should be, so that a downgraded one does not lower its own limit.

use std::collections::BTreeMap;

use crate::report::Limit;
use crate::system::survey::{Card, LinkKind};
use crate::system::{Gpu, Nic, System};

pub(in crate::judge) fn host_link(system: &System, gpu: &Gpu) -> Option<Limit> {
    if !gpu.is_on_pcie() {
        return c2c(system.survey.as_ref()?.card(&gpu.pci_address)?);
    }
    let gb_per_s = gpu.pcie_gb_per_s?;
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

fn c2c(card: &Card) -> Option<Limit> {
    let (count, each) =
        (card.c2c_links.len(), card.c2c_links.iter().find_map(|link| link.gb_per_s)?);
    let basis = format!("{count} C2C links x {each:.1} GB/s");
    Some(Limit { gb_per_s: count as f64 * each, basis })
}

/// A link on the way to the host: the address of its lower end, and its rate.
type Hop<'a> = (&'a str, f64);

/// The most that the host links of these GPUs carry at once, in one direction.
pub(in crate::judge) fn host_links(system: &System, gpus: &[u32]) -> Option<Limit> {
    let way = |&index: &u32| {
        let (gpu, card) = (&system.gpus[index as usize], system.card_of(index));
        if !gpu.is_on_pcie() {
            return Some(vec![(card, host_link(system, gpu)?.gb_per_s)]);
        }
        let hops = system.survey.as_ref()?.hops(card).into_iter().rev();
        let way = hops.map(|hop| Some((&*hop.device.address, hop.expected.gb_per_s()?)));
        way.collect::<Option<Vec<_>>>().filter(|way| !way.is_empty())
    };
    let ways = gpus.iter().map(way).collect::<Option<Vec<_>>>()?;
    let basis = format!("the host links of {} GPUs, through their switches", gpus.len());
    Some(Limit { gb_per_s: capacity(ways.iter().map(Vec::as_slice)), basis })
}

/// The maximum flow of a tree, given as the ways from its top to each leaf.
fn capacity<'a>(ways: impl Iterator<Item = &'a [Hop<'a>]>) -> f64 {
    let mut branches = BTreeMap::<&str, (f64, Vec<&[Hop]>)>::new();
    for way in ways {
        let Some((&(link, gb_per_s), below)) = way.split_first() else { return f64::INFINITY };
        branches.entry(link).or_insert((gb_per_s, Vec::new())).1.push(below);
    }
    branches.into_values().map(|(own, below)| own.min(capacity(below.into_iter()))).sum()
}

/// How one GPU reaches another.
#[derive(Clone, Debug)]
pub(in crate::judge) struct PeerWay {
    /// The link that should join them, if that is known.
    pub kind: Option<LinkKind>,
    pub description: String,
    pub limit: Option<Limit>,
    /// Whether the limit is shared by all of the sender's peers.
    pub is_shared: bool,
}

pub(in crate::judge) fn between(system: &System, from: u32, to: u32) -> PeerWay {
    let (gpu, peer) = (&system.gpus[from as usize], &system.gpus[to as usize]);
    let way = |kind, description, limit, is_shared| PeerWay { kind, description, limit, is_shared };
    let survey = system.survey.as_ref();
    let connection =
        survey.and_then(|survey| survey.connection(system, from as usize, to as usize));
    let Some((survey, connection)) = survey.zip(connection) else {
        return way(None, "an unknown link".into(), None, false);
    };
    let switched = |card: &Card| card.live_links().filter(|link| link.to_switch).count();
    let own = survey.card(&gpu.pci_address);
    // On a switch all cards of a model should have as many links as the best of them, even one
    // that has lost them all.
    let alike = survey.cards.values().filter(|card| own.is_some_and(|own| own.name == card.name));
    let best = alike.max_by_key(|card| switched(card));
    let links = |count: usize, each: f64| Limit {
        gb_per_s: count as f64 * each,
        basis: format!("{count} NVLinks x {each:.1} GB/s"),
    };
    let kind = Some(connection.kind);
    match (connection.kind, best.filter(|card| switched(card) > 0 && gpu.name == peer.name)) {
        (LinkKind::SameGpu, _) => way(kind, "no link".into(), None, false),
        (_, Some(best)) => {
            let each = best.live_links().find_map(|link| link.gb_per_s);
            let limit = each.map(|each| links(switched(best), each));
            way(Some(LinkKind::Nvlink), "NVSwitch".into(), limit, true)
        }
        (LinkKind::Nvlink, _) => {
            let count = connection.links.unwrap_or(1);
            let limit =
                connection.gb_per_s.map(|all| links(count as usize, all / f64::from(count)));
            way(kind, format!("{count} NVLinks"), limit, false)
        }
        (LinkKind::Xgmi, _) => {
            let limit = |gb_per_s| Limit { gb_per_s, basis: format!("xGMI at {gb_per_s:.0} GB/s") };
            let limit = connection.gb_per_s.map(limit);
            way(kind, limit.as_ref().map_or("xGMI".into(), |one| one.basis.clone()), limit, false)
        }
        (crossing, _) => {
            let ends = host_link(system, gpu).zip(host_link(system, peer));
            let limit = ends.map(|(a, b)| if a.gb_per_s <= b.gb_per_s { a } else { b });
            let basis = limit.as_ref().map_or("PCIe", |limit| &limit.basis);
            let description = format!("{basis} ({})", crossing.name());
            // If the driver says nothing of the card's own links, it may have faster ones.
            way(kind, description, limit.filter(|_| own.is_some()), true)
        }
    }
}

/// What all senders can put out together. Over PCIe that depends on the tree, and is not known.
pub(in crate::judge) fn all_at_once(ways: &[(u32, PeerWay)]) -> Option<Limit> {
    let mut by_sender: BTreeMap<u32, f64> = BTreeMap::new();
    for (sender, way) in ways {
        let gb_per_s =
            way.limit.as_ref().filter(|_| way.kind.is_some_and(LinkKind::is_gpu_link))?.gb_per_s;
        let out = by_sender.entry(*sender).or_default();
        *out = if way.is_shared { out.max(gb_per_s) } else { *out + gb_per_s };
    }
    let (gb_per_s, senders) = (by_sender.values().sum::<f64>(), by_sender.len());
    Some(Limit {
        gb_per_s,
        basis: format!("{senders} GPUs x {:.0} GB/s of links", gb_per_s / senders as f64),
    })
}

pub(in crate::judge) fn nic(nic: &Nic) -> Option<Limit> {
    let port = nic.ports.iter().find(|port| port.is_active())?;
    let gbit_per_s = port.full_gbit_per_s()?;
    let kind = if port.bond.is_some() { "bond" } else { "port" };
    Some(match nic.pcie_gb_per_s {
        Some(gb_per_s) if gb_per_s < gbit_per_s / 8.0 => {
            Limit { gb_per_s, basis: format!("its PCIe link, under a {kind} of {gbit_per_s} Gb/s") }
        }
        _ => Limit {
            gb_per_s: gbit_per_s / 8.0,
            basis: format!("a {kind} of {gbit_per_s} Gb/s / 8"),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bond_is_held_to_all_its_members_even_if_one_is_down() {
        let mut bonded = crate::plan::presets::nic::tests::active_nic(0);
        let (members, members_up, member_gbit_per_s) = (2, 1, 400.0);
        bonded.ports[0].bond = Some(crate::system::Bond {
            members,
            members_up,
            member_gbit_per_s,
            ..Default::default()
        });
        assert_eq!(nic(&bonded).unwrap().gb_per_s, 100.0);
    }

    #[test]
    fn a_tree_carries_what_its_narrowest_cut_does() {
        let shared = [[("switch", 63.0), ("a", 63.0)], [("switch", 63.0), ("b", 63.0)]];
        let narrow = [[("other", 63.0), ("c", 16.0)], [("other", 63.0), ("d", 32.0)]];
        let ways = shared.iter().chain(&narrow).map(|way| &way[..]).chain([&[("e", 8.0)][..]]);
        assert_eq!(capacity(ways), 63.0 + 48.0 + 8.0);
    }
}
