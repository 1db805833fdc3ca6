//! Tests on a real kernel, in a QEMU guest. They are ignored until `cargo xtask guest --prepare`.

mod guest;
mod topology;

use libtest_mimic::{Arguments, Trial};

fn main() {
    let trial = |&(name, test): &(&str, fn())| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(!guest::is_prepared())
    };
    libtest_mimic::run(&Arguments::from_args(), topology::TESTS.iter().map(trial).collect()).exit();
}
