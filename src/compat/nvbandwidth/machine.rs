//! What nvbandwidth says of the machine.

use nvml_wrapper::Nvml;

use crate::system::{Gpu, System, Vendor};

pub(super) struct Machine {
    pub host: String,
    /// As CUDA encodes it: 12090 for 12.9.
    pub runtime_version: u32,
    pub driver_version: String,
    /// Such as `0: NVIDIA H100 (00000000:3b:00)`.
    pub devices: Vec<String>,
}

impl Machine {
    pub(super) fn of(system: &System) -> Self {
        let runtime = system.gpu_runtime.clone().unwrap_or_default();
        let driver = (runtime.vendor == Vendor::Nvidia).then(driver_version).flatten();
        Self {
            host: system.host.clone(),
            runtime_version: encoded(&runtime.version).unwrap_or(0),
            driver_version: driver.unwrap_or_else(|| "unknown".into()),
            devices: system.gpus.iter().enumerate().map(device).collect(),
        }
    }
}

fn encoded(version: &str) -> Option<u32> {
    let mut numbers = version.rsplit(' ').next()?.split('.').map(|part| part.parse::<u32>().ok());
    Some(numbers.next()?? * 1000 + numbers.next()?? * 10)
}

fn device((index, gpu): (usize, &Gpu)) -> String {
    let slot = gpu.pci_address.split('.').next().unwrap_or_default();
    format!("{index}: {} ({slot:0>14})", gpu.name)
}

/// Only NVML knows it in every kind of container.
fn driver_version() -> Option<String> {
    Nvml::init().ok()?.sys_driver_version().ok()
}
