//! What AMD's kernel driver says in sysfs.

use std::collections::BTreeMap;

use super::bus::PciDevice;
use super::cards::Card;
use super::gpu_metrics;
use super::kfd::Topology;
use super::sample::{Counter, DeviceState, SOFTWARE_THERMAL_SLOWDOWN};
use crate::system::pcie::DEVICES;
use crate::system::sysroot::field;
use crate::system::{Sysroot, Vendor};

pub(super) fn cards(root: &Sysroot, pci: &BTreeMap<String, PciDevice>) -> Vec<(String, Card)> {
    let topology = std::cell::LazyCell::new(|| Topology::read(root, |at| pci.contains_key(at)));
    let gpus = pci.values().filter(|device| device.gpu_vendor() == Some(Vendor::Amd));
    let mut cards: Vec<_> =
        gpus.map(|gpu| (gpu.address.clone(), card(root, gpu, &topology))).collect();
    mark_missing_links(&mut cards);
    cards
}

/// Between whole cards, a link without a rate is no direct link. An old driver gives no rate at all.
fn mark_missing_links(cards: &mut [(String, Card)]) {
    let whole = cards.iter().filter(|(_, card)| !card.is_partitioned());
    let whole: Vec<_> = whole.map(|(address, _)| address.clone()).collect();
    let has_rates =
        cards.iter().flat_map(|(_, card)| card.live_links()).any(|link| link.gb_per_s.is_some());
    for (_, card) in cards.iter_mut().filter(|(address, _)| has_rates && whole.contains(address)) {
        for link in card.links.iter_mut().flatten() {
            link.up =
                link.gb_per_s.is_some() || link.peer.as_ref().is_none_or(|at| !whole.contains(at));
        }
    }
}

/// The error counts of a block. With ACA reporting, the driver gives the file another name.
fn error_counts(root: &Sysroot, address: &str, block: &str) -> Option<String> {
    let read = |name: String| root.text(&format!("{DEVICES}/{address}/ras/{name}"));
    read(format!("{block}_err_count")).or_else(|| read(format!("aca_{block}")))
}

fn card(root: &Sysroot, gpu: &PciDevice, topology: &Topology) -> Card {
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
    let mut special_modes: Vec<_> = partitions.into_iter().filter_map(partition).collect();
    if special_modes.is_empty() && topology.partitions(&gpu.address) > 1 {
        special_modes.push("partitions".into());
    }
    let metrics = root.bytes(&file("gpu_metrics"), gpu_metrics::MAX_TABLE_BYTES);
    Card {
        name: root.line(&file("product_name")),
        serial: root.line(&file("serial_number")),
        uuid: root.line(&file("unique_id")),
        firmware: parts
            .iter()
            .filter_map(|&(part, name)| Some((part.into(), root.line(&file(name))?)))
            .collect(),
        narrows_when_idle: widths.iter().any(|width| *width != widths[0]),
        memory_bytes,
        visible_memory_bytes: root.number(&file("mem_info_vis_vram_total")),
        ecc: match error_counts(root, &gpu.address, "umc").is_some() {
            true => Some(true),
            false => memory_bytes.filter(|_| !gpu.is_instinct()).map(|_| false),
        },
        repair_pending: has_page(": P"),
        repair_failed: has_page(": F"),
        power_limit_watts: watts("power1_cap"),
        default_power_limit_watts: watts("power1_cap_default"),
        performance_level: root.line(&file("power_dpm_force_performance_level")),
        other_processes: topology.users(root, &gpu.address),
        special_modes,
        links: topology.links(root, &gpu.address),
        link_traffic: metrics.as_deref().and_then(gpu_metrics::traffic).unwrap_or_default(),
        xgmi: metrics.and_then(|table| gpu_metrics::xgmi(&table)),
        ..Card::default()
    }
}

/// The folder of a card's sensors.
fn sensors(root: &Sysroot, address: &str) -> Option<String> {
    let folder = format!("{DEVICES}/{address}/hwmon");
    Some(format!("{folder}/{}", root.list(&folder)?.first()?))
}

pub(super) fn sample(root: &Sysroot, address: &str, with_counters: bool, state: &mut DeviceState) {
    if let Some(sensors) = sensors(root, address) {
        let read = |name: &str, unit: u64| {
            Some((root.number::<u64>(&format!("{sensors}/{name}"))? / unit) as u32)
        };
        state.clock_mhz = read("freq1_input", 1_000_000);
        state.memory_clock_mhz = read("freq2_input", 1_000_000);
        state.celsius = read("temp2_input", 1000).or_else(|| read("temp1_input", 1000));
        state.watts = read("power1_input", 1_000_000).or_else(|| read("power1_average", 1_000_000));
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
        let text = error_counts(root, address, block).unwrap_or_default();
        state.count(corrected, field(&text, "ce").and_then(|count| count.parse().ok()));
        state.count(uncorrected, field(&text, "ue").and_then(|count| count.parse().ok()));
    }
}
