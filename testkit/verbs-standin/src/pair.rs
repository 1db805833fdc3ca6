//! A queue pair: its states, and what becomes of the requests that it is given.

use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv6Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, RwLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::abi::*;
use crate::config::Device;
use crate::memory::{self, REMOTE, Region};
use crate::wire::{Courier, Delivery, Request};
use crate::{Result, fabric, require};

const FULL_MEMBER: u16 = 0x8000;
pub const MOST_READS: u8 = 16;

/// What other processes can see of a pair.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub device: Device,
    pub domain: u32,
    /// Where its process listens.
    pub socket: u32,
    state: u32,
    access: u32,
    pkey: u16,
    mtu: u32,
    peer: u32,
    peer_lid: u16,
    /// Its own and the peer's, on a global route.
    gids: Option<[Ipv6Addr; 2]>,
    receive_psn: u32,
}

/// A request that has not been polled yet.
struct Work {
    completion: Wc,
    is_signalled: bool,
    due: Duration,
    /// Empty until its bytes have moved, if they must.
    status: Arc<OnceLock<u32>>,
}

pub struct Pair {
    pub number: u32,
    pub record: Record,
    pub receives: VecDeque<(u64, Sge)>,
    pub has_ece: bool,
    /// Held while its bytes move, and false once it is destroyed.
    pub is_alive: Arc<RwLock<bool>>,
    cap: Cap,
    send_psn: u32,
    /// How long it tries a silent peer.
    patience: Duration,
    waits_for_receives: bool,
    sends: VecDeque<Work>,
    /// Requests without a completion keep their places until a later one is polled.
    unreported: usize,
    unforced: BTreeSet<Request>,
    courier: Courier,
}

impl Pair {
    pub fn new(record: Record, cap: Cap, courier: Courier) -> Self {
        Self {
            number: fabric::fresh_number(),
            record,
            receives: VecDeque::new(),
            has_ece: false,
            is_alive: Arc::new(RwLock::new(true)),
            cap,
            send_psn: 0,
            patience: Duration::ZERO,
            waits_for_receives: false,
            sends: VecDeque::new(),
            unreported: 0,
            unforced: BTreeSet::new(),
            courier,
        }
    }

    pub fn record_for(device: &Device, domain: u32, socket: u32) -> Record {
        Record { device: device.clone(), domain, socket, ..Record::default() }
    }

    pub fn state(&self) -> u32 {
        self.record.state
    }

    fn enter(&mut self, state: u32) {
        self.record.state = state;
        fabric::publish(self.number, &self.record);
    }

    /// `timeouts` counts the device's changes to RTR.
    pub fn modify(&mut self, to: &QpAttr, given: i32, timeouts: &AtomicU32) -> Result {
        use mask::*;
        let record = &mut self.record;
        let needs =
            |fields| require(given == STATE | fields, "a state lacks or has the wrong attributes");
        match (record.state, to.qp_state) {
            (state::RESET, state::INIT) => {
                needs(PKEY_INDEX | PORT | ACCESS_FLAGS)?;
                let pkey = record.device.pkeys.get(usize::from(to.pkey_index));
                require(to.port_num == 1 && pkey.is_some(), "there is no such port or key")?;
                (record.pkey, record.access) = (pkey.copied().unwrap_or(0), to.qp_access_flags);
            }
            (state::INIT, state::RTR) => {
                needs(AV | PATH_MTU | DEST_QPN | RQ_PSN | MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER)?;
                let (route, device) = (&to.ah_attr, &record.device);
                let fits = (1..=5).contains(&to.path_mtu) && 128 << to.path_mtu <= device.mtu;
                require(fits, "the path's MTU is over the port's")?;
                require(to.max_dest_rd_atomic <= MOST_READS, "it cannot answer so many reads")?;
                require(route.port_num == 1 && route.sl < 16, "there is no such port or level")?;
                let own = device.gid(route.grh.sgid_index.into()).filter(|_| route.is_global != 0);
                let is_global = route.is_global != 0 || device.is_ethernet();
                require(own.is_some() == is_global, "the route needs a GID of the port")?;
                if timeouts.fetch_add(1, Ordering::Relaxed) < device.connect_timeouts {
                    return Err(libc::ETIMEDOUT);
                }
                record.gids = own.map(|own| [own, route.grh.dgid.into()]);
                (record.peer, record.peer_lid) = (to.dest_qp_num, route.dlid);
                (record.mtu, record.receive_psn) = (to.path_mtu, to.rq_psn);
            }
            (state::RTR, state::RTS) => {
                needs(SQ_PSN | MAX_QP_RD_ATOMIC | RETRY_CNT | RNR_RETRY | TIMEOUT)?;
                let fits = to.timeout < 32 && to.retry_cnt < 8 && to.rnr_retry < 8;
                require(fits && to.max_rd_atomic <= MOST_READS, "a count is out of range")?;
                // Zero waits for ever.
                let exponent = if to.timeout == 0 { 40 } else { to.timeout };
                self.patience =
                    Duration::from_nanos(4096 << exponent) * (u32::from(to.retry_cnt) + 1);
                (self.send_psn, self.waits_for_receives) = (to.sq_psn, to.rnr_retry == 7);
                if let Some(peer) = fabric::look_up::<Record>(record.peer) {
                    self.courier.start(peer.socket);
                }
            }
            (_, state::ERR) => needs(0)?,
            _ => require(false, "the state cannot follow the present one")?,
        }
        self.enter(to.qp_state);
        Ok(())
    }

