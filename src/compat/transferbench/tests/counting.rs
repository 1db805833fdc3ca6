//! How times become figures, and variables become settings.

use std::time::Duration;

use super::{at_rate, mi300x, run};
use crate::engine::{Length, Verify};
use crate::integrity::UserPattern;
use crate::plan::{CacheHint, WaveOrder};

#[test]
fn the_table_of_a_test_has_transferbenchs_layout() {
    let outcome = run(vec![mi300x()], "HIDE_ENV=1 cmdline 256M 1 4 (G0->G0->G1)", |_, result| {
        (result.seconds, result.start_seconds) = (vec![5e-3], Some(1e-4));
    });
    let expected = "\
Test 1:
-------------------┬--------------┬------------┬-------------------┬--------------------
  Executor: GPU 00 │  53.687 GB/s │   5.000 ms │   268435456 bytes │  53.687 GB/s (sum) 
-------------------┼--------------┼------------┼-------------------┼--------------------
     Transfer 0    │  53.687 GB/s │   5.000 ms │   268435456 bytes │ G0 -> G0:4 -> G1   
-------------------┼--------------┼------------┼-------------------┼--------------------
   Aggregate (CPU) │  52.634 GB/s │   5.100 ms │   268435456 bytes │ Overhead 0.100 ms  
-------------------┴--------------┴------------┴-------------------┴--------------------
";
    assert!(outcome.text.ends_with(expected), "{}", outcome.text);
}

#[test]
fn a_rate_is_bytes_over_the_mean_time() {
    let command = "SHOW_ITERATIONS=1 SHOW_PERCENTILES=75 cmdline 12000000 1 4 G0G1 G0 G2";
    run(vec![mi300x()], command, |_, result| result.seconds = vec![4e-3, 1e-3, 1e-3]).shows(
        0,
        &[
            "Transfer 0 6.000 GB/s 2.000 ms 12000000 bytes G0G1 -> G0:4 -> G2",
            "Iter 001 3.000 GB/s 4.000 ms",
            "Iter 003 12.000 GB/s 1.000 ms",
            "StandardDev 5.196 GB/s 1.414 ms",
            "p75 4.800 GB/s 2.500 ms",
        ],
    );
}

#[test]
fn copies_that_take_turns_have_a_sum_above_their_executors_rate() {
    let measure = |transfer: &crate::plan::Transfer, result: &mut crate::report::Transfer| {
        result.seconds = vec![1e-3];
        result.start_seconds = Some(1e-3 * f64::from(transfer.route.destinations[0].index));
    };
    run(vec![mi300x()], "cmdline 10000000 1 1 G0 D0 G[1,2]", measure).shows(
        0,
        &[
            "Executor: DMA 00 10.000 GB/s 2.000 ms 20000000 bytes 20.000 GB/s (sum)",
            "Aggregate (CPU) 6.667 GB/s 3.000 ms 20000000 bytes Overhead 1.000 ms",
        ],
    );
}

#[test]
fn variables_reach_the_engine() {
    let command = "NUM_ITERATIONS=-2 NUM_WARMUPS=1K ALWAYS_VALIDATE=0 FILL_PATTERN=DEADBEEF \
        BYTE_OFFSET=8 NUM_SUBITERATIONS=5 GFX_TEMPORAL=2 GFX_WAVE_ORDER=3 GFX_WORD_SIZE=2 \
        GFX_BLOCK_SIZE=128 GFX_UNROLL=32 USE_SINGLE_STREAM=0 CU_MASK=0,2-3 \
        cmdline 1M 2 4 G0 G0 G1 C0 C0 C1";
    let outcome = run(vec![mi300x()], command, |_, result| at_rate(result, 1.0));
    let (settings, tests) = &outcome.batches[0];
    assert_eq!(settings.length, Length::Time(Duration::from_secs(2)));
    assert_eq!((settings.warmups, settings.verify), (1024, Verify::Last));
    assert_eq!(settings.pattern, Some(UserPattern::Hex(0xDEAD_BEEF_u32.to_le_bytes().into())));
    let [kernel, cpu] = [0, 1].map(|at| tests[0].transfers[at].tuning);
    assert_eq!(
        (kernel.block_size, kernel.unroll, kernel.word_size),
        (Some(128), Some(16), Some(8))
    );
    assert_eq!(
        (kernel.cache_hint, kernel.wave_order),
        (Some(CacheHint::Stores), Some(WaveOrder::Wcu))
    );
    assert_eq!(kernel.cu_mask.unwrap().to_string(), "0-7,16-31");
    assert!(!kernel.single_launch);
    assert_eq!((cpu.offset, cpu.passes(), cpu.cache_hint), (8, 5, None));
}

#[test]
fn defaults_are_transferbenchs_but_every_iteration_is_checked() {
    let defaults = |command| {
        let outcome = run(vec![mi300x()], command, |_, result| at_rate(result, 1.0));
        let (settings, transfer) = (&outcome.batches[0].0, outcome.transfers().last().unwrap());
        assert_eq!(settings.verify, Verify::Every);
        let (tuning, Length::Iterations(count)) = (transfer.tuning, settings.length) else {
            panic!()
        };
        assert!(tuning.single_launch && tuning.word_size.is_some());
        let (bytes, shape) =
            (transfer.bytes >> 20, (tuning.block_size.unwrap(), tuning.unroll.unwrap()));
        format!("{transfer} {bytes}M {count}+{} {shape:?}", settings.warmups)
    };
    assert_eq!(defaults("a2a"), "U7->G7:8->U6 256M 10+3 (256, 2)");
    assert_eq!(defaults("rings"), "G7->G7:304->G0 256M 10+3 (256, 4)");
    assert_eq!(defaults("a2asweep"), "U7->G7:32->U6 256M 10+3 (1024, 8)");
    assert_eq!(defaults("hbm"), "G7->G7:304->N 1026M 100+3 (512, 4)");
    assert_eq!(defaults("smoketest"), "G7->G7:38->G7 256M 2+0 (256, 4)");
}
