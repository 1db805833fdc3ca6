//! Completion queues and reliably connected queue pairs, which free themselves.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use super::abi::*;
use super::completion::Completion;
use super::device::Device;
use super::library::{created, succeeded};
use super::port::{Path, Port};
use super::preconditions;
use super::region::{Local, Remote};
use crate::error::{Error, Result};
use crate::flag::GID_INDEX;

/// The most requests in one call of [`QueuePair::post`].
pub(super) const MAX_BATCH: usize = 32;
pub(super) const RETRIES: u8 = 7;
/// On RoCE, connecting looks the peer's address up, which a busy network may not answer at once.
const CONNECT_TRIES: u32 = 4;
const CONNECT_PAUSE: Duration = Duration::from_millis(50);
/// A sender that finds no receive posted tries again every 10 µs, for as long as we wait.
const RECEIVER_WAIT: u8 = 1;
const RECEIVER_RETRIES_WITHOUT_END: u8 = 7;

pub(crate) struct CompletionQueue {
    device: &'static Device,
    raw: *mut ibv_cq,
}

// SAFETY: libibverbs locks a completion queue itself.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// It needs an entry for every request that may be in flight, since an error flushes them all.
    pub(crate) fn new(port: &Port, entries: u32) -> Result<Arc<Self>> {
        Self::create(port.device, entries).map_err(|error| {
            let why = preconditions::of_queues(&error);
            Error::failed(format!("{} cannot make a completion queue: {why}", port.device.name))
        })
    }

    fn create(device: &'static Device, entries: u32) -> std::io::Result<Arc<Self>> {
        let (create, entries) = (device.verbs.ibv_create_cq, entries.max(1) as c_int);
        // SAFETY: an open context, and no channel.
        let raw = created(unsafe { create(device.context, entries, null_mut(), null_mut(), 0) })?;
        Ok(Arc::new(Self { device, raw }))
    }

    /// Takes what has completed, without waiting.
    #[inline]
    pub(crate) fn poll<'a>(&self, into: &'a mut [Completion]) -> Result<&'a [Completion]> {
        let (room, entries) = (into.len() as c_int, into.as_mut_ptr().cast());
        // SAFETY: a live queue; it writes at most `room` entries, and `Completion` is transparent.
        let count = unsafe { (self.device.poll_cq)(self.raw, room, entries) };
        let broken = || Error::failed(format!("a completion queue of {} broke", self.device.name));
        usize::try_from(count).ok().and_then(|count| into.get(..count)).ok_or_else(broken)
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: ours, and every queue pair that used it held a share of it.
        unsafe { (self.device.verbs.ibv_destroy_cq)(self.raw) };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Write(Remote),
    /// A write that also completes one of the peer's receives, with this immediate data, once its
    /// bytes and those of all earlier writes are there.
    AnnouncedWrite(Remote, u32),
    Read(Remote),
    Send,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    /// Comes back in its completion.
    pub id: u64,
    pub operation: Operation,
    pub local: Local,
    /// Whether success gives a completion, which then stands for the requests before it too.
    pub signalled: bool,
    /// Whether the CPU copies the bytes into the request, which saves the NIC a read.
    pub inline: bool,
}

/// How much a queue pair holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub sends: u32,
    pub receives: u32,
    pub inline_bytes: u32,
}

/// What a NIC offers in enhanced connection establishment, such as adaptive routing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ece {
    vendor: u32,
    pub options: u32,
}

pub(crate) struct QueuePair {
    raw: *mut ibv_qp,
    completions: Arc<CompletionQueue>,
}

