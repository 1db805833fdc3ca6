//! What holds for any size, offset, worker count and shape. The cases are seeded.

use std::fmt::Write;

use fastrand::Rng;
use harness::Finished;
use serde_json::json;

use crate::rig::Rig;
use crate::transfers_of;

/// Any number of sources and destinations that a kernel can reach.
fn any_kernel(random: &mut Rng) -> String {
    let mut word = |least| {
        let most = [2, 2, 4, 16][random.usize(..4)];
        let places = (0..random.usize(least..=most)).map(|_| random.choice(["G0", "C0", "M0"]));
        places.flatten().collect::<String>()
    };
    let sources = word(0);
    let destinations = word(sources.is_empty().into());
    let [sources, destinations] =
        [&sources, &destinations].map(|w| if w.is_empty() { "N" } else { w });
    format!("{sources}->G0{}->{destinations}", any_workers(random))
}

fn any_workers(random: &mut Rng) -> String {
    if random.bool() { format!(":{}", random.u32(1..300)) } else { String::new() }
}

/// Half of the cases leave the kernels' shape to busmark.
fn any_shape(random: &mut Rng) -> String {
    let is_shaped = random.bool();
    let mut flags = String::new();
    for (flag, values) in [
        ("unroll", "1 2 3 4 5 6 7 8 16"),
        ("word-size", "4 8 16"),
        ("block-size", "64 128 192 320 512"),
        ("wave-order", "uwc ucw wuc wcu cuw cwu"),
        ("cache-hint", "none loads stores both"),
    ] {
        let value = random.choice(values.split(' ').collect::<Vec<_>>()).unwrap();
        if is_shaped {
            write!(flags, " --{flag} {value}").unwrap();
        }
    }
    flags + if is_shaped && random.bool() { " --single-launch" } else { "" }
}

fn any_offset(random: &mut Rng) -> u64 {
    [0, 1, 16, random.u64(..5000)][random.usize(..4)]
}

fn all_arrives(busmark: impl Fn(&str) -> Finished, seed: u64, cases: usize, size_bits: u32) {
    let random = &mut Rng::with_seed(seed);
    let system = &busmark("run --dry-run --format json G0->D0->G0").exits(0).json()["system"];
    let has_bulk_copy = system["gpus"][0]["bulk_copy"] == true;
    for _ in 0..cases {
        let largest = 1 << random.u32(1..=size_bits);
        let (bytes, offset, passes) =
            (random.u64(1..largest), any_offset(random), random.u32(1..4));
        let mut flags = format!("--size {bytes} --offset {offset} --sub-iterations {passes}");
        flags += &any_shape(random);
        let chunk = random.bool().then(|| random.u64(bytes / 300..=bytes).max(1));
        flags.extend(chunk.map(|chunk| format!(" --chunk {chunk}")));
        let mut tests: Vec<_> = (0..3).map(|_| any_kernel(random)).collect();
        tests.push(tests.join(" "));
        tests.push("G0->G0->G0\nG0->G0->N\nN->G0->G0\nG0G0->G0->G0".into());
        tests.push("C0->D0->G0M0\nG0->D0->H0\nH0->D0->G0\nG0->D0->G0\nM0->C0->M0".into());
        if has_bulk_copy {
            let routes = [("G0", "G0"), ("C0", "G0"), ("G0", "P0")];
            tests.extend(
                routes.map(|(from, to)| format!("{from}->T0{}->{to}", any_workers(random))),
            );
        }
        // An own pattern goes with neither the driver's fill nor an unrolled write.
        match ["c0ffee", "mix:20,20,20,20,20"].get(random.usize(..4)) {
            Some(pattern) if !flags.contains("unroll") => flags += &format!(" --pattern {pattern}"),
            _ if offset % 4 == 0 && chunk.unwrap_or(0) % 4 == 0 => {
                tests.push(format!("N->D0->G0C0@{}", bytes.next_multiple_of(4)))
            }
            _ => {}
        }
        let (file, tests) = (tempfile::NamedTempFile::new().unwrap(), tests.join("\n"));
        std::fs::write(&file, &tests).unwrap();
        println!("{flags}\n{tests}");
        let brief = "--seed 5 --warmups 1 --iterations 2 --format json";
        let report = busmark(&format!("run -f {} {brief} {flags}", file.path().display()));
        for test in report.exits(0).json()["tests"].as_array().unwrap() {
            crate::assert_verified(test);
        }
    }
}

#[test]
fn any_transfer_arrives_on_the_standin() {
    for (rig, seed) in Rig::both().into_iter().zip(1..) {
        let rig = rig.with(json!({ "gpus": 1 }));
        all_arrives(|arguments| rig.busmark(arguments), seed, 16, 17);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn any_transfer_arrives_on_a_real_gpu() {
    all_arrives(|arguments| harness::run(&mut harness::busmark(arguments)), 3, 40, 23);
}

#[test]
fn a_bad_link_s_damage_is_located_at_any_size_and_offset() {
    let links = json!([
        { "from": 0, "to": 1, "fault": "flips-bits" },
        { "from": 0, "to": 2, "fault": "drops-writes" },
    ]);
    let random = &mut Rng::with_seed(4);
    for rig in Rig::both().map(|rig| rig.with(json!({ "gpus": 3, "links": links }))) {
        for executor in ["D0", "G0"].repeat(4) {
            let (bytes, offset) = (random.u64(8192..100_000), any_offset(random));
            let routes = format!("G0->{executor}->G[0..2] --size {bytes} --offset {offset}");
            let test = crate::measure(&rig, &routes, 3);
            let first_faults = transfers_of(&test).iter().map(|transfer| &transfer["faults"][0]);
            let found = first_faults.map(|f| json!([f["kind"], f["offset"], f["length"]]));
            let wanted = json!([[null, null, null], ["bits", bytes / 2, 1], ["missing", 0, bytes]]);
            assert_eq!(serde_json::Value::from_iter(found), wanted, "{routes}");
        }
    }
}
