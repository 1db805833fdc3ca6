//! The topology as CSV: one fact in each row, since the things it lists share few columns.

use super::{nic_labels, node_label};
use crate::render::csv;
use crate::report::Report;
use crate::system::survey::Survey;

struct Rows<'a> {
    host: &'a str,
    rows: Vec<[String; 5]>,
}

impl Rows<'_> {
    /// A fact that is not known has no row.
    fn add<'f>(
        &mut self,
        item: &str,
        peer: &str,
        facts: impl IntoIterator<Item = (&'f str, Option<String>)>,
    ) {
        for (property, value) in facts {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                self.rows.push([self.host, item, peer, property, &value].map(csv::text));
            }
        }
    }
}

fn cell(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

pub(in crate::render) fn csv(report: &Report) -> String {
    let system = &report.system;
    let survey = &system.survey.clone().unwrap_or_default();
    let header = ["host", "item", "peer", "property", "value"].map(String::from);
    let mut rows = Rows { host: &report.host, rows: vec![header] };
    let node = |index: Option<u32>| ("node", index.map(|index| node_label(Some(index))));
    for (index, node) in system.numa_nodes.iter().enumerate() {
        rows.add(
            &format!("C{index}"),
            "",
            [
                ("id", cell(Some(node.id))),
                ("socket", cell(survey.settings.socket_of_node.get(&node.id))),
                ("cpus", cell(Some(node.cpus.len()))),
                ("memory_bytes", cell(node.total_bytes)),
                ("nearest_nics", Some(nic_labels(&node.nearest_nics))),
            ],
        );
    }
    for (index, gpu) in system.gpus.iter().enumerate() {
        let item = format!("G{index}");
        rows.add(
            &item,
            "",
            [
                ("name", cell(Some(&gpu.name))),
                ("pci_address", cell(Some(&gpu.pci_address))),
                ("architecture", cell(Some(&gpu.architecture))),
                ("compute_units", cell(Some(gpu.compute_units))),
                ("memory_bytes", cell(Some(gpu.memory_bytes))),
                ("pcie_gb_per_s", cell(gpu.pcie_gb_per_s)),
                node(gpu.numa_node),
                ("nearest_nics", Some(nic_labels(&gpu.nearest_nics))),
            ],
        );
        let firmware = survey.card(&gpu.pci_address).into_iter().flat_map(|card| &card.firmware);
        rows.add(&item, "", firmware.map(|(part, version)| (&**part, cell(Some(version)))));
        for one in survey.card(&gpu.pci_address).into_iter().flat_map(|card| &card.link_traffic) {
            let counts = [("read_bytes", one.read_bytes), ("written_bytes", one.written_bytes)];
            rows.add(
                &format!("{item}:{}", one.link),
                "",
                counts.map(|(name, bytes)| (name, cell(Some(bytes)))),
            );
        }
        for (peer, link) in gpu.peers.iter().enumerate() {
            let Some(way) = survey.connection(system, index, peer) else { continue };
            rows.add(
                &item,
                &format!("G{peer}"),
                [
                    ("access", cell(Some(link.access))),
                    ("link_type", cell(Some(way.kind.name()))),
                    ("links", cell(way.links)),
                    ("hops", cell(way.hops)),
                    ("distance", cell(way.distance())),
                    ("gb_per_s", cell(way.gb_per_s)),
                ],
            );
        }
    }
    for (index, nic) in system.nics.iter().enumerate() {
        rows.add(
            &format!("I{index}"),
            "",
            [
                ("name", cell(Some(&nic.name))),
                ("pci_address", nic.pci_address.clone()),
                ("pcie_gb_per_s", cell(nic.pcie_gb_per_s)),
                node(nic.numa_node),
            ],
        );
        for port in &nic.ports {
            let facts = [
                ("state", port.state.clone()),
                ("link_layer", port.link_layer.clone()),
                ("gbit_per_s", cell(port.gbit_per_s)),
            ];
            rows.add(&format!("I{index}:{}", port.number), "", facts);
        }
    }
    links(&mut rows, survey);
    let runtime = system.gpu_runtime.as_ref().map(|runtime| &runtime.version);
    rows.add(
        "versions",
        "",
        [("Linux", cell(Some(&system.kernel))), ("GPU runtime", cell(runtime))],
    );
    rows.add(
        "versions",
        "",
        survey.versions.iter().map(|(name, version)| (&**name, cell(Some(version)))),
    );
    csv::write(rows.rows.into_iter().map(Vec::from))
}

/// Each PCI function, with the one above it as its peer.
fn links(rows: &mut Rows, survey: &Survey) {
    for device in survey.pci.values() {
        let above = device.route.devices.iter().rev().nth(1).unwrap_or(&device.route.root_bus);
        let link =
            survey.at_rest.devices.get(&device.address).map(|state| state.link).unwrap_or_default();
        rows.add(
            &device.address,
            above,
            [
                ("gt_per_s", cell(link.gigatransfers())),
                ("lanes", cell(link.lanes)),
                ("max_gt_per_s", cell(device.max_link.gigatransfers())),
                ("max_lanes", cell(device.max_link.lanes)),
            ],
        );
    }
}
