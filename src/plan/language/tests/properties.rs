//! What holds for all transfers, and for all text.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::machine::Machine;
use crate::error::Error;
use crate::plan::language::{MAX_THREADS, to_line};
use crate::plan::{
    ExecutorId, ExecutorKind, Location, MemoryKind, Pong, Route, Test, Transfer, Tuning, validate,
};

fn letter(letters: &str) -> impl Strategy<Value = char> + use<> {
    select(letters.chars().collect::<Vec<_>>())
}

fn locations(ranks: u32, letters: &str) -> impl Strategy<Value = Vec<Location>> + use<> {
    let location = (0..ranks, letter(letters), any::<u32>()).prop_map(|(rank, letter, index)| {
        Location { rank, kind: MemoryKind::from_letter(letter).unwrap(), index }
    });
    vec(location, 0..=16)
}

fn mover(ranks: u32) -> impl Strategy<Value = ExecutorId> {
    let parts = (0..ranks, letter("CGDTBINF"), any::<(u32, u32, bool)>(), 0..26_u8, 0..26_u8);
    parts.prop_map(|(rank, letter, (index, sub_index, has_sub_index), slot, sub_slot)| {
        let plain = ExecutorId {
            rank,
            slot,
            ..ExecutorId::new(ExecutorKind::from_letter(letter).unwrap(), index)
        };
        if has_sub_index || matches!(letter, 'I' | 'N') {
            ExecutorId { sub_index: Some(sub_index), sub_slot, ..plain }
        } else {
            plain
        }
    })
}

fn route(ranks: u32) -> impl Strategy<Value = Route> {
    mover(ranks).prop_flat_map(move |mover| {
        let letters = if mover.kind == ExecutorKind::File { "GS" } else { "CPBDKHGFUM" };
        (locations(ranks, letters), locations(ranks, letters))
            .prop_map(move |(sources, destinations)| Route { sources, mover, destinations })
    })
}

fn transfer(ranks: u32) -> impl Strategy<Value = Transfer> {
    let tuning = Tuning::default();
    let workers = proptest::option::of(1..=MAX_THREADS);
    let copy = (route(ranks), workers, 1..=u64::MAX).prop_map(move |(route, workers, bytes)| {
        let workers = workers.filter(|_| route.mover.kind != ExecutorKind::Dma);
        Transfer { route, workers, bytes, pong: None, tuning }
    });
    let ping_pong =
        (route(ranks), route(ranks), 1..=u32::MAX).prop_map(move |(ping, route, laps)| {
            let pong = Some(Box::new(Pong { route, laps }));
            Transfer { route: ping, workers: None, bytes: 0, pong, tuning }
        });
    prop_oneof![3 => copy, 1 => ping_pong]
}

/// Lines of every form, most of them a slip or two away from valid.
fn damaged_line() -> impl Strategy<Value = String> {
    let valid = select(vec![
        "R*G[0,2..3]C*->R0G*.*:16->M1N@1.5K, (C0 D0 G0)",
        "2 4 (G0->N->R1C*) (S*->F*->G*) # note",
        "-2 (R0G0 R0N0*.[1,2]A R1G1 4 64 MiB) (N G0 F1)+5(N G1 F0)",
    ]);
    let slip =
        (any::<prop::sample::Index>(), 0..3_usize, "[-0-9RGNDI*.,:@+()> \n\\[\\]→…\u{200b}]?|.");
    (valid, vec(slip, 0..4)).prop_map(|(line, slips)| {
        let mut chars: Vec<char> = line.chars().collect();
        for (place, removed, inserted) in slips {
            let start = place.index(chars.len());
            chars.splice(start..(start + removed).min(chars.len()), inserted.chars());
        }
        chars.into_iter().collect()
    })
}

proptest! {
    #[test]
    fn a_printed_plan_reads_back(
        (ranks, plan) in (1..4_u32).prop_flat_map(|n| (Just(n), vec(vec(transfer(n), 1..4), 1..4)))
    ) {
        let test = |transfers: &Vec<_>| Test { transfers: transfers.clone(), ..Test::default() };
        let text: String = plan.iter().map(|one| to_line(&test(one), ranks > 1) + "\n").collect();
        let tests = Machine::amd(ranks as usize).tests(&text);
        prop_assert_eq!(tests.into_iter().map(|test| test.transfers).collect::<Vec<_>>(), plan);
    }

    #[test]
    fn checks_refuse_any_transfer_as_input_or_pass_it(transfer in transfer(3), offset: u64) {
        let machine = Machine::amd(2);
        let tuning = Tuning { offset, ..Tuning::default() };
        let tests = [Test { transfers: vec![Transfer { tuning, ..transfer }], ..Test::default() }];
        let memory = validate::check_memory(&tests, &machine.systems[0], 0, u64::MAX);
        for verdict in [machine.check(&tests), memory] {
            prop_assert!(matches!(verdict, Ok(()) | Err(Error::Input(_) | Error::Unavailable(_))));
        }
        prop_assert!(validate::warnings(&tests[0], &machine.systems).len() <= 3);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_text_gives_transfers_or_a_safe_message(text in prop_oneof![damaged_line(), "(?s).*"]) {
        let machine = Machine::amd(2);
        match machine.try_tests(&text).and_then(|tests| machine.check(&tests).map(|()| tests)) {
            Ok(tests) => {
                prop_assert!(!tests.is_empty());
                prop_assert!(tests.iter().all(|test| !test.transfers.is_empty()));
            }
            Err(error) => {
                let message = error.to_string();
                prop_assert!(matches!(error, Error::Input(_) | Error::Unavailable(_)) && message.starts_with("t.cfg"));
                prop_assert!(!message.contains(|c: char| c.is_control() && c != '\n'));
            }
        }
    }
}
