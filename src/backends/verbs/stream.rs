//! RDMA writes to one peer at a time, for as long as a window of time lasts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::completion::Completion;
use super::flush::Flusher;
use super::port::{Port, PortAddress};
use super::queues::{Capacity, CompletionQueue, Operation, QueuePair, Request};
use super::region::{Access, Exposed, Remote};
use super::schedule::{DEFAULT_CHUNK_BYTES, PAGE_BYTES};
use crate::backends::Memory;
use crate::error::{Error, Result};
use crate::flag::NIC_CHUNK;
use crate::plan::NicOptions;
use crate::system::Gpu;
use crate::units::{approximate_size, format_seconds, format_size};

const PAIRS: usize = 4;
/// Few requests are in flight on each pair, so that a slow link ends soon after its window.
const DEPTH: u32 = 4;
const CHUNKS_IN_BUFFER: u64 = 64;
const RECEIVES: u32 = 2;
const PAUSE: Duration = Duration::from_micros(100);
/// A flush takes microseconds, and gets this long even when the wait before it used up its time.
const FLUSH_TIME: Duration = Duration::from_secs(2);
/// A request's id is its pair's index. A receive's has this added.
const ARRIVAL: u64 = PAIRS as u64;

/// What the other end must know of a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StreamOffer {
    port: PortAddress,
    pairs: Vec<u32>,
    buffer: Remote,
    bytes: u64,
}

/// Queue pairs go before the buffer that their requests name.
pub(crate) struct WriteStream {
    connection: Option<Connection>,
    flusher: Option<Flusher>,
    buffer: Exposed,
    bytes: u64,
    port: Port,
}

struct Connection {
    lanes: Vec<Lane>,
    completions: Arc<CompletionQueue>,
    peer: Option<Peer>,
}

struct Lane {
    pair: QueuePair,
    in_flight: u32,
    /// The immediate data that has come, and that `receive` has not taken.
    arrived: VecDeque<u32>,
}

#[derive(Clone, Copy)]
struct Peer {
    buffer: Remote,
    /// Of the smaller buffer.
    bytes: u64,
    chunk_bytes: u64,
}

impl WriteStream {
    /// Registers the first `bytes` of the memory, which is that of `gpu` if there is one.
    pub(crate) fn open(
        nic: &str,
        options: &NicOptions,
        memory: Arc<dyn Memory>,
        bytes: u64,
        gpu: Option<&Gpu>,
    ) -> Result<Self> {
        let port = Port::open(nic, options)?;
        let buffer = Exposed::new(&port, memory, bytes, gpu, Access::PeerWrites)?;
        let flusher = gpu.map(|_| Flusher::new(&port)).transpose()?.flatten();
        Ok(Self { connection: None, flusher, buffer, bytes, port })
    }

    pub(crate) fn mtu_bytes(&self) -> u32 {
        self.port.address.mtu_bytes
    }

    /// Replaces the queue pairs with fresh ones.
    pub(crate) fn offer(&mut self) -> Result<StreamOffer> {
        self.disconnect();
        let completions = CompletionQueue::new(&self.port, PAIRS as u32 * (DEPTH + RECEIVES))?;
        let capacity = Capacity { sends: DEPTH, receives: RECEIVES, inline_bytes: 0 };
        let lane = |index: usize| {
            let pair = QueuePair::new(&self.port, &completions, capacity)?;
            (0..RECEIVES).try_for_each(|_| pair.expect_announcement(ARRIVAL + index as u64))?;
            Ok(Lane { pair, in_flight: 0, arrived: VecDeque::new() })
        };
        let lanes: Vec<_> = (0..PAIRS).map(lane).collect::<Result<_>>()?;
        let pairs = lanes.iter().map(|lane| lane.pair.number()).collect();
        self.connection = Some(Connection { lanes, completions, peer: None });
        let (port, buffer) = (self.port.address.clone(), self.buffer.region.start);
        Ok(StreamOffer { port, pairs, buffer, bytes: self.bytes })
    }

    pub(crate) fn connect(&mut self, peer: &StreamOffer) -> Result<()> {
        let connection = self.connection.as_mut().ok_or_else(unconnected)?;
        let path = self.port.path_to(&peer.port)?;
        let (bytes, most) = (self.bytes.min(peer.bytes), path.max_message_bytes());
        let usual = (bytes / CHUNKS_IN_BUFFER).next_multiple_of(PAGE_BYTES).max(PAGE_BYTES);
        let usual = usual.min(DEFAULT_CHUNK_BYTES).min(most);
        let chunk_bytes = self.port.options.nic_chunk.unwrap_or(usual).min(bytes);
        if chunk_bytes > most {
            let most = format_size(most);
            let why = format!("{NIC_CHUNK} is over the ports' limit of {most} for a request");
            return Err(Error::input(why));
        }
        let mut pairs = connection.lanes.iter().zip(&peer.pairs);
        pairs.try_for_each(|(lane, &number)| lane.pair.connect(&path, number))?;
        connection.peer = Some(Peer { buffer: peer.buffer, bytes, chunk_bytes });
        Ok(())
    }

    /// Once it returns, the NIC has let go of the buffer.
    pub(crate) fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Writes a prefix of the buffer to the peer's, and gives its bytes and the seconds that they
    /// took. A failure disconnects.
    pub(crate) fn send(&mut self, window: Duration, stall: Duration) -> Result<(u64, f64)> {
        let connection = self.connection.as_mut().ok_or_else(unconnected)?;
        let sent = connection.send(&self.buffer, window, window.saturating_add(stall));
        sent.inspect_err(|_| self.disconnect())
    }

