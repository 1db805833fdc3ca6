//! Moves bytes between processes. Each queue pair has a thread that sends, and each connection one
//! that answers, so that neither program has to call in meanwhile.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LazyLock, OnceLock, RwLock, Weak};
use std::thread;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::abi::*;
use crate::fabric;
use crate::memory::{self, REMOTE};
use crate::queue::{BY_PAIR, Queue};

/// A process that is silent for so long is taken for gone.
const SILENCE: Duration = Duration::from_secs(10);
const FLIPPED_BIT: u8 = 0x10;

/// The number of this process's socket.
pub static SOCKET: LazyLock<u32> = LazyLock::new(|| {
    let number = fabric::fresh_number();
    let listener = UnixListener::bind(fabric::path(number)).expect("the folder takes a socket");
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(stream));
        }
    });
    number
});

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    address: u64,
    pub rkey: u32,
    pub local: Sge,
    pub opcode: u32,
    pub is_damaged: bool,
    immediate: u32,
    inline: Option<Vec<u8>>,
}

impl Request {
    pub fn new(work: &SendWr, local: Sge, inline: Option<Vec<u8>>) -> Self {
        let SendWr { remote_addr: address, rkey, opcode, imm_data: immediate, .. } = *work;
        Self { address, rkey, local, opcode, is_damaged: false, immediate, inline }
    }

    /// Its bytes as the other end's own requests would name them.
    pub fn remote(&self) -> Sge {
        Sge { addr: self.address, length: self.local.length, lkey: self.rkey ^ REMOTE }
    }
}

/// Comes before a request's bytes. All but plain writes are answered with a status.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    address: u64,
    length: u32,
    key: u32,
    pair: u32,
    opcode: u32,
    immediate: u32,
    is_damaged: u32,
}

/// A request, and the plain writes that it forces.
pub struct Delivery {
    pub writes: BTreeSet<Request>,
    pub request: Request,
    pub due: Duration,
    pub peer: u32,
    pub domain: u32,
    pub waits_for_receives: bool,
    pub is_alive: Arc<RwLock<bool>>,
    pub status: Arc<OnceLock<u32>>,
}

/// Makes one pair's deliveries, in order.
pub struct Courier {
    queue: Weak<Queue>,
    inbox: Option<Sender<Delivery>>,
}

impl Courier {
    pub fn new(queue: &Arc<Queue>) -> Self {
        Self { queue: Arc::downgrade(queue), inbox: None }
    }

    /// Connects to the process at this socket. That takes time, so it is best done before a clock runs.
    pub fn start(&mut self, socket: u32) -> &Sender<Delivery> {
        self.inbox.get_or_insert_with(|| {
            let (queue, (inbox, deliveries)) = (self.queue.clone(), mpsc::channel::<Delivery>());
            let mut stream = UnixStream::connect(fabric::path(socket)).and_then(impatient).ok();
            thread::spawn(move || {
                for delivery in deliveries {
                    let made = stream.as_mut().and_then(|stream| delivery.make(stream).ok());
                    stream = stream.filter(|_| made == Some(status::SUCCESS));
                    let Some(queue) = queue.upgrade() else { return };
                    queue
                        .update(|_| _ = delivery.status.set(made.unwrap_or(status::RETRY_EXC_ERR)));
                }
            });
            inbox
        })
    }
}

fn impatient(stream: UnixStream) -> io::Result<UnixStream> {
    stream.set_read_timeout(Some(SILENCE))?;
    stream.set_write_timeout(Some(SILENCE)).map(|()| stream)
}

fn take<T: Pod>(stream: &mut UnixStream) -> io::Result<T> {
    let mut value = T::zeroed();
    stream.read_exact(bytemuck::bytes_of_mut(&mut value)).map(|()| value)
}

fn land(stream: &mut UnixStream, bytes: &mut [u8], is_damaged: bool) -> io::Result<()> {
    stream.read_exact(bytes)?;
    if is_damaged {
        bytes[bytes.len() / 2] ^= FLIPPED_BIT;
    }
    Ok(())
}

impl Delivery {
    fn make(&self, stream: &mut UnixStream) -> io::Result<u32> {
        // A read's bytes may come early, since nothing tells of them before its completion.
        if self.request.opcode != opcode::READ {
            thread::sleep(self.due.saturating_sub(fabric::now()));
        }
        if !self.writes.is_empty() {
            fabric::await_quiet();
        }
        for write in &self.writes {
            match self.send(stream, write)? {
                status::SUCCESS => {}
                failure => return Ok(failure),
            }
        }
        loop {
            match self.send(stream, &self.request)? {
                status::RNR_RETRY_EXC_ERR if self.waits_for_receives => {
                    thread::sleep(Duration::from_millis(1));
                }
                status => return Ok(status),
            }
        }
    }

