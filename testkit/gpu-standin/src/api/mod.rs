//! The exported functions. Their callers vouch for pointers as they would to the real libraries.

mod common;
mod cuda;
mod file;
mod hip;
mod hsa;
mod nccl;
mod nccl_messages;
mod shared;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::shared::Shareable;
use crate::config::Vendor;
use crate::failure::{Code, Result};
use crate::machine::Machine;

type Locked<'a> = MutexGuard<'a, Option<Machine>>;

static MACHINE: Mutex<Option<Machine>> = Mutex::new(None);

fn start(vendor: Vendor, flags: u32) -> i32 {
    let mut machine = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let started = match &*machine {
        _ if flags != 0 => Err(Code::InvalidValue.misuse("the flags must be zero")),
        Some(running) if running.model.vendor == vendor => Ok(()),
        Some(_) => Err(Code::NoDevice.into()),
        None => Machine::start(vendor).map(|started| *machine = Some(started)),
    };
    drop(hang_if_stuck(machine, if vendor == Vendor::Amd { "hipInit" } else { "cuInit" }));
    started.map_or_else(|failure| failure.report("starting"), |()| 0)
}

/// Never returns if `name` is the configured stuck call. Other calls go on meanwhile.
fn hang_if_stuck<'a>(machine: Locked<'a>, name: &str) -> Locked<'a> {
    if machine.as_ref().is_none_or(|it| it.model.config.stuck_call.as_deref() != Some(name)) {
        return machine;
    }
    drop(machine);
    loop {
        std::thread::park();
    }
}

fn call(name: &str, body: impl FnOnce(&mut Machine) -> Result) -> i32 {
    let mut machine = hang_if_stuck(MACHINE.lock().unwrap_or_else(PoisonError::into_inner), name);
    let vendor = if name.starts_with("hip") || name.starts_with("hsa") {
        Vendor::Amd
    } else {
        Vendor::Nvidia
    };
    let machine = machine.as_mut().filter(|machine| machine.model.vendor == vendor);
    let result = machine.ok_or_else(|| Code::NotInitialized.misuse("the driver was not started"));
    result.and_then(body).map_or_else(|failure| failure.report(name), |()| 0)
}

/// A pointer that a function writes its answer through.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| Code::InvalidValue.misuse("the answer has nowhere to go"))?.write(value);
    Ok(())
}

/// Exports each function under all its names. Its body has the machine under the first name given.
macro_rules! export {
    ($machine:ident; $($($name:ident)|+ ($($parameters:tt)*) $body:block)+) => {
        $(export!(@each $machine [$($name)+] ($($parameters)*) $body);)+
    };
    (@each $machine:ident [$($name:ident)+] $parameters:tt $body:block) => {
        $(export!(@one $machine $name $parameters $body);)+
    };
    (@one $machine:ident $name:ident $parameters:tt $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> i32 {
            super::call(stringify!($name), |$machine| $body)
        }
    };
}
use export;
