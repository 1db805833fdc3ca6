//! The functions that CUDA and HIP have alike.

use std::ffi::{CStr, c_char, c_void};

use super::{Out, export, put};
use crate::config::Vendor;
use crate::failure::{Code, Result, require};
use crate::kernels::{self, Function, Grid};
use crate::machine::Machine;
use crate::memory::Origin;
use crate::schedule::Action;
use crate::{images, work};

const HIP_HOST_UNCACHED: u32 = 0x1000_0000;
const HIP_HOST_NUMA_USER: u32 = 0x2000_0000;
const HIP_HOST_COHERENT_AND_NOT: u32 = 0xC000_0000;
const HIP_EVENT_RELEASE_TO_SYSTEM: u32 = 0x8000_0000;

export! { machine;
    cuDriverGetVersion | hipRuntimeGetVersion (out: Out<i32>) { put(out, machine.model.version) }
    cuDeviceGetCount | hipGetDeviceCount (out: Out<i32>) { put(out, machine.model.visible.len() as i32) }
    cuDeviceGet | hipDeviceGet (out: Out<i32>, ordinal: i32) { machine.gpu(ordinal).and_then(|_| put(out, ordinal)) }
    cuDeviceGetName | hipDeviceGetName (out: *mut u8, room: i32, device: i32) {
        // SAFETY: the caller has this much room.
        unsafe { put_text(out, room, &machine.device(device)?.name) }
    }
    cuDeviceGetPCIBusId | hipDeviceGetPCIBusId (out: *mut u8, room: i32, device: i32) {
        // SAFETY: the caller has this much room.
        unsafe { put_text(out, room, &machine.device(device)?.address) }
    }
    cuDeviceTotalMem_v2 | hipDeviceTotalMem (out: Out<u64>, device: i32) {
        machine.gpu(device)?;
        put(out, machine.model.config.memory_bytes)
    }
    cuDeviceCanAccessPeer | hipDeviceCanAccessPeer (out: Out<i32>, from: i32, to: i32) {
        put(out, machine.model.config.can_access(machine.gpu(from)?, machine.gpu(to)?).into())
    }

    cuMemGetInfo_v2 | hipMemGetInfo (free: Out<u64>, total: Out<u64>) {
        let bytes = machine.model.config.memory_bytes;
        put(free, bytes.saturating_sub(machine.used_on(machine.current()?)))?;
        put(total, bytes)
    }
    cuMemAlloc_v2 | hipMalloc (out: Out<u64>, bytes: usize) { put(out, machine.allocate(bytes, false)?) }
    cuMemAllocManaged | hipMallocManaged (out: Out<u64>, bytes: usize, flags: u32) {
        require!(flags == 1, InvalidValue, "managed memory must be attached globally");
        let address = machine.allocate(bytes, true)?;
        machine.memory.mark_managed(address);
        put(out, address)
    }
    cuMemFree_v2 | hipFree (address: u64) { machine.memory.release(address, Origin::Device(machine.current()?)) }
    cuMemHostAlloc | hipHostMalloc (out: Out<u64>, bytes: u64, flags: u32) {
        machine.current()?;
        let extra = match machine.model.vendor {
            Vendor::Nvidia => 0,
            Vendor::Amd if machine.model.version < 70_000_000 => 0xF000_0000 & !HIP_HOST_UNCACHED,
            Vendor::Amd => 0xF000_0000,
        };
        let contrary = flags & HIP_HOST_COHERENT_AND_NOT == HIP_HOST_COHERENT_AND_NOT;
        require!(flags & !(7 | extra) == 0 && !contrary, InvalidValue, "the flags {flags:#x} are not valid");
        if machine.model.vendor == Vendor::Amd {
            follow_numa_policy(flags & HIP_HOST_NUMA_USER != 0)?;
        }
        put(out, machine.memory.allocate(Origin::Pinned, bytes, true)?)
    }
    cuMemFreeHost | hipHostFree (address: u64) { machine.memory.release(address, Origin::Pinned) }
    cuMemHostRegister_v2 | hipHostRegister (address: u64, bytes: u64, flags: u32) {
        machine.current()?;
        require!(flags == 3, InvalidValue, "memory must be registered as portable and mapped");
        machine.memory.register(address, bytes)
    }
    cuMemHostUnregister | hipHostUnregister (address: u64) { machine.memory.release(address, Origin::Registered) }
    cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer (out: Out<u64>, address: u64, _flags: u32) {
        machine.memory.span(machine.current()?, address, 1)?;
        put(out, address)
    }
    cuMemsetD32Async | hipMemsetD32Async (to: u64, word: u32, words: u64, stream: usize) {
        let bytes = words.saturating_mul(4);
        require!(to.is_multiple_of(4), InvalidValue, "the words are not aligned");
        machine.memory.span(machine.current()?, to, bytes)?;
        machine.submit(stream, Action::Run("a queued fill".into(), work::set_words(to, word, bytes)))
    }

    cuMemcpyBatchAsync | hipMemcpyBatchAsync (
        to: *const u64, from: *const u64, sizes: *const u64, count: usize,
        attributes: Option<&[i32; 6]>, _indices: *const usize, kinds: usize, _failed: *mut usize, stream: usize
    ) {
        // CUDA needs the order of access to the sources, and HIP takes no attributes yet.
        let order = attributes.filter(|_| kinds > 0).map(|attributes| attributes[0]);
        let is_valid = if machine.model.vendor == Vendor::Amd { order.is_none() } else { matches!(order, Some(1..=3)) };
        require!(is_valid && count > 0 && stream != 0, InvalidValue, "the batch is malformed");
        // SAFETY: the caller gives lists of this length.
        let [to, from, sizes] = [to, from, sizes].map(|list| unsafe { std::slice::from_raw_parts(list, count) });
        (0..count).try_for_each(|item| copy(machine, to[item], from[item], sizes[item], stream, None))
    }
    cuStreamCreate | hipStreamCreateWithFlags (out: Out<usize>, _flags: u32) { put(out, machine.create_stream(None)?) }
    cuStreamDestroy_v2 | hipStreamDestroy (stream: usize) { machine.streams.remove(machine.current()?, stream) }
    cuStreamQuery | hipStreamQuery (stream: usize) { machine.query_stream(stream) }
    cuStreamWaitEvent | hipStreamWaitEvent (stream: usize, event: usize, _flags: u32) { machine.wait_for(stream, event) }
    cuEventCreate | hipEventCreateWithFlags (out: Out<usize>, flags: u32) {
        let wanted = if machine.model.vendor == Vendor::Amd { HIP_EVENT_RELEASE_TO_SYSTEM } else { 0 };
        require!(flags == wanted, InvalidValue, "with flags {flags:#x}, an event does not time the writes' arrival");
        put(out, machine.events.add(machine.current()?, None))
    }
    cuEventDestroy_v2 | hipEventDestroy (event: usize) { machine.events.remove(machine.current()?, event) }
    cuEventRecord | hipEventRecord (event: usize, stream: usize) { machine.record(event, stream) }
    cuEventElapsedTime | hipEventElapsedTime (out: Out<f32>, start: usize, end: usize) {
        put(out, ((machine.time_of(end)? - machine.time_of(start)?) * 1e3) as f32)
    }

    cuModuleLoadData | hipModuleLoadData (out: Out<usize>, image: *const u8) {
        let (gpu, model) = (machine.current()?, &machine.model);
        // SAFETY: the caller gives a whole image.
        let entries = unsafe { images::entries(image, model.vendor, &model.devices[gpu].architecture) }?;
        put(out, machine.modules.add(gpu, entries))
    }
    cuModuleGetFunction | hipModuleGetFunction (out: Out<usize>, module: usize, name: *const c_char) {
        require!(!name.is_null(), InvalidValue, "the name is null");
        // SAFETY: the caller gives a string.
        let (gpu, name) = (machine.current()?, unsafe { CStr::from_ptr(name) }.to_string_lossy());
        let unknown = || Code::NotFound.misuse(format!("the module has no kernel {name}"));
        let most_threads = *machine.modules.get(gpu, module)?.get(&*name).ok_or_else(unknown)?;
        put(out, machine.functions.add(gpu, Function::new(&name, most_threads, &machine.model)?))
    }
    cuLaunchKernel | hipModuleLaunchKernel (
        function: usize, blocks: u32, rows: u32, layers: u32, threads: u32, height: u32, depth: u32,
        shared_bytes: u32, stream: usize, arguments: *const *const c_void, extra: *const c_void
    ) {
        let flat = [layers, height, depth] == [1; 3] && extra.is_null();
        require!(flat, InvalidValue, "no kernel has more dimensions, or takes a buffer of arguments");
        let units = machine.streams.get(machine.current()?, stream)?.units;
        let grid = Grid { blocks, rows, threads, shared_bytes, units };
        // SAFETY: the caller gives the kernel's arguments.
        unsafe { kernels::launch(machine, function, grid, stream, arguments) }
    }
}

