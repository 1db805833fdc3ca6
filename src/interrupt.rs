//! Ctrl-C and SIGTERM ask for a partial report. A second Ctrl-C ends the process at once.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

use crate::error::{Error, Result};
use crate::ranks::{GLANCE, tcp};
use crate::report::Status;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Only the binary installs handlers; a program that uses the library keeps its own.
pub(crate) fn install() -> io::Result<()> {
    let status = Status::Interrupted.exit_status().into();
    signal_hook::flag::register_conditional_shutdown(SIGINT, status, Arc::clone(&REQUESTED))?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    // Handled, a file over `ulimit -f` is a failed write and not a silent death.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// Every loop and wait calls this.
pub(crate) fn check() -> Result<()> {
    if REQUESTED.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
}

/// Reads a file that may be a silent pipe or terminal, and fails once a signal has come.
pub(crate) struct Reader(pub File);

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            check().map_err(io::Error::other)?;
            if tcp::wait_for(&[&self.0], libc::POLLIN, GLANCE).contains(&true) {
                match self.0.read(bytes) {
                    Err(error) if tcp::is_transient(&error) => {}
                    result => return result,
                }
            }
        }
    }
}
