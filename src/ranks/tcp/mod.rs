//! Ranks joined by TCP: each has one connection, to rank 0.

mod auth;
mod children;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::time::{Duration, Instant};

pub(crate) use auth::AuthListener;
pub(super) use auth::call;
pub(super) use children::parent_address;

use self::children::ChildRanks;
use super::frame::{Frame, protocol_error};
use super::rendezvous::Rendezvous;
use super::{Link, random_word};
use crate::console::tell;
use crate::error::{Error, Result};
use crate::flag::TIMEOUT_ASIDE;
use crate::interrupt;
use crate::os::poll::{POLL_INTERVAL, is_transient, wait_for};
use crate::units::format_seconds;

/// These fit the smallest MTU of IPv6, so that ranks can still agree on a report about a path that
/// drops larger packets.
const CONTROL_SEGMENT_BYTES: u32 = 1200;
const TOKEN_VARIABLE: &str = "BUSMARK_TOKEN";
/// A caller says which rank it is as soon as it is admitted.
const CLAIM_TIME: Duration = Duration::from_secs(5);
const PIECE_BYTES: usize = 64 << 10;
/// Rank 0 holds a socket for each.
pub(super) const MAX_RANKS: u32 = 16_384;
pub(super) const MAX_CHILD_RANKS: u32 = 512;
/// The open files that rank 0 needs beside those sockets.
const SPARE_FILES: u64 = 512;

/// How rank 0 waits for the others.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub time: Duration,
    pub tolerates_absence: bool,
}

pub(crate) fn own_token() -> String {
    std::env::var_os(TOKEN_VARIABLE).unwrap_or_default().to_string_lossy().trim().into()
}

#[derive(Default)]
pub(super) struct Star {
    pub rank: u32,
    pub size: u32,
    pub token: String,
    pub root_address: String,
    /// By rank, once the ranks have told their names.
    pub hosts: std::cell::OnceCell<Vec<String>>,
    /// Rank 0's, which stays open for the connections that carry data.
    pub listener: Option<AuthListener>,
    /// Whether a person started this very process, with `--listen` or `--connect`.
    pub is_started_by_hand: bool,
    /// By the rank at the other end. Rank 0 has none to a rank that never arrived.
    streams: BTreeMap<u32, TcpStream>,
    /// Whether one rank's end leaves the connections to the others in use.
    tolerates_loss: bool,
    children: Option<ChildRanks>,
}

impl Star {
    pub(super) fn listen(address: &str, size: u32, wait: Wait) -> Result<Self> {
        let (listener, mut token) = (AuthListener::open(address)?, own_token());
        if token.is_empty() && !listener.address.ip().to_canonical().is_loopback() {
            token = random_word()?;
            tell(&format!("start the other ranks with {TOKEN_VARIABLE}={token}"));
        }
        tell(&format!("listening on {} for {} more of {size} ranks", listener.address, size - 1));
        Self { size, token, is_started_by_hand: true, ..Self::default() }.host(listener, wait)
    }

    /// Starts the other ranks, or joins the process that started this one.
    pub(super) fn on_this_host(size: u32, wait: Wait) -> Result<Self> {
        if let Some(parent) = children::parent_address() {
            let star = Self::connect(&parent, own_token(), None, wait.time)?;
            return Ok(Self { is_started_by_hand: false, ..star });
        }
        let (listener, token) = (AuthListener::open("127.0.0.1:0")?, random_word()?);
        let children = Some(ChildRanks::start(size - 1, listener.address, &token)?);
        Self { size, token, children, ..Self::default() }.host(listener, wait)
    }

    /// Every rank keeps the number that its launcher gave it.
    pub(super) fn join(found: &Rendezvous, wait: Wait) -> Result<Self> {
        let (token, rank, size) = (own_token(), found.rank, found.size);
        if token.is_empty() && !found.is_local {
            return Err(Error::input(format!(
                "ranks on several hosts need a secret that they share: before starting them, run \
                 `export {TOKEN_VARIABLE}=$(openssl rand -hex 16)`"
            )));
        }
        if rank != 0 {
            let star = Self::connect(&found.address(), token, Some((rank, size)), wait.time)?;
            return Ok(Self { is_started_by_hand: false, ..star });
        }
        // On its own host, rank 0's name may stand for loopback, or not resolve yet.
        let listener = match found.is_local {
            true => AuthListener::open(&found.address())?,
            false => AuthListener::open_everywhere(found.port)?,
        };
        Self { size, token, ..Self::default() }.host(listener, wait)
    }