/// As HIP's `hostNumaAlloc`, which gives no memory if it cannot read the policy. HIP ignores the
/// policy unless it `is_asked`, which is refused here, since the pages would be misplaced.
fn follow_numa_policy(is_asked: bool) -> Result {
    let mut mode: i32 = 0;
    // SAFETY: the kernel writes one `int`.
    let failed = unsafe { libc::syscall(libc::SYS_get_mempolicy, &mut mode, 0, 0, 0, 0) } != 0;
    require!(is_asked || mode != libc::MPOL_PREFERRED, InvalidValue, "the NUMA policy is ignored");
    if is_asked && failed { Err(Code::OutOfMemory.into()) } else { Ok(()) }
}

/// # Safety
/// `out` has `room` bytes.
unsafe fn put_text(out: *mut u8, room: i32, text: &str) -> Result {
    require!(
        !out.is_null() && text.len() < room.max(0) as usize,
        InvalidValue,
        "the text has no room"
    );
    // SAFETY: the text and its zero fit.
    unsafe { out.copy_from([text, "\0"].concat().as_ptr(), text.len() + 1) };
    Ok(())
}

/// A real driver would stage a copy without peer access through the host. That is refused here,
/// since its rate would be passed off as the link's.
pub fn copy(
    machine: &mut Machine,
    to: u64,
    from: u64,
    bytes: u64,
    stream: usize,
    most_gb_per_s: Option<f64>,
) -> Result {
    let gpu = machine.current()?;
    machine.streams.get(gpu, stream)?;
    machine.memory.span_or_pageable(gpu, to, bytes)?;
    machine.memory.span_or_pageable(gpu, from, bytes)?;
    machine.submit(
        stream,
        Action::Run("a queued copy".into(), work::copy(to, from, bytes, most_gb_per_s)),
    )
}
