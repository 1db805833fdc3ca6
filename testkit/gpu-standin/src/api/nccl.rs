//! NCCL and RCCL, by the rules of NCCL's manual: a rank is on the GPU that
//! is current when it is initialised, and one thread makes the calls of several ranks in one group.
//!
//! Every collective is made of messages between ranks, which go to another process as files. A faulty link damages what is received over
//! it, and a hang of the kernel `nccl` keeps a GPU from sending until its communicator is aborted.

use std::ffi::{c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::nccl_messages::{Messages, Route};
use crate::config::{Fault, NcclFault, Place};
use crate::failure::{Code, Result, require};
use crate::machine::Machine;
use crate::schedule::Action;
use crate::work::{Context, FLIPPED_BIT, Step};

const SYSTEM_ERROR: c_int = 2;
const INVALID_USAGE: c_int = 5;
const REMOTE_ERROR: c_int = 6;
const FLOAT: c_int = 7;
/// By `ncclDataType_t`.
const WIDTHS: [usize; 10] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];

#[repr(C)]
struct UniqueId([u8; 128]);

#[derive(Clone, Copy)]
struct Communicator {
    id: u64,
    rank: usize,
    ranks: usize,
    gpu: usize,
    is_aborted: bool,
    has_failed: bool,
}

/// What a rank sends and receives in one call, as peers and addresses.
struct Call {
    communicator: usize,
    stream: usize,
    bytes: usize,
    sends: Vec<(usize, u64)>,
    receives: Vec<(usize, u64)>,
    /// The type, if what is received is summed.
    sums: Option<c_int>,
}

struct State {
    ids: u32,
    /// A handle is one more than its index.
    communicators: Vec<Communicator>,
    depth: usize,
    calls: Vec<Call>,
    messages: Messages,
}

impl State {
    fn of_group(&self, id: u64) -> impl Iterator<Item = &Communicator> + Clone {
        self.communicators.iter().filter(move |one| one.id == id)
    }

