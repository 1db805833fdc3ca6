//! 52 cases that pin down TransferBench's language, on two ranks of [`Machine::amd`].
//!
//! Where TransferBench's code and its documentation differ, the documentation counts.

use self::Outcome::{Gives, Invalid, Malformed, Many, Unexpandable};
use super::errors;
use super::machine::{DEFAULT_SIZE, Machine, assert_says, message};
use crate::plan::{Transfer, validate};

enum Outcome {
    /// These transfers, which pass the checks. Only a size of their own is shown.
    Gives(&'static str),
    /// So many valid transfers, with these among them.
    Many(usize, &'static [(usize, &'static str)]),
    Malformed(&'static str),
    Unexpandable(&'static str),
    /// It expands, but the checks refuse it.
    Invalid(&'static str),
}

const ON_BOTH_RANKS: Outcome = Gives("G0->G0:4->G1 R1G0->R1G0:4->R1G1");

#[rustfmt::skip]
const VECTORS: &[(u32, &str, Outcome)] = &[
    (1, "1 4 (G0->G0->G1)", ON_BOTH_RANKS),
    (2, "1 4 g0 g0 g1", ON_BOTH_RANKS),
    // TransferBench ignores the surplus.
    (3, "1 4 (G0 G0 G1) (G1 G1 G0) note", Malformed("as the count is 1, found 'G1'")),
    (4, "1 -4 (G0 G0 G1)", ON_BOTH_RANKS),
    (5, "1 4 (R0G0 R0G0 R0G1)", Gives("G0->G0:4->G1")),
    (6, "2 4 (G0 G0 G1) (G1 G1 G0)",
        Gives("G0->G0:4->G1 R1G0->R1G0:4->R1G1 G1->G1:4->G0 R1G1->R1G1:4->R1G0")),
    (7, "-2 (R0G0 R0G0 R0G1 4 1M) (R0G1 R0D1 R0G0 1 0)", Gives("G0->G0:4->G1@1048576 G1->D1->G0")),
    (8, "-1 R0C0:R0C0:R0C1:2:4k", Gives("C0->C0:2->C1@4096")),
    (9, "1 8 (R0G0R0G1 R0G0 R0G2R0C1)", Gives("G0G1->G0:8->G2C1")),
    (10, "1 4 (N0 R0G0 R0G0)", Gives("N->G0:4->G0")),
    (11, "1 4 (R0G0NG1 R0G0 N)", Gives("G0->G0:4->N")),
    (12, "1 4 (R0G0G1 R0G0 N)", Gives("G0G1->G0:4->N G0R1G1->G0:4->N")),
    (13, "1 4 (R0G0 R0G0 R0G*)", Gives("G0->G0:4->G0 G0->G0:4->G1 G0->G0:4->G2 G0->G0:4->G3")),
    (14, "1 4 (R0G0 R0G[0,1] R0G[2..3])",
        Gives("G0->G0:4->G2 G0->G1:4->G2 G0->G0:4->G3 G0->G1:4->G3")),
    (15, "1 4 (R0G[3,1,1..2] R0G0 N)", Gives("G1->G0:4->N G2->G0:4->N G3->G0:4->N")),
    (16, "1 4 (G* G* G*)", Many(128, &[
        (1, "G0->G1:4->G0"), (4, "G0->G0:4->G1"), (63, "G3->G3:4->G3"), (64, "R1G0->R1G0:4->R1G0"),
    ])),
    (17, "1 4 (R*G0 R*G0 R*G1)", Gives(
        "G0->G0:4->G1 G0->R1G0:4->G1 G0->G0:4->R1G1 G0->R1G0:4->R1G1 \
         R1G0->G0:4->G1 R1G0->R1G0:4->G1 R1G0->G0:4->R1G1 R1G0->R1G0:4->R1G1")),
    (18, "1 4 (R0G0 G0 R0G1)", Gives("G0->G0:4->G1 G0->R1G0:4->G1")),
    (19, "1 4 (R*G0 G0 G1)",
        Gives("G0->G0:4->G1 R1G0->G0:4->G1 G0->R1G0:4->R1G1 R1G0->R1G0:4->R1G1")),
    (20, "1 2 (R0C* R0C0 N)", Gives("C0->C0:2->N C1->C0:2->N")),
    (21, "1 4 (R0P* R0G0 N)", Gives("P0->G0:4->N P1->G0:4->N P2->G0:4->N P3->G0:4->N")),
    (22, "1 4 (R0G0 R0G0.* R0G1)", Many(8, &[(0, "G0->G0.0:4->G1"), (7, "G0->G0.7:4->G1")])),
    (23, "1 4 (R0G0 R0G[0,1].* R0G1)", Many(16, &[(8, "G0->G1.0:4->G1"), (15, "G0->G1.7:4->G1")])),
    (24, "1 4 (R0C0 R0C0.* R0C1)", Gives("C0->C0:4->C1")),
    // TransferBench skips the line.
    (25, "1 1 (R0G0 R0B0.* R0G1)", Unexpandable("matches nothing: executor B has no sub-index")),
    (26, "1 2 (R0G0 R0I0.1 R1G2)", Gives("G0->I0.1:2->R1G2")),
    (27, "1 2 (R0G0 R1I1.0 R1G2)", Gives("G0->R1I1.0:2->R1G2")),
    (28, "1 1 (R0G1 R0N1.3 R1G3)", Gives("G1->N1.3:1->R1G3")),
    (29, "1 1 (R0G2 N R1G3)", Gives("G2->N2.3:1->R1G3")),
    (30, "1 1 (R0G0 R0N0 R1G3)", Gives("G0->N0.3:1->R1G3")),
    (31, "1 1 (R0G0 R0N0B.2 R1G2)", Invalid("only slot A")),
    (32, "1 1 (R0G0 R0I0 R1G0)", Malformed("executor I needs the NIC at the other end")),
    (33, "1 1 (N R0G0 R0F1)+1000(N R0G1 R0F0)", Gives("(N->G0->F1)+1000(N->G1->F0)")),
    // With memory U in place of F, which cannot be shared with another rank.
    (34, "1 1 (N G0 U1)+(N G1 U0)", Gives(
        "(N->G0->U1)+1(N->G1->U0) (N->G0->U1)+1(N->R1G1->R1U0) \
         (N->R1G0->R1U1)+1(N->G1->U0) (N->R1G0->R1U1)+1(N->R1G1->R1U0)")),
    (35, "-1 (N G0 F1 1 8)+5(N G1 F0)", Malformed("takes no worker count and no size")),
    (36, "1 1 (N G0 F1)+0(N G1 F0)", Malformed("at least 1 lap")),
    (37, "1 1 (N R0D0 R0G1)+(N R0G1 R0G0)", Invalid("a ping-pong needs executor G")),
    (38, "1 4 (R0S0 R0F* R0G*)", Gives("S0->F0:4->G0 S0->F1:4->G1 S0->F2:4->G2 S0->F3:4->G3")),
    (39, "1 4 (S0 G0 G0)", Malformed("only executor F reaches storage")),
    (40, "1 4 (R0S0 R0F0 R0G1)", Invalid("F0 reaches only G0")),
    (41, "2 4 (G0 G0 G1)", Malformed("transfer 2 is missing")),
    // TransferBench takes the minus only in the first column.
    (42, " -1 (G0 G0 G1 4 1M)", Gives("G0->G0:4->G1@1048576 R1G0->R1G0:4->R1G1@1048576")),
    (43, "1 4 (G[1..1] G0 G0)", Malformed("this range does not rise")),
    (43, "1 4 (G[0-3] G0 G0)", Malformed("expected ',', '..' or ']', found '-'")),
    (43, "1 4 (G G0 G0)", Malformed("expected an index")),
    (43, "1 4 (X0 G0 G0)", Malformed("expected a source, found 'X0'")),
    // TransferBench skips all three.
    (44, "(G0 G0 G1)", Gives("G0->G0->G1 R1G0->R1G0->R1G1")),
    (44, "# 1 4 (G0 G0 G1)", Malformed("holds no test")),
    (44, "## text", Malformed("holds no test")),
    (45, "1 4 (R0G4 R0G0 N)", Invalid("there is no GPU 4, only 0 to 3")),
    (45, "1 4 (R2G0 R0G0 N)", Invalid("there is no rank 2, only 0 to 1")),
    (46, "1 4 (N R0G0 N)", Invalid("nothing to read or write")),
    (47, "1 1 (R0G0R0G1 R0D0 R0G2)", Invalid("takes at most one source")),
    (48, "1 1 (R0G0 R0D1 R0G1)", Gives("G0->D1->G1")),
    (49, "1 4 (R0C0 R0G0 R1C0)", Invalid("host memory on another rank")),
    // TransferBench needs a multiple of 4.
    (50, "-1 (R0G0 R0G0 R0G1 4 1022)", Gives("G0->G0:4->G1@1022")),
    (51, "1 0 (R0C0 R0C0 R0C1)", Malformed("a worker count of 0 is for executor G")),
    (52, "2 4 (R0G0 R0G0.1 R0G1) (R0G0 R0G0 R0G2)", Invalid("only some transfers of G0")),
];

fn spelled(transfer: &Transfer) -> String {
    match transfer.bytes {
        0 | DEFAULT_SIZE => transfer.to_string(),
        bytes => format!("{transfer}@{bytes}"),
    }
}

#[test]
fn every_vector_has_its_outcome() {
    let machine = Machine::amd(2);
    let valid_transfers = |line| {
        let tests = machine.tests(line);
        assert_eq!((tests.len(), machine.check(&tests)), (1, Ok(())), "{line}");
        tests[0].transfers.iter().map(spelled).collect::<Vec<_>>()
    };
    for (number, line, outcome) in VECTORS {
        match outcome {
            Gives(all) => assert_eq!(valid_transfers(line).join(" "), *all, "vector {number}"),
            Many(count, samples) => {
                let transfers = valid_transfers(line);
                assert_eq!(transfers.len(), *count, "vector {number}");
                for (position, sample) in *samples {
                    assert_eq!(transfers[*position], *sample, "vector {number}");
                }
            }
            Malformed(cause) => assert_says(&errors(line), cause),
            Unexpandable(cause) => assert_says(&message(machine.try_tests(line)), cause),
            Invalid(cause) => assert_says(&message(machine.check(&machine.tests(line))), cause),
        }
    }
    assert!((1..=52).all(|number| VECTORS.iter().any(|vector| vector.0 == number)));
}

#[test]
fn vector_48_warns_that_the_source_may_copy() {
    let machine = Machine::amd(2);
    let tests = machine.tests("1 1 (R0G0 R0D1 R0G1)");
    let text = "R0G0->R0D1->R0G1: the driver may have GPU 0 do this copy, not GPU 1";
    assert_eq!(
        validate::warnings(&tests[0], &machine.systems)[0],
        ("other-gpu-may-copy", text.into())
    );
}
