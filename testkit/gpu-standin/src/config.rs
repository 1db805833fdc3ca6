//! The settings: one JSON object in the variable `GPU_STANDIN`. Every field may be left out.
//!
//! GPUs are numbered here as in the whole node, whichever of them a visibility variable hides.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The other vendor's library has no device. Without this, the first to start has them.
    pub vendor: Option<Vendor>,
    pub gpus: usize,
    /// Each GPU's PCI address. The default is `5ad0:01:00.0`, `5ad0:02:00.0` and so on.
    pub addresses: Vec<String>,
    /// `Stand-in` and the architecture unless given.
    pub name: Option<PerGpu<String>>,
    pub integrated: PerGpu<bool>,
    pub compute_units: PerGpu<u32>,
    /// Whether an NVIDIA GPU has native atomics to the host, as a GH200 has.
    pub coherent_host_link: PerGpu<bool>,
    pub memory_bytes: u64,
    /// `sm_90` or `gfx942` unless given.
    pub architecture: Option<PerGpu<String>>,
    /// As the library encodes it: CUDA 12.9 or HIP 7.1 unless given.
    pub version: Option<i32>,
    /// Whether the CPUs can address an AMD GPU's memory.
    pub large_bar: bool,
    /// Whether HIP has the attribute for the rate of the kernels' clock.
    pub tells_clock_rate: bool,
    /// The hardware queues of each GPU, whatever the vendor's variable asks for.
    pub queues: Option<usize>,
    /// Each GPU's link to the host, each way.
    pub host_gb_per_s: f64,
    /// Each pair's link, each way.
    pub peer_gb_per_s: f64,
    /// Each GPU's memory, for reads and writes together.
    pub memory_gb_per_s: f64,
    /// The share of that rate that is left while the driver clears freed memory. An H100 keeps 0.86.
    pub share_while_clearing: f64,
    /// The most payload that one block of a kernel moves.
    pub block_gb_per_s: Option<f64>,
    /// The most payload that a kernel moves without non-temporal accesses.
    pub temporal_gb_per_s: Option<f64>,
    /// The most that one of AMD's copy engines moves. HIP's copies by kernel are not held to it.
    pub engine_gb_per_s: Option<f64>,
    /// The time that an access takes to reach a GPU's own memory, and to cross a link.
    pub memory_latency_ns: f64,
    pub link_latency_ns: f64,
    /// The links that differ from the rest.
    pub links: Vec<Link>,
    pub uplinks: Vec<Uplink>,
    /// Allocations fail once a GPU holds this much, although it reports more as free.
    pub out_of_memory_after: Option<u64>,
    /// The memory that other processes hold on each GPU.
    pub used_by_others: PerGpu<u64>,
    pub bad_cells: Vec<BadCell>,
    /// How many others a GPU can have access to at a time.
    pub most_peers: Option<usize>,
    pub hang: Option<Hang>,
    pub nccl: Option<NcclTrouble>,
    /// A function of the driver that never returns, as on a wedged GPU.
    pub stuck_call: Option<String>,
    /// Whether its GPUs are in a pod, with an IMEX channel, so that fabric handles work.
    pub pod: bool,
    /// Whether every import gives the memory of the first, as a stale cache of handles would.
    pub stale_imports: bool,
    /// Whether an AMD GPU deals blocks to its XCCs in turn, or gives none to the one that is wanted.
    pub deals_blocks_in_turn: bool,
    /// How cuFile or hipFile carries data. Without this it cannot start.
    pub file_library: Option<FileLibrary>,
    /// The code that starting the driver fails with.
    pub init_error: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileLibrary {
    Direct,
    Compat,
    /// It registers no file, as where udev has no record of the disk.
    NoUdev,
}

/// One value for all GPUs, or a list with a value for each.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum PerGpu<T> {
    All(T),
    Each(Vec<T>),
}

impl<T: Clone> PerGpu<T> {
    pub fn of(&self, gpu: usize) -> Result<T, String> {
        match self {
            Self::All(value) => Some(value),
            Self::Each(values) => values.get(gpu),
        }
        .cloned()
        .ok_or_else(|| format!("GPU_STANDIN: a list has no value for GPU {gpu}"))
    }
}

/// A link that all traffic between these GPUs and the host crosses, as behind a PCIe switch.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uplink {
    pub gpus: Vec<usize>,
    /// Each way.
    pub gb_per_s: f64,
}

impl Uplink {
    /// Whether both paths cross it in the same direction.
    pub fn is_shared_by(&self, one: Path, other: Path) -> bool {
        match (one, other) {
            ((Place::Host, Place::Gpu(a)), (Place::Host, Place::Gpu(b)))
            | ((Place::Gpu(a), Place::Host), (Place::Gpu(b), Place::Host)) => {
                self.gpus.contains(&a) && self.gpus.contains(&b)
            }
            _ => false,
        }
    }
}

/// One direction, from a GPU's number or `"host"` to another. From a GPU to itself is its memory.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub from: Place,
    pub to: Place,
    pub gb_per_s: Option<f64>,
    pub latency_ns: Option<f64>,
    /// Whether `from` can have peer access to `to`.
    pub access: Option<bool>,
    /// What HIP tells: one hop of xGMI unless given.
    pub pcie_hops: Option<u32>,
    pub fault: Option<Fault>,
}

/// What happens to payloads of 4 KiB or more. Smaller ones pass, so that results can be read.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Bit 4 of the middle byte is inverted.
    FlipsBits,
    DropsWrites,
}

