//! The calls that move messages, each under the watchdog.

use std::ffi::c_int;

use super::Mpi;
use super::library::{Handle, Library};
use crate::error::{Error, Result};
use crate::watchdog::{self, Call};

/// MPI counts bytes in an `int`.
pub(crate) const MAX_MESSAGE_BYTES: u64 = c_int::MAX as u64;

pub(super) const fn named(name: &'static str) -> Call {
    Call { name, awaits_peer: true, meaning: "a rank has stalled or died, or a message was lost" }
}

pub(super) static INIT: Call = named("MPI_Init");
pub(super) static FINALIZE: Call = named("MPI_Finalize");
static SEND: Call = named("MPI_Send");
static SSEND: Call = named("MPI_Ssend");
static IRECV: Call = named("MPI_Irecv");
static ISEND: Call = named("MPI_Isend");
static IBCAST: Call = named("MPI_Ibcast");
static IPROBE: Call = named("MPI_Iprobe");
static WAIT: Call = named("MPI_Wait");
static TEST: Call = named("MPI_Test");
static CANCEL: Call = named("MPI_Cancel");
static RECV: Call = Call {
    meaning: "a rank has stalled or died, or a message was lost (`busmark pipe --mpi-form \
              preposted` tells which)",
    ..named("MPI_Recv")
};

/// Keeps the kinds of message apart.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Data,
    Signal,
    Control,
    /// What rank 0 sends each rank in place of a collective broadcast.
    Broadcast,
    /// One of many streams, so that what a stalled one left behind matches no later receive.
    Stream(u32),
}

impl Tag {
    #[inline(always)]
    fn number(self) -> c_int {
        match self {
            Self::Data => 1,
            Self::Signal => 2,
            Self::Control => 3,
            Self::Broadcast => 4,
            // The standard promises tags up to 32,767.
            Self::Stream(number) => 5 + (number % 32_000) as c_int,
        }
    }
}

/// Whether a message was no longer than the buffer that was posted for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Within,
    TooLong,
}

impl Mpi {
    #[inline(always)]
    pub(super) fn call(&self, call: &'static Call, make: impl FnOnce() -> c_int) -> Result<Fit> {
        match watchdog::guard(call, make) {
            0 => Ok(Fit::Within),
            code => self.interpret(call, code),
        }
    }

    #[cold]
    fn interpret(&self, call: &'static Call, code: c_int) -> Result<Fit> {
        let mut class = 0;
        // SAFETY: a plain query.
        unsafe { (self.library.error_class)(code, &mut class) };
        if class == self.library.truncation_class {
            return Ok(Fit::TooLong);
        }
        Err(Error::failed(format!("{} failed: {}", call.name, self.library.explain(code))))
    }

    /// # Safety
    /// The library can read `length` bytes at `buffer`, at most [`MAX_MESSAGE_BYTES`].
    #[inline(always)]
    pub(crate) unsafe fn send(
        &self,
        (buffer, length): (*const u8, usize),
        to: u32,
        tag: Tag,
        synchronous: bool,
    ) -> Result<()> {
        let Library { send, ssend, byte, world, .. } = *self.library;
        let (call, send) = if synchronous { (&SSEND, ssend) } else { (&SEND, send) };
        // SAFETY: the caller vouches for the buffer.
        self.call(call, || unsafe {
            send(buffer, length as _, byte, to as _, tag.number(), world)
        })?;
        Ok(())
    }

    /// # Safety
    /// The library can write `length` bytes at `buffer`, at most [`MAX_MESSAGE_BYTES`].
    #[inline(always)]
    pub(crate) unsafe fn receive(
        &self,
        buffer: *mut u8,
        length: usize,
        from: c_int,
        tag: Tag,
    ) -> Result<Fit> {
        let Library { recv, byte, world, status_ignore, .. } = *self.library;
        // SAFETY: the caller vouches for the buffer.
        self.call(&RECV, || unsafe {
            recv(buffer, length as _, byte, from, tag.number(), world, status_ignore as _)
        })
    }

    /// # Safety
    /// As for `receive`, until the request is done.
    pub(crate) unsafe fn post_receive(
        &self,
        buffer: *mut u8,
        length: usize,
        from: c_int,
        tag: Tag,
    ) -> Result<Handle> {
        let (Library { irecv, byte, world, .. }, mut request) = (self.library, 0);
        // SAFETY: the caller vouches for the buffer.
        self.call(&IRECV, || unsafe {
            irecv(buffer, length as _, *byte, from, tag.number(), *world, &mut request)
        })?;
        Ok(request)
    }

    /// # Safety
    /// As for `send`, until the request is done.
    pub(super) unsafe fn post_send(
        &self,
        buffer: *mut u8,
        length: usize,
        to: u32,
        tag: Tag,
    ) -> Result<Handle> {
        let (Library { isend, byte, world, .. }, mut request) = (self.library, 0);
        // SAFETY: the caller vouches for the buffer.
        self.call(&ISEND, || unsafe {
            isend(buffer, length as _, *byte, to as _, tag.number(), *world, &mut request)
        })?;
        Ok(request)
    }

    /// # Safety
    /// As for `receive`, until the request is done.
    pub(super) unsafe fn post_broadcast(&self, buffer: *mut u8, length: usize) -> Result<Handle> {
        let (Library { ibcast, byte, world, .. }, mut request) = (self.library, 0);
        // SAFETY: the caller vouches for the buffer.
        self.call(&IBCAST, || unsafe {
            ibcast(buffer, length as _, *byte, 0, *world, &mut request)
        })?;
        Ok(request)
    }

    pub(super) fn has_message(&self, from: u32, tag: Tag) -> Result<bool> {
        let (Library { iprobe, world, status_ignore, .. }, mut found) = (self.library, 0);
        // SAFETY: a plain query.
        self.call(&IPROBE, || unsafe {
            iprobe(from as _, tag.number(), *world, &mut found, *status_ignore)
        })?;
        Ok(found != 0)
    }

    /// `None` while the request is pending.
    ///
    /// # Safety
    /// It was pending so far.
    #[inline(always)]
    pub(crate) unsafe fn test(&self, request: &mut Handle) -> Result<Option<Fit>> {
        let (Library { test, status_ignore, .. }, mut done) = (self.library, 0);
        // SAFETY: the caller vouches for the request.
        let fit = self.call(&TEST, || unsafe { test(request, &mut done, *status_ignore) })?;
        Ok((done != 0 || fit == Fit::TooLong).then_some(fit))
    }

    /// # Safety
    /// The request is pending.
    pub(crate) unsafe fn wait(&self, mut request: Handle) -> Result<Fit> {
        let Library { wait, status_ignore, .. } = *self.library;
        // SAFETY: the caller vouches for the request.
        self.call(&WAIT, || unsafe { wait(&mut request, status_ignore) })
    }

    /// Withdraws a receive, or lets it finish if its message has begun to arrive.
    ///
    /// # Safety
    /// The request is pending.
    pub(crate) unsafe fn cancel(&self, mut request: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the request, which stays pending until it is waited for.
        unsafe {
            self.call(&CANCEL, || (self.library.cancel)(&mut request))?;
            self.wait(request).map(drop)
        }
    }
}
