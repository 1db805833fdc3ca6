//! Whether a node has the GPUs and the ports that the nodes like it have.

use crate::plan::fabric::{Inventory, Port, like_nodes, positions};
use crate::report::{Culprit, Finding, FindingStatus, Status};

pub(crate) const RULE: &str = "like-nodes";

/// The finding on each rank that lacks something, with its culprits. `strict` fails a node without a
/// GPU among nodes that have some.
pub(crate) fn findings(nodes: &[&Inventory], strict: bool) -> Vec<(u32, Finding, Vec<Culprit>)> {
    let with_gpus = nodes.iter().filter(|node| node.gpus > 0).count();
    let mut findings = Vec::new();
    for kind in like_nodes(nodes.iter().copied()) {
        let (template, places) = positions(&kind);
        let usual = Usual::of(&kind, template, &places);
        for (node, places) in kind.iter().zip(&places) {
            let mut lacks = usual.lacks(node, template, places);
            if node.gpus == 0 && with_gpus > 0 {
                let text = format!("it has no GPU, and {with_gpus} of {} nodes have", nodes.len());
                lacks.push(Lack {
                    port: None,
                    text,
                    fails: strict && 2 * with_gpus >= nodes.len(),
                });
            }
            findings.extend(finding(node, lacks));
        }
    }
    findings
}

struct Lack<'a> {
    port: Option<&'a Port>,
    text: String,
    fails: bool,
}

/// The figures of like nodes, each list from the highest down.
struct Usual {
    gpus: Vec<f64>,
    active_ports: Vec<f64>,
    /// By position, with zero for a port that is not active.
    speeds: Vec<Vec<f64>>,
}

fn active_ports(node: &Inventory) -> f64 {
    node.ports.iter().filter(|port| port.is_active).count() as f64
}

/// An active port of unknown speed only has to be there.
fn speed(port: Option<&Port>) -> f64 {
    port.filter(|port| port.is_active).map_or(0.0, |port| port.gbit_per_s.unwrap_or(f64::INFINITY))
}

/// The figure that at least half of all have and `own` has not, and whether more than half have it.
fn shortfall(all: &[f64], own: f64) -> Option<(f64, bool)> {
    let usual = *all.get(all.len().checked_sub(1)? / 2)?;
    (usual > own).then(|| (usual, all[all.len() / 2] > own))
}

impl Usual {
    fn of(nodes: &[&Inventory], template: &[Port], places: &[Vec<Option<usize>>]) -> Self {
        let sorted = |figure: &dyn Fn(usize) -> f64| {
            let mut all: Vec<_> = (0..nodes.len()).map(figure).collect();
            all.sort_by(|a, b| b.total_cmp(a));
            all
        };
        let speeds = |position: usize| {
            sorted(&|at| speed(places[at][position].map(|port| &nodes[at].ports[port])))
        };
        Self {
            gpus: sorted(&|at| nodes[at].gpus as f64),
            active_ports: sorted(&|at| active_ports(nodes[at])),
            speeds: (0..template.len()).map(speeds).collect(),
        }
    }

    fn lacks<'a>(
        &self,
        node: &'a Inventory,
        template: &'a [Port],
        places: &[Option<usize>],
    ) -> Vec<Lack<'a>> {
        let others =
            |fails| if fails { "most like nodes have" } else { "half of the like nodes have" };
        let mut lacks =
            Vec::from_iter(shortfall(&self.gpus, node.gpus as f64).map(|(usual, fails)| Lack {
                port: None,
                text: format!("GPUs: {} found, and {} {usual}", node.gpus, others(fails)),
                fails,
            }));
        let has_too_few = shortfall(&self.active_ports, active_ports(node)).is_some();
        for ((usual_port, place), speeds) in template.iter().zip(places).zip(&self.speeds) {
            let port = place.map(|index| &node.ports[index]);
            let Some((usual, fails)) = shortfall(speeds, speed(port)) else { continue };
            let text = match port {
                Some(port) if port.is_active && usual.is_finite() && !port.is_software => {
                    format!(
                        "{} runs at {} Gb/s, and {} {usual}",
                        port.name,
                        speed(Some(port)),
                        others(fails)
                    )
                }
                // It may have its cable in another port.
                _ if speed(port) > 0.0 || !has_too_few => continue,
                Some(port) => {
                    format!("{} has no active port, and {} one there", port.name, others(fails))
                }
                None => format!("{} is absent, and {} it", usual_port.name, others(fails)),
            };
            lacks.push(Lack { port: port.or(Some(usual_port)), text, fails });
        }
        lacks
    }
}

