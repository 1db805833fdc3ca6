//! libibverbs, loaded at run time.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

use super::abi::*;
use crate::error::{Error, Result};
use crate::watchdog::{Call, guarded};

const FILE: &str = "libibverbs.so.1";

/// Declares the table. An optional function is `None` in a library from before it.
macro_rules! table {
    ($($name:ident: fn($($argument:ty),*) $(-> $output:ty)?;)+
     #[optional] { $($newer:ident: fn($($newer_argument:ty),*) -> $newer_output:ty;)+ }) => {
        pub(super) struct Verbs {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $output)?,)+
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_output>,)+
        }

        impl Verbs {
            #[allow(unused_parens, reason = "they make a missing output the unit type")]
            fn bind(library: &'static Library) -> Result<Self> {
                Ok(Self {
                    $($name: {
                        static CALL: Call = Call::of_driver(stringify!($name));
                        let lacking = || Error::failed(format!("{FILE} has no {}", CALL.name));
                        let found = symbol(library, CALL.name).ok_or_else(lacking)?;
                        guarded!(&CALL, found, fn($($argument),*) -> ($($output)?))
                    },)+
                    $($newer: {
                        static CALL: Call = Call::of_driver(stringify!($newer));
                        symbol(library, CALL.name).map(|found| -> unsafe extern "C" fn($($newer_argument),*) -> $newer_output {
                            guarded!(&CALL, found, fn($($newer_argument),*) -> $newer_output)
                        })
                    },)+
                })
            }
        }
    };
}

table! {
    ibv_get_device_list: fn(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list: fn(*mut *mut ibv_device);
    ibv_get_device_name: fn(*mut ibv_device) -> *const c_char;
    ibv_open_device: fn(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device: fn(*mut ibv_context) -> c_int;
    ibv_query_device: fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port: fn(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_gid: fn(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
    ibv_query_pkey: fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_alloc_pd: fn(*mut ibv_context) -> *mut ibv_pd;
    ibv_reg_mr: fn(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;
    ibv_create_cq: fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq: fn(*mut ibv_cq) -> c_int;
    ibv_create_qp: fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp: fn(*mut ibv_qp) -> c_int;
    #[optional] {
        ibv_reg_mr_iova2: fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
        ibv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
        ibv_query_ece: fn(*mut ibv_qp, *mut ibv_ece) -> c_int;
        ibv_set_ece: fn(*mut ibv_qp, *mut ibv_ece) -> c_int;
    }
}

fn symbol<F: Copy>(library: &'static Library, name: &str) -> Option<F> {
    // SAFETY: only the table asks, with the header's signatures; the library is never unloaded.
    unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol)
}

impl Verbs {
    pub(super) fn get() -> Result<&'static Self> {
        static VERBS: OnceLock<Result<Verbs>> = OnceLock::new();
        let load = || {
            // SAFETY: the system's RDMA library, whose initialisers are meant to run on loading.
            let library = unsafe { Library::new(FILE) }.map_err(|error| {
                let why = crate::os::shared_library::loader_message(&error);
                Error::failed(format!(
                    "RDMA needs {FILE}, which cannot be loaded ({why}); install rdma-core (on \
                     Debian, libibverbs1 and ibverbs-providers)"
                ))
            })?;
            Self::bind(Box::leak(Box::new(library)))
        };
        VERBS.get_or_init(load).as_ref().map_err(Error::clone)
    }
}

/// What a call returned that gives null and sets `errno` when it fails.
pub(super) fn created<T>(object: *mut T) -> std::io::Result<*mut T> {
    if object.is_null() { Err(std::io::Error::last_os_error()) } else { Ok(object) }
}

/// What a call returned that gives an error number, or in some providers -1 and `errno`.
pub(super) fn succeeded(code: c_int) -> std::io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(std::io::Error::last_os_error()),
        code => Err(std::io::Error::from_raw_os_error(code.saturating_abs())),
    }
}
