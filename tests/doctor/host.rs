//! Made-up hosts, as captures: two sockets, three GPUs and two NICs, all healthy.
//!
//! G0, G1 and mlx5_0 share a switch on node 0. G2 and mlx5_1 have a root port each on node 1.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Finished, busmark, run};
use serde_json::{Value, json};

pub const MANIFEST: &str = "busmark-capture.json";
pub const GPUS: [&str; 3] = ["0000:03:00.0", "0000:04:00.0", "0000:81:00.0"];
pub const NICS: [&str; 2] = ["0000:05:00.0", "0000:82:00.0"];
pub const ROOT_PORT: &str = "0000:00:01.0";
pub const SWITCH: &str = "0000:01:00.0";
pub const SWITCH_PORT: &str = "0000:02:00.0";
pub const CPUS: &str = "sys/devices/system/cpu";
pub const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";
pub const KFD: &str = "sys/class/kfd/kfd/topology/nodes";
/// Offsets in the made-up configuration space.
pub const DEVICE_CONTROL: usize = 0x48;
pub const LINK_CONTROL: usize = 0x50;
pub const ACS_CONTROL: usize = 0x106;

pub struct Host(tempfile::TempDir);

pub fn pci(address: &str, file: &str) -> String {
    format!("sys/bus/pci/devices/{address}/{file}")
}