    fn route(&self, id: u64, from: usize, to: usize) -> Route {
        let is_here = |rank| self.of_group(id).any(|one| one.rank == rank);
        Route { id, from, to, is_local: is_here(from) && is_here(to) }
    }
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        ids: 0,
        communicators: Vec::new(),
        depth: 0,
        calls: Vec::new(),
        messages: Messages::new(),
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn on_machine(body: impl FnOnce(&mut Machine) -> Result) -> c_int {
    let mut machine = super::MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
    let result = machine
        .as_mut()
        .ok_or_else(|| Code::NotInitialized.misuse("no GPU is open"))
        .and_then(body);
    result.map_or_else(|failure| failure.report("NCCL").min(INVALID_USAGE), |()| 0)
}

fn send(call: &Call, context: &Context) -> Result<Step> {
    let mut state = state();
    let own = state.communicators[call.communicator];
    let hangs = context
        .config
        .hang
        .as_ref()
        .is_some_and(|hang| hang.gpu == own.gpu && hang.kernel == "nccl");
    let fault = context.config.nccl_fault(own.gpu);
    state.communicators[call.communicator].has_failed = fault == Some(NcclFault::FailsLater);
    if (hangs || fault == Some(NcclFault::FailsLater)) && !own.is_aborted {
        return Ok(Step::Blocked);
    } else if fault == Some(NcclFault::Dawdles) {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    for &(peer, address) in &call.sends {
        let mut bytes = vec![0; call.bytes];
        context.span(address, call.bytes as u64)?.read_into(0, &mut bytes);
        if fault == Some(NcclFault::SpoilsInput) {
            bytes[call.bytes / 2] ^= FLIPPED_BIT;
        }
        let route = state.route(own.id, own.rank, peer);
        state.messages.send(route, own.gpu, bytes);
    }
    Ok(Step::Done)
}

fn receive(call: &Call, context: &Context) -> Result<Step> {
    let mut state = state();
    let own = state.communicators[call.communicator];
    let has_come = |&(peer, _): &_| state.messages.has_come(state.route(own.id, peer, own.rank));
    if !call.receives.iter().all(has_come) {
        return Ok(if own.is_aborted { Step::Done } else { Step::Blocked });
    }
    let mut sum = vec![0; call.bytes];
    for &(peer, address) in &call.receives {
        let route = state.route(own.id, peer, own.rank);
        let (gpu, mut bytes) = state.messages.receive(route);
        if let Some(gpu) = gpu.filter(|&gpu| gpu != own.gpu)
            && context.suffers(
                Fault::FlipsBits,
                &[(Place::Gpu(gpu), context.here())],
                call.bytes as u64,
            )
        {
            bytes[call.bytes / 2] ^= FLIPPED_BIT;
        }
        if let Some(datatype) = call.sums {
            for (total, &word) in sum.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
                *total = match datatype {
                    FLOAT => (f32::from_le_bytes(*total) + f32::from_le_bytes(word)).to_le_bytes(),
                    _ => u32::from_le_bytes(*total)
                        .wrapping_add(u32::from_le_bytes(word))
                        .to_le_bytes(),
                };
            }
            bytes.clone_from(&sum);
        }
        context.span(address, call.bytes as u64)?.write(0, &bytes);
    }
    Ok(Step::Done)
}

/// The calls of a group run at the same time, so none waits to receive before all have sent.
fn launch(machine: &mut Machine) -> Result {
    let (calls, communicators) = {
        let mut state = state();
        (std::mem::take(&mut state.calls), state.communicators.clone())
    };
    for one in &communicators {
        let mut alike = communicators.iter().filter(|other| other.id == one.id);
        require!(
            alike.all(|other| (other.gpu == one.gpu) == (other.rank == one.rank)),
            InvalidValue,
            "two ranks share a GPU or a number"
        );
    }
    let calls: Vec<_> = calls.into_iter().map(std::sync::Arc::new).collect();
    for step in [send, receive] {
        for call in calls.iter().cloned() {
            let (gpu, stream) = (communicators[call.communicator].gpu, call.stream);
            machine.submit_on(
                gpu,
                stream,
                Action::Run("NCCL".into(), Box::new(move |context| step(&call, context))),
            )?;
        }
    }
    Ok(())
}

/// `routes` has the rank, the number of ranks and the bytes of `count` elements.
fn enqueue(
    [communicator, stream, count]: [usize; 3],
    datatype: c_int,
    operation: Option<c_int>,
    routes: impl FnOnce(usize, usize, u64) -> [Vec<(usize, u64)>; 2],
) -> c_int {
    on_machine(|machine| {
        let (mut state, width) = (state(), WIDTHS[datatype as usize]);
        let Communicator { id, rank, ranks, .. } = state.communicators[communicator - 1];
        require!(
            operation.is_none_or(|op| op == 0 && width == 4),
            InvalidValue,
            "the stand-in has only sums of 32 bits"
        );
        require!(
            state.depth > 0 || state.of_group(id).count() == 1,
            InvalidValue,
            "one thread must group the calls of several ranks"
        );
        let [sends, receives] = routes(rank, ranks, (count * width) as u64);
        state.calls.push(Call {
            communicator: communicator - 1,
            stream,
            bytes: count * width,
            sends,
            receives,
            sums: operation.map(|_| datatype),
        });
        let is_grouped = state.depth > 0;
        drop(state);
        if is_grouped { Ok(()) } else { launch(machine) }
    })
}

/// Every rank, each with an address `step` after that of the one before.
fn each(ranks: usize, address: u64, step: u64) -> Vec<(usize, u64)> {
    (0..ranks).map(|rank| (rank, address + rank as u64 * step)).collect()
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    datatype: c_int,
    op: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    enqueue([communicator, stream, count], datatype, Some(op), |_, ranks, _| {
        [each(ranks, from, 0), each(ranks, to, 0)]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: u64,
    to: u64,
    count: usize,
    datatype: c_int,
    op: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    enqueue([communicator, stream, count], datatype, Some(op), |_, ranks, bytes| {
        [each(ranks, from, bytes), each(ranks, to, 0)]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    count: usize,
    datatype: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    enqueue([communicator, stream, count], datatype, None, |_, ranks, bytes| {
        [each(ranks, from, 0), each(ranks, to, bytes)]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: u64,
    to: u64,
    count: usize,
    datatype: c_int,
    root: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    let root = root as usize;
    enqueue([communicator, stream, count], datatype, None, |rank, ranks, _| {
        [each(if rank == root { ranks } else { 0 }, from, 0), vec![(root, to)]]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    from: u64,
    to: u64,
    count: usize,
    datatype: c_int,
    op: c_int,
    root: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    let root = root as usize;
    enqueue([communicator, stream, count], datatype, Some(op), |rank, ranks, _| {
        [vec![(root, from)], each(if rank == root { ranks } else { 0 }, to, 0)]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: u64,
    count: usize,
    datatype: c_int,
    peer: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    enqueue([communicator, stream, count], datatype, None, |_, _, _| {
        [vec![(peer as usize, from)], Vec::new()]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: u64,
    count: usize,
    datatype: c_int,
    peer: c_int,
    communicator: usize,
    stream: usize,
) -> c_int {
    enqueue([communicator, stream, count], datatype, None, |_, _, _| {
        [Vec::new(), vec![(peer as usize, to)]]
    })
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: &mut c_int) -> c_int {
    *version = 22809;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: &mut UniqueId) -> c_int {
    let mut state = state();
    state.ids += 1;
    id.0[120..].copy_from_slice(
        &(u64::from(std::process::id()) << 32 | u64::from(state.ids)).to_le_bytes(),
    );
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(
    handle: &mut usize,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
) -> c_int {
    let mut code = 0;
    let misuse = on_machine(|machine| {
        let (mut state, gpu) = (state(), machine.current()?);
        if machine.model.config.nccl_fault(gpu) == Some(NcclFault::CannotStart) {
            code = SYSTEM_ERROR;
            return Ok(());
        }
        if machine.model.config.nccl_fault(gpu) == Some(NcclFault::PrintsVersion)
            && std::env::var_os("NCCL_DEBUG").is_some()
        {
            // SAFETY: a C string.
            unsafe { libc::puts(c"NCCL version 2.21.5+cuda12.4".as_ptr()) };
        }
        state.communicators.push(Communicator {
            id: bytemuck::pod_read_unaligned(&id.0[120..]),
            rank: rank as usize,
            ranks: ranks as usize,
            gpu,
            is_aborted: false,
            has_failed: false,
        });
        *handle = state.communicators.len();
        Ok(())
    });
    code.max(misuse)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> c_int {
    state().depth += 1;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> c_int {
    state().depth -= 1;
    if state().depth == 0 { on_machine(launch) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(communicator: usize, error: &mut c_int) -> c_int {
    *error = if state().communicators[communicator - 1].has_failed { REMOTE_ERROR } else { 0 };
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(communicator: usize) -> c_int {
    drop(super::hang_if_stuck(
        super::MACHINE.lock().unwrap_or_else(PoisonError::into_inner),
        "ncclCommAbort",
    ));
    state().communicators[communicator - 1].is_aborted = true;
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(_: usize) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: c_int) -> *const c_char {
    match code {
        SYSTEM_ERROR => c"unhandled system error (run with NCCL_DEBUG=INFO for details)".as_ptr(),
        REMOTE_ERROR => c"remote process exited or there was a network error".as_ptr(),
        _ => c"invalid usage".as_ptr(),
    }
}
