//! What nvbandwidth says of the machine.

use nvml_wrapper::Nvml;

use serde::{Deserialize, Serialize};

use super::{Options, Release};
use crate::compat::copies;
use crate::error::{Error, Result};
use crate::ranks::Ranks;
use crate::system::{Gpu, System, Vendor};
use crate::text::{printable, quoted};

#[derive(Default)]
pub(super) struct Machine {
    pub system: System,
    /// As CUDA encodes it: 12090 for 12.9.
    pub runtime_version: u32,
    pub driver_version: String,
    pub is_confidential: bool,
    /// The GPUs that `--pair` names, if the process is alone.
    pub pair: Option<[u32; 2]>,
    /// Each rank's GPU, unless the process is alone.
    pub processes: Vec<Process>,
    pub mpi_version: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Process {
    pub gpu: u32,
    pub bulk_copy: bool,
    description: String,
}

impl Machine {
    /// All ranks call it together.
    pub(super) fn discover(options: &Options, ranks: &Ranks) -> Result<Self> {
        let mut system = ranks.agree(copies::discover_gpus())?;
        if options.release == Release::Newer || !options.pair.is_empty() {
            system.survey();
        }
        let (mut pair, mut processes) = (None, Vec::new());
        if !ranks.is_alone() {
            processes = ranks.all_gather(&ranks.agree(own_process(&system, options, ranks))?)?;
        } else if let [one, other] = &options.pair[..] {
            pair = Some([find_gpu(&system, one)?, find_gpu(&system, other)?]);
        }
        let runtime = system.gpu_runtime.clone().unwrap_or_default();
        let driver = (runtime.vendor == Vendor::Nvidia).then(driver_version).flatten();
        let mut cards = system.survey.iter().flat_map(|survey| survey.cards.values());
        let is_confidential =
            options.release == Release::Newer && cards.any(|card| card.is_confidential());
        Ok(Self {
            runtime_version: encoded(&runtime.version).unwrap_or(0),
            driver_version: driver.unwrap_or_else(|| "unknown".into()),
            is_confidential: ranks.broadcast(&is_confidential)?,
            mpi_version: ranks.mpi().map(|mpi| mpi.description.version.clone()),
            pair,
            processes,
            system,
        })
    }

    /// Such as `0: NVIDIA H100 (00000000:3b:00)`.
    pub(super) fn devices(&self) -> impl Iterator<Item = String> {
        self.system.gpus.iter().enumerate().map(device)
    }

    /// A line for each rank.
    pub(super) fn process_lines(&self) -> impl Iterator<Item = String> {
        let line = |(rank, one): (u32, &Process)| {
            format!("Process {} {}", self.padded(rank), printable(&one.description))
        };
        (0..).zip(&self.processes).map(line)
    }

    /// As wide as the last rank's number.
    pub(super) fn padded(&self, rank: u32) -> String {
        format!("{rank:0$}", self.processes.len().saturating_sub(1).to_string().len())
    }
}

/// The ranks of a host take its GPUs in turn, unless `--pair` names them.
fn own_process(system: &System, options: &Options, ranks: &Ranks) -> Result<Process> {
    let index = match options.pair.get(ranks.rank() as usize) {
        Some(uuid) => find_gpu(system, uuid)? as usize,
        None => ranks.place_on_host() % system.gpus.len(),
    };
    let gpu = &system.gpus[index];
    let description = format!("({}): device {}", system.host, device((index, gpu)));
    Ok(Process { gpu: index as u32, bulk_copy: gpu.bulk_copy, description })
}

pub(super) fn is_same_uuid(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|uuid| uuid.to_ascii_lowercase());
    one.trim_start_matches("gpu-") == other.trim_start_matches("gpu-")
}

fn find_gpu(system: &System, uuid: &str) -> Result<u32> {
    let has_it = |gpu: &Gpu| gpu.uuid.as_ref().is_some_and(|own| is_same_uuid(own, uuid));
    let absent = || {
        Error::input(format!(
            "--pair: no GPU of {} has the UUID {}; `busmark topo` lists them",
            system.host,
            quoted(uuid)
        ))
    };
    system.gpus.iter().position(has_it).map(|index| index as u32).ok_or_else(absent)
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
