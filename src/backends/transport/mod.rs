//! Ways for two ranks to exchange messages whose length both know. A transport only moves bytes:
//! timing and checking live above it. A new one is a file here, and a line in [`KINDS`].

mod buffer;
mod mpi;
mod shm;
mod tcp;
mod verbs;
mod wait;

use std::collections::BTreeMap;

pub(crate) use buffer::Buffer;
pub(crate) use wait::grace;

use super::SharedHandle;
use crate::error::{Error, Result};
use crate::plan::pipe::Plan;
use crate::ranks::Ranks;
use crate::system::Gpu;

pub(crate) const KINDS: &[Kind] = &[tcp::KIND, shm::KIND, mpi::KIND, verbs::KIND];

pub(crate) struct Kind {
    pub name: &'static str,
    /// The flags that it honours, of those that not every transport does.
    pub flags: &'static [&'static str],
    /// Refuses what it can never do. The flag tells whether a launcher started the ranks.
    pub check_plan: fn(&Plan, bool) -> Result<()>,
    /// Refuses what it cannot do between these ranks. It sends nothing.
    pub check_pair: fn(&Setup) -> Result<()>,
    /// All ranks call it together.
    pub open: fn(&Setup) -> Result<Box<dyn Transport>>,
}

impl Kind {
    pub(crate) fn all_in(plan: &Plan) -> impl Iterator<Item = &'static Self> {
        plan.transports.iter().filter_map(|&name| KINDS.iter().find(|kind| kind.name == name))
    }
}

pub(crate) struct Setup<'a> {
    pub plan: &'a Plan,
    pub ranks: &'a Ranks,
    pub partner: u32,
    /// The GPU that holds the buffers, if one does.
    pub gpu: Option<&'a Gpu>,
}

/// Bytes in the host's memory or a GPU's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub address: *mut u8,
    pub length: usize,
}

impl Span {
    const EMPTY: Self = Self { address: std::ptr::dangling_mut(), length: 0 };
}

/// Why a message did not go or come as it should.
#[derive(Debug)]
pub(crate) enum Halt {
    /// The message was longer than its buffer, which took the start. The path is still in step.
    TooLong,
    /// Nothing moved for the timeout, less [`grace`].
    Stalled,
    /// Nothing moved, and the kernel or the NIC stopped trying before the timeout.
    Unanswered(String),
    /// Something else came in place of a signal, which followed after `surplus` bytes, if at all.
    OutOfStep { surplus: Option<u64> },
    /// This path has failed, though the ranks may still reach one another.
    Broken(String),
    /// The run cannot go on.
    Fatal(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub(crate) type Moved = Result<(), Halt>;

/// One rank's end of a path. Messages arrive in order, and every wait has a deadline.
///
/// # Safety
/// For the unsafe methods: a span lies in a buffer that was given to `adopt`, and nothing else
/// touches it until its message has gone or come, or the path has halted.
pub(crate) trait Transport {
    /// Learns of the send and the receive buffer, whenever they have new pages.
    fn adopt(&mut self, _buffers: [Span; 2]) -> Result<()> {
        Ok(())
    }

    /// Whether the partner maps the send buffer, which must then be made for that.
    fn maps_send_buffer(&self) -> bool {
        false
    }

    /// Takes the handle by which the partner maps it, before each `adopt`.
    fn pass_on(&mut self, _handle: SharedHandle) {}

    /// Lets go of the adopted buffers, which are about to be freed.
    fn release_buffers(&mut self) {}

    /// Whether a library has reported each message that was sent as delivered, so that one which
    /// never comes is lost. On any other path it is merely still on its way.
    fn reports_delivery(&self) -> bool {
        false
    }

    /// How many receives it wants announced beyond the one that is awaited.
    fn receives_ahead(&self) -> usize {
        1
    }

    /// Announces each receive ahead of its message, in order.
    unsafe fn expect(&mut self, _into: Span) -> Moved {
        Ok(())
    }

    /// Sends and receives at once, while the partner does the same.
    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved;

    /// The default suits a stream of bytes, where an empty message is none at all.
    unsafe fn send(&mut self, from: Span) -> Moved {
        // SAFETY: the caller vouches for the one span, and the other has no bytes.
        unsafe { self.exchange(from, Span::EMPTY) }
    }

    unsafe fn receive(&mut self, into: Span) -> Moved {
        // SAFETY: as in `send`.
        unsafe { self.exchange(Span::EMPTY, into) }
    }

    /// A message without payload, on the same path.
    fn signal(&mut self) -> Moved;
    fn await_signal(&mut self) -> Moved;

    /// Spares the partner a wait for messages that will not come.
    fn hang_up(&mut self) {}

    /// What it was set to, for the report.
    fn details(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }
}
