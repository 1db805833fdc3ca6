//! What never changes once the driver has started.

use crate::config::{Config, PerGpu, Vendor};
use crate::visibility::visible_gpus;

pub struct Model {
    pub config: Config,
    pub vendor: Vendor,
    pub version: i32,
    /// All GPUs of the node.
    pub devices: Vec<Device>,
    /// The index in `devices` for each ordinal.
    pub visible: Vec<usize>,
    /// The hardware queues of each GPU.
    pub queues: usize,
}

impl Model {
    pub fn new(vendor: Vendor, config: Config) -> Result<Self, String> {
        let (architecture, version, variable, usual_queues) = match vendor {
            Vendor::Nvidia => ("sm_90", 12_090, "CUDA_DEVICE_MAX_CONNECTIONS", 8),
            Vendor::Amd => ("gfx942", 70_100_000, "GPU_MAX_HW_QUEUES", 4),
        };
        let asked = std::env::var(variable).ok().and_then(|count| count.parse().ok());
        let devices = (0..config.gpus).map(|gpu| Device::new(&config, gpu, architecture));
        Ok(Self {
            vendor,
            version: config.version.unwrap_or(version),
            devices: devices.collect::<Result<_, _>>()?,
            visible: visible_gpus(vendor, config.gpus),
            queues: config.queues.or(asked).unwrap_or(usual_queues).clamp(1, 32),
            config,
        })
    }
}

pub struct Device {
    pub address: String,
    pub name: String,
    pub architecture: String,
    pub integrated: bool,
    pub compute_units: u32,
    pub coherent_host_link: bool,
}

impl Device {
    fn new(config: &Config, gpu: usize, usual_architecture: &str) -> Result<Self, String> {
        let given = |text: &Option<PerGpu<String>>| text.as_ref().map(|t| t.of(gpu)).transpose();
        let architecture = given(&config.architecture)?.unwrap_or(usual_architecture.into());
        // In a domain of its own, so that the host's real devices are not taken for it.
        let usual_address = || format!("5AD0:{:02X}:00.0", gpu + 1);
        Ok(Self {
            address: config.addresses.get(gpu).cloned().unwrap_or_else(usual_address),
            name: given(&config.name)?.unwrap_or_else(|| format!("Stand-in {architecture}")),
            integrated: config.integrated.of(gpu)?,
            compute_units: config.compute_units.of(gpu)?,
            coherent_host_link: config.coherent_host_link.of(gpu)?,
            architecture,
        })
    }

    pub fn xccs(&self) -> u32 {
        if matches!(self.architecture.as_str(), "gfx942" | "gfx950") { 8 } else { 1 }
    }

    pub fn wave_size(&self) -> u64 {
        if self.architecture.starts_with("gfx9") { 64 } else { 32 }
    }

    pub fn ticks_per_second(&self) -> f64 {
        match self.architecture.as_str() {
            "gfx906" | "gfx908" | "gfx90a" => 25e6,
            name if name.starts_with("gfx") => 100e6,
            _ => 1e9,
        }
    }

    /// The memory's clock in kHz on a bus of 4096 bits, with its speed at 90% of the peak.
    pub fn memory_clock_khz(&self, config: &Config) -> i32 {
        let halved = matches!(self.architecture.as_str(), "gfx942" | "gfx950");
        let transfers_per_clock = if halved { 4.0 } else { 2.0 };
        (config.memory_gb_per_s * 1e6 / 0.9 / 512.0 / transfers_per_clock) as i32
    }
}
