//! `busmark pipe` from the outside. A test whose rig this machine lacks is reported as ignored.

mod connecting;
mod faulty_mpi;
mod input;
mod ladder;
mod lost_peers;
mod mpi;
mod proxy;
mod rig;

use libtest_mimic::{Arguments, Trial};

/// A test that is ignored unless `can_run`.
fn trial(name: &str, can_run: bool, test: impl FnOnce() + Send + 'static) -> Trial {
    let run = move || {
        test();
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(!can_run)
}

/// Trials named after their functions.
macro_rules! trials {
    ($can_run:expr; $($test:ident),* $(,)?) => {
        vec![$(crate::trial(stringify!($test), $can_run, $test)),*]
    };
}
use trials;

fn main() {
    let mut arguments = Arguments::from_args();
    // Ranks spin, so tests side by side would only slow one another.
    arguments.test_threads.get_or_insert(1);
    let all = [
        input::all(),
        ladder::all(),
        connecting::all(),
        lost_peers::all(),
        proxy::all(),
        mpi::all(),
        faulty_mpi::all(),
    ];
    libtest_mimic::run(&arguments, all.into_iter().flatten().collect()).exit();
}
