//! What kind of machine this is, and how its kernel is set.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::system::host::{CPUS, first_processor, process_limit};
use crate::system::sysroot::field;
use crate::system::{Sysroot, System, numa};

/// The kernel options that rules read. The rest of the command line may hold secrets.
const KERNEL_OPTIONS: [&str; 7] =
    ["iommu", "intel_iommu", "amd_iommu", "iommu.passthrough", "pci", "pcie_aspm", "mem_encrypt"];
const MAX_CONFIG_BYTES: u64 = 1 << 20;
const CAP_IPC_LOCK: u64 = 1 << 14;

/// What kind of machine it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Platform {
    pub virtual_machine: bool,
    /// The Windows subsystem for Linux, which is a virtual machine too.
    pub wsl: bool,
    pub container: bool,
    /// Such as `GenuineIntel`.
    pub cpu_vendor: Option<String>,
    /// The distribution's id and those it is like, such as `ubuntu debian`.
    pub distribution: String,
}

impl Platform {
    pub(crate) fn is_virtual(root: &Sysroot) -> bool {
        let processor = first_processor(root);
        if let Some(flags) = field(&processor, "flags") {
            return flags.split(' ').any(|flag| flag == "hypervisor");
        }
        // Only x86 has the flag.
        let product = root.line("/sys/class/dmi/id/product_name").unwrap_or_default();
        ["Virtual Machine", "QEMU", "KVM", "VMware"].iter().any(|name| product.contains(name))
    }

    pub(super) fn read(root: &Sysroot) -> Self {
        let wsl = root
            .line("/proc/sys/kernel/osrelease")
            .is_some_and(|release| release.to_lowercase().contains("microsoft"));
        let groups = root.text("/proc/self/cgroup").unwrap_or_default();
        let release = root.text("/etc/os-release").unwrap_or_default();
        let ids = release
            .lines()
            .filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        Self {
            virtual_machine: wsl || Self::is_virtual(root),
            wsl,
            container: ["/.dockerenv", "/run/.containerenv", "/.singularity.d"]
                .iter()
                .any(|mark| root.exists(mark))
                || ["kubepods", "/docker", "/lxc"].iter().any(|mark| groups.contains(mark)),
            cpu_vendor: field(&first_processor(root), "vendor_id").map(Into::into),
            distribution: ids.map(|id| id.trim_matches('"')).collect::<Vec<_>>().join(" "),
        }
    }
}

/// The kernel's settings. `None` or empty is unreadable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Settings {
    /// Those of the kernel's options that rules read.
    pub kernel_options: Option<Vec<String>>,
    /// The IOMMUs in use.
    pub iommus: Option<Vec<String>>,
    /// The type of the first IOMMU group's domain.
    pub first_iommu_domain: Option<String>,
    pub present_cpus: Option<u32>,
    pub online_cpus: Option<u32>,
    /// The logical CPUs that the first socket says it has.
    pub threads_per_socket: Option<u32>,
    /// Whether the firmware encrypts all memory, where AMD's security processor tells.
    pub tsme: Option<bool>,
    pub smt: Option<bool>,
    /// Such as `on`, `off` or `notsupported`.
    pub smt_control: Option<String>,
    pub numa_balancing: Option<u32>,
    /// The socket of each NUMA node that has CPUs, by the kernel's numbers.
    pub socket_of_node: BTreeMap<u32, u32>,
    /// Each node's distances to all nodes, by the kernel's numbers.
    pub node_distances: BTreeMap<u32, Vec<u32>>,
    /// The number of the idle state C2, if there is one.
    pub c2_state: Option<u32>,
    /// The CPUs that may enter C2.
    pub c2_cpus: Option<Vec<u32>>,
    /// The frequency policies, grouped by what they are set to.
    pub frequency_policies: Vec<FrequencyPolicies>,
    pub transparent_huge_pages: Option<String>,
    pub aspm_policy: Option<String>,
    /// The surveying process's limit on locked memory; 2^64 - 1 if there is none.
    #[serde(deserialize_with = "rounded_limit")]
    pub memlock_bytes: Option<u64>,
    /// Whether it has the capability that lifts that limit.
    pub may_lock_any_memory: bool,
    /// Yama's restriction on reading another process; 0 without Yama.
    pub ptrace_scope: Option<u32>,
    /// The loaded module through which NICs reach GPU memory.
    pub peer_memory: Option<String>,
    /// Whether NVIDIA's kernel driver is the open one, which can export a dma-buf.
    pub nvidia_open_driver: Option<bool>,
    /// Under amdgpu: the options that dma-buf needs and the kernel was built without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_dma_buf_options: Option<Vec<String>>,
}

