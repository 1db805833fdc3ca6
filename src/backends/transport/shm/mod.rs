//! Shared memory: a queue of cells each way. A long message is copied in and out a cell at a
//! time, so that the two copies overlap.

mod gpu;
mod segment;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{sleep, yield_now};
use std::time::Duration;

use self::segment::Segment;
use super::wait::Waiter;
use super::{Kind, Moved, Setup, Span, Transport};
use crate::error::{Error, Result};
use crate::ranks::random_word;

pub(super) const KIND: Kind =
    Kind { name: "shm", flags: &[], check_plan: |_, _| Ok(()), check_pair, open };

const CELLS: u64 = 32;
const CELL_BYTES: usize = 16 << 10;
const SHORT_BYTES: usize = 56;
/// Polls before the first look at the clock.
const SPINS: u32 = 64;
/// Nobody wakes a sleeper here, so a wait sleeps only once it is long anyway.
const YIELD_TIME: Duration = Duration::from_millis(5);
const SLEEP_TIME: Duration = Duration::from_micros(200);

#[repr(C, align(64))]
struct Cell {
    /// How many cells the sender has filled, this one included.
    number: AtomicU64,
    /// A short message arrives in the same cache line as the news of it.
    short: [u8; SHORT_BYTES],
    long: [u8; CELL_BYTES],
}

#[repr(C, align(128))]
struct Queue {
    emptied: AtomicU64,
    _own_lines: [u8; 120],
    cells: [Cell; CELLS as usize],
}

/// One end of a queue.
struct End {
    queue: *mut Queue,
    /// The cells that this end has filled, or emptied.
    done: u64,
    /// For the sender: the receiver's count, when it was last read.
    emptied: u64,
}

impl End {
    fn emptied(&self) -> &AtomicU64 {
        // SAFETY: the segment outlives its ends, and both processes treat the word as an atomic.
        unsafe { &(*self.queue).emptied }
    }

    /// The next cell's number, and where `length` bytes lie in it.
    fn next_cell(&self, length: usize) -> (&AtomicU64, *mut u8) {
        // SAFETY: as in `emptied`; the bytes are only pointed at.
        unsafe {
            let cell = &raw mut (*self.queue).cells[(self.done % CELLS) as usize];
            let short = length <= SHORT_BYTES;
            let bytes = if short {
                (&raw mut (*cell).short).cast()
            } else {
                (&raw mut (*cell).long).cast()
            };
            (&(*cell).number, bytes)
        }
    }

    /// Sends the start of `rest`, if there is room.
    fn put(&mut self, rest: &mut &[u8]) -> bool {
        if self.done.wrapping_sub(self.emptied) >= CELLS {
            self.emptied = self.emptied().load(Acquire);
            if self.done.wrapping_sub(self.emptied) >= CELLS {
                return false;
            }
        }
        let piece;
        (piece, *rest) = rest.split_at(rest.len().min(CELL_BYTES));
        let (number, bytes) = self.next_cell(piece.len());
        // SAFETY: the piece fits, and the receiver has emptied the cell.
        unsafe { bytes.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        number.store(self.done + 1, Release);
        self.done += 1;
        true
    }

    /// Fills the start of `rest`, if it has come. Lengths are never read from the segment.
    fn take(&mut self, rest: &mut &mut [u8]) -> bool {
        let length = rest.len().min(CELL_BYTES);
        let (number, bytes) = self.next_cell(length);
        if number.load(Acquire) != self.done + 1 {
            return false;
        }
        // SAFETY: the cell holds this many bytes, and the sender has left it.
        unsafe { bytes.copy_to_nonoverlapping(rest.as_mut_ptr(), length) };
        *rest = &mut std::mem::take(rest)[length..];
        self.done += 1;
        self.emptied().store(self.done, Release);
        true
    }
}

struct Shm {
    outgoing: End,
    incoming: End,
    waiter: Waiter,
    _segment: Segment,
}

fn check_pair(setup: &Setup) -> Result<()> {
    if setup.ranks.shares_host_with(setup.partner) {
        return Ok(());
    }
    let [own, other] = [setup.ranks.rank(), setup.partner].map(|rank| setup.ranks.name(rank));
    Err(Error::input(format!("--transport shm needs one host, but {own} pairs with {other}")))
}

fn open(setup: &Setup) -> Result<Box<dyn Transport>> {
    let (ranks, length) = (setup.ranks, size_of::<[Queue; 2]>());
    let failed = |error| {
        let advice = "both ranks must be one user's, and see each other's process";
        Error::failed(format!("cannot share memory: {error}; {advice}"))
    };
    let is_maker = ranks.rank() < setup.partner;
    let made = is_maker.then(|| Segment::create(length, &random_word()?).map_err(failed));
    let (made, handle) = ranks.agree(made.transpose())?.unzip();
    let segment = match (made, ranks.swap_with(setup.partner, handle)?) {
        (Some(segment), _) => Ok(segment),
        (_, Some(handle)) => Segment::open(length, &handle).map_err(failed),
        _ => Err(Error::failed("the partner named no shared memory")),
    };
    let segment = ranks.agree(segment)?;
    let end = |second: bool| End {
        queue: segment.mapping.as_mut_ptr().cast::<Queue>().wrapping_add(second.into()),
        done: 0,
        emptied: 0,
    };
    let (outgoing, incoming) = (end(is_maker), end(!is_maker));
    let shm = Shm { outgoing, incoming, waiter: Waiter::new(ranks), _segment: segment };
    Ok(match setup.gpu {
        Some(gpu) => Box::new(gpu::GpuShm::new(shm, gpu, setup)?),
        None => Box::new(shm),
    })
}

impl Shm {
    #[inline(always)]
    fn pump(&mut self, mut from: &[u8], mut into: &mut [u8]) -> Moved {
        let mut spins = 0;
        while !from.is_empty() || !into.is_empty() {
            let sent = !from.is_empty() && self.outgoing.put(&mut from);
            let received = !into.is_empty() && self.incoming.take(&mut into);
            if sent || received {
                self.waiter.note_progress();
                spins = 0;
            } else if spins < SPINS {
                spins += 1;
                std::hint::spin_loop();
            } else {
                self.waiter.pause(|waited| {
                    if waited < YIELD_TIME { yield_now() } else { sleep(SLEEP_TIME) }
                })?;
            }
        }
        Ok(())
    }
}

impl Transport for Shm {
    #[inline(always)]
    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved {
        // SAFETY: the caller vouches for the spans, and `open` for their being the host's.
        unsafe { self.pump(from.bytes(), into.bytes_mut()) }
    }

    fn signal(&mut self) -> Moved {
        self.pump(&[0], &mut [])
    }

    fn await_signal(&mut self) -> Moved {
        self.pump(&[], &mut [0])
    }
}
