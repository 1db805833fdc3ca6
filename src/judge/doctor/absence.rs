//! Why a GPU on the bus is not among the runtime's. It counts as hidden only on evidence.

use itertools::Itertools;

use super::Facts;
use crate::system::survey::{Access, Card, PciDevice, VISIBILITY_VARIABLES};
use crate::system::{RuntimeCause, System, Vendor};

/// An AMD card has up to this many partitions, each of which a variable names by itself.
const MOST_PARTITIONS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Absence {
    /// A variable or its device file hides it, or it has another use.
    Hidden(String),
    /// It only drives a screen, beside GPUs that compute.
    Display,
    /// The software to use it is not installed.
    NoRuntime(String),
    /// The capture lacks what would tell.
    Unknown(String),
    /// It should be there.
    Broken(String),
}

/// The GPUs on the bus that the runtime does not show, by PCI address.
pub(crate) fn absent_gpus(system: &System) -> Vec<(String, Absence)> {
    let Some(survey) = &system.survey else { return Vec::new() };
    let facts = Facts { system, survey, load: None };
    facts.gpus().filter_map(|gpu| Some((gpu.address.clone(), absence(&facts, gpu)?))).collect()
}

pub(super) fn is_passed_on(device: &PciDevice) -> bool {
    matches!(device.driver.as_deref(), Some("vfio-pci" | "pci-stub"))
}

/// The sign that a device has dropped off the bus, if there is one.
pub(super) fn dropped_off(facts: &Facts, device: &PciDevice) -> Option<&'static str> {
    let port = facts.survey.hop_above(&device.address).and_then(|hop| hop.port);
    if device.reads_all_ones {
        Some("it answers every read with ones, so it has dropped off the bus")
    } else if port.is_some_and(|port| port.link_down) && !device.suspended && !facts.is_virtual() {
        Some("the link above it is down, so it has dropped off the bus")
    } else {
        None
    }
}

pub(super) fn absence(facts: &Facts, gpu: &PciDevice) -> Option<Absence> {
    if facts.gpu_index(&gpu.address).is_some() {
        return None;
    }
    let (system, vendor) = (facts.system, gpu.gpu_vendor()?);
    let driver = if vendor == Vendor::Amd { "amdgpu" } else { "nvidia" };
    // On a bus that a sandbox hides, only NVML can have listed it.
    let has_driver = gpu.driver.as_deref() == Some(driver) || gpu.class.is_none();
    let is_other_vendor = system.gpu_runtime.as_ref().is_some_and(|own| own.vendor != vendor);
    let is_display = gpu.class.is_some() && gpu.is_display_adapter();
    let shown = || facts.gpus().filter(|other| facts.gpu_index(&other.address).is_some());
    let has_shown_twin = shown().any(|other| other.is_same_model(gpu));
    let no_driver = || format!("the {driver} driver is not bound to it");

    if is_passed_on(gpu) || gpu.virtual_function && !has_driver {
        return Some(Absence::Hidden("kept for a virtual machine".into()));
    }
    if is_display && !has_shown_twin {
        let may_not_compute = vendor == Vendor::Amd || is_other_vendor || !has_driver;
        if may_not_compute && !system.gpus.is_empty() {
            return Some(Absence::Display);
        }
        if !has_driver {
            return Some(Absence::NoRuntime(no_driver()));
        }
    }
    if let Some(sign) = dropped_off(facts, gpu) {
        return Some(Absence::Broken(sign.into()));
    }
    if !has_driver {
        return Some(Absence::Broken(no_driver()));
    }
    let failure = system.runtime_failures.iter().find(|failure| failure.concerns(vendor));
    if system.gpu_runtime.is_none() && system.runtime_failures.is_empty() {
        return Some(Absence::Unknown("the runtime's answer was not recorded".into()));
    }
    let access = facts.survey.device_files.of_gpu.get(&gpu.address);
    // A driver may answer a refusal of its files with any error.
    let is_refusal = |cause| cause == RuntimeCause::Error && access == Some(&Access::Denied);
    if let Some(fault) = failure.filter(|one| one.is_fault() && !is_refusal(one.cause)) {
        return Some(Absence::Broken(fault.text.clone()));
    }
    if let Some(why) = hidden_by_file(facts, gpu) {
        return Some(Absence::Hidden(why));
    }
    Some(match failure.map(|failure| (failure.cause, failure.text.clone())) {
        _ if is_other_vendor => Absence::Hidden("another vendor's runtime is in use".into()),
        // HIP leaves out the many display adapters that it does not support.
        _ if is_display && vendor == Vendor::Amd && !has_shown_twin => {
            Absence::Hidden("a display adapter".into())
        }
        Some((RuntimeCause::NotInstalled, why)) => Absence::NoRuntime(why),
        Some((RuntimeCause::Stub, why)) => Absence::Broken(why),
        other => lost_or_hidden(facts, gpu, other.map(|(_, why)| why)),
    })
}

