//! A deadline for MPI's blocking calls, which have none of their own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::interrupt;
use crate::report::Status;
use crate::units::format_seconds;

/// Short, since a launcher's SIGKILL soon follows its SIGTERM.
const TICK: Duration = Duration::from_millis(20);
/// A signal that comes this far into a call is an effect of the trouble, not its cause.
const LONG_WAIT: Duration = Duration::from_millis(500);
/// Between a launcher's SIGCONT and its SIGTERM.
const THAW_TIME: Duration = Duration::from_secs(3);
const CALL_BITS: u32 = 8;

#[derive(Clone, Copy)]
pub(super) enum Call {
    Init = 1,
    Finalize,
    Send,
    Ssend,
    Recv,
    Irecv,
    Isend,
    Wait,
    Test,
    Cancel,
}

const NAMES: [&str; 10] =
    ["Init", "Finalize", "Send", "Ssend", "Recv", "Irecv", "Isend", "Wait", "Test", "Cancel"];

impl Call {
    pub(super) fn name(self) -> &'static str {
        NAMES[self as usize - 1]
    }
}

/// Runs on the watchdog's thread, saves what it can, and gives the outcome to abort with.
pub(crate) type Rescue = Box<dyn FnOnce(Error) -> Result<Status> + Send>;

#[derive(Default)]
pub(super) struct Watchdog {
    /// A count of calls, above the number of the one in progress. Only one thread writes it.
    state: AtomicU64,
    has_fired: AtomicBool,
    rescue: Mutex<Option<Rescue>>,
}

impl Watchdog {
    #[inline(always)]
    pub(super) fn guard<T>(&self, call: Call, make: impl FnOnce() -> T) -> T {
        let idle = self.state.load(Relaxed).wrapping_add(1 << CALL_BITS);
        self.state.store(idle | call as u64, Relaxed);
        let result = make();
        self.state.store(idle, Relaxed);
        // A call that returns after all must not revive a run whose report is out.
        while self.has_fired.load(Relaxed) {
            std::thread::park();
        }
        result
    }

    pub(super) fn set_rescue(&self, rescue: Rescue) {
        *self.rescue.lock().unwrap_or_else(PoisonError::into_inner) = Some(rescue);
    }

    /// Returns only when a call is stuck, with the rescue done. `slack` is added to the timeout.
    pub(super) fn watch(&self, timeout: Duration, slack: impl Fn() -> Duration) -> Result<Status> {
        let (mut seen, mut since, mut thawed) = (0, Instant::now(), None);
        let error = loop {
            let asleep = Instant::now();
            std::thread::sleep(TICK);
            let was_frozen = asleep.elapsed() > timeout.max(LONG_WAIT);
            thawed = was_frozen.then(Instant::now).or(thawed);
            let state = self.state.load(Relaxed);
            let call = (state % (1 << CALL_BITS)) as usize;
            if state != seen || call == 0 || was_frozen {
                (seen, since) = (state, Instant::now());
                continue;
            }
            let stuck = |how: &str, time: Duration, flag: &str| {
                let (name, time) = (NAMES[call - 1], format_seconds(time.as_secs_f64()));
                let advice = match call == Call::Recv as usize {
                    true => " (`busmark pipe --mpi-form preposted` tells which)",
                    false => "",
                };
                Error::failed(format!(
                    "{how}MPI_{name} did not return within {time}{flag}: a rank has stalled or \
                     died, or a message was lost{advice}"
                ))
            };
            match (interrupt::check(), since.elapsed()) {
                // Another rank has reported, and the launcher woke this one only to end it.
                (Err(_), _) if thawed.is_some_and(|time| time.elapsed() < THAW_TIME) => {
                    self.has_fired.store(true, Relaxed);
                    return Err(Error::failed("this rank was frozen for longer than --timeout"));
                }
                (Err(_), waited) if waited > LONG_WAIT => {
                    break stuck("stopped by a signal after ", waited, "");
                }
                (Err(interrupted), _) => break interrupted,
                (_, waited) if waited > timeout + slack() => {
                    break stuck("", timeout, " (--timeout)");
                }
                _ => {}
            }
        };
        self.has_fired.store(true, Relaxed);
        match self.rescue.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(rescue) => rescue(error),
            None => Err(error),
        }
    }
}
