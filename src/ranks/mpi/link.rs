//! Messages through MPI that have a deadline: control frames, and the data of the fabric test.
//!
//! A broadcast is MPI's own, until a rank is lost. A gather goes rank by rank, since a collective
//! could not name the one that is silent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Handle, Mpi, Tag};
use crate::error::Result;
use crate::interrupt;
use crate::ranks::Link;
use crate::ranks::frame::Frame;

/// Small enough to be copied through the library's own buffers, clear of registration caches.
const PIECE_BYTES: usize = 512;
/// The first block of a broadcast, which holds most frames whole, and each of the others.
const BLOCK_BYTES: [usize; 2] = [128, 4096];
/// After this long a wait stops spinning, for ranks that share a CPU.
const SPIN_TIME: Duration = Duration::from_millis(2);
const SLEEP_TIME: Duration = Duration::from_micros(100);

impl Mpi {
    /// Whether a request is done before `gives_up` holds. Otherwise it stays pending for good.
    fn await_request(
        &self,
        mut request: Handle,
        mut gives_up: impl FnMut() -> Result<bool>,
    ) -> Result<bool> {
        let (began, was_pending) = (Instant::now(), self.has_pending_requests.replace(true));
        // SAFETY: our own request, which is pending.
        while unsafe { self.test(&mut request) }?.is_none() {
            // A library may need a few calls to notice a message that is already there.
            match began.elapsed() {
                waited if waited < SPIN_TIME => std::thread::yield_now(),
                _ if gives_up()? => return Ok(false),
                _ => interrupt::check().map(|()| std::thread::sleep(SLEEP_TIME))?,
            }
        }
        self.has_pending_requests.set(was_pending);
        Ok(true)
    }

    /// `false` if the deadline passed.
    ///
    /// # Safety
    /// The bytes can be read until it returns `true`, and otherwise for good.
    pub(crate) unsafe fn send_by(
        &self,
        (bytes, length): (*mut u8, usize),
        to: u32,
        tag: Tag,
        deadline: Instant,
    ) -> Result<bool> {
        // SAFETY: the caller vouches for the bytes.
        let request = unsafe { self.post_send(bytes, length, to, tag) }?;
        self.await_request(request, || Ok(Instant::now() >= deadline))
    }

    /// # Safety
    /// As for [`Self::send_by`], with bytes that can be written.
    pub(crate) unsafe fn receive_by(
        &self,
        (bytes, length): (*mut u8, usize),
        from: u32,
        tag: Tag,
        deadline: Instant,
    ) -> Result<bool> {
        // SAFETY: the caller vouches for the bytes.
        let request = unsafe { self.post_receive(bytes, length, from as i32, tag) }?;
        self.await_request(request, || Ok(Instant::now() >= deadline))
    }

    /// As [`Self::send_by`], for a few bytes that are copied.
    pub(crate) fn send_small(
        &self,
        bytes: &[u8],
        to: u32,
        tag: Tag,
        deadline: Instant,
    ) -> Result<bool> {
        // SAFETY: `on_copy` keeps the bytes for as long as the request needs them.
        Ok(on_copy(bytes, |copy| unsafe { self.send_by(copy, to, tag, deadline) })?.is_some())
    }

    pub(crate) fn receive_small(
        &self,
        bytes: &mut [u8],
        from: u32,
        tag: Tag,
        deadline: Instant,
    ) -> Result<bool> {
        // SAFETY: `on_copy` keeps the bytes for as long as the request needs them.
        let arrived = on_copy(bytes, |copy| unsafe { self.receive_by(copy, from, tag, deadline) })?;
        Ok(arrived.map(|copy| bytes.copy_from_slice(&copy)).is_some())
    }