/// For a GPU that a working runtime leaves out, although no device file hides it.
fn lost_or_hidden(facts: &Facts, gpu: &PciDevice, reason: Option<String>) -> Absence {
    let survey = facts.survey;
    let is_managed = is_known_to_nvml(facts, gpu);
    let is_open = survey.device_files.of_gpu.get(&gpu.address) == Some(&Access::Open);
    let nvml_answers = facts.gpus().any(|other| is_known_to_nvml(facts, other));
    if is_open && nvml_answers && !is_managed && gpu.gpu_vendor() == Some(Vendor::Nvidia) {
        return Absence::Broken("its device file is there, but NVML cannot reach it".into());
    }
    // Once CUDA shows a MIG instance, it shows no other device.
    let shown = facts.system.gpus.iter().map(|shown| &shown.pci_address);
    let mut cards = shown.chain([&gpu.address]).filter_map(|address| survey.card(address));
    if cards.any(Card::is_in_mig_mode) {
        return Absence::Hidden("hidden by MIG".into());
    }
    if let Some(variable) = hidden_by_variable(facts, gpu) {
        return Absence::Hidden(format!("hidden by {variable}"));
    }
    let is_confined = survey.platform.container || survey.process.scheduler.is_some();
    match reason {
        _ if is_managed => Absence::Broken("NVML sees it, but the runtime has lost it".into()),
        _ if is_confined && survey.process.predates_device_files => {
            Absence::Unknown("the capture does not say whether its device file is hidden".into())
        }
        Some(reason) => Absence::Broken(reason),
        None => Absence::Broken("on the bus, but the runtime does not show it".into()),
    }
}

fn is_known_to_nvml(facts: &Facts, gpu: &PciDevice) -> bool {
    gpu.gpu_vendor() == Some(Vendor::Nvidia) && facts.survey.cards.contains_key(&gpu.address)
}

fn hidden_by_file(facts: &Facts, gpu: &PciDevice) -> Option<String> {
    let files = &facts.survey.device_files;
    let of_vendor = || facts.gpus().filter(|other| other.gpu_vendor() == gpu.gpu_vendor());
    let has_open_file = |gpu: &PciDevice| files.of_gpu.get(&gpu.address) == Some(&Access::Open);
    let is_reached = |gpu: &&PciDevice| {
        facts.gpu_index(&gpu.address).is_some()
            || is_known_to_nvml(facts, gpu)
            || has_open_file(gpu)
    };
    let reached = of_vendor().filter(is_reached).count() as u32;
    // No file at all is how a container without GPUs looks. On a host it is a driver's fault, and
    // beside GPUs that work without one it means nothing.
    let is_empty_container = reached == 0 && facts.survey.platform.container;
    let no_file = || "hidden, as this process has no device file for it".to_owned();
    match files.of_gpu.get(&gpu.address) {
        Some(Access::Open) => None,
        Some(Access::Denied) => Some("hidden, as this process may not open its device file".into()),
        Some(Access::Absent) => {
            (is_empty_container || of_vendor().any(has_open_file)).then(no_file)
        }
        None if gpu.gpu_vendor() != Some(Vendor::Nvidia) => None,
        None => {
            let open = files.open_nvidia_files.filter(|_| !is_known_to_nvml(facts, gpu))?;
            let is_told = open + files.denied_nvidia_files > 0 || is_empty_container;
            (is_told && open <= reached).then(no_file)
        }
    }
}