    fn send(&self, stream: &mut UnixStream, request: &Request) -> io::Result<u32> {
        let is_alive = self.is_alive.read().unwrap();
        if !*is_alive {
            return Ok(status::WR_FLUSH_ERR);
        }
        let (Sge { addr: address, length, lkey: key }, opcode) = (request.remote(), request.opcode);
        let (pair, immediate, is_damaged) =
            (self.peer, request.immediate, request.is_damaged.into());
        let header = Header { address, length, key, pair, opcode, immediate, is_damaged };
        let mut exchange = |bytes: &mut [u8]| {
            stream.write_all(bytemuck::bytes_of(&header))?;
            if opcode != opcode::READ {
                stream.write_all(bytes)?;
            }
            let status = if opcode == opcode::WRITE { status::SUCCESS } else { take(stream)? };
            if opcode == opcode::READ && status == status::SUCCESS {
                land(stream, bytes, request.is_damaged)?;
            }
            Ok(status)
        };
        match request.inline.clone() {
            Some(mut bytes) => exchange(&mut bytes),
            None => memory::with(self.domain, request.local, 0, exchange)
                .unwrap_or(Ok(status::LOC_PROT_ERR)),
        }
    }
}

fn serve(mut stream: UnixStream) -> io::Result<()> {
    loop {
        let header: Header = take(&mut stream)?;
        let Err(status) = answer(&mut stream, header)? else { continue };
        if header.opcode == opcode::WRITE {
            return Ok(());
        }
        if header.opcode != opcode::READ {
            io::copy(&mut (&stream).take(header.length.into()), &mut io::sink())?;
        }
        stream.write_all(&status.to_ne_bytes())?;
    }
}

/// Carries a request out, or leaves its bytes unread and tells why.
fn answer(stream: &mut UnixStream, header: Header) -> io::Result<Result<(), u32>> {
    let Some(queue) = BY_PAIR.lock().unwrap().get(&header.pair).cloned() else {
        return Ok(Err(status::RETRY_EXC_ERR));
    };
    let mut contents = queue.lock();
    let Some(pair) = contents.pairs.get_mut(&header.pair) else {
        return Ok(Err(status::RETRY_EXC_ERR));
    };
    let (domain, is_alive) = (pair.record.domain, pair.is_alive.clone());
    let needs_receive = [opcode::WRITE_WITH_IMM, opcode::SEND].contains(&header.opcode);
    let receive = needs_receive.then(|| pair.receives.pop_front());
    drop(contents);
    let is_alive = is_alive.read().unwrap();
    let named = Sge { addr: header.address, length: header.length, lkey: header.key };
    let report = |wr_id, status| {
        let has_immediate = header.opcode == opcode::WRITE_WITH_IMM;
        let completion = Wc {
            wr_id,
            status,
            opcode: WC_RECV + u32::from(has_immediate),
            byte_len: header.length,
            imm_data: if has_immediate { header.immediate } else { 0 },
            wc_flags: if has_immediate { WC_WITH_IMM } else { 0 },
            qp_num: header.pair,
            ..Wc::default()
        };
        queue.update(|contents| contents.arrived.push_back(completion));
    };
    let (bytes, access, refusal) = match (header.opcode, receive) {
        _ if !*is_alive => return Ok(Err(status::RETRY_EXC_ERR)),
        (_, Some(None)) => return Ok(Err(status::RNR_RETRY_EXC_ERR)),
        (opcode::SEND, Some(Some((id, into)))) if into.length < header.length => {
            report(id, status::LOC_LEN_ERR);
            return Ok(Err(status::REM_INV_REQ_ERR));
        }
        (opcode::SEND, Some(Some((_, into)))) => {
            (Sge { length: header.length, ..into }, access::LOCAL_WRITE, status::REM_OP_ERR)
        }
        (opcode::READ, _) => (named, access::REMOTE_READ, status::REM_ACCESS_ERR),
        _ => (named, access::REMOTE_WRITE, status::REM_ACCESS_ERR),
    };
    let success = status::SUCCESS.to_ne_bytes();
    let moved = memory::with(domain, bytes, access, |bytes| match header.opcode {
        opcode::READ => stream.write_all(&success).and_then(|()| stream.write_all(bytes)),
        _ => land(stream, bytes, header.is_damaged != 0),
    });
    let Some(moved) = moved else { return Ok(Err(refusal)) };
    moved?;
    if let Some(Some((id, _))) = receive {
        report(id, status::SUCCESS);
        stream.write_all(&success)?;
    }
    Ok(Ok(()))
}