fn finding(node: &Inventory, lacks: Vec<Lack>) -> Option<(u32, Finding, Vec<Culprit>)> {
    let culprit = |Lack { port, text, .. }: &Lack| {
        let own = port.filter(|port| node.ports.iter().any(|own| std::ptr::eq(own, *port)));
        let name = own.map(Port::describe).or(port.map(|port| port.name.clone()));
        Culprit {
            host: node.host.clone(),
            rank: node.rank,
            device: port.map(|port| port.name.clone()),
            status: Status::Fail,
            text: format!("{}: {text} ({RULE})", name.as_deref().unwrap_or("the whole host")),
            pci_address: own.and_then(|port| port.pci_address.clone()),
            guid: own.and_then(|port| port.guid.clone()),
            ..Culprit::default()
        }
    };
    let mut culprits: Vec<_> = lacks.iter().filter(|lack| lack.fails).map(culprit).collect();
    if active_ports(node) == 0.0 && culprits.iter().filter(|one| one.device.is_some()).count() > 1 {
        culprits.retain(|one| one.device.is_none());
        let text = "it has no active RDMA port, and most like nodes have several".into();
        culprits.push(culprit(&Lack { port: None, text, fails: true }));
    }
    let finding = Finding {
        rule: RULE.into(),
        status: if culprits.is_empty() { FindingStatus::Warn } else { FindingStatus::Fail },
        evidence: Vec::from_iter(lacks.iter().map(|lack| &*lack.text)).join("; "),
        consequence: "A job that spans the nodes fails here, or runs at this node's pace.".into(),
        fix: "Compare `busmark topo` with a good node's, and see whether a scheduler or container hides devices.".into(),
        waived: false,
    };
    (!lacks.is_empty()).then_some((node.rank, finding, culprits))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node has a count of GPUs and the speeds of its ports, where zero is down.
    fn verdicts(nodes: &[(usize, [u32; 2])], strict: bool) -> Vec<String> {
        let node = |(rank, &(gpus, speeds)): (u32, &(usize, [u32; 2]))| {
            let port = |at: usize| Port {
                name: format!("nic{at}"),
                is_active: speeds[at] > 0,
                gbit_per_s: Some(speeds[at].into()),
                ..Port::default()
            };
            let gpu_model = if gpus > 0 { "H100" } else { "" }.into();
            Inventory {
                rank,
                gpus,
                gpu_model,
                ports: vec![port(0), port(1)],
                ..Inventory::default()
            }
        };
        let nodes: Vec<_> = (0..).zip(nodes).map(node).collect();
        let words = |(rank, finding, culprits): (u32, Finding, Vec<Culprit>)| {
            format!(
                "{rank} {} {:?}",
                finding.status.name(),
                Vec::from_iter(culprits.iter().map(|one| one.device.as_deref().unwrap_or("host")))
            )
        };
        findings(&Vec::from_iter(&nodes), strict).into_iter().map(words).collect()
    }

    #[test]
    fn only_a_minority_that_has_less_fails() {
        let good = (8, [400, 400]);
        assert_eq!(verdicts(&[good; 3], true), [""; 0]);
        assert_eq!(verdicts(&[(7, [400; 2]), good, good], false), [r#"0 fail ["host"]"#]);
        assert_eq!(
            verdicts(&[good, (8, [400, 0]), good, (8, [200, 400]), good], false),
            [r#"1 fail ["nic1"]"#, r#"3 fail ["nic0"]"#]
        );
        assert_eq!(verdicts(&[good, (7, [400; 2])], false), ["1 warn []"]);
        assert_eq!(verdicts(&[(4, [400, 0]), (4, [0, 400]), (4, [400, 0]), good], false), [""; 0]);
    }

    #[test]
    fn a_node_without_gpus_is_named_and_fails_only_if_strict() {
        let nodes = [(8, [400; 2]), (0, [0; 2]), (8, [400; 2])];
        assert_eq!(verdicts(&nodes, false), ["1 warn []"]);
        assert_eq!(verdicts(&nodes, true), [r#"1 fail ["host"]"#]);
    }
}