/// CPU frequency policies that are set alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct FrequencyPolicies {
    pub governor: Option<String>,
    /// The energy preference, which is what counts under a P-state driver.
    pub preference: Option<String>,
    /// The policies' numbers.
    pub policies: Vec<u32>,
}

impl Settings {
    pub(crate) fn sockets(&self) -> usize {
        self.socket_of_node.values().collect::<BTreeSet<_>>().len()
    }

    pub(super) fn read(root: &Sysroot, system: &System) -> Self {
        let cpus = |name| root.id_list(&format!("{CPUS}/{name}")).filter(|cpus| !cpus.is_empty());
        let processor = first_processor(root);
        let nodes = || system.numa_nodes.iter().map(|node| node.id);
        let socket = |node| Some(numa::socket(root, node)?.map(|socket| (node, socket)));
        let distances = |node| Some((node, numa::distances(root, node)?));
        let (c2_state, c2_cpus) = idle_state_c2(root, &cpus("online").unwrap_or_default());
        let status = root.text("/proc/self/status").unwrap_or_default();
        let capabilities =
            field(&status, "CapEff").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        // Capabilities in a user namespace lift no limit of the host.
        let is_host_user =
            root.text("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
        let yama = "/proc/sys/kernel/yama/ptrace_scope";
        let peer_memory = [
            ("nvidia_peermem", "/sys/module/nvidia_peermem/version"),
            ("nv_peer_mem", "/sys/kernel/mm/memory_peers/nv_mem/version"),
            ("nv_peer_mem", "/sys/kernel/mm/memory_peers/nv_mem_nc/version"),
            ("amdkfd", "/sys/kernel/mm/memory_peers/amdkfd/version"),
        ];
        let nvidia =
            root.text("/proc/driver/nvidia/version").filter(|text| text.contains("Kernel Module"));
        Self {
            kernel_options: kernel_options(root),
            iommus: root.list("/sys/class/iommu"),
            first_iommu_domain: root.line("/sys/kernel/iommu_groups/0/type"),
            present_cpus: cpus("present").map(|cpus| cpus.len() as u32),
            online_cpus: cpus("online").map(|cpus| cpus.len() as u32),
            threads_per_socket: threads_per_socket(&processor),
            tsme: tsme(root),
            smt: root.flag(&format!("{CPUS}/smt/active")),
            smt_control: root.line(&format!("{CPUS}/smt/control")),
            numa_balancing: root.number("/proc/sys/kernel/numa_balancing"),
            socket_of_node: nodes().filter_map(socket).collect::<Option<_>>().unwrap_or_default(),
            node_distances: nodes().filter_map(distances).collect(),
            c2_state,
            c2_cpus,
            frequency_policies: frequency_policies(root),
            transparent_huge_pages: root.choice("/sys/kernel/mm/transparent_hugepage/enabled"),
            aspm_policy: root.choice("/sys/module/pcie_aspm/parameters/policy"),
            memlock_bytes: process_limit(root, "Max locked memory"),
            may_lock_any_memory: is_host_user
                && capabilities.is_some_and(|mask| mask & CAP_IPC_LOCK != 0),
            ptrace_scope: if root.exists(yama) { root.number(yama) } else { Some(0) },
            peer_memory: peer_memory
                .iter()
                .find(|(_, file)| root.line(file).is_some())
                .map(|&(name, _)| name.into()),
            nvidia_open_driver: nvidia.map(|text| text.contains("Open Kernel Module")),
            missing_dma_buf_options: missing_dma_buf_options(root, system),
        }
    }
}

fn missing_dma_buf_options(root: &Sysroot, system: &System) -> Option<Vec<String>> {
    if system.nics.is_empty() || !root.exists("/sys/module/amdgpu") {
        return None;
    }
    let release = &system.kernel;
    let files = [
        format!("/boot/config-{release}"),
        format!("/lib/modules/{release}/config"),
        format!("/lib/modules/{release}/build/.config"),
    ];
    let config = files.iter().find_map(|file| root.bytes(file, MAX_CONFIG_BYTES))?;
    let config =
        Some(String::from_utf8_lossy(&config)).filter(|text| text.contains("CONFIG_PCI=y"))?;
    // The first is absent where what it depends on is off. The second counts only where it is a choice.
    let options = [
        ("CONFIG_PCI_P2PDMA", !config.contains("CONFIG_PCI_P2PDMA=y")),
        ("CONFIG_DMABUF_MOVE_NOTIFY", config.contains("CONFIG_DMABUF_MOVE_NOTIFY is not set")),
    ];
    Some(
        options
            .into_iter()
            .filter(|(_, is_missing)| *is_missing)
            .map(|(name, _)| name.into())
            .collect(),
    )
}

/// jq and JavaScript round 2^64 - 1 up, to a number that no longer fits.
fn rounded_limit<'de, D: Deserializer<'de>>(json: D) -> Result<Option<u64>, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(json)?;
    Ok(number.and_then(|n| n.as_u64().or((n.as_f64()? >= u64::MAX as f64).then_some(u64::MAX))))
}