    /// The pair at the other end, if it would take this one's packets.
    fn peer(&self) -> Option<Record> {
        let (own, peer) = (&self.record, fabric::look_up::<Record>(self.record.peer)?);
        let is_addressed = own.device.is_ethernet() == peer.device.is_ethernet()
            && (own.device.is_ethernet() || own.peer_lid == peer.device.lid)
            && own.gids == peer.gids.map(|[own, other]| [other, own]);
        let is_connected = [state::RTR, state::RTS].contains(&peer.state)
            && (peer.peer, peer.receive_psn, peer.mtu) == (self.number, self.send_psn, own.mtu);
        let partition = own.pkey & !FULL_MEMBER;
        let is_member = partition != 0
            && partition == peer.pkey & !FULL_MEMBER
            && (own.pkey | peer.pkey) & FULL_MEMBER != 0;
        (is_addressed && is_connected && is_member).then_some(peer)
    }

    /// When the request will be through and who takes it, or else its status.
    fn route(
        &self,
        request: &mut Request,
        is_inline: bool,
    ) -> std::result::Result<(Duration, u32), u32> {
        let (own, reads) = (&self.record, request.opcode == opcode::READ);
        let (local, remote) = (request.local, request.remote());
        let here = memory::local(local.lkey).filter(|region| {
            region.grants(own.domain, local, if reads { access::LOCAL_WRITE } else { 0 })
        });
        if here.is_none() && local.length > 0 && !is_inline {
            return Err(status::LOC_PROT_ERR);
        }
        let peer = self.peer().ok_or(status::RETRY_EXC_ERR)?;
        let (from, to) =
            if reads { (&peer.device, &own.device) } else { (&own.device, &peer.device) };
        if own.device.hangs && from.lid != to.lid {
            return Ok((Duration::MAX, peer.socket));
        }
        if !from.reaches(to) {
            return Err(status::RETRY_EXC_ERR);
        }
        let mut there = None;
        if request.opcode != opcode::SEND && local.length > 0 {
            let wanted = if reads { access::REMOTE_READ } else { access::REMOTE_WRITE };
            there = fabric::look_up::<Region>(request.rkey ^ REMOTE);
            let is_granted = there.is_some_and(|region| region.grants(peer.domain, remote, wanted));
            if !is_granted || peer.access & wanted == 0 {
                return Err(status::REM_ACCESS_ERR);
            }
        }
        request.is_damaged = local.length >= 4096 && from.suffers(to, |device| device.corrupts);
        if let Some(counter) = from.rising_counter.as_ref().filter(|_| from.lid != to.lid) {
            let text = std::fs::read_to_string(counter).unwrap_or_default();
            let _ = std::fs::write(counter, (text.trim().parse().unwrap_or(0u64) + 1).to_string());
        }
        let of_gpu = |region: Option<Region>, device: &Device| {
            device.gpu_gbit_per_s.filter(|_| region.is_some_and(|region| region.is_on_gpu))
        };
        let without_ece = own.device.ece.filter(|_| !self.has_ece).map(|_| from.gbit_per_s / 2.0);
        let limits = [of_gpu(here, &own.device), of_gpu(there, &peer.device), without_ece];
        let most = limits.into_iter().flatten().fold(f64::MAX, f64::min);
        Ok((fabric::book(from, to, local.length, most), peer.socket))
    }

