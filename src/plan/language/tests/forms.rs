//! What is accepted, and what it means.

use super::lines;
use super::machine::{Machine, assert_says, message};
use crate::plan::Tuning;
use crate::plan::language::{Script, to_line};

fn from_arguments(words: &[&str]) -> crate::error::Result<Script> {
    Script::from_arguments(&words.iter().map(|&word| word.into()).collect::<Vec<_>>())
}

#[test]
fn one_test_has_many_spellings() {
    for line in [
        "C0->D0->G0@64M G0->G0:16->G1",
        "c0->d0->g0@64mb,g0->g0:16->g1",
        "(C0 -> D0 -> G0) @ 64 MiB; (G0 -> G0 : 16 -> G1);",
        "(C0->D0->G0@67108864)(G0->G0:16->G1) # both at once",
        "(C0 D0 G0@64M, G0 G0:16 G1)",
        "\tC0→D0⇒G0@64\u{a0}M\u{a0}G0 ➔ G0:16 ⟶ G1",
        "\u{feff}C0–>D0—>G0@64M G\u{200b}0=>G0:16-->G1",
        "‘C0->D0->G0@64M’ “G0->G0:16->G1”",
        "-2 (C0->D0->G0 1 64 MiB) (G0->G0->G1 16 0)",
        "  −2\t(C0 → D0 → G0 0 0.0625g), (G0=>G0=>G1 16 0) ## both",
        "–2 C0 D0 G0 7 64 M G0 G0 G1 16 0",
    ] {
        assert_eq!(lines(line), ["C0->D0->G0@64MiB G0->G0:16->G1@8KiB"], "{line}");
    }
}

#[test]
fn memory_after_a_size_is_not_its_unit() {
    let expected = ["G0->G0:4->N@64B G1->G0:4->N@8B"];
    assert_eq!(lines("-2 G0 G0 N 4 64 G1 G0 N 4 8"), expected);
    assert_eq!(lines("G0->G0:4->N@64 G[1]->G0:4->N@8"), expected);
}

#[test]
fn a_worker_count_of_zero_leaves_a_kernel_the_choice() {
    assert_eq!(lines("1 0 (G0 G0 G1)"), ["G0->G0->G1@8KiB"]);
}

#[test]
fn lists_may_have_spaces_and_a_pasted_ellipsis() {
    assert_eq!(lines("G[ 3, 0…1 ]->G0->N"), ["G0->G0->N@8KiB G1->G0->N@8KiB G3->G0->N@8KiB"]);
}

#[test]
fn a_file_from_windows_gives_tests_with_origins_and_comments() {
    let saved = "\u{feff}## Host link\r\n# private\r\n\r\nC0→D0→G0\r\n1 4 G0 G0 G0 # local\r\n";
    let bytes: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let tests = Machine::amd(1).tests(&crate::text::decode(&bytes).unwrap());
    let origins: Vec<_> = tests.iter().map(|test| test.origin.as_deref().unwrap()).collect();
    assert_eq!(origins, ["t.cfg:4", "t.cfg:5"]);
    assert_eq!(tests[0].comments, ["## Host link"]);
    assert!(tests[1].comments.is_empty());
}

#[test]
fn a_line_runs_once_for_each_size_that_it_uses() {
    let text = "## first\nG0->G0->N G1->G1->N@1\nG2->G2->N@2\n(N->G0->F1)+9(N->G1->F0)";
    let tuning = Tuning { offset: 3, ..Tuning::default() };
    let tests = Machine::amd(1).expand(text, &[10, 20], tuning).unwrap();
    let listed: Vec<_> =
        tests.iter().map(|test| format!("{}: {}", test.name, to_line(test, false))).collect();
    let expected = [
        "test 1: G0->G0->N@10B G1->G1->N@1B",
        "test 2: G0->G0->N@20B G1->G1->N@1B",
        "test 3: G2->G2->N@2B",
        "test 4: (N->G0->F1)+9(N->G1->F0)",
    ];
    assert_eq!(listed, expected);
    assert_eq!((tests[0].comments.len(), tests[1].comments.len()), (1, 0));
    assert!(tests.iter().flat_map(|test| &test.transfers).all(|t| t.tuning == tuning));
}