/// `siblings` counts the threads that are online, so those of each core are multiplied out.
fn threads_per_socket(processor: &str) -> Option<u32> {
    let number = |name| field(processor, name)?.parse::<u32>().ok();
    let (threads, cores) = (number("siblings")?, number("cpu cores").filter(|&cores| cores > 0)?);
    threads.div_ceil(cores).checked_mul(cores)
}

fn tsme(root: &Sysroot) -> Option<bool> {
    let folder = "/sys/bus/pci/drivers/ccp";
    let mut devices =
        root.list(folder)?.into_iter().filter(|name| crate::system::pcie::is_address(name));
    devices.find_map(|address| root.flag(&format!("{folder}/{address}/tsme_status")))
}

fn kernel_options(root: &Sysroot) -> Option<Vec<String>> {
    let keep = |line: &str| {
        let is_read =
            |option: &&str| KERNEL_OPTIONS.contains(&option.split('=').next().unwrap_or(option));
        let words = line.split_whitespace().take_while(|&word| word != "--");
        // A mark stands for the options left out, so that a capture tells them from an empty file.
        let is_sound = !line.trim().is_empty()
            && line.chars().all(|c| c.is_ascii_graphic() || c.is_ascii_whitespace());
        if is_sound {
            words.filter(is_read).chain(["..."]).collect::<Vec<_>>().join(" ")
        } else {
            String::new()
        }
    };
    let kept = root.excerpt("/proc/cmdline", keep)?;
    Some(kept.strip_suffix("...")?.split_whitespace().map(Into::into).collect())
}

fn idle_state_c2(root: &Sysroot, cpus: &[u32]) -> (Option<u32>, Option<Vec<u32>>) {
    let name = |state| root.line(&format!("{CPUS}/cpu0/cpuidle/state{state}/name"));
    let names: Vec<_> = (0..16).map_while(name).collect();
    let Some(state) = names.iter().position(|name| name == "C2" || name == "C2_ACPI") else {
        let driver = root.line(&format!("{CPUS}/cpuidle/current_driver"));
        let listed =
            !names.is_empty() && !root.exists(&format!("{CPUS}/cpu0/cpuidle/state{}", names.len()));
        return (None, (listed || driver.as_deref() == Some("none")).then(Vec::new));
    };
    let disabled =
        |&cpu| Some((cpu, root.flag(&format!("{CPUS}/cpu{cpu}/cpuidle/state{state}/disable"))?));
    let all = cpus.iter().map(disabled).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
    (
        Some(state as u32),
        all.map(|all| all.iter().filter(|(_, off)| !off).map(|(cpu, _)| *cpu).collect()),
    )
}

fn frequency_policies(root: &Sysroot) -> Vec<FrequencyPolicies> {
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for name in root.list(&format!("{CPUS}/cpufreq")).unwrap_or_default() {
        let Some(Ok(policy)) = name.strip_prefix("policy").map(str::parse) else { continue };
        let file = |file| format!("{CPUS}/cpufreq/{name}/{file}");
        // The policy of an offline CPU stays, and cannot be read.
        if root.flag(&format!("{CPUS}/cpu{policy}/online")) != Some(false) {
            let setting = (
                root.line(&file("scaling_governor")),
                root.line(&file("energy_performance_preference")),
            );
            groups.entry(setting).or_default().push(policy);
        }
    }
    let group =
        |((governor, preference), policies)| FrequencyPolicies { governor, preference, policies };
    groups.into_iter().map(group).collect()
}
