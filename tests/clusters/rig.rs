//! Starting ranks by hand.

use std::process::Command;

use harness::Running;

use crate::launchers::free_address;

pub const BRIEF: &str = "--size 64K --iterations 2 --warmups 1";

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
