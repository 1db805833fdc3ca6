//! The site's own MPI: starting it, calling it under a watchdog, and ending it.

mod calls;
mod launcher;
mod library;
mod link;
mod settings;
mod watchdog;

use std::ffi::c_int;
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use calls::{Fit, MAX_MESSAGE_BYTES, Tag};
pub(crate) use launcher::Launcher;
pub(crate) use library::Handle;

use self::library::{Abi, Library, THREAD_SINGLE};
use self::watchdog::{Call, Rescue, Watchdog};
use super::{DEFERENCE, tell};
use crate::error::{Error, Result};
use crate::report::{MpiLibrary, Status};

/// How long the launcher gets to pass on what was printed, before an abort.
const FLUSH_TIME: Duration = Duration::from_millis(100);
/// How long `MPI_Abort` gets, and how long a rank leaves it to the one that reports.
const ABORT_TIME: Duration = Duration::from_secs(2);

/// Which threads are at work, as MPI is told.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Threads {
    /// Others than MPI's own map and free memory, which its registration cache gets to see.
    #[default]
    Several,
    /// The rest only wait. Open MPI then takes no locks, which would add a tenth to its latency.
    One,
}

/// An initialised MPI.
pub(crate) struct Mpi {
    pub library: &'static Library,
    pub description: MpiLibrary,
    pub(super) rank: u32,
    watchdog: Arc<Watchdog>,
    /// Only the thread that started it may call it.
    one_thread: PhantomData<*const ()>,
}

impl Mpi {
    pub(super) fn start(
        launcher: Launcher,
        path: Option<&Path>,
        threads: Threads,
        timeout: Duration,
    ) -> Result<&'static Self> {
        let library: &'static Library = Box::leak(Box::new(choose(launcher, path)?));
        let files = match library.abi {
            Abi::OpenMpi => settings::parameter_files(&library.path),
            _ => Vec::new(),
        };
        // Initialising adds variables of its own, so the settings are read first.
        let description = MpiLibrary {
            path: library.path.clone(),
            version: library.version(),
            abi: library.abi.name().into(),
            launcher: launcher.name.into(),
            settings: settings::in_force(&files),
        };
        let mut mpi = Self {
            library,
            description,
            rank: 0,
            watchdog: Arc::default(),
            one_thread: PhantomData,
        };
        let known_rank = mpi.start_watchdog(timeout)?;
        let (mut rank, mut size) = (0, 0);
        let level = if threads == Threads::One { THREAD_SINGLE } else { library.thread_funneled };
        // SAFETY: the first calls, in the standard's order, which allows null arguments.
        mpi.call(Call::Init, || unsafe {
            let code = (library.init_thread)(null_mut(), null_mut(), level, &mut 0);
            if code == 0 {
                (library.set_errhandler)(library.world, library.errors_return);
                (library.comm_rank)(library.world, &mut rank);
                (library.comm_size)(library.world, &mut size);
            }
            code
        })?;
        mpi.rank = *known_rank.get_or_init(|| rank as u32);
        if size as u32 != launcher.size {
            let error = Error::input(format!(
                "{} ({}) does not match the launcher: {} ranks were started, and the library sees \
                 {size}; name the launcher's own library with --mpi-lib",
                library.path, mpi.description.version, launcher.size
            ));
            mpi.finalize(&Err(error.clone()));
            return Err(error);
        }
        Ok(Box::leak(Box::new(mpi)))
    }

    /// Returns the place for this process's rank, which is not known before `MPI_Init`.
    fn start_watchdog(&self, timeout: Duration) -> Result<Arc<OnceLock<u32>>> {
        let rank = Arc::new(OnceLock::<u32>::new());
        let (library, watchdog, known) = (self.library, self.watchdog.clone(), rank.clone());
        let watch = move || {
            let slack = || match known.get() {
                Some(&rank) => DEFERENCE * rank.min(2),
                // Starting takes a library a moment even when all is well.
                None => ABORT_TIME,
            };
            let outcome = watchdog.watch(timeout, slack);
            if known.get().is_none() {
                announce(&outcome);
                signal_hook::low_level::exit(exit_status(&outcome));
            }
            abort(library, &outcome, known.get() == Some(&0) || crate::interrupt::check().is_ok())
        };
        let thread = std::thread::Builder::new().name("watchdog".into()).spawn(watch);
        thread.map(|_| rank).map_err(|e| Error::failed(format!("cannot start a watchdog: {e}")))
    }

    /// What to do before aborting, if a call never returns.
    pub(crate) fn on_stall(&self, rescue: Rescue) {
        self.watchdog.set_rescue(rescue);
    }

    /// With an error it ends the process, since `main` would print that on every rank.
    pub(super) fn finish(&self, outcome: &Result<Status>, speaks: bool) {
        // A launcher may kill every rank once one has exited, which finalising holds off.
        if speaks {
            announce(outcome);
        }
        self.finalize(outcome);
        if outcome.is_err() {
            signal_hook::low_level::exit(exit_status(outcome));
        }
    }

    fn finalize(&self, outcome: &Result<Status>) {
        let outcome = outcome.clone();
        self.on_stall(Box::new(move |_| outcome));
        // SAFETY: no request is pending. A failure here changes nothing that was measured.
        self.watchdog.guard(Call::Finalize, || unsafe { (self.library.finalize)() });
    }

    pub(super) fn abort(&self, outcome: &Result<Status>, at_once: bool) -> ! {
        abort(self.library, outcome, at_once)
    }
}

fn choose(launcher: Launcher, path: Option<&Path>) -> Result<Library> {
    if let Some(path) = path {
        // Some builds work under another's launcher, so only the count of ranks can tell.
        return Library::load(path, None).map_err(|why| Error::input(format!("--mpi-lib: {why}")));
    }
    let mut reasons = Vec::new();
    for candidate in launcher.candidates() {
        match Library::load(&candidate, launcher.abi) {
            Ok(library) => return Ok(library),
            Err(why) => reasons.push(why),
        }
    }
    Err(Error::input(format!(
        "found no MPI library for the launcher ({}); name it with --mpi-lib\n  {}",
        launcher.name,
        reasons.join("\n  ")
    )))
}

/// Prints an error, since `main` will not be reached.
fn announce(outcome: &Result<Status>) {
    if let Err(error) = outcome {
        tell(&format!("error: {error}"));
    }
}

fn exit_status(outcome: &Result<Status>) -> c_int {
    outcome.as_ref().map_or_else(Error::exit_status, |status| status.exit_status()).into()
}

/// Ends every rank. One that has no report to give lets the one that has go first.
fn abort(library: &Library, outcome: &Result<Status>, at_once: bool) -> ! {
    if !at_once {
        std::thread::sleep(ABORT_TIME);
    }
    announce(outcome);
    std::thread::sleep(FLUSH_TIME);
    let status = exit_status(outcome);
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(ABORT_TIME);
        signal_hook::low_level::exit(status)
    });
    // SAFETY: the process ends here, whatever state another thread has left the library in.
    unsafe { (library.abort)(library.world, status) };
    signal_hook::low_level::exit(status)
}
