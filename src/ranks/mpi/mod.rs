//! The site's own MPI: starting it, calling it under a watchdog, and ending it.

mod launcher;
mod library;
mod link;
mod settings;
mod watchdog;

use std::ffi::c_int;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use launcher::Launcher;
pub(crate) use library::Handle;

use self::library::{Abi, Library};
use self::watchdog::{Call, Rescue, Watchdog};
use super::{DEFERENCE, tell};
use crate::error::{Error, Result};
use crate::report::{MpiLibrary, Status};

/// MPI counts bytes in an `int`.
pub(crate) const MAX_MESSAGE_BYTES: u64 = c_int::MAX as u64;
/// How long the launcher gets to pass on what was printed, before an abort.
const FLUSH_TIME: Duration = Duration::from_millis(100);
/// How long `MPI_Abort` gets, and how long a rank leaves it to the one that reports.
const ABORT_TIME: Duration = Duration::from_secs(2);

/// Keeps the kinds of message apart.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Data = 1,
    Signal,
    Control,
}

/// Whether a message was no longer than the buffer that was posted for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Within,
    TooLong,
}

/// An initialised MPI. Only the thread that started it may use it.
pub(crate) struct Mpi {
    pub library: &'static Library,
    pub description: MpiLibrary,
    pub(super) rank: u32,
    watchdog: Arc<Watchdog>,
}

impl Mpi {
    pub(super) fn start(
        launcher: Launcher,
        path: Option<&Path>,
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
        let mut mpi = Self { library, description, rank: 0, watchdog: Arc::default() };
        let known_rank = mpi.start_watchdog(timeout)?;
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the first calls, in the standard's order, which allows null arguments.
        mpi.call(Call::Init, || unsafe {
            let code = (library.init)(null_mut(), null_mut());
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
                signal_hook::low_level::exit(announce(&outcome));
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

    pub(super) fn finalize(&self, outcome: &Result<Status>) {
        let outcome = outcome.clone();
        self.on_stall(Box::new(move |_| outcome));
        // SAFETY: no request is pending. A failure here changes nothing that was measured.
        self.watchdog.guard(Call::Finalize, || unsafe { (self.library.finalize)() });
    }

    pub(super) fn abort(&self, outcome: &Result<Status>, at_once: bool) -> ! {
        abort(self.library, outcome, at_once)
    }

    #[inline(always)]
    fn call(&self, call: Call, make: impl FnOnce() -> c_int) -> Result<Fit> {
        match self.watchdog.guard(call, make) {
            0 => Ok(Fit::Within),
            code => self.interpret(call, code),
        }
    }

    #[cold]
    fn interpret(&self, call: Call, code: c_int) -> Result<Fit> {
        let mut class = 0;
        // SAFETY: a plain query.
        unsafe { (self.library.error_class)(code, &mut class) };
        if class == self.library.truncation_class {
            return Ok(Fit::TooLong);
        }
        Err(Error::failed(format!("MPI_{} failed: {}", call.name(), self.library.explain(code))))
    }

    /// # Safety
    /// The library can read `length` bytes at `buffer`, at most [`MAX_MESSAGE_BYTES`].
    #[inline(always)]
    pub(crate) unsafe fn send(
        &self,
        (buffer, length): (*const u8, usize),
        to: u32,
        tag: Tag,
        synchronous: bool,
    ) -> Result<()> {
        let Library { send, ssend, byte, world, .. } = *self.library;
        let (call, send) = if synchronous { (Call::Ssend, ssend) } else { (Call::Send, send) };
        // SAFETY: the caller vouches for the buffer.
        self.call(call, || unsafe { send(buffer, length as _, byte, to as _, tag as _, world) })?;
        Ok(())
    }

    /// # Safety
    /// The library can write `length` bytes at `buffer`, at most [`MAX_MESSAGE_BYTES`].
    #[inline(always)]
    pub(crate) unsafe fn receive(
        &self,
        buffer: *mut u8,
        length: usize,
        from: c_int,
        tag: Tag,
    ) -> Result<Fit> {
        let Library { recv, byte, world, status_ignore, .. } = *self.library;
        // SAFETY: the caller vouches for the buffer.
        self.call(Call::Recv, || unsafe {
            recv(buffer, length as _, byte, from, tag as _, world, status_ignore as _)
        })
    }

    /// # Safety
    /// As for `receive`, until the request is done.
    pub(crate) unsafe fn post_receive(
        &self,
        buffer: *mut u8,
        length: usize,
        from: c_int,
        tag: Tag,
    ) -> Result<Handle> {
        let (Library { irecv, byte, world, .. }, mut request) = (self.library, 0);
        // SAFETY: the caller vouches for the buffer.
        self.call(Call::Irecv, || unsafe {
            irecv(buffer, length as _, *byte, from, tag as _, *world, &mut request)
        })?;
        Ok(request)
    }

    /// # Safety
    /// As for `send`, until the request is done.
    unsafe fn post_send(
        &self,
        buffer: *mut u8,
        length: usize,
        to: u32,
        tag: Tag,
    ) -> Result<Handle> {
        let (Library { isend, byte, world, .. }, mut request) = (self.library, 0);
        // SAFETY: the caller vouches for the buffer.
        self.call(Call::Isend, || unsafe {
            isend(buffer, length as _, *byte, to as _, tag as _, *world, &mut request)
        })?;
        Ok(request)
    }

    /// # Safety
    /// The request is pending.
    pub(crate) unsafe fn wait(&self, mut request: Handle) -> Result<Fit> {
        let Library { wait, status_ignore, .. } = *self.library;
        // SAFETY: the caller vouches for the request.
        self.call(Call::Wait, || unsafe { wait(&mut request, status_ignore) })
    }

    /// # Safety
    /// The request is pending.
    unsafe fn test(&self, request: &mut Handle) -> Result<bool> {
        let (Library { test, status_ignore, .. }, mut done) = (self.library, 0);
        // SAFETY: the caller vouches for the request.
        let fit = self.call(Call::Test, || unsafe { test(request, &mut done, *status_ignore) })?;
        Ok(done != 0 || fit == Fit::TooLong)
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

/// Prints an error, since `main` will not be reached, and gives the exit status.
fn announce(outcome: &Result<Status>) -> c_int {
    if let Err(error) = outcome {
        tell(&format!("error: {error}"));
    }
    c_int::from(match outcome {
        Ok(status) => status.exit_status(),
        Err(Error::Input(_)) => 2,
        Err(Error::Failed(_)) => Status::Error.exit_status(),
        Err(Error::Interrupted) => Status::Interrupted.exit_status(),
    })
}

/// Ends every rank. One that has no report to give lets the one that has go first.
fn abort(library: &Library, outcome: &Result<Status>, at_once: bool) -> ! {
    let status = announce(outcome);
    std::thread::sleep(if at_once { FLUSH_TIME } else { ABORT_TIME });
    let _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(ABORT_TIME);
        signal_hook::low_level::exit(status)
    });
    // SAFETY: the process ends here, whatever state another thread has left the library in.
    unsafe { (library.abort)(library.world, status) };
    signal_hook::low_level::exit(status)
}
