//! Captures: the files that a survey read and the answers it got, as a folder.
//!
//! The files keep their paths, and [`MANIFEST`] holds what came from no file. Users store these
//! folders, so a field is never renamed, and a change of meaning takes a new version.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::survey::{self, Answers};
use super::sysroot::Entry;
use super::{Gpu, GpuRuntime, Inventory, Sysroot, System};
use crate::backends::gpu;
use crate::error::{Error, Result};

const MANIFEST: &str = "busmark-capture.json";
const MAX_MANIFEST_BYTES: u64 = 16 << 20;
const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    version: u64,
    written_by: String,
    gpu_runtime: Option<GpuRuntime>,
    gpus: Vec<Gpu>,
    no_gpu_reason: Option<String>,
    /// The devices that `--device` named.
    chosen_devices: Vec<String>,
    answers: Answers,
}

/// Where a surveyed snapshot comes from, and where it is saved.
#[derive(Default)]
pub(crate) struct Source {
    /// The folder to read in place of this host.
    pub sysroot: Option<PathBuf>,
    /// The folder to save a capture in.
    pub capture: Option<PathBuf>,
    /// PCI devices to treat like GPUs and NICs.
    pub chosen_devices: Vec<String>,
}

impl Source {
    /// The surveyed snapshot, and a remark if a sysroot lacks the answers.
    pub(crate) fn survey(&self) -> Result<(System, Option<String>)> {
        let mut root = self.sysroot.as_deref().map_or_else(|| Ok(Sysroot::live()), open)?;
        let mut remark = None;
        if let Some(folder) = &self.capture {
            ensure_unused(folder)?;
        }
        let mut manifest = match &self.sysroot {
            None => Manifest::ask(),
            Some(_) => Manifest::load(&root)?.unwrap_or_else(|why| {
                remark = Some(format!(
                    "{MANIFEST} {why}, so what only drivers and the environment can tell is unknown"
                ));
                Manifest::default()
            }),
        };
        if self.capture.is_some() {
            root = root.recording();
        }
        for address in &self.chosen_devices {
            if !root.exists(&format!("{}/{address}", super::pcie::DEVICES)) {
                return Err(Error::input(format!("there is no PCI device {address}")));
            }
            manifest.chosen_devices.push(address.clone());
        }
        let mut system = System::read(&root, manifest.inventory());
        survey::add(&mut system, &root, &manifest.answers, &manifest.chosen_devices);
        if let Some(folder) = &self.capture {
            manifest.version = VERSION;
            manifest.written_by = concat!("busmark ", env!("CARGO_PKG_VERSION")).into();
            let failed = |e| Error::failed(format!("cannot write {}: {e}", folder.display()));
            save(folder, &root, &manifest).map_err(failed)?;
        }
        Ok((system, remark))
    }
}

impl Manifest {
    fn ask() -> Self {
        // The runtime and the management library each take a while to start.
        let inventory = survey::Pending::start(gpu::inventory);
        let mut manifest = Self { answers: Answers::ask(), ..Self::default() };
        match inventory.wait("the GPU runtime").and_then(|inventory| inventory) {
            Ok((runtime, gpus)) => (manifest.gpu_runtime, manifest.gpus) = (Some(runtime), gpus),
            Err(reason) => manifest.no_gpu_reason = Some(reason),
        }
        manifest
    }

    /// The inner error says why there is none to use.
    fn load(root: &Sysroot) -> Result<Result<Self, String>> {
        let Some(bytes) = root.bytes(MANIFEST, MAX_MANIFEST_BYTES) else {
            return Ok(Err("is missing".into()));
        };
        let json = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
        match json["version"].as_u64() {
            Some(VERSION) => {
                Ok(serde_json::from_value(json).map_err(|e| format!("is garbled ({e})")))
            }
            Some(other) => Err(Error::input(format!(
                "the capture has format version {other}, and this busmark reads version {VERSION}"
            ))),
            None => Ok(Err("is garbled".into())),
        }
    }

    fn inventory(&self) -> Option<Inventory> {
        let found = self.gpu_runtime.clone().map(|runtime| Ok((runtime, self.gpus.clone())));
        found.or(self.no_gpu_reason.clone().map(Err))
    }
}

fn open(folder: &Path) -> Result<Sysroot> {
    let refuse = |why| Error::input(format!("cannot use {} as a sysroot: {why}", folder.display()));
    fs::read_dir(folder).map_err(|error| refuse(error.to_string()))?;
    Ok(Sysroot::at(folder))
}

fn ensure_unused(folder: &Path) -> Result<()> {
    let refuse = |why| Error::input(format!("cannot capture into {}: {why}", folder.display()));
    let entries = fs::create_dir_all(folder).and_then(|()| fs::read_dir(folder));
    match entries.map_err(|error| refuse(error.to_string()))?.next() {
        Some(_) => Err(refuse("it is not empty".into())),
        None => Ok(()),
    }
}

fn save(folder: &Path, root: &Sysroot, manifest: &Manifest) -> io::Result<()> {
    // A folder sorts before what it holds, and no recorded path leads through a link.
    for (path, entry) in root.recorded() {
        let path = folder.join(path);
        match entry {
            Entry::Folder => fs::create_dir(path)?,
            Entry::File(bytes) => fs::write(path, bytes)?,
            Entry::Link(target) => std::os::unix::fs::symlink(target, path)?,
        }
    }
    serde_json::to_writer_pretty(fs::File::create_new(folder.join(MANIFEST))?, manifest)?;
    Ok(())
}
