//! Tests on a real kernel, in a QEMU guest. They are ignored until `cargo xtask guest --prepare`.

mod topology;

use harness::guest;
use libtest_mimic::Arguments;

fn main() {
    let trial = |&(name, test): &(&str, fn())| harness::trial(name, guest::is_prepared(), test);
    libtest_mimic::run(&Arguments::from_args(), topology::TESTS.iter().map(trial).collect()).exit();
}
