//! NCCL or RCCL, loaded at run time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::error::{Error, Result};
use crate::os::shared_library::{check_is_whole, file_that_holds};
use crate::report::CollectiveLibrary;
use crate::system::Vendor;
use crate::watchdog::{self, Call};

pub(super) type Code = c_int;
/// A communicator, a stream or a buffer.
pub(super) type Pointer = usize;
type Reduce = unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> Code;
type Message = unsafe extern "C" fn(Pointer, usize, c_int, c_int, Pointer, Pointer) -> Code;
type Text<T> = unsafe extern "C" fn(T) -> *const c_char;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct UniqueId(pub [u8; 128]);

/// The first with `ncclSend`.
const LEAST_VERSION: c_int = 2700;
const SECRET_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASS", "CREDENTIAL", "_KEY"];
static LOAD: Call = Call::of_driver("loading NCCL");

pub(crate) struct Nccl {
    pub description: CollectiveLibrary,
    pub(super) get_unique_id: unsafe extern "C" fn(*mut UniqueId) -> Code,
    pub(super) init_rank: unsafe extern "C" fn(*mut Pointer, c_int, UniqueId, c_int) -> Code,
    pub(super) group_start: unsafe extern "C" fn() -> Code,
    pub(super) group_end: unsafe extern "C" fn() -> Code,
    pub(super) all_reduce: Reduce,
    pub(super) reduce_scatter: Reduce,
    pub(super) all_gather:
        unsafe extern "C" fn(Pointer, Pointer, usize, c_int, Pointer, Pointer) -> Code,
    /// It has the root where the others have the reduction.
    pub(super) broadcast: Reduce,
    pub(super) reduce: unsafe extern "C" fn(
        Pointer,
        Pointer,
        usize,
        c_int,
        c_int,
        c_int,
        Pointer,
        Pointer,
    ) -> Code,
    pub(super) send: Message,
    pub(super) receive: Message,
    pub(super) get_async_error: unsafe extern "C" fn(Pointer, *mut Code) -> Code,
    pub(super) abort: unsafe extern "C" fn(Pointer) -> Code,
    pub(super) destroy: unsafe extern "C" fn(Pointer) -> Code,
    error_string: Text<Code>,
    last_error: Option<Text<Pointer>>,
}