    /// `inline` has the bytes, if they came with the request.
    pub fn post(&mut self, work: &SendWr, local: Sge, inline: Option<Vec<u8>>) -> Result {
        require([state::RTS, state::ERR].contains(&self.state()), "the pair is not ready to send")?;
        let known = [opcode::WRITE, opcode::WRITE_WITH_IMM, opcode::SEND, opcode::READ];
        require(known.contains(&work.opcode), "the stand-in has no such operation")?;
        require(
            inline.is_none() || local.length <= self.cap.max_inline_data,
            "too much is inline",
        )?;
        let has_room = self.sends.len() + self.unreported < self.cap.max_send_wr as usize;
        require(has_room, "the send queue is full").map_err(|_| libc::ENOMEM)?;
        let mut request = Request::new(work, local, inline);
        let status = Arc::new(OnceLock::new());
        let due = match self.route(&mut request, work.send_flags & SEND_INLINE != 0) {
            Err(failure) => {
                status.get_or_init(|| failure);
                fabric::now() + self.patience * u32::from(failure == status::RETRY_EXC_ERR)
            }
            Ok((Duration::MAX, _)) => Duration::MAX,
            Ok((due, _)) if request.opcode == opcode::WRITE => {
                status.get_or_init(|| status::SUCCESS);
                self.unforced.insert(request);
                due
            }
            Ok((due, socket)) => {
                let _ = self.courier.start(socket).send(Delivery {
                    writes: std::mem::take(&mut self.unforced),
                    request,
                    due,
                    peer: self.record.peer,
                    domain: self.record.domain,
                    waits_for_receives: self.waits_for_receives,
                    is_alive: self.is_alive.clone(),
                    status: status.clone(),
                });
                due
            }
        };
        let completion = Wc { wr_id: work.wr_id, qp_num: self.number, ..Wc::default() };
        let is_signalled = work.send_flags & SEND_SIGNALED != 0;
        self.sends.push_back(Work { completion, is_signalled, due, status });
        Ok(())
    }

    pub fn post_receive(&mut self, id: u64, into: Sge) -> Result {
        require(self.state() != state::RESET, "the pair is not ready for receives")?;
        let has_room = self.receives.len() < self.cap.max_recv_wr as usize;
        require(has_room, "the receive queue is full").map_err(|_| libc::ENOMEM)?;
        self.receives.push_back((id, into));
        Ok(())
    }

    /// When the oldest request is due, unless it waits for its bytes.
    pub fn next_due(&self) -> Option<Duration> {
        self.sends.front().filter(|work| work.status.get().is_some()).map(|work| work.due)
    }

    /// The next completion. After an error, all other requests are flushed.
    pub fn complete(&mut self, now: Duration) -> Option<Wc> {
        if self.state() == state::ERR {
            let send = self.sends.pop_front().map(|work| work.completion.wr_id);
            let wr_id = send.or_else(|| Some(self.receives.pop_front()?.0))?;
            return Some(Wc { wr_id, status: status::WR_FLUSH_ERR, ..Wc::default() });
        }
        while self.next_due()? <= now {
            let work = self.sends.pop_front()?;
            let status = *work.status.get()?;
            if status != status::SUCCESS {
                self.enter(state::ERR);
            } else if !work.is_signalled {
                self.unreported += 1;
                continue;
            }
            self.unreported = 0;
            return Some(Wc { status, ..work.completion });
        }
        None
    }
}
