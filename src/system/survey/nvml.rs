//! What NVIDIA's management library says. It is loaded at run time, and only asked, never told.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings as sys;
use serde::{Deserialize, Serialize};

use super::cards::{CONFIDENTIAL, Card, MIG, VGPU};
use super::nvlink;
use super::sample::{Counter, DeviceState, Sample};
use crate::os::thread::map_in_parallel;
use crate::system::pcie::Link;
use crate::watchdog::{self, Call};

const LIBRARY: &str = "libnvidia-ml.so.1";
pub(super) const VERSION_MISMATCH: &str = "NVML finds a driver/library version mismatch";
pub(super) const SUCCESS: u32 = sys::nvmlReturn_enum_NVML_SUCCESS;

static INIT: Call = Call::of_driver("nvmlInit");
static QUERY: Call = Call::of_driver("a query of NVML");

fn guarded<T>(address: &str, query: impl FnOnce() -> T) -> T {
    watchdog::set_device(format_args!("the GPU at {address}"));
    watchdog::guard(&QUERY, query)
}

/// Calls a function that the wrapper lacks, if the library has it. Each `&mut` is an output.
macro_rules! call {
    ($device:expr, $function:ident $(, $argument:expr)*) => {
        $device.nvml().lib().$function.as_ref().ok().map(|function| {
            // SAFETY: the handle lives as long as the library, which is never unloaded, and the
            // bindings' signature makes each output a pointer to the one value that is written.
            unsafe { function($device.handle() $(, $argument)*) }
        })
    };
}
pub(super) use call;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Answers {
    pub no_answer_reason: Option<String>,
    pub version_mismatch: bool,
    pub versions: BTreeMap<String, String>,
    pub cards: BTreeMap<String, Card>,
    pub sample: Sample,
}

impl Answers {
    pub(super) fn none(reason: String) -> Self {
        Self { no_answer_reason: Some(reason), ..Self::default() }
    }
}

/// The library, or the answers that say why there is none.
fn library() -> &'static Result<Nvml, Answers> {
    static NVML: OnceLock<Result<Nvml, Answers>> = OnceLock::new();
    NVML.get_or_init(|| {
        // NVML loads CUDA's library as it starts.
        for name in [LIBRARY, "libcuda.so.1"] {
            crate::os::shared_library::check_is_whole(name.as_ref()).map_err(Answers::none)?;
        }
        watchdog::guard(&INIT, Nvml::init).map_err(|error| match error {
            NvmlError::LibloadingError(_) => Answers::none(format!("{LIBRARY} cannot be loaded")),
            NvmlError::LibRmVersionMismatch => {
                Answers { version_mismatch: true, ..Answers::none(VERSION_MISMATCH.into()) }
            }
            error => Answers::none(format!("NVML does not start: {error}")),
        })
    })
}

/// A GPU that this process may not open is left out.
fn devices(nvml: &Nvml) -> impl Iterator<Item = (String, Device<'_>)> {
    (0..watchdog::guard(&QUERY, || nvml.device_count()).unwrap_or(0)).filter_map(|index| {
        watchdog::set_device(format_args!("NVML's GPU {index}"));
        let device = watchdog::guard(&QUERY, || nvml.device_by_index(index)).ok()?;
        let pci = watchdog::guard(&QUERY, || device.pci_info()).ok()?;
        let function = pci.bus_id.rsplit_once('.').map_or("0", |(_, function)| function);
        Some((format!("{:04x}:{:02x}:{:02x}.{function}", pci.domain, pci.bus, pci.device), device))
    })
}

pub(super) fn ask() -> Answers {
    let nvml = match library() {
        Ok(nvml) => nvml,
        Err(none) => return none.clone(),
    };
    let versions =
        [("NVIDIA driver", nvml.sys_driver_version()), ("NVML", nvml.sys_nvml_version())];
    let confidential = is_confidential(nvml);
    // Each answer is a trip to the card's firmware, so the cards are asked side by side.
    let ask = |(address, device): &(String, Device)| {
        (address.clone(), guarded(address, || card(device, confidential)))
    };
    let all: Vec<_> = devices(nvml).collect();
    let cards: BTreeMap<_, _> = map_in_parallel(&all, ask).into_iter().collect();
    let sample =
        sample(&cards.iter().map(|(a, card)| (a.clone(), link_count(card))).collect(), true);
    Answers { versions: named(versions), cards, sample, ..Answers::default() }
}

pub(super) fn link_count(card: &Card) -> u32 {
    if card.live_links().next().is_some() { card.links.iter().flatten().count() as u32 } else { 0 }
}

fn named<const N: usize>(
    answers: [(&str, Result<String, NvmlError>); N],
) -> BTreeMap<String, String> {
    answers.into_iter().filter_map(|(name, answer)| Some((name.into(), answer.ok()?))).collect()
}

fn is_confidential(nvml: &Nvml) -> bool {
    let mut state =
        sys::nvmlConfComputeSystemState_t { environment: 0, ccFeature: 0, devToolsMode: 0 };
    let function = nvml.lib().nvmlSystemGetConfComputeState.as_ref();
    // SAFETY: it writes one such structure.
    function.is_ok_and(|get| unsafe { get(&mut state) } == SUCCESS) && state.ccFeature != 0
}

