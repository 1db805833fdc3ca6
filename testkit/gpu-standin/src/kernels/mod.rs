//! Host versions of the kernels in `kernels/`, run from their real arguments.

mod gate;
mod integrity;
mod latency;
mod movers;
mod operands;
mod pattern;
mod sweep;
mod timing;

use std::ffi::c_void;

use crate::config::Vendor;
use crate::failure::{Code, Result, require};
use crate::machine::Machine;
use crate::model::Model;
use crate::schedule::Action;
use crate::work::{Work, endless};

/// Reads a launch's arguments, and gives the work that it stands for.
type Kernel = fn(&Launch) -> Result<Work>;

/// By the start of their names. To add a kernel, add a row.
const KERNELS: &[(&str, Kernel)] = &[
    ("gate", gate::gate),
    ("fill", integrity::fill),
    ("check", integrity::check),
    ("operands_fill", operands::fill),
    ("operands_check", operands::check),
    ("sweep", sweep::sweep),
    ("read_u", movers::route::<1, 0>),
    ("write_u", movers::route::<0, 1>),
    ("copy_u", movers::route::<1, 1>),
    ("add_u", movers::route::<2, 1>),
    ("table_w", movers::table),
    ("bulk_copy", movers::bulk_copy),
    ("bulk_chase", latency::chase),
    ("split_copy", movers::split_copy),
    ("on_chip_read", movers::on_chip::<1, 0>),
    ("on_chip_write", movers::on_chip::<0, 1>),
    ("ping_pong", latency::ping_pong),
    ("chase", latency::chase),
    ("empty", timing::empty),
    ("read_clock", timing::read_clock),
];

#[derive(Clone)]
pub struct Function {
    name: String,
    kernel: Kernel,
    most_threads: u32,
    pub most_shared_bytes: u32,
}

impl Function {
    pub fn new(name: &str, most_threads: u32, model: &Model) -> Result<Self> {
        let row = KERNELS.iter().find(|(start, _)| name.starts_with(start));
        let unknown = || Code::NotFound.misuse(format!("the stand-in cannot run kernel {name}"));
        let most_shared_bytes = if model.vendor == Vendor::Amd { 64 << 10 } else { 48 << 10 };
        Ok(Self {
            name: name.into(),
            kernel: row.ok_or_else(unknown)?.1,
            most_threads,
            most_shared_bytes,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub rows: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The compute units that the stream may use.
    pub units: u32,
}

struct Launch<'a> {
    name: &'a str,
    grid: Grid,
    arguments: *const *const c_void,
}

impl Launch<'_> {
    /// Kernels ask only for the arguments that their source declares.
    fn argument<T: bytemuck::Pod>(&self, index: usize) -> T {
        // SAFETY: the caller of `launch` vouches for a pointer to each of those.
        unsafe { self.arguments.add(index).read().cast::<T>().read_unaligned() }
    }

    /// The number in the kernel's name after `key`.
    fn number(&self, key: &str) -> Result<u64> {
        let digits = self.name.split_once(key).and_then(|(_, rest)| rest.split('_').next());
        let number = digits.and_then(|digits| digits.parse().ok());
        number.ok_or_else(|| Code::NotFound.misuse(format!("no {key} in {}", self.name)))
    }
}

/// # Safety
/// `arguments` has a pointer to each of the kernel's arguments.
pub unsafe fn launch(
    machine: &mut Machine,
    function: usize,
    grid: Grid,
    stream: usize,
    arguments: *const *const c_void,
) -> Result {
    let gpu = machine.current()?;
    let Function { name, kernel, most_threads, most_shared_bytes } =
        machine.functions.get(gpu, function)?.clone();
    let Grid { blocks, rows, threads, shared_bytes, .. } = grid;
    require!(
        threads <= most_threads,
        InvalidValue,
        "a block of {threads} threads is too large for {name}"
    );
    require!(threads > 0 && blocks > 0 && rows > 0, InvalidValue, "the grid is empty");
    let most_blocks = match machine.model.vendor {
        Vendor::Nvidia => i32::MAX as u32,
        Vendor::Amd => u32::MAX / threads,
    };
    require!(blocks <= most_blocks && rows <= 65_535, InvalidValue, "the grid is too large");
    require!(
        shared_bytes <= most_shared_bytes,
        InvalidValue,
        "{name} may not have {shared_bytes} shared bytes"
    );
    require!(!arguments.is_null(), InvalidValue, "{name} has no arguments");
    let work = kernel(&Launch { name: &name, grid, arguments })?;
    let work = match &machine.model.config.hang {
        Some(hang) if hang.gpu == gpu && name.starts_with(&hang.kernel) => {
            endless(hang.keeps_working.then_some(work))
        }
        _ => work,
    };
    machine.submit(stream, Action::Run(format!("kernel {name}"), work))
}