    /// Waits until what the peer sent can be read, and gives its bytes. A failure disconnects.
    pub(crate) fn receive(&mut self, longest: Duration) -> Result<u64> {
        let connection = self.connection.as_mut().ok_or_else(unconnected)?;
        let flush = |flusher: &Flusher| flusher.flush(self.buffer.region.start, FLUSH_TIME);
        let received = connection.receive(longest);
        let flushed =
            received.and_then(|bytes| self.flusher.iter().try_for_each(flush).map(|()| bytes));
        flushed.inspect_err(|_| self.disconnect())
    }
}

fn unconnected() -> Error {
    Error::failed("the queue pairs are not connected")
}

impl Connection {
    fn send(
        &mut self,
        buffer: &Exposed,
        window: Duration,
        longest: Duration,
    ) -> Result<(u64, f64)> {
        let Peer { buffer: there, bytes, chunk_bytes } = self.peer.ok_or_else(unconnected)?;
        let (start, mut sent) = (Instant::now(), 0);
        let stalled = |what: String| {
            let time = format_seconds(longest.as_secs_f64());
            Error::failed(format!("{what} did not complete within {time}"))
        };
        let is_open = |sent| sent < bytes && (sent == 0 || start.elapsed() < window);
        while is_open(sent) || self.is_busy() {
            while let Some(lane) = self.idlest().filter(|_| is_open(sent)) {
                let length = chunk_bytes.min(bytes - sent);
                self.post(lane, Operation::Write(there.plus(sent)), buffer, (sent, length))?;
                sent += length;
            }
            if self.is_stuck(start, longest)? {
                return Err(stalled(format!("RDMA writes of {}", approximate_size(sent))));
            }
        }
        let seconds = start.elapsed().as_secs_f64();

        // Immediate data has 32 bits, so the pairs carry the amount's halves in turn.
        for lane in 0..PAIRS {
            let half = (sent >> (32 * (lane % 2))) as u32;
            self.post(lane, Operation::AnnouncedWrite(there, half), buffer, (0, 0))?;
        }
        while self.is_busy() {
            if self.is_stuck(start, longest)? {
                return Err(stalled("the RDMA writes that tell the other end".into()));
            }
        }
        Ok((sent, seconds))
    }

    fn receive(&mut self, longest: Duration) -> Result<u64> {
        let (start, peer) = (Instant::now(), self.peer.ok_or_else(unconnected)?);
        while self.lanes.iter().any(|lane| lane.arrived.is_empty()) {
            let is_late = start.elapsed() > longest;
            match self.advance()? {
                true => {}
                false if !is_late => std::thread::sleep(PAUSE),
                false => {
                    let time = format_seconds(longest.as_secs_f64());
                    return Err(Error::failed(format!("no RDMA write arrived within {time}")));
                }
            }
        }
        let halves: Vec<_> =
            self.lanes.iter_mut().filter_map(|lane| lane.arrived.pop_front()).collect();
        let bytes = u64::from(halves[0]) | u64::from(halves[1]) << 32;
        if halves[..2] != halves[2..] || bytes > peer.bytes {
            return Err(Error::failed("the amount that the sender told arrived damaged"));
        }
        Ok(bytes)
    }

    fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| lane.in_flight > 0)
    }

    /// The lane with the fewest requests, if it has room for another.
    fn idlest(&self) -> Option<usize> {
        let lanes = self.lanes.iter().enumerate().filter(|(_, lane)| lane.in_flight < DEPTH);
        lanes.min_by_key(|(_, lane)| lane.in_flight).map(|(index, _)| index)
    }

    fn post(
        &mut self,
        lane: usize,
        operation: Operation,
        buffer: &Exposed,
        (offset, length): (u64, u64),
    ) -> Result<()> {
        let local = buffer.region.local(offset, length as u32);
        let request = Request { id: lane as u64, operation, local, signalled: true, inline: false };
        // SAFETY: the stream keeps the buffer for longer than the pair, and `send` returns only
        // once its requests have completed or the pair has gone.
        unsafe { self.lanes[lane].pair.post(std::iter::once(request)) }?;
        self.lanes[lane].in_flight += 1;
        Ok(())
    }

    /// Polls once. Only a poll that began after the deadline counts against the NIC.
    fn is_stuck(&mut self, start: Instant, longest: Duration) -> Result<bool> {
        let is_late = start.elapsed() > longest;
        if self.advance()? {
            return Ok(false);
        }
        std::thread::yield_now();
        Ok(is_late)
    }

    /// Counts what has completed, and tells whether anything had.
    fn advance(&mut self) -> Result<bool> {
        let mut buffer = Completion::buffer();
        let completed = self.completions.poll(&mut buffer)?;
        for completion in completed {
            if let Some(why) = completion.verdict().failure() {
                return Err(Error::failed(why));
            }
            let lane = &mut self.lanes[completion.id() as usize % PAIRS];
            if completion.id() < ARRIVAL {
                lane.in_flight -= 1;
            } else {
                lane.arrived.push_back(completion.immediate());
                lane.pair.expect_announcement(completion.id())?;
            }
        }
        Ok(!completed.is_empty())
    }
}
