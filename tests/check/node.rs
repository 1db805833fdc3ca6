//! A whole made-up node: stand-in GPUs, their management library, and a sysfs to match, which
//! busmark sees through a mount namespace of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use harness::Finished;
use serde_json::{Value, json};

use super::rig::{self, Rig, Vendor};

/// A still `/proc/stat` keeps the other tests from making the node look busy.
const ENTER: &str = r#"for part in sys proc/cpuinfo proc/cmdline proc/stat; do
    mount --bind "$0/$part" "/$part" || exit 99
done
if [ -e "$0/hostname" ]; then
    hostname -F "$0/hostname" && mount --bind "$0/boot_id" /proc/sys/kernel/random/boot_id || exit 99
fi
[ ! -e "$0/limits" ] || mount --bind "$0/limits" /proc/$$/limits || exit 99
exec "$@""#;
const H100: [&str; 4] = ["0x10de", "0x2330", "0x030200", "nvidia"];
const BRIDGE: [&str; 4] = ["0x1000", "0xc030", "0x060400", "pcieport"];
pub const MI300X: [&str; 4] = ["0x1002", "0x74a1", "0x120000", "amdgpu"];
pub const MI300A: [&str; 4] = ["0x1002", "0x74a0", "0x120000", "amdgpu"];
pub const CONNECTX: [&str; 4] = ["0x15b3", "0x1021", "0x020700", "mlx5_core"];
pub const BRIEF: &str = "--size 64K --iterations 2";

pub struct Node {
    root: tempfile::TempDir,
    rig: Rig,
    cards: Vec<Value>,
    libraries: Vec<PathBuf>,
}

pub fn can_be_made() -> bool {
    let trial = ["--map-root-user", "--mount", "mount", "--bind", "/dev/null", "/proc/cpuinfo"];
    Command::new("unshare").args(trial).output().is_ok_and(|done| done.status.success())
}

/// The name, verdict and cause of each path that did not simply pass.
pub fn remarks(paths: &Value) -> Vec<String> {
    let others = paths.as_array().unwrap().iter().filter(|path| path["verdict"] != "pass");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    others
        .map(|path| {
            format!("{} {}: {}", text(&path["verdict"]), text(&path["name"]), text(&path["cause"]))
        })
        .collect()
}

fn nvml_folder() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = harness::test_library("nvml-standin").with_file_name("nvml-standin");
        fs::create_dir_all(&folder).unwrap();
        // An earlier run may have made it.
        let _ = symlink("../libnvml_standin.so", folder.join("libnvidia-ml.so.1"));
        folder
    })
}

impl Node {
    /// Healthy GPUs on PCIe 5 x16 and 18 NVLinks each.
    pub fn with_gpus(count: usize) -> Self {
        Self::with_switches(count, 1)
    }

    /// The same, with this many GPUs under each root port.
    pub fn with_switches(count: usize, per_port: usize) -> Self {
        let settings = json!({ "gpus": count, "host_gb_per_s": 55, "peer_gb_per_s": 370 });
        let node = Self::on_bus(Vendor::Nvidia, H100, count, per_port).gpus(settings);
        Self { cards: vec![json!({ "nvlinks": 18 }); count], ..node }
    }

    /// Healthy AMD cards, fully meshed, each with this many partitions.
    pub fn amd(model: [&str; 4], cards: usize, partitions: usize) -> Self {
        let node =
            Self::on_bus(Vendor::Amd, model, cards, 1).env("HSA_OVERRIDE_CPU_AFFINITY_DEBUG", "0");
        let node = node.env("GPU_MAX_HW_QUEUES", "8");
        let (all, units) = (cards * partitions, 304 / partitions);
        for index in 0..all {
            let folder = format!("class/kfd/kfd/topology/nodes/{index}");
            let location = (index / partitions + 1) << 8 | (index % partitions);
            let properties =
                format!("simd_count {}\nlocation_id {location}\ndomain 23248", 4 * units);
            node.write(&format!("{folder}/properties"), &properties);
            for peer in (0..all).filter(|&peer| peer != index) {
                // The driver gives no rate between partitions.
                let rate = if partitions > 1 { 0 } else { 64_000 };
                let link = format!("type 11\nnode_to {peer}\nmax_bandwidth {rate}");
                node.write(&format!("{folder}/io_links/{peer}/properties"), &link);
            }
        }
        let mode = if partitions > 1 { "CPX" } else { "SPX" };
        let node = (0..cards).fold(node, |node, card| {
            node.sysfs(card, "current_compute_partition", mode)
                .sysfs(card, "ras/aca_umc", "ue: 0\nce: 0")
                .sysfs(card, "ras/aca_xgmi_wafl", "ue: 0\nce: 0")
        });
        let address =
            |index| format!("5ad0:{:02x}:00.{}", index / partitions + 1, index % partitions);
        node.gpus(json!({
            "gpus": all, "addresses": (0..all).map(address).collect::<Vec<_>>(),
            "compute_units": units, "host_gb_per_s": 55, "peer_gb_per_s": 48,
        }))
    }

