use insta::assert_snapshot;

use crate::plan::presets::tests::{MIB, node, options, without_access};
use crate::plan::presets::{Planner, a2a, fan, latency, p2p, rings, scaling, tune};
use crate::render::Format;
use crate::report::{Command, Fault, FaultKind, Note, Preset, Report, Status, Test, Transfer};
use crate::system::System;

/// A preset's view after a made-up run, in which a rate of 0 stands for damage.
fn view<Options: clap::Args>(
    planner: Planner<Options>,
    system: System,
    flags: &str,
    rate: impl Fn(&str) -> f64,
    amend: impl Fn(&mut Test),
) -> String {
    let mut plan = planner(&system, MIB, &options(flags)).unwrap();
    let mut report = Report { notes: plan.notes(), ..Report::new(Command::Preset, system) };
    for mut test in plan.tests.iter().map(crate::plan::Test::listing) {
        test.transfers.iter_mut().for_each(|one| measure(one, rate(&one.spec.clone())));
        let rates: Option<Vec<_>> = test.transfers.iter().map(|one| one.gb_per_s).collect();
        test.status = if rates.is_some() { Status::Pass } else { Status::Corrupt };
        test.aggregate_gb_per_s =
            rates.map(|all| all.iter().copied().fold(f64::MAX, f64::min) * all.len() as f64);
        amend(&mut test);
        report.tests.push(test);
    }
    report.settle_status();
    for table in &mut plan.tables {
        for cell in &mut table.cells {
            cell.test.into_iter().for_each(|test| cell.read_figure(&report.tests[test]));
        }
        crate::judge::presets::compare(table, &plan.commands);
    }
    report.preset = Some(Preset { tables: plan.tables, ..Preset::default() });
    let saved: Report = serde_json::from_str(&report.render(Format::Json)).unwrap();
    assert_eq!(saved.render(Format::Table), report.render(Format::Table));
    report.render(Format::Table)
}

fn measure(transfer: &mut Transfer, rate: f64) {
    transfer.checked_bytes = transfer.bytes;
    if rate > 0.0 {
        transfer.gb_per_s = Some(rate);
    } else {
        transfer.corrupt_iterations = 1;
        transfer.faults.push(Fault::new(FaultKind::Missing, 4096, 64, "never written"));
    }
}

