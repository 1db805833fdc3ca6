//! The functions that only CUDA has.

use std::ffi::c_char;

use super::{Out, common, export, put};
use crate::config::Vendor;
use crate::failure::{Code, NAMES, require};

/// A context's handle is its GPU's ordinal and this.
const FIRST_CONTEXT: usize = 5 << 40;
const MOST_SHARED_BYTES: i32 = 227 << 10;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> i32 {
    super::start(Vendor::Nvidia, flags)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(code: i32, out: Out<*const c_char>) -> i32 {
    let name = NAMES.iter().find(|row| row.0 as i32 == code).map(|row| row.1[0].as_ptr());
    let written = put(out, name.unwrap_or(std::ptr::null()));
    if written.is_ok() && name.is_some() { 0 } else { Code::InvalidValue as i32 }
}

fn device_of(context: usize) -> i32 {
    context.wrapping_sub(FIRST_CONTEXT).try_into().unwrap_or(-1)
}

export! { machine;
    // A GPU-aware MPI stages through these. They take no time, and wait for no stream.
    cuMemcpyHtoD_v2 | cuMemcpyDtoH_v2 (to: u64, from: u64, bytes: u64) {
        let span = |address| machine.memory.span_or_pageable(machine.current()?, address, bytes);
        span(to)?.copy_from(span(from)?);
        Ok(())
    }
    cuCtxSynchronize () { machine.current().map(drop) }
    cuDeviceGetAttribute (out: Out<i32>, attribute: i32, device: i32) {
        let device = machine.device(device)?;
        let capability: i32 = device.architecture.trim_start_matches("sm_").parse().unwrap_or(0);
        put(out, match attribute {
            10 => 32, // warp size
            13 => 1_980_000, // clock in kHz
            16 => device.compute_units as i32,
            18 => device.integrated.into(),
            32 | 83 => 1, // ECC; managed memory
            36 => device.memory_clock_khz(&machine.model.config),
            37 => 4096, // memory bus width
            38 => 32 << 10, // L2, so small that the tests' buffers do not fit in it
            39 => 2048, // threads in a compute unit
            40 => 8, // copy engines
            75 => capability / 10,
            76 => capability % 10,
            86 => device.coherent_host_link.into(), // native atomics to the host
            97 => MOST_SHARED_BYTES,
            _ => return Err(Code::InvalidValue.misuse(format!("the stand-in has no attribute {attribute}"))),
        })
    }
    cuDevicePrimaryCtxRetain (out: Out<usize>, device: i32) {
        machine.gpu(device).and_then(|_| put(out, FIRST_CONTEXT + device as usize))
    }
    cuCtxSetCurrent (context: usize) { machine.make_current(device_of(context)) }
    cuCtxDisablePeerAccess (context: usize) { machine.disable_peer(device_of(context)) }
    cuCtxEnablePeerAccess (context: usize, flags: u32) { machine.enable_peer(device_of(context), flags) }
    cuFuncSetAttribute (function: usize, attribute: i32, bytes: i32) {
        let valid = attribute == 8 && (0..=MOST_SHARED_BYTES).contains(&bytes);
        require!(valid, InvalidValue, "attribute {attribute} cannot be {bytes}");
        machine.functions.get(machine.current()?, function)?.most_shared_bytes = bytes as u32;
        Ok(())
    }
    cuMemcpyAsync (to: u64, from: u64, bytes: u64, stream: usize) { common::copy(machine, to, from, bytes, stream, None) }
}
