//! Whether this process has the device files of each GPU. A scheduler or a container hides a GPU by
//! denying its file or by leaving it out.

use std::collections::BTreeMap;

use rustix::io::Errno;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PciDevice;
use crate::system::pcie::DEVICES;
use crate::system::sysroot::field;
use crate::system::{Sysroot, Vendor};

const NVIDIA_CONTROL: &str = "/dev/nvidiactl";
const AMD_CONTROL: &str = "/dev/kfd";
const MOST_NVIDIA_GPUS: u32 = 32;

/// What stands between this process and a GPU's device file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Access {
    Open,
    Absent,
    Denied,
}

/// The device files of a host's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DeviceFiles {
    /// By PCI address, for the GPUs whose file is known.
    pub of_gpu: BTreeMap<String, Access>,
    /// How many files of NVIDIA GPUs may be opened. A container also hides which GPU has which.
    pub open_nvidia_files: Option<u32>,
    /// How many are there and may not be opened.
    pub denied_nvidia_files: u32,
}

fn nvidia_file(minor: u32) -> String {
    format!("/dev/nvidia{minor}")
}

/// The GPUs' files that are there and that this process may not open. `access` heeds the devices
/// cgroup as `open` does, and wakes no GPU.
pub(super) fn denied() -> Vec<String> {
    let render_nodes = Sysroot::live().numbered("/dev/dri", "renderD").into_iter();
    let files = (0..MOST_NVIDIA_GPUS)
        .map(nvidia_file)
        .chain(render_nodes.map(|minor| format!("/dev/dri/renderD{minor}")))
        .chain([NVIDIA_CONTROL.into(), AMD_CONTROL.into()]);
    let wanted = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    files
        .filter(|path| matches!(rustix::fs::access(path, wanted), Err(Errno::ACCESS | Errno::PERM)))
        .collect()
}

pub(super) fn read(
    root: &Sysroot,
    pci: &BTreeMap<String, PciDevice>,
    denied: &[String],
) -> DeviceFiles {
    if !root.exists("/dev") {
        return DeviceFiles::default();
    }
    let access = |path: &str| match root.exists(path) {
        false => Access::Absent,
        true if denied.iter().any(|file| file == path) => Access::Denied,
        true => Access::Open,
    };
    let of_gpu = |gpu: &PciDevice| {
        let (control, own) = match gpu.gpu_vendor()? {
            Vendor::Nvidia => (NVIDIA_CONTROL, nvidia_minor(root, gpu).map(nvidia_file)),
            Vendor::Amd => {
                let minors = root.numbered(&format!("{DEVICES}/{}/drm", gpu.address), "renderD");
                (AMD_CONTROL, minors.first().map(|minor| format!("/dev/dri/renderD{minor}")))
            }
        };
        let state = match (own.as_deref().map(access), access(control)) {
            (_, Access::Denied) => Access::Denied,
            (_, Access::Absent) if control == AMD_CONTROL => Access::Absent,
            (own, _) => own?,
        };
        Some((gpu.address.clone(), state))
    };
    let nvidia: Vec<_> = (0..MOST_NVIDIA_GPUS).map(|minor| access(&nvidia_file(minor))).collect();
    let count = |state| nvidia.iter().filter(|&&file| file == state).count() as u32;
    DeviceFiles {
        of_gpu: pci.values().filter_map(of_gpu).collect(),
        open_nvidia_files: Some(count(Access::Open)),
        denied_nvidia_files: count(Access::Denied),
    }
}

fn nvidia_minor(root: &Sysroot, gpu: &PciDevice) -> Option<u32> {
    let text = root.text(&format!("/proc/driver/nvidia/gpus/{}/information", gpu.address))?;
    field(&text, "Device Minor")?.parse().ok()
}
