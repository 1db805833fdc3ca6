//! A whole made-up node: stand-in GPUs, their management library, and a sysfs to match, which
//! busmark sees through a mount namespace of its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use harness::Finished;
use serde_json::{Value, json};

use crate::rig::{self, Rig, Vendor};

const ENTER: &str =
    r#"mount --bind "$0/sys" /sys && mount --bind "$0/cpuinfo" /proc/cpuinfo && exec "$@""#;
pub const BRIEF: &str = "--size 64K --iterations 2";

pub struct Node {
    root: tempfile::TempDir,
    rig: Rig,
    cards: Vec<Value>,
}

pub fn can_be_made() -> bool {
    let trial = ["--map-root-user", "--mount", "mount", "--bind", "/dev/null", "/proc/cpuinfo"];
    Command::new("unshare").args(trial).output().is_ok_and(|done| done.status.success())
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
        let rig = Rig::new(Vendor::Nvidia)
            .with(json!({ "gpus": count, "host_gb_per_s": 55, "peer_gb_per_s": 370 }));
        let node = Self {
            root: tempfile::tempdir().unwrap(),
            rig,
            cards: vec![json!({ "nvlinks": 18 }); count],
        };
        fs::write(node.root.path().join("cpuinfo"), "model name\t: Made up\nflags\t: fpu\n")
            .unwrap();
        fs::create_dir_all(node.root.path().join("sys/bus/pci/devices")).unwrap();
        for gpu in 0..count {
            let port = format!("5ad0:00:{:02x}.0", gpu + 1);
            node.add_device(&[&port], "0x060400", "pcieport");
            node.add_device(&[&port, &Self::address(gpu)], "0x030200", "nvidia");
        }
        node
    }

    fn address(gpu: usize) -> String {
        format!("5ad0:{:02x}:00.0", gpu + 1)
    }

    fn add_device(&self, route: &[&str], class: &str, driver: &str) {
        let (sys, folder) =
            (self.root.path().join("sys"), format!("devices/pci5ad0:00/{}", route.join("/")));
        fs::create_dir_all(sys.join(&folder).join("iommu_group")).unwrap();
        let link = sys.join("bus/pci/devices").join(route[route.len() - 1]);
        symlink(format!("../../../{folder}"), &link).unwrap();
        fs::create_dir_all(sys.join("bus/pci/drivers").join(driver)).unwrap();
        symlink(format!("/sys/bus/pci/drivers/{driver}"), link.join("driver")).unwrap();
        let files = [
            ("vendor", "0x10de"),
            ("device", "0x2330"),
            ("class", class),
            ("iommu_group/type", "identity"),
        ];
        files.iter().for_each(|(file, text)| fs::write(link.join(file), text).unwrap());
        for which in ["max", "current"] {
            fs::write(link.join(format!("{which}_link_speed")), "32.0 GT/s PCIe").unwrap();
            fs::write(link.join(format!("{which}_link_width")), "16").unwrap();
        }
    }

    pub fn sysfs(self, gpu: usize, file: &str, text: &str) -> Self {
        let folder = self.root.path().join("sys/bus/pci/devices").join(Self::address(gpu));
        fs::write(folder.join(file), text).unwrap();
        self
    }

    pub fn card(mut self, gpu: usize, field: &str, value: u64) -> Self {
        self.cards[gpu][field] = value.into();
        self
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
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", ENTER]).arg(self.root.path());
        command.arg(harness::binary()).arg("check").args(arguments.split_whitespace());
        let libraries = std::env::join_paths([rig::library_folder(), nvml_folder()]).unwrap();
        self.rig.apply_to(&mut command).env("LD_LIBRARY_PATH", libraries);
        command.env("NVML_STANDIN", json!(self.cards).to_string());
        command
    }

    pub fn check(&self, arguments: &str) -> Finished {
        harness::run(&mut self.command(arguments))
    }
}
