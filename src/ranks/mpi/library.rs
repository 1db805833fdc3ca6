//! An MPI library, loaded at run time, in any of the three binary interfaces.

use std::ffi::{c_char, c_int, c_void};
use std::path::Path;

use libloading::os::unix::{self as dl, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};

use crate::os::shared_library::file_that_holds;
use crate::system::Vendor;

/// A communicator, type or request. MPICH's have 32 bits, and 64-bit little-endian machines pass
/// and store those as the low half of a word.
pub(crate) type Handle = usize;
pub(super) const THREAD_SINGLE: c_int = 0;
/// More than any library's longest version or error string.
const TEXT_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Abi {
    OpenMpi,
    Mpich,
    Standard,
}

impl Abi {
    pub(super) fn name(self) -> &'static str {
        ["openmpi", "mpich", "standard"][self as usize]
    }

    fn of(library: &dl::Library) -> Self {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the standard's signature, and it may be called before `MPI_Init`.
        unsafe {
            type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
            symbol::<GetVersion>(library, "MPI_Abi_get_version")
                .map(|get| get(&mut major, &mut minor))
        };
        // MPICH's own interface has that function too, and answers -1.
        // A wrapper may have opened the real library itself, rather than linked to it.
        let world = |library| address_of(library, "ompi_mpi_comm_world");
        match world(library).or(world(&dl::Library::this())) {
            _ if major >= 1 => Self::Standard,
            Some(_) => Self::OpenMpi,
            None => Self::Mpich,
        }
    }
}

type SendNow = unsafe extern "C" fn(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int;
/// Its last argument is a status or a request.
type Post =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;

pub(crate) struct Library {
    pub(super) abi: Abi,
    pub(super) path: String,
    pub(super) world: Handle,
    pub(super) byte: Handle,
    pub(super) errors_return: Handle,
    pub(super) status_ignore: usize,
    pub any_source: c_int,
    pub(super) truncation_class: c_int,
    pub(super) thread_funneled: c_int,
    pub(super) init_thread:
        unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, *mut c_int) -> c_int,
    pub(super) finalize: unsafe extern "C" fn() -> c_int,
    pub(super) abort: unsafe extern "C" fn(Handle, c_int) -> c_int,
    pub(super) comm_rank: Query,
    pub(super) comm_size: Query,
    pub(super) set_errhandler: unsafe extern "C" fn(Handle, Handle) -> c_int,
    pub(super) send: SendNow,
    pub(super) ssend: SendNow,
    pub(super) recv: Post,
    pub(super) isend: Post,
    pub(super) irecv: Post,
    pub(super) ibcast:
        unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, Handle, *mut Handle) -> c_int,
    pub(super) iprobe: unsafe extern "C" fn(c_int, c_int, Handle, *mut c_int, usize) -> c_int,
    pub(super) wait: unsafe extern "C" fn(*mut Handle, usize) -> c_int,
    pub(super) test: unsafe extern "C" fn(*mut Handle, *mut c_int, usize) -> c_int,
    pub(super) cancel: unsafe extern "C" fn(*mut Handle) -> c_int,
    pub(super) error_class: unsafe extern "C" fn(c_int, *mut c_int) -> c_int,
    error_string: unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int,
    library_version: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int,
}

/// # Safety
/// `T` is the symbol's type, and the library stays loaded while it is used.
pub(super) unsafe fn symbol<T: Copy>(library: &dl::Library, name: &str) -> Option<T> {
    // SAFETY: the caller vouches for the type.
    unsafe { library.get::<T>(name.as_bytes()) }.ok().map(|found| *found)
}

pub(super) fn address_of(library: &dl::Library, name: &str) -> Option<usize> {
    // SAFETY: the address is only looked at.
    unsafe { symbol::<*mut c_void>(library, name) }.map(|address| address as usize)
}

fn open(path: &Path, flags: c_int) -> Result<dl::Library, String> {
    // SAFETY: loading runs the library's initialisers, which is what the user asked for.
    unsafe { dl::Library::open(Some(path), RTLD_NOW | flags) }
        .map_err(|error| crate::os::shared_library::loader_message(&error))
}