/// A fault of the memory that only sweeps meet, at an offset within all that they test.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BadCell {
    pub gpu: usize,
    pub offset: u64,
    pub fault: CellFault,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CellFault {
    /// Bit 4 of its first byte is always 1.
    Stuck,
    /// That bit flips once it has not been written for a second.
    Fades,
    /// Kernels read that bit as 1, and copy engines read it rightly.
    Misread,
    /// It keeps what was written first.
    LosesWrites,
    /// The page of 4 KiB from here is also the first page.
    Aliased,
    /// A sweep over it takes twice as long.
    Slow,
    /// Reading it raises an ECC error, which kills the context.
    Uncorrectable,
}

/// What NCCL does wrong for the rank on one GPU.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NcclTrouble {
    pub gpu: usize,
    pub fault: NcclFault,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NcclFault {
    /// Initialising it gives a system error.
    CannotStart,
    /// It sends nothing, and its asynchronous error is a remote error.
    FailsLater,
    /// It inverts a bit of its input, for itself and all others alike.
    SpoilsInput,
    /// Each of its calls takes a tenth of a second of real time.
    Dawdles,
    /// It prints its version whenever it logs, as NCCL did up to 2.21.
    PrintsVersion,
}

/// Kernels whose names start with `kernel` never return on this GPU.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hang {
    pub gpu: usize,
    pub kernel: String,
    /// Whether they do their work again and again meanwhile.
    #[serde(default)]
    pub keeps_working: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Host,
    #[serde(untagged)]
    Gpu(usize),
}

/// From where to where data travels.
pub type Path = (Place, Place);

impl Default for Config {
    fn default() -> Self {
        Self {
            vendor: None,
            gpus: 8,
            addresses: Vec::new(),
            name: None,
            integrated: PerGpu::All(false),
            compute_units: PerGpu::All(128),
            coherent_host_link: PerGpu::All(false),
            memory_bytes: 1 << 30,
            architecture: None,
            version: None,
            large_bar: true,
            tells_clock_rate: true,
            queues: None,
            host_gb_per_s: 25.0,
            peer_gb_per_s: 50.0,
            memory_gb_per_s: 2000.0,
            share_while_clearing: 1.0,
            block_gb_per_s: None,
            temporal_gb_per_s: None,
            engine_gb_per_s: None,
            memory_latency_ns: 400.0,
            link_latency_ns: 1000.0,
            links: Vec::new(),
            uplinks: Vec::new(),
            out_of_memory_after: None,
            used_by_others: PerGpu::All(0),
            bad_cells: Vec::new(),
            most_peers: None,
            hang: None,
            nccl: None,
            stuck_call: None,
            pod: false,
            stale_imports: false,
            deals_blocks_in_turn: true,
            file_library: None,
            init_error: None,
        }
    }
}

impl Config {
    pub fn from_environment() -> Result<Self, String> {
        let text = std::env::var("GPU_STANDIN").unwrap_or_else(|_| "{}".into());
        let config: Self = serde_json::from_str(&text).map_err(|e| format!("GPU_STANDIN: {e}"))?;
        let usual = [config.host_gb_per_s, config.peer_gb_per_s, config.memory_gb_per_s];
        let others = config.links.iter().filter_map(|link| link.gb_per_s);
        let others = others.chain(config.uplinks.iter().map(|uplink| uplink.gb_per_s));
        let caps = [config.block_gb_per_s, config.temporal_gb_per_s, config.engine_gb_per_s];
        if others.chain(usual).chain(caps.into_iter().flatten()).any(|speed| speed <= 0.0) {
            return Err("GPU_STANDIN: a speed must be above zero".into());
        }
        let ends = config.links.iter().flat_map(|link| [link.from, link.to]);
        let behind = config.uplinks.iter().flat_map(|uplink| &uplink.gpus);
        if ends.chain(behind.map(|&gpu| Place::Gpu(gpu))).any(|end| end >= Place::Gpu(config.gpus))
        {
            return Err("GPU_STANDIN: a link names a GPU that is not there".into());
        }
        Ok(config)
    }

    pub fn nccl_fault(&self, gpu: usize) -> Option<NcclFault> {
        self.nccl.as_ref().filter(|trouble| trouble.gpu == gpu).map(|trouble| trouble.fault)
    }

    /// The last that `links` says of a path's property.
    pub fn of_link<T>(&self, path: Path, property: fn(&Link) -> Option<T>) -> Option<T> {
        self.links.iter().rev().filter(|link| (link.from, link.to) == path).find_map(property)
    }

    pub fn bytes_per_second(&self, path: Path) -> f64 {
        let usual = match path {
            (Place::Host, _) | (_, Place::Host) => self.host_gb_per_s,
            (from, to) if from == to => self.memory_gb_per_s,
            _ => self.peer_gb_per_s,
        };
        self.of_link(path, |link| link.gb_per_s).unwrap_or(usual) * 1e9
    }

    pub fn latency_seconds(&self, path: Path) -> f64 {
        let usual = if path.0 == path.1 { self.memory_latency_ns } else { self.link_latency_ns };
        self.of_link(path, |link| link.latency_ns).unwrap_or(usual) / 1e9
    }

    pub fn can_access(&self, from: usize, to: usize) -> bool {
        let path = (Place::Gpu(from), Place::Gpu(to));
        from != to && self.of_link(path, |link| link.access).unwrap_or(true)
    }
}
