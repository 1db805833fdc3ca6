//! A proxy on loopback that damages one message among many.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use harness::{Finished, start};
use libtest_mimic::Trial;

use crate::rig::{assert_says, eventually, faults, free_address, pipe};

const BYTES: usize = 4096;
const HALF: usize = BYTES / 2;
/// One lap of 16 messages each way, of which the 5th from the caller is struck.
const PLAN: &str =
    "--size 4096 --perturb 0 --iterations 1 --repeats 16 --warmups 0 --buffers reuse --timeout 3";
const ANSWER_BYTES: usize = 56;
const SIGNAL_BYTES: usize = 64;
/// What the caller sends on its data connection before the message that precedes the struck one.
const BEFORE: usize = ANSWER_BYTES + SIGNAL_BYTES + 3 * BYTES;

/// The frame in which a caller asks for any rank.
const CLAIM_BYTES: usize = 20;

/// Changes a message, given the one before.
type Damage = fn(&mut Vec<u8>, &[u8]);

const CASES: [(&str, Damage, &str); 5] = [
    ("ages", |message, previous| message.copy_from_slice(previous), "stale"),
    ("shifts", |message, _| message.copy_within(48.., 0), "misplaced"),
    ("swaps", |message, _| message.rotate_left(HALF), "misplaced"),
    ("flips", |message, _| message[HALF] ^= 1 << 5, "bits"),
    ("overruns", |message, _| message.extend([0x5A; 8]), "overrun"),
];

pub fn all() -> Vec<Trial> {
    let mut all = crate::trials![true; an_honest_proxy_passes, a_message_that_stops_short_is_a_stall, a_damaged_control_message_is_nonsense];
    all.extend(CASES.map(|(name, damage, kind)| {
        crate::trial(&format!("a_proxy_that_{name}_a_message_is_caught"), true, move || {
            for side in through_proxy(Strike::Data(damage)) {
                let report = side.exits(3).json();
                let faults = faults(&report);
                assert!(faults.iter().any(|fault| fault["kind"] == kind), "{faults:#?}");
                assert_eq!(faults[0]["location"], "R0");
                assert!(report["tests"][0]["transfers"][0]["gb_per_s"].is_null());
            }
        })
    }));
    all
}

#[derive(Clone, Copy)]
enum Strike {
    Data(Damage),
    Control,
}

fn an_honest_proxy_passes() {
    for side in through_proxy(Strike::Data(|_, _| ())) {
        assert_eq!(side.exits(0).json()["tests"][0]["transfers"][0]["checked_bytes"], 32 * BYTES);
    }
}

fn a_message_that_stops_short_is_a_stall() {
    let cuts: [Damage; 2] = [|message, _| message.clear(), |message, _| message.truncate(HALF)];
    for side in cuts.into_iter().flat_map(|cut| through_proxy(Strike::Data(cut))) {
        let report = side.exits(4).json();
        let (test, reason) = (&report["tests"][0], report["tests"][0]["reason"].to_string());
        // Four messages of this size have passed.
        assert!(reason.contains("stalled at 4 KiB") && !reason.contains("MTU"), "{reason}");
        assert!(faults(&report).is_empty() && test["transfers"][0]["gb_per_s"].is_null(), "{test}");
    }
}

fn a_damaged_control_message_is_nonsense() {
    for side in through_proxy(Strike::Control) {
        assert_says(&side.exits(4), "from rank 1 is nonsense");
    }
}

fn through_proxy(strike: Strike) -> [Finished; 2] {
    let (target, proxy) = (free_address(), TcpListener::bind("127.0.0.1:0").unwrap());
    let listener = start(&mut pipe(&format!("--listen {target} {PLAN}")));
    let caller = start(&mut pipe(&format!("--connect {} {PLAN}", proxy.local_addr().unwrap())));
    // The control connection comes first. The data follows only if that one works.
    relay(&proxy, target, move |from, to| match strike {
        Strike::Control => {
            pass_on(from, to, ANSWER_BYTES + CLAIM_BYTES)?;
            to.write_all(&[0xFF; 16])
        }
        Strike::Data(_) => Ok(()),
    });
    if let Strike::Data(damage) = strike {
        relay(&proxy, target, move |from, to| {
            pass_on(from, to, BEFORE)?;
            let (previous, mut message) = (pass_on(from, to, BYTES)?, vec![0; BYTES]);
            from.read_exact(&mut message)?;
            damage(&mut message, &previous);
            to.write_all(&message)
        });
    }
    [listener.finish(), caller.finish()]
}

/// Passes on `length` bytes as they come, and returns them.
fn pass_on(from: &mut TcpStream, to: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    let (mut bytes, mut done) = (vec![0; length], 0);
    while done < length {
        let count = from.read(&mut bytes[done..])?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        to.write_all(&bytes[done..done + count])?;
        done += count;
    }
    Ok(bytes)
}

/// Joins the next caller to the target. `meddle` has the start of what the caller sends.
fn relay(
    proxy: &TcpListener,
    target: SocketAddr,
    meddle: impl FnOnce(&mut TcpStream, &mut TcpStream) -> io::Result<()> + Send + 'static,
) {
    proxy.set_nonblocking(true).unwrap();
    let caller = eventually("a rank calls", || proxy.accept().ok()).0;
    let listener = eventually("the listener listens", || TcpStream::connect(target).ok());
    let [mut from, mut to] = [&caller, &listener].map(|end| end.try_clone().unwrap());
    [&from, &to].iter().for_each(|end| end.set_nodelay(true).unwrap());
    let drain = |mut from: TcpStream, mut to: TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    std::thread::spawn(move || drain(listener, caller));
    std::thread::spawn(move || {
        let _ = meddle(&mut from, &mut to);
        drain(from, to);
    });
}
