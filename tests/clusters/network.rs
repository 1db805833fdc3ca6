//! Runs a script among hosts in namespaces. `network.sh` has its functions.

use std::fs;
use std::process::Command;

use harness::Finished;
use serde_json::Value;

use crate::launchers::{is_installed, list};

const FUNCTIONS: &str = include_str!("network.sh");

/// What a script left.
pub struct Network {
    folder: tempfile::TempDir,
    finished: Finished,
}

pub fn is_root() -> bool {
    // SAFETY: a plain query.
    unsafe { libc::geteuid() == 0 }
}

pub fn can_be_made() -> bool {
    let trial = "hosts 1; shape_all 1gbit; drops 1; on 1 true";
    is_installed("unshare") && Network::try_run(trial, &[]).finished.status == Some(0)
}

impl Network {
    fn try_run(script: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let mut command = Command::new("unshare");
        command.args((!is_root()).then_some("--map-root-user"));
        command.args("--net --mount --uts --pid --kill-child --mount-proc bash -c".split(' '));
        let binaries = harness::binary().parent().unwrap().to_owned();
        let path = format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", binaries.display());
        command.arg(format!("{FUNCTIONS}\n{script}")).env("PATH", path).current_dir(&folder);
        let finished =
            harness::run(command.env("CUDA_VISIBLE_DEVICES", "").env("HIP_VISIBLE_DEVICES", "-1"));
        Self { finished, folder }
    }

    /// The script finds the `files` beside it.
    #[track_caller]
    pub fn run(script: &str, files: &[(&str, &str)]) -> Self {
        let Self { folder, finished } = Self::try_run(script, files);
        Self { folder, finished: finished.exits(0) }
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(self.folder().join(name));
        text.unwrap_or_else(|_| panic!("there is no {name}:\n{}", self.finished.stderr))
    }

    #[track_caller]
    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn recorded(&self, name: &str) -> Finished {
        let [status, stdout, stderr] =
            ["status", "out", "err"].map(|kind| self.read(&format!("{name}.{kind}")));
        Finished { status: status.trim().parse().ok(), stdout, stderr }
    }
}

/// Such as `slow node2 eth0 send`.
pub fn culprits(report: &Value) -> Vec<String> {
    let words = |one: &Value| {
        let fields = ["status", "scope", "host", "device", "peer", "direction"].iter();
        Vec::from_iter(
            fields.filter_map(|field| one[field].as_str()).filter(|word| !word.is_empty()),
        )
        .join(" ")
    };
    let mut all: Vec<_> = list(&report["culprits"]).iter().map(words).collect();
    all.sort();
    all
}
