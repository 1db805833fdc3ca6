//! What NVML says of a GPU's NVLinks, its link to a Grace CPU, and its place in a fabric.

use std::ops::Range;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{self as sys, field_id::*};

use super::cards::{Fabric, GpuLink, LinkTraffic};
use super::nvml::{SUCCESS, call};
use super::sample::{Counter, DeviceState};

const NOT_SUPPORTED: u32 = sys::nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED;
const SWITCH: u32 = sys::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH;
/// `NVML_NVLINK_MAX_LINKS` of the newest header. The bindings have an older one's.
const MAX_LINKS: u32 = 36;

pub(super) fn fabric(device: &Device) -> Option<Fabric> {
    let mut info = sys::nvmlGpuFabricInfoV_t {
        // Every driver that has the call knows version 2, which is the start of the later ones.
        version: size_of::<sys::nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24,
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
        healthMask: 0,
        healthSummary: 0,
    };
    if call!(device, nvmlDeviceGetGpuFabricInfoV, &mut info) == Some(SUCCESS) {
        let (state, status, health_mask) = (info.state.into(), info.status, info.healthMask);
        return Some(Fabric { state, status, health_mask });
    }
    let mut info =
        sys::nvmlGpuFabricInfo_t { clusterUuid: [0; 16], status: 0, cliqueId: 0, state: 0 };
    // A driver without the call is older than the fabrics that it describes.
    match call!(device, nvmlDeviceGetGpuFabricInfo, &mut info) {
        Some(SUCCESS) => {
            Some(Fabric { state: info.state.into(), status: info.status, health_mask: 0 })
        }
        Some(NOT_SUPPORTED) | None => Some(Fabric::default()),
        Some(_) => None,
    }
}

/// Every link that the card has, up or down.
pub(super) fn links(device: &Device) -> Option<Vec<GpuLink>> {
    let mut links = Vec::new();
    for index in 0..MAX_LINKS {
        let link = device.link_wrapper_for(index);
        let up = match link.is_active() {
            Ok(up) => up,
            Err(NvmlError::NotSupported | NvmlError::InvalidArg) => continue,
            Err(_) => return None,
        };
        if !up {
            links.push((index, GpuLink::default()));
            continue;
        }
        let mut far_end = u32::MAX;
        call!(device, nvmlDeviceGetNvLinkRemoteDeviceType, index, &mut far_end);
        let peer = link.remote_pci_info().ok().filter(|_| far_end != SWITCH);
        let peer =
            peer.map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        links.push((index, GpuLink { up, peer, to_switch: far_end == SWITCH, gb_per_s: None }));
    }
    let gb_per_s = links.iter().find(|(_, link)| link.up).and_then(|&(first, _)| {
        rate(device, NVML_FI_DEV_NVLINK_GET_SPEED, first)
            .or_else(|| rate(device, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0))
    });
    let with_rate =
        |(_, link): (_, GpuLink)| GpuLink { gb_per_s: gb_per_s.filter(|_| link.up), ..link };
    Some(links.into_iter().map(with_rate).collect())
}

/// The payload that each of the first `count` links has carried.
pub(super) fn traffic(device: &Device, count: u32) -> Vec<LinkTraffic> {
    let fields = [NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX];
    let [received, sent] = fields.map(|field| field_of_links(device, field, 0..count));
    let of_link = |(link, (received, sent)): (u32, (Option<u64>, Option<u64>))| {
        Some(LinkTraffic::of_kib(link, received?, sent?))
    };
    (0..).zip(received.into_iter().zip(sent)).filter_map(of_link).collect()
}

fn c2c_link_count(device: &Device) -> u32 {
    let count = sum_of_fields(device, NVML_FI_DEV_C2C_LINK_COUNT, 0..1);
    count.unwrap_or(0).min(MAX_LINKS.into()) as u32
}

/// Empty unless the state of every link can be read.
pub(super) fn c2c_links(device: &Device) -> Vec<GpuLink> {
    let link = |index| {
        let up = sum_of_fields(device, NVML_FI_DEV_C2C_LINK_GET_STATUS, index..index + 1)? == 1;
        let gb_per_s = rate(device, NVML_FI_DEV_C2C_LINK_GET_MAX_BW, index).filter(|_| up);
        Some(GpuLink { up, gb_per_s, ..GpuLink::default() })
    };
    (0..c2c_link_count(device)).map(link).collect::<Option<_>>().unwrap_or_default()
}

/// Blackwell has none of the earlier GPUs' counters, and others in their place.
pub(super) fn count_errors(device: &Device, nvlinks: u32, state: &mut DeviceState) {
    let c2c = c2c_link_count(device);
    for (counter, field, links) in [
        (Counter::NvlinkReplays, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, nvlinks),
        (Counter::NvlinkCrcErrors, NVML_FI_DEV_NVLINK_ERROR_DL_CRC, nvlinks),
        (Counter::NvlinkRecoveries, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, nvlinks),
        (Counter::NvlinkRecoveries, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, nvlinks),
        (Counter::NvlinkReceiveErrors, NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS, nvlinks),
        (
            Counter::LinkIntegrityErrors,
            NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
            nvlinks,
        ),
        (Counter::SymbolErrors, NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS, nvlinks),
        (Counter::C2cCrcErrors, NVML_FI_DEV_C2C_LINK_ERROR_INTR, c2c),
        (Counter::C2cReplays, NVML_FI_DEV_C2C_LINK_ERROR_REPLAY, c2c),
    ] {
        if links > 0 && !state.counters.contains_key(&counter) {
            state.count(counter, sum_of_fields(device, field, 0..links));
        }
    }
}

/// A field of MB/s, in GB/s.
fn rate(device: &Device, field: u32, link: u32) -> Option<f64> {
    let megabytes = sum_of_fields(device, field, link..link + 1).filter(|&rate| rate > 0)?;
    Some(megabytes as f64 / 1e3)
}

/// The sum of a field over those of the links that have it.
fn sum_of_fields(device: &Device, field: u32, links: Range<u32>) -> Option<u64> {
    field_of_links(device, field, links).into_iter().flatten().reduce(u64::saturating_add)
}

fn field_of_links(device: &Device, field: u32, links: Range<u32>) -> Vec<Option<u64>> {
    let request = |link| sys::nvmlFieldValue_t {
        fieldId: field,
        scopeId: link,
        timestamp: 0,
        latencyUsec: 0,
        valueType: 0,
        nvmlReturn: NOT_SUPPORTED,
        value: sys::nvmlValue_t { ullVal: 0 },
    };
    let mut values: Vec<_> = links.map(request).collect();
    let get = device.nvml().lib().nvmlDeviceGetFieldValues.as_ref().ok();
    let Some(get) = get.filter(|_| !values.is_empty()) else { return Vec::new() };
    // SAFETY: it fills in as many values as it is told there are.
    let status = unsafe { get(device.handle(), values.len() as i32, values.as_mut_ptr()) };

    let number = |value: &sys::nvmlFieldValue_t| {
        // SAFETY: all eight bytes were initialised, and any bits are a valid integer.
        let (narrow, wide) = unsafe { (value.value.uiVal, value.value.ullVal) };
        let is_narrow = value.valueType == sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT;
        if is_narrow { narrow.into() } else { wide }
    };
    values
        .iter()
        .map(|value| (status == SUCCESS && value.nvmlReturn == SUCCESS).then(|| number(value)))
        .collect()
}