#[test]
fn a2a_sums_its_matrix_and_names_the_slow_link() {
    let rate = |spec: &str| if spec == "G1->D1->G3" { 12.0 } else { 48.0 };
    let queue = |test: &mut Test| test.notes = vec![Note::new("serialized", "they took turns"); 4];
    assert_snapshot!(view(a2a::plan, node(4), "--executor dma", rate, queue), @r"
    All to all, copy by the sender's dma, 1 MiB
      from \ to  GPU 0  GPU 1  GPU 2   GPU 3   sent  at slowest
      GPU 0              48.0   48.0    48.0  144.0       144.0
      GPU 1       48.0          48.0  [12.0]  108.0        36.0
      GPU 2       48.0   48.0           48.0  144.0       144.0
      GPU 3       48.0   48.0   48.0          144.0       144.0
      received   144.0  144.0  144.0   108.0  540.0       468.0
      GPU to GPU over nvlink: lowest 12.0, mean 45.0, highest 48.0
      Slowest link: GPU 1 to GPU 3, 12.0 GB/s; each GPU at its slowest makes 468.0 in all
      Total by the wall clock: 144.0 GB/s, 27% of the sum of the links' rates
      Odd: GPU 1 to GPU 3, [12.0], has 25% of the usual speed (GPU to GPU over nvlink)
      note (serialized): they took turns (and 3 more like it)

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    PASS: 1 test; 12.0 MiB checked.
    ");
}

#[test]
fn a_corrupt_link_has_no_rate_and_the_others_keep_theirs() {
    let rate = |spec: &str| if spec == "G2->G2->G1" { 0.0 } else { 48.0 };
    assert_snapshot!(view(a2a::plan, without_access(node(3), 0, 1), "", rate, |_| ()), @r"
    All to all, copy by the sender's kernel, 1 MiB
      from \ to    GPU 0    GPU 1  GPU 2  sent  at slowest
      GPU 0               no peer   48.0  48.0        48.0
      GPU 1      no peer            48.0  48.0        48.0
      GPU 2         48.0  CORRUPT            -           -
      received      48.0        -   96.0     -           -
      GPU to GPU over nvlink: lowest 48.0, mean 48.0, highest 48.0
      Slowest link: GPU 0 to GPU 2, 48.0 GB/s
      Total by the wall clock: none, since not every transfer passed
      Corrupt: GPU 2 to GPU 1
      CORRUPT G2->G2->G1 in 1 iteration:
        missing: iteration 0, 64 B at offset 4096: never written

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    note (no-peer-access): left out because there is no peer access: GPU 0 to GPU 1; GPU 1 to GPU 0
    Next: data that never arrives is most often dropped by the IOMMU, or sent astray by ACS on a PCIe
      switch; `sudo busmark doctor` checks both.
    CORRUPT: 1 test, 1 corrupt; 4.0 MiB checked.
    ");
}

#[test]
fn p2p_compares_only_paths_of_one_kind() {
    let rate = |spec: &str| match spec {
        "G0->G0->G0" | "G1->G1->G1" => 1500.0,
        "G0->G0->G1" | "G1->G1->G0" => 370.0,
        "C1->G1->G1" => 13.0,
        "C0->G0->G0" | "G0->G0->C0" | "G1->G1->C1" => 55.0,
        _ => 30.0,
    };
    let fail = |test: &mut Test| {
        if test.transfers.len() == 2 && test.transfers[0].spec == "C0->C0->C1" {
            (test.status, test.reason) = (Status::Error, Some("out of memory".into()));
        }
    };
    assert_snapshot!(view(p2p::plan, node(2), "", rate, fail), @r"
    One way, by kernel, 1 MiB
      from \ to  node 0  node 1  GPU 0   GPU 1
      node 0       30.0    30.0   55.0    30.0
      node 1       30.0    30.0   30.0  [13.0]
      GPU 0        55.0    30.0   1500   370.0
      GPU 1        30.0    55.0  370.0    1500
      GPU to GPU over nvlink: lowest 370.0, mean 370.0, highest 370.0
      GPU to far node: lowest 30.0, mean 30.0, highest 30.0
      GPU to nearest node: lowest 55.0, mean 55.0, highest 55.0
      far node to GPU: lowest 30.0, mean 30.0, highest 30.0
      nearest node to GPU: lowest 13.0, mean 34.0, highest 55.0
      node to node: lowest 30.0, mean 30.0, highest 30.0
      within a GPU: lowest 1500, mean 1500, highest 1500
      within a node: lowest 30.0, mean 30.0, highest 30.0
      Odd: node 1 to GPU 1, [13.0], has 24% of the usual speed (nearest node to GPU)

    Both ways at once, by kernel, 1 MiB
      from \ to  node 0  node 1  GPU 0   GPU 1
      node 0              error   55.0    30.0
      node 1      error           30.0  [13.0]
      GPU 0        55.0    30.0          370.0
      GPU 1        30.0    55.0  370.0
      GPU to GPU over nvlink: lowest 370.0, mean 370.0, highest 370.0
      GPU to far node: lowest 30.0, mean 30.0, highest 30.0
      GPU to nearest node: lowest 55.0, mean 55.0, highest 55.0
      far node to GPU: lowest 30.0, mean 30.0, highest 30.0
      nearest node to GPU: lowest 13.0, mean 34.0, highest 55.0
      Odd: node 1 to GPU 1, [13.0], has 24% of the usual speed (nearest node to GPU)
      In node 0 to node 1:
      error: out of memory

    Both ways in total, by the wall clock, by kernel, 1 MiB
      from \ to  node 1  GPU 0   GPU 1
      node 0      error  110.0    60.0
      node 1              60.0  [26.0]
      GPU 0                      740.0
      far node to GPU: lowest 60.0, mean 60.0, highest 60.0
      nearest node to GPU: lowest 26.0, mean 68.0, highest 110.0
      Odd: node 1 to GPU 1, [26.0], has 24% of the usual speed (nearest node to GPU)

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    ERROR: 22 tests, 1 error; 28.0 MiB checked.
    ");
}

#[test]
fn fans_and_rings_show_their_totals() {
    let rate = |spec: &str| if spec.ends_with("G3") { 20.0 } else { 48.0 };
    let fan = view(fan::one_to_all, without_access(node(4), 0, 1), "", rate, |_| ());
    assert_snapshot!(fan + &view(rings::plan, node(4), "--ring-size 2", rate, |_| ()), @r"
    GPU 0 to its peers, copy by the sender's kernel, 1 MiB
      at once     GPU 1  GPU 2   GPU 3  total
      to 2                48.0           48.0
      to 3                      [20.0]   20.0
      to 2,3              48.0  [20.0]   40.0
      left out  no peer
      Odd: GPU 3 (to 3), [20.0], has 42% of the usual speed (GPU to GPU over nvlink, 1 at once)
      Odd: GPU 3 (to 2,3), [20.0], has 42% of the usual speed (GPU to GPU over nvlink, 2 at once)

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    note (no-peer-access): left out because there is no peer access: GPU 1
    PASS: 3 tests; 4.0 MiB checked.
    Rings of 2, copy by the sender's kernel, 1 MiB
      link                      GB/s
      ring 1, GPU 0 to GPU 1    48.0
      ring 1, GPU 1 to GPU 0    48.0
      ring 2, GPU 2 to GPU 3  [20.0]
      ring 2, GPU 3 to GPU 2    48.0
      GPU to GPU over nvlink: lowest 20.0, mean 41.0, highest 48.0
      Slowest link: ring 2, GPU 2 to GPU 3, 20.0 GB/s
      Total by the wall clock: 80.0 GB/s, 49% of the sum of the links' rates
      Odd: ring 2, GPU 2 to GPU 3, [20.0], has 42% of the usual speed (GPU to GPU over nvlink)

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    PASS: 1 test; 4.0 MiB checked.
    ");
}

fn blocks(spec: &str) -> f64 {
    spec.split([':', '-']).find_map(|word| word.parse().ok()).unwrap()
}

#[test]
fn curves_say_where_they_level_off() {
    let top = |spec: &str| if spec.ends_with("G0") { 1500.0 } else { 50.0 + blocks(spec) / 10.0 };
    let rate = |spec: &str| (30.0 * blocks(spec)).min(top(spec));
    assert_snapshot!(view(scaling::plan, node(1), "--workers 1,2,8", rate, |_| ()), @r"
    GPU 0 copies to each device by kernel, 1 MiB
      blocks        node 0  node 1  GPU 0
      1               30.0    30.0   30.0
      2               50.2    50.2   60.0
      8               50.8    50.8  240.0
      best            50.8    50.8  240.0
      at                 8       8      8
      95% of it at       2       2      8

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    PASS: 9 tests; 9.0 MiB checked.
    ");
}

#[test]
fn tune_ends_with_the_fastest_setting_that_was_intact() {
    let rate = |spec: &str| if blocks(spec) == 16.0 { 0.0 } else { 30.0 * blocks(spec) };
    let flags = "--workers 4,8,16 --unroll 16 --block-size 512,1024";
    assert_snapshot!(view(tune::plan, node(1), flags, rate, |_| ()), @r"
    G0->G0->G0, 1 MiB
      setting \ workers              4          8         16
      unroll 16, block 512       120.0     *240.0    CORRUPT
      unroll 16, block 1024  too large  too large  too large
      Corrupt: unroll 16, block 512, workers 16
      In unroll 16, block 512, workers 16:
      CORRUPT G0->G0:16->G0 in 1 iteration:
        missing: iteration 0, 64 B at offset 4096: never written

    Rates are GB/s (10^9 bytes a second) of payload, each byte once.
    note (block-too-large): left out because so large a block lacks the registers for that unrolling:
      unroll 16, block 1024
    CORRUPT: 3 tests, 1 corrupt; 3.0 MiB checked.
    The best setting, at 240.0 GB/s:
      busmark run 'G0->G0:8->G0@1MiB' --unroll 16 --block-size 512
    ");
}

#[test]
fn a_long_latency_is_the_odd_one() {
    let time = |test: &mut Test| {
        let transfer = &mut test.transfers[0];
        transfer.latency_seconds = Some(match transfer.spec.as_str() {
            "(N->G2->G0)+1000(N->G0->G2)" => 9e-6,
            spec if spec.starts_with('(') => 3e-6,
            spec if spec.starts_with('P') => 1.4e-6,
            _ => 3.5e-7,
        });
    };
    assert_snapshot!(view(latency::plan, node(3), "", |_| 1.0, time), @r"
    Round trip of a flag in device memory
      ping \ pong      GPU 0    GPU 1    GPU 2
      GPU 0                   3.00 µs  3.00 µs
      GPU 1          3.00 µs           3.00 µs
      GPU 2        [9.00 µs]  3.00 µs
      GPU to GPU over nvlink: lowest 3.00 µs, mean 4.00 µs, highest 9.00 µs
      Odd: GPU 2 to GPU 0, [9.00 µs], has 33% of the usual speed (GPU to GPU over nvlink)

    One load of a pointer chase
                    device memory  host memory
      GPU 0, 1 MiB       350.0 ns      1.40 µs
      GPU 1, 1 MiB       350.0 ns      1.40 µs
      GPU 2, 1 MiB       350.0 ns      1.40 µs

    PASS: 12 tests; 6.0 MiB checked.
    ");
}
