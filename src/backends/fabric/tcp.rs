//! The fabric test over TCP, with a connection for each direction of each pair.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::chunks::{self, Pipe};
use super::{Arrival, Buffer, Job, Stream, Timing};
use crate::backends::Provider;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::os::net::{Interface, tcp_info};
use crate::os::poll::{POLL_INTERVAL, is_transient, wait_for};
use crate::ranks::Listener;
use crate::report::FabricPort;
use crate::simd::LINE_BYTES;
use crate::system::Counters;

/// What the kernel may hold unsent. A slow link must drain it after the window has closed.
const UNSENT_BYTES: u32 = 128 << 10;
/// The greeting and one word are less than this, and a full packet is more.
const SMALL_PACKET_BYTES: u64 = 512;
/// A link that takes this many stalls over one call is as good as dead.
const MAX_STALLS: u32 = 4;

pub(crate) struct TcpPort {
    listener: Listener,
    buffer: Buffer,
    connection: Option<Connection>,
    /// With its counters before the test.
    interface: Option<(Interface, Counters)>,
    retransmissions: u64,
}

struct Connection(TcpStream);

impl TcpPort {
    pub(crate) fn new(listener: Listener, buffer: Buffer) -> Self {
        let mut port =
            Self { buffer, connection: None, interface: None, retransmissions: 0, listener };
        port.note_interface(port.listener.local_address());
        port
    }

    fn note_interface(&mut self, address: Option<std::net::IpAddr>) {
        if let Some(interface) =
            address.filter(|_| self.interface.is_none()).and_then(Interface::with_address)
        {
            let counters = Counters::of_interface(&interface.name);
            self.interface = Some((interface, counters));
        }
    }

    fn connection(&mut self) -> Result<(&mut Connection, &Buffer)> {
        let connection =
            self.connection.as_mut().ok_or_else(|| Error::failed("it is not connected"))?;
        Ok((connection, &self.buffer))
    }
}

impl Connection {
    /// Moves `length` bytes with `step`, which gets the number moved so far.
    fn pump(
        &self,
        length: usize,
        event: i16,
        timing: Timing,
        mut step: impl FnMut(usize) -> io::Result<usize>,
    ) -> Result<bool> {
        let (start, mut moved) = (Instant::now(), 0);
        let mut progress = (start, 0, 0);
        while moved < length {
            match step(moved) {
                Ok(0) => return Err(Error::failed("the other end hung up")),
                Ok(count) => moved += count,
                Err(error) if !is_transient(&error) => {
                    return Err(Error::failed(format!("the connection failed: {error}")));
                }
                Err(_)
                    if wait_for(&[&self.0], event, POLL_INTERVAL).contains(&true)
                        && start.elapsed() < timing.stall => {}
                Err(_) => {
                    interrupt::check()?;
                    // A sender that waits for room makes progress as long as the kernel does.
                    let acknowledged = tcp_info(&self.0).acknowledged_bytes;
                    if (progress.1, progress.2) != (moved, acknowledged) {
                        progress = (Instant::now(), moved, acknowledged);
                    }
                    if progress.0.elapsed() > timing.stall
                        || start.elapsed() > MAX_STALLS * timing.stall
                    {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    fn write_all(&self, bytes: &[u8], timing: Timing) -> Result<bool> {
        self.pump(bytes.len(), libc::POLLOUT, timing, |moved| (&self.0).write(&bytes[moved..]))
    }

    fn read_all(&self, bytes: &mut [u8], timing: Timing) -> Result<bool> {
        self.pump(bytes.len(), libc::POLLIN, timing, |moved| (&self.0).read(&mut bytes[moved..]))
    }
}

impl Pipe for Connection {
    fn write_word(&mut self, word: [u8; LINE_BYTES], timing: Timing) -> Result<bool> {
        self.write_all(&word, timing)
    }

    fn read_word(&mut self, timing: Timing) -> Result<Option<[u8; LINE_BYTES]>> {
        let mut word = [0; _];
        Ok(self.read_all(&mut word, timing)?.then_some(word))
    }

    unsafe fn write(&mut self, (start, length): (*mut u8, usize), timing: Timing) -> Result<bool> {
        // SAFETY: the caller vouches for the bytes.
        self.write_all(unsafe { std::slice::from_raw_parts(start, length) }, timing)
    }

    unsafe fn read(&mut self, (start, length): (*mut u8, usize), timing: Timing) -> Result<bool> {
        // SAFETY: the caller vouches for the bytes.
        self.read_all(unsafe { std::slice::from_raw_parts_mut(start, length) }, timing)
    }
}

impl Stream for TcpPort {
    type Offer = Option<String>;

    fn buffer(&self) -> Option<&Buffer> {
        Some(&self.buffer)
    }

    fn offer(&mut self, _: Job, _: &dyn Provider) -> Result<Self::Offer> {
        Ok(self.listener.address())
    }

    fn connect(&mut self, job: Job, address: &Self::Offer, timing: Timing) -> Result<()> {
        let deadline = Instant::now() + timing.stall;
        let stream =
            self.listener.connect(job.partner, address.as_deref(), job.number, deadline)?;
        // The test works without either, only more slowly. Closing drops what a dead link still holds.
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES);
        let _ = SockRef::from(&stream).set_linger(job.sends.then_some(Duration::ZERO));
        self.note_interface(stream.local_addr().ok().map(|address| address.ip()));
        self.connection = Some(Connection(stream));
        Ok(())
    }

    fn send(&mut self, timing: Timing) -> Result<(u64, f64)> {
        let (connection, buffer) = self.connection()?;
        chunks::send(connection, buffer, timing)
    }

    fn receive(&mut self, timing: Timing) -> Result<Arrival> {
        let (connection, buffer) = self.connection()?;
        let arrival = chunks::receive(connection, buffer, timing);
        let is_black_hole = tcp_info(&connection.0).received_bytes < SMALL_PACKET_BYTES;
        arrival.map_err(|error| match error {
            Error::Failed(_) if is_black_hole => {
                Error::failed("small packets arrive and full ones never do, so a hop probably has a smaller MTU than the two ends")
            }
            error => error,
        })
    }

    fn close(&mut self) -> f64 {
        let Some(info) = self.connection.take().map(|connection| tcp_info(&connection.0)) else {
            return 0.0;
        };
        self.retransmissions += u64::from(info.retransmitted_segments);
        f64::from(info.retransmitted_segments) / f64::from(info.sent_segments.max(1))
    }

    fn port(&self) -> FabricPort {
        let mut port =
            FabricPort { memory: self.buffer.location.to_string(), ..FabricPort::default() };
        if let Some((Interface { name, mtu, gbit_per_s }, before)) = &self.interface {
            (port.name, port.mtu, port.gbit_per_s) = (Some(name.clone()), *mtu, *gbit_per_s);
            port.counters = before.rises(&Counters::of_interface(name));
        }
        port.counters.extend(
            (self.retransmissions > 0).then(|| ("retransmissions".into(), self.retransmissions)),
        );
        port
    }
}