    /// Admits the other ranks.
    pub(super) fn host(mut self, listener: AuthListener, wait: Wait) -> Result<Self> {
        crate::os::allow_open_files(u64::from(self.size) + SPARE_FILES);
        (self.root_address, self.tolerates_loss) =
            (listener.address.to_string(), wait.tolerates_absence);
        let deadline = Instant::now() + wait.time;
        while self.streams.len() + 1 < self.size as usize {
            let watch = || self.children.as_ref().map_or(Ok(()), ChildRanks::check_alive);
            match listener.admit(&self.token, deadline, &watch)? {
                Some(stream) => self.seat(stream, deadline)?,
                None if wait.tolerates_absence => break,
                None => {
                    let (count, time) =
                        (self.streams.len() + 1, format_seconds(wait.time.as_secs_f64()));
                    let first = self.absent_ranks(wait.time).first().map_or(0, |(rank, _)| *rank);
                    return Err(Error::failed(format!(
                        "only {count} of {} ranks were at {} after {time}{TIMEOUT_ASIDE}; the first \
                         that is absent is rank {first}",
                        self.size, listener.address
                    )));
                }
            }
        }
        Ok(Self { listener: Some(listener), ..self })
    }

    /// Gives a caller the rank that it claims, or else the next.
    fn seat(&mut self, stream: TcpStream, deadline: Instant) -> Result<()> {
        // No other rank has the number 0, so it serves until the caller's own is known.
        self.streams.insert(0, stream);
        let claim = self.read(0, deadline.min(Instant::now() + CLAIM_TIME), &|| Ok(()));
        let claim =
            claim.ok().flatten().and_then(|frame| frame.parse::<Option<(u32, u32)>>(0).ok());
        let mut free = (1..self.size).filter(|rank| !self.streams.contains_key(rank));
        let rank = match claim {
            None => Err("it did not say which rank it is".into()),
            Some(None) => Ok(free.next().unwrap_or_default()),
            Some(Some((_, size))) if size != self.size => {
                Err(format!("it expects {size} ranks, and rank 0 expects {}", self.size))
            }
            Some(Some((rank, _)))
                if (1..self.size).contains(&rank) && !self.streams.contains_key(&rank) =>
            {
                Ok(rank)
            }
            Some(Some((rank, _))) => Err(format!("another process is rank {rank} already")),
        };
        let answer = match &rank {
            Ok(rank) => Frame::value(&(rank, self.size))?,
            Err(why) => {
                tell(&format!("refused a process: {why}"));
                Frame::failure(&Error::input(format!("it refused this process: {why}")))
            }
        };
        let is_told = self.send(0, &answer, deadline) == Ok(true);
        let stream = self.streams.remove(&0);
        self.streams.extend(rank.ok().filter(|_| is_told).zip(stream));
        interrupt::check()
    }

    /// `claim` is this process's rank and the number of ranks, if a launcher gave them.
    pub(super) fn connect(
        address: &str,
        token: String,
        claim: Option<(u32, u32)>,
        timeout: Duration,
    ) -> Result<Self> {
        let stream =
            call(address, Some(CONTROL_SEGMENT_BYTES), &token, Instant::now() + timeout, &|| {
                Ok(())
            })?;
        let (root_address, streams) = (address.into(), [(0, stream)].into());
        let star = Self {
            rank: 1,
            size: 2,
            token,
            root_address,
            streams,
            is_started_by_hand: true,
            ..Self::default()
        };
        let deadline = Instant::now() + timeout;
        star.send(0, &Frame::value(&claim)?, deadline)?;
        let place = star.receive(0, deadline)?;
        let place =
            place.ok_or_else(|| Error::failed("rank 0 stalled before it named this rank"))?;
        match place.peer_error(0).map_or_else(|| place.parse(0), Err)? {
            (rank, size @ ..=MAX_RANKS) if (1..size).contains(&rank) => {
                Ok(Self { rank, size, ..star })
            }
            _ => Err(protocol_error(0, "it names a rank that cannot be")),
        }
    }

    /// On rank 0: the ranks that did not arrive in the time that it `waited`.
    pub(super) fn absent_ranks(&self, waited: Duration) -> Vec<(u32, Error)> {
        let time = format_seconds(waited.as_secs_f64());
        let why =
            |rank| Error::failed(format!("rank {rank} never arrived within {time}{TIMEOUT_ASIDE}"));
        let absent =
            (1..self.size).filter(|rank| self.rank == 0 && !self.streams.contains_key(rank));
        absent.map(|rank| (rank, why(rank))).collect()
    }

