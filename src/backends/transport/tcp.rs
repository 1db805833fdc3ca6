//! A TCP connection that carries bare payload, and signals between laps.

use std::collections::BTreeMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;

use libc::{MSG_DONTWAIT, MSG_NOSIGNAL};
use socket2::SockRef;

use super::wait::Waiter;
use super::{Halt, Kind, Moved, Setup, Span, Transport};
use crate::error::{Error, Result};
use crate::os::poll::{POLL_INTERVAL, is_transient, wait_for};
use crate::plan::pipe::Plan;
use crate::simd::LINE_BYTES;

pub(super) const KIND: Kind =
    Kind { name: "tcp", flags: &["socket-buffer"], check_plan, check_pair: |_| Ok(()), open };

fn check_plan(plan: &Plan, _: bool) -> Result<()> {
    let Some(memory) = plan.memory else { return Ok(()) };
    Err(Error::input(format!(
        "--memory {memory}: a tcp socket cannot take a GPU's memory; --transport shm can, as can \
         verbs and a GPU-aware mpi"
    )))
}

/// Signals count up from here, so that a stream that has lost or gained bytes is noticed.
const FIRST_SIGNAL: u64 = u64::from_le_bytes(*b"signal..");
/// The kernel packs what a thread sends into one page after another. A signal that is not a whole
/// cache line would leave the next message's copies misaligned, at half the rate on some CPUs.
const SIGNAL_BYTES: usize = LINE_BYTES;
const SEARCH_READS: usize = 10;
const SEARCH_BYTES: usize = 1 << 20;

struct Tcp {
    stream: TcpStream,
    waiter: Waiter,
    signal_to_send: u64,
    signal_to_hear: u64,
    has_fixed_buffers: bool,
}

fn open(setup: &Setup) -> Result<Box<dyn Transport>> {
    let stream = setup.ranks.connect_pair(setup.partner)?;
    let blocking = stream.set_nonblocking(false).and(stream.set_read_timeout(Some(POLL_INTERVAL)));
    blocking.map_err(|error| Error::failed(format!("cannot set up the socket: {error}")))?;
    if let Some(bytes) = setup.plan.socket_buffer {
        let (socket, bytes) = (SockRef::from(&stream), bytes as usize);
        let set = socket.set_send_buffer_size(bytes).and(socket.set_recv_buffer_size(bytes));
        set.map_err(|error| Error::failed(format!("cannot set --socket-buffer: {error}")))?;
    }
    Ok(Box::new(Tcp {
        stream,
        waiter: Waiter::new(setup.ranks),
        signal_to_send: FIRST_SIGNAL,
        signal_to_hear: FIRST_SIGNAL,
        has_fixed_buffers: setup.plan.socket_buffer.is_some(),
    }))
}

fn signal(number: u64) -> [u8; SIGNAL_BYTES] {
    let mut signal = [0; SIGNAL_BYTES];
    signal[..8].copy_from_slice(&number.to_le_bytes());
    signal
}

/// The bytes that one call moved.
fn progress(result: io::Result<usize>) -> Result<usize, Halt> {
    match result {
        Ok(0) => Err(Halt::Broken("the data connection was closed".into())),
        Ok(count) => Ok(count),
        Err(error) if is_transient(&error) => Ok(0),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            Err(Halt::Unanswered("the kernel stopped retransmitting".into()))
        }
        Err(error) => Err(Halt::Broken(format!("the data connection failed: {error}"))),
    }
}

impl Tcp {
    /// What has arrived, if anything. With `sleeps`, it waits up to one poll interval.
    fn read(&self, into: &mut [u8], sleeps: bool) -> Result<usize, Halt> {
        let (socket, flags) = (self.stream.as_raw_fd(), if sleeps { 0 } else { MSG_DONTWAIT });
        // SAFETY: the kernel writes at most the slice's length.
        let count = unsafe { libc::recv(socket, into.as_mut_ptr().cast(), into.len(), flags) };
        progress(usize::try_from(count).map_err(|_| io::Error::last_os_error()))
    }

    fn pump(&mut self, mut from: &[u8], mut into: &mut [u8]) -> Moved {
        let mut is_stuck = from.is_empty() && !self.waiter.spins();
        while !from.is_empty() || !into.is_empty() {
            let mut rests = false;
            if is_stuck {
                self.waiter.pause(|_| rests = true)?;
            }
            // With nothing to send, sleeping in the read itself saves two system calls.
            let sleeps = rests && from.is_empty();
            if rests && !sleeps {
                let events = libc::POLLOUT | if into.is_empty() { 0 } else { libc::POLLIN };
                wait_for(&[&self.stream], events, POLL_INTERVAL);
            }
            let write =
                || SockRef::from(&self.stream).send_with_flags(from, MSG_DONTWAIT | MSG_NOSIGNAL);
            let sent = if from.is_empty() { 0 } else { progress(write())? };
            let received = if into.is_empty() { 0 } else { self.read(into, sleeps)? };
            (from, into) = (&from[sent..], &mut into[received..]);
            is_stuck = sent + received == 0;
            if !is_stuck {
                self.waiter.note_progress();
            }
        }
        Ok(())
    }

    /// How many bytes came before the awaited signal, if it is close behind those `heard`.
    fn find_signal(&mut self, heard: [u8; SIGNAL_BYTES]) -> Option<u64> {
        let (signal, mut bytes) = (signal(self.signal_to_hear), heard.to_vec());
        for _ in 0..SEARCH_READS {
            let mut more = vec![0; SEARCH_BYTES];
            let count = self.read(&mut more, true).ok()?;
            bytes.extend(&more[..count]);
            if let Some(surplus) = bytes.windows(signal.len()).position(|word| word == signal) {
                return Some(surplus as u64);
            }
        }
        None
    }
}

impl Transport for Tcp {
    #[inline(always)]
    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved {
        // SAFETY: the caller vouches for the spans, and `check_plan` for their being the host's.
        unsafe { self.pump(from.bytes(), into.bytes_mut()) }
    }

    fn signal(&mut self) -> Moved {
        self.signal_to_send += 1;
        self.pump(&signal(self.signal_to_send), &mut [])
    }

    fn await_signal(&mut self) -> Moved {
        let mut heard = [0; SIGNAL_BYTES];
        self.pump(&[], &mut heard)?;
        self.signal_to_hear += 1;
        if heard == signal(self.signal_to_hear) {
            return Ok(());
        }
        Err(Halt::OutOfStep { surplus: self.find_signal(heard) })
    }

    fn hang_up(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    fn details(&self) -> BTreeMap<String, String> {
        let socket = SockRef::from(&self.stream);
        // Linux reports twice what it granted; the other half is for its bookkeeping.
        let granted = |size: io::Result<usize>| {
            size.ok().filter(|_| self.has_fixed_buffers).map(|size| (size / 2).to_string())
        };
        let details = [
            ("peer", self.stream.peer_addr().ok().map(|peer| peer.ip().to_canonical().to_string())),
            ("send_buffer_bytes", granted(socket.send_buffer_size())),
            ("receive_buffer_bytes", granted(socket.recv_buffer_size())),
        ];
        details.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
    }
}
