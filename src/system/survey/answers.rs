//! What a survey learns from no file: libraries, programs and the process's own surroundings.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kernel_log::{self, DriverFault};
use super::{device_files, nvml};

/// A driver that is not kept loaded takes seconds to start on eight GPUs; a broken one never does.
const DRIVER_DEADLINE: Duration = Duration::from_secs(30);
const PROGRAM_DEADLINE: Duration = Duration::from_secs(1);

/// Variables that hide GPUs from the runtime.
pub(crate) const VISIBILITY_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// Variables for debugging, each with the value at which it costs nothing.
pub(crate) const LEFTOVER_VARIABLES: [(&str, &str); 8] = [
    ("CUDA_LAUNCH_BLOCKING", "0"),
    ("HIP_LAUNCH_BLOCKING", "0"),
    ("AMD_SERIALIZE_KERNEL", "0"),
    ("AMD_SERIALIZE_COPY", "0"),
    ("HSA_ENABLE_SDMA", "1"),
    ("NCCL_P2P_DISABLE", "0"),
    ("NCCL_SHM_DISABLE", "0"),
    ("NCCL_IB_DISABLE", "0"),
];
const TUNING_VARIABLES: [&str; 5] = [
    "HIP_FORCE_DEV_KERNARG",
    "HSA_OVERRIDE_CPU_AFFINITY_DEBUG",
    "GPU_MAX_HW_QUEUES",
    "UCX_IB_PCI_RELAXED_ORDERING",
    "OMPI_MCA_btl",
];
const SCHEDULERS: [(&str, &str); 4] = [
    ("SLURM_JOB_ID", "Slurm"),
    ("PBS_JOBID", "PBS"),
    ("LSB_JOBID", "LSF"),
    ("KUBERNETES_SERVICE_HOST", "Kubernetes"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Answers {
    pub(super) process: Process,
    pub(super) nvml: nvml::Answers,
    pub(super) versions: BTreeMap<String, String>,
}

/// What only the surveying process can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Process {
    /// Only the variables that rules read; no other is recorded.
    pub environment: Option<BTreeMap<String, String>>,
    /// The scheduler in whose job it ran.
    pub scheduler: Option<String>,
    /// The size of `/dev/shm`.
    pub shared_memory_bytes: Option<u64>,
    /// The GPU drivers' faults in the kernel's log.
    pub driver_faults: Option<Vec<DriverFault>>,
    /// The GPUs' device files that it may not open.
    pub denied_files: Option<Vec<String>>,
    /// Whether it comes from a capture that was made before device files were recorded.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub predates_device_files: bool,
}

impl Answers {
    pub(crate) fn ask() -> Self {
        let nvml = Pending::start(nvml::ask);
        let programs = [("Open MPI", "ompi_info", "--version"), ("UCX", "ucx_info", "-v")];
        let programs = programs
            .map(|(name, program, flag)| (name, Pending::start(move || version_of(program, flag))));
        let leftovers = LEFTOVER_VARIABLES.map(|(name, _)| name);
        let names = VISIBILITY_VARIABLES.into_iter().chain(leftovers).chain(TUNING_VARIABLES);
        let variable =
            |name: &str| Some((name.into(), std::env::var_os(name)?.to_string_lossy().into()));
        let scheduler = SCHEDULERS.iter().find(|(name, _)| std::env::var_os(name).is_some());
        let process = Process {
            environment: Some(names.filter_map(variable).collect()),
            scheduler: scheduler.map(|&(_, scheduler)| scheduler.into()),
            shared_memory_bytes: shared_memory_bytes(),
            driver_faults: kernel_log::driver_faults(),
            denied_files: Some(device_files::denied()),
            predates_device_files: false,
        };
        let versions = programs
            .into_iter()
            .filter_map(|(name, version)| Some((name.into(), version.wait(name).ok()??)));
        let nvml = nvml.wait("NVML").unwrap_or_else(nvml::Answers::none);
        Self { process, nvml, versions: versions.collect() }
    }

    pub(super) fn of_nvml() -> Self {
        let nvml = Pending::start(nvml::ask).wait("NVML").unwrap_or_else(nvml::Answers::none);
        Self { nvml, ..Self::default() }
    }

    /// Fills in what the first captures did not record.
    pub(crate) fn migrate(&mut self, is_from_busmark: bool) {
        self.process.predates_device_files |=
            is_from_busmark && self.process.denied_files.is_none();
        self.nvml.version_mismatch |=
            self.nvml.no_answer_reason.as_deref() == Some(nvml::VERSION_MISMATCH);
    }
}

/// A question to a driver, on a thread that is left behind if the driver hangs.
pub(crate) struct Pending<T> {
    answer: mpsc::Receiver<T>,
    started: Instant,
}

impl<T: Send + 'static> Pending<T> {
    pub(crate) fn start(ask: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        // A thread that cannot start drops the sender, which `wait` reports.
        let _ = std::thread::Builder::new().spawn(move || sender.send(ask()).is_ok());
        Self { answer, started: Instant::now() }
    }

    pub(crate) fn wait(self, who: &str) -> Result<T, String> {
        let left = DRIVER_DEADLINE.saturating_sub(self.started.elapsed());
        let silence = |_| format!("{who} gave no answer in {} s", DRIVER_DEADLINE.as_secs());
        self.answer.recv_timeout(left).map_err(silence)
    }
}

fn shared_memory_bytes() -> Option<u64> {
    let stats = rustix::fs::statvfs("/dev/shm").ok()?;
    Some(stats.f_blocks.saturating_mul(stats.f_frsize))
}

/// `None` if the program is not installed; `unknown` if it does not tell.
fn version_of(program: &str, flag: &str) -> Option<String> {
    let mut command = Command::new(program);
    command.arg(flag).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let output = child.stdout.take()?;
    let reader = Pending::start(move || {
        let mut text = String::new();
        output.take(4096).read_to_string(&mut text).map(|_| text).unwrap_or_default()
    });
    let text = reader.answer.recv_timeout(PROGRAM_DEADLINE).unwrap_or_default();
    let _ = (child.kill(), child.wait());
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    Some(numbers.find(|word| word.matches('.').count() == 2).unwrap_or("unknown").into())
}
