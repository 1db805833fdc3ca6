//! Point-to-point messages through the site's own MPI.

use std::collections::{BTreeMap, VecDeque};

use super::wait::Waiter;
use super::{Halt, Kind, Moved, Setup, Span, Transport};
use crate::error::{Error, Result};
use crate::plan::pipe::{MpiForm, Plan};
use crate::ranks::mpi::{Fit, Handle, MAX_MESSAGE_BYTES, Mpi, Tag};

pub(super) const KIND: Kind =
    Kind { name: "mpi", flags: &["mpi-form"], check_plan, check_pair, open };

/// Reading the clock takes as long as asking the library does.
const TESTS_PER_CLOCK_READ: u32 = 64;

fn no_launcher() -> Error {
    Error::input("--transport mpi needs a launcher: mpirun -np 2 busmark pipe, or srun")
}

fn check_plan(plan: &Plan, launched: bool) -> Result<()> {
    if plan.largest_size() > MAX_MESSAGE_BYTES {
        return Err(Error::input(format!(
            "--size reaches {} bytes, and the limit for an MPI message is {MAX_MESSAGE_BYTES}",
            plan.largest_size()
        )));
    }
    if launched { Ok(()) } else { Err(no_launcher()) }
}

fn check_pair(setup: &Setup) -> Result<()> {
    let mpi = setup.ranks.mpi().ok_or_else(no_launcher)?;
    match setup.plan.memory.zip(setup.gpu) {
        Some((memory, gpu)) => mpi
            .check_takes_gpu_memory(gpu.vendor)
            .map_err(|error| error.within(format_args!("--memory {memory}"))),
        None => Ok(()),
    }
}

struct PointToPoint {
    mpi: &'static Mpi,
    partner: u32,
    source: i32,
    synchronous: bool,
    preposts: bool,
    posted: VecDeque<Handle>,
    waiter: Waiter,
}

fn open(setup: &Setup) -> Result<Box<dyn Transport>> {
    let mpi = setup.ranks.mpi().ok_or_else(no_launcher)?;
    let uses = |form| setup.plan.mpi_forms.contains(&form);
    let partner = setup.ranks.world_rank(setup.partner);
    Ok(Box::new(PointToPoint {
        mpi,
        partner,
        source: if uses(MpiForm::AnySource) { mpi.library.any_source } else { partner as i32 },
        synchronous: uses(MpiForm::Synchronous),
        preposts: uses(MpiForm::Preposted),
        posted: VecDeque::with_capacity(2),
        waiter: Waiter::new(setup.ranks),
    }))
}

fn arrival(fit: Result<Fit>) -> Moved {
    if fit? == Fit::Within { Ok(()) } else { Err(Halt::TooLong) }
}

impl PointToPoint {
    /// # Safety
    /// As for [`Transport::expect`].
    unsafe fn post(&mut self, into: Span) -> Moved {
        // SAFETY: the caller vouches for the span, and `check_plan` for its length.
        let request =
            unsafe { self.mpi.post_receive(into.address, into.length, self.source, Tag::Data) };
        self.posted.push_back(request?);
        Ok(())
    }

    /// Waits for the oldest request. A blocking call that never returns can only be aborted, but
    /// after this the two ends can still compare counts, and so tell that a message was lost.
    #[inline(always)]
    fn poll_oldest(&mut self) -> Moved {
        while let Some(request) = self.posted.front_mut() {
            for _ in 0..TESTS_PER_CLOCK_READ {
                // SAFETY: a queued request is pending.
                if let Some(ended) = unsafe { self.mpi.test(request) }.transpose() {
                    self.posted.pop_front();
                    self.waiter.note_progress();
                    return arrival(ended);
                }
            }
            // The library gives up the CPU itself, if it is set to.
            if let Err(halt) = self.waiter.pause(|_| ()) {
                return self.withdraw().and(Err(halt));
            }
        }
        Ok(())
    }

    /// Takes the buffers back from the library.
    fn withdraw(&mut self) -> Moved {
        // SAFETY: a queued request is pending.
        Ok(self.posted.drain(..).try_for_each(|request| unsafe { self.mpi.cancel(request) })?)
    }
}

impl Drop for PointToPoint {
    fn drop(&mut self) {
        // Requests are left only by an error, which ends in an abort whatever comes of this.
        let _ = self.withdraw();
    }
}

impl Transport for PointToPoint {
    fn details(&self) -> BTreeMap<String, String> {
        self.mpi.library.carriers()
    }

    fn reports_delivery(&self) -> bool {
        true
    }

    unsafe fn expect(&mut self, into: Span) -> Moved {
        // SAFETY: the caller vouches for the span.
        if self.preposts { unsafe { self.post(into) } } else { Ok(()) }
    }

    unsafe fn send(&mut self, from: Span) -> Moved {
        let buffer = (from.address.cast_const(), from.length);
        // SAFETY: the caller vouches for the span, and `check_plan` for its length.
        Ok(unsafe { self.mpi.send(buffer, self.partner, Tag::Data, self.synchronous) }?)
    }

    unsafe fn receive(&mut self, into: Span) -> Moved {
        if self.preposts {
            return self.poll_oldest();
        }
        // SAFETY: a queued request is pending; otherwise as in `send`.
        arrival(unsafe {
            match self.posted.pop_front() {
                Some(request) => self.mpi.wait(request),
                None => self.mpi.receive(into.address, into.length, self.source, Tag::Data),
            }
        })
    }

    unsafe fn exchange(&mut self, from: Span, into: Span) -> Moved {
        // SAFETY: the caller vouches for the spans.
        unsafe {
            if !self.preposts {
                self.post(into)?;
            }
            self.send(from)?;
            self.receive(into)
        }
    }

    fn signal(&mut self) -> Moved {
        // SAFETY: no byte is read.
        Ok(unsafe { self.mpi.send((&0, 0), self.partner, Tag::Signal, false) }?)
    }

    fn await_signal(&mut self) -> Moved {
        // The byte outlives the request, which ends or is withdrawn before this returns.
        let (nowhere, from) = (&mut 0, self.partner as i32);
        if !self.preposts {
            // SAFETY: no byte is written. That one came is all that a signal tells.
            return Ok(unsafe { self.mpi.receive(nowhere, 0, from, Tag::Signal) }.map(drop)?);
        }
        // SAFETY: no byte is written.
        self.posted.push_front(unsafe { self.mpi.post_receive(nowhere, 0, from, Tag::Signal) }?);
        match self.poll_oldest() {
            Err(Halt::TooLong) => Ok(()),
            moved => moved,
        }
    }
}
