//! Finding, loading and starting a vendor's library, and saying why that failed.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;

use super::cuda::Cuda;
use super::driver::{Api, Code, Dialect, Driver, NO_DEVICE};
use super::hip::Hip;
use crate::system::{RuntimeCause, RuntimeFailure, Vendor};
use crate::watchdog::{self, Call};

static LOAD: Call = Call::of_driver("loading the GPU runtime");

/// How to load one vendor's library.
pub(super) struct Loader {
    pub vendor: Vendor,
    pub names: &'static [&'static str],
    /// Where to look if the dynamic linker finds none of them that works.
    pub folders: fn() -> Vec<PathBuf>,
    /// Its column of names in [`Api`].
    pub column: usize,
    pub dialect: fn(&'static Library) -> Result<Box<dyn Dialect>, String>,
    /// The errors from starting it that have a cause of their own.
    pub causes: &'static [(Code, RuntimeCause)],
}

/// The first library that loads and has a device, and why each before it did not.
pub(super) struct Loaded {
    pub driver: Option<Driver>,
    pub failures: Vec<RuntimeFailure>,
}

impl Loaded {
    pub(super) fn get() -> &'static Self {
        static LOADED: OnceLock<Loaded> = OnceLock::new();
        LOADED.get_or_init(|| {
            let mut failures = Vec::new();
            let load = |loader: &Loader| loader.load().map_err(|why| failures.push(why)).ok();
            let driver = [Cuda::LOADER, Hip::LOADER].iter().find_map(load);
            Self { driver, failures }
        })
    }
}

impl Loader {
    /// If no candidate works, the failure is that of the one that came furthest.
    fn load(&self) -> Result<Driver, RuntimeFailure> {
        let absent = format!("{} cannot be loaded", self.names[0]);
        let mut furthest = (RuntimeCause::NotInstalled, absent);
        for folder in [PathBuf::new()].into_iter().chain((self.folders)()) {
            for name in self.names {
                match self.load_from(&folder.join(name)) {
                    Ok(driver) => return Ok(driver),
                    Err(failure) if failure.0 > furthest.0 => furthest = failure,
                    Err(_) => (),
                }
            }
        }
        Err(RuntimeFailure::new(self.vendor, furthest.0, furthest.1))
    }

    fn load_from(&self, path: &Path) -> Result<Driver, (RuntimeCause, String)> {
        let name = path.display();
        let unloadable = |cause, why| (cause, format!("{name} cannot be loaded: {why}"));
        crate::os::shared_library::check_is_whole(path)
            .map_err(|why| unloadable(RuntimeCause::Unloadable, why))?;
        // SAFETY: a vendor's runtime, whose initialisers are meant to run on loading.
        let library =
            watchdog::guard(&LOAD, || unsafe { Library::new(path) }).map_err(|error| {
                let why = crate::os::shared_library::loader_message(&error);
                // dlerror has no codes. It starts with the file at fault, which may be a dependency.
                let is_absent = why.starts_with(&format!("{name}: cannot open shared object"))
                    && !why.ends_with("Permission denied");
                let cause =
                    if is_absent { RuntimeCause::NotInstalled } else { RuntimeCause::Unloadable };
                unloadable(cause, why)
            })?;
        let started = self.bind(library).and_then(|driver| self.start(driver));
        started.map_err(|(cause, why)| (cause, format!("{name} is there, but {why}")))
    }

    fn bind(&self, library: Library) -> Result<Driver, (RuntimeCause, String)> {
        let owner = Box::into_raw(Box::new(library));
        // SAFETY: it is freed only below, when nothing that was bound from it is kept.
        let library = unsafe { &*owner };
        let api = Api::bind(library, self.column);
        let bound = api.and_then(|api| Ok((api, (self.dialect)(library)?)));
        let (api, dialect) = bound.map_err(|why| {
            // Left loaded, its dependencies would be taken for those of the next candidate.
            // SAFETY: it came from `Box::into_raw`, and `library` is not used again.
            drop(unsafe { Box::from_raw(owner) });
            (RuntimeCause::TooOld, why)
        })?;
        Ok(Driver { vendor: self.vendor, api, dialect, device_count: 0, library })
    }

    fn start(&self, driver: Driver) -> Result<Driver, (RuntimeCause, String)> {
        let no_device = || (RuntimeCause::NoDevice, "it has no device".to_owned());
        let check = |doing, code| {
            let known = self.causes.iter().find(|(known, _)| *known == code);
            let cause = known.map_or(RuntimeCause::Error, |&(_, cause)| cause);
            match code {
                NO_DEVICE => Err(no_device()),
                _ => driver.check(doing, code).map_err(|error| (cause, error.to_string())),
            }
        };
        // SAFETY: no flags.
        check("starting it", unsafe { (driver.api.init)(0) })?;
        let mut count = 0;
        // SAFETY: it writes one `int`.
        check("counting devices", unsafe { (driver.api.device_count)(&mut count) })?;
        if count > 0 {
            Ok(Driver { device_count: count as u32, ..driver })
        } else {
            Err(no_device())
        }
    }
}
