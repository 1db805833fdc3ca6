//! Stands in for `libibverbs.so.1` in tests: reliable connections between the processes of one
//! machine. [`config`] has the settings, and `tests/clusters/rails.rs` runs busmark on it.
//!
//! Time is modelled: a completion is withheld until the ports' rates allow it, and a poll that
//! finds nothing twice in a row sleeps. The bytes of a plain write move only when a later write with
//! immediate data, send or read on the same queue pair forces them. That keeps the CPUs free while
//! a clock runs, and shows up a program that trusts the sender's completion. Unlike a NIC, it
//! therefore reads a write's source after the completion.
//!
//! A call that breaks a rule of the manual fails, and prints `verbs-standin: misuse`.

mod abi;
mod api;
mod config;
mod fabric;
mod memory;
mod pair;
mod queue;
mod wire;

/// An error number.
type Result<T = ()> = std::result::Result<T, i32>;

fn require(holds: bool, rule: &str) -> Result {
    if !holds {
        eprintln!("verbs-standin: misuse: {rule}");
    }
    if holds { Ok(()) } else { Err(libc::EINVAL) }
}