impl Nccl {
    /// Loads the one that a job would: that at `path`, the active Python environment's, or the system's.
    pub(crate) fn load(path: Option<&Path>, vendor: Vendor) -> Result<&'static Self> {
        let (name, files) = match vendor {
            Vendor::Amd => (
                "RCCL",
                ["torch/lib/librccl.so", "librccl.so.1", "/opt/rocm/lib/librccl.so.1"].as_slice(),
            ),
            _ => ("NCCL", ["nvidia/nccl/lib/libnccl.so.2", "libnccl.so.2"].as_slice()),
        };
        let open = |path: &Path| {
            watchdog::guard(&LOAD, || Self::open(path, name))
                .map(|nccl| &*Box::leak(Box::new(nccl)))
        };
        if let Some(path) = path {
            return open(path).map_err(|why| Error::input(format!("--nccl-lib: {why}")));
        }
        // One that is there and broken must not be passed over, since the job would meet it.
        if let Some(path) =
            site_packages().map(|folder| folder.join(files[0])).find(|path| path.exists())
        {
            return open(&path).map_err(Error::unavailable);
        }
        let mut reasons = Vec::new();
        let found = files[1..]
            .iter()
            .find_map(|file| open(file.as_ref()).map_err(|why| reasons.push(why)).ok());
        found.ok_or_else(|| {
            Error::unavailable(format!(
                "found no {name}, in the active Python environment or the system; name it with --nccl-lib\n  {}",
                reasons.join("\n  ")
            ))
        })
    }

    fn open(path: &Path, name: &str) -> Result<Self, String> {
        check_is_whole(path)?;
        // SAFETY: loading runs the library's initialisers, which is what the user asked for.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let library = library.map_err(|error| {
            std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
        })?;
        let library = std::mem::ManuallyDrop::new(library);
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: each has the signature of `nccl.h`, and the library stays loaded.
                unsafe { library.get($name.as_bytes()) }
                    .map(|found| *found)
                    .map_err(|_| format!("{} is no {name}: it lacks {}", path.display(), $name))
            };
        }
        let (get_version, mut number): (unsafe extern "C" fn(*mut c_int) -> Code, _) =
            (function!("ncclGetVersion")?, 0);
        // SAFETY: it writes one `int`.
        unsafe { get_version(&mut number) };
        // Up to 2.8, the minor number had one digit.
        let (major, rest) = if number < 10_000 {
            (number / 1000, number % 1000)
        } else {
            (number / 10_000, number % 10_000)
        };
        let version = format!("{name} {major}.{}.{}", rest / 100, rest % 100);
        if number < LEAST_VERSION {
            return Err(format!("{} is {version}, and busmark needs 2.7 or later", path.display()));
        }
        let file =
            file_that_holds(get_version as usize).unwrap_or_else(|| path.display().to_string());
        Ok(Self {
            description: CollectiveLibrary {
                path: file,
                version,
                settings: settings(),
                transports: Vec::new(),
            },
            get_unique_id: function!("ncclGetUniqueId")?,
            init_rank: function!("ncclCommInitRank")?,
            group_start: function!("ncclGroupStart")?,
            group_end: function!("ncclGroupEnd")?,
            all_reduce: function!("ncclAllReduce")?,
            reduce_scatter: function!("ncclReduceScatter")?,
            all_gather: function!("ncclAllGather")?,
            broadcast: function!("ncclBroadcast")?,
            reduce: function!("ncclReduce")?,
            send: function!("ncclSend")?,
            receive: function!("ncclRecv")?,
            get_async_error: function!("ncclCommGetAsyncError")?,
            abort: function!("ncclCommAbort")?,
            destroy: function!("ncclCommDestroy")?,
            error_string: function!("ncclGetErrorString")?,
            last_error: function!("ncclGetLastError").ok(),
        })
    }

    /// Makes a call under the watchdog.
    #[inline(always)]
    pub(super) fn call(&self, call: &'static Call, make: impl FnOnce() -> Code) -> Result<()> {
        match watchdog::guard(call, make) {
            0 => Ok(()),
            code => Err(Error::failed(format!("{} failed: {}", call.name, self.explain(code)))),
        }
    }

    #[cold]
    fn explain(&self, code: Code) -> String {
        // SAFETY: both give null or a C string that outlives this call, and the second takes null.
        let texts = unsafe {
            let texts = [Some((self.error_string)(code)), self.last_error.map(|last| last(0))];
            texts.map(|text| {
                text.filter(|text| !text.is_null())
                    .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
            })
        };
        // What follows in brackets only advises to turn its log on.
        let texts = texts
            .iter()
            .flatten()
            .filter_map(|text| text.split(" (run with").next())
            .map(str::trim);
        Vec::from_iter(texts.filter(|text| !text.is_empty())).join("; ")
    }
}

/// Those of the active environment, and then those of the first `python3` on the path.
fn site_packages() -> impl Iterator<Item = PathBuf> {
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().find_map(std::env::var_os).map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let first = std::env::split_paths(&path).find(|folder| folder.join("python3").exists());
    let prefixes = active.or(first.and_then(|folder| Some(folder.parent()?.to_owned())));
    let versions = prefixes
        .into_iter()
        .flat_map(|prefix| std::fs::read_dir(prefix.join("lib")))
        .flatten()
        .flatten();
    versions.flat_map(|version| {
        ["site-packages", "dist-packages"].map(|name| version.path().join(name))
    })
}

fn settings() -> BTreeMap<String, String> {
    let is_shown = |name: &str| {
        (name.starts_with("NCCL_") || name.starts_with("RCCL_"))
            && !SECRET_WORDS.iter().any(|word| name.contains(word))
            && !super::NcclLog::sets(name)
    };
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into()));
    variables.filter(|(name, _)| is_shown(name)).collect()
}
