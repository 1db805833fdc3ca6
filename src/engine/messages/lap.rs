//! The timed part: one lap of the ring, and nothing but sending and receiving.
//!
//! A lap also ends with a signal each way. That keeps one side's checking out of the other's
//! time, and shows whether more bytes came than were sent.

use std::time::{Duration, Instant};

use crate::backends::transport::{Halt, Moved, Span, Transport};
use crate::plan::pipe::Mode;

pub(super) struct Lap<'a> {
    transport: &'a mut dyn Transport,
    outgoing: &'a [Span],
    incoming: &'a [Span],
    /// Receives announced beyond the one that is awaited.
    ahead: usize,
    /// Whether the leader's opening signal was answered.
    pub was_answered: bool,
    pub sent: usize,
    pub received: usize,
    /// The slots whose message was longer than it should be.
    pub too_long: Vec<usize>,
}

impl<'a> Lap<'a> {
    /// # Safety
    /// The spans are as [`Transport`] asks, for as long as the lap lives.
    pub(super) unsafe fn new(
        transport: &'a mut dyn Transport,
        outgoing: &'a [Span],
        incoming: &'a [Span],
    ) -> Self {
        let ahead = transport.receives_ahead();
        Self {
            transport,
            outgoing,
            incoming,
            ahead,
            was_answered: false,
            sent: 0,
            received: 0,
            too_long: Vec::new(),
        }
    }

    /// The side that keeps the time. `answered` is called at the start and after each round trip.
    pub(super) fn lead(
        &mut self,
        mode: Mode,
        mut answered: impl FnMut(),
    ) -> Result<Duration, Halt> {
        (0..self.ahead).try_for_each(|slot| self.expect(slot))?;
        // Asking first leaves both sides awake and waiting, whichever was slower to prepare.
        self.transport.signal()?;
        self.transport.await_signal()?;
        self.was_answered = true;
        let start = Instant::now();
        match mode {
            Mode::Pingpong => {
                answered();
                for _ in self.outgoing {
                    self.send()?;
                    self.receive()?;
                    answered();
                }
                let time = start.elapsed();
                self.transport.signal()?;
                return self.transport.await_signal().map(|()| time);
            }
            Mode::Stream => self.outgoing.iter().try_for_each(|_| self.send())?,
            Mode::StreamBack => {
                self.transport.signal()?;
                self.incoming.iter().try_for_each(|_| self.receive())?;
            }
            Mode::Bidir => {
                self.transport.signal()?;
                self.outgoing.iter().try_for_each(|_| self.exchange())?;
            }
        }
        self.transport.await_signal()?;
        let time = start.elapsed();
        self.transport.signal().map(|()| time)
    }

    pub(super) fn follow(&mut self, mode: Mode) -> Moved {
        (0..self.ahead).try_for_each(|slot| self.expect(slot))?;
        self.transport.await_signal()?;
        self.transport.signal()?;
        match mode {
            Mode::Pingpong => {
                for _ in self.incoming {
                    self.receive()?;
                    self.send()?;
                }
                self.transport.await_signal()?;
                return self.transport.signal();
            }
            Mode::Stream => self.incoming.iter().try_for_each(|_| self.receive())?,
            Mode::StreamBack => {
                self.transport.await_signal()?;
                self.outgoing.iter().try_for_each(|_| self.send())?;
            }
            Mode::Bidir => {
                // Nothing may leave before the leader's clock runs.
                self.transport.await_signal()?;
                self.incoming.iter().try_for_each(|_| self.exchange())?;
            }
        }
        self.transport.signal()?;
        self.transport.await_signal()
    }

    #[inline(always)]
    fn expect(&mut self, slot: usize) -> Moved {
        // SAFETY: the lap's maker vouched for the spans.
        self.incoming.get(slot).map_or(Ok(()), |&into| unsafe { self.transport.expect(into) })
    }

    #[inline(always)]
    fn send(&mut self) -> Moved {
        // SAFETY: as in `expect`.
        unsafe { self.transport.send(self.outgoing[self.sent]) }?;
        self.sent += 1;
        Ok(())
    }

    #[inline(always)]
    fn receive(&mut self) -> Moved {
        self.expect(self.received + self.ahead)?;
        // SAFETY: as in `expect`.
        let moved = unsafe { self.transport.receive(self.incoming[self.received]) };
        self.count_arrival(moved)
    }

    #[inline(always)]
    fn exchange(&mut self) -> Moved {
        self.expect(self.received + self.ahead)?;
        let (from, into) = (self.outgoing[self.sent], self.incoming[self.received]);
        // SAFETY: as in `expect`.
        let moved = unsafe { self.transport.exchange(from, into) };
        self.count_arrival(moved)?;
        self.sent += 1;
        Ok(())
    }

    #[inline(always)]
    fn count_arrival(&mut self, moved: Moved) -> Moved {
        match moved {
            Ok(()) => {}
            Err(Halt::TooLong) => self.too_long.push(self.received),
            Err(halt) => return Err(halt),
        }
        self.received += 1;
        Ok(())
    }
}