    /// The address from which this rank reached rank 0.
    pub(super) fn outward_address(&self) -> Option<IpAddr> {
        let stream = self.streams.get(&0)?;
        Some(stream.local_addr().ok()?.ip().to_canonical())
    }

    #[cfg(test)]
    pub(super) fn with_token(token: &str, size: u32) -> Self {
        Self { size, token: token.into(), ..Self::default() }
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = &TcpStream> {
        self.streams.values()
    }

    fn stream(&self, peer: u32) -> &TcpStream {
        &self.streams[&peer]
    }

    /// Moves `length` bytes with `step`, which gets the number moved so far.
    fn pump(
        &self,
        peer: u32,
        length: usize,
        (event, deadline): (i16, Instant),
        watch: &dyn Fn() -> Result<()>,
        mut step: impl FnMut(usize) -> io::Result<usize>,
    ) -> Result<bool> {
        let mut moved = 0;
        while moved < length {
            match step(moved) {
                Ok(count @ 1..) => moved += count,
                Err(error) if is_transient(&error) => {
                    if Instant::now() >= deadline {
                        return Ok(false);
                    }
                    if !wait_for(&[self.stream(peer)], event, POLL_INTERVAL).contains(&true) {
                        interrupt::check()?;
                        watch()?;
                    }
                }
                _ => return Err(self.loss(peer)),
            }
        }
        Ok(true)
    }

    fn read(
        &self,
        from: u32,
        deadline: Instant,
        watch: &dyn Fn() -> Result<()>,
    ) -> Result<Option<Frame>> {
        Frame::read(from, PIECE_BYTES, |piece| {
            self.pump(from, piece.len(), (libc::POLLIN, deadline), watch, |moved| {
                self.stream(from).read(&mut piece[moved..])
            })
        })
    }

    fn loss(&self, peer: u32) -> Error {
        let place = self.stream(peer).peer_addr().map(|address| format!(" at {}", address.ip()));
        let host = self
            .hosts
            .get()
            .and_then(|hosts| hosts.get(peer as usize))
            .filter(|host| !host.is_empty());
        let place =
            host.map(|host| format!(" ({host})")).unwrap_or_default() + &place.unwrap_or_default();
        Error::failed(format!("rank {peer}{place} is gone: it died, or its connection was cut"))
    }

    /// Why a rank hung up, by its own account if it left one.
    fn peer_exit_reason(&self, peer: u32) -> Error {
        let frames = std::iter::from_fn(|| self.read(peer, Instant::now(), &|| Ok(())).ok()?);
        frames.last().and_then(|frame| frame.peer_error(peer)).unwrap_or_else(|| self.loss(peer))
    }

    /// The last words of a rank that has hung up, unless it is `except`.
    fn check_others(&self, except: Option<u32>) -> Result<()> {
        if self.tolerates_loss {
            return Ok(());
        }
        let gone =
            wait_for(&Vec::from_iter(self.streams.values()), libc::POLLRDHUP, Duration::ZERO);
        let mut peers = self.streams.keys().copied().zip(gone);
        let gone = peers.find(|&(peer, gone)| gone && Some(peer) != except);
        gone.map_or(Ok(()), |(peer, _)| Err(self.peer_exit_reason(peer)))
    }
}

impl Link for Star {
    fn send(&self, to: u32, frame: &Frame, deadline: Instant) -> Result<bool> {
        if !self.streams.contains_key(&to) {
            return Ok(false);
        }
        let wire = frame.to_bytes();
        let sent = self.pump(to, wire.len(), (libc::POLLOUT, deadline), &|| Ok(()), |moved| {
            self.stream(to).write(&wire[moved..])
        });
        sent.map_err(
            |error| if error == Error::Interrupted { error } else { self.peer_exit_reason(to) },
        )
    }

    fn receive(&self, from: u32, deadline: Instant) -> Result<Option<Frame>> {
        self.read(from, deadline, &|| self.check_others(Some(from)))
    }

    fn check_alive(&self) -> Result<()> {
        self.check_others(None)
    }

    fn hang_up(&self) {
        self.streams.values().for_each(|stream| drop(stream.shutdown(Shutdown::Write)));
    }
}