    fn send_frame(&self, to: u32, frame: &Frame, tag: Tag, deadline: Instant) -> Result<bool> {
        for piece in [&frame.header()[..]].into_iter().chain(frame.body.chunks(PIECE_BYTES)) {
            if !self.send_small(piece, to, tag, deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn receive_frame(&self, from: u32, tag: Tag, deadline: Instant) -> Result<Option<Frame>> {
        Frame::read(from, PIECE_BYTES, |piece| self.receive_small(piece, from, tag, deadline))
    }

    /// Whether broadcasts go through the library's collective. Two ranks gain nothing by it.
    pub(in crate::ranks) fn has_tree(&self) -> bool {
        self.has_tree.get()
    }

    fn broadcast_block(
        &self,
        block: &[u8],
        gives_up: impl FnMut() -> Result<bool>,
    ) -> Result<Option<Vec<u8>>> {
        on_copy(block, |(bytes, length)| {
            // SAFETY: `on_copy` keeps the bytes for as long as the request needs them.
            self.await_request(unsafe { self.post_broadcast(bytes, length) }?, gives_up)
        })
    }

    /// Rank 0's half of a collective broadcast. `false` if the deadline passed.
    pub(in crate::ranks) fn broadcast(&self, frame: &Frame, deadline: Instant) -> Result<bool> {
        let (mut wire, [first, later]) = (frame.to_bytes(), BLOCK_BYTES);
        wire.resize(first + wire.len().saturating_sub(first).next_multiple_of(later), 0);
        for block in [&wire[..first]].into_iter().chain(wire[first..].chunks(later)) {
            if self.broadcast_block(block, || Ok(Instant::now() >= deadline))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sends one rank a broadcast, after which that rank expects them all this way.
    pub(in crate::ranks) fn broadcast_to(
        &self,
        to: u32,
        frame: &Frame,
        deadline: Instant,
    ) -> Result<bool> {
        self.send_frame(to, frame, Tag::Broadcast, deadline)
    }

    pub(in crate::ranks) fn receive_broadcast(&self, deadline: Instant) -> Result<Option<Frame>> {
        let (mut arrived, mut block_bytes) = (VecDeque::new(), BLOCK_BYTES[0]);
        let gives_up = || {
            self.has_tree.set(!self.has_message(0, Tag::Broadcast)?);
            Ok(!self.has_tree() || Instant::now() >= deadline)
        };
        let fill = |piece: &mut [u8]| {
            while arrived.len() < piece.len() {
                let Some(block) = self.broadcast_block(&vec![0; block_bytes], gives_up)? else {
                    return Ok(false);
                };
                arrived.extend(block);
                block_bytes = BLOCK_BYTES[1];
            }
            piece.fill_with(|| arrived.pop_front().unwrap_or_default());
            Ok(true)
        };
        let frame = if self.has_tree() { Frame::read(0, PIECE_BYTES, fill)? } else { None };
        if self.has_tree() { Ok(frame) } else { self.receive_frame(0, Tag::Broadcast, deadline) }
    }
}

/// Has `request` work on a copy of `bytes`, and returns that copy if it says that it is done.
fn on_copy(
    bytes: &[u8],
    request: impl FnOnce((*mut u8, usize)) -> Result<bool>,
) -> Result<Option<Vec<u8>>> {
    // An unfinished request goes on using its buffer, which must then never be freed.
    let mut buffer = std::mem::ManuallyDrop::new(bytes.to_vec());
    let is_done = request((buffer.as_mut_ptr(), bytes.len()))?;
    Ok(is_done.then(|| std::mem::ManuallyDrop::into_inner(buffer)))
}

impl Link for Mpi {
    fn send(&self, to: u32, frame: &Frame, deadline: Instant) -> Result<bool> {
        // A rank may be waiting for either kind of message when rank 0 gives up.
        if self.rank == 0 && frame.is_failure() {
            self.broadcast_to(to, frame, deadline)?;
        }
        self.send_frame(to, frame, Tag::Control, deadline)
    }

    fn receive(&self, from: u32, deadline: Instant) -> Result<Option<Frame>> {
        self.receive_frame(from, Tag::Control, deadline)
    }
}
