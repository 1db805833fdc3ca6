//! What is left out, waived or out of reach is said to be, and never passes as tested.

use harness::{Trial, assert_holds, note_codes, trials};
use serde_json::{Value, json};

use crate::node::{self, CONNECTX, Node};
use crate::{culprits, rules_with, untested};

pub fn all() -> Vec<Trial> {
    trials![node::can_be_made();
        only_and_skip_leave_kinds_untested,
        a_waiver_keeps_a_fault_in_the_report_and_out_of_the_status,
        damage_cannot_be_waived,
        a_floor_with_nothing_measured_fails,
        nics_out_of_reach_are_untested,
        a_variable_hides_only_the_gpus_that_it_leaves_out,
    ]
}

fn kinds(report: &Value) -> Vec<&str> {
    let paths = report["check"]["paths"].as_array().unwrap().iter();
    let mut kinds: Vec<_> = paths.map(|path| path["kind"].as_str().unwrap()).collect();
    kinds.dedup();
    kinds
}

/// The flag for a profile with this text, and the file that must outlive it.
fn profile(text: &str) -> (String, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    (format!("--profile {}", file.path().display()), file)
}

fn only_and_skip_leave_kinds_untested() {
    let node = Node::with_gpus(2).links(json!([[0, 1]]), "gb_per_s", 20);
    let (report, _) = node.checked("--only gpu-memory,host-links,nic --strict", 0);
    assert_eq!(kinds(&report), ["gpu-memory", "host-links"]);
    let left_out = untested(&report);
    assert!(left_out.contains(&"gpu-to-gpu: left out by --only".into()), "{left_out:?}");
    assert!(left_out.contains(&"nic: this node has no such path".into()), "{left_out:?}");
    let page = node.check("--skip gpu-to-gpu,all-to-all").exits(0).stdout;
    assert_holds(&page, "Untested gpu-to-gpu, all-to-all: left out by --skip");
    assert!(!page.contains("fit for use"), "{page}");

    let (flag, _file) = profile("skip = ['gpu']\n[floors]\ngpu-to-gpu = 300\n");
    assert_eq!(kinds(&node.checked(&flag, 0).0), ["host-memory"]);
    assert_eq!(kinds(&node.checked(&format!("{flag} --only gpu-to-gpu"), 1).0), ["gpu-to-gpu"]);
    node.check("--only nic").is_refused_with("no path of the kinds");
    node.check("--only nics").is_refused_with("host-links, gpu-to-gpu");
    node.check("--only nic --skip nic").is_refused_with("both --only and --skip name nic");
}

fn a_waiver_keeps_a_fault_in_the_report_and_out_of_the_status() {
    let node = Node::with_gpus(3).card(1, "nvlinks", 17).links(json!([[0, 2]]), "gb_per_s", 185);
    assert_eq!(culprits(&node.checked("--waive nvlink", 1).0), ["slow G0 G2 send"]);
    assert_eq!(culprits(&node.checked("--waive gpu-to-gpu", 1).0), ["fail G1"]);

    let (flag, _file) = profile("waive = ['G0 to G2', 'mlx5_9']");
    let (report, remarks) = node.checked(&format!("{flag} --waive nvlink"), 0);
    assert_eq!((rules_with("fail", &report), culprits(&report)), (vec!["nvlink"], vec![]));
    assert_eq!((&report["findings"][0]["waived"], remarks.len()), (&json!(true), 1));
    assert_eq!(note_codes(&report), ["unused-waiver"]);
    let page = node.check(&format!("{flag} --waive nvlink")).exits(0).stdout;
    assert!(page.contains("Waived: nvlink; G0 to G2.") && !page.contains("fit for use"), "{page}");
    node.check("--waive nvlnk").is_refused_with("nvlnk");
}

fn damage_cannot_be_waived() {
    let node = Node::with_gpus(2).links(json!([[0, 1]]), "fault", "flips-bits");
    let (report, _) = node.checked("--waive gpu-to-gpu,all-to-all", 3);
    assert_eq!(culprits(&report), ["corrupt G0 G1 send"]);
}

fn a_floor_with_nothing_measured_fails() {
    let (flag, _file) = profile("[floors]\nnic = 40\n");
    let (report, remarks) = Node::with_gpus(1).checked(&flag, 1);
    assert_eq!(
        remarks,
        ["fail nic: the profile has a floor of 40 GB/s for it, but nothing to measure"]
    );
    assert_eq!(culprits(&report), ["fail"]);

    let (flag, _file) = profile("[floors]\ngpu-to-gpu = 30\n");
    let node = Node::with_gpus(3).all_cards("nvlinks", 0).gpus(json!({ "peer_gb_per_s": 50 }));
    node.checked(&flag, 0);
    let (_, remarks) = node.links(json!([[1, 2]]), "access", false).checked(&flag, 1);
    assert_eq!(
        remarks,
        ["fail G1 to G2: there is no peer access, so the profile's floor cannot be met"]
    );
}

fn nics_out_of_reach_are_untested() {
    // As in a pod, which sees the host's NICs and has no way to open them.
    let node = Node::with_gpus(1).nic("mlx5_0", [0, 0], CONNECTX).nic("mlx5_1", [1, 0], CONNECTX);
    node.write("class/cxi/cxi0/uevent", "");
    let (report, remarks) = node.checked("--nics ^mlx5_0 --gid-index 3", 0);
    let untested = untested(&report);
    let parts: Vec<_> = untested.iter().map(|one| one.split(": ").next().unwrap()).collect();
    assert_eq!(parts, ["mlx5_1", "G0 through mlx5_1", "mlx5_0", "cxi0"]);
    assert_eq!((&untested[2][..], remarks.len()), ("mlx5_0: left out by --nics", 4));
    assert_eq!(report["options"]["gid-index"], "3");
    assert!(rules_with("pass", &report).contains(&"nic-count"));
    node.checked("--strict", 1);
    Node::with_gpus(1).check("--gid-index 3").is_refused_with("--gid-index would have no effect");
}

fn a_variable_hides_only_the_gpus_that_it_leaves_out() {
    let hidden = |gpu| format!("GPU at {}: hidden by CUDA_VISIBLE_DEVICES", Node::address(gpu));
    let node = Node::with_gpus(3).env("CUDA_VISIBLE_DEVICES", "");
    assert_eq!(untested(&node.checked("", 0).0), [0, 1, 2].map(hidden));
    let page = node.check("").stdout;
    let last = page.lines().rev().take(2).collect::<Vec<_>>().join("\n");
    assert!(last.contains("Untested 3 GPUs: hidden by") && !page.contains("fit for use"), "{page}");

    let lost = Node::with_gpus(3).gpus(json!({ "gpus": 2 })).env("CUDA_VISIBLE_DEVICES", "0,1,2");
    assert_eq!(culprits(&lost.checked("", 1).0), ["fail 5ad0:03:00.0"]);
}