impl Host {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: impl AsRef<str>, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.place(path.as_ref()), content).unwrap();
        self
    }

    pub fn link(&self, path: impl AsRef<str>, target: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.place(path.as_ref())).unwrap();
        self
    }

    pub fn remove(&self, path: impl AsRef<str>) -> &Self {
        let path = self.path().join(path.as_ref());
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
        self
    }

    /// Sets a value of the manifest, at a path such as `answers/process/scheduler`.
    pub fn answer(&self, path: &str, value: Value) -> &Self {
        let mut manifest: Value =
            serde_json::from_slice(&fs::read(self.place(MANIFEST)).unwrap()).unwrap();
        *path.split('/').fold(&mut manifest, |at, key| match key.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[key],
        }) = value;
        self.write(MANIFEST, manifest.to_string())
    }

    /// Sets what NVML says of G0.
    pub fn card(&self, path: &str, value: Value) -> &Self {
        self.answer(&format!("answers/nvml/cards/{}/{path}", GPUS[0]), value)
    }

    /// Sets what NVML sampled of G0.
    pub fn state(&self, path: &str, value: Value) -> &Self {
        self.answer(&format!("answers/nvml/sample/devices/{}/{path}", GPUS[0]), value)
    }

    pub fn variable(&self, name: &str, value: &str) -> &Self {
        self.answer(&format!("answers/process/environment/{name}"), json!(value))
    }

    pub fn register(&self, address: &str, at: usize, value: u16) -> &Self {
        let mut config = fs::read(self.place(&pci(address, "config"))).unwrap();
        config[at..at + 2].copy_from_slice(&value.to_le_bytes());
        self.write(pci(address, "config"), config)
    }

    /// Has the runtime show only the first GPUs.
    pub fn show_gpus(&self, count: usize, vendor: &str) -> &Self {
        let gpu = |(ordinal, address)| {
            json!({"ordinal": ordinal, "vendor": vendor, "name": "Card", "architecture": "arch", "pci_address": address,
                   "compute_units": 132, "memory_bytes": 80u64 << 30, "peers": vec![json!({"access": true}); count]})
        };
        self.answer("gpus", GPUS.iter().take(count).enumerate().map(gpu).collect())
    }

    pub fn in_virtual_machine(&self) -> &Self {
        self.write("proc/cpuinfo", "flags\t: fpu hypervisor\n")
    }

    pub fn run(&self, arguments: &str) -> Finished {
        run(busmark(arguments).arg("--sysroot").arg(self.path()))
    }

    pub fn system(&self) -> Value {
        self.run("topo --format json").exits(0).json()["system"].take()
    }

    /// Expects this status, and these words in the evidence.
    #[track_caller]
    pub fn shows(&self, rule: &str, status: &str, words: &str) {
        let finding = self.finding(rule);
        let evidence = finding["evidence"].as_str().unwrap();
        assert!(finding["status"] == status && evidence.contains(words), "{finding}");
    }

    /// A rule's finding, after making sure that the exit status follows the findings.
    pub fn finding(&self, rule: &str) -> Value {
        let finished = self.run("doctor --format json");
        let findings = finished.json()["findings"].as_array().unwrap().clone();
        finished.exits(findings.iter().any(|finding| finding["status"] == "fail").into());
        findings.into_iter().find(|finding| finding["rule"] == rule).expect(rule)
    }

    pub fn device(
        &self,
        route: &[&str],
        node: u32,
        [vendor, device, class]: [&str; 3],
        driver: &str,
    ) {
        let address = route[route.len() - 1];
        let folder = format!("devices/pci0000:{}/{}", &route[0][5..7], route.join("/"));
        fs::create_dir_all(self.path().join("sys").join(&folder)).unwrap();
        self.link(format!("sys/bus/pci/devices/{address}"), &format!("../../../{folder}"));
        self.link(pci(address, "driver"), &format!("/sys/bus/pci/drivers/{driver}"));
        for (file, text) in [
            ("vendor", vendor),
            ("device", device),
            ("class", class),
            ("numa_node", &node.to_string()),
            ("max_link_speed", "32.0 GT/s PCIe"),
            ("current_link_speed", "32.0 GT/s PCIe"),
            ("max_link_width", "16"),
            ("current_link_width", "16"),
            ("iommu_group/type", "identity"),
            ("aer_dev_correctable", "RxErr 0\nTOTAL_ERR_COR 0"),
            ("aer_dev_fatal", "TOTAL_ERR_FATAL 0"),
            ("resource", "0x0000002000000000 0x0000003fffffffff 0x000000000014220c"),
        ] {
            self.write(pci(address, file), format!("{text}\n"));
        }
        self.write(pci(address, "config"), [0; 512]);
        // PCIe with a payload of 256, reads of 4096 and relaxed ordering; ACS that only validates.
        for (at, value) in [
            (0x34, 0x40),
            (0x40, 0x10),
            (0x44, 1),
            (DEVICE_CONTROL, 0x5030),
            (0x100, 0x0d),
            (ACS_CONTROL, 1),
        ] {
            self.register(address, at, value);
        }
    }

    fn with_bus(gpu: [&str; 3], driver: &str) -> Self {
        let host = Self::empty();
        let (bridge, nic) = (["0x1000", "0xc030", "0x060400"], ["0x15b3", "0x1021", "0x020700"]);
        host.device(&[ROOT_PORT], 0, bridge, "pcieport");
        host.device(&[ROOT_PORT, SWITCH], 0, bridge, "pcieport");
        for (node, above, address) in [
            (0, &[ROOT_PORT, SWITCH, SWITCH_PORT][..], GPUS[0]),
            (0, &[ROOT_PORT, SWITCH, "0000:02:01.0"], GPUS[1]),
            (0, &[ROOT_PORT, SWITCH, "0000:02:02.0"], NICS[0]),
            (1, &["0000:80:01.0"], GPUS[2]),
            (1, &["0000:80:02.0"], NICS[1]),
        ] {
            host.device(above, node, bridge, "pcieport");
            let (ids, driver) =
                if GPUS.contains(&address) { (gpu, driver) } else { (nic, "mlx5_core") };
            host.device(&[above, &[address]].concat(), node, ids, driver);
        }
        for (index, address) in NICS.iter().enumerate() {
            let nic = format!("sys/class/infiniband/mlx5_{index}");
            host.link(format!("{nic}/device"), &format!("../../../bus/pci/devices/{address}"));
            for (file, text) in [
                ("state", "4: ACTIVE"),
                ("phys_state", "5: LinkUp"),
                ("rate", "400 Gb/sec (4X NDR)"),
                ("link_layer", "Ethernet"),
                ("gid_attrs/types/1", "RoCE v2"),
                ("gid_attrs/ndevs/1", "eth0"),
            ] {
                host.write(format!("{nic}/ports/1/{file}"), text);
            }
        }
        host.add_settings();
        host
    }

    fn add_settings(&self) {
        for (node, cpus) in [(0, "0-127"), (1, "128-255")] {
            let folder = format!("sys/devices/system/node/node{node}");
            self.write(format!("{folder}/cpulist"), cpus)
                .write(format!("{folder}/distance"), ["10 32", "32 10"][node]);
            self.write(format!("{folder}/meminfo"), format!("Node {node} MemTotal: 1073741824 kB"));
            self.write(
                format!("{CPUS}/cpu{}/topology/physical_package_id", node * 128),
                node.to_string(),
            );
        }
        for (path, text) in [
            ("proc/sys/kernel/hostname", "node17"),
            ("proc/sys/kernel/osrelease", "6.8.0"),
            ("proc/sys/kernel/numa_balancing", "0"),
            ("proc/cpuinfo", "vendor_id\t: AuthenticAMD\nmodel name\t: EPYC\nflags\t: fpu"),
            ("proc/cmdline", "root=/dev/sda iommu=pt pci=realloc=off"),
            ("proc/self/status", "Cpus_allowed_list:\t0-255\nMems_allowed_list:\t0-1"),
            ("proc/self/limits", "Max locked memory  unlimited  unlimited  bytes"),
            ("sys/class/iommu/ivhd0/uevent", ""),
            ("sys/class/net/eth0/mtu", "9000"),
            ("sys/devices/system/node/online", "0-1"),
            ("sys/devices/system/cpu/present", "0-255"),
            ("sys/devices/system/cpu/online", "0-255"),
            ("sys/devices/system/cpu/smt/active", "0"),
            ("sys/devices/system/cpu/cpu0/cpuidle/state0/name", "POLL"),
            ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never"),
            ("sys/bus/pci/drivers/ccp/0000:09:00.5/tsme_status", "0"),
        ] {
            self.write(path, text);
        }
        let process =
            json!({"environment": {}, "shared_memory_bytes": 1u64 << 36, "driver_faults": []});
        let answers =
            json!({"process": process, "versions": {"Open MPI": "5.0.5", "UCX": "1.17.0"}});
        self.write(MANIFEST, json!({"version": 1, "answers": answers}).to_string());
    }

    pub fn nvidia() -> Self {
        let host = Self::with_bus(["0x10de", "0x2330", "0x030200"], "nvidia");
        host.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module");
        host.write("sys/module/nvidia/version", "570.86.10");
        host.answer("gpu_runtime", json!({"vendor": "nvidia", "version": "CUDA 12.8"}))
            .show_gpus(3, "nvidia");
        for address in GPUS {
            let card = json!({"name": "NVIDIA H100 80GB HBM3", "firmware": {"vbios": "96.00.74"}, "ecc": true,
                "memory_bytes": 80u64 << 30, "power_limit_watts": 700, "default_power_limit_watts": 700,
                "other_processes": 0, "fabric": {"state": 3},
                "c2c_links": vec![json!({"up": true}); 10],
                "links": vec![json!({"up": true, "to_switch": true, "gb_per_s": 25.0}); 18]});
            host.answer(&format!("answers/nvml/cards/{address}"), card);
            let state = json!({"throttle_reasons": 1, "counters": {"ecc_uncorrected": 0, "nvlink_replays": 7}});
            host.answer(&format!("answers/nvml/sample/devices/{address}"), state);
        }
        host
    }

    pub fn amd() -> Self {
        let host = Self::with_bus(["0x1002", "0x74a1", "0x120000"], "amdgpu");
        host.answer("gpu_runtime", json!({"vendor": "amd", "version": "HIP 6.3"}))
            .show_gpus(3, "amd");
        host.variable("HSA_OVERRIDE_CPU_AFFINITY_DEBUG", "0")
            .write("sys/module/amdgpu/version", "6.10.5");
        host.write(
            "boot/config-6.8.0",
            "CONFIG_PCI=y\nCONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n",
        );
        host.write("sys/class/kfd/kfd/proc/77/vram_1", "0");
        for (node, address) in GPUS.iter().enumerate() {
            for (file, text) in [
                ("mem_info_vram_total", "206141652992"),
                ("mem_info_vis_vram_total", "206141652992"),
                ("power_dpm_force_performance_level", "auto"),
                ("ras/umc_err_count", "ue: 0\nce: 12"),
                ("hwmon/hwmon3/power1_cap", "750000000"),
                ("hwmon/hwmon3/power1_cap_default", "750000000"),
                ("hwmon/hwmon3/temp2_input", "45000"),
                ("hwmon/hwmon3/temp2_crit", "100000"),
            ] {
                host.write(pci(address, file), text);
            }
            let location = u32::from_str_radix(&address[5..7], 16).unwrap() << 8;
            host.write(
                format!("{KFD}/{node}/properties"),
                format!("simd_count 1216\nlocation_id {location}\ndomain 0"),
            );
            host.write(format!("{KFD}/{node}/gpu_id"), (node + 1).to_string());
            for peer in (0..3).filter(|&peer| peer != node) {
                host.write(
                    format!("{KFD}/{node}/io_links/{peer}/properties"),
                    format!("type 11\nnode_to {peer}\nmax_bandwidth 64000"),
                );
            }
        }
        host
    }
}
