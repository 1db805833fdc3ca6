//! What HIP's library brings of the HSA runtime. Its copies are done when they are submitted,
//! and their signals show it when they are next read.

use std::ffi::c_void;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use super::{Out, export, put};
use crate::failure::{Code, Result, require};
use crate::machine::Machine;
use crate::memory::Origin;
use crate::work;

const CPU: u64 = 1;
/// A GPU's agent is this and its number in the node.
const FIRST_GPU: u64 = 100;
/// As on an MI300X: two engines for the host, and fourteen for xGMI.
const ENGINES: [u32; 2] = [2, 14];

/// As in `BlitSdma::SubmitCommand` without PCIe atomics: a copy ends by storing one less than the
/// value at its submission.
struct Signal {
    value: AtomicI64,
    completed: AtomicI64,
}

fn gpu_of(agent: u64) -> Option<usize> {
    agent.checked_sub(FIRST_GPU).map(|gpu| gpu as usize)
}

fn owner(machine: &Machine, address: u64) -> Result<u64> {
    Ok(match machine.memory.origin(address)? {
        Origin::Device(gpu) | Origin::Shared(gpu) => FIRST_GPU + gpu as u64,
        _ => CPU,
    })
}

/// As `GpuAgent::DmaCopyStatus`: between GPUs, only the engines for xGMI.
fn free_engines(to: u64, from: u64) -> u32 {
    let all = (1 << (ENGINES[0] + ENGINES[1])) - 1;
    if to != CPU && from != CPU && to != from { all >> ENGINES[0] << ENGINES[0] } else { all }
}

fn copy(
    machine: &Machine,
    [to, to_agent, from, from_agent, bytes]: [u64; 5],
    signal: &Signal,
) -> Result {
    require!(
        [owner(machine, to)?, owner(machine, from)?] == [to_agent, from_agent],
        InvalidValue,
        "an agent does not own its buffer"
    );
    let gpu = gpu_of(from_agent).or(gpu_of(to_agent)).ok_or(Code::InvalidValue)?;
    let is_mapped = |peer| peer == gpu || machine.memory.peers.contains(&(gpu, peer));
    require!(
        gpu_of(to_agent).is_none_or(is_mapped),
        InvalidValue,
        "GPU {gpu} has no access to the destination"
    );
    machine.run_now(gpu, work::copy(to, from, bytes, None))?;
    signal.completed.store(signal.value.load(SeqCst) - 1, SeqCst);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_screlease(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
    signal.completed.store(value, SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_load_scacquire(signal: &Signal) -> i64 {
    signal.value.store(signal.completed.load(SeqCst), SeqCst);
    signal.value.load(SeqCst)
}

export! { machine;
    hsa_init () { machine.gpu(0).map(drop) }
    hsa_iterate_agents (visit: extern "C" fn(u64, *mut c_void) -> i32, data: *mut c_void) {
        let gpus = machine.model.visible.iter().map(|&gpu| FIRST_GPU + gpu as u64);
        [CPU].into_iter().chain(gpus).find(|&agent| visit(agent, data) != 0);
        Ok(())
    }
    hsa_agent_get_info (agent: u64, attribute: i32, out: Out<u32>) {
        let Some(device) = gpu_of(agent).map(|gpu| &machine.model.devices[gpu]) else { return put(out, 0) };
        let address: Vec<_> = device.address.split([':', '.']).filter_map(|part| u32::from_str_radix(part, 16).ok()).collect();
        put(out, match (attribute, &address[..]) {
            (17, _) => 1, // a GPU
            (0xA006, [_, bus, slot, function]) => bus << 8 | slot << 3 | function,
            (0xA00F, [domain, ..]) => *domain,
            (0xA10A, _) => ENGINES[0],
            (0xA10B, _) => ENGINES[1],
            (0xA111, _) => device.xccs(),
            _ => return Err(Code::InvalidValue.misuse(format!("the stand-in has no attribute {attribute:#x}"))),
        })
    }
    hsa_amd_pointer_info (address: u64, info: &mut [u64; 6], _allocate: usize, _count: usize, _agents: usize) {
        require!(info[0] as u32 >= 48, InvalidValue, "the struct has no room for the owner");
        owner(machine, address).map(|agent| info[5] = agent)
    }
    hsa_signal_create (value: i64, _count: u32, _consumers: usize, out: Out<Box<Signal>>) {
        machine.gpu(0).and_then(|_| put(out, Box::new(Signal { value: value.into(), completed: value.into() })))
    }
    hsa_signal_destroy (_signal: Box<Signal>) { machine.gpu(0).map(drop) }
    hsa_amd_memory_copy_engine_status (to: u64, from: u64, out: Out<u32>) {
        require!(to != from, InvalidValue, "the two agents are one");
        machine.gpu(0).and_then(|_| put(out, free_engines(to, from)))
    }
    hsa_amd_memory_async_copy (to: u64, to_agent: u64, from: u64, from_agent: u64, bytes: u64, _count: u32, _after: usize, signal: &Signal) {
        copy(machine, [to, to_agent, from, from_agent, bytes], signal)
    }
    hsa_amd_memory_async_copy_on_engine (
        to: u64, to_agent: u64, from: u64, from_agent: u64, bytes: u64, _count: u32, _after: usize, signal: &Signal,
        engine: u32, _force: bool
    ) {
        require!(engine.is_power_of_two() && engine & free_engines(to_agent, from_agent) != 0, InvalidValue, "engine {engine:#x} cannot copy that");
        copy(machine, [to, to_agent, from, from_agent, bytes], signal)
    }
}