/// The rows remapped for corrected and for uncorrected errors, and whether a remapping is pending
/// and whether one has failed.
fn remapped_rows(device: &Device) -> Option<[u32; 4]> {
    let mut rows = [0; 4];
    let [corrected, uncorrected, pending, failed] = &mut rows;
    let status = call!(device, nvmlDeviceGetRemappedRows, corrected, uncorrected, pending, failed);
    (status == Some(SUCCESS)).then_some(rows)
}

fn card(device: &Device, confidential: bool) -> Card {
    let (rows, mut virtualization) = (remapped_rows(device), 0);
    call!(device, nvmlDeviceGetVirtualizationMode, &mut virtualization);
    let passed_through =
        virtualization == sys::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH;
    let vgpu = virtualization == sys::nvmlGpuVirtualizationMode_NVML_GPU_VIRTUALIZATION_MODE_VGPU;
    let mig = device.mig_mode().is_ok_and(|mode| mode.current == 1);
    let modes = [(MIG, mig), (VGPU, vgpu), (CONFIDENTIAL, confidential)];
    let watts = |milliwatts: Result<u32, NvmlError>| milliwatts.ok().map(|power| power / 1000);
    let default_clock = device.default_applications_clock(Clock::Graphics).unwrap_or(0);
    let card = Card {
        name: device.name().ok(),
        serial: device.serial().ok(),
        uuid: device.uuid().ok(),
        firmware: named([
            ("vbios", device.vbios_version()),
            ("inforom", device.info_rom_image_version()),
            ("gsp", device.gsp_firmware_version()),
        ]),
        virtualized: passed_through || vgpu,
        max_link: Link::new(device.max_pcie_link_gen().ok(), device.max_pcie_link_width().ok()),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        visible_memory_bytes: device.bar1_memory_info().ok().map(|bar| bar.total),
        ecc: match device.is_ecc_enabled() {
            Ok(mode) => Some(mode.currently_enabled),
            Err(error) => matches!(error, NvmlError::NotSupported).then_some(false),
        },
        // Cards before Ampere retire pages in place of remapping rows.
        repair_pending: match rows {
            Some([_, _, pending, _]) => pending != 0,
            None => device.are_pages_pending_retired().unwrap_or(false),
        },
        repair_failed: rows.is_some_and(|[.., failed]| failed != 0),
        power_limit_watts: watts(device.enforced_power_limit()),
        default_power_limit_watts: watts(device.power_management_limit_default()),
        max_clock_mhz: device.max_clock_info(Clock::SM).ok(),
        clock_cap_mhz: device
            .applications_clock(Clock::Graphics)
            .ok()
            .filter(|&mhz| mhz < default_clock),
        other_processes: other_processes(device),
        special_modes: modes
            .into_iter()
            .filter(|(_, on)| *on)
            .map(|(mode, _)| mode.into())
            .collect(),
        fabric: nvlink::fabric(device),
        links: nvlink::links(device),
        c2c_links: nvlink::c2c_links(device),
        ..Card::default()
    };
    Card { link_traffic: nvlink::traffic(device, link_count(&card)), ..card }
}

fn other_processes(device: &Device) -> Option<u32> {
    let processes = device.running_compute_processes().ok()?;
    Some(processes.iter().filter(|process| process.pid != std::process::id()).count() as u32)
}

/// The changing values of these GPUs, each given with its number of NVLinks.
pub(super) fn sample(gpus: &BTreeMap<String, u32>, with_counters: bool) -> Sample {
    let mut sample = Sample::default();
    let Some(Ok(nvml)) = (!gpus.is_empty()).then(library) else { return sample };
    for (address, device) in devices(nvml) {
        let Some(&links) = gpus.get(&address) else { continue };
        let state = guarded(&address, || state_of(&device, with_counters.then_some(links)));
        sample.devices.insert(address, state);
    }
    sample
}

/// With the number of its NVLinks, it has the error counters too.
fn state_of(device: &Device, links: Option<u32>) -> DeviceState {
    let mut state = DeviceState {
        link: Link::new(device.current_pcie_link_gen().ok(), device.current_pcie_link_width().ok()),
        clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        watts: device.power_usage().ok().map(|milliwatts| milliwatts / 1000),
        ..DeviceState::default()
    };
    let mut reasons = 0;
    let status = call!(device, nvmlDeviceGetCurrentClocksEventReasons, &mut reasons)
        .or_else(|| call!(device, nvmlDeviceGetCurrentClocksThrottleReasons, &mut reasons));
    state.throttle_reasons = (status == Some(SUCCESS)).then_some(reasons);
    let Some(links) = links else { return state };
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    state.count(Counter::PcieReplays, device.pcie_replay_counter().ok().map(u64::from));
    state.count(Counter::EccCorrected, ecc(MemoryError::Corrected));
    state.count(Counter::EccUncorrected, ecc(MemoryError::Uncorrected));
    let remapped = remapped_rows(device).map(|rows| u64::from(rows[0]) + u64::from(rows[1]));
    state.count(Counter::RemappedRows, remapped);
    nvlink::count_errors(device, links, &mut state);
    state
}
