//! What the two commands print.

use std::fs;
use std::process::Command;

use harness::{busmark, run};
use serde_json::json;

use crate::host::*;

fn troubled() -> Host {
    let host = Host::nvidia();
    host.write(pci(GPUS[1], "current_link_width"), "4")
        .write("proc/sys/kernel/numa_balancing", "1");
    host.register(SWITCH_PORT, ACS_CONTROL, 0x1d);
    host
}

#[test]
fn topo_maps_the_host() {
    insta::assert_snapshot!(troubled().run("topo").exits(0).stdout);
}

#[test]
fn the_doctor_lists_problems_first_and_is_quiet_about_other_hardware() {
    insta::assert_snapshot!(troubled().run("doctor").exits(1).stdout);
}

#[test]
fn the_nearest_nic_is_an_active_one_and_soft_roce_is_near_everything() {
    let nearest = |host: &Host, of: &str| {
        let report = host.run("topo --format json").json();
        report["system"][of]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["nearest_nics"].clone())
            .collect::<Vec<_>>()
    };
    let host = Host::nvidia();
    assert_eq!(json!(nearest(&host, "gpus")), json!([[0], [0], [1]]));
    assert_eq!(json!(nearest(&host, "numa_nodes")), json!([[0], [1]]));
    host.write(format!("{PORT}/state"), "1: DOWN")
        .write("sys/class/infiniband/rxe0/ports/1/state", "4: ACTIVE");
    assert_eq!(json!(nearest(&host, "gpus")), json!([[2, 0], [2, 0], [2, 0]]));
}

#[test]
fn csv_has_the_links_and_the_findings() {
    let links = Host::amd().run("topo --format csv").exits(0).stdout;
    assert!(
        links.contains("node17,G0,G2,link_type,xgmi\n")
            && links.contains("node17,G0,G2,gb_per_s,64\n"),
        "{links}"
    );
    let host = Host::nvidia();
    let links = host.card("links", json!([])).run("topo --format csv").stdout;
    assert!(
        links.contains("G0,G1,link_type,switch\n") && links.contains("G0,G2,hops,3\n"),
        "{links}"
    );
    let findings = troubled().run("doctor --format csv").exits(1).stdout;
    assert!(
        findings.starts_with("host,rule,status,evidence,consequence,fix\nnode17,pcie-width,fail,")
    );
}

#[test]
fn the_script_holds_each_fix_and_its_undoing() {
    let script = troubled().run("doctor --script").exits(1).stdout;
    let (apply, undo) = script.split_once("undo() {").unwrap();
    assert!(
        apply.contains("ECAP_ACS+6.w=0000:002c") && apply.contains("numa_balancing 0\n"),
        "{script}"
    );
    assert!(
        undo.contains("ECAP_ACS+6.w=001d:002c") && undo.contains("numa_balancing 1\n"),
        "{script}"
    );
    assert!(apply.contains("# By hand: Reseat"), "{script}");
}

#[test]
fn the_script_makes_its_fixes_again_at_every_boot() {
    let host = Host::nvidia();
    host.write("sys/module/pcie_aspm/parameters/policy", "[powersave]").register(
        GPUS[0],
        LINK_CONTROL,
        2,
    );
    host.write("etc/systemd/system/other.service", "");
    // Its paths are made relative, and its programs replaced, so that nothing of this machine is set.
    let script = host
        .run("doctor --script")
        .exits(0)
        .stdout
        .replace("/etc/", "etc/")
        .replace("/sys/", "sys/");
    let script = format!("uname() {{ echo node17; }}\nsystemctl() {{ echo \"$@\"; }}\n{script}");
    let shell = |words: &[&str]| {
        run(Command::new("sh").args(words).current_dir(host.path())).exits(0).stdout
    };
    let file = |name: &str| fs::read_to_string(host.path().join(name)).ok();
    assert_eq!(shell(&["-c", &script, "fix", "apply"]), "enable busmark-aspm.service\n");
    let unit = file("etc/systemd/system/busmark-aspm.service").unwrap();
    let at_boot = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/bin/sh ")).unwrap();

    host.write("sys/module/pcie_aspm/parameters/policy", "[powersave]");
    shell(&[at_boot]);
    assert_eq!(file("sys/module/pcie_aspm/parameters/policy").unwrap(), "performance\n");
    assert_eq!(shell(&["-c", &script, "fix", "undo"]), "disable busmark-aspm.service\n");
    assert_eq!([file(at_boot), file("etc/systemd/system/busmark-aspm.service")], [None, None]);
}

#[test]
fn text_from_the_host_stays_text_in_the_script() {
    let (host, trick) = (Host::nvidia(), "'$(touch x)`touch x`; touch x #");
    host.write("proc/sys/kernel/hostname", format!("{trick}\ntouch x"))
        .variable("NCCL_P2P_DISABLE", "\n}\ntouch x\nf() {");
    host.write("sys/module/pcie_aspm/parameters/policy", format!("[{trick}]"));
    host.register(GPUS[0], LINK_CONTROL, 2);
    let script = host.run("doctor --script").exits(0).stdout;
    let shell =
        |script: &str| run(Command::new("sh").args(["-c", script]).current_dir(host.path()));
    // With the real steps replaced, so that nothing of this machine is set.
    let steps = script.split_once("# A step that fails").unwrap().0;
    let shown = shell(&format!(
        "{steps}step() {{ [ $1 != write_file ] || printf '%s\\n' \"$3\"; }}\napply; undo"
    ))
    .exits(0);
    assert_eq!(shown.stdout, format!("performance\n{trick}\n"));
    shell(&script.replace("\"$@\" ||", "true ||")).is_refused_with("written for the host");
    assert!(!host.path().join("x").exists());
}

#[test]
fn rules_and_the_bios_are_explained() {
    assert!(run(&mut busmark("doctor --explain iommu")).exits(0).stdout.contains("iommu=pt"));
    assert!(run(&mut busmark("doctor --bios")).exits(0).stdout.contains("APBDIS"));
}

#[test]
fn the_manual_is_current() {
    let manual = run(&mut busmark("doctor --explain all")).exits(0).stdout;
    let committed = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/doctor.md"));
    assert!(committed.unwrap() == manual, "run `busmark doctor --explain all > docs/doctor.md`");
}

#[test]
fn bad_input_is_refused_by_name() {
    for (arguments, words) in [
        ("doctor --explain iomu", "no rule 'iomu'"),
        ("doctor --explain iommu --sysroot /", "--sysroot"),
        ("doctor --script --format json", "--format"),
        ("doctor --bios --all", "--all"),
        ("topo --sysroot /no/such/folder", "/no/such/folder"),
        ("topo --sysroot / --capture x", "--capture"),
        ("topo --device ../..", "no PCI address"),
        ("doctor --device fffe:ff:1f.7", "no PCI device fffe:ff:1f.7"),
    ] {
        run(&mut busmark(arguments)).is_refused_with(words);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_real_gpu_is_joined_with_what_its_driver_says() {
    let report = run(&mut busmark("doctor --format json")).exits(0).json();
    let (gpu, survey) = (&report["system"]["gpus"][0], &report["system"]["survey"]);
    let address = gpu["pci_address"].as_str().expect("a GPU");
    assert!(survey["cards"][address]["firmware"]["vbios"].is_string(), "{survey}");
    assert!(survey["at_rest"]["devices"][address]["clock_mhz"].is_u64(), "{survey}");
    assert!(gpu["pcie_gb_per_s"].as_f64() > Some(1.0), "{gpu}");
    assert!(report["elapsed_seconds"].as_f64() < Some(1.0), "{}", report["elapsed_seconds"]);
}
