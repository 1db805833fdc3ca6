//! Which port of each host belongs to which rail.

use std::collections::HashMap;

use super::{Inventory, Port, like_nodes};
use crate::stats::commonest;

/// Ports that can reach one another, one on each host, with neighbours next to each other.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rail {
    pub name: String,
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoint {
    pub rank: u32,
    /// Its index among the ports of its rank.
    pub port: usize,
    /// Equal for those that should be equally fast.
    pub class: usize,
    pub group: Option<String>,
    /// The rate under which it is slow whatever the others do.
    pub floor_gb_per_s: Option<f64>,
}

/// The NICs that most of these like nodes have, and for each node the index of its own at each of
/// those positions. Names differ between like hosts, so the order on the bus comes first. A node
/// that lacks a NIC is matched by address or name, so that its other rails do not shift.
pub(crate) fn positions<'a>(nodes: &[&'a Inventory]) -> (&'a [Port], Vec<Vec<Option<usize>>>) {
    let count = commonest(nodes.iter().map(|node| node.ports.len()).filter(|&count| count > 0));
    let usual = nodes.iter().filter(|node| Some(node.ports.len()) == count.map(|(count, _)| count));
    let names = |node: &'a Inventory| Vec::from_iter(node.ports.iter().map(|port| &port.name));
    let usual_names = commonest(usual.clone().map(|node| names(node))).map(|(names, _)| names);
    let template = usual
        .clone()
        .find(|node| Some(names(node)) == usual_names)
        .map_or(&[][..], |node| &node.ports);
    let place = |node: &&Inventory| {
        let by = |is_same: fn(&Port, &Port) -> bool| {
            let found: Vec<_> = template
                .iter()
                .map(|usual| node.ports.iter().position(|own| is_same(own, usual)))
                .collect();
            let is_whole = found.iter().flatten().count() == template.len().min(node.ports.len());
            is_whole.then_some(found)
        };
        by(|a, b| a.pci_address.is_some() && a.pci_address == b.pci_address)
            .or_else(|| by(|a, b| a.name == b.name).filter(|_| node.ports.len() != template.len()))
            .unwrap_or_else(|| {
                (0..template.len()).map(|at| (at < node.ports.len()).then_some(at)).collect()
            })
    };
    (template, nodes.iter().map(place).collect())
}

/// Like nodes, in the order of their switches and names. One without an equal joins the most.
fn kinds<'a>(nodes: &[&'a Inventory]) -> Vec<Vec<&'a Inventory>> {
    let mut kinds = like_nodes(nodes.iter().copied());
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.len()));
    while let Some(alone) =
        (kinds.len() > 1).then(|| kinds.pop_if(|kind| kind.len() == 1)).flatten()
    {
        kinds[0].extend(alone);
    }
    kinds.iter_mut().for_each(|kind| kind.sort_by_key(|node| place(node)));
    kinds
}

/// A shorter name comes first, so that `node9` is beside `node10`.
fn place(node: &Inventory) -> (&Option<String>, usize, &str, u32) {
    (&node.group, node.host.len(), &node.host, node.rank)
}

/// `floor` gives `None` for a port that does not take part, and else its floor if it has one.
pub(crate) fn rails_of_nics(
    nodes: &[&Inventory],
    floor: impl Fn(u32, usize) -> Option<Option<f64>>,
) -> Vec<Rail> {
    let (mut rails, mut classes) = (Vec::new(), HashMap::new());
    for (kind, nodes) in kinds(nodes).iter().enumerate() {
        let (template, places) = positions(nodes);
        for (position, usual) in template.iter().enumerate() {
            let next_class = classes.len();
            let class = *classes.entry((kind, &usual.model)).or_insert(next_class);
            let endpoint = |(node, places): (&&Inventory, &Vec<Option<usize>>)| {
                let (rank, port) = (node.rank, places[position]?);
                Some(Endpoint {
                    rank,
                    port,
                    class,
                    group: node.group.clone(),
                    floor_gb_per_s: floor(rank, port)?,
                })
            };
            let endpoints: Vec<_> = nodes.iter().zip(&places).filter_map(endpoint).collect();
            rails.extend(
                (endpoints.len() > 1).then(|| Rail { name: usual.name.clone(), endpoints }),
            );
        }
    }
    rails
}

/// The one rail of a transport that has one port on each host.
pub(crate) fn rails_of_hosts(
    nodes: &[&Inventory],
    name: String,
    floor: impl Fn(u32, usize) -> Option<Option<f64>>,
) -> Vec<Rail> {
    let mut endpoints = Vec::new();
    for (class, nodes) in kinds(nodes).iter().enumerate() {
        endpoints.extend(nodes.iter().filter_map(|node| {
            let (rank, group) = (node.rank, node.group.clone());
            Some(Endpoint { rank, port: 0, class, group, floor_gb_per_s: floor(rank, 0)? })
        }));
    }
    Vec::from_iter((endpoints.len() > 1).then_some(Rail { name, endpoints }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(rank: u32, nics: &[(&str, &str)]) -> Inventory {
        let port = |&(name, at): &(&str, &str)| Port {
            name: name.into(),
            pci_address: Some(at.into()),
            ..Port::default()
        };
        Inventory { rank, ports: nics.iter().map(port).collect(), ..Inventory::default() }
    }

    #[test]
    fn neither_other_names_nor_a_missing_nic_shift_the_rails() {
        let usual = [("a", "1"), ("b", "2"), ("c", "3")];
        let nodes = [
            node(0, &[("a", "1"), ("b", "3")]),
            node(1, &usual),
            node(2, &usual),
            node(3, &[("c", "7"), ("b", "8"), ("a", "9")]),
            node(4, &[("b", "8"), ("c", "9")]),
        ];
        let rails = rails_of_nics(&Vec::from_iter(&nodes), |_, _| Some(None));
        let ports =
            |rail: &Rail| Vec::from_iter(rail.endpoints.iter().map(|end| (end.rank, end.port)));
        assert_eq!(ports(&rails[0]), [(0, 0), (1, 0), (2, 0), (3, 0)]);
        assert_eq!(ports(&rails[1]), [(1, 1), (2, 1), (3, 1), (4, 0)]);
        assert_eq!(ports(&rails[2]), [(0, 1), (1, 2), (2, 2), (3, 2), (4, 1)]);
    }
}
