//! The commands, as functions from a request to a report. They read no arguments and print nothing.

pub(crate) mod check;
pub(crate) mod collective;
pub(crate) mod compare;
pub(crate) mod memtest;
pub(crate) mod peak;
pub(crate) mod pipe;
pub(crate) mod preset;
pub(crate) mod run;
pub(crate) mod stress;
pub(crate) mod survey;

use crate::console::complain;
use crate::error::Result;
use crate::report::Status;

/// Prints the error, if there is one.
pub(crate) fn exit_status(result: Result<Status>) -> u8 {
    result.inspect_err(complain).map_or_else(|error| error.exit_status(), Status::exit_status)
}
mod watch;
