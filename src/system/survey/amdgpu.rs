//! What AMD's kernel driver says in sysfs.

use std::collections::BTreeMap;

use super::bus::PciDevice;
use super::cards::{Card, GpuLink};
use super::sample::{Counter, DeviceState, SOFTWARE_THERMAL_SLOWDOWN};
use crate::system::pcie::DEVICES;
use crate::system::sysroot::field;
use crate::system::{Sysroot, Vendor};

const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";
const XGMI: u64 = 11;
const PROCESSES: &str = "/sys/class/kfd/kfd/proc";

/// A GPU or CPU as the compute driver lists it.
struct Node {
    name: String,
    pci_address: String,
    gpu_id: Option<u64>,
}

pub(super) fn cards(root: &Sysroot, pci: &BTreeMap<String, PciDevice>) -> Vec<(String, Card)> {
    let nodes = std::cell::LazyCell::new(|| nodes(root));
    let gpus = pci.values().filter(|device| device.gpu_vendor() == Some(Vendor::Amd));
    gpus.map(|gpu| (gpu.address.clone(), card(root, gpu, &nodes))).collect()
}

fn card(root: &Sysroot, gpu: &PciDevice, nodes: &[Node]) -> Card {
    let file = |name: &str| format!("{DEVICES}/{}/{name}", gpu.address);
    let sensors = sensors(root, &gpu.address);
    let watts = |name| {
        Some((root.number::<u64>(&format!("{}/{name}", sensors.as_ref()?))? / 1_000_000) as u32)
    };
    let parts = [
        ("vbios", "vbios_version"),
        ("smc", "fw_version/smc_fw_version"),
        ("sdma", "fw_version/sdma_fw_version"),
    ];
    let partitions = [("current_compute_partition", "SPX"), ("current_memory_partition", "NPS1")];
    let partition =
        |(name, whole)| root.line(&file(name)).filter(|mode| mode != whole && mode != "UNKNOWN");
    let bad_pages = root.text(&file("ras/gpu_vram_bad_pages")).unwrap_or_default();
    let has_page = |flag| bad_pages.lines().any(|line| line.ends_with(flag));
    let levels = root.text(&file("pp_dpm_pcie")).unwrap_or_default();
    let widths: Vec<_> = levels.split_whitespace().filter(|word| word.starts_with('x')).collect();
    let memory_bytes = root.number(&file("mem_info_vram_total"));
    let node = nodes.iter().find(|node| node.pci_address == gpu.address);
    Card {
        name: root.line(&file("product_name")),
        firmware: parts
            .iter()
            .filter_map(|&(part, name)| Some((part.into(), root.line(&file(name))?)))
            .collect(),
        narrows_when_idle: widths.iter().any(|width| *width != widths[0]),
        memory_bytes,
        visible_memory_bytes: root.number(&file("mem_info_vis_vram_total")),
        ecc: match root.exists(&file("ras/umc_err_count")) {
            true => Some(true),
            false => memory_bytes.filter(|_| !gpu.is_instinct()).map(|_| false),
        },
        repair_pending: has_page(": P"),
        repair_failed: has_page(": F"),
        power_limit_watts: watts("power1_cap"),
        default_power_limit_watts: watts("power1_cap_default"),
        performance_level: root.line(&file("power_dpm_force_performance_level")),
        other_processes: node.and_then(|node| users(root, node.gpu_id?)),
        special_modes: partitions.into_iter().filter_map(partition).collect(),
        links: node.and_then(|node| links(root, node, nodes)),
        ..Card::default()
    }
}

/// The folder of a card's sensors.
fn sensors(root: &Sysroot, address: &str) -> Option<String> {
    let folder = format!("{DEVICES}/{address}/hwmon");
    Some(format!("{folder}/{}", root.list(&folder)?.first()?))
}

