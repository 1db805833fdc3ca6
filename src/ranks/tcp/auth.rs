//! Making connections, on which both ends prove that they know a key without sending it.
//!
//! The listener sends a challenge. The caller answers with a challenge of its own and a proof
//! over both, and only then does the listener give its proof.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use socket2::{Domain, Socket, Type};

use super::TOKEN_VARIABLE;
use crate::console::tell;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::os::poll::{POLL_INTERVAL, is_transient, wait_for};
use crate::ranks::random;

const GREETING: &[u8; 8] = b"busmark2";
const NONCE_BYTES: usize = 16;
const PROOF_BYTES: usize = 32;
const CHALLENGE_BYTES: usize = GREETING.len() + NONCE_BYTES;
const ANSWER_BYTES: usize = CHALLENGE_BYTES + PROOF_BYTES;
const REFUSAL: [u8; PROOF_BYTES] = [0; _];
/// Beyond this many callers that have yet to answer, the oldest is dropped.
const MAX_CALLERS: usize = 256;
/// One attempt to connect. A signal is noticed only between attempts.
const DIAL_TIME: Duration = Duration::from_secs(2);

const RESOLVE_INTERVAL: Duration = Duration::from_secs(1);

/// Called during a wait, which it can end.
type Watch<'a> = &'a dyn Fn() -> Result<()>;

fn new_challenge() -> Result<Vec<u8>> {
    Ok([&GREETING[..], &random::<NONCE_BYTES>()?].concat())
}

fn proof(key: &str, role: &str, challenges: [&[u8]; 2]) -> Hmac<Sha256> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    mac.chain_update(role).chain_update(challenges[0]).chain_update(challenges[1])
}

fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let found = address.to_socket_addrs();
    Ok(found.map_err(|e| Error::input(format!("cannot find {address}: {e}")))?.collect())
}

fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)
}

/// A listening port. Callers are heard side by side, so that a silent one holds up nobody.
pub(crate) struct AuthListener {
    pub address: SocketAddr,
    listener: TcpListener,
    callers: RefCell<Vec<Caller>>,
}

pub(super) struct Caller {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub challenge: Vec<u8>,
    pub answer: Vec<u8>,
}

impl AuthListener {
    pub(crate) fn open(address: &str) -> Result<Self> {
        let addresses = resolve(address)?;
        let open = || {
            let listener = TcpListener::bind(&addresses[..])?;
            // Thousands of ranks call at the same moment.
            socket2::SockRef::from(&listener).listen(super::MAX_RANKS as i32)?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, callers: RefCell::default() })
        };
        open().map_err(|e: io::Error| Error::input(format!("cannot listen on {address}: {e}")))
    }

    /// On every interface.
    pub(in crate::ranks) fn open_everywhere(port: u16) -> Result<Self> {
        Self::open(&format!("[::]:{port}")).or_else(|_| Self::open(&format!("0.0.0.0:{port}")))
    }

    /// The next caller that knows the key, or `None` at the deadline.
    pub(in crate::ranks) fn admit(
        &self,
        key: &str,
        deadline: Instant,
        watch: Watch,
    ) -> Result<Option<TcpStream>> {
        let (mut callers, mut last_accepted) = (self.callers.borrow_mut(), Instant::now());
        while Instant::now() < deadline {
            // The callers that are being greeted get a moment before others push them out.
            let has_room = callers.len() < MAX_CALLERS || last_accepted.elapsed() > POLL_INTERVAL;
            if let Some(Ok((stream, address))) = has_room.then(|| self.listener.accept()) {
                last_accepted = Instant::now();
                let challenge = new_challenge()?;
                if prepare(&stream).and_then(|()| (&stream).write_all(&challenge)).is_ok() {
                    callers.push(Caller { stream, address, challenge, answer: Vec::new() });
                }
                let excess = callers.len().saturating_sub(MAX_CALLERS);
                callers.drain(..excess);
            }
            for index in (0..callers.len()).rev() {
                match callers[index].hear(key) {
                    Ok(false) => {}
                    Ok(true) => return Ok(Some(callers.remove(index).stream)),
                    Err(why) => {
                        let address = callers.remove(index).address;
                        tell(&format!("dropped a connection from {address}: {why}"));
                    }
                }
            }
            let sockets = callers.iter().map(|caller| caller.stream.as_fd());
            let sockets: Vec<_> = sockets.chain(has_room.then(|| self.listener.as_fd())).collect();
            wait_for(&sockets, libc::POLLIN, POLL_INTERVAL);
            interrupt::check()?;
            watch()?;
        }
        Ok(None)
    }
}