    pub fn without_hive(self) -> Self {
        let nodes =
            fs::read_dir(self.root.path().join("sys/class/kfd/kfd/topology/nodes")).unwrap();
        for links in nodes.map(|node| node.unwrap().path().join("io_links")) {
            fs::remove_dir_all(&links).and_then(|()| fs::create_dir(&links)).unwrap();
        }
        self
    }

    fn on_bus(vendor: Vendor, model: [&str; 4], count: usize, per_port: usize) -> Self {
        let (root, rig) = (tempfile::tempdir().unwrap(), Rig::new(vendor));
        let node = Self { root, rig, cards: vec![], libraries: vec![] };
        node.write("../proc/cpuinfo", "model name\t: Made up\nflags\t: fpu\n");
        node.write("../proc/cmdline", "pci=realloc=off\n");
        node.write("../proc/stat", "cpu 0 0 0 0 0 0 0 0\n");
        node.write("class/dmi/id/product_serial", "CHASSIS7");
        for gpu in 0..count {
            let group = gpu / per_port;
            let mut route = vec![format!("5ad0:00:{:02x}.0", group + 1)];
            if per_port > 1 {
                route.extend([
                    Self::switch(group),
                    format!("5ad0:{:02x}:{gpu:02x}.0", 0x60 + group),
                ]);
            }
            node.add_device(&[route, vec![Self::address(gpu)]].concat(), model);
        }
        node
    }

    pub fn address(gpu: usize) -> String {
        format!("5ad0:{:02x}:00.0", gpu + 1)
    }

    pub fn switch(group: usize) -> String {
        format!("5ad0:{:02x}:00.0", 0x40 + group)
    }

    /// Writes a file, by its path under `/sys`.
    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.root.path().join("sys").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    /// Adds the last of a route, and the bridges above it that are new.
    fn add_device(&self, route: &[String], [vendor, device, class, driver]: [&str; 4]) {
        let [above @ .., address] = route else { return };
        let (own, sys) = (format!("bus/pci/devices/{address}"), self.root.path().join("sys"));
        if sys.join(&own).exists() {
            return;
        }
        self.add_device(above, BRIDGE);
        let folder = format!("devices/pci5ad0:00/{}", route.join("/"));
        for folder in [&folder, "bus/pci/devices", &format!("bus/pci/drivers/{driver}")] {
            fs::create_dir_all(sys.join(folder)).unwrap();
        }
        symlink(format!("../../../{folder}"), sys.join(&own)).unwrap();
        symlink(format!("/sys/bus/pci/drivers/{driver}"), sys.join(&own).join("driver")).unwrap();
        for (file, text) in [
            ("vendor", vendor),
            ("device", device),
            ("class", class),
            ("iommu_group/type", "identity"),
            ("max_link_speed", "32.0 GT/s PCIe"),
            ("current_link_speed", "32.0 GT/s PCIe"),
            ("max_link_width", "16"),
            ("current_link_width", "16"),
        ] {
            self.write(&format!("{own}/{file}"), text);
        }
    }

    /// Adds an RDMA device with an active port, under a root port of its slot.
    pub fn nic(self, name: &str, [slot, function]: [usize; 2], model: [&str; 4]) -> Self {
        let address = format!("5ad0:{:02x}:00.{function}", 0x80 + slot);
        self.nic_at(name, [format!("5ad0:00:{:02x}.0", 0x10 + slot), address], model)
    }