fn property(properties: &str, name: &str) -> Option<u64> {
    properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The GPUs. Those that a container hides cannot be read.
fn nodes(root: &Sysroot) -> Vec<Node> {
    let node = |name: String| {
        let text = root.text(&format!("{TOPOLOGY}/{name}/properties"))?;
        property(&text, "simd_count").filter(|&units| units > 0)?;
        let (domain, place) =
            (property(&text, "domain").unwrap_or(0), property(&text, "location_id")?);
        let pci_address =
            format!("{domain:04x}:{:02x}:{:02x}.{}", place >> 8, place >> 3 & 31, place & 7);
        Some(Node { gpu_id: root.number(&format!("{TOPOLOGY}/{name}/gpu_id")), name, pci_address })
    };
    root.list(TOPOLOGY).unwrap_or_default().into_iter().filter_map(node).collect()
}

/// The processes that hold memory on a GPU. A survey holds none.
fn users(root: &Sysroot, gpu_id: u64) -> Option<u32> {
    let holds = |process: &&String| {
        root.number::<u64>(&format!("{PROCESSES}/{process}/vram_{gpu_id}")) > Some(1 << 20)
    };
    Some(root.list(PROCESSES)?.iter().filter(holds).count() as u32)
}

fn links(root: &Sysroot, node: &Node, nodes: &[Node]) -> Option<Vec<GpuLink>> {
    let folder = format!("{TOPOLOGY}/{}/io_links", node.name);
    let mut links = Vec::new();
    for name in root.list(&folder)? {
        let text = root.text(&format!("{folder}/{name}/properties"))?;
        let to = property(&text, "node_to")?.to_string();
        // Links to the CPU and to other partitions of the same card have this type too.
        let elsewhere =
            |peer: &&Node| super::paths::card_address(&peer.pci_address) != node.pci_address;
        let peer = nodes.iter().find(|peer| peer.name == to).filter(elsewhere);
        if let (XGMI, Some(peer)) = (property(&text, "type")?, peer) {
            let megabytes = property(&text, "max_bandwidth").filter(|&rate| rate > 0);
            let gb_per_s = megabytes.map(|rate| rate as f64 / 1e3);
            links.push(GpuLink {
                up: true,
                peer: Some(peer.pci_address.clone()),
                to_switch: false,
                gb_per_s,
            });
        }
    }
    Some(links)
}

pub(super) fn sample(root: &Sysroot, address: &str, with_counters: bool, state: &mut DeviceState) {
    if let Some(sensors) = sensors(root, address) {
        let read = |name: &str, unit: u64| {
            Some((root.number::<u64>(&format!("{sensors}/{name}"))? / unit) as u32)
        };
        state.clock_mhz = read("freq1_input", 1_000_000);
        state.memory_clock_mhz = read("freq2_input", 1_000_000);
        state.celsius = read("temp2_input", 1000).or_else(|| read("temp1_input", 1000));
        // The firmware slows the card once its edge, junction or memory reaches its critical point.
        let critical = |n| {
            Some(
                read(&format!("temp{n}_input"), 1000)?
                    >= read(&format!("temp{n}_crit"), 1000).filter(|&c| c > 0)?,
            )
        };
        let hot = (1..=3).filter_map(critical).max();
        state.throttle_reasons = hot.map(|hot| if hot { SOFTWARE_THERMAL_SLOWDOWN } else { 0 });
    }
    if !with_counters {
        return;
    }
    state.count(
        Counter::PcieReplays,
        root.number(&format!("{DEVICES}/{address}/pcie_replay_count")),
    );
    for (block, corrected, uncorrected) in [
        ("umc", Counter::EccCorrected, Counter::EccUncorrected),
        ("xgmi_wafl", Counter::XgmiCorrected, Counter::XgmiUncorrected),
    ] {
        let text =
            root.text(&format!("{DEVICES}/{address}/ras/{block}_err_count")).unwrap_or_default();
        state.count(corrected, field(&text, "ce").and_then(|count| count.parse().ok()));
        state.count(uncorrected, field(&text, "ue").and_then(|count| count.parse().ok()));
    }
}