impl Caller {
    /// Whether it has proved itself by now; or why it never will.
    pub(super) fn hear(&mut self, key: &str) -> Result<bool, &'static str> {
        let mut bytes = [0; ANSWER_BYTES];
        match self.stream.read(&mut bytes[self.answer.len()..]) {
            Ok(count @ 1..) => self.answer.extend(&bytes[self.answer.len()..][..count]),
            Err(error) if is_transient(&error) => return Ok(false),
            _ => return Err("it hung up"),
        }
        if self.answer.iter().zip(GREETING).any(|(said, expected)| said != expected) {
            return Err("it is not busmark");
        }
        if self.answer.len() < ANSWER_BYTES {
            return Ok(false);
        }
        let (theirs, claim) = self.answer.split_at(CHALLENGE_BYTES);
        let challenges = [&self.challenge, theirs];
        if proof(key, "caller", challenges).verify_slice(claim).is_err() {
            let _ = self.stream.write_all(&REFUSAL);
            return Err("it has the wrong token");
        }
        let own = proof(key, "listener", challenges).finalize().into_bytes();
        self.stream.write_all(&own).map(|()| true).map_err(|_| "it hung up")
    }
}

/// Connects to a listener, which may open only later. `segment_bytes` limits TCP's segments both ways.
pub(in crate::ranks) fn call(
    address: &str,
    segment_bytes: Option<u32>,
    key: &str,
    deadline: Instant,
    watch: Watch,
) -> Result<TcpStream> {
    introduce(dial(address, segment_bytes, deadline, watch)?, address, key, deadline, watch)
}

/// The caller's half of the greeting.
pub(super) fn introduce(
    mut stream: TcpStream,
    address: &str,
    key: &str,
    deadline: Instant,
    watch: Watch,
) -> Result<TcpStream> {
    let failed = |why: &str| Error::failed(format!("the listener at {address} {why}"));
    let hear = |mut stream: &TcpStream, length: usize| {
        let (mut bytes, mut heard) = (vec![0; length], 0);
        while heard < length {
            wait_for(&[stream], libc::POLLIN, POLL_INTERVAL);
            interrupt::check()?;
            match stream.read(&mut bytes[heard..]) {
                Ok(count @ 1..) => heard += count,
                Err(error) if is_transient(&error) && Instant::now() < deadline => watch()?,
                Err(error) if is_transient(&error) => {
                    return Err(failed("does not answer: it is not busmark, or has all its ranks"));
                }
                _ => return Err(failed("hung up")),
            }
        }
        Ok(bytes)
    };
    let (theirs, own) = (hear(&stream, CHALLENGE_BYTES)?, new_challenge()?);
    if !theirs.starts_with(GREETING) {
        return Err(failed("talks nonsense: it is not busmark, or another version"));
    }
    let claim = proof(key, "caller", [&theirs, &own]).finalize().into_bytes();
    stream.write_all(&[&own[..], &claim].concat()).map_err(|_| failed("hung up"))?;
    let verdict = hear(&stream, PROOF_BYTES)?;
    if verdict == REFUSAL {
        return Err(Error::input(format!(
            "the listener at {address} refused the token: set {TOKEN_VARIABLE} as it is set or \
             printed there"
        )));
    }
    let proved = proof(key, "listener", [&theirs, &own]).verify_slice(&verdict);
    proved.map(|()| stream).map_err(|_| failed("could not prove that it knows the token"))
}

fn connect(to: SocketAddr, segment_bytes: Option<u32>, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    if let Some(bytes) = segment_bytes {
        // A sound path works without it.
        let _ = socket.set_tcp_mss(bytes);
    }
    socket.connect_timeout(&to.into(), timeout).map(|()| socket.into())
}

fn dial(
    address: &str,
    segment_bytes: Option<u32>,
    deadline: Instant,
    watch: Watch,
) -> Result<TcpStream> {
    let (mut addresses, mut resolved) = (resolve(address), Instant::now());
    let mut failure = io::Error::from(io::ErrorKind::TimedOut);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        for candidate in addresses.iter().flatten() {
            match connect(*candidate, segment_bytes, left.clamp(POLL_INTERVAL, DIAL_TIME)) {
                // While nobody listens, the kernel may pick the very port for this end.
                Ok(stream) if stream.local_addr().is_ok_and(|own| own == *candidate) => {}
                Ok(stream) => match prepare(&stream) {
                    Ok(()) => return Ok(stream),
                    Err(error) => failure = error,
                },
                Err(error) => failure = error,
            }
        }
        std::thread::sleep(POLL_INTERVAL);
        interrupt::check()?;
        watch()?;
        // A pod's name resolves only once the pod is ready, and may lead to an earlier pod until then.
        if resolved.elapsed() > RESOLVE_INTERVAL {
            (addresses, resolved) = (resolve(address).or(addresses), Instant::now());
        }
    }
    addresses?;
    Err(Error::failed(format!("nobody answered at {address} within --timeout: {failure}")))
}
