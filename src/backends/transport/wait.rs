//! Waiting for a partner: by spinning at first, and never for ever.

use std::time::{Duration, Instant};

use super::{Halt, Moved};
use crate::interrupt;
use crate::ranks::Ranks;

/// The end of the timeout, which is kept for asking the partner whether it is stuck too.
pub(crate) fn grace(timeout: Duration) -> Duration {
    (timeout / 4).min(Duration::from_secs(2))
}

/// One stretch without progress.
#[derive(Default)]
pub(super) struct Wait {
    since: Option<Instant>,
}

impl Wait {
    /// Yields the CPU for the first `eagerness` of the wait, since a sleeper is slow to wake.
    /// After that it looks for trouble, and has `sleep` wait a little.
    pub(super) fn pause(
        &mut self,
        ranks: &Ranks,
        eagerness: Duration,
        sleep: impl FnOnce(),
    ) -> Moved {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited < eagerness {
            std::thread::yield_now();
            return Ok(());
        }
        interrupt::check()?;
        ranks.check_alive()?;
        if waited + grace(ranks.timeout()) > ranks.timeout() {
            return Err(Halt::Stalled);
        }
        sleep();
        Ok(())
    }
}
