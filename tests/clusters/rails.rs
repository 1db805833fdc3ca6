//! Made-up hosts on one fabric of rails. `testkit/verbs-standin/src/config.rs` lists a NIC's settings.

#[path = "../check/node.rs"]
#[allow(dead_code, reason = "the tests of check use the rest")]
pub mod node;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use harness::Finished;
use serde_json::{Value, json};

use self::node::{CONNECTX, MI300X, Node};
use crate::rig::start_by_hand;
use crate::standin as rig;

/// The counter that [`Host::lossy`] makes rise.
pub const LOSS_COUNTER: &str = "packet_seq_err";

pub struct Fabric {
    folder: tempfile::TempDir,
}

/// NIC `mlx5_k` lies beside GPU k, and is cabled to rail k at 1 Gb/s.
pub struct Host {
    node: Node,
    folder: PathBuf,
    first_lid: usize,
    nics: Vec<Value>,
}

fn library_folder() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = harness::test_library("verbs-standin").with_file_name("verbs-standin");
        fs::create_dir_all(&folder).unwrap();
        for name in ["libibverbs.so.1", "libmlx5.so.1"] {
            // An earlier run may have made it.
            let _ = std::os::unix::fs::symlink("../libverbs_standin.so", folder.join(name));
        }
        folder
    })
}

/// Runs a rank on each host, all of which must exit with `status`, and gives the first's output.
#[track_caller]
pub fn run_on(hosts: &[Host], arguments: &str, status: i32) -> Finished {
    let ranks = start_by_hand(hosts.iter().map(|host| host.busmark(arguments)).collect());
    let mut all: Vec<_> = ranks.into_iter().map(|rank| rank.finish().exits(status)).collect();
    for Finished { stderr, .. } in &all {
        assert!(!stderr.contains("standin: misuse"), "{stderr}");
    }
    all.swap_remove(0)
}

/// The text of a test's or a report's note.
#[track_caller]
pub fn note<'a>(holder: &'a Value, code: &str) -> &'a str {
    let notes = holder["notes"].as_array().expect("notes are a list");
    let found = notes.iter().find(|note| note["code"] == code);
    found.and_then(|note| note["text"].as_str()).unwrap_or_else(|| panic!("no {code} in {notes:?}"))
}

impl Fabric {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    /// `node01`, `node02` and so on.
    pub fn hosts(&self, count: usize, rails: usize) -> Vec<Host> {
        (1..=count).map(|number| self.host(number, rails)).collect()
    }

    /// Its GPUs are AMD's, whose memory the stand-in NICs can reach.
    pub fn host(&self, number: usize, rails: usize) -> Host {
        let node = Node::amd(MI300X, rails, 1).named(&format!("node{number:02}"));
        let node = node.library(library_folder());
        // The stand-in locks nothing, and only root could lift the real limit.
        node.write(
            "../limits",
            "Max locked memory         unlimited            unlimited            bytes\n",
        );
        let (folder, first_lid) = (self.folder.path().into(), 100 * number);
        let host = Host { node, folder, first_lid, nics: Vec::new() };
        (0..rails).fold(host, |host, gpu| host.add_nic(Some(gpu)))
    }
}

impl Host {
    /// Adds the next NIC, on a rail of its own: beside a GPU, or else far from all.
    pub fn add_nic(mut self, gpu: Option<usize>) -> Self {
        let nic = self.nics.len();
        let name = format!("mlx5_{nic}");
        self.nics.push(json!({ "name": name, "lid": self.lid(nic), "rail": nic }));
        self.node = match gpu {
            Some(gpu) => self.node.nic_beside(&name, nic, gpu, CONNECTX),
            None => self.node.nic(&name, [nic, 0], CONNECTX),
        };
        let guid = format!("a088:c203:0000:{:04x}", self.lid(nic));
        self.node.write(&format!("class/infiniband/{name}/node_guid"), &guid);
        self.port(nic, &format!("hw_counters/{LOSS_COUNTER}"), "0");
        self.nic(nic, json!({ "gbit_per_s": 1 }))
    }

    pub fn lid(&self, nic: usize) -> usize {
        self.first_lid + nic
    }

    /// Changes a NIC's settings. Its sysfs follows `gbit_per_s`, `down` and `gids`.
    pub fn nic(mut self, nic: usize, settings: Value) -> Self {
        for (key, value) in settings.as_object().expect("settings are an object") {
            self.nics[nic][key] = value.clone();
        }
        if let Some(rate) = settings.get("gbit_per_s") {
            self.port(nic, "rate", &format!("{rate} Gb/sec (4X SDR)"));
        }
        if settings["down"] == true {
            self.port(nic, "state", "1: DOWN").port(nic, "phys_state", "2: Polling");
        }
        for (index, gid) in settings["gids"].as_array().into_iter().flatten().enumerate() {
            self.port(nic, "link_layer", "Ethernet");
            self.port(nic, &format!("gid_attrs/types/{index}"), "RoCE v2");
            self.port(nic, &format!("gids/{index}"), gid.as_str().unwrap());
        }
        self
    }

    pub fn all_nics(self, settings: Value) -> Self {
        (0..self.nics.len()).fold(self, |host, nic| host.nic(nic, settings.clone()))
    }

    /// The NIC delivers all, but counts retransmissions.
    pub fn lossy(self, nic: usize) -> Self {
        let file = format!("/sys/class/infiniband/mlx5_{nic}/ports/1/hw_counters/{LOSS_COUNTER}");
        self.nic(nic, json!({ "rising_counter": file }))
    }

    /// Writes a file of a NIC's port in sysfs.
    pub fn port(&self, nic: usize, file: &str, text: &str) -> &Self {
        self.node.write(&format!("class/infiniband/mlx5_{nic}/ports/1/{file}"), text);
        self
    }

    pub fn node(self, change: impl FnOnce(Node) -> Node) -> Self {
        Self { node: change(self.node), ..self }
    }

    pub fn busmark(&self, arguments: &str) -> Command {
        let mut command = self.node.busmark(arguments);
        let settings = json!({ "folder": self.folder, "devices": self.nics });
        command.env("VERBS_STANDIN", settings.to_string());
        command
    }
}
