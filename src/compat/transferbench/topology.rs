//! The devices, as shown when there is no command.

use crate::system::{Gpu, System, Vendor};

/// The distances between nodes are known only if `system` has been surveyed.
pub(super) fn render(system: &System, csv: bool) -> String {
    let nodes = system.numa_nodes.iter().take_while(|node| !node.cpus.is_empty()).count();
    let (all_nodes, gpus, nics) = (system.numa_nodes.len(), system.gpus.len(), system.nics.len());
    let counts = match csv {
        true => format!("NumCpus,{nodes}\nNumGpus,{gpus}\nNumNics,{nics}\n"),
        false => format!(
            "\nDetected Topology:\n==================\n  {nodes} configured CPU NUMA node(s) \
             [{all_nodes} total]\n  {gpus} GPU device(s)\n  {nics} Supported NIC device(s)\n"
        ),
    };
    let mut text = counts + "\n" + &grid(&node_rows(system, nodes), csv) + "\n";
    if nics > 0 {
        text += &(grid(&nic_rows(system), csv) + "\n");
    }
    if system.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd) {
        return text + &grid(&gpu_rows(system), csv);
    }
    let bar = if csv { ',' } else { '|' };
    let names = system.gpus.iter().enumerate();
    text.extend(names.map(|(index, gpu)| format!(" GPU {index:02} {bar} {}\n", gpu.name)));
    text
}

/// The first row is the header.
fn grid(rows: &[Vec<String>], csv: bool) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:<width$}"));
        cells.collect::<Vec<_>>().join(if csv { "," } else { "|" }) + "\n"
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    if !csv {
        let dashes: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
        lines.insert(1, dashes.join("+") + "\n");
    }
    lines.concat()
}

fn padded(cells: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<String> {
    cells.into_iter().map(|cell| format!(" {cell} ")).collect()
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or("N/A".into(), |value| value.to_string())
}

fn gpus_that(system: &System, are_near: impl Fn(&Gpu) -> bool) -> String {
    let near = system.gpus.iter().enumerate().filter(|(_, gpu)| are_near(gpu));
    near.map(|(index, _)| index.to_string()).collect::<Vec<_>>().join(" ")
}

fn node_rows(system: &System, count: usize) -> Vec<Vec<String>> {
    let nodes = &system.numa_nodes[..count];
    let distance = |from: u32, to: u32| {
        let distances = &system.survey.as_ref()?.settings.node_distances;
        distances.get(&from)?.get(distances.keys().position(|&id| id == to)?)
    };
    let names = (0..count).map(|index| format!("NUMA {index:02}"));
    let header =
        [String::new()].into_iter().chain(names).chain(padded(["#Cpus", "Closest GPU(s)"]));
    let mut rows = vec![header.collect()];
    for (index, node) in (0..).zip(nodes) {
        let mut row = vec![format!("NUMA {index:02} ({:02})", node.id)];
        let figures = nodes.iter().map(|to| known(distance(node.id, to.id)));
        row.extend(figures.chain([node.cpus.len().to_string()]).map(|n| format!(" {n:>5} ")));
        row.extend(padded([gpus_that(system, |gpu| gpu.numa_node == Some(index))]));
        rows.push(row);
    }
    rows
}

fn nic_rows(system: &System) -> Vec<Vec<String>> {
    let header = ["NIC", "Device Name", "Active", "PCIe Bus ID", "NUMA", "Closest GPU(s)"];
    let mut rows = vec![padded(header)];
    for (index, nic) in (0u32..).zip(&system.nics) {
        rows.push(padded([
            index.to_string(),
            nic.name.clone(),
            if nic.is_active() { "Yes" } else { "No" }.into(),
            known(nic.pci_address.as_ref()),
            known(nic.numa_node),
            gpus_that(system, |gpu| gpu.nearest_nics.contains(&index)),
        ]));
    }
    rows
}

fn gpu_rows(system: &System) -> Vec<Vec<String>> {
    let names = || (0..system.gpus.len()).map(|index| format!("GPU {index:02}"));
    let details = ["PCIe Bus ID", "#CUs", "NUMA", "#DMA", "#XCC", "NIC"].map(String::from);
    let mut rows = vec![padded([String::new()].into_iter().chain(names()).chain(details))];
    for (index, (name, gpu)) in names().zip(&system.gpus).enumerate() {
        let link = |peer: usize| {
            let link = gpu.peers.get(peer).filter(|_| peer != index)?;
            Some(format!("{}-{}", link.kind.as_ref()?.to_uppercase(), link.hops?))
        };
        let links = (0..system.gpus.len()).map(|peer| known(link(peer)));
        let details = [
            gpu.pci_address.clone(),
            gpu.compute_units.to_string(),
            known(gpu.numa_node),
            known(gpu.copy_engines),
            known(gpu.xccs),
            known(gpu.nearest_nics.first()),
        ];
        rows.push(padded([name].into_iter().chain(links).chain(details)));
    }
    rows
}
