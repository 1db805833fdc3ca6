//! Tests of RDMA. They are ignored without libibverbs' header, or the guest with soft-RoCE.

#[path = "../guest/guest.rs"]
#[allow(dead_code, reason = "the doctor's tests use the rest")]
mod guest;
mod header;
mod input;
mod soft_roce;

use libtest_mimic::{Arguments, Trial};

type Tests = &'static [(&'static str, fn())];

macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: crate::Tests = &[$((stringify!($test), $test)),+];
    };
}
use tests;

fn main() {
    let groups = [
        (header::TESTS, header::is_installed()),
        (input::TESTS, true),
        (soft_roce::TESTS, guest::is_prepared()),
    ];
    let mut trials = Vec::new();
    for (tests, can_run) in groups {
        for &(name, test) in tests {
            let passes = move || {
                test();
                Ok(())
            };
            trials.push(Trial::test(name, passes).with_ignored_flag(!can_run));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
