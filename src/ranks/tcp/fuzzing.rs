//! The fuzz target for the wire, which needs this module's private parts.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::Star;
use super::auth::{Caller, introduce};
use crate::commands::run::Run;
use crate::engine::Settings;
use crate::error::{Error, Result};
use crate::fuzzing::{node, render_all};
use crate::plan::Tuning;
use crate::plan::language::Script;
use crate::ranks::frame::Frame;
use crate::ranks::{Network, Ranks};
use crate::report::Status;
use crate::session::{Context, Request, Session, Size};

/// What a socket pair holds without a reader.
const MAX_WIRE_BYTES: usize = 64 << 10;
/// No call should wait, since the peer has said all and hung up.
const TIMEOUT: Duration = Duration::from_secs(5);

/// All that a peer sends, in the notation of `fuzz/README.md`: heard as either greeting, and by
/// either of two ranks that plan a test together and list it.
pub fn wire(input: &[u8]) -> bool {
    let mut bytes: Vec<_> = input.split(|&byte| byte == b'\n').flat_map(encode).collect();
    bytes.truncate(MAX_WIRE_BYTES);
    let with_peer = |listen: &dyn Fn(TcpStream) -> bool| {
        let (own, mut peer) = UnixStream::pair().expect("a socket pair");
        let sent = peer.write_all(&bytes).and_then(|()| peer.shutdown(Shutdown::Write));
        sent.and_then(|()| own.set_nonblocking(true)).expect("a socket pair");
        listen(OwnedFd::from(own).into())
    };
    let as_listener = |stream| {
        let address = ([127, 0, 0, 1], 0).into();
        let mut caller = Caller { stream, address, challenge: Vec::new(), answer: Vec::new() };
        std::iter::repeat_with(|| caller.hear("key")).find(|heard| *heard != Ok(false))
            == Some(Ok(true))
    };
    let as_caller =
        |stream| introduce(stream, "peer", "key", Instant::now() + TIMEOUT, &|| Ok(())).is_ok();
    assert!(!with_peer(&as_listener) && !with_peer(&as_caller), "it got in without the key");
    with_peer(&|stream| list_plan(0, stream).is_ok())
        | with_peer(&|stream| list_plan(1, stream).is_ok())
}

/// The checksums are made here, or no change to a message would get past them.
fn encode(line: &[u8]) -> Vec<u8> {
    let (mut frame, body) = match line {
        [b'=', body @ ..] => (Frame::value(&()).expect("a small value"), body),
        [b'!', body @ ..] => (Frame::failure(&Error::Interrupted), body),
        raw => return raw.into(),
    };
    frame.body = body.into();
    frame.to_bytes()
}

fn list_plan(rank: u32, stream: TcpStream) -> Result<Status> {
    let star = Star { rank, size: 2, streams: [(1 - rank, stream)].into(), ..Star::default() };
    let ranks = Ranks::connect(rank, 2, Network::Tcp(Box::new(star)), TIMEOUT)?;
    let script = Script::from_text("", "C*->C0->N R0C0->N->R1C0")?;
    let request = Request::new(Settings::default(), Size::Default(4096));
    let run = Run { script: &script, tuning: Tuning::default() };
    let session = Session::prepare(&Request { dry_run: true, ..request }, &run, node(), &ranks)?;
    let reports = session.run(&mut Context::without_outputs(&mut ()));
    reports.whole.iter().chain([&reports.own]).for_each(render_all);
    ranks.leave(reports.ending.map_or(Ok(reports.own.status), Err))
}