/// With GPU support switched on, Cray's MPICH aborts unless its transport library is in the process.
pub(super) fn load_cray_gpu_transport() -> Result<(), String> {
    let is_on = std::env::var("MPICH_GPU_SUPPORT_ENABLED").is_ok_and(|value| value == "1");
    let is_cray = ["CRAY_MPICH_DIR", "CRAY_MPICH_VERSION"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    if !is_on || !is_cray {
        return Ok(());
    }
    let root = std::env::var_os("CRAY_MPICH_ROOTDIR").map(|root| Path::new(&root).join("gtl/lib"));
    let mut reasons = Vec::new();
    for name in ["libmpi_gtl_cuda.so", "libmpi_gtl_hsa.so"] {
        for path in root.iter().map(|folder| folder.join(name)).chain([name.into()]) {
            match open(&path, RTLD_GLOBAL) {
                Ok(library) => {
                    std::mem::forget(library);
                    return Ok(());
                }
                Err(why) => reasons.push(why),
            }
        }
    }
    Err(format!(
        "MPICH_GPU_SUPPORT_ENABLED is 1, and Cray's GPU transport library does not load; put its \
         folder in LD_LIBRARY_PATH, or unset the variable\n  {}",
        reasons.join("\n  ")
    ))
}

impl Library {
    /// The interface of the MPI library at `path`, if one is there.
    pub(super) fn abi_at(path: &Path) -> Option<Abi> {
        let trial = open(path, RTLD_LOCAL).ok()?;
        let abi = address_of(&trial, "MPI_Init").map(|_| Abi::of(&trial));
        // Some libraries leave handlers behind that must not be unloaded.
        std::mem::forget(trial);
        abi
    }

    /// Loads it for good, unless it has another implementation's interface than `wanted`.
    pub(super) fn load(path: &Path, wanted: Option<Abi>) -> Result<Self, String> {
        // Until it is known to be the right one, its symbols must not shadow another's.
        let trial = open(path, RTLD_LOCAL)?;
        let lacks = |name: &str| format!("{} is no MPI library: it lacks {name}", path.display());
        let entry = address_of(&trial, "MPI_Init").ok_or_else(|| lacks("MPI_Init"))?;
        let abi = Abi::of(&trial);
        if wanted.is_some_and(|wanted| abi != wanted && abi != Abi::Standard) {
            return Err(format!("{} has the {} interface", path.display(), abi.name()));
        }
        std::mem::forget(open(path, RTLD_GLOBAL)?);
        // Looking in the whole process lets a preloaded profiler or wrapper have its turn.
        let process = dl::Library::this();
        let object = |name| address_of(&process, name).ok_or_else(|| lacks(name));
        let (world, byte, errors_return) = match abi {
            Abi::Standard => (0x101, 0x247, 0x143),
            Abi::Mpich => (0x4400_0000, 0x4c00_010d, 0x5400_0001),
            Abi::OpenMpi => (
                object("ompi_mpi_comm_world")?,
                object("ompi_mpi_byte")?,
                object("ompi_mpi_errors_return")?,
            ),
        };
        let (status_ignore, any_source, truncation_class) =
            if abi == Abi::Mpich { (1, -2, 14) } else { (0, -1, 15) };
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: each field has the standard's signature, and the library stays loaded.
                unsafe { symbol(&process, $name) }.ok_or_else(|| lacks($name))?
            };
        }
        Ok(Self {
            abi,
            path: file_that_holds(entry).unwrap_or_else(|| path.display().to_string()),
            world,
            byte,
            errors_return,
            status_ignore,
            any_source,
            truncation_class,
            thread_funneled: if abi == Abi::Standard { 1024 } else { 1 },
            init_thread: function!("MPI_Init_thread"),
            finalize: function!("MPI_Finalize"),
            abort: function!("MPI_Abort"),
            comm_rank: function!("MPI_Comm_rank"),
            comm_size: function!("MPI_Comm_size"),
            set_errhandler: function!("MPI_Comm_set_errhandler"),
            send: function!("MPI_Send"),
            ssend: function!("MPI_Ssend"),
            recv: function!("MPI_Recv"),
            isend: function!("MPI_Isend"),
            irecv: function!("MPI_Irecv"),
            ibcast: function!("MPI_Ibcast"),
            iprobe: function!("MPI_Iprobe"),
            wait: function!("MPI_Wait"),
            test: function!("MPI_Test"),
            cancel: function!("MPI_Cancel"),
            error_class: function!("MPI_Error_class"),
            error_string: function!("MPI_Error_string"),
            library_version: function!("MPI_Get_library_version"),
        })
    }

    pub(super) fn version(&self) -> String {
        first_line(&self.full_version())
    }

    pub(super) fn full_version(&self) -> String {
        // SAFETY: the buffer is as long as any library asks for.
        written_text(|text, length| unsafe { (self.library_version)(text, length) })
    }

    pub(super) fn explain(&self, code: c_int) -> String {
        // SAFETY: as in `full_version`.
        first_line(&written_text(|text, length| unsafe { (self.error_string)(code, text, length) }))
    }

    /// Whether it says that it takes pointers into this vendor's GPUs. Ask after `MPI_Init`.
    pub(crate) fn takes_gpu_memory(&self, vendor: Vendor) -> bool {
        let queries: &[&str] = match vendor {
            Vendor::Amd => &["MPIX_Query_rocm_support", "MPIX_Query_hip_support"],
            _ => &["MPIX_Query_cuda_support"],
        };
        let says_yes = |name: &&str| {
            // SAFETY: these extensions take nothing and return a flag.
            unsafe {
                symbol::<unsafe extern "C" fn() -> c_int>(&dl::Library::this(), name)
                    .is_some_and(|query| query() == 1)
            }
        };
        // Cray's MPICH and MVAPICH are switched by the environment.
        let switches = ["MPICH_GPU_SUPPORT_ENABLED", "MV2_USE_CUDA", "MV2_USE_ROCM"];
        let is_on = |name: &&str| std::env::var(name).is_ok_and(|value| value == "1");
        queries.iter().any(says_yes) || (self.abi != Abi::OpenMpi && switches.iter().any(is_on))
    }
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

fn written_text(write: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let mut text = vec![0u8; TEXT_BYTES + 1];
    write(text.as_mut_ptr().cast(), &mut 0);
    String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