    /// The same, under the root port of a GPU that has one to itself.
    #[allow(dead_code, reason = "the tests of clusters use it")]
    pub fn nic_beside(self, name: &str, slot: usize, gpu: usize, model: [&str; 4]) -> Self {
        let address = format!("5ad0:{:02x}:00.0", 0x80 + slot);
        self.nic_at(name, [format!("5ad0:00:{:02x}.0", gpu + 1), address], model)
    }

    fn nic_at(self, name: &str, route: [String; 2], model: [&str; 4]) -> Self {
        self.add_device(&route, model);
        let [_, address] = route;
        for (file, text) in [
            ("node_type", "1: CA"),
            ("node_guid", "a088:c203:0012:3456"),
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/phys_state", "5: LinkUp"),
            ("ports/1/rate", "100 Gb/sec (4X EDR)"),
            ("ports/1/link_layer", "InfiniBand"),
        ] {
            self.write(&format!("class/infiniband/{name}/{file}"), text);
        }
        let link = self.root.path().join(format!("sys/class/infiniband/{name}/device"));
        symlink(format!("../../../bus/pci/devices/{address}"), link).unwrap();
        self
    }

    /// Makes it a host of its own, with this name and a boot id to match.
    pub fn named(self, host: &str) -> Self {
        self.write("../hostname", host).write("../boot_id", &format!("boot-of-{host}\n"));
        self
    }

    /// Puts a folder on the library path.
    pub fn library(mut self, folder: &Path) -> Self {
        self.libraries.push(folder.into());
        self
    }

    pub fn pci(self, address: &str, file: &str, text: &str) -> Self {
        self.write(&format!("bus/pci/devices/{address}/{file}"), text);
        self
    }

    pub fn sysfs(self, gpu: usize, file: &str, text: &str) -> Self {
        self.pci(&Self::address(gpu), file, text)
    }

    pub fn card(mut self, gpu: usize, field: &str, value: impl Into<Value>) -> Self {
        self.cards[gpu][field] = value.into();
        self
    }

    pub fn all_cards(self, field: &str, value: impl Into<Value> + Clone) -> Self {
        (0..self.cards.len()).fold(self, |node, gpu| node.card(gpu, field, value.clone()))
    }

    /// Gives these links, each from a GPU's number or `"host"` to another, one setting.
    pub fn links(self, ends: Value, setting: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let link = |ends: &Value| json!({ "from": ends[0], "to": ends[1], setting: value });
        self.gpus(json!({ "links": ends.as_array().unwrap().iter().map(link).collect::<Vec<_>>() }))
    }

    pub fn gpus(self, settings: Value) -> Self {
        Self { rig: self.rig.with(settings), ..self }
    }

    pub fn env(self, variable: &str, value: &str) -> Self {
        Self { rig: self.rig.env(variable, value), ..self }
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.at_default_size(&format!("{BRIEF} {arguments}"))
    }

    pub fn at_default_size(&self, arguments: &str) -> Command {
        self.busmark(&format!("check {arguments}"))
    }

    pub fn busmark(&self, arguments: &str) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "--uts", "sh", "-c", ENTER]);
        command.arg(self.root.path());
        command.arg(harness::binary()).args(arguments.split_whitespace());
        let own = self.libraries.iter().map(PathBuf::as_path);
        let libraries =
            std::env::join_paths(own.chain([rig::library_folder(), nvml_folder()])).unwrap();
        self.rig.apply_to(&mut command).env("LD_LIBRARY_PATH", libraries);
        command.env("NVML_STANDIN", json!(self.cards).to_string());
        command
    }

    /// The report, and a remark on each path that did not simply pass.
    #[track_caller]
    pub fn checked(&self, arguments: &str, status: i32) -> (Value, Vec<String>) {
        let report = self.check(&format!("--format json {arguments}")).exits(status).json();
        let remarks = remarks(&report["check"]["paths"]);
        (report, remarks)
    }

    pub fn check(&self, arguments: &str) -> Finished {
        harness::run(&mut self.command(arguments))
    }
}