// SAFETY: libibverbs takes a queue pair from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    pub(crate) fn new(
        port: &Port,
        completions: &Arc<CompletionQueue>,
        capacity: Capacity,
    ) -> Result<Self> {
        let device = port.device;
        let pair = Self::create(completions, capacity).map_err(|error| {
            let why = preconditions::of_queues(&error);
            Error::failed(format!("{} cannot make a reliable queue pair: {why}", device.name))
        })?;
        let mut state = ibv_qp_attr::zeroed();
        (state.port_num, state.pkey_index) = (port.number, port.address.pkey.index);
        // What the peer may really do is set for each registration.
        state.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        pair.enter(IBV_QPS_INIT, state, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
            .map_err(|e| Error::failed(format!("{} refused a queue pair: {e}", device.name)))?;
        Ok(pair)
    }

    fn create(completions: &Arc<CompletionQueue>, capacity: Capacity) -> std::io::Result<Self> {
        let (device, mut init) = (completions.device, ibv_qp_init_attr::zeroed());
        (init.send_cq, init.recv_cq, init.qp_type) = (completions.raw, completions.raw, IBV_QPT_RC);
        init.cap = ibv_qp_cap {
            max_send_wr: capacity.sends.max(1),
            max_recv_wr: capacity.receives.max(1),
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: capacity.inline_bytes,
        };
        // SAFETY: a live domain, and a completion queue that the pair keeps alive.
        let raw = created(unsafe { (device.verbs.ibv_create_qp)(device.domain, &mut init) })?;
        Ok(Self { raw, completions: completions.clone() })
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: a live pair, whose number never changes.
        unsafe { (*self.raw).qp_num }
    }

    fn enter(&self, next: c_uint, mut state: ibv_qp_attr, fields: c_int) -> std::io::Result<()> {
        state.qp_state = next;
        let modify = self.completions.device.verbs.ibv_modify_qp;
        // SAFETY: a live pair; it reads one struct.
        succeeded(unsafe { modify(self.raw, &mut state, IBV_QP_STATE | fields) })
    }

    /// Of a pair that is not connected yet.
    pub(super) fn ece(&self) -> Option<Ece> {
        let (query, mut ece) = (self.completions.device.verbs.ibv_query_ece?, ibv_ece::zeroed());
        // SAFETY: a live pair; it writes one struct.
        succeeded(unsafe { query(self.raw, &mut ece) }).ok()?;
        (ece.options != 0).then_some(Ece { vendor: ece.vendor_id, options: ece.options })
    }

    fn set_ece(&self, Ece { vendor, options }: Ece) -> std::io::Result<()> {
        let Some(set) = self.completions.device.verbs.ibv_set_ece else { return Ok(()) };
        let mut ece = ibv_ece::zeroed();
        (ece.vendor_id, ece.options) = (vendor, options);
        // SAFETY: a live pair; it reads and writes one struct.
        succeeded(unsafe { set(self.raw, &mut ece) })
    }

    /// Readies it to receive from and send to the pair numbered `peer` at the end of the path.
    pub(crate) fn connect(&self, path: &Path, peer: u32) -> Result<()> {
        let mut state = ibv_qp_attr::zeroed();
        (state.ah_attr, state.path_mtu, state.dest_qp_num) = (path.route, path.mtu(), peer);
        state.rq_psn = path.to.first_sequence_number;
        state.max_dest_rd_atomic = path.from.reads_answered;
        state.min_rnr_timer = RECEIVER_WAIT;
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let answering = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        path.ece().map_or(Ok(()), |ece| self.set_ece(ece)).map_err(|error| {
            Error::failed(format!("{} refused its own ECE options: {error}", path.from.name))
        })?;
        let enter = || self.enter(IBV_QPS_RTR, state, route | answering);
        despite_timeouts(enter, path.connect_deadline).map_err(|error| {
            let (from, to) = (path.describe(&path.from), path.describe(&path.to));
            Error::failed(format!(
                "{from} finds no way to {to}: {error}; check addresses and routes and that the \
                 ports' rails meet, or choose another address with {GID_INDEX}"
            ))
        })?;

        let mut state = ibv_qp_attr::zeroed();
        state.sq_psn = path.from.first_sequence_number;
        let reads_asked = self.completions.device.limits.max_qp_init_rd_atom.clamp(0, 255) as u8;
        state.max_rd_atomic = reads_asked.min(path.to.reads_answered);
        (state.timeout, state.retry_cnt) = (path.ack_timeout, RETRIES);
        state.rnr_retry = RECEIVER_RETRIES_WITHOUT_END;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, state, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries)
            .map_err(|error| Error::failed(format!("{} cannot send: {error}", path.from.name)))
    }

    /// Hands the NIC the first [`MAX_BATCH`] requests with one ring of its doorbell.
    ///
    /// # Safety
    /// Their bytes stay registered, and are left to the NIC, until they complete or the pair goes.
    #[inline]
    pub(crate) unsafe fn post(&self, requests: impl Iterator<Item = Request>) -> Result<()> {
        let mut chain = [const { MaybeUninit::<(ibv_send_wr, ibv_sge)>::uninit() }; MAX_BATCH];
        let mut first = null_mut();
        let mut link = &raw mut first;
        for (slot, request) in chain.iter_mut().zip(requests) {
            let (work, bytes) = slot.write((work_request(&request), request.local.0));
            work.sg_list = bytes;
            let work = &raw mut *work;
            // SAFETY: `link` points at `first` or into an earlier slot, and `work` at this one.
            unsafe {
                *link = work;
                link = &raw mut (*work).next;
            }
        }
        let post = self.completions.device.post_send;
        // SAFETY: the library copies the chain, and the caller vouches for the bytes.
        self.posted(unsafe { post(self.raw, first, &mut null_mut()) })
    }

    /// Posts a receive. One without bytes serves an [`Operation::AnnouncedWrite`].
    ///
    /// # Safety
    /// As for [`Self::post`].
    #[inline]
    pub(crate) unsafe fn post_receive(&self, id: u64, into: Option<Local>) -> Result<()> {
        let (mut work, mut bytes) = (ibv_recv_wr::zeroed(), into.map(|local| local.0));
        work.wr_id = id;
        if let Some(bytes) = &mut bytes {
            (work.sg_list, work.num_sge) = (bytes, 1);
        }
        let post = self.completions.device.post_recv;
        // SAFETY: the library copies the request, and the caller vouches for the bytes.
        self.posted(unsafe { post(self.raw, &mut work, &mut null_mut()) })
    }

    /// Posts a receive for an [`Operation::AnnouncedWrite`].
    pub(super) fn expect_announcement(&self, id: u64) -> Result<()> {
        // SAFETY: it names no bytes.
        unsafe { self.post_receive(id, None) }
    }

    #[inline]
    fn posted(&self, code: c_int) -> Result<()> {
        let nic = &self.completions.device.name;
        succeeded(code).map_err(|error| Error::failed(format!("{nic} refused a request: {error}")))
    }
}

