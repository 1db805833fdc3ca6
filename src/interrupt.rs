//! Ctrl-C and SIGTERM ask for a partial report. A second Ctrl-C ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::error::{Error, Result};
use crate::report::Status;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Only the binary installs handlers; a program that uses the library keeps its own.
pub(crate) fn install() -> std::io::Result<()> {
    let status = Status::Interrupted.exit_status().into();
    signal_hook::flag::register_conditional_shutdown(SIGINT, status, Arc::clone(&REQUESTED))?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    Ok(())
}

/// Every loop and wait calls this.
pub(crate) fn check() -> Result<()> {
    if REQUESTED.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}
