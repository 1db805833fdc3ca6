//! Tests of RDMA. They are ignored without libibverbs' header, or the guest with soft-RoCE.

mod header;

use libtest_mimic::{Arguments, Trial};

fn trial(name: &str, test: fn(), can_run: bool) -> Trial {
    let run = move || {
        test();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(!can_run)
}

fn main() {
    let name = "the_bindings_match_the_header";
    let trials = vec![trial(name, header::the_bindings_match_the_header, header::is_installed())];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
