//! The site's own MPI: starting it, calling it under a watchdog, and ending it.

mod calls;
mod components;
mod group;
mod launcher;
mod library;
mod link;
mod settings;

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::path::Path;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

pub(crate) use calls::{Fit, MAX_MESSAGE_BYTES, Tag};
pub(crate) use group::Group;
pub(crate) use launcher::Launcher;
pub(crate) use library::Handle;

use self::library::{Abi, Library, THREAD_SINGLE};
use super::NON_ROOT_EXTRA_TIMEOUT;
use crate::console::complain;
use crate::error::{Error, Result};
use crate::report::{MpiLibrary, Status};
use crate::watchdog;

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
    has_tree: Cell<bool>,
    /// Whether a request was given up on, for which finalising would wait.
    has_pending_requests: Cell<bool>,
    /// Only the thread that started it may call it.
    one_thread: PhantomData<*const ()>,
}

impl Mpi {
    pub(crate) fn check_takes_gpu_memory(&self, vendor: crate::system::Vendor) -> Result<()> {
        self.library.takes_gpu_memory(vendor).then_some(()).ok_or_else(|| {
            Error::input(format!(
                "{} does not say that it is GPU-aware, and would crash on a GPU's memory; name one \
                 that is with --mpi-lib",
                self.description.path
            ))
        })
    }

    /// `None` if Slurm started the ranks and the library sees each as a job of its own. Starting may
    /// take `start_time`.
    pub(super) fn start(
        launcher: Launcher,
        path: Option<&Path>,
        threads: Threads,
        [timeout, start_time]: [Duration; 2],
    ) -> Result<Option<&'static Self>> {
        library::load_cray_gpu_transport().map_err(Error::input)?;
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
            has_tree: Cell::new(launcher.size > 2),
            has_pending_requests: Cell::new(false),
            one_thread: PhantomData,
        };
        watchdog::set_timeout(start_time);
        // Starting takes a library a moment even when all is well.
        watchdog::policy().peer_extra_time = ABORT_TIME;
        let (mut rank, mut size) = (0, 0);
        let level = if threads == Threads::One { THREAD_SINGLE } else { library.thread_funneled };
        // SAFETY: the first calls, in the standard's order, which allows null arguments.
        mpi.call(&calls::INIT, || unsafe {
            let code = (library.init_thread)(null_mut(), null_mut(), level, &mut 0);
            if code == 0 {
                (library.set_errhandler)(library.world, library.errors_return);
                (library.comm_rank)(library.world, &mut rank);
                (library.comm_size)(library.world, &mut size);
            }
            code
        })?;
        mpi.rank = rank as u32;
        watchdog::set_timeout(timeout);
        if size == 1 && launcher.is_slurm() && path.is_none() {
            // SAFETY: no request was made.
            return mpi.call(&calls::FINALIZE, || unsafe { (library.finalize)() }).map(|_| None);
        }
        mpi.abort_on_stall();
        if size as u32 != launcher.size {
            let error = Error::input(format!(
                "{} ({}) does not match the launcher: {} ranks were started, and the library sees \
                 {size}; name the launcher's own library with --mpi-lib",
                library.path, mpi.description.version, launcher.size
            ));
            mpi.finalize(&Err(error.clone()));
            return Err(error);
        }
        Ok(Some(Box::leak(Box::new(mpi))))
    }

    /// Rank 0's watchdog fires first, and then that of rank 1, which may report in its place.
    fn abort_on_stall(&self) {
        let (library, rank, mut policy) = (self.library, self.rank, watchdog::policy());
        policy.peer_extra_time = NON_ROOT_EXTRA_TIMEOUT * rank.min(2);
        policy.abort = Some(Box::new(move |outcome| {
            abort(library, &outcome, rank == 0 || crate::interrupt::check().is_ok())
        }));
    }

    /// Runs `work`, which makes the other ranks wait for nothing. If a driver hangs in it, this rank
    /// leaves it to rank 0 to end the job, for up to `time`, so that the others are still judged.
    pub(crate) fn deferring_abort<T>(&self, time: Duration, work: impl FnOnce() -> T) -> T {
        let (library, deadline) = (self.library, Instant::now() + time);
        if self.rank != 0 {
            watchdog::policy().abort = Some(Box::new(move |outcome| {
                while Instant::now() < deadline && crate::interrupt::check().is_ok() {
                    std::thread::sleep(FLUSH_TIME);
                }
                abort(library, &outcome, false)
            }));
        }
        let result = work();
        self.abort_on_stall();
        result
    }

    pub(super) fn has_pending_requests(&self) -> bool {
        self.has_pending_requests.get()
    }

    /// With an error it ends the process, since `main` would print that on every rank.
    pub(super) fn finish(&self, outcome: &Result<Status>, speaks: bool, can_finalize: bool) {
        let outcome = &outcome.clone().map(Status::exit_status);
        // A launcher may kill every rank once one has exited, which finalising holds off.
        if speaks {
            announce(outcome);
        }
        match can_finalize {
            true => self.finalize(outcome),
            // Rank 0 may have a frozen rank to abort.
            false if self.rank != 0 => std::thread::sleep(ABORT_TIME),
            false => std::thread::sleep(FLUSH_TIME),
        }
        if outcome.is_err() || !can_finalize {
            signal_hook::low_level::exit(exit_status(outcome));
        }
    }

    fn finalize(&self, outcome: &Result<u8>) {
        let outcome = outcome.clone();
        watchdog::policy().rescue = Some(Box::new(move |_, _| outcome));
        // MPICH 4.0 over TCP can hang here. Aborting then fails, with an exit status of its own.
        watchdog::policy().abort.take_if(|_| self.library.abi == Abi::Mpich);
        // SAFETY: no request is pending. A failure here changes nothing that was measured.
        watchdog::guard(&calls::FINALIZE, || unsafe { (self.library.finalize)() });
        watchdog::policy().abort = None;
    }

    pub(super) fn abort(&self, outcome: &Result<Status>, at_once: bool) -> ! {
        abort(self.library, &outcome.clone().map(Status::exit_status), at_once)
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
fn announce(outcome: &Result<u8>) {
    if let Err(error) = outcome {
        complain(error);
    }
}

fn exit_status(outcome: &Result<u8>) -> c_int {
    outcome.clone().unwrap_or_else(|error| error.exit_status()).into()
}

/// Ends every rank. One that has no report to give lets the one that has go first.
fn abort(library: &Library, outcome: &Result<u8>, at_once: bool) -> ! {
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
