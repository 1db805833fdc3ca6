//! Runs busmark on stand-in GPUs. `testkit/gpu-standin/src/config.rs` lists the settings.
//!
//! Other test programs take this file with `#[path = "../standin/rig.rs"] mod rig;`.

// Each of them uses a part of it.
#![allow(dead_code)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use harness::Finished;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    pub const BOTH: [Self; 2] = [Self::Nvidia, Self::Amd];

    pub fn queue_variable(self) -> &'static str {
        ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"][self as usize]
    }

    pub fn library(self) -> &'static str {
        ["libcuda.so.1", "libamdhip64.so.7"][self as usize]
    }
}

/// A node of eight GPUs with 1 GiB each: 25 GB/s to the host, 50 to each peer, 2000 in memory.
#[derive(Clone)]
pub struct Rig {
    config: Value,
    variables: Vec<(String, String)>,
}

impl Rig {
    pub fn new(vendor: Vendor) -> Self {
        let vendor = ["nvidia", "amd"][vendor as usize];
        Self { config: json!({ "vendor": vendor }), variables: Vec::new() }
    }

    /// One for each vendor.
    pub fn both() -> [Self; 2] {
        Vendor::BOTH.map(Self::new)
    }

    pub fn with(mut self, settings: Value) -> Self {
        for (key, value) in settings.as_object().expect("settings are an object") {
            self.config[key] = value.clone();
        }
        self
    }

    pub fn env(mut self, variable: &str, value: &str) -> Self {
        self.variables.push((variable.into(), value.into()));
        self
    }

    /// Makes any program see these GPUs and no others.
    pub fn apply_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for vendor in Vendor::BOTH {
            command.env_remove(vendor.queue_variable());
        }
        for variable in ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
            command.env_remove(variable);
        }
        // A Python environment without NCCL hides any real one.
        command
            .env("VIRTUAL_ENV", library_folder())
            .env("LD_LIBRARY_PATH", library_folder())
            .env("GPU_STANDIN", self.config.to_string());
        command.envs(self.variables.iter().cloned())
    }

    /// Runs busmark, and fails the test if it misuses the driver.
    #[track_caller]
    pub fn busmark(&self, arguments: &str) -> Finished {
        let finished = harness::run(self.apply_to(&mut harness::busmark(arguments)));
        assert!(!finished.stderr.contains("gpu-standin: misuse"), "{}", finished.stderr);
        finished
    }
}

/// Has the stand-in under both vendors' names, so that it also hides a real driver.
pub fn library_folder() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let library = harness::test_library("gpu-standin");
        let folder = library.with_file_name("gpu-standin");
        std::fs::create_dir_all(&folder).expect("the build folder can be written");
        let names = [
            Vendor::Nvidia.library(),
            Vendor::Amd.library(),
            "libnccl.so.2",
            "librccl.so.1",
            "libcufile.so.0",
            "libhipfile.so.0",
        ];
        for link in names.map(|name| folder.join(name)) {
            // Another test program may have made it already.
            let made = std::os::unix::fs::symlink("../libgpu_standin.so", &link);
            assert!(link.exists(), "{made:?}");
        }
        folder
    })
}
