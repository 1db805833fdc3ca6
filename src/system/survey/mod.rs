//! The second, dearer look at a host: its PCIe tree, its settings and its devices' health.

mod amdgpu;
mod answers;
mod bus;
mod cards;
mod device_files;
pub(crate) mod gpu_metrics;
mod kernel_log;
mod kfd;
mod nvlink;
mod nvml;
mod paths;
mod ports;
mod registers;
mod sample;
mod settings;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(super) use answers::{Answers, Pending};
pub(crate) use answers::{LEFTOVER_VARIABLES, Process, VISIBILITY_VARIABLES};
pub(crate) use bus::{PciDevice, Role};
pub(crate) use cards::{Card, Fabric};
pub(crate) use device_files::{Access, DeviceFiles};
pub(crate) use kernel_log::DriverFault;
pub(crate) use paths::{Hop, LinkKind};
pub(crate) use ports::PortSetup;
pub(crate) use sample::{Counter, Load, Sample, Sampler};
pub(crate) use settings::{FrequencyPolicies, Platform, Settings};

use super::{Sysroot, System, pcie};

/// All that `topo`, `doctor` and `check` know beyond the devices' list. `None` is unreadable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Survey {
    pub platform: Platform,
    pub settings: Settings,
    /// What the surveying process saw of its own surroundings.
    pub process: Process,
    /// Whether every device on the PCI bus could be identified.
    pub bus_readable: bool,
    /// GPUs, NICs and the bridges above them, by PCI address.
    pub pci: BTreeMap<String, PciDevice>,
    /// What their drivers say of the GPUs, by PCI address.
    pub cards: BTreeMap<String, Card>,
    /// Why NVIDIA's management library gave no answers.
    pub no_nvml_reason: Option<String>,
    /// Whether that was because it and the kernel's driver are of different releases.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub nvml_version_mismatch: bool,
    pub device_files: DeviceFiles,
    /// The Slingshot NICs, which have no verbs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slingshot_nics: Vec<String>,
    /// By NIC and port, such as `mlx5_0:1`.
    pub ports: BTreeMap<String, PortSetup>,
    /// Of drivers, libraries and firmware.
    pub versions: BTreeMap<String, String>,
    /// The values that change, as they were during the survey.
    pub at_rest: Sample,
}

impl System {
    /// Adds the survey of this host to a snapshot from [`System::discover`].
    pub(crate) fn survey(&mut self) {
        add(self, &Sysroot::live(), &Answers::ask(), &[]);
    }

    /// The same, with only as much as it takes to know the limits of the GPUs' links.
    pub(crate) fn survey_links(&mut self) {
        add(self, &Sysroot::live(), &Answers::of_nvml(), &[]);
    }
}

pub(super) fn add(system: &mut System, root: &Sysroot, answers: &Answers, chosen: &[String]) {
    let (pci, bus_readable) = bus::read(root, system, answers.nvml.cards.keys().cloned(), chosen);
    let denied = answers.process.denied_files.as_deref().unwrap_or_default();
    let mut survey = Survey {
        platform: Platform::read(root),
        settings: Settings::read(root, system),
        process: answers.process.clone(),
        bus_readable,
        cards: answers.nvml.cards.clone(),
        no_nvml_reason: answers.nvml.no_answer_reason.clone(),
        nvml_version_mismatch: answers.nvml.version_mismatch,
        device_files: device_files::read(root, &pci, denied),
        slingshot_nics: root.list("/sys/class/cxi").unwrap_or_default(),
        ports: ports::read(root, system),
        versions: versions(root, system, answers),
        pci,
        ..Survey::default()
    };
    survey.platform.virtual_machine |= survey.cards.values().any(|card| card.virtualized);
    survey.cards.extend(amdgpu::cards(root, &survey.pci));
    survey.at_rest = Sampler::of(&survey).read(root, answers.nvml.sample.clone());
    for gpu in &mut system.gpus {
        let hops = survey.hops(&gpu.pci_address);
        gpu.pcie_gb_per_s = pcie::narrowest(hops.iter().map(|hop| hop.expected));
        if let Some(card) = survey.card(&gpu.pci_address) {
            (gpu.serial, gpu.uuid) = (card.serial.clone(), card.uuid.clone());
        }
    }
    system.survey = Some(Box::new(survey));
}

fn versions(root: &Sysroot, system: &System, answers: &Answers) -> BTreeMap<String, String> {
    let mut versions = answers.versions.clone();
    versions.extend(answers.nvml.versions.clone());
    let mut add = |name: &str, path: &str| {
        versions.extend(root.line(path).map(|version| (name.into(), version)));
    };
    for module in ["nvidia", "nvidia_peermem", "amdgpu", "mlx5_core"] {
        add(&format!("{module} module"), &format!("/sys/module/{module}/version"));
    }
    add("ROCm", "/opt/rocm/.info/version");
    add("BIOS", "/sys/class/dmi/id/bios_version");
    for nic in &system.nics {
        add(
            &format!("{} firmware", nic.name),
            &format!("{}/{}/fw_ver", super::nics::FOLDER, nic.name),
        );
    }
    versions
}