fn despite_timeouts(
    call: impl Fn() -> std::io::Result<()>,
    deadline: Instant,
) -> std::io::Result<()> {
    for tries in 1..CONNECT_TRIES {
        match call() {
            Err(error)
                if error.raw_os_error() == Some(libc::ETIMEDOUT) && Instant::now() < deadline =>
            {
                std::thread::sleep(CONNECT_PAUSE * tries);
            }
            result => return result,
        }
    }
    call()
}

/// Whether the provider refuses even the smallest reliable queue pair as unsupported.
pub(super) fn lacks_reliable_connections(device: &'static Device) -> bool {
    CompletionQueue::create(device, 2).is_ok_and(|completions| {
        let pair = QueuePair::create(&completions, Capacity::default());
        pair.is_err_and(|error| error.raw_os_error() == Some(libc::EOPNOTSUPP))
    })
}

#[inline]
fn work_request(request: &Request) -> ibv_send_wr {
    let mut work = ibv_send_wr::zeroed();
    let (opcode, remote) = match request.operation {
        Operation::Write(remote) => (IBV_WR_RDMA_WRITE, remote),
        Operation::AnnouncedWrite(remote, immediate) => {
            work.imm_data = immediate.to_be();
            (IBV_WR_RDMA_WRITE_WITH_IMM, remote)
        }
        Operation::Read(remote) => (IBV_WR_RDMA_READ, remote),
        Operation::Send => (IBV_WR_SEND, Remote::default()),
    };
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    // Some NICs take an entry of no bytes for 2 GiB.
    let entries = (request.local.0.length > 0).into();
    (work.wr_id, work.opcode, work.num_sge) = (request.id, opcode, entries);
    (work.remote_addr, work.rkey) = (remote.address, remote.key);
    work.send_flags =
        flag(request.signalled, IBV_SEND_SIGNALED) | flag(request.inline, IBV_SEND_INLINE);
    work
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: ours. Once it returns, the NIC has ended all of the pair's work.
        unsafe { (self.completions.device.verbs.ibv_destroy_qp)(self.raw) };
    }
}
