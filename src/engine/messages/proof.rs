//! Before a lap, fresh messages and poison; after it, the check and the diagnosis.

use std::sync::Arc;

use crate::backends::transport::{Buffer, Span, Transport};
use crate::engine::Settings;
use crate::error::Result;
use crate::integrity::{self, Content, Damage, Image, Names, Stencil};
use crate::plan::pipe::{Cache, Plan, Ring, partner};
use crate::ranks::Ranks;
use crate::report::Fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Outgoing,
    Incoming,
}

/// The ring of one size, laid over a rank's two buffers.
pub(super) struct Slots<'a, 'b> {
    pub ring: Ring,
    plan: &'a Plan,
    buffers: &'a mut [Buffer<'b>; 2],
    seed: u32,
    stencil: Option<Arc<Stencil>>,
    /// The rank that writes each side's messages, which is also their stream.
    senders: [u32; 2],
}

struct MessageNames;

impl Names for MessageNames {
    fn iteration(&self, iteration: u32) -> String {
        format!("message {}", u64::from(iteration) + 1)
    }

    fn stream(&self, stream: u32) -> String {
        format!("rank {stream}")
    }
}

impl<'a, 'b> Slots<'a, 'b> {
    pub(super) fn new(
        plan: &'a Plan,
        settings: &Settings,
        ranks: &Ranks,
        ring: Ring,
        buffers: &'a mut [Buffer<'b>; 2],
    ) -> Self {
        let (seed, senders) = (settings.seed, [ranks.rank(), partner(ranks.rank(), ranks.size())]);
        let stencil =
            settings.pattern.as_ref().map(|p| Arc::new(p.stencil(seed, ring.payload().start)));
        Self { ring, plan, buffers, seed, stencil, senders }
    }

    pub(super) fn leads(&self) -> bool {
        self.senders[0] < self.senders[1]
    }

    /// How many of a lap's `count` slots this side uses. A stream goes one way.
    pub(super) fn used(&self, side: Side, count: u64) -> u64 {
        let sender = usize::from(self.leads() == (side == Side::Incoming));
        if self.plan.mode.senders()[sender] { count } else { 0 }
    }

    /// Hands the buffers to the transport.
    pub(super) fn lend(&mut self, transport: &mut dyn Transport) -> Result<()> {
        let outgoing = &mut self.buffers[Side::Outgoing as usize];
        outgoing.set_shared(transport.maps_send_buffer())?;
        if let Some(handle) = outgoing.export()? {
            transport.pass_on(handle);
        }
        transport.adopt(self.buffers.each_ref().map(|buffer| buffer.span(0..self.ring.length())))
    }

    /// Replaces the buffers' memory. A registration must end before the memory under it is freed.
    pub(super) fn renew(&mut self, transport: &mut dyn Transport) -> Result<()> {
        transport.release_buffers();
        self.buffers.iter_mut().try_for_each(|buffer| buffer.renew(self.ring.length()))?;
        self.lend(transport)
    }

    /// What a slot should hold after the lap. The pattern runs on through a sender's guard bands,
    /// so that sending too much shows.
    fn image(&self, side: Side, slot: u64, message: u32) -> Image {
        let content = Content::new(self.seed, self.senders[side as usize], message);
        let content = Content { stencil: self.stencil.clone(), ..content };
        let (offset, payload) = match side {
            Side::Outgoing => (self.plan.send_offset, self.ring.extent()),
            Side::Incoming => (self.plan.receive_offset, self.ring.payload()),
        };
        Image {
            content,
            origin: self.ring.origin(slot, offset),
            extent: self.ring.extent(),
            payload,
        }
    }

    /// Readies `count` slots for the messages from `first` on, and returns their payloads.
    pub(super) fn prepare(&mut self, side: Side, first: u32, count: u64) -> Result<Vec<Span>> {
        let (payload, count) = (self.ring.payload(), self.used(side, count));
        let prepare = |slot: u64| {
            let image = self.image(side, slot, first.wrapping_add(slot as u32));
            let image = if side == Side::Incoming { image.poisoned() } else { image };
            let buffer = &mut self.buffers[side as usize];
            buffer.fill(&image)?;
            if self.plan.cache == Cache::Cold {
                buffer.evict(image.memory_range());
            }
            Ok(buffer.span(image.origin + payload.start..image.origin + payload.end))
        };
        (0..count).map(prepare).collect()
    }

    /// `None` if the slot is as it should be. Otherwise its faults, if a diagnosis is asked for.
    pub(super) fn examine(
        &self,
        side: Side,
        (slot, message): (u64, u32),
        diagnose: bool,
    ) -> Result<Option<Vec<Fault>>> {
        let (buffer, mut image) = (&self.buffers[side as usize], self.image(side, slot, message));
        if side == Side::Outgoing {
            (image.extent, image.payload) = (self.ring.payload(), self.ring.payload());
        }
        let Some(first) = buffer.check(&image)?.mismatch else { return Ok(None) };
        if !diagnose {
            return Ok(Some(Vec::new()));
        }
        let mut read = |position, bytes: &mut [u8]| buffer.read(image.origin + position, bytes);
        let again = buffer.check(&image)?.mismatch;
        let damages = again.map(|again| integrity::diagnose(&image, again, &mut read));
        let mut damages = damages.transpose()?.unwrap_or_default();
        if damages.is_empty() {
            damages.push(Damage::late(first.first..first.last + 1));
        }
        let fault =
            |damage: &Damage| self.locate(side, message, damage.fault(&image, &MessageNames));
        Ok(Some(damages.iter().map(fault).collect()))
    }

    /// Says which message a fault struck, and in whose buffer.
    pub(super) fn locate(&self, side: Side, message: u32, fault: Fault) -> Fault {
        let (name, [own, partner]) = (MessageNames.iteration(message), self.senders);
        let text = match side {
            Side::Incoming => format!("{name} from rank {partner}: {}", fault.text),
            Side::Outgoing => format!(
                "{name} to rank {partner}: {}; this is the source itself, so suspect its memory \
                 rather than the link",
                fault.text
            ),
        };
        Fault { location: Some(self.plan.buffer_name(own)), text, ..fault }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backends::Hardware;
    use crate::backends::transport::Moved;
    use crate::system::System;

    /// Notes the first byte of its buffer whenever it takes or gives up the buffer.
    #[derive(Default)]
    struct Registrar {
        buffer: Option<Span>,
        seen: Vec<(&'static str, u8)>,
    }

    impl Registrar {
        fn note(&mut self, event: &'static str) {
            // SAFETY: host memory that is mapped, before and after it is renewed.
            self.seen.extend(self.buffer.map(|span| (event, unsafe { span.address.read() })));
        }
    }

    impl Transport for Registrar {
        fn adopt(&mut self, [buffer, _]: [Span; 2]) -> Result<()> {
            self.buffer = Some(buffer);
            self.note("adopted");
            Ok(())
        }

        fn release_buffers(&mut self) {
            self.note("released");
        }

        unsafe fn exchange(&mut self, _: Span, _: Span) -> Moved {
            Ok(())
        }

        fn signal(&mut self) -> Moved {
            Ok(())
        }

        fn await_signal(&mut self) -> Moved {
            Ok(())
        }
    }

    #[test]
    fn a_registration_ends_while_its_pages_are_still_there() {
        let (plan, timeout) = (Plan::default(), Duration::from_secs(9));
        let (hardware, ring) = (Hardware::new(System::default(), timeout), Ring::new(&plan, 64, 2));
        let mut buffers =
            [(); 2].map(|()| Buffer::new(ring.length(), None, None, &hardware).unwrap());
        let ranks = Ranks::alone(timeout).unwrap();
        let mut slots = Slots::new(&plan, &Settings::default(), &ranks, ring, &mut buffers);
        let buffer = slots.buffers[0].span(0..1);
        // SAFETY: the first byte of a host buffer that nothing else uses.
        unsafe { buffer.address.write(7) };
        let mut registrar = Registrar { buffer: Some(buffer), ..Registrar::default() };
        slots.renew(&mut registrar).unwrap();
        assert_eq!(registrar.seen, [("released", 7), ("adopted", 0)]);
    }
}
