//! Starting ranks, by a launcher or by hand.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use harness::Running;
use libtest_mimic::Trial;

use crate::launchers::{Mpi, free_address};

pub const BRIEF: &str = "--size 64K --iterations 2 --warmups 1";

/// Trials that are ignored unless `can_run`.
pub fn trials(can_run: bool, tests: &[(&str, fn())]) -> Vec<Trial> {
    let trial = |&(name, test): &(&str, fn())| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    tests.iter().map(|test| trial(test).with_ignored_flag(!can_run)).collect()
}

/// Functions with their names.
#[macro_export]
macro_rules! named {
    ($($test:ident),* $(,)?) => { &[$((stringify!($test), $test as fn())),*] };
}

/// busmark with these arguments under a launcher, which is set up as for `pipe`.
pub fn launch(mpi: Mpi, ranks: u32, arguments: &str) -> Command {
    let for_pipe = mpi.launch(ranks, &[], "");
    let mut command = Command::new(for_pipe.get_program());
    command.args(for_pipe.get_args().filter(|&word| word != OsStr::new("pipe")));
    command.args(arguments.split_whitespace()).stdin(Stdio::null());
    command
}

/// A listener and the ranks that connect to it, each with its own command.
pub fn start_by_hand(commands: Vec<Command>) -> Vec<Running> {
    let (address, count) = (free_address().to_string(), commands.len().to_string());
    let start = |(index, mut command): (usize, Command)| {
        match index {
            0 => command.args(["--listen", &address, "--ranks", &count]),
            _ => command.args(["--connect", &address]),
        };
        harness::start(command.env_remove("BUSMARK_TOKEN"))
    };
    commands.into_iter().enumerate().map(start).collect()
}
