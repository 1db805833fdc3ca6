//! The kinds of memory, and what each runtime has of them.

use serde_json::json;

use crate::rig::{Rig, Vendor};
use crate::{assert_rates, assert_verified, confine, measure};

#[test]
fn amd_has_every_kind() {
    let rig = Rig::new(Vendor::Amd);
    for (kinds, rate) in [("CPBDK", 25.0), ("GFUM", 50.0)] {
        for kind in kinds.chars() {
            let routes = format!("{kind}0->D1->G1 G1->D1->{kind}0 {kind}0->G2->G2 G2->G2->{kind}0");
            assert_rates(&measure(&rig, &routes, 0), &[rate; 4]);
        }
    }
}

/// Docker's default profile refuses these calls.
#[test]
fn amd_works_where_numa_policies_are_forbidden() {
    let calls = [libc::SYS_get_mempolicy, libc::SYS_set_mempolicy, libc::SYS_mbind];
    let routes = "G0->G0->G0 C0->D1->G1 B0->D2->G2 D0->D3->G3 K0->G4->G4";
    let mut command =
        harness::busmark(&format!("run --format json --size 64K --iterations 2 {routes}"));
    confine::intercept(&mut command, &calls, confine::fail_with(libc::EPERM));
    let report = harness::run(Rig::new(Vendor::Amd).apply_to(&mut command)).exits(0).json();
    assert_verified(&report["tests"][0]);
}

#[test]
fn both_vendors_copy_pageable_and_managed_memory() {
    for rig in Rig::both() {
        assert_verified(&measure(&rig, "H0->D0->G0 G1->D1->H0 M2->G2->M3 M4->C0->C0", 0));
    }
}

#[test]
fn nvidia_refuses_amds_kinds_by_name() {
    for kind in "BDKFU".chars() {
        let run = Rig::new(Vendor::Nvidia).busmark(&format!("run --size 64K {kind}0->D0->G0"));
        assert!(run.stderr.contains(&format!("memory {kind} (")), "{}", run.stderr);
        run.is_refused_with("needs AMD's runtime");
    }
}

#[test]
fn older_hip_copies_without_what_it_lacks() {
    let rig = Rig::new(Vendor::Amd).with(json!({ "version": 60_032_830 }));
    assert_rates(&measure(&rig, "G0->D0->G1", 0), &[50.0]);
    rig.busmark("run --size 64K K0->D0->G0").is_refused_with("needs ROCm 7");
}

#[test]
fn cpus_reach_device_memory_only_through_a_large_bar() {
    let amd = Rig::new(Vendor::Amd);
    assert_verified(&measure(&amd, "C0->C0->G0", 0));
    for rig in [amd.with(json!({ "large_bar": false })), Rig::new(Vendor::Nvidia)] {
        rig.busmark("run --size 64K C0->C0->G0")
            .is_refused_with("cannot address the memory of GPU 0");
    }
}