#[test]
fn a_script_knows_whether_it_needs_a_size() {
    let uses = |text| Script::from_text("t.cfg", text).unwrap().uses_default_size();
    assert!(uses("G0->G0->N@1\nG0->G0->N"));
    assert!(uses("-1 G0 G0 N 1 0"));
    assert!(!uses("G0->G0->N@1\n-1 G0 G0 N 1 4\n1 1 N G0 F1 + N G1 F0"));
    let no_sizes = Machine::amd(1).expand("G0->G0->N", &[], Tuning::default());
    assert_says(&message(no_sizes), "has no size");
}

#[test]
fn arguments_are_one_test() {
    for words in [
        &["C0->D0->G0", "G0->G0:16->G0"][..],
        &["C0->D0->G0 # in", "G0->G0:16->G0"],
        &["C0->D0->G0\nG0->G0:16->G0"],
        &["2", "16", "(C0->D0->G0)", "(G0->G0->G0)"],
    ] {
        let script = from_arguments(words).unwrap();
        let tests = script.expand(&Machine::amd(1).inventory, &[4], Tuning::default()).unwrap();
        assert_eq!((tests.len(), &tests[0].origin), (1, &None));
        assert_eq!(to_line(&tests[0], false), "C0->D0->G0@4B G0->G0:16->G0@4B");
    }
}

#[test]
fn bad_arguments_get_advice() {
    for stump in [&["C0-"][..], &["C0", "-", "-"], &["1", "4", "G0-"]] {
        assert_says(&message(from_arguments(stump)), "quote each transfer, as in 'C0->D0->G0'");
    }
    assert_says(&message(from_arguments(&[])), "no transfer was given");
    assert_says(&message(from_arguments(&["C0->X0->G0"])), "arguments:1:5: expected an executor");
}

#[test]
fn nearest_nics_follow_the_ends() {
    let mut machine = Machine::amd(2);
    machine.inventory.ranks[0].gpus[0].nearest_nics = vec![0, 1];
    for (line, expected) in [
        ("R0C1->N->R1G0", "C1->I1.0->R1G0@8KiB"),
        ("R0G0->R0N0B->R1C0", "G0->I1.0->R1C0@8KiB"),
        ("R0G1->R1N3->R1G3", "G1->R1N3.1->R1G3@8KiB"),
        ("R0G0->R0N0*.2*->R1G2", "G0->N0.2->R1G2@8KiB G0->N0B.2->R1G2@8KiB"),
        ("R0G0->R0I0.*->R1G2", "G0->I0.0->R1G2@8KiB G0->I0.1->R1G2@8KiB"),
    ] {
        let tests = machine.tests(line);
        assert_eq!(to_line(&tests[0], false), expected);
        assert_eq!(machine.check(&tests), Ok(()));
    }
}

#[test]
fn a_wildcard_passes_over_nodes_without_cpus() {
    let machine = Machine::nvidia(|system| system.numa_nodes[1].cpus.clear());
    assert_eq!(to_line(&machine.tests("C*->C*->C1")[0], false), "C0->C0->C1@8KiB");
}

#[test]
fn a_wildcard_that_matches_nothing_says_why() {
    let nvidia = Machine::nvidia(|_| {});
    for (machine, line, cause) in [
        (
            &Machine::without_gpu(),
            "C0->D0->G*",
            "t.cfg:1:9: this * matches nothing: there is no GPU: no driver",
        ),
        (&nvidia, "R3G*->G0->N", "there is no rank 3, only rank 0"),
        (&nvidia, "G0->G0.*->N", "no XCC to choose"),
        (&nvidia, "G0->D0.*->G1", "no copy engine to choose"),
        (&nvidia, "G0->I*.0->G1", "there is no NIC"),
        (&nvidia, "S*->F0->G0", "there is no storage entry"),
        (&nvidia, "G0->N->G1", "there is no NIC near G0"),
        (&nvidia, "G0->N->N", "found from a source and a destination"),
    ] {
        assert_says(&message(machine.try_tests(line)), cause);
    }
}
