//! Presets: functions from the snapshot, the sizes and some options to tests.
//!
//! Each has a file with its `Options`, which are also its flags, and its `plan`. A plan lays its
//! tests out in tables, so a preset needs no view of its own.

pub(crate) mod a2a;
mod command;
mod counts;
pub(crate) mod devices;
pub(crate) mod fan;
mod flow;
pub(crate) mod latency;
mod layout;
pub(crate) mod local_remote;
pub(crate) mod nic;
pub(crate) mod p2p;
pub(crate) mod probes;
pub(crate) mod rings;
pub(crate) mod scaling;
pub(crate) mod storage;
pub(crate) mod stress;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tune;

pub(crate) use counts::Counts;
pub(crate) use flow::*;
pub(crate) use layout::*;

use crate::error::{Error, Result};
use crate::system::System;
use crate::units::SizeRange;

pub(crate) type Planner<Options> = fn(&System, SizeRange, &Options) -> Result<Plan>;

/// Refuses the first flag that was given, since none of them would change anything.
fn refuse_idle(flags: &[(&str, bool)], why: &str) -> Result<()> {
    match flags.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Error::input(format!("{flag} would have no effect: {why}"))),
        None => Ok(()),
    }
}
