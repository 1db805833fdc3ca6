//! Faults planted in real memory, between its sweeps.

use super::*;
use crate::backends::SweptMemory;
use crate::plan::memtest::{Amount, targets};
use crate::plan::{Location, MemoryKind};
use crate::report::{Fault, FaultKind};

struct Bench {
    memory: SweptMemory,
    tally: Tally,
    /// A unit in the last percent.
    position: u64,
}

impl Bench {
    fn new(kind: MemoryKind, amount: Option<Amount>) -> Self {
        let hardware = Hardware::new(System::discover(), Duration::from_secs(30));
        let gpus: &[u32] = if kind.is_on_gpu() { &[0] } else { &[] };
        let system = hardware.with_free_memory_of(gpus);
        let target = targets(&system, &[Location::new(kind, 0)], amount, false).remove(0);
        let memory = hardware.swept_memory(target.location, target.bytes).unwrap();
        Self { position: memory.bytes() - 4096, tally: tally_of(&target, &system), memory }
    }

    fn run(&self, level: Level, mut tamper: impl FnMut(&SweptMemory, u64)) -> Test {
        let settings = MemtestSettings { level, seed: 7, duration: Duration::ZERO };
        let mut after_sweep = |_: &Tally, _| {
            tamper(&self.memory, self.position);
            Ok(())
        };
        Passes::new(&self.memory, self.tally.clone(), settings, &mut after_sweep).run()
    }

    #[track_caller]
    fn only_fault(&self, level: Level, tamper: impl FnMut(&SweptMemory, u64)) -> Fault {
        let test = self.run(level, tamper);
        let [fault] = &test.transfers[0].faults[..] else { panic!("{test:#?}") };
        assert_eq!((test.status, test.transfers[0].gb_per_s), (Status::Corrupt, None));
        assert_eq!(fault.offset as u64 / 16, self.position / 16);
        fault.clone()
    }
}

fn stick_bit_37(memory: &SweptMemory, position: u64) {
    let mut unit = memory.read(position).unwrap();
    unit[1] |= 1 << 5;
    memory.write(position, unit);
}

fn every_planted_fault_is_named(mut bench: Bench) {
    let clean = bench.run(Level::March, |_, _| ());
    assert_eq!((clean.status, clean.iterations), (Status::Pass, 1), "{clean:#?}");
    assert_eq!(clean.checked_bytes(), 7 * clean.coverage.unwrap().tested_bytes);

    let stuck = bench.only_fault(Level::Quick, stick_bit_37);
    assert_eq!((stuck.kind, &stuck.bits[..], stuck.length), (FaultKind::Bits, &[37][..], 1));
    assert!(stuck.text.contains("from 0 to 1") && stuck.text.ends_with("wrong too"));

    let mut first = None;
    let lost = bench.only_fault(Level::Quick, |memory, position| {
        memory.write(position, *first.get_or_insert_with(|| memory.read(position).unwrap()));
    });
    assert_eq!((lost.kind, lost.length), (FaultKind::Missing, 16));

    let mut held = (None, Instant::now());
    let faded = bench.only_fault(Level::Full, |memory, position| {
        let unit = memory.read(position);
        if held.0 != unit {
            held = (unit, Instant::now());
        } else if held.1.elapsed() > Duration::from_millis(1500) {
            stick_bit_37(memory, position);
        }
    });
    assert_eq!(faded.bits, [37]);

    let strided = bench.run(Level::Quick, |memory, position| {
        (0..20).for_each(|step| stick_bit_37(memory, position - step * 48 * 1024));
    });
    let damage = strided.memory_test.unwrap().damage.unwrap();
    assert_eq!((damage.wrong_reads, damage.stride_bytes), (20, Some(48 << 10)));
    assert_eq!((damage.raised_bits, damage.lowered_bits), (vec![37], vec![]));
    assert_eq!((damage.last_offset, strided.transfers[0].faults.len()), (bench.position, 16));

    bench.memory.alias_last_region();
    let last = bench.memory.regions().last().unwrap().position as i64;
    let aliased = bench.run(Level::Quick, |_, _| ());
    let fault = &aliased.transfers[0].faults[0];
    assert_eq!((fault.kind, fault.shift), (FaultKind::Aliased, Some(last)), "{aliased:#?}");
}

#[test]
fn faults_in_host_memory_are_named() {
    every_planted_fault_is_named(Bench::new(MemoryKind::Pinned, Some(Amount::Bytes(1 << 20))));
}

#[test]
#[ignore = "needs a GPU"]
fn faults_in_the_last_percent_of_a_gpu_are_named() {
    every_planted_fault_is_named(Bench::new(MemoryKind::Device, None));
}
