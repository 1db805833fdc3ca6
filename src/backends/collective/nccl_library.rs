//! NCCL or RCCL, loaded at run time.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::error::{Error, Result};
use crate::os::shared_library::{check_is_whole, file_that_holds, loader_message};
use crate::report::CollectiveLibrary;
use crate::system::Vendor;
use crate::watchdog::{self, Call};

pub(super) type Code = c_int;
/// A communicator or a stream.
pub(super) type Handle = usize;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct UniqueId(pub [u8; 128]);

const SECRET_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASS", "CREDENTIAL", "_KEY"];
const MAX_FILE_BYTES: u64 = 1 << 20;

static LOAD: Call = Call::of_driver("loading NCCL");

/// Declares a table of functions, each with its symbol. `cargo xtask headers` reads the rows.
macro_rules! functions {
    ($table:ident { $($field:ident: fn($($argument:ty),*) $(-> $output:ty)? = $symbol:literal;)* }) => {
        pub(super) struct $table {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> functions!(@output $($output)?),)*
        }

        impl $table {
            /// Fails with the first symbol that the library lacks. It must stay loaded.
            fn bind(library: &Library) -> Result<Self, &'static str> {
                // SAFETY: each row has the signature of `nccl.h`.
                unsafe { Ok(Self { $($field: *library.get($symbol.as_bytes()).map_err(|_| $symbol)?,)* }) }
            }
        }
    };
    (@output) => { Code };
    (@output $output:ty) => { $output };
}

functions!(Api {
    get_version: fn(*mut c_int) = "ncclGetVersion";
    get_unique_id: fn(*mut UniqueId) = "ncclGetUniqueId";
    init_rank: fn(*mut Handle, c_int, UniqueId, c_int) = "ncclCommInitRank";
    group_start: fn() = "ncclGroupStart";
    group_end: fn() = "ncclGroupEnd";
    all_reduce: fn(u64, u64, usize, c_int, c_int, Handle, Handle) = "ncclAllReduce";
    reduce_scatter: fn(u64, u64, usize, c_int, c_int, Handle, Handle) = "ncclReduceScatter";
    all_gather: fn(u64, u64, usize, c_int, Handle, Handle) = "ncclAllGather";
    broadcast: fn(u64, u64, usize, c_int, c_int, Handle, Handle) = "ncclBroadcast";
    reduce: fn(u64, u64, usize, c_int, c_int, c_int, Handle, Handle) = "ncclReduce";
    send: fn(u64, usize, c_int, c_int, Handle, Handle) = "ncclSend";
    receive: fn(u64, usize, c_int, c_int, Handle, Handle) = "ncclRecv";
    get_async_error: fn(Handle, *mut Code) = "ncclCommGetAsyncError";
    abort: fn(Handle) = "ncclCommAbort";
    destroy: fn(Handle) = "ncclCommDestroy";
    error_string: fn(Code) -> *const c_char = "ncclGetErrorString";
});

functions!(Since213 {
    last_error: fn(Handle) -> *const c_char = "ncclGetLastError";
});

pub(crate) struct Nccl {
    pub description: CollectiveLibrary,
    /// As `ncclGetVersion` gives it.
    pub version: i32,
    pub(super) api: Api,
    newer: Option<Since213>,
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
        let library = std::mem::ManuallyDrop::new(library.map_err(|error| loader_message(&error))?);
        let lacks =
            |symbol| format!("{} is no {name} of 2.7 or later: it lacks {symbol}", path.display());
        let (api, mut number) = (Api::bind(&library).map_err(lacks)?, 0);
        // SAFETY: it writes one `int`.
        unsafe { (api.get_version)(&mut number) };
        // Up to 2.8, the minor number had one digit.
        let (major, rest) = if number < 10_000 {
            (number / 1000, number % 1000)
        } else {
            (number / 10_000, number % 10_000)
        };
        let version = format!("{name} {major}.{}.{}", rest / 100, rest % 100);
        let file =
            file_that_holds(api.get_version as usize).unwrap_or_else(|| path.display().to_string());
        Ok(Self {
            description: CollectiveLibrary {
                path: file,
                version,
                settings: settings(name),
                transports: Vec::new(),
            },
            version: number,
            api,
            newer: Since213::bind(&library).ok(),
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
            let texts = [
                Some((self.api.error_string)(code)),
                self.newer.as_ref().map(|api| (api.last_error)(0)),
            ];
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

/// The variables of the library's files, with those that overrule others last.
fn configured(name: &str) -> impl Iterator<Item = (String, String)> {
    let file = format!("{}.conf", name.to_lowercase());
    let in_home = || Some(Path::new(&std::env::var_os("HOME")?).join(format!(".{file}")));
    let own = std::env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let paths = [Some(Path::new("/etc").join(&file)), own.or_else(in_home)];
    let read = |path: PathBuf| crate::input::read(&path, MAX_FILE_BYTES).ok();
    paths.into_iter().flatten().filter(|path| path.is_file()).filter_map(read).flat_map(|text| {
        let pairs = text.lines().rev().filter_map(|line| line.split_once('='));
        Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into())))
    })
}

fn settings(name: &str) -> BTreeMap<String, String> {
    let is_shown = |name: &str| {
        (name.starts_with("NCCL_") || name.starts_with("RCCL_"))
            && !SECRET_WORDS.iter().any(|word| name.contains(word))
            && !super::log::sets(name)
    };
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into()));
    configured(name).chain(variables).filter(|(name, _)| is_shown(name)).collect()
}