/// The variable that leaves this GPU out. The runtime's order is not the bus's, so this goes by
/// count: a variable hides all that are absent if the runtime shows as many as it names.
fn hidden_by_variable(facts: &Facts, gpu: &PciDevice) -> Option<&'static str> {
    let is_amd = gpu.gpu_vendor() == Some(Vendor::Amd);
    let is_reachable = |other: &&PciDevice| {
        other.gpu_vendor() == gpu.gpu_vendor()
            && !is_passed_on(other)
            && (facts.gpu_index(&other.address).is_some()
                || (other.is_same_model(gpu) || !other.is_display_adapter() || !is_amd)
                    && hidden_by_file(facts, other).is_none())
    };
    let reachable: Vec<_> = facts.gpus().filter(is_reachable).collect();
    let heeded = VISIBILITY_VARIABLES.into_iter().filter(|name| is_amd || name.starts_with("CUDA"));
    let list = |name| Some((name, named_gpus(facts, facts.variable(name)??, &reachable)));
    let (variable, named) = heeded.filter_map(list).min_by_key(|(_, named)| named.len())?;

    let is_absent = |address: &str| facts.gpu_index(address).is_none();
    let mut lost = named.iter().filter_map(Named::address).filter(|address| is_absent(address));
    let is_hidden = if named.contains(&Named::ByUuid(&gpu.address)) {
        false
    } else if facts.system.gpus.len() >= named.len() {
        true
    } else {
        // One that it names was lost. The order of the bus is the best guess at which.
        lost.clone().next().is_some() && lost.all(|address| address != gpu.address)
    };
    is_hidden.then_some(variable)
}

/// An entry of a visibility variable.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Named<'a> {
    ByUuid(&'a str),
    /// With the GPU at that place on the bus.
    ByIndex(usize, Option<&'a str>),
    /// A UUID that may be that of a GPU whose own is not known.
    Unmatched(&'a str),
}

impl<'a> Named<'a> {
    fn address(&self) -> Option<&'a str> {
        match *self {
            Self::ByUuid(address) => Some(address),
            Self::ByIndex(_, address) => address,
            Self::Unmatched(_) => None,
        }
    }
}

/// The runtimes read a list up to its first entry that names no GPU.
fn named_gpus<'a>(facts: &Facts<'a>, list: &'a str, reachable: &[&'a PciDevice]) -> Vec<Named<'a>> {
    let card = |gpu: &PciDevice| facts.survey.cards.get(&gpu.address);
    let uuid = |gpu: &PciDevice| Some(card(gpu)?.uuid.as_deref()?.trim_start_matches("GPU-"));
    let is_split = reachable.iter().any(|gpu| card(gpu).is_some_and(Card::is_partitioned));
    let entry = |text: &'a str| match text.trim().strip_prefix("GPU-") {
        Some(start) => {
            let matching =
                reachable.iter().find(|gpu| uuid(gpu).is_some_and(|id| id.starts_with(start)));
            let may_match = is_split || reachable.iter().any(|gpu| uuid(gpu).is_none());
            matching
                .map(|gpu| Named::ByUuid(&gpu.address))
                .or(may_match.then_some(Named::Unmatched(start)))
        }
        None => {
            let index = text.trim().parse::<usize>().ok()?;
            let address = reachable.get(index).filter(|_| !is_split).map(|gpu| &*gpu.address);
            let devices = reachable.len() * if is_split { MOST_PARTITIONS } else { 1 };
            (index < devices).then_some(Named::ByIndex(index, address))
        }
    };
    list.split(',').map_while(entry).unique().collect()
}
